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

from .._core.labels import GAP_WORDS, NUMBER, identity
from .._storage.drafts import Draft
from .._storage.locations import Location
from .._tables.table import find_columns
from .files import PIECE_ROWS, FilePiece, separator_of, through_compression
from .spellings import CsvOptions, plain_numbers

_BLOCK_CHARACTERS, _LONGEST_ROW, _FIRST_ROWS = 2**24, 2**21, 50
# So many numbers in rising order are names, such as the wavelengths of a spectrum; and so many
# values add up to the one below them, or stand below words, by no chance.
_BEYOND_CHANCE = 10
_is_value = re.compile(rf"{NUMBER}|[-+]?\d[\d\s.,:/TZ+-]*").fullmatch  # a number or a date
_is_total = re.compile(r"(grand )?totals?\b.*|(sum|summe|gesamt|totale|totaal|all):?").fullmatch
_is_gap = re.compile(
    "|".join([*map(re.escape, GAP_WORDS), r"[-–—?.*]+|#\S+[!?]|missing|unknown"]), re.IGNORECASE
).fullmatch


class CsvFile:
    """A file whose layout is found from its first rows. `wanted` are names that the user expects.

    Its rows begin after `n_above` lines, and have `n_fields` fields, of which those past `width`
    are empty. `header` is empty if it has none.
    """

    def __init__(
        self, location: Location, keys: Mapping, options: CsvOptions, wanted: Collection[str]
    ) -> None:
        self.location, self.options, self.n_above = location, options, options.skip_rows or 0
        with self._text() as text:
            start = text.read(2**18) + text.readline(_LONGEST_ROW)
            if "\0" in start[:4]:
                raise UnicodeError
        self.separator = options.separator or _separator(start) or separator_of(location) or ","
        reader, rows, ends = self._reader(start, strict=False), [], [0]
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
        self.width = min(used, len(rows[top]))
        self.n_fields = max(self.width, mode(map(len, rows[top + has_header :] or rows)))
        self.header = rows[top][: self.width] * has_header
        self.n_above += ends[top + has_header]
        # Blank and repeated names are told apart as pandas does it.
        self.names, seen = list[str](), Counter[str]()
        for at, name in enumerate(self.header or map(str, range(self.width))):
            self.names.append(f"{name}.{seen[name]}" if seen[name] else name or f"Unnamed: {at}")
            seen[name] += bool(name)
        self.keys = {name: value for name, value in keys.items() if name not in self.names}

    def stage(self, names: Sequence[str], scratch: Draft) -> tuple[list[FilePiece], Counter[str]]:
        """Write these columns to `scratch`. Gives the pieces, and the rows left out, by kind."""
        names = [name for name in names if name not in self.keys]
        positions, left_out = find_columns(names, self.names), Counter[str]()
        pieces: list[FilePiece] = []
        for cells, is_last in self._blocks():
            rows = pa.table(list(map(self._cleaned, cells.columns)), cells.column_names)
            if all(column.null_count for column in rows.columns):
                rows = rows.filter(reduce(pc.or_, map(pc.is_valid, rows.columns)))
            left_out["empty cells"] += len(cells) - len(rows)
            self._check_one_header(rows)
            if not pieces:
                self._check_is_data("first", _listed(rows[:_FIRST_ROWS]))
            if is_last and self._ends_in_totals(rows, is_whole=not pieces):
                rows, left_out["totals"] = rows[:-1], 1
            if is_last:
                self._check_is_data("last", _listed(rows[-_FIRST_ROWS:])[::-1])
            for start in range(0, len(rows), PIECE_ROWS):
                part = rows[start : start + PIECE_ROWS].select(positions).rename_columns(names)
                content = pa.BufferOutputStream()  # It is read only twice, so packing cannot pay.
                pq.write_table(
                    part, content, use_dictionary=False, compression=None, write_statistics=False
                )
                scratch.check_ours()
                file = scratch.location / f"{uuid.uuid4().hex}.parquet"
                file.write(content.getvalue().to_pybytes())
                pieces.append(FilePiece(file, range(len(part)), self.keys))
        return pieces, +left_out

    @contextmanager
    def _text(self) -> Iterator[TextIO]:
        (filesystem, path), encoding = self.location.filesystem(), self.options.encoding
        with filesystem.open(path, "rb") as stream:
            try:
                plain = through_compression(self.location, stream, "rb")
                with io.TextIOWrapper(plain, encoding) as text:
                    deque(islice(text, self.n_above), maxlen=0)
                    yield text
            except UnicodeError:
                raise ValueError(
                    f"{self.location} is neither Parquet nor {encoding.removesuffix('-sig')} text. "
                    "If it is text, name its encoding, as in --encoding cp1252 or utf-16."
                ) from None
            except (EOFError, zlib.error, lzma.LZMAError) as error:
                raise ValueError(f"{self.location} is damaged: {error}") from error

    def _blocks(self) -> Iterator[tuple[pa.Table, bool]]:
        """The rows in blocks that fit in memory, and whether each is the last."""
        n_lines, ahead = self.n_above, ""
        with self._text() as text:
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
        columns = dict.fromkeys(map(str, range(self.width)), "VARCHAR")
        dialect: dict[str, Any] = {"sep": self.separator, "quotechar": '"', "escapechar": '"'}
        dialect |= {"header": False, "auto_detect": False, "max_line_size": _LONGEST_ROW}
        with suppress(duckdb.InvalidInputException), _duckdb(block, ending, row) as (db, path):
            cells = db.read_csv(path, columns=columns, parallel=False, **dialect).to_arrow_table()
            if not len(cells) or cells[-1][-1].as_py() != last:
                return None
            # It also lets a row end in empty fields too many, as one does whose cells have slid.
            n_spare = block.count(self.separator) - (len(cells) - 1) * (self.n_fields - 1)
            for column in cells.columns if n_spare or self.n_fields > self.width else ():
                n_spare -= pc.sum(pc.count_substring(column, self.separator)).as_py()
            if not n_spare:
                return cells[:-1]
        blank = rf"(?m)^[ \t\x1a{re.escape(self.separator)}]+$"
        if (without := re.sub(blank, "", block)) == block:
            self._refuse(block, n_above)
        return self._parsed(without, n_above)

    def _reader(self, text: str, strict: bool) -> Any:
        lines, sign = io.StringIO(text), self.separator
        return csv.reader(lines, delimiter=sign, skipinitialspace=sign != " ", strict=strict)

    def _refuse(self, block: str, n_above: int) -> NoReturn:
        """Name the first bad row. DuckDB would advise options that the command does not have."""
        reader, line = self._reader(block, strict=True), n_above + 1
        with suppress(csv.Error):
            for row in reader:
                if "".join(row).strip() and (len(row) != self.n_fields or any(row[self.width :])):
                    advice = (
                        " If the first row is no header, pass --skip-rows or --separator. If rows "
                        "begin with a saved index, begin the header with a separator."
                    ) * (line <= self.n_above + 2)
                    raise ValueError(
                        f"Line {line} of {self.location} has {len(row)} fields for {self.width} "
                        f"columns: {self.separator.join(row)[:60]!r}. Mend it: a cell that holds "
                        f"{self.separator!r} must be in quotes.{advice}"
                    )
                line = n_above + reader.line_num + 1
        raise ValueError(
            f"A quote in line {line} of {self.location} is never closed, or the row is longer than "
            f'{_LONGEST_ROW // 2**20} MiB. Close it, and write a quote within quotes as "".'
        )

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

    def _check_is_data(self, which: str, rows: list[list[str]]) -> None:
        """Refuse units, a second header or a note: a row of words where the others have values."""
        if not rows or any(map(_is_value, rows[0])) or "" in self.options.na_values:
            return
        above = _above_values(rows[0], [row for row in rows if any(map(_is_value, row))])
        words = [cell for cell, _ in above if not _is_gap(cell)]
        if words and sum(n_values for _, n_values in above) >= _BEYOND_CHANCE:
            raise ValueError(
                f"The {which} row of {self.location} has no number, but {words[0][:60]!r} in the "
                "place of one. Remove it if it holds units, names or a note. Else pass that cell "
                "with --na-values if it marks a gap, or pass --na-values ''."
            )

    def _ends_in_totals(self, rows: pa.Table, is_whole: bool) -> bool:
        """Whether the last row calls itself a total, and holds a sum. Nameless sums are refused."""
        if len(rows) < 3:
            return False
        (last,) = _listed(rows[-1:])
        numbers = (c for c, cell in zip(rows.columns, last, strict=True) if _is_value(cell))
        sums = (found for c in numbers if (found := _ends_in_sum(c, is_whole)) is not None)
        if any(map(_is_total, map(identity, last))):
            return any(sums)
        if is_whole and len(rows) > _BEYOND_CHANCE and next(sums, False) and all(sums):
            raise ValueError(f"The last row of {self.location} holds totals. Remove it.")
        return False


def _listed(rows: pa.Table) -> list[list[str]]:
    return [[cell or "" for cell in row.values()] for row in rows.to_pylist()]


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
    first, values = rows[0], list(filter(_is_value, rows[0]))
    if wanted & set(map(identity, first)) or not values:
        return bool(values) or not all(map(_is_gap, first))
    numbers = [float(cell) for cell in values if re.fullmatch(NUMBER, cell)]
    steps = {b - a for a, b in pairwise(numbers)}
    is_rising, counts_up = bool(steps) and min(steps) > 0, steps == {1} and numbers[0] == 0
    if (counts_up and len(numbers) > 2) or (is_rising and len(numbers) >= _BEYOND_CHANCE):
        return True
    if not all(_is_gap(cell) or _is_value(cell) for cell, _ in _above_values(first, rows[1:])):
        return 2 * len(values) < len(first) or None
    return None if counts_up or (is_rising and len(steps) == 1 and len(numbers) > 2) else False


def _above_values(first: list[str], rows: list[list[str]]) -> list[tuple[str, int]]:
    """The cells of `first` in columns where `rows` have values and no words, and how many."""
    columns = zip(first, *(row for row in rows if len(row) == len(first)), strict=True)
    filled = ((cell, [it for it in below if not _is_gap(it)]) for cell, *below in columns)
    return [(cell, len(below)) for cell, below in filled if below and all(map(_is_value, below))]


def _ends_in_sum(cells: pa.ChunkedArray, is_whole: bool) -> bool | None:
    """Whether the last cell is the sum of those above, some of which may be in earlier blocks.

    None if it is zero, or no number.
    """
    found = None
    for decimal in ".,":
        if float(plain_numbers(decimal, pa.array([cells[-1].as_py()]))[0].as_py() or 0):
            numbers = plain_numbers(decimal, cells).cast(pa.float64()).to_numpy()
            above, last = np.nansum(numbers[:-1]), numbers[-1]
            found = found or bool(np.isclose(last, above, 1e-4) if is_whole else last > above > 0)
    return found
