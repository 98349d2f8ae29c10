"""Least squares with a penalty, from one pass: (HᵀH + C1·I + C3·M)β = HᵀT, with row weights."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from .._core.block import Block
from . import packed
from .hidden_rows import HiddenRows, Tiles
from .objective import Penalty
from .packed import Gram, GramSum
from .solve import ridge_too_small


@dataclass(frozen=True)
class NormalEquations:
    """HᵀH, packed, and TᵀH. Those of two sets of rows add up to those of both."""

    gram: np.ndarray
    cross: np.ndarray

    @classmethod
    def of(cls, hidden: HiddenRows, n_classes: int | None) -> NormalEquations:
        """T is y itself, or ±1 for each class; two classes share the second one's column."""
        gram, cross = hidden.reduce("grams", _products, n_classes)
        if n_classes is not None:
            cross = (2 * cross - cross.sum(axis=0))[int(n_classes == 2) :]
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


def _products(block: Block, tiles: Tiles, n_classes: int | None) -> tuple[Gram, np.ndarray]:
    """The Gram, and yᵀH or the sum of each class's rows."""
    gram = GramSum(tiles.center)
    cross = np.zeros((n_classes or block.y.shape[1], len(tiles.center)))
    for span, tile in tiles(block):
        y, weight, rows = block.y[span], block.weight[span], np.arange(len(tile))
        gram.add(tile, rows, weight)
        if n_classes is None:
            cross += (weight[:, None] * y).T @ tile
        else:
            present, place = np.unique(y, return_inverse=True)
            cross[present] += sparse.csr_array((weight, (place, rows))) @ tile
    return gram.finish(), cross
