"""How a new file or store comes to its place without harm to an old one or to another writer's.

Files are named one by one here: fsspec's `rm`, `copy` and `mv` read [, * and ? as patterns.
"""

from __future__ import annotations

import json
import os
import shutil
import stat
import tempfile
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from .locations import DRAFT, ROOT, Location, StoreError, explain_full_disk, with_retries
from .store import MARK, VERSION, write_id_in


@contextmanager
def replacing(target: Location, overwrite: bool = True) -> Iterator[str]:
    """Give a local path to write to, and make that file `target` only if the block succeeds."""
    target.check_file_writable(overwrite)
    filesystem, path = target.filesystem()
    folder, name = os.path.split(path)
    # Readers of a folder of tables pass over names that begin with a dot.
    name = f".{name}{DRAFT}{uuid.uuid4().hex[:8]}"
    # The folder is private, so nobody can open the draft before it has its permissions.
    with tempfile.TemporaryDirectory(prefix=name, dir=folder if target.local else None) as private:
        draft = os.path.join(private, name)
        try:
            yield draft
            with open(draft, "rb+") as file:
                os.fsync(file.fileno())
        except OSError as error:
            explain_full_disk(target if target.local else draft, error)
            raise
        target.check_file_writable(overwrite)  # Hours may have gone by.
        if target.local:
            _keep_permissions(path, draft)
            os.replace(draft, path)
        elif filesystem.async_impl:  # Object stores cannot rename, but show only finished uploads.
            with_retries(target, lambda: filesystem.put_file(draft, path))
        else:
            try:
                with_retries(target, lambda: filesystem.put_file(draft, f"{folder}/{name}"))
                with_retries(target, lambda: filesystem.mv(f"{folder}/{name}", path))
            except BaseException:
                with suppress(OSError):
                    filesystem.rm_file(f"{folder}/{name}")
                raise


def _keep_permissions(old: str, new: str) -> None:
    """Let nobody read what replaces `old` who could not read that."""
    try:
        found = os.stat(old)
    except FileNotFoundError:
        return
    mode = stat.S_IMODE(found.st_mode)
    try:
        if os.stat(new).st_gid != found.st_gid:
            os.chown(new, -1, found.st_gid)
    except OSError:
        mode &= ~stat.S_IRWXG
    with suppress(PermissionError):  # Some file systems have no permissions.
        os.chmod(new, mode)


@dataclass(frozen=True)
class Draft:
    """An unfinished group. It is ours for as long as its metadata holds our `write_id`."""

    location: Location
    write_id: str

    def metadata(self, attributes: Mapping[str, object] = {}, **state: object) -> bytes:
        mark = {"version": VERSION, "write_id": self.write_id, "complete": False, **state}
        group = {"zarr_format": 3, "node_type": "group", "attributes": {**attributes, MARK: mark}}
        return json.dumps(group, indent=2).encode()

    def finish(self, arrays: list[str], attributes: Mapping[str, object]) -> None:
        self.check_ours()
        (self.location / ROOT).write(self.metadata(attributes, complete=True, arrays=arrays))

    def check_ours(self, just_written: str | None = None) -> None:
        """Stop unless the draft is ours. A task may outlive it, and then takes its file back."""
        root = (self.location / ROOT).read()
        if write_id_in(root) == self.write_id:
            return
        if self.location.local:
            self.discard()
        elif root is None and just_written:
            (self.location / just_written).remove()
        raise StoreError(
            f"{self.location} was removed or replaced, or this worker cannot see that path. "
            "Every worker needs the same file system or bucket."
        )

    def discard(self) -> None:
        """Remove the draft, unless another write has taken its place."""
        if self.location.local:  # Its name is unique.
            shutil.rmtree(self.location.url, ignore_errors=True)
            return
        with suppress(OSError):
            # The root goes last, so that what an interruption leaves can be overwritten.
            if self._remove_files(if_written_by=self.write_id):
                (self.location / ROOT).remove()
                self._remove_files(if_written_by=None)  # From tasks that finished meanwhile.

    def _remove_files(self, if_written_by: str | None) -> bool:
        keys = self.location.keys() - {ROOT}  # Before the check, so none is a later writer's.
        if allowed := write_id_in((self.location / ROOT).read()) == if_written_by:
            _for_each(keys, lambda key: (self.location / key).remove())
        return allowed


@contextmanager
def drafting(target: Location, overwrite: bool) -> Iterator[Draft]:
    """Give a group to write to, and make it `target` only if the block succeeds."""
    occupied = target.check_writable(overwrite)
    write_id = uuid.uuid4().hex
    # Object stores cannot rename, so there a draft is worth its copy only to protect old data.
    in_place = not (occupied or target.local)
    draft = Draft(target if in_place else target.sibling(DRAFT + write_id[:8]), write_id)
    try:
        if occupied and target.local:
            os.mkdir(draft.location.url, 0o700)
            _keep_permissions(target.url, draft.location.url)
        if not (draft.location / ROOT).create(draft.metadata()):
            raise FileExistsError(f"Another write has just created {target}; choose another path.")
        yield draft
        if not in_place:
            occupied = target.check_writable(overwrite)  # Hours may have gone by.
        if target.local:
            _rename(draft, target, occupied)
    except BaseException:
        draft.discard()
        raise
    if not (in_place or target.local):
        _copy(draft, target)


def _rename(draft: Draft, target: Location, occupied: bool) -> None:
    old = f"{target.url}.old-{draft.write_id[:8]}"
    try:
        if occupied:
            os.rename(target.url, old)
        os.replace(draft.location.url, target.url)  # This fails if another store got there first.
    except BaseException:
        if os.path.exists(old) and not os.path.exists(target.url):
            os.rename(old, target.url)
        raise
    shutil.rmtree(old, ignore_errors=True)


def _copy(draft: Draft, target: Location) -> None:
    filesystem, source = draft.location.filesystem()
    _, destination = target.filesystem()

    def copy(key: str) -> None:
        with_retries(target, lambda: filesystem.cp_file(f"{source}/{key}", f"{destination}/{key}"))

    lock = target.sibling(".lock")  # Two copies at once would mix their chunks.
    try:
        keys = draft.location.keys()
        if not lock.create(draft.metadata()):
            raise FileExistsError(f"another write is replacing it; if none is, delete {lock}")
        try:
            (target / ROOT).write(draft.metadata())
            _for_each(target.keys() - {ROOT}, lambda key: (target / key).remove())
            _for_each(keys - {ROOT}, copy)
            copy(ROOT)
        finally:
            lock.remove()
    except Exception as error:
        raise StoreError(
            f"Could not replace {target}: {error}. The new store is complete at {draft.location}."
        ) from error
    draft.discard()


def _for_each(keys: Iterable[str], request: Callable[[str], None]) -> None:
    with ThreadPoolExecutor(32) as pool:
        list(pool.map(request, keys))
