"""When a solver stops, and what it leaves on record."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from .._progress import Progress
from .objective import Plane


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
            self.progress.say(
                f"iteration {len(self.history)}: objective {objective:.8g}, gap {gap:.1e}"
            )
