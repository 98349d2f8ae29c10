"""Write blocks of rows to one Parquet or CSV file, whole or not at all."""

from __future__ import annotations

import os
import tempfile
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import chain

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyarrow import csv

from ..._storage.locations import Location, with_retries
from .files import compression_of, separator_of

_FORMULA = r"^(?:[\t\r\n]|\s*[-=+@＝＋－＠])"
_NEGATIVE_NUMBER = r"^-(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?$"


def write_table(
    target: Location, blocks: Iterable[pa.Table], overwrite: bool
) -> tuple[int, list[str]]:
    """Write at least one block, each as it comes, in the format that the name of `target` says.

    Gives the number of rows and the names of the columns. Workers need not see `target`.
    """
    separator = separator_of(target)
    blocks = map(_harmless, blocks) if separator else iter(blocks)
    n_rows = 0
    with _drafted(target, overwrite) as draft:
        first = next(blocks)
        with (
            pa.output_stream(draft, compression_of(target)) as stream,
            _writer(stream, first.schema, separator) as writer,
        ):
            for block in chain([first], blocks):
                writer.write_table(block)
                n_rows += len(block)
    return n_rows, first.column_names


def _writer(
    stream: pa.NativeFile, schema: pa.Schema, separator: str | None
) -> csv.CSVWriter | pq.ParquetWriter:
    if separator is None:
        return pq.ParquetWriter(stream, schema)
    return csv.CSVWriter(stream, schema, write_options=csv.WriteOptions(delimiter=separator))


def _harmless(block: pa.Table) -> pa.Table:
    """A block for CSV, with an apostrophe before any text that a spreadsheet would run."""
    columns = []
    for name, column in zip(block.column_names, block.columns, strict=True):
        kind = column.type
        if not (pa.types.is_primitive(kind) or pa.types.is_decimal(kind)):
            try:
                column = _escaped(column.cast(pa.string()))
            except (pa.ArrowNotImplementedError, pa.ArrowInvalid):
                raise ValueError(
                    f"Column {name!r} is of type {kind}, which CSV cannot hold. Write Parquet."
                ) from None
        columns.append(column)
    return pa.table(columns, _escaped(pa.array(block.column_names)).to_pylist())


def _escaped(text: pa.Array) -> pa.Array:
    runs = pc.and_not(
        pc.match_substring_regex(text, _FORMULA), pc.match_substring_regex(text, _NEGATIVE_NUMBER)
    )
    return pc.if_else(runs, pc.binary_join_element_wise("'", text, ""), text)


@contextmanager
def _drafted(target: Location, overwrite: bool) -> Iterator[str]:
    """Give a local path to write to, and make that file `target` only if the block succeeds."""
    target.check_file_writable(overwrite)
    filesystem, path = target.filesystem()
    with tempfile.TemporaryDirectory() as private:
        folder, name = os.path.split(path)
        draft = os.path.join(
            folder if target.local else private, f".{name}.partial-{uuid.uuid4().hex[:8]}"
        )
        try:
            yield draft
            target.check_file_writable(overwrite)  # Hours may have gone by.
            if target.local:
                with open(draft, "rb+") as file:
                    os.fsync(file.fileno())
                os.replace(draft, path)
            else:  # Object stores show only finished uploads.
                with_retries(target, lambda: filesystem.put_file(draft, path))
        finally:
            with suppress(FileNotFoundError):
                os.remove(draft)
