"""Give each labelled row its role in each split: fitted, tested, or neither."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np
from sklearn.model_selection import BaseCrossValidator, check_cv

from .._core.block import Block
from .._core.sample import Folds
from .._solvers.objective import TEST, TRAIN, UNUSED

Splitter: TypeAlias = BaseCrossValidator | Iterable[tuple[np.ndarray, np.ndarray]]


@dataclass(frozen=True)
class Stratified:
    """`Folds`, in which the rows or groups of a sample have `places` that even out the classes.

    The sample holds all of a small data set and of every rare class. The other rows go by their
    hash alone, so that no label has to be gathered.
    """

    folds: Folds
    keys: np.ndarray
    places: np.ndarray

    @classmethod
    def of(cls, folds: Folds, sample: Block, untested: np.ndarray | None = None) -> Stratified:
        """From rows whose y holds class codes. Those that are `untested` are in no fold."""
        keys, key_of = np.unique(_keys(folds, sample), return_inverse=True)
        # A group is dealt with the rarest class that it has.
        rarity = np.argsort(np.argsort(np.bincount(sample.y), kind="stable"))
        strata = np.full(len(keys), len(rarity))
        np.minimum.at(strata, key_of, rarity[sample.y])
        tested = np.setdiff1d(key_of, [] if untested is None else key_of[untested])
        places = np.full(len(keys), -1)
        places[tested[np.argsort(strata[tested], kind="stable")]] = (
            np.arange(len(tested)) % folds.count
        )
        return cls(folds, keys, places)

    def __call__(self, block: Block) -> np.ndarray:
        keys = _keys(self.folds, block)
        at = np.searchsorted(self.keys, keys).clip(max=len(self.keys) - 1)
        by_hash = (keys % np.uint64(self.folds.count)).astype(np.intp)
        return np.where(self.keys[at] == keys, self.places[at], by_hash)

    def with_roles(self, block: Block) -> Block:
        roles = np.where(self(block)[:, None] == np.arange(self.folds.count), TEST, TRAIN)
        return replace(block, folds=roles.astype(np.uint8))


def _keys(folds: Folds, block: Block) -> np.ndarray:
    # Through object, as a group must hash alike whatever else its block holds.
    groups = None if block.groups is None else block.groups.astype(object)
    return folds.keys(replace(block, groups=groups))


def with_roles_of(sample: Block, block: Block) -> Block:
    """Some rows with the roles that they have in a `sample` of all, which may be encoded."""
    order = np.argsort(sample.index)
    at = np.searchsorted(sample.index, block.index, sorter=order).clip(max=len(order) - 1)
    return replace(block, folds=sample.folds[order[at]])


def training_rows(split: int, block: Block) -> Block:
    return block.take(block.folds[:, split] == TRAIN)


def splitter_roles(
    cv: int | Splitter, y: np.ndarray, groups: np.ndarray | None, labeled: np.ndarray
) -> np.ndarray:
    """Every row's roles under a scikit-learn splitter that sees only the `labeled` rows."""
    rows = np.flatnonzero(labeled)
    labels = np.array(y[rows].tolist())
    splitter, roles = check_cv(cv, labels, classifier=True), []
    placeholder = np.zeros((len(rows), 1), np.uint8)
    for train, test in splitter.split(
        placeholder, labels, None if groups is None else groups[rows]
    ):
        try:
            train, test = rows[train], rows[test]
        except IndexError:
            raise ValueError(
                f"The indices in cv must count the {len(rows)} labelled rows, and no others."
            ) from None
        role = np.full(len(y), UNUSED, np.uint8)
        role[train], role[test] = TRAIN, TEST
        if np.count_nonzero(role != UNUSED) < len(train) + len(test):
            raise ValueError(
                "cv puts a row on both sides of a split, or twice on one. Give distinct indices."
            )
        roles.append(role)
    if not roles:
        raise ValueError("cv gave no split. If it is a generator, it is used up: pass a list.")
    return np.column_stack(roles)
