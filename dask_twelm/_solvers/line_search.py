"""An all but exact line search from one pass, with a result that does not grow with the rows.

Along a line the slope of f is piecewise linear, a + b·t, with a kink wherever a row changes side.
A pass sums the changes of a and b over the kinks in each rung of a fine ladder of step lengths.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from .._core.block import Block
from .._layers.products import products
from .hidden_rows import HiddenRows, Tiles
from .losses import Terms
from .objective import Losses, Plane

# Eight rungs to an octave, with a step of exactly 1 among them.
_LADDER = np.r_[0.0, 2.0 ** (np.arange(-320, 17) / 8)]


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
