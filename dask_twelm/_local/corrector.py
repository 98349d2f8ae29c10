"""From rows of X to their points in the learned metric, and on to the corrections there."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from .._core.block import spans
from .._core.codec import require_indices, stored
from .._layers.examples import scaled_columns
from .._layers.metric import Metric
from .._layers.scaling import Scaling
from .._core.codec import stored
from .._types import Matrix
from .cells import Cells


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
