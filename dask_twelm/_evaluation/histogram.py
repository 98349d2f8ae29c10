"""A histogram of scores that is as fine as its size allows, wherever the scores lie."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np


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
