"""Choose points so that every point has a chosen one nearby."""

from __future__ import annotations

import heapq

import numpy as np
from sklearn.metrics import euclidean_distances

from .._core.block import spans
from .._types import Matrix

MOST_COMPARED = 2_000
"""How many points are compared with each other at once."""


def cover(points: Matrix, weight: np.ndarray, known: Matrix, n: int) -> np.ndarray:
    """The positions of `n` points, each of which most lowers

        Σ weight · (distance to the nearest point that is known or chosen)

    A near-copy of a known or chosen point lowers it by next to nothing, and an outlier by its own
    term alone. The points must be in random order: many are taken a share at a time.
    """
    chosen = np.empty(0, np.intp)
    for share in np.array_split(np.arange(len(weight)), -(-len(weight) // MOST_COMPARED)):
        own = points[share]
        distances = euclidean_distances(own)
        nearest = np.minimum(_nearest(own, known), _nearest(own, points[chosen]))
        nearest[np.isinf(nearest)] = distances.max()
        count = n * (share[-1] + 1) // len(weight) - len(chosen)
        chosen = np.r_[chosen, share[_greedy(distances, weight[share], nearest, count)]]
    return chosen


def _nearest(points: Matrix, others: Matrix) -> np.ndarray:
    nearest = np.full(points.shape[0], np.inf)
    for span in spans(others.shape[0], MOST_COMPARED):
        nearest = np.minimum(nearest, euclidean_distances(points, others[span]).min(axis=1))
    return nearest


def _greedy(distances: np.ndarray, weight: np.ndarray, nearest: np.ndarray, n: int) -> list[int]:
    def entry(point: int) -> tuple[float, int]:
        return -float(weight @ (nearest - distances[point]).clip(0)), point

    # A point's gain only falls, so one that still leads after its update is the best.
    heap = sorted(map(entry, range(len(weight))))
    chosen: list[int] = []
    while len(chosen) < n:
        updated = entry(heapq.heappop(heap)[1])
        if heap and updated > heap[0]:
            heapq.heappush(heap, updated)
        else:
            chosen.append(updated[1])
            nearest = np.minimum(nearest, distances[updated[1]])
    return chosen
