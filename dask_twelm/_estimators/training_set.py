"""The training data of one fit, after the pass that surveys it."""

from __future__ import annotations

import warnings
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from .._data.block import Block
from .._data.labels import UNLABELED, encode
from .._data.sample import distinct
from .._passes.rows import Rows
from .._passes.survey import Survey
from .._solvers.solve import Labeled
from .checkpoint import Checkpoint


@dataclass(frozen=True)
class TrainingSet:
    """`rows` are cleaned, and still have the user's labels."""

    rows: Rows
    survey: Survey
    seed: int
    checkpoint: Checkpoint
    feature_names: np.ndarray | None

    def label_free_sample(self) -> Block:
        """Distinct rows, drawn and ordered without a look at labels or groups."""
        sample = self.survey.sampler.uniform(self.survey.sample)
        # Nearly all rows may have been dropped; any that are left beat none.
        sample = sample if len(sample) >= min(len(self.survey.sample), 100) else self.survey.sample
        return distinct(replace(sample, y=None, groups=None, folds=None), self.seed)

    def labeled(
        self, class_weight: Any, unlabeled: Collection[Any] = ()
    ) -> tuple[np.ndarray, Labeled]:
        """The classes, and the rows whose label is not among the `unlabeled` markers."""
        found = {label: n for label, n in self.survey.labels.items() if label not in unlabeled}
        classes = _classes(list(found), self.rows.source.arrays["y"].dtype)
        counts, totals = np.array([found[label] for label in classes.tolist()]).T
        if len(classes) > max(20, counts.sum() / 2):
            warnings.warn(
                "The number of unique classes is greater than 50% of the number of samples. "
                "Is y an id column, or a regression target?",
                stacklevel=2,
            )
        weights = weigh_classes(class_weight, classes, totals)
        codes = {label: k for k, label in enumerate(classes.tolist())}
        to_codes = partial(_labeled_rows, codes, weights)
        sample, n_rows = to_codes(self.survey.sample), int(counts[weights > 0].sum())
        complete, sample = len(sample) == n_rows, distinct(sample, self.seed)
        require_several_groups(sample)
        return classes, Labeled(self.rows.map(to_codes), n_rows, totals * weights, sample, complete)


def require_several_groups(sample: Block) -> None:
    if sample.groups is not None and len(set(sample.groups.tolist())) < 2:
        raise ValueError("groups has a single value, so no group can be held out. Omit it.")


def _labeled_rows(codes: dict[Any, int], class_weights: np.ndarray, block: Block) -> Block:
    y = encode(block.y, codes)
    weight = np.where(y == UNLABELED, 0.0, block.weight * class_weights[y])
    return replace(block, y=y, weight=weight).take(weight > 0)


def _classes(labels: list[Any], dtype: np.dtype) -> np.ndarray:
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
        labels = sorted(labels)
    except TypeError:
        raise ValueError(
            "Unknown label type: y mixes types, such as strings and numbers. Convert it to one."
        ) from None
    if dtype.kind in "OT" and not isinstance(labels[0], str):
        return np.array(labels)
    return np.array(labels, object if dtype.kind in "OT" else dtype.newbyteorder("="))


def weigh_classes(class_weight: Any, classes: np.ndarray, totals: np.ndarray) -> np.ndarray:
    if class_weight == "balanced":
        return totals.sum() / (len(classes) * totals)
    given, labels = class_weight or {}, classes.tolist()
    # As in scikit-learn, a class that this fold lacks is no mistake if all others are named.
    if (unknown := set(given) - set(labels)) and set(labels) - set(given):
        raise ValueError(f"class_weight names {unknown}, but the classes are {labels}.")
    weights = np.array([given.get(label, 1.0) for label in labels], float)
    if not (np.isfinite(weights) & (weights >= 0)).all() or np.count_nonzero(weights) < 2:
        raise ValueError("class_weight must be finite, not negative, and positive for two classes.")
    return weights
