"""Apply scikit-learn's scorers to held-out rows that cannot be gathered.

A scorer that looks at predicted labels alone needs no more than the confusion matrix, so it sees
every held-out row. Any other sees the held-out rows of the bounded sample, weighted up.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeAlias

import numpy as np
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.metrics import get_scorer

from .._core.block import Block
from .._solvers.hidden_rows import Tiles
from .._solvers.objective import TEST
from .._types import Matrix

Scoring: TypeAlias = str | Callable[..., float] | None
Scores: TypeAlias = Callable[[Matrix], np.ndarray]

_MOST_COPIES = 10  # for each row, on average
_LABEL_METRICS = (
    "accuracy",
    "balanced_accuracy",
    "f1",
    "jaccard",
    "matthews_corrcoef",
    "precision",
    "recall",
)


def needs_labels_only(scoring: Scoring) -> bool:
    return scoring is None or (isinstance(scoring, str) and scoring.startswith(_LABEL_METRICS))


def confusions(block: Block, tiles: Tiles, folds: Sequence[int], planes: np.ndarray) -> np.ndarray:
    """The weight of each (true, predicted) pair among the held-out rows.

    `planes` has shape (folds, candidates, classes, n_hidden), and the result has classes in the
    place of n_hidden.
    """
    n_folds, n_candidates, n_classes, width = planes.shape
    found = np.zeros((n_folds, n_candidates * n_classes**2))
    for at, fold in enumerate(folds):
        test = block.take(block.folds[:, fold] == TEST)
        stacked = planes[at].reshape(-1, width).T.astype(tiles.center.dtype)
        for span, tile in tiles(test):
            predicted = (tile @ stacked).reshape(len(tile), n_candidates, n_classes).argmax(axis=2)
            cells = (np.arange(n_candidates) * n_classes + test.y[span, None]) * n_classes
            weight = np.repeat(test.weight[span], n_candidates)
            found[at] += np.bincount((cells + predicted).ravel(), weight, found.shape[1])
    return found.reshape(*planes.shape[:3], n_classes)


def score_confusion(scoring: Scoring, confusion: np.ndarray, classes: np.ndarray) -> float:
    """Each cell of the matrix becomes one weighted row, whose only feature is its prediction."""
    true, predicted = np.nonzero(confusion)
    model = _Fitted(classes, lambda X: np.eye(len(classes))[X])
    scorer = get_scorer(scoring or "accuracy")
    return float(scorer(model, predicted, classes[true], sample_weight=confusion[true, predicted]))


def score_sample(
    scoring: Scoring,
    test: Block,
    classes: np.ndarray,
    scores: Scores,
    inverse_temperature: Callable[[], float],
) -> float:
    """`inverse_temperature` is called only if the scorer asks for probabilities."""
    score = partial(get_scorer(scoring), _Fitted(classes, scores, inverse_temperature))
    copies = test.weight / test.weight.min()
    most = _MOST_COPIES * len(test)
    if not np.allclose(copies, copies.round()) or copies.sum() > most:
        try:
            return float(score(test.X, classes[test.y], sample_weight=test.weight))
        except TypeError as error:
            if "sample_weight" not in str(error):
                raise
        copies *= most / copies.sum()
    # A scorer that takes no weights gets rows repeated in proportion to theirs.
    counts = np.diff(copies.cumsum().round(), prepend=0).astype(int)
    test = test.take(np.repeat(np.arange(len(test)), counts))
    return float(score(test.X, classes[test.y]))


class _Fitted(ClassifierMixin, BaseEstimator):
    """As much of a fitted classifier as a scorer uses."""

    def __init__(
        self, classes_: np.ndarray, scores: Scores, inverse_temperature: Callable[[], float] = float
    ) -> None:
        self.classes_, self.scores, self.inverse_temperature = classes_, scores, inverse_temperature

    def predict(self, X: Matrix) -> np.ndarray:
        return self.classes_[self.scores(X).argmax(axis=1)]

    def decision_function(self, X: Matrix) -> np.ndarray:
        scores = self.scores(X)
        return scores[:, 1] - scores[:, 0] if len(self.classes_) == 2 else scores

    def predict_proba(self, X: Matrix) -> np.ndarray:
        return softmax(self.inverse_temperature() * self.scores(X), axis=1)
