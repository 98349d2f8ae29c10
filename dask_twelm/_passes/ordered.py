"""Run tasks side by side, and hand their results to the driver one at a time, in order."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Future as LocalFuture
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import islice
from typing import TypeVar

import dask
from distributed import Future

from .._progress import Progress
from .._threads import local_cores, one_core
from .cluster import active_client, watching
from .runner import task_name

Item = TypeVar("Item")
Result = TypeVar("Result")

_TASKS_PER_THREAD = 2


def map_in_order(
    name: str, function: Callable[[Item], Result], items: Sequence[Item], progress: Progress
) -> Generator[Result, None, None]:
    """`function` of each item, on the active Client or else on threads.

    Only a few tasks are ahead of the caller, so results never pile up, however slow the caller is.
    `function` may hold a large model: it is sent to the cluster once.
    """
    client = active_client()
    with ExitStack() as stack:
        advance = stack.enter_context(progress.phase(name, len(items)))
        if client is None:
            pool = ThreadPoolExecutor(local_cores())
            stack.callback(pool.shutdown, wait=False, cancel_futures=True)
        else:
            stack.enter_context(watching(client))
            # Unlike scattered data, the result of a task is made again if its worker dies.
            with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 PB"}):
                sent = client.submit(_same, function, key=task_name(f"{name}-plan"))

        def start(item: Item) -> Future | LocalFuture:
            if client is None:
                return pool.submit(_call, function, item)
            return client.submit(_call, sent, item, key=task_name(name))

        waiting = iter(items)
        running: deque[Future | LocalFuture] = deque()
        for _ in items:
            threads = sum(client.nthreads().values()) if client else local_cores()
            room = _TASKS_PER_THREAD * max(threads, 1) - len(running)
            running.extend(map(start, islice(waiting, max(room, 0))))
            result = running.popleft().result()
            advance()
            yield result


def _same(value: Item) -> Item:
    return value


def _call(function: Callable[[Item], Result], item: Item) -> Result:
    with one_core():
        return function(item)
