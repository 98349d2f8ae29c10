"""Parquet files, cut into pieces of rows that one task can read."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq

from ..._storage.locations import Location, with_retries

_PIECE_VALUES = 2**23
_PIECE_ROWS = 2**18
_PIECE_BYTES = 2**26
_BATCH_ROWS = 2**13
_FOLDER_KEY = re.compile(r"/([^/=]+)=([^/]*)(?=/)")
_FOLDER_GAP = "__HIVE_DEFAULT_PARTITION__"


def piece_rows(values_per_row: float, bytes_per_row: float) -> int:
    most = min(_PIECE_VALUES / max(values_per_row, 1), _PIECE_BYTES / max(bytes_per_row, 1))
    return int(max(1, min(most, _PIECE_ROWS)))


@dataclass(frozen=True)
class Piece:
    """`n_rows` rows of some row groups of a file, after the first `skipped`.

    `origin` is the user's file, for messages. `constants` are columns that its folders name.
    """

    file: Location
    origin: str
    row_groups: tuple[int, ...]
    n_rows: int
    skipped: int = 0
    constants: Mapping[str, str | None] = field(default_factory=dict)

    def read(self, names: Sequence[str]) -> dict[str, pa.Array]:
        stored = [name for name in names if name not in self.constants]
        table = with_retries(self.file, lambda: self._read(stored)) if stored else None
        return {
            name: table[name].combine_chunks()
            if table is not None and name in stored
            else pa.repeat(pa.scalar(self.constants[name], pa.string()), self.n_rows)
            for name in names
        }

    def _read(self, names: list[str]) -> pa.Table:
        # Parquet cannot seek within a row group, so the rows before the piece are read and dropped.
        batches, position, stop = [], -self.skipped, self.n_rows
        with _opened(self.file) as parquet:
            size = min(_BATCH_ROWS, self.n_rows)
            for batch in parquet.iter_batches(size, self.row_groups, names, use_threads=False):
                if position + len(batch) > 0:
                    batches.append(batch[max(-position, 0) : stop - position])
                if (position := position + len(batch)) >= stop:
                    break
        return pa.Table.from_batches(batches)


@contextmanager
def _opened(file: Location) -> Iterator[pq.ParquetFile]:
    filesystem, path = file.filesystem()
    with pa.OSFile(path) if file.local else filesystem.open(path, "rb") as stream:
        try:
            yield pq.ParquetFile(stream, buffer_size=2**16, pre_buffer=False)
        except pa.ArrowInvalid as error:
            raise ValueError(
                f"Cannot read {file} as Parquet: {error} If it is text, give its --separator."
            ) from error


def cut_file(file: Location, root: str) -> tuple[pa.Schema, list[Piece], list[str]]:
    """A file's columns, its pieces, and the columns that folders such as year=2024 give it."""

    def footer() -> tuple[pa.Schema, pq.FileMetaData]:
        with _opened(file) as parquet:
            return parquet.schema_arrow, parquet.metadata

    schema, metadata = with_retries(file, footer)
    constants = {
        unquote(name): None if value == _FOLDER_GAP else unquote(value)
        for name, value in _FOLDER_KEY.findall(file.url.removeprefix(root))
        if unquote(name) not in schema.names
    }
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    filled = {index: group for index, group in enumerate(groups) if group.num_rows}
    pieces = [
        Piece(file, str(file), row_groups, n_rows, skipped, constants)
        for row_groups, n_rows, skipped in _spans(filled)
    ]
    return schema, pieces, list(constants)


def _spans(groups: dict[int, pq.RowGroupMetaData]) -> list[tuple[tuple[int, ...], int, int]]:
    """Join small row groups, and cut large ones into equal parts."""
    if not groups:
        return []
    first = next(iter(groups.values()))
    n_values = sum(first.column(index).num_values for index in range(first.num_columns))
    most = piece_rows(n_values / first.num_rows, first.total_byte_size / first.num_rows)
    spans: list[tuple[tuple[int, ...], int, int]] = []
    for index, group in groups.items():
        rows = group.num_rows
        if spans and not spans[-1][2] and spans[-1][1] + rows <= most:
            spans[-1] = ((*spans[-1][0], index), spans[-1][1] + rows, 0)
        else:
            size = -(-rows // -(-rows // most))
            spans += [((index,), min(size, rows - at), at) for at in range(0, rows, size)]
    return spans
