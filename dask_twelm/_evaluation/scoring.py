"""`labeled_scorer`: scikit-learn's searches on a y that marks unlabelled rows."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from sklearn.base import BaseEstimator, is_classifier
from sklearn.metrics import check_scoring
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing  # Public, despite its name.

from .._core.identity import Matcher
from .._core.labels import as_classes, require_a_class
from .._tables.containers import as_targets, as_vector, check_amounts
from .._tables.pairing import paired
from .._types import Input
from .arguments import unlabeled_markers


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
