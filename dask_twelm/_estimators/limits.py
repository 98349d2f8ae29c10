"""Refuse at once a fit that would run out of memory an hour later."""

from __future__ import annotations

from distributed.system import MEMORY_LIMIT

from .._passes.runner import Runner
from .._solvers.solve import Problem

# Bytes for each entry of an n_hidden × n_hidden matrix: for each plane, and once.
_DRIVER_BYTES = 28, 24
_TASK_BYTES = 12, 4
# For each weight of the layer: float64, and a copy or two in the dtype of H.
_LAYER_BYTES = 16


def require_memory(runner: Runner, n_planes: int, n_hidden: int, n_features: int) -> None:
    def needed(each: int, once: int) -> int:
        return (each * n_planes + once) * n_hidden**2 + _LAYER_BYTES * n_features * n_hidden

    places = [("the driver", needed(*_DRIVER_BYTES), float(MEMORY_LIMIT))]
    if runner.client is not None:
        places.append(("each worker thread", needed(*_TASK_BYTES), runner.memory_per_thread()))
    for place, need, have in places:
        if need > have:
            classes = " If y is an id column, pass class labels." if n_planes > 100 else ""
            raise ValueError(
                f"With n_hidden={n_hidden:,} and {n_features:,} features this fit needs "
                f"about {need / 1e9:,.1f} GB of memory on {place}, which has {have / 1e9:,.1f} GB. "
                f"Lower n_hidden: memory grows as classes × n_hidden².{classes}"
            )


def require_room_for_state(problem: Problem, bytes_each: int, remedy: str) -> None:
    """For a solver with a state for each row and plane. Workers can spill it; threads cannot."""
    need = problem.data.n_rows * len(problem.labels) * bytes_each
    if problem.data.rows.runner.client is None and need > MEMORY_LIMIT:
        raise ValueError(
            f"This solver keeps about {need / 1e9:,.1f} GB for these rows, and this process has "
            f"{MEMORY_LIMIT / 1e9:,.1f} GB. Fit on a Client, whose workers spill to disk, "
            f"or {remedy}."
        )
