"""From planes to the scores of classes. A `Scorer` is what travels to the workers to predict."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from .._core.block import spans
from .._layers.hidden import HiddenLayer
from .._local.corrector import Corrector
from .._types import Matrix

_SCORES_AT_ONCE = 2**23


@dataclass(frozen=True)
class Scorer:
    """With `nearest`, scores fall with the distance from a plane, on either side of it."""

    layer: HiddenLayer
    planes: np.ndarray
    nearest: bool = False
    offsets: np.ndarray | float = 0.0
    corrector: Corrector | None = None

    @classmethod
    def of(
        cls, layer: HiddenLayer, coef: np.ndarray, decision: str, offsets: np.ndarray | float = 0.0
    ) -> Scorer:
        planes = plane_scales(coef, decision)[:, None] * coef
        return cls(layer, planes, decision == "nearest", offsets)

    def scores(self, X: Matrix) -> np.ndarray:
        scores = class_scores(self.layer.product(X, self.planes)) + self.offsets
        if self.corrector:
            scores += self.corrector(X)
        return -abs(scores) if self.nearest else scores

    def codes(self, X: Matrix) -> np.ndarray:
        pieces = list(spans(X.shape[0], _SCORES_AT_ONCE // len(self.planes)))
        if len(pieces) <= 1:
            return self.scores(X).argmax(axis=1)
        return np.concatenate([self.codes(X[piece]) for piece in pieces])

    def labels(self, classes: np.ndarray, X: Matrix) -> np.ndarray:
        return classes[self.codes(X)]

    def decisions(self, X: Matrix) -> np.ndarray:
        scores = self.scores(X)
        return scores[:, 1] - scores[:, 0] if scores.shape[1] == 2 else scores

    def probabilities(self, factor: float, X: Matrix) -> np.ndarray:
        scores = self.scores(X)
        return softmax(factor * scores, axis=1) if len(scores) else scores

    def __sizeof__(self) -> int:
        return self.layer.__sizeof__() + (self.corrector.__sizeof__() if self.corrector else 0)


def class_scores(margins: np.ndarray) -> np.ndarray:
    """A score for each class, also where two classes share a single plane."""
    return np.hstack([-margins, margins]) / 2 if margins.shape[1] == 1 else margins


def plane_scales(coef: np.ndarray, decision: str) -> np.ndarray:
    """What a decision rule multiplies each plane's margins by."""
    if decision == "raw":
        return np.ones(len(coef))
    lengths = np.linalg.norm(coef, axis=1)
    return 1 / np.where(lengths > 0, lengths, 1)
