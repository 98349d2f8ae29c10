"""Checks of the arguments that the functions of this package share."""

from __future__ import annotations

from numbers import Integral

from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from .._types import Label


def require_model(model: BaseEstimator, kind: type, function: str) -> None:
    if not isinstance(model, kind):
        raise TypeError(
            f"{function} needs a {kind.__name__.lower()} of dask_twelm, not "
            f"{type(model).__name__}. Of a pipeline or a search, pass the fitted estimator inside."
        )
    check_is_fitted(model)


def require_count(n: int) -> None:
    if not isinstance(n, Integral) or isinstance(n, bool) or n < 1:
        raise ValueError(f"n must be a whole number of rows, at least 1, not {n!r}.")


def unlabeled_markers(classifier: BaseEstimator) -> set[Label]:
    """What marks a row without a label: the model's own marker, None or NaN, and -1.

    A supervised model has no marker, but is fitted to the labelled rows of the same y.
    """
    return {None, -1, "-1", *getattr(classifier, "unlabeled_", ())} - set(classifier.classes_)
