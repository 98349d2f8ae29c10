"""The paper's iteration α ← Q⁻¹(1 + (Qα − 1 − ηα)₊), over blocks that stay on the workers.

Q = I/C2 + BA⁻¹Bᵀ is never formed. With z = Qα − 1, S = A + C2·BᵀB and η = 1.9/C2, it is

    β = −C2·S⁻¹Bᵀ(1 + z)        α = C2·(1 + z + Bβ)        z ← (z − ηα)₊

A block keeps z, from which α follows. One pass updates every block for all planes at once.

S counts every row of the other classes, although few of them end with α > 0. That makes the plain
steps far too short. So with `accelerate`, B holds only a working set of the rows within a band of
their hinge, and the others have α = 0. An iteration is two passes, and the blocks keep nothing:

1. Certify β, choose the set anew, and correct S by the rows that came or went. The set's z
   follows from β, which is a step with η = 1/C2.
2. Take a step with η = 1.9/C2 from that z.

The band narrows at each new low of f or of the gap, and widens whenever f rises. Were f to rise
for ever, the band would come to hold all rows, and then the iteration is sure to converge.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from .._core.block import Block
from .._layers.products import add_weighted_rows, products
from .._threads import map_threads
from .hidden_rows import HiddenRows, StatefulPasses, Tiles, add_loss, evaluate
from .objective import (
    Certificate,
    Losses,
    Monitor,
    Plane,
    PrecisionLost,
    coefs,
    penalized,
    relative_gap,
)
from .packed import Cholesky

MAX_ITER = 5_000
STATE_BYTES = 32  # at most, for each row and plane
# With η = 1/C2 the new z depends on β alone. Such a step now and then cuts the chain of tasks that
# the scheduler must remember, and that a lost worker's blocks must go through again.
_CHAIN_LENGTH = 100

_STEP = 1.9
# In units of the slack 1 + h·β.
_FIRST_BAND, _NARROWEST_BAND, _WIDEST_BAND = 0.1, 1e-5, 1e12
_NARROWER, _WIDER = 0.25, 2.0
# So many iterations may pass without a gain that is clear of float32's rounding.
_FLOAT32_PATIENCE, _FLOAT32_ROUNDING = 3, 1e-5


def fixed_point(
    hidden: HiddenRows, planes: Sequence[Plane], monitor: Monitor, accelerate: bool
) -> None:
    """Improve the planes in place until each one's certified relative gap is within `tol`.

    The rows must have no offsets.
    """
    if planes[0].loss.is_robust or planes[0].loss.has_intercept:
        raise ValueError('The fixed-point solver takes only squared hinges. Use solver="newton".')
    (_shrinking if accelerate else _plain)(hidden, planes, monitor)


def _solve(factors: Sequence[Cholesky], vectors: np.ndarray) -> np.ndarray:
    return np.array([factor.solve(v) for factor, v in zip(factors, vectors, strict=True)])


def _plain(hidden: HiddenRows, planes: Sequence[Plane], monitor: Monitor) -> None:
    """Planes of zeros start from z = 0, the paper's α = Q⁻¹1."""
    losses, start = Losses.of(planes), coefs(planes)
    for plane in planes:
        plane.active_gram = None
    # At zero every hinge counts, so the Hessian is S and the gradient is C2·Bᵀ1.
    at_zero = evaluate(hidden, planes, np.zeros_like(start)).gradient
    factors = map_threads(Plane.hessian, planes)
    certificates = map_threads(lambda plane: Certificate(plane, hidden.is_float32), planes)
    for plane in planes:
        plane.own_gram = plane.active_gram = None

    restart = bool(start.any())
    coef, blocks = start if restart else -_solve(factors, at_zero), StatefulPasses(hidden, losses)
    best_gap, since_best = np.inf, 0
    while True:
        totals, of_loss, excess = blocks.run("fixed-point", _update, coef, restart)
        objective, size, gradient = penalized(planes, coef, totals, of_loss)
        for k, plane in enumerate(planes):
            if plane.gap > monitor.tol:
                plane.coef, plane.objective = coef[k], float(objective[k])
                plane.gap = relative_gap(certificates[k].gap(gradient[k]), objective[k], size[k])
        monitor.record(planes)
        gap = monitor.history[-1]["gap"]
        if gap <= monitor.tol or monitor.exhausted:
            return
        best_gap, since_best = (gap, 0) if gap < best_gap else (best_gap, since_best + 1)
        if hidden.is_float32 and since_best > _FLOAT32_PATIENCE * _CHAIN_LENGTH:
            raise PrecisionLost
        # The new β as a correction to the old, so that rounding in S cannot move the optimum.
        coef = coef - _solve(factors, gradient + excess)
        if restart := len(monitor.history) % _CHAIN_LENGTH == 0:
            blocks = StatefulPasses(hidden, losses)


def _update(
    block: Block, z: np.ndarray | None, tiles: Tiles, losses: Losses, coef: np.ndarray, reset: bool
) -> tuple[np.ndarray, tuple[np.ndarray, ...]]:
    """The block's new z; its loss and gradient; and what Sβ + C2·Bᵀ(1 + z) adds to that gradient.

    `reset` takes η = 1/C2.
    """
    totals, gradient, excess = np.zeros((2, len(coef))), *np.zeros((2, *coef.shape))
    z = np.zeros((len(coef), len(block))) if z is None else z
    new, planes = np.empty_like(z), coef.astype(tiles.center.dtype)
    for span, tile in tiles(block):
        terms = losses.terms(block, span)
        (slack,) = add_loss(totals, gradient, terms, products(planes, tile), tile)
        moved = np.maximum(-slack, 0) if reset else next_z(z[:, span], slack)
        new[:, span] = terms.hinged[0] * moved
        cost = (terms.hinged * terms.sign * terms.cost)[0]
        add_weighted_rows(excess, cost * (moved + slack.clip(max=0)), tile)
    return new, (totals, gradient, excess)


def next_z(z: np.ndarray, slack: np.ndarray) -> np.ndarray:
    """(z − ηα)₊, as α = C2·(z + slack)."""
    return np.maximum(z - _STEP * (z + slack), 0)


@dataclass(eq=False)
class _Iterate:
    """Where a plane's iteration is now. The plane itself keeps the best point so far."""

    plane: Plane
    current: Plane
    band: float = _FIRST_BAND
    gram_band: float = _FIRST_BAND
    least_objective: float = np.inf
    certificate: Certificate | None = None
    fruitless: int = 0

    def judge(self, objective: float, size: float, gradient: np.ndarray, float32: bool) -> None:
        """Certify the current point from its pass, and set the band of the next one."""
        plane, current = self.plane, self.current
        self.certificate = self.certificate or Certificate(current, float32)
        gap = relative_gap(self.certificate.gap(gradient), objective, size)
        self.gram_band = self.band
        gained = objective < (1 - _FLOAT32_ROUNDING) * self.least_objective or gap < 0.5 * plane.gap
        self.fruitless = 0 if gained else self.fruitless + 1
        if objective < self.least_objective or gap < plane.gap:
            plane.coef, plane.objective, plane.gap = current.coef, objective, gap
            self.band = max(_NARROWER * self.band, _NARROWEST_BAND)
        elif objective >= current.objective:
            self.band = min(_WIDER * self.band, _WIDEST_BAND)
        current.objective, self.least_objective = objective, min(objective, self.least_objective)
        if float32 and self.fruitless > _FLOAT32_PATIENCE:
            raise PrecisionLost


def _shrinking(hidden: HiddenRows, planes: Sequence[Plane], monitor: Monitor) -> None:
    iterates = [_Iterate(plane, replace(plane, active_gram=None)) for plane in planes]
    while True:
        currents = [iterate.current for iterate in iterates]
        bands = np.array([(iterate.band, iterate.gram_band) for iterate in iterates]).T[..., None]
        objective, size, gradient, _ = evaluate(hidden, currents, coefs(currents), bands=bands)
        judged = zip(iterates, objective.tolist(), size, gradient, strict=True)
        map_threads(lambda each: each[0].judge(*each[1:], hidden.is_float32), list(judged))
        monitor.record(planes)
        going_on = [k for k, iterate in enumerate(iterates) if iterate.plane.gap > monitor.tol]
        if monitor.exhausted or not going_on:
            return
        iterates, currents = [iterates[k] for k in going_on], [currents[k] for k in going_on]
        factors, before = map_threads(Plane.hessian, currents), coefs(currents)
        coef = before - _solve(factors, gradient[going_on])
        arguments = Losses.of(currents), before, coef, bands[0, going_on]
        coef -= _solve(factors, hidden.reduce("fixed-point", _advance, *arguments))
        for current, moved in zip(currents, coef, strict=True):
            current.coef = moved


def _advance(
    block: Block,
    tiles: Tiles,
    losses: Losses,
    before: np.ndarray,
    coef: np.ndarray,
    band: np.ndarray,
) -> np.ndarray:
    """C2·Bᵀ times the change of z in one step at `coef`. The set and its z follow from `before`."""
    change, both = np.zeros(coef.shape), np.vstack([before, coef], dtype=tiles.center.dtype)
    for span, H in tiles(block):
        terms = losses.terms(block, span)
        old, slack = map(terms.slack, np.split(products(both, H), 2))
        z, inside = np.maximum(-old, 0), terms.hinged & terms.is_quadratic(old + band)
        cost = inside * terms.sign * terms.cost
        add_weighted_rows(change, (cost * (next_z(z, slack) - z))[0], H)
    return change
