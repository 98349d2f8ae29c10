"""The model file; docs/models.md describes it."""

from __future__ import annotations

from importlib import import_module
from typing import Any

from .._io.archive import read_archive, write_archive
from .._types import Place
from .encoding import Arrays, decode, encode

_FORMAT, _VERSION = "dask-twelm model", 1


def save(model: Any, path: Place, storage_options: dict[str, Any] | None) -> None:
    name = type(model).__name__
    if _public_class(name) is not type(model):
        raise ValueError(f"{name} is not one of this library's classes. Save it with pickle.")
    # A checkpoint's URL may hold credentials, and has done its job.
    settings = {k: None if k == "checkpoint" else v for k, v in model.get_params(False).items()}
    fitted = {k: v for k, v in vars(model).items() if k.endswith("_") and not k.startswith("_")}
    arrays: Arrays = {}
    header = {
        "format": _FORMAT,
        "version": _VERSION,
        "class": name,
        "params": {k: encode(v, k, arrays) for k, v in settings.items()},
        "fitted": {k: encode(v, k, arrays) for k, v in fitted.items()},
    }
    write_archive(path, header, arrays, storage_options)


def load(path: Place, *, storage_options: dict[str, Any] | None = None) -> Any:
    """Open a model that `save` wrote, from a path or an fsspec URL. No code in the file is run."""
    header, arrays = read_archive(path, _FORMAT, _VERSION, storage_options)
    estimator = _public_class(header["class"])
    try:
        model = estimator(**{k: decode(v, arrays) for k, v in header["params"].items()})
        vars(model).update({k: decode(v, arrays) for k, v in header["fitted"].items()})
    except (KeyError, TypeError) as error:
        raise ValueError(
            f"This {header['class']} file is damaged, or needs a newer dask-twelm: {error!r}"
        ) from None
    return model


def _public_class(name: str) -> Any:
    found = getattr(import_module("dask_twelm"), name, None)
    return found if isinstance(found, type) and hasattr(found, "get_params") else None
