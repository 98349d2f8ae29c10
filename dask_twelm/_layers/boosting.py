"""LightGBM's trees as plain arrays. They place the ramps, and are a part of the local models."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

if TYPE_CHECKING:
    import lightgbm

REPEATABLE = {"num_threads": 1, "deterministic": True, "force_row_wise": True, "verbose": -1}
"""Settings with which LightGBM keeps to one core, is silent, and grows the same trees each time."""


class GrownTree(NamedTuple):
    """One tree. Node k sends a row to `children[k, 1]` if its column is above the threshold.

    A child below zero is the leaf `~child`, and a node comes after its parent.
    """

    columns: np.ndarray
    thresholds: np.ndarray
    children: np.ndarray
    node_values: np.ndarray
    leaf_values: np.ndarray
    leaf_rows: np.ndarray


def read_trees(booster: lightgbm.Booster) -> Iterator[GrownTree]:
    """The trees up to the best round. Their text is many times as quick to read as their JSON."""
    for text in booster.model_to_string().partition("end of trees")[0].split("Tree=")[1:]:
        lines = dict(line.split("=") for line in text.splitlines()[1:] if line)
        columns, left, right, rows = (
            np.array(lines[name].split(), np.int32)
            for name in ("split_feature", "left_child", "right_child", "leaf_count")
        )
        thresholds, nodes, leaves = (
            np.array(lines[name].split(), float)
            for name in ("threshold", "internal_value", "leaf_value")
        )
        yield GrownTree(columns, thresholds, np.column_stack([left, right]), nodes, leaves, rows)
