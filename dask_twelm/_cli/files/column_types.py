"""The type of a column of text, from the census of all its cells and the use that it is put to.

Each function gets the census and the words that name the column in a message.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

from ..._warnings import warn
from .cells import CellType, Census

Rule: TypeAlias = Callable[[Census, str], CellType]

_NUMBERS = ("integer", "number", "long integer")
_DIGITS = (*_NUMBERS, "code")
_NEARLY_ALL = 0.9
_AS_CATEGORIES = "If its values are categories, name it with --categorical."


def feature(census: Census, column: str) -> CellType:
    """Numbers, timestamps or text. Text that was probably meant as one of the others is refused."""
    if census.share(*_NUMBERS) == 1 or census.share("boolean") == 1:
        return "number"
    if census.counts["code"] and not (census.counts["number"] or census.counts["date"]):
        return "text"
    if census.share(*_DIGITS) == 1:
        return "number"
    if _is_mostly(census, *_DIGITS, "styled number"):
        raise ValueError(f"{column} is nearly all numbers, but {_flaw(census)} {_AS_CATEGORIES}")
    return date_or_text(census, column)


def date_or_text(census: Census, column: str) -> CellType:
    """The rule for a feature that its file declares to be text."""
    if census.counts["date"] and census.share("date") == 1:
        return "time"
    if _is_mostly(census, "date", "unread date"):
        if unread := census.examples_of("unread date"):
            raise ValueError(
                f"{column} holds dates such as {unread[0]!r}. Say how they are written with "
                f"--date-format, such as '%d/%m/%Y %H:%M'. {_AS_CATEGORIES}"
            )
        other = census.examples_of(*sorted(census.counts.keys() - {"date", "gap"}))[0]
        raise ValueError(
            f"{column} is nearly all dates, but holds {other!r}. If that marks a gap, pass it "
            f"with --na-values; if it is a date, add its --date-format. {_AS_CATEGORIES}"
        )
    return "text"


def category(census: Census, column: str) -> CellType:
    """Numbers stay numbers, as they would be in Parquet, unless they are too long for a float."""
    is_numeric = census.share("integer", "number") == 1 or census.share("boolean") == 1
    return "number" if is_numeric else "text"


def number(census: Census, column: str) -> CellType:
    if census.share(*_DIGITS, "boolean") < 1:
        raise ValueError(f"{column} must hold numbers, but {_flaw(census)}")
    return "number"


def stored_feature(census: Census, column: str) -> CellType:
    if census.share(*_DIGITS, "boolean") == 1:
        return "number"
    lead = f"{column} holds text or dates, and a store holds only numbers"
    flaw = f": it {_flaw(census)}" if census.counts.keys() & {*_DIGITS, "styled number"} else "."
    raise ValueError(f"{lead}{flaw} Else give the table straight to fit, or --drop the column.")


def stored_label(census: Census, column: str) -> CellType:
    """Numbers if all cells are; otherwise text."""
    if census.share("integer") == 1:
        return "integer"
    if census.share("integer", "number") == 1:
        return "number"
    if marks := census.examples_of("mark"):
        warn(f"{column} has the value {marks[0]!r}. If that marks a gap, pass it with --na-values.")
    elif census.counts["word"] and _is_mostly(census, "integer", "number"):
        warn(f"{column} is read as text, since it {_flaw(census)}")
    return "text"


def label(census: Census, column: str) -> CellType:
    is_boolean = census.counts["boolean"] and census.share("boolean") == 1
    return "boolean" if is_boolean else stored_label(census, column)


def kept(census: Census, column: str) -> CellType:
    """For a column that is only passed on: the type that loses nothing, and never a complaint."""
    if not census.counts.keys() - {"gap"}:
        return "text"
    types: dict[CellType, tuple[str, ...]] = {
        "integer": ("integer",),
        "number": ("integer", "number"),
        "boolean": ("boolean",),
        "time" if census.zoned else "local time": ("date",),
    }
    return next((name for name, forms in types.items() if census.share(*forms) == 1), "text")


def _is_mostly(census: Census, *forms: str) -> bool:
    """Whether these forms occur, and the other cells are few, or look like markers of gaps."""
    if not census.counts.keys() & set(forms):
        return False
    others = census.examples_of(*(census.counts.keys() - {*forms, "mark", "gap"}))
    return census.share(*forms, "mark") >= (0.5 if len(others) == 1 else _NEARLY_ALL)


def _flaw(census: Census) -> str:
    """What keeps a column from being numbers, and the remedy."""
    if styled := census.examples_of("styled number"):
        return (
            f"holds {styled[0]!r}. Write numbers with a decimal point, and without separators of "
            "thousands, currency signs or units."
        )
    other = census.examples_of("mark", "word", "boolean", "date", "unread date")[0]
    return f"holds {other!r}. If that marks a gap, pass --na-values {other!r}."
