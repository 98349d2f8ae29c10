"""A local cluster, and meters for the work that is done on it."""

from __future__ import annotations

import asyncio
import logging
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import dask
from distributed import Client, LocalCluster
from distributed.comm.tcp import TCP

from dask_twelm._passes.runner import watching

from .harness import Record

# Dask's watches on itself cost CPU time by the second, and so more on a busy machine.
QUIET = {
    "distributed.admin.tick.interval": "1s",
    "distributed.admin.system-monitor.interval": "5s",
    "distributed.worker.profile.enabled": False,
}
_IDLE_SECONDS = 10
_sent = 0


@contextmanager
def cluster(workers: int, memory_limit: str) -> Iterator[tuple[Client, str]]:
    """Workers of one thread each, and a folder for stores that goes with them."""
    with (
        tempfile.TemporaryDirectory() as folder,
        dask.config.set(temporary_directory=folder),
        LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            memory_limit=memory_limit,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
            silence_logs=logging.ERROR,
        ) as local,
        Client(local) as client,
    ):
        yield client, folder
        # A worker that closes in the middle of a heartbeat logs a traceback.
        client.run(logging.disable)


def everywhere(client: Client, function: Callable[[], object]) -> None:
    """Call it in each process, without a cluster, to load the compiled code."""
    _alone(function)  # first, so that the workers find it compiled
    tasks = [client.submit(_alone, function, workers=[w], pure=False) for w in client.nthreads()]
    client.gather(tasks)


def _alone(function: Callable[[], object]) -> None:
    with dask.config.set(scheduler="sync"):
        function()


def measure(client: Client, work: Callable[[], object]) -> Record:
    """Time, tasks, traffic and peak memory. The scheduler is a thread of the driver's process.

    The scheduler hears heartbeats and the driver's polls while it waits, whatever the rows. That
    much of its CPU time is measured on the idle cluster, and left out.
    """
    processes = client.run(_start_meters)
    _start_meters()
    with watching(client):
        idle = client.run_on_scheduler(_idle_share)
    before = _counters(client)
    work()
    record = {name: count - before[name] for name, count in _counters(client).items()}
    record["scheduler_idle_cpu"] = idle * record["seconds"]
    record["scheduler_cpu"] = max(record["scheduler_cpu"] - record["scheduler_idle_cpu"], 0)
    return record | {
        "cpu": record["workers_cpu"] + record["scheduler_cpu"] + record["driver_cpu"],
        "driver_peak_mb": _peak_mb(),
        "worker_peak_mb": max(client.run(_peak_mb).values()),
        "restarts": len(processes.items() - client.run(os.getpid).items()),
    }


async def _idle_share() -> float:
    await asyncio.sleep(1)  # the last tasks are still being forgotten
    started = time.thread_time()
    await asyncio.sleep(_IDLE_SECONDS)
    return (time.thread_time() - started) / _IDLE_SECONDS


def _counters(client: Client) -> dict[str, float]:
    tasks, scheduler = client.run_on_scheduler(
        lambda dask_scheduler: (dask_scheduler.n_tasks, time.thread_time())
    )
    return {
        "seconds": time.perf_counter(),
        "tasks": tasks,
        "workers_cpu": sum(client.run(time.process_time).values()),
        "scheduler_cpu": scheduler,
        "driver_cpu": time.process_time() - scheduler,
        "workers_sent_mb": sum(client.run(_sent_mb).values()),
        "scheduler_sent_mb": _sent_mb(),
    }


def _start_meters() -> int:
    """Forget the peak of memory, and count what is sent: Dask's counters miss its shuffles."""
    Path("/proc/self/clear_refs").write_text("5")
    write = TCP.write

    async def counted(*arguments: object, **settings: object) -> int:
        global _sent
        n_bytes = await write(*arguments, **settings)
        _sent += n_bytes
        return n_bytes

    TCP.write = counted
    return os.getpid()


def _sent_mb() -> float:
    return _sent / 1e6


def _peak_mb() -> float:
    """Linux's high-water mark of resident memory, which no short spike escapes."""
    kibibytes = Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]
    return int(kibibytes) * 1024 / 1e6
