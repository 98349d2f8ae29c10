"""Stores that other programs derived from ours, or changed: copied metadata is not believed."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_array_equal

from dask_twelm import read_zarr, write_zarr
from dask_twelm._storage.store import Store

pytestmark = pytest.mark.filterwarnings(
    "ignore:Consolidated metadata", "ignore:.*chunks of .* are absent"
)
X = np.arange(24).reshape(8, 3)
Y = np.repeat([0, 1], 4)


def ours(path, dtype=int, sealed=True):
    write_zarr(path, pd.DataFrame(X.astype(dtype), columns=list("abc")), Y, chunk_rows=4)
    for name in () if sealed else "Xy":
        (path / name / "write_id").unlink()
        document = json.loads((path / name / "zarr.json").read_text())
        del document["attributes"]["dask_twelm"]["shape"]
        (path / name / "zarr.json").write_text(json.dumps(document))
    assert list(read_zarr(path)[0].feature_names) == list("abc")
    assert Store(path).is_ours()
    return xr.open_zarr(path, consolidated=False)


@pytest.mark.parametrize(
    ("dtype", "sealed", "consolidated"),
    [(int, True, False), (float, True, True), (int, False, True)],
)
def test_a_copy_is_not_ours(tmp_path, dtype, sealed, consolidated):
    data = ours(tmp_path / "s", dtype, sealed).isel(X_1=[2, 1, 0]).rename(y="label")
    data.to_zarr(tmp_path / "copy", consolidated=consolidated)
    features, labels = read_zarr(tmp_path / "copy", y="label")
    assert not hasattr(features, "feature_names")
    assert_array_equal(features, X[:, ::-1])
    assert_array_equal(labels, Y)
    assert read_zarr(tmp_path / "copy")[1] is None
    assert not Store(tmp_path / "copy").is_ours()


def test_appended_rows_may_omit_chunks(tmp_path):
    ours(tmp_path)
    zarr.open_array(tmp_path / "y").append(Y)
    assert_array_equal(read_zarr(tmp_path, X="y", y=None)[0], np.tile(Y, 2))


def test_consolidating_or_moving_a_store_leaves_it_ours(tmp_path):
    ours(tmp_path / "s")
    zarr.consolidate_metadata(tmp_path / "s")
    moved = shutil.make_archive(tmp_path / "s", "zip", tmp_path / "s")
    assert list(read_zarr(moved)[0].feature_names) == list("abc")


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_consolidated_metadata_hides_no_later_change(tmp_path, zarr_format):
    group = zarr.create_group(tmp_path, zarr_format=zarr_format)
    array = group.create_array("X", data=X[:4])
    zarr.consolidate_metadata(tmp_path)
    array.append(X[4:])
    group.create_array("y", data=Y)
    features, labels = read_zarr(tmp_path)
    assert_array_equal(features, X)
    assert_array_equal(labels, Y)


def test_stray_files_do_not_stand_in_for_absent_chunks(tmp_path):
    zarr.create_array(tmp_path / "s", data=X, chunks=(2, 3))
    (tmp_path / "s/c/1/0").rename(tmp_path / "s/c/1/0.partial")
    for path in (tmp_path / "s", shutil.make_archive(tmp_path / "s", "zip", tmp_path / "s")):
        with pytest.warns(UserWarning, match="1 of the 4 chunks"):
            read_zarr(path)
