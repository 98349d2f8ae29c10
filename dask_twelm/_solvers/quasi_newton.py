"""L-BFGS for the planes of many classes at once, with no L × L matrix for any one of them.

Let G be the Gram of all rows and P the penalty. In coordinates where P = I and G = diag(λ), a
plane's Hessian is about 1 + ρλ, where ρ is the share of the rows' weight that its quadratic terms
have. That is the preconditioner. As f curves at least like P, ½‖g‖² bounds the gap there.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np
from scipy import sparse
from scipy.linalg import eigh

from .._data.block import Block
from .._losses.loss import Loss
from . import packed
from .certificate import relative_gap
from .gram import Gram, GramSum
from .hidden_rows import HiddenRows, Tiles
from .monitor import Monitor, PrecisionLost
from .objective import Plane, coefs

_MEMORY = 8
# Past steps are forgotten when ρ falls by more than this, as f then curves quite differently.
_STALE = 0.7
# With a larger share of terms that pull, a dense product is the faster way to the gradient.
_DENSE_SHARE = 0.15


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
        losses, curved, gradient = hidden.reduce("gradient", _sparse_pass, loss, labels, coef)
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
        stale = moved & (trial.share < _STALE * best.share)
        inverse = _ratio(1.0 * (moved & ~stale), after - before)
        for _, _, earlier in self._pairs:
            earlier[stale] = 0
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


def _sparse_pass(
    block: Block, tiles: Tiles, loss: Loss, labels: np.ndarray, coef: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each plane's loss, the cost of its quadratic terms, and the gradient of its loss.

    A row of another class costs nothing at a margin of −1 or less, and nearly all are there. So
    only the remaining pairs of a plane and a row are looked at, as the rows of a two-class problem.
    """
    n = len(coef)
    losses, curved, gradient = np.zeros(n), np.zeros(n), np.zeros(coef.shape)
    for span, H in tiles(block):
        margins, is_own = coef @ H.T, labels[:, None] == block.y[span]
        pairs = np.flatnonzero((margins > -1) | is_own)
        starts = np.searchsorted(pairs, len(H) * np.arange(n + 1))
        plane = np.repeat(np.arange(n), np.diff(starts))
        row = pairs - len(H) * plane
        terms = loss.terms(is_own.take(pairs), np.array([True]))
        slack, cost = terms.slack(margins.take(pairs)), terms.cost * block.weight[span][row]
        clipped = terms.clip(slack)
        derivative = cost * clipped
        losses += np.bincount(plane, (derivative * (slack - 0.5 * clipped)).ravel(), n)
        curved += np.bincount(plane, (cost * terms.is_quadratic(slack)).ravel(), n)
        values = (terms.sign * derivative).ravel().astype(H.dtype)
        factors = sparse.csr_array((values, row, starts), margins.shape)
        gradient += (factors.toarray() if len(pairs) > _DENSE_SHARE * margins.size else factors) @ H
    return losses, curved, gradient
