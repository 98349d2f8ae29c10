"""Conformal quantiles and intervals, as wide as a model of the errors' local spread says.

The spread at x is exp(h(x)·γ) times a factor that depends on the prediction. γ is a ridge
regression on the logarithms of held-out errors, and each row's error is then measured against a
spread fitted without it. A quantile of the target is the prediction, plus the spread times that
quantile of those ratios.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from sklearn.linear_model import Ridge

from .._core.block import Block
from .._core.codec import stored
from .._core.hashing import row_hashes
from .._core.sample import held_out_share
from .._layers.hidden import HiddenLayer
from .._layers.scaling import weighted_quantiles
from .._types import Matrix
from .novelty import LATER
from .trials import RIDGES, TRIAL_WIDTH, held_out_ridge, ridge_unit

# The errors are noisy targets, which only strong ridges suit. The first flattens the spread.
_RIDGES = np.r_[1e4, 100, 30, RIDGES[:7]]
# Added to each error as a share of their mean, or the logarithm would chase the smallest ones.
_FLOOR = 0.05
# Fewer rows can show neither a factor of their own, nor skew.
_ROWS_PER_KNOT = 250
FEWEST_JUDGES = 20
"""Fewer held-out rows cannot show where nine in ten of their errors, or their distances, lie."""


@stored("intervals")
@dataclass(frozen=True, eq=False)
class Intervals:
    """Each array has a row for each output; the last column of `coef` is an intercept.

    The factor is `factors` where the prediction is `knots`, and linear in between. `ratios` are the
    held-out errors over their spread, sorted, and `shares` how much of the weight they reach. They
    are worth `n_rows` rows of equal weight. γ is for the layer as narrowed to `width`.

    Errors that show skew keep their sign, are measured from their `medians`, and below these have
    `low_factors`. In each situation, they are so many times as large as `widening` says.
    """

    coef: np.ndarray
    knots: np.ndarray
    factors: np.ndarray
    ratios: np.ndarray
    shares: np.ndarray
    n_rows: float | None = None
    width: int | None = None
    medians: np.ndarray | None = None
    low_factors: np.ndarray | None = None
    widening: np.ndarray | None = None

    def ratios_at(self, levels: np.ndarray) -> np.ndarray:
        """For each output and level, the ratio that this share of errors stays below."""
        n_rows, count = self.n_rows or self.ratios.shape[1], self.ratios.shape[1]
        # The new row counts as one more, whose error may be the largest.
        reached = self.shares[:, None] * n_rows / (n_rows + 1)
        if self.medians is None:
            ranks = (reached < abs(2 * levels - 1)[:, None] - 1e-9).sum(axis=2)
        else:
            ranks = (reached < levels[:, None] - 1e-9).sum(axis=2)
        tails = np.minimum(levels, 1 - levels) * (1 + (self.medians is None))
        if ranks.max() == count or tails.min() < 1 / (n_rows + 1) - 1e-9:
            raise ValueError(
                f"So wide a coverage needs more held-out rows than this model had: with any "
                f"weights, they were worth {n_rows:.0f}. Lower it, or fit to more labelled rows."
            )
        ratios = np.take_along_axis(self.ratios, ranks, axis=1)
        return ratios * np.sign(levels - 0.5) if self.medians is None else ratios

    def errors(
        self, layer: HiddenLayer, X: Matrix, outputs: np.ndarray, ratios: np.ndarray
    ) -> np.ndarray:
        """For each row, output and one of its `ratios`, what is added to the prediction."""
        products = layer.narrowed(self.width or layer.n_hidden).product(X, self.coef[:, :-1])
        spread, at = _bounded_exp(products + self.coef[:, -1]), partial(self.by_prediction, outputs)
        high = (spread * at(self.factors))[..., None]
        if self.medians is None or self.low_factors is None:
            return high * ratios
        low, median = ((spread * at(v))[..., None] for v in (self.low_factors, self.medians))
        return median + np.where(ratios < 0, low, high) * ratios

    @property
    def can_be_judged(self) -> bool:
        return (self.n_rows or 0) >= FEWEST_JUDGES

    def usual(self, layer: HiddenLayer, X: Matrix, outputs: np.ndarray) -> np.ndarray:
        """The `errors` at the ends of the interval that holds nine in ten."""
        return self.errors(layer, X, outputs, self.ratios_at(np.array([0.05, 0.95])))

    def misses(
        self, layer: HiddenLayer, X: Matrix, outputs: np.ndarray, y: np.ndarray
    ) -> np.ndarray:
        """How many times as wide the `usual` interval would have to be, to hold each target."""
        bounds = self.usual(layer, X, outputs)
        return abs(y - outputs - bounds.mean(axis=2)) / (np.diff(bounds)[..., 0] / 2).clip(1e-150)

    def by_prediction(self, outputs: np.ndarray, values: np.ndarray) -> np.ndarray:
        return np.column_stack(list(map(np.interp, outputs.T, self.knots, values)))


def fit_intervals(
    layer: HiddenLayer,
    rows: Block,
    outputs: np.ndarray,
    center: np.ndarray,
    min_support: int,
    far: tuple[Block, np.ndarray, np.ndarray] | None = None,
) -> Intervals:
    """From rows, and their `outputs` under models without them; both are less `center`.

    `far` holds the same for the rows of a rehearsal, and their shares in the situations.
    """
    n_rows, rows = _worth(rows), _evened(rows)
    errors, weight = rows.y - outputs, rows.weight
    floor = _FLOOR * np.minimum(abs(errors).mean(axis=0), 3 * np.quantile(abs(errors), 0.8, axis=0))
    logs = np.log(abs(errors) + np.where(floor > 0, floor, np.finfo(float).tiny))
    logs -= np.average(logs, axis=0, weights=weight)
    coef, held_out = _log_spread(layer.narrowed(TRIAL_WIDTH), rows, logs)
    is_skewed, ratios = min(n_rows, len(rows)) >= _ROWS_PER_KNOT, errors / _bounded_exp(held_out)
    # Among rows with equal X, the held-out prediction falls as the row's own target rises. Without
    # a blur, the bins would sort those rows by their errors. Other rows only lose by one.
    _, point, copies = np.unique(row_hashes(rows.X), return_inverse=True, return_counts=True)
    blur = np.random.default_rng(0).normal(size=len(rows)) * (copies[point] > 1)
    blurred = outputs + 2 * floor * blur[:, None]
    count = int(np.clip(min(n_rows, len(rows)) // _ROWS_PER_KNOT, 1, 10))
    by_bins = partial(_by_prediction, blurred, weight, count)
    knots, _, medians, highs = by_bins(ratios if is_skewed else abs(ratios))
    least = 1e-3 * np.where(highs.any(axis=1), abs(highs).max(axis=1), 1)[:, None]
    intervals = Intervals(
        coef, knots + center[:, None], highs.clip(least), ratios, ratios, n_rows, TRIAL_WIDTH
    )
    if is_skewed:
        at = partial(intervals.by_prediction, outputs + center)
        centered = ratios = ratios - at(medians)
        below = above = np.ones(knots.shape)
        # Between the knots a bin's rows get some of its neighbours' factors, which takes mending.
        for _ in range(3):
            _, lows, _, highs = by_bins(ratios)
            below, above = (-lows * below).clip(least), (highs * above).clip(least)
            ratios = centered / np.where(centered < 0, at(below), at(above))
        intervals = replace(intervals, factors=above, medians=medians, low_factors=below)
    else:
        ratios = abs(ratios) / intervals.factors.T
    tables = [_table(ratio, rows, min_support) for ratio in ratios.T]
    longest = max(table.shape[1] for table in tables)
    ratios, shares = np.stack(
        [np.pad(t, ((0, 0), (0, longest - t.shape[1])), "edge") for t in tables], 1
    )
    intervals = replace(intervals, ratios=ratios, shares=shares)
    return _widened(intervals, layer, center, *far) if far else intervals


def _worth(rows: Block) -> float:
    """In rows of equal weight."""
    return rows.weight.sum() ** 2 / (rows.weight**2 @ held_out_share(rows))


def _evened(rows: Block) -> Block:
    """The rows with their weights drawn together, if a few have nearly all.

    Every choice was made to suit those few, so their held-out errors are too small.
    """
    for _ in range(8):
        if _worth(rows) < min(_ROWS_PER_KNOT, len(rows) / 4):
            rows = replace(rows, weight=np.sqrt(rows.weight))
    return rows


def _log_spread(layer: HiddenLayer, rows: Block, logs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The best ridge regression's coefficients, and its held-out fit."""
    H = replace(layer, dtype="float64").threaded_matrix(rows.X)
    mean = np.average(H, axis=0, weights=rows.weight)
    H -= mean
    ridges = _RIDGES * ridge_unit(H, rows)
    fits = list(held_out_ridge(H, rows, logs, ridges))
    losses = [np.average(np.square(fit - logs).sum(axis=1), weights=rows.weight) for fit in fits]
    best = int(np.round(losses, 6).argmin())
    roots = np.sqrt(rows.weight)[:, None]
    coef = Ridge(ridges[best], fit_intercept=False).fit(roots * H, roots * logs).coef_
    coef = np.atleast_2d(coef)
    return np.column_stack([coef, -coef @ mean]), fits[best]


def _by_prediction(
    outputs: np.ndarray, weight: np.ndarray, count: int, ratios: np.ndarray
) -> np.ndarray:
    """The mean prediction and three quantiles of the ratios, by output and in `count` bins."""
    found = np.empty((4, outputs.shape[1], count))
    for j, order in enumerate(np.argsort(outputs.T, kind="stable")):
        for k, at in enumerate(np.array_split(order, count)):
            quantiles = weighted_quantiles(ratios[at, j, None], weight[at], (0.07, 0.5, 0.93))
            found[:, j, k] = outputs[at, j].mean(), *np.ravel(quantiles)
    return found


def _table(ratios: np.ndarray, rows: Block, min_support: int) -> np.ndarray:
    """The sorted ratios over the share of the weight that they reach, as means of a few rows."""
    order = np.argsort(ratios, kind="stable")
    shares = np.cumsum(rows.weight[order]) / rows.weight.sum()
    sizes = np.minimum(1 / held_out_share(rows)[order], min_support)
    # Counted from the top, where the rows that are left over would matter most.
    group = ((sizes.sum() - np.cumsum(sizes)) // min_support).astype(int)
    group = group.clip(max=max(int(sizes.sum()) // min_support - 1, 0))
    group = np.unique(-group, return_inverse=True)[1]
    return np.array([np.bincount(group, v) for v in (ratios[order], shares)]) / np.bincount(group)


def _widened(
    intervals: Intervals,
    layer: HiddenLayer,
    center: np.ndarray,
    rows: Block,
    outputs: np.ndarray,
    shares: np.ndarray,
) -> Intervals:
    """The intervals, so much wider in each situation that they hold nine in ten of its rows."""
    if not intervals.can_be_judged:
        return intervals
    misses = intervals.misses(layer, rows.X, outputs + center, rows.y + center)
    widening = np.ones((shares.shape[1], len(center)))
    for k in range(1, len(widening)):
        # With too few rows of its own, a situation is taken for the one before.
        widening[k] = widening[k - 1]
        if shares[:, k].sum() >= FEWEST_JUDGES:
            found = weighted_quantiles(misses, shares[:, k] * rows.weight, (0.9,))[0].round(2)
            widening[k] = np.maximum(found, 1 if k == LATER else widening[k])
    return replace(intervals, widening=widening)


def _bounded_exp(logs: np.ndarray) -> np.ndarray:
    """Far from the training rows a linear layer could make the spread vanish or overflow."""
    return np.exp(logs.clip(-4, 4))
