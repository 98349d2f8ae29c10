"""The paper's iteration α ← Q⁻¹(1 + (Qα − 1 − ηα)₊), over blocks that stay on the workers.

Q = I/C2 + BA⁻¹Bᵀ is never formed. With z = Qα − 1, S = A + C2·BᵀB and η = 1.9/C2, it is

    β = −C2·S⁻¹Bᵀ(1 + z)        α = C2·(1 + z + Bβ)        z ← (z − ηα)₊

A block keeps z, from which α follows. One pass updates every block for all planes at once.

S counts every row of the other classes, although few of them end with α > 0. That makes the plain
steps far too short. So with `accelerate`, B holds only a working set of the rows within a band of
their hinge, and the others have α = 0. An iteration is a pass over all rows and one over the set:

1. Certify β, choose the set anew, and correct S by the rows that came or went. The set's z
   follows from β, which is a step with η = 1/C2.
2. Take a step with η = 1.9/C2 from that z, which has stayed on the workers.

The band narrows at each new low of f or of the gap, and widens whenever f rises. Were f to rise
for ever, the band would come to hold all rows, and then the iteration is sure to converge.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from .._core.block import Block, spans
from .._layers.products import products
from .._threads import map_threads
from .curvature import Curvature, GramSums, Pieces, add_loss, update_grams
from .hidden_rows import HiddenRows, StatefulPasses, Tiles
from .losses import Terms
from .monitor import Certificate, Monitor, PrecisionLost, relative_gap
from .objective import Losses, Plane, coefs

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
_COPIED_ROWS = 16_384


def fixed_point(
    hidden: HiddenRows, planes: Sequence[Plane], monitor: Monitor, accelerate: bool
) -> None:
    """Improve the planes in place until each one's certified relative gap is within `tol`.

    The rows must have no offsets.
    """
    if planes[0].loss.is_robust or planes[0].loss.has_intercept:
        raise ValueError('The fixed-point solver takes only squared hinges. Use solver="newton".')
    (shrinking_fixed_point if accelerate else _plain)(hidden, planes, monitor)


def _plain(hidden: HiddenRows, planes: Sequence[Plane], monitor: Monitor) -> None:
    """Planes of zeros start from z = 0, the paper's α = Q⁻¹1."""
    losses, start = Losses.of(planes), coefs(planes)
    for plane in planes:
        plane.active_gram = None
    # At zero every hinge counts, so the Hessian is S and the gradient is C2·Bᵀ1.
    _, at_zero, _, _ = Curvature().evaluate(hidden, planes, np.zeros_like(start))
    factors = map_threads(Plane.hessian, planes)
    certificates = map_threads(lambda plane: Certificate(plane, hidden.is_float32), planes)
    for plane in planes:
        plane.own_gram = plane.active_gram = None

    def solve(vectors: np.ndarray) -> np.ndarray:
        return np.array([factor.solve(v) for factor, v in zip(factors, vectors, strict=True)])

    restart = bool(start.any())
    coef, blocks = start if restart else -solve(at_zero), StatefulPasses(hidden, losses)
    best_gap, since_best = np.inf, 0
    while True:
        totals, gradient, excess = blocks.run("fixed-point", _update, coef, restart)
        penalty = np.array([p.penalty.times(c) for p, c in zip(planes, coef, strict=True)])
        for k, plane in enumerate(planes):
            if plane.gap > monitor.tol:
                objective, size = (totals[:, k] + 0.5 * coef[k] @ penalty[k]).tolist()
                bound = certificates[k].gap(gradient[k] + penalty[k])
                plane.coef, plane.objective = coef[k], objective
                plane.gap = relative_gap(bound, objective, size)
        monitor.record(planes)
        gap = monitor.history[-1]["gap"]
        if gap <= monitor.tol or monitor.exhausted:
            return
        best_gap, since_best = (gap, 0) if gap < best_gap else (best_gap, since_best + 1)
        if not np.isfinite(gap) or (
            hidden.is_float32 and since_best > _FLOAT32_PATIENCE * _CHAIN_LENGTH
        ):
            raise PrecisionLost
        # The new β as a correction to the old, so that rounding in S cannot move the optimum.
        coef = coef - solve(excess + penalty)
        if restart := len(monitor.history) % _CHAIN_LENGTH == 0:
            blocks = StatefulPasses(hidden, losses)


def _update(
    block: Block, z: np.ndarray | None, tiles: Tiles, losses: Losses, coef: np.ndarray, reset: bool
) -> tuple[np.ndarray, tuple[np.ndarray, ...]]:
    """The block's new z; and its loss, gradient and Sβ + C2·Bᵀ(1 + z). `reset` takes η = 1/C2."""
    totals, gradient, excess = np.zeros((2, len(coef))), *np.zeros((2, *coef.shape))
    z = np.zeros((len(coef), len(block))) if z is None else z
    new, planes = np.empty_like(z), coef.astype(tiles.center.dtype)
    for span, tile in tiles(block):
        terms = losses.terms(block, span)
        (slack,) = add_loss(totals, gradient, terms, planes @ tile.T, tile)
        moved = np.maximum(-slack, 0) if reset else next_z(z[:, span], slack)
        new[:, span] = terms.hinged[0] * moved
        excess += (terms.sign * terms.cost * (new[:, span] + slack))[0].astype(tile.dtype) @ tile
    return new, (totals, gradient, excess)


def next_z(z: np.ndarray, slack: np.ndarray) -> np.ndarray:
    """(z − ηα)₊, as α = C2·(z + slack)."""
    return np.maximum(z - _STEP * (z + slack), 0)


@dataclass(frozen=True)
class _Bands:
    """For each plane, the terms whose slack at `coef` is less than `width` below their hinge."""

    coef: np.ndarray
    width: np.ndarray

    def hold(self, terms: Terms, slack: np.ndarray) -> np.ndarray:
        return slack > terms.lower - self.width[:, None]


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

    def judge(self, sums: np.ndarray, gradient: np.ndarray, float32: bool) -> None:
        """Certify the current point from its pass, and set the band of the next one."""
        plane, current = self.plane, self.current
        self.certificate = self.certificate or Certificate(current, float32)
        penalty = 0.5 * current.coef @ plane.penalty.times(current.coef)
        objective, size = (sums + penalty).tolist()
        gap = relative_gap(self.certificate.gap(gradient), objective, size)
        current.gram_coef, self.gram_band = current.coef, self.band
        gained = objective < (1 - _FLOAT32_ROUNDING) * self.least_objective or gap < 0.5 * plane.gap
        self.fruitless = 0 if gained else self.fruitless + 1
        if objective < self.least_objective or gap < plane.gap:
            plane.coef, plane.objective, plane.gap = current.coef, objective, gap
            self.band = max(_NARROWER * self.band, _NARROWEST_BAND)
        elif objective >= current.objective:
            self.band = min(_WIDER * self.band, _WIDEST_BAND)
        current.objective, self.least_objective = objective, min(objective, self.least_objective)
        if not np.isfinite(gap) or (float32 and self.fruitless > _FLOAT32_PATIENCE):
            raise PrecisionLost


def shrinking_fixed_point(hidden: HiddenRows, planes: Sequence[Plane], monitor: Monitor) -> None:
    iterates = [_Iterate(plane, replace(plane, active_gram=None)) for plane in planes]
    while iterates:
        iterates = _iterate(hidden, iterates, planes, monitor)


def _iterate(
    hidden: HiddenRows, iterates: list[_Iterate], planes: Sequence[Plane], monitor: Monitor
) -> list[_Iterate]:
    """One iteration; gives the iterates that have to go on."""
    currents = [iterate.current for iterate in iterates]
    now, before = _Bands(coefs(currents), np.array([it.band for it in iterates])), None
    if currents[0].active_gram is not None:
        at = np.array([current.gram_coef for current in currents])
        before = _Bands(at, np.array([it.gram_band for it in iterates]))
    # At zero the set held all rows. Fewer will stay than leave, so count those.
    afresh = before is None or not before.coef.any()
    # A new chain of tasks: a lost worker's blocks are made again from β alone.
    blocks = StatefulPasses(hidden, Losses.of(currents))
    totals, gradient, pieces = blocks.run("fixed-point", _renew, now, before, afresh)
    update_grams(currents, pieces, hidden.center, afresh)
    gradient = gradient + [current.penalty.times(current.coef) for current in currents]
    judged = zip(iterates, totals.T, gradient, strict=True)
    map_threads(lambda each: each[0].judge(*each[1:], hidden.is_float32), list(judged))
    monitor.record(planes)
    going_on = [k for k, iterate in enumerate(iterates) if iterate.plane.gap > monitor.tol]
    if monitor.exhausted or not going_on:
        return []
    currents = [currents[k] for k in going_on]
    factors = map_threads(Plane.hessian, currents)

    def step(residuals: np.ndarray) -> None:
        for current, factor, residual in zip(currents, factors, residuals, strict=True):
            current.coef = current.coef - factor.solve(residual)

    step(gradient[going_on])
    step(blocks.run("fixed-point-set", _advance, coefs(currents), going_on))
    return [iterates[k] for k in going_on]


def _renew(
    block: Block,
    _: None,
    tiles: Tiles,
    losses: Losses,
    now: _Bands,
    before: _Bands | None,
    afresh: bool,
) -> tuple[np.ndarray, tuple[np.ndarray, np.ndarray, Pieces]]:
    """The block's z, which is NaN outside the set; and its loss, gradient and change of S."""
    n, sums = len(now.coef), GramSums(tiles.center)
    totals, gradient, z = np.zeros((2, n)), np.zeros(now.coef.shape), np.empty((n, len(block)))
    vectors = np.vstack([now.coef, *(before.coef if before else ())], dtype=tiles.center.dtype)
    for span, H in tiles(block):
        terms, found, weight = losses.terms(block, span), products(vectors, H), block.weight[span]
        slack = add_loss(totals, gradient, terms, found[:n], H)
        inside = now.hold(terms, slack)
        z[:, span] = np.where(inside & terms.hinged, np.maximum(-slack, 0), np.nan)[0]
        if before is None:
            sums.add(H, terms, weight, inside)
        else:
            was_inside = ~terms.hinged if afresh else before.hold(terms, terms.slack(found[n:]))
            sums.change(H, terms, weight, was_inside, inside)
    return z, (totals, gradient, sums.finish())


def _advance(
    block: Block, z: np.ndarray, tiles: Tiles, losses: Losses, coef: np.ndarray, planes: list[int]
) -> tuple[None, np.ndarray]:
    """C2·Bᵀ times the change of z in one step of these planes. Only the set's H is made."""
    z, change, vectors = z[planes], np.zeros(coef.shape), coef.astype(tiles.center.dtype)
    losses, members = losses.take(planes), np.flatnonzero(~np.isnan(z).all(axis=0))
    for some in spans(len(members), _COPIED_ROWS):
        rows, old = block.take(members[some]), z[:, members[some]]
        for span, H in tiles(rows):
            terms = losses.terms(rows, span)
            moved = next_z(old[:, span], terms.slack(products(vectors, H))[0]) - old[:, span]
            change += np.nan_to_num(terms.sign * terms.cost * moved)[0].astype(H.dtype) @ H
    return None, change
