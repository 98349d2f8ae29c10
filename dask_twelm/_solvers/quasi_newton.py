"""L-BFGS for all planes at once, a pass a step, which makes no Grams and factors nothing.

Each plane moves in the coordinates where some rough Hessian is the identity. That may be one of its
own from an earlier point, or one that all planes share.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from .._core.block import Block
from .._layers.products import products
from .._threads import map_threads
from .hidden_rows import HiddenRows, Tiles, add_loss
from .objective import Losses, Monitor, Plane, coefs, penalized, relative_gap
from .packed import Cholesky

_MEMORY = 8


def shared_hessian(at_zero: Plane, n_planes: int) -> Cholesky:
    """A guess at every class's last Hessian, from one plane's Grams at zero, which hold all rows.

    In the end a plane is curved by its own rows, and by about as many of the others. L-BFGS needs
    only the shape, so the scale is left to suit its first step.
    """
    share = min(2 / n_planes, 1)
    return Cholesky(at_zero.penalty.added_to(share * at_zero.loss_hessian()) / share)


def quasi_newton(
    hidden: HiddenRows,
    planes: Sequence[Plane],
    monitor: Monitor,
    most_steps: int,
    floor: Cholesky | None = None,
) -> None:
    """Improve planes that have a `rough_hessian`, in place.

    Their gaps are bounds if f curves at least like `floor`. Without one, they are only estimates.
    """
    searches, trial = [_Search(plane) for plane in planes], coefs(planes)
    for _ in range(most_steps):
        moving = [search.plane for search in searches]
        sums = hidden.reduce("gradient", _gradient_pass, Losses.of(moving), trial)
        objective, size, gradient = penalized(moving, trial, *sums)
        slopes = _by_plane(Cholesky.whiten, moving, gradient)
        bounds = 0.5 * np.square(floor.whiten(gradient) if floor else slopes).sum(axis=1)
        for k, (search, plane) in enumerate(zip(searches, moving, strict=True)):
            if search.learn(objective[k], slopes[k].copy(), hidden.rounding):
                plane.coef, plane.objective = trial[k].copy(), float(objective[k])
                plane.gap = relative_gap(bounds[k], objective[k], size[k])
        monitor.record(planes)
        searches = [search for search in searches if search.plane.gap > monitor.tol]
        if monitor.exhausted or not searches:
            return
        moving, steps = [search.plane for search in searches], [search.step for search in searches]
        trial = coefs(moving) + _by_plane(Cholesky.unwhiten, moving, np.array(steps))


@dataclass(eq=False)
class _Search:
    """The `slope` at a plane's best point, the `step` to try from there, and what past ones showed.

    The `pairs` are steps s, changes y of the slope, and sᵀy.
    """

    plane: Plane
    slope: np.ndarray | None = None
    step: np.ndarray = field(init=False)
    pairs: deque[tuple] = field(default_factory=lambda: deque(maxlen=_MEMORY))

    def learn(self, objective: float, slope: np.ndarray, rounding: float) -> bool:
        """Take what was found after the step, and say whether to move there; if not, shorten it."""
        if self.slope is not None:
            before, after = self.slope @ self.step, slope @ self.step
            gain, noise = self.plane.objective - objective, rounding * self.plane.objective
            # Near the end f is lost in rounding, but the slopes still tell a gain.
            if not (gain > noise or (gain >= -noise and after < -before)):
                self.step = self.step * np.clip(-before / max(after - before, 1e-300), 0.1, 0.7)
                return False
            if after > before:
                self.pairs.append((self.step, slope - self.slope, after - before))
        self.slope, self.step = slope, self._downhill(slope)
        return True

    def _downhill(self, slope: np.ndarray) -> np.ndarray:
        """The two loops of L-BFGS."""
        step, amounts = -slope, []
        for s, y, curvature in reversed(self.pairs):
            amounts.append(s @ step / curvature)
            step -= amounts[-1] * y
        if self.pairs:
            _, y, curvature = self.pairs[-1]
            step *= curvature / (y @ y)
        for s, y, curvature in self.pairs:
            step += (amounts.pop() - y @ step / curvature) * s
        return step


def _by_plane(solve: Callable, planes: Sequence[Plane], vectors: np.ndarray) -> np.ndarray:
    """Solve for each plane's vector with its rough Hessian; at once for those that share one."""
    sharing: dict[Cholesky | None, list[int]] = {}
    for k, plane in enumerate(planes):
        sharing.setdefault(plane.rough_hessian, []).append(k)
    result = np.empty_like(vectors)

    def fill_in(factor: Cholesky | None) -> None:
        result[sharing[factor]] = solve(factor, vectors[sharing[factor]])

    map_threads(fill_in, list(sharing))
    return result


def _gradient_pass(
    block: Block, tiles: Tiles, losses: Losses, coef: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    totals, gradient = np.zeros((2, len(coef))), np.zeros(coef.shape)
    vectors = coef.astype(tiles.center.dtype)
    for span, H in tiles(block):
        add_loss(totals, gradient, losses.terms(block, span), products(vectors, H), H)
    return totals, gradient
