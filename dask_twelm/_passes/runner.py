"""Run task graphs on the user's cluster or on threads, and leave nothing behind."""

from __future__ import annotations

import asyncio
import os
import threading
import traceback
import uuid
import weakref
from collections import Counter, deque
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future as LocalFuture
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from itertools import islice
from typing import Any, Self, TypeVar

import dask
import dask.array as da
import dask.core
import dask.local
import dask.threaded
import psutil
from dask.base import get_scheduler
from dask.highlevelgraph import HighLevelGraph, Layer, MaterializedLayer
from dask.task_spec import DataNode, Task, TaskRef
from dask.typing import Key
from distributed import Client, Future, KilledWorker, LocalCluster, as_completed, default_client
from distributed.system import memory_limit

from .._compat import drop_lost_workers, event_loop_of, forget_thread_pools, has_running_worker
from .._progress import Progress, logger
from .._threads import inside_task, local_cores, one_core

Graph = dict[Any, Any]

# A cluster that is still waiting for its workers is planned for as if it had this many threads.
_THREADS_TO_COME = 8
_FEW_TASKS = 4
_TASKS_PER_THREAD = 2
# These say where a task must run and how often to try it, so a pass must not dissolve that task.
_BINDING_ANNOTATIONS = {"retries", "resources", "workers"}
# Workers restart, and pause for memory, for a moment in the ordinary course of things.
_SECONDS_OF_PATIENCE = 3

Item = TypeVar("Item")
Result = TypeVar("Result")


def task_name(name: str) -> str:
    """A name that reads well on the dashboard and that no other computation has."""
    return f"{name}-{uuid.uuid4().hex}"


class Runner:
    """Runs graphs on the active Client, else on local threads. Leaving it frees what it holds.

    With `local`, inside a Dask task and in a forked child, the Client is not used.
    """

    def __init__(self, progress: Progress | None = None, *, local: bool = False) -> None:
        self.progress = progress or Progress()
        self.client = None if local else active_client()
        self.threads = local_cores()
        self._futures: weakref.WeakSet[Future] = weakref.WeakSet()
        self._annotated: list[Layer] = []
        # Tasks report to this process as they go, so other local schedulers give way to threads.
        is_sync = not (local or inside_task()) and get_scheduler() is dask.local.get_sync
        self._get: Callable[..., Any] = partial(dask.threaded.get, num_workers=self.threads)
        if is_sync or self.threads == 1:
            self._get = dask.local.get_sync if is_sync else dask.core.get
        if self.client is not None:
            self._first_workers = self.client.nthreads()
            self.threads = sum(self._first_workers.values())
            if not self.threads:
                self.progress.say("the cluster is empty: waiting for workers")
                self.threads = _THREADS_TO_COME

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        # A traceback keeps futures alive, so they cannot be left to the garbage collector.
        for future in list(self._futures):
            future.release()
        if isinstance(error, KeyboardInterrupt):
            # It may have struck between the making of some futures and our noting them.
            traceback.clear_frames(error.__traceback__)

    def keep_annotations(self, arrays: Iterable[object]) -> None:
        """Give the tasks of these arrays their annotations in every graph that is run from now."""
        if self.client is not None:
            for layer in annotated_layers(arrays):
                report_missing_resources(self.client, layer)
                self._annotated.append(layer)

    def threads_at_work(self) -> int:
        return sum(self.client.nthreads().values()) if self.client else self.threads

    def threads_now(self) -> int:
        """`threads`, or more if the cluster has grown since."""
        return max(self.threads, self.threads_at_work())

    def memory_per_thread(self) -> float:
        """Bytes that the worst-placed thread can count on; infinite while there is no worker."""
        if self.client is None:
            return min(psutil.virtual_memory().available, usable_memory()) / self.threads
        workers = self.client.scheduler_info(n_workers=-1)["workers"].values()
        limits = [w["memory_limit"] / w["nthreads"] for w in workers if w["memory_limit"]]
        return min(limits, default=float("inf"))

    def room(self) -> float:
        """Bytes that can be held for the length of a fit without crowding the tasks."""
        return 0.25 * self.threads_at_work() * self.memory_per_thread()

    def has_room_for(self, n_bytes: float) -> bool:
        return n_bytes <= self.room() < float("inf")

    def run(
        self, name: str, graph: Graph, keys: Sequence[Key], steps: Sequence[Key] = ()
    ) -> list[Any]:
        """The values of `keys`. Progress is reported under `name`, counted in `steps`."""
        return self.hold_and_run(name, graph, [], keys, steps)[1]

    def hold_and_run(
        self,
        name: str,
        graph: Graph,
        kept: Sequence[Key],
        keys: Sequence[Key],
        steps: Sequence[Key],
    ) -> tuple[Graph, list[Any]]:
        """Keep the values of `kept` where they are made, and give those of `keys`.

        Merge the returned graph into later ones that refer to `kept`. The values live as long as it
        does, and a cluster computes them again if their worker dies.
        """
        ticks = task_name("progress")
        watched = {(ticks, i): key for i, key in enumerate(steps if self.progress.verbose else ())}
        with self._phase(name, len(steps)) as advance:
            # These tell when a step is done without keeping its result in memory.
            tick = _nothing if self.client else lambda _: advance()
            graph = graph | {key: Task(key, tick, TaskRef(step)) for key, step in watched.items()}
            wanted = [*watched, *kept, *keys]
            if self.client is None:
                # A single block has nothing to schedule.
                get = dask.core.get if len(steps) == 1 and len(graph) <= _FEW_TASKS else self._get
                found = dict(zip(wanted, get(graph, wanted), strict=True))
                return {key: DataNode(key, found[key]) for key in kept}, [found[k] for k in keys]
            futures = self._submit(self.client, graph, wanted, steps)
            # Unlike `wait`, this ends at the first error, not when the rest of the pass does.
            awaited = [futures[key] for key in (*watched, *(() if keys else kept))]
            for done in as_completed(awaited) if awaited else ():
                if done.status in ("error", "cancelled"):
                    done.result()
                if done.key in watched:
                    advance()
            values = _gather(self.client, [futures[key] for key in keys]) if keys else []
            return {key: futures[key] for key in kept}, values

    def for_each(
        self, name: str, graph: Graph, keys: Sequence[Key], report: Callable[[Key, Any], None]
    ) -> None:
        """Give `report` each key and its value as soon as that is done, and then let go of it."""
        with self._phase(name, len(keys)) as advance, ExitStack() as stack:
            lock = threading.Lock()

            def deliver(key: Key, value: object) -> None:
                with lock:
                    report(key, value)
                    advance()

            if self.client is None:
                last = {(name, k): Task((name, k), partial(deliver, k), TaskRef(k)) for k in keys}
                self._get(graph | last, list(last))
                return
            futures = self._submit(self.client, graph, keys, ()).values()
            stack.callback(lambda: [future.release() for future in futures])
            for future in as_completed(futures):
                deliver(future.key, *_gather(self.client, [future]))
                future.release()

    @contextmanager
    def _phase(self, name: str, n_steps: int) -> Iterator[Callable[[], object]]:
        try:
            with self.progress.phase(name, n_steps) as advance, watching(self.client):
                yield advance
        except KilledWorker as error:
            error.add_note(
                f"This was in phase {name!r}. If workers run out of memory, lower n_hidden or the "
                "chunk size, or give each thread more. If they are preempted, raise the "
                "scheduler's distributed.scheduler.allowed-failures."
            )
            raise

    def _submit(
        self, client: Client, graph: Graph, keys: Sequence[Key], steps: Sequence[Key]
    ) -> dict[Key, Future]:
        # Data sent in the graph, unlike scattered data, survives the loss of a worker.
        with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 PB"}):
            annotated = self._with_annotations(graph, self._placed(client, graph, steps))
            futures = client.get(annotated, list(keys), sync=False)
        self._futures.update(futures)
        return dict(zip(keys, futures, strict=True))

    def _placed(self, client: Client, graph: Graph, steps: Sequence[Key]) -> list[Layer]:
        """If workers have joined, layers that suggest a worker for each step on held values."""
        held = {key: value for key, value in graph.items() if isinstance(value, Future)}
        tasks = (step for step in steps if isinstance(graph[step], Task))
        inputs = {step: graph[step].dependencies & held.keys() for step in tasks} if held else {}
        threads = client.nthreads() if any(inputs.values()) else {}
        if threads.keys() <= self._first_workers.keys():
            return []
        where = client.who_has(list(held.values()))
        holders = {
            step: [worker for key in keys for worker in where.get(held[key].key, ())]
            for step, keys in inputs.items()
            if keys
        }
        return [
            MaterializedLayer(
                {step: graph[step] for step in its},
                {"workers": [worker], "allow_other_workers": True},
            )
            for worker, its in even_placement(holders, threads).items()
        ]

    def _with_annotations(self, graph: Graph, placed: list[Layer]) -> Graph | HighLevelGraph:
        if not (self._annotated or placed):
            return graph
        layers: dict[str, Layer] = {"pass": MaterializedLayer(graph)}
        layers |= {f"placed-{i}": layer for i, layer in enumerate(placed)}
        for i, layer in enumerate(self._annotated):
            tasks = {key: graph[key] for key in layer.get_output_keys() if key in graph}
            layers[f"input-{i}"] = MaterializedLayer(tasks, layer.annotations)
        return HighLevelGraph(layers, {name: set() for name in layers})


def _gather(client: Client, futures: list[Future]) -> list[Any]:
    # Results skip the scheduler where the workers are sure to be within reach.
    return client.gather(futures, direct=isinstance(client.cluster, LocalCluster) or None)


def _nothing(_: object) -> None:
    return None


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
                sent = client.submit(identity, function, key=task_name(f"{name}-plan"))

        def start(item: Item) -> Future | LocalFuture:
            if client is None:
                return pool.submit(on_one_core, function, item)
            return client.submit(on_one_core, sent, item, key=task_name(name))

        waiting = iter(items)
        running: deque[Future | LocalFuture] = deque()
        for _ in items:
            threads = sum(client.nthreads().values()) if client else local_cores()
            room = _TASKS_PER_THREAD * max(threads, 1) - len(running)
            running.extend(map(start, islice(waiting, max(room, 0))))
            result = running.popleft().result()
            advance()
            yield result


def identity(value: Item) -> Item:
    return value


def on_one_core(function: Callable[..., Result], *values: object) -> Result:
    with one_core():
        return function(*values)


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
