"""What goes into a fit. Fields that share a name with an estimator's parameter mean the same."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, TypeAlias

import numpy as np
from numpy.typing import DTypeLike
from sklearn.frozen import FrozenEstimator

from .._core.block import Block
from .._layers.activations import Activation
from .._layers.hidden import HiddenLayer
from .._layers.registry import Hidden, own_layer
from .._tables.learning import EncodingSpec
from .._types import CategoricalFeatures, Input, Label, Place, Seed

if TYPE_CHECKING:
    from .._graph.neighbors import NeighborGraph
    from .._search.search import SearchSpec
    from .._types import Matrix
    from .methods import Method
    from .regression import Regression
    from .tasks import Classification

Weight: TypeAlias = float | Literal["auto"]
"""The weight of a term of the objective, or the wish to have it chosen."""

GivenGraph: TypeAlias = "NeighborGraph | Matrix | None"


@dataclass(frozen=True)
class TrainingSet:
    """The arguments of an estimator's `fit`, as the user gave them.

    `select` narrows each block to the rows that are fitted, for a fit to some folds.
    """

    X: Input
    y: Input
    sample_weight: Input = None
    groups: Input = None
    X_unlabeled: Input = None
    graph: GivenGraph = None
    select: Callable[[Block], Block] | None = None


@dataclass(frozen=True)
class GraphSpec:
    """Which rows are unlabelled, and the graph through which they count."""

    C3: Weight
    n_neighbors: int
    metric: str
    edge_weights: str
    laplacian: str
    unlabeled: Label
    max_unlabeled: int | None
    max_cell_rows: int | None
    spread_labels: bool | Literal["auto"] = False


@dataclass(frozen=True)
class CellSpec:
    """The cells in which the planes are corrected."""

    cell_rows: int | Literal["auto"]
    n_partitions: int | Literal["auto"]
    max_model_size: int | str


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
    """

    estimator: str
    parameters: Mapping[str, object] = field(repr=False)
    task: Classification | Regression
    method: Method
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
    graph: GraphSpec | None = None
    search: SearchSpec | None = None
    cells: CellSpec | None = None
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
            automatic=self.scaling == "auto" and isinstance(self.hidden, str),
            # The labels of a graph's rows are few, and a search holds each of them out.
            targets=None if self.graph or self.search else targets,
        )

    @property
    def unit_length(self) -> bool:
        """Whether only the direction of a row matters."""
        return self.graph is not None and self.graph.metric == "cosine"

    @property
    def may_widen(self) -> bool:
        """Whether H may go from float32 to float64 when rounding stops the solver."""
        return isinstance(self.dtype, str) and self.dtype == "auto"
