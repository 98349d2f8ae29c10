"""Folds for cross-fitting, so that no row's features have read its own label."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from .._core.block import Block
from .._core.codec import stored
from .._core.hashing import mix, row_hashes, value_hashes
from .._core.sample import RECURRING

N_FOLDS = 5


@stored("folds")
@dataclass(frozen=True)
class Folds:
    """A row's fold follows from its group, if it has one, and else from its features.

    Copies of a row thus share a fold, and cannot pass on their label. Where the rows `recur`, as
    in a table of a few categories, that would hide each level from itself; the fold then follows
    from the row's position.
    """

    seed: int
    recur: bool

    @classmethod
    def for_sample(cls, sample: Block, fraction: float, seed: int) -> Folds:
        """From a uniform sample of that `fraction` of the rows."""
        _, copy_of, copies = np.unique(row_hashes(sample.X), False, True, True)
        in_all_rows = 1 + (np.median(copies[copy_of]) - 1) / min(fraction, 1)
        return cls(seed, bool(in_all_rows >= RECURRING))

    def __call__(self, block: Block) -> np.ndarray:
        if block.groups is not None:
            keys = value_hashes(block.groups)
        else:
            keys = block.index if self.recur else row_hashes(block.X)
        # Another seed than the sampler's, which draws by position too.
        return (mix(keys, self.seed + 1) % np.uint64(N_FOLDS)).astype(np.intp)
