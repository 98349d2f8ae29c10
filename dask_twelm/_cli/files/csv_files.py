"""Files of text, parsed once by DuckDB and kept as pieces of Parquet whose cells are all text.

A file cannot be cut without reading it from the start, since a quoted cell may hold a line break.
So one task streams each file, and everything after that works on its pieces side by side.
"""

from __future__ import annotations

import csv
import io
import lzma
import re
import tempfile
import uuid
import zlib
from collections import Counter, deque
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache, reduce
from itertools import islice, pairwise
from pathlib import Path
from statistics import mode
from typing import Any, NoReturn, TextIO

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ..._core.labels import GAP_WORDS, NUMBER, identity
from ..._storage.locations import Location, with_retries
from ..._tables.table import find_columns
from ..options import CsvOptions
from .parquet import PIECE_ROWS, Piece
from .paths import Scratch, separator_of, through_compression
from .spellings import plain_numbers

_BLOCK_CHARACTERS = 2**24
_LONGEST_ROW = 2**21
_FIRST_ROWS = 50
# So many numbers in rising order are names, such as the wavelengths of a spectrum; and so many
# rows add up to the one below them by no chance.
_BEYOND_CHANCE = 10
_VALUE = re.compile(rf"{NUMBER}|[-+]?\d[\d\s.,:/TZ+-]*")  # a number or a date, in any spelling
_TOTAL = re.compile(r"(grand )?totals?\b.*|(sum|summe|gesamt|totale|totaal|all):?")


@dataclass(frozen=True)
class CsvFile:
    """A file whose rows begin after `n_above` lines. `header` is empty if it has none.

    Rows have `n_fields` fields, of which those past `width` are empty.
    """

    location: Location
    options: CsvOptions
    separator: str
    n_above: int
    header: tuple[str, ...]
    width: int
    n_fields: int
    keys: Mapping[str, str | None]

    @classmethod
    def open(
        cls,
        location: Location,
        keys: Mapping[str, str | None],
        options: CsvOptions,
        wanted: Collection[str],
    ) -> CsvFile:
        """Find the layout from the first rows. `wanted` names columns that the user expects."""
        n_skipped = options.skip_rows or 0

        def head() -> str:
            with _text(location, options, n_skipped) as text:
                return text.read(2**18) + text.readline(_LONGEST_ROW)

        if "\0" in (start := with_retries(location, head))[:4]:
            _refuse_encoding(location, options)
        separator = options.separator or _separator(start) or separator_of(location) or ","
        reader = _reader(start, separator)
        rows, ends = [], [0]
        with suppress(csv.Error):  # That row is refused when it is read.
            for row in islice(filter(lambda row: "".join(row).strip(), reader), _FIRST_ROWS):
                rows.append([cell.strip() for cell in row])
                ends.append(reader.line_num)
        if not rows:
            raise ValueError(f"{location} has no rows.")
        positions = set(map(str, range(max(map(len, rows)))))
        names, has_header = set(map(identity, wanted)) - positions, options.header
        top = 0 if options.skip_rows is not None or has_header is False else _n_titles(rows, names)
        if has_header is None and (has_header := _is_header(rows[top:], names)) is None:
            raise ValueError(
                f"The first row of {location} holds numbers that may be names. Pass --no-header "
                "if it is data, or --header if these are the names."
            )
        # A separator at the end of every line makes no column.
        used = max(at + 1 for row in rows[top:] for at, cell in enumerate(row) if cell)
        width, below = min(used, len(rows[top])), rows[top + has_header :] or rows
        header, n_fields = tuple(rows[top][:width]) * has_header, max(width, mode(map(len, below)))
        n_above = n_skipped + ends[top + has_header]
        return cls(location, options, separator, n_above, header, width, n_fields, keys)

    @property
    def names(self) -> list[str]:
        """Blank and repeated names are told apart as pandas does it."""
        names, seen = [], Counter[str]()
        for position, name in enumerate(self.header or map(str, range(self.width))):
            names.append(f"{name}.{seen[name]}" if seen[name] else name or f"Unnamed: {position}")
            seen[name] += bool(name)
        return names

    def stage(self, names: Sequence[str], scratch: Scratch) -> tuple[list[Piece], Counter[str]]:
        """Write these columns to `scratch`. Gives the pieces, and the rows left out, by kind."""
        return with_retries(self.location, lambda: self._stage(names, scratch))

    def _stage(self, names: Sequence[str], scratch: Scratch) -> tuple[list[Piece], Counter[str]]:
        keys = {name: value for name, value in self.keys.items() if name not in self.names}
        names = [name for name in names if name not in keys]
        positions, left_out = find_columns(names, self.names), Counter[str]()
        pieces: list[Piece] = []
        for cells, is_last in self._blocks():
            cells = pa.table(list(map(self._cleaned, cells.columns)), cells.column_names)
            is_filled = reduce(pc.or_, map(pc.is_valid, cells.columns))
            rows = cells if pc.all(is_filled).as_py() else cells.filter(is_filled)
            left_out["empty cells"] += len(cells) - len(rows)
            self._check_one_header(rows)
            if is_last and self._ends_in_totals(rows, is_whole=not pieces):
                rows, left_out["totals"] = rows[:-1], 1
            for start in range(0, len(rows), PIECE_ROWS):
                part = rows[start : start + PIECE_ROWS].select(positions).rename_columns(names)
                content = pa.BufferOutputStream()  # It is read only twice, so packing cannot pay.
                pq.write_table(
                    part, content, use_dictionary=False, compression=None, write_statistics=False
                )
                scratch.check_shared()
                file = scratch.location / f"{uuid.uuid4().hex}.parquet"
                file.write(content.getvalue().to_pybytes())
                pieces.append(Piece(file, len(part), implied=keys))
        return pieces, left_out

    def _blocks(self) -> Iterator[tuple[pa.Table, bool]]:
        """The rows in blocks that fit in memory, and whether each is the last."""
        n_lines, ahead = self.n_above, ""
        with _text(self.location, self.options, n_lines) as text:
            while block := ahead + text.read(_BLOCK_CHARACTERS):
                block += text.readline(_LONGEST_ROW + 1)
                if (cells := self._parsed(block, n_lines)) is None:
                    block += _rest_of_cell(text)
                    if (cells := self._parsed(block, n_lines)) is None:
                        self._refuse(block, n_lines)
                n_lines, ahead = n_lines + block.count("\n"), text.read(1)
                yield cells, not ahead

    def _parsed(self, block: str, n_above: int) -> pa.Table | None:
        """None if the text ends within quotes."""
        # DuckDB drops a quote that is never closed, and all that follows it, without a word.
        # A last row of our own shows that it has come to the end.
        last, ending = uuid.uuid4().hex, "" if block.endswith("\n") else "\n"
        row = self.separator.join([last] * self.width)
        with suppress(duckdb.InvalidInputException), _duckdb(block, ending, row) as (db, path):
            cells = db.read_csv(
                path,
                auto_detect=False,
                header=False,
                columns=dict.fromkeys(map(str, range(self.width)), "VARCHAR"),
                sep=self.separator,
                quotechar='"',
                escapechar='"',
                max_line_size=_LONGEST_ROW,
                parallel=False,
            ).to_arrow_table()
            if not len(cells) or cells[-1][-1].as_py() != last:
                return None
            # It also lets a row end in empty fields too many, as one does whose cells have slid.
            n_parting = block.count(self.separator)
            for column in cells.columns if '"' in block else ():
                n_parting -= pc.sum(pc.count_substring(column, self.separator)).as_py()
            if n_parting == (len(cells) - 1) * (self.n_fields - 1):
                return cells[:-1]
        blank = rf"(?m)^[ \t\x1a{re.escape(self.separator)}]+$"
        if (without := re.sub(blank, "", block)) == block:
            self._refuse(block, n_above)
        return self._parsed(without, n_above)

    def _cleaned(self, cells: pa.ChunkedArray) -> pa.ChunkedArray:
        cells = pc.utf8_trim_whitespace(cells)
        for marker in {"", *map(str.strip, self.options.na_values)}:
            if pc.any(is_gap := pc.equal(cells, marker)).as_py():
                cells = pc.if_else(is_gap, None, cells)
        return cells

    def _check_one_header(self, rows: pa.Table) -> None:
        # A byte order mark may cling to the first name.
        named = [(at, name) for at, name in enumerate(self.header) if at and name]
        for position, name in named:
            if not len(rows := rows.filter(pc.equal(rows.column(position), name))):
                return
        if named and (len(named) > 1 or self.header[0] in (rows[0][0].as_py() or "")):
            raise ValueError(
                f"{self.location} has its header again among its rows, as if files had been "
                "joined. Remove those rows, or give the folder of the separate files."
            )

    def _ends_in_totals(self, rows: pa.Table, is_whole: bool) -> bool:
        """Whether the last row calls itself a total, and holds a sum. Nameless sums are refused."""
        if len(rows) < 3:
            return False
        last = [column[-1].as_py() or "" for column in rows.columns]
        numbers = (c for c, cell in zip(rows.columns, last, strict=True) if _VALUE.fullmatch(cell))
        sums = (found for c in numbers if (found := _ends_in_sum(c, is_whole)) is not None)
        if any(_TOTAL.fullmatch(identity(cell)) for cell in last):
            return any(sums)
        if is_whole and len(rows) > _BEYOND_CHANCE and next(sums, False) and all(sums):
            raise ValueError(
                f"The last row of {self.location} holds the totals of the rows above. Remove it."
            )
        return False

    def _refuse(self, block: str, n_above: int) -> NoReturn:
        """Name the first bad row. DuckDB would advise options that the command does not have."""
        reader, line = _reader(block, self.separator, strict=True), n_above + 1
        with suppress(csv.Error):
            for row in reader:
                if any(map(str.strip, row)) and (
                    len(row) != self.n_fields or any(row[self.width :])
                ):
                    remedy = f"Mend it: a cell that holds {self.separator!r} must be in quotes."
                    if line <= self.n_above + 2:
                        remedy += (
                            " If the first row is no header, pass --skip-rows or --separator. If "
                            "rows begin with a saved index, begin the header with a separator."
                        )
                    raise ValueError(
                        f"Line {line} of {self.location} has {len(row)} fields for {self.width} "
                        f"columns: {self.separator.join(row)[:60]!r}. {remedy}"
                    )
                line = n_above + reader.line_num + 1
        raise ValueError(
            f"A quote in line {line} of {self.location} is never closed, or the row is longer than "
            f'{_LONGEST_ROW // 2**20} MiB. Close it, and write a quote within quotes as "".'
        )


def _reader(text: str, separator: str, strict: bool = False) -> Any:
    lines = io.StringIO(text)
    return csv.reader(lines, delimiter=separator, skipinitialspace=separator != " ", strict=strict)


@contextmanager
def _text(file: Location, options: CsvOptions, n_skipped: int) -> Iterator[TextIO]:
    filesystem, path = file.filesystem()
    with filesystem.open(path, "rb") as stream:
        try:
            plain = through_compression(file, stream, "rb")
            with io.TextIOWrapper(plain, options.encoding) as text:
                deque(islice(text, n_skipped), maxlen=0)
                yield text
        except UnicodeError:
            _refuse_encoding(file, options)
        except (EOFError, zlib.error, lzma.LZMAError) as error:
            raise ValueError(f"{file} is damaged: {error}") from error


def _refuse_encoding(file: Location, options: CsvOptions) -> NoReturn:
    raise ValueError(
        f"{file} is neither Parquet nor {options.encoding.removesuffix('-sig').upper()} text. If "
        "it is text, name its encoding, such as --encoding cp1252 or --encoding utf-16."
    ) from None


def _rest_of_cell(text: TextIO) -> str:
    """The lines up to the end of a row, from within one of its quoted cells."""
    rest, n_quotes = "", 1
    while n_quotes % 2 and len(rest) < _LONGEST_ROW and (line := text.readline(_LONGEST_ROW)):
        rest, n_quotes = rest + line, n_quotes + line.count('"')
    return rest


@cache
def _database() -> duckdb.DuckDBPyConnection:
    return duckdb.connect(config={"threads": 1, "autoinstall_known_extensions": False})


@contextmanager
def _duckdb(*texts: str) -> Iterator[tuple[duckdb.DuckDBPyConnection, str]]:
    """A connection for this thread, and a file of these texts for it to read."""
    with tempfile.TemporaryDirectory() as folder, _database().cursor() as connection:
        with (path := Path(folder, "rows.csv")).open("w", encoding="utf-8", newline="") as file:
            file.writelines(texts)
        yield connection, str(path)


def _separator(start: str) -> str | None:
    """None if no separator makes several columns."""
    # One stray quote would make DuckDB give up, and what is within quotes tells nothing.
    bare = re.sub(r'"[^"]*"|"', "x", start).split("\n")
    lines = list(islice(filter(str.strip, bare), _FIRST_ROWS))
    for sign in ";\t":  # Decimal commas can make more columns than these do.
        if len({line.count(sign) for line in lines}) == 1 and sign in lines[0]:
            return sign
    query = "SELECT Delimiter, len(Columns) FROM sniff_csv(?, null_padding=true, all_varchar=true)"
    with suppress(duckdb.Error), _duckdb("\n".join(lines)) as (db, path):
        [(separator, n_columns)] = db.execute(query, [path]).fetchall()
        if n_columns > 1:
            return separator
    n_spaces = {line.count(" ") for line in lines}
    return " " if len(n_spaces) == 1 and min(n_spaces) > 1 else None


def _n_titles(rows: list[list[str]], wanted: set[str]) -> int:
    """How many rows of few cells stand above a header. DuckDB would skip rows of data too."""
    filled, width = [sum(map(bool, row)) for row in rows], mode(map(len, reversed(rows)))
    for top, (row, n_cells) in enumerate(zip(rows, filled, strict=True)):
        is_short = n_cells < max(2, max(filled) / 2) or (n_cells == 2 and len(row) < width)
        if not is_short or (len(row) == width and wanted & set(map(identity, row)) and n_cells > 1):
            return top if _is_header(rows[top:], wanted) else 0
    return 0


def _is_header(rows: list[list[str]], wanted: set[str]) -> bool | None:
    """Whether the first row holds names; None if it may or may not.

    DuckDB would take a row of data for names if it has a decimal comma or the word NA, and names
    for data if they are numbers.
    """
    first, gaps = rows[0], {*GAP_WORDS, "?"}
    values = list(filter(_VALUE.fullmatch, first))
    if wanted & set(map(identity, first)):
        return True
    if not values:
        return not gaps.issuperset(map(str.lower, first))
    numbers = [float(cell) for cell in values if re.fullmatch(NUMBER, cell)]
    steps = {b - a for a, b in pairwise(numbers)}
    is_rising, counts_up = bool(steps) and min(steps) > 0, steps == {1} and numbers[0] == 0
    if (counts_up and len(numbers) > 2) or (is_rising and len(numbers) >= _BEYOND_CHANCE):
        return True
    for name, *below in zip(*(row for row in rows if len(row) == len(first)), strict=True):
        cells = [cell for cell in below if cell.lower() not in gaps]
        is_word = name.lower() not in gaps and not _VALUE.fullmatch(name)
        if is_word and cells and all(map(_VALUE.fullmatch, cells)):
            return 2 * len(values) < len(first) or None
    return None if counts_up or (is_rising and len(steps) == 1 and len(numbers) > 2) else False


def _ends_in_sum(cells: pa.ChunkedArray, is_whole: bool) -> bool | None:
    """Whether the last cell is the sum of those above, some of which may be in earlier blocks.

    None if it is zero, or no number.
    """
    found = None
    for decimal in ".,":
        if float(plain_numbers(pa.array([cells[-1].as_py()]), decimal)[0].as_py() or 0):
            numbers = plain_numbers(cells, decimal).cast(pa.float64()).to_numpy()
            above, last = np.nansum(numbers[:-1]), numbers[-1]
            found = found or bool(np.isclose(last, above, 1e-4) if is_whole else last > above > 0)
    return found
