"""The labelled rows that a layer learns from, in a form that the learners can rely on."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from .._core.block import Block
from .._core.hashing import mix, row_hashes, value_hashes
from .._core.labels import factorize
from .._types import Matrix
from .scaling import Scaling

_MOST_COLUMNS, _MOST_TARGETS, _MOST_VALUES = 1_024, 16, 2**23
# Inputs keep this many bits of their spread. The moments that scaled them differ in their last bits
# from one chunking to another, and a few hundred steps of Adam would magnify that.
_BITS = 14
# Numeric targets are clipped this many robust standard deviations from their median.
_WILD = 4.0


@dataclass(frozen=True)
class Examples:
    """Distinct, scaled rows in random order, in float32.

    `targets` are a few centred columns, `weight` has a mean of one, and `groups` are integers.
    """

    z: np.ndarray
    targets: np.ndarray
    weight: np.ndarray
    groups: np.ndarray | None

    def __len__(self) -> int:
        return len(self.z)


def examples(rows: Block, scaling: Scaling, seed: int) -> tuple[np.ndarray, Examples]:
    """The columns that are worth learning from, and the rows in those columns.

    The y of the rows holds class codes, or a column of numbers for each output.
    """
    weight = rounded(rows.weight / rows.weight.mean()).clip(2.0**-_BITS)
    targets = _class_targets(rows.y, seed) if rows.y.ndim == 1 else _number_targets(rows.y)
    targets = targets - np.average(targets, axis=0, weights=weight)
    columns = _screened(rows.X, scaling, weight[:, None] * targets)
    kept = slice(_MOST_VALUES // len(columns))
    z = rounded(scaled_columns(scaling, rows.X[kept], columns))
    if (varies := np.ptp(z, axis=0) > 0).any():
        columns, z = columns[varies], z.compress(varies, axis=1)
    groups = None if rows.groups is None else rows.groups[kept]
    return columns, _merged(z, targets[kept], weight[kept], groups)


def scaled_columns(scaling: Scaling, X: Matrix, columns: np.ndarray) -> np.ndarray:
    """Some columns of z, dense and in float64; the others are never made dense."""
    if sparse.issparse(X):
        scaled, shift = scaling.split(X)
        return scaled[:, columns].toarray() - shift[columns]
    z = scaling(X)
    return z if len(columns) == z.shape[1] else z.take(columns, axis=1)


def rounded(values: np.ndarray) -> np.ndarray:
    """A float64 copy, with each column rounded to a power of two well below its spread."""
    values = np.array(values, float, order="C")
    spread = np.where(np.ptp(values, axis=0) > 0, values.std(axis=0), 1.0)
    step = 2.0 ** (np.floor(np.log2(spread) + 0.4789) - _BITS)
    values /= step
    # Off the middle, where the halves and quarters that real data is full of would fall.
    values += 0.4789
    np.floor(values, out=values)
    return np.multiply(values, step, out=values)


def _class_targets(codes: np.ndarray, seed: int) -> np.ndarray:
    """Indicators of the classes; many classes get random directions instead."""
    n_classes = codes.max() + 1
    if n_classes > _MOST_TARGETS:
        return np.random.default_rng(seed).choice([-0.25, 0.25], (n_classes, _MOST_TARGETS))[codes]
    return np.eye(n_classes)[codes, int(n_classes == 2) :]


def _number_targets(y: np.ndarray) -> np.ndarray:
    """The outputs without wild values, standardised; many give their principal components."""
    low, middle, high = np.quantile(y, [0.1, 0.5, 0.9], axis=0)
    reach = np.where(high > low, _WILD * (high - low) / 2.56, np.inf)
    y = rounded((y - middle).clip(-reach, reach))
    y = (y - y.mean(axis=0)) / np.where(y.std(axis=0) > 0, y.std(axis=0), 1)
    return y if y.shape[1] <= _MOST_TARGETS else y @ np.linalg.eigh(y.T @ y)[1][:, -_MOST_TARGETS:]


def _screened(X: Matrix, scaling: Scaling, weighted_targets: np.ndarray) -> np.ndarray:
    """The columns, in order; of too many, those that covary most with the targets."""
    if X.shape[1] <= _MOST_COLUMNS:
        return np.arange(X.shape[1])
    z = scaling.split(X)[0] if sparse.issparse(X) else scaling(X)
    strength = np.square(z.T @ weighted_targets).sum(axis=1).astype(np.float32)
    return np.sort(np.argsort(-strength, kind="stable")[:_MOST_COLUMNS])


def _merged(
    z: np.ndarray, targets: np.ndarray, weight: np.ndarray, groups: np.ndarray | None
) -> Examples:
    """Equal rows as one, with their mean target, so that none is predicted from its own copy."""
    hashes = row_hashes(z) if groups is None else mix(row_hashes(z)) + value_hashes(groups)
    _, first, copy_of = np.unique(hashes, return_index=True, return_inverse=True)
    total = np.bincount(copy_of, weight)
    means = np.column_stack([np.bincount(copy_of, weight * t) / total for t in targets.T])
    codes = None if groups is None else factorize(groups[first])[1]
    z, targets, weight = (a.astype(np.float32) for a in (z[first], means, total / total.mean()))
    return Examples(z, targets, weight, codes)
