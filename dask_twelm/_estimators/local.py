"""The local models: twin planes, with cells and boosted trees beside them."""

from __future__ import annotations

from dataclasses import replace
from typing import Literal

from numpy.typing import DTypeLike

from .._fit.spec import FitSpec, TrainingSet, Weight
from .._fit.targets import ClassWeight
from .._layers.activations import Activation
from .._layers.hidden import HiddenLayer
from .._layers.registry import Hidden
from .._local.cells import Corrector
from .._local.fit import LocalSpec
from .._local.fit import fit as fit_locally
from .._types import CategoricalFeatures, Label, Place, Seed, TextFeatures
from .base import Model
from .classifier import Classifier
from .lrtelm import LRTELMClassifier
from .regressor import Regressor
from .saving import store_as_part
from .settings import REGRESSION_RULES
from .twin_regressors import LRTELMRegressor

store_as_part("lrtelm_classifier", LRTELMClassifier)


class LocalLRTELMClassifier(Classifier):
    """A blend of a global `LRTELMClassifier`, a twin machine in each cell of rows, and trees.

    Its capacity grows with the rows, at a cost that stays linear in them. The cells are cut in a
    learned metric, and correct the global planes. The trees are LightGBM's. Held-out rows decide
    how much each part counts, and a part that does not help is neither fitted in full nor kept.

    Parameters that are not listed here mean what they do in `LRTELMClassifier`. Of those, `hidden`,
    `activation`, `scaling`, `C1`, `tol`, `max_iter` and `dtype` are for the global model alone. The
    cells use its metric if its layer is "learned", and otherwise learn their own.

    Parameters
    ----------
    n_hidden : int or "auto", default="auto"
        The number of the global model's units.
    cell_rows : int or "auto", default="auto"
        The most distinct rows in a cell, from 2 to 4,096. "auto" takes 256, and more
        where `max_model_size` leaves room for few units.
    n_partitions : int or "auto", default="auto"
        In how many ways the rows are cut into cells, at most 64. "auto" takes from one to four.
    trees : bool or "auto", default="auto"
        Whether to grow boosted trees. "auto" does where a trial shows that they help, unless the
        rows are very few, or the classes or columns so many that trees would be slow.
    max_model_size : int or str, default="256MB"
        A bound on the fitted model, in bytes. To keep it, there are fewer trees and units.

    Attributes
    ----------
    blend_ : dict
        The shares of "trees", "planes" and "cells" in the scores of rows like the training rows.
    global_model_ : LRTELMClassifier
        The planes alone. Of more than 100,000 rows they are fitted to a sample of that size, or of
        100 rows a unit if that is more; the cells and the trees see all rows.
    shrinkage_ : float
        The cells' weight beside that of the planes, from 0 to 1. At 0 no cell is kept.
    cell_rows_, n_partitions_ : int
        The values that were used.
    n_cells_ : int
        The number of cells that are kept, in all partitions together.
    calibration_, class_offsets_ : dict
        As in `LRTELMClassifier`, for the blended scores and the rule "raw".
    hidden_, scaling_, C1_
        Those of the global model.
    classes_, n_features_in_, feature_names_in_, feature_importances_, n_iter_, n_passes_
        As in `LRTELMClassifier`.

    Examples
    --------
    >>> import numpy as np
    >>> from dask_twelm import LocalLRTELMClassifier
    >>> X = np.random.default_rng(0).random((6000, 2))
    >>> y = (12 * X).astype(int).sum(axis=1) % 2  # a chessboard
    >>> model = LocalLRTELMClassifier(50, random_state=0).fit(X[:5000], y[:5000])
    >>> model.score(X[5000:], y[5000:]) > 0.85 > model.global_model_.score(X[5000:], y[5000:])
    True
    """

    global_model_: LRTELMClassifier
    corrector_: Corrector | None

    def __init__(
        self,
        n_hidden: int | Literal["auto"] = "auto",
        *,
        cell_rows: int | Literal["auto"] = "auto",
        n_partitions: int | Literal["auto"] = "auto",
        trees: bool | Literal["auto"] = "auto",
        max_model_size: int | str = "256MB",
        hidden: Hidden = "auto",
        activation: Activation = "sigmoid",
        scaling: str | None = "auto",
        C1: Weight = "auto",
        C2: float = 1.0,
        loss: str = "squared",
        tol: float = 1e-4,
        max_iter: int | None = None,
        dtype: DTypeLike = "auto",
        class_weight: ClassWeight = None,
        time_column: str | int | None = None,
        random_state: Seed = None,
        categorical_features: CategoricalFeatures = "from_dtype",
        text_features: TextFeatures = "auto",
        min_support: int = 3,
        missing: str = "auto",
        missing_label: Label = None,
        threshold: float | None = None,
        checkpoint: Place | None = None,
        verbose: bool | int = False,
    ) -> None:
        self._store(locals())

    @property
    def hidden_layer_(self) -> HiddenLayer:  # type: ignore[override]
        """The global model's. There is no `coef_`, since planes alone do not give the scores."""
        return self.global_model_.hidden_layer_

    def _spec(self) -> FitSpec:
        return _local_spec(self, LRTELMClassifier)

    def _fitted_to(self, training_set: TrainingSet) -> dict[str, object]:
        return _fit_local(self, LRTELMClassifier, training_set)


_ONLY_GLOBAL = (
    "hidden_layer_",
    "coef_",
    "intercept_",
    "history_",
    "profile_",
)


def _local_spec(model: Model, global_class: type[Model]) -> FitSpec:
    identity = {"estimator": type(model).__name__, "parameters": model.get_params(deep=False)}
    return replace(_global(model, global_class)._spec(), for_trees=bool(model.trees), **identity)


def _fit_local(model: Model, global_class: type[Model], given: TrainingSet) -> dict[str, object]:
    planes, whole = fit_locally(model._spec(), model._make(LocalSpec), given)
    # A checkpoint's URL may hold credentials, and belongs to the local model's fit.
    inner = _global(model, global_class).set_params(checkpoint=None)._keep(planes.attributes())
    own = {name: value for name, value in whole.attributes().items() if name not in _ONLY_GLOBAL}
    return own | {"global_model_": inner}


def _global(model: Model, global_class: type[Model]) -> Model:
    known = global_class._defaults().keys() & vars(model).keys()
    return global_class(**{name: vars(model)[name] for name in known})


store_as_part("lrtelm_regressor", LRTELMRegressor)


class LocalLRTELMRegressor(Regressor):
    """A blend of a global `LRTELMRegressor`, a twin regression in each cell of rows, and trees.

    Its capacity grows with the rows, at a cost that stays linear in them. The cells, the trees,
    their parameters and their attributes are those of `LocalLRTELMClassifier`, and the loss and its
    parameters those of `LRTELMRegressor`.

    Attributes
    ----------
    global_model_ : LRTELMRegressor
        The planes alone.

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
        n_hidden: int | Literal["auto"] = "auto",
        *,
        cell_rows: int | Literal["auto"] = "auto",
        n_partitions: int | Literal["auto"] = "auto",
        trees: bool | Literal["auto"] = "auto",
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
        text_features: TextFeatures = "auto",
        min_support: int = 3,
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
        return _local_spec(self, LRTELMRegressor)

    def _fitted_to(self, training_set: TrainingSet) -> dict[str, object]:
        return _fit_local(self, LRTELMRegressor, training_set)
