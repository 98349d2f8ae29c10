"""Every library's types are read as the same numbers, and columns are found by name."""

import datetime as dt
from decimal import Decimal

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from dask_twelm._tables.containers import read_table, table_like
from dask_twelm._tables.table import text_key

NOON = dt.datetime(2024, 3, 1, 12, 0, 0, 250)
SECONDS = NOON.replace(tzinfo=dt.UTC).timestamp()
OSLO = text_key("Oslo")

# One value, its Arrow type, and the kind and the number that it must be read as.
CELLS = {
    "text": ("Oslo", pa.string(), "text", OSLO),
    "large text": ("Oslo", pa.large_string(), "text", OSLO),
    "bytes": (b"Oslo", pa.binary(), "text", OSLO),
    "category": ("Oslo", pa.dictionary(pa.int8(), pa.string()), "text", OSLO),
    "boolean": (True, pa.bool_(), "number", 1),
    "integer": (7, pa.int16(), "number", 7),
    "decimal": (Decimal("1.25"), pa.decimal128(5, 2), "number", 1.25),
    "naive": (NOON, pa.timestamp("us"), "time", SECONDS),
    "nanoseconds": (NOON, pa.timestamp("ns"), "time", SECONDS),
    "zoned": (NOON.replace(tzinfo=dt.UTC), pa.timestamp("us", "Asia/Tokyo"), "time", SECONDS),
    "date": (dt.date(1969, 12, 30), pa.date32(), "time", -2 * 86_400),
    "duration": (dt.timedelta(minutes=2), pa.duration("ms"), "number", 120),
    "time of day": (dt.time(1, 0, 30), pa.time64("us"), "number", 3630),
    "list": ([4.0], pa.list_(pa.float32()), "number", 4),
}


def lazy(frame, npartitions=2):
    with dask.config.set({"dataframe.convert-string": False}):
        return dd.from_pandas(frame, npartitions=npartitions, sort=False)


LIBRARIES = {
    "arrow": lambda table: pa.concat_tables([table[:3], table[3:]]),
    "polars": pl.from_arrow,
    "pandas": lambda table: table.to_pandas(),
    "pandas on arrow": lambda table: table.to_pandas(types_mapper=pd.ArrowDtype),
    "objects": lambda table: pd.DataFrame(table.to_pydict(), dtype=object),
    "dask": lambda table: lazy(table.to_pandas()),
}


@pytest.mark.parametrize("repeats", [2, 20])
@pytest.mark.parametrize("library", LIBRARIES)
def test_each_type_is_the_same_number_in_every_library(library, repeats):
    columns = {
        name: pa.array([None] * repeats + [value] * repeats, arrow_type)
        for name, (value, arrow_type, _, _) in CELLS.items()
    }
    table = read_table(LIBRARIES[library](pa.table(columns)))
    assert dict(zip(CELLS, table.kinds, strict=True)) == {n: c[2] for n, c in CELLS.items()}
    row = [cell[3] for cell in CELLS.values()]
    assert_array_equal(table.array, [[np.nan] * len(row)] * repeats + [row] * repeats)
    found = table.find_text({0: np.array([OSLO]), 3: np.array([OSLO])})
    assert found == {0: {OSLO: "Oslo"}, 3: {OSLO: "Oslo"}}


@pytest.mark.parametrize("repeats", [1, 20])
@pytest.mark.parametrize(
    ("column", "kind", "expected"),
    [
        (pd.Categorical([3, None]), "category", [3, np.nan]),
        (pd.Series([7, "x"], dtype=object), "text", [text_key("7"), text_key("x")]),
        (pd.Series(["x", 7.0], dtype=object), "text", [text_key("x"), text_key("7")]),
        (pd.cut([1, 3], [0, 2]), "text", [text_key("0 to 2"), np.nan]),
        (pd.PeriodIndex(["1970-01-02", None], freq="D"), "time", [86_400, np.nan]),
        (pd.array([True, None]), "number", [1, np.nan]),
        (pd.arrays.SparseArray([2.0, np.nan]), "number", [2, np.nan]),
    ],
)
def test_types_that_only_pandas_has(column, kind, expected, repeats):
    table = read_table(pd.concat([pd.DataFrame({"a": column})] * repeats))
    assert table.kinds == (kind,)
    assert_array_equal(table.array[:, 0], expected * repeats)


def test_the_hash_of_a_text_never_changes():
    """Checkpoints hold fingerprints of it, and saved models the folds that follow from it."""
    assert text_key("Oslo") == 150894887880834


@pytest.mark.parametrize(
    ("frame", "error", "message"),
    [
        (pa.table({"s": [{"x": 1}]}), ValueError, "Column 's' of X holds values of type dict"),
        (pd.DataFrame({"z": [1j]}), ValueError, "Complex data not supported"),
        (pl.DataFrame({"tags": [["a"], ["b"]]}), ValueError, "'tags' .* lists that are not num"),
        (pl.LazyFrame({"a": [1]}), TypeError, "collect"),
        (pd.DataFrame({"a": ["x"]})[:0], ValueError, "0 sample"),
    ],
)
def test_what_cannot_be_read_is_named(frame, error, message):
    with pytest.raises(error, match=message):
        read_table(frame)


FRAME = pd.DataFrame({"n": [1.5, 2.5], "zip": ["10", "A7"], "e": [[1, 2], [3, 4]]})
FITTED = read_table(FRAME)


def like_fitted(X):
    return np.asarray(table_like(X, FITTED.names, FITTED.kinds, "the model").array)


@pytest.mark.parametrize("wrap", [pd.DataFrame, lazy, pl.from_pandas, pa.table, read_table])
def test_order_and_further_columns_do_not_matter(wrap):
    assert_array_equal(like_fitted(wrap(FRAME[["e", "zip", "n"]].assign(x="y"))), FITTED.array)
    with pytest.raises(ValueError, match="missing:\n- zip\n"):
        like_fitted(wrap(FRAME[["e", "n"]]))


@pytest.mark.parametrize("repeats", [1, 20])
def test_a_column_is_read_as_the_kind_that_it_was_fitted_as(repeats):
    """Readers of CSV files make numbers of "10", and anything of a column of gaps."""
    new = pd.DataFrame({"n": pd.array([None] * repeats, "string"), "zip": 10.0, "e": np.nan})
    assert_array_equal(like_fitted(new)[0], [np.nan, text_key("10"), np.nan, np.nan])


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (FRAME.assign(n="a"), "Column 'n' of X holds text, such as 'a', where numbers must be"),
        (pl.from_pandas(FRAME.assign(n=NOON)), "Column 'n' of X holds timestamps, where numbers"),
        (FRAME.assign(e=[[1, 2, 3]] * 2), "'e' of X must hold lists of one length, with 2"),
        (FITTED.array, "Column 'zip' of X holds numbers, where text must be"),
        (pd.concat([FRAME, FRAME[["n"]]], axis=1), "Several columns are named 'n'"),
    ],
)
def test_a_column_of_another_kind_is_refused(X, message):
    with pytest.raises(ValueError, match=message):
        like_fitted(X)


def test_plain_numbers_are_taken_in_their_own_type():
    frame = pd.DataFrame({"b": [1, 2], "a": [3, 4], "note": "x"}).astype({"a": "u1", "b": "u1"})
    table = table_like(frame, np.array(["a", "b"], object), ["number"] * 2, "the model")
    assert (table.array.dtype, table.array.tolist()) == (np.uint8, [[3, 1], [4, 2]])


def test_partitions_are_joined_by_column_name():
    parts = [FRAME[:1], FRAME[1:][["e", "zip", "n"]]]
    with dask.config.set({"dataframe.convert-string": False}):
        frame = dd.from_map(lambda i: parts[i], [0, 1], meta=FRAME[:0], enforce_metadata=False)
    assert_array_equal(read_table(frame).array, FITTED.array)
