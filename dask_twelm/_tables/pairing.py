"""Keep each row of X with its own label, weight and group."""

from __future__ import annotations

import sys
from functools import reduce
from typing import NamedTuple

import numpy as np

from .._compat import same_rows
from .._core.hashing import mix, value_hashes
from .._types import Input
from .lazy import as_one_frame, check_fixed_order, each_partition, is_lazy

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
