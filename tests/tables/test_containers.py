import subprocess
import sys

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.exceptions import DataConversionWarning

from dask_twelm._tables import containers
from dask_twelm._tables.containers import as_table, as_vector

X = np.arange(1.0, 37.0).reshape(12, 3)
NAMES = ["a", "b", "c"]
FRAME = pd.DataFrame(X, columns=NAMES)
LAZY = da.from_array(X, chunks=(5, 2))


def dense(array):
    if isinstance(array, da.Array):
        assert array.numblocks[1] == 1
        blocks = dask.compute(*array.to_delayed().ravel())
        assert all(block.dtype == array.dtype for block in blocks)
        return np.vstack([dense(block) for block in blocks])
    assert type(array) is np.ndarray or sparse.issparse(array)
    return array.toarray() if sparse.issparse(array) else array


def lazy_frame(frame, npartitions=3):
    with dask.config.set({"dataframe.convert-string": False}):
        return dd.from_pandas(frame, npartitions=npartitions)


TABLES = {
    "list": X.tolist,
    "objects": lambda: X.astype(object),
    "matrix": lambda: sparse.csr_matrix(X).todense(),
    "coo": lambda: sparse.coo_matrix(X),
    "zarr": lambda: zarr.create_array({}, data=X, chunks=(5, 2)),
    "xarray": lambda: xr.DataArray(X),
    "lazy xarray": lambda: xr.DataArray(LAZY),
    "column chunks": lambda: LAZY,
    "lazy objects": lambda: LAZY.astype(object),
    "unknown rows": lambda: LAZY[LAZY[:, 0] > 0],
    "unknown columns": lambda: LAZY[:, LAZY[0] > 0],
    "sparse blocks": lambda: LAZY.map_blocks(sparse.csc_matrix),
    "frame": lambda: FRAME,
    "nullable": lambda: FRAME.astype({"a": "Int64", "b": "Float32", "c": "category"}),
    "arrow": lambda: FRAME.astype("double[pyarrow]"),
    "polars": lambda: pl.from_pandas(FRAME),
    "arrow table": lambda: pa.table(FRAME),
    "arrow batch": lambda: pa.record_batch(FRAME),
    "polars embeddings": lambda: pl.Series(X),
    "arrow column of embeddings": lambda: pa.chunked_array([X[:5].tolist(), X[5:].tolist()]),
    "repeated names": lambda: FRAME.astype({"a": "Int64"}).set_axis(["a", "a", "b"], axis=1),
    "sparse frame": lambda: FRAME.astype(pd.SparseDtype(float, 0)),
    "lazy frame": lambda: lazy_frame(FRAME.astype({"a": "Int64", "b": object})),
    "embeddings": lambda: pd.Series(list(X)),
    "arrow embeddings": lambda: pd.Series(X.tolist(), dtype=pd.ArrowDtype(pa.list_(pa.float64()))),
    "lazy embeddings": lambda: lazy_frame(pd.DataFrame({"a": X[:, 0], "e": X[:, 1:].tolist()})),
}


@pytest.mark.parametrize("sized", [True, False])
@pytest.mark.parametrize("kind", TABLES)
def test_every_container_gives_the_same_rows(kind, sized):
    array = as_table(TABLES[kind](), sized=sized).array
    assert_array_equal(dense(array), X)
    assert array.shape == X.shape if sized else array.shape[1] == 3


def test_arrays_are_not_copied(tmp_path):
    np.save(tmp_path / "X.npy", X)
    mapped = np.load(tmp_path / "X.npy", mmap_mode="r")
    assert as_table(mapped).array is mapped
    assert as_table(X).array is X


def test_sparse_input_stays_sparse():
    assert isinstance(as_table(TABLES["sparse frame"]()).array, sparse.csr_array)
    assert sparse.issparse(as_table(TABLES["sparse blocks"]()).array.blocks[0].compute())


def test_unknown_sizes_are_computed_only_on_request_and_never_in_place():
    masked = LAZY[LAZY[:, 0] > 10]
    with dask.config.set(scheduler=lambda *_, **__: pytest.fail("computed")):
        as_table(masked, sized=False)
        as_table(lazy_frame(FRAME), sized=False)
    assert as_table(masked).array.shape == (8, 3)
    assert np.isnan(masked.shape[0])


def test_tall_columns_are_not_joined_into_one_huge_block(monkeypatch):
    monkeypatch.setattr(containers, "MAX_BLOCK_BYTES", 4 * 3 * 8)
    array = as_table(da.from_array(X, chunks=(-1, 1))).array
    assert array.chunks == ((4, 4, 4), (3,))
    assert_array_equal(dense(array), X)


def test_names_are_kept():
    cube = xr.DataArray(X, dims=("row", "band"), coords={"band": NAMES})
    for named in (FRAME, lazy_frame(FRAME), cube):
        assert as_table(named).names.tolist() == NAMES
    assert as_table(TABLES["lazy embeddings"]()).names.tolist() == ["a", "e[0]", "e[1]"]
    assert as_table(pd.DataFrame(X)).names is None


@pytest.mark.parametrize(
    "table",
    [
        [[1, 2], [None, None]],
        np.array([[1, 2], [pd.NA, np.nan]], dtype=object),
        np.ma.masked_equal([[1, 2], [9, 9]], 9),
        da.ma.masked_equal(da.from_array(np.array([[1, 2], [9, 9]]), chunks=1), 9),
        pd.DataFrame({"a": [1, None], "b": [2, None]}, dtype="Int8"),
        pd.DataFrame({"a": pd.array([True, None]), "b": pd.Categorical([2, None])}),
        pd.DataFrame({"e": [[1, 2], None]}),
    ],
)
def test_missing_values_become_nan(table):
    assert_array_equal(dense(as_table(table).array), [[1, 2], [np.nan, np.nan]])


def test_embeddings_are_found_behind_a_partition_without_any():
    frame = lazy_frame(pd.DataFrame({"e": [None, None, [1, 2], [3, 4]]}), 2)
    assert_array_equal(dense(as_table(frame).array)[2:], [[1, 2], [3, 4]])


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (FRAME.assign(city="Oslo"), "Column 'city' of X holds text"),
        (FRAME.assign(city=pd.Categorical(["Oslo"] * 12)), "Column 'city' of X holds text"),
        (dd.from_pandas(FRAME.assign(city="7"), 2), "Column 'city' of X holds text"),
        (FRAME.assign(odd=[1] * 11 + ["x"]), "Column 'odd' of X holds text"),
        (FRAME.assign(day=pd.Timestamp("2020")), "Column 'day' of X holds timestamps"),
        ([[1, "a"], [2, "b"]], "Column 1 of X holds text"),
        (pd.DataFrame({"e": [[1, 2], [3]]}), "lists of one length"),
        ([[1, 2], [3]], "same length"),
        (X.astype(str), "holds text"),
        (X + 1j, "Complex data not supported"),
        (LAZY + 1j, "Complex data not supported"),
        (X[0], "Reshape your data"),
        (FRAME["a"], "Reshape your data"),
        (lazy_frame(FRAME)["a"], "Reshape your data"),
        (X[None], "dim 3"),
        (X[:0], r"0 sample\(s\)"),
        (LAZY[LAZY[:, 0] < 0], r"0 sample\(s\)"),
        (X[:, :0], r"0 feature\(s\) \(shape=\(12, 0\)\) while a minimum of 1 is required."),
    ],
)
def test_bad_tables_are_refused_with_the_cause(table, message):
    with pytest.raises(ValueError, match=message):
        as_table(table)


def test_a_path_is_refused_with_the_remedy():
    with pytest.raises(TypeError, match="read_zarr"):
        as_table("train.zarr")


def test_the_name_of_a_column_is_refused_with_the_remedy():
    with pytest.raises(TypeError, match=r"frame\[name\]"):
        as_vector("late", "y")


@pytest.mark.parametrize("rows", [{"a": 1.0}, [{"a": 1.0}]])
def test_dicts_are_refused_with_the_remedy(rows):
    with pytest.raises(ValueError, match=r"pandas\.DataFrame"):
        as_table(rows)


@pytest.mark.parametrize("wrap", [lambda s: s, lambda s: s.array, lambda s: lazy_frame(s, 2)])
@pytest.mark.parametrize(
    ("values", "dtype", "kind"),
    [
        ([1, 2, 1, 3], "Int64", "i"),
        ([1, 2, 1, 3], "category", "i"),
        ([1, 2, 1, 3], object, "i"),
        ([1, 2, 1, 3], "int64[pyarrow]", "i"),
        ([1, 2, 1, None], "Int64", "f"),
        ([2**60 + 1, 2, None, 2**60], "Int64", "O"),
        ([2**60 + 1, 2, 4, 3], "Int64", "i"),
        ([2**60 + 1, 2, None, 3], "Int64", "O"),
        ([True, False, True, True], "boolean", "b"),
        ([True, False, None, None], "boolean", "O"),
        (["a", "b", None, "a"], "category", "O"),
        (["a", "b", None, None], "string", "O"),
    ],
)
def test_pandas_labels_become_plain(values, dtype, kind, wrap):
    labels = as_vector(wrap(pd.Series(values, dtype=dtype)), "y")
    assert (labels.shape, labels.dtype.kind) == ((4,), kind)
    assert [None if pd.isna(label) else label for label in np.asarray(labels)] == values


@pytest.mark.parametrize("wrap", [pl.Series, lambda v: pa.chunked_array([pa.array(v)])])
@pytest.mark.parametrize(
    "values", [[1, 2], [1, None], [2**60 + 1, None], [True, False], [True, None], ["a", None]]
)
def test_polars_and_arrow_labels_become_plain(values, wrap):
    labels = as_vector(wrap(values), "y")
    assert labels.dtype == as_vector(pd.Series(pd.array(values)), "y").dtype
    assert [None if pd.isna(label) else label for label in labels] == values


@pytest.mark.parametrize("dtype", [pl.Categorical, pl.Enum(["b", "a"]), pl.Object])
def test_polars_categories_and_objects_are_their_values(dtype):
    column = pl.Series("c", ["a", None, "b"] * 9, dtype)
    assert as_vector(column, "y").tolist() == ["a", None, "b"] * 9
    expected = containers.read_table(pd.DataFrame({"c": column.to_list()})).array
    assert_array_equal(containers.read_table(column.to_frame()).array, expected)


def test_unknown_categories_keep_their_type():
    labels = as_vector(lazy_frame(pd.Series([5, 5, 7, 8])).astype("category"), "y")
    assert labels.dtype.kind == "i"
    assert labels.compute().tolist() == [5, 5, 7, 8]


@pytest.mark.parametrize("marker", [-1, None])
def test_markers_among_strings_keep_their_type(marker):
    assert as_vector(["a", marker, "b"], "y").tolist() == ["a", marker, "b"]
    assert as_vector(["a", np.nan], "y").tolist() == ["a", None]


@pytest.mark.parametrize("wrap", [lambda a: a, lambda a: da.from_array(a, chunks=1, asarray=False)])
def test_variable_strings_and_masks_become_plain(wrap):
    strings = as_vector(wrap(np.array(["a", "bc"], np.dtypes.StringDType())), "y")
    assert strings.dtype == object
    assert np.asarray(strings).tolist() == ["a", "bc"]
    assert_array_equal(as_vector(wrap(np.ma.masked_equal([1, 9], 9)), "y"), [1, np.nan])


@pytest.mark.parametrize("column", [X[:, :1], LAZY[:, :1], FRAME[["a"]], lazy_frame(FRAME)[["a"]]])
def test_a_column_is_flattened_with_a_warning(column):
    with pytest.warns(DataConversionWarning, match="A column-vector y was passed"):
        assert_array_equal(as_vector(column, "y"), X[:, 0])


@pytest.mark.parametrize("values", [X, LAZY, FRAME, None, 3])
def test_other_shapes_are_not_vectors(values):
    with pytest.raises(ValueError, match="y should be a 1d array"):
        as_vector(values, "y")


def test_optional_libraries_are_not_needed():
    code = (
        "import sys; sys.modules.update(polars=None, xarray=None);"
        "from dask_twelm._tables.containers import as_table, as_vector;"
        "print(as_table([[1, None]]).array, as_vector(['a', None], 'y'))"
    )
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert result.stdout.strip() == "[[ 1. nan]] ['a' None]", result.stderr


def test_arrays_of_the_sparse_package_are_accepted():
    package = pytest.importorskip("sparse")
    for table in (package.COO(X), LAZY.map_blocks(package.COO)):
        assert_array_equal(dense(as_table(table).array), X)
