"""The unit of data that every kernel works on."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from scipy import sparse

from .._types import Matrix

_TILE_VALUES = 2**16


@dataclass(frozen=True)
class Block:
    """Some rows of a data set, in memory. Kernels never write to a block.

    `X` is a NumPy array of any real dtype or a CSR array. `index` holds each row's position in
    the whole data set. `folds` has a column for each cross-validation split. In a sample, `copies`
    counts the equal rows that were merged into each. `offset`, of shape (rows, planes), is added
    to the margins h·β before a loss sees them.
    """

    X: Any
    index: np.ndarray
    y: Any = None
    weight: Any = None
    groups: Any = None
    folds: Any = None
    copies: Any = None
    offset: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.index)

    def __sizeof__(self) -> int:
        """Tell Dask the true size, so that it spills and places blocks sensibly."""
        return sum(n_bytes(column) for column in self.columns().values())

    def take(self, rows: slice | np.ndarray) -> Block:
        """The rows picked by a slice, a mask or an array of positions."""
        if isinstance(rows, np.ndarray) and rows.dtype == bool and rows.all():
            return self
        return Block(**{name: column[rows] for name, column in self.columns().items()})

    @staticmethod
    def join(blocks: Sequence[Block]) -> Block:
        names = blocks[0].columns()
        return Block(**{name: stack([getattr(b, name) for b in blocks]) for name in names})

    def columns(self) -> dict[str, Any]:
        columns = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: column for name, column in columns.items() if column is not None}


def stack(pieces: Sequence[Matrix]) -> Matrix:
    """Join arrays along their rows; the result is sparse if any piece is."""
    if len(pieces) == 1:
        return pieces[0]
    if any(sparse.issparse(piece) for piece in pieces):
        return sparse.csr_array(sparse.vstack([sparse.csr_array(piece) for piece in pieces]))
    return np.concatenate(pieces)


def dense(matrix: Matrix) -> np.ndarray:
    return sparse.csr_array(matrix).toarray() if sparse.issparse(matrix) else np.asarray(matrix)


def n_bytes(array: Matrix) -> int:
    if isinstance(array, np.ndarray) or not sparse.issparse(array):
        return int(array.nbytes)
    return int(array.data.nbytes + array.indices.nbytes + array.indptr.nbytes)


def spans(n_rows: int, size: int) -> Iterator[slice]:
    """Cut `n_rows` rows into slices of at most `size`."""
    return (slice(start, min(start + size, n_rows)) for start in range(0, n_rows, size))


def positions_by_value(values: np.ndarray) -> list[tuple[int, np.ndarray]]:
    """Each value in `values`, ascending, with the ascending positions that hold it."""
    if len(values) == 0:
        return []
    # NumPy sorts 16-bit integers by radix, several times faster than wider ones.
    small = values.min() >= 0 and values.max() < 2**16
    order = np.argsort(values.astype(np.uint16) if small else values, kind="stable")
    cuts = np.flatnonzero(np.diff(values[order])) + 1
    return [(int(values[positions[0]]), positions) for positions in np.split(order, cuts)]


def dense_tiles(X: Matrix) -> Iterator[tuple[slice, np.ndarray]]:
    """Walk over `X` in float64 tiles, whatever its dtype and layout. Each overwrites the last."""
    size = max(1, _TILE_VALUES // X.shape[1])
    buffer = np.empty((min(size, X.shape[0]), X.shape[1]))
    for span in spans(X.shape[0], size):
        tile = buffer[: span.stop - span.start]
        tile[...] = X[span] if isinstance(X, np.ndarray) else X[span].toarray()
        yield span, tile
