"""Laplace units, exp(−‖p − c‖), between points p and centres c, and a layer of only those."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import sparse
from scipy.linalg import cholesky, lapack

from .._core.block import dense, spans
from .._core.codec import stored
from .._jit import compiled
from .._threads import one_core
from .._types import Matrix
from .activations import activate
from .examples import rounded
from .layer import Layer, LayerLearner, LearningSet, TileWriter
from .products import read_only
from .scaling import Scaling

# ‖p‖² + ‖c‖² − 2p·c cancels for near pairs, and the root magnifies what is lost. Below this share
# of the first two terms, the squared distance is summed from the differences instead.
_NEAR = 1e-3
# Units that the others reproduce to within this variance would only magnify rounding.
_JITTER = 1e-4
# The whitener is triangular, so a product in strips of this width skips most of its zeros.
_STRIP = 128


@stored("laplace_units")
@dataclass(frozen=True, eq=False)
class LaplaceUnits:
    """`laplace(points, centers) @ whitening`, or without a `whitening` the plain units."""

    centers: np.ndarray
    whitening: np.ndarray | None

    @classmethod
    def around(cls, centers: np.ndarray) -> LaplaceUnits:
        centers = centers.astype(np.float32)
        return cls(centers, np.ascontiguousarray(whitener(centers), np.float32))

    def __len__(self) -> int:
        return len(self.centers)

    def first(self, count: int) -> LaplaceUnits:
        assert self.whitening is not None
        return LaplaceUnits(self.centers[:count], self.whitening[:count, :count].copy())

    def write(self, points: np.ndarray, tile: np.ndarray) -> None:
        """Put the units into the first columns of a tile, of the same dtype as the points."""
        # Plain units make predictions, whose fourth digit float32 distances would change.
        dtype = float if self.whitening is None else tile.dtype
        points, centers = (array.astype(dtype, copy=False) for array in (points, self.centers))
        self.write_whitened(laplace(points, centers), tile)

    def write_whitened(self, plain: np.ndarray, tile: np.ndarray) -> None:
        if self.whitening is None:
            tile[:, : len(self)] = plain
            return
        for strip in spans(len(self), _STRIP):
            whitening = self.whitening[: strip.stop, strip].astype(tile.dtype, copy=False)
            np.matmul(plain[:, : strip.stop], whitening, out=tile[:, strip])

    def folded(self, coef: np.ndarray) -> tuple[LaplaceUnits, np.ndarray]:
        """The plain units, and planes with the whitening taken into their first coefficients."""
        assert self.whitening is not None
        ours, others = np.hsplit(coef, [len(self)])
        return LaplaceUnits(self.centers, None), np.hstack([ours @ self.whitening.T, others])


def distances(points: np.ndarray, centers: np.ndarray) -> np.ndarray:
    """‖p − c‖ for each point and centre, in the dtype that they share.

    It is fastest when the origin lies among the points.
    """
    out = points @ centers.T
    lengths = np.vecdot(points, points), np.vecdot(centers, centers)
    _products_to_distances(read_only(points), read_only(centers), *lengths, out)
    return out


def laplace(points: np.ndarray, centers: np.ndarray) -> np.ndarray:
    """exp(−‖p − c‖), with the arguments of `distances`."""
    out = distances(points, centers)
    activate(np.negative(out, out=out), "exp")
    return out


def typical_distance(points: np.ndarray) -> float:
    """The median distance between unequal points among the first few hundred, or else one."""
    some = points[:500] - points[0]
    apart = distances(some, some)
    return float(np.median(apart[apart > 0])) if apart.any() else 1.0


def whitener(centers: np.ndarray) -> np.ndarray:
    """The upper triangular W for which `laplace(points, centers) @ W` are whitened units.

    A ridge on their coefficients is the kernel's own norm. Each unit depends only on the centres up
    to its own, so the first few are the whitened units of the first few centres.
    """
    centers = centers.astype(float)
    kernel = laplace(centers, centers) + _JITTER * np.eye(len(centers))
    return lapack.dtrtri(cholesky(kernel, check_finite=False))[0]


@compiled(error_model="numpy", fastmath={"contract", "nnan", "reassoc"})
def _products_to_distances(
    points: np.ndarray,
    centers: np.ndarray,
    of_points: np.ndarray,
    of_centers: np.ndarray,
    out: np.ndarray,
) -> None:
    """`of_points` and `of_centers` are their squared lengths."""
    real, (n_points, n_centers) = out.dtype.type, out.shape
    for i in range(n_points):
        length, n_near = of_points[i], np.int32(0)
        for j in range(n_centers):
            both = length + of_centers[j]
            square = both - real(2) * out[i, j]
            near = square <= real(_NEAR) * both
            out[i, j] = real(-1) if near else np.sqrt(square)
            n_near += np.int32(near)
        for j in range(n_centers if n_near else 0):
            if out[i, j] < 0:
                square = real(0)
                for k in range(points.shape[1]):
                    difference = points[i, k] - centers[j, k]
                    square += difference * difference
                out[i, j] = np.sqrt(square)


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
    means = data.centers(n_hidden, lambda X: scaling.unshifted(X)[0])
    centers = factor * rounded(dense(means) - scaling.unshifted(data.rows.X[:1])[1])
    with one_core():
        return LaplaceLayer(factor, LaplaceUnits.around(centers))


LAPLACE = LayerLearner(_learn)
