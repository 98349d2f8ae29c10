"""Refuse at once a fit that would run out of memory an hour later.

The estimates come from measured peaks, and lean low, so that what fits is not refused.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import dask.array as da
from scipy import sparse

from .._compat import meta_of
from .._core import block
from .._core.sample import Sampler
from .._progress import logger
from .._threads import local_cores
from .rows import Rows
from .runner import usable_memory

# What a worker takes once it has loaded this library and its compiled code.
_IDLE_WORKER_BYTES = 250e6


@dataclass(frozen=True)
class _Sizes:
    """What decides the memory of a fit. The methods and `layer` give bytes."""

    rows: Rows
    n_hidden: int
    n_planes: int
    n_classes: int
    n_trials: int

    @property
    def order(self) -> int:
        """Of the solver's matrices: with fewer rows than units, it works in the rows' span."""
        return self.rows.n_rows if self.rows.n_rows <= 0.7 * self.n_hidden else self.n_hidden

    @property
    def layer(self) -> int:
        return 8 * self.rows.n_features * self.n_hidden

    def tasks(self, threads: int) -> float:
        """A pass: each thread has Gram matrices, rows staged for them, a tile, and its part."""
        part = self.rows.n_rows / len(self.rows)
        tile = min(part, 4096, max(2**19 // self.n_hidden, 64))
        # Longer sums are kept in two precisions.
        grams = (4 if part <= 4096 else 6) * self.order**2 + 7 * min(part, 768) * self.order
        loaded = _row_bytes(self.rows) if self.rows.source.may_change else 0
        each = self.n_planes * (grams + 80 * tile) + 8 * tile * self.n_hidden + part * (loaded + 56)
        # A vector for each class, in the task's sums and in those that they are added to.
        return min(threads, len(self.rows)) * (each + 16 * self.n_classes * self.order)

    def worker(self, threads: int) -> float:
        return _IDLE_WORKER_BYTES + self.layer + self.tasks(threads)

    def driver(self) -> float:
        """Copies of the sample, and the largest of the steps: choose, solve, calibrate."""
        rows, runner = self.rows, self.rows.runner
        sample = rows.n_rows * min(Sampler.for_shape(rows.n_rows, rows.n_features, 0).fraction, 1)
        few, width = min(sample, 3_000), min(self.n_hidden, 256)
        trial = 28 * few * width + 16 * min(few, width) ** 2 + 48 * few * min(self.n_classes, 200)
        choosing = min(self.n_trials, local_cores()) * trial
        choosing += self.n_trials * 8 * rows.n_features * width
        # From a cluster, the last two sums of a pass arrive.
        passing = 8 * self.n_planes * self.order**2 if runner.client else self.tasks(runner.threads)
        # H of a few rows: several times over where the solver factors it.
        calibrating = few * (12 if self.order == self.n_hidden else 32) * self.n_hidden
        calibrating += 64 * min(few * self.n_classes, 2**22)
        solving = self.layer + (16 * self.n_planes + 8) * self.order**2 + max(passing, calibrating)
        # Planes without matrices of their own are found by least squares, or else by L-BFGS.
        solving += (24 if self.n_planes == 1 else 160) * self.n_classes * self.order
        return 2.5 * sample * _row_bytes(rows) + max(choosing, solving)


def _row_bytes(rows: Rows) -> float:
    """Lazy sparse rows do not tell their size, and count as nothing."""
    X = rows.source.arrays.get("X")
    if X is None or (isinstance(X, da.Array) and sparse.issparse(meta_of(X))):
        return 0
    return block.n_bytes(X) / max(X.shape[0], 1)


def require_memory(
    rows: Rows, *, n_hidden: int, n_planes: int = 1, n_classes: int = 1, n_trials: int = 0
) -> None:
    """Raise a ValueError, with the setting to change, if a fit to `rows` cannot fit.

    `n_planes` counts the planes with an n_hidden × n_hidden matrix of their own, `n_classes` the
    classes or outputs, and `n_trials` the layers that are still to be tried on the sample.
    """
    sizes = _Sizes(rows, n_hidden, n_planes, n_classes, n_trials)
    logger.debug("the driver needs %.0f MB", sizes.driver() / 1e6, extra={"bytes": sizes.driver()})
    _require(sizes, _Sizes.driver, usable_memory(), "this process")
    if client := rows.runner.client:
        for worker in client.scheduler_info(n_workers=-1)["workers"].values():
            need = partial(_Sizes.worker, threads=worker["nthreads"])
            _require(sizes, need, worker["memory_limit"] or math.inf, f"worker {worker['name']}")


def _require(sizes: _Sizes, need: Callable[[_Sizes], float], have: float, place: str) -> None:
    if need(sizes) <= have:
        return
    # With room to spare, as the estimate leans low.
    widths = (int(float(f"{sizes.n_hidden * 0.9**i:.2g}")) for i in range(1, 200))
    fitting = (w for w in widths if w and need(replace(sizes, n_hidden=w)) <= 0.6 * have)
    remedy = f"Give {place} more memory or fewer threads."
    if width := next(fitting, None):
        remedy = f"Lower n_hidden to about {width:,}, or give {place} more memory or fewer threads."
    if sizes.n_trials and need(replace(sizes, n_trials=0)) <= have:
        remedy += ' Setting hidden, scaling and C1, in the place of "auto", also saves memory.'
    if sizes.n_classes > 100:
        remedy += f" y asks for {sizes.n_classes:,} planes: is it the right column, and no id?"
    raise ValueError(
        f"With n_hidden={sizes.n_hidden:,} and {sizes.rows.n_features:,} features this fit needs "
        f"about {need(sizes) / 1e9:,.2f} GB of memory, and {place} has {have / 1e9:,.2f} GB for "
        f"it. {remedy}"
    )


def require_room_for_state(rows: Rows, n_bytes: int, remedy: str) -> None:
    """For a solver that keeps `n_bytes` for the rows. Workers can spill that; threads cannot."""
    if rows.runner.client is None and n_bytes > (have := usable_memory()):
        raise ValueError(
            f"This solver keeps about {n_bytes / 1e9:,.1f} GB for these rows, and this process has "
            f"{have / 1e9:,.1f} GB of memory left. Fit on a Client, whose workers spill to disk, "
            f"or {remedy}."
        )
