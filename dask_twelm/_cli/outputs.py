"""What the commands that apply a model write, to a table or to a store."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate
from typing import Any

import click
import dask.array as da
import numpy as np
import pyarrow as pa
from sklearn.base import BaseEstimator, is_classifier

from .._core.block import positions_by_value
from .._estimators.saving import load
from .._passes.runner import map_in_order
from .._storage.locations import Location
from .._storage.zarr_writing import write_arrays
from .._tables.table import Table
from .._types import Column, Input
from .cubes import CubeInput
from .files.paths import has_table_name, separator_of
from .files.writing import write_table
from .inputs import Expected, Selection
from .job import Job

Columns = Callable[[Input], Mapping[str, Column]]

_COLUMN_OF = {"y": "prediction", "probabilities": "probability", "scores": "score"}


@dataclass(frozen=True)
class Predictions:
    """A model's predictions, and perhaps its `probabilities`, `scores` or `quantiles`."""

    model: BaseEstimator
    probabilities: bool
    scores: bool
    quantiles: tuple[float, ...]

    def __post_init__(self) -> None:
        name = type(self.model).__name__
        if self.scores and not hasattr(self.model, "decision_function"):
            raise click.UsageError(f"{name} has no scores besides its predictions.")
        if self.probabilities and not hasattr(self.model, "predict_proba"):
            raise click.UsageError(f"{name} has no probabilities; drop --probabilities.")
        if self.quantiles and not hasattr(self.model, "predict_quantiles"):
            raise click.UsageError(f"{name} has no quantiles; drop --quantile.")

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
        if self.scores:
            arrays["scores"] = scores
        return arrays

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


def _table(
    make: Columns,
    features: Callable[..., Input],
    kept: Callable[..., pa.Table],
    part: tuple[Any, int],
) -> pa.Table:
    """The output for a part of the input, which is given with the number of its first row."""
    X, copied = features(part[0]), kept(part[0])
    try:
        columns = {name: pa.array(values, from_pandas=True) for name, values in make(X).items()}
    except ValueError as error:
        if part[1] and " row " in str(error):
            error.add_note(f"Rows are counted from row {part[1]} of the input.")
        raise
    _check_apart(copied.column_names, columns)
    return pa.table(dict(zip(copied.column_names, copied.columns, strict=True)) | columns)


def set_threshold(model: BaseEstimator, threshold: float | None) -> None:
    """Obey --threshold, if it is given."""
    if threshold is not None:
        if not hasattr(model, "threshold") or len(model.classes_) != 2:
            raise click.UsageError("--threshold needs a model with probabilities of two classes.")
        model.set_params(threshold=threshold)


class Application:
    """A model, its input and its output, checked as far as they can be before a row is read.

    Call the methods while `job` is running. Those that write give the command's result.
    """

    def __init__(
        self,
        model: str,
        data: str,
        output: str,
        selection: Selection,
        overwrite: bool,
        **where: Any,
    ) -> None:
        self.job, self.target = Job(output, **where), Location.of(output)
        self.job.protect(Location.of(model), "the model")
        self.model = load(model)
        self.selection, self.expected = selection, Expected.by(self.model)
        self.source = self.job.open(data, selection, self.expected.names)
        self.to_table, self.overwrite = has_table_name(self.target), overwrite
        if self.to_table and isinstance(self.source, CubeInput):
            raise click.UsageError("DATA is a cube, whose pixels only predict writes, to a .zarr.")
        (self.target.check_file_writable if self.to_table else self.target.check_writable)(
            overwrite
        )

    def write_store(self, predictions: Predictions) -> dict[str, object]:
        if isinstance(self.source, CubeInput):
            return self._write_maps(self.source, predictions)
        roles = {f"keep {name}": name for name in self.selection.keep}
        X, kept = self.source.to_apply(replace(self.selection, columns=roles), self.expected)
        arrays = predictions.arrays(X)
        _check_apart(roles.values(), arrays)
        arrays |= {name: kept[role] for role, name in roles.items()}
        assert isinstance(X.array, da.Array)
        by_class = predictions.scores or predictions.probabilities
        write_arrays(
            self.target.url,
            arrays,
            attributes={"classes": self.model.classes_.tolist()} if by_class else None,
            chunk_rows=int(X.array.chunksize[0]),  # Each block is written as soon as it is made.
            overwrite=self.overwrite,
            compute=self.job.write,
        )
        return {"rows": X.array.shape[0], "arrays": list(arrays)}

    def _write_maps(self, source: CubeInput, predictions: Predictions) -> dict[str, object]:
        pixels, keep = source.to_apply(self.selection, self.expected)[0], self.selection.keep
        arrays = predictions.arrays(pixels)
        maps = {_COLUMN_OF.get(n, n): self.model._on_grid(pixels, v) for n, v in arrays.items()}
        _check_apart(keep, maps)
        source.write(maps, keep, self.target, self.overwrite)
        return {"rows": pixels.array.shape[0], "arrays": [*maps, *keep]}

    def write_table(self, columns: Columns) -> dict[str, object]:
        blocks = self.source.blocks(self.selection, self.expected, bool(separator_of(self.target)))
        parts = list(zip(blocks.parts, accumulate(blocks.sizes, initial=0), strict=False))
        predict = partial(_table, columns, blocks.features, blocks.kept)
        with closing(map_in_order("predict", predict, parts, self.job.progress)) as tables:
            return self._write(tables)

    def read_to_review(self, **columns: str | None) -> tuple[Table, dict[str, Column]]:
        """The features, and those of these columns that have a name, ready for many passes."""
        if not self.to_table:
            raise click.UsageError("OUTPUT is a table: end its name in .parquet, .csv or .tsv.")
        if not is_classifier(self.model):
            raise click.UsageError(f"MODEL must be a classifier, not {type(self.model).__name__}.")
        _check_apart(self.selection.keep, ("row", "prediction"))
        if absent := [name for name in self.selection.keep if not self.source.has(name)]:
            raise ValueError(f"DATA has no column or array {absent[0]!r}. Check the name.")
        self.model.set_params(verbose=self.job.progress.verbose)
        named = {role: name for role, name in columns.items() if name is not None}
        self.selection = replace(self.selection, columns=named)
        return self.source.to_apply(self.selection, self.expected, staged=True)

    def write_rows(self, rows: np.ndarray, predicted: np.ndarray) -> dict[str, object]:
        """Write these rows in this order, for a person to look at."""
        kept = self._kept(rows) if self.selection.keep else {}
        table = pa.table({"row": rows, **kept, "prediction": predicted.tolist()})
        return {"table": self.target.url, **self._write([table])}

    def _kept(self, rows: np.ndarray) -> Mapping[str, pa.ChunkedArray]:
        """Only the blocks that hold some of the rows are read again."""
        blocks = self.source.blocks(self.selection, self.expected, bool(separator_of(self.target)))
        starts = np.cumsum([0, *blocks.sizes])
        by_block = positions_by_value(np.searchsorted(starts, rows, side="right") - 1)
        wanted = [(blocks.parts[k], rows[places] - starts[k]) for k, places in by_block]
        found = map_in_order("keep", partial(_taken, blocks.kept), wanted, self.job.progress)
        order = np.argsort(np.concatenate([places for _, places in by_block]))
        table = pa.concat_tables(found).take(order)
        return dict(zip(table.column_names, table.columns, strict=True))

    def _write(self, tables: Iterable[pa.Table]) -> dict[str, object]:
        n_rows, names = write_table(self.target, tables, self.overwrite)
        return {"rows": n_rows, "columns": names}


def _taken(read: Callable[..., pa.Table], wanted: tuple[object, np.ndarray]) -> pa.Table:
    return read(wanted[0]).take(wanted[1])


def _check_apart(kept: Iterable[str], made: Collection[str]) -> None:
    for name in kept:
        if name in made:
            raise ValueError(f"--keep cannot take {name!r}, since the output has its own. Drop it.")
