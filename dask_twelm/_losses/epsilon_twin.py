"""The loss of twin regression."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from .loss import Loss, Terms

PerOutput = float | np.ndarray
"""One number for all outputs, or one for each."""


@dataclass(frozen=True)
class EpsilonTwin(Loss):
    """A lower and an upper plane for each column of y, in that order. With r = y − h·β − b:

        lower:  ½r² + (C2/2)·(−r − ε)₊²        upper:  ½r² + (C2/2)·(r − ε)₊²

    So the lower plane is pushed down by rows more than ε below it, and the upper one up. With
    C2 = 0 both are ridge regression.
    """

    epsilon: PerOutput

    has_intercept = True

    def labels(self, n_targets: int) -> range:
        return range(2 * n_targets)

    def in_units_of(self, scale: np.ndarray) -> Self:
        """The same loss, but for a factor, on outputs that were divided by `scale`."""
        lengths = {name: value / scale for name, value in vars(self).items() if name != "C2"}
        return replace(self, **lengths)

    def terms(self, y: np.ndarray, labels: np.ndarray) -> Terms:
        sign = np.where(labels % 2, -1.0, 1.0)[:, None]
        hinged = np.zeros((2, len(labels), len(y)), bool)
        hinged[1] = True
        offset = -sign * y.T[labels // 2] - hinged * by_plane(self.epsilon, labels)
        lower = np.array([-np.inf, 0.0])[:, None, None]
        return Terms(hinged, offset, sign, np.where(hinged, self.C2, 1.0), lower)


def by_plane(value: PerOutput, labels: np.ndarray) -> PerOutput:
    """Each plane's output's value, as a column."""
    return value[labels // 2, None] if isinstance(value, np.ndarray) else value
