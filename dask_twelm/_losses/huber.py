"""Huber's versions of the twin losses, in which no row can pull harder than a set amount."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from .epsilon_twin import EpsilonTwin, PerOutput, by_plane
from .loss import Terms
from .twin_hinge import TwinHinge


@dataclass(frozen=True)
class HuberTwinHinge(TwinHinge):
    """`TwinHinge` whose squares go on linearly past a positive `threshold`."""

    threshold: float

    has_squares, is_robust = False, True

    def terms(self, y: np.ndarray, labels: np.ndarray) -> Terms:
        return _linear_past(self.threshold, super().terms(y, labels))


@dataclass(frozen=True)
class HuberEpsilonTwin(EpsilonTwin):
    """`EpsilonTwin` whose squares go on linearly past a positive `threshold`, in units of y."""

    threshold: PerOutput

    has_squares, is_robust = False, True

    def terms(self, y: np.ndarray, labels: np.ndarray) -> Terms:
        return _linear_past(by_plane(self.threshold, labels), super().terms(y, labels))


def _linear_past(threshold: PerOutput, terms: Terms) -> Terms:
    return replace(terms, lower=np.maximum(terms.lower, -threshold), upper=threshold)
