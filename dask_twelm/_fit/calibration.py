"""Turn scores into probabilities, and errors into intervals, on rows held out from the planes."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from .._core.block import Block
from .._core.sample import standing_for
from .._progress import Progress
from .._solvers.solve import Labeled
from .held_out import cross_fitted_margins, sharpness
from .intervals import Intervals, fit_intervals
from .offsets import classes_to_offset, fit_offsets, rare_classes
from .outputs import mean_planes
from .regression import NumberTargets
from .result import Calibration, Solved
from .scores import class_scores, plane_scales
from .spec import FitSpec
from .tasks import Targets, unread

# With this many rows for each unit, a row of a common class has next to no pull on its own score.
_ROWS_PER_UNIT = 20
_MOST_SCORES = 2**19


def calibrate(
    spec: FitSpec, targets: Targets, solved: Solved, progress: Progress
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
            factors[rule] = sharpness(class_scores(margins * scales), rows)[0]
        # Offsets change what is predicted, so a model with explicit settings stays the paper's.
        if targets.reference is not None or (spec.hidden != "auto" and spec.C1 != "auto"):
            return Calibration(factors)
        rows, margins = with_more_common_rows(solved, data, rows, margins)
        for rule, scales in rules.items():
            if found := with_offsets(class_scores(margins * scales), rows, data, factors[rule]):
                factors[rule], offsets[rule] = found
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
