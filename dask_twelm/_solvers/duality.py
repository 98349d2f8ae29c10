"""Bound the gap of a plane whose terms all turn linear past a threshold δ, as Huber's do.

Then only the penalty P is sure to curve f. But take a multiplier a for each term, anywhere in its
quadratic range, and let k be its slack u clipped to that range. If v = Σ cost·sign·a·h is zero at
the intercept, then

    f(β) − f* ≤ Σ cost·((k − a)(u − k) + ½(k − a)²) + ½ ‖Pβ + v‖² in the norm of P⁻¹

With a = k this is ½gᵀP⁻¹g, which a small ridge makes useless. So the multipliers of the squares
that are quadratic move with the step −A⁻¹g, which leaves next to nothing of Pβ + v. Those of all
squares then shift together to zero v at the intercept. If that takes any past ±δ, all are scaled
back. The bound is summed from the rows, so it holds however wrong the step is.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from .._core.block import Block
from .._layers.products import products
from .._threads import map_threads
from . import packed
from .certificate import Certificate
from .hidden_rows import HiddenRows, Tiles
from .objective import Losses, Plane, coefs

Sums = tuple[np.ndarray, np.ndarray, np.ndarray]
"""For the three parts of a (k, the step's change, and a unit shift) and each plane: the part's v;
its weighted products with the parts and with u − k; and how far a and the shift reach, in δ."""


def duality_gaps(hidden: HiddenRows, planes: Sequence[Plane], gradients: np.ndarray) -> list[float]:
    """One pass that bounds each plane's f(β) − f*, given f's gradient and the Grams at β."""
    indices = range(len(planes))
    steps = map_threads(lambda k: -Certificate(planes[k]).factor.solve(gradients[k]), indices)
    arguments = hidden.tiles, Losses.of(planes), coefs(planes), np.array(steps)
    sums = hidden.rows_now().reduce("duality-gap", _sum_parts, *arguments, combine=_combine)
    return map_threads(lambda k: _gap(planes[k], *(part[:, k] for part in sums)), indices)


def _gap(plane: Plane, v: np.ndarray, moments: np.ndarray, reach: np.ndarray) -> float:
    penalty = plane.penalty
    shift = -v[:2, -1].sum() / v[2, -1] if penalty.has_intercept else 0.0
    shares = np.array([1, 1, shift]) / max(reach[0] + abs(shift) * reach[1], 1)
    change = shares - [1, 0, 0]
    of_terms = change @ (0.5 * moments[:, :3] @ change - moments[:, 3])
    residual = penalty.times(plane.coef) + shares @ v
    whitened = penalty.factor(packed.zeros(len(residual))).whiten(residual)
    return max(of_terms + 0.5 * whitened @ whitened, 0.0)


def _sum_parts(
    block: Block, tiles: Tiles, losses: Losses, coef: np.ndarray, step: np.ndarray
) -> Sums:
    n = len(coef)
    v, moments, reach = np.zeros((3, *coef.shape)), np.zeros((3, n, 4)), np.zeros((2, n))
    both = np.vstack([coef, step], dtype=tiles.center.dtype)
    for span, tile in tiles(block):
        terms = losses.terms(block, span)
        margins, speed = np.split(products(both, tile).astype(float), 2)
        slack, squares = terms.slack(margins), terms.sign * ~terms.hinged
        clipped, moved = terms.clip(slack), squares * terms.is_quadratic(slack) * speed
        parts = np.array([clipped, moved, squares, slack - clipped])
        weighted = terms.cost * parts[:3]
        factors = (terms.sign * weighted).sum(axis=1).astype(tile.dtype)
        v += (factors.reshape(3 * n, -1) @ tile).reshape(v.shape)
        moments += np.einsum("atij,btij->aib", weighted, parts)
        extents = np.abs([clipped + moved, squares]) * (terms.cost > 0) / terms.upper
        reach = np.maximum(reach, extents.max(axis=(1, 3)))
    return v, moments, reach


def _combine(a: Sums, b: Sums) -> Sums:
    return a[0] + b[0], a[1] + b[1], np.maximum(a[2], b[2])
