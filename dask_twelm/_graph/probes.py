"""The true neighbours of a few rows: they guide the choice of cells, and measure recall."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import sparse

from .._data.block import Block, spans, stack
from .._passes.rows import Rows
from .cells import CellTree
from .points import Points, Space, inner_products, moved, origin_of, squared_norms
from .shortlist import empty_shortlist, listed_distances, offer
from .survey import GraphSurvey

_TILE_ROWS = 512


@dataclass(frozen=True)
class Probes:
    """Probe i is row `rows[i]`, at `points[i]`. Its neighbours are `others[nearest[i]]`."""

    rows: np.ndarray
    points: Points
    others: Points
    nearest: np.ndarray
    distances: np.ndarray

    def meeting_shares(self, tree: CellTree, most_copies: int) -> np.ndarray:
        """The share of true neighbours that meet in a cell, with 1, 2, ... copies of each row."""
        own = tree.nearest(self.points, most_copies)[:, None, :, None]
        theirs = tree.nearest(self.others, most_copies)[self.nearest][:, :, None, :]
        meet = ((own == theirs) & (own >= 0))[self.nearest >= 0]
        return np.array(
            [meet[:, :c, :c].any(axis=(1, 2)).mean() for c in range(1, most_copies + 1)]
        )

    def recall(self, found: np.ndarray, space: Space) -> float:
        """The share of listed distances within the true k-th, so that ties count either way."""
        exists = self.nearest >= 0
        reach = space.reported(np.where(exists, self.distances, 0).max(axis=1, keepdims=True))
        return float((found <= reach * (1 + 1e-5))[exists].mean()) if exists.any() else 1.0


def find_probes(rows: Rows, space: Space, survey: GraphSurvey, k: int) -> Probes:
    """One pass that compares the first rows of the sample with every row."""
    count = int(np.clip(3_000 // k, 50, 300))
    points = survey.sample[:count]
    # Each probe finds itself too.
    others = rows.reduce(
        "graph-probes",
        _probe_part,
        space,
        points,
        k + 1,
        combine=partial(_join, space, points, k + 1),
    )
    distances, nearest = _nearest(points, others, k + 1)
    return Probes(survey.sample_rows[:count], points, others, nearest[:, 1:], distances[:, 1:])


def _probe_part(block: Block, space: Space, probes: Points, width: int) -> Points:
    """The points of the block that are among the `width` nearest of some probe."""
    # Duplicates would fill the lists.
    _, distinct = np.unique(space.identities(block.X), return_index=True)
    X = block.X if len(distinct) == len(block) else block.X[np.sort(distinct)]
    scores, found = empty_shortlist(probes.shape[0], width, np.float64)
    for span, points in space.tiles(X):
        _offer_all(scores, found, probes, points, span.start)
    return space.points(X[np.unique(found[found >= 0])])


def _join(space: Space, probes: Points, width: int, a: Points, b: Points) -> Points:
    points = stack([a, b])
    points = points[np.unique(space.identities(points), return_index=True)[1]]
    _, found = _nearest(probes, points, width)
    return points[np.unique(found[found >= 0])]


def _nearest(probes: Points, points: Points, width: int) -> tuple[np.ndarray, np.ndarray]:
    scores, found = empty_shortlist(probes.shape[0], width, np.float64)
    _offer_all(scores, found, probes, points, 0)
    if sparse.issparse(points):
        return np.sqrt(np.maximum(2 * scores + squared_norms(probes)[:, None], 0)), found
    distances = listed_distances(probes, points, found)
    order = np.argsort(distances, axis=1, kind="stable")
    return np.take_along_axis(distances, order, 1), np.take_along_axis(found, order, 1)


def _offer_all(
    scores: np.ndarray, found: np.ndarray, probes: Points, points: Points, first_id: int
) -> None:
    origin = origin_of(probes)
    probes, every_probe = moved(probes, origin), np.arange(probes.shape[0])
    buffer = np.empty(probes.shape[0] * _TILE_ROWS)
    for span in spans(points.shape[0], _TILE_ROWS):
        tile = moved(points[span], origin)
        products = inner_products(probes, tile, buffer)
        offer(scores, found, every_probe, products, squared_norms(tile) / 2, first_id + span.start)
