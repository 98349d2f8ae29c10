"""The map that comes before a hidden layer: affine, or robust to outliers and heavy tails."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import sparse

from .._core.block import Block, Moments, dense, dense_tiles, spans, unit_rows
from .._core.codec import require, require_array, stored
from .._jit import compiled
from .._types import Matrix
from .products import read_only

# Far enough out to saturate any activation, near enough for float32 to square and sum.
FARTHEST = 1e15
_COMPILED_FOR = (np.dtype(np.float32), np.dtype(np.float64))


@stored("scaling")
@dataclass(frozen=True, eq=False)
class Scaling:
    """z = (x − offset)·scale, after scaling x to `unit_length` if asked, and after filling NaN."""

    method: str | None
    offset: np.ndarray
    scale: np.ndarray
    mean: np.ndarray
    unit_length: bool = False

    def check(self) -> None:
        for array in (self.offset, self.scale, self.mean):
            require_array(array, "f", len(self.scale))

    def centered(self) -> Scaling:
        """The same distances, with the mean row at the origin, where float32 is most precise."""
        return replace(self, offset=self.mean)

    def spread(self, moments: Moments) -> float:
        """The mean squared distance of a scaled row from the mean row."""
        return float(moments.variance @ self.scale**2) or 1.0

    def __call__(self, X: Matrix) -> np.ndarray:
        """z for some rows, dense and in float64."""
        z = np.empty(X.shape)
        self.write(X, z)
        return z

    def write(self, X: Matrix, out: np.ndarray) -> None:
        """Put z into the first columns of a C-ordered array of either precision."""
        require(X.shape[1] == len(self.scale) <= out.shape[1])
        X = unit_rows(X) if self.unit_length else X
        fill = (self.mean - self.offset) * self.scale
        direct = isinstance(X, np.ndarray) and X.dtype in _COMPILED_FOR and X.flags.c_contiguous
        for span, tile in [(slice(None), np.asarray(X))] if direct else dense_tiles(X):
            _scale(read_only(tile), self.offset, self.scale, fill, out[span])

    def unshifted(self, X: Matrix) -> tuple[Matrix, np.ndarray | float]:
        """As `split`, for rows that are dense or sparse."""
        return self.split(X) if sparse.issparse(X) else (self(X), 0.0)

    def split(self, X: Matrix) -> tuple[sparse.csr_array, np.ndarray]:
        """For sparse rows, a sparse S and a vector t such that z = S − t."""
        scaled = sparse.csr_array(unit_rows(X) if self.unit_length else X, dtype=float, copy=True)
        filled = np.where(np.isnan(scaled.data), self.mean[scaled.indices], scaled.data)
        scaled.data = filled * self.scale[scaled.indices]
        return scaled, self.offset * self.scale


def linear_scaling(method: str | None, moments: Moments, unit_length: bool) -> Scaling:
    """A column that never varied gets a scale of zero: nothing is known of what it means."""
    offset, spread = np.zeros_like(moments.mean), np.ones_like(moments.mean)
    if method == "standard":
        offset, spread = moments.mean, np.sqrt(moments.variance)
    elif method == "minmax":
        offset = np.where(moments.weight > 0, moments.low, 0.0)
        spread = moments.high - moments.low
    scale = np.divide(1, spread, out=np.zeros_like(spread), where=spread > 0)
    return Scaling(method, offset, scale, moments.mean, unit_length)


@compiled()
def _scale(
    tile: np.ndarray, offset: np.ndarray, scale: np.ndarray, fill: np.ndarray, out: np.ndarray
) -> None:
    for i in range(tile.shape[0]):
        for j in range(tile.shape[1]):
            z = (tile[i, j] - offset[j]) * scale[j]
            z = z if z == z else fill[j]
            z = z if z < FARTHEST else FARTHEST
            out[i, j] = z if z > -FARTHEST else -FARTHEST


_SAMPLE_ROWS, _COLUMNS_AT_ONCE = 5_000, 500
# The distance between the 10% and 90% quantiles of a normal distribution, in standard deviations.
_NORMAL_RANGE = 2.56
# Four standard deviations of a normal distribution, in median absolute deviations.
_MOST_DEVIATIONS = 6.0


@stored("robust_scaling")
@dataclass(frozen=True, eq=False, kw_only=True)
class RobustScaling(Scaling):
    """The linear map, clipped to `low` and `high`, then arcsinh in the `curved` columns.

    arcsinh leaves a column's bulk all but linear and takes the logarithm of its tails. Centre and
    spread are quantiles, which a wild value does not move.

    The bounds are those of the training data, so that, as with trees, nothing is extrapolated.
    `variance` is the mean squared distance of a scaled row from the mean row.
    """

    low: np.ndarray
    high: np.ndarray
    curved: np.ndarray
    variance: float = 1.0

    def check(self) -> None:
        super().check()
        for array, kind in ((self.low, "f"), (self.high, "f"), (self.curved, "b")):
            require_array(array, kind, len(self.scale))

    def centered(self) -> Self:
        """The median row is at the origin already, and indicators stay 0 and 1."""
        return self

    def spread(self, moments: Moments) -> float:
        return self.variance

    def write(self, X: Matrix, out: np.ndarray) -> None:
        super().write(X, out)
        z = out[:, : len(self.scale)]
        np.clip(z, self.low.astype(z.dtype), self.high.astype(z.dtype), out=z)
        if self.curved.all():
            np.arcsinh(z, out=z)
        else:
            z[:, self.curved] = np.arcsinh(z[:, self.curved])

    def split(self, X: Matrix) -> tuple[sparse.csr_array, np.ndarray]:
        scaled, shift = super().split(X)
        at_zero, columns = self._bent(-shift, slice(None)), scaled.indices
        scaled.data = self._bent(scaled.data - shift[columns], columns) - at_zero[columns]
        return scaled, -at_zero

    def _bent(self, z: np.ndarray, columns: np.ndarray | slice) -> np.ndarray:
        z = z.clip(self.low[columns], self.high[columns])
        return np.where(self.curved[columns], np.arcsinh(z), z)


def robust_scaling(
    moments: Moments, sample: Block, unit_length: bool, min_support: int = 1
) -> RobustScaling:
    """From the moments of all rows, and distinct rows in random order."""
    rows = sample.take(slice(_SAMPLE_ROWS))
    X, varies = unit_rows(rows.X) if unit_length else rows.X, moments.high > moments.low
    low, high = np.where(varies, moments.low, 0.0), np.where(varies, moments.high, 0.0)
    found = [
        _describe(dense(X[:, span]).astype(float), rows.weight, low[span], high[span])
        for span in spans(X.shape[1], _COLUMNS_AT_ONCE)
    ]
    center, spread, curved, variances = map(np.concatenate, zip(*found, strict=True))
    if min_support > 1:
        # Quantiles and extremes are single rows' values, so only their first digit or so is kept.
        spread = np.where(curved, coarse(spread), spread)
        step = np.where(curved & (spread > 0), spread / 4, 1.0)
        center = np.where(curved, np.round(center / step) * step, center)
        low = np.where(curved, center - coarse(center - low, np.ceil), low)
        high = np.where(curved, center + coarse(high - center, np.ceil), high)
    scale = np.divide(1, spread, out=np.zeros_like(spread), where=varies)
    return RobustScaling(
        "robust",
        center,
        scale,
        np.where(curved, center, moments.mean),
        unit_length,
        low=(low - center) * scale,
        high=(high - center) * scale,
        curved=curved & varies,
        variance=float(variances[varies].sum()) or 1.0,
    )


def coarse(lengths: np.ndarray, rounding: Callable = np.round) -> np.ndarray:
    """Lengths as powers of 2^(1/8), which are 9% apart."""
    powers = rounding(8 * np.log2(np.where(lengths > 0, lengths, 1)))
    return np.where(lengths > 0, 2 ** (powers / 8), 0.0)


def _describe(
    X: np.ndarray, weight: np.ndarray, low: np.ndarray, high: np.ndarray
) -> tuple[np.ndarray, ...]:
    """Each column's centre, its spread, whether it is curved, and its variance after scaling."""
    known = ~np.isnan(X)
    curved = (known & (low < X) & (high > X)).any(axis=0)
    lower, median, upper = weighted_quantiles(X, weight, (0.1, 0.5, 0.9))
    center = np.where(curved, median, low)
    spread = np.where(curved, (upper - lower) / _NORMAL_RANGE, high - low)
    # More than a tenth of the rows may be wild, as where a sentinel marks every gap.
    cap = _MOST_DEVIATIONS * weighted_quantiles(abs(X - median), weight, (0.5,))[0]
    spread = np.where(curved & (cap > 0), np.minimum(spread, cap), spread)
    if (flat := curved & (spread == 0)).any():
        # Most of such a column is one value, so the others say what a usual step is.
        deviation = abs(X[:, flat] - center[flat])
        typical = weighted_quantiles(np.where(deviation > 0, deviation, np.nan), weight, (0.5,))[0]
        spread[flat] = np.where(typical > 0, typical, (high - low)[flat])
    z = np.where(known, X - center, 0) / np.where(spread > 0, spread, 1)
    return center, spread, curved, Moments.of(np.where(curved, np.arcsinh(z), z), weight).variance


def weighted_quantiles(
    X: np.ndarray, weight: np.ndarray, levels: tuple[float, ...]
) -> list[np.ndarray]:
    """Weighted quantiles of each column, leaving out NaN. NumPy's would loop over the columns."""
    order = np.argsort(X, axis=0)
    ordered = np.take_along_axis(X, order, axis=0)
    below = np.cumsum(np.where(np.isnan(ordered), 0, weight[order]), axis=0)
    columns = np.arange(X.shape[1])
    return [ordered[(below >= level * below[-1]).argmax(axis=0), columns] for level in levels]
