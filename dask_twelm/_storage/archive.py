"""One file of plain arrays and JSON, written whole or not at all."""

from __future__ import annotations

import errno
import io
import json
import math
import os
import zipfile
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from .._core.codec import require
from .._types import Place, StorageOptions
from .drafts import replacing
from .locations import Location, with_retries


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
            try:
                header, arrays = _unpack(f)
                require(header["format"] == format, isinstance(header["version"], int))
            except Exception as error:
                # A damaged offset or compression method has no errno, or that of a bad argument.
                of_the_disk = getattr(error, "errno", None) not in (None, errno.EINVAL)
                if of_the_disk or isinstance(error, MemoryError):
                    raise
                raise ValueError(f"{location} is damaged, or is not a {format} file.") from None
            return header, arrays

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
    arrays, size = {}, file.seek(0, os.SEEK_END)
    with zipfile.ZipFile(file) as archive:
        # We compress nothing, so what is read cannot be larger than the file.
        require(sum(member.file_size for member in archive.infolist()) <= size)
        for member in archive.infolist():
            with archive.open(member) as stream:
                array = _read_array(stream, member.file_size)
            # An empty array has no bytes that would bound its other dimensions.
            require(max(array.shape, default=0) <= size)
            arrays[member.filename.removesuffix(".npy")] = array
    return json.loads(arrays.pop("header").item()), arrays


def _read_array(stream: IO[bytes], size: int) -> np.ndarray:
    """NumPy would allocate whatever the array declares, and stop short of the zip's checksum."""
    require(npy.read_magic(stream) == (1, 0))
    shape, _, dtype = npy.read_array_header_1_0(stream)
    require(stream.tell() + math.prod(shape) * dtype.itemsize == size)
    stream.seek(0)
    return npy.read_array(stream, allow_pickle=False)
