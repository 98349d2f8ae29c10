"""Multiply a tile of H by a few vectors, such as planes, and sum its rows into gradients."""

from __future__ import annotations

import numpy as np

from .._jit import compiled

# BLAS repacks the tile for a matrix product, which so few vectors do not repay.
_FEW_FLOAT32, _FEW_FLOAT64 = 16, 2
# In products of a row with one vector by BLAS: what a row costs to add alone, and to repack.
_ADDING, _REPACKING = 3, 12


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
        _add_nonzero(sums, read_only(factors), read_only(tile))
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
def _add_nonzero(sums: np.ndarray, factors: np.ndarray, tile: np.ndarray) -> None:
    """Four rows at a time; at the end, the first row is taken with a factor of 0."""
    rows, used = np.empty(len(tile) + 4, np.intp), np.empty(len(tile) + 4, np.float32)
    total = np.empty(tile.shape[1], np.float32)
    for p in range(len(factors)):
        count = 0
        for i in range(len(tile)):
            rows[count], used[count] = i, factors[p, i]
            count += factors[p, i] != 0
        if count:
            rows[count : count + 4], used[count : count + 4], total[:] = 0, 0, 0
            for i in range(0, count, 4):
                a, b, c, d = rows[i], rows[i + 1], rows[i + 2], rows[i + 3]
                u, v, w, x = used[i], used[i + 1], used[i + 2], used[i + 3]
                for j in range(len(total)):
                    total[j] += u * tile[a, j] + v * tile[b, j] + w * tile[c, j] + x * tile[d, j]
            for j in range(len(total)):
                sums[p, j] += total[j]
