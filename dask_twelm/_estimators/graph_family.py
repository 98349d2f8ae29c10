"""The baselines with a graph term. Each joins a loss to the semi-supervised fit."""

from __future__ import annotations

from typing import Any, ClassVar

from .._types import Place
from .graph_model import GRAPH_RULES
from .least_squares import LeastSquaresClassifier
from .manifold import ManifoldClassifier
from .planes import PlaneClassifier
from .settings import RULES, Rule
from .telm import HINGE_RULES, HingeClassifier


class SSELMClassifier(ManifoldClassifier, LeastSquaresClassifier):
    """Semi-supervised ELM: the objective of `ELMClassifier`, plus (C3/2)·βᵀHᵀLHβ.

    The graph, its parameters and its attributes are those of `LapLRTELMClassifier`.
    """

    def __init__(
        self,
        n_hidden: int = 1000,
        *,
        hidden: Any = "auto",
        activation: Any = "sigmoid",
        scaling: str | None = "auto",
        C1: float | str = "auto",
        C3: float | str = "auto",
        n_neighbors: int = 7,
        metric: str = "euclidean",
        edge_weights: str = "heat",
        laplacian: str = "unnormalized",
        unlabeled: Any = "auto",
        max_unlabeled: int | None = None,
        max_cell_rows: int | None = None,
        dtype: Any = "auto",
        class_weight: Any = None,
        random_state: Any = None,
        missing: str = "error",
        missing_label: Any = None,
        verbose: bool | int = False,
    ) -> None:
        self.n_hidden = n_hidden
        self.hidden = hidden
        self.activation = activation
        self.scaling = scaling
        self.C1 = C1
        self.C3 = C3
        self.n_neighbors = n_neighbors
        self.metric = metric
        self.edge_weights = edge_weights
        self.laplacian = laplacian
        self.unlabeled = unlabeled
        self.max_unlabeled = max_unlabeled
        self.max_cell_rows = max_cell_rows
        self.dtype = dtype
        self.class_weight = class_weight
        self.random_state = random_state
        self.missing = missing
        self.missing_label = missing_label
        self.verbose = verbose


class LapLELMClassifier(ManifoldClassifier, PlaneClassifier):
    """Laplacian LELM: the objective of `LELMClassifier`, plus (C3/2)·βᵀHᵀLHβ.

    The graph, its parameters and its attributes are those of `LapLRTELMClassifier`.
    """

    _twin: ClassVar[bool] = False

    def __init__(
        self,
        n_hidden: int = 1000,
        *,
        hidden: Any = "auto",
        activation: Any = "sigmoid",
        scaling: str | None = "auto",
        C1: float | str = "auto",
        C2: float = 1.0,
        C3: float | str = "auto",
        n_neighbors: int = 7,
        metric: str = "euclidean",
        edge_weights: str = "heat",
        laplacian: str = "unnormalized",
        unlabeled: Any = "auto",
        max_unlabeled: int | None = None,
        max_cell_rows: int | None = None,
        solver: str = "auto",
        accelerate: bool = True,
        tol: float = 1e-4,
        max_iter: int | None = None,
        dtype: Any = "auto",
        class_weight: Any = None,
        random_state: Any = None,
        missing: str = "error",
        missing_label: Any = None,
        warm_start: bool = False,
        checkpoint: Place | None = None,
        verbose: bool | int = False,
    ) -> None:
        self.n_hidden = n_hidden
        self.hidden = hidden
        self.activation = activation
        self.scaling = scaling
        self.C1 = C1
        self.C2 = C2
        self.C3 = C3
        self.n_neighbors = n_neighbors
        self.metric = metric
        self.edge_weights = edge_weights
        self.laplacian = laplacian
        self.unlabeled = unlabeled
        self.max_unlabeled = max_unlabeled
        self.max_cell_rows = max_cell_rows
        self.solver = solver
        self.accelerate = accelerate
        self.tol = tol
        self.max_iter = max_iter
        self.dtype = dtype
        self.class_weight = class_weight
        self.random_state = random_state
        self.missing = missing
        self.missing_label = missing_label
        self.warm_start = warm_start
        self.checkpoint = checkpoint
        self.verbose = verbose


class LapTELMClassifier(ManifoldClassifier, HingeClassifier):
    """Laplacian TELM: the objective of `TELMClassifier`, plus (C3/2)·βᵀHᵀLHβ.

    The graph, its parameters and its attributes are those of `LapLRTELMClassifier`.
    """

    _rules: ClassVar[dict[str, Rule]] = RULES | GRAPH_RULES | HINGE_RULES

    def __init__(
        self,
        n_hidden: int = 1000,
        *,
        hidden: Any = "auto",
        activation: Any = "sigmoid",
        scaling: str | None = "auto",
        C1: float | str = 1e-4,
        C2: float = 1.0,
        C3: float | str = "auto",
        n_neighbors: int = 7,
        metric: str = "euclidean",
        edge_weights: str = "heat",
        laplacian: str = "unnormalized",
        unlabeled: Any = "auto",
        max_unlabeled: int | None = None,
        max_cell_rows: int | None = None,
        solver: str = "auto",
        decision: str = "raw",
        tol: float = 1e-4,
        max_iter: int | None = None,
        dtype: Any = "auto",
        class_weight: Any = None,
        random_state: Any = None,
        missing: str = "error",
        missing_label: Any = None,
        verbose: bool | int = False,
    ) -> None:
        self.n_hidden = n_hidden
        self.hidden = hidden
        self.activation = activation
        self.scaling = scaling
        self.C1 = C1
        self.C2 = C2
        self.C3 = C3
        self.n_neighbors = n_neighbors
        self.metric = metric
        self.edge_weights = edge_weights
        self.laplacian = laplacian
        self.unlabeled = unlabeled
        self.max_unlabeled = max_unlabeled
        self.max_cell_rows = max_cell_rows
        self.solver = solver
        self.decision = decision
        self.tol = tol
        self.max_iter = max_iter
        self.dtype = dtype
        self.class_weight = class_weight
        self.random_state = random_state
        self.missing = missing
        self.missing_label = missing_label
        self.verbose = verbose
