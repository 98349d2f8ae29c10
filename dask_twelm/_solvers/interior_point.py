"""The plain hinge by Mehrotra's interior-point method, over blocks that stay on the workers.

A row's multiplier is α = c·a with 0 ≤ a ≤ 1, and 1 + h·β splits as ξ − s with ξ, s ≥ 0. The method
follows a·s = (1 − a)·ξ = μ down to zero. These numbers stay with the row's block; eliminating them
leaves one L×L system a step. A step takes three passes, and the number of steps grows only slowly
with the rows and as the ridge shrinks.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from .._core.block import Block
from .._threads import map_threads
from . import packed
from .certificate import Certificate, relative_gap
from .gram import Gram, GramSum
from .hidden_rows import HiddenRows, StatefulPasses, Tiles
from .hinge import costs, start_at_zero
from .monitor import Monitor
from .objective import Losses, Plane

MAX_ITER = 200
STATE_BYTES = 160  # at most, for each row and plane
_TO_BOUNDARY = 0.99
_PATIENCE = 8

Point = np.ndarray
"""A block's a, 1 − a, s and ξ, of shape (4, planes, rows); a tiny 1 − a needs its own digits."""
Pair = tuple[Point, np.ndarray]
"""What a block keeps within a step: its point, and the change or its second-order terms."""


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
