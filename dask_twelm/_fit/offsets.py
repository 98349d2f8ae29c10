"""Offsets on the scores of classes that one factor in the softmax cannot serve.

The planes of a rare class rank its rows well, but its score seldom comes out on top. Any other
class gets an offset only if its probabilities clearly fail to add up to its weight: on few rows, an
offset for every class would be mostly noise.
"""

from __future__ import annotations

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

from .._core.block import Block

# In standard errors, before the allowance for testing many classes.
_CLEAR = 2.5
# As a share of the mean weight of a class.
_RARE = 0.03


def rare_classes(totals: np.ndarray) -> np.ndarray:
    return totals < _RARE * totals.mean()


def classes_to_offset(scores: np.ndarray, rows: Block, factor: float) -> np.ndarray:
    """Which classes are rare, or get clearly too much or too little of softmax(factor·scores)."""
    n_classes = scores.shape[1]
    is_own = rows.y[:, None] == np.arange(n_classes)
    probabilities = softmax(factor * scores, axis=1)
    excess = rows.weight @ (probabilities - is_own)
    # The variance as observed, or as the probabilities promise it in the class's own rows.
    own_weight = (rows.weight @ is_own) / np.maximum(is_own.sum(axis=0), 1)
    promised = own_weight * (rows.weight @ (probabilities * (1 - probabilities)))
    observed = rows.weight**2 @ np.square(probabilities - is_own)
    limit = (_CLEAR + np.sqrt(np.log(n_classes))) * np.sqrt(np.maximum(observed, promised))
    return is_own.any(axis=0) & (rare_classes(rows.weight @ is_own) | (abs(excess) > limit))


def fit_offsets(
    scores: np.ndarray, rows: Block, n_rows: float, factor: float, free: np.ndarray
) -> tuple[float, np.ndarray]:
    """The factor and the `free` offsets that give softmax(factor·(scores + offsets)) least loss.

    The `rows` stand for `n_rows`. A weak prior keeps the factor finite where they are separable.
    """
    n_classes, weight = scores.shape[1], rows.weight * (n_rows / rows.weight.sum())
    is_own = rows.y[:, None] == np.arange(n_classes)
    logits = factor * (scores - scores.mean(axis=1, keepdims=True))

    def loss(unknowns: np.ndarray) -> tuple[float, np.ndarray]:
        gain = unknowns[0]
        logs = log_softmax(gain * logits + free * unknowns[1:], axis=1)
        excess = weight[:, None] * (np.exp(logs) - is_own)
        gradient = np.r_[(excess * logits).sum() + np.log(gain) / gain, free * excess.sum(axis=0)]
        return np.log(gain) ** 2 / 2 - weight @ logs[is_own], gradient

    start, bounds = np.r_[1.0, np.zeros(n_classes)], [(1e-3, None)] + [(None, None)] * n_classes
    best = minimize(loss, start, jac=True, bounds=bounds, options={"ftol": 1e-12}).x
    # Rounded, so that rounding elsewhere does not reach the probabilities.
    factor *= float(np.exp(np.log(best[0]).round(2)))
    return factor, best[1:].round(2) / factor
