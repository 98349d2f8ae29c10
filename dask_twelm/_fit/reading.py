"""From the user's arguments to `Rows`, without reading any of them."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import dask.array as da
import numpy as np
from distributed import futures_of

from .._core.block import Block
from .._core.cleaning import clean
from .._passes.rows import Rows
from .._passes.runner import Runner
from .._progress import Progress
from .._search.search import splitter_folds
from .._semisupervised.unlabeled import with_unlabeled
from .._tables.containers import as_vector, read_table, table_like
from .._tables.series import check_indexes
from .._tables.table import Table
from .._types import Input
from .spec import FitSpec, TrainingSet

# In rows × n_hidden²: below this, sending an array that is in memory to a cluster cannot pay.
_WORTH_A_CLUSTER = 2e10
_FEWEST_CLUSTER_ROWS = 5_000


def read_tables(spec: FitSpec, given: TrainingSet) -> list[Table]:
    """X, and `X_unlabeled` if it has rows. With a given layer, they need that layer's columns."""
    layer = spec.given_layer
    table = layer.table(given.X, spec.estimator, sized=True) if layer else read_table(given.X)
    n_more = getattr(given.X_unlabeled, "shape", (None,))[0]  # lazy for a Dask frame
    if given.X_unlabeled is None or (isinstance(n_more, int) and n_more == 0):
        return [table]
    try:
        columns = table.names, table.column_kinds
        return [table, table_like(given.X_unlabeled, *columns, spec.estimator, sized=True)]
    except ValueError as error:
        raise ValueError(f"X_unlabeled must have the columns of X. {error}") from None


def runner_for(spec: FitSpec, tables: Sequence[Table]) -> Runner:
    """The cluster, except for small arrays and memory maps, which are better read in place."""
    n_rows = sum(table.array.shape[0] for table in tables)
    small = n_rows < max(_WORTH_A_CLUSTER / spec.n_hidden**2, _FEWEST_CLUSTER_ROWS)
    mapped = any(isinstance(table.array, np.memmap) for table in tables)
    local = mapped or (small and not any(table.lazy for table in tables))
    return Runner(Progress(spec.verbose), local=local)


def open_rows(runner: Runner, spec: FitSpec, tables: Sequence[Table], given: TrainingSet) -> Rows:
    """The rows that count, with their labels, weights and groups."""
    if given.y is None:
        raise ValueError(f"{spec.estimator} requires y to be passed, but the target y is None.")
    X, weight = tables[0].array, given.sample_weight
    if isinstance(weight, int | float):
        weight = np.broadcast_to(float(weight), X.shape[0])
    columns: dict[str, Input] = {
        "y": spec.task.read(given.y),
        "weight": None if weight is None else as_vector(weight, "sample_weight"),
        "groups": None if given.groups is None else as_vector(given.groups, "groups"),
    }
    if runner.client is None and not tables[0].lazy:
        # Local threads cannot read what a cluster holds.
        columns |= {
            name: column.compute()
            for name, column in columns.items()
            if isinstance(column, da.Array) and futures_of(column)
        }
    check_indexes(given.X, y=given.y, sample_weight=given.sample_weight, groups=given.groups)
    folds = splitter_folds(spec, columns["y"], columns["groups"])
    resumable, growth = spec.checkpoint is not None, spec.encoding.growth(tables[0])
    rows = Rows.open(runner, X, resumable=resumable, growth=growth, **columns, folds=folds)
    rows = spec.task.checked(rows.map(partial(clean, missing=tables[0].rule_for(spec.missing))))
    if len(tables) == 1:
        return rows
    more = Rows.open(runner, tables[1].array, growth=growth)
    missing = tables[1].rule_for(spec.missing)
    return with_unlabeled(
        rows, more.map(partial(_clean_unlabeled, missing)), not spec.task.has_classes
    )


def _clean_unlabeled(missing: str, block: Block) -> Block:
    try:
        return clean(block, missing)
    except ValueError as error:
        raise ValueError(str(error).replace("X", "X_unlabeled", 1)) from None
