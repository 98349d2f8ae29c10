"""Where a command runs, and what it says meanwhile."""

from __future__ import annotations

import logging
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import click
import dask
import dask.array as da
from dask.core import flatten
from dask.highlevelgraph import HighLevelGraph
from dask.utils import parse_bytes, parse_timedelta
from distributed import Client, LocalCluster

from .._passes.runner import Runner
from .._progress import Progress


@dataclass(frozen=True)
class Session:
    scheduler: str | None
    scheduler_file: str | None
    workers: int | None
    memory_limit: str | None
    quiet: bool

    def __post_init__(self) -> None:
        if self.scheduler and self.scheduler_file:
            raise click.UsageError("Give --scheduler or --scheduler-file, not both.")
        if self._remote and (self.workers is not None or self.memory_limit):
            raise click.UsageError("--workers and --memory-limit apply only to a local cluster.")
        if self.memory_limit and self.workers == 0:
            raise click.UsageError("--memory-limit needs worker processes, not --workers 0.")
        if self.memory_limit:
            parse_bytes(self.memory_limit)

    @property
    def _remote(self) -> bool:
        return bool(self.scheduler or self.scheduler_file)

    @contextmanager
    def cluster(self) -> Iterator[None]:
        """Make the chosen cluster the active one; a local one lasts only as long as this."""
        with ExitStack() as stack:
            if self.workers != 0:
                client = stack.enter_context(self._connect(stack))
                Progress(not self.quiet).say(f"Dashboard: {client.dashboard_link}")
            yield

    def _connect(self, stack: ExitStack) -> Client:
        if self.scheduler_file:
            _wait_for(self.scheduler_file)
        if self._remote:
            return Client(self.scheduler, scheduler_file=self.scheduler_file)
        cluster = LocalCluster(
            n_workers=self.workers,
            memory_limit=self.memory_limit or "auto",
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            # Workers would log, with a traceback, each error that the command reports anyway.
            silence_logs=logging.WARNING
            if os.environ.get("DASK_TWELM_TRACEBACK")
            else logging.CRITICAL,
        )
        return Client(stack.enter_context(cluster))

    def write(self, *arrays: da.Array) -> None:
        """Compute arrays whose tasks write a store, and show the progress."""
        keys = list(flatten([array.__dask_keys__() for array in arrays]))
        graph = HighLevelGraph.merge(*(array.__dask_graph__() for array in arrays))
        with Runner(Progress(not self.quiet)) as runner:
            runner.run("write", dict(da.optimize(graph, keys)), keys, keys)


def _wait_for(scheduler_file: str) -> None:
    """A job script may start its scheduler a moment earlier, but Dask would wait for ever."""
    timeout = parse_timedelta(dask.config.get("distributed.comm.timeouts.connect"))
    deadline = time.monotonic() + timeout
    while not os.path.exists(scheduler_file):
        if time.monotonic() > deadline:
            raise FileNotFoundError(f"{scheduler_file} did not appear within {timeout:g} s.")
        time.sleep(0.1)
