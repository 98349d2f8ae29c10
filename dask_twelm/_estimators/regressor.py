"""What every regressor offers, and the plain extreme learning machine for numbers."""

from __future__ import annotations

from functools import partial
from typing import Self

import numpy as np
from numpy.typing import DTypeLike
from sklearn.base import MultiOutputMixin, RegressorMixin

from .._data.block import Block
from .._data.moments import Moments
from .._fitting.methods import LeastSquares
from .._fitting.spec import FitSpec, TrainingSet, Weight
from .._fitting.tasks import Regression, require_outputs
from .._layers.activations import Activation
from .._layers.hidden import HiddenLayer
from .._layers.registry import Hidden
from .._types import Column, Input, Matrix, Seed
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
        outputs = partial(_outputs, self.hidden_layer_, self.coef_)
        return self._map("predict", table, outputs, float, width)

    def score(self, X: Input, y: Input, sample_weight: Input = None) -> float:
        """R², averaged over the outputs, from one pass over the data."""
        with self._rows_to_score(X, y, sample_weight) as rows:
            coef = np.atleast_2d(self.coef_)
            require_outputs(rows, len(coef))
            sums = rows.reduce("score", _errors, self.hidden_layer_, coef)
        if sums is None:
            raise ValueError("There is no row to score. Pass rows with a positive weight.")
        errors, moments = sums
        spread = moments.variance * moments.total
        # As in scikit-learn, a constant output scores 1 if it is met exactly, and otherwise 0.
        unexplained = np.divide(errors, spread, out=(errors > 0) * 1.0, where=spread > 0)
        return float(1 - unexplained.mean())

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
        missing: str = "error",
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


def _errors(
    block: Block, layer: HiddenLayer, coef: np.ndarray
) -> tuple[np.ndarray, Moments] | None:
    """Each output's sum of squared errors, and the moments of y."""
    if not len(block):
        return None
    errors = block.weight @ np.square(layer.product(block.X, coef) - block.y)
    return errors, Moments.of(block.y, block.weight)
