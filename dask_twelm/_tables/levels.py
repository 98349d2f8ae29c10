"""The levels of categories, and their counts and mean targets, from all rows in bounded memory.

The sums of a column have the shape (folds, levels, 1 + targets): weights, and weighted targets.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress

import numpy as np

from .._core.block import Block, dense
from .._core.codec import stored
from .._core.hashing import mix
from .._core.labels import encode
from .._core.sample import N_FOLDS, Folds
from .._passes.rows import Rows
from .._passes.survey import Survey
from .._types import Matrix
from .encoding import GAP, Categories, as_keys, find_keys
from .table import Table

# How many values the columns may have between them, to be counted exactly; and how many sums the
# levels that are kept may take. Whatever their number, each column may keep the fewest.
_MOST_COUNTED, _MOST_SUMS, _FEWEST_KEPT = 2**22, 2**23, 50_000
# A level's mean is drawn towards the overall mean as if it had at most this many more rows.
_PRIOR_ROWS = 10
_SETTLED_ROWS = 50

Counts = tuple[np.ndarray, np.ndarray]
"""Sorted keys, and the number of rows of each."""


@stored("level_targets")
@dataclass(frozen=True, eq=False)
class LevelTargets:
    """Labels as a few centred numbers with a variance of one, whose means become features.

    A class stands for its row of `vectors`, and one that came later for zeros. Real targets are
    clipped to `limits`, so that a wild one cannot carry its level's mean away, and then mixed.
    """

    vectors: np.ndarray
    codes: dict[object, int] | None = None
    limits: np.ndarray | None = None  # the lowest, the centre and the highest

    @classmethod
    def of_classes(cls, found: Survey, seed: int) -> LevelTargets:
        # The survey lists labels in the order in which the parts showed them.
        labels = sorted(found.labels, key=_label_order)
        totals = np.array([found.labels[label][1] for label in labels])
        vectors = _few_columns(np.eye(len(labels))[:, int(len(labels) == 2) :], seed)
        vectors = vectors - np.average(vectors, axis=0, weights=totals)
        spread = np.sqrt(np.average(vectors**2, axis=0, weights=totals).mean())
        return cls(vectors / (spread or 1), {label: k for k, label in enumerate(labels)})

    @classmethod
    def of_values(cls, found: Survey, seed: int, wild: float = 0.005) -> LevelTargets:
        y, weight = np.column_stack([found.sample.y]).astype(float), found.sample.weight
        low, high = np.quantile(y, [wild, 1 - wild], axis=0, weights=weight, method="inverted_cdf")
        # A target that is nearly always the same has all of its news in the tails.
        low, high = np.where(low < high, [low, high], [y.min(axis=0), y.max(axis=0)])
        y = y.clip(low, high)
        centre = np.average(y, axis=0, weights=weight)
        spread = np.sqrt(np.average((y - centre) ** 2, axis=0, weights=weight))
        scale = np.divide(1, spread, out=np.zeros_like(spread), where=(low < high) & (spread > 0))
        return cls(_few_columns(np.diag(scale), seed), limits=np.array([low, centre, high]))

    def __call__(self, y: np.ndarray) -> np.ndarray:
        if self.limits is None:
            return np.pad(self.vectors, ((0, 1), (0, 0)))[encode(y, self.codes or {})]
        low, centre, high = self.limits
        return (np.column_stack([y]).astype(float).clip(low, high) - centre) @ self.vectors


def _label_order(label: object) -> tuple[float, str]:
    return (float(label), "") if isinstance(label, int | float) else (np.inf, str(label))


def _few_columns(matrix: np.ndarray, seed: int, most: int = 8) -> np.ndarray:
    """With many classes or outputs, random mixtures of them, which still tell all apart."""
    if (width := matrix.shape[1]) <= most:
        return matrix
    return matrix @ np.random.default_rng(seed).normal(size=(width, most)) / np.sqrt(width)


@stored("examples")
@dataclass(frozen=True)
class LevelRows:
    """Gives rows their `targets`, if any, as y, and their one fold as `folds`.

    The weight `unit` counts as one row, so that neither the scale of the weights matters, nor
    whether a row is repeated or weighted.
    """

    targets: LevelTargets | None
    folds: Folds
    unit: float

    @property
    def n_targets(self) -> int:
        return self.targets.vectors.shape[1] if self.targets else 0

    def __call__(self, block: Block) -> Block:
        y = self.targets(block.y) if self.targets else np.empty((len(block), 0))
        folds = self.folds(block) if self.targets else np.zeros(len(block), np.intp)
        return Block(block.X, block.index, y, block.weight / self.unit, folds=folds)


def values_of(X: Matrix, column: int) -> np.ndarray:
    return dense(X[:, column : column + 1])[:, 0].astype(float)


def count_in(X: Matrix, column: int) -> Counts:
    return np.unique(as_keys(values_of(X, column)), return_counts=True)


def count_all(rows: Rows, columns: Sequence[int]) -> dict[int, Counts]:
    """Exact counts, in one pass, unless a column has too many values.

    Two more passes then count its commonest ones. The first counts rows in slots that values
    share, and the second the values of the fullest slots.
    """
    most = max(_MOST_COUNTED // len(columns), _FEWEST_KEPT)

    def count(slots: Mapping[int, np.ndarray | None]) -> dict[int, Counts]:
        return rows.reduce("levels", _count, slots, most, combine=partial(_merged, slots, most))

    counts = count(dict.fromkeys(columns))
    if overfull := [column for column in columns if len(counts[column][0]) == most]:
        counts |= count(rows.reduce("levels", _fill_slots, overfull, most))
    return counts


def _count(block: Block, slots: Mapping[int, np.ndarray | None], most: int) -> dict[int, Counts]:
    return {c: _foremost(*count_in(block.X, c), slots[c], most) for c in slots}


def _merged(
    slots: Mapping[int, np.ndarray | None], most: int, *parts: dict[int, Counts]
) -> dict[int, Counts]:
    merged = {}
    for column in slots:
        keys, counts = map(np.concatenate, zip(*(part[column] for part in parts), strict=True))
        keys, at = np.unique(keys, return_inverse=True)
        merged[column] = _foremost(keys, np.bincount(at, counts).astype(int), slots[column], most)
    return merged


def _foremost(keys: np.ndarray, counts: np.ndarray, slots: np.ndarray | None, most: int) -> Counts:
    """A key's rank depends on no part of the rows, so those that last were kept in every part."""
    if len(keys) <= most:
        return keys, counts
    hashes = _hashes(keys)
    order = np.lexsort([hashes] if slots is None else [hashes, -slots[hashes % len(slots)]])
    kept = np.sort(order[:most])
    return keys[kept], counts[kept]


def _fill_slots(block: Block, columns: list[int], n_slots: int) -> dict[int, np.ndarray]:
    hashes = {c: _hashes(as_keys(values_of(block.X, c))) for c in columns}
    return {c: np.bincount(hashes[c] % n_slots, minlength=n_slots) for c in columns}


def _hashes(keys: np.ndarray) -> np.ndarray:
    # Adding zero makes one key of 0 and −0.
    return (mix((keys + 0.0).view(np.uint64)) >> np.uint64(1)).astype(np.int64)


def supported(counts: Mapping[int, Counts], min_support: int, n_targets: int) -> dict:
    """Each column's keys that enough rows have; and if those are too many to sum, the commonest."""
    n_long = sum(np.count_nonzero(n >= min_support) > _FEWEST_KEPT for _, n in counts.values())
    most = max(_MOST_SUMS // (max(n_long, 1) * N_FOLDS * (1 + n_targets)), _FEWEST_KEPT)
    chosen = {}
    for column, (keys, n) in sorted(counts.items()):
        if n_kept := min(most, np.count_nonzero(n >= min_support)):
            chosen[column] = np.sort(keys[np.lexsort([_hashes(keys), -n])[:n_kept]])
    return chosen


def sums_by_key(examples: Rows, keys: dict[int, np.ndarray]) -> dict[int, np.ndarray]:
    """The sums of these sorted keys, column by column."""
    return examples.reduce("encoding", _sum, keys) if keys else {}


def sums_by_level(examples: Rows, parts: Sequence[Categories]) -> list[np.ndarray]:
    """The sums of each part, in the order of its levels."""
    sums = sums_by_key(examples, {part.column: part.sorted_keys[0] for part in parts})
    return [sums[part.column][:, np.argsort(part.sorted_keys[1])] for part in parts]


def _sum(block: Block, keys: dict[int, np.ndarray]) -> dict[int, np.ndarray]:
    terms = block.weight * np.vstack([np.ones(len(block)), block.y.T])
    sums, n_folds = {}, N_FOLDS if len(terms) > 1 else 1
    for column, known in keys.items():
        rows, levels = find_keys(known, values_of(block.X, column))
        cells = block.folds[rows] * len(known) + levels
        totals = [np.bincount(cells, term[rows], n_folds * len(known)) for term in terms]
        sums[column] = np.column_stack(totals).reshape(n_folds, len(known), -1)
    return sums


def categories(column: int, keys: np.ndarray, sums: np.ndarray, n_indicators: int) -> Categories:
    """The part whose levels are still keys, from `sums_by_key`."""
    # Rounded, so that the order in which the parts were added up cannot break a tie.
    order = np.argsort(-sums[..., 0].sum(axis=0).astype(np.float32), kind="stable")
    if len(keys) <= n_indicators:
        return Categories(column, tuple(keys[order].tolist()), len(keys), np.empty((len(keys), 0)))
    if len(sums) > 1:
        is_common = np.arange(len(keys)) < max(n_indicators, 1)
        order = order[is_common | _is_shared(sums[:, order])]
    return Categories(
        column, tuple(keys[order].tolist()), n_indicators, *_statistics(sums[:, order])
    )


def _is_shared(sums: np.ndarray) -> np.ndarray:
    """A level of a single fold is unknown to every training row, so it must be to new rows too."""
    return np.count_nonzero(sums[..., 0], axis=0) > 1


def _statistics(sums: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
    """The log count and the smoothed means of all rows, and of those outside each fold."""
    n_folds = len(sums)
    sums = sums * _is_shared(sums)[:, None] if n_folds > 1 else sums
    total = sums.sum(axis=0)
    prior = _prior_rows(total[total[:, 0] > 0])

    def of(sums: np.ndarray) -> np.ndarray:
        counts = sums[..., :1].clip(0)
        return _rounded(np.log1p(counts), sums[..., 1:] / (counts + prior))

    if n_folds == 1:
        return of(total), None
    # Each fold's sums are scaled to all rows, so that training rows and new ones look alike.
    whole, apart = of(total), of((total - sums) * n_folds / (n_folds - 1))
    return whole, np.where(_are_settled(sums[..., 0], whole, apart)[:, None], whole, apart)


def _are_settled(counts: np.ndarray, whole: np.ndarray, apart: np.ndarray) -> np.ndarray:
    """Which levels' means are so sure that a row's own label hardly shows in them.

    Such levels must not be cross-fitted. Trees would know each by its values in the folds, and take
    its value in a prediction for another level's.
    """
    common = counts.all(axis=0) & (counts.sum(axis=0).round() >= _SETTLED_ROWS)
    # The jackknife's variance, which allows for folds of whole groups.
    doubt = np.square(apart - whole)[:, common, 1:].sum()
    return common & (doubt < 0.01 * np.square(whole[common, 1:]).sum())


def _rounded(log_counts: np.ndarray, means: np.ndarray) -> np.ndarray:
    """Samples are ordered by hashes of the encoded rows, so the last bits, which depend on the
    order of the sums, are rounded away."""
    exact = np.concatenate([np.broadcast_to(log_counts, (*means.shape[:-1], 1)), means], axis=-1)
    return (np.round(exact * 2**16) / 2**16).astype(np.float32)


def _prior_rows(sums: np.ndarray) -> int:
    """The variance of the targets within levels over that between them. The two add up to one."""
    counts, n_targets = sums[:, 0], sums.shape[1] - 1
    excess = (sums[:, 1:] ** 2).sum(axis=1) @ (1 / counts) / max(n_targets, 1) - len(counts)
    between = excess / max(counts.sum() - len(counts), 1)
    return int(np.clip(round(1 / max(between, 1e-3) - 1), 1, _PRIOR_ROWS))


def with_text(tables: Sequence[Table], parts: Sequence[Categories]) -> list[Categories]:
    """The same parts, with the text, the number or None that each key stands for."""
    kinds = tables[0].column_kinds
    lacking = {
        p.column: np.setdiff1d(np.array(p.levels), GAP) for p in parts if kinds[p.column] == "text"
    }
    meanings: dict[int, dict] = {part.column: {GAP: None} for part in parts}
    for table in tables:
        if table.find_text and any(map(len, lacking.values())):
            for column, found in table.find_text(lacking).items():
                meanings[column] |= found
                lacking[column] = np.setdiff1d(lacking[column], list(found))
    if any(map(len, lacking.values())):
        raise ValueError("X changed between two passes. Persist it, or write it to Parquet first.")
    return [
        replace(p, levels=tuple(map(meanings[p.column].get, p.levels, p.levels))) for p in parts
    ]


def counts_of(part: Categories) -> np.ndarray:
    return np.expm1(part.statistics[:, 0].astype(float))


def cross_fitted(part: Categories, sums: np.ndarray) -> Categories:
    """The part with statistics for each fold that hold only these sums of the other folds."""
    apart = _statistics(sums)[1]
    assert apart is not None
    # Fewer rows have lower counts than new rows will be given.
    if 2 * sums[..., 0].sum() < counts_of(part).sum():
        apart[..., 0] = part.statistics[:, 0]
    return replace(part, cross_fitted=apart)


def _prior_of(part: Categories, counts: np.ndarray) -> int:
    """The `_prior_rows` that leave means as large as those of a part."""
    priors = np.arange(1, _PRIOR_ROWS + 1)[:, None]
    expected = (counts / (counts + priors) / (1 + priors)).mean(axis=1)
    return 1 + int(abs(expected - np.square(part.statistics[:, 1:]).mean()).argmin())


def has_read(part: Categories, counts: np.ndarray, examples: Block) -> bool:
    """Whether the means of a part's rare levels hold the targets of many of these rows.

    A mean is shrunk to what new rows have on average. Its own rows lie further out, by a known
    amount. Where the levels leave little noise, there is little to give away and no telling.
    """
    (keys, order), prior = part.sorted_keys, _prior_of(part, counts)
    rows, places = find_keys(keys, values_of(examples.X, part.column))
    means, counts = part.statistics[order[places], 1:], counts[order[places], None]
    further = means * prior / np.maximum(counts, 1) * (counts <= 2 * prior)
    found = (further * (examples.y[rows] - means)).sum(axis=1)
    return prior > 1 and found.sum() > max(np.square(further).sum() / 3, 2 * np.linalg.norm(found))


def with_keys(part: Categories, keys: np.ndarray) -> Categories:
    """The part with those of these keys that are new as further levels, while there is room."""
    room = max(_MOST_SUMS // (N_FOLDS * part.statistics.shape[1]) - len(part.levels), 0)
    new = np.setdiff1d(keys, part.sorted_keys[0])[:room]
    return replace(part, levels=(*part.levels, *new.tolist()))


def with_rows(
    part: Categories, counts: np.ndarray, sums: np.ndarray, n_first: int, n_rows: int
) -> tuple[Categories, np.ndarray]:
    """A part `with_keys`, with the `sums` of more rows in its means; and the sums that it kept.

    The planes have learnt to read the counts of the first batch, so those stay, and a new level's
    is scaled from all `n_rows` to its `n_first`. If most of those had a known level, the planes
    have learnt what a mean is worth too, and a level of a single fold may join.
    """
    rate, are_trusted = n_first / n_rows, 2 * np.expm1(part.statistics[:, 0]).sum() > n_first
    kept = are_trusted | _is_shared(sums) | (np.arange(len(part.levels)) < len(counts))
    levels, sums = tuple(compress(part.levels, kept)), sums[:, kept]
    prior, more = _prior_of(part, counts), ((0, len(levels) - len(counts)), (0, 0))
    statistics, weight = np.pad(part.statistics, more), np.pad(counts[:, None], more) + prior
    total, old = sums.sum(axis=0), np.hstack([weight, weight * statistics[:, 1:]])
    statistics[len(counts) :, 0] = np.log1p(rate * total[len(counts) :, 0]) + 2**-16
    whole, apart = (
        _rounded(statistics[:, :1], both[..., 1:] / both[..., :1])
        for both in (old + total, old + total - sums)
    )
    return replace(part, levels=levels, statistics=whole, cross_fitted=apart), sums
