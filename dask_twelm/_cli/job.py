"""What the commands that read rows have in common: an output, a cluster and a temporary folder."""

from __future__ import annotations

import logging
import os
import tempfile
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property

import click
import dask
import dask.array as da
from dask.core import flatten
from dask.highlevelgraph import HighLevelGraph
from dask.utils import parse_bytes, parse_timedelta
from distributed import Client, LocalCluster

from .._passes.runner import Runner
from .._progress import Progress
from .._storage.drafts import Draft
from .._storage.locations import ROOT, Location
from .spellings import CsvOptions

# Readers of a folder of tables, this package's too, pass over names that begin with a dot.
_SCRATCH = ".dask-twelm-"


@dataclass
class Job:
    """Most fields are options. `claimed` is the output."""

    csv: CsvOptions
    scratch_folder: str | None
    scheduler: str | None
    scheduler_file: str | None
    workers: int | None
    memory_limit: str | None
    quiet: bool
    overwrite: bool = False
    claimed: Location | None = None

    def __post_init__(self) -> None:
        self.is_remote = bool(self.scheduler or self.scheduler_file)
        if self.scheduler and self.scheduler_file:
            raise click.UsageError("Give --scheduler or --scheduler-file, not both.")
        if self.is_remote and (self.workers is not None or self.memory_limit):
            raise click.UsageError("--workers and --memory-limit apply only to a local cluster.")
        if self.memory_limit and self.workers == 0:
            raise click.UsageError("--memory-limit needs worker processes, not --workers 0.")
        self.progress, self._stack, self._files = Progress(not self.quiet), ExitStack(), ExitStack()

    def claim(self, path: str, is_file: bool) -> Location:
        """Find out now, and not after hours of work, whether the output can be written."""
        self.claimed = place = Location.of(path)
        (place.check_file_writable if is_file else place.check_writable)(self.overwrite)
        return place

    def protect(self, place: Location, what: str) -> None:
        """Not even --overwrite replaces what the command reads."""
        if place == self.claimed:
            raise click.UsageError(f"The output is {what}; it needs a path of its own.")

    @cached_property
    def scratch(self) -> Draft:
        parent = Location.of(dask.config.get("temporary-directory", None) or tempfile.gettempdir())
        if self.scratch_folder or self.is_remote:
            parent = Location.of(self.scratch_folder or os.curdir)
        if self.is_remote and self.claimed and not self.scratch_folder:
            # Other machines have a /tmp of their own, but usually share the folder of the results.
            parent = replace(self.claimed, url=self.claimed.url.rpartition("/")[0])
        name = uuid.uuid4().hex[:12]
        draft = Draft(parent / f"{_SCRATCH}{name}", name)
        self._files.callback(draft.discard)
        if parent.local:  # Remote workers may run as another user.
            os.makedirs(draft.location.url, 0o777 if self.is_remote else 0o700)
        (draft.location / ROOT).write(draft.metadata())
        return draft

    @contextmanager
    def running(self) -> Iterator[None]:
        """A local cluster stops before the temporary folder goes, so nothing writes there later."""
        with self._files, self._stack:
            if self.workers != 0:
                client = self._stack.enter_context(self._connect())
                self.progress.say(f"Dashboard: {client.dashboard_link}")
            try:
                yield
            except OSError as error:
                if _SCRATCH in str(error):
                    error.add_note("Name a folder or a bucket that all share with --scratch.")
                raise

    def _connect(self) -> Client:
        # A job script may start its scheduler a moment earlier, but Dask would wait for ever.
        timeout = parse_timedelta(dask.config.get("distributed.comm.timeouts.connect"))
        deadline = time.monotonic() + timeout
        while self.scheduler_file and not os.path.exists(self.scheduler_file):
            if time.monotonic() > deadline:
                raise FileNotFoundError(f"{self.scheduler_file} did not appear in {timeout:g} s.")
            time.sleep(0.1)
        if self.is_remote:
            return Client(self.scheduler, scheduler_file=self.scheduler_file)
        # Workers would log, with a traceback, each error that the command reports anyway.
        level = logging.WARNING if os.environ.get("DASK_TWELM_TRACEBACK") else logging.CRITICAL
        cluster = LocalCluster(
            n_workers=self.workers,
            memory_limit=parse_bytes(self.memory_limit) if self.memory_limit else "auto",
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            silence_logs=level,
        )
        return Client(self._stack.enter_context(cluster))

    def write(self, *arrays: da.Array) -> None:
        """Compute arrays whose tasks write a store, and show the progress."""
        keys = list(flatten([array.__dask_keys__() for array in arrays]))
        graph = HighLevelGraph.merge(*(array.__dask_graph__() for array in arrays))
        with Runner(self.progress) as runner:
            runner.run("write", dict(da.optimize(graph, keys)), keys, keys)
