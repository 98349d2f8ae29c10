"""The paper's iteration on a working set of rows, which shrinks as the planes near their optimum.

S = A + C2·BᵀB counts every row of the other classes, although few of them end with α > 0. That
makes the plain steps far too short. Here B holds only the rows within a band of their hinge, and
the others have α = 0. An iteration is a pass over all rows and one over the working set:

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
from .certificate import Certificate, relative_gap
from .curvature import update_grams
from .hidden_rows import HiddenRows, StatefulPasses, Tiles
from .kernels import GramSums, Pieces, add_loss
from .losses import Terms
from .monitor import Monitor, PrecisionLost
from .objective import Losses, Plane, coefs

_STEP = 1.9
# In units of the slack 1 + h·β.
_FIRST_BAND, _NARROWEST_BAND, _WIDEST_BAND = 0.1, 1e-5, 1e12
_NARROWER, _WIDER = 0.25, 2.0
# So many iterations may pass without a gain that is clear of float32's rounding.
_FLOAT32_PATIENCE, _FLOAT32_ROUNDING = 3, 1e-5
_COPIED_ROWS = 16_384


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
