"""A map of the scaled rows to points, under which near rows have like targets.

Its inputs are the columns, and an indicator for each value of a column that has only a few. They
are multiplied by A = diag(eˢ)·B·(I + E), where B is the identity, or for many inputs their leading
principal directions. Adam learns s and E, on the held-out error of kernel fits to small cells of
near rows, whose gradient has a closed form.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
from numpy.typing import DTypeLike
from scipy.linalg import blas, lapack
from sklearn.utils.extmath import randomized_svd

from .._core.block import spans
from .._core.codec import require_indices, stored
from .._core.spatial import Tree
from .._types import Matrix
from .activations import activate
from .examples import Examples, scaled_columns
from .laplace import distances, typical_distance
from .scaling import Scaling

_MOST_DIRECTIONS, _ROWS_FOR_DIRECTIONS = 128, 2_000
# A column with so few values may be a code, whose order means nothing.
_MOST_LEVELS = 16
_MOST_INPUTS_WITH_LEVELS = 256
# Dask's workers hand larger arrays straight back when freed, so each tile would cost page faults.
_TILE_ROWS = 256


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


@stored("space")
@dataclass(frozen=True, eq=False)
class Space:
    """The `metric` of these `columns` of the scaled rows."""

    scaling: Scaling
    columns: np.ndarray
    metric: Metric

    def check(self) -> None:
        require_indices(self.columns, len(self.scaling.scale))

    @property
    def width(self) -> int:
        return len(self.metric.origin)

    @property
    def nbytes(self) -> int:
        parts = (self, self.scaling, self.metric)
        return sum(getattr(value, "nbytes", 0) for part in parts for value in vars(part).values())

    def points(self, X: Matrix) -> np.ndarray:
        """In float32, but rounded only at the end, so that a row's place in a block has no say."""
        points = np.empty((X.shape[0], self.width), np.float32)
        for span in spans(len(points), _TILE_ROWS):
            points[span] = self.metric(scaled_columns(self.scaling, X[span], self.columns), float)
        return points


def learn_metric(rows: Examples, seed: int) -> Metric:
    """The metric in which the targets are best predicted.

    Where there are groups, a row is predicted from the rows of other groups only.
    """
    columns, bounds = _levels(rows.z)
    inputs = _inputs(rows.z, columns, bounds)
    center = inputs.mean(axis=0, dtype=float).astype(np.float32)
    centered = replace(rows, z=inputs - center)
    some = centered.z[:_ROWS_FOR_DIRECTIONS]
    matrix, ridge = descend(centered, _start(some, seed), np.random.default_rng(seed))
    return Metric(columns, bounds, matrix, center @ matrix, ridge)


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


f32 = np.float32

_CELL_ROWS = 128
# The cells are cut anew, in the metric so far, for each round. Few rows get fewer steps.
_ROUNDS, _FEWEST_STEPS, _MOST_STEPS, _ROWS_A_STEP = 4, 25, 200, 32
_RATE, _MIXING_RATE = 0.05, 0.018
_FIRST_RIDGE, _NOISY = 0.05, 0.2
# Added whatever the weights, so that float32 can factor any cell's kernel.
_LEAST_RIDGE = 1e-3


class _Adam:
    """One array of parameters, which starts at zero."""

    def __init__(self, shape: tuple[int, ...], rate: float) -> None:
        self.value, self._mean, self._square = (np.zeros(shape, f32) for _ in range(3))
        self._rate, self._steps = rate, 0

    def step(self, gradient: np.ndarray | float, pace: float) -> None:
        self._steps += 1
        self._mean += 0.1 * (gradient - self._mean)
        self._square += 0.01 * (gradient * gradient - self._square)
        size = np.sqrt(self._square / (1 - 0.99**self._steps)) + 1e-8
        self.value -= pace * self._rate / (1 - 0.9**self._steps) * self._mean / size


def descend(
    rows: Examples, start: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, float]:
    """A = diag(eˢ)·start·(I + E) and the ridge, after some steps from s = 0 and E = 0."""
    n_columns, width = start.shape
    scales, log_ridge = _Adam((n_columns, 1), _RATE), _Adam((), _RATE)
    mixing = _Adam((width, width), _MIXING_RATE / width**0.5)

    def current() -> tuple[np.ndarray, np.ndarray, float]:
        scaled = np.exp(scales.value) * start
        ridge = _FIRST_RIDGE * float(np.exp(log_ridge.value))
        return scaled, scaled + scaled @ mixing.value, ridge

    a_round = int(np.clip(len(rows) // _ROWS_A_STEP, _FEWEST_STEPS, _MOST_STEPS))
    for first in range(0, _ROUNDS * a_round, a_round):
        if current()[2] > _NOISY and first < (_ROUNDS - 1) * a_round:
            continue  # Noise hides the finer points, so only the last, slow round is of use.
        cells = _cells(rows.z[: a_round * _CELL_ROWS] @ current()[1], a_round, rng)
        for step, at in enumerate(cells, first):
            scaled, matrix, ridge = current()
            in_matrix, in_ridge = gradients(_cell(rows, at), matrix, ridge)
            pace = min(1.0, 2 * (1 - step / (_ROUNDS * a_round)))
            scales.step((in_matrix * matrix).sum(axis=1, keepdims=True), pace)
            mixing.step(scaled.T @ in_matrix, pace)
            log_ridge.step(in_ridge * ridge, pace)
    _, matrix, ridge = current()
    return matrix, ridge + _LEAST_RIDGE


def _cells(points: np.ndarray, count: int, rng: np.random.Generator) -> list[np.ndarray]:
    """So many cells of near rows, in random order."""
    cells = Tree.grow(points, _CELL_ROWS, int(rng.integers(2**31))).members(points)
    # A cell of equal points, which cannot be split, may be larger.
    return [cells[k][:_CELL_ROWS] for k in np.resize(rng.permutation(len(cells)), count)]


def _cell(rows: Examples, at: np.ndarray) -> Examples:
    """Some rows, about their own mean."""
    z, targets, weight = rows.z[at], rows.targets[at], rows.weight[at]
    groups, share = None if rows.groups is None else rows.groups[at], weight / weight.sum()
    return Examples(z - share @ z, targets - share @ targets, weight, groups)


def gradients(cell: Examples, matrix: np.ndarray, ridge: float) -> tuple[np.ndarray, float]:
    """Of half the weighted squared error of held-out predictions, in the matrix and in the ridge.

    With P the inverse of the kernel plus the ridge, the errors are D⁻¹·P·y, where D keeps the
    entries of P within each group, or its diagonal.
    """
    points, weight = cell.z @ matrix, cell.weight[:, None]
    apart = distances(points, points)
    kernel = -apart
    activate(kernel, "exp")
    P = _inverse(kernel + np.diag(ridge / cell.weight + _LEAST_RIDGE))
    dual = P @ cell.targets
    if cell.groups is None:
        diagonal = np.diag(P)[:, None]
        errors = dual / diagonal
        pull = weight * errors / diagonal
        root = P * np.sqrt((pull * errors).sum(axis=1))
        slope = root @ root.T
    else:
        together = cell.groups[:, None] == cell.groups
        inverse = _inverse(P * together)
        errors = inverse @ dual
        pull = inverse @ (weight * errors)
        slope = P @ (pull @ errors.T * together) @ P
    # With a single target, `@` would not go to BLAS.
    slope -= np.dot(P @ pull, dual.T)
    in_ridge = float(np.diag(slope) @ (1 / cell.weight))
    slope += slope.T
    slope *= kernel
    # The kernel has a cusp where points meet, and no slope.
    apart[apart < 1e-6] = np.inf
    slope /= apart
    return cell.z.T @ (slope @ points - slope.sum(axis=1)[:, None] * points), in_ridge


def _inverse(matrix: np.ndarray) -> np.ndarray:
    """Of a symmetric positive definite matrix, which it overwrites."""
    factor = lapack.spotrf(matrix.T, lower=True, overwrite_a=True)[0]
    # At this size, a solve takes half the time of LAPACK's triangular inverse.
    root = blas.strsm(1, factor, np.eye(len(factor), dtype=f32).T, 1, 1, overwrite_b=True)
    return root.T @ root
