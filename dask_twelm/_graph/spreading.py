"""Two ways to label every row of a graph, from a few labels or from a sample's pseudo-labels.

Both end in rounds of diffusing and thresholding (the scheme of Merriman, Bence and Osher), which
move the borders between classes to where the graph is thin.
"""

from __future__ import annotations

from functools import partial

import numpy as np
from scipy import sparse
from scipy.special import softmax

from .._passes.runner import Graph
from .propagation import Nodes, Propagation

# Label spreading as in Zhou et al. (2004), with their α.
_ALPHA, _SPREADING_SWEEPS = 0.99, 100
ROUNDS, ROUND_SWEEPS = 4, 10
_MOST_ROUNDS = 16
# In rounds × rows × classes: a few seconds' work.
_AFFORDABLE_SCORES = 10_000_000
# The temperature of the softmax that stands in for choosing a node's best class.
_SOFTNESS, _MATCHING_STEPS = 0.1, 15


def spread(propagation: Propagation) -> Graph:
    """Label spreading, then the rounds. Seeds keep their class.

    Zhou's matrix D^(−1/2)·W·D^(−1/2) is the random walk, if the scores are divided by √degree.
    """
    source = propagation.map(_source)
    scores = propagation.map(lambda _, seeds: seeds.toarray(), source)
    scores = propagation.diffuse(scores, _SPREADING_SWEEPS, _ALPHA, source)
    for _ in range(ROUNDS):
        scores = propagation.diffuse(propagation.map(_thresholded, scores), ROUND_SWEEPS)
    return propagation.labels(propagation.map(_clamped, scores))


def refine(propagation: Propagation, sizes: np.ndarray, n_rounds: int = ROUNDS) -> Graph:
    """The rounds alone, from seeds that are a sample of the rows, with labels that may be wrong.

    Diffusion lets a large class swallow the others wherever the graph has no clear gaps. So each
    round shifts the scores to bring the classes' sizes, among the seeds, near to `sizes`.
    """
    scores = propagation.map(lambda nodes: nodes.seeds.toarray())
    for done in range(n_rounds):
        scores = propagation.map(lambda _, last: one_hot(last), scores) if done else scores
        scores = propagation.diffuse(scores, ROUND_SWEEPS)
        offsets = propagation.shared(partial(_offsets, sizes), propagation.map(_at_seeds, scores))
        scores = propagation.map(_shifted, scores, offsets)
    return propagation.labels(scores)


def affordable_rounds(n_scores: int) -> int:
    """A round moves a border by a few edges, so it takes many to win back a cluster's far end."""
    return int(np.clip(_AFFORDABLE_SCORES // n_scores, ROUNDS, _MOST_ROUNDS))


def one_hot(scores: np.ndarray) -> np.ndarray:
    """A one for each node's best class; zeros for a node that nothing has reached."""
    hot = np.zeros_like(scores)
    hot[np.arange(len(scores)), scores.argmax(axis=1)] = scores.any(axis=1)
    return hot


def likely_sizes(codes: np.ndarray, label_totals: np.ndarray) -> np.ndarray:
    """The classes' relative sizes: between those of noisy guesses and those of the labels.

    The labels' alone will not do, since a user may have labelled the same number of each class.
    """
    return np.sqrt((np.bincount(codes, minlength=len(label_totals)) + 1) * (label_totals + 1e-6))


def matching_offsets(shares: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """What to add to the nodes' `shares` of each class, to bring the classes' sizes near `wanted`.

    A few of Sinkhorn's iterations move the nodes that are in doubt, and leave clear borders alone.
    """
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


def _source(nodes: Nodes) -> sparse.coo_array:
    return sparse.coo_array(nodes.seeds / np.sqrt(nodes.degrees)[:, None])


def _clamped(nodes: Nodes, scores: np.ndarray) -> np.ndarray:
    known, scores = np.flatnonzero(np.diff(nodes.seeds.indptr)), scores.copy()
    scores[known] = nodes.seeds[known].toarray()
    return scores


def _thresholded(nodes: Nodes, scores: np.ndarray) -> np.ndarray:
    return one_hot(_clamped(nodes, scores)) / np.sqrt(nodes.degrees)[:, None]


def _shares(scores: np.ndarray) -> np.ndarray:
    totals = scores.sum(axis=1, keepdims=True)
    return scores / np.where(totals > 0, totals, 1)


def _at_seeds(nodes: Nodes, scores: np.ndarray) -> np.ndarray:
    return _shares(scores[np.flatnonzero(np.diff(nodes.seeds.indptr))])


def _offsets(sizes: np.ndarray, *samples: np.ndarray) -> np.ndarray:
    return matching_offsets(np.concatenate(samples), sizes)


def _shifted(nodes: Nodes, scores: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    shifted = softmax((_shares(scores) + offsets) / _SOFTNESS, axis=1)
    return shifted * scores.any(axis=1, keepdims=True)
