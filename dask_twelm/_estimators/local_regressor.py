"""Twin regression that is corrected in cells."""

from __future__ import annotations

from dataclasses import replace
from typing import Literal, Self

from numpy.typing import DTypeLike

from .._fit.outputs import Predictor
from .._fit.result import FitResult
from .._fit.spec import FitSpec, Weight
from .._layers.activations import Activation
from .._layers.hidden import HiddenLayer
from .._layers.registry import Hidden
from .._local.corrector import Corrector
from .._types import CategoricalFeatures, Place, Seed
from .localizing import keep_local, local_spec
from .regressor import Regressor
from .saving import store_as_part
from .settings import REGRESSION_RULES
from .twin_regressors import LRTELMRegressor

store_as_part("lrtelm_regressor", LRTELMRegressor)


class LocalLRTELMRegressor(Regressor):
    """A global `LRTELMRegressor`, corrected by a small twin regression in each cell of rows.

    Its capacity grows with the rows, at a cost that stays linear in them. The cells, their
    parameters and their attributes are those of `LocalLRTELMClassifier`, and the loss and its
    parameters those of `LRTELMRegressor`. The fitted model holds the training rows in its learned
    metric, so treat it as you treat the data.

    Attributes
    ----------
    global_model_ : LRTELMRegressor
        The fitted model without the corrections.

    Examples
    --------
    >>> import numpy as np
    >>> from dask_twelm import LocalLRTELMRegressor
    >>> X = np.random.default_rng(0).random((6000, 2))
    >>> y = np.sin(30 * X).prod(axis=1)  # more hills than 50 units can follow
    >>> model = LocalLRTELMRegressor(50, random_state=0).fit(X[:5000], y[:5000])
    >>> model.score(X[5000:], y[5000:]) > 0.95 > model.global_model_.score(X[5000:], y[5000:])
    True
    """

    _rules = REGRESSION_RULES

    global_model_: LRTELMRegressor
    corrector_: Corrector | None

    def __init__(
        self,
        n_hidden: int = 1000,
        *,
        cell_rows: int | Literal["auto"] = "auto",
        n_partitions: int | Literal["auto"] = "auto",
        max_model_size: int | str = "256MB",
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
        missing: str = "auto",
        checkpoint: Place | None = None,
        verbose: bool | int = False,
    ) -> None:
        self._store(locals())

    @property
    def hidden_layer_(self) -> HiddenLayer:  # type: ignore[override]
        """The global model's. There is no `coef_`, since planes alone do not give the outputs."""
        return self.global_model_.hidden_layer_

    def _spec(self) -> FitSpec:
        return local_spec(self, LRTELMRegressor)

    def _keep(self, result: FitResult) -> Self:
        return keep_local(self, LRTELMRegressor, result)

    def _predictor(self) -> Predictor:
        return replace(self.global_model_._predictor(), corrector=self.corrector_)
