"""What the planes would be without some rows, or with more, for a small part of a refit's price.

Once it is fixed which terms are active, a plane's loss is a quadratic function, whose size does not
grow with the rows. Dropping rows changes its Hessian by a matrix of low rank, so the Newton step
that refits without them has a closed form. And the function can stand for rows that are gone, while
Newton's method runs on new ones. Both are exact as long as no other row changes side.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from .._core.block import Block, spans
from .._core.codec import require, require_array, stored
from .._core.labels import factorize
from .._core.sample import held_out_share
from .._threads import map_threads
from . import packed
from .hidden_rows import HiddenRows, Tiles, evaluate, with_intercept
from .losses import TwinHinge
from .newton import newton
from .objective import Losses, Monitor, Penalty, Plane, PrecisionLost, coefs
from .solve import Problem, Solution, planes_at_once, ridge_too_small

_LEAST_FREEDOM = 1e-10


def group_members(groups: np.ndarray) -> list[np.ndarray]:
    """The positions of each group's rows."""
    _, codes = factorize(groups)
    return np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])


def held_out_margins(solution: Solution, rows: Block) -> np.ndarray:
    """h·β for some training rows, each left out in turn, or each of their `groups`.

    The shape is (rows, planes). Groups must be whole: none may have other rows in the fit.
    Of many planes, only a few have Hessians. The others' steps are taken with their rough Hessians,
    and scaled by how far such steps are off for those few.
    """
    H = solution.layer.threaded_matrix(rows.X).astype(float)
    H = with_intercept(H, solution.planes[0].loss.has_intercept)
    H = H if solution.basis is None else H @ solution.basis
    margins = coefs(solution.planes) @ H.T
    terms = Losses.of(solution.planes).terms(rows)
    slack = terms.slack(margins)
    curvature = (terms.cost * terms.is_quadratic(slack)).sum(axis=0)
    derivative = (terms.sign * terms.cost * terms.clip(slack)).sum(axis=0)
    share = held_out_share(rows)
    groups = None if rows.groups is None else group_members(rows.groups)

    def shift(k: int) -> np.ndarray:
        # Alone, a row whose loss is flat moves nothing, and needs no leverage.
        needed = derivative[k] != 0 if groups is None else np.ones(len(H), bool)
        whitened = solution.planes[k].hessian().whiten(H[needed])
        moved = np.zeros(len(H))
        if groups is None:
            leverage = np.einsum("ij,ij->i", whitened, whitened) * share[needed]
            freedom = np.maximum(1 - curvature[k, needed] * leverage, _LEAST_FREEDOM)
            moved[needed] = leverage * derivative[k, needed] / freedom
        for at in groups or ():
            leverage = whitened[at] @ whitened[at].T
            freedom = (1 + _LEAST_FREEDOM) * np.eye(len(at)) - curvature[k, at, None] * leverage
            moved[at] = leverage @ np.linalg.solve(freedom, derivative[k, at])
        return moved

    known = [k for k, plane in enumerate(solution.planes) if plane.active_gram is not None]
    shifts = exact = np.array(map_threads(shift, known))
    if len(known) < len(margins):
        shifts = _rough_shifts(solution.planes, H, derivative, share, groups)
        is_own = rows.y == np.array([[plane.label] for plane in solution.planes])
        for kind in (is_own, ~is_own):
            if rough := abs(shifts[known][kind[known]]).sum():
                shifts[kind] *= abs(exact[kind[known]]).sum() / rough
        shifts[known] = exact
    return (margins + shifts).T


def _rough_shifts(
    planes: Sequence[Plane],
    H: np.ndarray,
    derivative: np.ndarray,
    share: np.ndarray,
    groups: list[np.ndarray] | None,
) -> np.ndarray:
    """A rough Hessian holds no row in particular, so there is nothing to take out of it."""
    hessians = [plane.rough_hessian for plane in planes if plane.rough_hessian]
    H, inverses = H @ hessians[0][0], 1 / np.array([diagonal for _, diagonal in hessians])
    if groups is None:
        return inverses @ np.square(H).T * share * derivative
    shifts = np.empty(derivative.shape)
    for at in groups:
        shifts[:, at] = (inverses * (derivative[:, at] @ H[at])) @ H[at].T
    return shifts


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
            evaluate(hidden, planes[span], coef[span])
            hessians += map(_take_hessian, planes[span])
        return cls(coef, -problem.plane_penalty.times(coef), np.array(hessians))

    @classmethod
    def for_a_new_class(cls, problem: Problem, earlier: Past | None = None) -> Past:
        """For a class that no row has had. Any of them may be active in its plane, so all are."""
        hidden = _hidden(problem)
        plane = Plane(-1, problem.penalty, TwinHinge(problem.loss.C2), np.zeros(hidden.width))
        gradients = evaluate(hidden, [plane], coefs([plane])).gradient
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
    hessian = plane.loss_hessian()
    plane.forget_grams()
    return hessian


def _last_gap(history: list[dict[str, float]]) -> float:
    return history[-1]["gap"] if history else -np.inf
