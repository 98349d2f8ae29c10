"""When a solver stops, and what it leaves on record."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from .._progress import Progress
from .objective import Plane

# Fewer iterations say little of the rate, and a fit that ends so soon needs no forecast.
_FORECAST_AFTER = 10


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
