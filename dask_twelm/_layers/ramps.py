"""Ramps, which catch thresholds in a column, and their products, which catch interactions.

They lie where small boosted trees split. Their coefficients are fitted later, with all other units.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from .._core.codec import require_array, require_indices, stored
from .._jit import compiled
from .boosting import REPEATABLE, read_trees
from .examples import Examples
from .products import read_only
from .scaling import coarse

# The regions of so many rows stay in cache, and the loops over them vectorise.
_BATCH_ROWS = 32
_SPLITS_A_TREE = 16
_TREES = {"learning_rate": 0.4, "lambda_l2": 10, "min_data_in_leaf": 5, "min_data_in_bin": 1}
# A ramp rises over this share of its column's interquartile range. In a column that is mostly one
# value, such as zero, that makes it a step.
_SOFTNESS = 0.5
# Beside the Laplace units, whose squares sum to about one. Lower units feel the ridge more.
_HEIGHT = 0.1
# A ramp that spans its column is hardly shrunk, so that it carries any steady trend. In the Laplace
# units, a trend would fall back towards earlier rows of the same season once the rows have ended.
_SPANNING_HEIGHT = 2.0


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


def search_ramps(rows: Examples, count: int) -> Ramps:
    """At most `count` units. The first span a column each, unless columns are many."""
    n_linear = rows.z.shape[1] if rows.z.shape[1] <= count // 2 else 0
    splits = _distinct_splits(rows, n_linear, count)
    parents, columns = np.array([split[:2] for split in splits], np.intp).reshape(-1, 2).T
    # Column by column, for the sort and the searches that follow.
    values = np.sort(np.asfortranarray(rows.z), axis=0)
    lower, upper = np.quantile(rows.z[:2_000], [0.25, 0.75], 0)
    places = np.array([values[:, j].searchsorted(at, "right") for _, j, at in splits], np.intp)
    places = places.clip(1, len(values) - 1)
    low = np.r_[values[0, :n_linear], values[places - 1, columns]]
    high = np.r_[values[-1, :n_linear], values[places, columns]]
    # A few digits place a ramp well enough. With all, it would begin and end on rows' values.
    middles = np.round(8 * (low + high)) / 16
    middles = np.where((low < middles) & (middles < high), middles, (low + high) / 2)
    gaps = 2 * np.minimum(middles - low, high - middles)[n_linear:]
    widths = np.r_[
        coarse((high - low)[:n_linear], np.ceil),
        coarse(np.maximum(gaps, _SOFTNESS * (upper - lower)[columns]), np.floor),
    ]
    widths[widths == 0] = 1
    heights = np.repeat([_SPANNING_HEIGHT, _HEIGHT], [n_linear, len(splits)])
    return Ramps(
        np.r_[np.zeros(n_linear, np.intp), parents],
        np.r_[np.arange(n_linear), columns],
        *(a.astype(np.float32) for a in (middles - widths / 2, 1 / widths, heights)),
    )


def _distinct_splits(rows: Examples, first: int, stop: int) -> list[tuple[int, int, float]]:
    """The region, the column and the threshold of the units from `first` to at most `stop`."""
    import lightgbm

    if first == stop or not np.ptp(rows.z, axis=0).any():
        return []
    settings = _TREES | REPEATABLE | {"objective": "none", "feature_pre_filter": False}
    n_targets = rows.targets.shape[1]
    # Each round grows a tree for each target, so many targets get smaller trees.
    n_splits = int(_SPLITS_A_TREE / n_targets**0.5)
    settings |= {"num_class": n_targets, "num_leaves": n_splits + 1}
    booster = lightgbm.Booster(settings, lightgbm.Dataset(rows.z, params=settings))
    weight = np.repeat(rows.weight[:, None], n_targets, axis=1)

    def slopes(fitted: np.ndarray, _: object) -> tuple[np.ndarray, np.ndarray]:
        return (weight * (fitted.reshape(weight.shape) - rows.targets)).squeeze(), weight.squeeze()

    # A tree may repeat earlier splits, so some more are grown than there is room for.
    for _ in range(int(1.3 * (stop - first) / n_targets / n_splits) + 1):
        booster.update(fobj=slopes)
    units: dict[tuple[int, int, float], int] = {}
    for tree in read_trees(booster):
        regions = {0: 0}
        for node, (below, above) in enumerate(tree.children.tolist()):
            split = regions[node], int(tree.columns[node]), float(tree.thresholds[node])
            unit = units.setdefault(split, first + len(units))
            regions |= {above: 2 * unit + 1, below: 2 * unit + 2}
    return list(units)[: stop - first]
