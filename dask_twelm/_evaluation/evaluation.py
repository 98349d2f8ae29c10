"""`evaluate`: every metric of a fitted model, from one pass."""

from __future__ import annotations

from .._estimators.base import Model
from .._estimators.classifier import Classifier
from .._estimators.regressor import Regressor
from .._types import Input, Metrics
from .arguments import require_model
from .classification import constant_metrics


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
    require_model(model, Model, "evaluate")
    with model._rows_to_score(X, y, sample_weight) as rows:
        if isinstance(model, Classifier):
            return model._examiner().metrics(rows)
        return model._errors(rows).metrics()


def evaluate_beside_constant(
    model: Classifier | Regressor, X: Input, y: Input
) -> tuple[Metrics, Metrics]:
    """The model's metrics, and those of the classes' shares or of the mean target."""
    if isinstance(model, Classifier):
        metrics = evaluate(model, X, y)
        return metrics, constant_metrics(metrics)
    with model._rows_to_score(X, y, None) as rows:
        errors = model._errors(rows)
        # The R² of the mean is zero by definition, and rounding should not show.
        return errors.metrics(), errors.of_the_mean(rows).metrics() | {"r2": 0.0}
