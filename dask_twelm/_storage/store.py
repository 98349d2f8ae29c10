"""Data sets as Zarr stores."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import dask.array as da
import numpy as np
import zarr

from .._tables.containers import as_table, as_targets, as_vector
from .._types import Array, Input, Place, StorageOptions
from .locations import Location
from .retries import with_retries
from .zarr_chunks import lazy_array
from .zarr_format import StoreError, mark_of, own_mark
from .zarr_writing import write_arrays


def write_zarr(
    path: Place,
    X: Input,
    y: Input = None,
    *,
    chunk_rows: int | None = None,
    overwrite: bool = False,
    storage_options: StorageOptions = None,
) -> None:
    """Write a data set to a Zarr group with the arrays "X" and "y", block by block.

    Every chunk is written, with a checksum, and the group is marked complete last, so
    `read_zarr` can tell a damaged or unfinished store from a sound one.

    Parameters
    ----------
    path : path or URL
        Where to write. On a cluster, every worker must see the same place.
    X : array-like of shape (n_rows, n_features)
        Numbers, in any container that `fit` accepts. The names of a frame's columns are kept.
    y : array-like of shape (n_rows,) or (n_rows, n_outputs), optional
        Labels or targets.
    chunk_rows : int, optional
        Rows in a chunk. The default gives chunks of 8 MiB.
    overwrite : bool, default=False
        Replace a Zarr store at `path`, once the new one is complete. `X` and `y` may come from
        the old one. Anything other than a Zarr store is never replaced.
    storage_options : dict, optional
        Passed to fsspec for a URL.

    Examples
    --------
    >>> import dask.array as da
    >>> from dask_twelm import read_zarr, write_zarr
    >>> X = da.random.default_rng(0).normal(size=(1000, 4), chunks=(250, 4))
    >>> write_zarr("train.zarr", X, X[:, 0] > 0)
    >>> [array.shape for array in read_zarr("train.zarr")]
    [(1000, 4), (1000,)]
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
    X: Input, y: Input, more: Mapping[str, Input] | None = None
) -> tuple[dict[str, Array], dict[str, np.ndarray | None]]:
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
    path: Place,
    *,
    X: str = "X",
    y: str | None = "y",
    storage_options: StorageOptions = None,
) -> tuple[da.Array, da.Array | None]:
    """Open a Zarr store as lazy Dask arrays, cut into blocks of whole rows.

    In a store from `write_zarr`, a missing or damaged chunk is an `OSError` when it is read.
    In any other, absent chunks give a warning now. Values packed by xarray are decoded.

    Parameters
    ----------
    path : path or URL
        A group or a single array, of Zarr format 2 or 3, in a folder or a zip file.
    X : str, default="X"
        The name of the array of features in the group.
    y : str or None, default="y"
        The name of the array of labels. None leaves them unread.
    storage_options : dict, optional
        Passed to fsspec for a URL.

    Returns
    -------
    X : dask.array.Array of shape (n_rows, n_features)
    y : dask.array.Array of shape (n_rows,), or None if the store has no array "y"

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from dask_twelm import LRTELMClassifier, read_zarr, write_zarr
    >>> write_zarr("wine.zarr", *load_wine(return_X_y=True))
    >>> X, y = read_zarr("wine.zarr")
    >>> labels = LRTELMClassifier(50, random_state=0).fit(X, y).predict(X)  # lazy, as X is
    >>> labels[[0, -1]].compute()
    array([0, 2])
    """
    store = Store(path, storage_options)
    if y is None or (y == "y" and not store.has(y)):
        return store.read(X), None
    return store.read_with(X, y)


class Store:
    """A finished Zarr group, open for reading. A lone array counts as a group with only "X"."""

    def __init__(self, path: Place, options: StorageOptions = None) -> None:
        self.location = Location.of(path, options)
        self.root = self.location.open()
        self.attributes: dict[str, Any] = dict(self.root.attrs)
        self._consolidated = bool(getattr(self.root.metadata, "consolidated_metadata", None))
        self._mark = mark_of(self.root, str(self.location))
        if isinstance(self.root, zarr.Group) and self._mark and not self._mark.get("complete"):
            raise StoreError(
                f"{self.location} is incomplete: its write was interrupted or is still running. "
                "Write it again with overwrite=True."
            )

    def is_ours(self) -> bool:
        """Whether this package wrote the store, and not just the one that it was derived from."""
        nodes = map(self._node, self._mark.get("arrays", ["X"]) if self._mark else ())
        arrays = (node for node in nodes if isinstance(node, zarr.Array))
        return any(own_mark(array, str(self.location), self._consolidated) for array in arrays)

    def names(self) -> list[str]:
        if isinstance(root := self.root, zarr.Array):
            return ["X"]
        return with_retries(self.location, lambda: sorted(root.array_keys()))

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
        return lazy_array(array, place, rows, self._consolidated)

    def read_with(self, features: str, labels: str) -> tuple[da.Array, da.Array]:
        """Features and their labels, in the same blocks where the stored chunks allow."""
        X = self.read(features)
        y = self.read(labels, rows=int(X.chunksize[0]))
        _check_lengths(X, y, f" in {self.location}")
        return X, y

    def _find(self, name: str) -> zarr.Array | None:
        node, place = self._node(name), self.location / name
        if node is None and name == "X" and self._node("indptr") is not None:
            node, place = self.root, self.location
        if isinstance(node, zarr.Group):
            if "indptr" in node:
                raise ValueError(
                    f"{place} is a group that holds a sparse matrix (CSR or CSC), not an array. "
                    "Read it with the library that wrote it, such as anndata, and pass the matrix."
                )
            raise ValueError(f"{place} is a group; name one of {sorted(node.keys())} within it.")
        if node is None and self._mark and name in self._mark.get("arrays", ()) and self.is_ours():
            raise StoreError(f"{place} is missing. Restore the store.")
        return node

    def _node(self, name: str) -> zarr.Array | zarr.Group | None:
        if isinstance(self.root, zarr.Array):
            return self.root if name == "X" else None
        # Not through the group, whose consolidated metadata may be older than the array's own.
        path, zarr_format = self.root.store_path / name, self.root.metadata.zarr_format
        try:
            return with_retries(
                self.location, lambda: zarr.open(path, mode="r", zarr_format=zarr_format)
            )
        except FileNotFoundError:
            return None
        except (ValueError, TypeError, KeyError) as error:
            raise StoreError(f"The metadata of {self.location}/{name} is damaged.") from error


def _check_lengths(X: Array, y: Array, where: str) -> None:
    if X.shape[0] != y.shape[0]:
        raise ValueError(f"X has {X.shape[0]} rows but y has {y.shape[0]}{where}.")
