"""Try a layer on a few rows, and tell whether one candidate is better than another.

With every hinge active a twin plane is a ridge regression, and one eigendecomposition gives that
regression's leave-one-out scores for every ridge.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax

from .._core.block import Block, spans
from .._core.labels import factorize
from .._core.sample import held_out_share, learning_share, standing_for
from .._layers.hidden import HiddenLayer
from .._solvers.refits import group_members
from .._solvers.solve import Labeled

TRIAL_ROWS, TRIAL_WIDTH = 3_000, 256
# Ridges, as multiples of `ridge_unit`, strongest first.
RIDGES = 10.0 ** np.arange(1, -6.1, -0.5)
# Without the two weakest, for searches in which each ridge costs a solve.
SEARCHED_RIDGES = RIDGES[:13]
# In a trial, a rare class counts as if it were at least this share of a mean one.
_LEAST_SAY = 0.1
_VALUES_AT_ONCE = 2**20
# Equal rows may seem to differ by this share of their length.
_ROUNDING = 1e-12


@dataclass(frozen=True)
class Outcome:
    """How a layer did at its best `ridge`, which is a multiple of `ridge_unit`.

    `scores` are the held-out predictions of the trial's rows.
    """

    ridge: float
    scores: np.ndarray
    loss: float


@dataclass(frozen=True)
class Trial:
    """Rows to try layers on, and a ridge regression's `targets` for them.

    A layer that reads labels is judged only on the `unread` ones. The others fill up the trial,
    as they do the fit.
    """

    rows: Block
    targets: np.ndarray
    unread: np.ndarray
    _outcomes: dict[tuple, tuple[HiddenLayer, Outcome]] = field(
        default_factory=dict, init=False, repr=False
    )

    @classmethod
    def of(cls, labeled: Labeled, size: int = TRIAL_ROWS) -> Trial:
        place = read = learning_share(labeled.sample)
        if labeled.sample.groups is not None:
            # A few large groups are slow to hold out, so read and unread rows alternate.
            place = np.where(read, np.cumsum(read), np.cumsum(~read))
        sample = labeled.sample.take(np.argsort(place, kind="stable"))
        rows = sample.take(slice(size))
        if rows.y.ndim == 1:
            rows = replace(labeled, sample=sample).representative(size)
            totals = np.bincount(rows.y, rows.weight, labeled.n_targets)
            rows = standing_for(rows, totals.clip(_LEAST_SAY * totals.mean()))
        unread = np.isin(rows.index, labeled.sample.index[~read])
        return cls(rows, plane_targets(rows, labeled.n_targets), unread | ~unread.any())

    def run(self, layer: HiddenLayer, width: int = TRIAL_WIDTH) -> Outcome:
        """Try the layer's first `width` units, unless an earlier choice has."""
        if (key := (id(layer.scaling), id(layer.units), width)) not in self._outcomes:
            # With the layer, so that no other can get its ids.
            self._outcomes[key] = layer, self._outcome(layer.narrowed(width))
        return self._outcomes[key][1]

    def _outcome(self, layer: HiddenLayer) -> Outcome:
        H = replace(layer, dtype="float64").matrix(self.rows.X)
        counted = self.unread | (not layer.units.reads_labels)
        judges, best = self.rows.take(counted), None
        found = held_out_ridge(H, self.rows, self.targets, RIDGES * ridge_unit(H, self.rows))
        for ridge, scores in zip(RIDGES.tolist(), found, strict=True):
            loss = mean_loss(scores[counted], judges)
            # Rounding must not decide a tie.
            if best is None or loss < best.loss * (1 - 1e-6):
                best = Outcome(ridge, scores, loss)
            elif ridge < best.ridge / 20:
                break
        assert best is not None
        return best

    def is_better(self, challenger: Outcome, incumbent: Outcome, comparisons: int = 1) -> bool:
        """`is_better`, on the rows that neither layer can have read."""
        rows = self.rows.take(self.unread)
        one, other = (
            row_losses(each.scores[self.unread], rows) for each in (challenger, incumbent)
        )
        return is_better(one, other, rows, comparisons)


def plane_targets(rows: Block, count: int) -> np.ndarray:
    """The rows' numbers; or for each class, 0 on its own rows and −1 on the others."""
    return rows.y if rows.y.ndim == 2 else (rows.y[:, None] == np.arange(count)) - 1.0


def is_better(losses: np.ndarray, incumbent: np.ndarray, rows: Block, comparisons: int = 1) -> bool:
    """The one test of "better": whether the rows' held-out `losses` are clearly the lower.

    The mean gain must pass its standard error, and more than that if this challenger is the best
    of several `comparisons`.
    """
    return bool(standard_gain(losses, incumbent, rows) > np.sqrt(1 + 2 * np.log(comparisons)))


def standard_gain(losses: np.ndarray, incumbent: np.ndarray, rows: Block) -> float:
    """The mean gain over the `incumbent`, in standard errors. A group counts as one row."""
    share, gains = rows.weight / rows.weight.sum(), incumbent - losses
    deviations = share * (gains - share @ gains)
    count = (1 / held_out_share(rows)).sum()
    if rows.groups is not None:
        deviations = np.bincount(factorize(rows.groups)[1], deviations)
        count = len(deviations)
    else:
        deviations = deviations * np.sqrt(held_out_share(rows))
    # Rounding must not pass for a gain.
    error = np.linalg.norm(deviations) + 1e-6 * share @ incumbent or 1
    # The spread of Student's t, which has none that is finite for three rows or fewer.
    return float(share @ gains / error * np.sqrt(max(count - 3, 0) / count))


def row_losses(scores: np.ndarray, rows: Block) -> np.ndarray:
    """Each row's squared error, or its log loss at the temperature that suits the scores."""
    factor = 1 if rows.y.ndim == 2 else inverse_temperature(scores, rows)[0]
    return plain_losses(factor * scores, rows)


def plain_losses(scores: np.ndarray, rows: Block) -> np.ndarray:
    """Each row's squared error, or the log loss of a softmax of the scores as they are."""
    if rows.y.ndim == 2:
        return np.square(scores - rows.y).sum(axis=1)
    return -log_softmax(scores, axis=1)[np.arange(len(rows)), rows.y]


def mean_loss(scores: np.ndarray, rows: Block) -> float:
    if rows.y.ndim == 2:
        return float(np.average(row_losses(scores, rows), weights=rows.weight))
    return inverse_temperature(scores, rows)[1]


def inverse_temperature(scores: np.ndarray, rows: Block) -> tuple[float, float]:
    """The factor s that gives softmax(s·scores) the least log loss on the rows, and that loss.

    As in Platt's method, the targets stop one row short of certainty, so that s stays finite.
    """
    weight = rows.weight / rows.weight.sum()
    scores = (scores - scores.max(axis=1, keepdims=True)).T.copy()
    doubt = 1 / ((1 / held_out_share(rows)).sum() + 2)
    target = (1 - doubt) * scores[rows.y, np.arange(len(rows))] + doubt * scores.mean(axis=0)
    expected, unit = weight @ target, -float(np.median(scores.min(axis=0))) or 1.0

    def loss(exponent: float) -> float:
        factor = np.exp(exponent) / unit
        return weight @ np.log(np.exp(factor * scores).sum(axis=0)) - factor * expected

    best = minimize_scalar(loss, bounds=(-5, 9), method="bounded", options={"xatol": 1e-3})
    # Rounded, so that rounding elsewhere does not reach the probabilities.
    return float(np.exp(round(best.x, 2)) / unit), float(best.fun)


def variance(H: np.ndarray, weight: np.ndarray) -> float:
    """The mean squared distance of a row of H from the mean row, or one if all are equal."""
    mean = np.average(H, axis=0, weights=weight)
    found = float(np.average(np.square(H - mean).sum(axis=1), weights=weight))
    return found if found > _ROUNDING**2 * (mean @ mean) else 1.0


def ridge_unit(H: np.ndarray, rows: Block) -> float:
    """The variance of H, which is of the first of the `rows`, times the weight of a row."""
    return variance(H, rows.weight[: len(H)]) * float(np.mean(rows.weight * held_out_share(rows)))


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
