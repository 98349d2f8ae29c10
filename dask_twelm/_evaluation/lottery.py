"""Samples of distinct rows, of a fixed size, that no chunking changes."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

import numpy as np

from .._core.block import Block
from .._core.hashing import draw, row_hashes
from .._core.labels import is_among
from .._passes.rows import Rows
from .._types import Label

Weigher: TypeAlias = Callable[[Block], np.ndarray]
"""Gives each row a weight above 0 and up to 1."""


@dataclass(frozen=True)
class Lottery:
    """A row's ticket is a hash of its values, and the `size` lowest tickets win."""

    unlabeled: Collection[Label]
    size: int
    seed: int

    def uniform(self, rows: Rows) -> tuple[Block, Block]:
        """A sample of the labelled rows, and one of the others, in random order."""
        labeled, others = rows.reduce("sample", self._draw)
        return labeled.rows, others.rows

    def weighted(
        self, rows: Rows, uniform: Block, weigh: Weigher, mean_weight: float
    ) -> tuple[Block, np.ndarray]:
        """Unlabelled rows drawn in proportion to their weight, and the weight each stands for.

        No pass is made if the `uniform` sample of such rows holds them all.
        """
        if len(uniform) < self.size:
            return uniform, weigh(uniform)
        # Higher tickets would seldom win even at full weight, so those rows are not weighed.
        highest = min(self._tickets(uniform).max() / mean_weight, 1)
        won = rows.reduce("candidates", partial(self._draw_weighted, highest), weigh)
        weight = won.tickets / won.keys
        return won.rows, weight / np.minimum(weight * won.keys.max(), highest)

    def _tickets(self, block: Block) -> np.ndarray:
        return draw(row_hashes(block.X), self.seed)

    def _draw(self, block: Block) -> list[_Winners]:
        is_open, tickets = is_among(block.y, self.unlabeled), self._tickets(block)
        return [
            _Winners.among(block.take(side), tickets[side], tickets[side], self.size)
            for side in (~is_open, is_open)
        ]

    def _draw_weighted(self, highest: float, block: Block, weigh: Weigher) -> _Winners:
        tickets = self._tickets(block)
        wanted = is_among(block.y, self.unlabeled) & (tickets <= highest)
        block, tickets = block.take(wanted), tickets[wanted]
        return _Winners.among(block, tickets, tickets / weigh(block), self.size)


@dataclass(frozen=True)
class _Winners:
    """The first copy of each of the rows with the lowest `keys`, in the order of their tickets."""

    rows: Block
    tickets: np.ndarray
    keys: np.ndarray
    size: int

    @classmethod
    def among(cls, rows: Block, tickets: np.ndarray, keys: np.ndarray, size: int) -> _Winners:
        first = np.unique(tickets, return_index=True)[1]
        kept = first[np.sort(np.argsort(keys[first])[:size])]
        return cls(Block(rows.X, rows.index).take(kept), tickets[kept], keys[kept], size)

    def __add__(self, later: _Winners) -> _Winners:
        tickets, keys = np.r_[self.tickets, later.tickets], np.r_[self.keys, later.keys]
        return _Winners.among(Block.join([self.rows, later.rows]), tickets, keys, self.size)

    def __sizeof__(self) -> int:
        return self.rows.__sizeof__()
