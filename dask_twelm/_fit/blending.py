"""Weigh a model's parts on held-out rows: first for near rows, then for far and later ones.

A global model has one part, its planes, whose weight is the inverse temperature of a softmax.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

from .._core.block import Block
from .._core.sample import held_out_share
from .novelty import LATER, Blend
from .rehearsal import Rehearsal
from .trials import inverse_temperature, is_better, plain_losses

# The errors of rows that were held out together are alike, so all of them count as only so many.
_REHEARSED_WORTH = 200
_FEWEST_TO_SHRINK = 500


@dataclass(frozen=True)
class HeldOut:
    """Some `rows`, weighted to stand for all, and each part's `scores` of them, made without them.

    `far` holds each part's scores of a rehearsal's rows, if there was one.
    """

    rows: Block
    scores: Sequence[np.ndarray]
    far: Sequence[np.ndarray] = ()


def near_weights(
    scores: Sequence[np.ndarray], rows: Block, may_adjust: bool = True
) -> tuple[np.ndarray, np.ndarray]:
    """Each part's weight for rows like the training rows, and each class's offset.

    Offsets are kept only where they are clearly better, as for a rare class, whose plane ranks
    rows well but seldom comes out on top. On few rows they would be mostly noise.
    """
    parts, by_class = np.array(scores, float), rows.y.ndim == 1
    # A row that recurs counts each time.
    worth, count = float((1 / held_out_share(rows)).sum()), parts.shape[2]
    weights, zeros, precisions = np.ones(1), np.zeros(count), np.full(len(parts), 0.1)
    if by_class:
        # The weak prior keeps the weights finite where the classes are separable.
        sizes = parts.std(axis=2).mean(axis=1)
        precisions *= np.where(sizes > 0, sizes, 1)
    if len(parts) > 1:
        weights = fit_weights(0 * parts[0], parts, rows, worth, precisions)[0]
    elif by_class:
        weights = np.array([inverse_temperature(parts[0], rows)[0]])
    elif may_adjust and worth >= _FEWEST_TO_SHRINK:
        weights = np.array([_shrinkage(parts[0], rows)])
    if not (by_class and may_adjust):
        return weights, zeros
    plain = np.tensordot(weights, parts, 1)
    changes, offsets = fit_weights(plain, parts, rows, worth, precisions, (-weights, np.inf), 10.0)
    moved = plain + np.tensordot(changes, parts, 1) + offsets
    # As in Akaike's criterion, each offset costs one nat over all the rows.
    losses = plain_losses(moved, rows) + (count - 1) / worth
    if is_better(losses, plain_losses(plain, rows), rows, count):
        return weights + changes, offsets
    return weights, zeros


def _shrinkage(outputs: np.ndarray, rows: Block) -> float:
    """The factor, in tenths, on outputs that follow noise: James and Stein's, about one."""
    moments = rows.weight[:, None] * outputs
    if not (size := (moments * outputs).sum()):
        return 1.0
    excess = (moments * (outputs - rows.y)).sum(axis=1) / size
    doubt = np.square(excess) @ held_out_share(rows)
    if excess.sum() <= np.sqrt(doubt):
        return 1.0
    return round(max(1 - excess.sum() + doubt / excess.sum(), 0.1), 1)


def by_situation(blend: Blend, held: HeldOut, offsets: np.ndarray, rehearsal: Rehearsal) -> Blend:
    """The blend with lower weights for far and for later rows, and a trend, where those are better.

    Stand-ins are too weak to say that a part deserves more weight. They can show that what it knows
    does not carry.
    """
    weights, moves, slope = blend.weights.copy(), blend.offsets.copy(), blend.slope
    # A part whose weight falls is drawn to its mean. With no weight left, the prior must remain.
    means = np.average(held.scores, axis=1, weights=held.rows.weight)
    sizes = np.std(held.scores, axis=1).mean(axis=1)
    excess = weights[0] @ means + offsets - prior_scores(held.rows, len(offsets))
    means -= np.outer(sizes / (weights[0] @ sizes or 1), excess)
    base = np.tensordot(weights[0], held.far, 1) + offsets
    if slope_share := _shares_that_help(base, [rehearsal.trend], rehearsal, [LATER]).item():
        base, slope = base + slope_share * rehearsal.trend, slope_share * rehearsal.slope
    falls = weights[0, :, None, None] * (means[:, None] - held.far)
    # A few dozen regions are too few to tell the weights of far rows from those of the farthest.
    for situations in ([1, 2], [LATER]):
        features = list(rehearsal.shares[:, situations].sum(axis=1, keepdims=True) * falls)
        lost = _shares_that_help(base, features, rehearsal, situations) * weights[0]
        weights[situations] -= lost
        moves[situations] += lost @ means
    return Blend(weights, moves, slope)


def _shares_that_help(
    base: np.ndarray, features: list[np.ndarray], rehearsal: Rehearsal, situations: list[int]
) -> np.ndarray:
    """How much of each feature, from none to all, the scores of these situations' rows want."""
    at = rehearsal.shares[:, situations].sum(axis=1) > 0
    rows, base, some = rehearsal.rows.take(at), base[at], np.array(features)[:, at]
    if not some.any():
        return np.zeros(len(some))
    worth = min(len(rows), _REHEARSED_WORTH)
    shares = fit_weights(base, some, rows, worth, np.full(len(some), 2.0), (0, 1))[0]
    before, after = (plain_losses(s, rows) for s in (base, base + np.tensordot(shares, some, 1)))
    # A stand-in has fewer rows than the model, so a little caution always seems to pay for it.
    gain = np.average(before - after, weights=rows.weight)
    nats = worth * gain / (2 * np.average(after, weights=rows.weight) if rows.y.ndim == 2 else 1)
    # Three years or fewer cannot show how years differ, so their rows have to do.
    judges = rows if len(np.unique(rows.groups)) > 3 else replace(rows, groups=None)
    return shares * (nats > 2 and is_better(after, before, judges))


def fit_weights(
    base: np.ndarray,
    features: np.ndarray,
    rows: Block,
    worth: float,
    precisions: np.ndarray,
    bounds: tuple[np.ndarray | float, float] = (0, np.inf),
    offset_spreads: np.ndarray | float = 0.0,
) -> tuple[np.ndarray, np.ndarray]:
    """The weights and the offsets that give base + weights·features + offsets the least loss.

    The rows count as `worth` in all. Each weight has a normal prior about zero, with a standard
    deviation of one over its entry in `precisions`; the offsets have `offset_spreads`.
    """
    by_class, count = rows.y.ndim == 1, base.shape[1]
    weight = (rows.weight * worth / rows.weight.sum())[:, None]
    truth = (rows.y[:, None] == np.arange(count)) if by_class else rows.y
    if not by_class:
        # Each output counts in units of its noise, which the best single feature shows.
        tried = [base, *(base + features)]
        noise = np.min([(weight * np.square(truth - t)).sum(axis=0) for t in tried], axis=0)
        weight = weight * worth / np.maximum(noise, 1e-12 * noise.max() or 1)
    F, free = features / precisions[:, None, None], offset_spreads * truth.any(axis=0)

    def loss(unknowns: np.ndarray) -> tuple[float, np.ndarray]:
        scores = base + np.tensordot(unknowns[: len(F)], F, 1) + free * unknowns[len(F) :]
        if by_class:
            logs = log_softmax(scores, axis=1)
            value, excess = -(weight * truth * logs).sum(), weight * (np.exp(logs) - truth)
        else:
            excess = weight * (scores - truth)
            value = (excess * (scores - truth)).sum() / 2
        slopes = np.r_[np.tensordot(F, excess, 2), free * excess.sum(axis=0)]
        return value + unknowns @ unknowns / 2, slopes + unknowns

    limits = [
        *zip(bounds[0] * precisions, bounds[1] * precisions, strict=True),
        *[(None, None)] * count,
    ]
    best = minimize(loss, np.zeros(len(limits)), jac=True, bounds=limits, options={"ftol": 1e-12}).x
    # Rounded, so that rounding elsewhere does not reach the scores.
    weights = np.array([float(f"{w:.3g}") for w in best[: len(F)] / precisions])
    return weights.clip(*bounds), (free * best[len(F) :]).round(2)


def prior_scores(rows: Block, count: int) -> np.ndarray:
    """The scores of a row that nothing is known of: the classes' log shares, or the mean target."""
    if rows.y.ndim == 2:
        return np.zeros(count)
    totals = np.bincount(rows.y, rows.weight, count)
    return np.log(np.maximum(totals, totals[totals > 0].min()) / totals.sum())
