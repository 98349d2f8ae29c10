"""Write a data set to a Zarr store, from any container that a fit takes."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from .._storage.locations import Location
from .._storage.store import check_lengths
from .._storage.zarr_writing import write_arrays
from .._types import Array, Input, Place, StorageOptions
from .containers import as_table, as_targets, as_vector
from .pairing import paired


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
    X, y, *others = paired(X, y=y, **(more or {}))
    table = as_table(X)
    arrays = {"X": table.array}
    if y is not None:
        one_column = getattr(y, "shape", ())[1:] == (1,)
        arrays["y"] = as_vector(y, "y") if one_column else as_targets(y)
        check_lengths(table.array, arrays["y"], "")
    arrays |= {name: as_vector(it, name) for name, it in zip(more or {}, others, strict=True)}
    return arrays, {"X": table.names}
