"""Carry labels along a graph: one that fits in memory, or one that no task holds whole.

Either way it ends in *rounds* of thresholding and diffusing (the scheme of Merriman, Bence and
Osher), which move the borders between classes to where the graph is thin. Diffusion lets a large
class swallow the others wherever there are no clear gaps, so each round also shifts the scores to
keep the classes near their likely sizes. Scores have the shape (nodes, classes).
"""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import softmax

from .._passes.runner import Graph
from .propagation import Nodes, Propagation

ROUNDS, _SWEEPS = 4, 10
# The temperature of the softmax that stands in for choosing a node's best class.
_SOFTNESS, _MATCHING_STEPS = 0.1, 15


class Reach(NamedTuple):
    """How much of a score survives each edge, and enough sweeps for that."""

    alpha: float
    n_sweeps: int


NEAR, FAR = Reach(0.98, 25), Reach(0.9999, 100)


class RandomWalk:
    """The walk D⁻¹W in memory. Its `seeds` hold the weight of each node's labels of each class."""

    def __init__(self, adjacency: sparse.csr_array) -> None:
        degrees = adjacency.sum(axis=1)
        self._adjacency, self._degrees = adjacency, np.where(degrees > 0, degrees, 1)[:, None]
        self._step = sparse.csr_array(adjacency / self._degrees, dtype=np.float32)

    def poisson(self, seeds: np.ndarray, reach: Reach) -> np.ndarray:
        """Poisson learning: each label is a source of its own class, and a sink of the mean class.

        It solves u = α·D⁻¹W·u + source. With momentum, n sweeps carry a score n edges far, not √n.
        """
        sinks = np.outer(seeds.sum(axis=1), seeds.sum(axis=0) / seeds.sum())
        source = ((seeds - sinks) / self._degrees).astype(np.float32)
        rate = 2 / (1 + (1 - reach.alpha**2) ** 0.5)
        step, push = rate * reach.alpha * self._step, rate * source
        scores, previous = source, np.zeros_like(source)
        for _ in range(reach.n_sweeps):
            scores, previous = step @ scores + push + (1 - rate) * previous, scores
        return scores

    def thresholded(self, seeds: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """The rounds, from these first `scores`. Seeds keep their class."""
        known = seeds.any(axis=1, keepdims=True)
        sizes = likely_sizes(scores.argmax(axis=1)[scores.any(axis=1)], seeds.sum(axis=0))
        for _ in range(ROUNDS):
            scores = _one_hot(np.where(known, seeds, scores))
            for _ in range(_SWEEPS):
                scores = self._step @ scores
            reached = scores.any(axis=1)
            scores[reached] += _matching_offsets(sizes, scores[reached])
        return scores

    def cut(self, scores: np.ndarray) -> float:
        """The edge weight between classes, over what random classes of these sizes would cut."""
        classes, edges = scores.argmax(axis=1), self._adjacency.tocoo()
        weights = edges.data / (edges.data.sum() or 1.0)
        sizes = np.bincount(classes[edges.row], weights)
        between = weights @ (classes[edges.row] != classes[edges.col])
        return float((between + 1e-4) / max(1 - sizes @ sizes, 1e-9))


def refine(propagation: Propagation, sizes: np.ndarray, n_rounds: int = ROUNDS) -> Graph:
    """The rounds on all rows, from seeds that are a sample of them, with labels that may be wrong.

    `sizes` are the classes' likely sizes among the seeds.
    """
    scores = propagation.map(lambda nodes: nodes.seeds.toarray())
    for done in range(n_rounds):
        scores = propagation.map(lambda _, last: _one_hot(last), scores) if done else scores
        scores = propagation.diffuse(scores, _SWEEPS)
        at_seeds = propagation.map(_at_seeds, scores)
        offsets = propagation.shared(partial(_matching_offsets, sizes), at_seeds)
        scores = propagation.map(_shifted, scores, offsets)
    return propagation.labels(scores)


def likely_sizes(codes: np.ndarray, label_totals: np.ndarray) -> np.ndarray:
    """The classes' relative sizes: between those of noisy guesses and those of the labels.

    The labels' alone will not do, since a user may have labelled the same number of each class.
    """
    return np.sqrt((np.bincount(codes, minlength=len(label_totals)) + 1) * (label_totals + 1e-6))


def _matching_offsets(wanted: np.ndarray, *pieces: np.ndarray) -> np.ndarray:
    """What to add to the nodes' shares of each class, to bring the classes' sizes near `wanted`.

    A few of Sinkhorn's iterations move the nodes that are in doubt, and leave clear borders alone.
    """
    shares = np.concatenate(pieces)
    wanted, factors = wanted / wanted.sum(), np.ones(len(wanted), shares.dtype)
    if not len(shares):
        return 0 * wanted
    soft = softmax(shares / _SOFTNESS, axis=1)
    for _ in range(_MATCHING_STEPS):
        factors[:] = wanted / (soft.T @ (1 / (soft @ factors)))
        factors /= factors.max()
    offsets = _SOFTNESS * np.log(factors)
    # Where diffusion has left all nodes alike, a class can have its soft size yet win no node.
    sizes = np.bincount((shares + offsets).argmax(axis=1), minlength=len(wanted)) / len(shares)
    for k in np.flatnonzero(sizes < wanted / 4):
        shifted = shares + offsets
        behind = np.delete(shifted, k, axis=1).max(axis=1) - shifted[:, k]
        # A class that trails by much is simply small.
        lift = np.quantile(behind, wanted[k])
        offsets[k] += lift if lift < 2 * _SOFTNESS else 0
    return offsets


def _one_hot(scores: np.ndarray) -> np.ndarray:
    """A one for each node's best class; zeros for a node that nothing has reached."""
    hot = np.zeros_like(scores)
    hot[np.arange(len(scores)), scores.argmax(axis=1)] = scores.any(axis=1)
    return hot


def _shares(scores: np.ndarray) -> np.ndarray:
    totals = scores.sum(axis=1, keepdims=True)
    return scores / np.where(totals > 0, totals, 1)


def _at_seeds(nodes: Nodes, scores: np.ndarray) -> np.ndarray:
    return _shares(scores[np.flatnonzero(np.diff(nodes.seeds.indptr))])


def _shifted(nodes: Nodes, scores: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    shifted = softmax((_shares(scores) + offsets) / _SOFTNESS, axis=1)
    return shifted * scores.any(axis=1, keepdims=True)
