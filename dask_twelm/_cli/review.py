"""A table of a few rows of an input, for a person to look at."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import click
import numpy as np
from sklearn.base import is_classifier

from .._core.block import positions_by_value
from .._estimators.saving import load
from .._passes.runner import map_in_order
from .._storage.locations import Location
from .._tables.table import Table
from .._types import Column
from .files.files import has_table_name, separator_of
from .job import Job, require_arrow
from .options import Names
from .outputs import check_apart
from .selection import Block, Expected, Part, Selection

if TYPE_CHECKING:
    import pyarrow as pa

_MADE = ("row", "prediction")


class Review:
    """Checks what it can before any row is read. Call `read` and `write` while `job` is running."""

    def __init__(
        self,
        model: str,
        data: str,
        output: str,
        keep: Names,
        features: Names,
        drop: Names,
        overwrite: bool,
        **where: Any,
    ) -> None:
        require_arrow()
        self.job, self.target = Job(output, **where), Location.of(output)
        if not has_table_name(self.target):
            raise click.UsageError("OUTPUT is a table: end its name in .parquet, .csv or .tsv.")
        self.source = self.job.open(data)
        self.job.protect(Location.of(model), "the model")
        self.target.check_file_writable(overwrite)
        self.model = load(model).set_params(verbose=self.job.progress.verbose)
        if not is_classifier(self.model):
            raise click.UsageError(f"MODEL must be a classifier, not {type(self.model).__name__}.")
        check_apart(keep, _MADE)
        if absent := [name for name in keep if not self.source.has(name)]:
            raise ValueError(f"{data} has no column or array {absent[0]!r}. Check the name.")
        self.keep, self.features, self.drop, self.overwrite = keep, features, drop, overwrite
        self._read: Names = ()

    def has_spare(self, name: str) -> bool:
        """Whether the input has this column, and the model does not take it for a feature."""
        return self.source.has(name) and name not in getattr(self.model, "feature_names_in_", ())

    def read(self, **columns: str | None) -> tuple[Table, dict[str, Column]]:
        """The features, and those of these columns that have a name."""
        named = {use: name for use, name in columns.items() if name is not None}
        self._read = tuple(named.values())
        selection = Selection(self.features, self.drop, named, later=self.keep)
        return self.source.to_apply(selection, Expected.by(self.model), staged=True)

    def write(self, rows: np.ndarray, predicted: np.ndarray) -> dict[str, object]:
        """Write these rows in this order, with the columns to keep."""
        import pyarrow as pa

        from .files.writing import write_table

        columns = {"row": rows, **self._kept(rows), "prediction": predicted.tolist()}
        n_rows, names = write_table(self.target, [pa.table(columns)], self.overwrite)
        return {"table": self.target.url, "rows": n_rows, "columns": names}

    def _kept(self, rows: np.ndarray) -> dict[str, pa.ChunkedArray]:
        """Only the blocks that hold some of the rows are read again."""
        import pyarrow as pa

        if not self.keep:
            return {}
        kept = {f"keep {name}": name for name in self.keep}
        selection = Selection(self.features, self.drop, kept, later=self._read)
        as_text = bool(separator_of(self.target))
        blocks = self.source.blocks(selection, Expected.by(self.model), as_text)
        starts = np.cumsum([0, *blocks.sizes])
        by_block = positions_by_value(np.searchsorted(starts, rows, side="right") - 1)
        wanted = [(blocks.parts[k], rows[places] - starts[k]) for k, places in by_block]
        found = map_in_order("keep", partial(_taken, blocks.read), wanted, self.job.progress)
        order = np.argsort(np.concatenate([places for _, places in by_block]))
        table = pa.concat_tables(found).take(order)
        return dict(zip(table.column_names, table.columns, strict=True))


def _taken(read: Callable[[Part], Block], wanted: tuple[Part, np.ndarray]) -> pa.Table:
    import pyarrow as pa

    part, rows = wanted
    return pa.table(read(part).kept).take(rows)
