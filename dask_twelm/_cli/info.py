"""The `info` command."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

import dask_twelm

from . import options

if TYPE_CHECKING:
    from sklearn.base import BaseEstimator

_FITTED = (
    "classes_",
    "n_features_in_",
    "feature_names_in_",
    "C1_",
    "C3_",
    "n_iter_",
    "n_passes_",
    "graph_recall_",
    "n_cells_",
    "shrinkage_",
)


@click.command()
@click.argument("path")
@options.as_json
def info(path: str, as_json: bool) -> None:
    """Describe a store or a model."""
    from .._storage.locations import Location

    place = Location.of(path)
    # A web server gives the index of a store's folder as a file.
    if (
        not path.endswith(".zip")
        and place.kind() == "file"
        and (place.local or not place.is_zarr())
    ):
        result = {"model": path, **describe_model(dask_twelm.load(path))}
    else:
        result = {"store": path, **_describe_store(path)}
    options.report(result, as_json)


def describe_model(model: BaseEstimator) -> dict[str, object]:
    fitted = {name.rstrip("_"): getattr(model, name, None) for name in _FITTED}
    default = type(model)().get_params(deep=False)
    changed = {
        name: value
        for name, value in model.get_params(deep=False).items()
        if repr(value) != repr(default[name]) and name != "verbose"
    }
    return {
        "estimator": type(model).__name__,
        "n_hidden": model.hidden_layer_.n_hidden,
        **{name: value for name, value in fitted.items() if value is not None},
        "parameters": changed,
    }


def _describe_store(path: str) -> dict[str, object]:
    from .._storage.store import Store

    store = Store(path)
    arrays, names = {}, {}
    for name in store.names():
        stored = store.stored(name)
        arrays[name] = {"shape": stored.shape, "dtype": str(stored.dtype), "chunks": stored.chunks}
        # Opening an array is also what warns of its absent chunks.
        if stored.ndim and hasattr(lazy := store.read(name), "feature_names"):
            names["feature_names"] = lazy.feature_names
    return {
        "zarr_format": store.root.metadata.zarr_format,
        "written_by_dask_twelm": store.is_ours(),
        "arrays": arrays,
        **names,
    }
