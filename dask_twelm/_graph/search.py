"""Nearest neighbours among the distinct points of one cell, in memory."""

from __future__ import annotations

import threading

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

from .._jit import import_compiled
from .._types import Matrix
from .points import inner_products, moved, origin_of, squared_norms
from .shortlist import TILE, Shortlist, empty_shortlist, listed_distances, merge_into, offer_pairs

# Up to this many features a k-d tree beats comparing all pairs.
_KD_TREE_FEATURES = 5

# Candidates kept beyond the k wanted, so that float32 rounding cannot push a true one out.
_SPARE = 2
# Two builds at once abort the process under numba's workqueue threading layer.
_ONE_DESCENT = threading.Lock()


def search_cell(points: Matrix, k: int, *, max_rows: int, seed: int) -> Shortlist:
    """The distances (float32) and positions of each point's k nearest others, both (n, k).

    No more than `max_rows` points are searched together. Where there are too few points, lists
    end in infinite distances at position -1.
    """
    n_rows = points.shape[0]
    distances, positions = empty_shortlist(n_rows, k, np.float32)
    pending = [np.arange(n_rows)] if n_rows > 1 else []
    while pending:
        rows = pending.pop()
        subset = points if len(rows) == n_rows else points[rows]
        if len(rows) > max_rows:
            pending += [rows[half] for half in _overlapping_halves(subset)]
            continue
        lengths, found = _candidates(subset, k, seed)
        found = np.where((found < 0) | (found == np.arange(len(rows))[:, None]), -1, rows[found])
        merge_into(distances, positions, rows, lengths.astype(np.float32), found)
    return distances, positions


def search_cost(n_rows: np.ndarray | float, n_features: int) -> np.ndarray | float:
    """Microseconds a row, roughly, to search cells of `n_rows` on one core."""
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


def _candidates(points: Matrix, k: int, seed: int) -> Shortlist:
    """Unordered lists, by the fastest method, that may hold the row itself and extra rows."""
    if sparse.issparse(points):
        halves, found = _all_pairs(points, k)
        return np.sqrt(2 * np.maximum(halves, 0)), found
    if points.shape[1] <= _KD_TREE_FEATURES:
        return _kd_tree(points, points, k)

    centred = _centred_float32(points)
    if _descent_cost(points.shape[1]) < _all_pairs_cost(*points.shape):
        found = _descent(centred, k, seed)
        return listed_distances(points, points, found), found

    halves, found = _all_pairs(centred, k + _SPARE)
    distances = listed_distances(points, points, found)
    # Inner products cannot rank neighbours that are tiny steps away from a far-off row.
    blurred = np.flatnonzero(halves[:, -1] <= 3e-5 * squared_norms(centred) + 1e-30)
    if len(blurred):
        distances[blurred], found[blurred] = _kd_tree(points, points[blurred], k + _SPARE - 1)
    return distances, found


def _centred_float32(points: np.ndarray) -> np.ndarray:
    """Centre first and round second, and shrink so that no square can overflow."""
    centred = points - origin_of(points)
    centred /= max(centred.max(), -centred.min()) or 1.0
    return np.ascontiguousarray(centred, dtype=np.float32)


def _kd_tree(points: np.ndarray, queries: np.ndarray, k: int) -> Shortlist:
    distances, found = KDTree(points).query(queries, k + 1)
    return distances, np.where(found < len(points), found, -1)


def _all_pairs(points: Matrix, width: int) -> Shortlist:
    """Half squared distances and positions of the nearest others, from tiles of inner products."""
    n_rows = points.shape[0]
    half_norms = squared_norms(points) / 2
    halves, found = empty_shortlist(n_rows, width, points.dtype)
    starts, buffer = range(0, n_rows, TILE), np.empty(min(n_rows, TILE) ** 2, points.dtype)
    tiles = [points[start : start + TILE] for start in starts]
    for i, top in enumerate(starts):
        for j, left in enumerate(starts[i:], i):
            products = inner_products(tiles[i], tiles[j], buffer)
            offer_pairs(halves, found, products, half_norms, top, left)
    return halves, found


def _descent(points: np.ndarray, k: int, seed: int) -> np.ndarray:
    with _ONE_DESCENT:
        # Imported late: it takes seconds, and a minute the first time on a machine.
        NNDescent = import_compiled("pynndescent").NNDescent

        # NN-descent finds far more of the true neighbours when it keeps longer lists.
        index = NNDescent(points, n_neighbors=max(20, k + k // 2 + 1), random_state=seed, n_jobs=1)
        return index.neighbor_graph[0].astype(np.int64)
