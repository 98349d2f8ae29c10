"""Pictures of a fitted model."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Self

import dask
import numpy as np
from matplotlib.axes import Axes
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from .._tables.containers import as_targets
from .._tables.lazy import paired
from .._types import Input
from ._axes import axes_or_new, some_rows, with_rows


class _Display:
    """After `plot`, `ax_` and `figure_` are where it drew."""

    def plot(self, ax: Axes | None = None) -> Self:
        """Draw on `ax`, or on a new figure."""
        self.ax_ = ax = axes_or_new(ax)
        self.figure_ = ax.figure
        self._draw(ax)
        return self

    def _draw(self, ax: Axes) -> None:
        raise NotImplementedError


@dataclass
class ConvergenceDisplay(_Display):
    """The bound on the relative objective gap at each iteration, and `tol`.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from dask_twelm import LRTELMClassifier, plot
    >>> model = LRTELMClassifier(20, random_state=0).fit(*load_wine(return_X_y=True))
    >>> display = plot.ConvergenceDisplay.from_estimator(model)
    >>> bool(display.gaps[-1] <= model.tol)
    True
    """

    gaps: np.ndarray
    tol: float
    name: str | None = None

    @classmethod
    def from_estimator(
        cls, model: BaseEstimator, *, name: str | None = None, ax: Axes | None = None
    ) -> Self:
        """Draw a fitted model's `history_`, with `name` in the legend."""
        check_is_fitted(model)
        if not hasattr(model, "history_"):
            raise ValueError(f"{type(model).__name__} does not iterate, so it has no history.")
        return cls(np.array([step["gap"] for step in model.history_]), model.tol, name).plot(ax)

    def _draw(self, ax: Axes) -> None:
        ax.semilogy(np.arange(len(self.gaps)) + 1, self.gaps, marker=".", label=self.name)
        ax.axhline(self.tol, color="grey", linestyle=":")
        ax.set(xlabel="iteration", ylabel="relative gap, at most")
        ax.locator_params(axis="x", integer=True)
        if self.name:
            ax.legend()


@dataclass
class ValidationCurveDisplay(_Display):
    """A search's score against one parameter, each value with the best setting of the others.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from dask_twelm import LRTELMClassifierCV, plot
    >>> search = LRTELMClassifierCV(20, C1=[0.1, 10]).fit(*load_wine(return_X_y=True))
    >>> plot.ValidationCurveDisplay.from_estimator(search, "C1").values.tolist()
    [0.1, 10.0]
    """

    param_name: str
    values: np.ndarray
    mean: np.ndarray
    std: np.ndarray

    @classmethod
    def from_estimator(
        cls, search: BaseEstimator, param_name: str = "C1", *, ax: Axes | None = None
    ) -> Self:
        """Draw the `cv_results_` of a fitted CV estimator against `param_name`."""
        check_is_fitted(search)
        results = getattr(search, "cv_results_", {})
        if f"param_{param_name}" not in results:
            raise ValueError(f"This model did not search over {param_name!r}. Pass a CV estimator.")
        tried, rank = results[f"param_{param_name}"], results["rank_test_score"]
        order = np.argsort(rank, kind="stable")
        values, first = np.unique(tried[order], return_index=True)
        mean, std = (results[f"{name}_test_score"][order[first]] for name in ("mean", "std"))
        return cls(param_name, values, mean, std).plot(ax)

    def _draw(self, ax: Axes) -> None:
        ax.plot(self.values, self.mean, marker="o")
        ax.fill_between(self.values, self.mean - self.std, self.mean + self.std, alpha=0.2)
        spans_decades = 0 < 10 * self.values.min() < self.values.max()
        ax.set(xlabel=self.param_name, ylabel="held-out score")
        ax.set_xscale("log" if spans_decades else "linear")


@dataclass
class ImportancesDisplay(_Display):
    """The largest of a model's `feature_importances_`, as bars.

    Examples
    --------
    >>> import numpy as np
    >>> from dask_twelm import LRTELMClassifier, plot
    >>> X = np.random.default_rng(0).normal(size=(400, 5))
    >>> model = LRTELMClassifier(50, hidden="learned", random_state=0).fit(X, X[:, 3] > 0)
    >>> plot.ImportancesDisplay.from_estimator(model).names[0]
    'x3'
    """

    names: list[str]
    importances: np.ndarray

    @classmethod
    def from_estimator(
        cls, model: BaseEstimator, *, max_features: int = 20, ax: Axes | None = None
    ) -> Self:
        """Draw the `max_features` most important columns of a fitted model."""
        check_is_fitted(model)
        if not hasattr(model, "feature_importances_"):
            raise ValueError("This model has no importances. Fit it anew, with fit.")
        importances = model.feature_importances_
        names = getattr(model, "feature_names_in_", [f"x{j}" for j in range(len(importances))])
        largest = np.argsort(-importances, kind="stable")[:max_features]
        return cls([names[j] for j in largest], importances[largest]).plot(ax)

    def _draw(self, ax: Axes) -> None:
        with_rows(ax, self.names).barh(range(len(self.names)), self.importances)
        ax.set(xlabel="importance")


@dataclass
class PlanesDisplay(_Display):
    """For two features: the regions of the classes, and the curve h·β = 0 of each plane.

    `margins` and `predicted` are on the grid `xx`, `yy`. `codes` gives each of the `points` its
    place in `classes`, or −1.

    Examples
    --------
    >>> from sklearn.datasets import make_moons
    >>> from dask_twelm import LRTELMClassifier, plot
    >>> X, y = make_moons(100, noise=0.2, random_state=0)
    >>> model = LRTELMClassifier(20).fit(X, y)
    >>> plot.PlanesDisplay.from_estimator(model, X, y, grid_resolution=50).margins.shape
    (2, 50, 50)
    """

    xx: np.ndarray
    yy: np.ndarray
    margins: np.ndarray
    predicted: np.ndarray
    classes: np.ndarray
    points: np.ndarray
    codes: np.ndarray

    @classmethod
    def from_estimator(
        cls,
        model: BaseEstimator,
        X: Input,
        y: Input = None,
        *,
        grid_resolution: int = 200,
        ax: Axes | None = None,
    ) -> Self:
        """Of many rows, some are drawn. Those whose y is no class are grey."""
        check_is_fitted(model)
        if not hasattr(model, "classes_"):
            raise ValueError(f"Planes are drawn for classifiers, not {type(model).__name__}.")
        if model.n_features_in_ != 2:
            raise ValueError(f"Planes are drawn for 2 features, not {model.n_features_in_}.")
        X, y = paired(X, y=y)
        X = X if hasattr(X, "shape") else np.asarray(X)
        every = some_rows(X.shape[0])
        points = np.asarray(X[every], float)
        labels = [None] * len(points) if y is None else np.asarray(y[every]).tolist()
        low, high = np.nanmin(points, axis=0), np.nanmax(points, axis=0)
        axes = np.linspace(low - 0.1 * (high - low), high + 0.1 * (high - low), grid_resolution)
        xx, yy = np.meshgrid(*axes.T)
        grid = np.c_[xx.ravel(), yy.ravel()]
        margins = (model.coef_ @ model.hidden_layer_.transform(grid).T).reshape(-1, *xx.shape)
        place = {label: k for k, label in enumerate(model.classes_.tolist())}
        predicted = np.reshape([place[label] for label in model.predict(grid).tolist()], xx.shape)
        codes = np.array([place.get(label, -1) for label in labels])
        return cls(xx, yy, margins, predicted, model.classes_, points, codes).plot(ax)

    def _draw(self, ax: Axes) -> None:
        colors, grid = [f"C{k}" for k in range(len(self.classes))], (self.xx, self.yy)
        ax.contourf(
            *grid, self.predicted, np.arange(len(colors) + 1) - 0.5, colors=colors, alpha=0.15
        )
        for margins, color in zip(self.margins[::-1], colors[::-1], strict=False):
            ax.contour(*grid, margins, [0], colors=color)
        unknown = self.points[self.codes < 0]
        ax.scatter(unknown[:, 0], unknown[:, 1], s=6, color="grey")
        for k, label in enumerate(self.classes):
            own = self.points[self.codes == k].T
            ax.scatter(own[0], own[1], s=24, color=colors[k], edgecolor="white", label=str(label))
        ax.legend()


@dataclass
class PredictionsDisplay(_Display):
    """True values against predicted ones, with each row's interval where the model has them.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from dask_twelm import LRTELMRegressor, plot
    >>> X, y = load_diabetes(return_X_y=True)
    >>> model = LRTELMRegressor(20, random_state=0).fit(X[:300], y[:300])
    >>> plot.PredictionsDisplay.from_estimator(model, X[300:], y[300:]).bounds.shape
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
        """Of many rows, some are drawn. `output` picks a column of a 2-D y."""
        X, y = paired(X, y=y)
        columns: list = [as_targets(y), model.predict(X)]
        if hasattr(model, "predict_interval"):
            columns.append(model.predict_interval(X, coverage))
        columns = [c.compute_chunk_sizes() if np.isnan(c.shape[0]) else c for c in columns]
        if len(columns[0]) != len(columns[1]):
            raise ValueError(f"X has {len(columns[1])} rows but y has {len(columns[0])}.")
        if columns[1].ndim == 2:
            columns = [column[:, output] for column in columns]
        true, *rest = dask.compute(*(column[some_rows(len(column))] for column in columns))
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
