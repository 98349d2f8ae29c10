"""Solve the hard corner of the problem on the driver, between passes.

Where a class has rows of its own, they hold its plane in place, and Newton's quadratic model is all
but exact. Where it has none, only hinges hold the plane, and they let go a few at a time, at a pass
each. So a step minimises the quadratic model with the hinges of a `Watchlist` kept exact.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from .._data.block import Block
from . import packed
from .gram import GramSum
from .hidden_rows import Tiles
from .line_search import shortened_step, slope_changes
from .objective import Losses, Plane, Terms

_MOST_STEPS = 15


@dataclass(frozen=True)
class Watched:
    """Some of the training rows, their H, and the `center` of their `Tiles`."""

    rows: Block
    H: np.ndarray
    center: np.ndarray

    @classmethod
    def of(cls, rows: Block, tiles: Tiles) -> Watched:
        assert tiles.layer is not None
        return cls(rows, tiles.layer.threaded_matrix(rows.X), tiles.center)

    def margins(self, coef: np.ndarray) -> np.ndarray:
        return (self.H @ coef.astype(self.H.dtype)).astype(float)

    def gram(self, cost: np.ndarray, added: np.ndarray, removed: np.ndarray) -> np.ndarray:
        """Σ cost·hhᵀ over the rows at the positions `added`, less that over `removed`; packed."""
        change = GramSum(self.center)
        change.add(self.H, added, cost)
        change.add(self.H, removed, cost, -1)
        return change.finish().matrix(self.center.astype(float))

    def step(self, plane: Plane, gradient: np.ndarray, enough: float) -> np.ndarray:
        """The step from the plane's `coef`, refined until less than `enough` is to be gained."""
        terms = Losses.of([plane]).terms(self.rows)
        sign = np.broadcast_to(terms.sign, terms.cost.shape)[0]
        cost, slack = (terms.cost * terms.hinged)[0], 1 + sign * self.margins(plane.coef)
        hinges = Terms(np.ones((1, len(cost)), bool), 1.0, cost[None], cost[None])
        matrix, step = plane.hessian_matrix(), np.zeros_like(plane.coef)
        for _ in range(_MOST_STEPS):
            direction = -packed.Cholesky(matrix.copy()).solve(gradient)
            speed, slope = sign * self.margins(direction), gradient @ direction
            length = shortened_step(slope_changes(hinges, slack[None], speed[None])[:, 0], slope)
            was_active, slack = slack > 0, slack + length * speed
            step += length * direction
            turned = np.flatnonzero((was_active != (slack > 0)) & (cost > 0))
            if -0.5 * slope < enough or not len(turned):
                break
            matrix += self.gram(cost, turned[~was_active[turned]], turned[was_active[turned]])
            pull = sign * cost * np.abs(slack) * (was_active != (slack > 0))
            gradient = (1 - length) * gradient + pull.astype(self.H.dtype) @ self.H
        return step
