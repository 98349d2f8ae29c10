"""The plain extreme learning machine, for classes."""

from __future__ import annotations

from typing import Self

import numpy as np
from numpy.typing import DTypeLike

from .._fit.methods import LeastSquares
from .._fit.spec import FitSpec, TrainingSet, Weight
from .._fit.tasks import ClassWeight
from .._layers.activations import Activation
from .._layers.registry import Hidden
from .._tables.containers import as_vector
from .._types import CategoricalFeatures, Input, Label, Seed
from .classifier import Classifier


class ELMClassifier(Classifier):
    """Extreme learning machine: ridge regression on ±1 targets in a fixed hidden layer.

    With t = +1 on a class's own rows and −1 on the others, the class's plane β minimises

        ½‖Hβ − t‖² + (C1/2)‖β‖²

    One pass over the rows finds the scaling, and one more finds all planes. Its other parameters
    and attributes mean what they do in `LRTELMClassifier`.

    Attributes
    ----------
    coef_ : array of shape (n_classes, n_hidden)
        With two classes it has one row, the plane of `classes_[1]`.
    gram_, cross_ : arrays
        HᵀH, in LAPACK's rectangular full packed form, and TᵀH: what `partial_fit` goes on from.

    Examples
    --------
    >>> from sklearn.datasets import load_breast_cancer
    >>> from dask_twelm import ELMClassifier
    >>> X, y = load_breast_cancer(return_X_y=True)
    >>> model = ELMClassifier(50, random_state=0).fit(X[:200], y[:200])
    >>> model = model.partial_fit(X[200:400], y[200:400])  # now the exact fit to all 400 rows
    >>> model.score(X[400:], y[400:]) > 0.9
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

    def partial_fit(
        self, X: Input, y: Input, classes: Input = None, sample_weight: Input = None
    ) -> Self:
        """Add a batch, in memory or lazy; the model is then the exact fit to all rows so far.

        The first call needs all `classes`, and fixes the scaling, the layer and an automatic C1
        from its rows alone.
        """
        first = not self.__sklearn_is_fitted__()
        if classes is None and first:
            raise ValueError("classes must be passed on the first call to partial_fit.")
        given = self.classes_ if classes is None else np.unique(as_vector(classes, "classes"))
        if len(given) < 2:
            raise ValueError("classes has only one class. List all that any batch will hold.")
        if not first and given.tolist() != self.classes_.tolist():
            raise ValueError(f"classes is {given}, but was {self.classes_} in the first call.")
        return self._fit_batch(TrainingSet(X, y, sample_weight), given if first else self.classes_)

    def _spec(self) -> FitSpec:
        return self._make_spec(method=LeastSquares(keeps_equations=True))
