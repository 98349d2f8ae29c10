"""When two spellings are one value: the rule for levels, classes and the names of columns."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterable
from contextlib import suppress
from datetime import UTC, datetime
from decimal import MAX_PREC, Context
from functools import cached_property
from unicodedata import normalize

import numpy as np

GAP_WORDS = frozenset(["", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "none", "\\n"])
"""The identities of what programs write for a missing value, and pandas reads as one."""

NUMBER = r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]{1,3})?"

_NUMBER, _DATE = re.compile(NUMBER), re.compile(r"\d{4}-\d\d-\d\d")
_INVISIBLE = re.compile("[\u00ad\u200b\u200e\u200f\u2060\ufeff]")
_TRUTHS = {"true": "1", "false": "0"}
_EXACTLY = Context(prec=MAX_PREC)


def as_text(value: object) -> str:
    """A value's exact spelling. 7 and 7.0 are both "7", whichever a reader made."""
    if type(value) is str:
        return value
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    if hasattr(value, "left") and hasattr(value, "right"):
        # A bin of `pandas.cut`, whose ends turn into floats if the column has a gap.
        return f"{as_text(value.left)} to {as_text(value.right)}"
    return str(value)


def tidy(text: str) -> str:
    """Text without what no reader can see: stray spaces, invisible marks and its Unicode form."""
    if not text.isascii():
        text = normalize("NFC", _INVISIBLE.sub("", text))
    return " ".join(text.split())


def identity(value: object) -> str:
    """What is left of a value without the accidents of how it was written, stored or read.

    Those are capitals, spaces and the Unicode form of text; a number's type, precision, leading
    and trailing zeros; True for 1; and the layout of an ISO date. A gap, None, is empty text.
    """
    text = "" if value is None else as_text(value)
    text = tidy(text if text.isascii() else normalize("NFKC", text)).casefold()
    if _NUMBER.fullmatch(text):
        number = float(text)
        if abs(number) < 2**23 and not number.is_integer() and float(np.float32(number)) == number:
            text = str(np.float32(number))
        return format(_EXACTLY.plus(_EXACTLY.create_decimal(text).normalize(_EXACTLY)), "f")
    if _DATE.match(text):
        with suppress(ValueError, OverflowError):
            time = datetime.fromisoformat(text.upper())
            return str(time.astimezone(UTC).replace(tzinfo=None) if time.tzinfo else time)
    return _TRUTHS.get(text, text)


class Matcher:
    """Finds which of some `known` values another value is.

    That is the one of its very spelling; or else the only one that looks the same; or else the
    only one of its identity. Where "a" and "A" are both known, each is thus itself.
    """

    def __init__(self, known: Iterable[Hashable]) -> None:
        self.known = tuple(known)
        self._exact = {None if v is None else as_text(v): at for at, v in enumerate(self.known)}

    def __call__(self, value: object) -> int | None:
        """The position of `value` among the known ones, or None if it is new."""
        found = self._exact.get(None if value is None else as_text(value))
        if found is None and value is not None:
            found = self._tidy.get(tidy(as_text(value)))
        return self.identities.get(identity(value)) if found is None else found

    def level(self, value: object) -> int | None:
        """The same, where a gap and a word such as NA may each have been read as the other."""
        found = self(value)
        if found is not None or identity(value) not in GAP_WORDS:
            return found
        gaps = [self.identities[word] for word in GAP_WORDS if word in self.identities]
        return self._exact.get(None, gaps[0] if len(gaps) == 1 else None)

    @cached_property
    def identities(self) -> dict[str, int | None]:
        """The position of each identity, or None if it has several."""
        return _positions(map(identity, self.known))

    @cached_property
    def _tidy(self) -> dict[str, int | None]:
        return _positions("" if value is None else tidy(as_text(value)) for value in self.known)


def _positions(keys: Iterable[str]) -> dict[str, int | None]:
    positions: dict[str, int | None] = {}
    for at, key in enumerate(keys):
        positions[key] = None if key in positions else at
    return positions
