"""Solve for the planes of any number of classes in a bounded amount of memory.

Newton's method keeps L × L matrices for each plane. Where those would be too many, the planes go
by L-BFGS, which keeps none. Any that it has not certified by the time that it has cost as much as
Newton's method would are finished by that method, a batch at a time.
"""

from __future__ import annotations

from collections.abc import Sequence

from .._core.block import spans
from .curvature import Curvature
from .hidden_rows import HiddenRows
from .monitor import Monitor
from .newton import newton
from .objective import Plane, coefs
from .quasi_newton import quasi_newton

# These are fixed, so that the model does not depend on the machine.
_MOST_BYTES = 2**29
_FEW_PLANES, _SMALLEST_BATCH, _LARGEST_BATCH = 32, 8, 16
_QUASI_NEWTON_STEPS = 120


def planes_at_once(n_planes: int, width: int) -> int:
    """How many of the planes have matrices of their own at any one time."""
    # A plane's matrices, rows staged for them, and its terms for a tile, with two threads.
    affordable = _MOST_BYTES // (36 * width**2 + 11_000 * width + 600_000)
    few = n_planes <= max(affordable, _FEW_PLANES)
    return n_planes if few else min(max(affordable, _SMALLEST_BATCH), _LARGEST_BATCH)


def solve_classes(hidden: HiddenRows, planes: Sequence[Plane], monitor: Monitor) -> None:
    """Like `newton`; but of many planes, only the first and a few others are left with Grams."""
    size = planes_at_once(len(planes), hidden.width)
    if size == len(planes) or planes[0].loss.has_intercept:
        return newton(hidden, planes, monitor)
    for plane in planes:
        plane.forget_grams()
    quasi_newton(hidden, planes, monitor, _QUASI_NEWTON_STEPS)
    left = [plane for plane in planes if plane.gap > monitor.tol]
    if left and not monitor.exhausted:
        for span in spans(len(left), size):
            _finish(hidden, left[span], monitor)
            monitor.on_iteration(planes)
            if monitor.progress:
                monitor.progress.say(f"Newton's method has finished {span.stop}/{len(left)} planes")
        monitor.record(planes)
    # Held-out margins learn from these how far the rough Hessians are from the true ones.
    examples = planes[:: -(-len(planes) // size)]
    Curvature().evaluate(hidden, examples, coefs(examples))
    return None


def _finish(hidden: HiddenRows, batch: Sequence[Plane], monitor: Monitor) -> None:
    for plane in batch:
        plane.forget_grams()
    newton(hidden, batch, Monitor(monitor.tol, monitor.max_iter - len(monitor.history)))
    for plane in batch:
        plane.own_gram = plane.active_gram = plane.gram_coef = plane.projections = None
