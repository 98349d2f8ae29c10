"""The layers of a plain ELM: random weights, or bumps on randomly chosen rows."""

from __future__ import annotations

import numpy as np

from .affine import AffineLayer
from .layer import LayerLearner, LearningSet
from .scaling import Scaling

# The standard deviation, over the data, of the argument of a "gaussian" unit.
_GAUSSIAN_SPREAD = 2.0
# An "rbf" bump falls to exp(−this) at the root-mean-square distance between rows.
_RBF_DECAY = 2.0


def _uniform(data: LearningSet, scaling: Scaling, n_hidden: int) -> AffineLayer:
    units = np.random.default_rng(data.seed).uniform(-1, 1, (n_hidden, len(scaling.scale) + 1))
    return _with_bias(units, data)


def _gaussian(data: LearningSet, scaling: Scaling, n_hidden: int) -> AffineLayer:
    units = np.random.default_rng(data.seed).standard_normal((n_hidden, len(scaling.scale) + 1))
    units[:, :-1] *= _GAUSSIAN_SPREAD / np.sqrt(scaling.spread(data.moments))
    units[:, -1] *= _GAUSSIAN_SPREAD
    return _with_bias(units, data)


def _with_bias(units: np.ndarray, data: LearningSet) -> AffineLayer:
    """`units` has a row for each unit, so that a narrow layer is the start of a wide one."""
    return AffineLayer(units[:, :-1].T.copy(), units[:, -1].copy(), data.activation)


def _rbf(data: LearningSet, scaling: Scaling, n_hidden: int) -> AffineLayer:
    """h = exp(−γ‖z − c‖²), multiplied out."""
    gamma = _RBF_DECAY / (2 * scaling.spread(data.moments))
    centers = scaling(data.rows.X[:n_hidden])
    biases = -gamma * (centers**2).sum(axis=1)
    return AffineLayer((2 * gamma * centers).T.copy(), biases, "exp", gamma)


UNIFORM = LayerLearner(_uniform, centered=False, takes_activation=True)
GAUSSIAN = LayerLearner(_gaussian, takes_activation=True)
RBF = LayerLearner(_rbf)
