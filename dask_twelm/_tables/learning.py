"""Learn an encoding from the survey's sample, and from one pass that sums over its levels."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

import numpy as np

from .._core.block import Block, dense
from .._core.folds import N_FOLDS, Folds
from .._core.sample import distinct
from .._passes.rows import Rows
from .._passes.survey import Survey
from .._types import CategoricalFeatures, Input, Matrix, TextFeatures
from .._warnings import warn
from .codes import is_code
from .containers import read_table
from .encoding import Encoding
from .frames import Wishes, is_frame, list_of, read_frame
from .parts import CYCLES, GAP, Categories, Timestamp, as_keys, find_keys
from .table import Seen, Table
from .targets import ClassTargets, ValueTargets

Targets: TypeAlias = Callable[[np.ndarray], np.ndarray]

MOST_INDICATORS = 16
# A level's mean is drawn towards the overall mean as if it had this many more rows.
_PRIOR_ROWS = 10
_FEWEST_IDS = 50
# Wider tables are pixels, spectra or embeddings, and the search for codes would only cost time.
_WIDEST_WITH_CODES = 200


@dataclass(frozen=True)
class EncodingSpec:
    """What an estimator's settings ask of the encoding.

    `targets` says what y holds, or is None where no feature may read it. Only if `automatic` may
    numbers be read as categories unasked. Trees ignore what is useless, so `for_trees` gives more
    columns: plain phases of timestamps, and statistics for any recurring whole numbers.
    """

    categorical_features: CategoricalFeatures = "from_dtype"
    missing: str = "auto"
    automatic: bool = True
    targets: Literal["classes", "values"] | None = None
    min_support: int = 1
    text_features: TextFeatures = ()
    for_trees: bool = False

    def read(self, X: Input, *, sized: bool = True) -> Table:
        """The table of a new fit, whose columns are typed by their values and these settings."""
        if is_frame(X):
            X = read_frame(X, "X", wishes=Wishes(self.categorical_features))
        return read_table(X, sized=sized)

    def categorical(self, table: Table) -> list[int]:
        """The columns that are categories by their type or by request."""
        declared = ("text", "category") if self.automatic else ("text",)
        columns = {c for c, kind in enumerate(table.kinds or ()) if kind in declared}
        return sorted(columns.union(self.requested(table)))

    def requested(self, table: Table) -> list[int]:
        features = range(len(table.column_kinds)) if table.names is None else table.names.tolist()
        return Wishes(self.categorical_features).categories(features)

    def growth(self, table: Table) -> float:
        """About how many times as wide the encoded rows will be."""
        return 1 + MOST_INDICATORS * len(self.categorical(table)) / table.array.shape[1]

    def agrees_with(self, encoding: Encoding | None, table: Table) -> bool:
        """Whether an encoding that is kept or given has the categories that were asked for."""
        numbers = range(table.array.shape[1]) if encoding is None else encoding.numbers
        return set(self.requested(table)).isdisjoint(numbers)


def learn_encoding(
    spec: EncodingSpec, tables: Sequence[Table], rows: Rows, found: Survey, seed: int
) -> Encoding | None:
    """The encoding of `tables` of like columns, whose cleaned `rows` were surveyed, if needed."""
    table = tables[0]
    kinds, categorical = table.column_kinds, spec.categorical(table)
    indicate = table.rule_for(spec.missing) == "indicate"
    if table.kinds is None and not categorical and not indicate:
        return None
    others = sorted(set(range(len(kinds))) - set(categorical))
    numbers = [column for column in others if kinds[column] != "time"]
    gaps = _with_gaps(table, found.sample.X, others) if indicate else []

    digits = [c for c in numbers if table.seen.get(c, Seen()).form == "digits"]
    blank = {c: Seen("blank") for c in gaps if np.isnan(_values(found.sample.X, c)).all()}

    # Rows that were sampled for their class would tell it by having a known level.
    sample = found.sampler.uniform(found.sample)
    sample = sample if len(sample) >= min(len(found.sample), 100) else found.sample
    times = [_timestamp(c, _values(sample.X, c)) for c in others if kinds[c] == "time"]
    times = [replace(part, plain_phases=spec.for_trees) for part in times]
    seeks_codes = bool(
        spec.targets and spec.automatic and table.kinds and len(kinds) <= _WIDEST_WITH_CODES
    )
    categorical += [] if seeks_codes else digits
    categories: list[Categories] = []
    folds = None
    if categorical or seeks_codes:
        counter = _LevelCounter.for_sample(spec, found, sample, seed)
        codes = counter.codes(numbers, spec.for_trees) if seeks_codes else []
        categories = counter.count(tables, rows, categorical, codes)
        if any(part.cross_fitted is not None for part in categories):
            folds = counter.folds
    if not (categorical or categories or times or gaps):
        return None
    parts: tuple[Timestamp | Categories, ...] = (*times, *categories)
    encoding = Encoding(kinds, np.array(numbers, np.intp), parts, np.array(gaps, np.intp), folds)
    encoding = replace(encoding, seen={**table.seen, **blank})
    if not encoding.width:
        raise ValueError("X has only columns of ids or free text. Pass features that rows share.")
    return encoding


def _values(X: Matrix, column: int) -> np.ndarray:
    return dense(X[:, column : column + 1])[:, 0].astype(float)


def _with_gaps(table: Table, X: Matrix, columns: list[int]) -> list[int]:
    """The columns that get an indicator. The elements of a list are missing together: one does."""
    with_gaps = set((X != X).nonzero()[1].tolist())
    chosen: dict[object, int] = {}
    for column in (c for c in columns if c in with_gaps):
        parent = None if table.names is None else list_of(table.names[column])
        pattern = (parent, np.isnan(_values(X, column)).tobytes()) if parent else column
        chosen.setdefault(pattern, column)
    return list(chosen.values())


def _timestamp(column: int, seconds: np.ndarray) -> Timestamp:
    """A cycle counts if the data holds it twice, and varies within it."""
    seconds = np.unique(seconds[~np.isnan(seconds)])
    if not len(seconds):
        return Timestamp(column, 0.0, 1.0, np.empty(0))
    low, centre, high = np.quantile(seconds, [0.01, 0.5, 0.99]).tolist()
    periods = [p for p in CYCLES.values() if high - low >= 2 * p and np.ptp(seconds % p) > p / 12]
    return Timestamp(column, centre, (high - low) / 4 or 1.0, np.array(periods, float))


@dataclass(frozen=True)
class _LevelCounter:
    """Takes the levels from a uniform `sample`, and their statistics from all rows.

    `sample` has one of each row, unless rows recur. Its mean weight is what counts as one row, so
    that neither the scale of the weights matters, nor whether a row is repeated or weighted.
    """

    sample: Block
    folds: Folds
    targets: Targets | None

    @classmethod
    def for_sample(
        cls, spec: EncodingSpec, found: Survey, sample: Block, seed: int
    ) -> _LevelCounter:
        folds = Folds.for_sample(sample, found.sampler.fraction, seed)
        targets: Targets | None = None
        if spec.targets:
            kind = ClassTargets if spec.targets == "classes" else ValueTargets
            targets = kind.learn(found, seed)
        sample = replace(sample, y=sample.y if targets else None, groups=None, folds=None)
        return cls(sample if folds.recur else distinct(sample, seed), folds, targets)

    def codes(self, columns: list[int], any_recurring: bool) -> list[int]:
        assert self.targets is not None
        X, targets = self.sample.X, self.targets(self.sample.y)

        def counts_as_code(values: np.ndarray) -> bool:
            if any_recurring and not (np.nan_to_num(values) % 1).any():
                return MOST_INDICATORS < len(np.unique(values)) < len(values) / 3
            return is_code(values, targets, MOST_INDICATORS + 1)

        return [c for c in columns if counts_as_code(_values(X, c))]

    def count(
        self, tables: Sequence[Table], rows: Rows, categorical: list[int], codes: list[int]
    ) -> list[Categories]:
        keys = {column: self._keys(tables[0], column) for column in categorical}
        keys |= {column: np.unique(as_keys(_values(self.sample.X, column))) for column in codes}
        keys = {column: keys[column] for column in sorted(keys) if len(keys[column])}
        if not keys:
            return []
        sums = rows.reduce("encoding", _sum_levels, keys, self.folds, self.targets)
        unit = self.sample.weight.mean()
        # A code stays a number as well, and indicators on top of that only blur the distances.
        parts = [
            _categories(c, keys[c], sums[c] / unit, 0 if c in codes else MOST_INDICATORS)
            for c in keys
        ]
        return _with_text(tables, parts)

    def _keys(self, table: Table, column: int) -> np.ndarray:
        keys, counts = np.unique(as_keys(_values(self.sample.X, column)), return_counts=True)
        if (abs(keys[keys != GAP]) >= 2**53).any():
            raise ValueError(
                f"Column {table.label(column)!r} of X has codes too large for a float to tell "
                "apart. Convert it to text."
            )
        unique = np.count_nonzero(counts == 1)
        if unique < _FEWEST_IDS or 2 * unique <= counts[keys != GAP].sum():
            return keys
        warn(
            f"Column {table.label(column)!r} of X looks like a row id or free text: most rows "
            "have a value of their own, which says nothing about new rows. Drop the column, "
            "convert it if it holds dates or numbers, or turn it into an embedding."
        )
        return keys[counts > 1]


def _sum_levels(
    block: Block, keys: dict[int, np.ndarray], folds: Folds, targets: Targets | None
) -> dict[int, np.ndarray]:
    """For each column, of shape (folds, levels, 1 + targets): the weight, and weighted targets."""
    terms, fold, n_folds = block.weight[:, None], np.zeros(len(block), np.intp), 1
    if targets:
        terms, fold, n_folds = np.hstack([terms, terms * targets(block.y)]), folds(block), N_FOLDS
    sums = {}
    for column, known in keys.items():
        rows, levels = find_keys(known, _values(block.X, column))
        cells = fold[rows] * len(known) + levels
        totals = [np.bincount(cells, term[rows], n_folds * len(known)) for term in terms.T]
        sums[column] = np.column_stack(totals).reshape(n_folds, len(known), -1)
    return sums


def _categories(column: int, keys: np.ndarray, sums: np.ndarray, n_indicators: int) -> Categories:
    """The part whose levels are still keys, from the sums of `_sum_levels` in units of rows."""
    # Rounded, so that the order in which the parts were added up cannot break a tie.
    order = np.argsort(-sums[..., 0].sum(axis=0).astype(np.float32), kind="stable")
    if len(keys) <= n_indicators:
        return Categories(column, tuple(keys[order].tolist()), len(keys), np.empty((len(keys), 0)))
    if len(sums) == 1:
        statistics = _statistics(sums[0, order])
        return Categories(column, tuple(keys[order].tolist()), n_indicators, statistics)
    # A level of a single fold is unknown to every training row, so it must be to new rows too.
    shared = np.count_nonzero(sums[:, order, 0], axis=0) > 1
    kept = shared | (np.arange(len(keys)) < max(n_indicators, 1))
    sums = sums[:, order[kept]] * shared[kept, None]
    total = sums.sum(axis=0)
    # Each fold's sums are scaled to all rows, so that training rows and new ones look alike.
    without = (total - sums) * N_FOLDS / (N_FOLDS - 1)
    levels = tuple(keys[order[kept]].tolist())
    return Categories(column, levels, n_indicators, _statistics(total), _statistics(without))


def _statistics(sums: np.ndarray) -> np.ndarray:
    """The log count and the smoothed means.

    Samples are ordered by hashes of the encoded rows, so the last bits, which depend on the order
    of the sums, are rounded away.
    """
    counts = sums[..., :1].clip(0)
    exact = np.concatenate([np.log1p(counts), sums[..., 1:] / (counts + _PRIOR_ROWS)], axis=-1)
    return (np.round(exact * 2**16) / 2**16).astype(np.float32)


def _with_text(tables: Sequence[Table], parts: list[Categories]) -> list[Categories]:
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
