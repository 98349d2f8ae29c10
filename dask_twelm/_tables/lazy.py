"""Dask frames, read so that each row keeps its own label, weight and group.

Dask plans each computation anew, for the columns that it needs: it joins small files, and shuffles
only those columns. So the features and the labels of one frame can come in different orders. Steps
that work row by row are safe under any plan. Whatever lies beneath them is planned once, as the
frame's own `compute()` would, and that plan is shared. What cannot share a plan is checked.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial, reduce
from itertools import product
from operator import itemgetter
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple, TypeVar

import dask
import dask.array as da
import numpy as np
import pandas as pd
from dask.core import flatten
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Task, TaskRef

from .. import _compat
from .._core.block import dense
from .._core.hashing import GOLDEN, mix, value_hashes
from .._passes.runner import active_client, task_name, watching
from .._types import Input

Result = TypeVar("Result")


def is_lazy(data: object) -> bool:
    module = sys.modules.get("dask.dataframe")
    return module is not None and isinstance(data, (module.DataFrame, module.Series))


def paired(X: Input, **columns: Input) -> list[Input]:
    """X and the `columns`, in a form whose rows match by position, or an error if they do not.

    Rows are never put in the order of an index. A series that was made of an array has an index
    too, and nothing tells whether that one or its order is meant.
    """
    given = {"X": X, **columns}
    inputs = dict(zip(given, as_one_frame(list(given.values())), strict=True))
    for name, data in inputs.items():
        check_fixed_order(data, name)
    if sum(map(_has_rows, given.values())) > 1 and not _are_frames(list(given.values())):
        _check_repeatable(given)
    X, own = inputs["X"], None
    for name in columns:
        index, other = _index(X), _index(inputs[name])
        if index is None or other is None or _plainly_agree(X, inputs[name]):
            continue
        own = own or _IndexDigest.of(index)
        if own.contradicts(_IndexDigest.of(other)):
            raise ValueError(
                f"The indexes of X and {name} disagree, so rows would get another row's "
                f"{name}. Take both from one frame, or align them by {name}.loc[X.index]. If "
                f"their order is right, pass np.asarray({name})."
            )
    return list(inputs.values())


def as_one_frame(inputs: Sequence[Input]) -> list[Input]:
    """The same inputs, of which those that come from one Dask frame share one computation of it.

    If that has a shuffle and serves them all, it is carried out now, which fixes its order.
    """
    source = _compat.shared_source([data for data in inputs if is_lazy(data)])
    is_shuffled = source is not None and _compat.has_shuffle_step(source)
    if source is None or (is_shuffled and not _are_frames(inputs)):
        return list(inputs)
    fixed = _computed(source) if is_shuffled else _planned(source)
    return [_compat.with_source(it, source, fixed) if is_lazy(it) else it for it in inputs]


def check_fixed_order(data: Input, name: str) -> None:
    """Refuse lazy rows that come in the order in which a shuffle happens to deliver them."""
    if is_lazy(data):
        source = _compat.shared_source([data])
        is_loose = source is not None and _compat.has_shuffle_step(source)
    else:
        is_loose = isinstance(data, da.Array) and _compat.has_loose_order(data)
    if is_loose:
        raise ValueError(
            f"{name} comes from a shuffled, sorted or merged Dask frame, whose row order changes "
            "each time it is computed, so its rows cannot be matched with labels or results. "
            "Call persist() on the frame, or write it to Parquet, before you take its columns."
        )


def _check_repeatable(inputs: Mapping[str, Input]) -> None:
    """Inputs that each compute a frame for themselves must get the same rows from it."""
    splits = set()
    for name, data in inputs.items():
        if _compat.shared_source([data]) is None if is_lazy(data) else not _compat.of_frame(data):
            continue
        # A step of the user's may draw anew at each run, and a random split does for each plan.
        splits |= {_compat.split_seeds(data)} - {frozenset()}
        first, second = (next(filter(len, each_partition(data, _glimpse)), None) for _ in range(2))
        if len(splits) > 1 or not (first is None or first.equals(second)):
            raise ValueError(
                f"{name} comes from a Dask frame that gives other rows each time it is computed, "
                "so they cannot be matched with their labels. Pass the frame's columns as they "
                "are, seed its random steps, or call persist() on it first."
            )


def _glimpse(block: Input, n_rows: int = 1_000) -> pd.DataFrame | pd.Series:
    some = slice(None, None, block.shape[0] // n_rows + 1)
    return block.iloc[some] if hasattr(block, "iloc") else pd.Series(dense(block[some]).ravel())


def _has_rows(data: Input) -> bool:
    return data is not None and not np.isscalar(data)


def _are_frames(inputs: Sequence[Input]) -> bool:
    return all(map(is_lazy, filter(_has_rows, inputs)))


def _index(data: Input) -> Input:
    if is_lazy(data) or isinstance(data, pd.DataFrame | pd.Series):
        return data.index
    return data.indexes.get(data.dims[0]) if hasattr(data, "indexes") and data.dims else None


def _plainly_agree(X: Input, column: Input) -> bool:
    if is_lazy(X) or is_lazy(column):
        return is_lazy(X) and is_lazy(column) and _compat.same_rows(X, column)
    return _index(X).equals(_index(column))


class _IndexDigest(NamedTuple):
    """Hashes of an index that do not depend on how it is cut, and what its partitions are like."""

    length: int
    in_order: int  # a polynomial modulo 2⁶⁴, for whose base any odd number serves
    in_any_order: int
    counts_rows: bool  # 0, 1, 2, …, as files are read
    rises: bool

    @classmethod
    def of(cls, index: Input) -> _IndexDigest:
        if is_lazy(index):
            return reduce(cls.followed_by, each_partition(index, cls.of))
        values = index.to_numpy()
        if values.dtype.kind in "mM":
            values = values.astype(f"{values.dtype.kind}8[us]").view(np.int64)
        hashes, powers = mix(value_hashes(values)), np.cumprod(np.full(len(values), GOLDEN))
        counts_rows = values.dtype.kind in "iu" and np.array_equal(values, np.arange(len(values)))
        rises = index.is_monotonic_increasing
        return cls(len(values), int(hashes @ powers), int(hashes.sum()), counts_rows, rises)

    def followed_by(self, other: _IndexDigest) -> _IndexDigest:
        return _IndexDigest(
            self.length + other.length,
            (self.in_order + other.in_order * pow(int(GOLDEN), self.length, 2**64)) % 2**64,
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


def each_partition(data: Input, function: Callable[[Input], Result]) -> Iterator[Result]:
    """`function` of each partition, in growing batches, since few often suffice."""
    if isinstance(data, pd.DataFrame):
        yield function(data)
        return
    is_array = isinstance(data, da.Array)
    parts = data.to_delayed().ravel() if is_array else _optimized(data).to_delayed(False)
    start, size, call = 0, 1, dask.delayed(function)
    while start < len(parts):
        with watching(active_client()):
            results = dask.compute(*map(call, parts[start : start + size]))
        yield from results
        start, size = start + size, min(8 * size, 64)


def chunks_of(collection: Input) -> list[TaskRef]:
    return [TaskRef(key) for key in flatten(collection.__dask_keys__())]


def from_calls(
    name: str,
    calls: Sequence[tuple],
    chunks: tuple,
    meta: np.ndarray,
    *sources: Any,
    tasks: Mapping | None = None,
) -> da.Array:
    """An array with a chunk from each call: a function, and its arguments.

    These may refer to the chunks of the `sources`, and to further `tasks`.
    """
    name = task_name(name)
    keys = product([name], *(range(len(sizes)) for sizes in chunks))
    own: dict = {key: Task(key, *call) for key, call in zip(keys, calls, strict=True)}
    graph = HighLevelGraph.from_collections(name, {**(tasks or {}), **own}, sources)
    return da.Array(graph, name, chunks, meta=meta)


def array_of(frame: Input, read: Callable[[Input], np.ndarray], meta: np.ndarray) -> da.Array:
    """The array whose chunks are `read` of a lazy frame's partitions, and are like `meta`."""
    planned = _optimized(frame)
    calls = [(read, partition) for partition in chunks_of(planned)]
    chunks = (np.nan,) * len(calls), *zip(meta.shape[1:])
    array = from_calls("partition", calls, chunks, meta, tasks=planned.__dask_graph__())
    return FrameArray.of(_compat.assignable(array, frame), frame, (read,))


class FrameArray(da.Array):
    """An array that some steps made of a Dask frame's partitions, and that can be assigned to it.

    Dask assigns a plain array chunk by chunk, which fails once it plans the frame with other
    partitions. A callable is asked for a series instead, and that is planned with the frame.
    """

    _frame: Input
    _steps: tuple[Callable, ...]
    _made_as: str  # The name changes if the array is changed in place.

    @classmethod
    def of(cls, array: da.Array, frame: Input, steps: tuple[Callable, ...]) -> FrameArray:
        made = cls(array.dask, array.name, array.chunks, meta=_compat.meta_of(array))
        made._frame, made._steps, made._made_as = frame, steps, array.name
        return made

    def then(self, result: da.Array, step: Callable[[np.ndarray], np.ndarray]) -> da.Array:
        """`result`, which has `step` of each of these chunks, as an array of the frame too."""
        is_changed = self.name != self._made_as
        return result if is_changed else self.of(result, self._frame, (*self._steps, step))

    def __getitem__(self, index: Any) -> da.Array:
        result, rows = super().__getitem__(index), index[:1] if isinstance(index, tuple) else ()
        keeps_rows = any(isinstance(it, slice) and it == slice(None) for it in rows)
        return self.then(result, itemgetter(index)) if keeps_rows else result

    def __call__(self, target: Input) -> Input:
        if not is_lazy(target):
            return self.copy()
        is_column = self.name == self._made_as and self.ndim == 1
        if not (is_column and _compat.same_rows(self._frame, target)):
            return target.assign(assigned=self.copy())["assigned"]
        read, meta = partial(_as_series, self._steps), pd.Series(np.empty(0, self.dtype))
        return self._frame.map_partitions(read, meta=meta, enforce_metadata=False)


def _as_series(steps: Sequence[Callable], partition: Input) -> pd.Series:
    return pd.Series(reduce(lambda values, step: step(values), steps, partition), partition.index)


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
    return pd.read_pickle(Path(folder.name, str(i)))


def _from_tasks(like: Input, tasks: dict, keys: list) -> Input:
    from_graph = sys.modules["dask.dataframe"].from_graph
    return from_graph(tasks, _compat.meta_of(like), like.divisions, keys, "planned")
