"""Cut space into cells by a tree of k-means centres that is learnt from a sample."""

from __future__ import annotations

from dataclasses import dataclass
from math import ceil, log

import numpy as np
from scipy import sparse

from .._data.block import positions_by_value, spans
from .points import Points, dense, inner_products, moved, origin_of, squared_norms
from .shortlist import empty_shortlist, offer

_BRANCHES = 200
# Nodes followed down from each level: the nearest cell is often not under the nearest node.
_BEAM = 6
_LLOYD_STEPS = 5
_TILE_VALUES = 2**17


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

    def nearest(self, points: Points, count: int) -> np.ndarray:
        """The `count` nearest cells of each point, nearest first; -1 where there are fewer."""
        points = moved(points, self.origin)
        nodes, buffer = np.zeros((points.shape[0], 1), np.int64), np.empty(_TILE_VALUES)
        for centres, bounds in zip(self.centres, self.bounds, strict=True):
            width = count if centres is self.centres[-1] else max(count, _BEAM)
            scores, children = empty_shortlist(len(nodes), width, np.float64)
            for node, places in positions_by_value(nodes.ravel()):
                if node >= 0:
                    rows = places // nodes.shape[1]
                    own = centres[bounds[node] : bounds[node + 1]]
                    _offer_centres(scores, children, points, rows, own, int(bounds[node]), buffer)
            nodes = children
        return nodes.astype(np.int32)


def grow_tree(sample: Points, n_cells: int, seed: int, fewest: int = 1) -> CellTree:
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
            found, labels = _k_means(sample[rows], count, fewest, rng)
            centres.append(found)
            next_groups += [rows[members] for _, members in positions_by_value(labels)]
        levels.append(np.concatenate(centres))
        bounds.append(np.cumsum([0, *map(len, centres)]))
        groups = next_groups
    return CellTree(origin, levels, bounds)


def _offer_centres(
    scores: np.ndarray,
    ids: np.ndarray,
    points: Points,
    rows: np.ndarray,
    centres: np.ndarray,
    first_id: int,
    buffer: np.ndarray,
) -> None:
    half_norms = squared_norms(centres) / 2
    # A sparse product would otherwise transpose the centres anew for each tile.
    centres = np.asfortranarray(centres) if sparse.issparse(points) else centres
    for span in spans(len(rows), min(512, len(buffer) // len(centres))):
        products = inner_products(points[rows[span]], centres, buffer)
        offer(scores, ids, rows[span], products, half_norms, first_id)


def pack(loads: np.ndarray, n_buckets: int) -> np.ndarray:
    """A bucket for each cell: runs of neighbouring cells of similar total load, numbered from 0."""
    middles = (np.cumsum(loads) - loads / 2) / max(loads.sum(), 1)
    buckets = np.minimum((middles * n_buckets).astype(np.int64), n_buckets - 1)
    return np.unique(buckets, return_inverse=True)[1].astype(np.int32)


def _k_means(
    points: Points, count: int, fewest: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Centres that each have `fewest` points or more, and each point's centre.

    A few steps from random rows leave cells of similar population, which is what matters here.
    k-means++ would spend its centres on outliers and leave the bulk in one huge cell.
    """
    n_rows = points.shape[0]
    centres = dense(points[rng.choice(n_rows, min(max(count, 1), n_rows), replace=False)])
    for _ in range(_LLOYD_STEPS):
        _, labels, sizes = np.unique(
            _nearest_centre(points, centres), return_inverse=True, return_counts=True
        )
        averaging = sparse.csr_array((1 / sizes[labels], (labels, np.arange(n_rows))))
        centres = dense(averaging @ points)
    sizes = np.bincount(_nearest_centre(points, centres), minlength=len(centres))
    centres = centres[sizes >= min(fewest, sizes.max())]
    used, labels = np.unique(_nearest_centre(points, centres), return_inverse=True)
    return centres[used], labels


def _nearest_centre(points: Points, centres: np.ndarray) -> np.ndarray:
    scores, nearest = empty_shortlist(points.shape[0], 1, np.float64)
    rows = np.arange(points.shape[0])
    _offer_centres(scores, nearest, points, rows, centres, 0, np.empty(_TILE_VALUES))
    return nearest[:, 0]
