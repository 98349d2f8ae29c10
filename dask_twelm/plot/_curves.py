"""Pictures of what `evaluate` returns."""

from __future__ import annotations

from collections.abc import Mapping

from matplotlib.axes import Axes
from sklearn import preprocessing
from sklearn.calibration import CalibrationDisplay
from sklearn.metrics import ConfusionMatrixDisplay, PrecisionRecallDisplay, RocCurveDisplay

from .._types import Label, Metrics
from ._axes import axes_or_new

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
    curves, ax = _curves(metrics, pos_label, name), axes_or_new(ax)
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
    curves, ax = _curves(metrics, pos_label, name), axes_or_new(ax)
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
    ax = axes_or_new(ax)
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
        ax=axes_or_new(ax),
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
