"""Find the user's cluster, keep the annotations of their input, and never wait on it in silence."""

from __future__ import annotations

import asyncio
import os
import weakref
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress

import dask.array as da
from dask.base import get_scheduler
from dask.highlevelgraph import Layer
from distributed import Client, default_client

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
