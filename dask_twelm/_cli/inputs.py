"""A Zarr store or table files as the input of a command. The two have the same methods."""

from __future__ import annotations

import uuid
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import accumulate, pairwise

import click
import dask.array as da
import numpy as np
import pyarrow as pa
from sklearn.base import BaseEstimator

from .._passes.parts import reader_of
from .._passes.runner import map_in_order
from .._progress import Progress
from .._storage.store import Store
from .._storage.zarr_writing import write_arrays
from .._tables.containers import as_table, as_vector, read_table, table_like
from .._tables.frames import list_of
from .._tables.learning import EncodingSpec
from .._tables.table import Kind, Table, all_numbers, named_columns
from .._types import Column, Input
from .files.paths import Scratch
from .files.reading import Columns, TableFiles
from .files.spellings import Spelling, Use
from .options import Names

_NAMED_USES: dict[str, Use] = {"categorical_features": "category", "text_features": "text"}


@dataclass(frozen=True)
class Selection:
    """`features`, `drop` and `keep` are the options of these names.

    `columns` names the other columns that are no features, by what they are for, such as "y",
    "sample_weight" and "groups".
    """

    features: Names = ()
    drop: Names = ()
    keep: Names = ()
    columns: Mapping[str, str] = field(default_factory=dict)

    @property
    def names(self) -> list[str]:
        return [*self.features, *self.drop, *self.keep, *self.columns.values()]


@dataclass(frozen=True)
class Expected:
    """The features that a model was fitted on, how it reads them from a frame, and its classes."""

    names: Sequence[str]
    kinds: tuple[Kind, ...]
    read: Callable[[Input], Table]
    classes: np.ndarray | None = None

    @classmethod
    def by(cls, model: BaseEstimator) -> Expected:
        layer, names = model.hidden_layer_, list(getattr(model, "feature_names_in_", ()))
        kinds = layer.encoding.kinds if layer.encoding else all_numbers(model.n_features_in_)
        read = partial(layer.table, owner="the model")
        return cls(names, kinds, read, getattr(model, "classes_", None))

    @classmethod
    def like(cls, table: Table) -> Expected:
        names, kinds = table.names, table.column_kinds
        read = partial(table_like, names=names, kinds=kinds, owner="DATA", known=table.seen)
        return cls([] if names is None else names.tolist(), kinds, read)


@dataclass(frozen=True)
class Blocks:
    """An input in order, in `parts` of these `sizes`.

    Of any part, a worker can read the `features` as a model takes them, and the `kept` columns.
    """

    features: Callable[..., Input]
    kept: Callable[..., pa.Table]
    parts: Sequence[object]
    sizes: Sequence[int]


class StoreInput:
    def __init__(self, path: str) -> None:
        self.store = Store(path)

    def has(self, name: str) -> bool:
        return self.store.has(name)

    def to_fit(
        self, selection: Selection, *_: object, **__: object
    ) -> tuple[Table, dict[str, Column]]:
        """A store has its types, whatever a model makes of them."""
        X = self._features(selection)
        return read_table(X), {use: self._beside(X, n) for use, n in selection.columns.items()}

    to_apply = to_store = to_fit

    def blocks(self, selection: Selection, expected: Expected, as_text: bool) -> Blocks:
        X = self._features(selection)
        kept = {name: self._beside(X, name) for name in selection.keep}
        if wide := [name for name, column in kept.items() if column.ndim != 1]:
            raise ValueError(f"--keep takes arrays of one value a row, and {wide[0]!r} is none.")
        return Blocks(
            partial(_stored_features, reader_of(X), read_table(X).names),
            partial(_stored_columns, {name: reader_of(column) for name, column in kept.items()}),
            [slice(*span) for span in pairwise(accumulate(X.chunks[0], initial=0))],
            X.chunks[0],
        )

    def _features(self, selection: Selection) -> da.Array:
        if selection.drop:
            raise click.UsageError("--drop takes columns of a table file; a store is used whole.")
        return self.store.read(selection.features[-1] if selection.features else "X")

    def _beside(self, X: da.Array, name: str) -> da.Array:
        if len(column := self.store.read(name, rows=int(X.chunksize[0]))) != len(X):
            raise ValueError(
                f"X has {len(X)} rows but {name} has {len(column)} in {self.store.location}."
            )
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


@dataclass(frozen=True)
class TableInput:
    """The methods `to_…` give lazy features, and the `columns` of the selection beside them."""

    table: TableFiles
    scratch: Scratch
    write: Callable[..., object]

    def has(self, name: str) -> bool:
        return self.table.has(name)

    def to_fit(
        self, selection: Selection, spec: EncodingSpec, labels: Use
    ) -> tuple[Table, dict[str, Column]]:
        """The rows are staged, for the many passes of a fit."""
        names = self._load(selection)
        uses: dict[str, Use] = dict.fromkeys(names, "feature")
        for setting, use in _NAMED_USES.items():
            with suppress(ValueError):  # It may mean an element of a list; `read` will tell.
                uses |= {
                    names[at]: use for at in named_columns(setting, getattr(spec, setting), names)
                }
        read, columns = self._read(uses, selection, labels)
        X = spec.read(self.table.frame(read), sized=False)
        # What turns out to be levels must stay as written, as it will be at prediction.
        levels = [n for n, kind in zip(X.features, X.column_kinds, strict=True) if kind == "text"]
        spellings = {n: Spelling() if n in levels else it for n, it in read.spellings.items()}
        if spellings != read.spellings:
            X = spec.read(self.table.frame(replace(read, spellings=spellings)), sized=False)
        return self._staged(self._sized(X), columns)

    def to_store(self, selection: Selection) -> tuple[Table, dict[str, Column]]:
        uses: dict[str, Use] = dict.fromkeys(self._load(selection), "number")
        read, columns = self._read(uses, selection, "label")
        return self._sized(as_table(self.table.frame(read), sized=False)), columns

    def to_apply(
        self, selection: Selection, expected: Expected, *, staged: bool = False
    ) -> tuple[Table, dict[str, Column]]:
        """The features are read as the model expects them, whatever they look like here."""
        labels: Use | Spelling = "number" if expected.classes is None else "label"
        if expected.classes is not None and all(isinstance(c, str) for c in expected.classes):
            labels = Spelling(classes=tuple(expected.classes.tolist()))
        read, columns = self._read(self._expected(selection, expected), selection, labels)
        X = self._sized(expected.read(self.table.frame(read)))
        return self._staged(X, columns) if staged else (X, columns)

    def blocks(self, selection: Selection, expected: Expected, as_text: bool) -> Blocks:
        """With `as_text`, the columns to keep are left as they are written."""
        table, uses = self.table, self._expected(selection, expected)
        features = table.columns(list(uses), table.spellings(uses))
        names = list(dict.fromkeys(table.find([name])[0] for name in selection.keep))
        typed = [] if as_text else [name for name in names if uses.get(name) != "text"]
        kept = table.columns(names, table.spellings(dict.fromkeys(typed, "kept")))
        return Blocks(features, kept, table.pieces, [piece.n_rows for piece in table.pieces])

    def _load(self, selection: Selection, features: Sequence[str] = ()) -> list[str]:
        """The table's names of these features, or else of those that the options leave."""
        table = self.table
        if selection.columns.get("y") == "y":
            table.find(["y"], " Name the right one with --labels.")
        beside = [table.find([name])[0] for name in (*selection.columns.values(), *selection.keep)]
        chosen, dropped = table.find(selection.features), table.find(selection.drop)
        if features:
            names = table.find(features)
            if lacking := sorted(set(names) - (set(chosen or names) - set(dropped))):
                raise ValueError(
                    f"The model needs the column {lacking[0]!r}. It finds its columns by name, so "
                    "leave out --features and --drop."
                )
        else:
            left_out = {*beside, *dropped}
            names = [n for n in chosen if n not in left_out] if chosen else table.others(left_out)
        if not names:
            raise ValueError(f"No column of {table.place} is left to be a feature.")
        table.load([*names, *beside], self.scratch)
        return names

    def _expected(self, selection: Selection, expected: Expected) -> dict[str, Use]:
        """The columns that hold a model's features. Several may be in one column of lists."""
        has, kinds = self.table.has, {}
        for name, kind in zip(expected.names, expected.kinds, strict=False):
            is_element = (column := list_of(name)) and name not in self.table.names and has(column)
            kinds[column if column and is_element else name] = kind
        names = self._load(selection, list(kinds))
        found = list(kinds.values()) or expected.kinds
        if len(found) != len(names):  # A column of lists; else the model refuses.
            found = all_numbers(len(names))
        return {n: "text" if k == "text" else "feature" for n, k in zip(names, found, strict=True)}

    def _read(
        self, features: Mapping[str, Use], selection: Selection, labels: Use | Spelling
    ) -> tuple[Columns, dict[str, Column]]:
        table, columns = self.table, {}
        names = {role: table.find([name])[0] for role, name in selection.columns.items()}
        uses: dict[str, Use] = {"sample_weight": "number"}
        uses["y"] = "text" if isinstance(labels, Spelling) else labels
        spellings = table.spellings(
            {name: uses.get(role, "kept") for role, name in names.items()} | dict(features)
        )
        if isinstance(labels, Spelling) and "y" in names:
            spellings[names["y"]] = labels
        for role, name in names.items():
            read = _storable(table.columns([name], spellings))
            columns[role] = as_vector(table.frame(read, exact=True)[name], role)
        return table.columns(list(features), spellings), columns

    def _sized(self, X: Table) -> Table:
        """The sizes of the pieces are known, which saves Dask a pass to find them."""
        assert isinstance(X.array, da.Array)
        chunks = tuple(piece.n_rows for piece in self.table.pieces), X.array.chunks[1]
        meta = np.empty((0, 0), X.array.dtype)
        return replace(X, array=X.array.map_blocks(np.asarray, chunks=chunks, meta=meta))

    def _staged(self, X: Table, columns: dict[str, Column]) -> tuple[Table, dict[str, Column]]:
        """The same rows from a temporary store, which a pass reads many times as fast."""
        path = (self.scratch.make() / f"{uuid.uuid4().hex}.zarr").url
        list(map_in_order("reach", Scratch.check_shared, [self.scratch], Progress()))
        write_arrays(path, {"X": X.array, **columns}, compute=self.write)
        store = Store(path)
        array = store.read("X")
        rows = int(array.chunksize[0])
        return replace(X, array=array), {use: store.read(use, rows) for use in columns}


def _storable(column: Columns) -> Columns:
    """A store has neither decimals, nor bytes, nor time zones."""
    name, kind = column.schema[0].name, column.schema[0].type
    if pa.types.is_decimal(kind):
        return replace(column, spellings={name: Spelling(pa.float64())})
    if kind in (pa.binary(), pa.large_binary()) or getattr(kind, "tz", None):
        return replace(column, spellings={name: Spelling()})
    return column
