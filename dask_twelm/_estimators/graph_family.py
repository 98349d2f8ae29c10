"""The baselines with a graph term."""

from __future__ import annotations

from numpy.typing import DTypeLike

from .._fit.methods import LeastSquares, PiecewiseQuadratic, PlainHinge
from .._fit.spec import FitSpec, Weight
from .._fit.tasks import ClassWeight
from .._layers.activations import Activation
from .._layers.registry import Hidden
from .._solvers.losses import SingleHinge
from .._types import CategoricalFeatures, Label, Place, Seed
from .classifier import GraphClassifier
from .settings import HINGE_RULES


class SSELMClassifier(GraphClassifier):
    """Semi-supervised ELM: the objective of `ELMClassifier`, plus (C3/2)·βᵀHᵀLHβ.

    The graph, its parameters and its attributes are those of `LapLRTELMClassifier`.

    Examples
    --------
    >>> from sklearn.datasets import make_moons
    >>> from dask_twelm import SSELMClassifier
    >>> X, y = make_moons(400, noise=0.07, random_state=0)
    >>> model = SSELMClassifier(80, random_state=0).fit(X[:12], y[:12], X_unlabeled=X[12:])
    >>> model.score(X[12:], y[12:]) > 0.95
    True
    """

    _has_probabilities = False

    def __init__(
        self,
        n_hidden: int = 1000,
        *,
        hidden: Hidden = "auto",
        activation: Activation = "sigmoid",
        scaling: str | None = "auto",
        C1: Weight = "auto",
        C3: Weight = "auto",
        n_neighbors: int = 7,
        metric: str = "euclidean",
        edge_weights: str = "heat",
        laplacian: str = "unnormalized",
        unlabeled: Label = "auto",
        max_unlabeled: int | None = None,
        max_cell_rows: int | None = None,
        dtype: DTypeLike = "auto",
        class_weight: ClassWeight = None,
        time_column: str | int | None = None,
        random_state: Seed = None,
        categorical_features: CategoricalFeatures = "from_dtype",
        missing: str = "auto",
        missing_label: Label = None,
        verbose: bool | int = False,
    ) -> None:
        self._store(locals())

    def _spec(self) -> FitSpec:
        return self._make_spec(method=LeastSquares())


class LapLELMClassifier(GraphClassifier):
    """Laplacian LELM: the objective of `LELMClassifier`, plus (C3/2)·βᵀHᵀLHβ.

    The graph, its parameters and its attributes are those of `LapLRTELMClassifier`.

    Examples
    --------
    >>> from sklearn.datasets import make_moons
    >>> from dask_twelm import LapLELMClassifier
    >>> X, y = make_moons(400, noise=0.07, random_state=0)
    >>> model = LapLELMClassifier(80, random_state=0).fit(X[:12], y[:12], X_unlabeled=X[12:])
    >>> model.score(X[12:], y[12:]) > 0.95
    True
    """

    def __init__(
        self,
        n_hidden: int = 1000,
        *,
        hidden: Hidden = "auto",
        activation: Activation = "sigmoid",
        scaling: str | None = "auto",
        C1: Weight = "auto",
        C2: float = 1.0,
        C3: Weight = "auto",
        n_neighbors: int = 7,
        metric: str = "euclidean",
        edge_weights: str = "heat",
        laplacian: str = "unnormalized",
        unlabeled: Label = "auto",
        max_unlabeled: int | None = None,
        max_cell_rows: int | None = None,
        solver: str = "auto",
        accelerate: bool = True,
        tol: float = 1e-4,
        max_iter: int | None = None,
        dtype: DTypeLike = "auto",
        class_weight: ClassWeight = None,
        time_column: str | int | None = None,
        random_state: Seed = None,
        categorical_features: CategoricalFeatures = "from_dtype",
        missing: str = "auto",
        missing_label: Label = None,
        warm_start: bool = False,
        checkpoint: Place | None = None,
        verbose: bool | int = False,
    ) -> None:
        self._store(locals())

    def _spec(self) -> FitSpec:
        method = self._make(PiecewiseQuadratic, loss=SingleHinge(self.C2))
        return self._make_spec(method=method)


class LapTELMClassifier(GraphClassifier):
    """Laplacian TELM: the objective of `TELMClassifier`, plus (C3/2)·βᵀHᵀLHβ.

    The graph, its parameters and its attributes are those of `LapLRTELMClassifier`.

    Examples
    --------
    >>> from sklearn.datasets import make_moons
    >>> from dask_twelm import LapTELMClassifier
    >>> X, y = make_moons(400, noise=0.07, random_state=0)
    >>> model = LapTELMClassifier(80, random_state=0).fit(X[:12], y[:12], X_unlabeled=X[12:])
    >>> model.score(X[12:], y[12:]) > 0.95
    True
    """

    _rules = HINGE_RULES
    _has_probabilities = False

    def __init__(
        self,
        n_hidden: int = 1000,
        *,
        hidden: Hidden = "auto",
        activation: Activation = "sigmoid",
        scaling: str | None = "auto",
        C1: Weight = 1e-4,
        C2: float = 1.0,
        C3: Weight = "auto",
        n_neighbors: int = 7,
        metric: str = "euclidean",
        edge_weights: str = "heat",
        laplacian: str = "unnormalized",
        unlabeled: Label = "auto",
        max_unlabeled: int | None = None,
        max_cell_rows: int | None = None,
        solver: str = "auto",
        decision: str = "raw",
        tol: float = 1e-4,
        max_iter: int | None = None,
        dtype: DTypeLike = "auto",
        class_weight: ClassWeight = None,
        time_column: str | int | None = None,
        random_state: Seed = None,
        categorical_features: CategoricalFeatures = "from_dtype",
        missing: str = "auto",
        missing_label: Label = None,
        verbose: bool | int = False,
    ) -> None:
        self._store(locals())

    def _spec(self) -> FitSpec:
        return self._make_spec(method=self._make(PlainHinge))
