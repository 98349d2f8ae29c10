"""One file of plain arrays and JSON, written whole or not at all."""

from __future__ import annotations

import json
import os
import uuid
import zipfile
import zlib
from contextlib import suppress
from typing import Any

import fsspec
import numpy as np
from fsspec.implementations.local import LocalFileSystem

from .._types import Place


def write_archive(
    path: Place,
    header: dict[str, Any],
    arrays: dict[str, np.ndarray],
    storage_options: dict[str, Any] | None = None,
) -> None:
    """Write an .npz file, with `header` as JSON text in the array "header"."""
    filesystem, target = fsspec.url_to_fs(os.fspath(path), **(storage_options or {}))
    members: dict[str, Any] = {"header": np.array(json.dumps(header)), **arrays}
    local = isinstance(filesystem, LocalFileSystem)
    if local and (os.path.isdir(target) or not os.path.isdir(os.path.dirname(target))):
        raise ValueError(f"Cannot write {target}: give a file name in a folder that exists.")
    draft = f"{target}.{uuid.uuid4().hex[:8]}.partial"
    try:
        with filesystem.open(draft, "wb") as file:
            np.savez(file, **members)
            if local:
                file.flush()
                os.fsync(file.fileno())
        move = os.replace if local else filesystem.mv
        move(draft, target)
    except BaseException:
        with suppress(OSError):
            filesystem.rm(draft)
        raise


def read_archive(
    path: Place, kind: str, version: int, storage_options: dict[str, Any] | None = None
) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """The header and arrays of a file whose header says it is a `kind` of `version` or older."""
    filesystem, source = fsspec.url_to_fs(os.fspath(path), **(storage_options or {}))
    damage = (zipfile.BadZipFile, zlib.error, EOFError, KeyError, OSError, RuntimeError, ValueError)
    with filesystem.open(source, "rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                # NumPy stops reading at an array's end, which can be short of the checksum.
                if archive.testzip() is not None:
                    raise zipfile.BadZipFile
            file.seek(0)
            with np.load(file, allow_pickle=False) as members:
                arrays = dict(members)
            header = json.loads(arrays.pop("header").item())
            if header["format"] != kind:
                raise ValueError
            found = header["version"]
        except damage:
            raise ValueError(f"{source} is damaged, or is not a {kind} file.") from None
    if found > version:
        raise ValueError(
            f"{source} has format version {found}, and this release reads up to {version}. "
            "Upgrade dask-twelm."
        )
    return header, arrays
