"""What the two solvers of twin planes with the plain hinge share.

    f(β) = ½ βᵀAβ + Σ_other c·(1 + h·β)₊        A = OᵀO + C1·I + C3·M        c = C2·w

Any multipliers 0 ≤ α ≤ c bound f* from below. With u = 1 + Bβ, the distance to that bound is

    Σ (c·u₊ − α·u) + ½ gᵀA⁻¹g        g = Aβ + Bᵀα
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from .._core.block import Block
from .curvature import Curvature
from .hidden_rows import HiddenRows
from .objective import Losses, Plane, coefs


def start_at_zero(hidden: HiddenRows, planes: Sequence[Plane]) -> HiddenRows:
    """Find each plane's OᵀO in one pass. Gives H with the float64 products of a tiny ridge."""
    hidden = replace(hidden, tiles=replace(hidden.tiles, center=hidden.center))
    for plane in planes:
        plane.coef, plane.active_gram = np.zeros(hidden.width), None
    Curvature().evaluate(hidden, planes, coefs(planes))
    for plane in planes:
        plane.active_gram = None
    return hidden


def costs(losses: Losses, block: Block) -> np.ndarray:
    """c, of shape (planes, rows), and zero for a plane's own rows."""
    terms = losses.terms(block)
    return (terms.hinged * terms.cost)[0]
