"""Features from pandas, Dask, Polars and Arrow frames, none of which is imported here."""

from __future__ import annotations

import re
import sys
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, groupby, repeat

import narwhals as nw
import numpy as np
from narwhals import dependencies

from .._compat import meta_of
from .._core.labels import none_for_gaps
from .._types import Array, CategoricalFeatures, Input, TextFeatures
from .columns import Census, Field, describe, distinct_values, holds_long_codes, take_census
from .lazy import array_of, each_partition, is_lazy
from .table import (
    HOLDS,
    Kind,
    Seen,
    Table,
    all_numbers,
    find_columns,
    match_columns,
    named_columns,
    string_names,
    text_key,
)

# Up to this many rows, Python's objects are quicker to read than typed columns.
_FEW_ROWS = 16
_LIST_ELEMENT = re.compile(r"(.*)\[\d+\]", re.DOTALL)
_SAVED_INDEX = re.compile(r"__index_level_\d+__|__null_dask_index__")
_BLANK_NAME = re.compile(r"|Unnamed: 0(\.\d+)?")
_NOTHING = Seen()


@dataclass(frozen=True)
class Wishes:
    """What a fit's settings say of the columns.

    A fit that an earlier release began must read them as it did: `by_dtype`, whatever they hold.
    """

    categorical_features: CategoricalFeatures
    text_features: TextFeatures
    by_dtype: bool = False

    def categories(self, features: Sequence[Hashable]) -> list[int]:
        """The columns that are named as categories."""
        return named_columns("categorical_features", self.categorical_features, features)

    def texts(self, features: Sequence[Hashable]) -> list[int]:
        """The columns that are named as free text."""
        return named_columns("text_features", self.text_features, features)


def is_frame(data: object) -> bool:
    """Whether `data` is a table or a single column of one of the four libraries."""
    if dependencies.is_pandas_dataframe(data):
        return True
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
    is_batch = bool(arrow and isinstance(data, arrow.RecordBatch))
    return (
        is_batch or dependencies.is_pandas_dataframe(data) or dependencies.is_into_dataframe(data)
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
        # pandas gives one row several times as fast, but makes one type of a row of numbers.
        row = frame.iloc[0].to_numpy() if len(frame) == 1 else None
        return row[None] if row is not None and row.dtype == object else frame.to_numpy(object)
    rows = nw.from_native(frame, eager_only=True).rows()
    return np.fromiter(chain.from_iterable(rows), object).reshape(frame.shape)


def read_frame(
    frame: Input,
    name: str,
    names: np.ndarray | None = None,
    kinds: Sequence[Kind] | None = None,
    known: Mapping[int, Seen] | None = None,
    *,
    wishes: Wishes | None = None,
) -> Table:
    """A frame as a table, lazy for a Dask frame. A column that holds no lists stays 1-D.

    A fitted model passes the `names` and `kinds` of its features, and what else is `known` of them.
    Only these are then read, in that order, and as at the fit. A fit passes its `wishes`.
    """
    alone = is_series(frame)
    if alone:
        frame = sys.modules["pyarrow"].table({"": frame}) if _is_arrow(frame) else frame.to_frame()
    elif _is_arrow(frame):  # narwhals takes no RecordBatch
        frame = sys.modules["pyarrow"].table(frame)
    labels = column_labels(frame)
    named = string_names(labels) is not None and labels != [""]
    named = named or (names is not None and None not in match_columns(names.tolist(), labels))
    names = names if named else None
    is_numeric = not alone and {"text", "time"}.isdisjoint(kinds or ())
    is_numeric = is_numeric and not any(seen.levels for seen in (known or {}).values())
    if is_numeric and (table := _as_it_is(frame, labels, names, is_new=kinds is None)):
        return table

    seen = [(known or {}).get(column, _NOTHING) for column in range(len(kinds or ()))]
    if kinds is not None and names is not None:
        fields = _fields_by_name(labels, names, kinds, seen, name)
    elif kinds is not None and len(kinds) == len(labels) and not alone:
        fields = list(map(Field, labels, repeat(name), kinds, seen))
    elif wishes and wishes.by_dtype:
        fields = [f for f in _describe(frame, name) if "__index_level_" not in str(f.label)]
    else:
        fields = _describe(frame, name)
        fields = [f for f in fields if not _is_saved_index(f.label, f.kind)] or fields
        fields = _typed(frame, fields, wishes)
    reader = _FrameReader(tuple(fields))
    features = [feature for field in fields for feature in field.features]
    array: Array
    if is_lazy(frame):
        array = array_of(frame, reader, np.empty((0, reader.width), reader.dtype))
    else:
        array = reader(frame)
    owners = [field for field in fields for _ in field.features]
    return Table(
        array[:, 0] if alone and fields[0].width is None else array,
        string_names(features) if named else None,
        tuple(field.kind for field in owners),
        partial(_find_text, frame, reader),
        seen={column: f.seen for column, f in enumerate(owners) if f.seen != _NOTHING},
    )


def _fields_by_name(
    labels: list[Hashable], names: np.ndarray, kinds: Sequence[Kind], seen: list[Seen], name: str
) -> list[Field]:
    """The fields that give the features `names`; "e[0]" and "e[1]" may be one column of lists."""
    present = set(labels)
    lists = [None if feature in present else list_of(feature) for feature in names]
    if any(lists):
        found = match_columns(names.tolist(), labels)
        lists = [label if at is None else None for label, at in zip(lists, found, strict=True)]
    fields = []
    for label, columns in groupby(range(len(names)), lists.__getitem__):
        if label is None:
            fields += [Field(names[c], name, kinds[c], seen[c]) for c in columns]
        else:
            fields.append(Field(label, name, width=len(list(columns))))
    find_columns([field.label for field in fields], labels)
    return fields


def list_of(feature: str) -> str | None:
    """The column of lists that a feature such as "e[0]" is an element of."""
    match = _LIST_ELEMENT.fullmatch(feature)
    return match[1] if match else None


def _describe(frame: Input, name: str) -> list[Field]:
    """The fields that the types of a frame's columns ask for."""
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


def _is_saved_index(label: Hashable, kind: Kind) -> bool:
    """Whether pandas or Dask made the column of an index. It often follows the labels' order."""
    in_csv = kind == "number" and _BLANK_NAME.fullmatch(str(label))
    return bool(in_csv or _SAVED_INDEX.fullmatch(str(label)))


def _typed(frame: Input, fields: list[Field], wishes: Wishes | None) -> list[Field]:
    """The fields that the values ask for: text may hold numbers or dates, and numbers codes."""
    features = [feature for field in fields for feature in field.features]
    owners = [at for at, field in enumerate(fields) for _ in field.features]
    categories = {owners[column] for column in wishes.categories(features)} if wishes else set()
    free = {owners[column] for column in wishes.texts(features)} if wishes else set()
    seeks_words = wishes is not None and isinstance(wishes.text_features, str)
    texts = {at: f.label for at, f in enumerate(fields) if f.kind == "text"}
    numbers = {
        at: (f.label, at in categories or f.kind == "category")
        for at, f in enumerate(fields)
        if wishes and HOLDS[f.kind] == "numbers" and f.width is None
    }
    fields, censuses, has_rows = fields.copy(), dict.fromkeys(texts, Census()), False
    look = partial(_look_at, texts, numbers)
    parts = each_partition(frame, look) if is_lazy(frame) else map(look, [frame])
    for n_rows, found, long_codes in parts if texts or numbers else ():
        censuses = {at: census + found[at] for at, census in censuses.items()}
        # Long codes are long in the first rows too, so a table of numbers is not read through.
        for at in () if has_rows else long_codes:
            fields[at] = replace(fields[at], kind="text")
        if (has_rows := has_rows or n_rows > 0) and not texts:
            break
    types = _dtypes(meta_of(frame) if is_lazy(frame) else frame, list(texts.values()))
    for (at, census), dtype in zip(censuses.items(), types, strict=True):
        is_declared = dtype in (nw.Categorical, nw.Enum) and not census.has_dates
        field = fields[at]
        if at not in categories | free and not is_declared:
            kind, seen = census.column_type(field.where)
            field = replace(field, kind=kind, seen=seen)
        if field.kind == "text":
            is_free = at in free or (
                seeks_words and at not in categories and census.may_be_free_text
            )
            field = replace(field, seen=Seen("tidy", census.word_columns if is_free else 0))
        fields[at] = field
    return fields


def _look_at(
    texts: Mapping[int, Hashable], numbers: Mapping[int, tuple[Hashable, bool]], frame: Input
) -> tuple[int, dict[int, Census], list[int]]:
    def series(label: Hashable) -> nw.Series:
        return _series_at(frame, positions[label])

    positions = {label: position for position, label in enumerate(column_labels(frame))}
    find_columns([*texts.values(), *(label for label, _ in numbers.values())], list(positions))
    censuses = {at: take_census(series(label)) for at, label in texts.items()}
    codes = [at for at, (label, asked) in numbers.items() if holds_long_codes(series(label), asked)]
    return len(frame), censuses, codes


def _dtypes(frame: Input, labels: list[Hashable]) -> list[nw.dtypes.DType]:
    return [_series_at(frame, at).dtype for at in find_columns(labels, column_labels(frame))]


def _describe_columns(
    labels: list[Hashable], columns: Sequence[int], name: str, frame: Input
) -> dict[int, Field | None]:
    positions = find_columns(labels, column_labels(frame))
    return {c: describe(_series_at(frame, positions[c]), labels[c], name) for c in columns}


def _as_it_is(
    frame: Input, labels: list[Hashable], names: np.ndarray | None, is_new: bool
) -> Table | None:
    """A pandas frame of plain numbers needs no reading: it has an array, or a sparse one."""
    if not dependencies.is_pandas_dataframe(frame) or not labels:
        return None
    if names is None and any(_is_saved_index(label, "number") for label in labels):
        return None
    if names is not None and (wanted := names.tolist()) != labels:
        if None in match_columns(wanted, labels):
            return None
        frame, labels = frame.take(find_columns(wanted, labels), axis=1), wanted
    dtypes = set(frame.dtypes.tolist())
    if all(isinstance(dtype, np.dtype) and dtype.kind in "iuf" for dtype in dtypes):
        array = frame.to_numpy()
        may_be_codes = is_new and array.size and any(dtype.kind != "f" for dtype in dtypes)
        if (
            may_be_codes
            and max(float(np.fmax.reduce(array, None)), -float(np.fmin.reduce(array, None)))
            >= 2**53
        ):
            return None
    elif all(getattr(dtype, "fill_value", None) == 0 for dtype in dtypes):
        array = frame.sparse.to_coo()
    else:
        return None
    return Table(array, string_names(labels), all_numbers(len(labels)))


@dataclass(frozen=True)
class _FrameReader:
    """Turns a frame in memory, or a partition of a lazy one, into a matrix."""

    fields: tuple[Field, ...]

    @property
    def dtype(self) -> type[np.floating]:
        return np.float32 if all(field.fits_float32 for field in self.fields) else np.float64

    @property
    def width(self) -> int:
        return sum(field.n_features + field.seen.word_columns for field in self.fields)

    def __call__(self, frame: Input) -> np.ndarray:
        positions, n_rows = self._positions(frame), len(frame)
        if n_rows <= _FEW_ROWS:
            cells = none_for_gaps(_cells(frame)[:, positions])
            columns = map(Field.read_objects, self.fields, cells.T)
        else:
            columns = map(Field.read, self.fields, (_series_at(frame, p) for p in positions))
        widths = [field.n_features for field in self.fields]
        matrix, start, words = np.empty((n_rows, self.width), self.dtype), 0, sum(widths)
        for field, width, column in zip(self.fields, widths, columns, strict=True):
            if n := field.seen.word_columns:
                matrix[:, words : words + n], column, words = column[:, 1:], column[:, 0], words + n
            matrix[:, start : start + width] = column.reshape(n_rows, width)
            start += width
        return matrix

    def find_text(self, keys: Mapping[int, np.ndarray], frame: Input) -> dict[int, dict]:
        """`Table.find_text`, for the keys that are in this frame."""
        pairs = zip(self.fields, self._positions(frame), strict=True)
        columns = [(field, at) for field, at in pairs for _ in range(field.n_features)]
        found = {}
        for column in (column for column in keys if len(keys[column])):
            (field, at), sought = columns[column], set(keys[column].tolist())
            values = distinct_values(_series_at(frame, at))[0]
            texts = {field.spelt(value) for value in values if value is not None}
            found[column] = {key: text for text in texts if (key := text_key(text)) in sought}
        return found

    def _positions(self, frame: Input) -> list[int]:
        # Files of one data set need not have their columns in one order.
        return find_columns([field.label for field in self.fields], column_labels(frame))


def _find_text(
    frame: Input, reader: _FrameReader, keys: Mapping[int, np.ndarray]
) -> dict[int, dict[float, str]]:
    texts: dict[int, dict[float, str]] = {column: {} for column in keys}
    lacking = dict(keys)
    search = partial(reader.find_text, lacking)
    for found in each_partition(frame, search) if is_lazy(frame) else [search(frame)]:
        for column, more in found.items():
            texts[column] |= more
            # In place, so that later partitions send back only what is still sought.
            lacking[column] = np.setdiff1d(lacking[column], list(more))
        if not any(map(len, lacking.values())):
            break
    return texts
