"""Go on from rows that are gone.

Once it is fixed which terms are active, a plane's loss on some rows is a quadratic function, whose
size does not grow with them. That function stands for the old rows while Newton's method runs on
new ones. Its only error is that no old row can change sides.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from .._core.block import Block, spans
from .._core.codec import require, require_array, stored
from . import packed
from .curvature import Curvature
from .held_out import held_out_margins
from .hidden_rows import HiddenRows, Tiles
from .losses import TwinHinge
from .many_planes import planes_at_once
from .monitor import Monitor, PrecisionLost
from .newton import newton
from .objective import Penalty, Plane, coefs
from .solve import Problem, Solution, ridge_too_small


@stored("past")
@dataclass(frozen=True, eq=False)
class Past:
    """The old rows' loss for each plane, by its `gradients` and packed `hessians` at `coef`."""

    coef: np.ndarray
    gradients: np.ndarray
    hessians: np.ndarray

    def check(self) -> None:
        count, width = self.coef.shape
        require_array(self.gradients, "f", count, width)
        require_array(self.hessians, "f", count, len(packed.zeros(width)))
        require(self.hessians.dtype == float)  # LAPACK gets only their address.

    @classmethod
    def of(cls, problem: Problem, coef: np.ndarray) -> Past:
        """The rows of a problem that `coef` solves."""
        hidden, planes = _hidden(problem), problem.planes(coef)
        hessians: list[np.ndarray] = []
        for span in spans(len(planes), planes_at_once(len(planes), hidden.width)):
            Curvature().evaluate(hidden, planes[span], coef[span])
            hessians += map(_take_hessian, planes[span])
        return cls(coef, -problem.plane_penalty.times(coef), np.array(hessians))

    @classmethod
    def for_a_new_class(cls, problem: Problem, earlier: Past | None = None) -> Past:
        """For a class that no row has had. Any of them may be active in its plane, so all are."""
        hidden = _hidden(problem)
        plane = Plane(-1, problem.penalty, TwinHinge(problem.loss.C2), np.zeros(hidden.width))
        gradients = Curvature().evaluate(hidden, [plane], coefs([plane]))[1]
        hessians = _take_hessian(plane)[None]
        if earlier:
            gradients, hessians = gradients + earlier.gradients, hessians + earlier.hessians
        return cls(coefs([plane]), gradients, hessians)

    def faded(self, decay: float) -> Past:
        return Past(self.coef, decay * self.gradients, decay * self.hessians)

    def with_planes(self, places: np.ndarray, other: Past) -> Past:
        """With the plane of `other` before each of these places."""
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return Past(*(np.insert(own, places, more, axis=0) for own, more in pairs))

    def optimum(self, penalty: Penalty) -> np.ndarray:
        """The planes that the old rows alone would give."""
        coef, slopes = self.coef.copy(), self.gradients + penalty.times(self.coef)
        for k in np.flatnonzero(slopes.any(axis=1)):
            coef[k] -= penalty.factor(self.hessians[k].copy()).solve(slopes[k])
        return coef


def go_on(past: Past, problem: Problem, monitor: Monitor, rows: Block) -> tuple[Past, np.ndarray]:
    """Add a problem's rows. Also give the margins that some of its `rows` get when left out.

    The unknowns are the planes' moves from the old rows' optimum, so that those rows are a plain
    penalty, and the new ones have offsets.
    """
    hidden, ridge = _hidden(problem).kept_if_worthwhile(problem.data.n_rows), problem.plane_penalty
    planes, hessians, moves = problem.planes(None), past.hessians.copy(), []
    try:
        start = past.optimum(ridge)
        hidden = replace(hidden, rows=hidden.rows.map(partial(_offset, hidden.tiles, start)))
        rows = _offset(_hidden(problem).tiles, start, replace(rows, groups=None))
        for span in spans(len(planes), planes_at_once(len(planes), hidden.width)):
            for plane in planes[span]:
                matrix = packed.unpack(hessians[plane.label])
                # The old rows hold the intercept in place, and the ridge must spare it.
                matrix[-1, -1] -= ridge.C1 * ridge.has_intercept
                plane.penalty = Penalty(ridge.C1, 1.0, matrix)
            steps = replace(monitor, history=[])
            newton(hidden, planes[span], steps)
            monitor.history = max(monitor.history, steps.history, key=_last_gap)
            moves.append(held_out_margins(Solution(planes[span], problem.layer), rows))
            for plane in planes[span]:
                hessians[plane.label] += _take_hessian(plane)
                plane.penalty = ridge
    except (PrecisionLost, np.linalg.LinAlgError):
        raise ridge_too_small() from None
    coef = start + coefs(planes)
    return Past(coef, -ridge.times(coef), hessians), rows.offset + np.hstack(moves)


def _hidden(problem: Problem) -> HiddenRows:
    """In float64: the rows cannot be read again if rounding adds up to more than the ridge."""
    data = problem.data
    return HiddenRows.of(
        data.rows, problem.layer, data.sample, "float64", problem.loss.has_intercept
    )


def _offset(tiles: Tiles, coef: np.ndarray, block: Block) -> Block:
    offset = np.empty((len(block), len(coef)))
    for span, tile in tiles(block):
        offset[span] = tile @ coef.T
    return replace(block, offset=offset)


def _take_hessian(plane: Plane) -> np.ndarray:
    assert plane.active_gram is not None
    hessian = plane.loss.C2 * plane.active_gram + plane.own_gram
    plane.forget_grams()
    return hessian


def _last_gap(history: list[dict[str, float]]) -> float:
    return history[-1]["gap"] if history else -np.inf
