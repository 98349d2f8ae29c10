"""The model file; docs/models.md describes it."""

from __future__ import annotations

from typing import Any

from sklearn.base import BaseEstimator

import dask_twelm

from .._core.codec import NEWEST_FORMAT, Codec, decode, encode, register
from .._fit.released import AS_RELEASED
from .._storage.archive import read_archive, write_archive
from .._types import Place, StorageOptions
from .attributes import OF_A_SEARCH

_FORMAT = "dask-twelm model"
# A reader of format 1 would overlook any other attribute, and could then predict wrongly.
_IN_FORMAT_1 = {
    *("hidden_layer_", "hidden_", "scaling_", "n_features_in_", "feature_names_in_", "coef_"),
    *("C1_", "n_passes_", "classes_", "history_", "n_iter_", "calibration_", "gram_", "cross_"),
    *("C3_", "graph_recall_", "n_unlabeled_", "unlabeled_", "spread_labels_", *OF_A_SEARCH),
}


def save(model: BaseEstimator, path: Place, storage_options: StorageOptions) -> None:
    name = type(model).__name__
    if getattr(dask_twelm, name, None) is not type(model):
        raise ValueError(f"{name} is not one of this library's classes. Save it with pickle.")
    # A checkpoint's URL may hold credentials, and has done its job.
    settings = {k: None if k == "checkpoint" else v for k, v in model.get_params(False).items()}
    fitted = _fitted(model)
    oldest = 1 if fitted.keys() <= _IN_FORMAT_1 else 2
    version, values, arrays = encode(settings | fitted, oldest)
    header = {
        "format": _FORMAT,
        "version": version,
        "class": name,
        "params": {key: values[key] for key in settings},
        "fitted": {key: values[key] for key in fitted},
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
        lacking = {k: AS_RELEASED[k] for k in AS_RELEASED.keys() & estimator().get_params()}
        model = estimator(**lacking | {k: decode(v, arrays) for k, v in header["params"].items()})
        set_fitted(model, {k: decode(v, arrays) for k, v in header["fitted"].items()})
    except (AttributeError, KeyError, TypeError) as error:
        raise ValueError(
            f"This {header['class']} file is damaged, or needs a newer dask-twelm: {error!r}"
        ) from None
    return model


def store_as_part(tag: str, estimator: type[BaseEstimator]) -> None:
    """Let a fitted model of this class be an attribute of another that is saved."""

    def describe(model: BaseEstimator) -> dict[str, object]:
        return {"params": model.get_params(deep=False), "fitted": _fitted(model)}

    def restore(params: dict[str, object], fitted: dict[str, object]) -> BaseEstimator:
        model = estimator(**params)
        set_fitted(model, fitted)
        return model

    register(Codec(tag, estimator, describe, restore))


def set_fitted(model: BaseEstimator, fitted: dict[str, object]) -> None:
    """A warm start also needs to know whether `n_hidden` has been changed since."""
    vars(model).update(fitted)
    if hasattr(model, "warm_start"):
        model._fitted_n_hidden = getattr(model, "n_hidden", None)


def _fitted(model: BaseEstimator) -> dict[str, object]:
    return {k: v for k, v in vars(model).items() if k.endswith("_") and not k.startswith("_")}
