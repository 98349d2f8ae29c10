"""A regressor's predictions and intervals against the true values."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import dask
import dask.array as da
import numpy as np
from sklearn.base import BaseEstimator

from .._tables.containers import as_targets
from .._tables.pairing import paired
from .._types import Column, Input
from ._displays import _Display

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_ROWS = 1_000


@dataclass
class PredictionsDisplay(_Display):
    """True values against predicted ones, with each row's interval where the model has them.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from dask_twelm import LRTELMRegressor
    >>> from dask_twelm.plot import PredictionsDisplay
    >>> X, y = load_diabetes(return_X_y=True)
    >>> model = LRTELMRegressor(20, random_state=0).fit(X[:300], y[:300])
    >>> PredictionsDisplay.from_estimator(model, X[300:], y[300:]).bounds.shape
    (142, 2)
    """

    true: np.ndarray
    predicted: np.ndarray
    bounds: np.ndarray | None = None

    @classmethod
    def from_estimator(
        cls,
        model: BaseEstimator,
        X: Input,
        y: Input,
        *,
        coverage: float = 0.9,
        output: int = 0,
        ax: Axes | None = None,
    ) -> Self:
        """Of many rows, about a thousand are drawn. `output` picks a column of a 2-D y."""
        X, y = paired(X, y=y)
        columns = [as_targets(y), model.predict(X)]
        if hasattr(model, "predict_interval"):
            columns.append(model.predict_interval(X, coverage))
        columns = [_sized(column) for column in columns]
        if len(columns[0]) != len(columns[1]):
            raise ValueError(f"X has {len(columns[1])} rows but y has {len(columns[0])}.")
        if columns[1].ndim == 2:
            columns = [column[:, output] for column in columns]
        step = -(-len(columns[0]) // _MOST_ROWS)
        true, *rest = dask.compute(*(column[::step] for column in columns))
        return cls(true.astype(float).ravel(), *rest).plot(ax)

    def _draw(self, ax: Axes) -> None:
        inside = np.ones(len(self.true), bool)
        if self.bounds is not None:
            low, high = self.bounds.T
            inside = ~((self.true < low) | (self.true > high))
            ax.vlines(self.predicted, low, high, color="C0", alpha=0.15, label="interval")
            ax.scatter(self.predicted[~inside], self.true[~inside], 8, "C3", label="outside it")
            ax.legend()
        ax.scatter(self.predicted[inside], self.true[inside], 8, "C0")
        ax.axline((np.nanmedian(self.predicted),) * 2, slope=1, color="grey", linewidth=1)
        ax.set(xlabel="predicted", ylabel="true")


def _sized(column: Column) -> Column:
    unknown = isinstance(column, da.Array) and np.isnan(column.shape[0])
    return column.compute_chunk_sizes() if unknown else column  # type: ignore[union-attr]
