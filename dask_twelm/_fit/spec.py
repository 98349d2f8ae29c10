"""What goes into a fit. Fields that share a name with an estimator's parameter mean the same."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

import numpy as np
from numpy.typing import DTypeLike
from sklearn.frozen import FrozenEstimator

from .._core.block import Block
from .._layers.activations import Activation
from .._layers.hidden import HiddenLayer
from .._layers.registry import Hidden, own_layer
from .._tables.learning import EncodingSpec
from .._types import CategoricalFeatures, Column, Input, Place, Seed, TextFeatures
from .plan import Method, TwinPlanes
from .targets import Classification, Regression

Weight: TypeAlias = float | Literal["auto"]
"""The weight of a term of the objective, or the wish to have it chosen."""


@dataclass(frozen=True)
class TrainingSet:
    """The arguments of an estimator's `fit`, as the user gave them.

    `select` narrows each block to the rows that are fitted, for a fit to some folds. `roles`
    gives each row's role in each split of a search, from y and the groups.
    """

    X: Input
    y: Input
    sample_weight: Input = None
    groups: Input = None
    X_unlabeled: Input = None
    select: Callable[[Block], Block] | None = None
    roles: Callable[[Column, Column | None], np.ndarray | None] | None = None


@dataclass(frozen=True)
class WarmStart:
    """What is kept of an earlier fit. Its layer is narrower than `n_hidden` if rows ran out."""

    layer: HiddenLayer
    C1: float
    classes: np.ndarray | None
    coef: np.ndarray
    intercept: np.ndarray | float = 0.0
    C3: float = 0.0
    has_spread: bool = False
    n_hidden: int | None = None


@dataclass(frozen=True)
class FitSpec:
    """Everything about a fit but its data.

    `task` says what y means, and `method` what is minimised and how. `estimator` is a name for
    messages. It and the `parameters` are also how a checkpoint recognises its own fit.
    With `may_narrow`, a learned layer has fewer than `n_hidden` units if the labels are noisy.
    Without `mean_targets`, the encoding reads no label. With `unit_length`, only the direction of
    a row matters.
    """

    estimator: str
    parameters: Mapping[str, object] = field(repr=False)
    task: Classification | Regression
    method: Method | TwinPlanes
    n_hidden: int
    hidden: Hidden
    activation: Activation
    scaling: str | None
    C1: Weight
    dtype: DTypeLike
    missing: str
    random_state: Seed
    verbose: bool | int
    time_column: str | int | None = None
    categorical_features: CategoricalFeatures = "from_dtype"
    checkpoint: Place | None = None
    min_support: int = 1
    text_features: TextFeatures = ()
    mean_targets: bool = True
    may_narrow: bool = False
    for_trees: bool = False
    unit_length: bool = False
    warm: WarmStart | None = None

    @property
    def given_layer(self) -> HiddenLayer | None:
        """The layer of the last fit for a warm start, or another model's given as `hidden`."""
        return self.warm.layer if self.warm else own_layer(self.hidden)

    @property
    def given_C1(self) -> float | None:
        """None where it is yet to be chosen."""
        if self.C1 == "auto":
            return self.warm.C1 if self.warm else None
        return float(self.C1)

    @property
    def encoding(self) -> EncodingSpec:
        """A foreign transformer may count on the columns it is given, so none is added unasked."""
        frozen = isinstance(self.hidden, FrozenEstimator) and self.given_layer is None
        targets: Literal["classes", "values"] = "classes" if self.task.has_classes else "values"
        return EncodingSpec(
            self.categorical_features,
            "mean" if frozen and self.missing == "auto" else self.missing,
            automatic=not frozen,
            targets=targets if self.mean_targets else None,
            min_support=self.min_support,
            text_features=self.text_features,
            for_trees=self.for_trees,
            time_column=self.time_column,
        )

    @property
    def may_widen(self) -> bool:
        """Whether H may go from float32 to float64 when rounding stops the solver."""
        return isinstance(self.dtype, str) and self.dtype == "auto"
