"""The model file; docs/formats.md describes it."""

from __future__ import annotations

import os
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

import dask_twelm

from .._core.codec import (
    NEWEST_FORMAT,
    Arrays,
    decode,
    encode,
    reading,
    register,
    require,
    require_array,
)
from .._storage.archive import read_archive, write_archive
from .._storage.locations import Location
from .._storage.migrations import upgrade_model
from .._types import Place, StorageOptions

_FORMAT = "dask-twelm model"


def save(model: BaseEstimator, path: Place, storage_options: StorageOptions) -> None:
    name = type(model).__name__
    if getattr(dask_twelm, name, None) is not type(model):
        raise ValueError(f"{name} is not one of this library's classes. Save it with pickle.")
    arrays: Arrays = {}
    header = {"format": _FORMAT, "version": NEWEST_FORMAT, "class": name} | {
        part: {key: encode(value, key, arrays) for key, value in values.items()}
        for part, values in _describe(model).items()
    }
    write_archive(path, header, arrays, storage_options)


def load(path: Place, *, storage_options: StorageOptions = None) -> Any:
    """Open a model that `save` wrote, from a path or an fsspec URL. No code in the file is run.

    A file that is damaged, or whose arrays do not fit together, is a `ValueError`.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from dask_twelm import LRTELMClassifier, load
    >>> X, y = load_wine(return_X_y=True)
    >>> LRTELMClassifier(50, random_state=0).fit(X, y).save("wine.twelm")
    >>> load("wine.twelm").predict(X[[0, -1]])
    array([0, 2])
    """
    header, arrays = read_archive(path, _FORMAT, NEWEST_FORMAT, storage_options)
    with reading(Location(os.fspath(path))):
        estimator = getattr(dask_twelm, header["class"])
        require(issubclass(estimator, BaseEstimator))
        params, fitted = (
            {key: decode(value, arrays) for key, value in header[part].items()}
            for part in ("params", "fitted")
        )
        model = _restore(estimator, params, fitted)
        _try_out(model)
    return model


def _try_out(model: Any) -> None:
    """Each record has checked itself. Whether they fit together shows on any few rows."""
    X, classes = model.hidden_layer_.blank_rows(3), getattr(model, "classes_", None)
    if corrector := getattr(model, "corrector_", None):
        require(corrector.n_planes <= 2 * model.global_model_.coef_.size)
    predicted = model.predict(X)
    if classes is None:
        require(np.isfinite(predicted).all())
    else:
        scores, n_classes = model.decision_function(X), len(classes)
        require(classes.ndim == 1, np.isfinite(scores).all())
        require(scores.shape == ((3,) if n_classes == 2 else (3, n_classes)))
    if hasattr(model, "predict_proba"):
        require(np.isfinite(model.predict_proba(X)).all())
    if hasattr(model, "predict_interval"):
        with suppress(ValueError):  # The fit may have had too few rows for an interval.
            model.predict_interval(X, 0.5)


def store_as_part(tag: str, estimator: type[BaseEstimator]) -> None:
    """Let a fitted model of this class be an attribute of another that is saved."""
    register(tag, estimator, _describe, partial(_restore, estimator))


def set_fitted(model: BaseEstimator, fitted: dict[str, object]) -> None:
    """A warm start also needs to know whether `n_hidden` has been changed since."""
    vars(model).update(fitted)
    if hasattr(model, "warm_start"):
        model._fitted_n_hidden = getattr(model, "n_hidden", None)


def _describe(model: BaseEstimator) -> dict[str, dict[str, object]]:
    # A checkpoint's URL may hold credentials, and has done its job.
    params = {k: None if k == "checkpoint" else v for k, v in model.get_params(False).items()}
    return {"params": params, "fitted": fitted_in(vars(model))}


def _restore(
    estimator: type[BaseEstimator], params: dict[str, object], fitted: dict[str, object]
) -> BaseEstimator:
    state = upgrade_model(estimator.__name__, estimator().get_params(False), params | fitted)
    fitted = fitted_in(state)
    model = estimator(**{name: value for name, value in state.items() if name not in fitted})
    set_fitted(model, fitted)
    if "coef_" in fitted:
        require_array(np.atleast_2d(model.coef_), "f", None, model.hidden_layer_.n_hidden)
    return model


def fitted_in(state: Mapping[str, Any]) -> dict[str, object]:
    """The fitted attributes among all those of a model."""
    return {k: v for k, v in state.items() if k.endswith("_") and not k.startswith("_")}
