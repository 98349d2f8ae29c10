"""What y means: classes or numbers. A task reads y, and makes the planes' targets of it."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, ClassVar, Literal, TypeAlias

import numpy as np

from .._data.block import Block
from .._data.containers import as_targets, as_vector
from .._data.labels import UNLABELED, encode
from .._data.moments import Moments
from .._data.sample import distinct, learning_share, standing_for
from .._passes.rows import Rows
from .._solvers.solve import Labeled
from .._tuning import choice
from .._types import Column, Input, Label
from .._warnings import warn
from .unlabeled import Absent

if TYPE_CHECKING:
    from .surveyed import Surveyed

ClassWeight: TypeAlias = Mapping[Label, float] | Literal["balanced"] | None

# In the choice of a layer, a rare class counts as if it were at least this share of a mean one.
_LEAST_SAY = 0.1
# In standard deviations of an output.
_FAR_FROM_ZERO = 30


@dataclass(frozen=True)
class Targets:
    """The labelled rows. Their y holds positions in `classes`, or else a column for each output.

    With `flat`, the user's y was a vector of numbers.
    """

    labeled: Labeled
    classes: np.ndarray | None = None
    flat: bool = False

    @property
    def count(self) -> int:
        """The number of classes or outputs."""
        return self.labeled.sample.y.shape[1] if self.classes is None else len(self.classes)

    def shaped(self, coef: np.ndarray) -> np.ndarray:
        return coef[0] if self.flat else coef

    def trial(self) -> tuple[Block, np.ndarray, choice.Judge]:
        """Rows to try layers on, a ridge regression's targets for them, and a judge of its fit."""
        if self.classes is None:
            rows = self.labeled.sample.take(slice(choice.SAMPLE_ROWS))
            return rows, rows.y, choice.unexplained(rows)
        rows = self.labeled.representative(choice.SAMPLE_ROWS)
        totals = np.bincount(rows.y, rows.weight, self.count)
        # Or the choice would be made for the common classes alone.
        rows = standing_for(rows, totals.clip(_LEAST_SAY * totals.mean()))
        return rows, *choice.class_targets(rows, self.count)

    def judge(self, rows: Block, counted: np.ndarray) -> choice.Judge:
        """Like the judge of a `trial`, for the `counted` ones among its rows."""
        some = rows.take(counted)
        by_class = self.classes is not None
        judge = choice.class_targets(some, self.count)[1] if by_class else choice.unexplained(some)
        return lambda scores: judge(scores[counted])


@dataclass(frozen=True)
class Classification:
    class_weight: ClassWeight = None
    has_classes: ClassVar[bool] = True

    def read(self, y: Input) -> Column:
        return as_vector(y, "y")

    def checked(self, rows: Rows) -> Rows:
        return rows

    def targets(self, data: Surveyed) -> Targets:
        unlabeled = [*data.markers, Absent.LABEL]
        found = {label: n for label, n in data.survey.labels.items() if label not in unlabeled}
        classes = _classes(found, data.rows.source.arrays["y"].dtype)
        counts, totals = np.array([found[label] for label in classes.tolist()]).T
        if len(classes) > max(20, counts.sum() / 2):
            warn(
                "The number of unique classes is greater than 50% of the number of samples. "
                "Is y an id column, or a regression target?"
            )
        weights = self.weights(classes, totals)
        to_codes = partial(with_codes, classes, weights)
        sample, n_rows = to_codes(data.survey.sample), int(counts[weights > 0].sum())
        complete, sample = len(sample) == n_rows, _distinct(sample, data.seed)
        labeled = Labeled(data.rows.map(to_codes), n_rows, totals * weights, sample, complete)
        return Targets(labeled, classes)

    def weights(self, classes: np.ndarray, totals: np.ndarray) -> np.ndarray:
        """What the weights of each class's rows are multiplied by."""
        if self.class_weight == "balanced":
            return totals.sum() / (len(classes) * totals)
        given, labels = self.class_weight or {}, classes.tolist()
        # As in scikit-learn, a class that this fold lacks is no mistake if all others are named.
        if (unknown := set(given) - set(labels)) and set(labels) - set(given):
            raise ValueError(f"class_weight names {unknown}, but the classes are {labels}.")
        weights = np.array([given.get(label, 1.0) for label in labels], float)
        if not (np.isfinite(weights) & (weights >= 0)).all() or np.count_nonzero(weights) < 2:
            raise ValueError(
                "class_weight must be finite, not negative, and positive for two classes."
            )
        return weights


@dataclass(frozen=True)
class Regression:
    """With `allows_nan`, NaN in y marks an unlabelled row, and is no error."""

    allows_nan: bool = False
    has_classes: ClassVar[bool] = False

    def read(self, y: Input) -> Column:
        return as_targets(y)

    def checked(self, rows: Rows) -> Rows:
        return rows.map(partial(_with_float_columns, self.allows_nan))

    def targets(self, data: Surveyed) -> Targets:
        found, sample = data.survey, _distinct(data.survey.sample, data.seed)
        _warn_of_offsets(sample.take(slice(choice.SAMPLE_ROWS)))
        complete, total = len(found.sample) == found.n_rows, np.array([found.moments.total])
        labeled = Labeled(data.rows, found.n_rows, total, sample, complete)
        return Targets(labeled, flat=data.rows.source.arrays["y"].ndim == 1)


Task: TypeAlias = Classification | Regression


def with_codes(classes: np.ndarray, class_weights: np.ndarray, block: Block) -> Block:
    """The rows of these classes, with their class's position as y and its weight in theirs."""
    y = encode(block.y, {label: k for k, label in enumerate(classes.tolist())})
    weight = np.where(y == UNLABELED, 0.0, block.weight * class_weights[y])
    return replace(block, y=y, weight=weight).take(weight > 0)


def unread(labeled: Labeled) -> Labeled:
    """The same rows, with the part of their sample whose labels no layer may read."""
    rest = labeled.sample.take(~learning_share(labeled.sample))
    return replace(labeled, sample=rest, complete=False) if len(rest) else labeled


def require_outputs(rows: Rows, expected: int) -> None:
    y = rows.source.arrays["y"]
    if (found := 1 if y.ndim == 1 else y.shape[1]) != expected:
        raise ValueError(f"y has {found} outputs, but the model was fitted to {expected}.")


def _distinct(sample: Block, seed: int) -> Block:
    if sample.groups is not None and len(set(sample.groups.tolist())) < 2:
        raise ValueError("groups has a single value, so no group can be held out. Omit it.")
    return distinct(sample, seed)


def _classes(labels: Collection[Label], dtype: np.dtype) -> np.ndarray:
    if None in labels:
        raise ValueError(
            "y contains NaN or None. Drop those rows, or use LapLRTELMClassifier, which learns "
            "from unlabelled rows."
        )
    if any(isinstance(label, float) and not label.is_integer() for label in labels):
        raise ValueError(
            "Unknown label type: continuous. y contains fractions or infinity; pass class labels."
        )
    if len(labels) < 2:
        raise ValueError(
            f"y has {'only one class' if labels else 'no class'} among the rows that count. "
            "A classifier needs labelled rows of at least two classes."
        )
    try:
        ordered = sorted(labels)  # type: ignore[type-var]
    except TypeError:
        raise ValueError(
            "Unknown label type: y mixes types, such as strings and numbers. Convert it to one."
        ) from None
    if dtype.kind in "OT" and not isinstance(ordered[0], str):
        return np.array(ordered)
    return np.array(ordered, object if dtype.kind in "OT" else dtype.newbyteorder("="))


def _with_float_columns(allows_nan: bool, block: Block) -> Block:
    try:
        y = block.y.astype(float)
    except (TypeError, ValueError):
        raise ValueError("y must hold numbers. For labels, use ELMClassifier.") from None
    y = y if y.ndim == 2 else y[:, None]
    if not (finite := (~np.isinf(y) if allows_nan else np.isfinite(y)).all(axis=1)).all():
        raise ValueError(
            f"y contains NaN or infinity at row {block.index[finite.argmin()]}. "
            "Drop that row, or give it a sample_weight of zero."
        )
    return replace(block, y=y)


def _warn_of_offsets(sample: Block) -> None:
    moments = Moments.of(sample.y, sample.weight)
    spread = np.sqrt(moments.variance)
    if ((abs(moments.mean) > _FAR_FROM_ZERO * spread) & (spread > 0)).any():
        warn(
            "y lies far from zero beside its spread, and an ELM has no intercept, so the fit may "
            "be poor. Subtract the mean of y, and add it to the predictions."
        )
