"""The tasks of `Rows.regroup`: blocks become records, are exchanged, and become blocks again."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from .._core.block import Block
from .exchange import Records, Spilled


def addressed(block: Block, key: Callable[[Block], np.ndarray], n_groups: int) -> Records:
    groups = np.asarray(key(block))
    if groups.shape != (len(block),) or not np.all((groups >= 0) & (groups < n_groups)):
        raise ValueError(f"key must give each row a group from 0 to {n_groups - 1}.")
    return Records(to=groups.astype(np.int32), **block.columns())


def settled(spills: bool, received: Records) -> Records | Spilled:
    """A group as it is kept: in the order of `index`, and on disk if need be."""
    group = Records(**{name: c for name, c in received.columns.items() if name != "to"})
    # Parts arrive in order, so only rows that were regrouped before need sorting.
    if np.any(np.diff(group["index"]) < 0):
        group = group.take(np.argsort(group["index"], kind="stable"))
    return Spilled(group) if spills else group


def as_block(group: Records | Spilled) -> Block:
    return Block(**group.loaded().columns)
