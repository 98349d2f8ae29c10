"""The loss of LELM and Lap-LELM."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from .loss import Loss, Terms


@dataclass(frozen=True)
class SingleHinge(Loss):
    """(C2/2)·(1 − h·β)₊² for a class's own rows, and (C2/2)·(1 + h·β)₊² for the others."""

    has_squares = False

    def labels(self, n_targets: int) -> range:
        """Two classes share the second one's plane."""
        return range(1 if n_targets == 2 else 0, n_targets)

    def terms(self, y: np.ndarray, labels: np.ndarray) -> Terms:
        sign = np.where(y == labels[None, :, None], -1.0, 1.0)
        hinged = np.ones(sign.shape, bool)
        return Terms(hinged=hinged, offset=1.0, sign=sign, cost=self.C2 * hinged, lower=0.0)
