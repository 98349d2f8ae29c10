"""Features from pandas, Dask, Polars and Arrow frames, none of which is imported here."""

from __future__ import annotations

import re
import sys
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, groupby

import narwhals as nw
import numpy as np
from narwhals import dependencies

from .._compat import meta_of
from .._core.identity import as_text
from .._types import Input
from .columns import Field, describe, distinct_values
from .lazy import array_of, each_partition, is_lazy
from .plain import none_for_gaps
from .table import Kind, Table, all_numbers, find_columns, string_names, text_key

# Up to this many rows, Python's objects are quicker to read than typed columns.
_FEW_ROWS = 16
_LIST_ELEMENT = re.compile(r"(.*)\[\d+\]", re.DOTALL)
# What Arrow and Polars show of a pandas index without a name. It often follows the labels' order.
_SAVED_INDEX = re.compile(r"__index_level_\d+__")


def is_frame(data: object) -> bool:
    """Whether `data` is a table or a single column of one of the four libraries."""
    if dependencies.is_polars_lazyframe(data):
        raise TypeError(
            "A Polars LazyFrame cannot be read in parts. Call collect() on it, or open its "
            "files with dask.dataframe."
        )
    return is_lazy(data) or dependencies.is_into_series(data) or _is_table(data)


def is_series(frame: Input) -> bool:
    return frame.ndim == 1 if is_lazy(frame) else not _is_table(frame)


def _is_table(data: object) -> bool:
    arrow = sys.modules.get("pyarrow")
    return dependencies.is_into_dataframe(data) or bool(
        arrow and isinstance(data, arrow.RecordBatch)
    )


def column_labels(frame: Input) -> list[Hashable]:
    labels = frame.column_names if _is_arrow(frame) else frame.columns
    # To iterate over a pandas index takes many times as long.
    return labels if isinstance(labels, list) else labels.tolist()


def column_at(frame: Input, position: int) -> Input:
    """A column in its own library's type. narwhals would refuse a frame with repeated labels."""
    if _is_arrow(frame):
        return frame.column(position)
    return frame.iloc[:, position] if hasattr(frame, "iloc") else frame.to_series(position)


def _is_arrow(frame: Input) -> bool:
    return type(frame).__module__.startswith("pyarrow")


def _series_at(frame: Input, position: int) -> nw.Series:
    return nw.from_native(column_at(frame, position), series_only=True)


def _cells(frame: Input) -> np.ndarray:
    """The whole frame as Python objects."""
    if dependencies.is_pandas_dataframe(frame):
        return frame.to_numpy(object)
    rows = nw.from_native(frame, eager_only=True).rows()
    return np.fromiter(chain.from_iterable(rows), object).reshape(frame.shape)


def read_frame(
    frame: Input, name: str, names: np.ndarray | None = None, kinds: Sequence[Kind] | None = None
) -> Table:
    """A frame as a table, lazy for a Dask frame. A column that holds no lists stays 1-D.

    A fitted model passes the `names` and `kinds` of its features. Only these are then read, in
    that order, and as those kinds.
    """
    alone = is_series(frame)
    if alone:
        frame = sys.modules["pyarrow"].table({"": frame}) if _is_arrow(frame) else frame.to_frame()
    elif _is_arrow(frame):  # narwhals takes no RecordBatch
        frame = sys.modules["pyarrow"].table(frame)
    labels = column_labels(frame)
    named = string_names(labels) is not None and labels != [""]
    named = named or (names is not None and set(names) <= set(labels))
    names = names if named else None
    is_numeric = not alone and {"text", "time"}.isdisjoint(kinds or ())
    if is_numeric and (table := _as_it_is(frame, labels, names)):
        return table

    if kinds is not None and names is not None:
        fields = _fields_by_name(labels, names, kinds, name)
    elif kinds is not None and len(kinds) == len(labels) and not alone:
        fields = [Field(label, name, kind) for label, kind in zip(labels, kinds, strict=True)]
    else:
        fields = [f for f in _describe(frame, name) if not _SAVED_INDEX.fullmatch(str(f.label))]
    reader = _Reader(tuple(fields))
    features = [feature for field in fields for feature in field.features]
    if is_lazy(frame):
        array = array_of(frame, reader, np.empty((0, len(features)), reader.dtype))
    else:
        array = reader(frame)
    return Table(
        array[:, 0] if alone and fields[0].width is None else array,
        string_names(features) if named else None,
        tuple(field.kind for field in fields for _ in field.features),
        partial(_find_text, frame, reader),
    )


def _fields_by_name(
    labels: list[Hashable], names: np.ndarray, kinds: Sequence[Kind], name: str
) -> list[Field]:
    """The fields that give the features `names`; "e[0]" and "e[1]" may be one column of lists."""
    present = set(labels)

    def list_column(feature: tuple[str, Kind]) -> str | None:
        return None if feature[0] in present else list_of(feature[0])

    fields = []
    for label, features in groupby(zip(names, kinds, strict=True), list_column):
        if label is None:
            fields += [Field(feature, name, kind) for feature, kind in features]
        else:
            fields.append(Field(label, name, width=len(list(features))))
    find_columns([field.label for field in fields], labels)
    return fields


def list_of(feature: str) -> str | None:
    """The column of lists that a feature such as "e[0]" is an element of."""
    match = _LIST_ELEMENT.fullmatch(feature)
    return match[1] if match else None


def _describe(frame: Input, name: str) -> list[Field]:
    labels = column_labels(frame)
    if is_lazy(frame):
        fields = _describe_columns(labels, range(len(labels)), name, meta_of(frame))
        # Objects, categories and lists: only a value can tell what such a column holds.
        if unknown := [column for column, field in fields.items() if field is None]:
            for found in each_partition(frame, partial(_describe_columns, labels, unknown, name)):
                fields |= {column: fields[column] or field for column, field in found.items()}
                if all(fields.values()):
                    break
    else:
        fields = _describe_columns(labels, range(len(labels)), name, frame)
    return [field or Field(labels[column], name) for column, field in fields.items()]


def _describe_columns(
    labels: list[Hashable], columns: Sequence[int], name: str, frame: Input
) -> dict[int, Field | None]:
    positions = find_columns(labels, column_labels(frame))
    return {c: describe(_series_at(frame, positions[c]), labels[c], name) for c in columns}


def _as_it_is(frame: Input, labels: list[Hashable], names: np.ndarray | None) -> Table | None:
    """A pandas frame of plain numbers needs no reading: it has an array, or a sparse one."""
    if not dependencies.is_pandas_dataframe(frame) or not labels:
        return None
    if names is not None and (wanted := names.tolist()) != labels:
        if not set(wanted) <= set(labels):
            return None
        frame, labels = frame.take(find_columns(wanted, labels), axis=1), wanted
    dtypes = set(frame.dtypes.tolist())
    if all(isinstance(dtype, np.dtype) and dtype.kind in "iuf" for dtype in dtypes):
        array = frame.to_numpy()
    elif all(getattr(dtype, "fill_value", None) == 0 for dtype in dtypes):
        array = frame.sparse.to_coo()
    else:
        return None
    return Table(array, string_names(labels), all_numbers(len(labels)))


@dataclass(frozen=True)
class _Reader:
    """Turns a frame in memory, or a partition of a lazy one, into a matrix."""

    fields: tuple[Field, ...]

    @property
    def dtype(self) -> type[np.floating]:
        return np.float32 if all(field.fits_float32 for field in self.fields) else np.float64

    def __call__(self, frame: Input) -> np.ndarray:
        positions = self._positions(frame)
        if len(frame) <= _FEW_ROWS:
            cells = none_for_gaps(_cells(frame)[:, positions])
            columns = map(Field.read_objects, self.fields, cells.T)
        else:
            columns = map(Field.read, self.fields, (_series_at(frame, p) for p in positions))
        widths = [len(field.features) for field in self.fields]
        matrix, start = np.empty((len(frame), sum(widths)), self.dtype), 0
        for width, column in zip(widths, columns, strict=True):
            matrix[:, start : start + width] = column.reshape(len(frame), width)
            start += width
        return matrix

    def find_text(self, keys: Mapping[int, np.ndarray], frame: Input) -> dict[int, dict]:
        """`Table.find_text`, for the keys that are in this frame."""
        widths = [len(field.features) for field in self.fields]
        positions = np.repeat(self._positions(frame), widths).tolist()
        found = {}
        for column, wanted in keys.items():
            values = distinct_values(_series_at(frame, positions[column]))[0]
            texts, sought = {as_text(v) for v in values if v is not None}, set(wanted.tolist())
            found[column] = {key: text for text in texts if (key := text_key(text)) in sought}
        return found

    def _positions(self, frame: Input) -> list[int]:
        # Files of one data set need not have their columns in one order.
        return find_columns([field.label for field in self.fields], column_labels(frame))


def _find_text(
    frame: Input, reader: _Reader, keys: Mapping[int, np.ndarray]
) -> dict[int, dict[float, str]]:
    texts: dict[int, dict[float, str]] = {column: {} for column in keys}
    search = partial(reader.find_text, keys)
    for found in each_partition(frame, search) if is_lazy(frame) else [search(frame)]:
        for column, more in found.items():
            texts[column] |= more
        if all(len(texts[column]) == len(keys[column]) for column in keys):
            break
    return texts
