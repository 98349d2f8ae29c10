"""Twin planes with the plain hinge, by over-relaxation in memory or by an interior-point method.

    f(β) = ½ βᵀAβ + Σ_other c·(1 + h·β)₊        A = OᵀO + C1·I + C3·M        c = C2·w

Any multipliers 0 ≤ α ≤ c bound f* from below. With u = 1 + Bβ, the distance to that bound is

    Σ (c·u₊ − α·u) + ½ gᵀA⁻¹g        g = Aβ + Bᵀα

Successive over-relaxation works on the dual:

    minimise ½ αᵀQα − Σα        0 ≤ α ≤ c        Q = BA⁻¹Bᵀ = UUᵀ

With A = FFᵀ and U = BF⁻ᵀ, the sweeps keep v = −Uᵀα up to date, so a row's update costs O(L) and Q
is never formed. Then β = F⁻ᵀv.

In Mehrotra's interior-point method the rows stay on the workers.
A row's multiplier is α = c·a with 0 ≤ a ≤ 1, and 1 + h·β splits as ξ − s with ξ, s ≥ 0. The method
follows a·s = (1 − a)·ξ = μ down to zero. These numbers stay with the row's block; eliminating them
leaves one L×L system a step. A step takes three passes, and the number of steps grows only slowly
with the rows and as the ridge shrinks.
"""

from __future__ import annotations

import operator
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import count

import numpy as np

from .._core.block import Block
from .._jit import compiled
from .._threads import map_threads
from . import packed
from .hidden_rows import HiddenRows, StatefulPasses, Tiles, evaluate
from .objective import Certificate, Losses, Monitor, Plane, coefs, relative_gap
from .packed import Gram, GramSum

SOR_MAX_ITER = 20_000
_RELAXATION = 1.2
# The updates of an iteration, as a multiple of the rows.
_SWEEPS = 10

INTERIOR_MAX_ITER = 200
STATE_BYTES = 160  # at most, for each row and plane
_TO_BOUNDARY = 0.99
_PATIENCE = 8

Point = np.ndarray
"""A block's a, 1 − a, s and ξ, of shape (4, planes, rows); a tiny 1 − a needs its own digits."""
Pair = tuple[Point, np.ndarray]
"""What a block keeps within a step: its point, and the change or its second-order terms."""


def start_at_zero(hidden: HiddenRows, planes: Sequence[Plane]) -> HiddenRows:
    """Find each plane's OᵀO in one pass. Gives H with the float64 products of a tiny ridge."""
    hidden = replace(hidden, tiles=replace(hidden.tiles, center=hidden.center))
    for plane in planes:
        plane.coef, plane.active_gram = np.zeros(hidden.width), None
    evaluate(hidden, planes, coefs(planes))
    for plane in planes:
        plane.active_gram = None
    return hidden


def costs(losses: Losses, block: Block) -> np.ndarray:
    """c, of shape (planes, rows), and zero for a plane's own rows."""
    terms = losses.terms(block)
    return (terms.hinged * terms.cost)[0]


def sor(
    hidden: HiddenRows, planes: Sequence[Plane], monitor: Monitor, patience: int | None = None
) -> None:
    """Solve from zero until each plane's relative duality gap is within `tol`.

    With `patience`, give up after that many iterations.
    """
    hidden = start_at_zero(hidden, planes)
    rows = Block.join(
        hidden.rows.reduce("hidden", _hidden_block, hidden.tiles, combine=operator.add)
    )
    cost = costs(Losses.of(planes), rows)
    duals = map_threads(lambda k: _Dual(planes[k], rows.X, cost[k]), range(len(planes)))
    for iteration in count(1):
        map_threads(_Dual.relax, duals)
        monitor.record(planes)
        duals = [dual for dual in duals if dual.plane.gap > monitor.tol]
        if not duals or monitor.exhausted or iteration == patience:
            return


def _hidden_block(block: Block, tiles: Tiles) -> list[Block]:
    return [tiles.whole(block)]


class _Dual:
    """One plane's multipliers."""

    def __init__(self, plane: Plane, H: np.ndarray, cost: np.ndarray) -> None:
        self.plane, self._factor = plane, Certificate(plane).factor
        self._U, self._cost = self._factor.whiten(H[cost > 0]), cost[cost > 0]
        self._diagonal = np.einsum("ij,ij->i", self._U, self._U).clip(np.finfo(float).eps ** 4)
        self._alpha, self._v = np.zeros(len(self._U)), np.zeros(H.shape[1])
        self._slack, self._random = np.ones(len(self._U)), np.random.default_rng(0)

    def relax(self) -> None:
        """Sweep over the rows that are not at rest on a bound, then measure the gap on all."""
        alpha, cost, slack = self._alpha, self._cost, self._slack
        rows = np.flatnonzero(np.where(slack > 0, alpha < cost, alpha > 0))
        n_sweeps = _SWEEPS * len(alpha) // max(len(rows), 1)
        # A fixed order of rows can converge many times more slowly.
        order = self._random.permuted(np.tile(rows, (n_sweeps, 1)), axis=1).ravel()
        _sweep(self._U, self._diagonal, cost, order, alpha, self._v)
        self._v = v = -alpha @ self._U
        self._slack = slack = 1 + self._U @ v
        objective = float(0.5 * v @ v + cost @ np.maximum(slack, 0))
        if objective <= self.plane.objective:
            self.plane.coef, self.plane.objective = self._factor.unwhiten(v), objective
        # Summed row by row, as the difference of two objectives would round a tiny gap away.
        gap = np.maximum((cost - alpha) * slack, -alpha * slack).sum()
        gap = max(gap - (objective - self.plane.objective), 0.0)
        self.plane.gap = relative_gap(gap, self.plane.objective, 0.5 * v @ v)


@compiled(fastmath=True)
def _sweep(
    U: np.ndarray,
    diagonal: np.ndarray,
    cost: np.ndarray,
    order: np.ndarray,
    alpha: np.ndarray,
    v: np.ndarray,
) -> None:
    for i in order:
        row, slack = U[i], 1.0
        for j in range(len(v)):
            slack += row[j] * v[j]
        moved = min(max(alpha[i] + _RELAXATION * slack / diagonal[i], 0.0), cost[i])
        change, alpha[i] = moved - alpha[i], moved
        if change != 0:
            for j in range(len(v)):
                v[j] -= change * row[j]


def interior_point(hidden: HiddenRows, planes: Sequence[Plane], monitor: Monitor) -> None:
    """Solve from zero until each plane's relative duality gap is within `tol`."""
    hidden = start_at_zero(hidden, planes)
    blocks, certificates = (
        StatefulPasses(hidden, Losses.of(planes)),
        map_threads(Certificate, planes),
    )
    coef, length = np.zeros((len(planes), hidden.width)), np.zeros(len(planes))
    least_gap, fruitless = np.full(len(planes), np.inf), 0
    while True:
        totals, vectors, grams = blocks.run("hinge-grams", _advance, coef, length)
        (loss, unmet, products, cost), (residual, drift, centering) = totals, vectors
        fruitless += 1
        for k, plane in enumerate(planes):
            curved = packed.unpack(_quadratic(plane)) @ coef[k]
            residual[k] += curved
            gap = unmet[k] + certificates[k].gap(residual[k])
            if gap < least_gap[k] and (length[k] or np.isinf(least_gap[k])):
                least_gap[k], fruitless = gap, 0
                plane.coef, plane.objective = coef[k], float(0.5 * coef[k] @ curved + loss[k])
                plane.gap = relative_gap(gap, plane.objective, 0.5 * coef[k] @ curved)
        monitor.record(planes)
        going = np.array([plane.gap > monitor.tol for plane in planes])
        if not going.any() or monitor.exhausted or fruitless >= _PATIENCE:
            return
        solve = _newton_systems(planes, grams, hidden.center)
        # A step that aims at μ = 0 shows how far μ can fall, and what linearising leaves out.
        guess = -solve(residual + drift)
        reach, bend, correction = blocks.run("hinge-predict", _predict, guess)
        step = np.minimum(reach.length, 1)
        share = np.clip((1 - step) + step**2 * bend / products, 0, 1)
        mu = share**3 * products / (2 * cost)
        direction = guess - solve(mu[:, None] * centering + correction)
        reach = blocks.run("hinge-correct", _correct, direction, mu)
        length = going * np.minimum(_TO_BOUNDARY * reach.length, 1)
        coef = coef + length[:, None] * direction


def _quadratic(plane: Plane) -> np.ndarray:
    """A, packed."""
    assert plane.own_gram is not None
    return plane.penalty.added_to(plane.own_gram.copy())


def _newton_systems(
    planes: Sequence[Plane], grams: dict[int, Gram], center: np.ndarray
) -> Callable[[np.ndarray], np.ndarray]:
    """A solver of A + Bᵀ·diag(c·curvature)·B for each plane, with a vector for each."""

    def factor(k: int) -> packed.Cholesky:
        return _lifted_factor(_quadratic(planes[k]) + grams.pop(k).matrix(center))

    factors = map_threads(factor, range(len(planes)))
    return lambda vectors: np.array([f.solve(v) for f, v in zip(factors, vectors, strict=True)])


def _lifted_factor(matrix: np.ndarray) -> packed.Cholesky:
    """Near the end the curvatures dwarf the ridge, and rounding can make the matrix indefinite.

    Lifting its diagonal bends the direction, but changes neither problem nor certificate.
    """
    diagonal = packed.diagonal(packed.order(matrix))
    for lift in (1e-14, 1e-12, 1e-10):
        with suppress(np.linalg.LinAlgError):
            return packed.Cholesky(matrix.copy())
        matrix[diagonal] += lift * matrix[diagonal].max()
    return packed.Cholesky(matrix)


def _advance(
    block: Block,
    kept: Pair | None,
    tiles: Tiles,
    losses: Losses,
    coef: np.ndarray,
    length: np.ndarray,
) -> tuple[Point, tuple]:
    """Take the last step; then sum the parts of the gap, and of the next Newton system."""
    cost = costs(losses, block)
    if kept is None:
        point = np.multiply.outer([0.5, 0.5, 1.0, 2.0], np.ones(cost.shape))
    else:
        point = kept[0] + length[:, None] * kept[1]
    curvature, products = cost * _curvature(point), _products(point)
    shares = cost * np.array([point[0], _drift(point, -products), _drift(point, np.ones(2))])
    vectors, slack = np.zeros((3, *coef.shape)), np.empty(cost.shape)
    sums: dict[int, GramSum] = defaultdict(lambda: GramSum(tiles.center))
    for span, tile in tiles(block):
        slack[:, span] = 1 + coef @ tile.T
        vectors += shares[:, :, span] @ tile
        for k, weight in enumerate(curvature[:, span]):
            sums[k].add(tile, np.flatnonzero(weight), weight)
    unmet = np.maximum(point[1] * slack, -point[0] * slack)
    terms = np.array([np.maximum(slack, 0), unmet, products.sum(axis=0), np.ones(cost.shape)])
    grams = {k: sums.pop(k).finish() for k in list(sums)}
    return point, ((cost * terms).sum(axis=2), vectors, grams)


def _predict(
    block: Block, point: Point, tiles: Tiles, losses: Losses, guess: np.ndarray
) -> tuple[Pair, tuple]:
    """The reach of the step towards μ = 0; its second-order terms, and what they add to g."""
    cost, correction = costs(losses, block), np.zeros(guess.shape)
    change = np.empty_like(point)
    for span, tile in tiles(block):
        here = point[:, :, span]
        change[:, :, span] = _direction(here, -_products(here), guess @ tile.T, cost[:, span])
        correction += cost[:, span] * _drift(here, -_products(change[:, :, span])) @ tile
    second_order = _products(change)
    bend = (cost * second_order).sum(axis=(0, 2))
    return (point, second_order), (_Reach.of(point, change), bend, correction)


def _correct(
    block: Block, kept: Pair, tiles: Tiles, losses: Losses, direction: np.ndarray, mu: np.ndarray
) -> tuple[Pair, _Reach]:
    """The block's part of the step towards `mu`, and its reach."""
    (point, second_order), cost = kept, costs(losses, block)
    speed = np.empty(cost.shape)
    for span, tile in tiles(block):
        speed[:, span] = direction @ tile.T
    change = _direction(point, mu[:, None] - _products(point) - second_order, speed, cost)
    return (point, change), _Reach.of(point, change)


def _products(point: Point) -> np.ndarray:
    """a·s and (1 − a)·ξ."""
    return point[:2] * point[2:]


def _curvature(point: Point) -> np.ndarray:
    """How fast a grows with the row's margin while the products stay as they are."""
    a, b, s, xi = point
    return 1 / (s / a + xi / b)


def _drift(point: Point, wanted: np.ndarray) -> np.ndarray:
    """The change of a at a fixed margin, when the products are to change by `wanted`."""
    return _curvature(point) * (wanted[0] / point[0] - wanted[1] / point[1])


def _direction(point: Point, wanted: np.ndarray, speed: np.ndarray, cost: np.ndarray) -> Point:
    """Newton's direction when the margins change by `speed`. Rows without a cost stand still."""
    a, b, s, xi = point
    da = _curvature(point) * speed + _drift(point, wanted)
    return (cost > 0) * np.array([da, -da, (wanted[0] - s * da) / a, (wanted[1] + xi * da) / b])


@dataclass(frozen=True)
class _Reach:
    """Each plane's longest step, up to 2, that keeps all rows inside. Sums take the least."""

    length: np.ndarray

    @classmethod
    def of(cls, point: Point, change: Point) -> _Reach:
        return cls(1 / (-change / point).max(axis=(0, 2), initial=0.5))

    def __add__(self, other: _Reach) -> _Reach:
        return _Reach(np.minimum(self.length, other.length))
