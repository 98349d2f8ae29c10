"""A table in Parquet or CSV files: its columns, their types, and its rows a piece at a time."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from difflib import get_close_matches
from functools import partial
from itertools import pairwise

import dask
import dask.dataframe as dd
import pandas as pd
import pyarrow as pa

from ..._passes.runner import map_in_order
from ..._progress import Progress
from ..._storage.locations import Location
from ..._storage.scratch import Scratch
from ..._warnings import warn
from .cells import ARROW_TYPES, CellType, Census, UnreadableCell, parse, respell
from .column_types import Rule
from .csv_files import CsvFile
from .files import CsvOptions, find_files, separator_of
from .pieces import Piece, cut_file

_UNNAMED = re.compile(r"Unnamed: \d+(\.\d+)?")
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
# So many numbers in rising order are names, such as the wavelengths of a spectrum.
_RISING_NAMES = 10


@dataclass(frozen=True)
class Columns:
    """How some columns are read from any piece of a table.

    `stored` has their types in the files. Those of text that are in `types` are parsed, and those
    in `levels` take the spelling that a model knows.
    """

    stored: pa.Schema
    types: Mapping[str, CellType]
    date_formats: tuple[str, ...]
    levels: Mapping[str, Sequence[str | None]] = field(default_factory=dict)

    @property
    def schema(self) -> pa.Schema:
        return pa.schema(
            (c.name, ARROW_TYPES[self.types[c.name]] if c.name in self.types else c.type)
            for c in self.stored
        )

    def __call__(self, piece: Piece) -> pa.Table:
        columns = piece.read(self.stored.names)
        return pa.table({name: self._typed(name, cells, piece) for name, cells in columns.items()})

    def _typed(self, name: str, cells: pa.Array, piece: Piece) -> pa.Array:
        cells = cells.cast(self.stored.field(name).type)
        if name not in self.types:
            return cells
        try:
            cells = parse(cells.cast(pa.string()), self.types[name], self.date_formats)
        except UnreadableCell as error:
            is_time = self.types[name] == "time"
            raise ValueError(
                f"Column {name!r} of {piece.origin} holds {error.args[0]!r}, where the model needs "
                f"{'a date: check --date-format' if is_time else 'a plain number'}. "
                "If that marks a gap, pass it with --na-values."
            ) from None
        return respell(cells, self.levels[name]) if name in self.levels else cells


class TableFiles:
    """Opening reads only headers and footers. `load` must come before any use of the rows."""

    def __init__(self, place: Location, options: CsvOptions, progress: Progress) -> None:
        self.place, self.options, self.progress = place, options, progress
        self.files, root = find_files(place)
        self.is_text = options.mean_text or all(map(separator_of, self.files))
        self.pieces: list[Piece] = []
        self._indexes: set[str] = set()
        with ThreadPoolExecutor(16) as pool:
            if self.is_text:
                self._csv = list(pool.map(partial(CsvFile.open, options=options), self.files))
                self._schemas = [pa.schema((n, pa.string()) for n in f.names) for f in self._csv]
                self.untyped = {name for schema in self._schemas for name in schema.names}
            else:
                self._schemas, self.untyped = [], set()
                for schema, pieces, keys in pool.map(partial(cut_file, root=root), self.files):
                    self._add_parquet(schema, pieces, keys)
        self.names = list(dict.fromkeys(n for schema in self._schemas for n in schema.names))

    def _add_parquet(self, schema: pa.Schema, pieces: list[Piece], keys: list[str]) -> None:
        indexes = (schema.pandas_metadata or {}).get("index_columns", ())
        self._indexes |= {name for name in indexes if isinstance(name, str)}
        self._schemas.append(pa.schema([*schema, *((key, pa.string()) for key in keys)]))
        self.untyped |= set(keys)
        self.pieces += pieces

    def require(self, names: Collection[str], options: Mapping[str, str] = {}) -> None:
        """Stop unless the table has these columns, and its header is really one.

        `options` has, for a name that is only a default, the option that gives another.
        """
        present = set(self.names)
        if absent := [name for name in names if name not in present]:
            shown = ", ".join(self.names[:20]) + (", …" if len(self.names) > 20 else ".")
            name, advice = absent[0], self._header_advice()
            lowered = {known.lower(): known for known in self.names}
            if name in options:
                advice = f" Name the right one with {options[name]}.{advice}"
            elif close := get_close_matches(name.lower(), lowered, n=1, cutoff=0.8):
                advice = f" Did you mean {lowered[close[0]]!r}?{advice}"
            raise ValueError(f"{self.place} has no column {name!r}; it has {shown}{advice}")
        if not self.is_text or self.options.header is not None:
            return
        if len(names) > 2 or not all(map(_NUMBER.fullmatch, names)):
            return  # The user's names are in the first row, which no row of data would manage.
        for file in self._csv:
            if _is_data(file.first_row):
                raise ValueError(
                    f"The first row of {file.location} holds numbers, not names. Pass --no-header "
                    "if it is data, or --header if these are the names."
                )

    def _header_advice(self) -> str:
        if not self.is_text:
            return ""
        if self.options.header is False:
            return " With --no-header, columns are named by their position."
        return (
            " If these are not its names, pass --separator, --skip-rows for lines above the "
            "header, or --no-header."
        )

    def others(self, named: Collection[str]) -> list[str]:
        """The columns that are not `named`, and are no index that pandas saved."""
        left_out = {*named, *self._indexes}
        names = [name for name in self.names if name not in left_out]
        if not self.is_text or self.options.header is False:
            return names
        first_row, all_names = self._csv[0].first_row, self._csv[0].names
        unnamed = [name for name in names if _UNNAMED.fullmatch(name)]
        if all_names[0] in unnamed and len(unnamed) <= 2 and first_row[1:2] != ("",):
            warn(
                f"The first column of {self.place} has no name, so it is taken for a saved index "
                "and left out. To use it, give it a name."
            )
            names.remove(all_names[0])
        for cell, name in zip(first_row, all_names, strict=True):
            if cell and cell != name and name in names:
                warn(f"{self.place} has the column {cell!r} twice; the later is read as {name!r}.")
        return names

    def load(self, names: Sequence[str], scratch: Scratch) -> None:
        """Make these columns readable in `pieces`. Text is parsed only by the first call."""
        names = list(dict.fromkeys(names))
        for file, schema in zip(self.files, self._schemas, strict=True):
            if absent := sorted(set(names) - set(schema.names)):
                raise ValueError(
                    f"{file} has no column {absent[0]!r}, which other files have. Give all files "
                    "the same header, or --drop the column."
                )
        if self.is_text and not self.pieces:
            scratch.make()
            stage, n_empty = partial(CsvFile.stage, names=names, scratch=scratch), 0
            for pieces, empty in map_in_order("read", stage, self._csv, self.progress):
                self.pieces += pieces
                n_empty += empty
            if n_empty:
                warn(f"{self.place} has {n_empty} rows of empty cells, which are left out.")
        if not self.pieces:
            raise ValueError(f"{self.place} has no rows.")

    def without_blanks(self, names: Sequence[str]) -> list[str]:
        """Drop the empty columns that trailing separators make. Others need a name."""
        unnamed = [name for name in names if self.is_text and _UNNAMED.fullmatch(name)]
        for name, census in self._count(unnamed).items():
            if census.counts:
                raise ValueError(
                    f"A column of {self.place} has values but no name. Pass --skip-rows if the "
                    f"first row is a title; else name the column, or --drop {name!r}."
                )
        return [name for name in names if name not in unnamed]

    def holds_text(self, name: str) -> bool:
        return self._stored_type(name) in (pa.string(), pa.large_string(), pa.string_view())

    def infer(self, rules: Mapping[str, Rule]) -> dict[str, CellType]:
        """The types that `rules` give to columns of text, after one pass over all their cells."""
        censuses = self._count([name for name in rules if self.holds_text(name)])
        return {
            name: rules[name](census, f"Column {name!r} of {self.place}")
            for name, census in censuses.items()
        }

    def _count(self, names: list[str]) -> dict[str, Census]:
        total = dict.fromkeys(names, Census())
        if names:
            count = partial(_count_cells, self.columns(names, dict.fromkeys(names, "text")))
            for found in map_in_order("types", count, self.pieces, self.progress):
                total = {name: total[name] + found[name] for name in names}
        return total

    def columns(
        self,
        names: Sequence[str],
        types: Mapping[str, CellType],
        levels: Mapping[str, Sequence[str | None]] = {},
    ) -> Columns:
        stored = pa.schema((name, self._stored_type(name)) for name in dict.fromkeys(names))
        return Columns(stored, types, self.options.date_formats, levels)

    def _stored_type(self, name: str) -> pa.DataType:
        """A type that holds the column of every file, such as floats where some have integers."""
        found = {schema.field(name).type for schema in self._schemas}
        plain = {kind.value_type if pa.types.is_dictionary(kind) else kind for kind in found}
        try:
            schemas = [pa.schema([(name, kind)]) for kind in plain]
            return pa.unify_schemas(schemas, promote_options="permissive").field(0).type
        except (pa.ArrowInvalid, pa.ArrowTypeError):
            raise ValueError(
                f"Column {name!r} of {self.place} is {' and '.join(sorted(map(str, plain)))} in "
                "different files. Give it one type, or leave it out."
            ) from None

    def frame(self, columns: Columns, *, exact: bool = False) -> dd.DataFrame:
        """A lazy frame with a partition for each piece. `exact` keeps integers beside gaps."""
        meta = _as_pandas(columns.schema.empty_table(), exact)
        with dask.config.set({"dataframe.convert-string": False}):
            read = _FrameReader(columns, exact)
            return dd.from_map(read, self.pieces, meta=meta, enforce_metadata=False)


@dataclass(frozen=True)
class _FrameReader:
    read: Columns
    exact: bool

    def __call__(self, piece: Piece) -> pd.DataFrame:
        return _as_pandas(self.read(piece), self.exact)


def _as_pandas(table: pa.Table, exact: bool) -> pd.DataFrame:
    text = dict.fromkeys([pa.string(), pa.large_string()], pd.StringDtype("pyarrow"))
    # Times in UTC without a zone mean the same to a model, and a store can hold them.
    plain = pa.schema(
        c.with_type(pa.timestamp(c.type.unit)) if pa.types.is_timestamp(c.type) else c
        for c in table.schema
    )
    return table.cast(plain).to_pandas(
        types_mapper=text.get, date_as_object=False, integer_object_nulls=exact, use_threads=False
    )


def _count_cells(columns: Columns, piece: Piece) -> dict[str, Census]:
    table = columns(piece)
    return {
        n: Census.of(table[n].combine_chunks(), columns.date_formats) for n in table.schema.names
    }


def _is_data(row: Sequence[str]) -> bool:
    """Whether a first row is mostly numbers that do not count up as names would."""
    numbers = [float(cell) for cell in row if _NUMBER.fullmatch(cell)]
    rising = len(numbers) >= _RISING_NAMES and all(a < b for a, b in pairwise(numbers))
    counted = len(numbers) > 2 and numbers == list(range(len(numbers)))
    return 2 * len(numbers) >= len(row) and not (rising or counted)
