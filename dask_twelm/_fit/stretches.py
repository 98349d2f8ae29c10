"""`time_column`: rows that are close in time form a group, and so are held out together.

A model that is judged on rows whose neighbours in time it has seen learns to look those up. That
flatters it, and fails on the future.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from .._core.block import Block, dense
from .._core.hashing import mix, value_hashes
from .._passes.rows import Rows
from .._tables.table import Table
from .spec import FitSpec

_STRETCHES, _SAMPLED_TIMES = 20, 4_000


def group_by_time(spec: FitSpec, rows: Rows, table: Table) -> Rows:
    """The rows with their stretch of time as `groups`, at the price of a pass."""
    if spec.time_column is None:
        return rows
    if "groups" in rows.source.arrays:
        raise ValueError("time_column and groups both say what to hold out together. Give one.")
    column = _position(spec.time_column, table)
    if table.column_kinds[column] == "text":
        raise ValueError(
            f"time_column={spec.time_column!r} holds text. Convert it to timestamps or numbers."
        )
    times = np.sort(rows.reduce("time", _times, column, combine=_sampled))
    if len(times) < 2:
        raise ValueError(f"time_column={spec.time_column!r} has a single value. Omit it.")
    edges = np.unique(times[np.arange(1, _STRETCHES) * len(times) // _STRETCHES])
    return rows.map(partial(_in_stretches, column, edges))


def _position(column: str | int, table: Table) -> int:
    names, width = [] if table.names is None else table.names.tolist(), table.array.shape[1]
    if column in names:
        return names.index(column)
    if isinstance(column, str) or not -width <= column < width:
        raise ValueError(
            f"time_column={column!r} is not a column of X. Give the name of one, or a position "
            f"below {width}."
        )
    return int(column) % width


def _column(block: Block, column: int) -> np.ndarray:
    return dense(block.X[:, [column]])[:, 0].astype(float)


def _times(block: Block, column: int) -> np.ndarray:
    times = _column(block, column)
    return _sampled(times[~np.isnan(times)])


def _sampled(*times: np.ndarray) -> np.ndarray:
    """The distinct times with the lowest hashes: a sample that no chunking or weight changes."""
    distinct = np.unique(np.concatenate(times))
    return distinct[np.argsort(mix(value_hashes(distinct)))[:_SAMPLED_TIMES]]


def _in_stretches(column: int, edges: np.ndarray, block: Block) -> Block:
    return replace(block, groups=np.searchsorted(edges, _column(block, column), side="right"))
