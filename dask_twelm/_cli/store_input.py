"""A Zarr store as the input of a command. `TableInput` has the same methods."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from functools import partial
from itertools import accumulate, pairwise

import click
import dask.array as da
import numpy as np

from .._passes.parts import reader_of
from .._storage.store import Store
from .._tables.containers import read_table
from .._tables.table import Table
from .._types import Column, Input
from .selection import Block, Blocks, Expected, Selection


class StoreInput:
    def __init__(self, path: str) -> None:
        self.store = Store(path)

    def has(self, name: str) -> bool:
        return self.store.has(name)

    def to_fit(
        self, selection: Selection, categorical: Collection[object], regression: bool
    ) -> tuple[Table, dict[str, Column]]:
        """A store has its types, whatever the fit makes of them."""
        return self._read(selection)

    def to_apply(
        self, selection: Selection, expected: Expected, *, staged: bool = False
    ) -> tuple[Table, dict[str, Column]]:
        return self._read(selection)

    def blocks(self, selection: Selection, expected: Expected, as_text: bool) -> Blocks[slice]:
        X, columns = self._arrays(selection)
        named = {name: columns[use] for use, name in selection.columns.items()}
        if wide := [name for name, column in named.items() if column.ndim != 1]:
            raise ValueError(f"--keep takes arrays of one value a row, and {wide[0]!r} is none.")
        readers = {name: reader_of(column) for name, column in named.items()}
        read = partial(_read_block, reader_of(X), read_table(X).names, readers)
        spans = [slice(*span) for span in pairwise(accumulate(X.chunks[0], initial=0))]
        return Blocks(read, spans, X.chunks[0])

    def _read(self, selection: Selection) -> tuple[Table, dict[str, Column]]:
        X, columns = self._arrays(selection)
        return read_table(X), dict(columns)

    def _arrays(self, selection: Selection) -> tuple[da.Array, dict[str, da.Array]]:
        if selection.drop:
            raise click.UsageError("--drop takes columns of a table file; a store is used whole.")
        X = self.store.read(selection.features[-1] if selection.features else "X")
        columns = {}
        for use, name in selection.columns.items():
            columns[use] = column = self.store.read(name, rows=int(X.chunksize[0]))
            if len(column) != len(X):
                raise ValueError(
                    f"X has {len(X)} rows but {name} has {len(column)} in {self.store.location}."
                )
        return X, columns


def _read_block(X: Input, names: Input, columns: Mapping[str, Input], rows: slice) -> Block:
    import pyarrow as pa

    def as_arrow(values: np.ndarray) -> pa.Array:
        if values.dtype.kind != "O":
            return pa.array(values, from_pandas=True)
        # Objects may be of mixed types, and every block must give the same one.
        return pa.array([None if v is None or v != v else str(v) for v in values], pa.string())

    kept = {name: as_arrow(column[rows]) for name, column in columns.items()}
    return Block(Table(X[rows], names), kept)
