"""A scikit-learn transformer as the hidden layer."""

from __future__ import annotations

import pickle
from dataclasses import dataclass, replace
from functools import cached_property, partial

import cloudpickle
import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, clone
from sklearn.compose import ColumnTransformer
from sklearn.frozen import FrozenEstimator
from sklearn.utils import get_tags

from .._core.codec import stored
from .._types import Input
from .layer import Layer, LayerLearner, LearningSet
from .scaling import Scaling


@stored("foreign")
@dataclass(frozen=True, eq=False)
class ForeignLayer(Layer):
    """With `columns`, the transformer gets z as a pandas frame with these names."""

    transformer: BaseEstimator
    width: int
    columns: np.ndarray | None = None

    @property
    def n_hidden(self) -> int:
        return self.width

    @property
    def reads_labels(self) -> bool:
        return _is_supervised(self.transformer)

    @cached_property
    def nbytes(self) -> int:
        try:
            return len(cloudpickle.dumps(self.transformer))
        except (TypeError, pickle.PicklingError):
            return 0  # It cannot be sent to a worker at all.

    def __call__(self, z: np.ndarray) -> np.ndarray:
        H = self.transformer.transform(self.named(z))
        H = np.asarray(H.toarray() if sparse.issparse(H) else H, float)
        if H.ndim != 2 or len(H) != len(z) or not np.isfinite(H).all():
            raise ValueError(
                "The transformer given as hidden must return a finite row for each row."
            )
        return H

    def named(self, z: np.ndarray) -> Input:
        if self.columns is None:
            return z
        import pandas as pd

        return pd.DataFrame(z, columns=self.columns)


def foreign_learner(transformer: BaseEstimator) -> LayerLearner:
    learn = partial(_fitted, transformer)
    return LayerLearner(learn, centered=False, reads_labels=_is_supervised(transformer))


def _fitted(given: BaseEstimator, data: LearningSet, scaling: Scaling, _: int) -> ForeignLayer:
    """A clone of the transformer, fitted to the scaled sample. A frozen one is used as it is."""
    by_name = hasattr(given, "feature_names_in_") or any(
        isinstance(step, ColumnTransformer) for step in _steps(given)
    )
    frozen = isinstance(given, FrozenEstimator)
    transformer = given if frozen else clone(given)
    layer = ForeignLayer(transformer, 0, data.feature_names if by_name else None)
    if not frozen:
        settings = transformer.get_params().items()
        unseeded = [name for name, v in settings if name.endswith("random_state") and v is None]
        transformer.set_params(**dict.fromkeys(unseeded, data.seed))
        if data.labeled is not None and layer.reads_labels:
            transformer.fit(layer.named(scaling(data.labeled.X)), data.labeled.y.squeeze())
        else:
            transformer.fit(layer.named(scaling(data.rows.X)))
    return replace(layer, width=layer(scaling(data.rows.X[:2])).shape[1])


def _is_supervised(transformer: BaseEstimator) -> bool:
    return any(get_tags(step).target_tags.required for step in _steps(transformer))


def _steps(transformer: BaseEstimator) -> list[BaseEstimator]:
    """The estimators that fitting the transformer fits, as in a pipeline."""
    if isinstance(transformer, FrozenEstimator) or not isinstance(transformer, BaseEstimator):
        return []
    inner = transformer.get_params(deep=True).values()
    return [
        step
        for step in (transformer, *inner)
        if isinstance(step, BaseEstimator) and not isinstance(step, FrozenEstimator)
    ]
