"""What the two local estimators share: a global model, which takes the parameters that it knows."""

from __future__ import annotations

from dataclasses import replace
from typing import TypeVar

from .._fit.result import FitResult
from .._fit.spec import CellSpec, FitSpec
from .attributes import SOMETIMES_ABSENT, local_attributes
from .base import Model

Local = TypeVar("Local", bound=Model)


def local_spec(model: Model, global_class: type[Model]) -> FitSpec:
    identity = {"estimator": type(model).__name__, "parameters": model.get_params(deep=False)}
    return replace(_global(model, global_class)._spec(), cells=model._make(CellSpec), **identity)


def keep_local(model: Local, global_class: type[Model], result: FitResult) -> Local:
    for name in SOMETIMES_ABSENT:
        model.__dict__.pop(name, None)
    # A checkpoint's URL may hold credentials, and belongs to the local model's fit.
    fitted = _global(model, global_class).set_params(checkpoint=None)._keep(result)
    model.__dict__.update(local_attributes(result), global_model_=fitted)
    return model


def _global(model: Model, global_class: type[Model]) -> Model:
    known = global_class._defaults().keys() & vars(model).keys()
    return global_class(**{name: vars(model)[name] for name in known})
