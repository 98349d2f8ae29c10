"""The layer that reads labels: Laplace units in a learned metric, a constant, and chosen ramps."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from .._core.block import dense
from .._core.codec import require_array, stored
from .._threads import one_core
from .._types import Matrix
from .examples import examples, rounded, scaled_columns
from .laplace import LaplaceUnits
from .layer import Layer, LayerLearner, LearningSet, TileWriter
from .metric import Metric, learn_metric
from .ramps import Ramps, search_ramps
from .scaling import Scaling

_RAMP_SHARE = 0.5
# More ramps than the rows can place would only fit their noise.
_ROWS_A_RAMP, _ROWS_A_UNIT = 10, 150


@stored("learned_units")
@dataclass(frozen=True, eq=False)
class LearnedLayer(Layer):
    """The `laplace` units, a one, and the `ramps`. All of them read only these `columns` of z."""

    columns: np.ndarray
    metric: Metric
    laplace: LaplaceUnits
    ramps: Ramps

    def check(self) -> None:
        require_array(self.columns, "i", None)  # SciPy would cast NaN to an index, unchecked.

    @property
    def n_hidden(self) -> int:
        return len(self.laplace) + 1 + len(self.ramps)

    @property
    def reads_labels(self) -> bool:
        return True

    @property
    def nbytes(self) -> int:
        parts = (self, self.metric, self.laplace, self.ramps)
        return sum(getattr(value, "nbytes", 0) for part in parts for value in vars(part).values())

    def __call__(self, z: np.ndarray) -> np.ndarray:
        H = np.empty((len(z), self.n_hidden))
        self._write(z[:, self.columns], H)
        return H

    def writer(self, scaling: Scaling, X: Matrix, dtype: str) -> TileWriter:
        return lambda rows, tile: self._write(scaled_columns(scaling, rows, self.columns), tile)

    def keeps_sparse(self, X: Matrix) -> bool:
        return sparse.issparse(X)

    def narrowed(self, n_hidden: int) -> LearnedLayer:
        if n_hidden >= self.n_hidden:
            return self
        ramps = self.ramps.first(int(_RAMP_SHARE * (n_hidden - 1)))
        return replace(self, laplace=self.laplace.first(n_hidden - 1 - len(ramps)), ramps=ramps)

    def folded(self, coef: np.ndarray) -> tuple[Layer, np.ndarray]:
        laplace, coef = self.laplace.folded(coef)
        return replace(self, laplace=laplace), coef

    def _write(self, z: np.ndarray, tile: np.ndarray) -> None:
        z = z.astype(tile.dtype, copy=False)
        self.laplace.write(self.metric(z, tile.dtype), tile)
        tile[:, len(self.laplace)] = 1
        self.ramps.write(z, tile)


def _learn(data: LearningSet, scaling: Scaling, n_hidden: int) -> LearnedLayer:
    assert data.labeled is not None
    # The number of BLAS threads changes the rounding, which the learning would magnify.
    with one_core():
        columns, rows = examples(data.labeled, scaling, data.seed)
        metric = learn_metric(rows, data.seed)
        if data.n_labels is not None:
            # The metric's ridge is the ratio of noise to signal. More units would only fit noise.
            n_hidden = int(
                np.clip(data.n_labels / (_ROWS_A_UNIT * metric.ridge), n_hidden // 3, n_hidden)
            )
        ramps = search_ramps(
            rows, min(int(_RAMP_SHARE * (n_hidden - 1)), len(rows) // _ROWS_A_RAMP)
        )
        n_centers = n_hidden - 1 - len(ramps)
        centers = data.centers(
            max(n_centers, 1), lambda X: metric(rounded(scaled_columns(scaling, X, columns)))
        )
        laplace = LaplaceUnits.around(dense(centers)).first(n_centers)
    return LearnedLayer(columns, metric, laplace, ramps)


LEARNED = LayerLearner(_learn, reads_labels=True)
