"""One column of a frame in memory, of any library and type, as numbers."""

from __future__ import annotations

import heapq
import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from functools import cache
from numbers import Real

import narwhals as nw
import numpy as np

from .._core.labels import GAP_WORDS, NUMBER, as_text, identity, none_for_gaps, tidy
from .table import FEW_LEVELS, HOLDS, Kind, Seen, refuse_kind, text_key
from .words import MOST_WORDS, pack_words

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_FIT_FLOAT32 = (nw.Boolean, nw.Int8, nw.Int16, nw.UInt8, nw.UInt16, nw.Float32)
_CATEGORICAL = (nw.Categorical, nw.Enum)
_LISTS = (list, tuple, np.ndarray)
_DURATIONS = (timedelta, np.timedelta64, time)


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
    def n_features(self) -> int:
        return 1 if self.width is None else self.width

    @property
    def where(self) -> str:
        return f"Column {self.label!r} of {self.name}"

    def read(self, series: nw.Series) -> np.ndarray:
        """The column's numbers, with NaN for gaps. Lists and free text give a matrix."""
        dtype = series.dtype
        if self.width is not None:
            return self._lists(series.to_numpy())
        if self.kind == "time" and dtype in (nw.Datetime, nw.Date):
            seconds = _floats(series.dt.timestamp("us")) / 1e6
            self._check_zone(set() if np.isnan(seconds).all() else {_zone_of_type(dtype)})
            return seconds
        if HOLDS[self.kind] == "numbers" and _is_plain_number(dtype) and not self.seen.levels:
            return _floats(series)
        values, positions = distinct_values(series)
        # A gap may be a level, too.
        values = np.append(values, np.array([None])) if (positions < 0).any() else values
        return self.read_objects(values)[positions]

    def read_objects(self, values: np.ndarray) -> np.ndarray:
        """`read`, for Python objects with None for gaps."""
        if self.width is not None:
            return self._lists(values)
        types = set(map(type, values)) - {type(None)}
        if self.kind == "text":
            texts = [None if v is None else self.spelt(v) for v in self._levels(values, types)]
            keys = np.array([np.nan if text is None else text_key(text) for text in texts])
            if not self.seen.word_columns:
                return keys
            words, _ = pack_words([text or "" for text in texts], self.seen.word_columns)
            return np.column_stack([keys, words])
        expected = "time" if self.kind == "time" else "number"
        if any(_kind_of(t) != expected for t in types):
            return self.read_objects(_objects([self._parsed(v, expected) for v in values]))
        if self.kind == "time" and self.seen.form:
            self._check_zone({zone_of(v) for v in values if v is not None})
        if self.kind == "time" or any(issubclass(t, _DURATIONS) for t in types):
            return np.array([np.nan if v is None else _seconds(v) for v in values])
        return np.array(self._levels(values, types) if self.seen.levels else values, float)

    def spelt(self, value: object) -> str:
        """A value as a level of this column of text."""
        return tidy(as_text(value)) if self.seen.form == "tidy" else as_text(value)

    def _parsed(self, value: object, expected: str) -> object:
        """A value of the expected kind, or None for a gap."""
        cls: type = type(value)
        if value is None or (found := _kind_of(cls)) == expected:
            return value
        if isinstance(value, str):
            parsed = read_time(value) if expected == "time" else read_number(value)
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

    def _levels(self, values: np.ndarray, types: set[type]) -> Sequence[object]:
        """Each value as the fit spelt it, or as it is if it is new."""
        if (matcher := self.seen.levels) is None:
            # Timestamps have many spellings, so they would all pass for new levels.
            if types and all(issubclass(t, datetime) for t in types):
                refuse_kind(self.label, self.name, HOLDS["time"], self.kind)
            return values.tolist()
        if float in types and any(
            isinstance(v, float) and 2**53 <= abs(v) < np.inf for v in values
        ):
            raise ValueError(
                f"{self.where} holds long codes as floats, which have lost their last digits. "
                "Read it as text."
            )
        found = list(map(matcher.level, values))
        new = [v for v, at in zip(values, found, strict=True) if v is not None and at is None]
        if new and self.kind == "text" and len(new) == sum(v is not None for v in values):
            # One new name may well be a number. Several, or one of another type, are no chance.
            holds = _holds(map(identity, new))
            is_chance = str in types and len(set(map(as_text, new))) == 1
            if holds in ({"numbers"}, {"timestamps"}) and not is_chance:
                known = _holds(matcher.identities)
                if known and known.isdisjoint(holds):
                    refuse_kind(self.label, self.name, holds.pop(), self.kind)
        return [v if at is None else matcher.known[at] for v, at in zip(values, found, strict=True)]

    def _check_zone(self, zones: set[str]) -> None:
        """A time without a zone is taken as UTC, which is right only if the others were in UTC."""
        if {self.seen.form, *zones} >= {"local", "zoned"} and self.seen.form in ("local", "zoned"):
            had, remedy = ("no", "None") if self.seen.form == "local" else ("a", "their zone")
            raise ValueError(
                f"{self.where} had {had} time zone at fit, unlike now, so its hours could be "
                f"misread. Give the times as then, with dt.tz_localize({remedy}) for example."
            )

    def _lists(self, values: np.ndarray) -> np.ndarray:
        assert self.width is not None
        if values.shape[1:] == (self.width,) and values.dtype.kind in "biuf":
            return values
        rows = none_for_gaps(_objects(values))
        present = np.array([row is not None for row in rows], bool)
        lists = rows[present].tolist()
        where = self.where
        if any(not isinstance(row, _LISTS) or len(row) != self.width for row in lists):
            raise ValueError(f"{where} must hold lists of one length, with {self.width} values.")
        out = np.full((len(rows), self.width), np.nan, np.float32 if self.fits_float32 else float)
        try:
            out[present] = np.array(lists, out.dtype).reshape(len(lists), self.width)
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"{where} holds lists that are not numeric: {error}. Drop it, or join each list "
                "into one text."
            ) from error
        return out


def describe(series: nw.Series, label: Hashable, name: str) -> Field | None:
    """How to read a column; None if only a value could tell, and it has none."""
    dtype = series.dtype
    if _is_plain_number(dtype) or dtype in (nw.Decimal, nw.Duration, nw.Time):
        return Field(label, name, fits_float32=dtype in _FIT_FLOAT32)
    if dtype in (nw.Datetime, nw.Date):
        return Field(label, name, "time", Seen(_zone_of_type(dtype)))
    # narwhals calls a column of Python objects text after a look at its first values, if any.
    is_objects = getattr(series.to_native(), "dtype", None) is np.dtype(object)
    if dtype == nw.String and not is_objects:
        return Field(label, name, "text")

    if dtype in (nw.List, nw.Array):
        values = _objects(series.drop_nulls().head(1).to_numpy())
    elif dtype in _CATEGORICAL:
        values = distinct_values(series)[0]
    else:
        values = none_for_gaps(_objects(series.to_list()))
    kinds = set(map(_kind_of, set(map(type, values)) - {type(None)}))
    if not kinds:
        return None
    if unusable := kinds - {"number", "time", "text", "lists"}:
        lead = "Complex data not supported. " if "complex numbers" in unusable else ""
        raise ValueError(
            f"{lead}Column {label!r} of {name} holds {min(unusable)}. "
            "Drop it, or split it into columns of numbers, text or timestamps."
        )
    if "lists" in kinds:
        first = next(value for value in values if isinstance(value, _LISTS))
        is_single = getattr(first, "dtype", None) == np.float32
        return Field(label, name, width=len(first), fits_float32=is_single)
    if "text" in kinds:
        return Field(label, name, "text")
    if "time" in kinds:
        zones = {zone_of(value) for value in values if value is not None}
        return Field(label, name, "time", Seen(zones.pop() if len(zones) == 1 else ""))
    return Field(label, name, "category" if dtype in _CATEGORICAL else "number")


def take_census(series: nw.Series) -> Census:
    values, positions = distinct_values(series)
    counts = np.bincount(positions + 1, minlength=len(values) + 1)[1:]
    (used,) = np.nonzero(counts * np.array([value is not None for value in values], bool))
    return Census.of(list(map(as_text, values[used])), counts[used].tolist())


def holds_long_codes(series: nw.Series, is_category: bool) -> bool:
    """Whether whole numbers are beyond a float, and are categories or would mostly be merged."""
    if series.dtype not in (nw.Int64, nw.UInt64, nw.Decimal, nw.Object, *_CATEGORICAL):
        return False
    present = series.drop_nulls()
    if not len(present) or not isinstance(present.head(1).to_list()[0], int | Decimal):
        return False
    floats = np.asarray(present.to_numpy(), float)
    if abs(floats).max() < 2**53:
        return False
    return is_category or 2 * len(np.unique(floats)) <= len(set(present.to_list()))


def distinct_values(series: nw.Series) -> tuple[np.ndarray, np.ndarray]:
    """A column's values as Python objects, and each row's position among them, or -1 for a gap.

    Text, categories and numbers come once each. narwhals has no such function, and it saves most
    of the time that they take to read.
    """
    dtype = series.dtype
    repeats = dtype in (nw.String, *_CATEGORICAL) or _is_plain_number(dtype)
    if repeats and series.implementation.is_pandas():
        positions, distinct = series.to_native().factorize()
        return _objects(distinct.tolist()), positions
    if repeats:
        coded = series.to_arrow().dictionary_encode()
        positions = coded.indices.cast("int64").fill_null(-1).to_numpy()
        return none_for_gaps(_objects(coded.dictionary.to_pylist())), positions
    return none_for_gaps(_objects(series.to_list())), np.arange(len(series))


@cache
def _kind_of(cls: type) -> str:
    """The kind of column that values of a Python type make, or else what to call them."""
    if issubclass(cls, (Real, Decimal, np.bool_, *_DURATIONS)):
        return "number"
    if issubclass(cls, date | np.datetime64) or hasattr(cls, "to_timestamp"):
        return "time"
    if issubclass(cls, _LISTS):
        return "lists"
    if issubclass(cls, complex | np.complexfloating):
        return "complex numbers"
    # The text of an object that defines none is its address, which differs from run to run.
    has_text = cls.__str__ is not object.__str__
    return "text" if has_text else f"values of type {cls.__name__}"


def _seconds(value: object) -> float:
    """Whole microseconds, as `Field.read` gives them; a time of day counts from midnight."""
    if hasattr(value, "to_timestamp"):  # a pandas Period
        value = value.to_timestamp()
    if isinstance(value, np.datetime64 | np.timedelta64):
        return int(value.astype(f"{value.dtype.kind}8[us]").astype(np.int64)) / 1e6
    if isinstance(value, time):
        value = datetime.combine(_EPOCH, value)
    elif isinstance(value, date) and not isinstance(value, datetime):
        value = datetime.combine(value, time())
    if isinstance(value, datetime):
        value = (value if value.tzinfo else value.replace(tzinfo=UTC)) - _EPOCH
    return value // _MICROSECOND / 1e6 if isinstance(value, timedelta) else float(str(value))


def _holds(identities: Iterable[str]) -> set[str]:
    """Which of numbers, timestamps and text some values are. A mark of a gap is none of them."""
    found = set()
    for same in identities:
        if (number := read_number(same)) is None:
            found.add("text" if read_time(same) is None else "timestamps")
        elif number == number:
            found.add("numbers")
    return found


def _zone_of_type(dtype: nw.dtypes.DType) -> str:
    zone = getattr(dtype, "time_zone", None)
    return "local" if zone is None else "utc" if zone in ("UTC", "Etc/UTC", "+00:00") else "zoned"


def _is_plain_number(dtype: nw.dtypes.DType) -> bool:
    return dtype.is_float() or dtype.is_integer() or dtype.is_boolean()


def _floats(series: nw.Series) -> np.ndarray:
    values = series.to_numpy()
    return values if values.dtype.kind in "biuf" else none_for_gaps(values).astype(float)


def _objects(values: list | np.ndarray) -> np.ndarray:
    """A 1-D array of objects, even if they are lists."""
    return np.fromiter(values, object, len(values))


_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_CLOCK = r"(?:[ T,]+\d\d?:?\d\d.*)?"
# A text has the first of these forms that it matches.
_FORMS = {
    "gap": "|".join(map(re.escape, sorted(GAP_WORDS)))
    + r"|unknown|missing|\W+|#[A-Z/0]+[!?]|0000-00-00.*",
    "long": r"[-+]?[0-9]{16,}",
    "padded": r"0[0-9]+",
    "whole": r"[-+]?[0-9]+",
    "number": rf"{NUMBER}|[-+]?inf(?:inity)?",
    "boolean": "true|false",
    "clock": r"[0-9]{1,3}:[0-5][0-9](?::[0-5][0-9](?:\.[0-9]+)?)?(?: ?[ap]m)?",
    "date": (
        rf"(?:\d{{4}}(?:-\d\d?-|/\d\d?/)\d\d?|(?:19|20)\d\d-\d\d|\d{{8}}T\d+Z?|(?:[a-z]+,? )?"
        rf"(?:\d\d?(?:st|nd|rd|th)?[- ]?{_MONTH}|{_MONTH}(?: \d\d?(?:st|nd|rd|th)?)?)[-, ]*\d{{4}})"
        rf"{_CLOCK}"
    ),
    "ambiguous": (rf"(?:\d\d?[-/.]\d\d?[-/.]\d{{4}}|\d\d?/\d\d?/\d\d|\d\d?-{_MONTH}-\d\d){_CLOCK}"),
    # Such as "1,5", "$1 200", "12%" and "5 kg".
    "styled": (
        r"[-+−(]?[$€£¥₹]? ?[-−]?\d{1,3}(?:(?:[.,'’\s]\d{3})*|\d*)(?:[.,]\d+)?"
        r"(?:\s?[%$€£¥₹]|\s[a-z]{1,3})?\)?"
    ),
}
_FORM = re.compile("|".join(f"(?P<{form}>{p})" for form, p in _FORMS.items()), re.IGNORECASE)
_NUMBERS = {"long", "padded", "whole", "number"}
_DATES = {"local", "utc", "zoned"}
# More words than this among numbers or dates are no slips: the column holds codes.
_MOST_STRAYS = 3
_AS_CATEGORIES = "If its values are categories, name it in categorical_features (--categorical)."


def form_of(text: str) -> str:
    """A key of `_FORMS` or "word", for text without spaces round it. A date is its `zone_of`."""
    match = _FORM.fullmatch(text)
    form = match.lastgroup if match and match.lastgroup else "word"
    if form != "date":
        return form
    time = _parse_date(text)
    return "word" if time is None else zone_of(time)


def zone_of(time: object) -> str:
    """Whether a time is "local", which is to say without a zone, in "utc", or "zoned" otherwise."""
    offset = time.utcoffset() if isinstance(time, datetime) else None
    return "local" if offset is None else "zoned" if offset else "utc"


def read_number(text: str) -> float | None:
    """NaN for what marks a gap, and None for what is no number. A time of day is its seconds."""
    text = text.strip().lower()
    form = form_of(text)
    if form in _NUMBERS:
        return float(text)
    if form == "clock":
        hours, minutes, *seconds = map(float, text.rstrip(" apm").split(":"))
        hours = hours % 12 + 12 * ("p" in text) if "m" in text else hours
        return 3600 * hours + 60 * minutes + sum(seconds)
    return {"gap": np.nan, "boolean": float(text == "true")}.get(form)


def read_time(text: str) -> datetime | float | None:
    """NaN for what marks a gap, and None for what is no date, or could be either of two."""
    text = text.strip()
    try:
        return datetime.fromisoformat(text)
    except ValueError:
        form = form_of(text)
        return np.nan if form == "gap" else _parse_date(text) if form in _DATES else None


def _parse_date(text: str) -> datetime | None:
    try:
        return datetime.fromisoformat(text)
    except ValueError:
        import pandas as pd
    try:
        return pd.Timestamp(text).to_pydatetime(warn=False)
    except (ValueError, OverflowError):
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
    def of(cls, texts: list[str], counts: list[int]) -> Census:
        rows: Counter[str] = Counter()
        found = defaultdict(set)
        for text, count in zip(map(str.strip, texts), counts, strict=True):
            form = form_of(text)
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

    @property
    def has_dates(self) -> bool:
        return not _DATES.isdisjoint(self.rows)

    def shown(self, *forms: str) -> list[str]:
        return [text for form in sorted(forms) for text in self.examples.get(form, ())]

    def column_type(self, column: str) -> tuple[Kind, Seen]:
        """How the column is read. What was probably meant as numbers or dates is never levels."""
        forms = self.rows.keys() - {"gap"}
        many = len(self.shown(*forms)) > FEW_LEVELS
        if not forms or ("long" in forms and "number" not in forms):
            return "text", Seen()
        if forms <= _DATES:
            return "time", Seen(forms.pop() if len(forms) == 1 else "")
        if forms == {"clock"}:
            return "number", Seen()
        if forms <= _NUMBERS or forms == {"boolean"}:
            # A reader leaves numbers as text for a mark or a stray zero. Else somebody chose to.
            by_accident = len(self.digits) > 1 if "padded" in forms else "gap" in self.rows
            if by_accident or (many and "number" in forms):
                return "number", Seen()
            return ("number", Seen("digits")) if many else ("text", Seen())
        if flaw := self._flaw(forms):
            raise ValueError(f"{column} {flaw} {_AS_CATEGORIES}")
        return "text", Seen()

    def _flaw(self, forms: set[str]) -> str | None:
        """What keeps a column from being numbers or dates, if little does, and the remedy."""
        families = {"numbers": {*_NUMBERS, "styled"}, "dates": {*_DATES, "ambiguous"}}
        for what, family in (families | {"times of day": {"clock"}}).items():
            strays = self.shown(*forms - family)
            is_most = sum(self.rows[f] for f in family) > sum(self.rows[f] for f in forms - family)
            is_varied = what == "dates" or len(self.shown(*family)) > FEW_LEVELS
            if not (is_most and is_varied) or len(strays) > _MOST_STRAYS:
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
