"""rows·weights for rows whose entries mostly rest at their column's usual value.

Indicator columns and blank pixels are like that, also after scaling has moved their zeros. The
usual row is multiplied once, and each row then adds only the entries in which it differs.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from .._jit import compiled

# The sums of this many units stay in registers, and their weights in the nearest cache.
_STRIP = 64
_BAND_ROWS = 48
# For each entry BLAS is twice as fast, and four times once a strip outgrows that cache.
_MOST_UNUSUAL, _MOST_CACHED_COLUMNS = 0.3, 128
# Rows far from a larger usual value would lose digits to it.
_LARGEST_USUAL = 4.0


@dataclass(frozen=True)
class SparseProduct:
    """`strips` has the shape (strips, columns + 1, `_STRIP`); the last column is usual·weights."""

    usual: np.ndarray
    strips: np.ndarray

    @classmethod
    def if_worthwhile(cls, some_rows: np.ndarray, weights: np.ndarray) -> SparseProduct | None:
        """Judged by a few typical rows. The product is right for any rows, if slower."""
        width, middle = weights.shape[1], len(some_rows) // 2
        if weights.dtype != np.float32 or width < _STRIP:
            return None
        median = np.partition(some_rows, middle, axis=0)[middle]
        is_usual = ((some_rows == median).sum(axis=0) > middle) & (abs(median) <= _LARGEST_USUAL)
        usual = np.where(is_usual, median, 0)
        slowness = 1 if len(weights) <= _MOST_CACHED_COLUMNS else 2
        if slowness * (some_rows != usual).mean() > _MOST_UNUSUAL:
            return None
        whole = np.vstack([weights, usual @ weights])
        # The last strip overlaps the one before, so that all are full.
        starts = np.arange(0, width, _STRIP).clip(max=width - _STRIP)
        strips = _on_cache_lines(len(starts) * len(whole) * _STRIP).reshape(len(starts), -1, _STRIP)
        return cls(usual, np.stack([whole[:, at : at + _STRIP] for at in starts], out=strips))

    def __call__(self, rows: np.ndarray, out: np.ndarray) -> None:
        """Both are C-ordered and in float32."""
        _multiply(rows, self.usual, self.strips, out)


def _on_cache_lines(size: int) -> np.ndarray:
    """An empty float32 array that starts where a cache line does."""
    room = np.empty(size + 16, np.float32)
    return room[-room.ctypes.data % 64 // 4 :][:size]


@compiled()
def _multiply(rows: np.ndarray, usual: np.ndarray, strips: np.ndarray, out: np.ndarray) -> None:
    n_columns, width = rows.shape[1], out.shape[1]
    columns = np.empty(_BAND_ROWS * (n_columns + 1), np.intp)
    factors, ends = np.empty(len(columns), np.float32), np.zeros(_BAND_ROWS + 1, np.intp)
    for first in range(0, len(rows), _BAND_ROWS):
        band, count = min(_BAND_ROWS, len(rows) - first), 0
        for i in range(band):
            for j in range(n_columns):
                # Always written and only sometimes kept, as a branch would be mispredicted.
                columns[count], factors[count] = j, rows[first + i, j] - usual[j]
                count += factors[count] != 0
            columns[count], factors[count] = n_columns, 1
            ends[i + 1] = count = count + 1
        for s in range(len(strips)):
            strip, at = strips[s], first * width + min(s * _STRIP, width - _STRIP)
            for i in range(band):
                _sum_strip(strip, columns, factors, ends[i], ends[i + 1], out, at + i * width)


def _build_sum_strip(
    _context: Any, strip: Any, columns: Any, factors: Any, start: Any, stop: Any, out: Any, at: Any
) -> Any:
    """out.flat[at : at + _STRIP] = Σ factors[k]·strip[columns[k]], for k from start to stop.

    This is in LLVM's portable vectors because Numba would keep the sums in memory, which takes
    twice as long.
    """
    vector = ir.VectorType(ir.FloatType(), _STRIP)
    first_lane = ir.Constant(ir.VectorType(ir.IntType(32), _STRIP), None)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        def address(argument: int, index: Any, item: Any = None) -> Any:
            array = context.make_array(signature.args[argument])
            data = array(context, builder, arguments[argument]).data
            place = builder.gep(data, [index])
            return builder.bitcast(place, item.as_pointer()) if item else place

        total = cgutils.alloca_once_value(builder, vector(None))
        with cgutils.for_range(builder, arguments[4], arguments[3]) as loop:
            column, factor = (builder.load(address(array, loop.index)) for array in (1, 2))
            row = address(0, builder.mul(column, column.type(_STRIP)), vector)
            alone = builder.insert_element(vector(None), factor, ir.IntType(32)(0))
            spread = builder.shuffle_vector(alone, alone, first_lane)
            term = builder.fmul(spread, builder.load(row, align=4), flags=["contract"])
            builder.store(builder.fadd(builder.load(total), term, flags=["contract"]), total)
        builder.store(builder.load(total), address(5, arguments[6], vector), align=4)
        return context.get_dummy_value()

    return numba.void(strip, columns, factors, start, stop, out, at), generate


_sum_strip: Any = intrinsic(_build_sum_strip)
