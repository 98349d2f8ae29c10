"""What the two cross-validated estimators share."""

from __future__ import annotations

from typing import Any, TypeVar

import numpy as np
from sklearn.frozen import FrozenEstimator
from sklearn.utils.validation import check_is_fitted

from .._fit.methods import PiecewiseQuadratic
from .._fit.spec import FitSpec
from .._search.search import SearchSpec
from .._solvers.losses import TwinHinge
from .attributes import OF_A_SEARCH
from .base import Model

Plain = TypeVar("Plain", bound=Model)


def candidates(setting: Any) -> list[Any]:
    """The distinct values that a parameter lists; none for "auto"."""
    return [] if isinstance(setting, str) else list(dict.fromkeys(np.atleast_1d(setting).tolist()))


def search_spec(model: Model, **given: object) -> FitSpec:
    """The layer is made as wide as the widest candidate, and the search settles the rest."""
    listed = vars(model).keys() & {"n_hidden", "C1", "C2", "C3", "n_neighbors"}
    search = model._make(SearchSpec, **{name: candidates(vars(model)[name]) for name in listed})
    method = model._make(PiecewiseQuadratic, loss=TwinHinge(search.C2[0]))
    widest, C1 = max(search.n_hidden), search.C1[0] if search.C1 else "auto"
    return model._make_spec(method=method, search=search, n_hidden=widest, C1=C1, **given)


def best_estimator(search: Model, plain: type[Plain]) -> Plain:
    """The search's refitted model, as an estimator of the `plain` class."""
    check_is_fitted(search)
    settings = search.get_params(deep=False) | search.best_params_
    settings |= {"hidden": FrozenEstimator(search.hidden_layer_), "activation": "sigmoid"}
    model = plain(**{name: settings[name] for name in settings.keys() & plain().get_params()})
    fitted = {name: v for name, v in vars(search).items() if name.endswith("_")}
    model.__dict__.update({name: v for name, v in fitted.items() if name not in OF_A_SEARCH})
    return model
