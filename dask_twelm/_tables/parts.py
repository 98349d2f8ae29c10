"""What one column of a raw table becomes. Each part fills some columns of zeros."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .._core.codec import require, require_array, stored
from .._core.identity import as_text
from .table import text_key

GAP = np.inf
"""The key of a gap, which is a level like any other. NaN would not equal itself."""

CYCLES = {"day": 86_400.0, "week": 604_800.0, "year": 31_556_952.0}
"""Their lengths in seconds."""


@stored("timestamp")
@dataclass(frozen=True, eq=False)
class Timestamp:
    """(seconds − centre)/spread, then the sine and the cosine of the phase in each of `periods`.

    With `plain_phases`, the phases themselves follow, as shares of their period.
    """

    column: int
    centre: float
    spread: float
    periods: np.ndarray
    plain_phases: bool = False

    @property
    def suffixes(self) -> list[str]:
        cycles = [cycle for cycle, period in CYCLES.items() if period in self.periods]
        waves = ("sin", "cos", "phase")[: 2 + self.plain_phases]
        return ["", *(f":{wave}({cycle})" for wave in waves for cycle in cycles)]

    @property
    def width(self) -> int:
        return 1 + (2 + self.plain_phases) * len(self.periods)

    def write(self, seconds: np.ndarray, folds: np.ndarray | None, out: np.ndarray) -> None:
        cycles = seconds[:, None] / self.periods
        # Within one cycle float32 is precise enough, and its sine is several times as fast.
        phases = (2 * np.pi * (cycles - np.floor(cycles))).astype(np.float32)
        out[:, 0] = (seconds - self.centre) / self.spread
        out[:, 1:] = np.hstack([np.sin(phases), np.cos(phases), *[cycles % 1] * self.plain_phases])


@stored("categories")
@dataclass(frozen=True, eq=False)
class Categories:
    """An indicator for each of the first `n_indicators` levels, then the level's `statistics`.

    `levels` are text or numbers, with None for a gap. `statistics` has a row for each, which holds
    its log count and its mean targets, or nothing; an unknown level has zeros. `cross_fitted`, of
    shape (folds, levels, statistics), holds the same as learnt without each fold.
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
        rows, levels = self._lookup(values)
        common = levels < self.n_indicators
        out[rows[common], levels[common]] = 1
        if folds is not None and self.cross_fitted is not None:
            out[rows, self.n_indicators :] = self.cross_fitted[folds[rows], levels]
        elif self.statistics.size:
            out[rows, self.n_indicators :] = self.statistics[levels]

    def _lookup(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        keys, order = self._sorted_keys
        rows, positions = find_keys(keys, values)
        return rows, order[positions]

    @cached_property
    def _sorted_keys(self) -> tuple[np.ndarray, np.ndarray]:
        keys = np.array([_key(level) for level in self.levels], float)
        order = np.argsort(keys)
        return keys[order], order

    def __getstate__(self) -> dict[str, object]:
        # With the keys, which each task would otherwise hash again.
        return vars(self) | {"_sorted_keys": self._sorted_keys}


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
