"""The method of the LRTELM estimators: pick their loss, size it to the noise, and solve.

The noise is measured on held-out rows of the sample, so the loss is fixed before the solve.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from .._layers.scaling import weighted_quantiles
from .._solvers.losses import EpsilonTwin, HuberEpsilonTwin, HuberTwinHinge, Loss, TwinHinge
from . import choice
from .layer_choice import fair_to
from .methods import PiecewiseQuadratic
from .regression import NumberTargets
from .result import Design, Solved
from .spec import FitSpec, Weight
from .surveyed import Surveyed
from .tasks import Targets

# In standard deviations of the noise. Huber's threshold costs 5% of efficiency if that is normal.
_THRESHOLD, _TUBE = 1.345, 1.0
# Four fifths of normal noise lie within so many standard deviations.
_NORMAL_QUANTILE = 1.28
# Where the sample is fitted exactly, as a share of the targets' spread.
_LEAST_NOISE = 1e-3


@dataclass(frozen=True)
class TwinPlanes:
    """A plane for each class, or two for each output."""

    C2: float
    loss: str
    tol: float
    max_iter: int | None
    epsilon: Weight = "auto"
    solver: str = "auto"
    accelerate: bool = True
    planes_each: int = 1

    def n_grams(self, n_classes: int, n_hidden: int | None = None) -> int:
        if self.planes_each > 1:
            return self.planes_each * n_classes
        return self._method(TwinHinge(self.C2)).n_grams(n_classes, n_hidden)

    def solve(self, spec: FitSpec, data: Surveyed, targets: Targets, design: Design) -> Solved:
        if self.loss == "huber" and (self.solver == "fixed-point" or not self.accelerate):
            raise ValueError(
                'loss="huber" needs Newton\'s method. Leave solver and accelerate unset.'
            )
        with data.progress.phase("choice"):
            loss = self._sized(targets, design)
        return self._method(loss).solve(spec, data, targets, design)

    def _method(self, loss: Loss) -> PiecewiseQuadratic:
        return PiecewiseQuadratic(loss, self.tol, self.max_iter, self.solver, self.accelerate)

    def _sized(self, targets: Targets, design: Design) -> Loss:
        if not isinstance(targets, NumberTargets):
            if self.loss == "squared":
                return TwinHinge(self.C2)
            # The noisiest plane's, as the planes of rare classes have next to none.
            return HuberTwinHinge(
                self.C2, float(_THRESHOLD * _noise(targets, design).max().round(3))
            )
        needs_noise = self.loss == "huber" or self.epsilon == "auto"
        noise = targets.spread * (_noise(targets.for_choices(), design) if needs_noise else 1)
        epsilon = (
            _TUBE * noise if self.epsilon == "auto" else np.full(len(noise), float(self.epsilon))
        )
        if self.loss == "huber":
            return HuberEpsilonTwin(self.C2, epsilon, _THRESHOLD * noise)
        return EpsilonTwin(self.C2, epsilon)


def _noise(targets: Targets, design: Design) -> np.ndarray:
    """For each target, a robust standard deviation of a ridge regression's held-out errors."""
    rows, values, _ = fair_to([design.layer], targets).trial()
    H = replace(design.layer.narrowed(choice.TRIAL_WIDTH), dtype="float64").matrix(rows.X)
    ridges = choice.RIDGES * choice.ridge_unit(H, rows)
    held_out = choice.held_out_ridge(H, rows, values, ridges)
    errors = min((abs(values - found) for found in held_out), key=lambda e: rows.weight @ e.sum(1))
    noise = weighted_quantiles(errors, rows.weight, (0.8,))[0] / _NORMAL_QUANTILE
    # Rounded, so that rounding elsewhere does not reach the loss.
    return np.exp(np.log(noise.clip(_LEAST_NOISE)).round(2))
