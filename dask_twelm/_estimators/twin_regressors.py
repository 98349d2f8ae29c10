"""Twin regression, supervised and semi-supervised."""

from __future__ import annotations

from typing import Literal, Self

import numpy as np
from numpy.typing import DTypeLike

from .._fit.plan import TwinPlanes
from .._fit.spec import FitSpec, TrainingSet, Weight
from .._fit.targets import Regression
from .._layers.activations import Activation
from .._layers.registry import Hidden
from .._semisupervised.fit import fit as fit_with_graph
from .._semisupervised.graph import GivenGraph, GraphSpec
from .._types import CategoricalFeatures, Input, Place, Seed, TextFeatures
from .base import needs_sums
from .regressor import Regressor
from .settings import REGRESSION_RULES


class LRTELMRegressor(Regressor):
    """Twin regression: the mean of a lower and an upper plane in a hidden layer.

    With r = y − h·β − b, each output's two planes minimise

        lower:  ½ Σ r² + (C1/2)‖β‖² + (C2/2) Σ (−r − ε)₊²
        upper:  ½ Σ r² + (C1/2)‖β‖² + (C2/2) Σ (r − ε)₊²

    to a certified optimum. The intercept b is not penalised. Parameters and attributes that are not
    listed here mean what they do in `LRTELMClassifier`.

    Parameters
    ----------
    C2 : float, default=0.25
        The extra cost of a row outside the tube. With 0 the model is ridge regression.
    epsilon : float or "auto", default="auto"
        The tube's half-width, in units of y. "auto" is the standard deviation of held-out errors.
    loss : {"squared", "huber"}, default="squared"
        With "huber" each square goes on linearly past a threshold that follows the noise, so that
        wild targets do little harm. They are also kept out of the automatic choices.

    Attributes
    ----------
    coef_ : array of shape (n_outputs, n_hidden), or (n_hidden,) for a 1-D y
    intercept_ : array of shape (n_outputs,), or a float for a 1-D y
        Together they are the mean of the two planes.
    epsilon_, huber_threshold_ : arrays of shape (n_outputs,)
        The values that were used; the second only with `loss="huber"`.

    Examples
    --------
    >>> import numpy as np
    >>> from dask_twelm import LRTELMRegressor
    >>> rng = np.random.default_rng(0)
    >>> X = rng.uniform(0, 6, (1500, 1))
    >>> y = np.sin(X[:, 0]) + 0.05 * X[:, 0] * rng.normal(size=1500)  # noise that grows with x
    >>> model = LRTELMRegressor(30, random_state=0).fit(X, y)
    >>> model.predict([[1.5], [4.7]]).round()
    array([ 1., -1.])
    >>> narrow, wide = np.diff(model.predict_interval([[1.5], [4.7]]))
    >>> bool(wide[0] > 2 * narrow[0])
    True
    """

    _rules = REGRESSION_RULES

    def __init__(
        self,
        n_hidden: int | Literal["auto"] = "auto",
        *,
        hidden: Hidden = "auto",
        activation: Activation = "sigmoid",
        scaling: str | None = "auto",
        C1: Weight = "auto",
        C2: float = 0.25,
        epsilon: Weight = "auto",
        loss: str = "squared",
        tol: float = 1e-4,
        max_iter: int | None = None,
        dtype: DTypeLike = "auto",
        time_column: str | int | None = None,
        random_state: Seed = None,
        categorical_features: CategoricalFeatures = "from_dtype",
        text_features: TextFeatures = "auto",
        min_support: int = 3,
        missing: str = "auto",
        warm_start: bool = False,
        decay: float = 1.0,
        checkpoint: Place | None = None,
        verbose: bool | int = False,
    ) -> None:
        self._store(locals())

    @needs_sums
    def partial_fit(
        self, X: Input, y: Input, sample_weight: Input = None, groups: Input = None
    ) -> Self:
        """Add a batch, in memory or lazy; see `LRTELMClassifier.partial_fit`."""
        return self._update(TrainingSet(X, y, sample_weight, groups))

    def _spec(self) -> FitSpec:
        task = Regression(robust=self.loss == "huber")
        return self._make_spec(task=task, method=self._make(TwinPlanes))


class LapLRTELMRegressor(Regressor):
    """Twin regression whose planes also vary little between neighbouring rows.

    Each plane minimises the objective of `LRTELMRegressor` on the labelled rows, plus

        (C3/2)·βᵀHᵀLHβ

    over all rows. NaN in y marks an unlabelled row. The graph, its parameters and its attributes
    are those of `LapLRTELMClassifier`, and the rest are those of `LRTELMRegressor`. `C3_` is 0
    unless the term is clearly better on held-out rows.

    Examples
    --------
    >>> import numpy as np
    >>> from dask_twelm import LapLRTELMRegressor
    >>> angle = np.random.default_rng(0).uniform(3, 15, 1500)
    >>> X = angle[:, None] * np.column_stack([np.cos(angle), np.sin(angle)])  # a spiral
    >>> model = LapLRTELMRegressor(200, random_state=0)
    >>> model = model.fit(X[:30], angle[:30], X_unlabeled=X[30:])
    >>> model.score(X[30:], angle[30:]) > 0.95
    True
    """

    _rules = REGRESSION_RULES

    def __init__(
        self,
        n_hidden: int = 1000,
        *,
        hidden: Hidden = "auto",
        activation: Activation = "sigmoid",
        scaling: str | None = "auto",
        C1: Weight = "auto",
        C2: float = 0.25,
        C3: Weight = "auto",
        epsilon: Weight = "auto",
        loss: str = "squared",
        n_neighbors: int = 7,
        metric: str = "euclidean",
        edge_weights: str = "heat",
        laplacian: str = "unnormalized",
        max_unlabeled: int | None = None,
        max_cell_rows: int | None = None,
        tol: float = 1e-4,
        max_iter: int | None = None,
        dtype: DTypeLike = "auto",
        time_column: str | int | None = None,
        random_state: Seed = None,
        categorical_features: CategoricalFeatures = "from_dtype",
        min_support: int = 3,
        missing: str = "auto",
        warm_start: bool = False,
        checkpoint: Place | None = None,
        verbose: bool | int = False,
    ) -> None:
        self._store(locals())

    def fit(
        self,
        X: Input,
        y: Input,
        sample_weight: Input = None,
        groups: Input = None,
        *,
        X_unlabeled: Input = None,
        graph: GivenGraph = None,
    ) -> Self:
        """Fit to rows of which some have targets; see `LapLRTELMClassifier.fit`."""
        return self._fit(TrainingSet(X, y, sample_weight, groups, X_unlabeled), graph=graph)

    def _spec(self) -> FitSpec:
        return self._make_spec(
            task=Regression(robust=self.loss == "huber", allows_nan=True),
            method=self._make(TwinPlanes),
            mean_targets=False,
            unit_length=self.metric == "cosine",
        )

    def _fitted_to(self, training_set: TrainingSet, graph: GivenGraph = None) -> dict[str, object]:
        settings = self._make(GraphSpec, unlabeled=np.nan)
        return fit_with_graph(self._spec(), settings, training_set, graph).attributes()
