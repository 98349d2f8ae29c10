"""The plain hinge by successive over-relaxation on its dual, for rows that are in memory.

    minimise ½ αᵀQα − Σα        0 ≤ α ≤ c        Q = BA⁻¹Bᵀ = UUᵀ

With A = FFᵀ and U = BF⁻ᵀ, the sweeps keep v = −Uᵀα up to date, so a row's update costs O(L) and Q
is never formed. Then β = F⁻ᵀv.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from itertools import count

import numpy as np

from .._core.block import Block
from .._jit import compiled
from .._threads import map_threads
from .certificate import Certificate, relative_gap
from .hidden_rows import HiddenRows, Tiles
from .hinge import costs, start_at_zero
from .monitor import Monitor
from .objective import Losses, Plane

MAX_ITER = 20_000
_RELAXATION = 1.2
# The updates of an iteration, as a multiple of the rows.
_SWEEPS = 10


def sor(
    hidden: HiddenRows, planes: Sequence[Plane], monitor: Monitor, patience: int | None = None
) -> None:
    """Solve from zero until each plane's relative duality gap is within `tol`.

    With `patience`, give up after that many iterations.
    """
    hidden = start_at_zero(hidden, planes)
    rows = Block.join(
        hidden.rows.reduce("hidden", _hidden_block, hidden.tiles, combine=operator.add)
    )
    cost = costs(Losses.of(planes), rows)
    duals = map_threads(lambda k: _Dual(planes[k], rows.X, cost[k]), range(len(planes)))
    for iteration in count(1):
        map_threads(_Dual.relax, duals)
        monitor.record(planes)
        duals = [dual for dual in duals if dual.plane.gap > monitor.tol]
        if not duals or monitor.exhausted or iteration == patience:
            return


def _hidden_block(block: Block, tiles: Tiles) -> list[Block]:
    H = np.empty((len(block), len(tiles.center)))
    for span, tile in tiles(block):
        H[span] = tile
    return [Block(H, block.index, block.y, block.weight)]


class _Dual:
    """One plane's multipliers."""

    def __init__(self, plane: Plane, H: np.ndarray, cost: np.ndarray) -> None:
        self.plane, self._factor = plane, Certificate(plane).factor
        self._U, self._cost = self._factor.whiten(H[cost > 0]), cost[cost > 0]
        self._diagonal = np.einsum("ij,ij->i", self._U, self._U).clip(np.finfo(float).eps ** 4)
        self._alpha, self._v = np.zeros(len(self._U)), np.zeros(H.shape[1])
        self._slack, self._random = np.ones(len(self._U)), np.random.default_rng(0)

    def relax(self) -> None:
        """Sweep over the rows that are not at rest on a bound, then measure the gap on all."""
        alpha, cost, slack = self._alpha, self._cost, self._slack
        rows = np.flatnonzero(np.where(slack > 0, alpha < cost, alpha > 0))
        n_sweeps = _SWEEPS * len(alpha) // max(len(rows), 1)
        # A fixed order of rows can converge many times more slowly.
        order = self._random.permuted(np.tile(rows, (n_sweeps, 1)), axis=1).ravel()
        _sweep(self._U, self._diagonal, cost, order, alpha, self._v)
        self._v = v = -alpha @ self._U
        self._slack = slack = 1 + self._U @ v
        objective = float(0.5 * v @ v + cost @ np.maximum(slack, 0))
        if objective <= self.plane.objective:
            self.plane.coef, self.plane.objective = self._factor.unwhiten(v), objective
        # Summed row by row, as the difference of two objectives would round a tiny gap away.
        gap = np.maximum((cost - alpha) * slack, -alpha * slack).sum()
        gap = max(gap - (objective - self.plane.objective), 0.0)
        self.plane.gap = relative_gap(gap, self.plane.objective, 0.5 * v @ v)


@compiled(fastmath=True)
def _sweep(
    U: np.ndarray,
    diagonal: np.ndarray,
    cost: np.ndarray,
    order: np.ndarray,
    alpha: np.ndarray,
    v: np.ndarray,
) -> None:
    for i in order:
        row, slack = U[i], 1.0
        for j in range(len(v)):
            slack += row[j] * v[j]
        moved = min(max(alpha[i] + _RELAXATION * slack / diagonal[i], 0.0), cost[i])
        change, alpha[i] = moved - alpha[i], moved
        if change != 0:
            for j in range(len(v)):
                v[j] -= change * row[j]
