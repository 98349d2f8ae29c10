"""How far a plane may be from its optimum: what every solver stops on."""

from __future__ import annotations

import numpy as np

from .objective import Plane

N_PROJECTIONS = 6
# A plane is judged by its own size once that is below a tenth of its objective.
_SIZE_FACTOR = 10
_ROUNDING, _TINY = np.finfo(float).eps, np.finfo(float).tiny


def relative_gap(gap: float, objective: float, size: float) -> float:
    """A bound on f − f* as a share of f*, or of the plane's `size` if that is far smaller.

    The size is a sum of squares of the plane's margins and coefficients, in the units of f. With a
    tiny C2, tiny weights or a huge ridge, f* is nearly f(0): next to f*, zeros would look solved.
    """
    # A lower bound on f* where there is a useful one. An exact fit has f* = 0, but for rounding.
    of_optimum = gap / max(objective - gap, 0.5 * objective, _ROUNDING * size, _TINY)
    scale = max(_SIZE_FACTOR * size, _ROUNDING * objective if size else 0, gap, _TINY)
    return float(max(of_optimum, gap / scale))


class Certificate:
    """Bounds a plane's gap: f(β) − f* ≤ ½ gᵀA⁻¹g for the gradient g, as f curves at least like A.

    A float32 Gram errs about as far upwards as downwards. So A is factored with half its ridge: if
    that succeeds the errors are below C1/2 and the bound holds; if not, float32 is not enough.
    """

    def __init__(self, plane: Plane, float32: bool = False) -> None:
        assert plane.own_gram is not None
        own = plane.gram_share * plane.own_gram
        self.factor = plane.penalty.factor(own, 0.5 if float32 else 1.0)

    def gap(self, gradient: np.ndarray) -> float:
        return 0.5 * float(np.square(self.factor.whiten(gradient)).sum())

    def projections(self) -> np.ndarray:
        """Random vectors v for which the mean of (h·v)² is the leverage hᵀA⁻¹h."""
        noise = np.random.default_rng(0).standard_normal((N_PROJECTIONS, self.factor.size))
        return self.factor.unwhiten(noise)
