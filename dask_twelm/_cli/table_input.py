"""Parquet or CSV files as the input of a command."""

from __future__ import annotations

import uuid
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import dask.array as da
import numpy as np
import pyarrow as pa

from .._passes.runner import map_in_order
from .._progress import Progress
from .._storage.scratch import Scratch
from .._storage.store import Store
from .._storage.zarr_writing import write_arrays
from .._tables.containers import as_table, as_vector, read_table, table_like
from .._tables.frames import list_of
from .._tables.table import Kind, Table
from .._types import Column
from .files import column_types
from .files.cells import CellType
from .files.column_types import Rule
from .files.pieces import Piece
from .files.reading import Columns, TableFiles
from .selection import Block, Blocks, Expected, Selection

_CELL_TYPES: dict[Kind, CellType] = {
    "number": "number",
    "category": "number",
    "time": "time",
    "text": "text",
}


@dataclass(frozen=True)
class TableInput:
    """One call of `to_fit`, `to_store`, `to_apply` or `blocks` reads the table, on the cluster.

    The first three give lazy features, and the columns that `selection` names beside them.
    """

    table: TableFiles
    scratch: Scratch
    write: Callable[..., object]

    def has(self, name: str) -> bool:
        return name in self.table.names

    def to_fit(
        self, selection: Selection, categorical: Collection[object], regression: bool
    ) -> tuple[Table, dict[str, Column]]:
        """Types are learnt from all cells, and the rows are staged for the many passes of a fit."""
        names = self._load(selection)
        rules: dict[str, Rule] = {}
        for position, name in enumerate(names):
            untyped = name in self.table.untyped
            if name not in categorical and position not in categorical:
                rules[name] = column_types.feature if untyped else column_types.date_or_text
            elif untyped:
                rules[name] = column_types.category
        types = self.table.infer(rules | self._rules(selection, regression))
        frame = self.table.frame(self.table.columns(names, types))
        X = self._sized(read_table(frame, sized=False))
        return self._staged(X, self._columns(selection, types))

    def to_store(self, selection: Selection) -> tuple[Table, dict[str, Column]]:
        names = self._load(selection)
        rules = dict.fromkeys(selection.columns.values(), column_types.stored_label)
        rules |= dict.fromkeys(names, column_types.stored_feature)
        types = self.table.infer({n: rule for n, rule in rules.items() if n in self.table.untyped})
        frame = self.table.frame(self.table.columns(names, types))
        return self._sized(as_table(frame, sized=False)), self._columns(selection, types)

    def to_apply(
        self, selection: Selection, expected: Expected, *, staged: bool = False
    ) -> tuple[Table, dict[str, Column]]:
        """The features are read as the model expects them, whatever they look like here."""
        frame = self.table.frame(self._features(selection, expected))
        X = self._sized(table_like(frame, expected.names, expected.kinds, "the model"))
        rules, levels = self._rules(selection, expected.classes is None), {}
        classes = [] if expected.classes is None else expected.classes.tolist()
        if "y" in selection.columns and classes and all(isinstance(c, str) for c in classes):
            levels[selection.columns["y"]] = classes
        types = self.table.infer({n: rule for n, rule in rules.items() if n not in levels})
        columns = self._columns(selection, types | dict.fromkeys(levels, "text"), levels)
        return self._staged(X, columns) if staged else (X, columns)

    def blocks(self, selection: Selection, expected: Expected, as_text: bool) -> Blocks[Piece]:
        """With `as_text`, the columns to keep are left as they are written."""
        features, names = self._features(selection, expected), list(selection.columns.values())
        text = {name for name, kind in features.types.items() if kind == "text"}
        untyped = set() if as_text else self.table.untyped.intersection(names) - text
        kept = self.table.columns(
            names, self.table.infer(dict.fromkeys(untyped, column_types.kept))
        )
        pieces = self.table.pieces
        return Blocks(partial(_read_block, features, kept), pieces, [p.n_rows for p in pieces])

    def _load(self, selection: Selection, features: Sequence[str] = ()) -> list[str]:
        """The names of the features: these, or else those that the options leave."""
        table, columns = self.table, [*selection.columns.values(), *selection.later]
        defaults = {"y": "--labels"} if selection.columns.get("y") == "y" else {}
        table.require([*columns, *features, *selection.features, *selection.drop], defaults)
        left_out = {*columns, *selection.drop}
        named = list(features) or [name for name in selection.features if name not in left_out]
        names = named if features or selection.features else table.others(left_out)
        table.load([*names, *columns], self.scratch)
        if not (names := named or table.without_blanks(names)):
            raise ValueError(f"No column of {table.place} is left to be a feature.")
        return names

    def _features(self, selection: Selection, expected: Expected) -> Columns:
        if expected.names is None:
            names = self._load(selection)
            if len(names) != len(expected.kinds):  # A column of lists; else the model refuses.
                return self.table.columns(names, self._text_as(dict.fromkeys(names, "number")))
        else:
            present = set(self.table.names)
            lists = {n: e for n in expected.names if n not in present and (e := list_of(n))}
            names = [lists[n] if lists.get(n) in present else n for n in expected.names]
            chosen = set(selection.features or names) - set(selection.drop)
            if lacking := [name for name in names if name not in chosen]:
                raise ValueError(
                    f"The model needs the column {lacking[0]!r}. It finds its columns by name, so "
                    "leave out --features and --drop."
                )
            self._load(selection, list(dict.fromkeys(names)))
        types = self._text_as(
            {n: _CELL_TYPES[k] for n, k in zip(names, expected.kinds, strict=True)}
        )
        levels = {names[position]: known for position, known in expected.levels.items()}
        return self.table.columns(names, types, levels)

    def _text_as(self, types: Mapping[str, CellType]) -> dict[str, CellType]:
        return {name: kind for name, kind in types.items() if self.table.holds_text(name)}

    def _rules(self, selection: Selection, regression: bool) -> dict[str, Rule]:
        """For the columns beside the features, where their files give them no type."""
        label = column_types.number if regression else column_types.label
        rules = {"y": label, "sample_weight": column_types.number}
        return {
            name: rules.get(use, column_types.kept)
            for use, name in selection.columns.items()
            if name in self.table.untyped
        }

    def _columns(
        self,
        selection: Selection,
        types: Mapping[str, CellType],
        levels: Mapping[str, Sequence[str | None]] = {},
    ) -> dict[str, Column]:
        columns = {}
        for use, name in selection.columns.items():
            read = self.table.columns([name], types, levels)
            if pa.types.is_decimal(read.schema[0].type):  # A store has no such type.
                read = replace(read, types={name: "number"})
            elif read.schema[0].type in (pa.binary(), pa.large_binary()):  # Nor this one.
                read = replace(read, types={name: "text"})
            columns[use] = as_vector(self.table.frame(read, exact=True)[name], use)
        return columns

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


def _read_block(features: Columns, kept: Columns, piece: Piece) -> Block:
    columns = kept(piece)
    return Block(features(piece), dict(zip(columns.column_names, columns.columns, strict=True)))
