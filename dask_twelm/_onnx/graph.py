"""A builder of ONNX graphs, in which arithmetic on tensors reads as it does in NumPy."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partialmethod
from itertools import count
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

with suppress(ImportError):  # It is an extra, which `to_onnx` asks for.
    import onnx
    from onnx import helper, numpy_helper

Operand: TypeAlias = "Tensor | ArrayLike"


@dataclass(frozen=True, eq=False)
class Tensor:
    """A value in a graph. Numbers and arrays that meet it in arithmetic take its dtype."""

    graph: Graph
    name: str
    dtype: np.dtype

    def op(self, kind: str, *others: Operand, **attributes: object) -> Tensor:
        """An operator whose inputs and output all have this tensor's dtype."""
        return self.graph.node(kind, self.dtype, self, *map(self._alike, others), **attributes)

    __add__ = partialmethod(op, "Add")
    __sub__ = partialmethod(op, "Sub")
    __mul__ = partialmethod(op, "Mul")
    __truediv__ = partialmethod(op, "Div")
    __matmul__ = partialmethod(op, "MatMul")

    def test(self, kind: str, *others: Operand) -> Tensor:
        """An operator that gives booleans, such as "Less" or "IsNaN"."""
        return self.graph.node(kind, bool, self, *map(self._alike, others))

    def replaced(self, where: Operand, by: Operand) -> Tensor:
        return self.graph.node("Where", self.dtype, where, self._alike(by), self)

    def astype(self, dtype: DTypeLike) -> Tensor:
        if self.dtype == dtype:
            return self
        return self.graph.node("Cast", dtype, self, to=_element_type(dtype))

    def filled(self, by: Operand) -> Tensor:
        return self.replaced(self.test("IsNaN"), by)

    def take(self, indices: Operand, axis: int = 0) -> Tensor:
        return self.graph.node("Gather", self.dtype, self, indices, axis=axis)

    def reshape(self, *shape: int) -> Tensor:
        """A zero keeps the size of its axis."""
        return self.graph.node("Reshape", self.dtype, self, shape)

    def unsqueeze(self, axis: int) -> Tensor:
        return self.graph.node("Unsqueeze", self.dtype, self, [axis])

    def reduce(self, kind: str, axis: int = 1, *, keepdims: bool = True) -> Tensor:
        """The "Sum" or "SumSquare". Older runtimes ignore a negative axis if there are no rows."""
        return self.graph.node(f"Reduce{kind}", self.dtype, self, [axis], keepdims=int(keepdims))

    def _alike(self, other: Operand) -> Operand:
        return other if isinstance(other, Tensor) else np.asarray(other, self.dtype)


class Graph:
    """Collects inputs, constants and nodes. The inputs must come first."""

    def __init__(self, output_names: Collection[str]) -> None:
        self._inputs: list[onnx.ValueInfoProto] = []
        self._constants: list[onnx.TensorProto] = []
        self._nodes: list[onnx.NodeProto] = []
        self._taken = {"", *output_names}
        self._names = (name for name in map("t{}".format, count()) if name not in self._taken)

    def input(self, name: str, dtype: DTypeLike, width: int) -> Tensor:
        """Rows of `width` values. A name that is taken gains an underscore."""
        while name in self._taken:
            name += "_"
        self._taken.add(name)
        self._inputs.append(_described(name, dtype, ["rows", width]))
        return Tensor(self, name, np.dtype(dtype))

    def constant(self, values: ArrayLike, dtype: DTypeLike | None = None) -> Tensor:
        array, name = np.asarray(values, dtype), next(self._names)
        self._constants.append(numpy_helper.from_array(array, name))
        return Tensor(self, name, array.dtype)

    def node(self, kind: str, dtype: DTypeLike, *inputs: Operand, **attributes: object) -> Tensor:
        """The output, of this `dtype`, of a new node."""
        names = [(x if isinstance(x, Tensor) else self.constant(x)).name for x in inputs]
        node = helper.make_node(kind, names, [next(self._names)])
        node.attribute.extend(helper.make_attribute(*item) for item in attributes.items())
        node.domain = "ai.onnx.ml" if kind in ("LabelEncoder", "TreeEnsembleRegressor") else ""
        self._nodes.append(node)
        return Tensor(self, node.output[0], np.dtype(dtype))

    def concat(self, tensors: Sequence[Tensor], axis: int = 1) -> Tensor:
        return tensors[0].op("Concat", *tensors[1:], axis=axis) if tensors[1:] else tensors[0]

    def lookup(self, values: Tensor, table: Mapping, default: int) -> Tensor:
        """The whole number that `table` has for each of some strings or float64 values."""
        keys = numpy_helper.from_array(np.array(list(table), values.dtype))
        found, absent = (
            numpy_helper.from_array(np.array(v)) for v in ([*table.values()], [default])
        )
        tensors = {"keys_tensor": keys, "values_tensor": found, "default_tensor": absent}
        return self.node("LabelEncoder", np.int64, values, **tensors)

    def in_tiles(self, function: Callable[..., Tensor], most_rows: int, *inputs: Tensor) -> Tensor:
        """`function` of some matrices, a few rows at a time, so that its memory is bounded.

        The tiles of a `Scan` must be equal, so the last is filled up with rows of zeros.
        """
        n_rows = self.node("Shape", np.int64, inputs[0], end=1)
        some_rows = n_rows.op("Max", 1)
        n_tiles = (some_rows + (most_rows - 1)) / most_rows
        tile_rows = (some_rows + n_tiles - 1) / n_tiles
        pads = self.concat(
            [self.constant([0, 0]), n_tiles * tile_rows - n_rows, self.constant([0])], 0
        )
        shape = self.concat([n_tiles, tile_rows, self.constant([-1])], 0)
        stacks = [matrix.op("Pad", pads).op("Reshape", shape) for matrix in inputs]

        outer, self._nodes = self._nodes, []
        tiles = [Tensor(self, next(self._names), matrix.dtype) for matrix in inputs]
        result = function(*tiles)
        *given, made = (_described(t.name, t.dtype, [None, None]) for t in (*tiles, result))
        body, self._nodes = helper.make_graph(self._nodes, "tile", given, [made]), outer

        stack = self.node("Scan", result.dtype, *stacks, body=body, num_scan_inputs=len(stacks))
        return self.node("Slice", result.dtype, stack.op("Flatten", axis=2), [0], n_rows, [0])

    def model(self, name: str, outputs: Mapping[str, tuple[Tensor, list]]) -> onnx.ModelProto:
        """The finished graph. Each output is a tensor and the shape of one row of it."""
        nodes, described = list(self._nodes), []
        for output, (tensor, shape) in outputs.items():
            nodes.append(helper.make_node("Identity", [tensor.name], [output]))
            described.append(_described(output, tensor.dtype, ["rows", *shape]))
        size = sum(x.ByteSize() for x in self._constants) + sum(x.ByteSize() for x in nodes)
        if size > onnx.checker.MAXIMUM_PROTOBUF:
            raise ValueError(
                "An ONNX file holds at most 2 GB. Fit with a smaller max_model_size or n_hidden."
            )
        graph = helper.make_graph(nodes, name, self._inputs, described, self._constants)
        # The oldest versions in which `LabelEncoder` can look up a float64.
        opsets = [helper.make_opsetid("", 18), helper.make_opsetid("ai.onnx.ml", 4)]
        return helper.make_model_gen_version(graph, opset_imports=opsets)


def signature(values: Iterable[onnx.ValueInfoProto]) -> dict[str, str]:
    """The inputs or outputs of a graph, each in words such as "float32 (rows, 5)"."""
    found = {}
    for value in values:
        tensor = value.type.tensor_type
        dtype = helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        shape = ", ".join(str(axis.dim_param or axis.dim_value) for axis in tensor.shape.dim)
        found[value.name] = f"{'string' if dtype.hasobject else dtype} ({shape})"
    return found


def _element_type(dtype: DTypeLike) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def _described(name: str, dtype: DTypeLike, shape: list[str | int | None]) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, _element_type(dtype), shape)
