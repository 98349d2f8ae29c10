"""Newton's method for any loss whose terms are piecewise quadratic.

An iteration is one pass. It finds the gradient from the rows and corrects the Hessian by the rows
that changed side. A row's old side follows from the old β, so the workers keep no state.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from .._threads import map_threads
from .certificate import Certificate, relative_gap
from .curvature import Curvature, Sketched, cheapest_curvature
from .hidden_rows import HiddenRows
from .line_search import step_lengths
from .monitor import Monitor, PrecisionLost
from .objective import Plane, coefs
from .working_set import Screening, WorkingSet

MAX_ITER = 200
_FRUITLESS_STEPS = 3
_SHORT_STEP = 0.6
# A step is slow if it leaves this much of the gap. That can happen with any Grams, so sketched ones
# are given up only when such steps have cost about as much as making them again.
_SLOW_STEP, _MOST_SLOW_STEPS = 0.25, 3
# After a step that gains less than this share of f, the working set stays much the same.
_SMALL_GAIN = 1e-3


def newton(
    hidden: HiddenRows, planes: Sequence[Plane], monitor: Monitor, rough: bool = False
) -> None:
    """Improve the planes in place until each one's certified relative gap is within `tol`.

    Planes that come with Grams keep them. With `rough`, Newton's decrement stands in for the
    certificate, which is cheaper but no bound. Where a sketch does not lead to the end, the Grams
    are made again from all rows.
    """
    curvature = cheapest_curvature(hidden, planes, 0.0 if rough else monitor.tol)
    if isinstance(curvature, Sketched):
        with suppress(PrecisionLost, np.linalg.LinAlgError):
            _Newton(hidden, curvature, monitor, rough).run(planes, _MOST_SLOW_STEPS)
        if _worst_gap(planes) <= monitor.tol or monitor.exhausted:
            return
        for plane in planes:
            plane.forget_grams()
        curvature = Curvature()
    _Newton(hidden, curvature, monitor, rough).run(planes)


def _worst_gap(planes: Sequence[Plane]) -> float:
    return max(plane.gap for plane in planes)


@dataclass(eq=False)
class _Descent:
    """One plane on its way down."""

    plane: Plane
    direction: np.ndarray
    certificate: Certificate | None = None
    cautious: bool = False  # whether the next step needs a line search
    settled: bool = False  # whether it can do without a new working set
    fruitless: int = 0


@dataclass
class _Newton:
    hidden: HiddenRows
    curvature: Curvature
    monitor: Monitor
    rough: bool
    working_set: WorkingSet | None = None

    def run(self, planes: Sequence[Plane], slow_steps: float = np.inf) -> None:
        """Iterate to the end, or until so many steps were slow."""
        descents = [_Descent(plane, np.zeros_like(plane.coef)) for plane in planes]
        trial = self.curvature.start(self.hidden, planes)
        while True:
            last_gap = _worst_gap(planes)
            self._advance(descents, trial)
            self.monitor.record(planes)
            slow_steps -= _worst_gap(planes) > _SLOW_STEP * last_gap
            descents = [d for d in descents if d.plane.gap > self.monitor.tol]
            if self.hidden.is_float32 and any(d.fruitless >= _FRUITLESS_STEPS for d in descents):
                raise PrecisionLost
            descents = [d for d in descents if d.fruitless < 2 * _FRUITLESS_STEPS]
            if not descents or not slow_steps or self.monitor.exhausted:
                return
            trial = self._next_trial(descents)

    def _advance(self, descents: list[_Descent], trial: np.ndarray) -> None:
        """Make a pass at `trial`, then move each plane there if that is an improvement."""
        hidden, planes, screen = self.hidden, [descent.plane for descent in descents], None
        if self.working_set is None or not all(descent.settled for descent in descents):
            self.working_set, screen = None, Screening.if_worthwhile(hidden, planes)
        totals, gradient, _, shortlist = self.curvature.evaluate(hidden, planes, trial, screen)
        if shortlist is not None:
            self.working_set = WorkingSet(shortlist.rows, hidden.tiles)

        def update(k: int) -> None:
            shrinkage = planes[k].penalty.times(trial[k])
            objective, size = (totals[:, k] + 0.5 * trial[k] @ shrinkage).tolist()
            self._consider(descents[k], trial[k], objective, size, gradient[k] + shrinkage)

        map_threads(update, range(len(planes)))

    def _next_trial(self, descents: list[_Descent]) -> np.ndarray:
        """A full step, unless one has just failed or a line search is cheap."""
        hidden, planes = self.hidden, [descent.plane for descent in descents]
        coef, direction = coefs(planes), np.array([descent.direction for descent in descents])
        if not (hidden.is_kept or any(descent.cautious for descent in descents)):
            return coef + direction
        steps = step_lengths(hidden, planes, coef, direction)
        for descent, step in zip(descents, steps, strict=True):
            descent.cautious = step < _SHORT_STEP or hidden.is_kept
        return coef + steps[:, None] * direction

    def _consider(
        self, descent: _Descent, coef: np.ndarray, objective: float, size: float, slope: np.ndarray
    ) -> None:
        """Move the plane to `coef` unless that is worse, and find its gap and direction there."""
        plane, rounding = descent.plane, 1e-6 if self.hidden.is_float32 else 1e-14
        if not np.isfinite(objective):
            raise PrecisionLost
        if objective > plane.objective * (1 + rounding):
            # Stay, and search the same line. That is no news unless it had been searched already.
            descent.fruitless += descent.cautious
            descent.cautious, descent.settled = True, False
            return
        old_objective, old_gap = plane.objective, plane.gap
        plane.coef, plane.objective = coef, objective
        if not self.rough:
            plane.gap = relative_gap(self._certificate(descent).gap(slope), objective, size)
        if self.rough or plane.gap > self.monitor.tol:
            descent.direction = self._direction(plane, slope)
        gain = float(-0.5 * slope @ descent.direction) / max(objective, 1e-300)
        plane.gap = gain if self.rough else plane.gap
        descent.settled = gain < _SMALL_GAIN and plane.gap < 0.1 * old_gap
        gained = objective < old_objective * (1 - rounding) or plane.gap < 0.5 * old_gap
        descent.fruitless = 0 if gained else descent.fruitless + 1

    def _certificate(self, descent: _Descent) -> Certificate:
        if descent.certificate is None:
            descent.certificate = made = Certificate(descent.plane, self.hidden.is_float32)
            descent.plane.projections = None if self.hidden.is_kept else made.projections()
        return descent.certificate

    def _direction(self, plane: Plane, gradient: np.ndarray) -> np.ndarray:
        if self.working_set is not None:
            # Early on the model itself is rough, and not worth solving to the end.
            enough = 1e-3 * max(self.monitor.tol, 1e-3 * min(plane.gap, 1)) * plane.objective
            # A row on its very hinge can round to the other side here than it did in the pass.
            with suppress(np.linalg.LinAlgError):
                return self.working_set.step(plane, gradient, enough)
        return -plane.hessian().solve(gradient)
