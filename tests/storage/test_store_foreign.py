"""Stores that other programs made."""

import shutil
import warnings

import numpy as np
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_allclose, assert_array_equal

from dask_twelm._storage import store as stores
from dask_twelm._storage.store import read_zarr
from dask_twelm._tables.containers import as_table

X = np.random.default_rng(0).normal(size=(60, 4))
Y = np.array(["ash", "birch", "oak"] * 20)


def write(path, zarr_format=3, **layout):
    group = zarr.create_group(path, zarr_format=zarr_format)
    group.create_array("features", data=X, **layout)
    group.create_array("tree", shape=60, chunks=7, dtype=str)[:] = Y
    return path


def check(path):
    with warnings.catch_warnings(action="error", category=UserWarning):
        features, labels = read_zarr(path, X="features", y="tree")
    assert features.numblocks[1] == 1
    assert labels.dtype == object
    assert_array_equal(features, X)
    assert labels.compute().tolist() == Y.tolist()
    return features


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_column_chunks_are_read_as_whole_rows(tmp_path, zarr_format):
    check(write(tmp_path, zarr_format, chunks=(25, 1)))


@pytest.mark.parametrize(("limit", "rows"), [(30, 30), (12, 5), (3, 3)])
def test_blocks_are_shards_or_the_largest_part_that_fits(tmp_path, monkeypatch, limit, rows):
    monkeypatch.setattr(stores, "BLOCK_BYTES", 1)
    monkeypatch.setattr(stores, "MAX_BLOCK_BYTES", limit * 4 * 8)
    assert check(write(tmp_path, chunks=(5, 2), shards=(30, 4))).chunksize[0] == rows


@pytest.mark.parametrize(("root", "base"), [("s", "."), (".", "s")])
def test_zip_files_are_read_by_workers(client, tmp_path, root, base):
    write(tmp_path / "s", chunks=(25, 2))
    check(shutil.make_archive(tmp_path / "data", "zip", tmp_path / root, base))


def test_a_zip_store_open_for_writing_is_refused_before_it_is_truncated(tmp_path):
    with zarr.storage.ZipStore(tmp_path / "s.zip", mode="w") as store:
        array = zarr.create_array(store, data=X)
    with pytest.raises(ValueError, match="open for writing"):
        as_table(array)
    assert_array_equal(read_zarr(tmp_path / "s.zip")[0], X)


def test_a_lone_array_is_read_as_features(tmp_path):
    zarr.create_array(tmp_path, data=X)
    features, labels = read_zarr(tmp_path)
    assert_array_equal(features, X)
    assert labels is None


@pytest.mark.parametrize(("zarr_format", "key"), [(2, "1.0"), (3, "c/1/0")])
def test_absent_chunks_give_a_warning(tmp_path, zarr_format, key):
    (write(tmp_path, zarr_format, chunks=(20, 4)) / "features" / key).unlink()
    with pytest.warns(UserWarning, match=r"1 of the 3 chunks of .*features are absent"):
        read_zarr(tmp_path, X="features")


def test_a_file_that_is_no_store_is_named(tmp_path):
    (tmp_path / "data.csv").write_text("a,b")
    with pytest.raises(OSError, match=r"Cannot open .*data\.csv as a Zarr store"):
        read_zarr(tmp_path / "data.csv")


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize(
    "encoding",
    [
        {},
        {"dtype": "int16", "scale_factor": 0.01, "add_offset": 5.0, "_FillValue": -9999},
        {"dtype": "float32", "_FillValue": -9999.9},
        {"dtype": "int8", "missing_value": -99},
    ],
)
def test_values_packed_by_xarray_are_decoded_as_xarray_does(tmp_path, zarr_format, encoding):
    holed = np.where(X > 1.5, np.nan, X)
    dataset = xr.Dataset({"X": (("row", "band"), holed), "y": ("row", Y == "oak")})
    dataset.to_zarr(tmp_path, zarr_format=zarr_format, encoding={"X": encoding}, consolidated=False)
    features, labels = read_zarr(tmp_path)
    expected = xr.open_zarr(tmp_path, consolidated=False, chunks=None)["X"]
    assert as_table(expected).lazy
    assert_array_equal(np.isnan(features), np.isnan(holed))
    assert_allclose(features, expected, rtol=1e-12)
    assert labels.dtype == bool
    assert_array_equal(labels, Y == "oak")
