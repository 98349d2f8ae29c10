"""The paper's iteration α ← Q⁻¹(1 + (Qα − 1 − ηα)₊), over blocks that stay on the workers.

Q = I/C2 + BA⁻¹Bᵀ is never formed. With z = Qα − 1, S = A + C2·BᵀB and η = 1.9/C2, it is

    β = −C2·S⁻¹Bᵀ(1 + z)        α = C2·(1 + z + Bβ)        z ← (z − ηα)₊

A block keeps z, from which α follows. One pass updates every block for all planes at once.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .._data.block import Block
from .._threads import map_threads
from .certificate import Certificate, relative_gap
from .curvature import Curvature
from .hidden_rows import HiddenRows, StatefulPasses, Tiles
from .kernels import add_loss
from .monitor import Monitor, PrecisionLost
from .objective import Losses, Plane, coefs

MAX_ITER = 5_000
STATE_BYTES = 128  # at most, for each row and plane
_STEP = 1.9
_MEMORY = 8
# With η = 1/C2 the new z depends on β alone. Such a step now and then cuts the chain of tasks that
# the scheduler must remember, and that a lost worker's blocks must go through again.
_CHAIN_LENGTH = 100
_FLOAT32_PATIENCE = 3 * _CHAIN_LENGTH

Past = tuple[tuple[np.ndarray, np.ndarray], ...]
"""A block's last few new values of z, each with its difference from the z that it came from."""


@dataclass(frozen=True)
class _Step:
    """z is `mixing` times the past values; without any it is 0, or with `restart` set from β."""

    coef: np.ndarray
    mixing: np.ndarray
    restart: bool
    memory: int


def fixed_point(
    hidden: HiddenRows, planes: Sequence[Plane], monitor: Monitor, accelerate: bool
) -> None:
    """Improve the planes in place until each one's certified relative gap is within `tol`.

    Planes of zeros start from z = 0, the paper's α = Q⁻¹1. The rows must have no offsets.
    """
    if planes[0].loss.is_robust or planes[0].loss.has_intercept:
        raise ValueError('The fixed-point solver takes only squared hinges. Use solver="newton".')
    losses, start = Losses.of(planes), coefs(planes)
    for plane in planes:
        plane.active_gram = None
    # At zero every hinge counts, so the Hessian is S and the gradient is C2·Bᵀ1.
    _, at_zero, _, _ = Curvature().evaluate(hidden, planes, np.zeros_like(start))
    factors = map_threads(Plane.hessian, planes)
    certificates = map_threads(lambda plane: Certificate(plane, hidden.is_float32), planes)
    for plane in planes:
        plane.own_gram = plane.active_gram = None

    def solve(vectors: np.ndarray) -> np.ndarray:
        return np.array([factor.solve(v) for factor, v in zip(factors, vectors, strict=True)])

    restart = bool(start.any())
    coef, blocks = start if restart else -solve(at_zero), StatefulPasses(hidden, losses)
    mixer = _Anderson(len(planes), _MEMORY if accelerate else 1)
    best_gap, since_best = np.inf, 0
    while True:
        step = _Step(coef, mixer.mixing, restart, mixer.memory)
        totals, gradient, excess, products = blocks.run("fixed-point", _update, step)
        penalty = np.array([p.penalty.times(c) for p, c in zip(planes, coef, strict=True)])
        for k, plane in enumerate(planes):
            if plane.gap > monitor.tol:
                objective, size = (totals[:, k] + 0.5 * coef[k] @ penalty[k]).tolist()
                bound = certificates[k].gap(gradient[k] + penalty[k])
                plane.coef, plane.objective = coef[k], objective
                plane.gap = relative_gap(bound, objective, size)
        monitor.record(planes)
        gap = monitor.history[-1]["gap"]
        if gap <= monitor.tol or monitor.exhausted:
            return
        best_gap, since_best = (gap, 0) if gap < best_gap else (best_gap, since_best + 1)
        if not np.isfinite(gap) or (hidden.is_float32 and since_best > _FLOAT32_PATIENCE):
            raise PrecisionLost
        # The new β as a correction to the old, so that rounding in S cannot move the optimum.
        coef = mixer.mix(coef - solve(excess + penalty), products, usable=not restart)
        if restart := len(monitor.history) % _CHAIN_LENGTH == 0:
            blocks, mixer = StatefulPasses(hidden, losses), _Anderson(len(planes), mixer.memory)


def _update(
    block: Block, past: Past | None, tiles: Tiles, losses: Losses, step: _Step
) -> tuple[Past, tuple]:
    """The block's new past; and its loss, gradient, Sβ + C2·Bᵀ(1 + z) and residual products."""
    n_planes, past = len(step.coef), past or ()
    totals, gradient, excess = np.zeros((2, n_planes)), *np.zeros((2, *step.coef.shape))
    z = np.zeros((n_planes, len(block)))
    for share, (earlier, _) in zip(step.mixing.T, past, strict=True):
        z += share[:, None] * earlier
    new, planes = np.empty_like(z), step.coef.astype(tiles.center.dtype)
    for span, tile in tiles(block):
        terms = losses.terms(block, span)
        (slack,) = add_loss(totals, gradient, terms, planes @ tile.T, tile)
        moved = -slack if step.restart else z[:, span] - _STEP * (z[:, span] + slack)
        new[:, span] = terms.hinged[0] * np.maximum(moved, 0)
        excess += (terms.sign * terms.cost * (new[:, span] + slack))[0].astype(tile.dtype) @ tile
    past = (*past, (new, (new - z) * np.sqrt(block.weight)))[-step.memory :]
    products = np.array([np.einsum("ij,ij->i", past[-1][1], residual) for _, residual in past]).T
    return past, (totals, gradient, excess, products)


class _Anderson:
    """Mixes the last few iterates, plane by plane, so that their residuals cancel best.

    β is affine in z, so the driver mixes the βs and the blocks mix their z by the same shares. The
    safeguard: a mixture that made the residual grow is dropped for the plain step before it.
    """

    def __init__(self, n_planes: int, memory: int) -> None:
        self.memory = memory
        self.mixing = np.zeros((n_planes, 0))
        self._coefs: list[np.ndarray] = []
        self._products = np.zeros((n_planes, 0, 0))
        self._usable = np.zeros((n_planes, 0), bool)
        self._mixed = np.zeros(n_planes, bool)

    def mix(self, coef: np.ndarray, products: np.ndarray, usable: bool) -> np.ndarray:
        """The next β, from the plain step's `coef` and its residual's products with the past."""
        n_planes, size = products.shape
        dropped = len(self._coefs) + 1 - size
        self._coefs = [*self._coefs[dropped:], coef]
        self._products = np.pad(self._products[:, dropped:, dropped:], ((0, 0), (0, 1), (0, 1)))
        self._products[:, -1, :] = self._products[:, :, -1] = products
        self._usable = np.c_[self._usable[:, dropped:], np.full(n_planes, usable)]
        self.mixing = np.array([self._shares(k) for k in range(n_planes)])
        return np.einsum("ki,ikj->kj", self.mixing, self._coefs)

    def _shares(self, k: int) -> np.ndarray:
        products, usable = self._products[k], self._usable[k]
        shares = np.zeros(len(usable))
        if self._mixed[k] and products[-1, -1] > products[-2, -2]:
            self._mixed[k], shares[-2], usable[:] = False, 1, False
            return shares
        self._mixed[k] = usable.sum() > 1 and products[-1, -1] > 0
        if not self._mixed[k]:
            shares[-1] = 1
            return shares
        system = products[np.ix_(usable, usable)]
        system = system + np.diag(1e-10 * system.diagonal() + 1e-14 * system.max())
        weights = np.linalg.solve(system, np.ones(len(system)))
        shares[usable] = weights / weights.sum()
        return shares
