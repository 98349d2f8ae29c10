"""Have a pass bring back a bounded list of the rows that the driver should look at itself.

Those are rows with a high leverage hᵀA⁻¹h: their plane has few rows of its own near them.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._data.block import Block
from .hidden_rows import HiddenRows
from .objective import N_PROBES, Plane, Terms

# Leverages add up to the number of units, so more rows need no longer a list.
_SHARE_OF_ROWS, _ROWS_PER_UNIT, _MOST_VALUES = 0.06, 64, 2**25


@dataclass(frozen=True)
class Watchlist:
    """The `size` most urgent rows seen."""

    rows: Block
    urgency: np.ndarray
    size: int

    @classmethod
    def of(cls, rows: Block, urgency: np.ndarray, size: int) -> Watchlist:
        urgent = np.flatnonzero(urgency > 0)
        if len(urgent) > size:
            urgent = np.sort(urgent[np.argpartition(urgency[urgent], -size)[-size:]])
        return cls(rows.take(urgent), urgency[urgent], size)

    def __add__(self, other: Watchlist) -> Watchlist:
        rows = Block.join([self.rows, other.rows])
        return self.of(rows, np.r_[self.urgency, other.urgency], self.size)

    def __sizeof__(self) -> int:
        return self.rows.__sizeof__()


@dataclass(frozen=True)
class Lookout:
    """What a pass needs to draw up a watchlist: `probes` for each class, and each plane's class."""

    probes: np.ndarray
    classes: np.ndarray
    size: int

    @classmethod
    def of(cls, planes: Sequence[Plane], size: int) -> Lookout:
        _, first, classes = np.unique([p.label for p in planes], True, True)
        probes: list[Any] = [planes[k].probes for k in first]
        return cls(np.vstack(probes), classes, size)

    @classmethod
    def if_worthwhile(cls, hidden: HiddenRows, planes: Sequence[Plane]) -> Lookout | None:
        """None where a few more factorisations for each plane would cost more than a pass."""
        n_rows, n_features, width = hidden.rows.n_rows, hidden.rows.n_features, hidden.width
        if hidden.is_kept or n_rows * (n_features + 40) < 2 * len(planes) * width**2:
            return None
        if any(plane.probes is None for plane in planes):
            return None
        affordable = _MOST_VALUES // max(width, 8 * n_features)
        size = min(int(_SHARE_OF_ROWS * n_rows), _ROWS_PER_UNIT * width, affordable)
        return cls.of(planes, size + 1)

    def leverage(self, terms: Terms, probed: np.ndarray) -> np.ndarray:
        """For each plane and row, from a tile's products with the probes."""
        by_class = np.square(probed).reshape(-1, N_PROBES, probed.shape[1]).mean(axis=1)
        return terms.cost * by_class[self.classes]


def urgency(terms: Terms, slack: np.ndarray, leverage: np.ndarray) -> np.ndarray:
    """How much each row needs watching. Active rows count more: a missed one blocks."""
    distance = np.maximum(slack, -3 * slack) + 0.05
    return (terms.hinged * np.sqrt(leverage) / distance).max(axis=0)
