"""Dask frames, read one partition at a time."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from typing import TypeVar

import dask
import dask.array as da
import numpy as np

from .._passes.cluster import active_client, watching
from .._types import Input

Result = TypeVar("Result")

_MOST_PARTITIONS_AT_ONCE = 64


def is_lazy(data: object) -> bool:
    module = sys.modules.get("dask.dataframe")
    return module is not None and isinstance(data, (module.DataFrame, module.Series))


def keeping_partitions() -> dask.config.set:
    """Stop Dask from joining files when it reads few columns, so that results match their frame."""
    return dask.config.set({"optimization.tune.active": False})


def array_of(frame: Input, read: Callable[[Input], np.ndarray], meta: np.ndarray) -> da.Array:
    """The array whose chunks are `read` of a lazy frame's partitions, and are like `meta`."""
    with keeping_partitions():
        return frame.map_partitions(read, meta=meta, enforce_metadata=False)


def each_partition(frame: Input, function: Callable[[Input], Result]) -> Iterator[Result]:
    """`function` of a lazy frame's partitions, in growing batches, since few often suffice."""
    with keeping_partitions():
        partitions = frame.to_delayed()
    start, size, call = 0, 1, dask.delayed(function)
    while start < len(partitions):
        with watching(active_client()):
            results = dask.compute(*map(call, partitions[start : start + size]))
        yield from results
        start, size = start + size, min(8 * size, _MOST_PARTITIONS_AT_ONCE)
