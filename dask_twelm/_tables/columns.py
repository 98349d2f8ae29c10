"""One column of a pandas frame as numbers, and what a column of text really holds."""

from __future__ import annotations

import heapq
import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from functools import cache
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from .._core.labels import GAP_WORDS, NUMBER, as_text, identity, none_for_gaps, tidy
from .table import FEW_LEVELS, HOLDS, Kind, Seen, refuse_kind, text_key
from .words import MOST_WORDS, pack_words

# The forms of cells that are numbers, and of those that are dates: see `_form_of`.
_NUMBERS = {"long", "padded", "whole", "number"}
_DATES = {"local", "utc", "zoned"}

_List = list | tuple | np.ndarray


@dataclass(frozen=True)
class Field:
    """How one column of a frame is read. `name` is what messages call the frame."""

    label: Hashable
    name: str
    kind: Kind = "number"
    seen: Seen = Seen()  # noqa: RUF009
    width: int | None = None  # the length of each list in a column of embeddings
    fits_float32: bool = False

    @property
    def features(self) -> list[Hashable]:
        if self.width is None:
            return [self.label]
        return [f"{self.label}[{index}]" for index in range(self.width)]

    @property
    def where(self) -> str:
        return f"Column {self.label!r} of {self.name}"

    @property
    def is_plain(self) -> bool:
        """Whether a number in this column is taken as it is."""
        return HOLDS[self.kind] == "numbers" and not self.seen.levels and self.width is None

    def read(self, series: pd.Series) -> np.ndarray:
        """The column's numbers, with NaN for gaps. Lists and free text give a matrix."""
        if self.kind == "time" and series.dtype.kind == "M":
            times = pa.array(series).to_numpy(zero_copy_only=False).astype("M8[us]")
            self._check_zone(set() if np.isnat(times).all() else {_zone_of_type(series)})
            return (times - np.datetime64(0, "us")) / np.timedelta64(1, "s")
        if self.is_plain and series.dtype.kind in "biuf":
            return series.to_numpy(float, na_value=np.nan)
        values, positions = distinct_values(series)
        return self.read_objects(values)[positions]

    def read_objects(self, values: np.ndarray) -> np.ndarray:
        """`read`, for Python objects with None for gaps."""
        if self.width is not None:
            return self._lists(values, self.width)
        if self.kind == "text":
            texts = [None if v is None else self.spelt(v) for v in self._levels(values)]
            keys = np.array([np.nan if text is None else text_key(text) for text in texts])
            if not self.seen.word_columns:
                return keys
            words, _ = pack_words([text or "" for text in texts], self.seen.word_columns)
            return np.column_stack([keys, words])
        if self.is_plain and {float, int, bool, type(None)}.issuperset(map(type, values)):
            return values.astype(float)
        parsed = list(map(self._parsed, values))
        if self.kind == "time":
            self._check_zone({_zone_of(value) for value in parsed if value is not None})
        return np.array(list(map(_as_float, self._levels(parsed) if self.seen.levels else parsed)))

    def spelt(self, value: object) -> str:
        """A value as a level of this column of text. Saved models depend on it."""
        return tidy(as_text(value)) if self.seen.form == "tidy" else as_text(value)

    def _parsed(self, value: object) -> object:
        """A number or a time, as the column needs, or None for a gap."""
        cls: type = type(value)
        expected = "time" if self.kind == "time" else "number"
        if value is None or (found := _kind_of(cls)) == expected:
            return value
        if isinstance(value, str):
            parsed = _read_time(value) if expected == "time" else _read_number(value)
            if parsed is not None:
                return parsed if parsed == parsed else None
        if self.seen.form == "blank" or (self.seen.form, found) == ("digits", "text"):
            return None  # A column that says nothing, or a new code.
        if isinstance(value, str) and expected == "time":
            raise ValueError(
                f"{self.where} holds {value[:60]!r}, where a timestamp or an ISO 8601 date must "
                "be. Convert the column with pandas.to_datetime (--date-format)."
            )
        example = f", such as {value[:60]!r}" if isinstance(value, str) else ""
        refuse_kind(self.label, self.name, HOLDS.get(found, found) + example, self.kind)

    def _levels(self, values: Sequence[object] | np.ndarray) -> Iterable[object]:
        """Each value as the fit spelt it, or as it is if it is new."""
        present = [value for value in values if value is not None]
        if (matcher := self.seen.levels) is None:
            # Timestamps have many spellings, so they would all pass for new levels.
            if present and all(isinstance(value, datetime) for value in present):
                refuse_kind(self.label, self.name, HOLDS["time"], self.kind)
            return values
        if any(isinstance(value, float) and 2**53 <= abs(value) < np.inf for value in present):
            raise ValueError(
                f"{self.where} holds long codes as floats, which have lost their last digits. "
                "Read it as text."
            )
        found = list(zip(values, map(matcher.level, values), strict=True))
        if self.kind == "text" and all(value is None or at is None for value, at in found):
            # One new name may well be a number. Several, or one of another type, are no chance.
            is_chance = str in map(type, present) and len(set(map(as_text, present))) == 1
            holds = set() if is_chance else _holds(map(identity, present))
            known = _holds(matcher.identities) if holds in ({"numbers"}, {"timestamps"}) else None
            if known and known.isdisjoint(holds):
                refuse_kind(self.label, self.name, holds.pop(), self.kind)
        return [value if at is None else matcher.known[at] for value, at in found]

    def _check_zone(self, zones: set[str]) -> None:
        """A time without a zone is taken as UTC, which is right only if the others were in UTC."""
        if {"local": "zoned", "zoned": "local"}.get(self.seen.form) in zones:
            had, remedy = ("no", "None") if self.seen.form == "local" else ("a", "their zone")
            raise ValueError(
                f"{self.where} had {had} time zone at fit, unlike now, so its hours could be "
                f"misread. Give the times as then, with dt.tz_localize({remedy}) for example."
            )

    def _lists(self, values: np.ndarray, width: int) -> np.ndarray:
        present = np.array([row is not None for row in values], bool)
        lists = values[present].tolist()
        if any(not isinstance(row, _List) or len(row) != width for row in lists):
            raise ValueError(f"{self.where} must hold lists of one length, with {width} values.")
        out = np.full((len(values), width), np.nan, np.float32 if self.fits_float32 else float)
        try:
            out[present] = np.array(lists, out.dtype).reshape(len(lists), width)
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"{self.where} holds lists that are not numeric: {error}. Drop it, or join each "
                "list into one text."
            ) from error
        return out


def describe(name: str, series: pd.Series) -> Field | None:
    """How to read a column, by its type; None if only a value could tell, and it has none."""
    label, dtype = series.name, series.dtype
    if dtype.kind in "biufm":
        is_short = getattr(dtype, "itemsize", 8) <= (4 if dtype.kind == "f" else 2)
        return Field(label, name, fits_float32=is_short)
    if dtype.kind == "M":
        return Field(label, name, "time", Seen(_zone_of_type(series)))
    if dtype != np.dtype(object) and pd.api.types.is_string_dtype(dtype):
        return Field(label, name, "text")

    values = [value for value in distinct_values(series)[0] if value is not None]
    kinds = set(map(_kind_of, set(map(type, values))))
    if unusable := kinds - {"number", "time", "text", "lists"}:
        lead = "Complex data not supported. " if "complex numbers" in unusable else ""
        raise ValueError(
            f"{lead}Column {label!r} of {name} holds {min(unusable)}. "
            "Drop it, or split it into columns of numbers, text or timestamps."
        )
    if "lists" in kinds:
        first = next(value for value in values if isinstance(value, _List))
        is_short = getattr(first, "dtype", None) == np.float32
        return Field(label, name, width=len(first), fits_float32=is_short)
    if "text" in kinds:
        return Field(label, name, "text")
    if "time" in kinds:
        zones = set(map(_zone_of, values))
        return Field(label, name, "time", Seen(zones.pop() if len(zones) == 1 else ""))
    return Field(label, name, "category" if is_categorical(dtype) else "number") if kinds else None


def is_categorical(dtype: object) -> bool:
    return isinstance(dtype, pd.CategoricalDtype) or str(dtype).startswith("dictionary")


def long_codes(series: pd.Series) -> str | None:
    """Whether whole numbers are too "long" for a float, and would even mostly be "merged"."""
    present = series.dropna()
    if not len(present):
        return None
    is_whole = isinstance(present.iloc[0], int | np.integer | Decimal)
    if not is_whole or abs(floats := present.to_numpy(float)).max() < 2**53:
        return ""
    return "merged" if 2 * len(np.unique(floats)) <= present.nunique() else "long"


def distinct_values(series: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    """A column's values as Python objects, with None for a gap, and each row's position among them.

    Text, categories and numbers come once each, which saves most of the time that they take.
    """
    if str(series.dtype).startswith("dictionary"):  # pandas cannot factorize all of Arrow's.
        series = series.astype(pd.ArrowDtype(series.dtype.pyarrow_dtype.value_type))
    repeats = series.dtype.kind in "biufm" or is_categorical(series.dtype)
    if not (repeats or pd.api.types.infer_dtype(series) == "string"):
        return none_for_gaps(series.to_numpy(object)), np.arange(len(series))
    positions, distinct = series.factorize()
    values = distinct.tolist() + [None] * bool((positions < 0).any())
    return np.fromiter(values, object, len(values)), positions % max(len(values), 1)


@cache
def _kind_of(cls: type) -> str:
    """The kind of column that values of a Python type make, or else what to call them."""
    if issubclass(cls, Real | Decimal | np.bool_ | timedelta | np.timedelta64 | time):
        return "number"
    if issubclass(cls, date | np.datetime64 | pd.Period):
        return "time"
    if issubclass(cls, _List):
        return "lists"
    if issubclass(cls, complex | np.complexfloating):
        return "complex numbers"
    # The text of an object that defines none is its address, which differs from run to run.
    has_text = cls.__str__ is not object.__str__
    return "text" if has_text else f"values of type {cls.__name__}"


def _as_float(value: Any) -> float:
    """Times are seconds, of whole microseconds, since 1970; a time of day counts from midnight."""
    if isinstance(value, pd.Period):
        value = value.to_timestamp()
    if isinstance(value, np.datetime64 | np.timedelta64):
        return int(value.astype(f"{value.dtype.kind}8[us]").astype(np.int64)) / 1e6
    if isinstance(value, time):
        value = datetime.combine(date(1970, 1, 1), value)
    if isinstance(value, date):
        value = value if isinstance(value, datetime) else datetime.combine(value, time())
        value = value - datetime(1970, 1, 1, tzinfo=value.tzinfo and UTC)
    if isinstance(value, timedelta):
        return value // timedelta(microseconds=1) / 1e6
    return np.nan if value is None else float(value)


def _zone_of(time: object) -> str:
    """Whether a time is "local", which is to say without a zone, in "utc", or "zoned" otherwise."""
    offset = time.utcoffset() if isinstance(time, datetime) else None
    return "local" if offset is None else "zoned" if offset else "utc"


def _zone_of_type(series: pd.Series) -> str:
    zone = getattr(getattr(series.dtype, "pyarrow_dtype", series.dtype), "tz", None)
    is_utc = str(zone) in ("UTC", "Etc/UTC", "+00:00")
    return "local" if zone is None else "utc" if is_utc else "zoned"


def _holds(identities: Iterable[str]) -> set[str]:
    """Which of numbers, timestamps and text some values are. A mark of a gap is none of them."""
    found = set()
    for same in identities:
        if (number := _read_number(same)) is None:
            found.add("text" if _read_time(same) is None else "timestamps")
        elif number == number:
            found.add("numbers")
    return found


@cache
def _forms() -> re.Pattern:
    """A text has the first of these forms that it matches."""
    month = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
    day, clock = r"\d\d?(?:st|nd|rd|th)?", r"(?:[ T,]+\d\d?:?\d\d.*)?"
    gaps = "|".join(map(re.escape, sorted(GAP_WORDS)))
    forms = {
        "gap": rf"{gaps}|unknown|missing|\W+|#[A-Z/0]+[!?]|0000-00-00.*",
        "long": r"[-+]?[0-9]{16,}",
        "padded": r"0[0-9]+",
        "whole": r"[-+]?[0-9]+",
        "number": rf"{NUMBER}|[-+]?inf(?:inity)?",
        "boolean": "true|false",
        "clock": r"[0-9]{1,3}:[0-5][0-9](?::[0-5][0-9](?:\.[0-9]+)?)?(?: ?[ap]m)?",
        "date": r"(?:\d{4}(?:-\d\d?-|/\d\d?/)\d\d?|(?:19|20)\d\d-\d\d|\d{8}T\d+Z?|(?:[a-z]+,? )?"
        rf"(?:{day}[- ]?{month}|{month}(?: {day})?)[-, ]*\d{{4}}){clock}",
        "ambiguous": rf"(?:\d\d?[-/.]\d\d?[-/.]\d{{4}}|\d\d?/\d\d?/\d\d|\d\d?-{month}-\d\d){clock}",
        # Such as "1,5", "$1 200", "12%" and "5 kg".
        "styled": r"[-+−(]?[$€£¥₹]? ?[-−]?\d{1,3}(?:(?:[.,'’\s]\d{3})*|\d*)(?:[.,]\d+)?"
        r"(?:\s?[%$€£¥₹]|\s[a-z]{1,3})?\)?",
    }
    return re.compile("|".join(f"(?P<{form}>{p})" for form, p in forms.items()), re.IGNORECASE)


def _form_of(text: str) -> str:
    """One of the `_forms` or "word", for text without spaces round it. A date is its `_zone_of`."""
    match = _forms().fullmatch(text)
    form = match.lastgroup if match and match.lastgroup else "word"
    if form != "date":
        return form
    return "word" if (time := _parse_date(text)) is None else _zone_of(time)


def _read_number(text: str) -> float | None:
    """NaN for what marks a gap, and None for what is no number. A time of day is its seconds."""
    text = text.strip().lower()
    form = _form_of(text)
    if form in _NUMBERS:
        return float(text)
    if form == "clock":
        hours, minutes, *seconds = map(float, text.rstrip(" apm").split(":"))
        hours = hours % 12 + 12 * ("p" in text) if "m" in text else hours
        return 3600 * hours + 60 * minutes + sum(seconds)
    return {"gap": np.nan, "boolean": float(text == "true")}.get(form)


def _read_time(text: str) -> datetime | float | None:
    """NaN for what marks a gap, and None for what is no date, or could be either of two."""
    text = text.strip()
    try:
        return datetime.fromisoformat(text)
    except ValueError:
        form = _form_of(text)
        return np.nan if form == "gap" else _parse_date(text) if form in _DATES else None


def _parse_date(text: str) -> datetime | None:
    with suppress(ValueError):
        return datetime.fromisoformat(text)
    with suppress(ValueError, OverflowError):
        return pd.Timestamp(text).to_pydatetime(warn=False)
    return None


@dataclass(frozen=True)
class Census:
    """How the cells of a column of text are written.

    Censuses add up, so that what is concluded does not depend on which rows come first. `rows`
    counts the cells of each form, and `examples` holds the first of each in sort order, enough to
    tell whether there are many. `digits` are the lengths of the whole numbers, and `words`
    counts the cells by their number of words.
    """

    rows: Counter[str] = field(default_factory=Counter)
    examples: dict[str, list[str]] = field(default_factory=dict)
    digits: frozenset[int] = frozenset()
    words: Counter[int] = field(default_factory=Counter)

    @classmethod
    def of(cls, series: pd.Series) -> Census:
        values, positions = distinct_values(series)
        counts = np.bincount(positions, minlength=len(values))
        (used,) = np.nonzero(counts * pd.notna(values))
        texts, counts = list(map(as_text, values[used])), counts[used]
        rows: Counter[str] = Counter()
        found = defaultdict(set)
        for text, count in zip(map(str.strip, texts), counts.tolist(), strict=True):
            form = _form_of(text)
            rows[form] += count
            found[form].add(text[:100])
        digits = frozenset(len(text) for form in ("whole", "padded") for text in found[form])
        lengths = np.bincount(pack_words(texts, 0)[1].clip(max=MOST_WORDS), counts)
        words = Counter({n: int(count) for n, count in enumerate(lengths) if count})
        return cls(rows, {form: _first(found[form]) for form in rows}, digits, words)

    def __add__(self, other: Census) -> Census:
        rows = self.rows + other.rows
        examples = {form: _first({*self.shown(form), *other.shown(form)}) for form in rows}
        return Census(rows, examples, self.digits | other.digits, self.words + other.words)

    @property
    def may_be_free_text(self) -> bool:
        several = sum(count for n_words, count in self.words.items() if n_words > 1)
        return len(self.shown("word")) > FEW_LEVELS and 4 * several > self.words.total()

    @property
    def word_columns(self) -> int:
        """Enough to hold the words of all but the longest texts. Round, so that it is no row's."""
        lengths = sorted(self.words) or [0]
        weights = [self.words[n_words] or 1 for n_words in lengths]
        longest = int(np.quantile(lengths, 0.99, weights=weights, method="inverted_cdf"))
        return 2 ** max((longest - 1).bit_length() - 1, 2)

    def shown(self, *forms: str) -> list[str]:
        return [text for form in sorted(forms) for text in self.examples.get(form, ())]

    def typed(self, field: Field, is_declared: bool) -> Field:
        """The column with the kind of its cells. What was meant as numbers or dates is never
        levels, but categories that its frame has declared stay so, unless they are dates."""
        forms = self.rows.keys() - {"gap"}
        has_long_codes = "long" in forms and "number" not in forms
        if not forms or has_long_codes or (is_declared and _DATES.isdisjoint(forms)):
            return field
        if forms <= _DATES:
            return replace(field, kind="time", seen=Seen(forms.pop() if len(forms) == 1 else ""))
        if forms <= _NUMBERS or forms in ({"boolean"}, {"clock"}):
            many = len(self.shown(*forms)) > FEW_LEVELS
            # A reader leaves numbers as text for a mark or a stray zero. Else somebody chose to.
            by_accident = len(self.digits) > 1 if "padded" in forms else "gap" in self.rows
            if by_accident or "clock" in forms or (many and "number" in forms):
                return replace(field, kind="number")
            return replace(field, kind="number", seen=Seen("digits")) if many else field
        if flaw := self._flaw(forms):
            raise ValueError(
                f"{field.where} {flaw} If its values are categories, name it in "
                "categorical_features (--categorical)."
            )
        return field

    def _flaw(self, forms: set[str], most_strays: int = 3) -> str | None:
        """What keeps a column from being numbers or dates, if little does, and the remedy.

        More than a few words among them are no slips: the column then holds codes.
        """
        families = {"numbers": {*_NUMBERS, "styled"}, "dates": {*_DATES, "ambiguous"}}
        for what, family in (families | {"times of day": {"clock"}}).items():
            strays = self.shown(*forms - family)
            is_most = sum(self.rows[f] for f in family) > sum(self.rows[f] for f in forms - family)
            is_varied = what == "dates" or len(self.shown(*family)) > FEW_LEVELS
            # A few levels such as "36 mo" are categories, but not beside plain decimals.
            is_varied |= {"number", "styled"} <= forms
            if not (is_most and is_varied) or len(strays) > most_strays:
                continue
            if "ambiguous" in family & forms:
                return (
                    f"holds dates such as {self.shown('ambiguous')[0]!r}, which may be read in "
                    "several orders. Convert it with pandas.to_datetime (--date-format)."
                )
            if "styled" in family & forms:
                return (
                    f"holds numbers such as {self.shown('styled')[0]!r}. Write them with a decimal "
                    "point (--decimal), and without separators of thousands, signs or units."
                )
            return (
                f"is nearly all {what}, but holds {strays[0]!r}. Correct that, or make it a gap "
                "(--na-values)."
            )
        return None


def _first(texts: Iterable[str]) -> list[str]:
    return heapq.nsmallest(FEW_LEVELS + 1, texts)
