"""From the user's arguments to `Rows`, without reading any of them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import dask.array as da
import numpy as np
from distributed import futures_of
from scipy import sparse

from .._compat import meta_of
from .._core.block import Block, clean, has_data
from .._core.codec import NEWEST_FORMAT
from .._passes.rows import Rows
from .._passes.runner import Runner
from .._progress import Progress
from .._tables.containers import as_vector, table_like
from .._tables.cubes import is_cube, labeled_pixels, only_labeled, pixels_like
from .._tables.lazy import as_one_frame, paired
from .._tables.table import Table
from .._types import Array, Input
from .checkpoint import Checkpoint
from .spec import FitSpec, TrainingSet
from .targets import Absent

# In rows × n_hidden²: below this, sending an array that is in memory to a cluster cannot pay.
_WORTH_A_CLUSTER = 2e10
_FEWEST_CLUSTER_ROWS = 5_000


def of_pixels(given: TrainingSet, names: np.ndarray | None, all_pixels: bool) -> TrainingSet:
    """A cube and its maps as rows; without `all_pixels`, only those that have a label."""
    X, maps = given.X, {name: vars(given)[name] for name in ("y", "sample_weight", "groups")}
    if is_cube(X, given.y, names):
        X, maps = labeled_pixels(X, maps, names)
    if isinstance(X, Table) and X.grid and not all_pixels:
        X, maps = only_labeled(X, maps)
    return replace(given, X=X, **maps)


def matched(given: TrainingSet) -> TrainingSet:
    """The same arguments, in a form whose rows match by position."""
    X, y, weight, groups = paired(
        given.X, y=given.y, sample_weight=given.sample_weight, groups=given.groups
    )
    (more,) = as_one_frame([given.X_unlabeled])
    return replace(given, X=X, y=y, sample_weight=weight, groups=groups, X_unlabeled=more)


def read_tables(spec: FitSpec, given: TrainingSet) -> list[Table]:
    """X, and `X_unlabeled` if it has rows. With a given layer, they need that layer's columns."""
    if layer := spec.given_layer:
        table = layer.table(given.X, spec.estimator, sized=True)
    else:
        is_old = Checkpoint(spec.checkpoint).version < NEWEST_FORMAT
        table = spec.encoding.read(given.X, by_dtype=is_old)
    n_more = getattr(given.X_unlabeled, "shape", (None,))[0]  # lazy for a Dask frame
    if given.X_unlabeled is None or (isinstance(n_more, int) and n_more == 0):
        return [table]
    try:
        columns, more = (table.names, table.column_kinds, spec.estimator), given.X_unlabeled
        if is_cube(more, names=table.names):
            more = pixels_like(more, table.names, len(table.column_kinds))
        return [table, table_like(more, *columns, sized=True, known=table.seen)]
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
    folds = given.roles(columns["y"], columns["groups"]) if given.roles else None
    resumable, growth = spec.checkpoint is not None, spec.encoding.growth(tables[0])
    rows = Rows.open(runner, X, resumable=resumable, growth=growth, **columns, folds=folds)
    rows = rows.map(_with_data) if tables[0].grid else rows
    missing = tables[0].rule_for(spec.missing)
    rows = spec.task.checked(rows.map(partial(clean, missing=missing, names=tables[0].names)))
    if len(tables) == 1:
        return rows
    more = Rows.open(runner, tables[1].array, growth=growth)
    more = more.map(_with_data) if tables[1].grid else more
    missing = tables[1].rule_for(spec.missing)
    return with_unlabeled(
        rows,
        more.map(partial(_clean_unlabeled, missing, tables[1].names)),
        not spec.task.has_classes,
    )


def _with_data(block: Block) -> Block:
    return block.take(has_data(block.X))


def _clean_unlabeled(missing: str, names: np.ndarray | None, block: Block) -> Block:
    try:
        return clean(block, missing, names)
    except ValueError as error:
        raise ValueError(str(error).replace("X", "X_unlabeled", 1)) from None


def with_unlabeled(labeled: Rows, extra: Rows, numbers: bool = False) -> Rows:
    """The rows of X, then those of `X_unlabeled`, as one data set. Absent `numbers` are NaN."""
    arrays = labeled.source.arrays
    blanks = {name: np.array(Absent.LABEL) for name in arrays.keys() & {"y", "groups"}}
    if numbers:
        blanks["y"] = np.full(arrays["y"].shape[1:] or 1, np.nan)
    n_folds = arrays["folds"].shape[1] if "folds" in arrays else 0
    rows = labeled.concat(extra.map(partial(_following, blanks, n_folds)), "X_unlabeled")
    kinds = {_is_sparse(rows.source.arrays[name]) for name in ("X", "X_unlabeled")}
    return rows.map(_as_sparse) if len(kinds) == 2 else rows


def _following(blanks: dict[str, np.ndarray], n_folds: int, block: Block) -> Block:
    absent = {name: np.repeat(blank[None], len(block), axis=0) for name, blank in blanks.items()}
    folds = np.zeros((len(block), n_folds), np.uint8) if n_folds else None
    return replace(block, folds=folds, **absent)


def _is_sparse(X: Array) -> bool:
    return sparse.issparse(meta_of(X) if isinstance(X, da.Array) else X)


def _as_sparse(block: Block) -> Block:
    return replace(block, X=sparse.csr_array(block.X, dtype=float))
