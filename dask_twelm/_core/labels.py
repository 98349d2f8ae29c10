"""Labels of any type, as small integers."""

from __future__ import annotations

from collections.abc import Collection

import numpy as np

from .._types import Label

UNLABELED = -1
"""The code of a row without a class."""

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
