"""The losses. Each is a sum of terms that are each quadratic on some range."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import ClassVar, Self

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


@dataclass(frozen=True)
class TwinHinge(Loss):
    """A plane for each class: ½(h·β)² for its own rows, and (C2/2)·(1 + h·β)₊² for the others.

    TELM's solvers take the same terms, and leave the hinge unsquared.
    """

    def terms(self, y: np.ndarray, labels: np.ndarray) -> Terms:
        other = y != labels[None, :, None]
        cost, lower = np.where(other, self.C2, 1.0), np.where(other, 0.0, -np.inf)
        return Terms(hinged=other, offset=other.astype(float), sign=1.0, cost=cost, lower=lower)


@dataclass(frozen=True)
class SingleHinge(Loss):
    """(C2/2)·(1 − h·β)₊² for a class's own rows, and (C2/2)·(1 + h·β)₊² for the others."""

    has_squares = False

    def labels(self, n_targets: int) -> range:
        """Two classes share the second one's plane."""
        return range(1 if n_targets == 2 else 0, n_targets)

    def terms(self, y: np.ndarray, labels: np.ndarray) -> Terms:
        sign = np.where(y == labels[None, :, None], -1.0, 1.0)
        hinged = np.ones(sign.shape, bool)
        return Terms(hinged=hinged, offset=1.0, sign=sign, cost=self.C2 * hinged, lower=0.0)


PerOutput = float | np.ndarray
"""One number for all outputs, or one for each."""


@dataclass(frozen=True)
class EpsilonTwin(Loss):
    """A lower and an upper plane for each column of y, in that order. With r = y − h·β − b:

        lower:  ½r² + (C2/2)·(−r − ε)₊²        upper:  ½r² + (C2/2)·(r − ε)₊²

    So the lower plane is pushed down by rows more than ε below it, and the upper one up. With
    C2 = 0 both are ridge regression.
    """

    epsilon: PerOutput

    has_intercept = True

    def labels(self, n_targets: int) -> range:
        return range(2 * n_targets)

    def in_units_of(self, scale: np.ndarray) -> Self:
        """The same loss, but for a factor, on outputs that were divided by `scale`."""
        lengths = {name: value / scale for name, value in vars(self).items() if name != "C2"}
        return replace(self, **lengths)

    def terms(self, y: np.ndarray, labels: np.ndarray) -> Terms:
        sign = np.where(labels % 2, -1.0, 1.0)[:, None]
        hinged = np.zeros((2, len(labels), len(y)), bool)
        hinged[1] = True
        offset = -sign * y.T[labels // 2] - hinged * by_plane(self.epsilon, labels)
        lower = np.array([-np.inf, 0.0])[:, None, None]
        return Terms(hinged, offset, sign, np.where(hinged, self.C2, 1.0), lower)


def by_plane(value: PerOutput, labels: np.ndarray) -> PerOutput:
    """Each plane's output's value, as a column."""
    return value[labels // 2, None] if isinstance(value, np.ndarray) else value


@dataclass(frozen=True)
class HuberTwinHinge(TwinHinge):
    """`TwinHinge` whose squares go on linearly past a positive `threshold`."""

    threshold: float

    has_squares, is_robust = False, True

    def terms(self, y: np.ndarray, labels: np.ndarray) -> Terms:
        return _linear_past(self.threshold, super().terms(y, labels))


@dataclass(frozen=True)
class HuberEpsilonTwin(EpsilonTwin):
    """`EpsilonTwin` whose squares go on linearly past a positive `threshold`, in units of y."""

    threshold: PerOutput

    has_squares, is_robust = False, True

    def terms(self, y: np.ndarray, labels: np.ndarray) -> Terms:
        return _linear_past(by_plane(self.threshold, labels), super().terms(y, labels))


def _linear_past(threshold: PerOutput, terms: Terms) -> Terms:
    return replace(terms, lower=np.maximum(terms.lower, -threshold), upper=threshold)
