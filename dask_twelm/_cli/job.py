"""What the commands that read rows have in common: a cluster, a temporary folder, and an input."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields, replace
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import click
import dask

from .._progress import Progress
from .._storage.locations import Location
from .._storage.scratch import Scratch
from .files.files import CsvOptions, is_table
from .session import Session
from .store_input import StoreInput

if TYPE_CHECKING:
    from .table_input import TableInput


class Job:
    """Made from the options `reading` and `session`. `output` is what the command will write."""

    def __init__(self, output: str | None, scratch: str | None, **given: Any) -> None:
        self.csv = CsvOptions(**{field.name: given.pop(field.name) for field in fields(CsvOptions)})
        self.session = Session(**given)
        self.progress = Progress(not self.session.quiet)
        self.output = Location.of(output) if output else None
        remote = bool(self.session.scheduler or self.session.scheduler_file)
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

    def open(self, path: str) -> StoreInput | TableInput:
        if is_table(Location.of(path), self.csv):
            return self.open_table(path)
        source = StoreInput(path)
        self.protect(source.store.location, "the input store")
        return source

    def open_table(self, path: str) -> TableInput:
        require_arrow()
        from .files.reading import TableFiles
        from .table_input import TableInput

        table = TableFiles(Location.of(path), self.csv, self.progress)
        for file in table.files:
            self.protect(file, "a file of the input")
        return TableInput(table, self.scratch, self.session.write)

    def protect(self, place: Location, what: str) -> None:
        """Not even --overwrite replaces what the command reads."""
        if place == self.output:
            raise click.UsageError(f"The output is {what}; it needs a path of its own.")

    @contextmanager
    def running(self) -> Iterator[None]:
        """A local cluster stops before the temporary folder goes, so nothing writes there later."""
        with self.scratch, self.session.cluster():
            yield


def require_arrow() -> None:
    if not find_spec("pyarrow"):
        raise ImportError("Parquet and CSV need pyarrow: pip install pyarrow")
