"""Cells of text as numbers, booleans and timestamps, and a census of how they are written."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

CellType: TypeAlias = Literal["text", "integer", "number", "boolean", "time", "local time"]
"""What a column of text is read as. A "local time" is a time that keeps its lack of a zone."""

ARROW_TYPES: dict[CellType, pa.DataType] = {
    "text": pa.string(),
    "integer": pa.int64(),
    "number": pa.float64(),
    "boolean": pa.bool_(),
    "time": pa.timestamp("us", "UTC"),
    "local time": pa.timestamp("us"),
}

# These are gaps among numbers and dates. Among words, only an empty cell is.
_GAP_WORDS = ["", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NaT", "NULL", "null", "None"]
_MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)\pL*\.?"
_CLOCK = r"(?:[ T,]+\d\d?:\d\d.*)?"
_ISO_DATE = r"\d{4}-\d\d-\d\d(?:[T ]\d\d:?\d\d.*)?"
# A cell has the first of these forms that it matches.
_FORMS = {
    "integer": r"[-+]?(?:0|[1-9]\d{0,17})",
    "code": r"0\d+",  # "007" is a name, not the number 7.
    "long integer": r"[-+]?\d{19,}",
    "number": r"[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?|(?i:inf|infinity))",
    "boolean": r"(?i:true|false)",
    "gap": "|".join(_GAP_WORDS),
    "unread date": (
        rf"(?:\d{{4}}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{{4}}|\d\d?/\d\d?/\d\d"
        rf"|\d\d[-.]\d\d[-.]\d\d|(?:19|20)\d\d[-/](?:0\d|1[012])|\d{{8}}T\d+Z?"
        rf"|(?:\pL+,? )?(?:\d\d?(?:\pL\pL|\.)?[- ]?{_MONTH}|{_MONTH}[- ]\d\d?(?:\pL\pL)?)"
        rf"[-, ]*\d\d(?:\d\d)?|{_MONTH}[- ]\d{{4}}){_CLOCK}"
    ),
    "styled number": (  # such as "1,5", "$1 200", "12%" and "5 kg"
        r"[-+−(]?\p{Sc}? ?[-−]?\d[\d.,'’\pZ]*(?:[eE][-+]?\d+)?(?:[%\p{Sc}]|\pZ\pL{1,3})?[-)]?"
    ),
    "mark": r"[^\pL\pN]+|#[A-Z/0]+[!?]|\\N",  # such as "?", "-" and "#DIV/0!"
    "word": r"(?s:.*)",
}
_ZONE = r"\d:?\d\d(?:\.\d+)? ?(?:Z|[-+]\d\d(?::?\d\d)?)$"
_N_EXAMPLES = 2


@dataclass
class Census:
    """How many cells of a column have each form, with the first examples of each in sort order.

    Censuses add up, so that what is concluded does not depend on which rows come first.
    """

    counts: Counter[str] = field(default_factory=Counter)
    examples: dict[str, list[str]] = field(default_factory=dict)
    zoned: bool = False

    @classmethod
    def of(cls, cells: pa.Array, date_formats: Sequence[str]) -> Census:
        census, distinct = cls(), pc.value_counts(cells.drop_null())
        rest = pa.table({"cell": distinct.field("values"), "n": distinct.field("counts")})
        is_date = pc.is_valid(_times(rest["cell"].combine_chunks(), date_formats))
        dates = rest["cell"].filter(is_date)
        census.zoned = bool(pc.any(pc.match_substring_regex(dates, f"[T ].*{_ZONE}")).as_py())
        rest = census._take("date", rest, is_date)
        for form, pattern in _FORMS.items():
            if len(rest):
                rest = census._take(form, rest, _matches(rest["cell"], pattern))
        return census

    def _take(self, form: str, cells: pa.Table, chosen: pa.Array) -> pa.Table:
        if len(found := cells.filter(chosen)):
            self.counts[form] = pc.sum(found["n"]).as_py()
            first = found["cell"].take(pc.bottom_k_unstable(found["cell"], _N_EXAMPLES))
            self.examples[form] = [cell[:60] for cell in first.to_pylist()]
        return cells.filter(pc.invert(chosen))

    def __add__(self, other: Census) -> Census:
        counts = self.counts + other.counts
        examples = {
            form: sorted({*self.examples.get(form, ()), *other.examples.get(form, ())})
            for form in counts
        }
        first = {form: cells[:_N_EXAMPLES] for form, cells in examples.items()}
        return Census(counts, first, self.zoned or other.zoned)

    def share(self, *forms: str) -> float:
        """Of the cells that are no gap, the share that have one of these forms; 1 if none are."""
        total = self.counts.total() - self.counts["gap"]
        return sum(self.counts[form] for form in forms) / total if total else 1

    def examples_of(self, *forms: str) -> list[str]:
        return [cell for form in forms for cell in self.examples.get(form, ())]


class UnreadableCell(ValueError):
    """Its argument is a cell that is not of the type of its column."""


def parse(cells: pa.Array, to: CellType, date_formats: Sequence[str]) -> pa.Array:
    """Text as values of one type. Gaps become nulls, and any other cell that fails is an error."""
    if to == "text":
        return cells
    cells = _with_gaps(cells)
    if to in ("time", "local time"):
        times = _times(cells, date_formats)
        _require(pc.is_valid(times), cells)
        return times.cast(ARROW_TYPES[to])
    try:
        return cells.cast(ARROW_TYPES[to])
    except pa.ArrowInvalid:
        # What Arrow's cast does not take: a plus sign, and booleans that stand for numbers.
        _require(_matches(cells, f"{_FORMS['number']}|{_FORMS['boolean']}"), cells)
        plain = pc.replace_substring(pc.utf8_ltrim(pc.utf8_lower(cells), "+"), "true", "1")
        return pc.replace_substring(plain, "false", "0").cast(ARROW_TYPES[to])


def respell(cells: pa.Array, levels: Sequence[str | None]) -> pa.Array:
    """Give a cell the spelling of the level from which it differs only in the spaces around it.

    CSV files lose those spaces, and cannot tell an empty text from a gap, but Parquet keeps both.
    A word such as NA that is no level is a gap, as it was to pandas, if there were gaps.
    """
    known = pa.array(levels, cells.type)

    def bare(text: pa.Array) -> pa.Array:
        return pc.utf8_trim_whitespace(text).fill_null("")

    position = pc.coalesce(
        pc.index_in(cells, known),
        pc.index_in(bare(cells), bare(known)),
        pc.index_in(_with_gaps(cells), known),
    )
    return pc.if_else(pc.is_valid(position), known.take(position), cells)


def _with_gaps(cells: pa.Array) -> pa.Array:
    return pc.if_else(pc.is_in(cells, pa.array(_GAP_WORDS, cells.type)), None, cells)


def _times(cells: pa.Array, formats: Sequence[str]) -> pa.Array:
    """Times in UTC by the first of `formats` that fits, or else as ISO 8601; null if none does."""
    iso = pc.if_else(_matches(cells, _ISO_DATE), cells, None)
    times = pa.nulls(len(cells), ARROW_TYPES["time"])
    for spelling, text in [*((spelling, cells) for spelling in formats), ("ISO8601", iso)]:
        if text.null_count < len(text):
            read = pd.to_datetime(text.to_pandas(), format=spelling, errors="coerce", utc=True)
            times = pc.coalesce(times, pa.array(read).cast(times.type, safe=False))
    return times


def _matches(cells: pa.Array, pattern: str) -> pa.Array:
    return pc.match_substring_regex(cells, f"^(?:{pattern})$")


def _require(readable: pa.Array, cells: pa.Array) -> None:
    if len(others := cells.filter(pc.invert(readable)).drop_null()):
        raise UnreadableCell(others[0].as_py()[:60])
