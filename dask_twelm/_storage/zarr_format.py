"""What a Zarr array's attributes mean: our own marks and escaped labels, and xarray's packing."""

from __future__ import annotations

import base64
import json
import struct
from typing import Any, TypeAlias

import numpy as np
import zarr

from .._compat import zarr_sync
from .._types import Label
from .._warnings import warn
from .locations import StoreError, with_retries
from .migrations import is_unsealed_original

MARK = "dask_twelm"  # The attribute that identifies our groups and arrays.
VERSION = 1
# A file beside an array's chunks. Programs that derive a store copy attributes, but not this.
SEAL = "write_id"

Mark: TypeAlias = dict[str, Any]

_ESCAPE = "json:"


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
    if mark is None:
        return None
    if "shape" in mark:
        sealed = fetch(array, SEAL, place) == mark["write_id"].encode()
        return mark if sealed and tuple(mark["shape"]) == array.shape else None
    return mark if is_unsealed_original(array, consolidated) else None


def write_id_in(metadata: bytes | None) -> str | None:
    return json.loads(metadata or "{}").get("attributes", {}).get(MARK, {}).get("write_id")


def fetch(array: zarr.Array, key: str, place: str) -> bytes | None:
    """A file in the array's folder, or None if it is certainly absent."""
    found = with_retries(place, lambda: zarr_sync((array.store_path / key).get()))
    return None if found is None else found.to_bytes()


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


class Decoder:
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
