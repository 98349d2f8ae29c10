"""Decide what each column of a table becomes, learn that encoding, and add later rows to it."""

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
from .._progress import warn
from .._types import CategoricalFeatures, Input, Matrix, TextFeatures
from . import levels, words
from .containers import read_table
from .encoding import GAP, Categories, Encoding, TableFolds, Timestamp
from .frames import as_frame, list_of, read_frame
from .levels import Counts, LevelRows, LevelTargets, values_of
from .table import FEW_LEVELS, Seen, Table, named_columns
from .words import Words

# In standard errors: chance alone passes this in fewer than one column in a thousand.
_CLEARLY = 3.5
_FEWEST_IDS = 50
# Wider tables are pixels, spectra or embeddings, and a search for codes or ids only costs time.
_WIDEST_WITH_CODES = 200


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
        if (frame := as_frame(X, "X")) is not None:
            text = self.text_features if self.targets else ()
            X = read_frame(frame, "X", self.categorical_features, text, by_dtype)
        return read_table(X, sized=sized)

    def categorical(self, table: Table) -> list[int]:
        """The columns that are categories by their type or by request."""
        declared = ("text", "category") if self.automatic else ("text",)
        columns = {c for c, kind in enumerate(table.kinds or ()) if kind in declared}
        return sorted(columns.union(self._named(table)))

    def growth(self, table: Table) -> float:
        """About how many times as wide the encoded rows will be."""
        return 1 + FEW_LEVELS * len(self.categorical(table)) / table.array.shape[1]

    def agrees_with(self, encoding: Encoding | None, table: Table) -> bool:
        """Whether an encoding that is kept or given has the categories that were asked for."""
        numbers = range(table.array.shape[1]) if encoding is None else encoding.numbers
        return set(self._named(table)).isdisjoint(numbers)

    def _named(self, table: Table) -> list[int]:
        return named_columns("categorical_features", self.categorical_features, table.features)


def learn_encoding(
    spec: EncodingSpec, tables: Sequence[Table], rows: Rows, found: Survey, seed: int
) -> Encoding | None:
    """The encoding of `tables` of like columns, whose cleaned `rows` were surveyed, if needed."""
    table, sample, X = tables[0], _uniform_sample(found), found.sample.X
    kinds, categorical, named = table.column_kinds, spec.categorical(table), _free_text(spec, table)
    searches = bool(spec.targets and spec.automatic and len(kinds) <= _WIDEST_WITH_CODES)
    others = sorted(set(range(len(kinds))) - set(categorical))
    stamps = [column for column in others if kinds[column] == "time"]
    numbers = [column for column in others if kinds[column] != "time"]
    ids = _row_numbers(spec, table, numbers, found, seed) if searches else []
    numbers = [column for column in numbers if column not in ids]
    gaps = _with_gaps(table, X, others) if table.rule_for(spec.missing) == "indicate" else []
    seen = {**table.seen, **{c: Seen("blank") for c in gaps if np.isnan(values_of(X, c)).all()}}
    digits = [column for column in numbers if column in seen and seen[column].form == "digits"]
    candidates = numbers if searches and table.kinds else []
    categorical += [] if candidates else digits

    times = (
        Timestamp.of(c, values_of(sample.X, c), spec.min_support, spec.for_trees) for c in stamps
    )
    parts: list[Timestamp | Categories | Words] = list(times)
    folds = None
    if categorical or candidates:
        recur = Folds.for_sample(sample, found.sampler.fraction, seed).recur
        learner = _Learner(spec, rows, found, TableFolds(seed, recur, n_columns=len(kinds)))
        counts, by_level = learner.categories(table, categorical, candidates, digits)
        by_words = learner.words(table, counts, by_level, named)
        for column in sorted(set(categorical) - {part.column for part in by_words}):
            _warn_of_id(table.label(column), *counts[column])
        parts += [*levels.with_text(tables, by_level), *by_words]
        if by_words or any(part.cross_fitted is not None for part in by_level):
            folds = learner.examples.folds
        # Later rows need the words of no column past the last that counts.
        last = max((part.column for part in by_words), default=-1)
        seen |= {c: replace(seen[c], word_columns=0) for c in table.word_spans if c > last}
    if not (categorical or parts or gaps or ids or digits):
        return None
    arrays = np.array(numbers, np.intp), np.array(gaps, np.intp)
    encoding = Encoding(kinds, arrays[0], tuple(parts), arrays[1], folds, seen, found.n_rows)
    if not encoding.width:
        raise ValueError(
            f"X has only columns of ids or free text: fewer than min_support={spec.min_support} "
            "rows share a value. Pass features that rows share."
        )
    return encoding


def _free_text(spec: EncodingSpec, table: Table) -> list[int]:
    """The columns that are named as free text."""
    named = named_columns("text_features", spec.text_features, table.features)
    if named and not spec.targets:
        raise ValueError("text_features needs mean targets, which this model has not. Omit it.")
    if wordless := [table.label(column) for column in named if column not in table.word_spans]:
        raise ValueError(f"text_features has {wordless[0]!r}, which is no column of text.")
    return named


def _targets(spec: EncodingSpec, found: Survey, seed: int) -> LevelTargets:
    return (LevelTargets.of_classes if spec.targets == "classes" else LevelTargets.of_values)(
        found, seed
    )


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


def _row_numbers(
    spec: EncodingSpec, table: Table, numbers: list[int], found: Survey, seed: int
) -> list[int]:
    """The columns that number the rows of a table that was sorted by its labels.

    Such a column gives away every training label, and no other. A quantity that decides the labels
    could look the same. But it is seldom called an id, and it leaves other columns no say.
    """
    X, y, ids = found.sample.X, found.sample.y, []
    if not isinstance(X, np.ndarray) or len(X) < _FEWEST_IDS or len(table.column_kinds) == 1:
        return []
    id_name = r"(?i:(.*[\W_])?(id|idx|index|key|no|nr|row|row_?(id|num(ber)?)))|.*[a-z]I[dD]"
    times = named_columns("time_column", {spec.time_column} - {None}, table.features)
    head = np.sort(X[:_FEWEST_IDS, numbers].astype(float), axis=0)
    may_count = ((head[1:] % 1 == 0) & (head[1:] > head[:-1])).all(axis=0)
    for column in np.setdiff1d(np.array(numbers, int)[may_count], times).astype(int).tolist():
        values, is_named = values_of(X, column), re.fullmatch(id_name, str(table.label(column)))
        order = np.argsort(values)
        steps = np.diff(values[order])
        is_counter = ((steps >= 1) & (steps % 1 == 0)).all()
        is_counter &= bool(is_named) or steps.sum() < 4 * found.n_rows
        if not (is_counter and _is_sorted(y[order], spec.targets == "classes")):
            continue
        targets = _targets(spec, found, seed)(y)
        is_trend = spec.targets == "values" and abs(np.corrcoef(values, y.T)[0, 1]) > 0.999
        rest = (X[:, c] for c in range(len(table.column_kinds)) if c != column)
        if is_named or (not is_trend and any(_tells(other, targets) for other in rest)):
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
    return bool(ratio > (np.sqrt(len(sums)) + _CLEARLY) ** 2)


def _sums_by(level: np.ndarray, targets: np.ndarray) -> np.ndarray:
    return np.column_stack([np.bincount(level), *(np.bincount(level, t) for t in targets.T)])


def _warn_of_id(label: object, keys: np.ndarray, n_rows: np.ndarray) -> None:
    n_lone = np.count_nonzero(n_rows == 1)
    if n_lone >= _FEWEST_IDS and 2 * n_lone > n_rows[keys != GAP].sum():
        warn(
            f"Column {label!r} of X looks like a row id or free text: most rows have a value of "
            "their own, which says nothing about new rows. Drop the column, or turn it into an "
            "embedding."
        )


def _is_code(sums: np.ndarray, variance: float, *, order_may_tell: bool = False) -> bool:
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
    return bool(steps.mean() > max(_CLEARLY * error, 0 if order_may_tell else spreads.mean() / 2))


def _may_be_code(values: np.ndarray, targets: np.ndarray) -> bool:
    """Whether the few pairs of rows with equal values seem more alike than those with the next."""
    order = np.argsort(values, kind="stable")
    steps, is_pair = (np.diff(targets[order], axis=0) ** 2).sum(axis=1), np.diff(values[order]) == 0
    if not is_pair.any():
        return False
    return bool(steps.mean() - steps[is_pair].mean() > 2 * steps.std() / np.sqrt(is_pair.sum()))


class _Learner:
    """Learns the parts that need all rows. What its uniform `sample` can tell, takes no pass.

    `different` has one of each of the sample's rows, unless rows recur. All are `LevelRows`.
    """

    def __init__(self, spec: EncodingSpec, rows: Rows, found: Survey, folds: Folds) -> None:
        sample = _uniform_sample(found)
        targets = _targets(spec, found, folds.seed) if spec.targets else None
        plain = replace(sample, y=sample.y if targets else None, groups=None, folds=None)
        different = plain if folds.recur else distinct(plain, folds.seed)
        self.examples = LevelRows(targets, folds, float(different.weight.mean()))
        self.sample, self.different = self.examples(sample), self.examples(different)
        self.spec, self.rows, self.n_rows = spec, rows.map(self.examples), found.n_rows

    def categories(
        self, table: Table, categorical: list[int], numbers: list[int], digits: list[int]
    ) -> tuple[dict[int, Counts], list[Categories]]:
        """The counts and the parts of the `categorical` columns, and of the codes in `numbers`."""
        is_code, support = {c: self._is_code(c) for c in numbers}, self.spec.min_support
        codes = [column for column in numbers if column in digits or is_code[column] is not False]
        counts = {column: levels.count_in(self.sample.X, column) for column in categorical + codes}
        # Where the sample has no rare level, those that it missed have next to no rows.
        rare = [column for column, (_, n) in counts.items() if n.min() < max(support, 2)]
        if rare and len(self.sample) < self.n_rows:
            counts |= levels.count_all(self.rows, rare)
        for column in categorical:
            if (abs(counts[column][0][counts[column][0] != GAP]) >= 2**53).any():
                raise ValueError(
                    f"Column {table.label(column)!r} of X has codes too large for a float to tell "
                    "apart. Convert it to text."
                )
        keys, parts = levels.supported(counts, support, self.examples.n_targets), []
        variance = self.different.y.var(axis=0).sum()
        for c, sums in levels.sums_by_key(self.rows, keys).items():
            if c in categorical:
                parts.append(levels.categories(c, keys[c], sums, FEW_LEVELS))
            elif is_code[c] or _is_code(sums.sum(axis=0), variance, order_may_tell=c in digits):
                # It stays a number as well, and indicators on top of that only blur the distances.
                parts.append(levels.categories(c, keys[c], sums, 0))
        return counts, parts

    def _is_code(self, column: int) -> bool | None:
        """None if the sample has only a hint of it, since a column's values seldom recur there."""
        values = values_of(self.different.X, column)
        present = ~np.isnan(values)
        if (values[present] % 1).any():
            return False
        keys, level = np.unique(values[present], return_inverse=True)
        if len(keys) <= FEW_LEVELS:
            return False
        targets = self.different.y[present]
        if _is_code(_sums_by(level, targets), targets.var(axis=0).sum()):
            return True
        is_thin = len(self.sample) < self.n_rows and 3 * len(keys) > len(level)
        return None if is_thin and _may_be_code(level, targets) else False

    def words(
        self, table: Table, counts: dict[int, Counts], by_level: list[Categories], named: list[int]
    ) -> list[Words]:
        """For the `named` columns, and for those whose words tell more than their levels."""

        def has_rare_levels(column: int) -> bool:
            """The mean target of a level with many rows says all that its words could."""
            n_rows = counts[column][1]
            return 50 * n_rows[n_rows < FEW_LEVELS].sum() > n_rows.sum()

        seeks, n_targets = isinstance(self.spec.text_features, str), self.examples.n_targets
        chosen = filter(has_rare_levels, table.word_spans) if seeks else named
        spans = {column: table.word_spans[column] for column in sorted(chosen)}
        if not (spans and n_targets):
            return []
        parts = words.count_terms(self.rows, spans, self.n_rows, n_targets, self.spec.min_support)
        parts = [words.regress(part, self.rows) for part in parts]
        return [part for part in parts if part.column in named or self._adds(part, by_level)]

    def _adds(self, part: Words, by_level: list[Categories], worth: float = 0.005) -> bool:
        """Whether held-out scores clearly explain some of what the column's levels leave.

        Words cost time and the export to ONNX, so they must explain the share `worth` of it.
        """
        same, none = [p for p in by_level if p.column == part.column], np.empty(0, np.intp)
        columns = Encoding((), none, (part, *same), none)(self.sample.X, self.sample.folds)
        known = np.column_stack([columns[:, part.width :], np.ones(len(columns))])
        pair = np.hstack([columns[:, : part.width], self.sample.y])
        scores, targets = np.hsplit(pair - known @ np.linalg.lstsq(known, pair)[0], 2)
        gains = (scores * targets).sum(axis=1)
        share = gains.sum() ** 2 / ((scores**2).sum() * (targets**2).sum() or 1)
        return bool(gains.sum() > _CLEARLY * np.linalg.norm(gains) and share > worth)


def for_training(
    spec: EncodingSpec, encoding: Encoding, rows: Rows, found: Survey, by_size: bool = True
) -> Encoding:
    """A model's encoding, cross-fitted anew if these may be rows that it was learnt from.

    They may if its means know their targets too well, or `by_size` if they are about as many.
    """
    if not (encoding.folds and spec.targets):
        return encoding
    examples = _Learner(spec, rows, found, encoding.folds).examples
    rows, sample, parts = (
        rows.map(examples),
        examples(found.sample),
        _with_means(encoding, examples),
    )
    is_like = by_size and 0.5 <= encoding.n_rows / found.n_rows <= 2
    if not (is_like or any(levels.has_read(p, levels.counts_of(p), sample) for p in parts)):
        return encoding
    anew = map(levels.cross_fitted, parts, levels.sums_by_level(rows, parts))
    by_words = (
        replace(part, cross_fitted=words.regress(part, rows).cross_fitted)
        for part in encoding.parts
        if isinstance(part, Words) and part.width == examples.n_targets
    )
    return _with_parts(encoding, [*anew, *by_words])


def _with_means(encoding: Encoding, examples: LevelRows) -> list[Categories]:
    parts = (part for part in encoding.parts if isinstance(part, Categories))
    return [part for part in parts if part.statistics.shape[1] == 1 + examples.n_targets]


def _with_parts(encoding: Encoding, parts: Sequence[Categories | Words]) -> Encoding:
    anew: dict = {(type(part), part.column): part for part in parts}
    return replace(encoding, parts=tuple(anew.get((type(p), p.column), p) for p in encoding.parts))


@stored("ledger")
@dataclass(frozen=True, eq=False)
class Ledger:
    """What lets later rows join the means of levels: the `counts` behind them, of `n_rows`."""

    examples: LevelRows
    n_rows: int
    counts: dict[int, np.ndarray]

    @classmethod
    def of(cls, spec: EncodingSpec, encoding: Encoding | None, found: Survey) -> Ledger | None:
        if not (encoding and encoding.folds):
            return None
        targets, unit = _targets(spec, found, encoding.folds.seed), found.sample.weight.mean()
        examples = LevelRows(targets, encoding.folds, float(unit))
        counts = {part.column: levels.counts_of(part) for part in _with_means(encoding, examples)}
        return cls(examples, encoding.n_rows, counts) if counts else None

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
        rows, sample = rows.map(self.examples), self.examples(found.sample)
        n_rows, parts = self.n_rows + found.n_rows, _with_means(encoding, self.examples)
        counts = levels.count_all(rows, list(self.counts))
        keys = levels.supported(counts, min_support, self.examples.n_targets)
        longer = [levels.with_keys(part, keys.get(part.column, [])) for part in parts]
        anew, totals = [], {}
        for part, new, sums in zip(parts, longer, levels.sums_by_level(rows, longer), strict=True):
            old = decay * self.counts[part.column]
            new, sums = levels.with_rows(new, old, sums, encoding.n_rows, n_rows)
            (joined,) = levels.with_text(tables, [replace(new, levels=new.levels[len(old) :])])
            new = replace(new, levels=part.levels + joined.levels)
            anew.append(
                levels.cross_fitted(new, sums) if levels.has_read(part, old, sample) else new
            )
            totals[part.column] = np.pad(old, (0, len(joined.levels))) + sums[..., 0].sum(axis=0)
        return _with_parts(encoding, anew), replace(self, n_rows=n_rows, counts=totals)
