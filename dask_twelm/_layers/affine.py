"""Units whose argument is one matrix product. The random, radial and anchor layers are such."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import sparse

from .._core.codec import require, stored
from .._types import Matrix
from .activations import Activation, activate
from .layer import Layer, TileWriter
from .products import SparseProduct
from .scaling import Scaling

# Up to this width, making a sparse tile dense is faster than a sparse product.
_WIDEST_DENSE = 1_000
# From this many features on, the product costs more than reading a kept H.
_COSTLY_FEATURES = 200
# A glance at this many rows tells whether a `SparseProduct` pays; it must not cost too much itself.
_GLANCE_ROWS, _FEWEST_TO_GLANCE = 64, 1_024


@stored("affine")
@dataclass(frozen=True, eq=False)
class AffineLayer(Layer):
    """h = activation(z·weights + biases − curvature·‖z‖²)."""

    weights: np.ndarray
    biases: np.ndarray
    activation: Activation
    curvature: float = 0.0

    @property
    def n_hidden(self) -> int:
        return len(self.biases)

    @property
    def is_costly(self) -> bool:
        return len(self.weights) >= _COSTLY_FEATURES

    def __call__(self, z: np.ndarray) -> np.ndarray:
        H = z @ self.weights + self.biases - self.curvature * np.square(z).sum(axis=1)[:, None]
        activate(H, self.activation)
        return H

    def narrowed(self, n_hidden: int) -> AffineLayer:
        if n_hidden >= self.n_hidden:
            return self
        return replace(self, weights=self.weights[:, :n_hidden], biases=self.biases[:n_hidden])

    def keeps_sparse(self, X: Matrix) -> bool:
        return sparse.issparse(X) and X.shape[1] > _WIDEST_DENSE

    def writer(self, scaling: Scaling, X: Matrix, dtype: str) -> TileWriter:
        if self.keeps_sparse(X):
            return partial(self._write_sparse, scaling)
        return _DenseWriter(self, scaling, X, dtype)

    def stacked(self, dtype: str) -> np.ndarray:
        """The weights for z with 1 and ‖z‖² as two more features; made once for each dtype."""
        made = self.__dict__.setdefault("_stacked", {})
        if dtype not in made:
            rows = [self.weights, self.biases, np.full(self.n_hidden, -self.curvature)]
            made[dtype] = np.vstack(rows, dtype=dtype)
        return made[dtype]

    def _write_sparse(self, scaling: Scaling, X: sparse.csr_array, tile: np.ndarray) -> None:
        scaled, shift = scaling.split(X)
        lengths = scaled.multiply(scaled).sum(axis=1) - 2 * (scaled @ shift) + shift @ shift
        constant = self.biases - shift @ self.weights
        tile[...] = scaled @ self.weights + constant - self.curvature * lengths[:, None]
        activate(tile, self.activation)

    def __reduce__(self) -> tuple:
        """Without the stacked weights, which would double what is sent to the workers."""
        return AffineLayer, (self.weights, self.biases, self.activation, self.curvature)


class _DenseWriter:
    def __init__(self, layer: AffineLayer, scaling: Scaling, X: Matrix, dtype: str) -> None:
        require(X.shape[1] == len(layer.weights))
        self.layer, self.scaling, self.weights = layer, scaling, layer.stacked(dtype)
        self.scratch = np.empty((0, len(self.weights)), dtype)
        self.shortcut = None
        if X.shape[0] >= _FEWEST_TO_GLANCE:
            some = X[np.linspace(0, X.shape[0] - 1, _GLANCE_ROWS, dtype=int)]
            self.shortcut = SparseProduct.if_worthwhile(self._extended(some), self.weights)

    def __call__(self, X: Matrix, tile: np.ndarray) -> None:
        if self.shortcut:
            self.shortcut(self._extended(X), tile)
        else:
            np.matmul(self._extended(X), self.weights, out=tile)
        activate(tile, self.layer.activation)

    def _extended(self, X: Matrix) -> np.ndarray:
        if X.shape[0] > len(self.scratch):
            self.scratch = np.empty((X.shape[0], len(self.weights)), self.weights.dtype)
        out = self.scratch[: X.shape[0]]
        self.scaling.write(X, out)
        z, out[:, -2] = out[:, :-2], 1
        out[:, -1] = np.einsum("ij,ij->i", z, z) if self.layer.curvature else 0
        return out
