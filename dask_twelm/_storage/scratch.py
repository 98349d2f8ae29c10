"""A temporary folder that the driver and all workers share."""

from __future__ import annotations

import os
import shutil
import uuid
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

from .locations import Location

_MARKER = "in-use"


@dataclass(frozen=True)
class Scratch:
    """It is made when it is first needed, and removed on leaving."""

    location: Location
    private: bool  # whether other users are kept out; remote workers may run as another user

    @classmethod
    def under(cls, parent: Location, private: bool) -> Scratch:
        # Readers of a folder of tables, this package's too, pass over names that begin with a dot.
        return cls(parent / f".dask-twelm-{uuid.uuid4().hex[:12]}", private)

    def make(self) -> Location:
        try:
            if self.location.local:
                os.makedirs(self.location.url, 0o700 if self.private else 0o777, exist_ok=True)
            (self.location / _MARKER).write(b"")
        except OSError as error:
            raise OSError(
                f"Cannot make the temporary folder {self.location}: {error} "
                "Name another place with --scratch."
            ) from error
        return self.location

    def check_shared(self) -> None:
        """A worker calls this before it writes here."""
        if (self.location / _MARKER).kind() is None:
            raise FileNotFoundError(
                f"A worker cannot see the temporary folder {self.location}. Name a folder or a "
                "bucket that all workers share with --scratch."
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(OSError):
            (self.location / _MARKER).remove()  # Tasks that are still running stop at this.
            if self.location.local:
                shutil.rmtree(self.location.url)
            else:
                for key in self.location.keys():  # noqa: SIM118
                    (self.location / key).remove()
