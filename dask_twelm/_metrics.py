"""The metrics of `score` and `evaluate`, from sums that one pass adds up in bounded memory."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import TypeAlias

import numpy as np
from scipy.special import expit, logit, softmax, xlogy

from ._core.block import Block, Moments, spans
from ._core.labels import Matcher, as_classes, encode, factorize, require_a_class
from ._fit.model import Scorer
from ._passes.merging import add
from ._passes.rows import Rows
from ._types import Label, Matrix, Metrics

Confusion: TypeAlias = dict[Label, np.ndarray]
"""For each label in y, the weight of its rows that each class is predicted for.

For the accuracy alone there are two weights: of the rows predicted wrongly, and rightly."""

Sums: TypeAlias = tuple[Confusion, float, list["OneAgainstRest"]]
"""The confusion, the sum of the log losses, and the scores of each class that gets a curve."""

_TILE_SCORES = 2**21
_MOST_UNKNOWN_LABELS = 4_000
# The bins of all classes together, and the bounds on those of one.
_BINS, _FEWEST_BINS, _MOST_BINS = 2**20, 2**11, 2**16
_CALIBRATION_BINS = 10
_CURVE_POINTS = 1_000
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
    threshold: float | None = None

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
        if self.threshold is not None:
            predicted = by_threshold(softmax(self.factor * scores, axis=1), self.threshold)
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


def by_threshold(probabilities: np.ndarray, threshold: float | None) -> np.ndarray:
    """The position of each row's class: the second from `threshold` on, or else the likeliest."""
    if threshold is None:
        return probabilities.argmax(axis=1)
    return (probabilities[:, 1] >= threshold).astype(np.intp)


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


Predictor = Callable[[Matrix], np.ndarray]


@dataclass(frozen=True)
class Errors:
    """Each output's weighted sums of squared and of absolute errors, and the moments of y."""

    squared: np.ndarray
    absolute: np.ndarray
    y: Moments

    @classmethod
    def of(cls, rows: Rows, predict: Predictor) -> Errors:
        sums = rows.reduce("score", _error_sums, predict)
        if sums is None:
            raise ValueError("There is no row to score. Pass rows with targets and a weight.")
        return cls(*sums)

    def of_the_mean(self, rows: Rows) -> Errors:
        """The errors of the mean of y as every row's answer, from another pass."""
        return Errors.of(rows, partial(_constant, self.y.mean))

    def metrics(self) -> dict[str, float]:
        """Each is the mean over the outputs."""
        spread = self.y.variance * self.y.total
        # As in scikit-learn, a constant output scores 1 if it is met exactly, and otherwise 0.
        unexplained = np.divide(self.squared, spread, (self.squared > 0) * 1.0, where=spread > 0)
        return {
            "r2": float(1 - unexplained.mean()),
            "rmse": float(np.sqrt(self.squared / self.y.total).mean()),
            "mae": float(self.absolute.mean() / self.y.total),
        }


def _error_sums(block: Block, predict: Predictor) -> tuple[np.ndarray, np.ndarray, Moments] | None:
    block = block.take(~np.isnan(block.y).any(axis=1))
    if not len(block):
        return None
    errors = abs(predict(block.X).reshape(block.y.shape) - block.y)
    return block.weight @ errors**2, block.weight @ errors, Moments.of(block.y, block.weight)


def _constant(values: np.ndarray, X: Matrix) -> np.ndarray:
    return np.tile(values, (X.shape[0], 1))


@dataclass(frozen=True)
class OneAgainstRest:
    """A class's scores, or the log-odds of its probabilities, which spread out near 0 and 1.

    With probabilities, `calibration` has three rows of sums over each tenth of their range: the
    weight, the weight of the class's own rows, and the weighted probabilities.
    """

    histogram: Histogram
    calibration: np.ndarray | None = None

    @classmethod
    def of_scores(
        cls, scores: np.ndarray, is_own: np.ndarray, weight: np.ndarray, most_bins: int, /
    ) -> OneAgainstRest:
        return cls(Histogram.of(scores, is_own, weight, most_bins))

    @classmethod
    def of_probabilities(
        cls, probabilities: np.ndarray, is_own: np.ndarray, weight: np.ndarray, most_bins: int, /
    ) -> OneAgainstRest:
        bins = np.searchsorted(np.linspace(0, 1, _CALIBRATION_BINS + 1)[1:-1], probabilities)
        terms = weight, weight * is_own, weight * probabilities
        sums = [np.bincount(bins, term, _CALIBRATION_BINS) for term in terms]
        return cls(Histogram.of(logit(probabilities), is_own, weight, most_bins), np.array(sums))

    def __add__(self, other: OneAgainstRest) -> OneAgainstRest:
        if self.calibration is None or other.calibration is None:
            return OneAgainstRest(self.histogram + other.histogram)
        calibration = self.calibration + other.calibration
        return OneAgainstRest(self.histogram + other.histogram, calibration)

    def __sizeof__(self) -> int:
        return self.histogram.__sizeof__()

    @property
    def has_both_sides(self) -> bool:
        return bool(self.histogram.positive.any() and self.histogram.negative.any())

    def curve(self) -> Metrics:
        """The areas come from every bin; the points are thinned to what a plot can show."""
        bins = self.histogram
        wrong, right = (np.r_[0, w[::-1].cumsum()] for w in (bins.negative, bins.positive))
        fpr, recall = wrong / wrong[-1], right / right[-1]
        precision = np.r_[1, right[1:] / (right + wrong)[1:]]
        lowest = bins.lowest if self.calibration is None else expit(bins.lowest)
        # Equal steps along both curves at once. The ends are always kept.
        travelled = fpr + recall + np.r_[0, abs(np.diff(precision)).cumsum()]
        steps = np.linspace(0, travelled[-1], _CURVE_POINTS)
        kept = np.unique(np.r_[np.searchsorted(travelled, steps), len(fpr) - 1])
        curve: Metrics = {
            "roc_auc": float(np.trapezoid(recall, fpr)),
            "average_precision": float(np.diff(recall) @ precision[1:]),
            "thresholds": np.r_[np.inf, lowest[::-1]][kept],
            "false_positive_rate": fpr[kept],
            "recall": recall[kept],
            "precision": precision[kept],
        }
        if self.calibration is not None:
            weight, own, predicted = self.calibration[:, self.calibration[0] > 0]
            curve |= {"prob_true": own / weight, "prob_pred": predicted / weight}
        return curve


@dataclass(frozen=True)
class Histogram:
    """The weights of the negative and the positive rows in at most `most_bins` bins.

    Scores share a bin if they agree in all but the last `dropped_bits` of their float64, and as
    few bits are dropped as will do. So a few scores are kept exactly, many are kept to the same
    relative precision on any scale, and the order of merging makes no difference.
    """

    lowest: np.ndarray  # the lowest score in each bin, ascending
    negative: np.ndarray
    positive: np.ndarray
    most_bins: int
    dropped_bits: int = 0

    @classmethod
    def of(
        cls, scores: np.ndarray, is_positive: np.ndarray, weight: np.ndarray, most_bins: int
    ) -> Histogram:
        # Adding zero turns −0.0 into 0.0, whose bits differ.
        rows = cls(scores + 0.0, weight * ~is_positive, weight * is_positive, most_bins)
        return rows._binned(np.argsort(scores))

    def __add__(self, other: Histogram) -> Histogram:
        both = Histogram(
            np.concatenate([self.lowest, other.lowest]),
            np.concatenate([self.negative, other.negative]),
            np.concatenate([self.positive, other.positive]),
            self.most_bins,
            max(self.dropped_bits, other.dropped_bits),
        )
        # The stable sort merges two sorted runs in linear time.
        return both._binned(np.argsort(both.lowest, kind="stable"))

    def _binned(self, order: np.ndarray) -> Histogram:
        scores, dropped = self.lowest[order], self.dropped_bits
        bits = scores.view(np.uint64)
        # Neighbours stay in separate bins while their highest differing bit is kept.
        differing = bits[1:] ^ bits[:-1]
        if len(scores) > self.most_bins:
            first_to_go = np.partition(differing, -self.most_bins)[-self.most_bins]
            dropped = max(dropped, int(first_to_go).bit_length())
        starts = np.flatnonzero(np.r_[True, differing >> np.uint64(dropped) > 0])
        negative, positive = (
            np.add.reduceat(weight[order], starts) for weight in (self.negative, self.positive)
        )
        return Histogram(scores[starts], negative, positive, self.most_bins, dropped)

    def __sizeof__(self) -> int:
        return 3 * self.lowest.nbytes
