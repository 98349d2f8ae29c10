"""What the two solvers of twin planes with the plain hinge share.

    f(β) = ½ βᵀAβ + Σ_other c·(1 + h·β)₊        A = OᵀO + C1·I + C3·M        c = C2·w

Any multipliers 0 ≤ α ≤ c bound f* from below. With u = 1 + Bβ, the distance to that bound is

    Σ (c·u₊ − α·u) + ½ gᵀA⁻¹g        g = Aβ + Bᵀα
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from .._data.block import Block
from . import packed
from .hidden_rows import HiddenRows
from .kernels import assemble_grams, first_pass
from .objective import Losses, Plane


def in_float64(hidden: HiddenRows) -> HiddenRows:
    """The same H with products in float64, which a tiny ridge needs."""
    return replace(hidden, tiles=replace(hidden.tiles, center=hidden.center))


def give_own_grams(hidden: HiddenRows, planes: Sequence[Plane]) -> None:
    """Set the planes to zero, and find each one's OᵀO in one pass."""
    zeros = np.zeros((len(planes), hidden.width))
    _, _, pieces, _ = hidden.reduce("grams", first_pass, Losses.of(planes), zeros)
    for plane, zero in zip(planes, zeros, strict=True):
        plane.coef = zero
    assemble_grams(planes, pieces, hidden.center)
    for plane in planes:
        plane.active_gram = None


def quadratic(plane: Plane) -> np.ndarray:
    """A, packed."""
    assert plane.own_gram is not None
    return plane.penalty.added_to(plane.own_gram.copy())


def quadratic_factor(plane: Plane) -> packed.Cholesky:
    return packed.Cholesky(quadratic(plane))


def costs(losses: Losses, block: Block) -> np.ndarray:
    """c, of shape (planes, rows), and zero for a plane's own rows."""
    terms = losses.terms(block)
    return terms.hinged * terms.cost


def relative(gap: float, objective: float) -> float:
    """The gap over the lower bound on f*, where that is a useful one."""
    return gap / max(objective - gap, 0.5 * objective, np.finfo(float).tiny)
