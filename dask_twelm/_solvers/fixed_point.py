"""The paper's iteration α ← Q⁻¹(1 + (Qα − 1 − ηα)₊), over blocks that stay on the workers.

Q = I/C2 + BA⁻¹Bᵀ is never formed. With z = Qα − 1, S = A + C2·BᵀB and η = 1.9/C2, it is

    β = −C2·S⁻¹Bᵀ(1 + z)        α = C2·(1 + z + Bβ)        z ← (z − ηα)₊

A block keeps z, from which α follows. One pass updates every block for all planes at once.
This file has the plain iteration; `shrinking` runs it on a working set.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from .._core.block import Block
from .._threads import map_threads
from .certificate import Certificate, relative_gap
from .curvature import Curvature
from .hidden_rows import HiddenRows, StatefulPasses, Tiles
from .kernels import add_loss
from .monitor import Monitor, PrecisionLost
from .objective import Losses, Plane, coefs
from .shrinking import next_z, shrinking_fixed_point

MAX_ITER = 5_000
STATE_BYTES = 32  # at most, for each row and plane
# With η = 1/C2 the new z depends on β alone. Such a step now and then cuts the chain of tasks that
# the scheduler must remember, and that a lost worker's blocks must go through again.
_CHAIN_LENGTH = 100
_FLOAT32_PATIENCE = 3 * _CHAIN_LENGTH


def fixed_point(
    hidden: HiddenRows, planes: Sequence[Plane], monitor: Monitor, accelerate: bool
) -> None:
    """Improve the planes in place until each one's certified relative gap is within `tol`.

    The rows must have no offsets.
    """
    if planes[0].loss.is_robust or planes[0].loss.has_intercept:
        raise ValueError('The fixed-point solver takes only squared hinges. Use solver="newton".')
    (shrinking_fixed_point if accelerate else _plain)(hidden, planes, monitor)


def _plain(hidden: HiddenRows, planes: Sequence[Plane], monitor: Monitor) -> None:
    """Planes of zeros start from z = 0, the paper's α = Q⁻¹1."""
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
    best_gap, since_best = np.inf, 0
    while True:
        totals, gradient, excess = blocks.run("fixed-point", _update, coef, restart)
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
        coef = coef - solve(excess + penalty)
        if restart := len(monitor.history) % _CHAIN_LENGTH == 0:
            blocks = StatefulPasses(hidden, losses)


def _update(
    block: Block, z: np.ndarray | None, tiles: Tiles, losses: Losses, coef: np.ndarray, reset: bool
) -> tuple[np.ndarray, tuple[np.ndarray, ...]]:
    """The block's new z; and its loss, gradient and Sβ + C2·Bᵀ(1 + z). `reset` takes η = 1/C2."""
    totals, gradient, excess = np.zeros((2, len(coef))), *np.zeros((2, *coef.shape))
    z = np.zeros((len(coef), len(block))) if z is None else z
    new, planes = np.empty_like(z), coef.astype(tiles.center.dtype)
    for span, tile in tiles(block):
        terms = losses.terms(block, span)
        (slack,) = add_loss(totals, gradient, terms, planes @ tile.T, tile)
        moved = np.maximum(-slack, 0) if reset else next_z(z[:, span], slack)
        new[:, span] = terms.hinged[0] * moved
        excess += (terms.sign * terms.cost * (new[:, span] + slack))[0].astype(tile.dtype) @ tile
    return new, (totals, gradient, excess)
