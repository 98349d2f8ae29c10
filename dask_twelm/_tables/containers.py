"""Turn whatever the user passes into one of three kinds of array, or into a Zarr store."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace

import dask
import dask.array as da
import numpy as np
import pandas as pd
import zarr
from scipy import sparse
from sklearn.exceptions import DataConversionWarning

from .._compat import is_loaded, meta_of
from .._core.block import stack
from .._core.labels import FEWEST_TOTALLED, none_for_gaps
from .._passes.runner import active_client, watching
from .._progress import warn
from .._storage.locations import Location
from .._storage.store import MAX_BLOCK_BYTES, check_lengths, lazy_array
from .._storage.zarr_writing import write_arrays
from .._types import Array, Column, Input, Matrix, Place, StorageOptions
from .cubes import refuse_cube
from .frames import as_frame, read_frame, read_like
from .lazy import array_of, check_fixed_order, is_lazy, paired
from .table import HOLDS, Kind, Seen, Table, find_columns, refuse_kind, string_names


def read_table(X: Input, name: str = "X", *, sized: bool = True) -> Table:
    """Check the shape and type of `X`; the values of an array are neither read nor copied.

    With `sized`, unknown chunk sizes are computed. Without, they stay unknown, unless the
    number of columns is unknown too.
    """
    if type(X) is np.ndarray and X.ndim == 2 and X.size and X.dtype.kind in "biuf":
        return Table(X)
    if not isinstance(X, Table):
        frame = as_frame(X, name)
        X = Table(*_unwrap(X, name)) if frame is None else read_frame(frame, name)
    array = X.array if hasattr(X.array, "dtype") else _from_sequence(X.array, name)
    if array.ndim != 2:
        remedy = "with reshape(-1, 1) if it is one feature, or reshape(1, -1) if it is one row"
        raise ValueError(
            f"Expected a 2D array for {name}, got dim {array.ndim} (shape={array.shape}). "
            f"Reshape your data {remedy if array.ndim < 2 else 'to (rows, features)'}."
        )
    array = (
        _lazy_matrix(array, name, sized) if isinstance(array, da.Array) else _matrix(array, name)
    )
    for size, what in zip(array.shape, ("sample", "feature"), strict=True):
        if size == 0:
            raise ValueError(
                f"{name} has 0 {what}(s) (shape={array.shape}) while a minimum of 1 is required."
            )
    return replace(X, array=array, encode=None)


def as_table(X: Input, name: str = "X", *, sized: bool = True) -> Table:
    """`read_table`, for uses that have no encoding of text and timestamps."""
    table = read_table(X, name, sized=False)
    for column, kind in enumerate(table.kinds or ()):
        if kind in ("text", "time"):
            raise ValueError(
                f"Column {table.label(column)!r} of {name} holds {HOLDS[kind]}, but only numbers "
                "can be used here. Drop the column, or give the table straight to fit, which "
                "encodes it, and builds any graph from the encoded rows."
            )
    return read_table(table, name) if sized and table.lazy else table


def table_like(
    X: Input,
    names: np.ndarray | None,
    kinds: Sequence[Kind],
    owner: str,
    *,
    sized: bool = False,
    known: Mapping[int, Seen] | None = None,
) -> Table:
    """The columns of `X` that a model was fitted on: by name if both have names, else by place."""
    if not isinstance(X, np.ndarray) and (frame := as_frame(X, "X")) is not None:
        X = read_like(frame, names, kinds, known or {})
    table = read_table(X, sized=sized)
    if names is not None and table.names is not None and list(names) != list(table.names):
        columns = find_columns(list(names), list(table.names))
        found = table.kinds and tuple(table.kinds[column] for column in columns)
        chosen = Table(table.array[:, columns], names, found, grid=table.grid)
        table = read_table(chosen, sized=sized)
    if len(table.column_kinds) != len(kinds):
        raise ValueError(
            f"X has {len(table.column_kinds)} features, but {owner} is expecting {len(kinds)} "
            "features as input. Pass the columns that it was fitted on."
        )
    if table.column_kinds != tuple(kinds):
        for column, (kind, fitted) in enumerate(zip(table.column_kinds, kinds, strict=True)):
            if HOLDS[kind] != HOLDS[fitted]:
                refuse_kind(column if names is None else names[column], "X", HOLDS[kind], fitted)
    return table


def as_vector(values: Input, name: str) -> Column:
    """One value a row, as a 1-D NumPy array or a Dask array with known chunk sizes.

    Missing values are NaN among numbers and None (or NaN) in an object array.
    """
    if type(values) is np.ndarray and values.ndim == 1 and values.dtype.kind in "biufU":
        return values
    if (frame := as_frame(values, name)) is not None:
        if frame.ndim == 2:
            _check_one_column((np.nan, len(frame.columns)), name)
            frame = frame.iloc[:, 0]
        if is_lazy(frame):
            return _settled(array_of(frame, _labels, np.empty(0, object)), name)
        return _labels(frame)
    if isinstance(values, pd.Index | pd.api.extensions.ExtensionArray):
        return _labels(pd.Series(values))

    values, _ = _unwrap(values, name)
    if sparse.issparse(values):
        raise ValueError(f"{name} is sparse; pass a dense array with one value a row.")
    if isinstance(values, da.Array):
        values = _with_sizes(values)
    elif isinstance(values, np.matrix) or not isinstance(values, np.ndarray):
        objects, values = np.asarray(values, object), np.asarray(values)
        if values.dtype.kind in "US" and not all(isinstance(v, str | bytes) for v in objects.flat):
            values = objects  # A marker among text keeps its type.
    if values.ndim != 1:
        _check_one_column(values.shape, name)
        values = values[:, 0]
    if values.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: {name} is {values.dtype}.")
    if not isinstance(values, da.Array):
        return _labels(values)
    if np.ma.isMaskedArray(meta_of(values)) or values.dtype.kind == "T":
        return _settled(values.map_blocks(_labels, meta=np.empty(0, object)), name)
    return values


def as_targets(y: Input) -> Array:
    """`as_vector`, or a dense numeric matrix for a y of two dimensions."""
    if sparse.issparse(y):
        raise ValueError("y is sparse; pass a dense array.")
    shaped = y if hasattr(y, "ndim") else as_frame(y, "y")
    n_dimensions = np.asarray(y, object).ndim if shaped is None else shaped.ndim
    return as_table(y, "y").array if n_dimensions == 2 else as_vector(y, "y")


def check_amounts(y: Array) -> None:
    """Refuse targets that a regressor would take for plain numbers, though they are not."""
    if y.dtype.kind in "mM":
        raise ValueError(
            f"y holds times ({y.dtype}), whose numbers depend on how they are stored. Convert them "
            "to a unit, such as y / np.timedelta64(1, 'h'), and drop the rows that are NaT."
        )
    if y.dtype.kind not in "iuf":
        return
    with watching(active_client()), np.errstate(all="ignore"):
        if isinstance(y, da.Array):
            # To spare a pass over a lazy y, its last chunk must first give cause for one.
            last = np.asarray(y.blocks[max(np.flatnonzero(y.chunks[0]), default=0)], float)
            if not (abs(last[-1:]) >= np.nanmax(abs(last), axis=0, initial=0)).any():
                return
        sums = (np.nansum(y[:-1], 0, float), np.sum(abs(y[:-1]) > 0, axis=0), y[-1:].sum(0, float))
        others, n_terms, total = dask.compute(*sums) if isinstance(y, da.Array) else sums
        # Each term may have been rounded after the sum was made.
        is_total = np.isclose(total, others, rtol=1e-5, atol=0) & (n_terms >= FEWEST_TOTALLED)
    if np.all(is_total & (total != 0) & np.isfinite(total)):
        raise ValueError(
            f"The last row of y, {total}, is the sum of all the others, as in a row of totals. "
            "Drop that row."
        )


def _unwrap(X: Input, name: str) -> tuple[Input, np.ndarray | None]:
    """The array inside a Zarr or xarray object, and the names of its columns."""
    xarray = sys.modules.get("xarray")
    if isinstance(X, zarr.Group):
        raise TypeError(f"{name} must be an array, not a store; open it with read_zarr(path).")
    if isinstance(X, str | os.PathLike):
        raise TypeError(
            f"{name} must be the data itself, not a name or a path. Pass a column as frame[name], "
            "and open a file with dask.dataframe.read_parquet(path) or read_zarr(path)."
        )
    refuse_cube(X, name)
    check_fixed_order(X, name)
    if xarray and isinstance(X, xarray.DataArray):
        names = string_names(X.indexes.get(X.dims[1], ())) if X.ndim == 2 else None
        on_disk = X.chunks is None and not is_loaded(X)
        return (X.chunk("auto") if on_disk else X).data, names
    if isinstance(X, zarr.Array):
        X = lazy_array(X)
    return X, getattr(X, "feature_names", None) if isinstance(X, da.Array) else None


def _from_sequence(rows: Input, name: str) -> np.ndarray:
    if isinstance(rows, tuple) and len(rows) == 2 and np.ndim(rows[0]) == 2:
        raise TypeError(f"{name} must be an array, not a pair; for a store, read_zarr(path)[0].")
    if isinstance(rows[0] if isinstance(rows, list) and rows else rows, Mapping):
        raise ValueError(
            f"{name} must be an array or a table, not made of dicts. Use pandas.DataFrame(rows), "
            "or pandas.DataFrame([row]) for one."
        )
    try:
        array = np.asarray(rows)
    except ValueError as error:
        raise ValueError(f"The rows of {name} must all have the same length.") from error
    # One string turns every number into text, which would hide the column at fault.
    return np.asarray(rows, dtype=object) if array.dtype.kind in "US" else array


def _matrix(block: Input, name: str) -> Matrix:
    """A 2-D block as a CSR array, or as a real NumPy array with NaN for what is missing."""
    remedy = "Estimators encode text and timestamps if you pass them in a DataFrame."
    if block.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: {name} is {block.dtype}.")
    if block.dtype.kind not in "biufO":
        holds = "text" if block.dtype.kind in "UST" else f"values of type {block.dtype}"
        raise ValueError(f"{name} holds {holds}, but an array must be numeric. {remedy}")
    if hasattr(block, "to_scipy_sparse"):  # An array of the `sparse` package.
        block = block.to_scipy_sparse()
    if sparse.issparse(block):
        return sparse.csr_array(block)
    if np.ma.isMaskedArray(block):
        block = np.ma.filled(block.astype(np.result_type(block.dtype, np.float32)), np.nan)
    if block.dtype.kind != "O":
        return block if isinstance(block, np.memmap) else np.asarray(block)
    numbers = np.empty(block.shape)
    for column, values in enumerate(np.asarray(block).T):
        # Text is refused even if it looks like a number.
        if any(issubclass(kind, str | bytes) for kind in set(map(type, values))):
            example = next(v for v in values if isinstance(v, str | bytes))[:30]
            raise ValueError(
                f"Column {column} of {name} holds text, such as {example!r}, but an array must be "
                f"numeric. {remedy}"
            )
        try:
            numbers[:, column] = none_for_gaps(values).astype(float)
        except (TypeError, ValueError) as error:
            raise type(error)(f"Column {column} of {name} is not numeric: {error}") from error
    return numbers


def _lazy_matrix(X: da.Array, name: str, sized: bool) -> da.Array:
    meta, is_dense = _matrix(meta_of(X), name), type(meta_of(X)) is np.ndarray
    if sized or np.isnan(X.shape[1]):
        X = _with_sizes(X)
    if X.numblocks[1] == 1 and X.dtype.kind != "O" and (is_dense or sparse.issparse(meta_of(X))):
        return X
    rows = max(1, MAX_BLOCK_BYTES // max(1, X.shape[1] * X.dtype.itemsize))
    if is_dense and X.numblocks[1] > 1 and max(X.chunks[0]) > rows:
        # Joined as they are, tall columns would be one huge block.
        X = X.rechunk({0: rows}, method="tasks")
    width = {"k": X.shape[1]}
    return da.blockwise(_join_columns, "ik", X, "ij", new_axes=width, meta=meta, what=name)


def _join_columns(blocks: list, what: str) -> Matrix:
    """Objects are judged once they are joined, so that a message names the right column."""
    columns = [(block if block.dtype.kind == "O" else _matrix(block, what)).T for block in blocks]
    return _matrix(stack(columns).T, what)


def _with_sizes(array: da.Array) -> da.Array:
    if not np.isnan(array.shape).any():
        return array
    # compute_chunk_sizes works in place, and the caller's array is not ours to change.
    with watching(active_client()):
        return array.copy().compute_chunk_sizes()


def _check_one_column(shape: tuple, name: str) -> None:
    if len(shape) != 2 or shape[1] != 1:
        hint = " For several labels a row, use scikit-learn's MultiOutputClassifier."
        raise ValueError(
            f"{name} should be a 1d array, got an array of shape {shape} instead."
            + (hint if name == "y" and len(shape) == 2 else "")
        )
    warn(
        f"A column-vector {name} was passed when a 1d array was expected. "
        f"Change the shape of {name} to (n_samples,), for example with ravel().",
        DataConversionWarning,
    )


def _labels(values: Input) -> np.ndarray:
    """A series or a 1-D array in a type that `np.unique` and scikit-learn understand.

    A gap is NaN or NaT; or it is None, where floats would change the other values.
    """
    if np.ma.isMaskedArray(values):
        missing, present = np.ma.getmaskarray(values), values.compressed()
    elif isinstance(values.dtype, np.dtype) and values.dtype.kind not in "OT":
        return np.asarray(values)
    elif isinstance(values, pd.Series):
        missing = values.isna().to_numpy()
        present = np.asarray(values[~missing].infer_objects())
    else:
        return none_for_gaps(values.astype(object, copy=False))
    if not missing.any():
        return present.astype(object) if present.dtype.kind == "T" else present
    dtype = (
        present.dtype if present.dtype.kind in "mMf" else float if _fit_floats(present) else object
    )
    labels = np.full(len(missing), None).astype(dtype)
    labels[~missing] = present
    return labels


def _fit_floats(values: np.ndarray) -> bool:
    """Whether `values` are numbers that float64 holds exactly."""
    kind = values.dtype.kind
    return kind == "f" or (kind in "iu" and bool((np.abs(values) < 2**53).all()))


def _settled(labels: da.Array, name: str) -> da.Array:
    """Find the sizes and the common type of blocks whose type depends on what is missing."""
    describe = dask.delayed(_describe_labels, name=f"measure-{name}")
    with watching(active_client()):
        lengths, dtypes, fit = zip(*dask.compute(*map(describe, labels.to_delayed())), strict=True)
    types = {dtype for dtype, length in zip(dtypes, lengths, strict=True) if length}
    dtype = np.result_type(*types) if len(types) == 1 or (types and all(fit)) else np.dtype(object)
    return labels.map_blocks(np.asarray, dtype, chunks=(lengths,), meta=np.empty(0, dtype))


def _describe_labels(block: np.ndarray) -> tuple[int, np.dtype, bool]:
    return len(block), block.dtype, _fit_floats(block) or not len(block)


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
