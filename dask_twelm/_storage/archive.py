"""One file of plain arrays and JSON, written whole or not at all."""

from __future__ import annotations

import errno
import io
import json
import os
import zipfile
import zlib
from contextlib import suppress
from typing import IO, Any

import numpy as np

from .._types import Place, StorageOptions
from .drafts import replacing
from .locations import Location, with_retries

_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, KeyError, RuntimeError, TypeError, ValueError)


def write_archive(
    path: Place,
    header: dict[str, Any],
    arrays: dict[str, np.ndarray],
    storage_options: StorageOptions = None,
) -> None:
    """Write an .npz file, with `header` as JSON text in the array "header"."""
    members: dict[str, Any] = {"header": np.array(json.dumps(header)), **arrays}
    with replacing(_locate(path, storage_options)) as draft, open(draft, "wb") as file:
        np.savez(file, **members)


def read_archive(
    path: Place, format: str, newest_version: int, storage_options: StorageOptions = None
) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """The header and arrays of a file whose header names `format`, and a version that we know."""
    location = _locate(path, storage_options)
    filesystem, source = location.filesystem()

    def read() -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        # A remote file is fetched whole, because not every server offers byte ranges.
        with open(source, "rb") if location.local else io.BytesIO(filesystem.cat_file(source)) as f:
            with suppress(*_DAMAGE):
                header, arrays = _unpack(f)
                if header["format"] == format and isinstance(header["version"], int):
                    return header, arrays
            raise ValueError(f"{location} is damaged, or is not a {format} file.")

    header, arrays = with_retries(location, read)
    if header["version"] > newest_version:
        raise ValueError(
            f"{location} has format version {header['version']}, and this release reads up to "
            f"{newest_version}. Upgrade dask-twelm."
        )
    return header, arrays


def archive_exists(path: Place) -> bool:
    """Whether a file is at `path`. A server that cannot say is an error, never a no."""
    return _locate(path).kind() == "file"


def prepare_folder(path: Place) -> None:
    """Make sure that the archives of a checkpoint can be written under `path`."""
    location = _locate(path)
    if location.kind() == "file":
        raise ValueError(f"checkpoint must be a folder, but {location} is a file.")
    if location.local:
        os.makedirs(location.filesystem()[1], exist_ok=True)


def _locate(path: Place, options: StorageOptions = None) -> Location:
    # Links are not followed, so saving to one leaves alone the file that it pointed to.
    return Location(os.fspath(path).removeprefix("file://"), options or {})


def _unpack(file: IO[bytes]) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    try:
        with zipfile.ZipFile(file) as archive:
            # NumPy stops reading at an array's end, which can be short of the checksum.
            if archive.testzip() is not None:
                raise zipfile.BadZipFile
    except OSError as error:
        # A damaged offset or compression method gives these; the rest are the disk's own.
        if error.errno in (None, errno.EINVAL):
            raise zipfile.BadZipFile from None
        raise
    file.seek(0)
    with np.load(file, allow_pickle=False) as members:
        arrays = dict(members)
    return json.loads(arrays.pop("header").item()), arrays
