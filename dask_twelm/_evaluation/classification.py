"""A classifier's metrics on the labelled rows, from one pass."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import TypeAlias

import numpy as np
from scipy.special import softmax, xlogy

from .._core.block import Block, spans
from .._core.identity import Matcher
from .._core.labels import as_classes, encode, factorize, require_a_class
from .._fit.model import Scorer
from .._passes.merging import add
from .._passes.rows import Rows
from .._types import Label, Metrics
from .curves import OneAgainstRest

Confusion: TypeAlias = dict[Label, np.ndarray]
"""For each label in y, the weight of its rows that each class is predicted for.

For the accuracy alone there are two weights: of the rows predicted wrongly, and rightly."""

Sums: TypeAlias = tuple[Confusion, float, list[OneAgainstRest]]
"""The confusion, the sum of the log losses, and the scores of each class that gets a curve."""

_TILE_SCORES = 2**21
_MOST_UNKNOWN_LABELS = 4_000
# The bins of all classes together, and the bounds on those of one.
_BINS, _FEWEST_BINS, _MOST_BINS = 2**20, 2**11, 2**16
# scikit-learn's log loss clips probabilities by this much.
_EPSILON = float(np.finfo(float).eps)


@dataclass(frozen=True)
class Examiner:
    """Compares a model's answers with the labels, in the rows that are not `unlabeled`.

    `factor` turns scores into probabilities, and is None for a model that has none.
    """

    scorer: Scorer
    classes: np.ndarray
    unlabeled: Collection[Label]
    factor: float | None

    def accuracy(self, rows: Rows) -> float:
        wrong, right = np.sum(list(self._sums(rows, with_curves=False)[0].values()), axis=0)
        return float(right / (wrong + right))

    def metrics(self, rows: Rows) -> Metrics:
        confusion, loss, rankings = self._sums(rows, with_curves=True)
        labels, matrix = self._matrix(confusion)
        totals = matrix.sum(axis=1)
        ranked = zip(self.classes[self._ranked].tolist(), rankings, strict=True)
        curves = {label: ranking.curve() for label, ranking in ranked if ranking.has_both_sides}
        return {
            "accuracy": float(matrix.trace() / matrix.sum()),
            "balanced_accuracy": float(np.mean(matrix.diagonal()[totals > 0] / totals[totals > 0])),
            **({} if self.factor is None else {"log_loss": float(loss / matrix.sum())}),
            **{
                area: float(np.mean([curve[area] for curve in curves.values()] or np.nan))
                for area in ("roc_auc", "average_precision")
            },
            "confusion_matrix": matrix,
            "curves": {"labels": labels, "by_class": curves},
        }

    def __sizeof__(self) -> int:
        return self.scorer.__sizeof__()

    @property
    def _ranked(self) -> list[int]:
        """The classes that get curves. Of two, the second is the positive one."""
        return [1] if len(self.classes) == 2 else list(range(len(self.classes)))

    def _sums(self, rows: Rows, with_curves: bool) -> Sums:
        merged = partial(_merged, len(self.classes))
        sums = rows.reduce("score", _block_sums, self, with_curves, combine=merged)
        if sums is None:
            raise ValueError("There is no labelled row to score. Pass rows with labels.")
        require_a_class(sums[0], self.classes)
        return sums

    def _matrix(self, confusion: Confusion) -> tuple[list[Label], np.ndarray]:
        """The classes and any further labels of y in order, and the confusion matrix for them."""
        classes = self.classes.tolist()
        labels = sorted({*classes, *confusion}, key=lambda label: (isinstance(label, str), label))
        place = {label: k for k, label in enumerate(labels)}
        matrix, columns = np.zeros((len(labels), len(labels))), [place[c] for c in classes]
        for label, predicted in confusion.items():
            matrix[place[label], columns] = predicted
        return labels, matrix

    def _tile_sums(self, tile: Block, with_curves: bool) -> Sums:
        scores, n_classes = self.scorer.scores(tile.X), len(self.classes)
        labels, label_of = factorize(tile.y)
        truth = encode(tile.y, {label: k for k, label in enumerate(self.classes.tolist())})
        predicted = scores.argmax(axis=1)
        columns, width = (predicted, n_classes) if with_curves else (predicted == truth, 2)
        _require_few(labels, n_classes)
        counts = np.bincount(label_of * width + columns, tile.weight, len(labels) * width)
        confusion = dict(zip(labels, counts.reshape(-1, width), strict=True))
        if not with_curves:
            return confusion, 0.0, []
        if self.factor is None:
            loss, rank = 0.0, OneAgainstRest.of_scores
            scores = scores - scores[:, :1] if n_classes == 2 else scores
        else:
            scores, rank = softmax(self.factor * scores, axis=1), OneAgainstRest.of_probabilities
            own = np.where(truth >= 0, scores[np.arange(len(tile)), truth], 0)
            loss = -tile.weight @ np.log(own.clip(_EPSILON, 1 - _EPSILON))
        n_bins = min(max(_BINS // len(self._ranked), _FEWEST_BINS), _MOST_BINS)
        rankings = [rank(scores[:, k], truth == k, tile.weight, n_bins) for k in self._ranked]
        return confusion, loss, rankings


def score_tiles(block: Block, n_classes: int) -> Iterator[Block]:
    """Pieces whose scores stay small, however many classes there are."""
    return map(block.take, spans(len(block), _TILE_SCORES // n_classes))


def constant_metrics(metrics: Metrics) -> dict[str, float]:
    """What the shares of the labels would score on the same rows, given as every row's answer."""
    totals = metrics["confusion_matrix"].sum(axis=1)
    shares = dict(zip(metrics["curves"]["labels"], totals / totals.sum(), strict=True))
    ranked = [shares[label] for label in metrics["curves"]["by_class"]]
    found = {
        "accuracy": max(shares.values()),
        "balanced_accuracy": 1 / np.count_nonzero(totals),
        "log_loss": abs(sum(xlogy(share, share) for share in shares.values())),
        "roc_auc": 0.5 if ranked else np.nan,
        "average_precision": np.mean(ranked or np.nan),
    }
    return {name: float(value) for name, value in found.items() if name in metrics}


def _block_sums(block: Block, examiner: Examiner, with_curves: bool) -> Sums | None:
    labeled, y = as_classes(block.y, Matcher(examiner.classes.tolist()), examiner.unlabeled)
    tiles = score_tiles(replace(block.take(labeled), y=y), len(examiner.classes))
    merged = partial(_merged, len(examiner.classes))
    return reduce(merged, (examiner._tile_sums(tile, with_curves) for tile in tiles), None)


def _merged(n_classes: int, a: Sums | None, b: Sums | None) -> Sums | None:
    if sums := add(a, b):
        _require_few(sums[0], n_classes)
    return sums


def _require_few(labels: Collection[Label], n_classes: int) -> None:
    if len(labels) > (most := n_classes + _MOST_UNKNOWN_LABELS):
        raise ValueError(
            f"y has more than {most:,} different labels. Is it an id column, or "
            "continuous? Pass class labels."
        )
