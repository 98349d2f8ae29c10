"""Weighted statistics of columns that merge exactly across blocks."""

from __future__ import annotations

from dataclasses import dataclass
from functools import reduce
from operator import add

import numpy as np
from scipy import sparse

from .._jit import compiled
from .._types import Matrix
from .block import dense_tiles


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
        tiles = (_dense_moments(t, weight[s]) for s, t in dense_tiles(X))
        return reduce(add, tiles)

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
