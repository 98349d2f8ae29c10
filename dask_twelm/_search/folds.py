"""Give each labelled row its role in each cross-validation split."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np
from sklearn.model_selection import BaseCrossValidator, StratifiedGroupKFold, check_cv

from .._core.block import Block
from .._core.hashing import mix, row_hashes, value_hashes
from .._core.labels import factorize
from .._core.sample import RECURRING
from .._solvers.objective import TEST, TRAIN, UNUSED

Splitter: TypeAlias = BaseCrossValidator | Iterable[tuple[np.ndarray, np.ndarray]]

# More groups than this even out by chance, and placing them one by one would take long.
_MOST_PLACED_GROUPS = 2_000
_ANY_FOLD = -1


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


@dataclass(frozen=True)
class StratifiedFolds:
    """Folds as a function of a row's content or group, so that no label has to be gathered.

    The rows of the sample, which holds all of a small data set and of every rare class, are dealt
    out class by class. The rest go by their hash. Copies of a row share a fold, unless the
    row recurs.
    """

    n_folds: int
    seed: int
    keys: np.ndarray
    places: np.ndarray

    @classmethod
    def deal(cls, sample: Block, n_folds: int, seed: int) -> StratifiedFolds:
        keys, first, key_of = np.unique(
            fold_keys(sample, seed), return_index=True, return_inverse=True
        )
        recurs = (np.bincount(key_of, sample.copies) >= RECURRING) & (sample.groups is None)
        if len(keys) < n_folds and not recurs.any():
            kind = "distinct labelled rows" if sample.groups is None else "groups"
            raise ValueError(f"cv={n_folds} is more than the {len(keys)} {kind}. Lower it.")
        values, positions = factorize(sample.y)
        labels = np.argsort(np.argsort(np.array(values)))[positions]
        places = np.empty(len(keys), np.intp)
        if sample.groups is None or len(keys) > _MOST_PLACED_GROUPS:
            places[np.argsort(labels[first], kind="stable")] = np.arange(len(keys)) % n_folds
        else:
            splits = StratifiedGroupKFold(n_folds).split(labels, labels, key_of)
            for fold, (_, test) in enumerate(splits):
                places[key_of[test]] = fold
        return cls(n_folds, seed, keys, np.where(recurs, _ANY_FOLD, places))

    def __call__(self, block: Block) -> Block:
        keys = fold_keys(block, self.seed)
        at = np.searchsorted(self.keys, keys).clip(max=len(self.keys) - 1)
        fold = np.where(self.keys[at] == keys, self.places[at], (keys % self.n_folds).astype(int))
        by_index = (mix(block.index, self.seed + 1) % self.n_folds).astype(int)
        fold = np.where(fold == _ANY_FOLD, by_index, fold)
        roles = np.where(fold[:, None] == np.arange(self.n_folds), TEST, TRAIN)
        return replace(block, folds=roles.astype(np.uint8))


def fold_keys(block: Block, seed: int) -> np.ndarray:
    if block.groups is None:
        return mix(row_hashes(block.X), seed)
    # Through object, as a group must hash alike whatever else its block holds.
    return mix(value_hashes(block.groups.astype(object)), seed)
