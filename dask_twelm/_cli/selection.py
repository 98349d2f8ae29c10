"""Which columns of an input a command uses, and what a model expects of them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Generic, NamedTuple, TypeVar

import numpy as np
from sklearn.base import BaseEstimator

from .._tables.parts import Categories
from .._tables.table import Kind, Table
from .._types import Input

if TYPE_CHECKING:
    import pyarrow as pa

Part = TypeVar("Part")


@dataclass(frozen=True)
class Selection:
    """`features` and `drop` are the options of these names.

    `columns` names the columns that are no features, by what they are for: "y", "sample_weight",
    "groups", or anything else for one that is only passed on. `later` names those that a
    second reading of the same input will want.
    """

    features: tuple[str, ...] = ()
    drop: tuple[str, ...] = ()
    columns: Mapping[str, str] = field(default_factory=dict)
    later: tuple[str, ...] = ()


@dataclass(frozen=True)
class Expected:
    """The features that a model was fitted on, the `levels` of those of text, and its classes."""

    names: np.ndarray | None
    kinds: tuple[Kind, ...]
    levels: Mapping[int, Sequence[str | None]] = field(default_factory=dict)
    classes: np.ndarray | None = None

    @classmethod
    def by(cls, model: BaseEstimator) -> Expected:
        layer = getattr(model, "global_model_", model).hidden_layer_
        classes, encoding = getattr(model, "classes_", None), layer.encoding
        if encoding is None:
            return cls(layer.feature_names, ("number",) * layer.n_features_in_, {}, classes)
        levels = {
            part.column: [None if level is None else str(level) for level in part.levels]
            for part in encoding.parts
            if isinstance(part, Categories) and encoding.kinds[part.column] == "text"
        }
        return cls(layer.feature_names, encoding.kinds, levels, classes)

    @classmethod
    def like(cls, table: Table) -> Expected:
        return cls(table.names, table.column_kinds)


class Block(NamedTuple):
    """Some rows in memory: their features as a model takes them, and the columns to keep."""

    X: Input
    kept: dict[str, pa.Array]


@dataclass(frozen=True)
class Blocks(Generic[Part]):
    """An input in order. A worker calls `read` on one of `parts`, which has that many `sizes`."""

    read: Callable[[Part], Block]
    parts: Sequence[Part]
    sizes: Sequence[int]
