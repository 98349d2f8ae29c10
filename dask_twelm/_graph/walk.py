"""Diffuse scores over a graph that fits in memory. Scores have the shape (nodes, classes)."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import softmax

from .edges import normalized_cut
from .spreading import ROUND_SWEEPS, ROUNDS, likely_sizes, matching_offsets, one_hot

# Turns scores of unit size into probabilities.
_SHARPNESS = 3.0


class Reach(NamedTuple):
    """How much of a score survives each edge, and enough sweeps for that."""

    alpha: float
    n_sweeps: int


NEAR, MIDDLE, FAR = Reach(0.9, 8), Reach(0.98, 25), Reach(0.9999, 100)


class RandomWalk:
    """The walk D⁻¹W. Its `seeds` hold the weight of each node's labels of each class."""

    def __init__(self, adjacency: sparse.csr_array) -> None:
        degrees = adjacency.sum(axis=1)
        self._adjacency, self._degrees = adjacency, np.where(degrees > 0, degrees, 1)[:, None]
        self._step = sparse.csr_array(adjacency / self._degrees, dtype=np.float32)

    def smoothed(self, scores: np.ndarray) -> np.ndarray:
        """Probabilities from `scores`, averaged over each node's surroundings."""
        smoothed = self._solve(softmax(_SHARPNESS * scores, axis=1), NEAR)
        # Averaging drives every node towards the commonest class, unless the mean is taken out.
        return smoothed - smoothed.mean(axis=0)

    def poisson(self, seeds: np.ndarray, reach: Reach) -> np.ndarray:
        """Each label is a source of its own class, and a sink of the mean class."""
        sinks = np.outer(seeds.sum(axis=1), seeds.sum(axis=0) / seeds.sum())
        return self._solve(((seeds - sinks) / self._degrees).astype(np.float32), reach)

    def thresholded(self, seeds: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """Rounds of thresholding and diffusing, from these first `scores`."""
        known = seeds.any(axis=1, keepdims=True)
        sizes = likely_sizes(scores.argmax(axis=1)[scores.any(axis=1)], seeds.sum(axis=0))
        for _ in range(ROUNDS):
            scores = one_hot(np.where(known, seeds, scores))
            for _ in range(ROUND_SWEEPS):
                scores = self._step @ scores
            reached = scores.any(axis=1)
            scores[reached] += matching_offsets(scores[reached], sizes)
        return scores

    def cut(self, scores: np.ndarray) -> float:
        edges = self._adjacency.tocoo()
        return normalized_cut(scores.argmax(axis=1), (*edges.coords, edges.data))

    def _solve(self, source: np.ndarray, reach: Reach) -> np.ndarray:
        """u = α·D⁻¹W·u + source. With momentum, n sweeps carry a score n edges far, not √n."""
        rate = 2 / (1 + (1 - reach.alpha**2) ** 0.5)
        step, push = rate * reach.alpha * self._step, rate * source
        scores, previous = source, np.zeros_like(source)
        for _ in range(reach.n_sweeps):
            scores, previous = step @ scores + push + (1 - rate) * previous, scores
        return scores
