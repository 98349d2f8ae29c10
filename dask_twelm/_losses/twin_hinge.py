"""The loss of LRTELM and Lap-LRTELM."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from .loss import Loss, Terms


@dataclass(frozen=True)
class TwinHinge(Loss):
    """A plane for each class: ½(h·β)² for its own rows, and (C2/2)·(1 + h·β)₊² for the others.

    TELM's solvers take the same terms, and leave the hinge unsquared.
    """

    def terms(self, y: np.ndarray, labels: np.ndarray) -> Terms:
        other = y != labels[None, :, None]
        cost, lower = np.where(other, self.C2, 1.0), np.where(other, 0.0, -np.inf)
        return Terms(hinged=other, offset=other.astype(float), sign=1.0, cost=cost, lower=lower)
