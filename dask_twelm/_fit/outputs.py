"""From planes to numbers. A `Predictor` is what travels to the workers to predict."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from .._layers.hidden import HiddenLayer
from .._local.corrector import Corrector
from .._types import Matrix
from .intervals import Intervals


@dataclass(frozen=True)
class Predictor:
    """`coef` and `intercept` are shaped as the model's, and so are the results."""

    layer: HiddenLayer
    coef: np.ndarray
    intercept: np.ndarray | float
    corrector: Corrector | None = None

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
