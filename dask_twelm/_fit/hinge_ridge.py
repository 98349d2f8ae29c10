"""The ridge of twin planes for many classes, where least squares is a poor guide.

Least squares must hold every other class's rows at −1, and needs a weak ridge for that. A hinge
lets nearly all of them go, so with that ridge a plane overfits the few rows that are left, and is
slow to solve too. Here the planes themselves are tried, from a strong ridge down to that one.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from .._core.sample import learning_share
from .._layers.hidden import HiddenLayer
from .._solvers.losses import Loss
from .._solvers.many_planes import quasi_newton
from .._solvers.monitor import Monitor
from .._solvers.objective import Penalty
from .._solvers.solve import Labeled, Problem, Start, solve
from .choice import RIDGES, SAMPLE_ROWS, TRIAL_WIDTH, ridge_unit
from .held_out import sharpness

FEW_CLASSES = 32
# Held-out scores settle long before the gap does.
_TOL, _STEPS = 0.1, 15


def strengthened_ridge(layer: HiddenLayer, C1: float, labeled: Labeled, loss: Loss) -> float:
    """C1 times a power of ten: the last with which the held-out log loss still fell."""
    rows = labeled.representative(2 * SAMPLE_ROWS)
    # A layer that has read labels has read these same rows, so the others can judge it too.
    is_fitted = learning_share(labeled.sample)[np.isin(labeled.sample.index, rows.index)]
    fitted = rows.take(is_fitted)
    judges = rows.take(~is_fitted & np.isin(rows.y, fitted.y))
    if not len(judges):
        return C1
    narrow = replace(layer.narrowed(TRIAL_WIDTH), dtype="float64")
    unit = ridge_unit(replace(layer, dtype="float64").matrix(rows.X[:500]), rows)
    # The ridge follows the variance of H, which a narrower layer has less of.
    share = ridge_unit(narrow.matrix(rows.X[:500]), rows) / unit
    data, solver = Labeled.of(fitted, labeled.n_targets), partial(quasi_newton, most_steps=_STEPS)
    best, least, coef = C1, np.inf, None
    for power in range(int(np.log10(RIDGES[0] * unit / C1).clip(0).round()), -1, -1):
        problem = Problem(data, narrow, Penalty(share * C1 * 10**power), loss)
        coef = solve(problem, solver, Monitor(_TOL, _STEPS), start=Start(coef)).coef
        found = round(sharpness(narrow.product(judges.X, coef), judges)[1], 3)
        if found >= least:
            break
        best, least = C1 * 10**power, found
    return float(f"{best:.3g}")
