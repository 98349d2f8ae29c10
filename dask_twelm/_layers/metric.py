"""A map of the scaled rows to points, under which near rows have like targets.

Its inputs are the columns, and an indicator for each value of a column that has only a few. They
are multiplied by A = diag(eˢ)·B·(I + E), where B is the identity, or for many inputs their leading
principal directions. `metric_descent` learns s and E.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
from numpy.typing import DTypeLike
from sklearn.utils.extmath import randomized_svd

from .._io.codec import stored
from .examples import Examples
from .laplace import typical_distance
from .metric_descent import descend

_MOST_DIRECTIONS, _ROWS_FOR_DIRECTIONS = 128, 2_000
# A column with so few values may be a code, whose order means nothing.
_MOST_LEVELS = 16
_MOST_INPUTS_WITH_LEVELS = 256


@stored("metric")
@dataclass(frozen=True, eq=False)
class Metric:
    """Maps rows z to the points [z, indicators]·matrix − origin.

    Indicator k says whether the column `level_columns[k]` lies within `level_bounds[:, k]`. The
    `ridge` suits an exact kernel fit to rows of weight one.
    """

    level_columns: np.ndarray
    level_bounds: np.ndarray
    matrix: np.ndarray
    origin: np.ndarray
    ridge: float

    def __call__(self, z: np.ndarray, dtype: DTypeLike = np.float32) -> np.ndarray:
        inputs = _inputs(z.astype(dtype, copy=False), self.level_columns, self.level_bounds)
        return inputs @ self.matrix - self.origin


def learn_metric(rows: Examples, seed: int) -> tuple[Metric, np.ndarray]:
    """The metric in which the targets are best predicted, and each column's part in its distances.

    Where there are groups, a row is predicted from the rows of other groups only.
    """
    columns, bounds = _levels(rows.z)
    inputs = _inputs(rows.z, columns, bounds)
    center = inputs.mean(axis=0, dtype=float).astype(np.float32)
    centered = replace(rows, z=inputs - center)
    some = centered.z[:_ROWS_FOR_DIRECTIONS]
    matrix, ridge = descend(centered, _start(some, seed), np.random.default_rng(seed))
    parts = np.einsum("ij,ij->j", centered.z, centered.z) * np.square(matrix).sum(axis=1)
    relevance = np.bincount(np.concatenate([np.arange(rows.z.shape[1]), columns]), parts)
    return Metric(columns, bounds, matrix, center @ matrix, ridge), relevance


def _inputs(z: np.ndarray, columns: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    if not len(columns):
        return z
    values = z.take(columns, axis=1)
    return np.hstack([z, (bounds[0] < values) & (values <= bounds[1])])


def _levels(z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A column and its bounds for each indicator, while there is room; fewest values first."""
    room = _MOST_INPUTS_WITH_LEVELS - z.shape[1]
    found: list[tuple[int, float, float]] = []
    if room > 0:
        values = {j: np.unique(column) for j, column in enumerate(z.T)}
        for j in sorted(values, key=lambda j: len(values[j])):
            if 2 < len(values[j]) <= min(_MOST_LEVELS, room - len(found)):
                # Off the middle, where a value that the sample lacks is likely to fall.
                edges = [-np.inf, *(values[j][:-1] + 0.4789 * np.diff(values[j])), np.inf]
                found += [(j, low, high) for low, high in pairwise(edges)]
    table = np.array(found, np.float32).reshape(-1, 3).T
    return table[0].astype(np.intp), table[1:].copy()


def _start(z: np.ndarray, seed: int) -> np.ndarray:
    """B, in such a unit that two rows are typically half a unit apart."""
    basis = np.eye(z.shape[1], dtype=np.float32)
    if z.shape[1] > _MOST_DIRECTIONS:
        count = min(_MOST_DIRECTIONS, len(z))
        basis = randomized_svd(z, count, n_iter=2, random_state=seed)[2].T
    return basis / (2 * typical_distance(z @ basis))
