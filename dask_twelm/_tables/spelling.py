"""Numbers and times that are held as text, and what a column of text really holds."""

from __future__ import annotations

import heapq
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime

import numpy as np

from .._core.identity import GAP_WORDS, NUMBER
from .table import FEW_LEVELS, Kind, Seen
from .words import MOST_WORDS, pack_words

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
