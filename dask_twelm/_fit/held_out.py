"""Probabilities as a softmax of the scores, with one factor, so that they rank as the scores do."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy.optimize import minimize_scalar

from .._core.block import Block
from .._core.hashing import value_hashes
from .._core.sample import held_out_share, standing_for, thin
from .._solvers import newton
from .._solvers.held_out import held_out_margins
from .._solvers.many_planes import solve_classes
from .._solvers.monitor import Monitor
from .._solvers.solve import Labeled, Problem, Solution, solve

HELD_OUT_ROWS = 2_500
_MOST_WORK = 8e10  # planes × rows × n_hidden²
_MOST_MARGINS = 2**22
_REFIT_TOL = 1e-4


def cross_fitted_margins(
    problem: Problem, solution: Solution, read: Block | None = None
) -> tuple[Block, np.ndarray]:
    """Sample rows, weighted to stand for all, and their margins under planes fitted without.

    Rows that the layer has `read` join any refit, which is otherwise unlike the real planes.
    """
    data = problem.data
    affordable = _MOST_WORK / (len(solution.planes) * problem.layer.n_hidden**2)
    rows = thin(data.sample, int(np.clip(affordable, HELD_OUT_ROWS / 2, HELD_OUT_ROWS)))
    rows = rows.take(slice(max(_MOST_MARGINS // len(solution.planes), HELD_OUT_ROWS // 2)))
    groups_are_whole = rows.groups is None or (data.complete and len(rows) == len(data.sample))
    if not groups_are_whole or solution.planes[0].active_gram is None:
        # The planes' Hessians are missing, or hold rows that would have to be left out too.
        fitted = rows
        if read is not None:
            if rows.groups is not None:
                read = read.take(~np.isin(value_hashes(read.groups), value_hashes(rows.groups)))
            fitted = Block.join([rows, thin(read, 3 * len(rows))])
        smaller = replace(problem, data=Labeled.of(fitted, len(data.class_totals)))
        solution = solve(smaller, solve_classes, Monitor(_REFIT_TOL, newton.MAX_ITER))
    return standing_for(rows, data.class_totals), held_out_margins(solution, rows)


def sharpness(scores: np.ndarray, rows: Block) -> tuple[float, float]:
    """The factor s that gives softmax(s·scores) the least log loss on the rows, and that loss.

    As in Platt's method, the targets stop one row short of certainty, so that s stays finite.
    """
    weight = rows.weight / rows.weight.sum()
    scores = (scores - scores.max(axis=1, keepdims=True)).T.copy()
    doubt = 1 / ((1 / held_out_share(rows)).sum() + 2)
    target = (1 - doubt) * scores[rows.y, np.arange(len(rows))] + doubt * scores.mean(axis=0)
    expected, unit = weight @ target, -float(np.median(scores.min(axis=0))) or 1.0

    def loss(exponent: float) -> float:
        factor = np.exp(exponent) / unit
        return weight @ np.log(np.exp(factor * scores).sum(axis=0)) - factor * expected

    best = minimize_scalar(loss, bounds=(-5, 9), method="bounded", options={"xatol": 1e-3})
    # Rounded, so that rounding elsewhere does not reach the probabilities.
    return float(np.exp(round(best.x, 2)) / unit), float(best.fun)
