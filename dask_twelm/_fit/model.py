"""What comes out of a fit, and the functions of rows that travel to the workers to predict."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np
from scipy.special import softmax

from .._core.block import spans
from .._layers.hidden import HiddenLayer
from .._solvers.losses import Loss
from .._solvers.solve import NormalEquations
from .._types import Matrix
from .intervals import Intervals
from .novelty import Blend, Novelty, Situation
from .profile import Profile


@dataclass(frozen=True)
class FitResult:
    """A fitted model. Its size is bounded, however many the rows; what does not apply is None."""

    layer: HiddenLayer
    coef: np.ndarray
    C1: float
    n_passes: int
    classes: np.ndarray | None = None
    history: list[dict[str, float]] | None = None
    equations: NormalEquations | None = None
    intercept: np.ndarray | None = None
    loss: Loss | None = None
    calibration: Mapping[str, object] = field(default_factory=dict)
    more: Mapping[str, object] = field(default_factory=dict)
    profile: Profile | None = None

    def attributes(self) -> dict[str, object]:
        """The model as scikit-learn's users expect it, with the `more` that a feature adds."""
        layer, by_class = self.layer, self.classes is not None
        optional = {
            "feature_names_in_": layer.feature_names,
            "classes_": self.classes,
            "history_": self.history,
            "n_iter_": None if self.history is None else len(self.history),
            "intercept_": 0.0 if self.intercept is None and not by_class else self.intercept,
            "epsilon_": getattr(self.loss, "epsilon", None),
            "huber_threshold_": getattr(self.loss, "threshold", None),
            "profile_": self.profile,
            "gram_": self.equations and self.equations.gram,
            "cross_": self.equations and self.equations.cross,
        }
        return {
            "hidden_layer_": layer,
            "hidden_": layer.kind,
            "scaling_": layer.scaling.method,
            "n_features_in_": layer.n_features_in_,
            "coef_": self.coef,
            "C1_": self.C1,
            "n_passes_": self.n_passes,
            **{name: value for name, value in optional.items() if value is not None},
            **self.calibration,
            **self.more,
        }


_SCORES_AT_ONCE = 2**23


PartScorer: TypeAlias = Callable[[Matrix], np.ndarray]
"""Gives a score for each row and each class or output."""


@dataclass(frozen=True)
class Scorer:
    """A score for each class or output: that of the planes, or their `blend` with some `others`.

    `offsets` are added to the planes' scores, and `class_offsets` to the result. With `nearest`,
    scores fall with the distance from a plane, on either side of it.
    """

    layer: HiddenLayer
    planes: np.ndarray
    offsets: np.ndarray | float = 0.0
    nearest: bool = False
    others: tuple[PartScorer, ...] = ()
    blend: Blend | None = None
    novelty: Novelty | None = None
    class_offsets: np.ndarray | float = 0.0

    @classmethod
    def of(cls, layer: HiddenLayer, coef: np.ndarray, decision: str) -> Scorer:
        """For a classifier's planes, under one of its rules."""
        planes = class_scores(plane_scales(coef, decision) * coef.T).T
        return cls(layer, planes, nearest=decision == "nearest")

    def scores(self, X: Matrix, situation: Situation | None = None) -> np.ndarray:
        parts = [self.layer.product(X, self.planes) + self.offsets, *(p(X) for p in self.others)]
        if self.blend is None:
            scores = np.sum(parts, axis=0)
        elif self.novelty is None or self.blend.is_fixed:
            scores = self.blend(parts, None)
        else:
            scores = self.blend(parts, situation or self.novelty(X, self.blend.is_uniform))
        return -abs(scores) if self.nearest else scores + self.class_offsets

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
        return sum(part.__sizeof__() for part in (self.layer, self.novelty, *self.others))


def class_scores(margins: np.ndarray) -> np.ndarray:
    """A score for each class, also where two classes share a single plane."""
    return np.hstack([-margins, margins]) / 2 if margins.shape[1] == 1 else margins


def plane_scales(coef: np.ndarray, decision: str) -> np.ndarray:
    """What a decision rule multiplies each plane's margins by."""
    if decision == "raw":
        return np.ones(len(coef))
    lengths = np.linalg.norm(coef, axis=1)
    return 1 / np.where(lengths > 0, lengths, 1)


@dataclass(frozen=True)
class Predictor:
    """A regressor's scores, no lower than `floor`. `width` is None where y was a vector."""

    scorer: Scorer
    width: int | None
    floor: np.ndarray | float = -np.inf

    def __call__(self, X: Matrix) -> np.ndarray:
        outputs = np.maximum(self.scorer.scores(X), self.floor)
        return outputs[:, 0] if self.width is None else outputs

    def quantiles(self, intervals: Intervals, ratios: np.ndarray, X: Matrix) -> np.ndarray:
        """The first output's quantiles at these `ratios`, then the second's, and so on."""
        situation = self.scorer.novelty(X) if self.scorer.novelty else None
        outputs, layer = self.scorer.scores(X, situation), self.scorer.layer
        errors = intervals.errors(layer, X, outputs, ratios)
        if situation and intervals.widening is not None:
            # About the middle of the usual interval, which skew moves away from the prediction.
            middle = intervals.usual(layer, X, outputs).mean(axis=2, keepdims=True)
            widening = situation.shares @ intervals.widening * situation.caution[:, None]
            errors = middle + (errors - middle) * widening[:, :, None]
        least = np.where(np.isfinite(self.floor), 0, -np.inf)[..., None]
        return np.maximum(outputs[:, :, None] + errors, least).reshape(len(outputs), ratios.size)

    def __sizeof__(self) -> int:
        return self.scorer.__sizeof__()


def mean_planes(margins: np.ndarray) -> np.ndarray:
    """From columns for each output's lower and upper plane, to their mean."""
    return (margins[:, 0::2] + margins[:, 1::2]) / 2
