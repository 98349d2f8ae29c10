"""Choose the scaling, the layer and the ridge on a bounded sample.

With every hinge active a twin plane is a ridge regression, and one eigendecomposition gives that
regression's leave-one-out scores for every ridge. The candidate whose scores have the least log
loss wins.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from .._core.block import Block, spans
from .._core.moments import Moments
from .._core.sample import held_out_share
from .._layers.hidden import HiddenLayer
from .._solvers.held_out import group_members
from .._threads import map_threads
from .held_out import sharpness

SAMPLE_ROWS = 3_000
TRIAL_WIDTH = 1_000
# Ridges, as multiples of `ridge_unit`, strongest first.
RIDGES = 10.0 ** np.arange(1, -6.1, -0.5)
# Without the two weakest, for searches in which each ridge costs a solve.
SEARCHED_RIDGES = RIDGES[:13]
_VALUES_AT_ONCE = 2**20
# Equal rows may seem to differ by this share of their length.
_ROUNDING = 1e-12


@dataclass(frozen=True)
class Trial:
    """How well a layer did at its best ridge, which is given relative to `ridge_unit`.

    `scores` are the rows' held-out predictions at that ridge.
    """

    layer: HiddenLayer
    ridge: float
    loss: float
    scores: np.ndarray


Judge = Callable[[np.ndarray], float]


def trials(
    layers: Sequence[HiddenLayer], rows: Block, targets: np.ndarray, judges: Sequence[Judge]
) -> list[Trial]:
    """How some layers do in ridge regression on `targets`; each one's judge gives its loss."""
    return map_threads(lambda k: _try(layers[k], rows, targets, judges[k]), range(len(layers)))


def best_of(trials: Iterable[Trial]) -> Trial:
    """The first of those with the least loss, so that rounding does not decide a tie."""
    return min(trials, key=lambda trial: round(trial.loss, 6))


def class_targets(rows: Block, n_classes: int) -> tuple[np.ndarray, Judge]:
    """The targets of twin planes, and a judge of their held-out scores."""
    targets = (rows.y[:, None] == np.arange(n_classes)) - 1.0
    return targets, lambda scores: sharpness(scores, rows)[1]


def unexplained(rows: Block) -> Judge:
    """A judge of held-out predictions of the rows' real-valued y."""
    spread = variance(rows.y, rows.weight)

    def judge(outputs: np.ndarray) -> float:
        errors = np.square(outputs - rows.y).sum(axis=1)
        # The logarithm keeps apart errors that are tiny beside the spread.
        return float(np.log(np.average(errors, weights=rows.weight) / spread + 1e-12))

    return judge


def columns_are_alike(moments: Moments) -> bool:
    """Whether there are many columns and most span much the same range, as pixels do."""
    ranges = (moments.high - moments.low)[moments.high > moments.low]
    return len(ranges) >= 32 and bool(np.median(ranges) >= 0.8 * ranges.max())


def variance(H: np.ndarray, weight: np.ndarray) -> float:
    """The mean squared distance of a row of H from the mean row, or one if all are equal."""
    mean = np.average(H, axis=0, weights=weight)
    found = float(np.average(np.square(H - mean).sum(axis=1), weights=weight))
    return found if found > _ROUNDING**2 * (mean @ mean) else 1.0


def ridge_unit(H: np.ndarray, rows: Block) -> float:
    """The variance of H, which is of the first of the `rows`, times the weight of a row."""
    return variance(H, rows.weight[: len(H)]) * float(np.mean(rows.weight * held_out_share(rows)))


def _try(layer: HiddenLayer, rows: Block, targets: np.ndarray, judge: Judge) -> Trial:
    H = replace(layer, dtype="float64").matrix(rows.X)
    ridges = RIDGES * ridge_unit(H, rows)
    return best_of(
        Trial(layer, float(ridge), judge(scores), scores)
        for ridge, scores in zip(RIDGES, held_out_ridge(H, rows, targets, ridges), strict=True)
    )


def held_out_ridge(
    H: np.ndarray, rows: Block, targets: np.ndarray, ridges: np.ndarray
) -> Iterator[np.ndarray]:
    """Each row's prediction by a ridge regression without it, or without its group.

    One array of shape (rows, targets) comes for each ridge: all at once could take gigabytes.
    """
    roots = np.sqrt(rows.weight)[:, None]
    H, weighted = roots * H, roots * targets
    if len(H) <= H.shape[1]:
        values, vectors = np.linalg.eigh(H @ H.T)
        scaled = vectors * np.sqrt(values.clip(0))
    else:
        values, vectors = np.linalg.eigh(H.T @ H)
        scaled = H @ vectors
    projected = scaled.T @ weighted
    groups = [] if rows.groups is None else group_members(rows.groups)
    # Leaving a group out takes a system of its size for each ridge. For a large one, refit instead.
    small = [at for at in groups if 2 * len(at) <= len(values)]
    large = [at for at in groups if 2 * len(at) > len(values)]
    refits = [_without(scaled[at], weighted[at], values, projected) for at in large]
    values_each = targets.size + max(map(len, small), default=0) * len(H)
    for some in spans(len(ridges), max(_VALUES_AT_ONCE // values_each, 1)):
        # The hat matrix for ridge r is scaled·diag(shrink[r])·scaledᵀ.
        shrink = 1 / (values.clip(0) + ridges[some, None])
        coef = shrink[:, :, None] * projected
        residuals = weighted - np.tensordot(coef, scaled, (1, 1)).transpose(0, 2, 1)
        if not groups:
            leverage = shrink @ np.square(scaled).T * held_out_share(rows)
            residuals /= np.maximum(1 - leverage, 1e-12)[:, :, None]
        for at in small:
            hat = (scaled[at] * shrink[:, None, :]) @ scaled[at].T
            residuals[:, at] = np.linalg.solve(np.eye(len(at)) - hat, residuals[:, at])
        for at, refit in zip(large, refits, strict=True):
            residuals[:, at] = [weighted[at] - refit(ridge) for ridge in ridges[some]]
        yield from targets - residuals / roots


def _without(
    H: np.ndarray, targets: np.ndarray, gram: np.ndarray, cross: np.ndarray
) -> Callable[[float], np.ndarray]:
    """For any ridge, the predictions of some rows by a regression on all the others.

    Over all rows, HᵀH is the diagonal `gram`, and Hᵀ·targets is `cross`.
    """
    values, vectors = np.linalg.eigh(np.diag(gram) - H.T @ H)
    rotated, projected = H @ vectors, vectors.T @ (cross - H.T @ targets)
    return lambda ridge: rotated @ (projected / (values.clip(0) + ridge)[:, None])
