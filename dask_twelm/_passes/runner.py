"""Run task graphs where the user wants them run, and leave nothing behind."""

from __future__ import annotations

import uuid
import weakref
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Self

import dask
import dask.core
import dask.multiprocessing
import dask.threaded
import psutil
from dask.base import get_scheduler
from dask.task_spec import DataNode, Task, TaskRef
from distributed import Client, Future, KilledWorker, LocalCluster, as_completed

from .._memory import usable_memory
from .._progress import Progress
from .._threads import inside_task, local_cores

Graph = dict[Any, Any]

# A cluster that is still waiting for its workers is planned for as if it had this many threads.
_THREADS_TO_COME = 8
_FEW_TASKS = 4


def task_name(name: str) -> str:
    """A name that reads well on the dashboard and that no other computation has."""
    return f"{name}-{uuid.uuid4().hex}"


class Runner:
    """Runs graphs on the active Client, else on local threads. Leaving it frees what it holds.

    With `local`, and inside a Dask task, the Client is not used.
    """

    def __init__(self, progress: Progress | None = None, *, local: bool = False) -> None:
        self.progress = progress or Progress()
        self.client: Client | None = None
        self.threads = local_cores()
        self._futures: weakref.WeakSet[Future] = weakref.WeakSet()
        self._get: Callable[..., Any] = partial(dask.threaded.get, num_workers=self.threads)
        chosen = None if local or inside_task() else get_scheduler()
        if isinstance(client := getattr(chosen, "__self__", None), Client):
            self.client = client
            self.threads = sum(client.nthreads().values())
            if not self.threads:
                self.progress.say("the cluster is empty: waiting for workers")
                self.threads = _THREADS_TO_COME
        elif chosen not in (None, dask.threaded.get, dask.multiprocessing.get):
            self._get = chosen
        elif self.threads == 1:
            self._get = dask.core.get

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        # A traceback keeps futures alive, so they cannot be left to the garbage collector.
        for future in list(self._futures):
            future.release()

    def threads_now(self) -> int:
        """`threads`, or more if the cluster has grown since."""
        return max(self.threads, sum(self.client.nthreads().values()) if self.client else 0)

    def memory_per_thread(self) -> float:
        """Bytes that the worst-placed thread can count on; infinite while there is no worker."""
        if self.client is None:
            return min(psutil.virtual_memory().available, usable_memory()) / self.threads
        workers = self.client.scheduler_info(n_workers=-1)["workers"].values()
        limits = [w["memory_limit"] / w["nthreads"] for w in workers if w["memory_limit"]]
        return min(limits, default=float("inf"))

    def has_room_for(self, n_bytes: float) -> bool:
        """Whether that much can be held for the length of a fit without crowding the tasks."""
        return n_bytes <= 0.25 * self.threads * self.memory_per_thread() < float("inf")

    def run(self, name: str, graph: Graph, keys: list[Any], steps: Sequence[Any] = ()) -> list[Any]:
        """The values of `keys`. Progress is reported under `name`, counted in `steps`."""
        return self.hold_and_run(name, graph, [], keys, steps)[1]

    def hold(self, name: str, graph: Graph, keys: list[Any]) -> Graph:
        """Compute `keys` and keep them where they are made.

        Merge the returned graph into later ones that refer to these keys. The values live as long
        as it does, and a cluster computes them again if their worker dies.
        """
        return self.hold_and_run(name, graph, keys, [], keys)[0]

    def hold_and_run(
        self, name: str, graph: Graph, kept: list[Any], keys: list[Any], steps: Sequence[Any]
    ) -> tuple[Graph, list[Any]]:
        """`hold` for `kept` and `run` for `keys` that depend on them, in one round trip."""
        with self.progress.phase(name, len(steps)) as advance:
            if self.client is not None:
                try:
                    return self._on_cluster(self.client, graph, kept, keys, steps, advance)
                except KilledWorker as error:
                    raise _RepeatedCrash(name, error) from None
            if len(steps) == 1 and len(graph) <= _FEW_TASKS:
                # A single block has nothing to schedule.
                values = list(dask.core.get(graph, [*kept, *keys]))
                advance()
            else:
                ticks = self._ticks(steps, lambda _: advance())
                values = list(self._get({**graph, **ticks}, [*ticks, *kept, *keys]))[len(ticks) :]
            held = {key: DataNode(key, value) for key, value in zip(kept, values, strict=False)}
            return held, values[len(kept) :]

    def _ticks(self, steps: Sequence[Any], tick: Callable[[Any], object]) -> Graph:
        """Tasks that tell when a step is done without keeping its result in memory."""
        name = task_name("progress")
        watched = steps if self.progress.verbose else ()
        return {(name, i): Task((name, i), tick, TaskRef(key)) for i, key in enumerate(watched)}

    def _on_cluster(
        self,
        client: Client,
        graph: Graph,
        kept: list[Any],
        keys: list[Any],
        steps: Sequence[Any],
        advance: Callable[[], object],
    ) -> tuple[Graph, list[Any]]:
        ticks = self._ticks(steps, _nothing)
        wanted = [*ticks, *kept, *keys]
        # Data sent in the graph, unlike scattered data, survives the loss of a worker.
        with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 PB"}):
            submitted = client.get({**graph, **ticks}, wanted, sync=False)
        self._futures.update(submitted)
        futures = dict(zip(wanted, submitted, strict=True))
        # Unlike `wait`, this ends at the first error, not when the rest of the pass does.
        awaited = [futures[key] for key in (*ticks, *(() if keys else kept))]
        for done in as_completed(awaited) if awaited else ():
            if done.status in ("error", "cancelled"):
                done.result()
            if done.key in ticks:
                advance()
        # Results skip the scheduler where the workers are sure to be within reach.
        direct = isinstance(client.cluster, LocalCluster) or None
        values = client.gather([futures[key] for key in keys], direct=direct) if keys else []
        return {key: futures[key] for key in kept}, list(values)


class _RepeatedCrash(KilledWorker):
    """Dask's error, with the phase and the remedies."""

    def __init__(self, phase: str, error: KilledWorker) -> None:
        super().__init__(error.task, error.last_worker, error.allowed_failures)
        self.phase, self.error = phase, error

    def __str__(self) -> str:
        return (
            f"A task of phase {self.phase!r} lost its worker {self.allowed_failures + 1} times, "
            f"last at {self.last_worker.address}. If workers run out of memory, lower n_hidden or "
            "the chunk size, or give each thread more. If they are preempted, raise the "
            "scheduler's distributed.scheduler.allowed-failures."
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.phase, self.error)


def _nothing(_: object) -> None:
    return None
