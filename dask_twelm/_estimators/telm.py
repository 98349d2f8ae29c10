"""The twin machine with the plain hinge."""

from __future__ import annotations

from numpy.typing import DTypeLike

from .._fit.methods import PlainHinge
from .._fit.spec import FitSpec, Weight
from .._fit.tasks import ClassWeight
from .._layers.activations import Activation
from .._layers.registry import Hidden
from .._types import CategoricalFeatures, Label, Seed
from .classifier import Classifier
from .settings import HINGE_RULES


class TELMClassifier(Classifier):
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
