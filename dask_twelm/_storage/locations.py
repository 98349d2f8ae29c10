"""A place on a disk or behind a URL, what is found there, and which failures are worth a retry."""

from __future__ import annotations

import errno
import glob
import os
import re
import time
import zipfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import PurePosixPath
from typing import TypeVar

import fsspec
import zarr
from zarr.abc.store import Store
from zarr.storage import FsspecStore, LocalStore, ZipStore

from .._types import Place, StorageOptions

ROOT = "zarr.json"
DRAFT = ".partial-"
_ROOT_FILES = (ROOT, ".zgroup", ".zarray")

Result = TypeVar("Result")

_PAUSES = (0.1, 0.4, 1.6, 6.4)  # Seconds.


class StoreError(OSError):
    """A store is damaged, unfinished, or no longer the one that was opened."""


@dataclass(frozen=True)
class Location:
    """An absolute local path, or an fsspec URL with its options."""

    url: str
    options: dict[str, object] = field(default_factory=dict, repr=False)

    @classmethod
    def of(cls, path: Place, options: StorageOptions = None) -> Location:
        if not isinstance(path, str | os.PathLike):
            raise TypeError(f"The path of a store must be a path or a URL, not {type(path)}.")
        url = os.fspath(path).removeprefix("file://")
        if "://" in url:
            return cls(url.rstrip("/"), dict(options or {}))
        if options:
            raise ValueError(f"storage_options apply to URLs, but {url} is a local path.")
        return cls(os.path.realpath(os.path.expanduser(url)))

    def __str__(self) -> str:
        return re.sub(r"://[^/]*@", "://", self.url)  # Messages must not show a password.

    def __truediv__(self, key: str) -> Location:
        return self.sibling(f"/{key}")

    def sibling(self, suffix: str) -> Location:
        return replace(self, url=self.url + suffix)

    @property
    def local(self) -> bool:
        return "://" not in self.url

    def filesystem(self) -> tuple[fsspec.AbstractFileSystem, str]:
        if self.local:  # fsspec would cut the path at "::", and so name another one.
            return fsspec.filesystem("file"), os.path.abspath(os.path.expanduser(self.url))
        filesystem, path = fsspec.url_to_fs(self.url, **self.options)
        filesystem.invalidate_cache()  # Others write behind this one's back.
        return filesystem, path

    def kind(self) -> str | None:
        """Whether a "file" or a "directory" is here. fsspec's `exists` takes any error for no."""
        filesystem, path = self.filesystem()
        try:
            return with_retries(self, lambda: filesystem.info(path))["type"]
        except (FileNotFoundError, NotADirectoryError):
            return None

    def keys(self) -> set[str]:
        """The files under this folder, at any depth."""
        filesystem, path = self.filesystem()
        found = with_retries(self, lambda: filesystem.find(path))
        return {name.removeprefix(f"{path}/") for name in found if name.startswith(f"{path}/")}

    def read(self) -> bytes | None:
        filesystem, path = self.filesystem()
        with suppress(FileNotFoundError):
            return with_retries(self, lambda: filesystem.cat_file(path))
        return None

    def write(self, content: bytes, **how: str) -> None:
        filesystem, path = self.filesystem()
        if self.local:
            with_retries(self, lambda: os.makedirs(os.path.dirname(path), exist_ok=True))
        with_retries(self, lambda: filesystem.pipe_file(path, content, **how))

    def create(self, content: bytes) -> bool:
        """Write a file unless one is here. Of two writers at once, only one gets True."""
        if self.read() is None:
            try:
                self.write(content, mode="create")
            except OSError:
                if self.read() is None:  # Not every server has conditional writes.
                    self.write(content)
        return self.read() == content

    def remove(self) -> None:
        filesystem, path = self.filesystem()
        with suppress(FileNotFoundError):
            with_retries(self, lambda: filesystem.rm_file(path))

    def store(self, read_only: bool = False) -> Store:
        if self.local:
            return LocalStore(self.url, read_only=read_only)
        store = FsspecStore.from_url(self.url, self.options, read_only=read_only)
        store.fs.invalidate_cache()  # A chunk that an old listing lacks would read as absent.
        return store

    def open(self) -> zarr.Array | zarr.Group:
        """Open what is here for reading. Nothing is ever created."""
        try:
            store, inner = with_retries(self, self._readable)
            return with_retries(self, lambda: zarr.open(store, path=inner, mode="r"))
        except (FileNotFoundError, NotADirectoryError) as error:
            raise FileNotFoundError(self._why_absent()) from error
        except (ValueError, TypeError, KeyError, zipfile.BadZipFile) as error:
            raise StoreError(f"Cannot open {self} as a Zarr store: {error}") from error

    def _readable(self) -> tuple[Store, str]:
        if self.local and os.path.isfile(self.url):
            with zipfile.ZipFile(self.url) as archive:
                members = [PurePosixPath(name) for name in archive.namelist()]
            # `zip -r` puts the store's own folder inside the archive.
            roots = [member.parent.parts for member in members if member.name in _ROOT_FILES]
            root = min(roots, key=len, default=())
            return ZipStore(self.url, mode="r"), "/".join(root)
        if not self.local and self.url.endswith(".zip") and "::" not in self.url:
            self.filesystem()  # Forget the size that an old listing gave.
            protocol = self.url.partition("://")[0]
            return Location(f"zip::{self.url}", {protocol: self.options}).store(True), ""
        return self.store(read_only=True), ""

    def _why_absent(self) -> str:
        message = f"There is no Zarr store at {self}."
        if not self.local:
            return f"{message} Check the path, that the bucket exists, and storage_options."
        if drafts := glob.glob(f"{glob.escape(self.url)}{DRAFT}*"):
            return f"{message} A write was interrupted or is still running: see {drafts[0]}."
        return message

    def check_writable(self, overwrite: bool) -> bool:
        """Refuse to destroy anything unasked. Returns whether a store is here now."""
        if self.url.endswith(".zip"):
            raise ValueError(f"Cannot write {self}: write a folder, and zip it afterwards.")
        if not self.local and "://" not in self.url.rpartition("::")[2]:
            raise ValueError(f"Cannot write {self}: fsspec ends a name at '::'; choose another.")
        filesystem, path = self.filesystem()
        kind = self.kind()
        if not kind or (kind != "file" and not with_retries(self, lambda: filesystem.ls(path))):
            return False
        if not self.is_zarr():
            raise FileExistsError(f"{self} exists and is not a Zarr store; choose another path.")
        parent = replace(self, url=self.url.rpartition("/")[0])
        if parent.is_zarr() and isinstance(self.open(), zarr.Array):
            raise FileExistsError(f"{self} is an array of another store; choose another path.")
        if not overwrite:
            raise FileExistsError(f"{self} exists. Pass overwrite=True to replace it.")
        return True

    def check_file_writable(self, overwrite: bool) -> None:
        """`check_writable`, for a single file. A folder is never replaced by one."""
        kind = self.kind()
        if kind == "directory":
            raise IsADirectoryError(f"{self} is a folder; give the name of a file.")
        if kind and not overwrite:
            raise FileExistsError(f"{self} exists. Pass overwrite=True to replace it.")
        if self.local and not os.access(os.path.dirname(self.filesystem()[1]), os.W_OK):
            raise OSError(f"Cannot write {self}: its folder is missing or read-only.")

    def is_zarr(self) -> bool:
        return any((self / name).kind() for name in _ROOT_FILES)


def with_retries(place: object, action: Callable[[], Result]) -> Result:
    """Run `action`, which reads or writes `place` and is safe to repeat.

    A failure that should pass but does not is a `ConnectionError`, and refused access is a
    `PermissionError`, so that callers take neither for a missing or damaged file.
    """
    pauses = iter(_PAUSES)
    while True:
        try:
            return action()
        except Exception as error:
            # fsspec reports any failed HTTP request as a missing file, with the truth as its cause.
            cause = error.__cause__ or error
            if _status(cause) in (401, 403):
                raise PermissionError(f"Access to {place} was refused: {cause}") from error
            explain_full_disk(place, error)
            if not (_is_passing(error) or _is_passing(cause)):
                raise
            if (pause := next(pauses, None)) is None:
                raise ConnectionError(
                    f"Cannot reach {place}: {str(cause) or type(cause).__name__}. "
                    "Check the address and the connection, or try again later."
                ) from error
        time.sleep(pause)


def explain_full_disk(place: object, error: Exception) -> None:
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        message = f"The disk is too full for {place}. Free space, or give another path."
        raise OSError(error.errno, message) from error


def _is_passing(error: BaseException) -> bool:
    # By name, because aiohttp and botocore, which define most of them, are optional.
    kinds = "(Client)?ConnectionError|TimeoutError|ClientPayloadError|HTTPClientError"
    busy = errno.EAGAIN, errno.EBUSY, errno.EMFILE, errno.ENFILE, errno.ESTALE
    return (
        any(re.fullmatch(kinds, kind.__name__) for kind in type(error).__mro__)
        or getattr(error, "errno", None) in busy
        or _status(error) in (408, 429, 500, 502, 503, 504)
    )


def _status(error: BaseException) -> int | None:
    """The HTTP status in an error from botocore or aiohttp."""
    if isinstance(response := getattr(error, "response", None), dict):
        return response.get("ResponseMetadata", {}).get("HTTPStatusCode")
    return getattr(error, "status", None)
