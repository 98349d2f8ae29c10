"""The affine map that comes before a hidden layer."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from .._data.block import dense_tiles
from .._data.cleaning import unit_rows
from .._data.moments import Moments
from .._io.codec import stored
from .._jit import compiled
from .._types import Matrix
from .products import read_only

# Far enough out to saturate any activation, near enough for float32 to square and sum.
FARTHEST = 1e15
_COMPILED_FOR = (np.dtype(np.float32), np.dtype(np.float64))


@stored("scaling", version=1)
@dataclass(frozen=True, eq=False)
class Scaling:
    """z = (x − offset)·scale, after scaling x to `unit_length` if asked, and after filling NaN."""

    method: str | None
    offset: np.ndarray
    scale: np.ndarray
    mean: np.ndarray
    unit_length: bool = False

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
        X = unit_rows(X) if self.unit_length else X
        fill = (self.mean - self.offset) * self.scale
        direct = isinstance(X, np.ndarray) and X.dtype in _COMPILED_FOR and X.flags.c_contiguous
        for span, tile in [(slice(None), np.asarray(X))] if direct else dense_tiles(X):
            _scale(read_only(tile), self.offset, self.scale, fill, out[span])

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
