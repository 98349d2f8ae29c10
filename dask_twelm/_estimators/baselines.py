"""The paper's baselines for classes: ELM, LELM and TELM, and each with a graph term."""

from __future__ import annotations

from typing import Any, Self

import numpy as np

from .._fit.plan import LeastSquares, PiecewiseQuadratic, PlainHinge
from .._fit.spec import FitSpec, TrainingSet, Weight
from .._solvers.losses import SingleHinge
from .._tables.containers import as_vector
from .._types import Input
from .classifier import Classifier, GraphClassifier
from .parameters import Iterative, Lagrangian, Probabilities, Supervised, with_parameters
from .settings import HINGE_RULES


@with_parameters
class LELMClassifier(Classifier, Probabilities, Supervised, Lagrangian):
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

    def _spec(self) -> FitSpec:
        method = self._make(PiecewiseQuadratic, loss=SingleHinge(self.C2))
        return self._make_spec(method=method)


@with_parameters
class _Hinge(Iterative):
    """What TELM and Lap-TELM add to a classifier."""

    _rules = HINGE_RULES

    C1: Weight = 1e-4
    solver: str = "auto"
    decision: str = "raw"

    def _spec(self: Any) -> FitSpec:
        return self._make_spec(method=self._make(PlainHinge))


@with_parameters
class TELMClassifier(_Hinge, Classifier, Supervised):
    """Twin extreme learning machine.

    Each class gets a plane β in a fixed hidden layer h(x), which stays near 0 on the class's own
    rows O and at or below −1 on the others B. It minimises

        ½‖Oβ‖² + (C1/2)‖β‖² + C2·Σ(1 + Bβ)₊

    Parameters and attributes that are not listed here are those of `LRTELMClassifier`.

    Parameters
    ----------
    C1 : float or "auto", default=1e-4
        The ridge. TELM has none, but needs a tiny one to have a single optimum. "auto" chooses a
        real one, which is usually more accurate.
    C2 : float, default=1.0
        The cost of another class's row that is above −1.
    solver : {"auto", "sor", "interior-point"}, default="auto"
        Both reach the same optimum. "sor" is successive over-relaxation, for X in memory;
        "interior-point" works block by block. "auto" gives SOR a few iterations where it can run,
        and otherwise, or if they are not enough, takes the interior-point method.
    decision : {"raw", "normalized", "nearest"}, default="raw"
        Predict the class with the largest h·β, the largest h·β/‖β‖, or the least |h·β|/‖β‖. The
        last is the rule of twin SVMs, and the only one that separates classes whose planes cross.
    tol : float, default=1e-4
        The fit ends when each plane's relative duality gap is at most `tol`.
    max_iter : int, default=None
        None means 200 interior-point steps, or 20,000 iterations of SOR, each worth ten sweeps.
    dtype : {"auto", "float32", "float64"}, default="auto"
        The precision of H. Its products are always taken in float64.

    Examples
    --------
    >>> from sklearn.datasets import load_breast_cancer
    >>> from dask_twelm import TELMClassifier
    >>> X, y = load_breast_cancer(return_X_y=True)
    >>> model = TELMClassifier(50, C1="auto", random_state=0).fit(X[::2], y[::2])
    >>> model.score(X[1::2], y[1::2]) > 0.9
    True
    """


@with_parameters
class ELMClassifier(Classifier, Supervised):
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


@with_parameters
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

    def _spec(self) -> FitSpec:
        return self._make_spec(method=LeastSquares())


@with_parameters
class LapLELMClassifier(GraphClassifier, Probabilities, Lagrangian):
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

    def _spec(self) -> FitSpec:
        method = self._make(PiecewiseQuadratic, loss=SingleHinge(self.C2))
        return self._make_spec(method=method)


@with_parameters
class LapTELMClassifier(_Hinge, GraphClassifier):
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
