"""What comes out of a fit, and the functions of rows that travel to the workers to predict."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np
from scipy.special import softmax

from .._core.block import spans
from .._core.codec import stored
from .._layers.hidden import HiddenLayer
from .._solvers.losses import Loss
from .._solvers.ridge import NormalEquations
from .._types import Matrix
from .intervals import Intervals


@stored("calibration")
@dataclass(frozen=True)
class Calibration:
    """Probabilities are softmax(factor·(scores + offsets)). Both are given by decision rule."""

    factors: dict[str, float]
    offsets: dict[str, np.ndarray] | None = None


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
    calibration: Calibration | Intervals | None = None
    more: Mapping[str, object] = field(default_factory=dict)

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
            "calibration_": getattr(self.calibration, "factors", None),
            "class_offsets_": getattr(self.calibration, "offsets", None),
            "intervals_": None if by_class else self.calibration,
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
            **self.more,
        }


_SCORES_AT_ONCE = 2**23


@dataclass(frozen=True)
class Scorer:
    """With `nearest`, scores fall with the distance from a plane, on either side of it."""

    layer: HiddenLayer
    planes: np.ndarray
    nearest: bool = False
    offsets: np.ndarray | float = 0.0
    corrector: Callable[[Matrix], np.ndarray] | None = None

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


@dataclass(frozen=True)
class Predictor:
    """`coef` and `intercept` are shaped as the model's, and so are the results."""

    layer: HiddenLayer
    coef: np.ndarray
    intercept: np.ndarray | float
    corrector: Callable[[Matrix], np.ndarray] | None = None

    @property
    def width(self) -> int | None:
        """The number of outputs, or None where y was a vector."""
        return None if self.coef.ndim == 1 else len(self.coef)

    def __call__(self, X: Matrix) -> np.ndarray:
        outputs = self._completed(X, self.layer.product(X, np.atleast_2d(self.coef)))
        return outputs[:, 0] if self.width is None else outputs

    def bounds(self, intervals: Intervals, quantiles: np.ndarray, X: Matrix) -> np.ndarray:
        """The first output's lower and upper bound, then the second's, and so on."""
        planes = np.vstack([self.coef, intervals.coef[:, :-1]])
        outputs, logs = np.hsplit(self.layer.product(X, planes), 2)
        outputs = self._completed(X, outputs)
        half = quantiles * intervals.spread(outputs, logs)
        return np.stack([outputs - half, outputs + half], axis=2).reshape(len(half), len(planes))

    def _completed(self, X: Matrix, products: np.ndarray) -> np.ndarray:
        corrections = mean_planes(self.corrector(X)) if self.corrector else 0.0
        return products + self.intercept + corrections

    def __sizeof__(self) -> int:
        return self.layer.__sizeof__() + self.corrector.__sizeof__()


def mean_planes(margins: np.ndarray) -> np.ndarray:
    """From columns for each output's lower and upper plane, to their mean."""
    return (margins[:, 0::2] + margins[:, 1::2]) / 2
