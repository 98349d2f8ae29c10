"""A table in Parquet or CSV files as the input of a command."""

from __future__ import annotations

import re
import uuid
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from difflib import get_close_matches
from functools import partial
from itertools import takewhile
from typing import Any

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa

from .._core.labels import Matcher
from .._passes.runner import map_in_order
from .._progress import warn
from .._storage.locations import Location, with_retries
from .._storage.store import Store
from .._storage.zarr_writing import write_arrays
from .._tables.containers import as_vector
from .._tables.frames import list_of
from .._tables.table import Table, match_columns, named_columns
from .._types import Column
from .csv_files import CsvFile
from .files import FilePiece, cut_parquet, find_files, is_parquet
from .job import Job
from .spellings import Readings, Spelling, Use, choose_spellings
from .stores import Expected, Parts, Selection

Spellings = Mapping[str, Spelling]


class TableInput:
    """Opening reads only headers and footers.

    `untyped` are the columns that are text only because they come from CSV, or from a folder.
    """

    def __init__(self, place: Location, selection: Selection, expected: Expected, job: Job) -> None:
        self.place, self.selection, self.expected, self.job = place, selection, expected, job
        self.files, keys = zip(*find_files(place), strict=True)
        wanted = [*selection.features, *selection.drop, *selection.keep, *expected.names]
        wanted += selection.beside.values()
        with ThreadPoolExecutor(16) as pool:
            formats = dict(zip(pool.map(is_parquet, self.files), self.files, strict=True))
            if len(formats) > 1:
                raise ValueError(
                    f"{formats[True]} is Parquet, and {formats[False]} is not. Choose the files "
                    "with a quoted pattern, such as 'folder/*.parquet'."
                )
            how = (
                partial(CsvFile, options=job.csv, wanted=wanted)
                if False in formats
                else cut_parquet
            )
            opened: list[Any] = list(
                pool.map(lambda it, k: with_retries(it, lambda: how(it, k)), self.files, keys)
            )
        self.csv: list[CsvFile] = opened * (False in formats)
        text = [pa.schema(dict.fromkeys([*it.names, *it.keys], pa.string())) for it in self.csv]
        schemas = text or [schema for schema, _ in opened]
        self.pieces: list[FilePiece] = [] if text else [it for _, some in opened for it in some]
        self.names: list[str] = []
        self.types = list(map(self._add_columns, schemas))
        self.untyped = set(self.names) if text else set().union(*keys)
        saved = (i for it in schemas for i in (it.pandas_metadata or {}).get("index_columns", ()))
        self.indexes = {index["name"] if isinstance(index, dict) else index for index in saved}

    def _add_columns(self, schema: pa.Schema) -> dict[str, pa.DataType]:
        """A file's types, under the names that earlier files have for its columns."""
        found = zip(schema.names, match_columns(schema.names, self.names), strict=True)
        names = [name if at is None else self.names[at] for name, at in found]
        if twice := [name for name, count in Counter(names).items() if count > 1]:
            raise ValueError(f"{self.place} has the column {twice[0]!r} twice. Rename one.")
        self.names = list(dict.fromkeys([*self.names, *names]))
        return dict(zip(names, schema.types, strict=True))

    def has(self, name: str) -> bool:
        return match_columns([name], self.names) != [None]

    def read(self, beside: Mapping[str, str], staged: bool) -> tuple[Table, dict[str, Column]]:
        """Lazy features, and the columns `beside` them. `staged` prepares them for many passes."""
        expected, names = self.expected, {role: self._find([it])[0] for role, it in beside.items()}
        are_words = {type(it) for it in expected.classes} == {str}
        uses: dict[str, Use] = {"y": "text" if are_words else expected.labels}
        uses["sample_weight"] = "number"
        features = self._features(names.values())
        spellings = self._spellings({n: uses.get(r, "kept") for r, n in names.items()} | features)
        columns = {}
        for role, name in names.items():
            spelling = _storable(spellings[name])
            if role == "y" and are_words:
                spelling = Spelling(classes=Matcher(expected.classes))
            columns[role] = as_vector(self._frame({name: spelling}, exact=True)[name], role)
        spellings = {name: spellings[name] for name in features}
        X = expected.read(self._frame(spellings))
        # What turns out to be levels must stay as written, as it will be at prediction.
        levels = {n for n, kind in zip(X.features, X.column_kinds, strict=True) if kind == "text"}
        if undone := {n: Spelling() for n, it in spellings.items() if it.respell and n in levels}:
            X = expected.read(self._frame(spellings | undone))
        # The sizes of the pieces are known, which saves Dask a pass to find them.
        assert isinstance(X.array, da.Array)
        chunks = tuple(len(piece.rows) for piece in self.pieces), X.array.chunks[1]
        array = X.array.map_blocks(np.asarray, chunks=chunks, meta=np.empty((0, 0), X.array.dtype))
        if staged:
            path = (self.job.scratch.location / f"{uuid.uuid4().hex}.zarr").url
            write_arrays(path, {"X": array, **columns}, compute=self.job.write)
            array = (store := Store(path)).read("X")
            columns = {role: store.read(role, int(array.chunksize[0])) for role in columns}
        return replace(X, array=array), columns

    def parts(self, as_text: bool) -> Parts:
        """With `as_text`, the columns to keep are left as they are written."""
        uses = self._features(self._find([*self.selection.beside.values()]))
        features = partial(_read, self._spellings(uses))
        keep: dict[str, Use] = {
            name: "text" if as_text or uses.get(name) == "text" else "kept"
            for name in self._find(self.selection.keep)
        }
        sizes = [len(piece.rows) for piece in self.pieces]
        return Parts(features, partial(_read, self._spellings(keep)), self.pieces, sizes)

    def _find(self, names: Sequence[str]) -> list[str]:
        """The table's own spellings of these names."""
        names = list(dict.fromkeys(names))
        if None in (positions := match_columns(names, self.names)):
            name, lowered = names[positions.index(None)], {n.lower(): n for n in self.names}
            shown = ", ".join(self.names[:20]) + (", …" if len(self.names) > 20 else ".")
            advice = " Name the right one with --labels." * (name == self.selection.labels)
            if close := get_close_matches(name.lower(), lowered, n=1, cutoff=0.8):
                advice = f" Did you mean {lowered[close[0]]!r}?"
            if self.csv:
                advice += " If these are not its names, pass --separator, --skip-rows or "
                advice += "--no-header." if self.csv[0].header else "--header."
            raise ValueError(f"{self.place} has no column {name!r}; it has {shown}{advice}")
        return [self.names[at] for at in positions if at is not None]

    def _features(self, beside: Collection[str]) -> dict[str, Use]:
        """The columns of the features, which are made readable with those `beside` them."""
        expected, kinds = self.expected, {}
        for name, kind in zip(expected.names, expected.kinds, strict=False):
            # Several features may be in one column of lists.
            column = name not in self.names and list_of(name)
            kinds[column if column and self.has(column) else name] = kind
        beside = [*beside, *self._find(self.selection.keep)]
        chosen, dropped = self._find(self.selection.features), self._find(self.selection.drop)
        names = self._find(list(kinds))
        if lacking := sorted(set(names) - (set(chosen or names) - set(dropped))):
            raise ValueError(
                f"The model needs the column {lacking[0]!r}. It finds its columns by name, so "
                "leave out --features and --drop."
            )
        if not names:
            names = [name for name in chosen or self.names if name not in {*beside, *dropped}]
            names = names if chosen else self._without_indexes(names)
        if not names:
            raise ValueError(f"No column of {self.place} is left to be a feature.")
        self._load(list(dict.fromkeys([*names, *beside])))
        found = zip(names, kinds.values() or expected.kinds, strict=False)
        uses = dict.fromkeys(names, expected.features)
        uses.update((name, "text") for name, kind in found if kind == "text")
        for use, given in expected.named.items():
            uses.update((names[at], use) for at in _positions(given, names))
        return uses

    def _without_indexes(self, names: list[str]) -> list[str]:
        for file in self.csv[:1]:
            for cell, name in zip(file.header, file.names, strict=False):
                if cell and cell != name and name in names:
                    warn(f"{self.place} has the column {cell!r} twice; the later is {name!r}.")
        # An index may have several levels, or have been saved and read back several times.
        unnamed = set(takewhile(re.compile(r"Unnamed: [\d.]+").fullmatch, self.names))
        if indexes := unnamed.intersection(names if self.csv else ()):
            warn(
                f"The first column of {self.place} has no name, so it is taken for a saved "
                "index and left out. To use it, give it a name."
            )
        return [name for name in names if name not in indexes and name not in self.indexes]

    def _load(self, names: Sequence[str]) -> None:
        """Text is parsed only by the first call."""
        for file, types in zip(self.files, self.types, strict=True):
            if absent := [name for name in names if name not in types]:
                raise ValueError(
                    f"{file} has no column {absent[0]!r}, which other files have. Give all files "
                    "the same header, --drop the column, or choose the files with a pattern."
                )
        if self.csv and not self.pieces:
            stage, left_out = partial(_staged, names, self.job.scratch), Counter[str]()
            for pieces, rows in map_in_order("read", stage, self.csv, self.job.progress):
                self.pieces += pieces
                left_out += rows
            for what, n_rows in left_out.items():
                rows_of = f"{n_rows} rows of" if n_rows > 1 else "a row of"
                warn(f"Left out {rows_of} {what} in {self.place}.")
        if not self.pieces:
            raise ValueError(f"{self.place} has no rows.")

    def _spellings(self, uses: Mapping[str, Use]) -> dict[str, Spelling]:
        """How to read these columns, after a pass over all cells of those that are text.

        Parquet's text is text by its writer's choice, so it is only respelt, and only a feature's.
        """
        spellings = {name: Spelling(self._stored_type(name)) for name in uses}
        found = {
            name: Readings()
            for name, use in uses.items()
            if spellings[name].to in (pa.string(), pa.large_string(), pa.string_view())
            if use == "feature" or (name in self.untyped and use != "text")
        }
        count = partial(_readings, list(found), self.job.csv.date_formats)
        for more in map_in_order("types", count, self.pieces if found else [], self.job.progress):
            found = {name: found[name] + more[name] for name in found}
        options = replace(self.job.csv, separator=self.csv[0].separator if self.csv else None)
        for name, it in choose_spellings(found, uses, options, self.place).items():
            spellings[name] = it if name in self.untyped else Spelling(respell=it.respell)
        return spellings

    def _stored_type(self, name: str) -> pa.DataType:
        """A type that holds the column of every file, such as floats where some have integers."""
        found = {types[name] for types in self.types}
        plain = {kind.value_type if pa.types.is_dictionary(kind) else kind for kind in found}
        try:
            schemas = [pa.schema([(name, kind)]) for kind in plain]
            return pa.unify_schemas(schemas, promote_options="permissive").field(0).type
        except (pa.ArrowInvalid, pa.ArrowTypeError):
            raise ValueError(
                f"Column {name!r} of {self.place} is {' and '.join(sorted(map(str, plain)))} in "
                "different files. Give it one type, or leave it out."
            ) from None

    def _frame(self, spellings: Spellings, *, exact: bool = False) -> dd.DataFrame:
        """A lazy frame with a partition for each piece. `exact` keeps integers beside gaps."""
        meta = _as_pandas(pa.schema({n: it.to for n, it in spellings.items()}).empty_table(), exact)
        with dask.config.set({"dataframe.convert-string": False}):
            read = partial(_read_frame, spellings, exact)
            return dd.from_map(read, self.pieces, meta=meta, enforce_metadata=False)


def _positions(given: Sequence[Any], names: list[str]) -> list[int]:
    """Of the columns that a parameter lists. It may mean an element of a list: a fit will tell."""
    try:
        return named_columns("", given, names)
    except ValueError:
        return []


def _storable(spelling: Spelling) -> Spelling:
    """A store has neither decimals, nor bytes, nor time zones."""
    if spelling.to in (pa.binary(), pa.large_binary()) or getattr(spelling.to, "tz", None):
        return Spelling()
    return Spelling(pa.float64()) if pa.types.is_decimal(spelling.to) else spelling


def _staged(names: Sequence[str], scratch: Any, file: CsvFile) -> tuple[list, Counter[str]]:
    return with_retries(file.location, lambda: file.stage(names, scratch))


def _readings(names: list[str], formats: Sequence[str], piece: FilePiece) -> dict[str, Readings]:
    return {n: Readings.of(it.cast(pa.string()), formats) for n, it in piece.read(names).items()}


def _read(spellings: Spellings, piece: FilePiece) -> pa.Table:
    columns = piece.read(list(spellings))
    for name, spelling in spellings.items():
        try:
            columns[name] = spelling.read(columns[name])
        except pa.ArrowInvalid as error:
            raise ValueError(f"Cannot read the column {name!r}: {error}") from error
    return pa.table({name: columns[name] for name in spellings})


def _read_frame(spellings: Spellings, exact: bool, piece: FilePiece) -> pd.DataFrame:
    return _as_pandas(_read(spellings, piece), exact)


def _as_pandas(table: pa.Table, exact: bool) -> pd.DataFrame:
    text = dict.fromkeys([pa.string(), pa.large_string()], pd.StringDtype("pyarrow"))
    return table.to_pandas(
        types_mapper=text.get, date_as_object=False, integer_object_nulls=exact, use_threads=False
    )
