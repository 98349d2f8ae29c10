"""Write named arrays to a Zarr group, so that damage or interruption can always be told."""

from __future__ import annotations

import math
import uuid
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from numbers import Integral

import dask
import dask.array as da
import numpy as np
import zarr
from scipy import sparse
from zarr.codecs import BloscCodec, Crc32cCodec, ZstdCodec

from .._compat import meta_of
from .._passes.runner import active_client, watching
from .._types import Array, Matrix, Place, StorageOptions
from .drafts import Draft, drafting
from .locations import Location, with_retries
from .store import BLOCK_BYTES, MARK, SEAL, VERSION, Mark, encode_labels


def write_arrays(
    path: Place,
    arrays: Mapping[str, Array],
    *,
    attributes: Mapping[str, object] | None = None,
    feature_names: Mapping[str, Iterable[str] | None] | None = None,
    chunk_rows: int | None = None,
    overwrite: bool = False,
    storage_options: StorageOptions = None,
    compute: Callable[..., object] = dask.compute,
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

    location = Location.of(path, storage_options)
    with drafting(location, overwrite) as draft, watching(active_client()):
        pending = []
        for name, values in arrays.items():
            if isinstance(values, da.Array) and np.isnan(values.shape).any():
                values = values.copy().compute_chunk_sizes()
            rows = max(1, min(int(chunk_rows), values.shape[0]))
            names = (feature_names or {}).get(name)
            writer = _Writer(name, _create(draft, name, values, rows, names), draft)
            if isinstance(values, da.Array):
                pending.append(writer.write_lazily(values))
            else:
                for index, start in enumerate(range(0, values.shape[0], rows)):
                    writer(values[start : start + rows], (index,))
        if pending:
            compute(*pending)
        draft.finish(list(arrays), attributes or {})


def _default_rows(values: Array) -> int:
    width = math.prod(values.shape[1:])
    return max(1, int(BLOCK_BYTES // max(1, width * values.dtype.itemsize)))


def _create(
    draft: Draft, name: str, values: Array, rows: int, names: Iterable[str] | None
) -> zarr.Array:
    shape = tuple(map(int, values.shape))
    mark: Mark = {"version": VERSION, "write_id": draft.write_id, "shape": shape}
    if names is not None:
        mark["feature_names"] = list(names)
    is_text = values.dtype.kind in "OUST"
    # LZ4 decodes at memory speed, and a fit reads every chunk several times.
    compressor = ZstdCodec(level=1) if is_text else BloscCodec(cname="lz4", shuffle="shuffle")
    draft.check_ours()
    (draft.location / name / SEAL).write(draft.write_id.encode())
    create = partial(
        zarr.create_array,
        (draft.location / name).store(),
        shape=shape,
        chunks=(rows, *(max(1, size) for size in shape[1:])),
        dtype=str if is_text else values.dtype.newbyteorder("="),
        compressors=[compressor, Crc32cCodec()],
        dimension_names=["row", *(f"{name}_{axis}" for axis in range(1, len(shape)))],
        attributes={MARK: mark},
    )
    return with_retries(draft.location, create)


def _sliceable(block: Matrix) -> Matrix:
    """Rechunking slices and joins blocks, which not every sparse format allows."""
    return sparse.csr_matrix(block) if sparse.issparse(block) else block


@dataclass(frozen=True)
class _Writer:
    """Writes one whole chunk a call, so that tasks need no lock."""

    name: str
    array: zarr.Array
    draft: Draft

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

    def __call__(self, block: Matrix, block_id: tuple[int, ...] = ()) -> np.ndarray:
        start = block_id[0] * self.array.chunks[0]
        rows = slice(start, min(start + self.array.chunks[0], self.array.shape[0]))
        block = self._storable(block, (rows.stop - start, *self.array.shape[1:]))
        # By default Zarr omits a chunk of zeros, which could not be told from a lost one.
        array = self.array.with_config({"write_empty_chunks": True})
        self.draft.check_ours()
        try:
            with_retries(self.draft.location, lambda: array.set_basic_selection(rows, block))
        finally:
            key = array.metadata.encode_chunk_key((block_id[0],) + (0,) * (array.ndim - 1))
            self.draft.check_ours(just_written=f"{self.name}/{key}")
        return np.ones((1,) * block.ndim, bool)

    def _storable(self, block: Matrix, shape: tuple[int, ...]) -> np.ndarray:
        block = sparse.csr_array(block).toarray() if sparse.issparse(block) else np.asarray(block)
        dtype = np.dtype(self.array.dtype)
        is_text = dtype.kind == "T"
        if block.shape != shape or not (is_text or np.can_cast(block.dtype, dtype, "same_kind")):
            raise ValueError(
                f"A block of {self.name} is {block.dtype} with shape {block.shape}, but "
                f"its Dask array declares {dtype} with shape {shape}. Correct the array's "
                "dtype and chunks, and make sure that it gives the same rows on every pass."
            )
        return encode_labels(block) if is_text else block
