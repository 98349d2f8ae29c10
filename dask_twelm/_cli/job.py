"""What the commands that read rows have in common: a cluster, a temporary folder, and an input."""

from __future__ import annotations

import logging
import os
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

import click
import dask
import dask.array as da
from dask.core import flatten
from dask.highlevelgraph import HighLevelGraph
from dask.utils import parse_bytes, parse_timedelta
from distributed import Client, LocalCluster

from .._passes.runner import Runner
from .._progress import Progress
from .._storage.locations import Location
from .cubes import CubeInput, holds_cube
from .files.paths import Scratch, is_table
from .files.reading import TableFiles
from .inputs import Selection, StoreInput, TableInput
from .options import OTHER_FORMATS, CsvOptions


class Job:
    """Made from `options.job`. `output` is what the command will write."""

    def __init__(
        self,
        output: str | None,
        scratch: str | None,
        scheduler: str | None,
        scheduler_file: str | None,
        workers: int | None,
        memory_limit: str | None,
        quiet: bool,
        **csv: Any,
    ) -> None:
        remote = bool(scheduler or scheduler_file)
        if scheduler and scheduler_file:
            raise click.UsageError("Give --scheduler or --scheduler-file, not both.")
        if remote and (workers is not None or memory_limit):
            raise click.UsageError("--workers and --memory-limit apply only to a local cluster.")
        if memory_limit and workers == 0:
            raise click.UsageError("--memory-limit needs worker processes, not --workers 0.")
        self.scheduler, self.scheduler_file, self.workers = scheduler, scheduler_file, workers
        self.memory_limit = parse_bytes(memory_limit) if memory_limit else "auto"
        self.csv, self.progress = CsvOptions(**csv), Progress(not quiet)
        self.output = Location.of(output) if output else None
        parent = Location.of(scratch) if scratch else self._place_for_scratch(remote)
        self.scratch = Scratch.under(parent, private=not remote)

    def _place_for_scratch(self, remote: bool) -> Location:
        if not remote:
            return Location.of(
                dask.config.get("temporary-directory", None) or tempfile.gettempdir()
            )
        # Other machines have a /tmp of their own, but usually share the folder of the results.
        if self.output:
            return replace(self.output, url=self.output.url.rpartition("/")[0])
        return Location.of(os.curdir)

    def open(
        self, path: str, selection: Selection, features: Iterable[str] = ()
    ) -> StoreInput | CubeInput | TableInput:
        """The input at `path`. `features` are the names that a model will look for there."""
        if path.lower().endswith((*OTHER_FORMATS, ".csv.zip")) and not Location.of(path).is_zarr():
            raise ValueError(
                f"{Location.of(path)} is not CSV, Parquet or a Zarr store. Save or unpack it as "
                "one; `convert` does that for NumPy files."
            )
        if not is_table(place := Location.of(path)):
            self.protect(place, "the input store")
            stored = StoreInput(path)
            return CubeInput(stored.store) if holds_cube(stored.store, selection) else stored
        table = TableFiles(place, self.csv, [*selection.names, *features], self.progress)
        for file in table.files:
            self.protect(file, "a file of the input")
        return TableInput(table, self.scratch, self.write)

    def protect(self, place: Location, what: str) -> None:
        """Not even --overwrite replaces what the command reads."""
        if place == self.output:
            raise click.UsageError(f"The output is {what}; it needs a path of its own.")

    @contextmanager
    def running(self) -> Iterator[None]:
        """A local cluster stops before the temporary folder goes, so nothing writes there later."""
        with self.scratch, ExitStack() as stack:
            if self.workers != 0:
                client = stack.enter_context(self._connect(stack))
                self.progress.say(f"Dashboard: {client.dashboard_link}")
            yield

    def _connect(self, stack: ExitStack) -> Client:
        if self.scheduler_file:
            _wait_for(self.scheduler_file)
        if self.scheduler or self.scheduler_file:
            return Client(self.scheduler, scheduler_file=self.scheduler_file)
        cluster = LocalCluster(
            n_workers=self.workers,
            memory_limit=self.memory_limit,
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
        with Runner(self.progress) as runner:
            runner.run("write", dict(da.optimize(graph, keys)), keys, keys)


def _wait_for(scheduler_file: str) -> None:
    """A job script may start its scheduler a moment earlier, but Dask would wait for ever."""
    timeout = parse_timedelta(dask.config.get("distributed.comm.timeouts.connect"))
    deadline = time.monotonic() + timeout
    while not os.path.exists(scheduler_file):
        if time.monotonic() > deadline:
            raise FileNotFoundError(f"{scheduler_file} did not appear within {timeout:g} s.")
        time.sleep(0.1)
