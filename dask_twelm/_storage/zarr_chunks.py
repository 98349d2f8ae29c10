"""A Zarr array as a Dask array of whole rows, in which damage cannot pass for data."""

from __future__ import annotations

import math
import uuid

import dask.array as da
import numpy as np
import zarr
from zarr.storage import LocalStore, ZipStore

from .._compat import zarr_sync
from .._warnings import warn
from .decoding import Decoder
from .retries import with_retries
from .zarr_direct import is_direct, read_directly
from .zarr_format import ROOT, Mark, StoreError, fetch, own_mark, write_id_in

BLOCK_BYTES = 8 * 2**20
MAX_BLOCK_BYTES = 128 * 2**20


def lazy_array(
    array: zarr.Array, place: str | None = None, rows: int | None = None, consolidated: bool = False
) -> da.Array:
    """Open `array` with one self-contained task for each block.

    `place` names the array in messages. Blocks have `rows` rows if the stored chunks allow.
    `consolidated` is for `own_mark`. Stored feature names are in the result's `feature_names`.
    """
    place = place or str(array.store_path).removeprefix("file://")
    if array.ndim == 0:
        raise ValueError(f"{place} holds a single value, not rows.")
    array = _safe_to_send(array, place)
    mark = own_mark(array, place, consolidated)
    if mark is None:
        _warn_of_absent_chunks(array, place)
    if rows is None or array.chunks[0] > rows:
        rows = array.chunks[0] if mark else _block_rows(array)

    reader = _Reader(array, place, mark)
    lazy = da.from_array(
        reader,
        chunks=(rows, *array.shape[1:]),
        # Dask's own name ignores content, so a cluster would serve stale blocks after a rewrite.
        name=f"read-zarr-{uuid.uuid4().hex}",
        meta=np.empty((0,) * array.ndim, reader.dtype),
        fancy=False,
        inline_array=True,
    )
    lazy._read_by = {lazy.name: reader}
    if mark and mark.get("feature_names"):
        lazy.feature_names = np.array(mark["feature_names"], dtype=object)
    return lazy


def reader_of(lazy: da.Array) -> _Reader | None:
    """For an array as `lazy_array` gave it, what reads any slice of rows in one piece; else None.

    Assigning to a Dask array changes its name, so such an array has no reader either.
    """
    return getattr(lazy, "_read_by", {}).get(lazy.name)


def _safe_to_send(array: zarr.Array, place: str) -> zarr.Array:
    store = array.store
    if isinstance(store, ZipStore) and not store.read_only:
        # Unpickling such a store, as a worker would, truncates the file.
        raise ValueError(f"{place} is open for writing. Close it, and open it with mode='r'.")
    if isinstance(store, LocalStore) and not store.root.is_absolute():
        # Workers may have another working directory.
        return zarr.open_array(store.root.resolve(), path=array.path, mode="r")
    return array


def _block_rows(array: zarr.Array) -> int:
    """Whole shards if they fit in a block, else whole chunks, else parts of chunks."""
    row_bytes = max(1, math.prod(array.shape[1:]) * np.dtype(array.dtype).itemsize)
    for unit in (array.shards or array.chunks, array.chunks):
        if unit[0] * row_bytes <= MAX_BLOCK_BYTES:
            return unit[0] * max(1, BLOCK_BYTES // (unit[0] * row_bytes))
    return max(1, MAX_BLOCK_BYTES // row_bytes)


def _warn_of_absent_chunks(array: zarr.Array, place: str) -> None:
    async def listing() -> set[str]:  # Zarr's own count takes quadratic time in some versions.
        prefix = f"{array.path}/" if array.path else ""
        return {key.removeprefix(prefix) async for key in array.store.list_prefix(prefix)}

    try:
        listed = with_retries(place, lambda: zarr_sync(listing()))
    except (OSError, NotImplementedError):
        listed = set()
    units = array.shards or array.chunks
    grid = [-(-size // unit) for size, unit in zip(array.shape, units, strict=True)]
    keys = map(array.metadata.encode_chunk_key, np.ndindex(*grid))
    absent = [key for key in keys if key not in listed]
    if not absent:
        return
    # A web server that lists nothing, or only some folders, gives no error.
    if not listed or fetch(array, absent[0], place) is not None:
        warn(f"{place} cannot be listed, so absent chunks go unnoticed.")
    else:
        warn(
            f"{len(absent)} of the {math.prod(grid)} chunks of {place} are absent and read as "
            f"{array.fill_value}. Zarr omits chunks that hold only this value, but an "
            "interrupted write or copy looks the same."
        )


class _Reader:
    """The part of an array's interface that Dask needs, with checks on every read."""

    def __init__(self, array: zarr.Array, place: str, mark: Mark | None) -> None:
        self.array, self.place = array, place
        self.write_id = mark["write_id"] if mark else None
        self.direct = mark is not None and is_direct(array)
        self.decode = Decoder(array, place)
        self.shape, self.ndim, self.dtype = array.shape, array.ndim, self.decode.dtype

    def __getitem__(self, index: int | slice | tuple[int | slice, ...]) -> np.ndarray:
        first, *others = index if isinstance(index, tuple) else (index,)
        rows = range(self.shape[0])[first if isinstance(first, slice) else slice(first, first + 1)]
        if self.direct and isinstance(first, slice) and rows and rows.step == 1:
            chunks = read_directly(self.array, list(self._chunks_of(rows)))
            if chunks is not None:
                self._check_same_write()
                skipped = rows.start % self.array.chunks[0]
                return self.decode(chunks[(slice(skipped, skipped + len(rows)), *others)])
        try:
            stored = np.asarray(with_retries(self.place, lambda: self.array[index]))
        except (ConnectionError, PermissionError, MemoryError):
            raise  # These say nothing about the store.
        except Exception as error:  # Each codec and each file system has errors of its own.
            self._check_same_write()
            if self.write_id and len(touched := self._chunks_of(rows)) > 1:
                # Read on its own, the chunk at fault is named.
                for chunk in touched.values():
                    self[chunk.start : chunk.stop]
            raise StoreError(
                f"Cannot read {self._describe(rows)}: {error}. "
                "If the store is damaged, restore it or write it again."
            ) from error
        if self.write_id:
            self._check_same_write()
            self._check_present(rows)
        return self.decode(stored)

    def _chunks_of(self, rows: range) -> dict[str, range]:
        """The key and the rows of each chunk that `rows` touch, in an array of ours."""
        if not rows:
            return {}
        size = self.array.chunks[0]
        first, last = sorted((rows[0] // size, rows[-1] // size))
        key = self.array.metadata.encode_chunk_key
        return {
            key((i,) + (0,) * (self.ndim - 1)): range(i * size, min((i + 1) * size, self.shape[0]))
            for i in range(first, last + 1)
        }

    def _describe(self, rows: range) -> str:
        chunks = f" (chunk {', '.join(self._chunks_of(rows))})" if self.write_id else ""
        return f"rows {rows.start} to {rows.stop - 1} of {self.place}{chunks}"

    def _check_present(self, rows: range) -> None:
        for key, chunk_rows in self._chunks_of(rows).items():
            # `exists` is cheap, but over HTTP it takes any error for no.
            path = self.array.store_path / key
            exists = with_retries(self.place, lambda: zarr_sync(path.exists()))  # noqa: B023
            if not exists and fetch(self.array, key, self.place) is None:
                raise StoreError(
                    f"A chunk is missing: {self._describe(chunk_rows)}. "
                    "Restore the store or write it again."
                )

    def _check_same_write(self) -> None:
        if self.write_id is None:
            return
        document = fetch(self.array, ROOT, self.place)
        if document is None:
            raise StoreError(f"{self.place} was removed, or this worker cannot see that path.")
        if write_id_in(document) != self.write_id:
            raise StoreError(f"{self.place} changed after it was opened. Call read_zarr again.")
