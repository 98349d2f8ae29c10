"""Symmetric matrices in half the memory, as flat arrays that add like any other.

The layout is LAPACK's rectangular full packed one, on which products and Cholesky factorisations
run at full speed. SciPy's Python wrappers hold the GIL, so the heavy routines are called through
its Cython table, which lets a worker's threads, and the driver's, run side by side.
"""

from __future__ import annotations

import ctypes
import math
from collections.abc import Callable
from functools import cache, lru_cache

import numpy as np
from numba.extending import get_cython_function_address
from numpy.typing import DTypeLike
from scipy.linalg import lapack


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
