"""Refuse at once a fit that would run out of memory an hour later."""

from __future__ import annotations

from typing import TYPE_CHECKING

import psutil
from distributed.system import memory_limit

if TYPE_CHECKING:
    from ._passes.rows import Rows

# Bytes for each entry of an n_hidden × n_hidden matrix: for each plane, and once.
_DRIVER_BYTES = 28, 24
_TASK_BYTES = 12, 4
# For each weight of the layer: float64, and a copy or two in the dtype of H.
_LAYER_BYTES = 16


def usable_memory() -> float:
    """Bytes that this process may still take, within the machine, its container and its ulimits."""
    process = psutil.Process()
    used = process.memory_info()
    room = memory_limit() - used.rss
    if psutil.LINUX:
        for kind, taken in [(psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, used.data)]:
            if (limit := process.rlimit(kind)[0]) != psutil.RLIM_INFINITY:
                room = min(room, limit - taken)
    return max(room, 0)


def require_memory(
    rows: Rows, *, n_hidden: int, n_planes: int = 1, n_classes: int = 1, n_trials: int = 0
) -> None:
    """Raise a ValueError, with the setting to change, if a fit to `rows` cannot fit.

    `n_planes` counts the planes with an n_hidden × n_hidden matrix of their own, `n_classes` the
    classes or outputs, and `n_trials` the layers that are still to be tried on the sample.
    """
    runner, n_features = rows.runner, rows.n_features

    def needed(each: int, once: int) -> int:
        return (each * n_planes + once) * n_hidden**2 + _LAYER_BYTES * n_features * n_hidden

    places = [("the driver", needed(*_DRIVER_BYTES), usable_memory())]
    if runner.client is not None:
        places.append(("each worker thread", needed(*_TASK_BYTES), runner.memory_per_thread()))
    for place, need, have in places:
        if need > have:
            classes = " If y is an id column, pass class labels." if n_classes > 100 else ""
            raise ValueError(
                f"With n_hidden={n_hidden:,} and {n_features:,} features this fit needs "
                f"about {need / 1e9:,.1f} GB of memory on {place}, which has {have / 1e9:,.1f} GB. "
                f"Lower n_hidden: memory grows as classes × n_hidden².{classes}"
            )


def require_room_for_state(rows: Rows, n_bytes: int, remedy: str) -> None:
    """For a solver that keeps `n_bytes` for the rows. Workers can spill that; threads cannot."""
    if rows.runner.client is None and n_bytes > (have := usable_memory()):
        raise ValueError(
            f"This solver keeps about {n_bytes / 1e9:,.1f} GB for these rows, and this process has "
            f"{have / 1e9:,.1f} GB of memory left. Fit on a Client, whose workers spill to disk, "
            f"or {remedy}."
        )
