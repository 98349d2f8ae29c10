"""Ramps, which catch thresholds in a column, and their products, which catch interactions."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from .._core.codec import require_array, require_indices, stored
from .._jit import compiled
from .products import read_only

# The regions of so many rows stay in cache, and the loops over them vectorise.
_BATCH_ROWS = 32


@stored("ramps")
@dataclass(frozen=True, eq=False)
class Ramps:
    """Each unit divides a region of the rows in two, as a node of a tree does, but gradually.

    Unit u has the ramp r = clip((z[columns[u]] − starts[u])·slopes[u], 0, 1). With p a row's
    membership of the region `parents[u]`, the unit is heights[u]·p·(r − ½). Region 0 is everything;
    p·r is the membership of region 2u + 1, and p·(1 − r) that of region 2u + 2.
    """

    parents: np.ndarray
    columns: np.ndarray
    starts: np.ndarray
    slopes: np.ndarray
    heights: np.ndarray

    def check(self) -> None:
        require_indices(self.parents, 2 * np.arange(len(self)) + 1)
        require_array(self.columns, "i", len(self))
        for array in (self.starts, self.slopes, self.heights):
            require_array(array, "f", len(self))

    def __len__(self) -> int:
        return len(self.parents)

    def first(self, count: int) -> Ramps:
        return Ramps(*(array[:count] for array in vars(self).values()))

    def write(self, z: np.ndarray, tile: np.ndarray) -> None:
        """Put the units into the last columns of a C-ordered tile, of the same dtype as z."""
        require_indices(self.columns, z.shape[1])
        fields = self.parents, self.columns, self.starts, self.slopes, self.heights
        parents, columns, starts, slopes, heights = map(read_only, fields)
        _write(read_only(z), parents, columns, starts, slopes, heights, tile)


@compiled(fastmath={"contract", "nnan", "nsz"})
def _write(
    z: np.ndarray,
    parents: np.ndarray,
    columns: np.ndarray,
    starts: np.ndarray,
    slopes: np.ndarray,
    heights: np.ndarray,
    tile: np.ndarray,
) -> None:
    real, count = tile.dtype.type, len(parents)
    # Made here, so that the compiler knows their strides.
    values = np.empty((z.shape[1], _BATCH_ROWS), tile.dtype)
    regions = np.empty((2 * count + 1, _BATCH_ROWS), tile.dtype)
    units, parent = (
        np.empty((count, _BATCH_ROWS), tile.dtype),
        np.empty((1, _BATCH_ROWS), tile.dtype),
    )
    for first in range(0, len(z), _BATCH_ROWS):
        size = min(_BATCH_ROWS, len(z) - first)
        for i in range(size):
            regions[0, i] = 1
            for j in range(z.shape[1]):
                values[j, i] = z[first + i, j]
        for u in range(count):
            start, slope, height = starts[u], slopes[u], heights[u]
            column, p = columns[u], parents[u]
            # A copy, so that the compiler sees no overlap with what is written.
            for i in range(size):
                parent[0, i] = regions[p, i]
            for i in range(size):
                rise = min(max((values[column, i] - start) * slope, real(0)), real(1))
                above = parent[0, i] * rise
                regions[2 * u + 1, i] = above
                regions[2 * u + 2, i] = parent[0, i] - above
                units[u, i] = height * (above - real(0.5) * parent[0, i])
        for i in range(size):
            row = tile[first + i, tile.shape[1] - count :]
            for u in range(count):
                row[u] = units[u, i]
