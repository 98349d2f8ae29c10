"""Decide what each column of a table becomes, and learn that encoding."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from .._core.block import Block
from .._core.codec import stored
from .._core.labels import factorize
from .._core.sample import Folds, distinct
from .._passes.rows import Rows
from .._passes.survey import Survey
from .._types import CategoricalFeatures, Input, Matrix, TextFeatures
from .._warnings import warn
from . import levels, words
from .containers import read_table
from .encoding import CYCLES, GAP, Categories, Encoding, TableFolds, Timestamp
from .frames import Wishes, is_frame, list_of, read_frame
from .levels import CLEARLY, ClassTargets, Counts, Tally, ValueTargets, count_in, values_of
from .table import FEW_LEVELS, Seen, Table, named_columns
from .words import Words

# Words cost time and the export to ONNX, so they must explain this much of what else is left.
_WORTH_WORDS = 0.005
_FEWEST_IDS = 50
# Wider tables are pixels, spectra or embeddings, and a search for codes or ids only costs time.
_WIDEST_WITH_CODES = 200
_ID_NAME = re.compile(
    r"(?i:(.*[\W_])?(id|idx|index|key|no|nr|row|row_?(id|num(ber)?)))|.*[a-z]I[dD]"
)


@dataclass(frozen=True)
class EncodingSpec:
    """What an estimator's settings ask of the encoding.

    `targets` says what y holds, or is None where no feature may read it. Only if `automatic` may
    numbers be read as categories, or be left out, unasked. Trees cannot use a sine well, so
    `for_trees` gives the plain phases of timestamps too.
    """

    categorical_features: CategoricalFeatures = "from_dtype"
    missing: str = "auto"
    automatic: bool = True
    targets: Literal["classes", "values"] | None = None
    min_support: int = 1
    text_features: TextFeatures = ()
    for_trees: bool = False
    time_column: str | int | None = None

    def read(self, X: Input, *, sized: bool = True, by_dtype: bool = False) -> Table:
        """The table of a new fit, whose columns are typed by their values and these settings."""
        if is_frame(X):
            X = read_frame(X, "X", wishes=replace(self._wishes, by_dtype=by_dtype))
        return read_table(X, sized=sized)

    def categorical(self, table: Table) -> list[int]:
        """The columns that are categories by their type or by request."""
        declared = ("text", "category") if self.automatic else ("text",)
        columns = {c for c, kind in enumerate(table.kinds or ()) if kind in declared}
        return sorted(columns.union(self._wishes.categories(table.features)))

    def free_text(self, table: Table) -> list[int]:
        """The columns that are named as free text."""
        named = named_columns("text_features", self.text_features, table.features)
        if named and not self.targets:
            raise ValueError("text_features needs mean targets, which this model has not. Omit it.")
        if wordless := [column for column in named if column not in table.word_spans]:
            raise ValueError(
                f"text_features has {table.label(wordless[0])!r}, which is no column of text."
            )
        return named

    def growth(self, table: Table) -> float:
        """About how many times as wide the encoded rows will be."""
        return 1 + FEW_LEVELS * len(self.categorical(table)) / table.array.shape[1]

    def agrees_with(self, encoding: Encoding | None, table: Table) -> bool:
        """Whether an encoding that is kept or given has the categories that were asked for."""
        numbers = range(table.array.shape[1]) if encoding is None else encoding.numbers
        return set(self._wishes.categories(table.features)).isdisjoint(numbers)

    @property
    def _wishes(self) -> Wishes:
        return Wishes(self.categorical_features, self.text_features if self.targets else ())


def learn_encoding(
    spec: EncodingSpec, tables: Sequence[Table], rows: Rows, found: Survey, seed: int
) -> Encoding | None:
    """The encoding of `tables` of like columns, whose cleaned `rows` were surveyed, if needed."""
    table, sample = tables[0], _uniform_sample(found)
    kinds, categorical = table.column_kinds, spec.categorical(table)
    named_texts = spec.free_text(table)
    searches = bool(spec.targets and spec.automatic and len(kinds) <= _WIDEST_WITH_CODES)
    others = sorted(set(range(len(kinds))) - set(categorical))
    numbers = [column for column in others if kinds[column] != "time"]
    ids = _row_numbers(spec, table, numbers, found, seed) if searches else []
    numbers = [column for column in numbers if column not in ids]
    indicate = table.rule_for(spec.missing) == "indicate"
    gaps = _with_gaps(table, found.sample.X, others) if indicate else []
    times = [_timestamp(c, values_of(sample.X, c), spec) for c in others if kinds[c] == "time"]

    seen = dict(table.seen)
    seen |= {c: Seen("blank") for c in gaps if np.isnan(values_of(found.sample.X, c)).all()}
    digits = [column for column in numbers if seen.get(column, Seen()).form == "digits"]
    codes = numbers if searches and table.kinds else []
    categorical += [] if codes else digits
    learnt: list[Categories | Words] = []
    folds = None
    if categorical or codes:
        recur = Folds.for_sample(sample, found.sampler.fraction, seed).recur
        learner = _Learner.of(spec, rows, found, TableFolds(seed, recur, n_columns=len(kinds)))
        counts = learner.count(categorical, codes, digits)
        by_level = learner.categories(table, counts, categorical, digits)
        by_words = learner.words(table, counts, by_level, named_texts)
        _warn_of_ids(table, counts, set(categorical) - {part.column for part in by_words})
        learnt = [*levels.with_text(tables, by_level), *by_words]
        folds = learner.tally.folds if any(p.cross_fitted is not None for p in learnt) else None
        # Later rows need the words of no column past the last that counts.
        last = max((part.column for part in by_words), default=-1)
        seen |= {c: replace(seen[c], word_columns=0) for c in table.word_spans if c > last}
    if not (categorical or learnt or times or gaps or ids or digits):
        return None
    arrays = np.array(numbers, np.intp), np.array(gaps, np.intp)
    encoding = Encoding(kinds, arrays[0], (*times, *learnt), arrays[1], folds, seen, found.n_rows)
    if not encoding.width:
        raise ValueError(
            f"X has only columns of ids or free text: fewer than min_support={spec.min_support} "
            "rows share a value. Pass features that rows share."
        )
    return encoding


def for_training(
    spec: EncodingSpec, encoding: Encoding, rows: Rows, found: Survey, by_size: bool = True
) -> Encoding:
    """A model's encoding, cross-fitted anew if these may be rows that it was learnt from.

    They may if its means know their targets too well, or `by_size` if they are about as many.
    """
    if not (encoding.folds and spec.targets):
        return encoding
    tally = _Learner.of(spec, rows, found, encoding.folds).tally
    assert tally.targets is not None
    by_level, X = _with_means(encoding, tally.n_targets), found.sample.X
    targets = tally.targets(found.sample.y)
    if not (by_size and 0.5 <= encoding.n_rows / found.n_rows <= 2) and not any(
        levels.has_read(part, levels.counts_of(part), X, targets) for part in by_level
    ):
        return encoding
    anew: dict[object, Categories | Words] = {
        part: levels.cross_fitted(part, sums)
        for part, sums in zip(by_level, tally.by_level(by_level), strict=True)
    }
    for part in encoding.parts:
        if isinstance(part, Words) and part.width == tally.n_targets:
            again = words.regress(part, rows, tally.targets, tally.folds, tally.unit)
            anew[part] = replace(part, cross_fitted=again.cross_fitted)
    return replace(encoding, parts=tuple(anew.get(part, part) for part in encoding.parts))


def _with_means(encoding: Encoding, n_targets: int) -> list[Categories]:
    parts = (part for part in encoding.parts if isinstance(part, Categories))
    return [part for part in parts if part.statistics.shape[1] == 1 + n_targets]


@stored("ledger")
@dataclass(frozen=True, eq=False)
class Ledger:
    """What lets later rows join the means of levels: the `counts` behind them, by column.

    The weight `unit` counts as one row, and there have been `n_rows`.
    """

    targets: ClassTargets | ValueTargets
    unit: float
    n_rows: int
    counts: dict[int, np.ndarray]

    @classmethod
    def of(cls, spec: EncodingSpec, encoding: Encoding | None, found: Survey) -> Ledger | None:
        if not (encoding and encoding.folds):
            return None
        targets = _targets(spec, found, encoding.folds.seed)
        parts = _with_means(encoding, targets(found.sample.y[:1]).shape[1])
        counts = {part.column: levels.counts_of(part) for part in parts}
        unit = float(found.sample.weight.mean())
        return cls(targets, unit, encoding.n_rows, counts) if counts else None

    def counted(
        self,
        encoding: Encoding,
        tables: Sequence[Table],
        rows: Rows,
        found: Survey,
        min_support: int,
        decay: float,
    ) -> tuple[Encoding, Ledger]:
        """Both with these rows, for which the encoding is cross-fitted."""
        assert encoding.folds is not None
        targets, n_rows = self.targets(found.sample.y), self.n_rows + found.n_rows
        tally = Tally(rows, encoding.folds, self.targets, targets.shape[1], self.unit)
        parts, counts = _with_means(encoding, tally.n_targets), {}
        keys = tally.supported(levels.count_all(rows, list(self.counts)), min_support)
        fresh = [
            np.setdiff1d(keys.get(p.column, []), p.sorted_keys[0])[: levels.room_in(p)]
            for p in parts
        ]
        longer = [
            replace(p, levels=p.levels + tuple(k.tolist()))
            for p, k in zip(parts, fresh, strict=True)
        ]
        anew: dict[object, Categories] = {}
        for part, new, sums in zip(parts, fresh, tally.by_level(longer), strict=True):
            old, n_known = decay * self.counts[part.column], len(part.levels)
            kept = levels.is_shared(sums) | (np.arange(sums.shape[1]) < n_known)
            sums, joining = sums[:, kept], tuple(new[kept[n_known:]].tolist())
            (named,) = levels.with_text(tables, [replace(part, levels=joining)])
            anew[part] = levels.with_rows(part, old, named, sums, encoding.n_rows / n_rows)
            if levels.has_read(part, old, found.sample.X, targets):
                anew[part] = levels.cross_fitted(anew[part], sums)
            counts[part.column] = np.pad(old, (0, len(joining))) + sums[..., 0].sum(axis=0)
        encoding = replace(encoding, parts=tuple(anew.get(p, p) for p in encoding.parts))
        return encoding, replace(self, n_rows=n_rows, counts=counts)


def _uniform_sample(found: Survey) -> Block:
    """Rows that were sampled for their class would tell it by having a known level."""
    sample = found.sampler.uniform(found.sample)
    return sample if len(sample) >= min(len(found.sample), 100) else found.sample


def _with_gaps(table: Table, X: Matrix, columns: list[int]) -> list[int]:
    """The columns that get an indicator. The elements of a list are missing together: one does."""
    with_gaps = set((X != X).nonzero()[1].tolist())
    chosen: dict[object, int] = {}
    for column in (c for c in columns if c in with_gaps):
        parent = None if table.names is None else list_of(table.names[column])
        pattern = (parent, np.isnan(values_of(X, column)).tobytes()) if parent else column
        chosen.setdefault(pattern, column)
    return list(chosen.values())


def _timestamp(column: int, seconds: np.ndarray, spec: EncodingSpec) -> Timestamp:
    """A cycle counts if the data holds it twice, and varies within it."""
    seconds = seconds[~np.isnan(seconds)]
    if len(seconds) < spec.min_support:
        return Timestamp(column, 0.0, 1.0, np.empty(0))
    seconds = np.unique(seconds)
    # A few dates decades from all others, such as 9999-12-31, stand in for "never" or "not known".
    lower, upper = seconds[(len(seconds) - 1) // 4], seconds[3 * (len(seconds) - 1) // 4]
    reach = _power_of_two(max(10 * (upper - lower), 15 * CYCLES["year"]))
    middle = round((lower + upper) / reach * 4) * reach / 8
    early, late = (np.count_nonzero(side * (seconds - middle) > reach) for side in (-1, 1))
    first = middle - reach if 0 < early <= FEW_LEVELS else -np.inf
    last = middle + reach if 0 < late <= FEW_LEVELS else np.inf
    seconds = seconds[(first <= seconds) & (seconds <= last)]

    low, centre, high = np.quantile(seconds, [0.01, 0.5, 0.99]).tolist()
    periods = [p for p in CYCLES.values() if high - low >= 2 * p and np.ptp(seconds % p) > p / 12]
    # Round figures, which are no row's.
    spread = _power_of_two((high - low) / 4 or 1.0)
    centre = round(centre / spread) * spread
    cycles = np.array(periods, float)
    return Timestamp(column, centre, spread, cycles, spec.for_trees, first, last, rounds=True)


def _power_of_two(value: float) -> float:
    return float(2.0 ** round(np.log2(value)))


def _row_numbers(
    spec: EncodingSpec, table: Table, numbers: list[int], found: Survey, seed: int
) -> list[int]:
    """The columns that number the rows of a table that was sorted by its labels.

    Such a column gives away every training label, and no other. A quantity that decides the labels
    could look the same. But it is seldom called an id, and it leaves other columns no say.
    """
    X, y, ids = found.sample.X, found.sample.y, []
    if not isinstance(X, np.ndarray) or len(X) < _FEWEST_IDS:
        return []
    times = named_columns("time_column", {spec.time_column} - {None}, table.features)
    head = X[:_FEWEST_IDS, numbers].astype(float)
    for column in np.array(numbers, int)[(head % 1 == 0).all(axis=0)].tolist():
        values = values_of(X, column)
        order = np.argsort(values)
        steps, is_named = np.diff(values[order]), _ID_NAME.fullmatch(str(table.label(column)))
        is_counter = ((steps >= 1) & (steps % 1 == 0)).all()
        if column in times or not is_counter or not (is_named or steps.sum() < 4 * found.n_rows):
            continue
        if not _is_sorted(y[order], spec.targets == "classes"):
            continue
        targets = _targets(spec, found, seed)(y)
        is_trend = (
            abs(np.corrcoef(values, y.reshape(len(y), -1)[:, 0])[0, 1]) > 0.999
            if spec.targets == "values"
            else False
        )
        rest = [c for c in range(len(table.column_kinds)) if c != column]
        if rest and (is_named or (not is_trend and any(_tells(X[:, c], targets) for c in rest))):
            ids.append(column)
            warn(
                f"Column {table.label(column)!r} of X numbers the rows in the order of y, which "
                "says nothing about new rows, so it is left out. If it is a time, name it as "
                "time_column."
            )
    return ids


def _is_sorted(y: np.ndarray, has_classes: bool) -> bool:
    """Whether classes come in a few runs, or some output only rises or only falls."""
    if has_classes:
        classes = factorize(y)[1]
        by_chance = len(y) * (1 - ((np.bincount(classes) / len(y)) ** 2).sum())
        return bool(np.count_nonzero(np.diff(classes)) < by_chance / 20)
    steps = np.sign(np.diff(y.reshape(len(y), -1), axis=0))
    return bool((abs(steps.sum(axis=0)) > 0.98 * abs(steps).sum(axis=0)).any())


def _tells(values: np.ndarray, targets: np.ndarray) -> bool:
    """Whether the targets' means differ clearly between ten ranges of a column."""
    keys = np.fmin(values.astype(float), GAP)
    edges = np.quantile(keys, np.arange(1, 10) / 10, method="lower")
    ranges = np.unique(np.searchsorted(edges, keys), return_inverse=True)[1]
    sums = _sums_by(ranges, targets - targets.mean(axis=0))
    ratio = (sums[:, 1:] ** 2).sum(axis=1) @ (1 / sums[:, 0]) / (targets.var(axis=0).sum() or 1)
    return bool(ratio > (np.sqrt(len(sums)) + CLEARLY) ** 2)


def _sums_by(level: np.ndarray, targets: np.ndarray) -> np.ndarray:
    return np.column_stack([np.bincount(level), *(np.bincount(level, t) for t in targets.T)])


def _warn_of_ids(table: Table, counts: dict[int, Counts], columns: set[int]) -> None:
    for column in sorted(columns):
        keys, n_rows = counts[column]
        n_lone = np.count_nonzero(n_rows == 1)
        if n_lone >= _FEWEST_IDS and 2 * n_lone > n_rows[keys != GAP].sum():
            warn(
                f"Column {table.label(column)!r} of X looks like a row id or free text: most rows "
                "have a value of their own, which says nothing about new rows. Drop the column, "
                "or turn it into an embedding."
            )


@dataclass(frozen=True)
class _Learner:
    """Learns the parts that need all rows. What its uniform `sample` can tell, takes no pass.

    `different` has one of each of the sample's rows, unless rows recur.
    """

    spec: EncodingSpec
    tally: Tally
    sample: Block
    different: Block
    n_rows: int

    @classmethod
    def of(cls, spec: EncodingSpec, rows: Rows, found: Survey, folds: Folds) -> _Learner:
        sample = _uniform_sample(found)
        targets = _targets(spec, found, folds.seed) if spec.targets else None
        plain = replace(sample, y=sample.y if targets else None, groups=None, folds=None)
        different = plain if folds.recur else distinct(plain, folds.seed)
        n_targets = targets(sample.y[:1]).shape[1] if targets else 0
        tally = Tally(rows, folds, targets, n_targets, different.weight.mean())
        return cls(spec, tally, sample, different, found.n_rows)

    def count(
        self, categorical: list[int], numbers: list[int], digits: list[int]
    ) -> dict[int, Counts]:
        """The values of the `categorical` columns, and of the `numbers` that may be codes."""
        codes = [c for c in numbers if c in digits or self._is_code(c) is not False]
        counts = {column: count_in(self.sample.X, column) for column in categorical + codes}
        # Where the sample has no rare level, those that it missed have next to no rows.
        rare = [c for c, (_, n) in counts.items() if n.min() < max(self.spec.min_support, 2)]
        if rare and len(self.sample) < self.n_rows:
            counts |= levels.count_all(self.tally.rows, rare)
        return counts

    def _is_code(self, column: int) -> bool | None:
        """None if the sample has only a hint of it, since a column's values seldom recur there."""
        assert self.tally.targets is not None
        values = values_of(self.different.X, column)
        present = ~np.isnan(values)
        if (values[present] % 1).any():
            return False
        keys, level = np.unique(values[present], return_inverse=True)
        if len(keys) <= FEW_LEVELS:
            return False
        targets = self.tally.targets(self.different.y[present])
        if levels.is_code(_sums_by(level, targets), targets.var(axis=0).sum()):
            return True
        is_thin = len(self.sample) < self.n_rows and 3 * len(keys) > len(level)
        return None if is_thin and levels.may_be_code(level, targets) else False

    def categories(
        self, table: Table, counts: dict[int, Counts], categorical: list[int], digits: list[int]
    ) -> list[Categories]:
        for column in categorical:
            if (abs(counts[column][0][counts[column][0] != GAP]) >= 2**53).any():
                raise ValueError(
                    f"Column {table.label(column)!r} of X has codes too large for a float to tell "
                    "apart. Convert it to text."
                )
        keys, parts = self.tally.supported(counts, self.spec.min_support), []
        for column, sums in self.tally.sums(keys).items():
            if column in categorical:
                parts.append(levels.categories(column, keys[column], sums, FEW_LEVELS))
            elif self._is_code(column) or self._is_code_in_all_rows(sums, column in digits):
                # It stays a number as well, and indicators on top of that only blur the distances.
                parts.append(levels.categories(column, keys[column], sums, 0))
        return parts

    def _is_code_in_all_rows(self, sums: np.ndarray, came_as_text: bool) -> bool:
        assert self.tally.targets is not None
        variance = self.tally.targets(self.different.y).var(axis=0).sum()
        return levels.is_code(sums.sum(axis=0), variance, order_may_tell=came_as_text)

    def words(
        self, table: Table, counts: dict[int, Counts], by_level: list[Categories], named: list[int]
    ) -> list[Words]:
        """For the `named` columns, and for those whose words tell more than their levels."""
        tally = self.tally

        def has_rare_levels(column: int) -> bool:
            """The mean target of a level with many rows says all that its words could."""
            n_rows = counts[column][1]
            return 50 * n_rows[n_rows < FEW_LEVELS].sum() > n_rows.sum()

        seeks = isinstance(self.spec.text_features, str)
        chosen = filter(has_rare_levels, table.word_spans) if seeks else named
        spans = {column: table.word_spans[column] for column in sorted(chosen)}
        if not spans or tally.targets is None:
            return []
        parts = words.count_terms(
            tally.rows, spans, self.n_rows, tally.n_targets, self.spec.min_support
        )
        parts = [
            words.regress(p, tally.rows, tally.targets, tally.folds, tally.unit) for p in parts
        ]
        of_column = {part.column: part for part in by_level}
        return [p for p in parts if p.column in named or self._adds(p, of_column.get(p.column))]

    def _adds(self, part: Words, by_level: Categories | None) -> bool:
        """Whether held-out scores explain some of what the levels leave, clearly and not barely."""
        assert self.tally.targets is not None
        sample, n = self.sample, self.tally.n_targets
        both = Encoding(
            (), np.empty(0, np.intp), (part, *filter(None, [by_level])), np.empty(0, np.intp)
        )
        columns = both(sample.X, self.tally.folds(sample))
        known = np.column_stack([columns[:, n:], np.ones(len(columns))])
        pair = np.hstack([columns[:, :n], self.tally.targets(sample.y)])
        scores, targets = np.hsplit(pair - known @ np.linalg.lstsq(known, pair)[0], 2)
        gains = (scores * targets).sum(axis=1)
        share = gains.sum() ** 2 / ((scores**2).sum() * (targets**2).sum() or 1)
        return bool(gains.sum() > CLEARLY * np.linalg.norm(gains) and share > _WORTH_WORDS)


def _targets(spec: EncodingSpec, found: Survey, seed: int) -> ClassTargets | ValueTargets:
    """Labels as a few centred numbers with a variance of one, whose means become features."""
    return (ClassTargets if spec.targets == "classes" else ValueTargets).learn(found, seed)
