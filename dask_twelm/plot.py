"""Pictures of a model, its metrics and its explanations. They need the extra `plot`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import dask
import numpy as np
import pandas as pd
from sklearn import preprocessing
from sklearn.base import BaseEstimator
from sklearn.calibration import CalibrationDisplay
from sklearn.metrics import ConfusionMatrixDisplay, PrecisionRecallDisplay, RocCurveDisplay
from sklearn.utils.validation import check_is_fitted

from ._evaluation.evaluation import require_count
from ._tables.containers import as_targets
from ._tables.lazy import paired
from ._types import Input, Label, Metrics

try:
    import matplotlib.pyplot as plt
    from matplotlib.axes import Axes
except ImportError:
    raise ImportError("Plots need matplotlib: pip install matplotlib") from None

__all__ = [
    "ConvergenceDisplay",
    "ImportancesDisplay",
    "PlanesDisplay",
    "PredictionsDisplay",
    "ValidationCurveDisplay",
    "plot_calibration",
    "plot_confusion",
    "plot_explanation",
    "plot_explanations",
    "plot_precision_recall",
    "plot_roc",
]

_MOST_DOTS = 2_000
# Beyond this, colours repeat and the numbers in a matrix's cells overlap.
_MOST_LEGIBLE = 10


def plot_roc(
    metrics: Metrics, *, pos_label: Label = None, name: str | None = None, ax: Axes | None = None
) -> RocCurveDisplay:
    """Draw the ROC curve from what `evaluate` returned.

    Parameters
    ----------
    metrics : dict
    pos_label : label, optional
        With more than two classes, the one to draw against the rest. By default up to ten are all
        drawn, and the last one's display is returned.
    name : str, optional
        Names the model in the legend.
    ax : matplotlib Axes, optional

    Examples
    --------
    >>> from sklearn.datasets import load_breast_cancer
    >>> from dask_twelm import LRTELMClassifier, evaluate, plot
    >>> X, y = load_breast_cancer(return_X_y=True)
    >>> model = LRTELMClassifier(20, random_state=0).fit(X[::2], y[::2])
    >>> plot.plot_roc(evaluate(model, X[1::2], y[1::2])).roc_auc > 0.95
    True
    """
    curves, ax = _curves(metrics, pos_label, name), _axes(ax)
    for legend, positive, curve in curves:
        rates = {"fpr": curve["false_positive_rate"], "tpr": curve["recall"]}
        display = RocCurveDisplay(**rates, roc_auc=curve["roc_auc"], pos_label=positive)
        display.plot(ax, name=legend)
    return display


def plot_precision_recall(
    metrics: Metrics, *, pos_label: Label = None, name: str | None = None, ax: Axes | None = None
) -> PrecisionRecallDisplay:
    """Draw precision against recall from what `evaluate` returned; see `plot_roc`.

    Examples
    --------
    >>> from sklearn.datasets import load_breast_cancer
    >>> from dask_twelm import LRTELMClassifier, evaluate, plot
    >>> X, y = load_breast_cancer(return_X_y=True)
    >>> model = LRTELMClassifier(20, random_state=0).fit(X[::2], y[::2])
    >>> plot.plot_precision_recall(evaluate(model, X[1::2], y[1::2])).average_precision > 0.95
    True
    """
    curves, ax = _curves(metrics, pos_label, name), _axes(ax)
    for legend, positive, curve in curves:
        # scikit-learn draws its steps from full recall down.
        points, area = (curve["precision"][::-1], curve["recall"][::-1]), curve["average_precision"]
        display = PrecisionRecallDisplay(*points, average_precision=area, pos_label=positive)
        display.plot(ax, name=legend)
    return display


def plot_calibration(
    metrics: Metrics, *, pos_label: Label = None, name: str | None = None, ax: Axes | None = None
) -> CalibrationDisplay:
    """Draw how often a class is right against its probability, in ten bins; see `plot_roc`.

    Examples
    --------
    >>> from sklearn.datasets import load_breast_cancer
    >>> from dask_twelm import LRTELMClassifier, evaluate, plot
    >>> X, y = load_breast_cancer(return_X_y=True)
    >>> model = LRTELMClassifier(20, random_state=0).fit(X[::2], y[::2])
    >>> display = plot.plot_calibration(evaluate(model, X[1::2], y[1::2]))
    >>> bool(display.prob_true[0] < 0.1 and display.prob_true[-1] > 0.9)
    True
    """
    curves = _curves(metrics, pos_label, name)
    if "log_loss" not in metrics:
        raise ValueError("This model has no probabilities. Use plot_roc, or an LRTELM classifier.")
    ax = _axes(ax)
    for legend, positive, curve in curves:
        points = curve["prob_true"], curve["prob_pred"]
        display = CalibrationDisplay(*points, y_prob=None, pos_label=positive)
        display.plot(ax=ax, name=legend)
    return display


def plot_confusion(
    metrics: Metrics, *, normalize: bool = False, ax: Axes | None = None
) -> ConfusionMatrixDisplay:
    """Draw the confusion matrix from what `evaluate` returned.

    With `normalize`, each cell is a share of the rows of its true class.

    Examples
    --------
    >>> from sklearn.datasets import load_breast_cancer
    >>> from dask_twelm import LRTELMClassifier, evaluate, plot
    >>> X, y = load_breast_cancer(return_X_y=True)
    >>> model = LRTELMClassifier(20, random_state=0).fit(X[::2], y[::2])
    >>> int(plot.plot_confusion(evaluate(model, X[1::2], y[1::2])).confusion_matrix.sum())
    284
    """
    _require_classes(metrics)
    matrix, labels = metrics["confusion_matrix"], metrics["curves"]["labels"]
    matrix = preprocessing.normalize(matrix, "l1") if normalize else matrix
    few = len(labels) <= _MOST_LEGIBLE
    return ConfusionMatrixDisplay(matrix, display_labels=list(map(_plain, labels))).plot(
        ax=_axes(ax),
        include_values=few,
        values_format=".0f" if (matrix % 1 == 0).all() else ".2f",
        xticks_rotation="horizontal" if few else "vertical",
    )


def _curves(
    metrics: Metrics, pos_label: Label, name: str | None
) -> list[tuple[str | None, str | None, Metrics]]:
    """For each curve to draw: its name in the legend, its class for the axes, and its points."""
    _require_classes(metrics)
    curves = metrics["curves"]["by_class"]
    if not curves:
        raise ValueError("A curve needs rows of two classes. Evaluate on more rows.")
    if pos_label is not None:
        if pos_label not in curves:
            raise ValueError(f"pos_label={pos_label!r} has no curve. Pass one of {list(curves)}.")
        curves = {pos_label: curves[pos_label]}
    if len(curves) > _MOST_LEGIBLE:
        raise ValueError(f"{len(curves)} classes are too many to draw. Choose one with pos_label.")
    if len(curves) == 1:
        return [(name, _plain(label), curve) for label, curve in curves.items()]
    prefix = f"{name}: " if name else ""
    return [(prefix + _plain(label), None, curve) for label, curve in curves.items()]


def _require_classes(metrics: Metrics) -> None:
    if not isinstance(metrics, Mapping):
        raise TypeError(f"Pass what evaluate(model, X, y) returns, not a {type(metrics).__name__}.")
    if "curves" not in metrics:
        raise ValueError("This plot is for classes. Pass what evaluate returns for a classifier.")


def _plain(label: Label) -> str:
    """matplotlib would read the text between two dollar signs as a formula."""
    return str(label).replace("$", r"\$")


def plot_explanation(
    values: pd.Series, row: Input = None, *, max_features: int = 10, ax: Axes | None = None
) -> Axes:
    """Draw one row of what `explain` returned, as steps from the baseline to the answer.

    The values of `row`, the row that was explained, are written beside the columns' names.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from dask_twelm import LRTELMRegressor, explain, plot
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
    >>> values = explain(LRTELMRegressor(20, random_state=0).fit(X, y), X[:1])
    >>> len(plot.plot_explanation(values.iloc[0], X.iloc[0], max_features=4).patches)
    5
    """
    frame = _checked(values.to_frame().T if isinstance(values, pd.Series) else values)
    if len(frame) != 1:
        raise ValueError("Pass one row, such as values.iloc[0], or use plot_explanations.")
    shares, baseline = frame.iloc[0, :-1], frame.iloc[0, -1]
    names = _largest(frame, max_features)
    steps, labels = shares[names].tolist(), list(names)
    if row is not None:
        cells = _like(row.to_frame().T if isinstance(row, pd.Series) else row, frame).iloc[0]
        labels = [f"{name} = {_shown(cells[name])}" for name in names]
    if rest := len(shares) - len(names):
        steps, labels = [*steps, shares.drop(names).sum()], [*labels, f"{rest} more"]
    ends, ax = baseline + np.cumsum(steps[::-1])[::-1], _with_rows(ax, labels)
    colors = ["C3" if step > 0 else "C0" for step in steps]
    bars = ax.barh(range(len(steps)), steps, left=ends - steps, color=colors)
    ax.bar_label(bars, [f"{step:+.3g}" for step in steps], padding=2)
    ax.axvline(baseline, color="grey", linestyle=":")
    ax.use_sticky_edges = False
    ax.set(xlabel=f"from the baseline, {baseline:.4g}, to {ends[0]:.4g}", xmargin=0.2)
    return ax


def plot_explanations(
    values: pd.DataFrame, X: Input = None, *, max_features: int = 10, ax: Axes | None = None
) -> Axes:
    """Draw what `explain` returned: a dot for each row, in the columns that matter most.

    With `X`, the rows that were explained, a number's dot is blue if it is low and red if high.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from dask_twelm import LRTELMRegressor, explain, plot
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
    >>> values = explain(LRTELMRegressor(20, random_state=0).fit(X, y), X[:30])
    >>> len(plot.plot_explanations(values, X[:30], max_features=4).collections)
    4
    """
    names = _largest(_checked(values), max_features)
    cells, ax = None if X is None else _like(X, values), _with_rows(ax, names)
    rng, some = np.random.default_rng(0), _some(len(values))
    for place, name in enumerate(names):
        shares = values[name].to_numpy()[some]
        ranks = np.full(len(shares), np.nan)
        if cells is not None and cells[name].dtype.kind in "biufM":
            ranks = cells[name].rank(pct=True).to_numpy(float, na_value=np.nan)[some]
        colors = plt.colormaps["coolwarm"].with_extremes(bad="grey")(ranks)
        ax.scatter(shares, place + rng.uniform(-0.3, 0.3, len(shares)), 10, colors)
    ax.axvline(0, color="grey", linestyle=":")
    ax.set(xlabel="share in the answer" + " (red: a high value, blue: a low one)" * (X is not None))
    return ax


def _checked(values: pd.DataFrame) -> pd.DataFrame:
    if not (isinstance(values, pd.DataFrame) and str(values.columns[-1]).startswith("baseline")):
        raise TypeError("Pass what explain returns, after compute() if it is lazy.")
    return values


def _largest(values: pd.DataFrame, count: int) -> list[str]:
    require_count(count, "max_features")
    return values.iloc[:, :-1].abs().mean().nlargest(count).index.tolist()


def _like(X: Input, values: pd.DataFrame) -> pd.DataFrame:
    """The explained rows, under the names that their `values` have."""
    names = values.columns[:-1]
    if not (isinstance(X, pd.DataFrame) and names.isin(X.columns).all()):
        X = pd.DataFrame(np.atleast_2d(X), columns=names).infer_objects()
    if len(X) != len(values):
        raise ValueError(f"Pass the {len(values)} rows that were explained, not {len(X)}.")
    return X


def _shown(cell: object) -> str:
    return f"{cell:.6g}" if isinstance(cell, float | np.floating) else f"{cell!s:.30}"


def _with_rows(ax: Axes | None, labels: list[str]) -> Axes:
    ax = _axes(ax)
    ax.set_yticks(range(len(labels)), labels, parse_math=False)
    ax.set(ylim=(len(labels) - 0.5, -0.5))
    return ax


class _Display:
    """After `plot`, `ax_` and `figure_` are where it drew."""

    def plot(self, ax: Axes | None = None) -> Self:
        """Draw on `ax`, or on a new figure."""
        self.ax_ = ax = _axes(ax)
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
        _with_rows(ax, self.names).barh(range(len(self.names)), self.importances)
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
        every = _some(X.shape[0])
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
        true, *rest = dask.compute(*(column[_some(len(column))] for column in columns))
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


def _axes(ax: Axes | None) -> Axes:
    return plt.subplots(layout="constrained")[1] if ax is None else ax


def _some(n_rows: int) -> slice:
    return slice(None, None, n_rows // _MOST_DOTS + 1)
