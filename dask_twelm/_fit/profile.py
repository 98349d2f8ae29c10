"""What a model keeps of its training data's columns, for `explain` and to measure drift."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy.stats import rankdata

from .._core.codec import require, require_array, stored
from .._passes.survey import Survey
from .._tables.encoding import Categories, Encoding, find_keys
from .._tables.table import Table

ODDITIES = ("gaps", "unknown_levels", "out_of_range")
_N_ROWS = 32
_ROWS_IN_A_STRATUM, _MOST_VALUES = 64, 2**21
_COUNTED_VALUES = 2**22


@stored("profile")
@dataclass(frozen=True, eq=False)
class Profile:
    """Made-up `rows` with the columns' distributions, not yet encoded, and their usual ranges.

    `usual` has, for each of the `ODDITIES` and each column, its share of `n_rows` training rows.
    """

    rows: np.ndarray
    low: np.ndarray
    high: np.ndarray
    usual: np.ndarray
    n_rows: int

    @classmethod
    def of(
        cls, found: Survey, table: Table, encoding: Encoding | None, min_support: int, seed: int
    ) -> Profile | None:
        """From the survey of the raw rows; None if they are sparse or too few."""
        kinds = table.column_kinds
        share = min(found.sampler.fraction, _COUNTED_VALUES / (found.n_rows * len(kinds)))
        X = replace(found.sampler, fraction=share).uniform(found.sample).X
        if not isinstance(X, np.ndarray) or len(X) < min_support:
            return None
        X, rng = X[:, : len(kinds)], np.random.default_rng(seed)
        size = _N_ROWS * max(
            min(_ROWS_IN_A_STRATUM, _MOST_VALUES // _N_ROWS // len(kinds)), min_support
        )
        some = X[rng.permutation(len(X))[:size]].astype(float)
        rows, is_ordered = _made_up(some, min_support, rng), np.isin(kinds, ("number", "time"))
        low, high = np.where(is_ordered, _usual_range(some, min_support), np.nan)
        profile = cls(rows, low, high, np.empty(0), len(X))
        counts = profile.oddities(X, encoding)
        return replace(profile, usual=np.where(counts < min_support, 0, counts) / len(X))

    def oddities(self, X: np.ndarray, encoding: Encoding | None) -> np.ndarray:
        """How many of these raw rows have each of the `ODDITIES`, in each column."""
        X = X[:, : len(self.low)]
        gaps, unknown = np.isnan(X), np.zeros(len(self.low), np.intp)
        for part in encoding.parts if encoding else ():
            if isinstance(part, Categories):
                values = X[~gaps[:, part.column], part.column].astype(float)
                unknown[part.column] = len(values) - len(find_keys(part.sorted_keys[0], values)[0])
        outside = (self.low > X) | (self.high < X)
        return np.array([gaps.sum(axis=0), unknown, outside.sum(axis=0)])

    def __sizeof__(self) -> int:
        return self.rows.nbytes + 2 * self.low.nbytes + self.usual.nbytes

    def check(self) -> None:
        require_array(self.rows, "f", None, len(self.low))
        require_array(self.usual, "f", len(ODDITIES), len(self.high))
        require(len(self.rows), self.low.shape == self.high.shape, self.n_rows > 0)


def _usual_range(X: np.ndarray, min_support: int) -> np.ndarray:
    """Bounds that `min_support` rows reach, rounded outwards to figures that are no row's."""
    low, high = (sign * np.sort(sign * X, axis=0)[min_support - 1] for sign in (1, -1))
    step = 2 ** np.floor(np.log2(np.where(high > low, high - low, 1)) - 5)
    return (
        np.array([np.floor(np.fmin(low, high) / step), np.ceil(np.fmax(low, high) / step)]) * step
    )


def _made_up(X: np.ndarray, min_support: int, rng: np.random.Generator) -> np.ndarray:
    """Each column is sorted and cut into strata, which each give one row its value.

    That is the stratum's median if `min_support` rows share it, so that levels and counts stay
    such. Otherwise it is the mean, which for text is an unknown level.
    """
    count = min(_N_ROWS, len(X) // min_support)
    X = X[: len(X) // count * count]
    strata = np.sort(X, axis=0).reshape(count, -1, X.shape[1])
    median, n_known = strata[:, strata.shape[1] // 2], (strata == strata).sum(axis=1)
    is_shared = np.array([(values == X).sum(axis=0) for values in median]) >= min_support
    mean = np.nansum(strata, axis=1) / np.maximum(n_known, 1)
    mean[np.isnan(median) | (n_known < min_support)] = np.nan
    # Random sums of all rows' ranks are correlated as the columns are, and resemble no row.
    ranks = rankdata(np.fmin(X, np.inf), axis=0) - (len(X) + 1) / 2
    order = (rng.normal(size=(count, len(X))) @ ranks).argsort(axis=0).argsort(axis=0)
    return np.take_along_axis(np.where(is_shared, median, mean), order, axis=0)
