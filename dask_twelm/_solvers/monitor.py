"""How far a plane may be from its optimum, when a solver stops, and what it leaves on record."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from .._progress import Progress
from .objective import Plane

# Fewer iterations say little of the rate, and a fit that ends so soon needs no forecast.
_FORECAST_AFTER = 10

N_PROJECTIONS = 6
# A plane is judged by its own size once that is below a tenth of its objective.
_SIZE_FACTOR = 10
_ROUNDING, _TINY = np.finfo(float).eps, np.finfo(float).tiny


class PrecisionLost(ArithmeticError):
    """Rounding keeps the solver from going on."""


@dataclass
class Monitor:
    """Counts iterations across restarts. `on_iteration` is there to write checkpoints."""

    tol: float
    max_iter: int
    progress: Progress | None = None
    on_iteration: Callable[[Sequence[Plane]], object] = lambda planes: None
    history: list[dict[str, float]] = field(default_factory=list)
    _clock: float = field(default_factory=time.perf_counter)

    @property
    def exhausted(self) -> bool:
        return len(self.history) >= self.max_iter

    def record(self, planes: Sequence[Plane]) -> None:
        """Note the planes' total objective and their largest relative gap."""
        started, self._clock = self._clock, time.perf_counter()
        objective, gap = sum(p.objective for p in planes), max(p.gap for p in planes)
        self.history.append(
            {"objective": float(objective), "gap": float(gap), "seconds": self._clock - started}
        )
        self.on_iteration(planes)
        if self.progress:
            line = f"iteration {len(self.history)}: objective {objective:.8g}, gap {gap:.1e}"
            self.progress.say(line + self._forecast())

    def _forecast(self) -> str:
        """The time left if the gap goes on falling as it did in the last half of the iterations."""
        gaps, half = [entry["gap"] for entry in self.history], len(self.history) // 2
        if len(gaps) < _FORECAST_AFTER or not self.tol < min(gaps) < math.inf or self.exhausted:
            return ""
        pace = sum(entry["seconds"] for entry in self.history[-half:]) / half
        rate, allowed = math.log(min(gaps[:-half]) / min(gaps)) / half, self.max_iter - len(gaps)
        if rate * allowed < (way := math.log(min(gaps) / max(self.tol, 1e-300))):
            return f"; at this rate max_iter comes before tol, in {allowed * pace:,.0f} s"
        return f"; at this rate {math.ceil(way / rate) * pace:,.0f} s left"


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
