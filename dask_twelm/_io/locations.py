"""Where a store lives, and how a new one takes the place of an old one."""

from __future__ import annotations

import glob
import os
import re
import shutil
import uuid
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import PurePosixPath
from typing import Any

import fsspec
import zarr
from zarr.storage import FsspecStore, LocalStore, ZipStore

from .retries import with_retries
from .zarr_format import MARK, VERSION, StoreError

_ROOT_FILES = ("zarr.json", ".zgroup", ".zarray")
_DRAFT = ".partial-"


@dataclass(frozen=True)
class Location:
    """An absolute local path, or an fsspec URL with its options."""

    url: str
    options: dict[str, Any] = field(default_factory=dict, repr=False)

    @classmethod
    def of(cls, path: str | os.PathLike, options: dict[str, Any] | None = None) -> Location:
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

    def has(self, key: str) -> bool:
        return replace(self, url=f"{self.url}/{key}").kind() is not None

    def store(self, read_only: bool = False) -> Any:
        if self.local:
            return LocalStore(self.url, read_only=read_only)
        return FsspecStore.from_url(self.url, self.options, read_only=read_only)

    def open(self) -> zarr.Array | zarr.Group:
        """Open what is here for reading. Nothing is ever created."""
        try:
            store, inner = self._readable()
            return zarr.open(store, path=inner, mode="r")
        except (FileNotFoundError, NotADirectoryError) as error:
            raise FileNotFoundError(self._why_absent()) from error
        except (ValueError, TypeError, KeyError, zipfile.BadZipFile) as error:
            raise StoreError(f"Cannot open {self} as a Zarr store: {error}") from error

    def _readable(self) -> tuple[Any, str]:
        if self.local and os.path.isfile(self.url):
            with zipfile.ZipFile(self.url) as archive:
                members = [PurePosixPath(name) for name in archive.namelist()]
            # `zip -r` puts the store's own folder inside the archive.
            roots = [member.parent.parts for member in members if member.name in _ROOT_FILES]
            root = min(roots, key=len, default=())
            return ZipStore(self.url, mode="r"), "/".join(root)
        if not self.local and self.url.endswith(".zip") and "::" not in self.url:
            protocol = self.url.partition("://")[0]
            return Location(f"zip::{self.url}", {protocol: self.options}).store(True), ""
        return self.store(read_only=True), ""

    def _why_absent(self) -> str:
        message = f"There is no Zarr store at {self}."
        if not self.local:
            return f"{message} Check the path, that the bucket exists, and storage_options."
        if drafts := glob.glob(f"{glob.escape(self.url)}{_DRAFT}*"):
            return f"{message} A write was interrupted or is still running: see {drafts[0]}."
        return message

    def check_writable(self, overwrite: bool) -> bool:
        """Refuse to destroy anything unasked. Returns whether a store is here now."""
        if self.url.endswith(".zip"):
            raise ValueError(f"Cannot write {self}: write a folder, and zip it afterwards.")
        filesystem, path = self.filesystem()
        if not filesystem.exists(path) or (filesystem.isdir(path) and not filesystem.ls(path)):
            return False
        if not any(self.has(name) for name in _ROOT_FILES):
            raise FileExistsError(f"{self} exists and is not a Zarr store; choose another path.")
        parent = replace(self, url=self.url.rstrip("/").rpartition("/")[0])
        if any(parent.has(name) for name in _ROOT_FILES) and isinstance(self.open(), zarr.Array):
            raise FileExistsError(f"{self} is an array of another store; choose another path.")
        if not overwrite:
            raise FileExistsError(f"{self} exists. Pass overwrite=True to replace it.")
        return True

    def start(self) -> zarr.Group:
        """Create a group that says it is unfinished."""
        mark = {"version": VERSION, "complete": False}
        return zarr.create_group(self.store(), zarr_format=3, attributes={MARK: mark})

    def remove(self) -> None:
        # The root goes first: a task that is still writing sees that, and tidies up after itself.
        filesystem, path = self.filesystem()
        with suppress(OSError):
            filesystem.rm_file(f"{path}/zarr.json")
        if self.local:
            shutil.rmtree(path, ignore_errors=True)
        else:
            with suppress(OSError):
                filesystem.rm(path, recursive=True)

    def sibling(self, infix: str) -> Location:
        return replace(self, url=f"{self.url}{infix}{uuid.uuid4().hex[:8]}")


@contextmanager
def drafting(target: Location, overwrite: bool) -> Iterator[Location]:
    """Give a place to write to, and make it `target` only if the block succeeds."""
    occupied = target.check_writable(overwrite)
    # Object stores cannot rename, so there a draft is worth its copy only to protect old data.
    draft = target.sibling(_DRAFT) if occupied or target.local else target
    try:
        yield draft
        if draft is not target:
            occupied = target.check_writable(overwrite)  # Hours may have gone by.
    except BaseException:
        draft.remove()
        raise
    if target.local:
        _rename(draft, target, occupied)
    elif draft is not target:
        _copy(draft, target)


def _rename(draft: Location, target: Location, occupied: bool) -> None:
    old = target.sibling(".old-")
    try:
        if occupied:
            os.rename(target.url, old.url)
        os.replace(draft.url, target.url)
    except BaseException:
        if os.path.exists(old.url) and not os.path.exists(target.url):
            os.rename(old.url, target.url)
        draft.remove()
        raise
    old.remove()


def _copy(draft: Location, target: Location) -> None:
    filesystem, source = draft.filesystem()
    _, destination = target.filesystem()
    keys = [path.removeprefix(source) for path in filesystem.find(source)]
    keys.remove("/zarr.json")
    try:
        target.remove()
        target.start()
        filesystem.copy([source + key for key in keys], [destination + key for key in keys])
        filesystem.cp_file(f"{source}/zarr.json", f"{destination}/zarr.json")
    except Exception as error:
        raise StoreError(
            f"Could not replace {target}: {error}. The new store is complete at {draft}."
        ) from error
    draft.remove()
