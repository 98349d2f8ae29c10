"""Labels, weights and groups from the column of a frame, and whether their rows match X's."""

from __future__ import annotations

import sys
from functools import reduce
from typing import NamedTuple

import dask
import dask.array as da
import narwhals as nw
import numpy as np

from .._compat import assignable, has_shuffle_step, has_shuffle_task
from .._core.hashing import mix, value_hashes
from .._passes.cluster import active_client, watching
from .._types import Column, Input
from .._warnings import warn
from .lazy import is_lazy, keeping_partitions
from .plain import with_gaps

# Any odd number serves as the base of a polynomial hash modulo 2⁶⁴.
_BASE = 0x9E3779B97F4A7C15


def series_labels(series: Input) -> Column:
    """The values of a column in a NumPy type. For Dask, each block takes the type it needs."""
    if is_lazy(series):
        return series.map_partitions(
            series_labels, meta=np.empty(0, object), enforce_metadata=False
        )
    if not nw.dependencies.is_pandas_series(series):
        column = nw.from_native(series, series_only=True)
        missing, present = column.is_null().to_numpy(), column.drop_nulls().to_numpy()
    elif isinstance(series.dtype, np.dtype) and series.dtype.kind != "O":
        return series.to_numpy()
    else:
        missing = series.isna().to_numpy()
        present = np.asarray(series[~missing].infer_objects())
    values = np.zeros(len(missing), present.dtype)
    values[~missing] = present
    return with_gaps(values, missing)


def sequence_labels(values: Input) -> Column:
    """A list, or any other array-like, as an array in which markers keep their type."""
    pandas = sys.modules.get("pandas")
    if pandas and isinstance(values, (pandas.api.extensions.ExtensionArray, pandas.Index)):
        return series_labels(pandas.Series(values))
    array = np.asarray(values)
    if array.dtype.kind in "US":
        objects = np.asarray(values, dtype=object)
        if not all(isinstance(value, str | bytes) for value in objects.flat):
            return objects
    return array


def check_fixed_order(column: Input, name: str) -> None:
    """Refuse a lazy column whose rows may come in another order than those of X.

    Dask computes X and y apart, each with a shuffle of its own, even if they are columns of one
    frame. The order of rows then depends on when they arrive, or on how partitions were merged.
    """
    if (is_lazy(column) and has_shuffle_step(column)) or (
        isinstance(column, da.Array) and has_shuffle_task(column)
    ):
        raise ValueError(
            f"{name} comes from a shuffled, sorted or merged Dask frame, whose row order changes "
            "between passes, so it would not match X. Call persist() on the frame, or write it "
            "to Parquet, before you take its columns."
        )


def lined_up(array: da.Array, frame: Input) -> da.Array:
    """The rows of a lazy frame, such that what is computed from them can be assigned to it."""
    if not has_shuffle_step(frame):
        return assignable(array, frame)
    warn(
        "X is a shuffled, sorted or merged Dask frame, whose row order changes each time it is "
        "computed, so results may not line up with its rows. Call persist() on the frame, or "
        "write it to Parquet, first."
    )
    return array


def check_indexes(X: Input, **columns: Input) -> None:
    """Warn where X and one of `columns` have indexes, and these say that their rows differ."""
    indexed = {name: column for name, column in columns.items() if _has_index(column)}
    if not indexed or not _has_index(X):
        return
    if any(map(is_lazy, [X, *indexed.values()])):
        with watching(active_client()):
            pieces = dask.compute(*map(_index_digests, [X, *indexed.values()]))
        own, *others = (reduce(_IndexDigest.followed_by, digests) for digests in pieces)
        differ = [name for name, it in zip(indexed, others, strict=True) if own.contradicts(it)]
    else:
        differ = [
            name
            for name, column in indexed.items()
            if len(column) == len(X) and not X.index.equals(column.index)
        ]
    if differ:
        warn(
            f"The indexes of X and {' and '.join(differ)} disagree, but rows are matched by "
            "position. Take them from one frame; or, if the order is right, reset the indexes."
        )


def _has_index(data: Input) -> bool:
    pandas = sys.modules.get("pandas")
    return is_lazy(data) or bool(pandas and isinstance(data, (pandas.DataFrame, pandas.Series)))


class _IndexDigest(NamedTuple):
    """A hash of an index that depends on its order, and not on how it is cut."""

    length: int
    value: int
    counts_rows: bool  # whether each partition's index is 0, 1, 2, …, as files are read

    @classmethod
    def of(cls, index: Input) -> _IndexDigest:
        values = index.to_numpy()
        if values.dtype.kind in "mM":
            values = values.astype(f"{values.dtype.kind}8[us]").view(np.int64)
        powers = np.cumprod(np.full(len(values), _BASE, np.uint64))
        counts_rows = values.dtype.kind in "iu" and np.array_equal(values, np.arange(len(values)))
        return cls(len(values), int(mix(value_hashes(values)) @ powers), counts_rows)

    def followed_by(self, other: _IndexDigest) -> _IndexDigest:
        value = (self.value + other.value * pow(_BASE, self.length, 2**64)) % 2**64
        counts_rows = self.counts_rows and other.counts_rows
        return _IndexDigest(self.length + other.length, value, counts_rows)

    def contradicts(self, other: _IndexDigest) -> bool:
        """Unequal lengths are an error elsewhere."""
        if self.length != other.length or (self.counts_rows and other.counts_rows):
            return False
        return self.value != other.value


def _index_digests(frame: Input) -> list:
    if not is_lazy(frame):
        return [_IndexDigest.of(frame.index)]
    with keeping_partitions():
        return list(map(dask.delayed(_IndexDigest.of), frame.index.to_delayed()))
