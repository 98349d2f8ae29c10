"""Whitened Laplace units on sampled rows, in the plain distance. No label is read."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import sparse

from .._io.codec import stored
from .._threads import one_core
from .._types import Matrix
from .activations import activate
from .examples import rounded
from .laplace import LaplaceUnits
from .layer import Layer, LayerLearner, LearningSet, TileWriter
from .scaling import Scaling

# A unit falls to exp(−this) at the root-mean-square distance between rows.
_DECAY = 0.5
# Up to this width, making a sparse tile dense is faster than a sparse product.
_WIDEST_DENSE = 1_000


@stored("laplace")
@dataclass(frozen=True, eq=False)
class LaplaceLayer(Layer):
    """The `units`, at the points z·factor."""

    factor: float
    units: LaplaceUnits

    @property
    def n_hidden(self) -> int:
        return len(self.units)

    @property
    def nbytes(self) -> int:
        return sum(getattr(value, "nbytes", 0) for value in vars(self.units).values())

    def __call__(self, z: np.ndarray) -> np.ndarray:
        H = np.empty((len(z), self.n_hidden))
        self._write(z, H)
        return H

    def writer(self, scaling: Scaling, X: Matrix, dtype: str) -> TileWriter:
        if not self.keeps_sparse(X):
            return lambda rows, tile: self._write(scaling(rows), tile)
        centers = self.units.centers.T + self.factor * scaling.split(X[:0])[1][:, None]
        lengths = np.einsum("ij,ij->j", centers, centers)
        return partial(self._write_sparse, scaling, np.ascontiguousarray(centers), lengths)

    def keeps_sparse(self, X: Matrix) -> bool:
        return sparse.issparse(X) and X.shape[1] > _WIDEST_DENSE

    def narrowed(self, n_hidden: int) -> LaplaceLayer:
        if n_hidden >= self.n_hidden:
            return self
        return replace(self, units=self.units.first(n_hidden))

    def folded(self, coef: np.ndarray) -> tuple[Layer, np.ndarray]:
        units, coef = self.units.folded(coef)
        return replace(self, units=units), coef

    def _write(self, z: np.ndarray, tile: np.ndarray) -> None:
        self.units.write((self.factor * z).astype(tile.dtype, copy=False), tile)

    def _write_sparse(
        self,
        scaling: Scaling,
        centers: np.ndarray,
        lengths: np.ndarray,
        X: sparse.csr_array,
        tile: np.ndarray,
    ) -> None:
        """The `centers` are columns, moved by the shift that would have filled the rows."""
        points = self.factor * scaling.split(X)[0]
        squares = points.multiply(points).sum(axis=1)[:, None] + lengths - 2 * (points @ centers)
        plain = np.ascontiguousarray(-np.sqrt(squares.clip(0)), tile.dtype)
        activate(plain, "exp")
        self.units.write_whitened(plain, tile)


def _learn(data: LearningSet, scaling: Scaling, n_hidden: int) -> LaplaceLayer:
    # Both are rounded, so that the last bits of the moments do not decide how float32 rounds.
    factor = float(f"{_DECAY / np.sqrt(2 * scaling.spread(data.moments)):.3g}")
    centers = factor * rounded(scaling(data.rows.X[:n_hidden]))
    with one_core():
        return LaplaceLayer(factor, LaplaceUnits.around(centers))


LAPLACE = LayerLearner(_learn)
