"""The metrics of `score` and `evaluate`, from sums that one pass adds up in bounded memory."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np
from scipy.special import expit, logit, softmax, xlogy

from ._core.block import Block, Moments, spans
from ._core.labels import Matcher, as_classes, encode, factorize, require_a_class
from ._fit.model import Scorer
from ._fit.targets import require_outputs
from ._passes.rows import Rows, add
from ._types import Label, Matrix, Metrics

_TILE_SCORES = 2**21
_MOST_UNKNOWN_LABELS = 4_000
# The bins of all classes together, and the bounds on those of one.
_BINS, _FEWEST_BINS, _MOST_BINS = 2**20, 2**11, 2**16
_CURVE_POINTS = 1_000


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
        confusion, _, _ = self._checked(rows.reduce("score", class_sums, self, False))
        wrong, right = sum(confusion.by_label.values(), np.zeros(2))
        return float(right / (wrong + right))

    def metrics(self, sums: Sums | None) -> Metrics:
        """From the `class_sums` of all rows."""
        confusion, loss, histograms = self._checked(sums)
        labels, matrix = confusion.matrix(self.classes.tolist())
        totals = matrix.sum(axis=1)
        curves = {
            self.classes.item(k): histogram.curve(self.factor is not None)
            for k, histogram in histograms.items()
            if histogram.positive.any() and histogram.negative.any()
        }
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

    def _checked(self, sums: Sums | None) -> Sums:
        if sums is None:
            raise ValueError("There is no labelled row to score. Pass rows with labels.")
        require_a_class(sums[0].by_label, self.classes)
        return sums

    def _tile_sums(self, tile: Block, with_curves: bool) -> Sums:
        scores, n_classes = self.scorer.scores(tile.X), len(self.classes)
        labels, label_of = factorize(tile.y)
        truth = encode(tile.y, {label: k for k, label in enumerate(self.classes.tolist())})
        if self.factor is not None and (with_curves or self.threshold is not None):
            probabilities = softmax(self.factor * scores, axis=1)
        predicted = by_threshold(
            scores if self.threshold is None else probabilities, self.threshold
        )
        columns, width = (predicted, n_classes) if with_curves else (predicted == truth, 2)
        counts = np.bincount(label_of * width + columns, tile.weight, len(labels) * width)
        confusion = Confusion(dict(zip(labels, counts.reshape(-1, width), strict=True)), n_classes)
        if not with_curves:
            return confusion, 0.0, {}
        if self.factor is None:
            loss, scores = 0.0, scores - scores[:, :1] if n_classes == 2 else scores
        else:
            own, eps = (
                probabilities[np.arange(len(tile)), truth] * (truth >= 0),
                np.finfo(float).eps,
            )
            # Clipped as in scikit-learn. The log-odds keep apart what crowds near 0 and 1.
            loss, scores = -tile.weight @ np.log(own.clip(eps, 1 - eps)), logit(probabilities)
        ranked = [1] if n_classes == 2 else range(n_classes)
        bins = min(max(_BINS // len(ranked), _FEWEST_BINS), _MOST_BINS)
        return (
            confusion,
            loss,
            {k: Histogram.of(scores[:, k], truth == k, tile.weight, bins) for k in ranked},
        )


def class_sums(block: Block, examiner: Examiner, with_curves: bool = True) -> Sums | None:
    labeled, y = as_classes(block.y, Matcher(examiner.classes.tolist()), examiner.unlabeled)
    tiles = score_tiles(replace(block.take(labeled), y=y), len(examiner.classes))
    return reduce(add, (examiner._tile_sums(tile, with_curves) for tile in tiles), None)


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


def error_sums(block: Block, predict: Callable[[Matrix], np.ndarray]) -> tuple | None:
    """Each output's weighted sums of squared and of absolute errors, and the moments of y."""
    if not len(block := block.take(~np.isnan(block.y).any(axis=1))):
        return None
    outputs = predict(block.X).reshape(len(block), -1)
    require_outputs(block.y.shape[1], outputs.shape[1])
    errors = abs(outputs - block.y)
    return block.weight @ errors**2, block.weight @ errors, Moments.of(block.y, block.weight)


def error_metrics(sums: tuple | None) -> dict[str, float]:
    """From the `error_sums` of all rows. Each is the mean over the outputs."""
    if sums is None:
        raise ValueError("There is no row to score. Pass rows with targets and a weight.")
    squared, absolute, y = sums
    spread = y.variance * y.total
    # As in scikit-learn, a constant output scores 1 if it is met exactly, and otherwise 0.
    unexplained = np.divide(squared, spread, (squared > 0) * 1.0, where=spread > 0)
    return {
        "r2": float(1 - unexplained.mean()),
        "rmse": float(np.sqrt(squared / y.total).mean()),
        "mae": float(absolute.mean() / y.total),
    }


@dataclass(frozen=True)
class Confusion:
    """For each label in y, the weight of its rows that each class is predicted for.

    For the accuracy alone there are two weights: of the rows predicted wrongly, and rightly.
    """

    by_label: dict[Label, np.ndarray]
    n_classes: int

    def __post_init__(self) -> None:
        if len(self.by_label) > (most := self.n_classes + _MOST_UNKNOWN_LABELS):
            raise ValueError(
                f"y has more than {most:,} different labels. Is it an id column, or "
                "continuous? Pass class labels."
            )

    def __add__(self, other: Confusion) -> Confusion:
        return Confusion(add(self.by_label, other.by_label), self.n_classes)

    def matrix(self, classes: list[Label]) -> tuple[list[Label], np.ndarray]:
        """The classes and any further labels of y in order, and the confusion matrix for them."""
        labels = sorted(
            {*classes, *self.by_label}, key=lambda label: (isinstance(label, str), label)
        )
        place = {label: k for k, label in enumerate(labels)}
        matrix, columns = np.zeros((len(labels), len(labels))), [place[c] for c in classes]
        for label, predicted in self.by_label.items():
            matrix[place[label], columns] = predicted
        return labels, matrix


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

    def curve(self, of_log_odds: bool) -> Metrics:
        """The areas come from every bin; the points are thinned to what a plot can show."""
        wrong, right = (np.r_[0, w[::-1].cumsum()] for w in (self.negative, self.positive))
        fpr, recall = wrong / wrong[-1], right / right[-1]
        precision = np.r_[1, right[1:] / (right + wrong)[1:]]
        lowest = expit(self.lowest) if of_log_odds else self.lowest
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
        if of_log_odds:
            tenths = np.linspace(0, 1, 11)[1:-1].searchsorted(lowest)
            weight = self.negative + self.positive
            sums = np.array(
                [np.bincount(tenths, w) for w in (weight, self.positive, weight * lowest)]
            )
            total, own, predicted = sums[:, sums[0] > 0]
            curve |= {"prob_true": own / total, "prob_pred": predicted / total}
        return curve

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


Sums = tuple[Confusion, float, dict[int, Histogram]]
"""With the sum of the log losses, and the scores of each class that gets a curve."""
