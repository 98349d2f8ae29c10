"""Nearest neighbours among the distinct points of one leaf, in memory.

The compiled loops keep a *shortlist* for each row: a pair of (n_rows, width) arrays, `scores`
ascending along each row, and `ids`. Free places have an infinite score and the id -1.
"""

from __future__ import annotations

import threading
from collections.abc import Iterable

import numpy as np
from numpy.typing import DTypeLike
from scipy import sparse
from scipy.spatial import KDTree
from sklearn.utils.extmath import row_norms

from .._core.block import dense, spans
from .._jit import compiled, import_compiled
from .._types import Matrix

Shortlist = tuple[np.ndarray, np.ndarray]
TILE = 512
# Up to this many features a k-d tree beats comparing all pairs.
_KD_TREE_FEATURES = 5
# Most candidates lose, so they are screened this many at a time by a loop that vectorises.
_SCREEN = 32
# Two builds at once abort the process under numba's workqueue threading layer.
_descending = threading.Lock()


def search_leaf(
    points: Matrix, k: int, *, max_rows: int, seed: int, reach: np.ndarray | float = np.inf
) -> Shortlist:
    """The distances (float32) and positions of each point's k nearest others, both (n, k).

    No more than `max_rows` points are searched together. Where there are too few points, lists
    end in infinite distances at position -1. Others beyond a point's `reach` may be left out.
    """
    n_rows = points.shape[0]
    reach = np.broadcast_to(reach, n_rows)
    distances, positions = empty_shortlist(n_rows, k, np.float32)
    pending = [np.arange(n_rows)] if n_rows > 1 else []
    while pending:
        rows = pending.pop()
        subset = points if len(rows) == n_rows else points[rows]
        if len(rows) > max_rows:
            pending += [rows[half] for half in _overlapping_halves(subset)]
            continue
        lengths, found = _candidates(subset, k, seed, reach[rows])
        found = np.where((found < 0) | (found == np.arange(len(rows))[:, None]), -1, rows[found])
        merge_into(distances, positions, rows, lengths.astype(np.float32), found)
    return distances, positions


def search_cost(n_rows: np.ndarray | float, n_features: int) -> np.ndarray | float:
    """Microseconds a row, roughly, to search leaves of `n_rows` on one core."""
    if n_features <= _KD_TREE_FEATURES:
        return 0.25 * np.log2(n_rows + 2)
    return np.minimum(_all_pairs_cost(n_rows, n_features), _descent_cost(n_features))


def _all_pairs_cost(n_rows: np.ndarray | float, n_features: int) -> np.ndarray | float:
    return 3 + 0.01 * n_features + n_rows * (0.45 + 0.011 * n_features) / 1000


def _descent_cost(n_features: int) -> float:
    # Half as much again as measured, since NN-descent also misses neighbours and is slow to start.
    return 60 + 0.14 * n_features


def _overlapping_halves(points: Matrix) -> tuple[np.ndarray, np.ndarray]:
    """Cut across the direction of greatest spread; the middle fifth goes to both sides."""
    points = moved(points, origin_of(points))
    along = np.cos(np.arange(points.shape[0]))
    for _ in range(6):
        along = points @ (points.T @ (along - along.mean()))
        along /= np.abs(along).max() or 1.0
    order = np.argsort(along, kind="stable")
    size = min(len(order) - 1, int(np.ceil(0.6 * len(order))))
    return np.sort(order[:size]), np.sort(order[-size:])


def _candidates(points: Matrix, k: int, seed: int, reach: np.ndarray) -> Shortlist:
    """Unordered lists, by the fastest method, that may hold the row itself and extra rows."""
    if sparse.issparse(points):
        halves, found = _all_pairs(points, k, np.inf)
        return np.sqrt(2 * np.maximum(halves, 0)), found
    if points.shape[1] <= _KD_TREE_FEATURES:
        return _kd_tree(points, points, k)

    centred, unit = _centred_float32(points)
    if _descent_cost(points.shape[1]) < _all_pairs_cost(*points.shape):
        found = _descent(centred, k, seed)
        return listed_distances(points, points, found), found

    # With spare candidates, float32 rounding cannot push a true neighbour out.
    width, blur = k + 2, 3e-5 * squared_norms(centred) + 1e-30
    # Half the squared reach, with room for rounding.
    bounds = np.square((reach / unit).clip(max=1e15)) * 0.501 + 2 * blur
    halves, found = _all_pairs(centred, width, bounds[:, None])
    distances = listed_distances(points, points, found)
    # Inner products cannot rank neighbours that are tiny steps away from a far-off row.
    blurred = np.flatnonzero(halves[:, -1] <= blur)
    if len(blurred):
        distances[blurred], found[blurred] = _kd_tree(points, points[blurred], width - 1)
    return distances, found


def _centred_float32(points: np.ndarray) -> tuple[np.ndarray, float]:
    """Centre first and round second, and take such a unit that no square can overflow."""
    centred = points - origin_of(points)
    centred /= (unit := max(centred.max(), -centred.min()) or 1.0)
    return np.ascontiguousarray(centred, dtype=np.float32), unit


def _kd_tree(points: np.ndarray, queries: np.ndarray, k: int) -> Shortlist:
    distances, found = KDTree(points).query(queries, k + 1)
    return distances, np.where(found < len(points), found, -1)


def _all_pairs(points: Matrix, width: int, bounds: np.ndarray | float) -> Shortlist:
    """Half squared distances and positions of the nearest others, from tiles of inner products.

    Only those below the `bounds` are listed. Filling the lists costs more than the products do.
    """
    n_rows = points.shape[0]
    half_norms = squared_norms(points) / 2
    halves, found = empty_shortlist(n_rows, width, points.dtype)
    halves[:] = bounds
    tiles, buffer = list(spans(n_rows, TILE // 2)), np.empty(TILE**2 // 4, points.dtype)
    # Of an array and its own transpose, NumPy takes a product that is three times as slow.
    columns = [points[tile].T.copy() for tile in tiles]
    for i, top in enumerate(tiles):
        for left, transposed in zip(tiles[i:], columns[i:], strict=True):
            products = _product(points[top], transposed, buffer)
            _offer_pairs(halves, found, products, half_norms, top.start, left.start)
    return halves, found


def _descent(points: np.ndarray, k: int, seed: int) -> np.ndarray:
    with _descending:
        # Imported late: it takes seconds, and a minute the first time on a machine.
        NNDescent = import_compiled("pynndescent").NNDescent

        # NN-descent finds far more of the true neighbours when it keeps longer lists.
        index = NNDescent(points, n_neighbors=max(20, k + k // 2 + 1), random_state=seed, n_jobs=1)
        return index.neighbor_graph[0].astype(np.int64)


def squared_norms(points: Matrix) -> np.ndarray:
    if sparse.issparse(points):
        return row_norms(points, squared=True)
    return np.einsum("ij,ij->i", points, points)


def origin_of(points: Matrix) -> np.ndarray | None:
    """A point among `points` to measure from, so that a large offset costs no precision.

    Sparse points have none: moving them would fill in their zeros.
    """
    if sparse.issparse(points):
        return None
    return np.sort(spaced := points[:: max(1, len(points) // 16)], axis=0)[len(spaced) // 2]


def moved(points: Matrix, origin: np.ndarray | None) -> Matrix:
    return points if origin is None else points - origin


def _product(left: Matrix, right: Matrix, buffer: np.ndarray) -> np.ndarray:
    """left·right, in the flat `buffer`.

    Dask's workers hand freed memory straight back to the system, so a fresh array for each tile
    costs more in page faults than a product over few features does in arithmetic.
    """
    products = buffer[: left.shape[0] * right.shape[1]].reshape(left.shape[0], right.shape[1])
    if sparse.issparse(left) or sparse.issparse(right):
        products[...] = dense(left @ right)
        return products
    return np.matmul(left, right, out=products)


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
        half_norms, transposed = (
            squared_norms(candidates[columns]) / 2,
            candidates[columns].T.copy(),
        )
        for span in spans(len(rows), TILE):
            products = _product(queries[rows[span]], transposed, buffer)
            _offer(*shortlist, rows[span], products, half_norms, first_id + columns.start)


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
        worst, hit = scores[row, -1], False
        for j in range(len(line)):
            hit |= half_norms[j] - line[j] < worst
        for j in range(len(line) if hit else 0):
            if half_norms[j] - line[j] < worst:
                _insert(scores, ids, row, half_norms[j] - line[j], first_id + j)
                worst = scores[row, -1]


@compiled()
def _offer_pairs(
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
    for i in range(len(rows)):
        listed, known = scores[rows[i]], ids[rows[i]]
        for j in range(new_ids.shape[1]):
            entry, place = (new_scores[i, j], new_ids[i, j]), len(listed) - 1
            if entry[1] < 0 or entry >= (listed[place], known[place]) or entry[1] in known:
                continue
            while place > 0 and (listed[place - 1], known[place - 1]) > entry:
                listed[place], known[place] = listed[place - 1], known[place - 1]
                place -= 1
            listed[place], known[place] = entry
