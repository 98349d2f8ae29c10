"""What a kind of hidden layer must provide: its units, and a way to learn them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, reduce
from operator import add
from typing import TypeAlias

import numpy as np

from .._core.block import Block, Moments
from .._core.sample import RECURRING
from .._core.spatial import near_groups
from .._types import Matrix
from .activations import Activation
from .scaling import RobustScaling, Scaling, robust_scaling

TileWriter: TypeAlias = Callable[[Matrix, np.ndarray], object]
"""Writes H for some unscaled rows into a tile. It may keep buffers, so it serves one thread."""


_GROUPS_AT_ONCE = 256


class Layer(ABC):
    """The units of a hidden layer, which turn scaled rows z into rows of H.

    A subclass is a frozen dataclass of arrays and numbers; `@stored` lets it be saved. It needs
    `n_hidden` and `__call__`, and overrides the rest where it can do better.
    """

    @property
    @abstractmethod
    def n_hidden(self) -> int: ...

    @abstractmethod
    def __call__(self, z: np.ndarray) -> np.ndarray:
        """H for dense, scaled rows."""

    def writer(self, scaling: Scaling, X: Matrix, dtype: str) -> TileWriter:
        """How to make the tiles of the block X."""
        return lambda rows, tile: np.copyto(tile, self(scaling(rows)))

    def keeps_sparse(self, X: Matrix) -> bool:
        """Whether the `writer` does without a dense copy of these rows."""
        return False

    def narrowed(self, n_hidden: int) -> Layer:
        """A layer of about so many units, if this one is wider and has units to choose from."""
        return self

    def folded(self, coef: np.ndarray) -> tuple[Layer, np.ndarray]:
        """Units and planes that give the same H·coefᵀ, with less work if that can be."""
        return self, coef

    @property
    def is_costly(self) -> bool:
        """Whether H is better kept between passes than made again, where there is room."""
        return True

    @property
    def reads_labels(self) -> bool:
        """Whether it was learnt from labels, so that only other rows can judge it."""
        return False

    @property
    def nbytes(self) -> int:
        return sum(getattr(value, "nbytes", 0) for value in vars(self).values())


@dataclass(frozen=True)
class LearningSet:
    """What a layer may be learnt from. Samples hold distinct, unscaled rows in random order.

    `rows` were drawn without a look at the labels. `labeled` are rows that will not be used to
    judge the layer, with class codes or numbers as y; it is None where no label may be read.
    Given `n_labels`, the count in all rows, a layer may have fewer units where those are noisy.
    """

    moments: Moments
    rows: Block
    labeled: Block | None
    seed: int
    activation: Activation = "sigmoid"
    unit_length: bool = False
    feature_names: np.ndarray | None = None
    min_support: int = 1
    n_labels: int | None = None

    @cached_property
    def robust_scaling(self) -> RobustScaling:
        return robust_scaling(self.moments, self.rows, self.unit_length, self.min_support)

    @property
    def has_centers(self) -> bool:
        """Whether there are rows for two. On one, all planes are multiples of one function."""
        return len(self.rows) >= 2 * self.min_support

    def centers(self, count: int, to_points: Callable[[Matrix], Matrix]) -> Matrix:
        """At most `count` centres in random order, each the mean of `min_support` near points.

        A row that recurs stands for many already.
        """
        size = min(self.min_support, len(self.rows))
        points = to_points(self.rows.X[: size * count])
        recurs = self.rows.copies[: size * count] >= max(self.min_support, RECURRING)
        groups = near_groups(points, size, _GROUPS_AT_ONCE * size, recurs)[:count]
        return reduce(add, (points[members] for members in groups.T)) / size


@dataclass(frozen=True)
class LayerLearner:
    """`learn(learning_set, scaling, n_hidden)` gives the units for one value of `hidden`.

    A `centered` layer gets a scaling that puts the mean row at the origin.
    """

    learn: Callable[[LearningSet, Scaling, int], Layer]
    centered: bool = True
    reads_labels: bool = False
    takes_activation: bool = False
