"""Open a Zarr store as Dask arrays of whole rows, in which damage cannot pass for data."""

from __future__ import annotations

import asyncio
import base64
import json
import math
import struct
import sys
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeAlias

import dask.array as da
import google_crc32c
import numpy as np
import zarr
from numcodecs import Blosc, VLenUTF8, Zstd
from zarr.storage import LocalStore, ZipStore

from .._compat import zarr_sync
from .._core.block import spans
from .._passes.parts import read_by
from .._progress import warn
from .._types import Array, Label, Place, StorageOptions
from .locations import ROOT, Location, StoreError, with_retries
from .migrations import is_unsealed_original

BLOCK_BYTES = 8 * 2**20
MAX_BLOCK_BYTES = 128 * 2**20

MARK = "dask_twelm"  # The attribute that identifies our groups and arrays.
VERSION = 1
# A file beside an array's chunks. Programs that derive a store copy attributes, but not this.
SEAL = "write_id"

Mark: TypeAlias = dict[str, Any]

_ESCAPE = "json:"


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
    features = store.read(X)
    labels = store.read(y, rows=int(features.chunksize[0]))
    check_lengths(features, labels, f" in {store.location}")
    return features, labels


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
    if not listed or _fetch(array, place, absent[0]) != [None]:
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
        self.array, self.place, self.chunk_rows = array, place, array.chunks[0]
        self.write_id = mark["write_id"] if mark else None
        self.decode = _Decoder(array, place)
        self.shape, self.ndim, self.dtype = array.shape, array.ndim, self.decode.dtype

    def __getitem__(self, index: int | slice | tuple[int | slice, ...]) -> np.ndarray:
        first, *others = index if isinstance(index, tuple) else (index,)
        rows = range(self.shape[0])[first if isinstance(first, slice) else slice(first, first + 1)]
        if self.write_id is None or not rows:
            with self._reading(rows):
                stored = with_retries(self.place, lambda: self.array[index])
            return self.decode(np.asarray(stored))
        low, high = sorted((rows[0] // self.chunk_rows, rows[-1] // self.chunk_rows))
        try:
            chunks = self._own_chunks(range(low, high + 1))
        finally:
            self._check_same_write()
        wanted = chunks[rows[0] - low * self.chunk_rows :: rows.step][: len(rows)]
        return self.decode(wanted[(slice(None) if isinstance(first, slice) else 0, *others)])

    def _own_chunks(self, numbers: range) -> np.ndarray:
        """Their rows, with the last one's padding.

        Zarr would take a lost chunk for zeros. It also decodes into new memory and copies from
        there, which takes three times as long, and a fit reads every chunk several times.
        """
        array, size = self.array, self.chunk_rows
        chunks = np.empty((len(numbers), *array.chunks), array.dtype)
        keys = [array.metadata.encode_chunk_key((i,) + (0,) * (self.ndim - 1)) for i in numbers]
        for batch in spans(len(keys), 2 * BLOCK_BYTES // chunks[0].nbytes or 1):
            with self._reading(range(numbers[0] * size, (numbers[-1] + 1) * size)):
                files = _fetch(array, self.place, *keys[batch])
            for at, file in enumerate(files, batch.start):
                with self._reading(range(numbers[at] * size, (numbers[at] + 1) * size), keys[at]):
                    _decode_chunk(file, chunks[at])
        return chunks.reshape(-1, *self.shape[1:])

    @contextmanager
    def _reading(self, rows: range, key: str | None = None) -> Iterator[None]:
        try:
            yield
        except (ConnectionError, PermissionError, MemoryError):
            raise  # These say nothing about the store.
        except Exception as error:  # Each codec and each file system has errors of its own.
            last, chunk = min(rows.stop, self.shape[0]) - 1, f" (chunk {key})" if key else ""
            raise StoreError(
                f"Cannot read rows {rows.start} to {last} of {self.place}{chunk}: {error}. "
                "If the store is damaged, restore it or write it again."
            ) from error

    def _check_same_write(self) -> None:
        (document,) = _fetch(self.array, self.place, ROOT)
        if document is None:
            raise StoreError(f"{self.place} was removed, or this worker cannot see that path.")
        if write_id_in(bytes(document)) != self.write_id:
            raise StoreError(f"{self.place} changed after it was opened. Call read_zarr again.")


def _has_our_layout(array: zarr.Array) -> bool:
    """Chunks of whole rows, under the codecs that `_decode_chunk` undoes."""
    codecs = [codec.to_dict() for codec in getattr(array.metadata, "codecs", ())]
    ours = ["vlen-utf8", "zstd"] if array.dtype.kind == "T" else ["bytes", "blosc"]
    return (
        [codec["name"] for codec in codecs] == [*ours, "crc32c"]
        and codecs[0].get("configuration", {}).get("endian", sys.byteorder) == sys.byteorder
        and array.chunks[1:] == array.shape[1:]
    )


def _decode_chunk(file: memoryview | None, out: np.ndarray) -> None:
    if file is None:
        raise ValueError("the chunk is missing")
    body, checksum = np.frombuffer(file, np.uint8)[:-4], int.from_bytes(file[-4:], "little")
    if not len(body) or google_crc32c.value(body) != checksum:
        raise ValueError("its checksum is wrong")
    if out.dtype.kind == "T":
        out[...] = VLenUTF8().decode(Zstd().decode(body)).reshape(out.shape)
    elif int.from_bytes(file[4:8], "little") == out.nbytes:  # Blosc's header has the decoded size.
        Blosc().decode(body, out.reshape(-1).view(np.uint8))
    else:
        raise ValueError("it has the size of another array's chunk")


def mark_of(node: zarr.Array | zarr.Group, place: str) -> Mark | None:
    """The mark of a group or an array, which may have been copied from another."""
    mark = node.attrs.get(MARK)
    if not isinstance(mark, dict):
        return None
    if mark.get("version") != VERSION:
        raise StoreError(
            f"{place} has store format {mark.get('version')}, but this version of dask-twelm "
            f"reads format {VERSION}. Upgrade dask-twelm."
        )
    return mark


def own_mark(array: zarr.Array, place: str, consolidated: bool = False) -> Mark | None:
    """The mark of an array that is still as this package wrote it; None for any other.

    `consolidated` says whether its group has consolidated metadata, which we never write.
    """
    mark = mark_of(array, place)
    if mark is None or not _has_our_layout(array):
        return None
    if "shape" in mark:
        sealed = _fetch(array, place, SEAL) == [mark["write_id"].encode()]
        return mark if sealed and tuple(mark["shape"]) == array.shape else None
    return mark if is_unsealed_original(array, consolidated) else None


def write_id_in(metadata: bytes | None) -> str | None:
    return json.loads(metadata or "{}").get("attributes", {}).get(MARK, {}).get("write_id")


def _fetch(array: zarr.Array, place: str, *keys: str) -> list[memoryview | None]:
    """Files in the array's folder, side by side; None for one that is certainly absent."""

    async def files() -> list:
        return await asyncio.gather(*((array.store_path / key).get() for key in keys))

    found = with_retries(place, lambda: zarr_sync(files()))
    return [None if file is None else file.as_numpy_array().data for file in found]


def encode_labels(labels: np.ndarray) -> np.ndarray:
    """Objects as strings. Whatever is not a string, such as None, becomes "json:null"."""
    if any(isinstance(label, bytes) for label in labels.flat):
        warn("A store holds no bytes, so these labels will come back as text. Decode them first.")
    return np.array([_encode(label) for label in labels.flat], object).reshape(labels.shape)


def _encode(label: Label) -> str:
    label = label.item() if isinstance(label, np.generic) else label
    label = label.decode() if isinstance(label, bytes) else label
    if isinstance(label, str) and not label.startswith(_ESCAPE):
        return label
    if not isinstance(label, str | int | float | None):
        raise TypeError(f"Only strings and numbers can be stored as labels, not {label!r}.")
    return _ESCAPE + json.dumps(label)


class _Decoder:
    """Decodes the blocks of one array into `dtype`. `place` names the array in messages."""

    def __init__(self, array: zarr.Array, place: str) -> None:
        attrs: dict[str, Any] = dict(array.attrs)
        stored = np.dtype(array.dtype)
        self.escaped = MARK in attrs and stored.kind == "T"
        self.charset = attrs.get("_Encoding") if stored.kind == "S" else None
        self.scale = np.asarray(attrs.get("scale_factor", 1)).item()
        self.offset = np.asarray(attrs.get("add_offset", 0)).item()
        self.packed = stored.kind in "iuf" and (self.scale, self.offset) != (1, 0)
        self.unpacked = self.dtype = stored
        self.markers: list[Label] = []
        if stored.kind not in "iufOTUS" or attrs.get("dtype") == "bool":
            self.dtype = np.dtype(bool) if stored.kind in "iuf" else stored
            return

        fill = _fill_value(array, place, self.packed)
        if (stored.kind, attrs.get("_Unsigned")) in (("i", "true"), ("u", "false")):
            self.unpacked = np.dtype(f"{'u' if stored.kind == 'i' else 'i'}{stored.itemsize}")
            fill = None if fill is None else np.array(fill).astype(self.unpacked).item()
        markers = [fill, *np.ravel(attrs.get("missing_value", [])).tolist()]
        self.markers = [marker for marker in markers if marker is not None]
        if stored.kind in "iuf":
            self.markers = [number for number in map(_number, self.markers) if number == number]
            self.dtype = np.dtype(np.float64) if self.packed else self.unpacked
            if self.markers:
                self.dtype = np.result_type(self.dtype, np.float32)
        elif self.markers or self.charset or stored.kind == "T":
            self.dtype = np.dtype(object)

    def __call__(self, stored: np.ndarray) -> np.ndarray:
        stored = np.asarray(stored, self.unpacked)
        text = np.strings.decode(stored, self.charset) if self.charset else stored
        values = text.astype(self.dtype, copy=False)
        if self.escaped:
            for index in map(tuple, np.argwhere(np.strings.startswith(stored, _ESCAPE))):
                values[index] = json.loads(values[index].removeprefix(_ESCAPE))
        for marker in self.markers:
            # NumPy compares a Python number exactly with integers, and rounds it as floats were.
            values[stored == marker] = None if self.dtype == object else np.nan
        return values * self.scale + self.offset if self.packed else values


def _fill_value(array: zarr.Array, place: str, packed: bool) -> Any:
    """What xarray takes for `_FillValue`, or None."""
    fill, kind = array.attrs.get("_FillValue"), array.dtype.kind
    if array.metadata.zarr_format == 3:
        if isinstance(fill, str) and kind == "S":
            return base64.b64decode(fill)
        if isinstance(fill, str) and kind == "f" and fill.endswith("="):
            return struct.unpack("<d", base64.b64decode(fill))[0]
        return fill
    if "_ARRAY_DIMENSIONS" not in array.attrs or array.fill_value is None:
        return fill
    # In format 2, xarray keeps _FillValue as Zarr's fill value, whose default is zero.
    own = np.asarray(array.fill_value).item()
    if own or packed:
        return own
    if fill is None and "missing_value" not in array.attrs:
        warn(
            f"{place} has the fill_value {own!r}, which is Zarr's default but which xarray reads "
            f"as missing. It is read as data here. If it does mean missing, give the array the "
            f"attribute missing_value={own!r}; if not, set fill_value to null in its .zarray."
        )
    return fill


def _number(marker: Label) -> Label:
    """An attribute may spell a number as text. Other text marks no number, as NaN does not."""
    try:
        return float(marker) if isinstance(marker, str) else marker
    except ValueError:
        return np.nan
