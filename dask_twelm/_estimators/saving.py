"""The model file; docs/models.md describes it."""

from __future__ import annotations

from functools import partial
from typing import Any

from sklearn.base import BaseEstimator

import dask_twelm

from .._core.codec import NEWEST_FORMAT, Arrays, decode, encode, register
from .._storage.archive import read_archive, write_archive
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
    try:
        estimator = getattr(dask_twelm, header["class"])
        if not issubclass(estimator, BaseEstimator):
            raise TypeError(estimator)
        params, fitted = (
            {key: decode(value, arrays) for key, value in header[part].items()}
            for part in ("params", "fitted")
        )
        return _restore(estimator, params, fitted)
    except (AttributeError, KeyError, TypeError) as error:
        raise ValueError(
            f"This {header['class']} file is damaged, or needs a newer dask-twelm: {error!r}"
        ) from None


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
    return {"params": params, "fitted": _fitted(vars(model))}


def _restore(
    estimator: type[BaseEstimator], params: dict[str, object], fitted: dict[str, object]
) -> BaseEstimator:
    state = upgrade_model(estimator.__name__, estimator().get_params(False), params | fitted)
    fitted = _fitted(state)
    model = estimator(**{name: value for name, value in state.items() if name not in fitted})
    set_fitted(model, fitted)
    return model


def _fitted(state: dict[str, object]) -> dict[str, object]:
    return {k: v for k, v in state.items() if k.endswith("_") and not k.startswith("_")}
