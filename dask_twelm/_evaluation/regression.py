"""A regressor's metrics on the rows that have targets, from one pass."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from .._core.block import Block
from .._core.moments import Moments
from .._passes.rows import Rows
from .._types import Matrix

Predictor = Callable[[Matrix], np.ndarray]


@dataclass(frozen=True)
class Errors:
    """Each output's weighted sums of squared and of absolute errors, and the moments of y."""

    squared: np.ndarray
    absolute: np.ndarray
    y: Moments

    @classmethod
    def of(cls, rows: Rows, predict: Predictor) -> Errors:
        sums = rows.reduce("score", _sums, predict)
        if sums is None:
            raise ValueError("There is no row to score. Pass rows with targets and a weight.")
        return cls(*sums)

    def of_the_mean(self, rows: Rows) -> Errors:
        """The errors of the mean of y as every row's answer, from another pass."""
        return Errors.of(rows, partial(_constant, self.y.mean))

    def metrics(self) -> dict[str, float]:
        """Each is the mean over the outputs."""
        spread = self.y.variance * self.y.total
        # As in scikit-learn, a constant output scores 1 if it is met exactly, and otherwise 0.
        unexplained = np.divide(self.squared, spread, (self.squared > 0) * 1.0, where=spread > 0)
        return {
            "r2": float(1 - unexplained.mean()),
            "rmse": float(np.sqrt(self.squared / self.y.total).mean()),
            "mae": float(self.absolute.mean() / self.y.total),
        }


def _sums(block: Block, predict: Predictor) -> tuple[np.ndarray, np.ndarray, Moments] | None:
    block = block.take(~np.isnan(block.y).any(axis=1))
    if not len(block):
        return None
    errors = abs(predict(block.X).reshape(block.y.shape) - block.y)
    return block.weight @ errors**2, block.weight @ errors, Moments.of(block.y, block.weight)


def _constant(values: np.ndarray, X: Matrix) -> np.ndarray:
    return np.tile(values, (X.shape[0], 1))
