"""From rows of X to their points in the learned metric, and on to the corrections there."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from .._core.block import spans
from .._core.codec import require_indices, stored
from .._layers.examples import scaled_columns
from .._layers.metric import Metric
from .._layers.scaling import Scaling
from .._types import Matrix
from .cells import Cells

_TILE_ROWS = 2_048


@stored("space")
@dataclass(frozen=True, eq=False)
class Space:
    """The `metric` of these `columns` of the scaled rows."""

    scaling: Scaling
    columns: np.ndarray
    metric: Metric

    @property
    def width(self) -> int:
        return len(self.metric.origin)

    @property
    def nbytes(self) -> int:
        parts = (self, self.scaling, self.metric)
        return sum(getattr(value, "nbytes", 0) for part in parts for value in vars(part).values())

    def points(self, X: Matrix) -> np.ndarray:
        """In float32, but rounded only at the end, so that a row's place in a block has no say."""
        points = np.empty((X.shape[0], self.width), np.float32)
        for span in spans(len(points), _TILE_ROWS):
            points[span] = self.metric(scaled_columns(self.scaling, X[span], self.columns), float)
        return points


@stored("corrector")
@dataclass(frozen=True, eq=False)
class Corrector:
    """Gives what is added to the global planes' scores: `shrinkage` times what the cells say.

    Cells correct a regression's targets in units of their spread, which `scales` undoes.
    """

    space: Space
    cells: Cells
    shrinkage: float
    n_planes: int
    scales: np.ndarray | float = 1.0

    def check(self) -> None:
        for partition in self.cells.partitions:
            require_indices(partition.planes, self.n_planes)

    def __call__(self, X: Matrix) -> np.ndarray:
        corrections = self.cells.corrections(self.space.points(X), self.n_planes)
        return self.shrinkage * self.scales * corrections

    def __sizeof__(self) -> int:
        return self.space.nbytes + self.cells.nbytes
