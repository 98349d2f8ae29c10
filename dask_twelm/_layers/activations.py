"""Activations that work in place on a tile.

NumPy and SciPy take longer over a sigmoid than BLAS takes over the product before it. The
loops here have no calls and no branches, so they vectorise, and are accurate to a few ulp.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numba
import numpy as np
from numba.extending import intrinsic

from .._jit import compiled

f32 = np.float32

# exp(−40) is lost beside 1 even in float64, and its square is still a normal float32. Subnormal
# numbers would slow the Gram products many times over.
CUTOFF = 40.0
# Without NaN, which scaling has removed, a clamp is two instructions instead of eight.
_FASTMATH = {"contract", "nnan", "nsz"}
_OPTIONS = {"error_model": "numpy", "fastmath": _FASTMATH}
# In float64 a NaN stays one, as it does in NumPy.
_OPTIONS64 = _OPTIONS | {"fastmath": {"contract"}}
_LOG2_E = 1.4426950408889634
_LN2_HIGH, _LN2_LOW = 0.693359375, -2.1219444005469057e-4
# Adding this rounds a float32 to an integer k, and leaves k + 127 in its lowest bits.
_ROUNDER = 1.5 * 2**23 + 127
_ROUNDER64 = 1.5 * 2**52 + 1023
_SERIES64 = tuple(1 / math.factorial(n) for n in range(13, -1, -1))


@intrinsic
def _low_bits_as_exponent(_context: Any, value: Any) -> Any:
    integer, mantissa = (numba.int32, 23) if value == numba.float32 else (numba.int64, 52)

    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        bits = builder.bitcast(arguments[0], context.get_value_type(integer))
        return builder.bitcast(builder.shl(bits, bits.type(mantissa)), arguments[0].type)

    return value(value), generate


@compiled(inline="always", **_OPTIONS)
def _exp(x: np.float32) -> np.float32:
    """eˣ = 2ᵏ·eʳ, with ln 2 split in two so that r is exact, and Taylor's series for eʳ.

    The series is summed in pairs, which the processor can work on side by side.
    """
    x = min(max(x, f32(-CUTOFF)), f32(CUTOFF))
    rounded = x * f32(_LOG2_E) + f32(_ROUNDER)
    k = rounded - f32(_ROUNDER)
    r = x - k * f32(_LN2_HIGH) - k * f32(_LN2_LOW)
    square = r * r
    tail = (f32(1 / 24) + r * f32(1 / 120)) + square * (f32(1 / 720) + r * f32(1 / 5040))
    series = (f32(1) + r) + square * ((f32(1 / 2) + r * f32(1 / 6)) + square * tail)
    return series * _low_bits_as_exponent(rounded)  # type: ignore[call-arg]


@compiled(inline="always", **_OPTIONS64)
def _exp_double(x: float) -> float:
    """As `_exp`, with a longer series. NumPy's float64 exp is vectorised only with AVX-512."""
    x = CUTOFF if x > CUTOFF else -CUTOFF if x < -CUTOFF else x
    rounded = x * _LOG2_E + _ROUNDER64
    k = rounded - _ROUNDER64
    r = x - k * _LN2_HIGH - k * _LN2_LOW
    series = 0.0
    for coefficient in _SERIES64:
        series = series * r + coefficient
    return series * _low_bits_as_exponent(rounded)  # type: ignore[call-arg]


@compiled(**_OPTIONS)
def _sigmoid32(values: np.ndarray) -> None:
    for i in range(len(values)):
        values[i] = f32(1) / (f32(1) + _exp(-values[i]))


@compiled(**_OPTIONS64)
def _sigmoid64(values: np.ndarray) -> None:
    for i in range(len(values)):
        values[i] = 1 / (1 + _exp_double(-values[i]))


@compiled(**_OPTIONS)
def _tanh32(values: np.ndarray) -> None:
    for i in range(len(values)):
        x = values[i]
        square = x * x
        # The formula in eˣ cancels near zero, where a short series is exact.
        tail = f32(2 / 15) + square * (f32(-17 / 315) + square * f32(62 / 2835))
        near = x + x * square * (f32(-1 / 3) + square * tail)
        far = f32(1) - f32(2) / (f32(1) + _exp(x + x))
        values[i] = near if square < f32(0.09) else far


@compiled(**_OPTIONS)
def exp32(values: np.ndarray) -> None:
    for i in range(len(values)):
        values[i] = _exp(values[i])


@compiled(**_OPTIONS64)
def _exp64(values: np.ndarray) -> None:
    for i in range(len(values)):
        values[i] = _exp_double(values[i])


def _sigmoid(tile: np.ndarray) -> None:
    (_sigmoid32 if tile.dtype == f32 else _sigmoid64)(tile.reshape(-1))


def _tanh(tile: np.ndarray) -> None:
    if tile.dtype == f32:
        _tanh32(tile.reshape(-1))
    else:
        np.tanh(tile, out=tile)


def _exponential(tile: np.ndarray) -> None:
    (exp32 if tile.dtype == f32 else _exp64)(tile.reshape(-1))


def _softmax(tile: np.ndarray) -> None:
    tile -= tile.max(axis=1, keepdims=True)
    _exponential(tile)
    tile /= tile.sum(axis=1, keepdims=True)


Activation: TypeAlias = str | Callable[[np.ndarray], np.ndarray]

USER_ACTIVATIONS = ("sigmoid", "tanh", "relu", "sine")
_IN_PLACE: dict[str, Callable[[np.ndarray], object]] = {
    "sigmoid": _sigmoid,
    "tanh": _tanh,
    "relu": lambda tile: np.maximum(tile, 0, out=tile),
    "sine": lambda tile: np.sin(tile, out=tile),
    "exp": _exponential,
    "softmax": _softmax,
}


def activate(tile: np.ndarray, activation: Activation) -> None:
    """Apply an activation to a C-ordered tile, in place."""
    if isinstance(activation, str):
        _IN_PLACE[activation](tile)
        return
    values = np.asarray(activation(tile))
    if values.shape != tile.shape or not np.isfinite(values).all():
        raise ValueError("activation must return a finite value for each value that it is given.")
    tile[...] = values
