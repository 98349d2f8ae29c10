"""The pixels of an xarray object as rows, and results back on their grid.

Rows follow each other tile by tile, so that no task needs more than one chunk of each band.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import Any, TypeAlias

import dask
import dask.array as da
import numpy as np
import pandas as pd
from dask.array.core import normalize_chunks

from .._compat import is_loaded, meta_of
from .._core.labels import identity
from .._passes.parts import PART_BYTES
from .._passes.runner import active_client, watching
from .._types import Array, Input
from .lazy import chunks_of, from_calls
from .table import PixelGrid, Table, find_columns, string_names

Cube: TypeAlias = Any
"""An xarray DataArray or Dataset. That package is optional, so nothing here imports it."""

Names: TypeAlias = "Sequence[str] | np.ndarray | None"


def is_cube(X: Input, y: Input = None, names: Names = None) -> bool:
    """A DataArray of two dimensions is a table, unless y or a model's `names` show otherwise."""
    xarray = sys.modules.get("xarray")
    if not (xarray and isinstance(X, xarray.DataArray | xarray.Dataset)):
        return False
    if isinstance(X, xarray.Dataset) or X.ndim != 2:
        return len(X.dims) > 2 or isinstance(X, xarray.Dataset)
    if _holds_features(X, X.dims[1], names):
        return string_names(X[X.dims[1]].values) is None
    return _holds_features(X, X.dims[0], names) or getattr(y, "dims", None) == X.dims[1:]


def refuse_cube(X: Input, name: str, y: Input = None, names: Names = None) -> None:
    if is_cube(X, y, names):
        raise TypeError(
            f"{name} is a cube, but rows are needed here. Of a Dataset pass one of its variables, "
            "and make the pixels of a DataArray rows, as by cube.stack(pixel=['y', 'x']).T."
        )


def pixels_like(cube: Cube, names: Names, n_features: int) -> Table:
    """The pixels for a model. If its features have no names, only their number shows the bands."""
    variables = _variables(cube)
    if names is not None:
        bands = [dim for dim in cube.dims if _holds_features(cube, dim, names)]
        variables = _wanted(variables, bands, names)
    elif len(variables) == n_features:
        bands = []
    elif len(bands := [d for d in cube.dims if cube.sizes[d] == n_features]) != 1:
        raise ValueError(
            f"The model's {n_features} features have no names, so just one dimension must have "
            f"that size, but X has {dict(cube.sizes)}. Pass a Dataset with a variable for each."
        )
    widest_first = sorted(variables.values(), key=lambda variable: -variable.ndim)
    dims = dict.fromkeys(d for variable in widest_first for d in variable.dims if d not in bands)
    return _pixels(cube, variables, tuple(dims), names)


def labeled_pixels(
    cube: Cube, maps: Mapping[str, Input], names: Names = None
) -> tuple[Table, dict[str, Input]]:
    """The pixels that the map "y" covers, and each map's value at them.

    The dimensions that y lacks hold the features. `names` are those of a fitted model.
    """
    y, maps = maps["y"], dict(maps)
    dims = tuple(d for d in getattr(y, "dims", ()) if d != "output")
    if not dims or not hasattr(y, "ndim"):
        raise ValueError("X is a cube, so y must be a DataArray with some of its dimensions.")
    cube, maps["y"] = _aligned(cube, y, "y")
    # Other variables, such as a projection or the bounds of cells, describe no pixel.
    variables = {
        name: variable
        for name, variable in _variables(cube).items()
        if len(set(variable.dims) & set(dims)) >= min(2, len(dims), variable.ndim)
    }
    if names is not None:
        variables = _wanted(variables, set(cube.dims) - set(dims), names)
    elif y.name is not None and y.name in variables:
        raise ValueError(
            f"X has a variable {y.name!r}, as y is called, so the labels would be a feature. "
            f"Pass X.drop_vars({y.name!r}), or rename y."
        )
    table = _pixels(cube, variables, dims, names)
    for name, values in maps.items():
        if np.ndim(values) and table.grid:
            covered, values = _aligned(cube, values, name)
            if covered.sizes != cube.sizes or not set(values.dims) <= {*dims, "output"}:
                raise ValueError(f"{name} must have one value for each pixel of y.")
            rows = _as_rows(table.grid, [_masked(values) if name == "y" else values])
            maps[name] = rows if "output" in values.dims else rows[:, 0]
    return table, maps


def only_labeled(table: Table, maps: Mapping[str, Input]) -> tuple[Table, dict[str, Input]]:
    """Without the pixels whose y is missing. A tile that has no label is never read.

    Few pixels are read once, and put in the order of the grid, which no chunking changes.
    """
    assert table.grid is not None
    arrays = {"X": table.array} | {name: rows for name, rows in maps.items() if np.ndim(rows)}
    X, y, tiles = table.array, maps["y"], table.grid.tiles
    with watching(active_client()):
        if table.lazy:
            calls = [(_count, labels) for labels in chunks_of(y)]
            counts = from_calls(
                "labels", calls, ((1,) * len(calls),), np.empty(0, int), y
            ).compute()
        else:
            counts = _count(y)
        if not counts.any():
            raise ValueError("y has no label: every pixel of it is missing.")
        arrays = {name: _taken(rows, y, counts) for name, rows in arrays.items()}
        if table.lazy and counts.sum() * X.shape[1] * X.dtype.itemsize <= PART_BYTES:
            places = da.indices(tuple(map(sum, tiles)), chunks=tiles)
            places = _taken(_tile_rows(table.grid, list(places)), y, counts)
            found, places = dask.compute(arrays, places)
            arrays = {name: rows[np.lexsort(places.T[::-1])] for name, rows in found.items()}
    return replace(table, array=arrays.pop("X")), {**maps, **arrays}


def _taken(rows: Input, y: Input, counts: np.ndarray) -> Array:
    """The rows that have a label, of which each tile has these `counts`."""
    if not isinstance(rows, da.Array):
        return rows[_has_label(y)]
    tiles = zip(chunks_of(rows), chunks_of(y), counts, strict=True)
    calls = [(_taken, tile, labels, None) for tile, labels, count in tiles if count]
    chunks = tuple(counts[counts > 0].tolist()), *rows.chunks[1:]
    return from_calls("labelled", calls, chunks, meta_of(rows), rows, y)


def _has_label(y: np.ndarray) -> np.ndarray:
    return pd.notna(y).reshape(len(y), -1).any(axis=1)


def _count(y: np.ndarray) -> np.ndarray:
    return _has_label(y).sum(keepdims=True)


def on_grid(pixels: Table, values: Array, more: Mapping[str, Input]) -> Cube:
    """A value for each pixel, or several along `more` dimensions with these coordinates."""
    grid = pixels.grid
    assert grid is not None
    if isinstance(values, da.Array):
        shapes = list(product(*grid.tiles))
        rows = values.rechunk({0: tuple(map(math.prod, shapes))}, method="tasks")
        shapes = [shape + values.shape[1:] for shape in shapes]
        calls = [(np.reshape, *pair) for pair in zip(chunks_of(rows), shapes, strict=True)]
        meta = np.empty((0,) * len(shapes[0]), rows.dtype)
        values = from_calls("map", calls, grid.tiles + rows.chunks[1:], meta, rows)
    else:
        values = values.reshape(*map(sum, grid.tiles), *values.shape[1:])
    coords = grid.coords.drop_vars(list(more), errors="ignore").coords
    result = sys.modules["xarray"].DataArray(values, coords, (*grid.dims, *more), "prediction")
    return result.assign_coords(more)


def _variables(cube: Cube) -> dict[Hashable, Cube]:
    if not isinstance(cube, Mapping):
        return {None: cube}
    return {name: variable for name, variable in cube.items() if variable.ndim}


def _labels(cube: Cube, dim: Hashable) -> list[str]:
    """What the features along a dimension are called: "red", or else as in "band=4"."""
    values = cube[dim].values
    if values.dtype.kind == "S" or string_names(values) is not None:
        return [str(v.decode() if isinstance(v, bytes) else v) for v in values]
    if values.dtype.kind == "M":
        values = np.datetime_as_string(values, "auto")
    return [f"{dim}={value!s}".removesuffix(".0") for value in values]


def _parts(names: Names) -> set[str]:
    """A feature of several dimensions is named by each, as in "red, time=2020-05-01"."""
    names = [] if names is None else list(names)
    return {identity(part) for name in names for part in (name, *name.split(", "))}


def _holds_features(cube: Cube, dim: Hashable, names: Names) -> bool:
    """Whether some of a model's features are named after the coordinates of this dimension."""
    parts = _parts(names)
    if parts and dim in cube.coords and cube[dim].dtype.kind in "OSTU":
        return not parts.isdisjoint(map(identity, _labels(cube, dim)))
    return any(part.startswith(identity(f"{dim}=")) for part in parts)


def _wanted(variables: Mapping, bands: Collection, names: Names) -> dict[Hashable, Cube]:
    parts = _parts(names)
    variables = {name: v for name, v in variables.items() if set(v.dims) - set(bands)}
    named = {name: v for name, v in variables.items() if identity(str(name)) in parts}
    if not any(set(v.dims) & set(bands) for v in named.values()):
        named |= {name: v for name, v in variables.items() if set(v.dims) & set(bands)}
    if not named:
        find_columns([] if names is None else list(names), [])
    return named


def _pixels(cube: Cube, variables: Mapping, dims: tuple[Hashable, ...], known: Names) -> Table:
    banded = [name for name, variable in variables.items() if set(variable.dims) - set(dims)]
    parts, names = _parts(known), []
    for name, variable in variables.items():
        if variable.dtype.kind not in "biuf":
            raise ValueError(f"{name or 'X'} holds {variable.dtype}, but a cube must be numbers.")
        bands = [dim for dim in variable.dims if dim not in dims]
        labels = [_labels(cube, dim) for dim in bands]
        for dim, found in zip(bands, labels, strict=True):
            if parts and dim not in cube.coords and not parts.issuperset(map(identity, found)):
                raise ValueError(f"The model has other bands than X. Give {dim!r} its coordinates.")
        is_named = identity(str(name)) in parts if parts else banded != [name]
        if name is not None and is_named:
            labels.append([str(name)])
        names += [", ".join(sorted(label)) for label in product(*labels)]
    if not (dims and names and all(names) and all(cube.sizes.values())):
        raise ValueError(
            f"X has the dimensions {dict(cube.sizes)}, and its pixels {list(dims)}. It needs "
            "pixels, and another dimension or the variables of a Dataset for the features."
        )
    if len(set(names)) < len(names) and not parts:
        raise ValueError("Several bands of X have the same name. Give each its own.")

    shape = tuple(cube.sizes[dim] for dim in dims)
    tiles = tuple((size,) for size in shape)
    lazy = [v for v in variables.values() if v.chunks or not is_loaded(v)]
    if lazy:
        first = max(lazy, key=lambda variable: variable.ndim)
        chunks = (first if first.chunks else first.chunk("auto")).chunksizes
        tiles = tuple(chunks.get(dim, whole) for dim, whole in zip(dims, tiles, strict=True))
        # A tile holds all bands, so chunks of a single band may have to be cut.
        most = PART_BYTES // (len(names) * max(first.dtype.itemsize, 4))
        if math.prod(map(max, tiles)) > most:
            tiles = normalize_chunks("auto", shape, most // 2, np.uint8, tiles)
    coords = cube.coords.to_dataset().drop_dims(set(cube.dims) - set(dims), errors="ignore")
    grid = PixelGrid(dims, tiles, coords, bool(lazy))
    rows = _as_rows(grid, [_masked(variable) for variable in variables.values()])
    return Table(rows, np.array(names, object), grid=grid)


def _masked(values: Cube) -> Cube:
    """Rasters that were not decoded still have their mark of no data, and name it."""
    marks = [values.attrs.get(name) for name in ("_FillValue", "missing_value", "nodata")]
    marks = [""] if values.dtype.kind in "OTU" else [m for m in marks if m is not None]
    if marks and not (values.chunks or is_loaded(values)):
        values = values.chunk("auto")
    for mark in np.ravel(marks):
        values = values.where(values != mark)
    return values


def _aligned(cube: Cube, values: Input, name: str) -> tuple[Cube, Cube]:
    """The pixels that both have, in the cube's order. One must cover the other."""
    if not hasattr(values, "dims") or set(values.dims) - {*cube.dims, "output"}:
        raise ValueError(
            f"{name} must be a DataArray with some of the dimensions of X, {list(cube.dims)}, and "
            "with no other but 'output'. Rename its dimensions."
        )
    for dim in set(values.dims) & set(cube.dims):
        ours, theirs = cube.indexes.get(dim), values.indexes.get(dim)
        if ours is None or theirs is None or ours.equals(theirs):
            if cube.sizes[dim] == values.sizes[dim]:
                continue
        elif theirs.is_unique and ours.is_unique:
            order, near = theirs.argsort(), {}
            if "f" in (kinds := {ours.dtype.kind, theirs.dtype.kind}) and kinds <= set("iuf"):
                # Coordinates that were computed or stored otherwise differ by their rounding.
                step = np.diff(np.sort(ours)).min() if len(ours) > 1 else 0
                near = {"method": "nearest", "tolerance": step / 20}
            at = theirs[order].get_indexer(ours, **near)
            if len(shared := np.flatnonzero(at >= 0)) == min(len(ours), len(theirs)) > 0:
                cube = cube.isel({dim: _as_slice(shared)})
                values = values.isel({dim: _as_slice(order[at[shared]])})
                continue
        raise ValueError(
            f"X and {name} are on different grids along {dim!r}. Bring {name} onto that of X, as "
            f"by {name}.reindex_like(X, method='nearest', tolerance=...)."
        )
    return cube, values


def _as_slice(positions: np.ndarray) -> slice | np.ndarray:
    """Dask slices each chunk by itself, but shuffles for a list of positions."""
    first, last = positions[[0, -1]].tolist()
    step = 1 if first <= last else -1
    if not np.array_equal(positions, np.arange(first, last + step, step)):
        return positions
    return slice(first, last + step if last + step >= 0 else None, step)


def _as_rows(grid: PixelGrid, arrays: Sequence[Cube]) -> Array:
    """The arrays side by side. One that lacks a dimension of the grid is the same all along it."""
    sizes = dict(zip(grid.dims, map(sum, grid.tiles), strict=True))
    data: list[Any] = []
    for array in arrays:
        variable = array.variable
        bands = {dim: size for dim, size in variable.sizes.items() if dim not in sizes}
        chunks = dict(zip(grid.dims, grid.tiles, strict=True)) | dict.fromkeys(bands, -1)
        if grid.lazy:
            variable = variable.to_base_variable().chunk({d: chunks[d] for d in variable.dims})
        values = variable.set_dims(sizes | bands).data
        data.append(values.rechunk(tuple(chunks.values())) if grid.lazy else np.asarray(values))
    return _tile_rows(grid, data) if grid.lazy else _join(len(sizes), *data)


def _tile_rows(grid: PixelGrid, arrays: Sequence[da.Array]) -> da.Array:
    n_dims = len(grid.dims)
    calls = [(_join, n_dims, *tiles) for tiles in zip(*map(chunks_of, arrays), strict=True)]
    width = sum(math.prod(array.shape[n_dims:]) for array in arrays)
    chunks = tuple(map(math.prod, product(*grid.tiles))), (width,)
    meta = np.empty((0, 0), np.result_type(*(array.dtype for array in arrays)))
    return from_calls("pixels", calls, chunks, meta, *arrays)


def _join(n_dims: int, *tiles: np.ndarray) -> np.ndarray:
    """A lone tile is not copied, whether its bands come first or last."""
    parts = [tile.reshape(math.prod(tile.shape[:n_dims]), -1) for tile in tiles]
    return parts[0] if len(parts) == 1 else np.hstack(parts)
