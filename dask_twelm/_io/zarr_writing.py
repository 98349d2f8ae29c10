"""Write named arrays to a Zarr group, so that damage or interruption can always be told."""

from __future__ import annotations

import math
import os
import uuid
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import dask
import dask.array as da
import numpy as np
import zarr
from scipy import sparse
from zarr.codecs import BloscCodec, Crc32cCodec, ZstdCodec

from .._compat import meta_of
from .locations import Location, drafting
from .zarr_chunks import BLOCK_BYTES
from .zarr_format import MARK, VERSION, StoreError, encode_labels


def write_arrays(
    path: str | os.PathLike,
    arrays: Mapping[str, Any],
    *,
    attributes: Mapping[str, Any] | None = None,
    feature_names: Mapping[str, Any] | None = None,
    chunk_rows: int | None = None,
    overwrite: bool = False,
    storage_options: dict[str, Any] | None = None,
    compute: Callable[..., Any] = dask.compute,
) -> None:
    """Write NumPy, CSR or Dask arrays with checksums, and mark the group complete last.

    All arrays get chunks of the same number of whole rows, and the lazy ones are computed
    together, by `compute`. `attributes` go on the group; `feature_names` maps an array to its
    column names.
    """
    if chunk_rows is None:
        chunk_rows = min(map(_default_rows, arrays.values()))
    elif not isinstance(chunk_rows, Integral) or chunk_rows < 1:
        raise ValueError(f"chunk_rows must be a positive integer, got {chunk_rows!r}.")

    with drafting(Location.of(path, storage_options), overwrite) as draft:
        group = draft.start()
        pending = []
        for name, values in arrays.items():
            if np.isnan(values.shape).any():
                values = values.copy().compute_chunk_sizes()
            rows = max(1, min(int(chunk_rows), values.shape[0]))
            names = (feature_names or {}).get(name)
            writer = _Writer(_create(group, name, values, rows, names), draft)
            if isinstance(values, da.Array):
                pending.append(writer.write_lazily(values))
            else:
                for index, start in enumerate(range(0, values.shape[0], rows)):
                    writer(values[start : start + rows], (index,))
        if pending:
            compute(*pending)
        mark = {"version": VERSION, "complete": True, "arrays": list(arrays)}
        group.update_attributes({**(attributes or {}), MARK: mark})


def _default_rows(values: Any) -> int:
    width = math.prod(values.shape[1:])
    return max(1, int(BLOCK_BYTES // max(1, width * values.dtype.itemsize)))


def _create(group: zarr.Group, name: str, values: Any, rows: int, names: Any) -> zarr.Array:
    mark: dict[str, Any] = {"version": VERSION, "write_id": uuid.uuid4().hex}
    if names is not None:
        mark["feature_names"] = list(names)
    is_text = values.dtype.kind in "OUST"
    # LZ4 decodes at memory speed, and a fit reads every chunk several times.
    compressor = ZstdCodec(level=1) if is_text else BloscCodec(cname="lz4", shuffle="shuffle")
    shape = tuple(map(int, values.shape))
    return group.create_array(
        name,
        shape=shape,
        chunks=(rows, *(max(1, size) for size in shape[1:])),
        dtype=str if is_text else values.dtype.newbyteorder("="),
        compressors=[compressor, Crc32cCodec()],
        dimension_names=["row", *(f"{name}_{axis}" for axis in range(1, len(shape)))],
        attributes={MARK: mark},
    )


def _sliceable(block: Any) -> Any:
    """Rechunking slices and joins blocks, which not every sparse format allows."""
    return sparse.csr_matrix(block) if sparse.issparse(block) else block


@dataclass(frozen=True)
class _Writer:
    """Writes one whole chunk a call, so that tasks need no lock."""

    array: zarr.Array
    draft: Location

    def write_lazily(self, values: da.Array) -> da.Array:
        # Dask's `meta` does not always know that blocks are sparse, so every block is looked at.
        values = values.map_blocks(_sliceable, meta=meta_of(values), dtype=values.dtype)
        aligned = values.rechunk(self.array.chunks, method="tasks")
        return aligned.map_blocks(
            self,
            name=f"write-zarr-{uuid.uuid4().hex}",
            chunks=(1,) * values.ndim,
            meta=np.empty((0,) * values.ndim, bool),
        )

    def __call__(self, block: Any, block_id: tuple[int, ...] = ()) -> np.ndarray:
        start = block_id[0] * self.array.chunks[0]
        stop = min(start + self.array.chunks[0], self.array.shape[0])
        block = self._storable(block, (stop - start, *self.array.shape[1:]))
        # By default Zarr omits a chunk of zeros, which could not be told from a lost one.
        array = self.array.with_config({"write_empty_chunks": True})
        try:
            array[start:stop] = block
        finally:
            if not self.draft.has("zarr.json"):
                self.draft.remove()
                raise StoreError(
                    f"{self.draft} was removed, or this worker cannot see that path. "
                    "Every worker needs the same file system or bucket."
                )
        return np.ones((1,) * block.ndim, bool)

    def _storable(self, block: Any, shape: tuple[int, ...]) -> np.ndarray:
        block = block.toarray() if sparse.issparse(block) else np.asarray(block)
        dtype = np.dtype(self.array.dtype)
        is_text = dtype.kind == "T"
        if block.shape != shape or not (is_text or np.can_cast(block.dtype, dtype, "same_kind")):
            raise ValueError(
                f"A block of {self.array.basename} is {block.dtype} with shape {block.shape}, but "
                f"its Dask array declares {dtype} with shape {shape}. Correct the array's "
                "dtype and chunks, and make sure that it gives the same rows on every pass."
            )
        return encode_labels(block) if is_text else block
