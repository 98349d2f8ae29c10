"""Labels of any type: which of them are classes, and their codes as small integers."""

from __future__ import annotations

from collections.abc import Collection, Mapping

import numpy as np

from .._types import Label
from .identity import GAP_WORDS, Matcher, identity

UNLABELED = -1
"""The code of a row without a class."""

FEWEST_TOTALLED = 5
"""Among fewer numbers, one may be the sum of the others by chance."""

_SMALL = 2**12


def factorize(labels: np.ndarray) -> tuple[list[Label], np.ndarray]:
    """The distinct labels as Python values, and each row's position among them.

    NaN and None both come back as None.
    """
    if labels.dtype.kind in "iu" and len(labels) and 0 <= labels.min() <= labels.max() < _SMALL:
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
        other = seen.setdefault(identity(text), text)
        # Where the classes are letters, "a" and "A" are two of them.
        if other != text and max(len(other), len(text)) > 1:
            raise ValueError(
                f"y contains both {other!r} and {text!r}, which differ only in capitals, spaces or "
                "form. Spell them alike or, if they are two classes, rename one."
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
