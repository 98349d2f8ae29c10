"""Stored values are decoded as xarray decodes them."""

import warnings

import numpy as np
import pandas as pd
import pytest
import zarr
from numpy.testing import assert_array_equal

from dask_twelm import read_zarr

xr = pytest.importorskip("xarray")
pytestmark = pytest.mark.filterwarnings("ignore:.*(does not have a Zarr V3|fill value|conforming)")
VALUES = np.array([0, 1, 7, 127, 128, 241, 255])


def store(path, values, zarr_format, attributes, fill_value=None):
    layout = {"dimension_names": ["row"]} if zarr_format == 3 else {"fill_value": fill_value}
    if zarr_format == 2:
        attributes = {**attributes, "_ARRAY_DIMENSIONS": ["row"]}
        layout["fill_value"] = attributes.pop("_FillValue", fill_value)
    group = zarr.create_group(path, zarr_format=zarr_format)
    group.create_array("X", data=values, attributes=attributes, **layout)
    return path


def check(path):
    expected = xr.open_zarr(path, consolidated=False, chunks=None)["X"].values
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*fill_value")
        found = read_zarr(path)[0].compute()
    gaps = pd.isna(expected)
    assert_array_equal(pd.isna(found), gaps)
    assert found[~gaps].tolist() == expected[~gaps].tolist()


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize(
    ("dtype", "attributes"),
    [
        ("u1", {"missing_value": -9999}),
        ("u1", {"missing_value": 7.5}),
        ("u1", {"missing_value": [1, 255.0], "_FillValue": 7}),
        (">i2", {"missing_value": float("nan")}),
        ("f4", {"missing_value": "NA"}),
        ("u1", {"_Unsigned": "false"}),
        ("u1", {"_Unsigned": "false", "missing_value": -1}),
        ("u1", {"_Unsigned": "true", "_FillValue": 255}),
        ("i1", {"_Unsigned": "true", "_FillValue": -1, "scale_factor": 0.5}),
        ("i1", {"_Unsigned": "true", "missing_value": 241}),
        ("i1", {"_Unsigned": "true", "missing_value": -1}),
        ("i2", {"scale_factor": [0.25], "add_offset": [3.0], "_FillValue": 0}),
        ("i8", {"add_offset": 0.5, "missing_value": 0}),
        ("i1", {"dtype": "bool"}),
        ("U3", {"missing_value": "7"}),
        ("T", {"missing_value": "7"}),
        ("S3", {"_Encoding": "utf-8"}),
    ],
)
def test_attributes_are_applied(tmp_path, zarr_format, dtype, attributes):
    check(store(tmp_path, VALUES.astype(dtype), zarr_format, attributes))


@pytest.mark.parametrize(("dtype", "marker"), [("U3", "7"), ("T", "7"), ("S3", b"7")])
def test_a_fill_value_marks_missing_text(tmp_path, dtype, marker):
    check(store(tmp_path, VALUES.astype(dtype), 2, {}, marker))


@pytest.mark.parametrize("dtype", ["i8", "f4"])
def test_the_default_fill_value_of_format_2_is_data_unless_declared_missing(tmp_path, dtype):
    store(tmp_path, VALUES.astype(dtype), 2, {}, fill_value=0)
    with pytest.warns(UserWarning, match="fill_value 0.*missing_value=0") as caught:
        assert_array_equal(read_zarr(tmp_path)[0], VALUES)
    assert caught[0].filename == __file__
    zarr.open_array(tmp_path / "X").attrs["missing_value"] = 0
    check(tmp_path)


def test_a_group_is_not_taken_for_an_absent_array(tmp_path):
    group = zarr.create_group(tmp_path)
    for name in ("X/data", "X/indices", "X/indptr", "y/codes"):
        group.create_array(name, data=VALUES)
    for path in (tmp_path, tmp_path / "X"):
        with pytest.raises(ValueError, match="X is a group that holds a sparse matrix"):
            read_zarr(path, y=None)
    with pytest.raises(ValueError, match=r"y is a group; name one of \['codes'\]"):
        read_zarr(tmp_path, X="X/data")
