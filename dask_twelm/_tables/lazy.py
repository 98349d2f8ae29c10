"""Dask frames, read so that all columns of one frame have its rows, in its order.

Dask plans each computation anew, for the columns that it needs: it joins small files, and shuffles
only those columns. So the features and the labels of one frame can come in different orders. Steps
that work row by row are safe under any plan. Whatever lies beneath them is planned once, as the
frame's own `compute()` would, and that plan is shared.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple, TypeVar

import dask
import dask.array as da
import numpy as np
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Task, TaskRef

from .. import _compat
from .._compat import same_rows
from .._core.hashing import mix, value_hashes
from .._passes.runner import active_client, task_name, watching
from .._types import Input

Result = TypeVar("Result")
Reader = Callable[[Input], np.ndarray]

_MOST_PARTITIONS_AT_ONCE = 64


def is_lazy(data: object) -> bool:
    module = sys.modules.get("dask.dataframe")
    return module is not None and isinstance(data, (module.DataFrame, module.Series))


def check_fixed_order(data: Input, name: str) -> None:
    """Refuse lazy rows that come in the order in which a shuffle happens to deliver them."""
    if _is_shuffled(data) or (isinstance(data, da.Array) and _compat.has_shuffle_task(data)):
        raise ValueError(
            f"{name} comes from a shuffled, sorted or merged Dask frame, whose row order changes "
            "each time it is computed, so its rows cannot be matched with labels or results. "
            "Call persist() on the frame, or write it to Parquet, before you take its columns."
        )


def as_one_frame(inputs: Sequence[Input]) -> list[Input]:
    """The same inputs, of which those that come from one Dask frame share one computation of it.

    If that has a shuffle and serves them all, it is carried out now, which fixes its order.
    """
    frames = [data for data in inputs if is_lazy(data)]
    source = _compat.shared_source(frames) if frames else None
    if source is None:
        return list(inputs)
    if not _is_shuffled(source):
        fixed = _planned(source)
    elif all(is_lazy(data) or data is None or np.isscalar(data) for data in inputs):
        fixed = _computed(source)
    else:
        return list(inputs)
    return [_compat.with_source(it, source, fixed) if is_lazy(it) else it for it in inputs]


def each_partition(frame: Input, function: Callable[[Input], Result]) -> Iterator[Result]:
    """`function` of a lazy frame's partitions, in growing batches, since few often suffice."""
    partitions = _optimized(frame).to_delayed(optimize_graph=False)
    start, size, call = 0, 1, dask.delayed(function)
    while start < len(partitions):
        with watching(active_client()):
            results = dask.compute(*map(call, partitions[start : start + size]))
        yield from results
        start, size = start + size, min(8 * size, _MOST_PARTITIONS_AT_ONCE)


def array_of(frame: Input, read: Reader, meta: np.ndarray) -> da.Array:
    """The array whose chunks are `read` of a lazy frame's partitions, and are like `meta`."""
    planned, name = _optimized(frame), task_name("partition")
    graph = dict(planned.__dask_graph__())
    for i, partition in enumerate(planned.__dask_keys__()):
        key = (name, i, *(0 for _ in meta.shape[1:]))
        graph[key] = Task(key, read, TaskRef(partition))
    chunks = (np.nan,) * planned.npartitions, *((width,) for width in meta.shape[1:])
    array = da.Array(HighLevelGraph.from_collections(name, graph), name, chunks, meta=meta)
    return FrameArray.of(_compat.assignable(array, frame), frame, read)


class FrameArray(da.Array):
    """An array that was made of a Dask frame's partitions, and can be assigned to its columns.

    Dask assigns a plain array chunk by chunk, which fails once it plans the frame with other
    partitions. A callable is asked for a series instead, and that is planned with the frame.
    """

    _frame: Input
    _read: Reader
    _made_as: str

    @classmethod
    def of(cls, array: da.Array, frame: Input, read: Reader) -> FrameArray:
        made = cls(array.dask, array.name, array.chunks, meta=_compat.meta_of(array))
        made._frame, made._read, made._made_as = frame, read, array.name
        return made

    def then(self, result: da.Array, function: Callable[[np.ndarray], np.ndarray]) -> da.Array:
        """`result`, which has `function` of each of these chunks, as an array of the frame too."""
        if self.name != self._made_as:  # It was changed in place.
            return result
        return self.of(result, self._frame, partial(_in_turn, self._read, function))

    def __getitem__(self, index: Any) -> da.Array:
        result = super().__getitem__(index)
        if isinstance(index, tuple) and index and _is_whole(index[0]):
            return self.then(result, partial(_taken, index))
        return result

    def __call__(self, target: Input) -> Input:
        plain = self.copy()
        if not is_lazy(target):
            return plain
        if (
            self.name != self._made_as
            or self.ndim > 1
            or not _compat.same_rows(self._frame, target)
        ):
            return target.assign(assigned=plain)["assigned"]
        meta = sys.modules["pandas"].Series(np.empty(0, self.dtype))
        return self._frame.map_partitions(_as_series, self._read, meta=meta, enforce_metadata=False)


def _is_whole(index: object) -> bool:
    return isinstance(index, slice) and index == slice(None)


def _taken(index: tuple, values: np.ndarray) -> np.ndarray:
    return values[index]


def _in_turn(first: Reader, second: Reader, partition: Input) -> np.ndarray:
    return second(first(partition))


def _as_series(partition: Input, read: Reader) -> Input:
    import pandas

    return pandas.Series(read(partition), partition.index)


def _is_shuffled(data: Input) -> bool:
    source = _compat.shared_source([data]) if is_lazy(data) else None
    return source is not None and _compat.has_shuffle_step(source)


def _optimized(frame: Input) -> Input:
    """The frame's own rows, in as many partitions as it says it has, where both can be had."""
    if (source := _compat.shared_source([frame])) is not None:
        frame = _compat.with_source(frame, source, _planned(source))
    with dask.config.set({"optimization.tune.active": False}):
        # Unfused, the tasks that two columns have in common are run once for both.
        return frame.optimize(fuse=False)


def _planned(frame: Input) -> Input:
    """The same frame, whose tasks no later step can change."""
    frame = frame.optimize()
    return _from_tasks(frame, dict(frame.__dask_graph__()), frame.__dask_keys__())


def _computed(frame: Input) -> Input:
    """The same frame, computed now: on the cluster, or without one into temporary files."""
    frame = _planned(frame)
    if active_client():
        return frame.persist()
    folder, name = TemporaryDirectory(prefix="dask-twelm-"), task_name("shuffled")
    partitions = frame.to_delayed(optimize_graph=False)
    paths = [Path(folder.name, str(i)) for i in range(len(partitions))]
    dask.compute(*(it.to_pickle(path) for it, path in zip(partitions, paths, strict=True)))
    # The tasks hold the folder, so it goes when they do.
    tasks = {(name, i): Task((name, i), _read_back, folder, i) for i in range(len(paths))}
    return _from_tasks(frame, tasks, list(tasks))


def _read_back(folder: TemporaryDirectory, i: int) -> Input:
    return sys.modules["pandas"].read_pickle(Path(folder.name, str(i)))


def _from_tasks(like: Input, tasks: dict, keys: list) -> Input:
    from_graph = sys.modules["dask.dataframe"].from_graph
    return from_graph(tasks, _compat.meta_of(like), like.divisions, keys, "planned")


# Any odd number serves as the base of a polynomial hash modulo 2⁶⁴.
_BASE = 0x9E3779B97F4A7C15


def paired(X: Input, **columns: Input) -> list[Input]:
    """X and the `columns`, in a form whose rows match by position, or an error if they do not.

    Rows are never put in the order of an index. A series that was made of an array has an index
    too, and nothing tells whether that one or its order is meant.
    """
    X, *others = inputs = as_one_frame([X, *columns.values()])
    for name, data in zip(["X", *columns], inputs, strict=True):
        check_fixed_order(data, name)
    own = None
    for name, column in zip(columns, others, strict=True):
        if _has_index(X) and _has_index(column) and not _plainly_agree(X, column):
            own = own or _digest(X)
            if own.contradicts(_digest(column)):
                raise ValueError(
                    f"The indexes of X and {name} disagree, so rows would get another row's "
                    f"{name}. Take both from one frame, or align them by {name}.loc[X.index]. If "
                    f"their order is right, pass np.asarray({name})."
                )
    return inputs


def _has_index(data: Input) -> bool:
    pandas, xarray = sys.modules.get("pandas"), sys.modules.get("xarray")
    if xarray and isinstance(data, xarray.DataArray):
        return data.ndim > 0 and data.dims[0] in data.indexes
    return is_lazy(data) or bool(pandas and isinstance(data, (pandas.DataFrame, pandas.Series)))


def _index(data: Input) -> Input:
    is_pandas = hasattr(type(data), "index")
    return data.index if is_pandas else data.indexes[data.dims[0]]


def _plainly_agree(X: Input, column: Input) -> bool:
    if is_lazy(X) or is_lazy(column):
        return is_lazy(X) and is_lazy(column) and same_rows(X, column)
    return _index(X).equals(_index(column))


class _IndexDigest(NamedTuple):
    """Hashes of an index that do not depend on how it is cut, and what its partitions are like."""

    length: int
    in_order: int
    in_any_order: int
    counts_rows: bool  # 0, 1, 2, …, as files are read
    rises: bool

    @classmethod
    def of(cls, index: Input) -> _IndexDigest:
        values = index.to_numpy()
        if values.dtype.kind in "mM":
            values = values.astype(f"{values.dtype.kind}8[us]").view(np.int64)
        hashes = mix(value_hashes(values))
        powers = np.cumprod(np.full(len(values), _BASE, np.uint64))
        counts_rows = values.dtype.kind in "iu" and np.array_equal(values, np.arange(len(values)))
        rises = index.is_monotonic_increasing
        return cls(len(values), int(hashes @ powers), int(hashes.sum()), counts_rows, rises)

    def followed_by(self, other: _IndexDigest) -> _IndexDigest:
        return _IndexDigest(
            self.length + other.length,
            (self.in_order + other.in_order * pow(_BASE, self.length, 2**64)) % 2**64,
            (self.in_any_order + other.in_any_order) % 2**64,
            self.counts_rows and other.counts_rows,
            self.rises and other.rises,
        )

    def contradicts(self, other: _IndexDigest) -> bool:
        """Unequal lengths are an error elsewhere."""
        if self.length != other.length or self.in_order == other.in_order:
            return False
        if self.counts_rows and other.counts_rows:
            return False
        # Other keys say nothing if one index was reset, or shifted in time against the other.
        excused = self.counts_rows or other.counts_rows or (self.rises and other.rises)
        return self.in_any_order == other.in_any_order or not excused


def _digest(data: Input) -> _IndexDigest:
    if not is_lazy(data):
        return _IndexDigest.of(_index(data))
    return reduce(_IndexDigest.followed_by, each_partition(data.index, _IndexDigest.of))
