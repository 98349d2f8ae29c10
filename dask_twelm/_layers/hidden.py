"""A fitted hidden layer: from rows of X to tiles of H."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, TransformerMixin

from .._core.block import spans
from .._core.codec import require, stored
from .._storage.migrations import upgrade_layer
from .._tables.containers import table_like
from .._tables.encoding import Encoding
from .._tables.table import Table, all_numbers, map_rows
from .._threads import local_cores, map_threads
from .._types import Column, Input, Matrix
from .layer import Layer
from .products import products
from .scaling import Scaling

_TILE_VALUES = 2**19


def tile_rows(width: int) -> int:
    """As many rows as stay in cache between the steps that work on a tile."""
    return min(max(_TILE_VALUES // width, 64), 4096)


@stored("layer")
@dataclass(eq=False, repr=False)
class HiddenLayer(TransformerMixin, BaseEstimator):
    """The map from X to H, which a fitted model has as `hidden_layer_`.

    It is the `encoding` of a raw table, if there is one, then a scaling, then `units`. Only its
    methods as a scikit-learn transformer are public; the others take rows that are encoded.
    """

    kind: str
    scaling: Scaling
    units: Layer
    dtype: str = "float64"
    missing: str = "error"
    feature_names: np.ndarray | None = None
    encoding: Encoding | None = None

    @property
    def n_hidden(self) -> int:
        return self.units.n_hidden

    @property
    def n_features_in_(self) -> int:
        return len(self.encoding.kinds if self.encoding else self.scaling.scale)

    @property
    def feature_names_in_(self) -> np.ndarray:
        if self.feature_names is None:
            raise AttributeError("The layer was learnt from columns without names.")
        return self.feature_names

    def check(self) -> None:
        require(self.dtype in ("float32", "float64"))
        require(self.encoding is None or self.encoding.width == len(self.scaling.scale))
        if (names := self.feature_names) is not None:
            require(names.shape == (self.n_features_in_,))
            require(all(isinstance(name, str) for name in names))

    def blank_rows(self, count: int) -> Table:
        """Rows of zeros that the layer takes. A wide layer must not be made to go dense."""
        if encoding := self.encoding:
            table = Table(np.empty(0), self.feature_names, encoding.kinds, seen=encoding.seen or {})
            return replace(table, array=np.zeros((count, len(table.owners))))
        X = sparse.csr_array((count, self.n_features_in_))
        return Table(X if self.units.keeps_sparse(X) else X.toarray(), self.feature_names)

    def fit(self, X: Input = None, y: Input = None) -> Self:
        """Do nothing: the layer was learnt with its model."""
        return self

    def transform(self, X: Input) -> Column:
        """H, of shape (n_rows, n_hidden), for unscaled X; a lazy Dask array for lazy X."""
        table, size = self.table(X, type(self).__name__), self.__sizeof__()
        shape = self.dtype, self.n_hidden
        return map_rows("hidden", table, self.matrix, self.missing, *shape, carries=size)

    def get_feature_names_out(self, input_features: Input = None) -> np.ndarray:
        """The names of the columns of H: "hidden0", "hidden1" and so on."""
        return np.array([f"hidden{unit}" for unit in range(self.n_hidden)], object)

    def table(self, X: Input, owner: str, *, sized: bool = False) -> Table:
        """The columns of X that the layer was learnt from, and how they are to be encoded."""
        encoding = self.encoding
        kinds = encoding.kinds if encoding else all_numbers(self.n_features_in_)
        known = encoding.known if encoding and encoding.seen is not None else None
        table = table_like(X, self.feature_names, kinds, owner, sized=sized, known=known)
        if encoding is None:
            return table
        encoding.require_words(table)
        # A model that has learnt from gaps expects them, in an array too.
        return replace(table, kinds=kinds if len(encoding.gaps) else table.kinds, encode=encoding)

    def matrix(self, X: Matrix) -> np.ndarray:
        """All of H for some rows in memory."""
        H = np.empty((X.shape[0], self.n_hidden), self.dtype)
        self._write(X, H)
        return H

    def threaded_matrix(self, X: Matrix) -> np.ndarray:
        """`matrix`, on all of the driver's cores."""
        H = np.empty((X.shape[0], self.n_hidden), self.dtype)
        share = max(-(-len(H) // local_cores()), self._tile_rows(X))
        map_threads(lambda span: self._write(X[span], H[span]), list(spans(len(H), share)))
        return H

    def product(self, X: Matrix, coef: np.ndarray) -> np.ndarray:
        """H·coefᵀ in float64 for some rows in memory, a tile at a time."""
        units, coef = self.units.folded(coef)
        values, planes = np.empty((X.shape[0], len(coef))), coef.astype(self.dtype)
        for span, tile in replace(self, units=units).tiles(X):
            values[span] = products(planes, tile).T
        return values

    def tiles(self, X: Matrix) -> Iterator[tuple[slice, np.ndarray]]:
        """Walk over H. Each tile overwrites the one before."""
        write, size = self.units.writer(self.scaling, X, self.dtype), self._tile_rows(X)
        # Dask's workers hand freed memory straight back, so new arrays would cost page faults.
        buffer = np.empty((min(size, X.shape[0]), self.n_hidden), self.dtype)
        for span in spans(X.shape[0], size):
            tile = buffer[: span.stop - span.start]
            write(X[span], tile)
            yield span, tile

    def narrowed(self, n_hidden: int) -> HiddenLayer:
        """The layer of the first `n_hidden` units, where it has units to choose from."""
        units = self.units.narrowed(n_hidden)
        return self if units is self.units else replace(self, units=units)

    def _write(self, X: Matrix, H: np.ndarray) -> None:
        write = self.units.writer(self.scaling, X, self.dtype)
        for span in spans(X.shape[0], self._tile_rows(X)):
            write(X[span], H[span])

    def _tile_rows(self, X: Matrix) -> int:
        return tile_rows(max(self.n_hidden, 0 if self.units.keeps_sparse(X) else X.shape[1]))

    def __getstate__(self) -> dict[str, object]:
        """Without scikit-learn's version, of which a layer holds nothing."""
        return dict(vars(self))

    def __setstate__(self, state: dict[str, object]) -> None:
        self.__dict__.update(upgrade_layer(state))

    def __sizeof__(self) -> int:
        return self.units.nbytes + (self.encoding.__sizeof__() if self.encoding else 0)

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def __sklearn_clone__(self) -> Self:
        return self

    def __repr__(self, N_CHAR_MAX: int = 700) -> str:
        return f"<HiddenLayer {self.kind}, {self.n_features_in_} → {self.n_hidden}>"
