"""The local models: twin planes, with cells and boosted trees beside them."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, ClassVar, Literal

from .._fit.spec import FitSpec, TrainingSet
from .._layers.hidden import HiddenLayer
from .._local.fit import LocalSpec
from .._local.fit import fit as fit_locally
from .._types import Place
from .base import Model
from .classifier import Classifier
from .lrtelm import LRTELMClassifier, LRTELMRegressor
from .parameters import Iterative, Probabilities, Supervised, Tube, declared, with_parameters
from .regressor import Regressor
from .saving import store_as_part
from .settings import REGRESSION_RULES

store_as_part("lrtelm_classifier", LRTELMClassifier)
store_as_part("lrtelm_regressor", LRTELMRegressor)

_ONLY_GLOBAL = ("hidden_layer_", "coef_", "intercept_", "history_", "profile_")


@with_parameters
class _Local(Supervised, Iterative):
    """What makes a classifier or a regressor local."""

    _global_class: ClassVar[type[Model]]

    n_hidden: int | Literal["auto"] = "auto"
    cell_rows: int | Literal["auto"] = "auto"
    n_partitions: int | Literal["auto"] = "auto"
    trees: bool | Literal["auto"] = "auto"
    max_model_size: int | str = "256MB"
    checkpoint: Place | None = None

    @property
    def hidden_layer_(self: Any) -> HiddenLayer:
        """The global model's. There is no `coef_`, since planes alone do not give the scores."""
        return self.global_model_.hidden_layer_

    def _spec(self: Any) -> FitSpec:
        identity = {"estimator": type(self).__name__, "parameters": self.get_params(deep=False)}
        return replace(self._global()._spec(), for_trees=bool(self.trees), **identity)

    def _fitted_to(self: Any, training_set: TrainingSet) -> dict[str, object]:
        planes, whole = fit_locally(self._spec(), self._make(LocalSpec), training_set)
        # A checkpoint's URL may hold credentials, and belongs to the local model's fit.
        inner = self._global().set_params(checkpoint=None)._keep(planes.attributes())
        own = {k: value for k, value in whole.attributes().items() if k not in _ONLY_GLOBAL}
        return own | {"global_model_": inner}

    def _global(self: Any) -> Model:
        known = declared(self._global_class).keys() & vars(self).keys()
        return self._global_class(**{name: vars(self)[name] for name in known})


@with_parameters
class LocalLRTELMClassifier(_Local, Classifier, Probabilities):  # type: ignore[override]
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

    _global_class = LRTELMClassifier

    loss: str = "squared"


@with_parameters
class LocalLRTELMRegressor(_Local, Regressor, Tube):  # type: ignore[override]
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
    _global_class = LRTELMRegressor
