"""Every value that `hidden` may have, and how its layer is made."""

from __future__ import annotations

from typing import TypeAlias

from sklearn.base import BaseEstimator
from sklearn.frozen import FrozenEstimator

from . import anchors, laplace, learned, random_units
from .foreign import foreign_learner
from .hidden import HiddenLayer
from .layer import LayerLearner, LearningSet
from .scaling import Scaling, linear_scaling

Hidden: TypeAlias = str | BaseEstimator
"""The name of a kind of layer, or a transformer."""

LEARNERS: dict[str, LayerLearner] = {
    "uniform": random_units.UNIFORM,
    "gaussian": random_units.GAUSSIAN,
    "rbf": random_units.RBF,
    "anchor": anchors.SHARP,
    "soft-anchor": anchors.SOFT,
    "laplace": laplace.LAPLACE,
    "learned": learned.LEARNED,
    "identity": random_units.IDENTITY,
}


def learner_of(hidden: Hidden) -> LayerLearner:
    return LEARNERS[hidden] if isinstance(hidden, str) else foreign_learner(hidden)


def make_layer(data: LearningSet, hidden: Hidden, method: str | None, n_hidden: int) -> HiddenLayer:
    """The layer that `hidden` asks for, after the scaling that `method` names."""
    learner = learner_of(hidden)
    if method == "robust":
        scaling: Scaling = data.robust_scaling
    else:
        scaling = linear_scaling(method, data.moments, data.unit_length)
    scaling = scaling.centered() if learner.centered else scaling
    kind = hidden if isinstance(hidden, str) else "transformer"
    return HiddenLayer(kind, scaling, learner.learn(data, scaling, n_hidden))


def own_layer(hidden: Hidden) -> HiddenLayer | None:
    """The layer of another model, if `hidden` is one, frozen or not."""
    layer = hidden.estimator if isinstance(hidden, FrozenEstimator) else hidden
    return layer if isinstance(layer, HiddenLayer) else None
