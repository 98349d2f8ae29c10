"""What `predict` writes, to a table or to a store."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from typing import TYPE_CHECKING

import click
import dask.array as da
from sklearn.base import BaseEstimator

from .._passes.runner import map_in_order
from .._storage.locations import Location
from .._storage.zarr_writing import write_arrays
from .._types import Column, Input
from .files.files import separator_of
from .job import Job, require_arrow
from .selection import Block, Expected, Part, Selection

if TYPE_CHECKING:
    import pyarrow as pa

    from .store_input import StoreInput
    from .table_input import TableInput


@dataclass(frozen=True)
class Outputs:
    """A model's predictions, and perhaps its `probabilities` and `scores`."""

    model: BaseEstimator
    probabilities: bool
    scores: bool

    def __post_init__(self) -> None:
        name = type(self.model).__name__
        if self.scores and not hasattr(self.model, "decision_function"):
            raise click.UsageError(f"{name} has no scores besides its predictions.")
        if self.probabilities and not hasattr(self.model, "predict_proba"):
            raise click.UsageError(f"{name} has no probabilities; drop --probabilities.")

    def write_store(
        self,
        job: Job,
        source: StoreInput | TableInput,
        selection: Selection,
        target: Location,
        overwrite: bool,
    ) -> dict[str, object]:
        X, kept = source.to_apply(selection, Expected.by(self.model))
        arrays = self._arrays(X)
        check_apart(selection.columns.values(), arrays)
        arrays |= {name: kept[use] for use, name in selection.columns.items()}
        assert isinstance(X.array, da.Array)
        by_class = self.scores or self.probabilities
        write_arrays(
            target.url,
            arrays,
            attributes={"classes": self.model.classes_.tolist()} if by_class else None,
            chunk_rows=int(X.array.chunksize[0]),  # Each block is written as soon as it is made.
            overwrite=overwrite,
            compute=job.session.write,
        )
        return {"rows": X.array.shape[0], "arrays": list(arrays)}

    def write_table(
        self,
        job: Job,
        source: StoreInput | TableInput,
        selection: Selection,
        target: Location,
        overwrite: bool,
    ) -> dict[str, object]:
        require_arrow()
        from .files.writing import write_table

        blocks = source.blocks(selection, Expected.by(self.model), bool(separator_of(target)))
        parts = list(zip(blocks.parts, accumulate(blocks.sizes, initial=0), strict=False))
        scored = map_in_order("predict", partial(self._scored, blocks.read), parts, job.progress)
        with closing(scored):
            n_rows, names = write_table(target, scored, overwrite)
        return {"rows": n_rows, "columns": names}

    def _arrays(self, X: Input) -> dict[str, Column]:
        if not (self.probabilities or self.scores):
            return {"y": self.model.predict(X)}
        # All three follow from the scores, so the hidden layer is evaluated once.
        scores = self.model.decision_function(X)
        arrays = {"y": self.model._labels_from(scores)}
        if self.probabilities:
            arrays["probabilities"] = self.model._probabilities_from(scores)
        if self.scores:
            arrays["scores"] = scores
        return arrays

    def _scored(self, read: Callable[[Part], Block], placed: tuple[Part, int]) -> pa.Table:
        import pyarrow as pa

        part, start = placed
        block = read(part)
        try:
            arrays = self._arrays(block.X)
        except ValueError as error:
            if start and " row " in str(error):
                error.add_note(f"Rows are counted from row {start} of the input.")
            raise
        columns = {}
        for array, values in arrays.items():
            name = {"y": "prediction", "probabilities": "probability", "scores": "score"}[array]
            if values.ndim == 1:
                columns[name] = pa.array(values, from_pandas=True)
            else:
                suffixes = range(values.shape[1]) if array == "y" else self.model.classes_.tolist()
                for suffix, column in zip(suffixes, values.T, strict=True):
                    columns[f"{name}_{suffix}"] = pa.array(column, from_pandas=True)
        check_apart(block.kept, columns)
        return pa.table(block.kept | columns)


def check_apart(kept: Iterable[str], made: Collection[str]) -> None:
    for name in kept:
        if name in made:
            raise ValueError(f"--keep cannot take {name!r}, since the output has its own. Drop it.")
