"""The one way to deal rows into folds: by their group, or else by their features."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from .block import Block
from .codec import stored
from .hashing import mix, row_hashes, value_hashes
from .sample import RECURRING

N_FOLDS = 5


@stored("folds")
@dataclass(frozen=True)
class Folds:
    """Gives each row of a block a fold from 0 to `count` − 1, whatever the chunking.

    Copies of a row share a fold, and so cannot pass on their label. Where the rows `recur`, as in
    a table of a few categories, that would hide each level from itself; the fold then follows from
    the row's position.
    """

    seed: int
    recur: bool
    count: int = N_FOLDS

    @classmethod
    def for_sample(cls, sample: Block, fraction: float, seed: int) -> Folds:
        """From a uniform sample of that `fraction` of the rows."""
        _, copy_of, copies = np.unique(row_hashes(sample.X), False, True, True)
        in_all_rows = 1 + (np.median(copies[copy_of]) - 1) / min(fraction, 1)
        return cls(seed, bool(in_all_rows >= RECURRING))

    def keys(self, block: Block) -> np.ndarray:
        """A hash for each row, which those that are held out together share."""
        if block.groups is not None:
            keys = value_hashes(block.groups)
        else:
            keys = block.index if self.recur else row_hashes(block.X)
        # Another seed than the sampler's, which draws by position too.
        return mix(keys, self.seed + 1)

    def __call__(self, block: Block) -> np.ndarray:
        return (self.keys(block) % np.uint64(self.count)).astype(np.intp)
