"""A cube gives the model and the results that its pixels give as plain rows."""

import tracemalloc

import dask
import numpy as np
import pandas as pd
import pytest
import xarray as xr

from dask_twelm import (
    ELMClassifier,
    ELMRegressor,
    LapLRTELMClassifier,
    LRTELMClassifier,
    LRTELMRegressor,
    evaluate,
    load,
    rows_to_label,
)
from dask_twelm._tables import cubes

QUICK = {"n_hidden": 12, "hidden": "gaussian", "C1": 0.01, "random_state": 0, "dtype": "float64"}
BANDS = ["red", "nir", "swir"]
RNG = np.random.default_rng(0)
PLACE = {"y": 5e6 - 10.1 * np.arange(14), "x": 4e5 + 10.1 * np.arange(11)}
TRUTH = xr.DataArray(RNG.integers(1, 4, (14, 11)), PLACE)
VALUES = np.eye(3)[TRUTH - 1] + RNG.normal(scale=0.1, size=(14, 11, 3))
VALUES[:4, :5], VALUES[9, 9, 1] = np.nan, np.nan
CUBE = xr.DataArray(VALUES, {**PLACE, "band": BANDS}).transpose("band", ...).assign_coords(crs=7)
LABELS = TRUTH.where(RNG.random(TRUTH.shape) < 0.6)
ROWS, HAS_DATA = VALUES.reshape(-1, 3), CUBE.notnull().all("band")
TILES = {"y": 4, "x": 5, "band": 1}


def as_map(values):
    return values.reshape(*TRUTH.shape, *values.shape[1:])


def plain_fit(estimator=LRTELMClassifier, y=LABELS, **more):
    kept = y.notnull().values.ravel()
    more = {name: values.values.ravel()[kept] for name, values in more.items()}
    return estimator(**QUICK, missing="skip").fit(ROWS[kept], y.values.ravel()[kept], **more)


def never(*_, **__):
    raise AssertionError("computed")


@pytest.fixture(scope="module")
def model():
    return LRTELMClassifier(**QUICK).fit(CUBE, LABELS)


FORMS = {
    "in memory": CUBE,
    "lazy": CUBE.chunk(TILES),
    "turned": CUBE.transpose("x", "band", "y").chunk(TILES),
    "variables": CUBE.chunk(TILES).to_dataset("band").assign(projection=0),
    "one variable": CUBE.to_dataset(name="reflectance").assign(
        width=("band", [1, 2, 3]), x_bounds=(("x", "side"), np.zeros((11, 2)))
    ),
    "marked": CUBE.fillna(-9999).assign_attrs(nodata=-9999),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("labels", [LABELS, LABELS.chunk(y=3)], ids=["loaded", "lazy"])
def test_a_cube_gives_the_model_of_its_labelled_pixels(form, labels):
    fitted = LRTELMClassifier(**QUICK).fit(FORMS[form], labels)
    assert fitted.feature_names_in_.tolist() == BANDS
    np.testing.assert_allclose(fitted.coef_, plain_fit().coef_, atol=1e-8)


@pytest.mark.parametrize("form", FORMS)
def test_results_lie_on_the_grid_and_are_lazy_for_a_lazy_cube(model, form):
    with dask.config.set(scheduler=never):
        labels, shares = model.predict(FORMS[form]), model.predict_proba(FORMS[form])
    assert bool(labels.chunks) == bool(FORMS[form].chunks)
    expected = TRUTH.where(HAS_DATA).assign_coords(crs=7)
    xr.testing.assert_equal(labels.transpose("y", "x"), expected)
    assert shares["class"].values.tolist() == [1, 2, 3]
    oracle = as_map(plain_fit().predict_proba(ROWS))
    np.testing.assert_allclose(shares.transpose("y", "x", "class"), oracle, atol=1e-8)


@pytest.mark.parametrize("bands", [BANDS, [1, 2, 3], np.float32([0.66, 0.84, 1.6])])
def test_bands_are_matched_by_name_also_after_saving(bands, tmp_path):
    cube = CUBE.assign_coords(band=bands)
    LRTELMClassifier(**QUICK).fit(cube, LABELS).save(tmp_path / "model")
    fitted = load(tmp_path / "model")
    other = cube[[2, 0, 1]].chunk(TILES)
    xr.testing.assert_identical(fitted.predict(other), fitted.predict(cube))
    assert fitted.score(other.T, TRUTH) == 1
    points = other.isel(y=-1)
    for table in (points, points.T):
        np.testing.assert_array_equal(fitted.predict(table), TRUTH[-1])
    with pytest.raises(ValueError, match="now missing"):
        fitted.predict(cube[:2])
    with pytest.raises(ValueError, match=r"now missing|coordinates"):
        fitted.predict(cube.drop_vars("band"))


def test_bands_without_names_go_by_place():
    bare = CUBE.drop_vars("band")
    fitted = LRTELMClassifier(**QUICK).fit(bare, LABELS)
    for one in (fitted, plain_fit()):
        np.testing.assert_array_equal(one.predict(bare.T), TRUTH.where(HAS_DATA).T)
    with pytest.raises(ValueError, match="other bands"):
        fitted.predict(bare[[0, 0, 1, 2]])
    with pytest.raises(ValueError, match="just one dimension"):
        plain_fit().predict(bare.isel(x=slice(3)))


def test_further_dimensions_are_features_or_pixels_as_y_says(model):
    dates = pd.to_datetime(["2020-05-01", "2020-08-01"])
    series = xr.concat([CUBE, CUBE + 0.01], pd.Index(dates, name="time")).chunk(time=1, y=6)
    assert model.predict(series).sizes == {"time": 2, "y": 14, "x": 11}
    scene = series.to_dataset("band").assign(height=TRUTH * 0.5)
    fitted = LRTELMClassifier(**QUICK).fit(scene, LABELS)
    assert fitted.feature_names_in_[[1, -1]].tolist() == ["red, time=2020-08-01", "height"]
    other = scene[["height", *BANDS[::-1]]].isel(time=[1, 0]).assign(cloud=TRUTH * np.nan)
    xr.testing.assert_allclose(fitted.predict_proba(other), fitted.predict_proba(scene))
    each_date = LRTELMClassifier(**QUICK).fit(scene, LABELS.expand_dims(time=dates))
    assert each_date.n_features_in_ == 4
    assert each_date.predict(scene).dims == ("time", "y", "x")


@pytest.mark.parametrize("cube", [CUBE, CUBE.chunk(TILES)], ids=["loaded", "lazy"])
def test_a_label_map_is_aligned_by_its_coordinates(model, cube):
    for labels in (
        TRUTH.sortby("y").T,
        TRUTH.isel(x=[3, 9, 0, 7], y=slice(5, None)),
        TRUTH.assign_coords(y=np.float32(PLACE["y"])),
        TRUTH.reindex(x=[0, *PLACE["x"]], fill_value=9),
    ):
        n_pixels = HAS_DATA.sel(x=labels.x[labels.x > 0], y=labels.y, method="nearest").sum()
        assert np.trace(evaluate(model, cube, labels)["confusion_matrix"]) == n_pixels


@pytest.mark.parametrize(
    ("X", "y", "message"),
    [
        (CUBE, LABELS.assign_coords(x=PLACE["x"] + 5), "different grids along 'x'"),
        (CUBE, LABELS.drop_vars("x")[:, 1:], "different grids along 'x'"),
        (CUBE, LABELS.rename(y="lat"), "Rename its dimensions"),
        (CUBE, LABELS.values, "must be a DataArray"),
        (CUBE, CUBE, "another dimension"),
        (CUBE.chunk(), LABELS * np.nan, "no label"),
        (CUBE, LABELS * np.nan, "no label"),
        (CUBE.assign_coords(band=["a", "a", "b"]), LABELS, "same name"),
        (CUBE.to_dataset("band").assign(c=LABELS), LABELS.rename("c"), "would be a feature"),
    ],
)
def test_what_cannot_be_matched_is_refused(X, y, message):
    with pytest.raises(ValueError, match=message):
        LRTELMClassifier(**QUICK).fit(X, y)


def test_positions_of_rows_are_refused(model):
    with pytest.raises(TypeError, match="rows are needed"):
        rows_to_label(model, CUBE, 3, y=LABELS)
    with pytest.raises(ValueError, match="no order of rows"):
        LapLRTELMClassifier(**QUICK).fit(CUBE, LABELS, graph=np.eye(TRUTH.size))


@pytest.mark.parametrize("missing", ["mean", "indicate"])
def test_filling_gaps_leaves_pixels_without_data_alone(missing):
    wrong = TRUTH.where(CUBE.notnull().any("band"), 9)
    labels = LRTELMClassifier(**QUICK, missing=missing).fit(CUBE, wrong).predict(CUBE.chunk(TILES))
    assert labels.attrs == {"_FillValue": -1}
    np.testing.assert_array_equal(labels == -1, wrong == 9)
    assert labels.max() == 3


def test_text_labels_and_marks_of_no_label():
    names = xr.DataArray(np.array(["", "a", "b", "c"])[LABELS.fillna(0).astype(int)], PLACE)
    marked = LABELS.fillna(0).astype("uint8").assign_attrs(_FillValue=0)
    for y, classes in ((names, ["a", "b", "c"]), (marked, [1, 2, 3])):
        fitted = ELMClassifier(**QUICK).fit(CUBE.chunk(TILES), y)
        assert fitted.classes_.tolist() == classes
        assert fitted.score(CUBE, fitted.predict(CUBE.chunk(TILES))) == 1


def test_regressors_take_weights_and_give_quantiles_and_outputs():
    y, weight = LABELS * 1.5, (TRUTH + 1).sortby("y")
    fitted = LRTELMRegressor(**QUICK).fit(CUBE.chunk(TILES), y, weight)
    oracle = plain_fit(LRTELMRegressor, y, sample_weight=TRUTH + 1)
    found = fitted.predict_quantiles(CUBE.chunk(TILES), quantiles=[0.2, 0.8])
    expected = as_map(oracle.predict_quantiles(ROWS, [0.2, 0.8]))
    np.testing.assert_allclose(found.sel(quantile=[0.2, 0.8]), expected, atol=1e-6)
    both = ELMRegressor(**QUICK).fit(CUBE.chunk(TILES), xr.concat([y, -y], "output")).predict(CUBE)
    np.testing.assert_allclose(both.sel(output=1), -both.sel(output=0))
    np.testing.assert_array_equal(both.notnull().all("output"), HAS_DATA)


def test_unlabelled_pixels_count_for_a_graph_model():
    n_unlabeled = int((LABELS.isnull() & HAS_DATA).sum())
    learner = LapLRTELMClassifier(**QUICK, C3=0.001, spread_labels=False)
    assert learner.fit(CUBE.chunk(TILES), LABELS).n_unlabeled_ == n_unlabeled
    assert learner.score(CUBE, TRUTH) == 1
    learner.fit(CUBE.isel(y=-1), TRUTH[-1], X_unlabeled=CUBE[::-1].chunk(TILES))
    assert learner.n_unlabeled_ == HAS_DATA.sum()


def test_tiles_without_labels_are_not_read_and_many_pixels_stay_lazy(monkeypatch):
    def guarded(tile, block_id=None):
        assert block_id[1] > 0
        return tile

    monkeypatch.setattr(cubes, "PART_BYTES", 600)
    lazy, y = CUBE.chunk(TILES), TRUTH.where(TRUTH.y < TRUTH.y[3])
    lazy = lazy.copy(data=lazy.data.map_blocks(guarded, meta=np.empty((0, 0, 0))))
    assert cubes.only_labeled(*cubes.labeled_pixels(lazy, {"y": y}))[0].lazy
    fitted = ELMClassifier(**QUICK).fit(lazy, y)
    labels = fitted.predict(CUBE.chunk())
    assert labels.data.npartitions > 6
    np.testing.assert_array_equal(labels, TRUTH.where(HAS_DATA))


@pytest.mark.parametrize("estimator", [ELMRegressor, LRTELMRegressor])
def test_batches_may_be_cubes(estimator):
    fitted, oracle = estimator(**QUICK), estimator(**QUICK, missing="skip")
    for part, cube in ((slice(7), CUBE), (slice(7, None), CUBE[::-1].chunk(TILES))):
        fitted.partial_fit(cube, LABELS[part])
        kept = LABELS[part].notnull().values
        oracle.partial_fit(VALUES[part][kept], LABELS[part].values[kept])
    np.testing.assert_allclose(fitted.coef_, oracle.coef_, atol=1e-6)


def test_workers_fit_and_map_a_stored_cube(client, model, tmp_path):
    CUBE.assign_coords(band=CUBE.band.astype(object)).chunk(TILES).rename("light").to_zarr(
        tmp_path / "scene.zarr", consolidated=False
    )
    cube = xr.open_zarr(tmp_path / "scene.zarr", consolidated=False, chunks=None)
    labels = LRTELMClassifier(**QUICK).fit(cube, LABELS).predict(cube)
    assert labels.chunks
    xr.testing.assert_equal(labels, model.predict(CUBE))


@pytest.mark.parametrize("order", [("band", "y", "x"), ("y", "x", "band")])
def test_a_tile_is_mapped_in_a_small_part_of_its_own_size(order):
    values = np.random.default_rng(0).random((16, 700, 700), np.float32)
    values[:, 0, 0] = np.nan
    cube = xr.DataArray(values, dims=("band", "y", "x")).transpose(*order)
    cube = cube.copy(data=np.ascontiguousarray(cube))
    corner = cube.isel(y=slice(9), x=slice(9))
    fitted = ELMClassifier(**QUICK).fit(corner, (corner.isel(band=0) > 0.5).astype("uint8"))
    labels = fitted.predict(cube.chunk().persist(scheduler="sync"))
    fitted.predict(corner)
    tracemalloc.start()
    labels.compute(scheduler="sync")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < values.nbytes / 2


def test_two_dimensions_with_rows_first_are_a_table_as_ever():
    X, y = CUBE.isel(y=-1).T, TRUTH[-1]
    assert type(ELMClassifier(**QUICK).fit(X, y).predict(X)) is np.ndarray
