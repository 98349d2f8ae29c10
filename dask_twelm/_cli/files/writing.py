"""Write blocks of rows to one Parquet or CSV file, whole or not at all."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import chain

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyarrow import csv

from ..._storage.drafts import replacing
from ..._storage.locations import Location
from .paths import separator_of, through_compression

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
    with replacing(target, overwrite) as draft:
        first = next(blocks)
        with (
            open(draft, "wb") as file,
            through_compression(target, file, "wb") as stream,
            csv.CSVWriter(stream, first.schema, write_options=csv.WriteOptions(delimiter=separator))
            if separator
            else pq.ParquetWriter(stream, first.schema) as writer,
        ):
            for block in chain([first], blocks):
                writer.write_table(block)
                n_rows += len(block)
    return n_rows, first.column_names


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
