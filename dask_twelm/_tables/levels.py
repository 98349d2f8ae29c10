"""The levels of categories, and their counts and mean targets, from all rows in bounded memory."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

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
from .table import FEW_LEVELS, Table

CLEARLY = 3.5
"""In standard errors: chance alone passes this in fewer than one column in a thousand."""

# How many values the columns may have between them, to be counted exactly; and how many sums the
# levels that are kept may take. Whatever their number, each column may keep the fewest.
_MOST_COUNTED, _MOST_SUMS, _FEWEST_KEPT = 2**22, 2**23, 50_000
# A level's mean is drawn towards the overall mean as if it had at most this many more rows.
_PRIOR_ROWS = 10
_MOST_MEANS = 8
_WILD_SHARE = 0.005

Counts = tuple[np.ndarray, np.ndarray]
"""Sorted keys, and the number of rows of each."""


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


@dataclass(frozen=True)
class Tally:
    """Sums the weights and the `targets` of levels, fold by fold, in units of rows.

    `unit` is the weight that counts as one row, so that neither the scale of the weights matters,
    nor whether a row is repeated or weighted.
    """

    rows: Rows
    folds: Folds
    targets: Callable[[np.ndarray], np.ndarray] | None
    n_targets: int
    unit: float

    def supported(self, counts: Mapping[int, Counts], min_support: int) -> dict[int, np.ndarray]:
        """The keys that enough rows have; and if those are too many to sum, the commonest."""
        enough = {c: np.flatnonzero(n >= min_support) for c, (_, n) in counts.items()}
        n_long = sum(len(places) > _FEWEST_KEPT for places in enough.values())
        each = _MOST_SUMS // (max(n_long, 1) * self.folds.count * (1 + self.n_targets))
        chosen = {}
        for column, places in sorted(enough.items()):
            keys, n = (array[places] for array in counts[column])
            commonest = np.lexsort([_hashes(keys), -n])[: max(each, _FEWEST_KEPT)]
            chosen[column] = np.sort(keys[commonest])
        return {column: keys for column, keys in chosen.items() if len(keys)}

    def sums(self, keys: dict[int, np.ndarray]) -> dict[int, np.ndarray]:
        """For each column, of shape (folds, levels, 1 + targets): weights and weighted targets."""
        sums = self.rows.reduce("encoding", _sum, keys, self.folds, self.targets) if keys else {}
        return {column: total / self.unit for column, total in sums.items()}

    def by_level(self, parts: Sequence[Categories]) -> list[np.ndarray]:
        """The `sums` for each part, in the order of its levels."""
        sums = self.sums({part.column: part.sorted_keys[0] for part in parts})
        return [sums[part.column][:, np.argsort(part.sorted_keys[1])] for part in parts]


def cross_fitted(part: Categories, sums: np.ndarray) -> Categories:
    """The part with statistics for each fold that hold only these sums of the other folds."""
    apart = _statistics(sums)[1]
    assert apart is not None
    # Fewer rows have lower counts than new rows will be given.
    if 2 * sums[..., 0].sum() < counts_of(part).sum():
        apart[..., 0] = part.statistics[:, 0]
    return replace(part, cross_fitted=apart)


def _sum(
    block: Block, keys: dict[int, np.ndarray], folds: Folds, targets: Callable | None
) -> dict[int, np.ndarray]:
    terms, fold, n_folds = block.weight[:, None], np.zeros(len(block), np.intp), 1
    if targets:
        terms = np.hstack([terms, terms * targets(block.y)])
        fold, n_folds = folds(block), folds.count
    sums = {}
    for column, known in keys.items():
        rows, levels = find_keys(known, values_of(block.X, column))
        cells = fold[rows] * len(known) + levels
        totals = [np.bincount(cells, term[rows], n_folds * len(known)) for term in terms.T]
        sums[column] = np.column_stack(totals).reshape(n_folds, len(known), -1)
    return sums


def is_code(sums: np.ndarray, variance: float, *, order_may_tell: bool = False) -> bool:
    """Whether a column's values tell much about the targets, and their order little.

    `sums` has the count and the summed targets of each value, in ascending order. Equal values of
    a code have like targets, but consecutive values no more than any two. This is von Neumann's
    ratio, of the squared steps between consecutive means to the means' variance, with the part of
    both that is due to chance taken away.
    """
    if len(sums) <= FEW_LEVELS or not variance:
        return False
    counts = sums[:, 0]
    means = sums[:, 1:] / counts[:, None] - sums[:, 1:].sum(axis=0) / counts.sum()
    # Both have a mean of zero if the column tells nothing.
    steps = (np.diff(means, axis=0) ** 2).sum(axis=1) / (1 / counts[1:] + 1 / counts[:-1])
    steps, spreads = steps / variance - 1, (means**2).sum(axis=1) * counts / variance - 1
    error = steps.std() / np.sqrt(len(steps))
    return bool(steps.mean() > max(CLEARLY * error, 0 if order_may_tell else spreads.mean() / 2))


def may_be_code(values: np.ndarray, targets: np.ndarray) -> bool:
    """Whether the few pairs of rows with equal values seem more alike than those with the next."""
    order = np.argsort(values, kind="stable")
    steps, is_pair = (np.diff(targets[order], axis=0) ** 2).sum(axis=1), np.diff(values[order]) == 0
    if not is_pair.any():
        return False
    return bool(steps.mean() - steps[is_pair].mean() > 2 * steps.std() / np.sqrt(is_pair.sum()))


def categories(column: int, keys: np.ndarray, sums: np.ndarray, n_indicators: int) -> Categories:
    """The part whose levels are still keys, from `Tally.sums`."""
    # Rounded, so that the order in which the parts were added up cannot break a tie.
    order = np.argsort(-sums[..., 0].sum(axis=0).astype(np.float32), kind="stable")
    if len(keys) <= n_indicators:
        return Categories(column, tuple(keys[order].tolist()), len(keys), np.empty((len(keys), 0)))
    if len(sums) > 1:
        is_common = np.arange(len(keys)) < max(n_indicators, 1)
        order = order[is_common | is_shared(sums[:, order])]
    return Categories(
        column, tuple(keys[order].tolist()), n_indicators, *_statistics(sums[:, order])
    )


def is_shared(sums: np.ndarray) -> np.ndarray:
    """A level of a single fold is unknown to every training row, so it must be to new rows too."""
    return np.count_nonzero(sums[..., 0], axis=0) > 1


def _statistics(sums: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
    """The log count and the smoothed means of all rows, and of those outside each fold."""
    n_folds = len(sums)
    sums = sums * is_shared(sums)[:, None] if n_folds > 1 else sums
    total = sums.sum(axis=0)
    prior = _prior_rows(total[total[:, 0] > 0])

    def of(sums: np.ndarray) -> np.ndarray:
        counts = sums[..., :1].clip(0)
        return _rounded(np.log1p(counts), sums[..., 1:] / (counts + prior))

    # Each fold's sums are scaled to all rows, so that training rows and new ones look alike.
    return of(total), of((total - sums) * n_folds / (n_folds - 1)) if n_folds > 1 else None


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


def room_in(part: Categories) -> int:
    """How many more levels a part may take."""
    return max(_MOST_SUMS // (N_FOLDS * part.statistics.shape[1]) - len(part.levels), 0)


def counts_of(part: Categories) -> np.ndarray:
    return np.expm1(part.statistics[:, 0].astype(float))


def _prior_of(part: Categories, counts: np.ndarray) -> int:
    """The `_prior_rows` that leave means as large as those of a part."""
    priors = np.arange(1, _PRIOR_ROWS + 1)[:, None]
    expected = (counts / (counts + priors) / (1 + priors)).mean(axis=1)
    return 1 + int(abs(expected - np.square(part.statistics[:, 1:]).mean()).argmin())


def has_read(part: Categories, counts: np.ndarray, X: Matrix, targets: np.ndarray) -> bool:
    """Whether the means of a part's rare levels hold the targets of many of these rows.

    A mean is shrunk to what new rows have on average. Its own rows lie further out, by a known
    amount. Where the levels leave little noise, there is little to give away and no telling.
    """
    (keys, order), prior = part.sorted_keys, _prior_of(part, counts)
    rows, places = find_keys(keys, values_of(X, part.column))
    means, counts = part.statistics[order[places], 1:], counts[order[places], None]
    further = means * prior / np.maximum(counts, 1) * (counts <= 2 * prior)
    found = (further * (targets[rows] - means)).sum(axis=1)
    return prior > 1 and found.sum() > max(np.square(further).sum() / 3, 2 * np.linalg.norm(found))


def with_rows(
    part: Categories, counts: np.ndarray, new: Categories, sums: np.ndarray, rate: float
) -> Categories:
    """A part with `new` levels, and with the `sums` of more rows in the means of all.

    The planes have learnt to read the counts of the first batch, so those stay, and a new level's
    is scaled by `rate` to as many rows.
    """
    prior, more = _prior_of(part, counts), ((0, len(new.levels)), (0, 0))
    statistics, weight = np.pad(part.statistics, more), np.pad(counts[:, None], more) + prior
    total, old = sums.sum(axis=0), np.hstack([weight, weight * statistics[:, 1:]])
    statistics[len(counts) :, 0] = np.log1p(rate * total[len(counts) :, 0]) + 2**-16
    whole, apart = (
        _rounded(statistics[:, :1], both[..., 1:] / both[..., :1])
        for both in (old + total, old + total - sums)
    )
    return replace(part, levels=part.levels + new.levels, statistics=whole, cross_fitted=apart)


def with_text(tables: Sequence[Table], parts: list[Categories]) -> list[Categories]:
    """The same parts, with the text, the number or None that each key stands for."""
    wanted = {
        part.column: np.setdiff1d(np.array(part.levels), GAP)
        for part in parts
        if tables[0].column_kinds[part.column] == "text"
    }
    texts: dict[int, dict[float, str]] = {column: {} for column in wanted}
    for table in tables:
        lacking = {c: keys for c, keys in wanted.items() if len(texts[c]) < len(keys)}
        if lacking and table.find_text:
            for column, found in table.find_text(lacking).items():
                texts[column] |= found
    if any(len(texts[column]) < len(keys) for column, keys in wanted.items()):
        raise ValueError("X changed between two passes. Persist it, or write it to Parquet first.")

    def spelled(part: Categories) -> Categories:
        meaning: dict[object, str | None] = {GAP: None}
        meaning.update(texts.get(part.column, {}).items())
        return replace(part, levels=tuple(meaning.get(key, key) for key in part.levels))

    return list(map(spelled, parts))


@stored("class_targets")
@dataclass(frozen=True)
class ClassTargets:
    """Each class stands for a row of `vectors`, and one that came later for zeros."""

    codes: dict[object, int]
    vectors: np.ndarray

    @classmethod
    def learn(cls, found: Survey, seed: int) -> ClassTargets:
        # The survey lists labels in the order in which the parts showed them.
        labels = sorted(found.labels, key=_label_order)
        totals = np.array([found.labels[label][1] for label in labels])
        vectors = _few_columns(np.eye(len(labels))[:, int(len(labels) == 2) :], seed)
        vectors = vectors - np.average(vectors, axis=0, weights=totals)
        spread = np.sqrt(np.average(vectors**2, axis=0, weights=totals).mean())
        return cls({label: k for k, label in enumerate(labels)}, vectors / (spread or 1))

    def __call__(self, y: np.ndarray) -> np.ndarray:
        return np.pad(self.vectors, ((0, 1), (0, 0)))[encode(y, self.codes)]


@stored("value_targets")
@dataclass(frozen=True)
class ValueTargets:
    """Regression targets, clipped so that a wild one cannot carry its level's mean away."""

    low: np.ndarray
    high: np.ndarray
    centre: np.ndarray
    mixing: np.ndarray

    @classmethod
    def learn(cls, found: Survey, seed: int) -> ValueTargets:
        y, weight = _columns(found.sample.y), found.sample.weight
        shares = [_WILD_SHARE, 1 - _WILD_SHARE]
        low, high = np.quantile(y, shares, axis=0, weights=weight, method="inverted_cdf")
        # A target that is nearly always the same has all of its news in the tails.
        low, high = np.where(low < high, [low, high], [y.min(axis=0), y.max(axis=0)])
        y = y.clip(low, high)
        centre = np.average(y, axis=0, weights=weight)
        spread = np.sqrt(np.average((y - centre) ** 2, axis=0, weights=weight))
        scale = np.divide(1, spread, out=np.zeros_like(spread), where=(low < high) & (spread > 0))
        return cls(low, high, centre, _few_columns(np.diag(scale), seed))

    def __call__(self, y: np.ndarray) -> np.ndarray:
        return (_columns(y).clip(self.low, self.high) - self.centre) @ self.mixing


def _columns(y: np.ndarray) -> np.ndarray:
    return np.asarray(y[:, None] if y.ndim == 1 else y, float)


def _label_order(label: object) -> tuple[float, str]:
    return (float(label), "") if isinstance(label, int | float) else (np.inf, str(label))


def _few_columns(matrix: np.ndarray, seed: int) -> np.ndarray:
    """With many classes or outputs, random mixtures of them, which still tell all apart."""
    if matrix.shape[1] <= _MOST_MEANS:
        return matrix
    mixtures = np.random.default_rng(seed).normal(size=(matrix.shape[1], _MOST_MEANS))
    return matrix @ mixtures / np.sqrt(matrix.shape[1])
