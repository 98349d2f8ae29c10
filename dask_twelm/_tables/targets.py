"""Labels as a few centred numbers, of which each level's mean becomes a feature."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from .._core.labels import encode
from .._passes.survey import Survey

MOST_MEANS = 8
_WILD_SHARE = 0.005


@dataclass(frozen=True)
class ClassTargets:
    """Each class stands for a row of `vectors`."""

    codes: dict[object, int]
    vectors: np.ndarray

    @classmethod
    def learn(cls, found: Survey, seed: int) -> ClassTargets:
        # The survey lists labels in the order in which the parts showed them.
        labels = sorted(found.labels, key=_label_order)
        totals = np.array([found.labels[label][1] for label in labels])
        vectors = _few_columns(np.eye(len(labels))[:, int(len(labels) == 2) :], seed)
        vectors = vectors - np.average(vectors, axis=0, weights=totals)
        spread = np.sqrt(np.average(vectors**2, axis=0, weights=totals).mean())
        return cls({label: k for k, label in enumerate(labels)}, vectors / (spread or 1))

    def __call__(self, y: np.ndarray) -> np.ndarray:
        return self.vectors[encode(y, self.codes)]


@dataclass(frozen=True)
class ValueTargets:
    """Regression targets, clipped so that a wild one cannot carry its level's mean away."""

    low: np.ndarray
    high: np.ndarray
    centre: np.ndarray
    mixing: np.ndarray

    @classmethod
    def learn(cls, found: Survey, seed: int) -> ValueTargets:
        y, weight = _columns(found.sample.y), found.sample.weight
        shares = [_WILD_SHARE, 1 - _WILD_SHARE]
        low, high = np.quantile(y, shares, axis=0, weights=weight, method="inverted_cdf")
        # A target that is nearly always the same has all of its news in the tails.
        low, high = np.where(low < high, [low, high], [y.min(axis=0), y.max(axis=0)])
        y = y.clip(low, high)
        centre = np.average(y, axis=0, weights=weight)
        spread = np.sqrt(np.average((y - centre) ** 2, axis=0, weights=weight))
        scale = np.divide(1, spread, out=np.zeros_like(spread), where=low < high)
        return cls(low, high, centre, _few_columns(np.diag(scale), seed))

    def __call__(self, y: np.ndarray) -> np.ndarray:
        return (_columns(y).clip(self.low, self.high) - self.centre) @ self.mixing


def _columns(y: np.ndarray) -> np.ndarray:
    return np.asarray(y[:, None] if y.ndim == 1 else y, float)


def _label_order(label: object) -> tuple[float, str]:
    return (float(label), "") if isinstance(label, int | float) else (np.inf, str(label))


def _few_columns(matrix: np.ndarray, seed: int) -> np.ndarray:
    """With many classes or outputs, random mixtures of them, which still tell all apart."""
    if matrix.shape[1] <= MOST_MEANS:
        return matrix
    mixtures = np.random.default_rng(seed).normal(size=(matrix.shape[1], MOST_MEANS))
    return matrix @ mixtures / np.sqrt(matrix.shape[1])
