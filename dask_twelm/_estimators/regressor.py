"""What every regressor offers, and the plain extreme learning machine for numbers."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Self

import numpy as np
from numpy.typing import DTypeLike
from sklearn.base import MultiOutputMixin, RegressorMixin

from .._fitting.methods import LeastSquares
from .._fitting.spec import FitSpec, TrainingSet, Weight
from .._fitting.tasks import Regression, require_outputs
from .._layers.activations import Activation
from .._layers.hidden import HiddenLayer
from .._layers.registry import Hidden
from .._metrics.regression import Errors, Predictor
from .._passes.rows import Rows
from .._types import CategoricalFeatures, Column, Input, Matrix, Seed
from .base import Model


class Regressor(MultiOutputMixin, RegressorMixin, Model):
    """Predicts each output by a row of `coef_`."""

    def fit(self, X: Input, y: Input, sample_weight: Input = None, groups: Input = None) -> Self:
        """Fit to X and to y, of shape (n_rows,) or (n_rows, n_outputs), in memory or lazy.

        Rows that share a value in `groups` are held out together when settings are chosen.
        """
        return self._fit(TrainingSet(X, y, sample_weight, groups))

    def predict(self, X: Input) -> Column:
        """The outputs, shaped like y in the fit; a lazy Dask array for lazy X.

        Rows left out by `missing="skip"` get NaN.
        """
        table, width = self._table(X), None if self.coef_.ndim == 1 else len(self.coef_)
        return self._map("predict", table, self._predictor(), float, width)

    def score(self, X: Input, y: Input, sample_weight: Input = None) -> float:
        """R², averaged over the outputs, from one pass. Rows with NaN in y are skipped."""
        with self._rows_to_score(X, y, sample_weight) as rows:
            return self._errors(rows).metrics()["r2"]

    def _scoring_spec(self) -> FitSpec:
        return replace(super()._scoring_spec(), task=Regression(allows_nan=True))

    def _predictor(self) -> Predictor:
        """From rows in memory to their outputs. It travels to the workers."""
        return partial(_outputs, self.hidden_layer_, self.coef_)

    def _errors(self, rows: Rows) -> Errors:
        require_outputs(rows, len(np.atleast_2d(self.coef_)))
        return Errors.of(rows, self._predictor())

    def _make_spec(self, **given: object) -> FitSpec:
        return super()._make_spec(task=Regression(), **given)


class ELMRegressor(Regressor):
    """Extreme learning machine: ridge regression in a fixed hidden layer, on one or more outputs.

    Each output t gets the β that minimises

        ½‖Hβ − t‖² + (C1/2)‖β‖²

    There is no intercept, so centre an output that lies far from zero. One pass over the rows finds
    the scaling, and one more fits all outputs. Its other parameters and attributes mean what
    they do in `LRTELMClassifier`.

    Attributes
    ----------
    coef_ : array of shape (n_outputs, n_hidden), or (n_hidden,) for a 1-D y
    gram_, cross_ : arrays
        HᵀH, in LAPACK's rectangular full packed form, and TᵀH: what `partial_fit` goes on from.
    """

    def __init__(
        self,
        n_hidden: int = 1000,
        *,
        hidden: Hidden = "auto",
        activation: Activation = "sigmoid",
        scaling: str | None = "auto",
        C1: Weight = "auto",
        dtype: DTypeLike = "auto",
        time_column: str | int | None = None,
        random_state: Seed = None,
        categorical_features: CategoricalFeatures = "from_dtype",
        missing: str = "auto",
        verbose: bool | int = False,
    ) -> None:
        self._store(locals())

    def partial_fit(self, X: Input, y: Input, sample_weight: Input = None) -> Self:
        """Add a batch, in memory or lazy; the model is then the exact fit to all rows so far.

        The first call fixes the scaling, the layer and an automatic C1 from its rows alone.
        """
        return self._fit_batch(TrainingSet(X, y, sample_weight))

    def _spec(self) -> FitSpec:
        return self._make_spec(method=LeastSquares(keeps_equations=True))


def _outputs(layer: HiddenLayer, coef: np.ndarray, X: Matrix) -> np.ndarray:
    outputs = layer.product(X, np.atleast_2d(coef))
    return outputs[:, 0] if coef.ndim == 1 else outputs
