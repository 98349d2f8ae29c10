"""What the commands that apply a model write, to a table or to a store, whole or not at all."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, chain
from typing import Any

import click
import dask.array as da
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyarrow import csv
from sklearn.base import BaseEstimator

from .._passes.runner import map_in_order
from .._storage.drafts import replacing
from .._storage.locations import Location
from .._storage.zarr_writing import write_arrays
from .._tables.table import Table
from .._types import Column, Input
from .files import separator_of, through_compression
from .job import Job
from .stores import CubeInput, StoreInput
from .tables import TableInput

Rows = StoreInput | TableInput
Result = dict[str, object]

_COLUMN_OF = {"y": "prediction", "probabilities": "probability", "scores": "score"}


@dataclass(frozen=True)
class Predictions:
    """A model's predictions, and perhaps its `probabilities`, `scores` or `quantiles`."""

    model: BaseEstimator
    probabilities: bool
    scores: bool
    quantiles: tuple[float, ...]

    def __post_init__(self) -> None:
        methods = ("predict_proba", "decision_function", "predict_quantiles")
        for what, method in zip(("probabilities", "scores", "quantiles"), methods, strict=True):
            if getattr(self, what) and not hasattr(self.model, method):
                raise click.UsageError(f"{type(self.model).__name__} has no {what} to write.")

    def arrays(self, X: Input) -> dict[str, Column]:
        if self.quantiles:
            values = self.model.predict_quantiles(X, self.quantiles)
            named = {f"quantile_{q}": values[..., at] for at, q in enumerate(self.quantiles)}
            return {"y": self.model.predict(X), **named}
        if not (self.probabilities or self.scores):
            return {"y": self.model.predict(X)}
        # All three follow from the scores, so the hidden layer is evaluated once.
        scores = self.model.decision_function(X)
        arrays = {"y": self.model._labels_from(scores, isinstance(X, Table) and bool(X.grid))}
        if self.probabilities:
            arrays["probabilities"] = self.model._probabilities_from(scores)
        return arrays | ({"scores": scores} if self.scores else {})

    def columns(self, X: Input) -> dict[str, Column]:
        columns = {}
        for array, values in self.arrays(X).items():
            name = _COLUMN_OF.get(array, array)
            if values.ndim == 1:
                columns[name] = values
            else:
                suffixes = getattr(self.model, "classes_", np.arange(values.shape[1])).tolist()
                columns |= {f"{name}_{s}": v for s, v in zip(suffixes, values.T, strict=True)}
        return columns


def write_store(source: Rows | CubeInput, made: Predictions, target: Location, job: Job) -> Result:
    keep, is_cube = source.selection.keep, isinstance(source, CubeInput)
    X, kept = source.read({} if is_cube else {f"keep {name}": name for name in keep}, staged=False)
    arrays = made.arrays(X)
    if is_cube:
        arrays = {_COLUMN_OF.get(n, n): made.model._on_grid(X, it) for n, it in arrays.items()}
    check_apart(keep, arrays)
    if isinstance(source, CubeInput):
        source.write(arrays, target, job.overwrite)
    else:
        assert isinstance(X.array, da.Array)
        by_class = made.scores or made.probabilities
        write_arrays(
            target.url,
            arrays | {name: kept[f"keep {name}"] for name in keep},
            attributes={"classes": made.model.classes_.tolist()} if by_class else None,
            chunk_rows=int(X.array.chunksize[0]),  # Each block is written as soon as it is made.
            overwrite=job.overwrite,
            compute=job.write,
        )
    return {"rows": X.array.shape[0], "arrays": [*arrays, *keep]}


def write_table(source: Rows, make: Callable[..., Mapping], target: Location, job: Job) -> Result:
    """Write the columns that `make` gives for the features of each part, after the kept ones."""
    it = source.parts(as_text=bool(separator_of(target)))
    parts = list(zip(it.parts, accumulate(it.sizes, initial=0), strict=False))
    predict = partial(_table, make, it.features, it.kept)
    with closing(map_in_order("predict", predict, parts, job.progress)) as tables:
        return {"rows": sum(it.sizes), "columns": _write(tables, target, job.overwrite)}


def _table(make: Callable, features: Callable, kept: Callable, part: tuple[Any, int]) -> pa.Table:
    """The output for a part of the input, which is given with the number of its first row."""
    X, copied = features(part[0]), kept(part[0])
    try:
        columns = {name: pa.array(values, from_pandas=True) for name, values in make(X).items()}
    except ValueError as error:
        if part[1] and " row " in str(error):
            error.add_note(f"Rows are counted from row {part[1]} of the input.")
        raise
    check_apart(copied.column_names, columns)
    return pa.table(dict(zip(copied.column_names, copied.columns, strict=True)) | columns)


def write_rows(source: Rows, rows: Any, predicted: Any, target: Location, job: Job) -> Result:
    """Write these rows in this order, for a person to look at."""
    table = pa.table({"row": rows, "prediction": predicted.tolist()})
    if source.selection.keep:
        it, wanted = source.parts(as_text=bool(separator_of(target))), np.sort(rows)
        starts = np.cumsum([0, *it.sizes])
        within = np.split(wanted, np.searchsorted(wanted, starts[1:]))
        parts = [(p, r - s) for p, r, s in zip(it.parts, within, starts, strict=False) if len(r)]
        kept = pa.concat_tables(map_in_order("keep", partial(_taken, it.kept), parts, job.progress))
        for at, column in enumerate(kept.take(np.searchsorted(wanted, rows)).columns):
            table = table.add_column(1 + at, kept.column_names[at], column)
    return {"rows": len(rows), "columns": _write([table], target, job.overwrite)}


def _taken(read: Callable[..., pa.Table], wanted: tuple[object, np.ndarray]) -> pa.Table:
    return read(wanted[0]).take(wanted[1])


def check_apart(kept: Iterable[str], made: Collection[str]) -> None:
    if both := [name for name in kept if name in made]:
        raise ValueError(f"--keep cannot take {both[0]!r}, since the output has its own. Drop it.")


def _write(tables: Iterable[pa.Table], target: Location, overwrite: bool) -> list[str]:
    """Write each table as it comes, so workers need not see `target`. Gives the columns' names."""
    separator = separator_of(target)
    tables = map(_harmless, tables) if separator else iter(tables)
    with replacing(target, overwrite) as draft:
        first = next(tables)
        with (
            open(draft, "wb") as file,
            through_compression(target, file, "wb") as stream,
            csv.CSVWriter(stream, first.schema, write_options=csv.WriteOptions(delimiter=separator))
            if separator
            else pq.ParquetWriter(stream, first.schema) as writer,
        ):
            for table in chain([first], tables):
                writer.write_table(table)
    return first.column_names


def _harmless(table: pa.Table) -> pa.Table:
    """A table for CSV, with an apostrophe before any text that a spreadsheet would run."""
    columns = []
    for name, column in zip(table.column_names, table.columns, strict=True):
        try:
            is_number = pa.types.is_primitive(column.type) or pa.types.is_decimal(column.type)
            columns.append(column if is_number else _escaped(column.cast(pa.string())))
        except (pa.ArrowNotImplementedError, pa.ArrowInvalid):
            raise ValueError(
                f"CSV cannot hold {name!r}, of {column.type}. Write Parquet."
            ) from None
    return pa.table(columns, _escaped(pa.array(table.column_names)).to_pylist())


def _escaped(text: pa.Array) -> pa.Array:
    is_formula = pc.match_substring_regex(text, r"^(?:[\t\r\n]|\s*[-=+@＝＋－＠])")
    is_number = pc.match_substring_regex(text, r"^-(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?$")
    quoted = pc.binary_join_element_wise("'", text, "")
    return pc.if_else(pc.and_not(is_formula, is_number), quoted, text)
