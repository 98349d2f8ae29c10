"""Every use of a dependency's private API. tests/test_compat.py fails when one of them moves."""

from __future__ import annotations

import asyncio
import logging
import re
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import dask.array as da
import dask.threaded
import numpy as np
from dask._collections import new_collection
from dask._task_spec import convert_legacy_graph as convert_legacy_graph
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Task
from distributed import Client, Scheduler
from distributed.shuffle import _core as p2p
from distributed.shuffle import _rechunk as p2p_rechunk
from distributed.shuffle._limiter import ResourceLimiter
from zarr.core.sync import sync

if TYPE_CHECKING:
    import dask.dataframe as dd
    import xarray

zarr_sync = sync  # Runs a store's coroutine on Zarr's own event loop.

# The steps that give the same rows in the same order however their input is partitioned. A random
# split counts as elementwise in Dask, but draws for each partition.
_ROW_STEPS = {"Elemwise", "Filter", "Query", "DropnaFrame", "DropnaSeries", "Concat", "Repartition"}


def meta_of(collection: da.Array | dd.Series | dd.DataFrame) -> Any:
    """An empty block of the type that a lazy collection's blocks have."""
    return collection._meta


def is_loaded(array: xarray.DataArray) -> bool:
    """Whether xarray has the values in memory, and would not read them from a file."""
    return array.variable._in_memory


def shared_source(frames: Sequence[Any]) -> Any:
    """The last step of all these Dask frames whose rows may depend on its plan, as a frame."""
    if not frames:
        return None
    sources: dict[str, Any] = {}

    def source(step: Any) -> Any:
        if step._name not in sources:
            kinds = {kind.__name__ for kind in type(step).__mro__}
            found = [source(it) for it in step.dependencies() if it.ndim and "IO" not in kinds]
            by_rows = "IO" in kinds or (kinds & _ROW_STEPS and "Split" not in kinds)
            # Columns that come from different sources must be planned together.
            agree = len({getattr(it, "_name", None) for it in found}) <= 1
            sources[step._name] = next(iter(found), None) if by_rows and agree else step
        return sources[step._name]

    first, *others = ({step._name: step for step in frame.expr.walk()} for frame in frames)
    step = source(frames[0].expr)
    if step is not None and not all(step._name in steps for steps in others):
        shared = [s for name, s in first.items() if all(name in steps for steps in others)]
        shared = [step for step in shared if sources.get(step._name) is step]
        step = max(shared, key=lambda step: len(list(step.walk())), default=None)
    return None if step is None else new_collection(step)


def with_source(frame: Any, old: Any, new: Any) -> Any:
    """`frame`, made of `new` wherever it was made of `old`."""
    return new_collection(frame.expr.substitute(old.expr, new.expr))


def same_rows(*frames: Any) -> bool:
    """Whether Dask frames are one frame, but for columns that were picked, dropped or added."""

    def base(step: Any) -> str:
        keeps_rows = type(step).__name__ in ("Projection", "Drop", "Assign")
        return base(step.frame) if keeps_rows else step._name

    return len({base(frame.expr) for frame in frames}) == 1


def has_shuffle_step(frame: dd.Series | dd.DataFrame) -> bool:
    """Whether computing a Dask frame moves rows between partitions."""
    steps = (type(step).__name__ for step in frame.optimize(fuse=False).expr.walk())
    return any(re.search("Shuffle|P2P|BroadcastJoin", step) for step in steps)


def of_frame(data: object) -> bool:
    """Whether `data` is an array that `to_dask_array()` or `values` made of a Dask frame."""
    layers = data.dask.layers if isinstance(data, da.Array) else ()
    return any(re.search(r"(^|-)(values|to_records)-", str(name)) for name in layers)


def has_loose_order(array: da.Array) -> bool:
    """Whether an array came from a frame whose order is left to a shuffle, or to the plan.

    How many files are joined depends on the columns that are read, and a merge may reorder the rows
    of each partition. Only the tasks and their names tell.
    """
    tasks = {key: task for key, task in _tasks(array) if isinstance(key, tuple)}
    names = " ".join({str(key[0]) for key in tasks})
    shuffles = "zpartd-|(shuffle|hash-join)-transfer-|taskshuffle|simpleshuffle|broadcastjoin"
    merges = (task for key, task in tasks.items() if str(key[0]).startswith("blockwisemerge-"))
    has_joined_files = "read_parquet-fused-" in names
    return bool(re.search(shuffles, names)) or (
        has_joined_files and not all(map(_looks_up, merges))
    )


def _looks_up(merge: Any) -> bool:
    """Whether a merge keeps the order of the partitioned frame, which must then be on its left."""
    name, partition = merge.args[0].key
    is_own = partition == merge.key[1] and not name.startswith("frompandas")
    return is_own and merge.kwargs.get("how") in ("left", "inner") and not merge.kwargs.get("sort")


def split_seeds(data: Any) -> frozenset[bytes]:
    """What the steps `random_split` of a frame, or of an array made of one, draw their rows by."""
    tasks = _tasks(data if isinstance(data, da.Array) else data.optimize())
    splits = (task for key, task in tasks if isinstance(task, Task) and "split-" in str(key))
    seeds = (task.kwargs.get("random_state") for task in splits)
    return frozenset(seed.tobytes() for seed in seeds if isinstance(seed, np.ndarray))


def _tasks(data: Any) -> Iterator[tuple[Any, Any]]:
    """The keys and tasks that a frame gave to a collection, also those that were fused."""
    graph = data.__dask_graph__()
    is_layered = isinstance(graph, HighLevelGraph)
    pending = (
        [it for it in graph.layers.values() if it.is_materialized()] if is_layered else [graph]
    )
    while pending:
        for key, task in pending.pop().items():
            if isinstance(task, Task) and task.has_subgraph():
                pending.append(task.args[0])
            else:
                yield key, task


def assignable(array: da.Array, frame: dd.Series | dd.DataFrame) -> da.Array:
    """`array`, with the tasks that Dask lacks when it is assigned to a column of `frame`.

    Dask then asks for the frame's index by a name that no task has, if the frame was concatenated,
    repartitioned or the like. Any other computation drops these tasks.
    """
    index = frame.index
    keys = index.__dask_keys__()
    if keys[0][0] == index._name:
        return array
    tasks = dict(index.__dask_graph__()) | {(index._name, i): key for i, key in enumerate(keys)}
    graph = HighLevelGraph.merge(array.dask, HighLevelGraph.from_collections(index._name, tasks))
    return da.Array(graph, array.name, array.chunks, meta=meta_of(array))


def forget_thread_pools() -> None:
    """Make Dask's threaded scheduler start new pools."""
    dask.threaded.default_pool, dask.threaded.pools_lock = None, threading.Lock()
    dask.threaded.pools.clear()


def event_loop_of(client: Client) -> asyncio.AbstractEventLoop:
    return client.loop.asyncio_loop  # type: ignore[union-attr]


async def drop_lost_workers(client: Client) -> None:
    """Stop connecting to workers that are gone, which a Client would do until its timeout."""
    peers = set(client.rpc.available) - {client.scheduler.address}
    for address in peers.difference(await client.scheduler.ncores()):
        client.rpc.remove(address)


async def has_running_worker(client: Client) -> bool:
    """Whether any worker takes tasks: one that is paused or retiring does not."""
    return bool(await client.scheduler.ncores_running())


def p2p_send(name: str, sender: int, pile: Mapping[int, Any]) -> int:
    """In a task, hand Dask's shuffle an array for each of some targets. Gives a receipt."""
    return p2p_rechunk.rechunk_transfer(pile, p2p.ShuffleId(name), (sender,))  # type: ignore[arg-type]


def p2p_barrier(name: str, n_targets: int, sent: Task) -> Task:
    """The task between senders and targets. It passes on a pair that ends with all receipts."""
    chunks, shuffle = ((1,) * n_targets,), p2p.ShuffleId(name)
    spec = _PileSpec(shuffle, disk=True, new=chunks, old=chunks)
    return p2p.P2PBarrierTask(p2p.barrier_key(shuffle), _pass_barrier, shuffle, sent, spec=spec)


def _pass_barrier(shuffle: p2p.ShuffleId, sent: tuple[Any, list[int]]) -> tuple[Any, int]:
    return sent[0], p2p.p2p_barrier(shuffle, *sent[1])


def p2p_receive(name: str, receipt: int, target: int) -> Any:
    """In a task whose key ends with `target`, the arrays for that, in the order of the senders."""
    return p2p_rechunk.rechunk_unpack(p2p.ShuffleId(name), (target,), receipt)


class _PileRun(p2p_rechunk.ArrayRechunkRun):
    """Dask's shuffle of arrays, for pieces that their senders have cut already."""

    def _shard_partition(self, data: Any, partition_id: Any) -> Any:
        shards: dict[str, list] = {}
        for to, piece in data.items():
            shards.setdefault(self.worker_for[(to,)], []).append(((to,), (partition_id, piece)))
        return {worker: (partition_id, its) for worker, its in shards.items()}

    async def send(self, address: str, shards: list) -> Any:
        """Each of Dask's ten senders would keep its last message until it has the next."""
        reply = await super().send(address, shards)
        for _, pieces in shards:
            pieces.clear()
        return reply

    def _get_output_partition(self, partition_id: Any, key: Any, **_: Any) -> Any:
        pieces = dict(shard for batch in self._read_from_disk(partition_id) for shard in batch)
        return [pieces[sender] for sender in sorted(pieces)]


class _PileSpec(p2p_rechunk.ArrayRechunkSpec):
    def create_run_on_worker(self, *args: Any, **kwargs: Any) -> Any:
        run = super().create_run_on_worker(*args, **kwargs)
        run.__class__ = _PileRun
        run._comm_buffer.send = run.send
        # By default senders may run a gigabyte ahead, so a worker's memory would follow the rows.
        for buffer in (run._comm_buffer, run._disk_buffer):
            buffer.memory_limiter = ResourceLimiter(2**24)
        return run

    def create_new_run(self, worker_for: dict, span_id: str | None) -> Any:
        """Deal the targets to the threads in turn, and send their tasks straight there.

        Dask lets each start anywhere and then moves it, so it would wait behind long tasks.
        """
        key = p2p.barrier_key(self.id)
        scheduler = next(each for each in Scheduler._instances if key in each.tasks)
        workers = scheduler.running or scheduler.workers.values()
        threads = sorted((i, worker.address) for worker in workers for i in range(worker.nthreads))
        worker_for = {to: threads[to[0] % len(threads)][1] for to in worker_for}
        plugin: Any = scheduler.plugins["shuffle"]
        for task in scheduler.tasks[key].dependents:
            plugin._set_restriction(task, worker_for[task.key[-1:]])  # type: ignore[index]
        return super().create_new_run(worker_for, span_id)


def _is_news(record: logging.LogRecord) -> bool:
    """The scheduler warns of the start and the end of every shuffle. Ours are routine."""
    return not re.match(r"Shuffle twelm-\w+ (initialized|deactivated)", record.getMessage())


logging.getLogger("distributed.shuffle._scheduler_plugin").addFilter(_is_news)


def is_asked_by_a_feature_selector() -> bool:
    """Whether the attribute that calls this is being read by scikit-learn's feature selectors."""
    return sys._getframe(2).f_globals.get("__name__") == "sklearn.feature_selection._base"
