"""Open a Zarr store as Dask arrays of whole rows, in which damage cannot pass for data."""

from __future__ import annotations

import math
import uuid
from typing import Any

import dask.array as da
import google_crc32c
import numpy as np
import zarr
from numcodecs import Blosc
from zarr.buffer import default_buffer_prototype
from zarr.storage import LocalStore, ZipStore

from .._compat import zarr_sync
from .._core.block import spans
from .._passes.parts import read_by
from .._types import Array, Place, StorageOptions
from .._warnings import warn
from .locations import ROOT, Location, StoreError, with_retries
from .zarr_format import Decoder, Mark, fetch, mark_of, own_mark, write_id_in

BLOCK_BYTES = 8 * 2**20
MAX_BLOCK_BYTES = 128 * 2**20

# Chunks are fetched side by side, about this many bytes of them at a time.
_BATCH_BYTES = 16 * 2**20


def read_zarr(
    path: Place,
    *,
    X: str = "X",
    y: str | None = "y",
    storage_options: StorageOptions = None,
) -> tuple[da.Array, da.Array | None]:
    """Open a Zarr store as lazy Dask arrays, cut into blocks of whole rows.

    In a store from `write_zarr`, a missing or damaged chunk is an `OSError` when it is read.
    In any other, absent chunks give a warning now. Values packed by xarray are decoded.

    Parameters
    ----------
    path : path or URL
        A group or a single array, of Zarr format 2 or 3, in a folder or a zip file.
    X : str, default="X"
        The name of the array of features in the group.
    y : str or None, default="y"
        The name of the array of labels. None leaves them unread.
    storage_options : dict, optional
        Passed to fsspec for a URL.

    Returns
    -------
    X : dask.array.Array of shape (n_rows, n_features)
    y : dask.array.Array of shape (n_rows,), or None if the store has no array "y"

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from dask_twelm import LRTELMClassifier, read_zarr, write_zarr
    >>> write_zarr("wine.zarr", *load_wine(return_X_y=True))
    >>> X, y = read_zarr("wine.zarr")
    >>> labels = LRTELMClassifier(50, random_state=0).fit(X, y).predict(X)  # lazy, as X is
    >>> labels[[0, -1]].compute()
    array([0, 2])
    """
    store = Store(path, storage_options)
    if y is None or (y == "y" and not store.has(y)):
        return store.read(X), None
    return store.read_with(X, y)


class Store:
    """A finished Zarr group, open for reading. A lone array counts as a group with only "X"."""

    def __init__(self, path: Place, options: StorageOptions = None) -> None:
        self.location = Location.of(path, options)
        self.root = self.location.open()
        self.attributes: dict[str, Any] = dict(self.root.attrs)
        self._consolidated = bool(getattr(self.root.metadata, "consolidated_metadata", None))
        self._mark = mark_of(self.root, str(self.location))
        if isinstance(self.root, zarr.Group) and self._mark and not self._mark.get("complete"):
            raise StoreError(
                f"{self.location} is incomplete: its write was interrupted or is still running. "
                "Write it again with overwrite=True."
            )

    def is_ours(self) -> bool:
        """Whether this package wrote the store, and not just the one that it was derived from."""
        nodes = map(self._node, self._mark.get("arrays", ["X"]) if self._mark else ())
        arrays = (node for node in nodes if isinstance(node, zarr.Array))
        return any(own_mark(array, str(self.location), self._consolidated) for array in arrays)

    def names(self) -> list[str]:
        if isinstance(root := self.root, zarr.Array):
            return ["X"]
        return with_retries(self.location, lambda: sorted(root.array_keys()))

    def has(self, name: str) -> bool:
        return self._find(name) is not None

    def stored(self, name: str) -> zarr.Array:
        array = self._find(name)
        if array is None:
            raise ValueError(f"{self.location} has no array {name!r}; it has {self.names()}.")
        return array

    def read(self, name: str, rows: int | None = None) -> da.Array:
        array = self.stored(name)
        place = str(self.location) if array is self.root else f"{self.location}/{name}"
        return lazy_array(array, place, rows, self._consolidated)

    def read_with(self, features: str, labels: str) -> tuple[da.Array, da.Array]:
        """Features and their labels, in the same blocks where the stored chunks allow."""
        X = self.read(features)
        y = self.read(labels, rows=int(X.chunksize[0]))
        check_lengths(X, y, f" in {self.location}")
        return X, y

    def _find(self, name: str) -> zarr.Array | None:
        node, place = self._node(name), self.location / name
        if node is None and name == "X" and self._node("indptr") is not None:
            node, place = self.root, self.location
        if isinstance(node, zarr.Group):
            if "indptr" in node:
                raise ValueError(
                    f"{place} is a group that holds a sparse matrix (CSR or CSC), not an array. "
                    "Read it with the library that wrote it, such as anndata, and pass the matrix."
                )
            raise ValueError(f"{place} is a group; name one of {sorted(node.keys())} within it.")
        if node is None and self._mark and name in self._mark.get("arrays", ()) and self.is_ours():
            raise StoreError(f"{place} is missing. Restore the store.")
        return node

    def _node(self, name: str) -> zarr.Array | zarr.Group | None:
        if isinstance(self.root, zarr.Array):
            return self.root if name == "X" else None
        # Not through the group, whose consolidated metadata may be older than the array's own.
        path, zarr_format = self.root.store_path / name, self.root.metadata.zarr_format
        try:
            return with_retries(
                self.location, lambda: zarr.open(path, mode="r", zarr_format=zarr_format)
            )
        except FileNotFoundError:
            return None
        except (ValueError, TypeError, KeyError) as error:
            raise StoreError(f"The metadata of {self.location}/{name} is damaged.") from error


def check_lengths(X: Array, y: Array, where: str) -> None:
    if X.shape[0] != y.shape[0]:
        raise ValueError(f"X has {X.shape[0]} rows but y has {y.shape[0]}{where}.")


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
    read_by(lazy, reader)
    if mark and mark.get("feature_names"):
        lazy.feature_names = np.array(mark["feature_names"], dtype=object)
    return lazy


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
        self.chunk_rows = array.chunks[0]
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
    """The rows of some chunks, the last one's padding included; None if anything is amiss.

    Zarr decodes each chunk into new memory and copies it from there, which takes three times as
    long, and a fit reads every chunk several times.
    """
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
