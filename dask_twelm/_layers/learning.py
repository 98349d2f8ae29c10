"""Make each kind of hidden layer, from column moments and a bounded sample, without labels."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator

from .._data.block import Block
from .._data.moments import Moments
from .anchors import ANCHOR_KINDS, MoreRows, anchor_layer, softened
from .hidden import HiddenLayer, apply_transformer
from .scaling import Scaling

KINDS = ("uniform", "gaussian", "rbf", *ANCHOR_KINDS, "identity")

# The standard deviation, over the data, of the argument of a "gaussian" unit.
_GAUSSIAN_SPREAD = 2.0
# An "rbf" bump falls to exp(−this) at the root-mean-square distance between rows.
_RBF_DECAY = 2.0


@dataclass(frozen=True)
class LayerMaker:
    """`sample` comes from `distinct`, so any first rows of it are a random choice."""

    moments: Moments
    sample: Block
    seed: int
    activation: str | Callable[[np.ndarray], np.ndarray] = "sigmoid"
    unit_length: bool = False
    more_rows: MoreRows | None = None

    def __call__(self, hidden: Any, method: str | None, n_hidden: int) -> HiddenLayer:
        """The layer for a kind or a transformer, after the scaling that `method` names."""
        scaling = Scaling.learn(method, self.moments, self.unit_length)
        if not isinstance(hidden, str):
            return self._transformer(hidden, scaling)
        if hidden == "identity":
            return HiddenLayer(hidden, scaling, len(scaling.scale))
        if hidden in ("uniform", "gaussian"):
            return self._random(hidden, scaling, n_hidden)
        if hidden == "rbf":
            return self._rbf(scaling.centered(), n_hidden)
        sharp = anchor_layer(scaling.centered(), self.sample.X, n_hidden, self.seed, self.more_rows)
        return sharp if hidden == "anchor" else softened(sharp)

    def _spread(self, scaling: Scaling) -> float:
        """The mean squared distance of a scaled row from the mean row."""
        return float(self.moments.variance @ scaling.scale**2) or 1.0

    def _random(self, kind: str, scaling: Scaling, n_hidden: int) -> HiddenLayer:
        # Drawn unit by unit, so that a narrow layer is the start of a wide one.
        rng, shape = np.random.default_rng(self.seed), (n_hidden, len(scaling.scale) + 1)
        if kind == "uniform":
            units = rng.uniform(-1, 1, shape)
        else:
            scaling, units = scaling.centered(), rng.standard_normal(shape)
            units[:, :-1] *= _GAUSSIAN_SPREAD / np.sqrt(self._spread(scaling))
            units[:, -1] *= _GAUSSIAN_SPREAD
        weights, biases = units[:, :-1].T.copy(), units[:, -1].copy()
        return HiddenLayer(kind, scaling, n_hidden, weights, biases, activation=self.activation)

    def _rbf(self, scaling: Scaling, n_hidden: int) -> HiddenLayer:
        gamma = _RBF_DECAY / (2 * self._spread(scaling))
        layer = _around("rbf", scaling, scaling(self.sample.X[:n_hidden]), gamma)
        return replace(layer, curvature=gamma, activation="exp")

    def _transformer(self, transformer: Any, scaling: Scaling) -> HiddenLayer:
        if not isinstance(transformer, FrozenEstimator):
            transformer = clone(transformer)
            unseeded = transformer.get_params().items()
            seeds = {k: self.seed for k, v in unseeded if k.endswith("random_state") and v is None}
            transformer.set_params(**seeds).fit(scaling(self.sample.X))
        width = apply_transformer(transformer, scaling(self.sample.X[:2])).shape[1]
        return HiddenLayer("transformer", scaling, width, transformer=transformer)


def _around(kind: str, scaling: Scaling, centers: np.ndarray, gamma: float) -> HiddenLayer:
    """Units whose argument is −γ‖z − c‖², but for the term in ‖z‖² that they all share."""
    weights, biases = (2 * gamma * centers).T.copy(), -gamma * (centers**2).sum(axis=1)
    return HiddenLayer(kind, scaling, len(centers), weights, biases)


def own_layer(hidden: Any) -> HiddenLayer | None:
    """The layer of another model, if `hidden` is one, frozen or not."""
    layer = hidden.estimator if isinstance(hidden, FrozenEstimator) else hidden
    return layer if isinstance(layer, HiddenLayer) else None
