"""A fitted hidden layer: from rows of X to tiles of H."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, fields, replace
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, TransformerMixin

from .._data.block import spans
from .._data.containers import Table
from .._passes.mapping import map_rows, table_like
from .._threads import map_threads
from .activations import activate
from .products import products
from .scaling import Scaling
from .sparse_product import SparseProduct

_TILE_VALUES = 2**19
# Up to this width, making a sparse tile dense is faster than a sparse product.
_WIDEST_DENSE = 1_000
# A glance at this many rows tells whether a `SparseProduct` pays; it must not cost too much itself.
_GLANCE_ROWS, _FEWEST_TO_GLANCE = 64, 1_024


def tile_rows(width: int) -> int:
    """As many rows as stay in cache between the steps that work on a tile."""
    return min(max(_TILE_VALUES // width, 64), 4096)


@dataclass(eq=False, repr=False)
class HiddenLayer(TransformerMixin, BaseEstimator):
    """The map from X to H, scaling included; a fitted model has one as `hidden_layer_`.

    With z the scaled row, h = activation(z·weights + biases − curvature·‖z‖²). Without `weights`,
    h is `transformer.transform(z)`, or z itself. Of its methods, only `transform` and `fit` are
    public.
    """

    kind: str
    scaling: Scaling
    n_hidden: int
    weights: np.ndarray | None = None
    biases: np.ndarray | None = None
    curvature: float = 0.0
    activation: str | Callable[[np.ndarray], np.ndarray] = "sigmoid"
    transformer: Any = None
    dtype: str = "float64"
    missing: str = "error"
    feature_names: np.ndarray | None = None
    _stacked: dict[str, np.ndarray] = field(default_factory=dict, init=False)

    @property
    def n_features_in_(self) -> int:
        return len(self.scaling.scale)

    def fit(self, X: Any = None, y: Any = None) -> Self:
        """Do nothing: the layer was learnt with its model."""
        return self

    def transform(self, X: Any) -> Any:
        """H, of shape (n_rows, n_hidden), for unscaled X; a lazy Dask array for lazy X."""
        table = self.table(X, type(self).__name__)
        return map_rows("hidden", table, self.matrix, self.missing, self.dtype, self.n_hidden)

    def table(self, X: Any, owner: str, *, sized: bool = False) -> Table:
        """X, which must have the columns that the layer was learnt from."""
        return table_like(X, self.n_features_in_, self.feature_names, owner, sized=sized)

    def matrix(self, X: Any) -> np.ndarray:
        """All of H for some rows in memory."""
        H = np.empty((X.shape[0], self.n_hidden), self.dtype)
        for span, tile in self.tiles(X):
            H[span] = tile
        return H

    def threaded_matrix(self, X: Any) -> np.ndarray:
        """`matrix`, on all of the driver's cores."""
        H, shortcut = np.empty((X.shape[0], self.n_hidden), self.dtype), self._shortcut(X)

        def fill(span: slice) -> None:
            self._fill(H[span], X[span], self._scratch(X, len(H[span])), shortcut)

        map_threads(fill, list(self._spans(X)))
        return H

    def product(self, X: Any, coef: np.ndarray) -> np.ndarray:
        """H·coefᵀ in float64 for some rows in memory, a tile at a time."""
        values, planes = np.empty((X.shape[0], len(coef))), coef.astype(self.dtype)
        for span, tile in self.tiles(X):
            values[span] = products(planes, tile).T
        return values

    def tiles(self, X: Any) -> Iterator[tuple[slice, np.ndarray]]:
        """Walk over H. Each tile overwrites the one before."""
        buffer = scratch = np.empty(0)
        shortcut = self._shortcut(X)
        for span in self._spans(X):
            size = span.stop - span.start
            if span.start == 0:
                # Dask's workers hand freed memory straight back, so new arrays cost page faults.
                buffer = np.empty((size, self.n_hidden), self.dtype)
                scratch = self._scratch(X, size)
            self._fill(buffer[:size], X[span], scratch[:size], shortcut)
            yield span, buffer[:size]

    def narrowed(self, n_hidden: int) -> HiddenLayer:
        """The layer of the first `n_hidden` units, where it has units to choose from."""
        if self.weights is None or self.biases is None or n_hidden >= self.n_hidden:
            return self
        weights, biases = self.weights[:, :n_hidden], self.biases[:n_hidden]
        return replace(self, n_hidden=n_hidden, weights=weights, biases=biases)

    def comes_from(self, hidden: Any) -> bool:
        """Whether this is the layer `hidden`, or was made of a transformer of its class."""
        if not isinstance(hidden, HiddenLayer):
            return type(hidden) is type(self.transformer)
        mine: Any = [self.weights, self.biases, self.scaling.offset, self.scaling.scale]
        its: Any = [hidden.weights, hidden.biases, hidden.scaling.offset, hidden.scaling.scale]
        return self.kind == hidden.kind and all(map(np.array_equal, mine, its))

    def _spans(self, X: Any) -> Iterator[slice]:
        width = 0 if self._stays_sparse(X) else X.shape[1]
        return spans(X.shape[0], tile_rows(max(self.n_hidden, width)))

    def _scratch(self, X: Any, n_rows: int) -> np.ndarray:
        return np.empty((n_rows, 0 if self._stays_sparse(X) else X.shape[1] + 2), self.dtype)

    def _stays_sparse(self, X: Any) -> bool:
        return sparse.issparse(X) and self.weights is not None and X.shape[1] > _WIDEST_DENSE

    def _shortcut(self, X: Any) -> SparseProduct | None:
        if self.weights is None or self._stays_sparse(X) or X.shape[0] < _FEWEST_TO_GLANCE:
            return None
        some = X[np.linspace(0, X.shape[0] - 1, _GLANCE_ROWS, dtype=int)]
        extended = self._extend(some, self._scratch(X, _GLANCE_ROWS))
        return SparseProduct.if_worthwhile(extended, self._stacked_weights())

    def _fill(
        self, tile: np.ndarray, X: Any, scratch: np.ndarray, shortcut: SparseProduct | None
    ) -> None:
        if self.weights is None:
            z = self.scaling(X)
            tile[...] = z if self.transformer is None else apply_transformer(self.transformer, z)
            return
        if self._stays_sparse(X):
            scaled, shift = self.scaling.split(X)
            lengths = scaled.multiply(scaled).sum(axis=1) - 2 * (scaled @ shift) + shift @ shift
            constant = self.biases - shift @ self.weights
            tile[...] = scaled @ self.weights + constant - self.curvature * lengths[:, None]
        elif shortcut:
            shortcut(self._extend(X, scratch), tile)
        else:
            np.matmul(self._extend(X, scratch), self._stacked_weights(), out=tile)
        activate(tile, self.activation)

    def _extend(self, X: Any, out: np.ndarray) -> np.ndarray:
        """z with 1 and ‖z‖² as two more features, so that one product gives the whole argument."""
        self.scaling.write(X, out)
        z, out[:, -2] = out[:, :-2], 1
        out[:, -1] = np.einsum("ij,ij->i", z, z) if self.curvature else 0
        return out

    def _stacked_weights(self) -> np.ndarray:
        if self.dtype not in self._stacked:
            rows: Any = [self.weights, self.biases, np.full(self.n_hidden, -self.curvature)]
            self._stacked[self.dtype] = np.vstack(rows, dtype=self.dtype)
        return self._stacked[self.dtype]

    def __getstate__(self) -> dict[str, Any]:
        return {f.name: getattr(self, f.name) for f in fields(self) if f.init}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state, _stacked={})

    def __sizeof__(self) -> int:
        return 0 if self.weights is None else self.weights.nbytes

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def __sklearn_clone__(self) -> Self:
        return self

    def __repr__(self, N_CHAR_MAX: int = 700) -> str:
        return f"<HiddenLayer {self.kind}, {self.n_features_in_} → {self.n_hidden}>"


def apply_transformer(transformer: Any, z: np.ndarray) -> np.ndarray:
    H = transformer.transform(z)
    H = np.asarray(H.toarray() if sparse.issparse(H) else H, float)
    if H.ndim != 2 or len(H) != len(z) or not np.isfinite(H).all():
        raise ValueError("The transformer given as hidden must return a finite row for each row.")
    return H
