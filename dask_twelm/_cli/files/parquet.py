"""Parquet files, cut into pieces of rows that one task can read."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import accumulate

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ..._storage.locations import Location, with_retries
from ..._tables.table import match_columns

PIECE_ROWS = 2**18
_PIECE_VALUES = 2**23
_PIECE_BYTES = 2**26
_BATCH_ROWS = 2**13


@dataclass(frozen=True)
class Piece:
    """`n_rows` rows of some row groups of a file, after the first `skipped`.

    `implied` has the columns that are not stored: a folder's key, or the range of a saved index.
    """

    file: Location
    n_rows: int
    row_groups: tuple[int, ...] = (0,)
    skipped: int = 0
    implied: Mapping[str, str | range | None] = field(default_factory=dict)

    def read(self, names: Sequence[str]) -> dict[str, pa.Array]:
        stored = [name for name in names if name not in self.implied]
        columns = with_retries(self.file, lambda: self._read(stored)) if stored else {}
        return {name: columns[name] if name in columns else self._implied(name) for name in names}

    def _implied(self, name: str) -> pa.Array:
        if isinstance(value := self.implied[name], range):
            return pa.array(np.arange(value.start, value.stop, value.step))
        return pa.repeat(pa.scalar(value, pa.string()), self.n_rows)

    def _read(self, names: list[str]) -> dict[str, pa.Array]:
        # Parquet cannot seek within a row group, so the rows before the piece are read and dropped.
        batches, position, stop = [], -self.skipped, self.n_rows
        with _opened(self.file) as parquet:
            present, size = parquet.schema_arrow.names, min(_BATCH_ROWS, self.n_rows)
            own = [present[at] for at in match_columns(names, present) if at is not None]
            for batch in parquet.iter_batches(size, self.row_groups, own, use_threads=False):
                if position + len(batch) > 0:
                    batches.append(batch[max(-position, 0) : stop - position])
                if (position := position + len(batch)) >= stop:
                    break
        table = pa.Table.from_batches(batches)
        return {name: table[it].combine_chunks() for name, it in zip(names, own, strict=True)}


@contextmanager
def _opened(file: Location) -> Iterator[pq.ParquetFile]:
    filesystem, path = file.filesystem()
    with pa.OSFile(path) if file.local else filesystem.open(path, "rb") as stream:
        try:
            # As nanoseconds, the far dates of Spark's and Hive's files would wrap round.
            yield pq.ParquetFile(
                stream, buffer_size=2**16, pre_buffer=False, coerce_int96_timestamp_unit="us"
            )
        except (pa.ArrowInvalid, OSError) as error:
            if type(error) not in (pa.ArrowInvalid, OSError) or getattr(error, "errno", None):
                raise  # The disk or the network is at fault, and not the content.
            raise ValueError(f"{file} is damaged, or is not Parquet: {error}") from error


def cut_file(file: Location, keys: Mapping[str, str | None]) -> tuple[pa.Schema, list[Piece]]:
    """A file's columns and its pieces. `keys` are the columns that its folders give it."""

    def footer() -> tuple[pa.Schema, pq.FileMetaData]:
        with _opened(file) as parquet:
            return parquet.schema_arrow, parquet.metadata

    schema, metadata = with_retries(file, footer)
    keys = {name: value for name, value in keys.items() if name not in schema.names}
    # Of an index that counts up evenly, pandas saves only the ends.
    ranges = {
        index["name"]: values
        for index in (schema.pandas_metadata or {}).get("index_columns", ())
        if isinstance(index, dict) and index["name"] and index["name"] not in schema.names
        if len(values := range(index["start"], index["stop"], index["step"])) == metadata.num_rows
    }
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    spans = _spans({index: group for index, group in enumerate(groups) if group.num_rows})
    starts, pieces = accumulate((span[1] for span in spans), initial=0), []
    for (row_groups, n_rows, skipped), start in zip(spans, starts, strict=False):
        indexes = {name: values[start : start + n_rows] for name, values in ranges.items()}
        pieces.append(Piece(file, n_rows, row_groups, skipped, {**keys, **indexes}))
    more = [(name, pa.int64()) for name in ranges] + [(name, pa.string()) for name in keys]
    return pa.schema([*schema, *more], schema.metadata), pieces


def _spans(groups: dict[int, pq.RowGroupMetaData]) -> list[tuple[tuple[int, ...], int, int]]:
    """Join small row groups, and cut large ones into equal parts."""
    if not groups:
        return []
    first = next(iter(groups.values()))
    n_values = sum(first.column(index).num_values for index in range(first.num_columns))
    share = min(_PIECE_VALUES / max(n_values, 1), _PIECE_BYTES / max(first.total_byte_size, 1))
    most = int(max(1, min(share * first.num_rows, PIECE_ROWS)))
    spans: list[tuple[tuple[int, ...], int, int]] = []
    for index, group in groups.items():
        rows = group.num_rows
        if spans and not spans[-1][2] and spans[-1][1] + rows <= most:
            spans[-1] = ((*spans[-1][0], index), spans[-1][1] + rows, 0)
        else:
            size = -(-rows // -(-rows // most))
            spans += [((index,), min(size, rows - at), at) for at in range(0, rows, size)]
    return spans
