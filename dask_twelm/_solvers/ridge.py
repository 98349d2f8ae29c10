"""Least squares with a penalty, from one pass: (HᵀH + C1·I + C3·M)β = HᵀT, with row weights."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from .._data.block import Block
from . import packed
from .gram import Gram, GramSum
from .hidden_rows import HiddenRows, Tiles
from .objective import Penalty
from .solve import ridge_too_small

Targets = Callable[[np.ndarray], np.ndarray]
"""From a block's y to its rows of T."""


@dataclass(frozen=True)
class NormalEquations:
    """HᵀH, packed, and TᵀH. Those of two sets of rows add up to those of both."""

    gram: np.ndarray
    cross: np.ndarray

    @classmethod
    def of(cls, hidden: HiddenRows, targets: Targets) -> NormalEquations:
        gram, cross = hidden.reduce("grams", _products, targets)
        return cls(gram.matrix(hidden.center), cross)

    def __add__(self, other: NormalEquations) -> NormalEquations:
        return NormalEquations(self.gram + other.gram, self.cross + other.cross)

    def shifted(self, amounts: np.ndarray) -> NormalEquations:
        """Those of T with so much added to each column, where H ends in a column of ones."""
        ones = packed.unpack(self.gram)[-1]
        return NormalEquations(self.gram, self.cross + amounts[:, None] * ones)

    def outweighed_by(self, penalty: Penalty) -> bool:
        """Whether the ridge is ten times as large as the rounding that made the Gram indefinite."""
        try:
            penalty.factor(self.gram.copy(), ridge_share=0.1)
        except np.linalg.LinAlgError:
            return False
        return True

    def solve(self, penalty: Penalty) -> np.ndarray:
        """A row of coefficients for each column of T."""
        try:
            return penalty.factor(self.gram.copy()).solve(self.cross)
        except np.linalg.LinAlgError:
            raise ridge_too_small() from None


def _products(block: Block, tiles: Tiles, targets: Targets) -> tuple[Gram, np.ndarray]:
    gram = GramSum(tiles.center)
    cross = np.zeros((targets(block.y[:0]).shape[1], len(tiles.center)))
    for span, tile in tiles(block):
        weight = block.weight[span]
        gram.add(tile, np.arange(len(tile)), weight)
        cross += (weight[:, None] * targets(block.y[span])).T @ tile
    return gram.finish(), cross
