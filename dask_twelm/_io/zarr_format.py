"""What this package adds to Zarr, and the conventions by which stored values are decoded."""

from __future__ import annotations

import base64
import json
import struct
from dataclasses import dataclass
from typing import Any

import numpy as np
import zarr

MARK = "dask_twelm"  # The attribute that identifies our groups and arrays.
VERSION = 1
_ESCAPE = "json:"


class StoreError(OSError):
    """A store is damaged, unfinished, or no longer the one that was opened."""


def own_mark(node: zarr.Array | zarr.Group, place: str) -> dict[str, Any] | None:
    """The mark of a group or an array that this package wrote; None for any other."""
    mark = node.attrs.get(MARK)
    if not isinstance(mark, dict):
        return None
    if mark.get("version") != VERSION:
        raise StoreError(
            f"{place} has store format {mark.get('version')}, but this version of dask-twelm "
            f"reads format {VERSION}. Upgrade dask-twelm."
        )
    return mark


def encode_labels(labels: np.ndarray) -> np.ndarray:
    """Objects as strings. Whatever is not a string, such as None, becomes "json:null"."""
    return np.array([_encode(label) for label in labels.flat], object).reshape(labels.shape)


def _encode(label: Any) -> str:
    label = label.item() if isinstance(label, np.generic) else label
    label = label.decode() if isinstance(label, bytes) else label
    if isinstance(label, str) and not label.startswith(_ESCAPE):
        return label
    if not isinstance(label, str | int | float | None):
        raise TypeError(f"Only strings and numbers can be stored as labels, not {label!r}.")
    return _ESCAPE + json.dumps(label)


@dataclass(frozen=True)
class Decoder:
    """Turns stored values into those that were meant."""

    dtype: np.dtype
    escaped: bool = False
    stored_as: np.dtype | None = None
    no_data: tuple = ()
    scale: float = 1.0
    offset: float = 0.0

    @classmethod
    def of(cls, array: zarr.Array) -> Decoder:
        """Read our own escapes, and the CF attributes with which xarray packs values."""
        attrs: dict[str, Any] = dict(array.attrs)
        dtype = np.dtype(array.dtype)
        if dtype.kind in "OT":
            return cls(np.dtype(object), escaped=MARK in attrs)
        if dtype.kind not in "iuf":
            return cls(dtype)
        if attrs.get("dtype") == "bool":
            return cls(np.dtype(bool))

        markers = [_unpacked(attrs.get("_FillValue")), *np.ravel(attrs.get("missing_value", []))]
        if "_ARRAY_DIMENSIONS" in attrs:  # In format 2, xarray keeps _FillValue as Zarr's own.
            markers.append(array.metadata.fill_value)
        no_data = tuple(dtype.type(v) for v in markers if v is not None and not np.isnan(float(v)))
        if attrs.get("_Unsigned") == "true" and dtype.kind == "i":
            dtype = np.dtype(f"u{dtype.itemsize}")
        scale, offset = attrs.get("scale_factor", 1.0), attrs.get("add_offset", 0.0)
        if (scale, offset) != (1, 0):
            return cls(np.dtype(np.float64), False, dtype, no_data, scale, offset)
        return cls(np.result_type(dtype, np.float32) if no_data else dtype, False, dtype, no_data)

    def __call__(self, stored: np.ndarray) -> np.ndarray:
        values = np.asarray(stored, self.stored_as).astype(self.dtype, copy=False)
        if self.escaped:
            for index in map(tuple, np.argwhere(np.strings.startswith(stored, _ESCAPE))):
                values[index] = json.loads(values[index].removeprefix(_ESCAPE))
        if self.no_data:
            values[np.isin(stored, self.no_data)] = np.nan
        if (self.scale, self.offset) != (1, 0):
            values = values * self.scale + self.offset
        return values


def _unpacked(fill_value: Any) -> Any:
    # In format 3, xarray writes a float as the Base64 of its eight bytes.
    if isinstance(fill_value, str) and fill_value.endswith("="):
        return struct.unpack("<d", base64.b64decode(fill_value))[0]
    return fill_value
