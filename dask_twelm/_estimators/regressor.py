"""What every regressor offers, and the plain extreme learning machine for numbers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import ClassVar, Literal, Self

import numpy as np
from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.utils.metaestimators import available_if

from .._fit.model import Predictor, Scorer
from .._fit.plan import LeastSquares
from .._fit.spec import FitSpec, TrainingSet
from .._fit.targets import Regression
from .._metrics import error_metrics, error_sums
from .._types import Column, Input
from .base import Model, maps_cubes
from .parameters import Supervised, with_parameters


class Regressor(MultiOutputMixin, RegressorMixin, Model):
    """Predicts each output by a row of `coef_`, plus its intercept."""

    _has_intervals: ClassVar[bool] = True

    def fit(self, X: Input, y: Input, sample_weight: Input = None, groups: Input = None) -> Self:
        """Fit to X and to y, of shape (n_rows,) or (n_rows, n_outputs), in memory or lazy.

        Rows that share a value in `groups` are held out together when settings are chosen.
        """
        return self._fit(TrainingSet(X, y, sample_weight, groups))

    @maps_cubes
    def predict(self, X: Input) -> Column:
        """The outputs, shaped like y in the fit; a lazy Dask array for lazy X.

        Rows left out by `missing="skip"` get NaN.
        """
        table, predictor = self._table(X), self._predictor()
        return self._map("predict", table, predictor, float, predictor.width)

    @available_if(lambda self: self._has_intervals)
    def predict_interval(self, X: Input, coverage: float = 0.9) -> Column:
        """Lower and upper bounds that hold about this share of new targets; lazy for lazy X.

        The shape is (n_rows, 2), or (n_rows, n_outputs, 2). They are two of `predict_quantiles`.
        """
        if not (isinstance(coverage, Real) and 0 < coverage < 1):
            raise ValueError(f"coverage must lie between 0 and 1, such as 0.9, not {coverage!r}.")
        return self.predict_quantiles(X, [(1 - coverage) / 2, (1 + coverage) / 2])

    @available_if(lambda self: self._has_intervals)
    @maps_cubes
    def predict_quantiles(self, X: Input, quantiles: Sequence[float]) -> Column:
        """For each row, the values that these shares of its targets stay below; lazy for lazy X.

        The shape is (n_rows, n_quantiles), or (n_rows, n_outputs, n_quantiles). They never cross,
        follow the skew of the errors, and lie further apart for rows that are new to the model.
        """
        table, predictor = self._table(X), self._predictor()
        levels = np.atleast_1d(quantiles)
        is_vector = levels.ndim == 1 and len(levels) and levels.dtype.kind == "f"
        if not (is_vector and ((levels > 0) & (levels < 1)).all()):
            raise ValueError(
                f"quantiles must lie between 0 and 1, such as [0.1, 0.9], not {quantiles!r}."
            )
        ratios = self.intervals_.ratios_at(levels)
        function = partial(predictor.quantiles, self.intervals_, ratios)
        found = self._map("quantiles", table, function, float, ratios.size)
        if predictor.width is None:
            return found
        if isinstance(found, np.ndarray):
            return _by_output(ratios.shape, found)
        chunks, meta = (found.chunks[0], *ratios.shape), np.empty((0, 0, 0))
        by_output = partial(_by_output, ratios.shape)
        return found.map_blocks(by_output, new_axis=2, chunks=chunks, meta=meta)

    def score(self, X: Input, y: Input, sample_weight: Input = None) -> float:
        """R², averaged over the outputs, from one pass. Rows with NaN in y are skipped."""
        with self._rows_to_score(X, y, sample_weight) as rows:
            return error_metrics(rows.reduce("score", error_sums, self._predictor()))["r2"]

    def _scoring_spec(self) -> FitSpec:
        return replace(super()._scoring_spec(), task=Regression(allows_nan=True))

    def _predictor(self) -> Predictor:
        coef, intercept = self._planes.coef_, self._planes.intercept_
        scorer = self._blended(Scorer(self.hidden_layer_, np.atleast_2d(coef), intercept))
        width = None if coef.ndim == 1 else len(coef)
        return Predictor(scorer, width, vars(self).get("floor_", -np.inf))


@with_parameters
class ELMRegressor(Regressor, Supervised):
    """Extreme learning machine: ridge regression in a fixed hidden layer, on one or more outputs.

    Each output t gets the β and the intercept b that minimise

        ½‖Hβ + b − t‖² + (C1/2)‖β‖²

    One pass over the rows finds the scaling, and one more fits all outputs. Its other parameters
    and attributes mean what they do in `LRTELMClassifier`.

    Parameters
    ----------
    fit_intercept : bool or "auto", default="auto"
        "auto" fits one. The papers' ELM has none.

    Attributes
    ----------
    coef_ : array of shape (n_outputs, n_hidden), or (n_hidden,) for a 1-D y
    intercept_ : array of shape (n_outputs,), or a float for a 1-D y or without an intercept
    gram_, cross_ : arrays
        HᵀH, in LAPACK's rectangular full packed form, and TᵀH: what `partial_fit` goes on from.
        With an intercept, H ends in a column of ones.

    Examples
    --------
    >>> import numpy as np
    >>> from dask_twelm import ELMRegressor
    >>> X = np.random.default_rng(0).uniform(0, 6, (300, 1))
    >>> model = ELMRegressor(30, random_state=0).fit(X, 10 + np.sin(X[:, 0]))
    >>> model.predict([[1.5], [4.7]]).round(1)
    array([11.,  9.])
    """

    _has_intervals = False

    fit_intercept: bool | Literal["auto"] = "auto"

    def partial_fit(self, X: Input, y: Input, sample_weight: Input = None) -> Self:
        """Add a batch, in memory or lazy; the model is then the exact fit to all rows so far.

        The first call fixes the scaling, the layer and an automatic C1 from its rows alone.
        """
        return self._fit_batch(TrainingSet(X, y, sample_weight))

    def _spec(self) -> FitSpec:
        intercept = bool(self.fit_intercept)
        method = LeastSquares(keeps_equations=True, has_intercept=intercept)
        return self._make_spec(task=Regression(intercept), method=method)


def _by_output(shape: tuple[int, ...], values: np.ndarray) -> np.ndarray:
    return values.reshape(len(values), *shape)
