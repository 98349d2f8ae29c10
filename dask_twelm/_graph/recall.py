"""The true neighbours of a few rows: they guide the choice of cells, and measure recall."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import sparse

from .._core.block import Block, stack
from .._passes.rows import Rows
from .._types import Matrix
from .cells import CellTree
from .points import Space, moved, origin_of, squared_norms
from .shortlist import listed_distances, nearest_candidates
from .survey import GraphSurvey


@dataclass(frozen=True)
class RecallSample:
    """Query i is row `rows[i]`, at `points[i]`. Its true neighbours are `others[nearest[i]]`."""

    rows: np.ndarray
    points: Matrix
    others: Matrix
    nearest: np.ndarray
    distances: np.ndarray

    def best_recalls(self, tree: CellTree, most_copies: int) -> list[float]:
        """The share of true neighbours that meet in a cell, with 1, 2, ... copies of each row."""
        own = tree.nearest(self.points, most_copies)[:, None, :, None]
        theirs = tree.nearest(self.others, most_copies)[self.nearest][:, :, None, :]
        meet = ((own == theirs) & (own >= 0))[self.nearest >= 0]
        return [meet[:, :c, :c].any(axis=(1, 2)).mean() for c in range(1, most_copies + 1)]

    def recall(self, found: np.ndarray, space: Space) -> float:
        """The share of listed distances within the true k-th, so that ties count either way."""
        exists = self.nearest >= 0
        reach = space.reported(np.where(exists, self.distances, 0).max(axis=1, keepdims=True))
        return float((found <= reach * (1 + 1e-5))[exists].mean()) if exists.any() else 1.0


def sample_recall(rows: Rows, space: Space, survey: GraphSurvey, k: int) -> RecallSample:
    """One pass that compares the first rows of the survey's sample with every row."""
    count = int(np.clip(3_000 // k, 50, 300))
    # Each query finds itself too.
    queries, width = survey.sample[:count], k + 1
    join = partial(_join, space, queries, width)
    others = rows.reduce("graph-recall", _near_points, space, queries, width, combine=join)
    scores, nearest = _nearest(queries, others, width)
    if sparse.issparse(others):
        distances = np.sqrt(np.maximum(2 * scores + squared_norms(queries)[:, None], 0))
    else:
        distances = listed_distances(queries, others, nearest)
    order = np.arange(len(nearest))[:, None], np.argsort(distances, kind="stable")[:, 1:]
    return RecallSample(
        survey.sample_rows[:count], queries, others, nearest[order], distances[order]
    )


def _near_points(block: Block, space: Space, queries: Matrix, width: int) -> Matrix:
    """The points of the block that are among the `width` nearest of some query."""
    # Duplicates would fill the lists.
    _, distinct = np.unique(space.identities(block.X), return_index=True)
    X = block.X if len(distinct) == len(block) else block.X[np.sort(distinct)]
    origin = origin_of(queries)
    tiles = (moved(points, origin) for _, points in space.tiles(X))
    _, found = nearest_candidates(moved(queries, origin), tiles, width)
    return space.points(X[np.unique(found[found >= 0])])


def _join(space: Space, queries: Matrix, width: int, a: Matrix, b: Matrix) -> Matrix:
    points = stack([a, b])
    points = points[np.unique(space.identities(points), return_index=True)[1]]
    _, found = _nearest(queries, points, width)
    return points[np.unique(found[found >= 0])]


def _nearest(queries: Matrix, points: Matrix, width: int) -> tuple[np.ndarray, np.ndarray]:
    origin = origin_of(queries)
    return nearest_candidates(moved(queries, origin), [moved(points, origin)], width)
