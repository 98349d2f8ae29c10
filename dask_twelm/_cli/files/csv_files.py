"""Files of text, read once with Arrow and kept as pieces of Parquet whose cells are all text.

A file cannot be cut without reading it from the start, since a quoted cell may hold a line break.
So one task streams each file, and everything after that works on its pieces side by side.
"""

from __future__ import annotations

import uuid
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import reduce
from typing import NoReturn

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyarrow import csv

from ..._storage.locations import Location, with_retries
from ..._storage.scratch import Scratch
from .files import CsvOptions, compression_of, separator_of
from .pieces import Piece, piece_rows

# No row may be longer than a block, and Arrow reads up to 32 blocks ahead.
_BLOCK_BYTES = 2**21
_SEPARATORS = ",;\t|"


@dataclass(frozen=True)
class CsvFile:
    """A file whose first row has been read. `first_row` holds its cells, `names` the columns."""

    location: Location
    options: CsvOptions
    first_row: tuple[str, ...] = ()

    @classmethod
    def open(cls, location: Location, options: CsvOptions) -> CsvFile:
        file = cls(location, options)
        file = cls(location, options, with_retries(location, file._read_first_row))
        others = [sign for sign in _SEPARATORS if sign in "".join(file.first_row)]
        if len(file.first_row) == 1 and others and options.separator is None:
            shown = "tab" if others[0] == "\t" else repr(others[0])
            raise ValueError(
                f"{location} has a single column, {file.first_row[0][:60]!r}. Pass --separator "
                f"{shown} if that parts its cells, or --skip-rows if that line is a title."
            )
        return file

    @property
    def separator(self) -> str:
        return self.options.separator or separator_of(self.location) or ","

    @property
    def names(self) -> list[str]:
        """Blank and repeated names are told apart as pandas does it."""
        if self.options.header is False:
            return list(map(str, range(len(self.first_row))))
        names, seen = [], Counter[str]()
        for position, name in enumerate(self.first_row):
            names.append(f"{name}.{seen[name]}" if seen[name] else name or f"Unnamed: {position}")
            seen[name] += bool(name)
        return names

    def stage(self, names: Sequence[str], scratch: Scratch) -> tuple[list[Piece], int]:
        """Write these columns to `scratch`. Gives the pieces, and the number of empty rows."""
        scratch.check_shared()
        pieces, n_empty = [], 0
        for cells in self._tables():
            self._check_one_header(cells)
            filled = reduce(pc.or_, (pc.greater(pc.binary_length(c), 0) for c in cells.columns))
            rows = cells.select(names).filter(filled)
            n_empty += len(cells) - len(rows)
            if len(rows):
                table = pa.table({name: self._cleaned(name, rows[name]) for name in names})
                pq.write_table(table, content := pa.BufferOutputStream(), write_statistics=False)
                scratch.check_shared()
                file = scratch.location / f"{uuid.uuid4().hex}.parquet"
                file.write(content.getvalue().to_pybytes())
                pieces.append(Piece(file, str(self.location), (0,), len(rows)))
        return pieces, n_empty

    def _read_first_row(self) -> tuple[str, ...]:
        with self._stream() as stream:
            # Bad bytes below the header matter only in the columns that are used.
            text = stream.read(_BLOCK_BYTES // 2).decode(errors="replace")
        reading = self._read_options()
        parsing = self._parse_options(invalid_row_handler=lambda _: "skip")
        try:
            cells = csv.read_csv(
                pa.BufferReader(f"{text}\n".encode()), reading, parsing
            ).schema.names
        except pa.ArrowInvalid as error:
            raise ValueError(
                f"{self.location} has no first row. Check that it is not empty, that its quotes "
                "are closed, and --skip-rows."
            ) from error
        if {"\0", "\N{REPLACEMENT CHARACTER}"} & set("".join(cells)):
            self._refuse_encoding("Its first row")
        return tuple(_trimmed(pa.chunked_array([cells], pa.string())).to_pylist())

    def _tables(self) -> Iterator[pa.Table]:
        """The rows below the header as bytes, in tables of the size of a piece."""
        refused: list[csv.InvalidRow] = []

        def skip_if_blank(row: csv.InvalidRow) -> str:
            if not row.text.strip(f" \t\x1a{self.separator}"):
                return "skip"
            refused.append(row)
            return "error"

        names, n_header = self.names, int(self.options.header is not False)
        reading = self._read_options(column_names=names)
        parsing = self._parse_options(invalid_row_handler=skip_if_blank)
        as_bytes = csv.ConvertOptions(column_types=dict.fromkeys(names, pa.binary()))
        batches, n_rows, last_cell = [], 0, b""
        try:
            with self._stream() as stream:
                for batch in filter(len, csv.open_csv(stream, reading, parsing, as_bytes)):
                    batches.append(batch[n_header:])
                    n_header, n_rows = 0, n_rows + len(batch)
                    last_cell = batch.columns[-1][-1].as_py()
                    if n_rows >= piece_rows(len(names), batch.nbytes / len(batch)):
                        yield pa.Table.from_batches(batches)
                        batches, n_rows = [], 0
        except pa.ArrowInvalid as error:
            if refused:
                self._refuse_row(refused[0])
            raise ValueError(
                f"Cannot read {self.location}: a quote is never closed, or a row is longer than "
                f"{_BLOCK_BYTES // 2**20} MiB. ({error})"
            ) from error
        # Arrow takes the end of the file for the end of a quoted cell.
        if last_cell.count(b"\n") and self._reads_like_rows(last_cell):
            raise ValueError(
                f"A quote in {self.location} is never closed: its last cell begins "
                f"{last_cell[:40].decode(errors='replace')!r} and holds further rows. Close it."
            )
        if batches:
            yield pa.Table.from_batches(batches)

    def _check_one_header(self, cells: pa.Table) -> None:
        if self.options.header is False or len(self.first_row) == 1:
            return
        for position, name in enumerate(self.first_row):
            if not len(cells := cells.filter(pc.equal(cells.column(position), name.encode()))):
                return
        raise ValueError(
            f"{self.location} has its header again among its rows, as if files had been joined. "
            "Remove those rows, or give the folder of the separate files."
        )

    def _reads_like_rows(self, cell: bytes) -> bool:
        n_separators, lines = len(self.first_row) - 1, cell.splitlines()[1:]
        found = [line.count(self.separator.encode()) for line in lines if line]
        return bool(found) and min(found) >= n_separators > 0

    def _cleaned(self, name: str, cells: pa.ChunkedArray) -> pa.ChunkedArray:
        try:
            text = _trimmed(cells.cast(pa.string()))
        except pa.ArrowInvalid:
            self._refuse_encoding(f"Its column {name!r}")
        gaps = pa.array(["", *(marker.strip() for marker in self.options.na_values)])
        return pc.if_else(pc.is_in(text, gaps), None, text)

    @contextmanager
    def _stream(self) -> Iterator[pa.NativeFile]:
        filesystem, path = self.location.filesystem()
        source = path if self.location.local else filesystem.open(path, "rb")
        with pa.input_stream(source, compression_of(self.location)) as stream:
            yield stream

    def _read_options(self, **more: object) -> csv.ReadOptions:
        skipped = self.options.skip_rows or 0
        return csv.ReadOptions(
            use_threads=False, block_size=_BLOCK_BYTES, skip_rows=skipped, **more
        )

    def _parse_options(self, **more: object) -> csv.ParseOptions:
        return csv.ParseOptions(delimiter=self.separator, newlines_in_values=True, **more)

    def _refuse_encoding(self, part: str) -> NoReturn:
        raise ValueError(
            f"Cannot read {self.location}. {part} is not UTF-8 text: save the file as UTF-8."
        ) from None

    def _refuse_row(self, row: csv.InvalidRow) -> NoReturn:
        found, expected = row.actual_columns, row.expected_columns
        skipped = self.options.skip_rows or 0
        if found == expected + 1 and row.text.rstrip().endswith(self.separator):
            remedy = (
                "It has a trailing separator that the header lacks. Remove it; or pass "
                f"--no-header --skip-rows {skipped + 1}, and name the columns 0, 1, …"
            )
        elif found == expected - 1 and not self.first_row[-1]:
            remedy = "The header has a trailing separator that the row lacks. Remove it."
        elif row.number == skipped + 2 or expected == 1:
            remedy = "If a title stands above the header, pass --skip-rows; else check --separator."
            if found == expected + 1:
                remedy += " If rows begin with a saved index, begin the header with a separator."
        else:
            remedy = (
                "Mend or remove the row. A cell that holds the --separator must be in quotes, "
                "with no space before them."
            )
        raise ValueError(
            f"Row {row.number} of {self.location} has {found} fields, but the first row has "
            f"{expected}: {row.text[:60]!r}. {remedy}"
        ) from None


def _trimmed(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Without the spaces around them, and without the quotes that a space has hidden from Arrow."""
    if pc.any(pc.starts_with(cells, ' "')).as_py():
        cells = pc.replace_substring_regex(cells, r'^ "([^"]*)" *$', r"\1")
    return pc.utf8_trim_whitespace(cells)
