"""Improve planes that were fitted to a sample, by one pass that multiplies no Gram.

The Hessian comes from that sample and the gradient from a far larger one. Fewer rows change side
after this step, and each that does costs a row of a Gram. Rows unlike any in the small sample would
make the step overshoot, so the pass brings back those of the highest leverage for the Hessian.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from .._data.block import Block
from .._data.hashing import draw
from .._passes.rows import Rows
from .._threads import map_threads
from . import packed
from .hidden_rows import HiddenRows
from .kernels import line_pass, scouting_pass
from .line_search import shortened_step
from .objective import Losses, Penalty, Plane
from .watched import Watched
from .watchlist import Lookout

# For each hidden unit. With more rows in the gradient, the Hessian's error would decide.
_GRADIENT_ROWS, _RETURNED_ROWS = 600, 4
# No fit's seed is this large, and the sketch has another.
_SEED = 2**32 + 1


def is_worth_a_pass(hidden: HiddenRows, planes: Sequence[Plane]) -> bool:
    """About a twelfth of the rows would change side for each plane."""
    costly = len(planes) * hidden.width > 12 * (hidden.rows.n_features + 80)
    return costly and Lookout.if_worthwhile(hidden, planes) is not None


def first_step(
    hidden: HiddenRows,
    sample: Rows,
    planes: Sequence[Plane],
    penalty: Penalty,
    class_totals: np.ndarray,
) -> np.ndarray:
    """`planes` have probes, and the Grams and penalty of `sample`; the rest is about all rows."""
    coef, losses = np.array([plane.coef for plane in planes]), Losses.of(planes)
    lookout = Lookout.of(planes, _RETURNED_ROWS * hidden.width)
    rows_each = _GRADIENT_ROWS * hidden.width / len(class_totals)
    chance_per_weight = rows_each / np.where(class_totals > 0, class_totals, 1)
    drawn = replace(hidden, rows=hidden.rows.map(partial(_drawn, chance_per_weight)))
    gradient, strangers = drawn.reduce("gradient", scouting_pass, losses, coef, lookout)
    gradient += penalty.times(coef)
    watched, terms = Watched.of(strangers.rows, hidden.tiles), losses.terms(strangers.rows)
    curving = terms.counts(terms.slack(watched.margins(coef.T).T))

    def step(k: int) -> np.ndarray:
        rows = np.flatnonzero(curving[k])
        hessian = planes[k].hessian_matrix() + watched.gram(terms.cost[k], rows, rows[:0])
        try:
            return packed.Cholesky(hessian).solve(gradient[k])
        except np.linalg.LinAlgError:
            return np.zeros(hidden.width)

    direction = -np.array(map_threads(step, range(len(planes))))
    # The Hessian knows nothing of rows that the step would make active, so the sample's hinges
    # cut it short.
    with hidden.rows.runner.progress.phase("start"):
        changes = sample.reduce("line-search", line_pass, hidden.tiles, losses, coef, direction)
    slopes = (gradient * direction).sum(axis=1)
    lengths = [min(shortened_step(changes[:, k], slope), 1) for k, slope in enumerate(slopes)]
    return coef + np.array(lengths)[:, None] * direction


def _drawn(chance_per_weight: np.ndarray, block: Block) -> Block:
    """Some rows that stand for all. Heavy rows, and those of rare classes, are the likeliest."""
    chance = np.minimum(block.weight * chance_per_weight[block.y], 1)
    return replace(block, weight=block.weight / chance).take(draw(block.index, _SEED) < chance)
