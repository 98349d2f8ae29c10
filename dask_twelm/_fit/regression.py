"""The task of the regressors: y holds numbers, in a column for each output."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from .._core.block import Block
from .._core.hashing import mix, row_hashes
from .._core.moments import Moments
from .._layers.scaling import weighted_quantiles
from .._passes.rows import Rows
from .._solvers.solve import Labeled
from .._tables.containers import as_targets
from .._types import Column, Input
from .._warnings import warn
from .tasks import Targets, distinct_sample

if TYPE_CHECKING:
    from .surveyed import Surveyed

# In standard deviations of an output.
_FAR_FROM_ZERO = 30
# In distances between an output's 10% and 90% quantiles.
_WILD = 2.5


@dataclass(frozen=True, kw_only=True)
class NumberTargets(Targets):
    """The rows' y is the user's less `center`, so that float32 loses no digits to an offset.

    `tame` is the sample without any wild targets, and `spread` is the outputs' standard deviation
    in it. With `flat`, the user's y was a vector.
    """

    center: np.ndarray
    spread: np.ndarray
    tame: Block
    flat: bool

    def for_choices(self) -> Targets:
        """Only tame rows, with all outputs in like units."""
        sample = replace(self.tame, y=self.tame.y / self.spread)
        return Targets(replace(self.labeled, sample=sample, complete=False))

    def planes_like(self, coef: np.ndarray, intercept: np.ndarray | float) -> np.ndarray:
        """Twin planes that both predict as a model with these coefficients does."""
        return np.column_stack([np.atleast_2d(coef), intercept - self.center]).repeat(2, axis=0)

    def coefficients(
        self, planes: np.ndarray, n_hidden: int
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """The mean of each output's planes, and its intercept if they have one."""
        mean = planes.reshape(self.count, -1, planes.shape[1]).mean(axis=1)
        at = 0 if self.flat else slice(None)
        intercept = (mean[:, -1] + self.center)[at] if mean.shape[1] > n_hidden else None
        return mean[at, :n_hidden], intercept


@dataclass(frozen=True)
class Regression:
    """A `robust` task keeps wild targets out of the automatic choices.

    With `allows_nan`, NaN in y marks an unlabelled row, and is no error.
    """

    has_intercept: bool = True
    robust: bool = False
    allows_nan: bool = False
    has_classes: ClassVar[bool] = False

    def read(self, y: Input) -> Column:
        return as_targets(y)

    def checked(self, rows: Rows) -> Rows:
        return rows.map(partial(_with_float_columns, self.allows_nan))

    def targets(self, data: Surveyed) -> NumberTargets:
        counted = [tally for label, tally in data.survey.labels.items() if label is not None]
        if not counted:
            raise ValueError("y is NaN in every row that counts. Label some rows.")
        (n_rows, total), sample = counted[0], _labeled_rows(data.survey.sample)
        complete, sample = len(sample) == n_rows, distinct_sample(sample, data.seed)
        sample = _shuffled(sample, data.seed)
        tame = _tame(sample) if self.robust else sample
        moments = Moments.of(tame.y, tame.weight)
        spread = np.sqrt(moments.variance)
        if (
            not self.has_intercept
            and ((abs(moments.mean) > _FAR_FROM_ZERO * spread) & (spread > 0)).any()
        ):
            warn(
                "y lies far from zero beside its spread, and the model has no intercept, so the "
                "fit may be poor. Pass fit_intercept=True."
            )
        center = moments.mean * self.has_intercept
        centered = partial(_centered, center)
        rows = data.rows.map(_labeled_rows).map(centered)
        return NumberTargets(
            Labeled(rows, n_rows, np.array([total]), centered(sample), complete),
            center=center,
            spread=np.where(spread > 0, spread, 1.0),
            tame=centered(tame),
            flat=data.rows.source.arrays["y"].ndim == 1,
        )


def _labeled_rows(block: Block) -> Block:
    absent = np.isnan(block.y)
    if (partly := absent.any(axis=1) != absent.all(axis=1)).any():
        raise ValueError(
            f"y is NaN in only some outputs of row {block.index[partly.argmax()]}. Make all of "
            "them NaN, or fit a model to each output."
        )
    return block.take(~absent[:, 0])


def n_outputs(rows: Rows) -> int:
    y = rows.source.arrays["y"]
    return 1 if y.ndim == 1 else y.shape[1]


def require_outputs(found: int, expected: int) -> None:
    if found != expected:
        raise ValueError(f"y has {found} outputs, but the model was fitted to {expected}.")


def _shuffled(sample: Block, seed: int) -> Block:
    """In a random order, so that the first rows stand for all. The units of y have no say in it."""
    keys = mix(row_hashes(sample.X), seed)
    order = np.lexsort([*sample.y.T, keys])
    keys = keys[order]
    # Rows with equal X must not stay together, so each one's rank among them changes its key.
    ranks = np.arange(len(keys)) - np.searchsorted(keys, keys)
    return sample.take(order[np.argsort(np.where(ranks, mix(keys + mix(ranks)), keys))])


def _tame(sample: Block) -> Block:
    low, median, high = weighted_quantiles(sample.y, sample.weight, (0.1, 0.5, 0.9))
    wild = (abs(sample.y - median) > _WILD * (high - low)) & (high > low)
    return sample if wild.any(axis=1).all() else sample.take(~wild.any(axis=1))


def _centered(center: np.ndarray, block: Block) -> Block:
    return replace(block, y=block.y - center)


def _with_float_columns(allows_nan: bool, block: Block) -> Block:
    try:
        y = block.y.astype(float)
    except (TypeError, ValueError):
        raise ValueError("y must hold numbers. For labels, use a classifier.") from None
    y = y if y.ndim == 2 else y[:, None]
    if not (valid := (~np.isinf(y) if allows_nan else np.isfinite(y)).all(axis=1)).all():
        raise ValueError(
            f"y contains NaN or infinity at row {block.index[valid.argmin()]}. "
            "Drop that row, or give it a sample_weight of zero."
        )
    return replace(block, y=y)
