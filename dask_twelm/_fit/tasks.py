"""A task reads y, and makes the planes' targets of it. This is the classifiers' task."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, ClassVar, Literal, TypeAlias

import numpy as np

from .._core.block import Block
from .._core.labels import UNLABELED, encode
from .._core.sample import distinct, learning_share, standing_for
from .._passes.rows import Rows
from .._semisupervised.unlabeled import Absent
from .._solvers.solve import Labeled
from .._tables.containers import as_vector
from .._types import Column, Input, Label
from .._warnings import warn
from . import choice

if TYPE_CHECKING:
    from .surveyed import Surveyed

ClassWeight: TypeAlias = Mapping[Label, float] | Literal["balanced"] | None

# In the choice of a layer, a rare class counts as if it were at least this share of a mean one.
_LEAST_SAY = 0.1
# More classes would leave a trial too few rows of each, so it takes a selection of them.
_MOST_TRIAL_CLASSES = 200


@dataclass(frozen=True)
class Targets:
    """The labelled rows. Their y holds positions in `classes`, or else a column for each output.

    Pseudo-labels must not judge a model, so targets that include some bring `reference` rows, on
    which probabilities are calibrated instead.
    """

    labeled: Labeled
    classes: np.ndarray | None = None
    reference: Block | None = field(default=None, kw_only=True)

    @property
    def count(self) -> int:
        """The number of classes or outputs."""
        return self.labeled.n_targets

    def for_choices(self) -> Targets:
        """The targets as the automatic choices should see them."""
        if self.classes is None or self.count <= _MOST_TRIAL_CLASSES:
            return self
        labeled = self.labeled
        # Evenly spaced in the order of their weight, from the heaviest.
        ranks = np.arange(_MOST_TRIAL_CLASSES) * self.count // _MOST_TRIAL_CLASSES
        chosen = np.sort(np.argsort(-labeled.class_totals, kind="stable")[ranks])
        to_codes = partial(with_codes, chosen, np.ones(len(chosen)))
        sample, totals = to_codes(labeled.sample), labeled.class_totals[chosen]
        fewer = Labeled(labeled.rows.map(to_codes), labeled.n_rows, totals, sample, False)
        return Targets(fewer, self.classes[chosen])

    def coefficients(
        self, planes: np.ndarray, n_hidden: int
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """The model's `coef_`, and its `intercept_` if it has one."""
        return planes, None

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
    has_intercept: ClassVar[bool] = False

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
        complete, sample = len(sample) == n_rows, distinct_sample(sample, data.seed)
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


def with_codes(classes: np.ndarray, class_weights: np.ndarray, block: Block) -> Block:
    """The rows of these classes, with their class's position as y and its weight in theirs."""
    y = encode(block.y, {label: k for k, label in enumerate(classes.tolist())})
    weight = np.where(y == UNLABELED, 0.0, block.weight * class_weights[y])
    return replace(block, y=y, weight=weight).take(weight > 0)


def unread(labeled: Labeled) -> Labeled:
    """The same rows, with the part of their sample whose labels no layer may read."""
    rest = labeled.sample.take(~learning_share(labeled.sample))
    return replace(labeled, sample=rest, complete=False) if len(rest) else labeled


def distinct_sample(sample: Block, seed: int) -> Block:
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
