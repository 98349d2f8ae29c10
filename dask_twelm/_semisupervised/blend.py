"""Score a sample's unlabelled rows in four ways, and blend those by what held-out labels say.

| Scores | Good where |
|---|---|
| supervised: ridge regressions on the labels alone | the graph says nothing of the classes |
| smoothed: their probabilities, averaged over the graph | a class is many clusters |
| Poisson learning (Calder et al., 2020) | a class is one long or curved cluster |
| thresholded: its classes after rounds of diffusion | thin regions part the classes |

Each is computed once with all labels, and once for each fold without that fold's. A few labels are
a noisy judge, so the weights of the blend have a prior.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.optimize import minimize
from scipy.sparse.csgraph import connected_components
from scipy.special import log_softmax, softmax
from sklearn.metrics.pairwise import euclidean_distances

from .._core.block import Block, positions_by_value, spans
from .._core.labels import factorize
from .._fit.trials import inverse_temperature
from .._graph.walk import FAR, MIDDLE, RandomWalk, Reach
from .._layers.hidden import HiddenLayer
from .._threads import map_threads
from .._types import Matrix

_FOLDS = 4
# In the order of the table above, for scores of unit size.
_PRIOR_WEIGHTS, _PRIOR_PRECISION = np.array([0.5, 0.4, 0.6, 0.3]), 4.0
# Poisson learning reaches far only if that cuts at most this share of the edges.
_CLEANER_CUT = 0.8
_KERNEL_RIDGE = 0.05
# With this many labels a class, half of the bias that they show is believed.
_ROWS_FOR_BIAS = 5
# The share of all edge weight between classes, below which a border follows real gaps.
_CLEAN_CUT, _CLEAN_WEIGHT = 0.01, 2.0


@dataclass(frozen=True)
class SampleGraph:
    """A graph in memory. Its nodes are the rows `X`, which lie at `points`."""

    X: Matrix
    points: Matrix
    adjacency: sparse.csr_array


@dataclass(frozen=True)
class Blend:
    """Each node's class, and its probabilities, which are calibrated on held-out labels.

    `weights` sum to one, in the order of the table above. `islands` are the nodes that no path
    joins to a label.
    """

    codes: np.ndarray
    probabilities: np.ndarray
    weights: np.ndarray
    islands: np.ndarray


def blend_scores(
    graph: SampleGraph, labeled: Block, nodes: np.ndarray, layer: HiddenLayer, C1: float, count: int
) -> Blend:
    """The `labeled` rows, of `count` classes, are these `nodes`. `layer` and `C1` suit them."""
    folds = _folds(labeled)
    # The first fit leaves nothing out.
    fits = [labeled.weight * (folds != fold) for fold in (-2, *range(folds.max() + 1))]
    targets = np.eye(count, dtype=np.float32)[labeled.y]
    linear = _layer_scores(graph.X, layer, C1, labeled.X, targets, fits)
    kernel = _kernel_scores(graph.points, nodes, targets, fits)
    walk = RandomWalk(graph.adjacency)

    def seeds(i: int) -> np.ndarray:
        found = np.zeros_like(linear[i])
        np.add.at(found, nodes, targets * fits[i][:, None] / fits[i].max())
        return found

    def followed(i: int, reach: Reach) -> tuple[np.ndarray, np.ndarray]:
        """The scores of Poisson learning, and those after the rounds."""
        start = walk.poisson(seeds(i), reach)
        return start, walk.thresholded(seeds(i), start)

    with_all = {reach: followed(0, reach) for reach in (MIDDLE, FAR)}
    cuts = {reach: walk.cut(scores) for reach, (_, scores) in with_all.items()}
    reach = FAR if cuts[FAR] < _CLEANER_CUT * cuts[MIDDLE] else MIDDLE

    def all_kinds(i: int) -> np.ndarray:
        smoothed = walk.smoothed((_unit(linear[i]) + _unit(kernel[i])) / 2)
        poisson, thresholded = followed(i, reach) if i else with_all[reach]
        if reach != MIDDLE:
            poisson = walk.poisson(seeds(i), MIDDLE)
        found = np.stack([_unit(kind) for kind in (linear[i], smoothed, poisson, thresholded)])
        return found if i == 0 else found[:, nodes[folds == i - 1]]

    scores, *by_fold = map_threads(all_kinds, range(len(fits)))
    if by_fold:
        held_out = np.concatenate(by_fold, axis=1)
        judges = labeled.take(np.argsort(folds, kind="stable")[np.sum(folds < 0) :])
    else:
        held_out, judges = scores[:, nodes], labeled
    prior = _prior(cuts[reach], (held_out.argmax(axis=2) != judges.y) @ judges.weight)
    weights = prior
    if by_fold:
        bias = _bias(held_out, judges)
        scores, held_out = scores - bias, held_out - bias
        weights = _stacked(held_out, judges, prior)
    factor = inverse_temperature(np.tensordot(weights, held_out, 1), judges)[0]
    blended = np.tensordot(weights, scores, 1)
    components = connected_components(graph.adjacency, directed=False)[1]
    islands = ~np.isin(components, components[nodes])
    probabilities = softmax(factor * blended, axis=1)
    return Blend(blended.argmax(axis=1), probabilities, weights / weights.sum(), islands)


def _folds(labeled: Block) -> np.ndarray:
    """Each row's fold: its group's, or by turns within its class. A class's only row gets -1."""
    if labeled.groups is not None and len((groups := factorize(labeled.groups))[0]) > 1:
        return groups[1] % _FOLDS
    folds = np.full(len(labeled), -1)
    for _, members in positions_by_value(labeled.y):
        if len(members) > 1:
            folds[members] = np.arange(len(members)) % _FOLDS
    return folds


def _dual_coefs(
    gram: np.ndarray, ridge: float, targets: np.ndarray, fits: Sequence[np.ndarray]
) -> np.ndarray:
    """The kernel ridge regressions with each of the weights in `fits`, side by side."""
    identity = ridge * np.eye(len(gram))
    weights = [weight[:, None] for weight in fits]
    return np.hstack([np.linalg.solve(w * gram + identity, w * targets) for w in weights])


def _layer_scores(
    X: Matrix,
    layer: HiddenLayer,
    C1: float,
    labeled_X: Matrix,
    targets: np.ndarray,
    fits: Sequence[np.ndarray],
) -> list[np.ndarray]:
    H = layer.matrix(labeled_X).astype(float)
    planes = _dual_coefs(H @ H.T, C1, targets - 1, fits).T @ H
    return np.hsplit(layer.product(X, planes).astype(np.float32), len(fits))


def _kernel_scores(
    points: Matrix, nodes: np.ndarray, targets: np.ndarray, fits: Sequence[np.ndarray]
) -> list[np.ndarray]:
    """A Laplace kernel with a constant: unlike the layer, it was not chosen by a few labels."""
    centres = points[nodes]
    reach = np.sqrt(euclidean_distances(points[:300], squared=True).mean()) or 1.0

    def kernel(rows: Matrix) -> np.ndarray:
        return 1 + np.exp(-euclidean_distances(rows, centres) / reach)

    coefs = _dual_coefs(kernel(centres), _KERNEL_RIDGE * fits[0].mean(), targets, fits)
    scores = [kernel(points[span]) @ coefs for span in spans(points.shape[0], 1_000)]
    return np.hsplit(np.vstack(scores, dtype=np.float32), len(fits))


def _unit(scores: np.ndarray) -> np.ndarray:
    """Scores that sum to zero at each node, and whose size is one at the average node."""
    scores = scores - scores.mean(axis=1, keepdims=True)
    return scores / (np.sqrt(np.square(scores).mean(axis=1)).mean() or 1.0)


def _prior(cut: float, errors: np.ndarray) -> np.ndarray:
    """A border that cuts hardly an edge is evidence that a few labels cannot give.

    It counts only if the labels do not object: indicator columns leave clean gaps too.
    """
    prior = _PRIOR_WEIGHTS.copy()
    if errors[-1] <= errors[0]:
        prior[-1] += _CLEAN_WEIGHT * np.exp(-cut / _CLEAN_CUT)
    return prior


def _bias(held_out: np.ndarray, judges: Block) -> np.ndarray:
    """What the graph's scores give to a class by taking all classes to be about equally large.

    They average to zero over all nodes, so a rare class gets far more nodes than are its own.
    Labelled rows then score high for it on average, and that average is the better zero.
    """
    rows_a_class = len(judges) / held_out.shape[2]
    bias = np.average(held_out, axis=1, weights=judges.weight, keepdims=True)
    bias[0] = 0  # The supervised scores assume nothing of the kind.
    return (bias * rows_a_class / (rows_a_class + _ROWS_FOR_BIAS)).astype(held_out.dtype)


def _stacked(held_out: np.ndarray, judges: Block, prior: np.ndarray) -> np.ndarray:
    """The weights whose blend of the `held_out` scores is the likeliest, given the prior."""
    held_out = held_out.astype(float)
    truth = np.eye(held_out.shape[2])[judges.y]
    counts = (judges.weight / judges.weight.mean())[:, None]

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        logs, away = log_softmax(np.tensordot(weights, held_out, 1), axis=1), weights - prior
        gradient = np.tensordot(held_out, counts * (np.exp(logs) - truth), 2)
        value = _PRIOR_PRECISION * away @ away / 2 - (counts * truth * logs).sum()
        return value, gradient + _PRIOR_PRECISION * away

    best = minimize(loss, prior, jac=True, bounds=[(0.02 * w, None) for w in prior]).x
    # Rounded, so that rounding elsewhere does not reach the labels.
    return best.round(3)
