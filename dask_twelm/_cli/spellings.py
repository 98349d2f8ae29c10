"""How the cells of a file spell numbers and dates, and the same cells spelt plainly.

What a feature's text means is for the library to say, as it is for a frame's. Here a column gets
a type only if every cell has it, and otherwise stays text.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from typing import Literal, TypeAlias

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from .._core.labels import GAP_WORDS, NUMBER, Matcher, identity

Use: TypeAlias = Literal["feature", "category", "label", "number", "kept", "text"]
"""What a column is for. A "number" must be one, "kept" is only passed on, and "text" stays so."""

_ISO = r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d{1,6})?)?%s)?"
_ZONE = r"(?:Z|[-+]\d\d(?::?\d\d)?)"
_WHOLE = r"(?:0|[1-9]\d{0,14})"  # "007" is a code, and so are more digits than a float holds.
_POWER = r"(?:[eE][-+]?\d+)"
_PLAIN = rf"[-+]?(?:{_WHOLE}{_POWER}?|(?:\d+\.\d*|\.\d+){_POWER}?|(?i:inf|infinity))"
# The types that lose nothing of the cells that match them.
_TYPES = {
    "integer": (pa.int64(), r"[-+]?(?:0|[1-9]\d{0,17})"),
    "number": (pa.float64(), _PLAIN),
    "boolean": (pa.bool_(), "(?i:true|false)"),
    "local time": (pa.timestamp("us"), _ISO % ""),
    "time": (pa.timestamp("us", "UTC"), _ISO % f"{_ZONE}?"),
}
# As programs write numbers. A column of "1.10" beside "1.1", of "12e3" or of "+47…" may hold ids.
_REGULAR = {
    "shortest": r"-?\d+(?:\.(?:0|\d*[1-9]))?(?:[eE][-+]\d+)?|-?(?i:inf|infinity)",
    "cents": r"-?\d+\.\d\d",
}
_GROUPED = r"[1-9]\d{0,2}(?:%s\d{3})+"
_BY_DECIMAL = {
    ".": rf"{_PLAIN}|[-+]?(?:%s|[1-9]\d?(?:,\d\d)+,\d{{3}})(?:\.\d*)?" % (_GROUPED % r"[,'’\pZ]"),
    ",": rf"[-+]?(?:(?:{_WHOLE}|%s)(?:,\d+)?|\d*,\d+){_POWER}?" % (_GROUPED % r"[.'’\pZ]"),
}
_ORDERS = {"dmy": "%d/%m/%y", "mdy": "%m/%d/%y", "ymd": "%y/%m/%d"}
_LOCAL_DATE = (
    r"(?P<day>\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?/\d\d?/\d\d|\d\d[-.]\d\d[-.]\d\d)(?:[ T,]+"
    r"(?P<hour>\d\d?)(?P<rest>:\d\d(?::\d\d(?:\.\d+)?)?)\pZ?(?P<half>(?i:[ap]m))?\pZ?"
    rf"(?P<zone>{_ZONE})?)?"
)


@dataclass(frozen=True)
class CsvOptions:
    """What the user has said about a file of text. None and empty values are not said."""

    separator: str | None = None
    header: bool | None = None
    skip_rows: int | None = None
    encoding: str = "utf-8-sig"
    decimal: str | None = None
    na_values: Sequence[str] = ()
    date_formats: Sequence[str] = ()


@dataclass(frozen=True)
class Spelling:
    """How a column takes its type. `respell` gives null for a cell that it leaves as it is."""

    to: pa.DataType = field(default_factory=pa.string)
    respell: Callable[[pa.Array], pa.Array] | None = None
    classes: Matcher | None = None

    def read(self, cells: pa.Array) -> pa.Array:
        if self.respell:
            cells = pc.coalesce(self.respell(text := cells.cast(pa.string())), text)
        if self.classes:
            cells = _mapped(cells, partial(_as_class, self.classes))
        if pa.types.is_decimal(cells.type) and self.to == pa.float64():
            cells = cells.cast(pa.string())  # The direct cast misses the nearest float.
        with suppress(pa.ArrowInvalid):
            return cells.cast(self.to)
        # What Arrow's cast does not take: gaps, a plus sign, booleans for numbers, lacking zones.
        cells = pc.if_else(_is_gap(text := cells.cast(pa.string())), None, text)
        if not pa.types.is_timestamp(self.to):
            cells = pc.replace_substring(pc.utf8_ltrim(pc.ascii_lower(cells), "+"), "true", "1")
            cells = pc.replace_substring(cells, "false", "0")
        elif self.to.tz:
            cells = pc.replace_substring_regex(cells, r"^(.{10})$", r"\1 00:00")
            cells = pc.replace_substring_regex(cells, r"^(.{11}[\d:.]+)$", r"\1Z")
        return cells.cast(self.to)


@dataclass(frozen=True)
class Readings:
    """Which readings fit a column. Those of its pieces add up, so no row counts above another.

    `counts` has its "cells" that say something, and the "numbers" and "dates" among them, and those
    that fit a "given" format. `misfits` has, for each reading that fails, a cell on which it does.
    """

    counts: Counter[str] = field(default_factory=Counter)
    misfits: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, cells: pa.Array, date_formats: Sequence[str]) -> Readings:
        is_gap = _is_gap(cells := cells.drop_null())
        # "None" is an everyday level, as of a severity.
        misfits = _misfits(cells.filter(is_gap), {"no gap": "(?i:none)"})
        cells = numbers = cells.filter(pc.invert(is_gap)) if is_gap.true_count else cells
        misfits |= _misfits(cells, {name: pattern for name, (_, pattern) in _TYPES.items()})
        misfits |= _misfits(cells, _REGULAR)
        counts, dates = Counter(cells=len(cells)), cells[:0]
        if "time" not in misfits:
            numbers = dates
            try:
                Spelling(_TYPES["time" if "local time" in misfits else "local time"][0]).read(cells)
            except pa.ArrowInvalid:  # such as the 31st of February
                misfits |= dict.fromkeys(["local time", "time"], "")
        if "number" in misfits and "time" in misfits:
            any_number = "|".join(_BY_DECIMAL.values())
            numbers = cells.filter(_matches(any_number, cells))
            dates = cells.filter(_matches(_LOCAL_DATE, cells))
            misfits |= _misfits(cells, {"digits": f"{NUMBER}|{any_number}"})
            misfits |= _misfits(numbers, {".": _BY_DECIMAL["."]})
            misfits |= {"no gap": "?"} if pc.equal(cells, "?").true_count else {}
        elif "number" in misfits:
            misfits["digits"] = misfits["number"]
        if "integer" in misfits:
            misfits |= _misfits(numbers, {",": _BY_DECIMAL[","], "no mark": "[^.,]*"})
        for order in _ORDERS if len(dates) else ():
            others = dates.filter(_by_order(order, dates).is_null())
            misfits |= {order: others[0].as_py()} if len(others) else {}
            misfits["no date"] = dates[0].as_py()
        counts.update(numbers=len(numbers), dates=len(dates))
        counts["given"] = _by_formats(date_formats, cells).is_valid().true_count
        counts["unlabeled"] = pc.equal(cells, "-1").true_count
        return cls(counts, misfits)

    def __add__(self, other: Readings) -> Readings:
        return Readings(self.counts + other.counts, other.misfits | self.misfits)

    def fitting(self, *readings: str) -> list[str]:
        return [reading for reading in readings if reading not in self.misfits]

    def share(self, what: str) -> float:
        return self.counts[what] / max(self.counts["cells"], 1)


def choose_spellings(
    found: Mapping[str, Readings], uses: Mapping[str, Use], options: CsvOptions, place: object
) -> dict[str, Spelling]:
    """The spelling of each column. One that could be read in two ways follows the others."""
    local = {name: it for name, it in found.items() if uses[name] not in ("category", "kept")}
    marks = {n: it.fitting(*_BY_DECIMAL) for n, it in local.items() if it.share("numbers") > 0.5}
    orders = {n: it.fitting(*_ORDERS) for n, it in local.items() if it.share("dates") > 0.5}
    formats = options.date_formats
    usual = {"".join(re.findall("%([dmy])", it.lower())[:3]) for it in formats} or _certain(orders)
    usual |= {options.decimal} if options.decimal else _certain(marks)
    spellings = {}
    for name, it in found.items():
        column, use, given = f"Column {name!r} of {place}", uses[name], it.share("given")
        if use == "kept" and given == 1:
            to = _TYPES["time" if "%z" in "".join(formats) else "local time"][0]
            spellings[name] = Spelling(to, partial(_by_formats, formats))
        elif use == "feature" and name in orders and given < it.share("dates"):
            order = _order(it, orders[name], usual, column)
            spellings[name] = Spelling(respell=partial(_by_order, order))
        # Of a column of numbers, some pass for dates such as 20240131 by chance.
        elif use == "feature" and (given == 1 or (given > 0.5 and "number" in it.misfits)):
            spellings[name] = Spelling(respell=partial(_by_formats, formats))
        elif mark := _mark(it, marks.get(name, []), usual, options, column):
            to = pa.float64() if it.share("numbers") == 1 else _type(it, use, options, column)
            spellings[name] = Spelling(to, partial(plain_numbers, mark))
        else:
            spellings[name] = Spelling(_type(it, use, options, column))
    return spellings


def _certain(fitting: Mapping[str, list[str]]) -> set[str]:
    return {readings[0] for readings in fitting.values() if len(readings) == 1}


def _order(found: Readings, orders: list[str], usual: Collection[str], column: str) -> str:
    if len(chosen := [order for order in orders if order in usual] or orders) == 1:
        return chosen[0]
    if orders:
        raise ValueError(
            f"{column} holds dates such as {found.misfits['no date']!r}, and none of them tells "
            "the day from the month. Pass --date-format '%d/%m/%Y' or --date-format '%m/%d/%Y'."
        )
    raise ValueError(
        f"{column} holds dates, but {found.misfits['dmy']!r} is none with the day first, and "
        f"{found.misfits['mdy']!r} none with the month first. Mend them, pass one that marks a gap "
        "with --na-values, or name the column with --categorical."
    )


def _mark(
    found: Readings, marks: list[str], usual: Collection[str], options: CsvOptions, column: str
) -> str | None:
    """The decimal mark of a column that needs respelling."""
    if not marks or "integer" not in found.misfits:
        return None
    chosen, is_plain = [mark for mark in marks if mark in usual] or marks, found.fitting("number")
    # Where semicolons part the cells, a point is as likely to part thousands.
    is_in_doubt = len(chosen) > 1 and (not is_plain or options.separator == ";")
    if is_in_doubt and (cell := found.misfits.get("no mark")):
        raise ValueError(
            f"{column} holds numbers such as {cell!r}, whose mark may stand for decimals or for "
            "thousands. Pass --decimal . or --decimal ,"
        )
    return None if is_plain and chosen[0] == "." else chosen[0]


def _type(found: Readings, use: Use, options: CsvOptions, column: str) -> pa.DataType:
    types, n = found.fitting(*_TYPES), found.counts
    if use == "kept":
        may_be_ids = found.fitting("integer", "number") and not found.fitting(*_REGULAR)
        return _TYPES[types[0]][0] if types and n["cells"] and not may_be_ids else pa.string()
    if use == "number" and not found.fitting("digits", "boolean"):
        raise ValueError(
            f"{column} must hold numbers, but holds {found.misfits['digits']!r}. If that marks a "
            "gap, pass it with --na-values. Text and dates can be features of fit, not of a store."
        )
    if use != "label":
        if use == "number" or found.fitting("number", "boolean"):
            return pa.float64()
        return pa.timestamp("us") if use == "feature" and "local time" in types else pa.string()
    if types and "time" not in types[0]:
        return _TYPES[types[0]][0]
    # A few words among numbers are no classes.
    is_stray = n["numbers"] - n["unlabeled"] > 0.9 * (n["cells"] - n["unlabeled"])
    odd = found.misfits.get("digits") if is_stray else None
    if (odd := odd or found.misfits.get("no gap")) and not options.na_values:
        raise ValueError(
            f"{column} holds the label {odd!r}. If that marks a gap, pass --na-values {odd!r}; "
            "if it is a class, pass --na-values ''."
        )
    return pa.string()


def plain_numbers(decimal: str, cells: pa.Array) -> pa.Array:
    """Numbers with that decimal mark, as Python writes them. Other cells are null."""
    numbers = pc.if_else(_matches(_BY_DECIMAL[decimal], cells), cells, None)
    thousands = "[.'’\\pZ]" if decimal == "," else "[,'’\\pZ]"
    return pc.replace_substring(pc.replace_substring_regex(numbers, thousands, ""), ",", ".")


def _by_order(order: str, cells: pa.Array) -> pa.Array:
    """Dates in ISO 8601. Other cells are null."""

    def day(text: str) -> str | None:
        layout = _ORDERS[order].replace("y", "Y") if text[-4:].isdigit() else _ORDERS[order]
        with suppress(ValueError):
            return datetime.strptime(re.sub("[-.]", "/", text), layout).date().isoformat()
        return None

    def hour(text: str) -> str:
        if text[-1:].isalpha():
            return f" {int(text[:-2]) % 12 + 12 * (text[-2] in 'pP'):02}"
        return text and f" {text:0>2}"

    days, hours, rest, half, zone = pc.extract_regex(cells, f"^{_LOCAL_DATE}$").flatten()
    hours = _mapped(pc.binary_join_element_wise(hours, half, ""), hour)
    return pc.binary_join_element_wise(_mapped(days, day), hours, rest, zone, "")


def _by_formats(formats: Sequence[str], cells: pa.Array) -> pa.Array:
    """Dates in ISO 8601, by the first of `formats` that fits. Other cells are null."""
    dates = pa.nulls(len(cells), pa.string())
    for layout in formats:
        # To pandas, "now" and "today" are dates in any format.
        text = pc.if_else(_matches(r".*\d.*", cells), cells, None).to_pandas()
        times = pa.array(pd.to_datetime(text, format=layout, errors="coerce", utc=True))
        to = _TYPES["time" if "%z" in layout.lower() else "local time"][0]
        dates = pc.coalesce(dates, times.cast(to, safe=False).cast(pa.string()))
    return dates


def _as_class(classes: Matcher, cell: str) -> object:
    if (position := classes(cell)) is not None:
        return classes.known[position]
    return None if identity(cell) in GAP_WORDS else cell


def _mapped(cells: pa.Array, function: Callable[[str], object]) -> pa.Array:
    """`function` of each cell, called once for each distinct one."""
    coded = cells.cast(pa.string()).dictionary_encode()
    return pa.array(map(function, coded.dictionary.to_pylist()), pa.string()).take(coded.indices)


def _is_gap(cells: pa.Array) -> pa.Array:
    return pc.is_in(pc.ascii_lower(cells), pa.array(GAP_WORDS, pa.string()))


def _matches(pattern: str, cells: pa.Array) -> pa.Array:
    return pc.match_substring_regex(cells, f"^(?:{pattern})$")


def _misfits(cells: pa.Array, patterns: Mapping[str, str]) -> dict[str, str]:
    """For each pattern that some cell does not match, the first such cell."""
    # Most patterns fail at once.
    found = _misfits(cells[:32], patterns) if len(cells) > 32 else {}
    for name in patterns.keys() - found.keys() if len(cells) else ():
        # One search of the joined cells is several times as quick as one for each.
        ended = pa.concat_arrays([cells, pa.array([""])])
        joined = pc.binary_join(pa.ListArray.from_arrays([0, len(ended)], ended), "\0")
        rest = pc.replace_substring_regex(joined, rf"^(?:(?:{patterns[name]})\x00)*", "")
        if start := pc.utf8_slice_codeunits(rest, 0, 60)[0].as_py():
            found[name] = start.partition("\0")[0]
    return found
