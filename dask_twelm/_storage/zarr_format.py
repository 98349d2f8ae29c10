"""What this package adds to Zarr, and how it knows its own stores from copies of them."""

from __future__ import annotations

import json
from typing import Any, TypeAlias

import zarr

from .._compat import zarr_sync
from .retries import with_retries

MARK = "dask_twelm"  # The attribute that identifies our groups and arrays.
VERSION = 1
ROOT = "zarr.json"
# A file beside an array's chunks. Programs that derive a store copy attributes, but not this.
SEAL = "write_id"

Mark: TypeAlias = dict[str, Any]


class StoreError(OSError):
    """A store is damaged, unfinished, or no longer the one that was opened."""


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
    # Version 0.1 wrote no seal, so its arrays are told from copies by the traces of xarray.
    copied = consolidated or "_FillValue" in array.attrs or array.metadata.zarr_format == 2
    return None if copied or array.shards or array.chunks[1:] < array.shape[1:] else mark


def write_id_in(metadata: bytes | None) -> str | None:
    return json.loads(metadata or "{}").get("attributes", {}).get(MARK, {}).get("write_id")


def fetch(array: zarr.Array, key: str, place: str) -> bytes | None:
    """A file in the array's folder, or None if it is certainly absent."""
    found = with_retries(place, lambda: zarr_sync((array.store_path / key).get()))
    return None if found is None else found.to_bytes()
