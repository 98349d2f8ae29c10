"""Scores that rows would get from planes fitted without them, at a small part of a refit's price.

Dropping rows changes the Hessian by a matrix of low rank, so the Newton step that refits the planes
without them has a closed form. It is exact as long as no other row changes side.

Of many planes, only a few have Hessians. The others' steps are taken with their rough Hessians, and
scaled by how far such steps are off for those few.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from .._core.block import Block
from .._core.labels import factorize
from .._core.sample import held_out_share
from .._threads import map_threads
from .hidden_rows import with_intercept
from .objective import Losses, Plane, coefs
from .solve import Solution

_LEAST_FREEDOM = 1e-10


def group_members(groups: np.ndarray) -> list[np.ndarray]:
    """The positions of each group's rows."""
    _, codes = factorize(groups)
    return np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])


def held_out_margins(solution: Solution, rows: Block) -> np.ndarray:
    """h·β for some training rows, each left out in turn, or each of their `groups`.

    The shape is (rows, planes). Groups must be whole: none may have other rows in the fit.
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
