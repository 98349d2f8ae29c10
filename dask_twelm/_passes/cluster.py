"""The user's cluster: find it, heed its annotations and memory, and never wait on it in silence."""

from __future__ import annotations

import asyncio
import os
import weakref
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress

import dask.array as da
import psutil
from dask.base import get_scheduler
from dask.highlevelgraph import Layer
from dask.typing import Key
from distributed import Client, default_client
from distributed.system import memory_limit

from .._compat import drop_lost_workers, event_loop_of, forget_thread_pools, has_running_worker
from .._progress import logger
from .._threads import inside_task

# These say where a task must run and how often to try it, so a pass must not dissolve that task.
_BINDING_ANNOTATIONS = {"retries", "resources", "workers"}
# Workers restart, and pause for memory, for a moment in the ordinary course of things.
_SECONDS_OF_PATIENCE = 3

_inherited_clients: weakref.WeakSet[Client] = weakref.WeakSet()


def _after_fork() -> None:
    """A forked child has its parent's pools and Client, but not the threads that serve them."""
    forget_thread_pools()
    with suppress(ValueError):
        _inherited_clients.add(default_client())


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def active_client() -> Client | None:
    """The Client that Dask would use, unless waiting for it here could never end."""
    client = None if inside_task() else getattr(get_scheduler(), "__self__", None)
    return client if isinstance(client, Client) and client not in _inherited_clients else None


def usable_memory() -> float:
    """Bytes that this process may still take, within the machine, its container and its ulimits."""
    process, limit = psutil.Process(), memory_limit()
    used = process.memory_info()
    if not psutil.LINUX:
        return max(limit - used.rss, 0)
    # Pages of mapped files, such as an np.memmap, give way when memory is needed.
    rooms = [limit - used.rss + used.shared]
    for kind, taken in [(psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, used.data)]:
        if (limit := process.rlimit(kind)[0]) != psutil.RLIM_INFINITY:
            rooms.append(limit - taken)
    return max(min(rooms), 0)


def annotated_layers(arrays: Iterable[object]) -> list[Layer]:
    """The layers of any Dask arrays that the user made under `dask.annotate`."""
    graphs = (array.dask for array in arrays if isinstance(array, da.Array))
    layers = {name: layer for graph in graphs for name, layer in graph.layers.items()}
    return [
        layer for layer in layers.values() if _BINDING_ANNOTATIONS & {*(layer.annotations or ())}
    ]


def report_missing_resources(client: Client, layer: Layer) -> None:
    wanted = (layer.annotations or {}).get("resources")
    if isinstance(wanted, dict) and not any(
        all(worker["resources"].get(name, 0) >= amount for name, amount in wanted.items())
        for worker in client.scheduler_info(n_workers=-1)["workers"].values()
    ):
        logger.warning("The input needs the resources %s: waiting for a worker with them.", wanted)


@contextmanager
def watching(client: Client | None) -> Iterator[None]:
    """While the caller waits for the cluster, notice workers that die or cannot work."""
    with ExitStack() as stack:
        if client is not None:
            watch = asyncio.run_coroutine_threadsafe(_watch(client), event_loop_of(client))
            stack.callback(watch.cancel)
        yield


async def _watch(client: Client) -> None:
    stalled = 0
    while True:
        await asyncio.sleep(1)
        await drop_lost_workers(client)
        stalled = 0 if await has_running_worker(client) else stalled + 1
        if stalled == _SECONDS_OF_PATIENCE:
            logger.warning(
                "The cluster has no workers, or all have paused for lack of memory: waiting for "
                "workers. Add some, give them more memory, or close the Client to work locally."
            )


def even_placement(
    holders: Mapping[Key, Sequence[str]], threads: Mapping[str, int]
) -> dict[str, list[Key]]:
    """Each worker's tasks, in proportion to its `threads`, with few of them away from their data.

    `holders` names for each task the workers that have its inputs, once for each input. Dask sends
    a task to its data, and moves it only once it has seen how long such tasks take. A pass is over
    by then, so workers that have joined late would stay idle.
    """
    tasks: dict[str, list[Key]] = {worker: [] for worker in threads}
    each = len(holders) / sum(threads.values())

    def room(worker: str) -> float:
        return each * threads[worker] - len(tasks[worker])

    moved: list[Key] = []
    for key, workers in holders.items():
        at_hand = (w for w, _ in Counter(workers).most_common() if w in tasks and room(w) >= 0.5)
        home = next(at_hand, None)
        (moved if home is None else tasks[home]).append(key)
    for key in moved:
        tasks[max(tasks, key=room)].append(key)
    return tasks
