"""Solve for the planes of any number of classes in a bounded amount of memory.

Newton's method keeps L × L matrices for each plane. Where those would be too many, the planes go
by L-BFGS, which keeps none. Any that it has not certified by the time that it has cost as much as
Newton's method would are finished by that method, a batch at a time.

Let G be the Gram of all rows and P the penalty. In coordinates where P = I and G = diag(λ), a
plane's Hessian is about 1 + ρλ, where ρ is the share of the rows' weight that its quadratic terms
have. That preconditions L-BFGS. As f curves at least like P, ½‖g‖² bounds the gap there.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np
from scipy.linalg import eigh

from .._core.block import Block, spans
from .._jit import compiled
from .._layers.products import add_weighted_rows
from . import packed
from .curvature import Curvature
from .hidden_rows import HiddenRows, Tiles
from .losses import Loss
from .monitor import Monitor, PrecisionLost, relative_gap
from .newton import newton
from .objective import Plane, coefs
from .packed import Gram, GramSum

# These are fixed, so that the model does not depend on the machine.
_MOST_BYTES = 2**29
_FEW_PLANES, _SMALLEST_BATCH, _LARGEST_BATCH = 32, 8, 16
_QUASI_NEWTON_STEPS = 120

_MEMORY = 8


def planes_at_once(n_planes: int, width: int) -> int:
    """How many of the planes have matrices of their own at any one time."""
    # A plane's matrices, rows staged for them, and its terms for a tile, with two threads.
    affordable = _MOST_BYTES // (36 * width**2 + 11_000 * width + 600_000)
    few = n_planes <= max(affordable, _FEW_PLANES)
    return n_planes if few else min(max(affordable, _SMALLEST_BATCH), _LARGEST_BATCH)


def solve_classes(hidden: HiddenRows, planes: Sequence[Plane], monitor: Monitor) -> None:
    """Like `newton`; but of many planes, only the first and a few others are left with Grams."""
    size = planes_at_once(len(planes), hidden.width)
    if size == len(planes) or planes[0].loss.has_intercept:
        return newton(hidden, planes, monitor)
    for plane in planes:
        plane.forget_grams()
    quasi_newton(hidden, planes, monitor, _QUASI_NEWTON_STEPS)
    left = [plane for plane in planes if plane.gap > monitor.tol]
    if left and not monitor.exhausted:
        for span in spans(len(left), size):
            _finish(hidden, left[span], monitor)
            monitor.on_iteration(planes)
            if monitor.progress:
                monitor.progress.say(f"Newton's method has finished {span.stop}/{len(left)} planes")
        monitor.record(planes)
    # Held-out margins learn from these how far the rough Hessians are from the true ones.
    examples = planes[:: -(-len(planes) // size)]
    Curvature().evaluate(hidden, examples, coefs(examples))
    return None


def _finish(hidden: HiddenRows, batch: Sequence[Plane], monitor: Monitor) -> None:
    for plane in batch:
        plane.forget_grams()
    newton(hidden, batch, Monitor(monitor.tol, monitor.max_iter - len(monitor.history)))
    for plane in batch:
        plane.own_gram = plane.active_gram = plane.gram_coef = plane.projections = None


def quasi_newton(
    hidden: HiddenRows, planes: Sequence[Plane], monitor: Monitor, most_steps: int
) -> None:
    """Improve the planes in place, a pass a step, and give each its `rough_hessian`."""
    gram = hidden.reduce("grams", _gram)
    penalty = planes[0].penalty.times(np.eye(hidden.width))
    spectrum, basis = eigh(packed.unpack(gram.matrix(hidden.center)), penalty)
    spectrum, loss = spectrum.clip(0), planes[0].loss

    def evaluate(which: np.ndarray, at: np.ndarray) -> _Points:
        coef = (at @ basis.T).astype(hidden.tiles.center.dtype)
        labels = np.array([planes[k].label for k in which.tolist()])
        (losses, curved), gradient = hidden.reduce("gradient", _gradient_pass, loss, labels, coef)
        if not np.isfinite(losses).all():
            raise PrecisionLost
        return _Points(at, losses + 0.5 * _dot(at, at), gradient @ basis + at, curved / gram.weight)

    which = np.arange(len(planes))
    search = _Search(evaluate(which, coefs(planes) @ penalty @ basis), spectrum)
    for steps_left in reversed(range(most_steps)):
        best = search.best
        bounds = 0.5 * _dot(best.gradient, best.gradient)
        # No more than the size that the other solvers find, so the test is no weaker.
        sizes = 0.5 * np.square(best.at) @ (1 + min(loss.C2, 1) * spectrum)
        for i, coef in enumerate(best.at @ basis.T):
            plane = planes[int(which[i])]
            plane.coef, plane.objective = coef.copy(), float(best.objective[i])
            plane.gap = relative_gap(bounds[i], plane.objective, sizes[i])
            plane.rough_hessian = basis, 1 + best.share[i] * spectrum
        monitor.record(planes)
        going_on = np.array([planes[k].gap > monitor.tol for k in which.tolist()])
        if monitor.exhausted or not steps_left or not going_on.any():
            return
        which = which[going_on]
        search.keep(going_on)
        trial = evaluate(which, search.best.at + search.step)
        search.learn(trial, 1e-6 if hidden.is_float32 else 1e-14)


@dataclass
class _Points:
    """A row for each plane: where it is, f and its gradient there, and ρ."""

    at: np.ndarray
    objective: np.ndarray
    gradient: np.ndarray
    share: np.ndarray

    def arrays(self) -> list[np.ndarray]:
        return [getattr(self, field.name) for field in fields(self)]


class _Search:
    """The planes' `best` points, the `step` to try from each, and what past steps have shown."""

    def __init__(self, start: _Points, spectrum: np.ndarray) -> None:
        self.best, self._spectrum = start, spectrum
        # Each has steps s, changes y of the gradient, and 1/sᵀy, or 0 for a pair to be ignored.
        self._pairs: list[tuple[np.ndarray, ...]] = []
        self.step = self._downhill()

    def keep(self, planes: np.ndarray) -> None:
        if not planes.all():
            self.best = _Points(*(array[planes] for array in self.best.arrays()))
            self._pairs = [tuple(array[planes] for array in pair) for pair in self._pairs]
            self.step = self.step[planes]

    def learn(self, trial: _Points, rounding: float) -> None:
        """Move the planes whose step was a gain, and shorten the step of the others."""
        best, step = self.best, self.step
        before, after = _dot(best.gradient, step), _dot(trial.gradient, step)
        gain, noise = best.objective - trial.objective, rounding * best.objective
        # Near the end f is lost in rounding, but the slopes still tell a gain.
        moved = (gain > noise) | ((gain >= -noise) & (after < -before))
        inverse = _ratio(1.0 * moved, after - before)
        pair = step.astype(np.float32), (trial.gradient - best.gradient).astype(np.float32), inverse
        self._pairs = [*self._pairs, pair][-_MEMORY:]
        for old, new in zip(best.arrays(), trial.arrays(), strict=True):
            old[moved] = new[moved]
        shorter = _ratio(-before, after - before).clip(0.1, 0.7)
        self.step = np.where(moved[:, None], self._downhill(), shorter[:, None] * step)

    def _downhill(self) -> np.ndarray:
        """The two loops of L-BFGS, with the preconditioner scaled to the last usable pair."""
        step, amounts = -self.best.gradient, []
        for s, y, inverse in reversed(self._pairs):
            amounts.append(inverse * _dot(s, step))
            step -= amounts[-1][:, None] * y
        compliance = 1 / (1 + self.best.share[:, None] * self._spectrum)
        scale = np.ones(len(step))
        for _, y, inverse in self._pairs[-2:]:
            found = _ratio(np.ones(len(step)), inverse * _dot(y, compliance * y))
            scale = np.where(found > 0, found, scale)
        step *= scale[:, None] * compliance
        for s, y, inverse in self._pairs:
            step += (amounts.pop() - inverse * _dot(y, step))[:, None] * s
        return step


def _dot(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", a, b)


def _ratio(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """a/b where b is positive, and else 0."""
    return np.divide(a, b, out=np.zeros(len(b)), where=b > 1e-300)


def _gram(block: Block, tiles: Tiles) -> Gram:
    gram = GramSum(tiles.center)
    for span, tile in tiles(block):
        gram.add(tile, np.arange(len(tile)), block.weight[span])
    return gram.finish()


def _gradient_pass(
    block: Block, tiles: Tiles, loss: Loss, labels: np.ndarray, coef: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each plane's loss and the cost of its quadratic terms; and the gradient of its loss.

    Arrays of terms for every plane and row would cost more than the margins do. But a row's term
    depends only on whether the plane is its own, so there are just two kinds.
    """
    terms = loss.terms(np.array([False, True]), np.array([True]))
    parts = terms.offset, terms.sign, terms.cost, terms.lower, terms.upper
    kinds = np.stack([part.ravel() for part in np.broadcast_arrays(*parts)], axis=1)
    totals, gradient = np.zeros((2, len(coef))), np.zeros(coef.shape)
    for span, H in tiles(block):
        margins, y = coef @ H.T, block.y[span].astype(np.intp)
        _to_derivatives(margins, totals, kinds, labels, y, block.weight[span].astype(float))
        add_weighted_rows(gradient, margins, H)
    return totals, gradient


@compiled()
def _to_derivatives(
    margins: np.ndarray,
    totals: np.ndarray,
    kinds: np.ndarray,
    labels: np.ndarray,
    y: np.ndarray,
    weight: np.ndarray,
) -> None:
    """Add each term to the `totals`, and put its derivative in the place of its margin."""
    for k in range(len(labels)):
        loss = curved = 0.0
        for i in range(len(y)):
            kind = int(y[i] == labels[k])
            sign, cost = kinds[kind, 1], kinds[kind, 2] * weight[i]
            slack = kinds[kind, 0] + sign * margins[k, i]
            clipped = min(max(slack, kinds[kind, 3]), kinds[kind, 4])
            loss += cost * clipped * (slack - 0.5 * clipped)
            curved += cost * (slack == clipped)
            margins[k, i] = sign * cost * clipped
        totals[0, k] += loss
        totals[1, k] += curved
