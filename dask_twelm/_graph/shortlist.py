"""Compiled loops that keep, for each row, the few nearest candidates seen so far.

A shortlist is a pair of (n_rows, width) arrays, `scores` ascending along each row and `ids`. Free
places have an infinite score and the id -1.
"""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
from numpy.typing import DTypeLike
from scipy import sparse

from .._core.block import spans
from .._jit import compiled
from .._types import Matrix
from .points import inner_products, squared_norms

Shortlist = tuple[np.ndarray, np.ndarray]

TILE = 512
# Most candidates lose, so they are screened this many at a time by a loop that vectorises.
_SCREEN = 32


def empty_shortlist(n_rows: int, width: int, dtype: DTypeLike) -> Shortlist:
    return np.full((n_rows, width), np.inf, dtype), np.full((n_rows, width), -1, np.int64)


def nearest_candidates(queries: Matrix, pieces: Iterable[Matrix], width: int) -> Shortlist:
    """Each query's nearest among candidates that come in pieces, and are numbered throughout."""
    rows, buffer, n_seen = np.arange(queries.shape[0]), np.empty(TILE**2), 0
    shortlist = empty_shortlist(len(rows), width, np.float64)
    for candidates in pieces:
        offer(shortlist, queries, rows, candidates, n_seen, buffer)
        n_seen += candidates.shape[0]
    return shortlist


def offer(
    shortlist: Shortlist,
    queries: Matrix,
    rows: np.ndarray,
    candidates: Matrix,
    first_id: int,
    buffer: np.ndarray,
) -> None:
    """Offer `candidates`, numbered from `first_id`, to some rows of `queries`.

    The score is half the squared distance, less a constant for each row.
    """
    for columns in spans(candidates.shape[0], TILE):
        tile, first = candidates[columns], first_id + columns.start
        half_norms = squared_norms(tile) / 2
        if sparse.issparse(queries) and not sparse.issparse(tile):
            # A sparse product would otherwise transpose the tile anew for each span.
            tile = np.asfortranarray(tile)
        for span in spans(len(rows), TILE):
            products = inner_products(queries[rows[span]], tile, buffer)
            _offer(*shortlist, rows[span], products, half_norms, first)


@compiled(inline="always")
def _insert(scores: np.ndarray, ids: np.ndarray, row: int, score: float, candidate: int) -> None:
    place = scores.shape[1] - 1
    while place > 0 and scores[row, place - 1] > score:
        scores[row, place] = scores[row, place - 1]
        ids[row, place] = ids[row, place - 1]
        place -= 1
    scores[row, place] = score
    ids[row, place] = candidate


@compiled()
def _offer(
    scores: np.ndarray,
    ids: np.ndarray,
    rows: np.ndarray,
    products: np.ndarray,
    half_norms: np.ndarray,
    first_id: int,
) -> None:
    for i in range(products.shape[0]):
        row, line = rows[i], products[i]
        worst = scores[row, -1]
        for j in range(len(line)):
            if half_norms[j] - line[j] < worst:
                _insert(scores, ids, row, half_norms[j] - line[j], first_id + j)
                worst = scores[row, -1]


@compiled()
def offer_pairs(
    scores: np.ndarray,
    ids: np.ndarray,
    products: np.ndarray,
    half_norms: np.ndarray,
    top: int,
    left: int,
) -> None:
    """Offer each pair of a tile of inner products to both of its rows.

    The tile starts at row `top` and column `left` >= `top`; only pairs above the diagonal count.
    The score is half the squared distance.
    """
    n_columns = products.shape[1]
    column_norms = half_norms[left : left + n_columns]
    column_worst = scores[left : left + n_columns, -1].copy()
    for i in range(products.shape[0]):
        row = top + i
        norm, worst, line = half_norms[row], scores[row, -1], products[i]
        for start in range(max(0, row + 1 - left), n_columns, _SCREEN):
            stop = min(start + _SCREEN, n_columns)
            if stop - start == _SCREEN:
                hit = False
                for step in range(_SCREEN):
                    at = np.uint64(start + step)
                    score = norm + column_norms[at] - line[at]
                    hit |= (score < worst) | (score < column_worst[at])
                if not hit:
                    continue
            for j in range(start, stop):
                score = norm + column_norms[j] - line[j]
                if score < worst:
                    _insert(scores, ids, row, score, left + j)
                    worst = scores[row, -1]
                if score < column_worst[j]:
                    _insert(scores, ids, left + j, score, row)
                    column_worst[j] = scores[left + j, -1]


@compiled(fastmath={"reassoc", "contract"})
def listed_distances(queries: np.ndarray, points: np.ndarray, ids: np.ndarray) -> np.ndarray:
    """Distances from each query to its listed points, from differences, so without cancellation."""
    distances = np.full(ids.shape, np.inf)
    for row in range(ids.shape[0]):
        query = queries[row]
        for place in range(ids.shape[1]):
            if ids[row, place] >= 0:
                point = points[ids[row, place]]
                total = 0.0
                for feature in range(len(query)):
                    total += (query[feature] - point[feature]) ** 2
                distances[row, place] = np.sqrt(total)
    return distances


@compiled()
def merge_into(
    scores: np.ndarray,
    ids: np.ndarray,
    rows: np.ndarray,
    new_scores: np.ndarray,
    new_ids: np.ndarray,
) -> None:
    """Merge list i into the shortlist of `rows[i]`, taking no id twice.

    Ties go to the lower id, so the result does not depend on the order of merging.
    """
    width = scores.shape[1]
    for i in range(len(rows)):
        row = rows[i]
        for j in range(new_ids.shape[1]):
            score, candidate = new_scores[i, j], new_ids[i, j]
            if candidate < 0 or score > scores[row, -1]:
                continue
            ahead, known = 0, False
            for place in range(width):
                known |= ids[row, place] == candidate
                ahead += scores[row, place] < score or (
                    scores[row, place] == score and ids[row, place] < candidate
                )
            if known or ahead == width:
                continue
            for place in range(width - 1, ahead, -1):
                scores[row, place] = scores[row, place - 1]
                ids[row, place] = ids[row, place - 1]
            scores[row, ahead] = score
            ids[row, ahead] = candidate
