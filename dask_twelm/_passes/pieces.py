"""Cut parts into pieces, for a cluster that has grown since the parts were cut."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial

from .._core.block import Block
from .rows import Rows

_FEWEST_ROWS = 1_000
_LEAST_BUSY = 0.9


def cut_for(rows: Rows, threads: int) -> Rows:
    """The rows in parts that keep so many threads evenly busy, for kernels that sum over rows.

    A piece loads all of its part. That is repaid, as parts are only cut where they are few.
    """
    count, most = 1, rows.n_rows // (_FEWEST_ROWS * len(rows))
    while count < most and _busy_share(count * len(rows), threads) < _LEAST_BUSY:
        count += 1
    if count == 1:
        return rows
    pieces = (
        replace(recipe.then(partial(_piece, i, count)), is_checked=recipe.is_checked and i == 0)
        for recipe in rows.recipes
        for i in range(count)
    )
    finer = replace(rows, recipes=tuple(pieces))
    # Or whole parts would travel between the workers in every pass.
    return finer.hold("cut") if rows.held else finer


def _busy_share(n_tasks: int, threads: int) -> float:
    return n_tasks / (threads * math.ceil(n_tasks / threads))


def _piece(i: int, count: int, block: Block) -> Block:
    return block.take(slice(len(block) * i // count, len(block) * (i + 1) // count))
