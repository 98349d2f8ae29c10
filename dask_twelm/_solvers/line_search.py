"""An all but exact line search from one pass, with a result that does not grow with the rows.

Along a line the slope of f is piecewise linear, a + b·t, with a kink wherever a row changes side.
A pass sums the changes of a and b over the kinks in each rung of a fine ladder of step lengths.
"""

from __future__ import annotations

import numpy as np

from .objective import Terms

# Eight rungs to an octave, with a step of exactly 1 among them.
_LADDER = np.r_[0.0, 2.0 ** (np.arange(-320, 17) / 8)]


def slope_changes(terms: Terms, slack: np.ndarray, speed: np.ndarray) -> np.ndarray:
    """For slacks u + t·speed: a and b at t = 0, then their changes; shape (2, planes, rungs)."""
    counts = terms.counts(slack)
    pull = terms.cost * speed
    turning = terms.hinged & (counts != (slack + _LADDER[-1] * speed > 0))
    planes, _ = np.nonzero(turning)
    rungs = np.searchsorted(_LADDER, -slack[turning] / speed[turning]).clip(1, len(_LADDER) - 1)
    cells, shape = planes * len(_LADDER) + rungs, (len(slack), len(_LADDER))
    entering = np.where(counts[turning], -1.0, 1.0)
    changes = np.empty((2, *shape))
    for change, share in zip(changes, (pull * slack, pull * speed), strict=True):
        change[:] = np.bincount(cells, entering * share[turning], change.size).reshape(shape)
        change[:, 0] = (share * counts).sum(axis=1)
    return changes


def shortened_step(changes: np.ndarray, slope: float) -> float:
    """`best_step` along a Newton direction with this `slope`, where the rows add only kinks.

    The slope and the curvature at the start are those of the whole model, not of these rows.
    """
    kinks = changes.copy()
    kinks[:, 0] = 0
    return best_step(kinks, slope, -slope)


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
