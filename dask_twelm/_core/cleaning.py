"""Check the values of a block, and drop the rows that do not count."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy import sparse

from .._types import Matrix
from .._warnings import warn
from .block import Block, dense_tiles
from .moments import Moments

# Squares of values up to this, summed over any number of rows, are far inside float64.
_LARGEST = 1e120
# Rasters and netCDF mark missing data with values near the largest float32.
_FILL_VALUE = 1e30
_NAN_REMEDY = (
    'Pass missing="indicate" or missing="mean" to fill gaps, or missing="skip" to leave rows out.'
)


def rows_with_nan(
    X: Matrix, missing: str, first_row: int | None = 0, names: np.ndarray | None = None
) -> np.ndarray | None:
    """A mask of the rows that hold NaN, or None if there are none.

    Infinity is an error, and so is NaN if `missing` is "error". `first_row` is the place of X in
    the whole data set, or None if that is not known, and `names` are those of its columns.
    """
    values = X if isinstance(X, np.ndarray) else X.data
    if values.dtype.kind != "f" or _all_finite(values):
        return None
    if not isinstance(X, np.ndarray):
        stored = np.flatnonzero(~np.isfinite(values))
        rows, columns = np.searchsorted(X.indptr, stored, side="right") - 1, X.indices[stored]
        infinite = np.isinf(values[stored])
    else:
        rows, columns = np.nonzero(~np.isfinite(X))
        infinite = np.isinf(X[rows, columns])
    if infinite.any() or missing == "error":
        at = infinite.argmax()
        row = f"row {rows[at]} of a chunk" if first_row is None else f"row {first_row + rows[at]}"
        fault, remedy = (
            ("infinity", "Replace it by a finite value or by NaN.")
            if infinite[at]
            else ("NaN", _NAN_REMEDY)
        )
        column = _called(columns[at], names)
        raise ValueError(f"X contains {fault} at {row}, column {column}. {remedy}")
    return np.bincount(rows, minlength=X.shape[0]) > 0


def _called(column: np.integer, names: np.ndarray | None) -> str:
    return str(column) if names is None else repr(names[column])


def _all_finite(values: np.ndarray) -> bool:
    if values.flags.c_contiguous and values.dtype in (np.float32, np.float64):
        # BLAS sums the squares in a fraction of the time that a mask of all values takes.
        with np.errstate(all="ignore"):
            if np.isfinite(np.vdot(values, values)):
                return True
    return bool(np.isfinite(values).all())


def clean(block: Block, missing: str, names: np.ndarray | None = None) -> Block:
    """The rows that count, each with a positive float64 weight."""
    weight = np.ones(len(block)) if block.weight is None else block.weight.astype(float)
    if not (valid := np.isfinite(weight) & (weight >= 0)).all():
        at = valid.argmin()
        raise ValueError(
            f"sample_weight is {weight[at]} at row {block.index[at]}. "
            "Weights must be finite and not negative."
        )
    keep = weight > 0
    gaps = rows_with_nan(block.X, missing, int(block.index[0]) if len(block) else 0, names)
    if gaps is not None and missing == "skip":
        keep &= ~gaps
    block = replace(block, weight=weight).take(keep)
    for name, values in (("y", block.y), ("sample_weight", block.weight)):
        if values is not None and values.dtype.kind == "f" and values.dtype.itemsize > 4:
            huge = np.isfinite(values) & (abs(values) > _LARGEST)
            if huge.any():
                raise ValueError(
                    f"{name} is {values[huge][0]:g} at row {block.index[huge.nonzero()[0][0]]}, "
                    "too large to square. Drop the row if that marks a gap, or else scale it down."
                )
    return block


def check_ranges(moments: Moments, names: np.ndarray | None) -> None:
    """Name the input column whose values are out of all proportion, if there is one."""
    if not (finite := np.isfinite(moments.squares)).all():
        column = _called(finite.argmin(), names)
        raise ValueError(f"Column {column} of X is too large to square. Scale it down first.")
    if (huge := np.maximum(moments.high, -moments.low) > _FILL_VALUE).any():
        warn(
            f"Column {_called(huge.argmax(), names)} of X has values beyond {_FILL_VALUE:g}, which "
            'swamp the rest. If they stand for no data, make them NaN and pass missing="skip".'
        )


def check_spread(y: np.ndarray) -> None:
    """Refuse targets whose differences vanish when they are squared."""
    spread = np.ptp(y, axis=0)
    if ((spread > 0) & (spread < 1 / _LARGEST)).any():
        raise ValueError(f"y varies by less than {1 / _LARGEST:g}. Scale it up first.")


def unit_rows(X: Matrix) -> Matrix:
    """Rows of length one, in float64. Rows of zeros stay so, and NaN does not count as length."""
    if sparse.issparse(X):
        X = sparse.csr_array(X, dtype=float, copy=True)
        rows = np.repeat(np.arange(X.shape[0]), np.diff(X.indptr))
        lengths = np.sqrt(np.bincount(rows, np.nan_to_num(X.data) ** 2, X.shape[0]))
        X.data /= np.where(lengths > 0, lengths, 1)[rows]
        return X
    unit = np.empty(X.shape)
    for span, tile in dense_tiles(X):
        lengths = np.sqrt(np.nansum(tile**2, axis=1, keepdims=True))
        unit[span] = tile / np.where(lengths > 0, lengths, 1)
    return unit
