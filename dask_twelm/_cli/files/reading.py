"""A table in Parquet or CSV files: its columns, and its rows a piece at a time."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from difflib import get_close_matches
from functools import partial
from itertools import takewhile

import dask
import dask.dataframe as dd
import pandas as pd
import pyarrow as pa

from ..._passes.runner import map_in_order
from ..._progress import Progress
from ..._storage.locations import Location
from ..._tables.table import match_columns
from ..._warnings import warn
from ..options import CsvOptions
from .csv_files import CsvFile
from .parquet import Piece, cut_file
from .paths import Scratch, find_files, is_parquet
from .spellings import Readings, Spelling, Use, choose_spellings


@dataclass(frozen=True)
class Columns:
    """How some columns are read from any piece. `stored` has their types in the files."""

    stored: pa.Schema
    spellings: Mapping[str, Spelling]

    @property
    def schema(self) -> pa.Schema:
        return pa.schema(
            (c.name, self.spellings[c.name].to) if c.name in self.spellings else c
            for c in self.stored
        )

    def __call__(self, piece: Piece) -> pa.Table:
        columns = piece.read(self.stored.names)
        return pa.table({name: self._typed(name, cells) for name, cells in columns.items()})

    def _typed(self, name: str, cells: pa.Array) -> pa.Array:
        cells = cells.cast(self.stored.field(name).type)
        if name not in self.spellings:
            return cells
        try:
            return self.spellings[name].read(cells.cast(pa.string()))
        except pa.ArrowInvalid as error:
            raise ValueError(f"Cannot read the column {name!r}: {error}") from error


class TableFiles:
    """Opening reads only headers and footers. `load` must come before any use of the rows.

    `wanted` names columns that the user expects. `untyped` are those that are text only because
    they come from CSV, or from the name of a folder.
    """

    def __init__(
        self, place: Location, options: CsvOptions, wanted: Collection[str], progress: Progress
    ) -> None:
        self.place, self.options, self.progress = place, options, progress
        self.files, keys = zip(*find_files(place), strict=True)
        self.pieces: list[Piece] = []
        self._csv: list[CsvFile] = []
        with ThreadPoolExecutor(16) as pool:
            formats = dict(zip(pool.map(is_parquet, self.files), self.files, strict=True))
            if len(formats) > 1:
                raise ValueError(
                    f"{formats[True]} is Parquet, and {formats[False]} is not. Choose the files "
                    "with a quoted pattern, such as 'folder/*.parquet'."
                )
            if True in formats:
                schemas, pieces = zip(*pool.map(cut_file, self.files, keys), strict=True)
                self.pieces = [piece for some in pieces for piece in some]
            else:
                opened = partial(CsvFile.open, options=options, wanted=wanted)
                self._csv = list(pool.map(opened, self.files, keys))
                schemas = tuple(
                    pa.schema(dict.fromkeys([*file.names, *file.keys], pa.string()))
                    for file in self._csv
                )
        self.names: list[str] = []
        self._types = list(map(self._add_columns, schemas))
        self.untyped = set(self.names if self._csv else (name for some in keys for name in some))
        self._indexes = {
            index["name"] if isinstance(index, dict) else index
            for schema in schemas
            for index in (schema.pandas_metadata or {}).get("index_columns", ())
        }

    def _add_columns(self, schema: pa.Schema) -> dict[str, pa.DataType]:
        """A file's types, under the names that earlier files have for its columns."""
        found = zip(schema.names, match_columns(schema.names, self.names), strict=True)
        names = [name if at is None else self.names[at] for name, at in found]
        if len(set(names)) < len(names):
            twice = Counter(names).most_common(1)[0][0]
            raise ValueError(f"{self.place} has the column {twice!r} twice. Rename one.")
        self.names = list(dict.fromkeys([*self.names, *names]))
        return dict(zip(names, schema.types, strict=True))

    def has(self, name: str) -> bool:
        return match_columns([name], self.names) != [None]

    def find(self, names: Sequence[str], advice: str = "") -> list[str]:
        """The table's own spellings of these names."""
        positions = match_columns(names, self.names)
        if None in positions:
            name, lowered = names[positions.index(None)], {n.lower(): n for n in self.names}
            shown = ", ".join(self.names[:20]) + (", …" if len(self.names) > 20 else ".")
            if close := get_close_matches(name.lower(), lowered, n=1, cutoff=0.8):
                advice = f" Did you mean {lowered[close[0]]!r}?"
            if self._csv:
                advice += " If these are not its names, pass --separator, --skip-rows or "
                advice += "--no-header." if self._csv[0].header else "--header."
            raise ValueError(f"{self.place} has no column {name!r}; it has {shown}{advice}")
        return [self.names[at] for at in positions if at is not None]

    def others(self, named: Collection[str]) -> list[str]:
        """The columns that are not `named`, and are no index that pandas saved."""
        names = [name for name in self.names if name not in named and name not in self._indexes]
        if not self._csv:
            return names
        for cell, name in zip(self._csv[0].header, self._csv[0].names, strict=False):
            if cell and cell != name and name in names:
                warn(f"{self.place} has the column {cell!r} twice; the later is read as {name!r}.")
        # An index may have several levels, or have been saved and read back several times.
        unnamed = takewhile(re.compile(r"Unnamed: [\d.]+").fullmatch, self.names)
        if indexes := set(unnamed).intersection(names):
            warn(
                f"The first column of {self.place} has no name, so it is taken for a saved "
                "index and left out. To use it, give it a name."
            )
        return [name for name in names if name not in indexes]

    def load(self, names: Sequence[str], scratch: Scratch) -> None:
        """Make these columns readable in `pieces`. Text is parsed only by the first call."""
        names = list(dict.fromkeys(names))
        for file, types in zip(self.files, self._types, strict=True):
            if absent := [name for name in names if name not in types]:
                raise ValueError(
                    f"{file} has no column {absent[0]!r}, which other files have. Give all files "
                    "the same header, --drop the column, or choose the files with a pattern."
                )
        if self._csv and not self.pieces:
            scratch.make()
            stage, left_out = partial(CsvFile.stage, names=names, scratch=scratch), Counter[str]()
            for pieces, rows in map_in_order("read", stage, self._csv, self.progress):
                self.pieces += pieces
                left_out += rows
            for what, n_rows in left_out.items():
                rows_of = f"{n_rows} rows of" if n_rows > 1 else "a row of"
                warn(f"Left out {rows_of} {what} in {self.place}.")
        if not self.pieces:
            raise ValueError(f"{self.place} has no rows.")

    def holds_text(self, name: str) -> bool:
        return self._stored_type(name) in (pa.string(), pa.large_string(), pa.string_view())

    def spellings(self, uses: Mapping[str, Use]) -> dict[str, Spelling]:
        """How to read those of these columns that are text, after a pass over all their cells.

        Parquet's text is text by its writer's choice, so only a feature's is respelt.
        """
        names = [name for name, use in uses.items() if name in self.untyped or use == "feature"]
        found = {n: Readings() for n in names if uses[n] != "text" and self.holds_text(n)}
        if found:
            text = self.columns(list(found), dict.fromkeys(found, Spelling()))
            count = partial(_readings, text, self.options.date_formats)
            for more in map_in_order("types", count, self.pieces, self.progress):
                found = {name: found[name] + more[name] for name in found}
        options = replace(self.options, separator=self._csv[0].separator if self._csv else None)
        return {
            name: spelling if name in self.untyped else replace(spelling, to=pa.string())
            for name, spelling in choose_spellings(found, uses, options, self.place).items()
        }

    def columns(self, names: Sequence[str], spellings: Mapping[str, Spelling]) -> Columns:
        return Columns(pa.schema({name: self._stored_type(name) for name in names}), spellings)

    def _stored_type(self, name: str) -> pa.DataType:
        """A type that holds the column of every file, such as floats where some have integers."""
        found = {types[name] for types in self._types}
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
    return table.to_pandas(
        types_mapper=text.get, date_as_object=False, integer_object_nulls=exact, use_threads=False
    )


def _readings(columns: Columns, date_formats: Sequence[str], piece: Piece) -> dict[str, Readings]:
    table = columns(piece)
    return {n: Readings.of(table[n].combine_chunks(), date_formats) for n in table.column_names}
