"""What a command asks of its input, and Zarr stores of rows or of an image cube as that input."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate, pairwise

import click
import dask.array as da
import numpy as np
import pyarrow as pa
from sklearn.base import BaseEstimator

from .._passes.parts import reader_of
from .._passes.runner import active_client, watching
from .._storage.drafts import Draft, drafting
from .._storage.locations import Location
from .._storage.store import Store
from .._tables.containers import read_table, table_like
from .._tables.cubes import Cube, labeled_pixels, pixels_like
from .._tables.table import Kind, Table, all_numbers
from .._types import Column, Input
from .spellings import Use


@dataclass(frozen=True)
class Selection:
    """The options that say which part of DATA is what."""

    features: Sequence[str] = ()
    drop: Sequence[str] = ()
    keep: Sequence[str] = ()
    labels: str | None = None
    weights: str | None = None
    groups: str | None = None

    @property
    def beside(self) -> dict[str, str]:
        """The columns that a fit takes beside the features, by the names of its arguments."""
        named = {"y": self.labels, "sample_weight": self.weights, "groups": self.groups}
        return {role: name for role, name in named.items() if name}


@dataclass(frozen=True)
class Expected:
    """How the features are `read` from a frame, and their `names` and `kinds` at an earlier fit.

    A file's text is typed for the use of the `features` and `labels`. `named` lists the columns of
    other uses, as an estimator's parameter does. Labels that are text are matched with `classes`.
    """

    read: Callable[[Input], Table]
    names: Sequence[str] = ()
    kinds: Sequence[Kind] = ()
    features: Use = "feature"
    labels: Use = "label"
    named: Mapping[Use, Sequence[object]] = field(default_factory=dict)
    classes: Sequence[object] = ()

    @classmethod
    def by(cls, model: BaseEstimator) -> Expected:
        layer, names = model.hidden_layer_, list(getattr(model, "feature_names_in_", ()))
        kinds = layer.encoding.kinds if layer.encoding else all_numbers(model.n_features_in_)
        read, classes = partial(layer.table, owner="the model"), getattr(model, "classes_", ())
        labels: Use = "label" if len(classes) else "number"
        return cls(read, names, kinds, labels=labels, classes=np.asarray(classes).tolist())

    @classmethod
    def like(cls, table: Table) -> Expected:
        names, kinds = table.names, table.column_kinds
        read = partial(table_like, names=names, kinds=kinds, owner="DATA", known=table.seen)
        return cls(read, [] if names is None else names.tolist(), kinds)


@dataclass(frozen=True)
class Parts:
    """An input in order. Of any of its `parts`, a worker can read the `features` and `kept`."""

    features: Callable[..., Input]
    kept: Callable[..., pa.Table]
    parts: Sequence[object]
    sizes: Sequence[int]


@dataclass
class StoreInput:
    """It has the methods of a `TableInput`, but keeps its types whatever is expected."""

    store: Store
    selection: Selection

    def has(self, name: str) -> bool:
        return self.store.has(name)

    def read(self, beside: Mapping[str, str], staged: bool) -> tuple[Table, dict[str, Column]]:
        X = self._features()
        return read_table(X), {role: self._beside(X, name) for role, name in beside.items()}

    def parts(self, as_text: bool) -> Parts:
        X = self._features()
        kept = {name: self._beside(X, name) for name in self.selection.keep}
        if wide := [name for name, column in kept.items() if column.ndim != 1]:
            raise ValueError(f"--keep takes arrays of one value a row, and {wide[0]!r} is none.")
        return Parts(
            partial(_stored_features, reader_of(X), read_table(X).names),
            partial(_stored_columns, {name: reader_of(column) for name, column in kept.items()}),
            [slice(*span) for span in pairwise(accumulate(X.chunks[0], initial=0))],
            X.chunks[0],
        )

    def _features(self) -> da.Array:
        if self.selection.drop:
            raise click.UsageError("--drop takes columns of a table file; a store is used whole.")
        return self.store.read(["X", *self.selection.features][-1])

    def _beside(self, X: da.Array, name: str) -> da.Array:
        if len(column := self.store.read(name, rows=int(X.chunksize[0]))) != len(X):
            raise ValueError(f"{self.store.location} has {len(X)} rows, but {len(column)} {name}.")
        return column


def _stored_features(X: Input, names: np.ndarray | None, rows: slice) -> Table:
    return Table(X[rows], names)


def _stored_columns(columns: Mapping[str, Input], rows: slice) -> pa.Table:
    def as_arrow(values: np.ndarray) -> pa.Array:
        if values.dtype.kind != "O":
            return pa.array(values, from_pandas=True)
        # Objects may be of mixed types, and every block must give the same one.
        return pa.array([None if v is None or v != v else str(v) for v in values], pa.string())

    return pa.table({name: as_arrow(column[rows]) for name, column in columns.items()})


def holds_cube(store: Store, selection: Selection) -> bool:
    """Whether xarray wrote the store, and the features are other than one array of rows."""
    chosen = selection.features or ("X",)
    if len(chosen) == 1 and store.has(chosen[0]) and store.stored(chosen[0]).ndim <= 2:
        return False
    return not store.is_ours() and any(
        getattr(array.metadata, "dimension_names", None) or "_ARRAY_DIMENSIONS" in array.attrs
        for array in map(store.stored, store.names())
        if array.ndim > 1
    )


class CubeInput:
    """The rows are pixels, in an order of our own, so what is made of them is written as maps."""

    def __init__(self, store: Store, selection: Selection, expected: Expected) -> None:
        try:
            import xarray
        except ImportError:
            raise ValueError(f"{store.location} holds a cube. Install xarray to read it.") from None
        root, self.selection, self.expected = store.root, selection, expected
        self.scene = xarray.open_zarr(
            root.store, root.path or None, consolidated=False, decode_coords="all"
        )

    def read(self, beside: Mapping[str, str], staged: bool) -> tuple[Table, dict[str, Column]]:
        others = self._variables([*beside.values(), *self.selection.drop])
        cube = self._variables(self.selection.features or list(self.scene))
        cube, names = cube.drop_vars(list(others), errors="ignore"), self.expected.names or None
        if beside:
            return labeled_pixels(cube, {role: others[it] for role, it in beside.items()}, names)
        return pixels_like(cube, names, len(self.expected.kinds)), {}

    def write(self, maps: Mapping[str, Cube], target: Location, overwrite: bool) -> None:
        """The store comes to its place whole or not at all."""
        output = self._variables(self.selection.keep).assign(maps).drop_encoding()
        with drafting(target, overwrite) as draft, watching(active_client()):
            # xarray replaces the group's attributes, by which a draft is known as ours.
            output.attrs = json.loads(draft.metadata())["attributes"]
            for name, values in maps.items():
                output[name].data = values.data.map_blocks(_reaching, draft=draft, meta=values.data)
            # Zarr needs chunks of one size, and a chunk that it omits could as well be lost.
            sizes = {dim: max(c) for m in maps.values() for dim, c in m.chunksizes.items()}
            options = {"mode": "a", "consolidated": False, "write_empty_chunks": True}
            output.chunk(sizes).to_zarr(draft.location.store(), **options)
            draft.finish(list(output), {})

    def _variables(self, names: Sequence[str]) -> Cube:
        if absent := [name for name in names if name not in self.scene.data_vars]:
            raise ValueError(f"The cube has no variable {absent[0]!r}; it has {list(self.scene)}.")
        return self.scene[list(names)]


def _reaching(block: np.ndarray, draft: Draft) -> np.ndarray:
    """A worker that does not share the folder would write to one of its own."""
    draft.check_ours()
    return block
