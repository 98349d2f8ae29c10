"""The unit of data that every kernel works on: its layout, its moments and its checks."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from functools import reduce
from operator import add
from typing import Any

import numpy as np
from scipy import sparse

from .._jit import compiled
from .._progress import warn
from .._types import Matrix

# Squares of values up to this, summed over any number of rows, are far inside float64.
_LARGEST = 1e120


@dataclass(frozen=True)
class Block:
    """Some rows of a data set, in memory. Kernels never write to a block.

    `X` is a NumPy array of any real dtype or a CSR array. `index` holds each row's position in
    the whole data set. `folds` has a column for each cross-validation split. In a sample, `copies`
    counts the equal rows that were merged into each. `offset`, of shape (rows, planes), is added
    to the margins h·β before a loss sees them.
    """

    X: Any
    index: np.ndarray
    y: Any = None
    weight: Any = None
    groups: Any = None
    folds: Any = None
    copies: Any = None
    offset: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.index)

    def __sizeof__(self) -> int:
        """Tell Dask the true size, so that it spills and places blocks sensibly."""
        return sum(n_bytes(column) for column in self.columns().values())

    def take(self, rows: slice | np.ndarray) -> Block:
        """The rows picked by a slice, a mask or an array of positions."""
        if isinstance(rows, np.ndarray) and rows.dtype == bool and rows.all():
            return self
        return Block(**{name: column[rows] for name, column in self.columns().items()})

    @staticmethod
    def join(blocks: Sequence[Block]) -> Block:
        names = blocks[0].columns()
        return Block(**{name: stack([getattr(b, name) for b in blocks]) for name in names})

    def columns(self) -> dict[str, Any]:
        columns = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: column for name, column in columns.items() if column is not None}


def stack(pieces: Sequence[Matrix]) -> Matrix:
    """Join arrays along their rows; the result is sparse if any piece is."""
    if len(pieces) == 1:
        return pieces[0]
    if any(sparse.issparse(piece) for piece in pieces):
        return sparse.csr_array(sparse.vstack([sparse.csr_array(piece) for piece in pieces]))
    return np.concatenate(pieces)


def dense(matrix: Matrix) -> np.ndarray:
    return sparse.csr_array(matrix).toarray() if sparse.issparse(matrix) else np.asarray(matrix)


def n_bytes(array: Matrix) -> int:
    if isinstance(array, np.ndarray) or not sparse.issparse(array):
        return int(array.nbytes)
    return int(array.data.nbytes + array.indices.nbytes + array.indptr.nbytes)


def spans(n_rows: int, size: int) -> Iterator[slice]:
    """Cut `n_rows` rows into slices of at most `size`."""
    return (slice(start, min(start + size, n_rows)) for start in range(0, n_rows, size))


def positions_by_value(values: np.ndarray) -> list[tuple[int, np.ndarray]]:
    """Each value in `values`, ascending, with the ascending positions that hold it."""
    if len(values) == 0:
        return []
    # NumPy sorts 16-bit integers by radix, several times faster than wider ones.
    small = values.min() >= 0 and values.max() < 2**16
    order = np.argsort(values.astype(np.uint16) if small else values, kind="stable")
    cuts = np.flatnonzero(np.diff(values[order])) + 1
    return [(int(values[positions[0]]), positions) for positions in np.split(order, cuts)]


def dense_tiles(X: Matrix, n_values: int = 2**16) -> Iterator[tuple[slice, np.ndarray]]:
    """Walk over `X` in float64 tiles, whatever its dtype and layout. Each overwrites the last."""
    size = max(1, n_values // X.shape[1])
    buffer = np.empty((min(size, X.shape[0]), X.shape[1]))
    for span in spans(X.shape[0], size):
        tile = buffer[: span.stop - span.start]
        tile[...] = X[span] if isinstance(X, np.ndarray) else X[span].toarray()
        yield span, tile


@dataclass(frozen=True)
class Moments:
    """Each array has a value for each column, and leaves NaN out."""

    total: float  # the weight of all rows
    weight: np.ndarray  # the weight of the rows that have a value
    mean: np.ndarray
    squares: np.ndarray  # the weighted sum of squared distances from the mean
    low: np.ndarray
    high: np.ndarray

    @classmethod
    def of(cls, X: Matrix, weight: np.ndarray) -> Moments:
        if sparse.issparse(X):
            return _sparse_moments(X, weight)
        weight = np.array(weight, float)
        return reduce(add, (_dense_moments(tile, weight[span]) for span, tile in dense_tiles(X)))

    def __add__(self, other: Moments) -> Moments:
        weight = self.weight + other.weight
        share = other.weight / np.where(weight > 0, weight, 1)
        shift = other.mean - self.mean
        return Moments(
            self.total + other.total,
            weight,
            self.mean + share * shift,
            self.squares + other.squares + shift**2 * self.weight * share,
            np.minimum(self.low, other.low),
            np.maximum(self.high, other.high),
        )

    @property
    def variance(self) -> np.ndarray:
        """With the mean in the place of NaN, and exactly zero for a constant column."""
        return np.where(self.high > self.low, self.squares / self.total, 0.0)


def _dense_moments(tile: np.ndarray, weight: np.ndarray) -> Moments:
    arrays = [np.full(tile.shape[1], start) for start in (0.0, 0.0, 0.0, np.inf, -np.inf)]
    _measure(tile, weight, *arrays)
    return Moments(weight.sum(), *arrays)


@compiled(error_model="numpy")
def _measure(
    tile: np.ndarray,
    weight: np.ndarray,
    seen: np.ndarray,
    mean: np.ndarray,
    squares: np.ndarray,
    low: np.ndarray,
    high: np.ndarray,
) -> None:
    n_rows, n_columns = tile.shape
    for i in range(n_rows):
        for j in range(n_columns):
            value = tile[i, j]
            seen[j] += weight[i] if value == value else 0.0
            low[j] = value if value < low[j] else low[j]
            high[j] = value if value > high[j] else high[j]
    # Sums are taken from the lowest value, so that a column near 1e9 keeps its digits.
    for i in range(n_rows):
        for j in range(n_columns):
            mean[j] += weight[i] * (tile[i, j] - low[j]) if tile[i, j] == tile[i, j] else 0.0
    for j in range(n_columns):
        mean[j] = low[j] + mean[j] / seen[j] if seen[j] > 0 else 0.0
    for i in range(n_rows):
        for j in range(n_columns):
            gap = tile[i, j] - mean[j]
            squares[j] += weight[i] * gap * gap if gap == gap else 0.0


def _sparse_moments(X: sparse.csr_array, weight: np.ndarray) -> Moments:
    X = sparse.csr_array(X, dtype=float, copy=True)
    X.sum_duplicates()
    weights, present = np.repeat(weight, np.diff(X.indptr)), ~np.isnan(X.data)

    def by_column(values: np.ndarray) -> np.ndarray:
        return np.bincount(X.indices, np.where(present, values, 0.0), X.shape[1])

    total = float(weight.sum())
    has_zeros = np.bincount(X.indices, minlength=X.shape[1]) < X.shape[0]
    zeros = np.where(has_zeros, total - np.bincount(X.indices, weights, X.shape[1]), 0.0)
    seen = zeros + by_column(weights)
    mean = by_column(weights * X.data) / np.where(seen > 0, seen, 1)
    squares = by_column(weights * (X.data - mean[X.indices]) ** 2) + zeros * mean**2
    low, high = np.where(has_zeros, 0.0, np.inf), np.where(has_zeros, 0.0, -np.inf)
    np.fmin.at(low, X.indices, X.data)
    np.fmax.at(high, X.indices, X.data)
    return Moments(total, seen, mean, squares, low, high)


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
    odd = np.nonzero(~np.isfinite(values))
    infinite, rows, columns = np.isinf(values[odd]), odd[0], odd[-1]
    if not isinstance(X, np.ndarray):
        rows, columns = np.searchsorted(X.indptr, odd[0], side="right") - 1, X.indices[odd]
    if infinite.any() or missing == "error":
        at = infinite.argmax()
        row = f"row {rows[at]} of a chunk" if first_row is None else f"row {first_row + rows[at]}"
        place = f"{row}, column {_called(columns[at], names)}"
        if infinite[at]:
            raise ValueError(
                f"X contains infinity at {place}. Replace it by a finite value or by NaN."
            )
        raise ValueError(
            f'X contains NaN at {place}. Pass missing="indicate" or missing="mean" to fill gaps, '
            'or missing="skip" to leave rows out.'
        )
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


def check_ranges(moments: Moments, names: np.ndarray | None, fill_value: float = 1e30) -> None:
    """Name the input column whose values are out of all proportion, if there is one.

    Rasters and netCDF mark missing data with values near the largest float32.
    """
    if not (finite := np.isfinite(moments.squares)).all():
        column = _called(finite.argmin(), names)
        raise ValueError(f"Column {column} of X is too large to square. Scale it down first.")
    if (huge := np.maximum(moments.high, -moments.low) > fill_value).any():
        warn(
            f"Column {_called(huge.argmax(), names)} of X has values beyond {fill_value:g}, which "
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


def has_data(pixels: np.ndarray) -> np.ndarray:
    return ~np.isnan(pixels).all(axis=1)
