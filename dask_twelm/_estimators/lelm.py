"""One plane with the squared hinge."""

from __future__ import annotations

from numpy.typing import DTypeLike

from .._fit.methods import PiecewiseQuadratic
from .._fit.spec import FitSpec, Weight
from .._fit.tasks import ClassWeight
from .._layers.activations import Activation
from .._layers.registry import Hidden
from .._solvers.losses import SingleHinge
from .._types import CategoricalFeatures, Label, Place, Seed
from .classifier import Classifier


class LELMClassifier(Classifier):
    """Lagrangian extreme learning machine: a support vector machine in a fixed hidden layer.

    With t = +1 on a class's own rows and −1 on the others, the class's plane β minimises

        (C1/2)‖β‖² + (C2/2)‖(1 − t∘Hβ)₊‖²

    Its parameters and attributes mean what they do in `LRTELMClassifier`, but with two classes
    `coef_` has one row, the plane of `classes_[1]`.

    Examples
    --------
    >>> from sklearn.datasets import load_breast_cancer
    >>> from dask_twelm import LELMClassifier
    >>> X, y = load_breast_cancer(return_X_y=True)
    >>> model = LELMClassifier(50, random_state=0).fit(X[::2], y[::2])
    >>> model.score(X[1::2], y[1::2]) > 0.9
    True
    >>> model.coef_.shape
    (1, 50)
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
