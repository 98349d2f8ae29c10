"""Classify a (band, y, x) cube, block by block, into a Zarr map that keeps its coordinates.

The model learns from a few labelled pixels. Pixels without data stay without a class. The scene
is simulated, so the map can be checked against the truth. Needs xarray.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import xarray as xr
from distributed import Client, LocalCluster

from dask_twelm import LRTELMClassifier

BANDS = ["blue", "green", "red", "nir", "swir"]
SPECTRA = np.array(
    [
        [0.06, 0.05, 0.03, 0.02, 0.01],  # 1: water
        [0.03, 0.06, 0.04, 0.35, 0.14],  # 2: forest
        [0.05, 0.10, 0.08, 0.42, 0.24],  # 3: crops
        [0.11, 0.15, 0.20, 0.27, 0.35],  # 4: bare soil
    ]
)


def write_scene(path, size):
    """Write a patchwork of fields with a corner of no data, and return its true classes."""
    rng = np.random.default_rng(0)
    rows, columns = np.indices((size, size))
    truth = rng.integers(1, 5, (10, 10))[rows * 10 // size, columns * 10 // size]
    values = SPECTRA[truth - 1] + rng.normal(scale=0.02, size=(size, size, len(BANDS)))
    values[rows + columns < size // 2] = np.nan
    place = {"y": 5e6 - 10.0 * np.arange(size), "x": 4e5 + 10.0 * np.arange(size)}
    cube = xr.DataArray(values, {**place, "band": np.array(BANDS, object)}, name="reflectance")
    cube = cube.transpose("band", "y", "x").chunk(y=size // 4, x=size // 4)
    packing = {"dtype": "int16", "scale_factor": 1e-4, "_FillValue": -9999}
    cube.to_zarr(path, encoding={"reflectance": packing}, consolidated=False)
    return xr.DataArray(truth, place)


def classify_scene(folder, size):
    truth = write_scene(folder / "scene.zarr", size)
    surveyed = np.random.default_rng(1).random(truth.shape) < 400 / truth.size
    labels = truth.where(surveyed)  # NaN wherever nobody has looked
    cube = xr.open_zarr(folder / "scene.zarr", consolidated=False)["reflectance"]

    model = LRTELMClassifier(100, random_state=0).fit(cube, labels)
    # The next scene may have its bands in any order.
    classes = model.predict(cube.sortby("band"))
    classes.rename("land_cover").to_zarr(folder / "map.zarr", consolidated=False)

    result = xr.open_zarr(folder / "map.zarr", consolidated=False)["land_cover"]
    has_data = cube.notnull().all("band")
    print(f"Map of {result.shape} pixels, from x = {result.x.values[0]:.0f}")
    print(f"No data in {int((~has_data).sum())} pixels")
    print(f"No class in {int(result.isnull().sum())} pixels")
    print(f"Map accuracy {float((result == truth).where(has_data).mean()):.3f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=1200, help="pixels along each side")
    size = parser.parse_args().size

    cluster = LocalCluster(n_workers=2, host="127.0.0.1", dashboard_address="127.0.0.1:0")
    with cluster, Client(cluster), tempfile.TemporaryDirectory() as folder:
        classify_scene(Path(folder), size)


if __name__ == "__main__":
    main()
