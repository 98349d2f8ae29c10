"""What is solved on the driver between passes: the length of a step, and the hardest rows.

Along a line the slope of f is piecewise linear, a + b·t, with a kink wherever a row changes side.
A pass sums the changes of a and b over the kinks in each rung of a fine ladder of step lengths,
which gives an all but exact line search, with a result that does not grow with the rows.

Where a class has rows of its own, they hold its plane in place, and Newton's quadratic model is all
but exact. Where it has none, only hinges hold the plane, and they let go a few at a time, at a pass
each. Such rows have a high leverage hᵀA⁻¹h. A pass brings back a bounded number of them, and a step
minimises the quadratic model with their hinges kept exact.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .._core.block import Block
from .._layers.products import add_weighted_rows, products
from . import packed
from .hidden_rows import HiddenRows, Tiles, with_intercept
from .losses import Terms
from .monitor import N_PROJECTIONS
from .objective import Losses, Plane
from .packed import GramSum

# Leverages add up to the number of units, so more rows need no larger a set.
_SHARE_OF_ROWS, _ROWS_PER_UNIT, _MOST_VALUES = 0.06, 64, 2**25
_MOST_STEPS = 15

# Eight rungs to an octave, with a step of exactly 1 among them.
_LADDER = np.r_[0.0, 2.0 ** (np.arange(-320, 17) / 8)]


@dataclass(frozen=True)
class Screening:
    """What a pass needs to pick `size` rows: `projections` by label, and each plane's group."""

    projections: np.ndarray
    groups: np.ndarray
    size: int

    @classmethod
    def if_worthwhile(cls, hidden: HiddenRows, planes: Sequence[Plane]) -> Screening | None:
        """None where a few more factorisations for each plane would cost more than a pass."""
        n_rows, n_features, width = hidden.rows.n_rows, hidden.rows.n_features, hidden.width
        known = [plane.projections for plane in planes if plane.projections is not None]
        cheap_pass = hidden.is_kept or n_rows * (n_features + 40) < 2 * len(planes) * width**2
        if cheap_pass or len(known) < len(planes):
            return None
        affordable = _MOST_VALUES // max(width, 8 * n_features)
        size = min(int(_SHARE_OF_ROWS * n_rows), _ROWS_PER_UNIT * width, affordable)
        _, first, groups = np.unique([plane.label for plane in planes], True, True)
        return cls(np.vstack([known[k] for k in first]), groups, size + 1)

    def leverage(self, terms: Terms, projected: np.ndarray) -> np.ndarray:
        """For each term, from a tile's products with the projections."""
        squares = np.square(projected).reshape(-1, N_PROJECTIONS, projected.shape[1])
        return terms.cost * squares.mean(axis=1)[self.groups]


def priority(terms: Terms, slack: np.ndarray, leverage: np.ndarray) -> np.ndarray:
    """How much each row is needed in the working set. A missed active row blocks the step."""
    distance = np.maximum(slack, -3 * slack) + 0.05
    return (terms.hinged * np.sqrt(leverage) / distance).max(axis=(0, 1))


@dataclass(frozen=True)
class Shortlist:
    """The `size` rows of the highest priority so far."""

    rows: Block
    priority: np.ndarray
    size: int

    @classmethod
    def of(cls, rows: Block, priority: np.ndarray, size: int) -> Shortlist:
        best = np.flatnonzero(priority > 0)
        if len(best) > size:
            best = np.sort(best[np.argpartition(priority[best], -size)[-size:]])
        return cls(rows.take(best), priority[best], size)

    def __add__(self, other: Shortlist) -> Shortlist:
        rows = Block.join([self.rows, other.rows])
        return self.of(rows, np.r_[self.priority, other.priority], self.size)

    def __sizeof__(self) -> int:
        return self.rows.__sizeof__()


class WorkingSet:
    """Some of the training rows, with their H."""

    def __init__(self, rows: Block, tiles: Tiles) -> None:
        assert tiles.layer is not None
        self.rows, self.center = rows, tiles.center
        self.H = with_intercept(tiles.layer.threaded_matrix(rows.X), tiles.intercept)

    def step(self, plane: Plane, gradient: np.ndarray, enough: float) -> np.ndarray:
        """The step from the plane's `coef`, refined until less than `enough` is to be gained."""
        terms = Losses.of([plane]).terms(self.rows)
        slack = terms.slack(self._margins(plane.coef))
        matrix, step = plane.hessian_matrix(), np.zeros_like(plane.coef)
        for _ in range(_MOST_STEPS):
            direction = -packed.Cholesky(matrix.copy()).solve(gradient)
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
    """One pass that finds each plane's best t along coef + t·direction."""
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
