"""Values of any type: their codes, which of them are classes, and when two spellings are one."""

from __future__ import annotations

import re
from collections.abc import Collection, Hashable, Iterable, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from decimal import MAX_PREC, Context
from functools import cached_property
from unicodedata import normalize

import numpy as np
import pandas as pd

from .._types import Label

UNLABELED = -1
"""The code of a row without a class."""

FEWEST_TOTALLED = 5
"""Among fewer numbers, one may be the sum of the others by chance."""

GAP_WORDS = frozenset(["", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "none", "\\n"])
"""The identities of what programs write for a missing value, and pandas reads as one."""

NUMBER = r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]{1,3})?"


def factorize(labels: np.ndarray, small: int = 2**12) -> tuple[list[Label], np.ndarray]:
    """The distinct labels as Python values, and each row's position among them.

    NaN and None both come back as None.
    """
    if labels.dtype.kind in "iu" and len(labels) and 0 <= labels.min() <= labels.max() < small:
        # Counting is ten times as fast as the sort in np.unique.
        present = np.bincount(labels.astype(np.intp, copy=False)) > 0
        return [*np.flatnonzero(present).tolist()], (np.cumsum(present) - 1)[labels]
    if labels.dtype.kind in "OT":
        # Mixed types cannot be sorted, so np.unique is no use here.
        seen: dict[Label, int] = {}
        positions = np.array([seen.setdefault(v, len(seen)) for v in labels.tolist()], np.intp)
        values = [v.item() if isinstance(v, np.generic) else v for v in seen]
    else:
        distinct, positions = np.unique(labels, return_inverse=True)
        values = distinct.tolist()
    merged: dict[Label, int] = {}
    places = [merged.setdefault(None if v != v else v, len(merged)) for v in values]
    return list(merged), np.array(places, np.intp)[positions]


def strata(y: np.ndarray) -> np.ndarray:
    """Labels as they are. Rows of real targets count as one label, or as none if they are NaN."""
    return y if y.ndim == 1 else np.where(np.isnan(y).all(axis=1), np.nan, 0.0)


def encode(labels: np.ndarray, codes: dict[Label, int], default: int = UNLABELED) -> np.ndarray:
    """Look each label up in `codes`."""
    values, positions = factorize(labels)
    return np.array([codes.get(value, default) for value in values], np.int32)[positions]


def is_among(labels: np.ndarray, wanted: Collection[Label]) -> np.ndarray:
    """Which rows have one of the `wanted` labels; None stands for NaN too."""
    return encode(labels, dict.fromkeys(wanted, 1), 0) == 1


def is_missing_word(label: Label) -> bool:
    """Whether a label is text that stands for no label. "None" is too often a real class."""
    return isinstance(label, str | bytes) and identity(label) in GAP_WORDS - {"none"}


def as_classes(
    labels: np.ndarray, classes: Matcher, unlabeled: Collection[Label]
) -> tuple[np.ndarray, np.ndarray]:
    """Which rows have a label, and those labels, each spelt as its class is, if it has one."""
    values, positions = factorize(labels)
    spelt, labeled = np.empty(len(values), object), np.empty(len(values), bool)
    for at, value in enumerate(values):
        k = classes(value)
        spelt[at] = value if k is None else classes.known[k]
        labeled[at] = value not in unlabeled and (k is not None or not is_missing_word(value))
    rows = labeled[positions]
    same = all(a is b or a == b for a, b in zip(spelt, values, strict=True))
    return rows, labels[rows] if same else spelt[positions[rows]]


def require_a_class(labels: Collection[Label], classes: np.ndarray) -> None:
    """Labels of which none is a class would score zero, and the model would get the blame."""
    if set(labels).isdisjoint(classes.tolist()):
        raise ValueError(
            f"No label in y is a class of the model: y has {[*labels][:5]}, and the classes "
            f"begin with {classes[:5].tolist()}. Pass the labels as they were in the fit."
        )


def classes_among(counts: Mapping[Label, int], dtype: np.dtype) -> np.ndarray:
    """The labels in order, given how many rows each has; an error unless they all are classes."""
    if None in counts:
        raise ValueError(
            "y contains NaN or None. Drop those rows, or use LapLRTELMClassifier, which learns "
            "from unlabelled rows."
        )
    if any(isinstance(label, float) and not label.is_integer() for label in counts):
        raise ValueError(
            "Unknown label type: continuous. y contains fractions or infinity; pass class labels."
        )
    try:
        ordered = sorted(counts)  # type: ignore[type-var]
    except TypeError:
        raise ValueError(
            "Unknown label type: y mixes types, such as strings and numbers. Convert it to one."
        ) from None
    _check_spellings([label for label in ordered if isinstance(label, str | bytes)])
    if len(counts) < 2:
        raise ValueError(
            f"y has {'only one class' if counts else 'no class'} among the rows that count. "
            "A classifier needs labelled rows of at least two classes."
        )
    _check_no_total(counts, ordered[-1])
    if dtype.kind in "OT" and not isinstance(ordered[0], str):
        return np.array(ordered)
    return np.array(ordered, object if dtype.kind in "OT" else dtype.newbyteorder("="))


def _check_spellings(texts: Collection[str | bytes]) -> None:
    seen: dict[str, str | bytes] = {}
    for text in texts:
        if is_missing_word(text):
            raise ValueError(
                f"y contains {text!r}, which stands for a missing label. Drop those rows, or make "
                "it None for a model that learns from unlabelled rows. If it is a class, rename it."
            )
        other = seen.setdefault(identity(text).rstrip(".,;"), text)
        # Where the classes are letters, "a" and "A" are two of them.
        if other != text and max(len(other), len(text)) > 1:
            raise ValueError(
                f"y contains both {other!r} and {text!r}, which differ only in capitals, spaces, "
                "form or a last stop. Spell them alike or, if they are two classes, rename one."
            )


def _check_no_total(counts: Mapping[Label, int], largest: Label) -> None:
    """A last row that adds up a table has the word, or the sum of the others, as its label."""
    lone = [label for label, n in counts.items() if n == 1]
    if 2 * len(lone) > len(counts):
        return
    totals = [label for label in lone if identity(label) in ("total", "totals", "grand total")]
    if isinstance(largest, int | float) and largest in lone:
        others = [label for label in counts if label not in (0, largest)]
        sizes = [counts[label] for label in others]
        if sum(sizes) >= FEWEST_TOTALLED and largest == np.array(others, float) @ sizes:
            totals.append(largest)
    if totals:
        raise ValueError(f"y contains {totals[0]!r} once, as a row of totals would. Drop that row.")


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
        text = normalize("NFC", re.sub("[\u00ad\u200b\u200e\u200f\u2060\ufeff]", "", text))
    return " ".join(text.split())


def identity(value: object) -> str:
    """What is left of a value without the accidents of how it was written, stored or read.

    Those are capitals, spaces and the Unicode form of text; a number's type, precision, leading
    and trailing zeros; True for 1; and the layout of an ISO date. A gap, None, is empty text.
    """
    text = "" if value is None else as_text(value)
    text = tidy(text if text.isascii() else normalize("NFKC", text)).casefold()
    if re.fullmatch(NUMBER, text):
        number = float(text)
        if abs(number) < 2**23 and not number.is_integer() and float(np.float32(number)) == number:
            text = str(np.float32(number))
        exactly = Context(prec=MAX_PREC)
        return format(exactly.plus(exactly.create_decimal(text).normalize(exactly)), "f")
    if re.match(r"\d{4}-\d\d-\d\d", text):
        with suppress(ValueError, OverflowError):
            time = datetime.fromisoformat(text.upper())
            return str(time.astimezone(UTC).replace(tzinfo=None) if time.tzinfo else time)
    return {"true": "1", "false": "0"}.get(text, text)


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


def none_for_gaps(values: np.ndarray) -> np.ndarray:
    """Objects with None for NaN, NaT and pandas.NA, which cannot be compared or converted."""
    missing = pd.isna(values)
    return np.where(missing, np.array(None), values) if missing.any() else values
