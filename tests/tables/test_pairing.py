"""Rows keep their labels, and predictions their rows, whatever was done to a frame."""

from functools import partial

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray
from numpy.testing import assert_allclose, assert_array_equal

from dask_twelm import (
    ELMClassifier,
    ELMRegressor,
    evaluate,
    labeled_scorer,
    read_zarr,
    rows_to_label,
    suspect_labels,
    write_zarr,
)

N, FEATURES = 240, ["a", "b"]
ROWS = pd.DataFrame(np.random.default_rng(0).normal(size=(N, 12)), columns=list("abcdefghijkl"))
ROWS = ROWS.assign(y=ROWS["a"] - ROWS["b"], w=1 + ROWS["a"] ** 2, key=np.arange(N) * 7 % 30)
KEYS = pd.DataFrame({"key": np.arange(30)[::-1], "z": 1.0})
QUICK = {"n_hidden": 10, "hidden": "uniform", "scaling": "standard", "C1": 1e-6, "random_state": 0}

IN_A_FIXED_ORDER = {
    "nothing": lambda rows: rows,
    "filter": lambda rows: rows[rows["b"] > rows["b"].mean()].dropna(),
    "sample": lambda rows: rows.sample(frac=0.8, random_state=0),
    "split": lambda rows: rows.random_split([0.8, 0.2], random_state=0)[0],
    "repartition": lambda rows: rows.repartition(npartitions=4).sample(frac=1, random_state=0),
    "sorted parts": lambda rows: rows.map_partitions(lambda part: part.sort_values("b")),
    "looked up": lambda rows: dd.merge(KEYS, rows, on="key"),
    "concat": lambda rows: dd.concat([rows.sample(frac=0.5, random_state=0), rows]),
    "running sum": lambda rows: rows.assign(z=rows["b"].cumsum()),
}
SHUFFLED = {
    "shuffle": lambda rows: rows.shuffle("key").sample(frac=0.8, random_state=0),
    "sort": lambda rows: rows.sort_values("key"),
    "merge": lambda rows: rows.merge(dd.from_pandas(KEYS, 3), on="key", broadcast=False),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rows")
    dd.from_pandas(ROWS, 6).to_parquet(folder, write_index=False)
    return folder


@pytest.fixture(params=[None, [*FEATURES, "y", "w", "key"]], ids=["wide", "narrow"])
def table(request, folder):
    """Dask joins the files of a table when it reads few of their columns."""
    return dd.read_parquet(folder, columns=request.param)


@pytest.fixture(scope="module")
def model():
    return ELMRegressor(**QUICK).fit(ROWS[FEATURES], ROWS["y"])


@pytest.mark.parametrize("step", IN_A_FIXED_ORDER)
def test_a_frame_gives_the_fit_of_the_rows_that_it_computes_to(table, step):
    frame = IN_A_FIXED_ORDER[step](table)
    lazy, known = (
        ELMRegressor(**QUICK).fit(rows[FEATURES], rows["y"], rows["w"], rows["key"])
        for rows in (frame, frame.compute())
    )
    assert_allclose(lazy.predict(ROWS), known.predict(ROWS), atol=1e-4)


@pytest.mark.parametrize("step", ["sample", "split"])
def test_labels_may_be_an_array_of_the_frame_or_be_computed(table, model, step):
    frame = IN_A_FIXED_ORDER[step](table)
    for y in (frame["y"].to_dask_array(), frame["y"].compute()):
        assert model.score(frame[FEATURES], y) > 0.99
    assert model.score(frame[FEATURES].to_dask_array(), frame["y"]) > 0.99


@pytest.mark.parametrize("step", IN_A_FIXED_ORDER)
def test_predictions_line_up_with_their_frame(table, model, step):
    frame = IN_A_FIXED_ORDER[step](table)
    expected, predicted = model.predict(frame.compute()), model.predict(frame[FEATURES])
    assert_allclose(predicted.compute(), expected, atol=1e-5)
    frame["p"] = predicted
    few = frame[[*FEATURES, "p"]].compute()
    assert len(few) == len(expected)
    assert_allclose(few["p"], model.predict(few), atol=1e-5)


def test_what_is_made_of_predictions_can_be_assigned_too(folder):
    model = ELMRegressor(**QUICK).fit(ROWS[FEATURES], ROWS[["y", "a"]])
    frame, expected = dd.read_parquet(folder), model.predict(ROWS)
    second, clipped = model.predict(frame)[:, 1], model.predict(frame)[:, 0]
    clipped[clipped < 0] = 0
    found = frame.assign(second=second, clipped=clipped, twice=2 * second).compute()
    assert_allclose(found["second"], expected[:, 1], atol=1e-5)
    assert_allclose(found["twice"], 2 * expected[:, 1], atol=1e-5)
    assert_allclose(found["clipped"], expected[:, 0].clip(0), atol=1e-5)


def fit_and_score(frame):
    X = frame[FEATURES].map_partitions(lambda part: part * 1.0)
    model = ELMRegressor(**QUICK).partial_fit(X, frame["y"] + 0, frame["w"])
    return model.score(ROWS, ROWS["y"]), evaluate(model, X, frame["y"])["r2"]


@pytest.mark.parametrize("step", SHUFFLED)
def test_a_shuffled_frame_is_computed_once_for_all_its_columns(folder, step):
    assert min(fit_and_score(SHUFFLED[step](dd.read_parquet(folder)))) > 0.99


@pytest.mark.parametrize("step", ["sample", *SHUFFLED])
def test_rows_keep_their_labels_on_workers(client, folder, step):
    table = dd.read_parquet(folder, columns=[*FEATURES, "y", "w", "key"])
    assert min(fit_and_score((IN_A_FIXED_ORDER | SHUFFLED)[step](table))) > 0.99


def test_a_sorted_frame_is_stored_in_its_order(folder, tmp_path):
    frame = dd.read_parquet(folder).sort_values("a")
    write_zarr(tmp_path / "rows.zarr", frame[FEATURES], frame["y"])
    X, y = dask.compute(*read_zarr(tmp_path / "rows.zarr"))
    assert_array_equal(X[:, 0], np.sort(ROWS["a"]))
    assert_array_equal(y, X[:, 0] - X[:, 1])


def test_a_step_without_a_seed_is_drawn_once_for_x_and_y(folder, model):
    frame = dd.read_parquet(folder).map_partitions(lambda part: part.sample(frac=1))
    assert model.score(frame[FEATURES], frame["y"]) > 0.99


UNSEEDED = {
    "order": lambda rows: rows.map_partitions(lambda part: part.sample(frac=1)),
    "choice": lambda rows: rows.map_partitions(lambda part: part.drop(part.sample(frac=0.2).index)),
}


def apart(frame):
    """Ways to pass a frame's columns by which each computes the frame for itself."""
    X, y = frame[FEATURES], frame["y"]
    return [
        (X.to_dask_array(), y.to_dask_array()),
        (X.to_dask_array().astype("float32"), y),
        (X, y.values),
        (X, y.compute().to_numpy()),
        (X.compute().to_numpy(), y),
    ]


@pytest.mark.parametrize("step", UNSEEDED)
def test_a_step_without_a_seed_is_refused_where_x_and_y_would_each_draw(
    table, model, step, tmp_path
):
    for X, y in apart(UNSEEDED[step](table)):
        for call in (model.score, partial(evaluate, model), partial(write_zarr, tmp_path / "no")):
            with pytest.raises(ValueError, match=r"other rows each time.* persist"):
                call(X, y)


def test_arrays_of_a_frame_that_draws_anew_are_refused_on_workers_until_persisted(client, model):
    frame = UNSEEDED["order"](dd.from_pandas(ROWS, 3))
    with pytest.raises(ValueError, match="other rows each time"):
        model.score(*apart(frame)[0])
    assert model.score(*apart(frame.persist())[0]) > 0.99


@pytest.mark.parametrize("step", [*IN_A_FIXED_ORDER, "left", "unseeded sample", "unseeded split"])
def test_arrays_of_a_frame_are_scored_right_or_refused(table, model, step):
    steps = IN_A_FIXED_ORDER | {
        "left": lambda rows: rows.merge(KEYS, on="key"),
        "unseeded sample": lambda rows: rows.sample(frac=0.8),
        "unseeded split": lambda rows: rows.random_split([0.8, 0.2])[0],
    }
    frame = steps[step](table)
    X, y = frame[FEATURES].to_dask_array(), frame["y"].to_dask_array()
    if step != "looked up" and np.array_equal(X.compute() @ [1, -1], y.compute()):
        assert model.score(X, y) > 0.99
    else:
        with pytest.raises(ValueError, match="persist"):
            model.score(X, y)


def test_what_needs_the_order_of_a_shuffled_frame_is_refused(model):
    frame, y = dd.from_pandas(ROWS, 3).shuffle("key"), ROWS["y"].to_numpy() > 0
    classifier = ELMClassifier(**QUICK).fit(ROWS[FEATURES], y)
    for call in (
        lambda: model.predict(frame),
        lambda: model.predict(frame[FEATURES].values),
        lambda: model.score(frame, y),
        lambda: model.score(ROWS, frame["y"]),
        lambda: model.score(frame, dd.from_pandas(ROWS, 3).shuffle("a")["y"]),
        lambda: rows_to_label(classifier, frame, 3),
        lambda: suspect_labels(classifier, frame, frame["y"] > 0, 3),
    ):
        with pytest.raises(ValueError, match="persist"):
            call()


def lazy(data):
    return dd.from_pandas(data, 3, sort=False)


@pytest.mark.parametrize("wrap", [lambda data: data, lazy])
@pytest.mark.parametrize(
    "keys", [np.arange(N), pd.date_range("2024", periods=N), ROWS["c"].map(str)]
)
def test_the_same_keys_in_another_order_are_refused(model, wrap, keys):
    rows = ROWS.set_axis(keys)
    assert model.score(wrap(rows), rows["y"]) > 0.99
    with pytest.raises(ValueError, match="indexes of X and y disagree"):
        model.score(wrap(rows), wrap(rows["y"].iloc[[*range(N - 2), N - 1, N - 2]]))


def test_every_function_of_x_and_y_compares_indexes(tmp_path):
    X, y = ROWS[FEATURES], ROWS["y"] > 0
    model, turned = ELMClassifier(**QUICK).fit(X, y), y[::-1]
    cube, labels = xarray.DataArray(X), xarray.DataArray(turned)
    for call in (
        lambda: model.fit(X, turned),
        lambda: model.fit(X, y, sample_weight=ROWS["w"][::-1]),
        lambda: model.fit(X, y, groups=ROWS["key"][::-1]),
        lambda: model.fit(cube, labels),
        lambda: model.fit(X.sample(99, random_state=0), y.sample(99, random_state=1)),
        lambda: model.partial_fit(X, turned),
        lambda: evaluate(model, X, turned),
        lambda: labeled_scorer("f1")(model, X, turned),
        lambda: rows_to_label(model, X, 3, y=turned),
        lambda: suspect_labels(model, X, turned, 3),
        lambda: write_zarr(tmp_path / "rows.zarr", X, turned),
    ):
        with pytest.raises(ValueError, match="indexes of X and"):
            call()


def test_an_index_that_was_reset_or_shifted_says_nothing(model):
    some = ROWS.sample(99, random_state=0)
    assert model.score(some, some["y"].reset_index(drop=True)) > 0.99
    assert model.score(lazy(ROWS).reset_index(drop=True), ROWS["y"]) > 0.99
    assert model.score(ROWS[5:-1], ROWS["y"].shift(1)[6:]) > 0.99
