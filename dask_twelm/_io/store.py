"""Data sets as Zarr stores."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any

import dask.array as da
import zarr

from .._data.containers import as_table, as_targets, as_vector
from .locations import Location
from .zarr_chunks import lazy_array
from .zarr_format import MARK, StoreError, own_mark
from .zarr_writing import write_arrays


def write_zarr(
    path: str | os.PathLike,
    X: Any,
    y: Any = None,
    *,
    chunk_rows: int | None = None,
    overwrite: bool = False,
    storage_options: dict[str, Any] | None = None,
) -> None:
    """Write a data set to a Zarr group with the arrays "X" and "y", block by block.

    Every chunk is written, with a checksum, and the group is marked complete last, so
    `read_zarr` can tell a damaged or unfinished store from a sound one.

    Parameters
    ----------
    path : path or URL
        Where to write. On a cluster, every worker must see the same place.
    X : array-like of shape (n_rows, n_features)
        Anything that `fit` accepts. The names of a frame's columns are kept.
    y : array-like of shape (n_rows,) or (n_rows, n_outputs), optional
        Labels or targets.
    chunk_rows : int, optional
        Rows in a chunk. The default gives chunks of 8 MiB.
    overwrite : bool, default=False
        Replace a Zarr store at `path`, once the new one is complete. `X` and `y` may come from
        the old one. Anything other than a Zarr store is never replaced.
    storage_options : dict, optional
        Passed to fsspec for a URL.
    """
    Location.of(path, storage_options).check_writable(overwrite)  # Before any pass over X.
    arrays, names = dataset_arrays(X, y)
    write_arrays(
        path,
        arrays,
        feature_names=names,
        chunk_rows=chunk_rows,
        overwrite=overwrite,
        storage_options=storage_options,
    )


def dataset_arrays(
    X: Any, y: Any, more: Mapping[str, Any] | None = None
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The `arrays` and `feature_names` with which `write_arrays` stores a data set.

    `more` holds further arrays of one value a row.
    """
    table = as_table(X)
    arrays = {"X": table.array}
    if y is not None:
        one_column = getattr(y, "shape", ())[1:] == (1,)
        arrays["y"] = as_vector(y, "y") if one_column else as_targets(y)
        _check_lengths(table.array, arrays["y"], "")
    arrays |= {name: as_vector(values, name) for name, values in (more or {}).items()}
    return arrays, {"X": table.names}


def read_zarr(
    path: str | os.PathLike,
    *,
    X: str = "X",
    y: str | None = "y",
    storage_options: dict[str, Any] | None = None,
) -> tuple[da.Array, da.Array | None]:
    """Open a Zarr store as lazy Dask arrays, cut into blocks of whole rows.

    In a store from `write_zarr`, a missing or damaged chunk is an `OSError` when it is read.
    In any other, absent chunks give a warning now. Values packed by xarray are decoded.

    Parameters
    ----------
    path : path or URL
        A group or a single array, of Zarr format 2 or 3, in a folder or a zip file.
    X, y : str
        The names of the arrays in the group. `y=None` leaves the labels unread.
    storage_options : dict, optional
        Passed to fsspec for a URL.

    Returns
    -------
    X : dask.array.Array of shape (n_rows, n_features)
    y : dask.array.Array of shape (n_rows,), or None if the store has no array "y"
    """
    store = Store(path, storage_options)
    if y is None or (y == "y" and not store.has(y)):
        return store.read(X), None
    return store.read_with(X, y)


def read_arrays(
    path: str | os.PathLike, names: Sequence[str], *, storage_options: dict[str, Any] | None = None
) -> tuple[dict[str, da.Array], dict[str, Any]]:
    """The named arrays of a group, lazily, and the group's attributes."""
    store = Store(path, storage_options)
    attributes = {key: value for key, value in store.root.attrs.items() if key != MARK}
    return {name: store.read(name) for name in names}, attributes


class Store:
    """A finished Zarr group, open for reading. A lone array counts as a group with only "X"."""

    def __init__(self, path: str | os.PathLike, options: dict[str, Any] | None = None) -> None:
        self.location = Location.of(path, options)
        self.root = self.location.open()
        self.mark = own_mark(self.root, str(self.location))
        if isinstance(self.root, zarr.Group) and self.mark and not self.mark.get("complete"):
            raise StoreError(
                f"{self.location} is incomplete: its write was interrupted or is still running. "
                "Write it again with overwrite=True."
            )

    def names(self) -> list[str]:
        return sorted(self.root.array_keys()) if isinstance(self.root, zarr.Group) else ["X"]

    def has(self, name: str) -> bool:
        return self._find(name) is not None

    def stored(self, name: str) -> zarr.Array:
        array = self._find(name)
        if array is None:
            raise ValueError(f"{self.location} has no array {name!r}; it has {self.names()}.")
        return array

    def read(self, name: str, rows: int | None = None) -> da.Array:
        array = self.stored(name)
        place = str(self.location) if array is self.root else f"{self.location}/{name}"
        return lazy_array(array, place, rows)

    def read_with(self, features: str, labels: str) -> tuple[da.Array, da.Array]:
        """Features and their labels, in the same blocks where the stored chunks allow."""
        X = self.read(features)
        y = self.read(labels, rows=int(X.chunksize[0]))
        _check_lengths(X, y, f" in {self.location}")
        return X, y

    def _find(self, name: str) -> zarr.Array | None:
        if isinstance(self.root, zarr.Array):
            return self.root if name == "X" else None
        try:
            node = self.root.get(name)
        except (ValueError, TypeError) as error:
            raise StoreError(f"The metadata of {self.location}/{name} is damaged.") from error
        if node is None and self.mark and name in self.mark["arrays"]:
            raise StoreError(f"{self.location}/{name} is missing. Restore the store.")
        return node if isinstance(node, zarr.Array) else None


def _check_lengths(X: Any, y: Any, where: str) -> None:
    if X.shape[0] != y.shape[0]:
        raise ValueError(f"X has {X.shape[0]} rows but y has {y.shape[0]}{where}.")
