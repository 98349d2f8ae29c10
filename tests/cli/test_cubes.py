import numpy as np
import pytest
import xarray as xr

from dask_twelm import load
from tests.tables.test_cubes import CUBE, HAS_DATA, LABELS, TILES, TRUTH

FIT = "fit scene.zarr m.twelm --labels cover --n-hidden 12 --hidden gaussian --C1 0.01 --seed 0"


def write(path, scene, **more):
    scene.chunk({dim: TILES[dim] for dim in scene.dims}).to_zarr(path, consolidated=False, **more)


@pytest.mark.parametrize(("estimator", "zarr_format"), [("lrtelm", 3), ("ss-elm --C3 1e-3", 2)])
def test_a_scene_becomes_a_map_whatever_the_order_of_its_bands(command, estimator, zarr_format):
    cube = CUBE.assign_coords(band=CUBE.band.astype(object))
    write("scene.zarr", xr.Dataset({"light": cube, "cover": LABELS}), zarr_format=zarr_format)
    assert command(f"{FIT} --estimator {estimator}")["feature_names_in"] == ["red", "nir", "swir"]
    write("other.zarr", cube[::-1].to_dataset("band").assign(cover=TRUTH))
    assert command("score m.twelm other.zarr --labels cover")["accuracy"] == 1
    command("predict m.twelm other.zarr map.zarr --scores --keep cover")
    found = xr.open_zarr("map.zarr", consolidated=False)
    xr.testing.assert_equal(found.prediction, TRUTH.where(HAS_DATA).assign_coords(crs=7))
    xr.testing.assert_allclose(found.score, load("m.twelm").decision_function(CUBE))
    np.testing.assert_array_equal(found.cover, TRUTH)


def test_whole_labels_mark_no_data_and_a_failure_keeps_the_old_map(command, refusal):
    scene = CUBE.to_dataset("band").assign(cover=TRUTH)
    write("scene.zarr", scene)
    write("broken.zarr", scene.assign(red=scene.red + np.inf))
    assert "no variable 'y'" in refusal("fit scene.zarr m.twelm")
    command(f"{FIT} --estimator lrtelm")
    command("predict m.twelm scene.zarr map.zarr --probabilities")
    assert "infinity" in refusal("predict m.twelm broken.zarr map.zarr --overwrite")
    found = xr.open_zarr("map.zarr", consolidated=False)
    np.testing.assert_array_equal(found.prediction, TRUTH.where(HAS_DATA))
    assert found.probability.dims == ("y", "x", "class")
    for line in (
        "predict m.twelm scene.zarr map.csv",
        "suggest m.twelm scene.zarr rows.csv -n 3",
        "convert scene.zarr rows.zarr",
    ):
        assert "is a cube" in refusal(line)
