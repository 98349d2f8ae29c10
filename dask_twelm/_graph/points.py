"""Rows as points, and arithmetic on a matrix of points that may be dense or CSR."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from sklearn.utils.extmath import row_norms

from .._core.block import dense, spans
from .._core.cleaning import unit_rows
from .._core.hashing import row_hashes
from .._types import Matrix

_TILE_VALUES = 2**20


@dataclass(frozen=True)
class Space:
    """Where distances are taken: rows become float64 points, between which they are Euclidean.

    Rows travel between workers as they were given, which is often eight times smaller.
    """

    metric: str = "euclidean"
    scale: Callable[[Matrix], Matrix] | None = None

    def points(self, X: Matrix) -> Matrix:
        X = X if self.scale is None else self.scale(X)
        X = X.astype(np.float64) if sparse.issparse(X) else np.ascontiguousarray(X, np.float64)
        return _on_unit_sphere(X) if self.metric == "cosine" else X

    def tiles(self, X: Matrix) -> Iterator[tuple[slice, Matrix]]:
        """The points of `X`, a few megabytes at a time."""
        width = X.size // max(1, X.shape[0])  # the size of a sparse array counts what it stores
        for span in spans(X.shape[0], max(256, _TILE_VALUES // max(64, width))):
            yield span, self.points(X[span])

    def identities(self, X: Matrix) -> np.ndarray:
        """A hash that duplicates share. Unlike the scaling, no bit of it depends on the chunks."""
        if self.metric != "cosine":
            return row_hashes(X)
        identities = np.empty(X.shape[0], np.uint64)
        # Multiples of one row have one direction, but for rounding.
        for span, rows in Space().tiles(X):
            identities[span] = row_hashes(unit_rows(rows).astype(np.float32))
        return identities

    def reported(self, distances: np.ndarray) -> np.ndarray:
        """Distances between points as distances in the metric."""
        return distances**2 / 2 if self.metric == "cosine" else distances


def inner_products(left: Matrix, right: Matrix, buffer: np.ndarray) -> np.ndarray:
    """left·rightᵀ, in the flat `buffer`.

    Dask's workers hand freed memory straight back to the system, so a fresh array for each tile
    costs more in page faults than a product over few features does in arithmetic.
    """
    products = buffer[: left.shape[0] * right.shape[0]].reshape(left.shape[0], right.shape[0])
    if sparse.issparse(left) or sparse.issparse(right):
        products[...] = dense(left @ right.T)
        return products
    return np.matmul(left, right.T, out=products)


def squared_norms(points: Matrix) -> np.ndarray:
    return row_norms(points, squared=True)


def origin_of(points: Matrix) -> np.ndarray | None:
    """A point among `points` to measure from, so that a large offset costs no precision.

    Sparse points have none: moving them would fill in their zeros.
    """
    if sparse.issparse(points):
        return None
    spaced = points[:: max(1, len(points) // 16)]
    return np.median(spaced, axis=0)


def moved(points: Matrix, origin: np.ndarray | None) -> Matrix:
    return points if origin is None else points - origin


def _on_unit_sphere(points: Matrix) -> Matrix:
    """Rows of length 1, between which half the squared distance is the cosine distance.

    An all-zero row has no direction. It gets an axis of its own, at right angles to every other
    row; left at the centre of the sphere it would be everybody's neighbour.
    """
    lengths = np.sqrt(squared_norms(points))
    empty = (lengths == 0).astype(np.float64)[:, None]
    lengths[lengths == 0] = 1
    if isinstance(points, np.ndarray):
        return np.hstack([points / lengths[:, None], empty])
    points.data /= np.repeat(lengths, np.diff(points.indptr))
    return sparse.csr_array(sparse.hstack([points, sparse.csr_array(empty)], format="csr"))
