"""`evaluate`, `choose_threshold` and `labeled_scorer`, and the checks that this package shares."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from numbers import Integral, Real

import numpy as np
from sklearn.base import BaseEstimator, is_classifier
from sklearn.metrics import check_scoring
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing  # Public, despite its name.
from sklearn.utils.validation import check_is_fitted

from .._core.block import Block, dense, spans
from .._core.labels import Matcher, as_classes, require_a_class
from .._estimators.base import Model
from .._estimators.classifier import Classifier
from .._estimators.regressor import Regressor
from .._fit.novelty import Novelty
from .._fit.profile import ODDITIES, Profile
from .._fit.reading import matched
from .._fit.spec import TrainingSet
from .._layers.hidden import tile_rows
from .._metrics import class_sums, constant_metrics, error_metrics, error_sums
from .._passes.rows import add
from .._tables.containers import as_targets, as_vector, check_amounts
from .._tables.encoding import Encoding
from .._tables.lazy import paired
from .._types import Input, Label, Matrix, Metrics

# A share has drifted if it moved by this much, and by so many standard errors.
_LEAST_SHIFT, _STANDARD_ERRORS = 0.02, 4


def evaluate(
    model: Classifier | Regressor, X: Input, y: Input, *, sample_weight: Input = None
) -> Metrics:
    """The metrics of a fitted classifier or regressor, from one pass in bounded memory.

    Each means what scikit-learn's function of that name does. Rows are skipped if their y is NaN,
    None or in the model's `unlabeled_`, or if `missing="skip"` leaves them out.

    Parameters
    ----------
    model : a fitted estimator of this library
    X : array-like or table of shape (n_rows, n_features), in memory or lazy
    y : array-like of shape (n_rows,), or (n_rows, n_outputs) for a regressor
    sample_weight : array-like of shape (n_rows,), optional

    Returns
    -------
    dict
        For a regressor `r2`, `rmse` and `mae`, each the mean over the outputs. For a classifier:

        - `accuracy`, `balanced_accuracy`, and `log_loss` if it has probabilities;
        - `roc_auc` and `average_precision`, of `predict_proba` or else `decision_function`. With
          two classes the second is positive. With more, they are the mean of each class in y
          against the rest. They come from histograms, and are NaN if y has a single class;
        - `confusion_matrix`, with true labels as rows and predictions as columns;
        - `curves`, which `dask_twelm.plot` draws: the matrix's `labels`, and `by_class`, the
          points of each class's curves.

        Both have `drift`, unless the model is from an earlier release or from sparse rows:

        - `columns`: those that have clearly more or fewer `gaps`, or more `unknown_levels` or
          values `out_of_range`, than in the fit. Each such share is given `now` and `at_fit`;
        - `far`: the share of rows that are far from all training rows, which is a few percent at
          most without drift. It is None if the fit had too few rows to tell.

    Examples
    --------
    >>> from sklearn.datasets import load_breast_cancer
    >>> from dask_twelm import LRTELMClassifier, evaluate
    >>> X, y = load_breast_cancer(return_X_y=True)
    >>> model = LRTELMClassifier(50, random_state=0).fit(X[::2], y[::2])
    >>> metrics = evaluate(model, X[1::2], y[1::2])
    >>> metrics["roc_auc"] > 0.95
    True
    >>> metrics["confusion_matrix"].sum(axis=1)
    array([110., 174.])
    """
    return _evaluated(model, X, y, sample_weight)[0]


def evaluate_beside_constant(
    model: Classifier | Regressor, X: Input, y: Input
) -> tuple[Metrics, Metrics]:
    """The model's metrics, and those of the classes' shares or of the mean target."""
    metrics, sums = _evaluated(model, X, y, None)
    if isinstance(model, Classifier):
        return metrics, constant_metrics(metrics)
    with model._rows_to_score(X, y, None) as rows:
        errors = rows.reduce("score", error_sums, partial(_constant, sums[2].mean))
    # The R² of the mean is zero by definition, and rounding should not show.
    return metrics, error_metrics(errors) | {"r2": 0.0}


def _constant(values: np.ndarray, X: Matrix) -> np.ndarray:
    return np.tile(values, (X.shape[0], 1))


def _evaluated(
    model: Classifier | Regressor, X: Input, y: Input, sample_weight: Input
) -> tuple[Metrics, tuple]:
    """The metrics, and the sums that they come from. Drift is counted in the same pass."""
    require_model(model, Model, "evaluate")
    layer, profile = model.hidden_layer_, vars(model._planes).get("profile_")
    novelty = vars(model).get("novelty_")
    given = matched(model._of_pixels(TrainingSet(X, y, sample_weight)))
    with model._unencoded_rows(model._table(given.X, sized=True), given) as rows:
        watched = partial(rows.reduce, "score", _watched, layer.encoding, profile, novelty)
        if isinstance(model, Classifier):
            counts, sums = watched(class_sums, examiner := model._examiner())
            metrics = examiner.metrics(sums)
        else:
            counts, sums = watched(error_sums, model._predictor())
            metrics = error_metrics(sums)
    if profile is not None:
        n_rows, odd, far = counts
        columns = _drifted(profile, n_rows, odd, layer.feature_names)
        metrics["drift"] = {"columns": columns, "far": float(far / n_rows) if novelty else None}
    return metrics, sums


def _watched(
    raw: Block,
    encoding: Encoding | None,
    profile: Profile | None,
    novelty: Novelty | None,
    kernel: Callable,
    judge: object,
) -> tuple:
    """How many rows there are, are odd and are far; and what `kernel` makes of them, encoded."""
    block, counts = encoding.new_block(raw) if encoding else raw, None
    if profile is not None:
        for span in spans(len(raw), tile_rows(raw.X.shape[1])):
            far = (novelty.distances(block.X[span]) > novelty.knots[1]).sum() if novelty else 0
            odd = profile.oddities(dense(raw.X[span]), encoding)
            counts = add(counts, (span.stop - span.start, odd, far))
    return counts, kernel(block, judge)


def _drifted(profile: Profile, n_rows: int, odd: np.ndarray, names: np.ndarray | None) -> dict:
    """The columns whose shares of oddities have changed, the largest change first."""
    now, usual = odd / n_rows, profile.usual
    pooled = (odd + usual * profile.n_rows) / (n_rows + profile.n_rows)
    error = np.sqrt(pooled * (1 - pooled) * (1 / n_rows + 1 / profile.n_rows))
    # Gaps that were filled in mislead a model too; levels that it knows do not.
    shift = np.where(np.array(ODDITIES)[:, None] == "gaps", abs(now - usual), now - usual)
    drifted = np.argwhere(shift > np.maximum(_LEAST_SHIFT, _STANDARD_ERRORS * error))
    columns: dict[str | int, Metrics] = {}
    for kind, column in sorted(drifted.tolist(), key=lambda at: -shift[*at]):
        found = columns.setdefault(column if names is None else names[column], {})
        shares = {"now": float(now[kind, column]), "at_fit": float(usual[kind, column])}
        found[ODDITIES[kind]] = shares
    return columns


def choose_threshold(
    metrics: Metrics,
    *,
    recall: float | None = None,
    precision: float | None = None,
    cost: float | None = None,
) -> float:
    """A `threshold` for a model of two classes, from what `evaluate` returned for held-out rows.

    Give at most one aim. Without any, the threshold is the one with the best F1.

    Parameters
    ----------
    metrics : dict
    recall : float, optional
        Find at least this share of the second class, with the fewest false alarms.
    precision : float, optional
        Find the most, while at least this share of the alarms is right.
    cost : float, optional
        Make the errors cheapest, if a miss costs as much as so many false alarms.

    Examples
    --------
    >>> from sklearn.datasets import load_breast_cancer
    >>> from dask_twelm import LRTELMClassifier, choose_threshold, evaluate
    >>> X, y = load_breast_cancer(return_X_y=True)
    >>> model = LRTELMClassifier(20, random_state=0).fit(X[::2], y[::2])
    >>> model.threshold = choose_threshold(evaluate(model, X[1::2], y[1::2]), recall=1.0)
    >>> evaluate(model, X[1::2], y[1::2])["confusion_matrix"][1]
    array([  0., 174.])
    """
    aims = {"recall": (recall, 1), "precision": (precision, 1), "cost": (cost, np.inf)}
    if sum(value is not None for value, _ in aims.values()) > 1:
        raise ValueError("Give one of recall, precision and cost, not several.")
    for name, (value, most) in aims.items():
        if value is not None and not (isinstance(value, Real) and 0 < float(value) <= most):
            raise ValueError(f"{name} must be above 0 and at most {most}, not {value!r}.")
    is_binary = isinstance(metrics, dict) and "log_loss" in metrics
    if not (is_binary and len(metrics["curves"]["by_class"]) == 1):
        raise ValueError(
            "Pass what evaluate returns for a model with probabilities of two classes, "
            "on rows of both."
        )
    ((label, curve),) = metrics["curves"]["by_class"].items()
    found, right = curve["recall"], curve["precision"]
    if recall is not None:
        at = np.argmax(found >= recall)
    elif precision is not None:
        if not (at := np.argmax(found * (right >= precision))):
            raise ValueError(f"precision is at most {right[1:].max():.3g} here. Ask for less.")
    elif cost is not None:
        totals = metrics["confusion_matrix"].sum(axis=1)
        own = totals[metrics["curves"]["labels"].index(label)]
        at = np.argmax(cost * own * found - (totals.sum() - own) * curve["false_positive_rate"])
    else:
        at = np.argmax(found * right / np.fmax(found + right, np.finfo(float).tiny))
    # A curve's threshold is one row's probability, which rounding must not put below it.
    return float(min(curve["thresholds"][at] * (1 - 1e-9), 1))


def labeled_scorer(scoring: str | Callable[..., float]) -> Callable[..., float]:
    """A scikit-learn scorer that skips unlabelled rows, where `scoring` counts them as errors.

    Use it in `GridSearchCV` or `cross_val_score`. A row is unlabelled if its y is NaN or None, or
    for a classifier the marker `unlabeled`, or -1 unless that is a class.

    Parameters
    ----------
    scoring : str or callable
        The name of a scorer, such as "f1_macro", or a function of (estimator, X, y).

    Examples
    --------
    >>> from sklearn.datasets import make_blobs
    >>> from dask_twelm import LapLRTELMClassifier, labeled_scorer
    >>> X, y = make_blobs(200, centers=[[0, 0], [9, 9]], random_state=0)
    >>> y[20:] = -1
    >>> model = LapLRTELMClassifier(30, unlabeled=-1, random_state=0).fit(X, y)
    >>> labeled_scorer("accuracy")(model, X, y)
    1.0
    """
    if not (isinstance(scoring, str) or callable(scoring)):
        raise TypeError(
            f"scoring must be the name of a scorer or a callable, not {scoring!r}. For several "
            "metrics, give each its own labeled_scorer."
        )
    return _LabeledScorer(check_scoring(scoring=scoring))


@dataclass(frozen=True)
class _LabeledScorer:
    scorer: Callable[..., float]

    def __call__(
        self, estimator: BaseEstimator, X: Input, y: Input, sample_weight: Input = None
    ) -> float:
        X, y, sample_weight = paired(X, y=y, sample_weight=sample_weight)
        if is_classifier(estimator):
            classes, markers = estimator.classes_, unlabeled_markers(_innermost(estimator))
            labeled, y = as_classes(
                np.asarray(as_vector(y, "y")), Matcher(classes.tolist()), markers
            )
            # None among numbers made the array one of objects, which metrics refuse.
            rows, y = np.flatnonzero(labeled), np.array(y.tolist())
            if len(rows):
                require_a_class(set(y.tolist()), classes)
        else:
            check_amounts(y := as_targets(y))
            y = np.asarray(y, float)
            rows = np.flatnonzero(~np.isnan(y.reshape(len(y), -1)).any(axis=1))
            y = y[rows]
        if not len(rows):
            raise ValueError(
                "There is no labelled row to score. Use fewer folds, or stratify them by y."
            )
        more = {} if sample_weight is None else {"sample_weight": np.asarray(sample_weight)[rows]}
        return self.scorer(estimator, _safe_indexing(X, rows), y, **more)


def _innermost(estimator: BaseEstimator) -> BaseEstimator:
    """The classifier inside pipelines and searches, which knows the marker."""
    if isinstance(estimator, Pipeline):
        return _innermost(estimator[-1])
    inner = getattr(estimator, "best_estimator_", None)
    return estimator if inner is None else _innermost(inner)


def require_model(model: BaseEstimator, kind: type, function: str) -> None:
    if not isinstance(model, kind):
        raise TypeError(
            f"{function} needs a {kind.__name__.lower()} of dask_twelm, not "
            f"{type(model).__name__}. Of a pipeline or a search, pass the fitted estimator inside."
        )
    check_is_fitted(model)


def require_count(n: int, name: str = "n") -> None:
    if not isinstance(n, Integral) or isinstance(n, bool) or n < 1:
        raise ValueError(f"{name} must be a whole number, at least 1, not {n!r}.")


def unlabeled_markers(classifier: BaseEstimator) -> set[Label]:
    """What marks a row without a label: the model's own marker, None or NaN, and -1.

    A supervised model has no marker, but is fitted to the labelled rows of the same y.
    """
    return {None, -1, "-1", *getattr(classifier, "unlabeled_", ())} - set(classifier.classes_)
