"""Cut a data set into parts that each load in one task, however its arrays are chunked."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Container
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from operator import getitem
from typing import Protocol, TypeAlias

import dask.array as da
import numpy as np
from dask.core import flatten, get, toposort
from dask.highlevelgraph import HighLevelGraph
from dask.sizeof import sizeof
from dask.task_spec import Alias, DataNode, Task
from dask.typing import Key
from distributed.protocol import pickle
from scipy import sparse

from .._compat import convert_legacy_graph, meta_of
from .._core.block import Block, n_bytes, stack
from .._types import Array, Input, Matrix
from .runner import Graph, annotated_layers

PART_BYTES = 64 * 2**20
_PART_ROWS = 250_000
# Below this, handing rows to another thread costs more than it saves.
FEWEST_ROWS = 1_000
_SMALL_BYTES = 2**16

Piece: TypeAlias = "Matrix | partial[np.ndarray] | list[tuple[Key, slice]]"
"""A part's rows of one column: the values, a call that reads them, or slices of Dask chunks."""


class SliceReader(Protocol):
    """Reads any slice of a stored array's rows in one piece."""

    chunk_rows: int

    def __getitem__(self, rows: slice, /) -> np.ndarray: ...


def read_by(lazy: da.Array, reader: SliceReader) -> None:
    """Let passes read this array past Dask. Assigning to it changes its name, which ends that."""
    vars(lazy)["_read_by"] = {lazy.name: reader}


def reader_of(lazy: da.Array) -> SliceReader | None:
    return getattr(lazy, "_read_by", {}).get(lazy.name)


@dataclass(frozen=True)
class Part:
    """How to load rows `start` to `stop`.

    The tasks that make its chunks travel inside the part as `private`; `needs` names what they
    leave to the scheduler.
    """

    start: int
    stop: int
    columns: dict[str, Piece]
    private: Graph
    needs: tuple[Key, ...] = ()

    def load(self, *needed: object) -> Block:
        chunks = dict(zip(self.needs, needed, strict=True))
        if self.private:
            made = [key for key in self.chunk_keys() if key in self.private]
            chunks |= zip(made, get(self.private, made, dict(chunks)), strict=True)
        columns = {name: _loaded(column, chunks) for name, column in self.columns.items()}
        if any(column.shape[0] != self.stop - self.start for column in columns.values()):
            raise ValueError(
                f"The chunks of rows {self.start} to {self.stop} are not of the size that their "
                "Dask array declares. Call compute_chunk_sizes() on it, or write it to Zarr."
            )
        return Block(index=np.arange(self.start, self.stop), **columns)

    def sealed(self) -> Callable[..., Block]:
        """`load`, as bytes that only the worker unpacks; data is not copied for that."""
        if self.carried_bytes() > _SMALL_BYTES or not all(map(_is_lazy, self.columns.values())):
            return self.load
        return partial(_load_sealed, pickle.dumps(self))

    def chunk_keys(self) -> list[Key]:
        lazy = [column for column in self.columns.values() if isinstance(column, list)]
        return [key for column in lazy for key, _ in column]

    def carried_bytes(self) -> int:
        """How much of X travels with this part each time it is sent."""
        if not _is_lazy(self.columns["X"]):
            return n_bytes(self.columns["X"])
        return sum(sizeof(n.value) for n in self.private.values() if isinstance(n, DataNode))


def _is_lazy(column: Piece) -> bool:
    return isinstance(column, list | partial)


def _loaded(column: Piece, chunks: Graph) -> Matrix:
    if isinstance(column, list):
        return stack([plain(chunks[key])[rows] for key, rows in column])
    return column() if isinstance(column, partial) else column


def _load_sealed(part: bytes, *needed: object) -> Block:
    return pickle.loads(part).load(*needed)


def plain(chunk: Input) -> Matrix:
    """A chunk as a CSR array, or as a NumPy array with NaN where it was masked."""
    if sparse.issparse(chunk):
        return sparse.csr_array(chunk)
    if np.ma.is_masked(chunk):
        return chunk.astype(float if chunk.dtype.kind in "biuf" else object).filled(np.nan)
    return np.asarray(chunk)


def table_bytes(X: Array) -> float:
    """The size of X in memory; for lazy sparse chunks, which do not tell, a guess."""
    if not isinstance(X, da.Array):
        return n_bytes(X)
    width = min(X.shape[1], 1_000) if sparse.issparse(meta_of(X)) else X.shape[1]
    return X.shape[0] * width * X.dtype.itemsize


def cut(columns: dict[str, Array], threads: int, growth: float = 1) -> tuple[list[Part], Graph]:
    """The parts of a data set, and the tasks that they leave to the scheduler."""
    edges = _part_edges(columns["X"], threads, growth)
    pieces = {name: _pieces(column, edges) for name, column in columns.items()}
    parts = [
        Part(start, stop, {name: column[i] for name, column in pieces.items()}, {})
        for i, (start, stop) in enumerate(pairwise(edges))
    ]
    lazy = [c for n, c in columns.items() if isinstance(c, da.Array) and type(pieces[n][0]) is list]
    return _absorb_tasks(parts, lazy) if lazy else (parts, {})


def _part_edges(X: Array, threads: int, growth: float) -> list[int]:
    """Equal parts, as many for each thread, and few but within the limits on their size."""
    n_rows = X.shape[0]
    fewest = max(growth * table_bytes(X) / PART_BYTES, n_rows / _PART_ROWS)
    count = threads * math.ceil(fewest / threads)
    count = min(count, max(math.ceil(fewest), n_rows // FEWEST_ROWS, 1))
    edges = np.linspace(0, n_rows, count + 1).round().astype(np.int64)
    if isinstance(X, da.Array):
        # A chunk that two parts share is read twice. That is worth it only where there are so few
        # chunks that threads would wait for each other.
        ends = np.cumsum((0, *X.chunks[0]))
        nearest = ends[np.interp(edges, ends, np.arange(len(ends))).round().astype(int)]
        plenty = len(ends) > 16 * threads
        edges = np.where(plenty | (abs(nearest - edges) < 0.02 * n_rows / count), nearest, edges)
    return np.unique(edges).tolist()


def _pieces(column: Array, edges: list[int]) -> list[Piece]:
    if not isinstance(column, da.Array):
        return [column[start:stop] for start, stop in pairwise(edges)]
    # A chunk that is larger than a part is left to the scheduler, which reads it once for all.
    reader = None if annotated_layers([column]) else reader_of(column)
    if reader and reader.chunk_rows <= min(np.diff(edges)):
        return [partial(getitem, reader, slice(start, stop)) for start, stop in pairwise(edges)]
    ends = np.cumsum((0, *column.chunks[0])).tolist()
    keys = list(flatten(column.__dask_keys__()))

    def overlapping(start: int, stop: int) -> list[tuple[Key, slice]]:
        first, last = np.searchsorted(ends, [start, stop - 1], side="right") - 1
        # The last slice of a chunk is open, so that a chunk longer than declared shows.
        return [
            (
                keys[i],
                slice(max(start - ends[i], 0), stop - ends[i] if stop < ends[i + 1] else None),
            )
            for i in range(first, last + 1)
            if ends[i + 1] > ends[i]
        ]

    return [overlapping(start, stop) for start, stop in pairwise(edges)]


def _absorb_tasks(parts: list[Part], arrays: list[da.Array]) -> tuple[list[Part], Graph]:
    """Move the tasks that only serve one part, or two neighbours, into those parts.

    A pass then costs at most a task a part, not several a chunk, and has no dependencies that
    would draw its tasks to one worker. Annotated tasks stay with the scheduler, which heeds them.
    """
    wanted = [key for part in parts for key in part.chunk_keys()]
    merged = HighLevelGraph.merge(*(array.__dask_graph__() for array in arrays))
    annotated = {key for layer in annotated_layers(arrays) for key in layer.get_output_keys()}
    # Optimising fuses tasks under new keys, which have no annotations.
    optimized = merged.cull(set(wanted)) if annotated else da.optimize(merged, wanted)
    graph = convert_legacy_graph(dict(optimized))
    inputs = {key: node.dependencies & graph.keys() for key, node in graph.items()}
    order = toposort(graph, dependencies=inputs)

    users: dict[Key, set[int]] = defaultdict(set)
    for i, part in enumerate(parts):
        for key in part.chunk_keys():
            users[key].add(i)
    for key in reversed(order):
        # Three users are as good as any number, and keep this linear for all-to-all graphs.
        for source in inputs[key]:
            if len(users[source]) < 3:
                users[source] |= users[key]

    movable: set[Key] = set()
    for key in order:
        node = graph[key]
        if isinstance(node, DataNode):
            if len(users[key]) < 3 or sizeof(node.value) < _SMALL_BYTES:
                movable.add(key)
        # Subclasses, such as the barrier of a shuffle, and what follows them need the scheduler.
        elif (
            type(node) in (Task, Alias)
            and key not in annotated
            and len(users[key]) < 3
            and all(source in movable or not inputs[source] for source in inputs[key])
        ):
            movable.add(key)

    absorbed = []
    for part in parts:
        private, needs = _ancestors(graph, part.chunk_keys(), within=movable)
        absorbed.append(Part(part.start, part.stop, part.columns, private, needs))
    left, _ = _ancestors(graph, [key for part in absorbed for key in part.needs], within=graph)
    return absorbed, left


def _ancestors(
    graph: Graph, keys: list[Key], within: Container[Key]
) -> tuple[Graph, tuple[Key, ...]]:
    """The tasks `within` that `keys` rest on, and the keys where that search had to stop."""
    found: Graph = {}
    frontier: dict[Key, None] = {}
    pending = list(keys)
    while pending:
        key = pending.pop()
        if key not in within:
            frontier[key] = None
        elif key not in found:
            found[key] = graph[key]
            pending.extend(graph[key].dependencies)
    return found, tuple(frontier)
