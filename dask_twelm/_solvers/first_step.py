"""Improve planes that were fitted to a sample, by a pass that multiplies no Gram.

The step takes its curvature and its hinges from that sample, and its gradient from a far larger
one. It saves Newton's method about one iteration, and many of the rows that would change side.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from .._core.block import Block
from .._core.hashing import draw
from .._core.sample import classes_of
from .._layers.products import products
from .._threads import map_threads
from .curvature import update_grams
from .hidden_rows import HiddenRows, Tiles
from .kernels import add_loss, newton_pass
from .objective import Losses, Penalty, Plane, coefs
from .working_set import Screening, Shortlist, WorkingSet

# For each hidden unit. With more rows in the gradient, the error of the curvature would decide.
_GRADIENT_ROWS, _UNUSUAL_ROWS = 600, 4
# About one row in so many would change side for each plane, at the price of a row of a Gram.
_ROWS_A_CHANGE = 12
# No fit's seed is this large, and the sketch has another.
_SEED = 2**32 + 1


def first_step(
    hidden: HiddenRows, sample: Block, planes: Sequence[Plane], penalty: Penalty
) -> np.ndarray:
    """The planes' next coefficients, or their present ones where a pass would not pay.

    The `planes` have the Grams and the ridge of the `sample`, whose weights stand for all rows.
    `penalty` is the true one.
    """
    coef, losses = coefs(planes), Losses.of(planes)
    pays = len(planes) * hidden.width > _ROWS_A_CHANGE * (hidden.rows.n_features + 80)
    if not pays or (screen := Screening.if_worthwhile(hidden, planes)) is None:
        return coef
    totals = np.bincount(classes_of(sample), sample.weight)
    chance_per_weight = _GRADIENT_ROWS * hidden.width / len(totals) / totals.clip(1e-300)
    drawn = HiddenRows(hidden.rows.map(partial(_drawn, chance_per_weight)), hidden.tiles)
    screen = replace(screen, size=_UNUSUAL_ROWS * hidden.width)
    gradient, unusual = drawn.reduce("gradient", _gradient_and_unusual_rows, losses, coef, screen)
    gradient += penalty.times(coef)

    def step(k: int) -> np.ndarray:
        try:
            # Refined further, it would overfit the sample's hinges, and the next step would fail.
            return known.step(planes[k], gradient[k], enough=np.inf)
        except np.linalg.LinAlgError:
            return np.zeros(hidden.width)

    with hidden.rows.runner.progress.phase("start"):
        # Rows unlike any of the sample would make the step overshoot, so they join it.
        pieces = newton_pass(unusual.rows, hidden.tiles, losses, coef)[2]
        update_grams(planes, pieces, hidden.center, afresh=False)
        known = WorkingSet(Block.join([replace(sample, copies=None), unusual.rows]), hidden.tiles)
        return coef + np.array(map_threads(step, range(len(planes))))


def _drawn(chance_per_weight: np.ndarray, block: Block) -> Block:
    """Some rows that stand for all. Heavy rows, and those of rare classes, are the likeliest."""
    chance = np.minimum(block.weight * chance_per_weight[classes_of(block)], 1)
    return replace(block, weight=block.weight / chance).take(draw(block.index, _SEED) < chance)


def _gradient_and_unusual_rows(
    block: Block, tiles: Tiles, losses: Losses, coef: np.ndarray, screen: Screening
) -> tuple[np.ndarray, Shortlist]:
    """The unusual rows are those that would add the most to a Hessian."""
    totals, gradient, most = np.zeros((2, len(coef))), np.zeros(coef.shape), np.zeros(len(block))
    vectors = np.vstack([coef, screen.projections], dtype=tiles.center.dtype)
    for span, H in tiles(block):
        terms, found = losses.terms(block, span), products(vectors, H)
        quadratic = terms.is_quadratic(add_loss(totals, gradient, terms, found[: len(coef)], H))
        most[span] = (screen.leverage(terms, found[len(coef) :]) * quadratic).max(axis=(0, 1))
    return gradient, Shortlist.of(block, most, screen.size)
