"""Features from pandas and Dask frames. Polars and Arrow tables are first viewed as pandas'."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby, repeat
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from .._compat import meta_of
from .._core.labels import none_for_gaps
from .._types import Array, CategoricalFeatures, Input, TextFeatures
from .columns import Census, Field, describe, distinct_values, is_categorical, long_codes
from .lazy import array_of, check_fixed_order, each_partition, is_lazy
from .table import (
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


def as_frame(data: Input, name: str) -> Input:
    """A table or a single column as a pandas or Dask object, without a copy. None for others."""
    if is_lazy(data):
        check_fixed_order(data, name)
    if is_lazy(data) or isinstance(data, pd.DataFrame | pd.Series):
        return data
    if isinstance(data, pa.Array | pa.ChunkedArray):
        return pd.Series(pd.arrays.ArrowExtensionArray(data.cast(_signed(data.type))))
    if isinstance(data, pa.Table | pa.RecordBatch):
        data = data.cast(pa.schema(it.with_type(_signed(it.type)) for it in data.schema))
        return data.to_pandas(types_mapper=pd.ArrowDtype, ignore_metadata=True, use_threads=False)
    polars = sys.modules.get("polars")
    if polars and isinstance(data, polars.LazyFrame):
        raise TypeError(
            "A Polars LazyFrame cannot be read in parts. Call collect() on it, or open its files "
            "with dask.dataframe."
        )
    if polars and isinstance(data, polars.DataFrame):
        # Of Python's objects, Arrow would get the addresses.
        objects = {it.name: it.to_list() for it in data if it.dtype == polars.Object}
        return as_frame(data.to_arrow(), name).assign(**objects)
    is_series = polars and isinstance(data, polars.Series)
    return as_frame(data.to_frame(), name).iloc[:, 0] if is_series else None


def read_frame(
    frame: Input,
    name: str,
    categorical: CategoricalFeatures | None = None,
    text: TextFeatures = (),
    by_dtype: bool = False,
) -> Table:
    """A frame as a table, whose columns have the type of their values.

    A fit passes its `categorical` and `text` features, and only it takes long numbers for codes.
    One that an earlier release began must read the columns as that did: `by_dtype`.
    """
    whole = frame.to_frame() if frame.ndim == 1 else frame
    labels = whole.columns.tolist()
    is_whole = frame is whole and not any(_is_saved_index(label, "number") for label in labels)
    if is_whole and (table := _as_it_is(frame, is_new=True)):
        return table
    found = [describe(name, series) for _, series in _in_memory(whole).items()]
    if is_lazy(whole):  # Only a value can tell what objects, categories and lists are.
        unknown = {at: labels[at] for at, field in enumerate(found) if field is None}
        for at, field in _first_answers(whole, unknown, partial(describe, name)).items():
            found[at] = field
    fields = [field or Field(label, name) for field, label in zip(found, labels, strict=True)]
    if by_dtype:
        fields = [field for field in fields if "__index_level_" not in str(field.label)]
    else:
        fields = [f for f in fields if not _is_saved_index(f.label, f.kind)] or fields
        fields = _typed(whole, fields, categorical, text)
    table = _FrameReader(tuple(fields)).table(
        whole, string_names(labels) is not None and labels != [""]
    )
    is_vector = frame.ndim == 1 and fields[0].width is None
    return replace(table, array=table.array[:, 0]) if is_vector else table


def read_like(
    frame: Input, names: np.ndarray | None, kinds: Sequence[Kind], known: Mapping[int, Seen]
) -> Table:
    """The columns of a frame that a model was fitted on, in that order, and read as at the fit."""
    if frame.ndim == 1:
        return read_frame(frame, "X")
    labels, wanted = frame.columns.tolist(), [] if names is None else names.tolist()
    positions, is_named = match_columns(wanted, labels), string_names(labels) is not None
    if not wanted or (None in positions and (not is_named or labels == [""])):
        if len(labels) != len(kinds):
            return read_frame(frame, "X")
        wanted, positions = labels, list(range(len(labels)))
    else:
        is_named = True
    if {"text", "time"}.isdisjoint(kinds) and not any(it.levels for it in known.values()):
        is_there = None not in positions and not is_lazy(frame)
        if is_there and (table := _as_it_is(_taken(frame, wanted), is_new=False)):
            return replace(table, names=string_names(wanted))
    # The features "e[0]" and "e[1]", unless the frame has them, are one column of lists.
    lists = [list_of(it) if at is None else None for it, at in zip(wanted, positions, strict=True)]
    seen = map(known.get, range(len(kinds)), repeat(Seen()))
    fields: list[Field] = []
    each = zip(lists, map(Field, wanted, repeat("X"), kinds, seen), strict=True)
    for label, group in groupby(each, lambda pair: pair[0]):
        members = [field for _, field in group]
        fields += members if label is None else [Field(label, "X", width=len(members))]
    find_columns([field.label for field in fields], labels)
    return _FrameReader(tuple(fields)).table(frame, is_named)


def list_of(feature: str) -> str | None:
    """The column of lists that a feature such as "e[0]" is an element of."""
    match = re.fullmatch(r"(.*)\[\d+\]", feature, re.DOTALL)
    return match[1] if match else None


def _is_saved_index(label: Hashable, kind: Kind) -> bool:
    """Whether pandas or Dask made the column of an index. It often follows the labels' order."""
    in_csv = r"||Unnamed: 0(\.\d+)?" if kind == "number" else ""
    return bool(re.fullmatch(rf"__index_level_\d+__|__null_dask_index__{in_csv}", str(label)))


def _as_it_is(frame: Input, is_new: bool) -> Table | None:
    """A pandas frame of plain numbers needs no reading: it has an array, or a sparse one."""
    dtypes = set() if is_lazy(frame) else set(frame.dtypes.tolist())
    if dtypes and all(isinstance(dtype, np.dtype) and dtype.kind in "iuf" for dtype in dtypes):
        array = frame.to_numpy()
        if is_new and array.size and any(dtype.kind != "f" for dtype in dtypes):
            ends = np.fmin.reduce(array, None), np.fmax.reduce(array, None)
            if max(abs(float(end)) for end in ends) >= 2**53:  # They may be long codes.
                return None
    elif dtypes and all(getattr(dtype, "fill_value", None) == 0 for dtype in dtypes):
        array = frame.sparse.to_coo()
    else:
        return None
    return Table(array, string_names(frame.columns.tolist()), all_numbers(array.shape[1]))


def _typed(
    frame: Input, fields: list[Field], categorical: CategoricalFeatures | None, text: TextFeatures
) -> list[Field]:
    """The fields that the values ask for: text may hold numbers or dates, and numbers codes."""
    features = [feature for field in fields for feature in field.features]
    owners = [at for at, field in enumerate(fields) for _ in field.features]
    asked = () if categorical is None else categorical
    named = {owners[column] for column in named_columns("categorical_features", asked, features)}
    free = {owners[column] for column in named_columns("text_features", text, features)}
    dtypes, fields = dict(_in_memory(frame).dtypes.items()), fields.copy()

    texts = {at: field.label for at, field in enumerate(fields) if field.kind == "text"}
    censuses = dict.fromkeys(texts, Census())
    for found in _answers(frame, texts, Census.of):
        censuses = {at: census + found[at] for at, census in censuses.items()}
    for at, census in censuses.items():
        if at not in named | free:
            fields[at] = census.typed(fields[at], is_categorical(dtypes[texts[at]]))
        if fields[at].kind == "text":
            is_sought = isinstance(text, str) and at not in named and census.may_be_free_text
            seen = Seen("tidy", census.word_columns if at in free or is_sought else 0)
            fields[at] = replace(fields[at], seen=seen)

    numbers = {
        at: field.label
        for at, field in enumerate(fields)
        if categorical is not None and at not in texts and field.kind != "time"
        if field.width is None and dtypes[field.label].kind in "iuO"
    }
    # Long codes are long in the first rows too, so a table of numbers is not read through.
    for at, codes in _first_answers(frame, numbers, long_codes).items():
        if codes == "merged" or (codes and (at in named or fields[at].kind == "category")):
            fields[at] = replace(fields[at], kind="text")
    return fields


def _in_memory(frame: Input) -> pd.DataFrame:
    return meta_of(frame) if is_lazy(frame) else frame


def _taken(frame: pd.DataFrame, labels: list[Hashable]) -> pd.DataFrame:
    """These columns. The files of one data set need not have theirs in one order."""
    found = frame.columns.tolist()
    return frame if found == labels else frame.take(find_columns(labels, found), axis=1)


def _answers(frame: Input, labels: Mapping[int, Hashable], ask: Callable) -> Iterator[dict]:
    """For each partition in turn, `ask` of each of some numbered columns."""
    return each_partition(frame, partial(_ask_each, labels, ask)) if labels else iter(())


def _ask_each(labels: Mapping[int, Hashable], ask: Callable, frame: pd.DataFrame) -> dict[int, Any]:
    columns = _taken(frame, list(labels.values())).items()
    return {at: ask(series) for at, (_, series) in zip(labels, columns, strict=True)}


def _first_answers(frame: Input, labels: Mapping[int, Hashable], ask: Callable) -> dict[int, Any]:
    """For each column, the first of its `_answers` that is not None."""
    known: dict[int, Any] = {}
    for found in _answers(frame, labels, ask):
        known = {at: answer for at, answer in found.items() if answer is not None} | known
        if len(known) == len(labels):
            break
    return known


@dataclass(frozen=True)
class _FrameReader:
    """Turns a frame in memory, or a partition of a lazy one, into a matrix."""

    fields: tuple[Field, ...]

    def table(self, frame: Input, is_named: bool) -> Table:
        array: Array = array_of(frame, self, self._empty(0)) if is_lazy(frame) else self(frame)
        owners = [field for field in self.fields for _ in field.features]
        return Table(
            array,
            string_names([it for f in self.fields for it in f.features]) if is_named else None,
            tuple(field.kind for field in owners),
            partial(_find_text, frame, owners),
            seen={at: f.seen for at, f in enumerate(owners) if any(vars(f.seen).values())},
        )

    def __call__(self, frame: pd.DataFrame, few_rows: int = 16) -> np.ndarray:
        labels, matrix = [field.label for field in self.fields], self._empty(len(frame))
        if len(frame) <= few_rows:  # Python's objects are then quicker to read than typed columns.
            cells = _cells(frame)[:, find_columns(labels, frame.columns.tolist())]
            columns = map(Field.read_objects, self.fields, none_for_gaps(cells).T)
        else:
            columns = map(Field.read, self.fields, (it for _, it in _taken(frame, labels).items()))
        widths = [len(field.features) for field in self.fields]
        start, words = 0, sum(widths)
        for field, width, column in zip(self.fields, widths, columns, strict=True):
            if n := field.seen.word_columns:
                matrix[:, words : words + n], column, words = column[:, 1:], column[:, 0], words + n
            matrix[:, start : start + width] = column.reshape(len(matrix), width)
            start += width
        return matrix

    def _empty(self, n_rows: int) -> np.ndarray:
        width = sum(len(field.features) + field.seen.word_columns for field in self.fields)
        is_short = all(field.fits_float32 for field in self.fields)
        return np.empty((n_rows, width), np.float32 if is_short else np.float64)


def _cells(frame: pd.DataFrame) -> np.ndarray:
    # pandas gives one row several times as fast, but makes one type of a row of numbers.
    row = frame.iloc[0].to_numpy() if len(frame) == 1 else None
    return row[None] if row is not None and row.dtype == object else frame.to_numpy(object)


def _find_text(
    frame: Input, owners: list[Field], keys: Mapping[int, np.ndarray]
) -> dict[int, dict]:
    texts: dict[int, dict[float, str]] = {column: {} for column in keys}
    sought = {column: set(keys[column].tolist()) for column in keys}
    for found in each_partition(frame, partial(_texts_in, owners, sought)):
        for column, more in found.items():
            texts[column] |= more
            # In place, so that later partitions send back only what is still sought.
            sought[column].difference_update(more)
        if not any(sought.values()):
            break
    return texts


def _texts_in(owners: list[Field], sought: dict[int, set], frame: pd.DataFrame) -> dict[int, dict]:
    found, labels = {}, {column: owners[column].label for column in sought if sought[column]}
    for column, (values, _) in _ask_each(labels, distinct_values, frame).items():
        texts = {owners[column].spelt(value) for value in values if value is not None}
        found[column] = {key: text for text in texts if (key := text_key(text)) in sought[column]}
    return found


def _signed(kind: pa.DataType) -> pa.DataType:
    """Polars numbers its categories without a sign, which an older Arrow cannot convert."""
    is_unsigned = pa.types.is_dictionary(kind) and pa.types.is_unsigned_integer(kind.index_type)
    return pa.dictionary(pa.int64(), kind.value_type, kind.ordered) if is_unsigned else kind
