"""Newton's method on the optimality condition α = C2·(1 + Bβ)₊.

An iteration is one pass. It finds the gradient from the rows and corrects the Hessian by the rows
that changed side. A row's old side follows from the old β, so the workers keep no state.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from .._threads import map_threads
from .hidden_rows import HiddenRows
from .kernels import Grams, assemble_grams, first_pass, next_pass
from .monitor import Monitor, PrecisionLost
from .objective import Certificate, Losses, Plane
from .packed import Cholesky
from .sketch import Sketch
from .warm_up import preconditioner_if_worthwhile, step_lengths, warmed_up
from .watched import Watched
from .watchlist import Lookout

MAX_ITER = 200
_FRUITLESS_STEPS = 3
_SHORT_STEP = 0.6
# A step is slow if it leaves this much of the gap. That can happen with any Grams, so sketched ones
# are given up only when such steps have cost about as much as making them again.
_SLOW_STEP, _MOST_SLOW_STEPS = 0.25, 3
# After a step that gains less than this share of f, much the same rows need watching as before.
_SMALL_GAIN = 1e-3


@dataclass(eq=False)
class _Descent:
    """One plane on its way down."""

    plane: Plane
    direction: np.ndarray
    certificate: Certificate | None = None
    cautious: bool = False  # whether the next step needs a line search
    settled: bool = False  # whether it can do without a new watchlist
    fruitless: int = 0


def newton(
    hidden: HiddenRows, planes: Sequence[Plane], monitor: Monitor, rough: bool = False
) -> None:
    """Improve the planes in place until each one's certified relative gap is within `tol`.

    Planes that come with Grams keep them; otherwise there must be one for each class. With `rough`,
    Newton's decrement stands in for the certificate, which is cheaper but no bound. Where a
    `Sketch` does not lead to the end, the Grams are made again from all rows.
    """
    try:
        _descend(_Run(hidden, monitor.tol, rough, may_sketch=not rough), planes, monitor)
    except (PrecisionLost, np.linalg.LinAlgError):
        if not _is_sketched(planes):
            raise
    if _is_sketched(planes) and _worst_gap(planes) > monitor.tol and not monitor.exhausted:
        for plane in planes:
            plane.forget_grams()
        _descend(_Run(hidden, monitor.tol, rough, may_sketch=False), planes, monitor)


def _is_sketched(planes: Sequence[Plane]) -> bool:
    return planes[0].gram_share < 1


def _worst_gap(planes: Sequence[Plane]) -> float:
    return max(plane.gap for plane in planes)


def _descend(run: _Run, planes: Sequence[Plane], monitor: Monitor) -> None:
    descents = [_Descent(plane, np.zeros_like(plane.coef)) for plane in planes]
    trial, slow_steps = np.array([plane.coef for plane in planes]), 0
    while True:
        last_gap = _worst_gap(planes)
        run.advance(descents, trial)
        monitor.record(planes)
        slow_steps += _worst_gap(planes) > _SLOW_STEP * last_gap
        if _is_sketched(planes) and slow_steps >= _MOST_SLOW_STEPS:
            return
        descents = [d for d in descents if d.plane.gap > monitor.tol]
        if run.hidden.is_float32 and any(d.fruitless >= _FRUITLESS_STEPS for d in descents):
            raise PrecisionLost
        descents = [d for d in descents if d.fruitless < 2 * _FRUITLESS_STEPS]
        if not descents or monitor.exhausted:
            return
        trial = run.next_trial(descents)


@dataclass
class _Run:
    hidden: HiddenRows
    tol: float
    rough: bool
    may_sketch: bool
    watched: Watched | None = None
    preconditioner: Cholesky | None = None  # only until the warm-up

    def advance(self, descents: list[_Descent], trial: np.ndarray) -> None:
        """Make a pass at `trial`, then move each plane there if that is an improvement."""
        hidden, planes = self.hidden, [descent.plane for descent in descents]
        losses = Losses.of(planes)
        lookout = None
        if self.watched is None or not all(descent.settled for descent in descents):
            self.watched, lookout = None, Lookout.if_worthwhile(hidden, planes)
        changes: Grams = {}
        afresh = False
        if planes[0].active_gram is None:
            may_sketch = self.may_sketch and lookout and losses.twin
            sketch = Sketch.if_worthwhile(hidden, len(planes), self.tol) if may_sketch else None
            loss, gradient, pieces, watchlist = hidden.reduce(
                "grams", first_pass, losses, trial, lookout, sketch
            )
            for plane in planes:
                plane.gram_share = sketch.share if sketch else 1.0
            assemble_grams(planes, pieces, hidden.center)
        else:
            gram_coef = np.array([plane.gram_coef for plane in planes])
            # At zero every row was active. Fewer will stay so than leave, so count those.
            afresh = not gram_coef.any()
            loss, gradient, changes, watchlist = hidden.reduce(
                "newton", next_pass, losses, trial, None if afresh else gram_coef, lookout
            )
        if not trial.any():
            self.preconditioner = preconditioner_if_worthwhile(hidden, planes)
        if watchlist is not None:
            self.watched = Watched.of(watchlist.rows, hidden.tiles)

        def update(k: int) -> None:
            plane = planes[k]
            plane.move_active_gram(trial[k], changes.pop(k, None), hidden.center, afresh)
            pull = plane.penalty.times(trial[k])
            objective = float(loss[k] + 0.5 * trial[k] @ pull)
            self._consider(descents[k], trial[k], objective, gradient[k] + pull)

        map_threads(update, range(len(planes)))

    def next_trial(self, descents: list[_Descent]) -> np.ndarray:
        """A full step, unless one has just failed or a line search is cheap."""
        hidden, planes = self.hidden, [descent.plane for descent in descents]
        coef = np.array([plane.coef for plane in planes])
        direction = np.array([descent.direction for descent in descents])
        if not (hidden.is_kept or any(descent.cautious for descent in descents)):
            return coef + direction
        if preconditioner := self.preconditioner:
            self.preconditioner = None
            return warmed_up(hidden, planes, direction, preconditioner)
        steps = step_lengths(hidden, planes, coef, direction)
        for descent, step in zip(descents, steps, strict=True):
            descent.cautious = step < _SHORT_STEP or hidden.is_kept
        return coef + steps[:, None] * direction

    def _consider(
        self, descent: _Descent, coef: np.ndarray, objective: float, gradient: np.ndarray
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
            plane.gap = self._certified_gap(descent, gradient)
        if self.rough or plane.gap > self.tol:
            descent.direction = self._direction(plane, gradient)
        gain = float(-0.5 * gradient @ descent.direction) / max(objective, 1e-300)
        plane.gap = gain if self.rough else plane.gap
        descent.settled = gain < _SMALL_GAIN and plane.gap < 0.1 * old_gap
        gained = objective < old_objective * (1 - rounding) or plane.gap < 0.5 * old_gap
        descent.fruitless = 0 if gained else descent.fruitless + 1

    def _certified_gap(self, descent: _Descent, gradient: np.ndarray) -> float:
        plane = descent.plane
        if descent.certificate is None:
            descent.certificate = Certificate(plane, self.hidden.is_float32)
            plane.probes = None if self.hidden.is_kept else descent.certificate.probes()
        return descent.certificate.relative_gap(plane.objective, gradient)

    def _direction(self, plane: Plane, gradient: np.ndarray) -> np.ndarray:
        if self.watched is not None:
            # Early on the model itself is rough, and not worth solving to the end.
            enough = 1e-3 * max(self.tol, 1e-3 * min(plane.gap, 1)) * plane.objective
            # A row on its very hinge can round to the other side here than it did in the pass.
            with suppress(np.linalg.LinAlgError):
                return self.watched.step(plane, gradient, enough)
        return -(self.preconditioner or plane.hessian()).solve(gradient)
