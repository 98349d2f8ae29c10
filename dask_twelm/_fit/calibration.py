"""Turn scores into probabilities, and errors into intervals, on rows held out from the planes."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

from .._core.block import Block
from .._core.hashing import value_hashes
from .._core.sample import standing_for, thin
from .._progress import Progress
from .._solvers import newton
from .._solvers.held_out import held_out_margins
from .._solvers.many_planes import solve_classes
from .._solvers.monitor import Monitor
from .._solvers.solve import Labeled, Problem, Solution, solve
from .intervals import Intervals, fit_intervals
from .model import Calibration, class_scores, mean_planes, plane_scales
from .plan import Solved
from .targets import NumberTargets, Targets, unread
from .trials import inverse_temperature

# With this many rows for each unit, a row of a common class has next to no pull on its own score.
_ROWS_PER_UNIT = 20
_MOST_SCORES = 2**19


def calibrate(
    targets: Targets, solved: Solved, progress: Progress
) -> Calibration | Intervals | None:
    if solved.to_calibrate is None:
        return None
    factors, offsets = {}, {}
    with progress.phase("calibration"):
        if (rows := targets.reference) is None:
            data, rows, margins = held_out_rows(solved, solved.layer.units.reads_labels)
        else:
            margins = solved.layer.product(rows.X, solved.coef)
        if isinstance(targets, NumberTargets):
            return fit_intervals(solved.layer, rows, mean_planes(margins), targets.center)
        rules = {rule: plane_scales(solved.coef, rule) for rule in ("raw", "normalized")}
        for rule, scales in rules.items():
            factors[rule] = inverse_temperature(class_scores(margins * scales), rows)[0]
        if targets.reference is not None:
            return Calibration(factors)
        rows, margins = with_more_common_rows(solved, data, rows, margins)
        # Offsets change what is predicted, so the paper's rule gets none.
        if found := with_offsets(class_scores(margins), rows, data, factors["raw"]):
            factors["raw"], offsets["raw"] = found
    return Calibration(factors, offsets or None)


def held_out_rows(solved: Solved, only_unread: bool) -> tuple[Labeled, Block, np.ndarray]:
    """The data that may judge the planes, some of its rows, and their cross-fitted margins."""
    assert solved.to_calibrate is not None
    problem, solution = solved.to_calibrate
    data, read = problem.data, None
    if only_unread:
        data = unread(problem.data)
        read = problem.data.sample.take(~np.isin(problem.data.sample.index, data.sample.index))
    problem = replace(problem, data=data, layer=solved.layer)
    return data, *cross_fitted_margins(problem, solution, read)


def with_offsets(
    scores: np.ndarray, rows: Block, data: Labeled, factor: float
) -> tuple[float, np.ndarray] | None:
    """Another factor, and offsets, if some classes need them."""
    if not (free := classes_to_offset(scores, rows, factor)).any():
        return None
    n_distinct = len(data.sample) * data.class_totals.sum() / data.sample.weight.sum()
    return fit_offsets(scores, rows, n_distinct, factor, free)


def with_more_common_rows(
    solved: Solved, data: Labeled, rows: Block, margins: np.ndarray
) -> tuple[Block, np.ndarray]:
    """A rare class competes with the tails of the common ones, which only many rows can show."""
    totals, common = data.class_totals, ~rare_classes(data.class_totals)
    if common.all() or data.n_rows < _ROWS_PER_UNIT * solved.layer.n_hidden:
        return rows, margins
    more = data.sample.take(common[data.sample.y] & ~np.isin(data.sample.index, rows.index))
    more = more.take(slice(_MOST_SCORES // len(totals)))
    own = data.sample.take(np.isin(data.sample.index, rows.index))
    joined = standing_for(Block.join([own, more]), totals)
    return joined, np.vstack([margins, solved.layer.product(more.X, solved.coef)])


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


# In standard errors, before the allowance for testing many classes.
_CLEAR = 2.5
# As a share of the mean weight of a class.
_RARE = 0.03


def rare_classes(totals: np.ndarray) -> np.ndarray:
    return totals < _RARE * totals.mean()


def classes_to_offset(scores: np.ndarray, rows: Block, factor: float) -> np.ndarray:
    """Which classes are rare, or get clearly too much or too little of softmax(factor·scores)."""
    n_classes = scores.shape[1]
    is_own = rows.y[:, None] == np.arange(n_classes)
    probabilities = softmax(factor * scores, axis=1)
    excess = rows.weight @ (probabilities - is_own)
    # The variance as observed, or as the probabilities promise it in the class's own rows.
    own_weight = (rows.weight @ is_own) / np.maximum(is_own.sum(axis=0), 1)
    promised = own_weight * (rows.weight @ (probabilities * (1 - probabilities)))
    observed = rows.weight**2 @ np.square(probabilities - is_own)
    limit = (_CLEAR + np.sqrt(np.log(n_classes))) * np.sqrt(np.maximum(observed, promised))
    return is_own.any(axis=0) & (rare_classes(rows.weight @ is_own) | (abs(excess) > limit))


def fit_offsets(
    scores: np.ndarray, rows: Block, n_rows: float, factor: float, free: np.ndarray
) -> tuple[float, np.ndarray]:
    """The factor and the `free` offsets that give softmax(factor·(scores + offsets)) least loss.

    The `rows` stand for `n_rows`. A weak prior keeps the factor finite where they are separable.
    """
    n_classes, weight = scores.shape[1], rows.weight * (n_rows / rows.weight.sum())
    is_own = rows.y[:, None] == np.arange(n_classes)
    logits = factor * (scores - scores.mean(axis=1, keepdims=True))

    def loss(unknowns: np.ndarray) -> tuple[float, np.ndarray]:
        gain = unknowns[0]
        logs = log_softmax(gain * logits + free * unknowns[1:], axis=1)
        excess = weight[:, None] * (np.exp(logs) - is_own)
        gradient = np.r_[(excess * logits).sum() + np.log(gain) / gain, free * excess.sum(axis=0)]
        return np.log(gain) ** 2 / 2 - weight @ logs[is_own], gradient

    start, bounds = np.r_[1.0, np.zeros(n_classes)], [(1e-3, None)] + [(None, None)] * n_classes
    best = minimize(loss, start, jac=True, bounds=bounds, options={"ftol": 1e-12}).x
    # Rounded, so that rounding elsewhere does not reach the probabilities.
    factor *= float(np.exp(np.log(best[0]).round(2)))
    return factor, best[1:].round(2) / factor
