"""Sum w·hhᵀ over rows at the speed of float32, and with nearly the precision of float64."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from .._jit import compiled
from . import packed

_STAGE_ROWS = 768
_FLOAT32_ROWS = 4096


@dataclass(frozen=True)
class Gram:
    """Σw(h − μ)(h − μ)ᵀ, Σw(h − μ) and Σw.

    Rows of H lie close to their mean, so products of raw rows would spend most of their digits on
    it. They are centred on some μ first, and `matrix` puts μ back in float64.
    """

    products: np.ndarray
    sums: np.ndarray
    weight: float

    def __add__(self, other: Gram) -> Gram:
        products = np.add(self.products, other.products, dtype=float)
        return Gram(products, self.sums + other.sums, self.weight + other.weight)

    def __sizeof__(self) -> int:
        return self.products.nbytes

    def matrix(self, center: np.ndarray) -> np.ndarray:
        """Σw·hhᵀ, packed."""
        matrix, cross = self.products.astype(float), self.sums + 0.5 * self.weight * center
        if center.any() and cross.any():
            # aμᵀ + μaᵀ as a difference of two squares, balanced so that no digits are lost.
            balance = np.sqrt(np.linalg.norm(cross) / np.linalg.norm(center))
            packed.add_products(matrix, (cross / balance + balance * center)[None], 0.5)
            packed.add_products(matrix, (cross / balance - balance * center)[None], -0.5)
        return matrix


@compiled()
def _stage(
    tile: np.ndarray, rows: np.ndarray, roots: np.ndarray, center: np.ndarray, out: np.ndarray
) -> None:
    for i in range(len(rows)):
        row, root, staged = tile[rows[i]], roots[i], out[i]
        for j in range(len(center)):
            staged[j] = root * (row[j] - center[j])


class GramSum:
    """Collects scattered rows until they are worth a `syrk`, in the dtype of `center`."""

    def __init__(self, center: np.ndarray) -> None:
        self._center = center
        self._recent, self._recent_rows = packed.zeros(len(center), center.dtype), 0
        self._earlier: np.ndarray | None = None
        self._sums, self._weight = np.zeros(len(center)), 0.0
        self._stages: dict[int, tuple[np.ndarray, np.ndarray]] = {}
        self._staged = {1: 0, -1: 0}

    def add(self, tile: np.ndarray, rows: np.ndarray, weight: np.ndarray, sign: int = 1) -> None:
        """Add, or with a negative `sign` remove, `rows` of a tile; `weight` is the whole tile's."""
        if len(rows) and sign not in self._stages:
            stage = np.empty((_STAGE_ROWS, len(self._center)), self._center.dtype)
            self._stages[sign] = stage, np.empty(_STAGE_ROWS, stage.dtype)
        while len(rows):
            (stage, roots), start = self._stages[sign], self._staged[sign]
            now, rows = rows[: _STAGE_ROWS - start], rows[_STAGE_ROWS - start :]
            self._staged[sign] = stop = start + len(now)
            roots[start:stop] = np.sqrt(weight[now])
            _stage(tile, now, roots[start:stop], self._center, stage[start:stop])
            if stop == _STAGE_ROWS:
                self._multiply(sign)

    def finish(self) -> Gram:
        for sign in self._stages:
            self._multiply(sign)
        if self._earlier is not None:
            self._earlier += self._recent
        products = self._recent if self._earlier is None else self._earlier
        return Gram(products, self._sums, self._weight)

    def _multiply(self, sign: int) -> None:
        count, self._staged[sign] = self._staged[sign], 0
        if self._recent_rows >= _FLOAT32_ROWS and self._recent.dtype == np.float32:
            if self._earlier is None:
                self._earlier = self._recent.astype(float)
            else:
                self._earlier += self._recent
            self._recent[:], self._recent_rows = 0, 0
        stage, roots = (array[:count] for array in self._stages[sign])
        packed.add_products(self._recent, stage, sign)
        self._recent_rows += count
        self._sums += sign * (roots @ stage)
        self._weight += sign * float(np.square(roots, dtype=float).sum())
