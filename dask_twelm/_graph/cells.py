"""Cut space into cells by a tree of k-means centres that is learnt from a sample."""

from __future__ import annotations

from dataclasses import dataclass
from math import ceil, log

import numpy as np

from .._core.block import Block, positions_by_value
from .._core.spatial import k_means
from .._types import Matrix
from .points import Space, moved, origin_of
from .shortlist import TILE, empty_shortlist, nearest_candidates, offer
from .survey import GraphSurvey

_BRANCHES = 200
# Nodes followed down from each level: the nearest cell is often not under the nearest node.
_BEAM = 6
_LLOYD_STEPS = 5


@dataclass(frozen=True)
class CellTree:
    """Levels of centres; node i has the children `bounds[i]:bounds[i + 1]` of the next level.

    The cells are the nodes of the last level. Cells with close numbers tend to be close in space.
    """

    origin: np.ndarray | None
    centres: list[np.ndarray]
    bounds: list[np.ndarray]

    @property
    def n_cells(self) -> int:
        return len(self.centres[-1])

    def nearest(self, points: Matrix, count: int) -> np.ndarray:
        """The `count` nearest cells of each point, nearest first; -1 where there are fewer."""
        points = moved(points, self.origin)
        nodes, buffer = np.zeros((points.shape[0], 1), np.int64), np.empty(TILE**2)
        for centres, bounds in zip(self.centres, self.bounds, strict=True):
            width = count if centres is self.centres[-1] else max(count, _BEAM)
            children = empty_shortlist(len(nodes), width, np.float64)
            for node, places in positions_by_value(nodes.ravel()):
                if node >= 0:
                    rows = places // nodes.shape[1]
                    own = centres[bounds[node] : bounds[node + 1]]
                    offer(children, points, rows, own, int(bounds[node]), buffer)
            nodes = children[1]
        return nodes.astype(np.int32)


def grow_tree(sample: Matrix, n_cells: int, seed: int, fewest: int = 1) -> CellTree:
    """About `n_cells` cells that hold similar shares of `sample`, and `fewest` rows or more."""
    rng = np.random.default_rng(seed)
    origin = origin_of(sample)
    sample = moved(sample, origin)
    n_cells = max(1, min(n_cells, sample.shape[0]))
    depth = max(1, ceil(log(n_cells) / log(_BRANCHES)))
    groups = [np.arange(sample.shape[0])]
    levels, bounds = [], []
    for remaining in range(depth, 0, -1):
        centres, next_groups = [], []
        for rows in groups:
            count = round((n_cells * len(rows) / sample.shape[0]) ** (1 / remaining))
            found, labels = _clusters(sample[rows], count, fewest, rng)
            centres.append(found)
            next_groups += [rows[members] for _, members in positions_by_value(labels)]
        levels.append(np.concatenate(centres))
        bounds.append(np.cumsum([0, *map(len, centres)]))
        groups = next_groups
    return CellTree(origin, levels, bounds)


@dataclass(frozen=True)
class Buckets:
    """Every row in one cell of `tree`, and cell c in the task `of_cell[c]`."""

    tree: CellTree | None
    of_cell: np.ndarray

    @property
    def count(self) -> int:
        return int(self.of_cell[-1]) + 1

    def cells(self, space: Space, block: Block) -> np.ndarray:
        cells = np.zeros(len(block), np.int32)
        if self.tree is not None:
            for span, points in space.tiles(block.X):
                cells[span] = self.tree.nearest(points, 1)[:, 0]
        return cells


def compact_buckets(survey: GraphSurvey, n_cells: int, n_buckets: int) -> Buckets:
    """About so many cells and buckets. Few of the graph's edges run between buckets."""
    n_cells = min(survey.most_cells, n_cells)
    if n_cells < 2:
        return Buckets(None, np.zeros(1, np.int32))
    sample = survey.sample[: max(2_000, 30 * n_cells)]
    tree = grow_tree(sample, n_cells, seed=0)
    loads = np.bincount(tree.nearest(sample, 1).ravel(), minlength=tree.n_cells)
    return Buckets(tree, pack(loads, n_buckets))


def pack(loads: np.ndarray, n_buckets: int) -> np.ndarray:
    """A bucket for each cell: runs of neighbouring cells of similar total load, numbered from 0."""
    middles = (np.cumsum(loads) - loads / 2) / max(loads.sum(), 1)
    buckets = np.minimum((middles * n_buckets).astype(np.int64), n_buckets - 1)
    return np.unique(buckets, return_inverse=True)[1].astype(np.int32)


def _clusters(
    points: Matrix, count: int, fewest: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Centres that each have `fewest` points or more, and each point's centre."""
    n_rows = points.shape[0]
    start = points[rng.choice(n_rows, min(max(count, 1), n_rows), replace=False)]
    centres = k_means(points, start, _LLOYD_STEPS)
    sizes = np.bincount(nearest_candidates(points, [centres], 1)[1][:, 0], minlength=len(centres))
    centres = centres[sizes >= min(fewest, sizes.max())]
    used, labels = np.unique(nearest_candidates(points, [centres], 1)[1], return_inverse=True)
    return centres[used], labels.ravel()
