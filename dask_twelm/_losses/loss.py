"""The form that every loss has: a sum of terms that are each quadratic on some range."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np


@dataclass(frozen=True)
class Terms:
    """The terms of some rows, as arrays of shape (terms, planes, rows) or that broadcast to it.

    A term depends on the row's slack u = offset + sign·(h·β). It is ½·cost·u² while u is between
    `lower` and `upper`, and goes on along its tangent outside. So a square has no bounds, and a
    squared hinge has lower = 0. A row has at most one `hinged` term, which costs C2 times the row's
    weight, and one other, which costs its weight. `hinged` and `cost` have the full shape.
    """

    hinged: np.ndarray
    offset: np.ndarray | float
    sign: np.ndarray | float
    cost: np.ndarray
    lower: np.ndarray | float
    upper: np.ndarray | float = np.inf

    def slack(self, margins: np.ndarray) -> np.ndarray:
        """u, from h·β of shape (planes, rows)."""
        return self.offset + self.sign * margins

    def is_quadratic(self, slack: np.ndarray) -> np.ndarray:
        return (slack > self.lower) & (slack < self.upper)

    def clip(self, slack: np.ndarray) -> np.ndarray:
        """The nearest u in the quadratic range; cost times this is the term's derivative in u."""
        return np.minimum(np.maximum(slack, self.lower), self.upper)


@dataclass(frozen=True)
class Loss(ABC):
    """Says which planes there are, and what the rows cost each of them."""

    C2: float

    has_squares: ClassVar[bool] = True
    """Whether some terms are quadratic everywhere, so that their Gram bounds f's curvature."""
    is_robust: ClassVar[bool] = False
    """Whether every term turns linear at ±`upper`, so that only a duality gap certifies a plane."""
    has_intercept: ClassVar[bool] = False
    """Whether each plane has a last coefficient, on a unit that is always 1, with no penalty."""

    def labels(self, n_targets: int) -> range:
        """A number for each plane, given the number of classes or outputs."""
        return range(n_targets)

    @abstractmethod
    def terms(self, y: np.ndarray, labels: np.ndarray) -> Terms:
        """The terms of rows of weight 1 for the planes with these labels.

        Planes that differ in C2 share a call, so here `self.C2` is of shape (planes, 1).
        """
