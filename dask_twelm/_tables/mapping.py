"""Apply a fitted model to rows: at once for arrays in memory, lazily for lazy ones."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from itertools import pairwise

import dask.array as da
import numpy as np
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import DataNode, Task, TaskRef
from numpy.typing import DTypeLike

from .._core.block import spans
from .._core.cleaning import rows_with_nan
from .._passes.parts import plain
from .._passes.runner import Graph, task_name
from .._threads import local_cores, map_threads, one_core
from .._types import Column, Input, Matrix
from .cubes import has_data
from .lazy import FrameArray
from .table import Table

_THREAD_ROWS = (2_000, 50_000)
_ENCODED_ROWS = 16_384
_CHUNK_BYTES = 32 * 2**20
_LARGE_BYTES = 2**20

_Apply = Callable[[Matrix, int | None], np.ndarray]


def map_rows(
    name: str,
    table: Table,
    function: Callable[[Matrix], np.ndarray],
    missing: str,
    dtype: DTypeLike,
    width: int | None = None,
    *,
    fill: object = np.nan,
    carries: int = 0,
) -> Column:
    """`function` of the encoded rows, with `width` values a row or one; skipped rows get `fill`.

    `carries` is about how many bytes `function` takes with it to a worker.
    """
    if table.encode:
        function = partial(_of_encoded, function, table.encode)
    apply = partial(_apply, function, table.rule_for(missing), table.names, np.dtype(dtype), fill)
    if table.grid:
        apply = partial(_where_data, apply, np.full(width or (), fill, dtype))
    X = table.array
    if isinstance(X, da.Array):
        mapped = _map_lazily(name, X, apply, np.dtype(dtype), width, carries)
        if isinstance(X, FrameArray):
            return X.then(mapped, partial(_apply_to_chunk, apply, span=None, first=None))
        return mapped
    if X.shape[0] <= _THREAD_ROWS[0]:
        return apply(X, 0)
    result = np.empty((X.shape[0],) if width is None else (X.shape[0], width), dtype)

    def fill_in(span: slice) -> None:
        result[span] = apply(X[span], span.start)

    size = int(np.clip(-(-X.shape[0] // (4 * local_cores())), *_THREAD_ROWS))
    map_threads(fill_in, list(spans(X.shape[0], size)))
    return result


def _of_encoded(
    function: Callable[[Matrix], np.ndarray], encode: Callable[[Matrix], Matrix], X: Matrix
) -> np.ndarray:
    pieces = list(spans(X.shape[0], _ENCODED_ROWS)) or [slice(0)]
    return np.concatenate([function(encode(X[piece])) for piece in pieces])


def _apply(
    function: Callable[[Matrix], np.ndarray],
    missing: str,
    names: np.ndarray | None,
    dtype: np.dtype,
    fill: object,
    X: Matrix,
    first_row: int | None,
) -> np.ndarray:
    gaps = rows_with_nan(X, missing, first_row, names)
    values = function(X).astype(dtype, copy=False)
    if gaps is not None and missing == "skip":
        values[gaps] = fill
    return values


def _where_data(apply: _Apply, blank: np.ndarray, X: Matrix, _: int | None) -> np.ndarray:
    values = np.repeat(blank[None], len(X), axis=0)
    if (pixels := has_data(X)).any():
        values[pixels] = apply(X if pixels.all() else X[pixels], None)
    return values


def _map_lazily(
    name: str, X: da.Array, apply: _Apply, dtype: np.dtype, width: int | None, carries: int
) -> da.Array:
    name, tail = task_name(name), () if width is None else (width,)
    graph: Graph = {}
    model: _Apply | TaskRef = apply
    if carries > _LARGE_BYTES and X.numblocks[0] > 16:
        graph[f"model-{name}"] = DataNode(f"model-{name}", apply)
        model = TaskRef(f"model-{name}")
    # A wide result, such as H, gets more chunks than X, so that none outgrows a worker.
    most_rows = _CHUNK_BYTES // (dtype.itemsize * width) + 1 if width else np.inf
    sizes: list[float] = []
    for i, (start, stop) in enumerate(pairwise(np.cumsum((0, *X.chunks[0])).tolist())):
        size, first = X.chunks[0][i], None if np.isnan(start) else int(start)
        for span in spans(int(size), int(most_rows)) if stop - start > most_rows else [None]:
            key = (name, len(sizes), *(0 for _ in tail))
            graph[key] = Task(key, _apply_to_chunk, model, TaskRef((X.name, i, 0)), span, first)
            sizes.append(span.stop - span.start if span else size)
    layers = HighLevelGraph.from_collections(name, graph, dependencies=[X])  # type: ignore[list-item]
    meta = np.empty((0, *tail), dtype)
    return da.Array(layers, name, (tuple(sizes), *((w,) for w in tail)), meta=meta)


def _apply_to_chunk(
    apply: _Apply, chunk: Input, span: slice | None, first: int | None
) -> np.ndarray:
    X = plain(chunk)
    if span is not None and first is not None:
        X, first = X[span], first + span.start
    with one_core():
        return apply(X, first)
