"""How the cells of a file spell numbers and dates, and the same cells spelt plainly.

What a feature's text means is for the library to say, as it is for a frame's. Here a column gets
a type only if every cell has it, and otherwise stays text.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import partial
from typing import Literal, TypeAlias

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ..._core.labels import GAP_WORDS, NUMBER, Matcher, identity
from ..options import CsvOptions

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
class Readings:
    """Which readings fit a column. Those of its pieces add up, so no row counts above another.

    `counts` has its "cells" that are no gap, and the "numbers", "dates" and "-1" among them.
    `misfits` has, for each reading that fails, a cell on which it does.
    """

    counts: Counter[str] = field(default_factory=Counter)
    misfits: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, cells: pa.Array, date_formats: Sequence[str]) -> Readings:
        found, cells = cls(), cells.drop_null()
        is_gap = _is_gap(cells)
        if len(gaps := cells.filter(pc.or_(is_gap, pc.equal(cells, "?")))):
            # "None" is an everyday level, as of a severity.
            found._try("no gap", gaps, partial(_matches, "(?i:none)"))
        cells = numbers = cells.filter(pc.invert(is_gap))
        for name, (_, pattern) in _TYPES.items():
            found._try(name, cells, _is_plain if name == "number" else partial(_matches, pattern))
        if len(cells) and (times := found.fitting("local time", "time")):
            try:
                Spelling(_TYPES[times[0]][0]).read(cells)
            except pa.ArrowInvalid:  # such as the 31st of February
                found.misfits.update(dict.fromkeys(times, ""))
        found.counts.update({"cells": len(cells), "-1": pc.equal(cells, "-1").true_count})
        if "number" in found.misfits:
            any_number = "|".join(_BY_DECIMAL.values())
            found._try("digits", cells, partial(_matches, f"{NUMBER}|{any_number}"))
            numbers = cells.filter(_matches(any_number, cells))
            found._try(".", numbers, partial(_matches, _BY_DECIMAL["."]))
        if "integer" in found.misfits:
            found._try(",", numbers, partial(_matches, _BY_DECIMAL[","]))
            found._try("no mark", numbers, partial(_matches, "[^.,]*"))
        if date_formats:
            is_given = pc.is_valid(_by_formats(cells, date_formats))
            found.counts.update(given=is_given.true_count, dates=is_given.true_count)
            cells = cells.filter(pc.invert(is_given))
        if "number" in found.misfits and len(dates := cells.filter(_matches(_LOCAL_DATE, cells))):
            found.counts.update(dates=len(dates))
            found.misfits["plain date"] = dates[0].as_py()
            for order in _ORDERS:
                found._try(order, dates, lambda part, o=order: pc.is_valid(_by_order(part, o)))
        found.counts.update(numbers=len(numbers))
        return found

    def _try(self, reading: str, cells: pa.Array, fits: Callable[..., pa.Array]) -> None:
        for part in (cells[:32], cells):  # Most readings fail at once.
            if len(others := part.filter(pc.invert(fits(part)))):
                self.misfits[reading] = others[0].as_py()[:60]
                return

    def __add__(self, other: Readings) -> Readings:
        return Readings(self.counts + other.counts, other.misfits | self.misfits)

    def fitting(self, *readings: str) -> list[str]:
        return [reading for reading in readings if reading not in self.misfits]

    def share(self, what: str) -> float:
        return self.counts[what] / max(self.counts["cells"], 1)


@dataclass(frozen=True)
class Spelling:
    """How the text of a column is respelt, and the type that it then takes."""

    to: pa.DataType = field(default_factory=pa.string)
    decimal: str | None = None
    order: str | None = None
    date_formats: tuple[str, ...] = ()
    classes: tuple[str, ...] = ()

    def read(self, cells: pa.Array) -> pa.Array:
        if self.date_formats:
            cells = pc.coalesce(_by_formats(cells, self.date_formats), cells)
        if self.order:
            cells = pc.coalesce(_by_order(cells, self.order), cells)
        if self.decimal:
            cells = pc.coalesce(plain_numbers(cells, self.decimal), cells)
        if self.classes:
            cells = _mapped(cells, partial(_as_class, Matcher(self.classes)))
        if self.to == pa.string():
            return cells
        cells = pc.if_else(_is_gap(cells), None, cells)
        if pa.types.is_timestamp(self.to) and self.to.tz:  # A time without a zone is in UTC.
            cells = pc.replace_substring_regex(cells, r"^(.{10})$", r"\1 00:00")
            cells = pc.replace_substring_regex(cells, r"^(.{11}[\d:.]+)$", r"\1Z")
        with suppress(pa.ArrowInvalid):
            return cells.cast(self.to)
        # What Arrow's cast does not take: a plus sign, and booleans that stand for numbers.
        plain = pc.replace_substring(pc.utf8_ltrim(pc.utf8_lower(cells), "+"), "true", "1")
        return pc.replace_substring(plain, "false", "0").cast(self.to)


def choose_spellings(
    found: Mapping[str, Readings], uses: Mapping[str, Use], options: CsvOptions, place: object
) -> dict[str, Spelling]:
    """The spelling of each column. One that could be read in two ways follows the others."""
    local = {name: it for name, it in found.items() if uses[name] not in ("category", "kept")}
    marks = {n: it.fitting(*_BY_DECIMAL) for n, it in local.items() if it.share("numbers") > 0.5}
    orders = {
        name: it.fitting(*_ORDERS)
        for name, it in local.items()
        if it.share("dates") > 0.5 and "plain date" in it.misfits and uses[name] == "feature"
    }
    given_orders = {
        "".join(re.findall("%([dmy])", text.lower())[:3]) for text in options.date_formats
    }
    usual_marks = {options.decimal} if options.decimal else _certain(marks)
    usual_orders = given_orders or _certain(orders)
    spellings = {}
    for name, it in found.items():
        column, use, spelling = f"Column {name!r} of {place}", uses[name], Spelling()
        # Of a column of numbers, some pass for dates such as 20240131 by chance.
        is_given = it.share("given") == 1 or ("number" in it.misfits and it.share("dates") > 0.5)
        if name in orders or (it.counts["given"] and is_given and use == "feature"):
            order = _order(it, orders[name], usual_orders, column) if name in orders else None
            spellings[name] = Spelling(order=order, date_formats=options.date_formats)
        elif it.share("given") == 1 and use == "kept":
            to = _TYPES["time" if "%z" in "".join(options.date_formats) else "local time"][0]
            spellings[name] = Spelling(to, date_formats=options.date_formats)
        else:
            if marks.get(name) and "integer" in it.misfits:
                spelling = Spelling(decimal=_mark(it, marks[name], usual_marks, options, column))
            spellings[name] = replace(spelling, to=_type(it, spelling, use, options, column))
    return spellings


def _certain(fitting: Mapping[str, list[str]]) -> set[str]:
    return {readings[0] for readings in fitting.values() if len(readings) == 1}


def _order(found: Readings, orders: list[str], usual: Collection[str], column: str) -> str:
    if len(chosen := [order for order in orders if order in usual] or orders) == 1:
        return chosen[0]
    if orders:
        raise ValueError(
            f"{column} holds dates such as {found.misfits['plain date']!r}, and none of them tells "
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
    chosen = [mark for mark in marks if mark in usual] or marks
    is_plain = "number" not in found.misfits
    # Where semicolons part the cells, a point is as likely to part thousands.
    if (
        len(chosen) > 1
        and "no mark" in found.misfits
        and (not is_plain or options.separator == ";")
    ):
        raise ValueError(
            f"{column} holds numbers such as {found.misfits['no mark']!r}, whose mark may stand "
            "for decimals or for thousands. Pass --decimal . or --decimal ,"
        )
    return None if is_plain and chosen[0] == "." else chosen[0]


def _type(
    found: Readings, spelling: Spelling, use: Use, options: CsvOptions, column: str
) -> pa.DataType:
    types = found.fitting(*_TYPES)
    if spelling.decimal and found.share("numbers") == 1:
        return pa.float64()
    if use == "kept":
        return _TYPES[types[0]][0] if types and found.counts["cells"] else pa.string()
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
    # A few words among numbers are no classes, unless the number is that of unlabelled rows.
    is_stray = found.share("numbers") - found.share("-1") > 0.9 * (1 - found.share("-1"))
    odd = found.misfits.get("digits") if is_stray else None
    if (odd := odd or found.misfits.get("no gap")) and not options.na_values:
        raise ValueError(
            f"{column} holds the label {odd!r}. If that marks a gap, pass --na-values {odd!r}; "
            "if it is a class, pass --na-values ''."
        )
    return pa.string()


def plain_numbers(cells: pa.Array, decimal: str) -> pa.Array:
    """Numbers with that decimal mark, as Python writes them. Other cells are null."""
    numbers = pc.if_else(_matches(_BY_DECIMAL[decimal], cells), cells, None)
    thousands = "[.'’\\pZ]" if decimal == "," else "[,'’\\pZ]"
    return pc.replace_substring(pc.replace_substring_regex(numbers, thousands, ""), ",", ".")


def _by_order(cells: pa.Array, order: str) -> pa.Array:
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


def _by_formats(cells: pa.Array, formats: Sequence[str]) -> pa.Array:
    """Dates in ISO 8601, by the first of `formats` that fits. Other cells are null."""
    # To pandas, "now" and "today" are dates in any format.
    text, dates = pc.if_else(_matches(r".*\d.*", cells), cells, None).to_pandas(), []
    for layout in formats:
        times = pd.to_datetime(text, format=layout, errors="coerce", utc=True)
        to = _TYPES["time" if "%z" in layout.lower() else "local time"][0]
        dates.append(pa.array(times).cast(to, safe=False).cast(pa.string()))
    return pc.coalesce(*dates)


def _as_class(classes: Matcher, cell: str) -> object:
    if (position := classes(cell)) is not None:
        return classes.known[position]
    return None if identity(cell) in GAP_WORDS else cell


def _mapped(cells: pa.Array, function: Callable[[str], object]) -> pa.Array:
    """`function` of each cell, called once for each distinct one."""
    coded = cells.dictionary_encode()
    return pa.array(map(function, coded.dictionary.to_pylist()), pa.string()).take(coded.indices)


def _is_plain(cells: pa.Array) -> pa.Array:
    """Where every cell has a point, Arrow's cast tells that sooner than a pattern does."""
    if (has_point := pc.match_substring(cells, ".")).false_count == 0:
        with suppress(pa.ArrowInvalid):
            cells.cast(pa.float64())
            return has_point
    return _matches(_PLAIN, cells)


def _is_gap(cells: pa.Array) -> pa.Array:
    # Most numbers are longer than any of the words, and that is quicker to see.
    is_short = pc.less_equal(pc.binary_length(cells), max(map(len, GAP_WORDS))).fill_null(False)
    words = pc.is_in(pc.ascii_lower(cells.filter(is_short)), pa.array(GAP_WORDS, pa.string()))
    return pc.replace_with_mask(is_short, is_short, words)


def _matches(pattern: str, cells: pa.Array) -> pa.Array:
    return pc.match_substring_regex(cells, f"^(?:{pattern})$")
