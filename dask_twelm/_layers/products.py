"""Products that BLAS is slow at: a tile of H by a few vectors, and rows that are mostly alike."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from .._jit import compiled

# BLAS repacks the tile for a matrix product, which so few vectors do not repay.
_FEW_FLOAT32, _FEW_FLOAT64 = 16, 2
# In products of a row with one vector by BLAS: what a row costs to add alone, and to repack.
_ADDING, _REPACKING = 3, 12

# The sums of this many units stay in registers, and their weights in the nearest cache.
_STRIP = 64
_BAND_ROWS = 48
# For each entry BLAS is twice as fast, and four times once a strip outgrows that cache.
_MOST_UNUSUAL = 0.25
# Rows far from a larger usual value would lose digits to it.
_LARGEST_USUAL = 4.0


def products(vectors: np.ndarray, tile: np.ndarray) -> np.ndarray:
    """vectors·tileᵀ, for arrays of one dtype."""
    if vectors.shape[1] != tile.shape[1]:
        raise ValueError(
            f"A plane has {vectors.shape[1]} coefficients but the layer has {tile.shape[1]} units. "
            "Restore coef_ and hidden_layer_, or fit again."
        )
    if tile.dtype == np.float32 and len(vectors) <= _FEW_FLOAT32:
        out = np.empty((len(vectors), len(tile)), np.float32)
        _in_blocks(read_only(vectors), read_only(tile), out)
        return out
    if len(vectors) <= _FEW_FLOAT64:
        return np.array([tile @ vector for vector in vectors])
    return np.ascontiguousarray((tile @ vectors.T).T)


def add_weighted_rows(sums: np.ndarray, factors: np.ndarray, tile: np.ndarray) -> None:
    """sums += factors·tile. Rows clear of a plane's hinge have a factor of 0, and are skipped."""
    factors = factors.astype(tile.dtype, copy=False)
    few = _ADDING * np.count_nonzero(factors) < len(tile) * (len(factors) + _REPACKING)
    if few and tile.dtype == np.float32:
        total, rows = np.zeros(sums.shape, np.float32), np.empty(len(tile) + 1, np.intp)
        _add_nonzero(read_only(factors), read_only(tile), rows, total)
        sums += total
    else:
        sums += factors @ tile


def read_only(array: np.ndarray) -> np.ndarray:
    """One layout, so that one compiled loop serves every caller."""
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view


@compiled(fastmath={"contract", "reassoc"})
def _in_blocks(vectors: np.ndarray, tile: np.ndarray, out: np.ndarray) -> None:
    """Four rows by two vectors at a time; at an edge, the last is taken again."""
    last_row, last_vector = len(tile) - 1, len(vectors) - 1
    for a in range(0, len(tile), 4):
        b, c, d = min(a + 1, last_row), min(a + 2, last_row), min(a + 3, last_row)
        for p in range(0, len(vectors), 2):
            q = min(p + 1, last_vector)
            pa = pb = pc = pd = qa = qb = qc = qd = np.float32(0)
            for j in range(tile.shape[1]):
                u, v = vectors[p, j], vectors[q, j]
                pa, qa = pa + u * tile[a, j], qa + v * tile[a, j]
                pb, qb = pb + u * tile[b, j], qb + v * tile[b, j]
                pc, qc = pc + u * tile[c, j], qc + v * tile[c, j]
                pd, qd = pd + u * tile[d, j], qd + v * tile[d, j]
            out[p, a], out[p, b], out[p, c], out[p, d] = pa, pb, pc, pd
            out[q, a], out[q, b], out[q, c], out[q, d] = qa, qb, qc, qd


@compiled(fastmath={"contract"})
def _add_nonzero(factors: np.ndarray, tile: np.ndarray, rows: np.ndarray, out: np.ndarray) -> None:
    """Four rows at a time, and then the rest; `rows` is scratch space."""
    for p in range(len(factors)):
        count = 0
        for i in range(len(tile)):
            rows[count] = i
            count += factors[p, i] != 0
        for i in range(0, count - 3, 4):
            a, b, c, d = rows[i], rows[i + 1], rows[i + 2], rows[i + 3]
            u, v, w, x = factors[p, a], factors[p, b], factors[p, c], factors[p, d]
            for j in range(tile.shape[1]):
                out[p, j] += u * tile[a, j] + v * tile[b, j] + w * tile[c, j] + x * tile[d, j]
        for i in range(count - count % 4, count):
            a, u = rows[i], factors[p, rows[i]]
            for j in range(tile.shape[1]):
                out[p, j] += u * tile[a, j]


@dataclass(frozen=True)
class SparseProduct:
    """rows·weights for rows whose entries mostly rest at their column's usual value.

    Indicator columns and blank pixels are like that, also after scaling has moved their zeros. The
    usual row is multiplied once, and each row then adds only the entries in which it differs.
    `strips` has the shape (strips, columns + 1, `_STRIP`); the last column is usual·weights.
    """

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
        if (some_rows != usual).mean() > _MOST_UNUSUAL:
            return None
        whole = np.vstack([weights, usual @ weights])
        # The last strip overlaps the one before, so that all are full.
        starts = np.arange(0, width, _STRIP).clip(max=width - _STRIP)
        strips = _on_cache_lines(len(starts) * len(whole) * _STRIP).reshape(len(starts), -1, _STRIP)
        return cls(usual, np.stack([whole[:, at : at + _STRIP] for at in starts], out=strips))

    def __call__(self, rows: np.ndarray, out: np.ndarray) -> None:
        """Both are C-ordered and in float32."""
        size = _BAND_ROWS * (rows.shape[1] + 1)
        band = (
            np.empty(size, np.intp),
            np.empty(size, np.float32),
            np.zeros(_BAND_ROWS + 1, np.intp),
        )
        _multiply(rows, self.usual, self.strips, *band, out)


def _on_cache_lines(size: int) -> np.ndarray:
    """An empty float32 array that starts where a cache line does."""
    room = np.empty(size + 16, np.float32)
    return room[-room.ctypes.data % 64 // 4 :][:size]


@compiled()
def _multiply(
    rows: np.ndarray,
    usual: np.ndarray,
    strips: np.ndarray,
    columns: np.ndarray,
    factors: np.ndarray,
    ends: np.ndarray,
    out: np.ndarray,
) -> None:
    """A band of rows at a time, whose unusual entries are first listed in the scratch arrays."""
    n_columns, width = rows.shape[1], out.shape[1]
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
