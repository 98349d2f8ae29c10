"""The layers of a plain ELM: random weights, bumps on random centres, or the scaled X itself."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from .._core.block import dense, spans
from .._core.codec import stored
from .affine import AffineLayer
from .layer import Layer, LayerLearner, LearningSet
from .scaling import Scaling

# The standard deviation, over the data, of the argument of a "gaussian" unit.
_GAUSSIAN_SPREAD = 2.0
# An "rbf" bump falls to exp(−this) at the root-mean-square distance between rows.
_RBF_DECAY = 2.0


def _uniform(data: LearningSet, scaling: Scaling, n_hidden: int) -> AffineLayer:
    rng, (weights, biases) = np.random.default_rng(data.seed), _empty(scaling, n_hidden)
    for some in _few_units_at_a_time(weights):
        units = rng.uniform(-1, 1, (len(biases[some]), len(weights) + 1))
        weights[:, some], biases[some] = units[:, :-1].T, units[:, -1]
    return AffineLayer(weights, biases, data.activation)


def _gaussian(data: LearningSet, scaling: Scaling, n_hidden: int) -> AffineLayer:
    rng, (weights, biases) = np.random.default_rng(data.seed), _empty(scaling, n_hidden)
    for some in _few_units_at_a_time(weights):
        units = rng.standard_normal((len(biases[some]), len(weights) + 1))
        weights[:, some], biases[some] = units[:, :-1].T, _GAUSSIAN_SPREAD * units[:, -1]
    weights *= _GAUSSIAN_SPREAD / np.sqrt(scaling.spread(data.moments))
    return AffineLayer(weights, biases, data.activation)


def _rbf(data: LearningSet, scaling: Scaling, n_hidden: int) -> AffineLayer:
    """h = exp(−γ‖z − c‖²), multiplied out."""
    gamma = _RBF_DECAY / (2 * scaling.spread(data.moments))
    means = data.centers(n_hidden, lambda X: scaling.unshifted(X)[0])
    (weights, biases), shift = (
        _empty(scaling, means.shape[0]),
        scaling.unshifted(data.rows.X[:1])[1],
    )
    for some in _few_units_at_a_time(weights):
        centers = dense(means[some]) - shift
        weights[:, some], biases[some] = 2 * gamma * centers.T, -gamma * (centers**2).sum(axis=1)
    return AffineLayer(weights, biases, "exp", gamma)


def _empty(scaling: Scaling, n_hidden: int) -> tuple[np.ndarray, np.ndarray]:
    return np.empty((len(scaling.scale), n_hidden)), np.empty(n_hidden)


def _few_units_at_a_time(weights: np.ndarray) -> Iterator[slice]:
    """So a narrow layer is the start of a wide one, and many features need no second copy."""
    return spans(weights.shape[1], max(2**20 // len(weights), 8))


UNIFORM = LayerLearner(_uniform, centered=False, takes_activation=True)
GAUSSIAN = LayerLearner(_gaussian, takes_activation=True)
RBF = LayerLearner(_rbf)


@stored("identity")
@dataclass(frozen=True)
class IdentityLayer(Layer):
    n_features: int

    @property
    def n_hidden(self) -> int:
        return self.n_features

    @property
    def is_costly(self) -> bool:
        return False

    def __call__(self, z: np.ndarray) -> np.ndarray:
        return z


IDENTITY = LayerLearner(lambda _, scaling, __: IdentityLayer(len(scaling.scale)), centered=False)
