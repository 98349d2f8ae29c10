"""Decode the chunks that `write_zarr` makes straight into the array that is returned.

Zarr decodes each into new memory and copies it from there, which takes three times as long, and a
fit reads every chunk several times.
"""

from __future__ import annotations

import google_crc32c
import numpy as np
import zarr
from numcodecs import Blosc
from zarr.buffer import default_buffer_prototype

from .._compat import zarr_sync
from .._core.block import spans

# Chunks are fetched side by side, about this many bytes of them at a time.
_BATCH_BYTES = 16 * 2**20


def is_direct(array: zarr.Array) -> bool:
    """Whether the chunks are whole rows of little-endian numbers, under Blosc and CRC32C alone."""
    codecs = [codec.to_dict() for codec in getattr(array.metadata, "codecs", ())]
    return (
        [codec["name"] for codec in codecs] == ["bytes", "blosc", "crc32c"]
        and codecs[0].get("configuration", {}).get("endian", "little") == "little"
        and np.little_endian
        and array.chunks[1:] == array.shape[1:]
    )


def read_directly(array: zarr.Array, keys: list[str]) -> np.ndarray | None:
    """The rows of some chunks, the last one's padding included; None if anything is amiss."""
    chunks = np.empty((len(keys), *array.chunks), array.dtype)
    try:
        for batch in spans(len(keys), max(_BATCH_BYTES // chunks[0].nbytes, 1)):
            wanted = [((array.store_path / key).path, None) for key in keys[batch]]
            found = zarr_sync(array.store.get_partial_values(default_buffer_prototype(), wanted))
            for stored, chunk in zip(found, chunks[batch], strict=True):
                if stored is None or not _is_sound(stored.as_numpy_array(), chunk.nbytes):
                    return None
                Blosc().decode(stored.as_numpy_array()[:-4], chunk.reshape(-1).view(np.uint8))
    except Exception:  # Zarr's own read meets the same fault, and the caller retries or reports.
        return None
    return chunks.reshape(-1, *array.shape[1:])


def _is_sound(stored: np.ndarray, n_bytes: int) -> bool:
    """The checksum ends the chunk; bytes 4 to 8 of Blosc's header hold the decoded size."""
    checksum, size = (int.from_bytes(field, "little") for field in (stored[-4:], stored[4:8]))
    return size == n_bytes and checksum == google_crc32c.value(stored[:-4])
