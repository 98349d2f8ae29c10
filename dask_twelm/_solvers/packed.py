"""Symmetric matrices in half the memory, and sums of w·hhᵀ over rows that fill them.

The layout is LAPACK's rectangular full packed one, on which products and Cholesky factorisations
run at full speed. SciPy's Python wrappers hold the GIL, so the heavy routines are called through
its Cython table, which lets a worker's threads, and the driver's, run side by side.
"""

from __future__ import annotations

import ctypes
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, lru_cache

import numpy as np
from numba.extending import get_cython_function_address
from numpy.typing import DTypeLike
from scipy.linalg import lapack

_STAGE_ROWS = 768
_FLOAT32_ROWS = 4096


def zeros(size: int, dtype: DTypeLike = float) -> np.ndarray:
    return np.zeros(size * (size + 1) // 2, dtype)


def order(packed: np.ndarray) -> int:
    return math.isqrt(2 * len(packed))


def pack(matrix: np.ndarray) -> np.ndarray:
    return lapack.dtrttf(matrix.T, uplo="L")[0]


def unpack(packed: np.ndarray) -> np.ndarray:
    lower = lapack.dtfttr(order(packed), packed, uplo="L")[0]
    return np.tril(lower) + np.tril(lower, -1).T


@lru_cache(maxsize=16)
def diagonal(size: int) -> np.ndarray:
    """Where the diagonal lies: the two triangles that fold into one rectangle each hold a part."""
    half, even = (size + 1) // 2, 1 - size % 2
    step = size + even + 1
    return np.r_[even + step * np.arange(half), size * (1 - even) + step * np.arange(size - half)]


def add_products(packed: np.ndarray, rows: np.ndarray, factor: float = 1.0) -> None:
    """packed += factor·rowsᵀrows, by `syrk`; `rows` is C-ordered and of the same dtype."""
    real = packed.dtype.type
    count, size = rows.shape
    name = "ssfrk" if real is np.float32 else "dsfrk"
    _call(name, b"N", b"L", b"N", size, count, real(factor), rows, size, real(1), packed)


class Cholesky:
    """The factor F of a positive definite matrix FFᵀ, made in the place of `packed`."""

    def __init__(self, packed: np.ndarray) -> None:
        self.size, self.factor = order(packed), packed
        info = np.zeros(1, np.intc)
        _call("dpftrf", b"N", b"L", self.size, packed, info)
        if info[0] or not np.isfinite(packed[diagonal(self.size)]).all():
            raise np.linalg.LinAlgError("The matrix is not positive definite.")

    def whiten(self, rows: np.ndarray) -> np.ndarray:
        """F⁻¹v for each row v; the squared length of that is vᵀ(FFᵀ)⁻¹v."""
        return self._triangular(b"N", rows)

    def unwhiten(self, rows: np.ndarray) -> np.ndarray:
        """F⁻ᵀv for each row v."""
        return self._triangular(b"T", rows)

    def solve(self, rows: np.ndarray) -> np.ndarray:
        return self.unwhiten(self.whiten(rows))

    def _triangular(self, transpose: bytes, rows: np.ndarray) -> np.ndarray:
        result = np.array(rows, float, order="C")
        shape = (self.size, result.size // self.size)
        options = (b"N", b"L", b"L", transpose, b"N")
        _call("dtfsm", *options, *shape, np.float64(1), self.factor, result, self.size)
        return result


@cache
def _routine(name: str, n_arguments: int) -> Callable[..., None]:
    address = get_cython_function_address("scipy.linalg.cython_lapack", name)
    return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * n_arguments)(address)


def _call(name: str, *arguments: bytes | int | np.floating | np.ndarray) -> None:
    """Fortran takes every argument by address."""
    arrays = [np.asarray(a, np.intc if type(a) is int else None) for a in arguments]
    assert all(array.flags.c_contiguous for array in arrays)
    _routine(name, len(arrays))(*(array.ctypes.data for array in arrays))


@dataclass(frozen=True)
class Gram:
    """Σw(h − μ)(h − μ)ᵀ, Σw(h − μ) and Σw.

    Rows of H lie close to their mean, so products of raw rows would spend most of their digits on
    it. They are centred on some μ first, and `matrix` puts μ back in float64. A few rows are
    smaller than their products, so they travel `loose`: centred and weighted, with their sign.
    """

    products: np.ndarray | None
    sums: np.ndarray
    weight: float
    n_rows: int
    loose: tuple[tuple[int, np.ndarray], ...] = ()

    def __add__(self, other: Gram) -> Gram:
        n_rows, products = self.n_rows + other.n_rows, self.products
        if products is None or other.products is None:
            products = other.products if products is None else products
        else:
            dtype = float if n_rows > 2 * _FLOAT32_ROWS else None
            products = np.add(products, other.products, dtype=dtype)
        sums = self.sums + other.sums, self.weight + other.weight
        total = Gram(products, *sums, n_rows, self.loose + other.loose)
        is_small = _are_few(sum(len(rows) for _, rows in total.loose), len(self.sums))
        return total if is_small else Gram(total._multiplied(), *sums, n_rows)

    def __sizeof__(self) -> int:
        return getattr(self.products, "nbytes", 0) + sum(rows.nbytes for _, rows in self.loose)

    def _multiplied(self) -> np.ndarray:
        """All the products, in a new array."""
        recent = zeros(len(self.sums), self.loose[0][1].dtype)
        for sign, rows in self.loose:
            add_products(recent, rows, sign)
        return recent if self.products is None else np.add(self.products, recent, dtype=float)

    def matrix(self, center: np.ndarray) -> np.ndarray:
        """Σw·hhᵀ, packed."""
        matrix = self._multiplied() if self.loose else self.products
        matrix = zeros(len(center)) if matrix is None else matrix.astype(float, copy=not self.loose)
        cross = self.sums + 0.5 * self.weight * center
        if center.any() and cross.any():
            # aμᵀ + μaᵀ as a difference of two squares, balanced so that no digits are lost.
            balance = np.sqrt(np.linalg.norm(cross) / np.linalg.norm(center))
            add_products(matrix, (cross / balance + balance * center)[None], 0.5)
            add_products(matrix, (cross / balance - balance * center)[None], -0.5)
        return matrix


def _are_few(n_rows: int, width: int) -> bool:
    return 2 * n_rows < width


class GramSum:
    """Collects scattered rows until they are worth a `syrk`, in the dtype of `center`.

    Long sums go on in float64, so they have the speed of float32 and nearly the full precision.
    """

    def __init__(self, center: np.ndarray) -> None:
        self._center = center
        self._recent, self._recent_rows = zeros(len(center), center.dtype), 0
        self._n_rows = 0
        self._earlier: np.ndarray | None = None
        self._sums, self._weight = np.zeros(len(center)), 0.0
        self._stages: dict[int, tuple[np.ndarray, np.ndarray]] = {}
        self._staged = {1: 0, -1: 0}

    def add(self, tile: np.ndarray, rows: np.ndarray, weight: np.ndarray, sign: int = 1) -> None:
        """Add, or with a negative `sign` remove, `rows` of a tile; `weight` is the whole tile's."""
        self._n_rows += len(rows)
        if len(rows) and sign not in self._stages:
            stage = np.empty((_STAGE_ROWS, len(self._center)), self._center.dtype)
            self._stages[sign] = stage, np.empty(_STAGE_ROWS, stage.dtype)
        while len(rows):
            (stage, roots), start = self._stages[sign], self._staged[sign]
            now, rows = rows[: _STAGE_ROWS - start], rows[_STAGE_ROWS - start :]
            self._staged[sign] = stop = start + len(now)
            roots[start:stop] = np.sqrt(weight[now])
            # With the default mode, which checks the indices, NumPy would copy the rows twice.
            staged = np.take(tile, now, axis=0, out=stage[start:stop], mode="clip")
            staged -= self._center
            staged *= roots[start:stop, None]
            if stop == _STAGE_ROWS:
                self._multiply(sign)

    def finish(self) -> Gram:
        if self._n_rows < _STAGE_ROWS and _are_few(self._n_rows, len(self._center)):
            loose = tuple((sign, self._taken(sign).copy()) for sign in self._stages)
            return Gram(None, self._sums, self._weight, self._n_rows, loose)
        for sign in self._stages:
            self._multiply(sign)
        if self._earlier is not None:
            self._earlier += self._recent
        products = self._recent if self._earlier is None else self._earlier
        return Gram(products, self._sums, self._weight, self._n_rows)

    def _multiply(self, sign: int) -> None:
        if self._recent_rows >= _FLOAT32_ROWS and self._recent.dtype == np.float32:
            if self._earlier is None:
                self._earlier = self._recent.astype(float)
            else:
                self._earlier += self._recent
            self._recent[:], self._recent_rows = 0, 0
        add_products(self._recent, rows := self._taken(sign), sign)
        self._recent_rows += len(rows)

    def _taken(self, sign: int) -> np.ndarray:
        """The staged rows, once they are in the sums."""
        count, self._staged[sign] = self._staged[sign], 0
        stage, roots = (array[:count] for array in self._stages[sign])
        self._sums += sign * (roots @ stage)
        self._weight += sign * float(np.square(roots, dtype=float).sum())
        return stage
