"""L-BFGS for all planes at once, a pass a step.

One Gram of all rows preconditions every class's plane. That brings a few classes near enough for
Newton's method to be cheap, and solves for more than could have matrices of their own.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from scipy.linalg import eigh

from .._core.block import Block
from .._jit import compiled
from .._layers.products import add_weighted_rows, products
from .hidden_rows import HiddenRows, Tiles, add_loss, evaluate
from .objective import Losses, Monitor, Plane, coefs, penalized, relative_gap
from .packed import Cholesky, Gram, GramSum, unpack

_MEMORY = 8
# From so many planes × rows × n_hidden² on, a start is worth so many steps.
_WORTH_A_START, _START_STEPS = 2e10, 25


def start_for_newton(hidden: HiddenRows, planes: Sequence[Plane]) -> np.ndarray:
    """The planes' coefficients, or better ones where several classes begin at zero.

    Newton's first steps from there move most rows across most hinges, and each move costs a row of
    a Gram. If H is kept, a gradient costs next to nothing.
    """
    coef, first = coefs(planes), planes[0]
    much_work = len(planes) * hidden.rows.n_rows * hidden.width**2 > _WORTH_A_START
    several_classes = len(planes) > 2 and not first.loss.has_intercept
    alike = all(plane.penalty.graph_term is first.penalty.graph_term for plane in planes)
    if coef.any() or not (hidden.is_kept and much_work and several_classes and alike):
        return coef
    gradient = evaluate(hidden, planes, coef).gradient
    # In the end a plane is curved by its own rows and about as many others. L-BFGS needs only the
    # shape of that Hessian, so its scale is left to suit the first step.
    share = min(2 / len({plane.label for plane in planes}), 1)
    factor = Cholesky(first.penalty.added_to(share * first.loss_hessian()) / share)
    copies, coef = [replace(plane) for plane in planes], -factor.solve(gradient)
    searches = [_Search(plane, hidden.rounding) for plane in copies]
    for _ in range(_START_STEPS):
        sums = hidden.reduce("gradient", _gradients, Losses.of(planes), coef)
        objective, _size, gradient = penalized(planes, coef, *sums)
        for k, slope in enumerate(factor.whiten(gradient)):
            searches[k].learn(coef[k], objective[k], slope, 1.0)
        coef = coefs(copies) + factor.unwhiten(np.array([search.step for search in searches]))
    return coefs(copies)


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
    moving, coef = [_Search(plane, hidden.rounding) for plane in planes], coefs(planes)
    for _ in range(most_steps):
        at = [search.plane for search in moving]
        totals, gradient = hidden.reduce("gradient", _class_gradients, Losses.of(at), coef)
        objective, size, gradient = penalized(at, coef, totals[:2], gradient)
        for k, (search, slope) in enumerate(zip(moving, gradient @ basis, strict=True)):
            diagonal = 1 + totals[2, k] / gram.weight * spectrum.clip(0)
            if search.learn(coef[k], objective[k], slope, diagonal):
                search.plane.gap = relative_gap(0.5 * slope @ slope, objective[k], size[k])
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

    These are in coordinates where a rough Hessian is diagonal. The `pairs` are steps s, changes y
    of the slope, and sᵀy.
    """

    plane: Plane
    rounding: float
    slope: np.ndarray | None = None
    step: np.ndarray = field(init=False)
    pairs: deque[tuple] = field(default_factory=lambda: deque(maxlen=_MEMORY))

    def learn(
        self, coef: np.ndarray, objective: float, slope: np.ndarray, diagonal: np.ndarray | float
    ) -> bool:
        """Move the plane to `coef` if the step was a gain, and else shorten the step."""
        plane = self.plane
        if self.slope is not None:
            before, after = self.slope @ self.step, slope @ self.step
            gain, noise = plane.objective - objective, self.rounding * plane.objective
            # Near the end f is lost in rounding, but the slopes still tell a gain.
            if not (gain > noise or (gain >= -noise and after < -before)):
                self.step = self.step * np.clip(-before / max(after - before, 1e-300), 0.1, 0.7)
                return False
            if after > before:
                self.pairs.append((self.step, slope - self.slope, after - before))
        # Copies, or a plane that is done would keep the arrays of all.
        plane.coef, plane.objective, self.slope = coef.copy(), float(objective), slope.copy()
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
