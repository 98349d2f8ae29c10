"""The fitted map from the columns of a raw table to plain numbers."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from .._core.block import Block, dense, spans
from .._core.codec import require, require_array, stored
from .._core.labels import Matcher, as_text
from .._core.sample import N_FOLDS, Folds
from .._passes.rows import Rows
from .._types import Matrix
from .table import FEW_LEVELS, HOLDS, Kind, Seen, Table, text_key
from .words import Words

GAP = np.inf
"""The key of a gap, which is a level like any other. NaN would not equal itself."""

_CYCLES = {"day": 86_400.0, "week": 604_800.0, "year": 31_556_952.0}
"""Their lengths in seconds."""


@stored("table_folds")
@dataclass(frozen=True)
class TableFolds(Folds):
    """Folds by the first `n_columns`, so that it does not matter whose words were read."""

    n_columns: int = 0

    def keys(self, block: Block) -> np.ndarray:
        has_words = block.X.shape[1] > self.n_columns
        return super().keys(replace(block, X=block.X[:, : self.n_columns]) if has_words else block)


@stored("encoding")
@dataclass(frozen=True, eq=False)
class Encoding:
    """Encodes rows whose columns are of these `kinds`, as `read_table` gives them.

    The result has the columns `numbers` as they are, then those of each of the `parts`, then an
    indicator of a gap for each column in `gaps`. Gaps in numbers and timestamps stay NaN, for the
    scaling to fill. `folds` is set if a part has read labels.
    """

    kinds: tuple[Kind, ...]
    numbers: np.ndarray
    parts: tuple[Timestamp | Categories | Words, ...]
    gaps: np.ndarray
    folds: Folds | None = None
    seen: dict[int, Seen] | None = None  # None if the model matches only exact spellings
    n_rows: int = 0  # that it was learnt from

    def check(self) -> None:
        require(HOLDS.keys() >= set(self.kinds))
        has_words = any(isinstance(part, Words) for part in self.parts)
        require(not has_words or (self.folds and self.folds.count == N_FOLDS))

    def for_model(self) -> Encoding:
        """Without what was learnt fold by fold: two folds can differ by a single row's target."""
        parts = (
            p if isinstance(p, Timestamp) else replace(p, cross_fitted=None) for p in self.parts
        )
        return replace(self, parts=tuple(parts))

    @cached_property
    def known(self) -> dict[int, Seen]:
        """`seen`, with the levels that could arrive in another spelling."""
        known = dict(self.seen or {})
        for part in self.parts:
            if isinstance(part, Categories) and (
                self.kinds[part.column] == "text"
                or any(isinstance(level, float) and level % 1 for level in part.levels)
            ):
                seen = known.get(part.column, Seen())
                known[part.column] = replace(seen, levels=Matcher(part.levels))
        return known

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "known"}

    @cached_property
    def width(self) -> int:
        return len(self.numbers) + sum(part.width for part in self.parts) + len(self.gaps)

    @property
    def sources(self) -> np.ndarray:
        """For each encoded column, the input column that it came from."""
        made = [part.column for part in self.parts for _ in range(part.width)]
        return np.array([*self.numbers, *made, *self.gaps], np.intp)

    def names(self, input_names: np.ndarray) -> np.ndarray:
        """A name for each encoded column, such as "age", "city=Oslo" or "age:missing"."""
        made = [suffix for part in self.parts for suffix in part.suffixes]
        suffixes = [""] * len(self.numbers) + made + [":missing"] * len(self.gaps)
        return input_names[self.sources] + np.array(suffixes, object)

    def __call__(
        self, X: Matrix, folds: np.ndarray | None = None, tile_rows: int = 4_096
    ) -> Matrix:
        """New rows, encoded; or, given their `folds`, training rows. Sparse rows stay sparse."""
        n_numbers = len(self.numbers)
        if sparse.issparse(X):
            made = np.zeros((X.shape[0], self.width - n_numbers))
            read = np.unique(self.sources[n_numbers:])
            self._write(dict(zip(read, dense(X[:, read]).T, strict=True)), folds, made)
            return sparse.hstack([X[:, self.numbers], sparse.csr_array(made)], format="csr")
        out = np.zeros((len(X), self.width), np.result_type(X.dtype, np.float32))
        # The parts write a few columns each, which is fast only while the rows stay in cache.
        for span in spans(len(X), tile_rows):
            out[span, :n_numbers] = X[span, self.numbers]
            self._write(X[span].T, None if folds is None else folds[span], out[span, n_numbers:])
        return out

    def require_words(self, table: Table) -> None:
        for part in self.parts:
            if isinstance(part, Words) and table.word_spans.get(part.column) != part.span:
                raise ValueError(
                    f"Column {table.label(part.column)!r} of X was not read as free text, as the "
                    "model needs. Pass the frame itself."
                )

    def new_block(self, block: Block) -> Block:
        return replace(block, X=self(block.X))

    def training_block(self, block: Block) -> Block:
        """Rows that the encoding may have learnt from, encoded without their own fold's labels."""
        return replace(block, X=self(block.X, self.folds(block) if self.folds else None))

    def _write(
        self, columns: np.ndarray | dict[int, np.ndarray], folds: np.ndarray | None, out: np.ndarray
    ) -> None:
        start = 0
        for part in self.parts:
            at: Any = slice(*part.span) if isinstance(part, Words) else part.column
            values = columns[at].T.astype(float, copy=False)
            part.write(values, folds, out[:, start : start + part.width])
            start += part.width
        for position, column in enumerate(self.gaps, start):
            out[:, position] = np.isnan(columns[column])

    def __sizeof__(self) -> int:
        levels = sum(len(part.levels) for part in self.parts if isinstance(part, Categories))
        return 100 * levels + sum(3 * p.coef.nbytes for p in self.parts if isinstance(p, Words))


def encoded_rows(rows: Rows, encoding: Encoding | None, *, training: bool = True) -> Rows:
    """Rows that are encoded in every pass. For `training`, none reads its own fold's labels."""
    if encoding is None:
        return rows
    step = encoding.training_block if training else encoding.new_block
    return replace(rows.map(step), n_features=encoding.width)


@stored("timestamp")
@dataclass(frozen=True, eq=False)
class Timestamp:
    """(seconds − centre)/spread, then the sine and the cosine of the phase in each of `periods`.

    With `plain_phases`, the phases themselves follow, as shares of their period. A time before
    `first` or after `last` is a stand-in: it counts as a gap, and a finite limit has an indicator.
    """

    column: int
    centre: float
    spread: float
    periods: np.ndarray
    plain_phases: bool = False
    first: float = -np.inf
    last: float = np.inf
    rounds: bool = False

    @classmethod
    def of(
        cls, column: int, seconds: np.ndarray, min_support: int, plain_phases: bool
    ) -> Timestamp:
        """A cycle counts if the data holds it twice, and varies within it."""
        seconds = seconds[~np.isnan(seconds)]
        if len(seconds) < min_support:
            return cls(column, 0.0, 1.0, np.empty(0))
        seconds = np.unique(seconds)
        # A few dates decades from all others, such as 9999-12-31, stand for "never" or "not known".
        lower, upper = seconds[(len(seconds) - 1) // 4], seconds[3 * (len(seconds) - 1) // 4]
        reach = _power_of_two(max(10 * (upper - lower), 15 * _CYCLES["year"]))
        middle = round((lower + upper) / reach * 4) * reach / 8
        early, late = (np.count_nonzero(side * (seconds - middle) > reach) for side in (-1, 1))
        first = middle - reach if 0 < early <= FEW_LEVELS else -np.inf
        last = middle + reach if 0 < late <= FEW_LEVELS else np.inf
        seconds = seconds[(first <= seconds) & (seconds <= last)]

        low, centre, high = np.quantile(seconds, [0.01, 0.5, 0.99]).tolist()
        periods = [
            p for p in _CYCLES.values() if high - low >= 2 * p and np.ptp(seconds % p) > p / 12
        ]
        # Round figures, which are no row's.
        spread = _power_of_two((high - low) / 4 or 1.0)
        centre = round(centre / spread) * spread
        return cls(
            column, centre, spread, np.array(periods), plain_phases, first, last, rounds=True
        )

    @cached_property
    def suffixes(self) -> list[str]:
        cycles = [cycle for cycle, period in _CYCLES.items() if period in self.periods]
        waves = ("sin", "cos", "phase")[: 2 + self.plain_phases]
        limits = [":early"] * (self.first > -np.inf) + [":late"] * (self.last < np.inf)
        return ["", *(f":{wave}({cycle})" for wave in waves for cycle in cycles), *limits]

    @property
    def width(self) -> int:
        return len(self.suffixes)

    def write(self, seconds: np.ndarray, folds: np.ndarray | None, out: np.ndarray) -> None:
        beyond = [seconds[:, None] < self.first] if self.first > -np.inf else []
        beyond += [seconds[:, None] > self.last] if self.last < np.inf else []
        seconds = np.where(np.hstack(beyond).any(axis=1), np.nan, seconds) if beyond else seconds
        cycles = seconds[:, None] / self.periods
        cycles -= np.floor(cycles)
        # Within one cycle float32 is precise enough, and its sine is several times as fast.
        phases = (2 * np.pi * cycles).astype(np.float32)
        waves = np.hstack([np.sin(phases), np.cos(phases)])
        if self.rounds:
            # Or sin(0) and sin(π) would differ, and a scaling would magnify that.
            waves = np.rint(waves * 2**17) / 2**17
        out[:, 0] = (seconds - self.centre) / self.spread
        out[:, 1:] = np.hstack([waves, *[cycles] * self.plain_phases, *beyond])


def _power_of_two(value: float) -> float:
    return float(2.0 ** round(np.log2(value)))


@stored("categories")
@dataclass(frozen=True, eq=False)
class Categories:
    """An indicator for each of the first `n_indicators` levels, then the level's `statistics`.

    `levels` are text or numbers, with None for a gap. `statistics` has a row for each, which holds
    its log count and its mean targets, or nothing; an unknown level has zeros. `cross_fitted`, of
    shape (folds, levels, statistics), holds the same as learnt without each fold, while the fit
    lasts.
    """

    column: int
    levels: tuple[str | float | None, ...]
    n_indicators: int
    statistics: np.ndarray
    cross_fitted: np.ndarray | None = None

    def check(self) -> None:
        require_array(self.statistics, "f", len(self.levels), None)
        require(self.n_indicators >= 0)

    @property
    def suffixes(self) -> list[str]:
        indicators = [f"={as_text(level)}" for level in self.levels[: self.n_indicators]]
        return indicators + [
            f":mean{i}" if i else ":count" for i in range(self.statistics.shape[1])
        ]

    @property
    def width(self) -> int:
        return self.n_indicators + self.statistics.shape[1]

    def write(self, values: np.ndarray, folds: np.ndarray | None, out: np.ndarray) -> None:
        rows, positions = find_keys(self.sorted_keys[0], values)
        levels = self.sorted_keys[1][positions]
        common = levels < self.n_indicators
        out[rows[common], levels[common]] = 1
        if folds is not None and self.cross_fitted is not None:
            out[rows, self.n_indicators :] = self.cross_fitted[folds[rows], levels]
        elif self.statistics.size:
            out[rows, self.n_indicators :] = self.statistics[levels]

    @cached_property
    def sorted_keys(self) -> tuple[np.ndarray, np.ndarray]:
        """The keys in ascending order, and the level of each."""
        keys = np.array([_key(level) for level in self.levels], float)
        order = np.argsort(keys)
        return keys[order], order

    def __getstate__(self) -> dict[str, object]:
        # With the keys, which each task would otherwise hash again.
        return vars(self) | {"sorted_keys": self.sorted_keys}


def as_keys(values: np.ndarray) -> np.ndarray:
    return np.fmin(values, GAP)


def find_keys(keys: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows whose value is among the sorted `keys`, and its position there."""
    values = as_keys(values)
    positions = keys.searchsorted(values)
    (rows,) = (keys.take(positions, mode="clip") == values).nonzero()
    return rows, positions[rows]


def _key(level: str | float | None) -> float:
    return GAP if level is None else text_key(level) if isinstance(level, str) else level
