"""Conformal prediction intervals, as wide as a model of the errors' local spread says.

The spread at x is exp(h(x)·γ) times a factor that depends on the prediction. γ is a ridge
regression on the logarithms of held-out errors, and each row's error is then measured against a
spread fitted without it. An interval is the prediction, give or take a quantile of those ratios.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from sklearn.linear_model import Ridge

from .._core.block import Block
from .._core.codec import stored
from .._layers.hidden import HiddenLayer
from .._layers.scaling import weighted_quantiles
from .trials import RIDGES, held_out_ridge, ridge_unit

# The errors are noisy targets, which only strong ridges suit. The first flattens the spread.
_RIDGES = np.r_[1e4, 100, 30, RIDGES[:7]]
# Added to each error as a share of their mean, or the logarithm would chase the smallest ones.
_FLOOR = 0.05
_ROWS_PER_KNOT, _MOST_KNOTS = 250, 10


@stored("intervals")
@dataclass(frozen=True, eq=False)
class Intervals:
    """Each array has a row for each output; the last column of `coef` is an intercept.

    The factor is `factors` where the prediction is `knots`, and linear in between. `ratios` are the
    held-out errors over their spread, sorted, and `shares` how much of the weight they reach.
    """

    coef: np.ndarray
    knots: np.ndarray
    factors: np.ndarray
    ratios: np.ndarray
    shares: np.ndarray

    def quantiles(self, coverage: float) -> np.ndarray:
        """For each output, the multiple of the spread that this share of errors stays within."""
        n_rows = self.ratios.shape[1]
        # The new row counts as one more, whose error may be the largest.
        ranks = (self.shares < coverage * (n_rows + 1) / n_rows - 1e-9).sum(axis=1)
        if ranks.max() == n_rows:
            raise ValueError(
                f"coverage={coverage:g} needs more than the {n_rows} rows that this model could "
                "hold out. Lower it, or fit to more labelled rows."
            )
        return self.ratios[np.arange(len(ranks)), ranks]

    def spread(self, outputs: np.ndarray, products: np.ndarray) -> np.ndarray:
        """For rows with these predictions, and these products of H with `coef` less its last."""
        factors = np.column_stack(list(map(np.interp, outputs.T, self.knots, self.factors)))
        return factors * _bounded_exp(products + self.coef[:, -1])


def fit_intervals(
    layer: HiddenLayer, rows: Block, outputs: np.ndarray, center: np.ndarray
) -> Intervals:
    """From rows, and their `outputs` under models without them; both are less `center`."""
    errors, weight = abs(rows.y - outputs), rows.weight
    floor = _FLOOR * np.minimum(errors.mean(axis=0), 3 * np.quantile(errors, 0.8, axis=0))
    logs = np.log(errors + np.where(floor > 0, floor, np.finfo(float).tiny))
    coef, held_out = _log_spread(layer, rows, logs - np.average(logs, axis=0, weights=weight))
    ratios = errors / _bounded_exp(held_out)
    # Among rows with equal X, the held-out prediction falls as the row's own target rises. Without
    # a blur, the bins would sort those rows by their errors.
    blurred = outputs + 2 * floor * np.random.default_rng(0).normal(size=(len(rows), 1))
    knots, factors = map(
        np.array, zip(*map(_factors, blurred.T, ratios.T, [weight] * len(center)), strict=True)
    )
    ratios = ratios.T / np.array(list(map(np.interp, outputs.T, knots, factors)))
    order = np.argsort(ratios, axis=1)
    shares = np.cumsum(weight[order], axis=1) / weight.sum()
    return Intervals(coef, knots + center[:, None], factors, np.sort(ratios, axis=1), shares)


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


def _factors(outputs: np.ndarray, ratios: np.ndarray, weight: np.ndarray) -> tuple[np.ndarray, ...]:
    """The median prediction of each of some equal bins, and a high quantile of the ratios in it."""
    count = int(np.clip(len(outputs) // _ROWS_PER_KNOT, 1, _MOST_KNOTS))
    bins = np.array_split(np.argsort(outputs, kind="stable"), count)
    factors = np.array(
        [weighted_quantiles(ratios[at, None], weight[at], (0.9,))[0][0] for at in bins]
    )
    return np.array([np.median(outputs[at]) for at in bins]), factors.clip(
        1e-3 * factors.max() or 1
    )


def _bounded_exp(logs: np.ndarray) -> np.ndarray:
    """Far from the training rows a linear layer could make the spread vanish or overflow."""
    return np.exp(logs.clip(-4, 4))
