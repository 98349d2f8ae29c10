"""Every use of a dependency's private API. tests/test_compat.py fails when one of them moves."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Any

import dask.array as da
from dask._task_spec import convert_legacy_graph

if TYPE_CHECKING:
    import dask.dataframe as dd
    import xarray

__all__ = ["convert_legacy_graph", "has_shuffle_step", "has_shuffle_task", "is_loaded", "meta_of"]

# Parts of the names of a frame's steps that reorder rows, and of the tasks that they become.
_SHUFFLE_STEPS = re.compile("Shuffle|P2P|BroadcastJoin")
_SHUFFLE_TASKS = re.compile(
    "zpartd-|shuffle-transfer-|hash-join-transfer-|taskshuffle|simpleshuffle|broadcastjoin"
)


def meta_of(collection: da.Array | dd.Series | dd.DataFrame) -> Any:
    """An empty block of the type that a lazy collection's blocks have."""
    return collection._meta


def is_loaded(array: xarray.DataArray) -> bool:
    """Whether xarray has the values in memory, and would not read them from a file."""
    return array.variable._in_memory


def has_shuffle_step(frame: dd.Series | dd.DataFrame) -> bool:
    """Whether computing a Dask frame moves rows between partitions."""
    steps = (type(step).__name__ for step in frame.optimize(fuse=False).expr.walk())
    return any(map(_SHUFFLE_STEPS.search, steps))


def has_shuffle_task(array: da.Array) -> bool:
    """Whether an array came from such a frame, which only the names of its tasks tell."""
    keys = (key for layer in array.dask.layers.values() if layer.is_materialized() for key in layer)
    return any(map(_SHUFFLE_TASKS.search, {str(key[0]) for key in keys if isinstance(key, tuple)}))
