"""Share this process's cores between our threads and those of BLAS."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from typing import TypeVar

import dask
import scipy.linalg  # noqa: F401  (SciPy's own BLAS must be loaded before the controller looks)
from dask.system import CPU_COUNT
from distributed import get_worker
from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")

_this_thread = threading.local()


@cache
def _controller() -> ThreadpoolController:
    return ThreadpoolController()


def _single_threaded_blas() -> AbstractContextManager[object]:
    return _controller().limit(limits=1, user_api="blas")


class _ProcessLimit:
    """Holds BLAS to one thread from the first caller's arrival to the last one's leaving.

    Most builds of OpenBLAS have one limit for the whole process, and threadpoolctl lets only the
    thread that set it lift it. Callers come and go in any order, so a thread of our own does both.
    """

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._lock, self._users = threading.Lock(), 0
        self._keeper = ThreadPoolExecutor(1, "dask-twelm-blas")

    def __enter__(self) -> None:
        with self._lock:
            if self._users == 0:
                self._limit = self._keeper.submit(_single_threaded_blas).result()
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if self._users == 0:
                self._keeper.submit(self._limit.__exit__, None, None, None).result()


_process_limit = _ProcessLimit()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_process_limit.reset)


@contextmanager
def one_core() -> Iterator[None]:
    """Keep the caller to one core, because its siblings have the others."""
    if getattr(_this_thread, "confined", False):
        yield
        return
    # The second limit is for the builds, such as MKL, that keep one for each thread.
    with _process_limit, _single_threaded_blas():
        _this_thread.confined = True
        try:
            yield
        finally:
            _this_thread.confined = False


def inside_task() -> bool:
    """Whether this thread is one of a Dask worker's, or one of ours that has a single core."""
    try:
        get_worker()
    except ValueError:
        return getattr(_this_thread, "confined", False)
    return True


def local_cores() -> int:
    return 1 if inside_task() else int(dask.config.get("num_workers", None) or CPU_COUNT)


def _are_too_few(n_items: int) -> bool:
    """Whether so few items cannot fill the machine, so that its cores are better left to BLAS."""
    return local_cores() >= 4 * n_items


def between_tasks(n_items: int) -> AbstractContextManager[object]:
    """For work on so many items that takes turns with passes.

    After every call, BLAS's idle threads would spin for a while on cores that the tasks need.
    """
    return nullcontext() if _are_too_few(n_items) else _process_limit


def map_threads(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Apply `function` to each item, using every core once."""
    cores = local_cores()
    if _are_too_few(len(items)):
        return [function(item) for item in items]

    def confined(item: Item) -> Result:
        with one_core():
            return function(item)

    if min(cores, len(items)) == 1:
        return [confined(item) for item in items]
    with _process_limit, ThreadPoolExecutor(cores) as pool:
        return list(pool.map(confined, items))
