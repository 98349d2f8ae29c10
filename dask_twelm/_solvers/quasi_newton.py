"""L-BFGS for all planes at once, a pass a step, which makes no Grams and factors nothing.

Each plane moves in coordinates where some rough Hessian is diagonal. That is either a factor that
Newton's method has made, or one that follows from a single Gram for any number of classes.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import count

import numpy as np
from scipy.linalg import eigh

from .._core.block import Block
from .._jit import compiled
from .._layers.products import add_weighted_rows, products
from .._threads import map_threads
from .hidden_rows import HiddenRows, Tiles, add_loss
from .objective import Losses, Monitor, Plane, coefs, penalized, relative_gap
from .packed import Cholesky, Gram, GramSum, unpack

_MEMORY = 8


def descend(
    hidden: HiddenRows,
    planes: Sequence[Plane],
    coef: np.ndarray,
    factors: Sequence[Cholesky],
    tol: float,
    most_steps: Callable[[int], int],
) -> np.ndarray:
    """Go on from `coef` until the gaps seem within `tol`. The planes stay as they are.

    `most_steps` may depend on how many planes still move.
    """
    copies = [replace(plane, coef=start) for plane, start in zip(planes, coef, strict=True)]
    searches = [_Search(*each) for each in zip(copies, factors, strict=True)]
    moving = searches
    for taken in count(1):
        at = [search.plane for search in moving]
        sums = hidden.reduce("gradient", _gradients, Losses.of(at), coef)
        objective, size, gradient = penalized(at, coef, *sums)
        slopes = _solved(Cholesky.whiten, moving, gradient)
        for k, search in enumerate(moving):
            search.learn(coef[k], objective[k], size[k], slopes[k], 1.0, hidden.rounding)
        moving = [search for search in moving if search.plane.gap > tol]
        if not moving or taken >= most_steps(len(moving)):
            break
        steps = _solved(Cholesky.unwhiten, moving, np.array([search.step for search in moving]))
        coef = coefs([search.plane for search in moving]) + steps
    return coefs(copies)


def _solved(solve: Callable, searches: Sequence[_Search], vectors: np.ndarray) -> np.ndarray:
    if all(search.factor is searches[0].factor for search in searches):
        return solve(searches[0].factor, vectors)
    return np.array(
        map_threads(lambda k: solve(searches[k].factor, vectors[k]), range(len(vectors)))
    )


def descend_classes(
    hidden: HiddenRows, planes: Sequence[Plane], monitor: Monitor, most_steps: int
) -> None:
    """Improve one problem's planes in place, certify them, and give each its `rough_hessian`.

    Let G be the Gram of all rows and P the penalty. In coordinates where P = I and G = diag(λ), a
    plane's Hessian is about 1 + ρλ, where ρ is the share of the rows' weight that its quadratic
    terms have. As f curves at least like P, ½‖g‖² bounds the gap there.
    """
    gram, penalty = hidden.reduce("grams", _gram), planes[0].penalty.times(np.eye(hidden.width))
    spectrum, basis = eigh(unpack(gram.matrix(hidden.center)), penalty)
    moving, coef = [_Search(plane) for plane in planes], coefs(planes)
    for _ in range(most_steps):
        at = [search.plane for search in moving]
        totals, gradient = hidden.reduce("gradient", _class_gradients, Losses.of(at), coef)
        objective, size, gradient = penalized(at, coef, totals[:2], gradient)
        for k, (search, slope) in enumerate(zip(moving, gradient @ basis, strict=True)):
            diagonal = 1 + totals[2, k] / gram.weight * spectrum.clip(0)
            if search.learn(coef[k], objective[k], size[k], slope, diagonal, hidden.rounding):
                search.plane.rough_hessian = basis, diagonal
        monitor.record(planes)
        moving = [search for search in moving if search.plane.gap > monitor.tol]
        if monitor.exhausted or not moving:
            return
        steps = np.array([search.step for search in moving]) @ basis.T
        coef = coefs([search.plane for search in moving]) + steps


@dataclass(eq=False)
class _Search:
    """The `slope` at a plane's best point, the `step` to try from there, and what past ones showed.

    The `pairs` are steps s, changes y of the slope, and sᵀy.
    """

    plane: Plane
    factor: Cholesky | None = None
    slope: np.ndarray | None = None
    step: np.ndarray = field(init=False)
    pairs: deque[tuple] = field(default_factory=lambda: deque(maxlen=_MEMORY))

    def learn(
        self,
        coef: np.ndarray,
        objective: float,
        size: float,
        slope: np.ndarray,
        diagonal: np.ndarray | float,
        rounding: float,
    ) -> bool:
        """Move the plane to `coef` if the step was a gain, and else shorten the step."""
        plane = self.plane
        if self.slope is not None:
            before, after = self.slope @ self.step, slope @ self.step
            gain, noise = plane.objective - objective, rounding * plane.objective
            # Near the end f is lost in rounding, but the slopes still tell a gain.
            if not (gain > noise or (gain >= -noise and after < -before)):
                self.step = self.step * np.clip(-before / max(after - before, 1e-300), 0.1, 0.7)
                return False
            if after > before:
                self.pairs.append((self.step, slope - self.slope, after - before))
        # Copies, or a plane that is done would keep the arrays of all.
        plane.coef, plane.objective, self.slope = coef.copy(), float(objective), slope.copy()
        plane.gap = relative_gap(0.5 * slope @ slope, objective, size)
        self.step = self._downhill(slope, diagonal)
        return True

    def _downhill(self, slope: np.ndarray, diagonal: np.ndarray | float) -> np.ndarray:
        """The two loops of L-BFGS, with the rough Hessian scaled to the last pair."""
        step, amounts = -slope, []
        for s, y, curvature in reversed(self.pairs):
            amounts.append(s @ step / curvature)
            step -= amounts[-1] * y
        step /= diagonal
        if self.pairs:
            _, y, curvature = self.pairs[-1]
            step *= curvature / (y @ (y / diagonal))
        for s, y, curvature in self.pairs:
            step += (amounts.pop() - y @ step / curvature) * s
        return step


def _gram(block: Block, tiles: Tiles) -> Gram:
    gram = GramSum(tiles.center)
    for span, tile in tiles(block):
        gram.add(tile, np.arange(len(tile)), block.weight[span])
    return gram.finish()


def _gradients(
    block: Block, tiles: Tiles, losses: Losses, coef: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    totals, gradient = np.zeros((2, len(coef))), np.zeros(coef.shape)
    vectors = coef.astype(tiles.center.dtype)
    for span, H in tiles(block):
        add_loss(totals, gradient, losses.terms(block, span), products(vectors, H), H)
    return totals, gradient


def _class_gradients(
    block: Block, tiles: Tiles, losses: Losses, coef: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """As `_gradients`, with the cost of the quadratic terms as a third total.

    Arrays of terms for every class and row would cost more than the margins do. But a row's term
    depends only on whether the plane is its own, so there are just two kinds.
    """
    terms = losses.loss.terms(np.array([False, True]), np.ones(len(coef), bool))
    parts = terms.offset, terms.sign, terms.cost, terms.lower, terms.upper
    kinds = np.stack([part[0, 0] for part in np.broadcast_arrays(*parts)], axis=1)
    totals, gradient = np.zeros((3, len(coef))), np.zeros(coef.shape)
    vectors = coef.astype(tiles.center.dtype)
    for span, H in tiles(block):
        margins, is_own = vectors @ H.T, block.y[span] == losses.labels[:, None]
        _to_derivatives(margins, totals, kinds, is_own, block.weight[span].astype(float))
        add_weighted_rows(gradient, margins, H)
    return totals, gradient


@compiled()
def _to_derivatives(
    margins: np.ndarray, totals: np.ndarray, kinds: np.ndarray, own: np.ndarray, weight: np.ndarray
) -> None:
    """Add each term to the `totals`, and put its derivative in the place of its margin."""
    for k in range(len(margins)):
        loss = size = curved = 0.0
        for i in range(len(weight)):
            kind, margin = int(own[k, i]), margins[k, i]
            sign, cost = kinds[kind, 1], kinds[kind, 2] * weight[i]
            slack = kinds[kind, 0] + sign * margin
            clipped = min(max(slack, kinds[kind, 3]), kinds[kind, 4])
            loss += cost * clipped * (slack - 0.5 * clipped)
            size += 0.5 * cost * margin * margin
            curved += cost * (slack == clipped)
            margins[k, i] = sign * cost * clipped
        totals[0, k] += loss
        totals[1, k] += size
        totals[2, k] += curved
