"""Newton's method for any loss whose terms are piecewise quadratic.

An iteration is one pass. It finds the gradient from the rows and corrects the Hessian by the rows
that changed side. A row's old side follows from the old β, so the workers keep no state. Where H is
kept, passes are cheap, and each step gets a line search. Where H is made anew, a pass brings back a
working set for each plane instead, on which the driver refines that plane's step.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from .._core.block import Block
from .._layers.products import add_weighted_rows, products
from .._threads import between_tasks, map_threads
from . import packed
from .hidden_rows import ROWS_PER_UNKNOWN, HiddenRows, Screening, Shortlists, Tiles, evaluate
from .losses import Terms
from .objective import Certificate, Losses, Monitor, Plane, PrecisionLost, coefs, relative_gap
from .packed import GramSum
from .quasi_newton import start_for_newton

MAX_ITER = 200
_FRUITLESS_STEPS = 3
_SHORT_STEP = 0.6
# A step is slow if it leaves this much of the gap. That can happen with any Grams, so sketched ones
# are given up only when such steps have cost about as much as making them again.
_SLOW_STEP, _MOST_SLOW_STEPS = 0.25, 3
# After a step that gains less than this share of f, the working set stays much the same.
_SMALL_GAIN = 1e-3
_MOST_STEPS = 15
# With a smaller share of the rows in a sketch, the certificate overstates the gap by enough to cost
# a pass. And a sketch ends linearly, so each further digit of `tol` costs half a pass.
_LEAST_SHARE, _TIGHTEST_TOL = 0.15, 1e-5
# The step lengths of a line search: eight rungs to an octave, with exactly 1 among them.
_LADDER = np.r_[0.0, 2.0 ** (np.arange(-320, 17) / 8)]


def newton(
    hidden: HiddenRows, planes: Sequence[Plane], monitor: Monitor, rough: bool = False
) -> None:
    """Improve the planes in place until each one's certified relative gap is within `tol`.

    Planes that come with Grams keep them. With `rough`, Newton's decrement stands in for the
    certificate, which is cheaper but no bound. A plane that a sketch does not lead to the end has
    its Grams made again from all rows.
    """
    with between_tasks(len(planes)):
        unfinished = planes
        if (share := sketch_share(hidden, planes, 0.0 if rough else monitor.tol)) < 1:
            with suppress(PrecisionLost, np.linalg.LinAlgError):
                _Newton(hidden, planes, monitor, rough, share).run(planes, _MOST_SLOW_STEPS)
            unfinished = [plane for plane in planes if not plane.gap <= monitor.tol]
            if not unfinished or monitor.exhausted:
                return
            for plane in unfinished:
                plane.forget_grams()
        _Newton(hidden, planes, monitor, rough).run(unfinished)


def sketch_share(hidden: HiddenRows, planes: Sequence[Plane], tol: float) -> float:
    """The least chance of a row to join the Grams: 1, unless a sketch saves more than a pass."""
    rows, first = hidden.rows, planes[0]
    may_sketch = first.active_gram is None and first.loss.has_squares and tol >= _TIGHTEST_TOL
    if may_sketch and Screening.if_worthwhile(hidden, planes):
        share = max(ROWS_PER_UNKNOWN * hidden.width / rows.n_rows, _LEAST_SHARE)
        if (1 - share) * hidden.width > 1.8 * (rows.n_features + 80):
            return share
    return min(plane.gram_share for plane in planes)


def _worst_gap(planes: Sequence[Plane]) -> float:
    return max(plane.gap for plane in planes)


@dataclass(eq=False)
class _Descent:
    """One plane on its way down."""

    plane: Plane
    gradient: np.ndarray
    direction: np.ndarray
    size: float = 0.0
    certificate: Certificate | None = None
    cautious: bool = False  # whether the next step needs a line search
    settled: bool = False  # whether it can do without a new working set
    fruitless: int = 0

    @property
    def gain(self) -> float:
        """The share of f that the next step promises: Newton's decrement."""
        return float(-0.5 * self.gradient @ self.direction) / max(self.plane.objective, 1e-300)

    def move(self, coef: np.ndarray, objective: float, rounding: float) -> bool:
        """Take the plane to `coef`, unless that is worse by more than a share of `rounding`."""
        if objective > self.plane.objective * (1 + rounding):
            # Stay, and search the same line. That is no news unless it had been searched already.
            self.fruitless += self.cautious
            self.cautious, self.settled = True, False
            return False
        gained = objective < self.plane.objective * (1 - rounding)
        self.fruitless = 0 if gained else self.fruitless + 1
        self.plane.coef, self.plane.objective = coef, objective
        return True

    def bound_gap(self, gap: float) -> None:
        self.plane.gap = relative_gap(gap, self.plane.objective, self.size)


@dataclass
class _Newton:
    hidden: HiddenRows
    planes: Sequence[Plane]
    monitor: Monitor
    rough: bool
    share: float = 1.0
    shortlists: Shortlists | None = None

    def run(self, moving: Sequence[Plane], slow_steps: float = np.inf) -> None:
        """Take some of the planes to the end, or on until so many steps were slow."""
        descents = [_Descent(plane, *np.zeros((2, self.hidden.width))) for plane in moving]
        trial = start_for_newton(self.hidden, moving)
        while True:
            last_gap = _worst_gap(moving)
            self._advance(descents, trial)
            self.monitor.record(self.planes)
            slow_steps -= _worst_gap(moving) > _SLOW_STEP * last_gap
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
        if self.shortlists is None or not all(descent.settled for descent in descents):
            self.shortlists, screen = None, Screening.if_worthwhile(hidden, planes, self.share)
        found = evaluate(hidden, planes, trial, screen)
        self.shortlists = found.shortlists or self.shortlists
        moved = []
        for k, descent in enumerate(descents):
            if descent.move(trial[k], float(found.objective[k]), hidden.rounding):
                descent.size, descent.gradient = found.size[k], found.gradient[k]
                moved.append(descent)
        self._aim_and_certify(moved)

    def _aim_and_certify(self, descents: list[_Descent]) -> None:
        """Find the gap and the next direction of planes that have just moved."""
        old_gaps, tol = [descent.plane.gap for descent in descents], self.monitor.tol
        if self.rough:
            map_threads(self._aim, descents)
            for descent in descents:
                descent.plane.gap = descent.gain
        elif any(descent.plane.loss.is_robust for descent in descents):
            map_threads(self._aim, descents)
            self._certify_by_duality(descents)
        else:
            map_threads(self._certify, descents)
            map_threads(self._aim, [descent for descent in descents if descent.plane.gap > tol])
        for descent, old_gap in zip(descents, old_gaps, strict=True):
            descent.settled = descent.gain < _SMALL_GAIN and descent.plane.gap < 0.1 * old_gap
            if descent.plane.gap < 0.5 * old_gap:
                descent.fruitless = 0

    def _certify(self, descent: _Descent) -> None:
        if descent.certificate is None:
            descent.certificate = made = Certificate(descent.plane, self.hidden.is_float32)
            descent.plane.projections = None if self.hidden.is_kept else made.projections()
        descent.bound_gap(descent.certificate.gap(descent.gradient))

    def _certify_by_duality(self, descents: list[_Descent]) -> None:
        """That takes a pass, so until a step promises little, all that is known is f* ≥ 0."""
        for descent in descents:
            descent.bound_gap(descent.plane.objective)
        if near := [descent for descent in descents if descent.gain <= self.monitor.tol]:
            planes, gradients = [d.plane for d in near], np.array([d.gradient for d in near])
            for descent, gap in zip(
                near, duality_gaps(self.hidden, planes, gradients), strict=True
            ):
                descent.bound_gap(gap)

    def _aim(self, descent: _Descent) -> None:
        plane, gradient = descent.plane, descent.gradient
        if self.shortlists is not None:
            working_set = WorkingSet(self.shortlists.for_label(plane.label), self.hidden.tiles)
            # Early on the model itself is rough, and not worth solving to the end.
            enough = 1e-3 * max(self.monitor.tol, 1e-3 * min(plane.gap, 1)) * plane.objective
            # A row on its very hinge can round to the other side here than it did in the pass.
            with suppress(np.linalg.LinAlgError):
                descent.direction = working_set.step(plane, gradient, enough)
                return
        descent.direction = -plane.hessian().solve(gradient)

    def _next_trial(self, descents: list[_Descent]) -> np.ndarray:
        """A full step, unless one has just failed or a line search is cheap."""
        hidden, planes = self.hidden, [descent.plane for descent in descents]
        coef, direction = coefs(planes), np.array([descent.direction for descent in descents])
        if not (hidden.is_kept or any(descent.cautious for descent in descents)):
            return coef + direction
        steps = step_lengths(hidden, planes, coef, direction)
        # The search takes kinks that lie close together for one, and may then overshoot.
        # Tried again unchanged, such a step would fail again.
        steps *= 0.9 ** np.array([descent.fruitless for descent in descents])
        for descent, step in zip(descents, steps, strict=True):
            descent.cautious = step < _SHORT_STEP or hidden.is_kept
        return coef + steps[:, None] * direction


class WorkingSet:
    """The rows whose hinges a step keeps exact, with their H.

    Where a class has rows of its own, they hold its plane in place, and Newton's quadratic model is
    all but exact. Where it has none, only hinges hold the plane, and they let go a few at a time,
    at a pass each. Such rows have a high leverage hᵀA⁻¹h.
    """

    def __init__(self, rows: Block, tiles: Tiles) -> None:
        self.rows, self.center, self.H = rows, tiles.center, tiles.whole(rows).X

    def step(self, plane: Plane, gradient: np.ndarray, enough: float) -> np.ndarray:
        """The step from the plane's `coef`, refined until less than `enough` is to be gained."""
        terms = Losses.of([plane]).terms(self.rows)
        slack = terms.slack(self._margins(plane.coef))
        matrix, step = plane.loss_hessian(), np.zeros_like(plane.coef)
        for _ in range(_MOST_STEPS):
            direction = -plane.penalty.factor(matrix.copy()).solve(gradient)
            speed, slope = terms.sign * self._margins(direction), gradient @ direction
            # The slope and curvature at the start are the whole model's; these rows add kinks.
            kinks = slope_changes(terms, slack, speed)[:, 0]
            kinks[:, 0] = 0
            length = best_step(kinks, slope, -slope)
            step += length * direction
            last, slack = slack, slack + length * speed
            was_quadratic = terms.is_quadratic(last)
            entered = (terms.cost * (1.0 * terms.is_quadratic(slack) - was_quadratic)).sum((0, 1))
            if -0.5 * slope < enough or not entered.any():
                break
            change = GramSum(self.center)
            for sign in (1, -1):
                change.add(self.H, np.flatnonzero(sign * entered > 0), np.abs(entered), sign)
            matrix += change.finish().matrix(self.center.astype(float))
            unforeseen = terms.clip(slack) - terms.clip(last) - was_quadratic * (slack - last)
            factors = (terms.sign * terms.cost * unforeseen).sum(axis=0)
            gradient = (1 - length) * gradient
            add_weighted_rows(gradient[None], factors, self.H)
        return step

    def _margins(self, coef: np.ndarray) -> np.ndarray:
        return (self.H @ coef.astype(self.H.dtype)).astype(float)


def step_lengths(
    hidden: HiddenRows, planes: Sequence[Plane], coef: np.ndarray, direction: np.ndarray
) -> np.ndarray:
    """One pass that finds each plane's best t along coef + t·direction.

    The slope of f along it is piecewise linear, a + b·t, with a kink wherever a row changes side.
    Summing the changes of a and b over the kinks in each rung of a fine ladder of step lengths
    gives an all but exact search, with a result that does not grow with the rows.
    """
    changes = hidden.reduce("line-search", _line_pass, Losses.of(planes), coef, direction)
    bent = np.array([plane.penalty.times(d) for plane, d in zip(planes, direction, strict=True)])
    slopes, curvatures = (bent * coef).sum(axis=1), (bent * direction).sum(axis=1)
    return np.array(list(map(best_step, changes.swapaxes(0, 1), slopes, curvatures)))


def _line_pass(
    block: Block, tiles: Tiles, losses: Losses, coef: np.ndarray, direction: np.ndarray
) -> np.ndarray:
    total = np.zeros((2, len(coef), len(_LADDER)))
    both = np.vstack([coef, direction], dtype=tiles.center.dtype)
    for span, tile in tiles(block):
        terms = losses.terms(block, span)
        margins, speed = np.split(products(both, tile).astype(float), 2)
        total += slope_changes(terms, terms.slack(margins), terms.sign * speed)
    return total


def slope_changes(terms: Terms, slack: np.ndarray, speed: np.ndarray) -> np.ndarray:
    """For slacks u + t·speed: a and b at t = 0, then their changes; shape (2, planes, rungs)."""
    changes = np.zeros((2, slack.shape[1], len(_LADDER)))
    speed = np.broadcast_to(speed, slack.shape)
    rate, end = terms.cost * speed, slack + _LADDER[-1] * speed
    changes[0, :, 0] = np.einsum("tij,tij->i", rate, terms.clip(slack))
    changes[1, :, 0] = np.einsum("tij,tij->i", rate, terms.is_quadratic(slack) * speed)
    for bound, is_outside in ((terms.lower, np.less_equal), (terms.upper, np.greater_equal)):
        outside = is_outside(slack, bound)
        if (at := np.nonzero(outside != is_outside(end, bound)))[0].size:
            distance, entering = (slack - bound)[at], np.where(outside[at], rate[at], -rate[at])
            rungs = np.searchsorted(_LADDER, -distance / speed[at]).clip(1, len(_LADDER) - 1)
            for change, factor in zip(changes, (distance, speed[at]), strict=True):
                sums = np.bincount(at[1] * len(_LADDER) + rungs, entering * factor, change.size)
                change += sums.reshape(change.shape)
    return changes


def best_step(changes: np.ndarray, penalty_slope: float, penalty_curvature: float) -> float:
    """Where the slope is zero, from one plane's `slope_changes`, of shape (2, rungs)."""
    a = np.cumsum(changes[0]) + penalty_slope
    b = np.maximum(np.cumsum(changes[1]), 0) + max(penalty_curvature, np.finfo(float).tiny)
    rising = a + b * _LADDER >= 0
    if not rising.any():
        return float(_LADDER[-1])
    if (rung := int(rising.argmax())) == 0:
        return 0.0
    # The kinks of the rung count as one, so the root is that of the line before it or after it.
    with np.errstate(over="ignore"):
        before, after = -a[rung - 1] / b[rung - 1], -a[rung] / b[rung]
    root = min(before, after) if b[rung] >= b[rung - 1] else max(before, after)
    return float(np.clip(root, _LADDER[rung - 1], _LADDER[rung]))


Sums = tuple[np.ndarray, np.ndarray, np.ndarray]
"""For the three parts of a (k, the step's change, and a unit shift) and each plane: the part's v;
its weighted products with the parts and with u − k; and how far a and the shift reach, in δ."""


def duality_gaps(hidden: HiddenRows, planes: Sequence[Plane], gradients: np.ndarray) -> list[float]:
    """One pass that bounds each plane's f(β) − f*, given f's gradient and the Grams at β.

    Under Huber's loss all terms turn linear past a threshold δ, so only the penalty P is sure to
    curve f. But take a multiplier a for each term, anywhere in its quadratic range, and let k be
    its slack u clipped to that range. If v = Σ cost·sign·a·h is zero at the intercept, then

        f(β) − f* ≤ Σ cost·((k − a)(u − k) + ½(k − a)²) + ½ ‖Pβ + v‖² in the norm of P⁻¹

    With a = k this is ½gᵀP⁻¹g, which a small ridge makes useless. So the multipliers of the squares
    that are quadratic move with the step −A⁻¹g, which leaves next to nothing of Pβ + v. Those of
    all squares then shift together to zero v at the intercept. If that takes any past ±δ, all are
    scaled back. The bound is summed from the rows, so it holds however wrong the step is.
    """
    indices = range(len(planes))
    steps = map_threads(lambda k: -Certificate(planes[k]).factor.solve(gradients[k]), indices)
    arguments = hidden.tiles, Losses.of(planes), coefs(planes), np.array(steps)
    sums = hidden.rows_now().reduce("duality-gap", _sum_parts, *arguments, combine=_combine)
    return map_threads(lambda k: _gap(planes[k], *(part[:, k] for part in sums)), indices)


def _gap(plane: Plane, v: np.ndarray, moments: np.ndarray, reach: np.ndarray) -> float:
    penalty = plane.penalty
    shift = -v[:2, -1].sum() / v[2, -1] if penalty.has_intercept else 0.0
    shares = np.array([1, 1, shift]) / max(reach[0] + abs(shift) * reach[1], 1)
    change = shares - [1, 0, 0]
    of_terms = change @ (0.5 * moments[:, :3] @ change - moments[:, 3])
    residual = penalty.times(plane.coef) + shares @ v
    whitened = penalty.factor(packed.zeros(len(residual))).whiten(residual)
    return max(of_terms + 0.5 * whitened @ whitened, 0.0)


def _sum_parts(
    block: Block, tiles: Tiles, losses: Losses, coef: np.ndarray, step: np.ndarray
) -> Sums:
    n = len(coef)
    v, moments, reach = np.zeros((3, *coef.shape)), np.zeros((3, n, 4)), np.zeros((2, n))
    both = np.vstack([coef, step], dtype=tiles.center.dtype)
    for span, tile in tiles(block):
        terms = losses.terms(block, span)
        margins, speed = np.split(products(both, tile).astype(float), 2)
        slack, squares = terms.slack(margins), terms.sign * ~terms.hinged
        clipped, moved = terms.clip(slack), squares * terms.is_quadratic(slack) * speed
        parts = np.array([clipped, moved, squares, slack - clipped])
        weighted = terms.cost * parts[:3]
        factors = (terms.sign * weighted).sum(axis=1).astype(tile.dtype)
        v += (factors.reshape(3 * n, -1) @ tile).reshape(v.shape)
        moments += np.einsum("atij,btij->aib", weighted, parts)
        extents = np.abs([clipped + moved, squares]) * (terms.cost > 0) / terms.upper
        reach = np.maximum(reach, extents.max(axis=(1, 3)))
    return v, moments, reach


def _combine(a: Sums, b: Sums) -> Sums:
    return a[0] + b[0], a[1] + b[1], np.maximum(a[2], b[2])
