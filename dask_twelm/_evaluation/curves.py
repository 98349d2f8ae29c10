"""How well the scores of one class set its rows apart from the rest."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit

from .._types import Metrics
from .histogram import Histogram

_CALIBRATION_BINS = 10
_CURVE_POINTS = 1_000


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
