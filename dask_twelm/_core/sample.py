"""Bounded samples, and folds. Neither depends on container, chunking or workers."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from .block import Block, positions_by_value
from .codec import stored
from .hashing import draw, mix, row_hashes, value_hashes
from .labels import factorize, strata

_MOST_ROWS, _FEWEST_ROWS = 50_000, 2_000
# A row seen so often, as with categorical features, will be among new rows too. Fewer copies are
# more likely an accident, which must not let a held-out row be fitted.
RECURRING = 5
N_FOLDS = 5


@dataclass(frozen=True)
class Sampler:
    """Keeps the rows whose draw is below `fraction`, and the lowest draws of each label.

    The second rule covers rare classes. Either way the rows kept of a label are a uniform sample of
    it, and sampling the union of samples gives the sample of the union.
    """

    seed: int
    fraction: float
    class_rows: int  # that the classes share between them, over and above the uniform sample

    @classmethod
    def for_shape(cls, n_rows: int, n_features: int, seed: int) -> Sampler:
        most_values, class_rows = 2**24, 8_000
        size = int(np.clip(most_values // n_features, _FEWEST_ROWS, _MOST_ROWS))
        return cls(seed, size / n_rows, min(size, class_rows))

    def uniform(self, block: Block) -> Block:
        """The part of a sample that was drawn without a look at the labels."""
        return block.take(draw(block.index, self.seed) < self.fraction)

    def __call__(self, block: Block) -> Block:
        if self.fraction >= 1:
            return self.uniform(block)
        draws = draw(block.index, self.seed)
        values, labels = factorize(strata(block.y))
        keep = draws < self.fraction
        quota = max(self.class_rows // max(len(values), 1), 2)
        short = np.flatnonzero((np.bincount(labels[keep], minlength=len(values)) < quota)[labels])
        for _, at in positions_by_value(labels[short]):
            rows = short[at]
            keep[rows[np.argsort(draws[rows])[:quota]]] = True
        return block.take(keep)


def distinct(block: Block, seed: int) -> Block:
    """One of each row, with the weight of all its copies, in a seeded order of their content.

    What is learnt from the result is the same whatever the order of the rows, and whether a row is
    repeated a few times or weighted; and no stray copy of a held-out row stays behind in a fit.
    """
    hashes = row_hashes(block.X)
    for column in (block.y, block.groups):
        if column is not None:
            hashes = mix(hashes) + value_hashes(column)
    if block.folds is not None:
        hashes = mix(hashes) + row_hashes(block.folds)
    _, first, copy_of = np.unique(mix(hashes, seed), return_index=True, return_inverse=True)
    weight, copies = np.bincount(copy_of, block.weight), np.bincount(copy_of)
    return replace(block.take(first), weight=weight, copies=copies)


def n_points(block: Block) -> int:
    """How many different rows X has."""
    return len(np.unique(row_hashes(block.X)))


def learning_share(block: Block, fewest: int = 40, least_side: float = 0.05) -> np.ndarray:
    """Which rows of a sample a layer may read the labels of: three in four, or whole groups.

    The others are left to judge it. No seed has a say, so that they can also judge a layer that
    comes from another fit to the same rows.
    """
    keys = row_hashes(block.X)
    _, point, copies = np.unique(keys, return_inverse=True, return_counts=True)
    if (recurs := copies[point] >= RECURRING).any():
        keys = np.where(recurs, mix(keys) + value_hashes(block.y), keys)
    read = draw(keys, 0) < 0.75
    classes = classes_of(block)
    counts = np.bincount(classes, minlength=1)
    # A few rows of a rare class can teach a layer little, and its calibration needs them all.
    common = counts >= min(fewest, 0.1 * counts.mean())
    if block.groups is not None:
        keys, group_of = np.unique(value_hashes(block.groups.astype(object)), return_inverse=True)
        # Each class sets a group aside, or the calibration would learn never to predict it.
        firsts = np.full(len(counts), len(keys))
        np.minimum.at(firsts, classes, group_of)
        by_group = (group_of >= max(len(keys) // 4, 2)) & ~np.isin(group_of, firsts[common])
        # Groups so uneven that they leave the reader or the judge next to nothing are split up.
        if len(keys) >= 4 and least_side < by_group.mean() < 1 - least_side:
            read = by_group
    return read & common[classes]


def held_out_share(rows: Block) -> np.ndarray:
    """How much of a row's weight leave-one-out takes away: all, or one copy's if it recurs."""
    if rows.copies is None:
        return np.ones(len(rows))
    return np.where(rows.copies >= RECURRING, 1 / rows.copies, 1.0)


def classes_of(block: Block) -> np.ndarray:
    """The rows' class codes. Rows with columns of real targets are all of class 0."""
    return np.zeros(len(block), np.intp) if block.y.ndim == 2 else block.y


def thin(block: Block, size: int) -> Block:
    """About `size` of the rows of `distinct`; no class is lost."""
    if len(block) <= size:
        return block
    classes = classes_of(block)
    counts = np.bincount(classes)
    quota = np.maximum(counts * size // len(block), max(size // (10 * len(counts)), 2))
    order = np.argsort(classes, kind="stable")
    rank = np.empty(len(block), np.intp)
    rank[order] = np.arange(len(block)) - (np.cumsum(counts) - counts)[classes[order]]
    return block.take(rank < quota[classes])


def standing_for(block: Block, class_totals: np.ndarray) -> Block:
    """The same rows, weighted so that those of class k add up to `class_totals[k]`."""
    classes = classes_of(block)
    present = np.bincount(classes, block.weight, len(class_totals))
    return replace(block, weight=block.weight * (class_totals[classes] / present[classes]))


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
