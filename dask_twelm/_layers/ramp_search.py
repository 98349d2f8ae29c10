"""Choose ramps and their products from the data, as the splits of small boosted trees.

Only the places of the splits are kept. Their coefficients are fitted later, with all other units.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .._jit import compiled
from .examples import Examples
from .ramps import Ramps

_SPLITS_A_TREE, _RATE = 16, 0.4
# A leaf's mean is shrunk as if it had so many more rows, with no residual.
_PRIOR_ROWS = 10.0
_MOST_BINS, _MOST_BINS_IN_ALL = 256, 2**14
# A tree reads about so many values; of a larger sample, each tree takes other rows.
_VALUES_A_TREE = 2**20
# A ramp rises over this share of its column's interquartile range. In a column that is mostly one
# value, such as zero, that makes it a step.
_SOFTNESS = 0.5
# Beside the Laplace units, whose squares sum to about one. Lower units feel the ridge more.
_HEIGHT, _LINEAR_HEIGHT = 0.1, 0.2


@dataclass(frozen=True)
class _Bins:
    """The rows as bins, numbered through all columns; column j has `offsets[j : j + 2]`.

    Like a CSR array, `entries` leaves out each column's `commonest` bin, which is most of a table
    of indicators. Between bin b and the next lies the gap from `tops[b]` to `bottoms[b]`.
    """

    codes: np.ndarray
    offsets: np.ndarray
    commonest: np.ndarray
    entries: np.ndarray
    row_starts: np.ndarray
    tops: np.ndarray
    bottoms: np.ndarray

    @classmethod
    def of(cls, z: np.ndarray) -> _Bins:
        most = min(_MOST_BINS, _MOST_BINS_IN_ALL // z.shape[1])
        codes, gaps = np.empty(z.T.shape, np.uint16), []
        offsets, commonest = np.zeros(len(codes) + 1, np.intp), np.empty(len(codes), np.intp)
        for j, column in enumerate(z.T.copy()):
            gaps.append(_gaps(column, most))
            within = np.searchsorted(gaps[j][0], column)
            codes[j] = offsets[j] + within
            commonest[j] = offsets[j] + np.bincount(within).argmax()
            offsets[j + 1] = offsets[j] + gaps[j].shape[1]
        rare = commonest != codes.T
        row_starts = np.concatenate([[0], np.cumsum(rare.sum(axis=1))])
        return cls(codes, offsets, commonest, codes.T[rare], row_starts, *np.hstack(gaps))

    def leaf(self, region: int, rows: np.ndarray, sums: np.ndarray) -> _Leaf:
        return _Leaf(*_best_split(sums, self.offsets), region, rows, sums)

    def sums(self, rows: np.ndarray, terms: np.ndarray) -> np.ndarray:
        """The `terms` of some rows, summed in each bin."""
        return _histogram(self.entries, self.row_starts, self.offsets, self.commonest, rows, terms)


class _Leaf(NamedTuple):
    """A region, and the best split of it: above `bin` of `column`."""

    gain: float
    column: int
    bin: int
    region: int
    rows: np.ndarray
    sums: np.ndarray


def search_ramps(rows: Examples, count: int) -> tuple[Ramps, np.ndarray]:
    """At most `count` units, and how much of the targets the splits of each column explained.

    The units start with one ramp over the whole range of each column, unless columns are many.
    """
    bins, gains = _Bins.of(rows.z), np.zeros(rows.z.shape[1])
    n_linear = len(gains) if len(gains) <= count // 2 else 0
    units: dict[tuple[int, int, int], int] = {}
    fitted, limits = np.zeros_like(rows.targets), (rows.targets.min(0), rows.targets.max(0))
    n_shares = -(-len(bins.entries) // _VALUES_A_TREE) or 1
    # A tree may only repeat earlier splits, and add no unit.
    for tree in range(2 * count // _SPLITS_A_TREE + 1):
        # A prediction beyond the targets' range is no error, as under a hinge.
        terms = np.column_stack([np.ones_like(rows.weight), rows.targets - fitted.clip(*limits)])
        terms *= (rows.weight * (np.arange(len(rows)) % n_shares == tree % n_shares))[:, None]
        leaves = [bins.leaf(0, np.arange(len(rows)), bins.sums(np.arange(len(rows)), terms))]
        for _ in range(min(_SPLITS_A_TREE, count - n_linear - len(units))):
            leaves.sort(key=lambda leaf: leaf.gain)
            if leaves[-1].gain <= 1e-6:
                break
            leaf = leaves.pop()
            gains[leaf.column] += leaf.gain
            unit = units.setdefault((leaf.region, leaf.column, leaf.bin), n_linear + len(units))
            leaves += _children(bins, leaf, unit, terms)
        if len(leaves) == 1:
            break
        for leaf in leaves:
            total = leaf.sums[: bins.offsets[1]].sum(axis=0)
            _add(fitted, leaf.rows, _RATE * total[1:] / (total[0] + _PRIOR_ROWS))
    return _ramps(rows.z, n_linear, bins, list(units)), gains


def _children(bins: _Bins, leaf: _Leaf, unit: int, terms: np.ndarray) -> list[_Leaf]:
    """Only the smaller one is summed; the other has the rest."""
    above = bins.codes[leaf.column].take(leaf.rows) > leaf.bin
    sides = [(2 * unit + 1, leaf.rows.compress(above)), (2 * unit + 2, leaf.rows.compress(~above))]
    small, large = sorted(sides, key=lambda side: len(side[1]))
    sums = bins.sums(small[1], terms)
    return [bins.leaf(*small, sums), bins.leaf(*large, leaf.sums - sums)]


def _ramps(z: np.ndarray, n_linear: int, bins: _Bins, splits: list[tuple[int, int, int]]) -> Ramps:
    """A ramp over each of the first `n_linear` columns, then one across the gap of each split."""
    parents, columns, at = np.array(splits, np.intp).reshape(-1, 3).T
    low, high = z[:, :n_linear].min(axis=0), z[:, :n_linear].max(axis=0)
    lower, upper = np.quantile(z[:2_000], [0.25, 0.75], axis=0)
    middles = np.concatenate([low + high, bins.tops[at] + bins.bottoms[at]]) / 2
    gaps = np.maximum(bins.bottoms[at] - bins.tops[at], _SOFTNESS * (upper - lower)[columns])
    widths = np.concatenate([np.where(high > low, high - low, 1), gaps])
    heights = np.repeat([_LINEAR_HEIGHT, _HEIGHT], [len(low), len(at)])
    return Ramps(
        np.concatenate([np.zeros(len(low), np.intp), parents]),
        np.concatenate([np.arange(len(low)), columns]),
        *(a.astype(np.float32) for a in (middles - widths / 2, 1 / widths, heights)),
    )


def _gaps(column: np.ndarray, most: int) -> np.ndarray:
    """Each bin's greatest value, over the next bin's least.

    Half of the bins share out the rows, and half the distinct values, which finds thresholds in a
    column that is mostly zero.
    """
    values, counts = np.unique(column, return_counts=True)
    ends = np.arange(len(values))
    if len(values) > most:
        shares = np.arange(1, most // 2 + 1) / (most // 2)
        by_rows = np.searchsorted(np.cumsum(counts), shares * len(column))
        ends = np.union1d(by_rows, (shares * ends[-1]).astype(np.intp))
    return values[np.minimum([ends, ends + 1], len(values) - 1)]


@compiled(fastmath=True)
def _histogram(
    entries: np.ndarray,
    row_starts: np.ndarray,
    offsets: np.ndarray,
    commonest: np.ndarray,
    rows: np.ndarray,
    terms: np.ndarray,
) -> np.ndarray:
    width = terms.shape[1]
    sums, total = np.zeros((offsets[-1], width)), np.zeros(width)
    for i in rows:
        if terms[i, 0] > 0:
            for k in range(width):
                term = terms[i, k]
                total[k] += term
                for entry in entries[row_starts[i] : row_starts[i + 1]]:
                    sums[entry, k] += term
    for j in range(len(commonest)):
        for k in range(width):
            sums[commonest[j], k] = total[k] - sums[offsets[j] : offsets[j + 1], k].sum()
    return sums


@compiled(fastmath=True, error_model="numpy")
def _best_split(sums: np.ndarray, offsets: np.ndarray) -> tuple[float, int, int]:
    """From each bin's weight and weighted residuals: the gain, its column and its bin."""
    width = sums.shape[1]
    total, below, whole = np.zeros(width), np.zeros(width), 0.0
    for k in range(width):
        total[k] = sums[: offsets[1], k].sum()
        whole += total[k] ** 2 / (total[0] + _PRIOR_ROWS) if k else 0.0
    best = (0.0, 0, 0)
    for j in range(len(offsets) - 1):
        below[:] = 0
        for b in range(offsets[j], offsets[j + 1] - 1):
            if sums[b, 0] < 1e-9:
                continue
            below[0] += sums[b, 0]
            left = right = 0.0
            for k in range(1, width):
                below[k] += sums[b, k]
                left, right = left + below[k] ** 2, right + (total[k] - below[k]) ** 2
            gain = left / (below[0] + _PRIOR_ROWS) + right / (total[0] - below[0] + _PRIOR_ROWS)
            if gain - whole > best[0]:
                best = (gain - whole, j, b)
    return best


@compiled()
def _add(fitted: np.ndarray, rows: np.ndarray, step: np.ndarray) -> None:
    for i in rows:
        for k in range(len(step)):
            fitted[i, k] += step[k]
