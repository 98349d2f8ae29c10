"""Names for the few kinds of value that recur throughout the package."""

from __future__ import annotations

import os
from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

if TYPE_CHECKING:
    import dask.array as da
    from scipy import sparse

Matrix: TypeAlias = "np.ndarray | sparse.csr_array"
"""Rows in memory, dense or sparse."""

Array: TypeAlias = "np.ndarray | sparse.csr_array | da.Array"
"""Rows in memory or lazy, cut by rows only."""

Column: TypeAlias = "np.ndarray | da.Array"
"""Dense values for each row, in memory or lazy, such as labels or predictions."""

Input: TypeAlias = Any
"""Data as the user passes it: a list, an array, a frame or a Zarr array. It is checked on entry."""

Label: TypeAlias = Hashable
"""A class, a group or a marker of unlabelled rows, as a Python value."""

CategoricalFeatures: TypeAlias = str | Sequence[str | int]
"""The word "from_dtype", or the names or positions of further columns to read as categories."""

TextFeatures: TypeAlias = str | Sequence[str | int]
"""The word "auto", or the names or positions of the columns of free text."""

Place: TypeAlias = str | os.PathLike[str]
"""A path or an fsspec URL."""

StorageOptions: TypeAlias = dict[str, Any] | None
"""Passed on to fsspec."""

Metrics: TypeAlias = dict[str, Any]
"""What `evaluate` returns."""

Seed: TypeAlias = int | np.random.RandomState | None
"""What `random_state` may be."""
