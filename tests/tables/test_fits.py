"""Fits on raw tables: one model from any container, no leaked labels, nothing lost in a file."""

import pickle
import warnings
from dataclasses import replace

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.neighbors import kneighbors_graph

import dask_twelm
from dask_twelm import ELMRegressor, LapLRTELMClassifier, load, read_zarr, write_zarr
from dask_twelm._tables.containers import read_table
from tests.tables.tables import encoded, orders, quick, training_rows

X, VALUE = orders()
Y = (VALUE > 0) * 1
NEW, NEW_VALUE = orders(300, seed=1)
ESTIMATORS = [name for name in dask_twelm.__all__ if name.endswith(("Classifier", "Regressor"))]


@pytest.fixture(scope="module")
def model():
    return quick(tol=1e-10).fit(X, Y)


def assert_same(found, expected):
    assert_allclose(found.decision_function(NEW), expected.decision_function(NEW), atol=1e-4)


@pytest.mark.parametrize("name", ESTIMATORS)
def test_every_estimator_learns_from_a_raw_table_and_keeps_it_in_its_file(name, tmp_path):
    y, y_new = (VALUE, NEW_VALUE) if name.endswith("Regressor") else (Y, NEW_VALUE > 0)
    more = {"C3": 1e-5} if name.startswith(("Lap", "SS")) else {}
    model = quick(getattr(dask_twelm, name), **more).fit(X[:600], y[:600])
    # With a graph there are no mean targets, so only 16 of the 40 shops have an effect on R².
    assert model.score(NEW, y_new * 1) > (0.5 if name == "LapLRTELMRegressor" else 0.65)
    model.save(tmp_path / "model")
    with np.load(tmp_path / "model") as file:
        assert not [array for array in file if "cross_fitted" in array]
    for copy in (load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert_array_equal(copy.predict(NEW.iloc[:, ::-1].assign(more="x")), model.predict(NEW))


def test_numbers_without_gaps_need_no_encoding_and_no_more_passes():
    numbers = X[["price", "gift"]].fillna(0)
    model, expected = quick().fit(numbers, Y), quick().fit(numbers.to_numpy(float), Y)
    assert_array_equal(model.coef_, expected.coef_)
    assert model.n_passes_ == expected.n_passes_


def test_a_graph_of_the_columns_as_given_still_fits_them_once_encoded():
    numbers = X[["price", "gift"]].fillna(0)[:300]
    model = quick(LapLRTELMClassifier, C3=0.1, categorical_features=["gift"])
    graph = dask_twelm.nearest_neighbors(numbers)
    assert model.fit(numbers, Y[:300], graph=graph).graph_recall_ == graph.recall
    with pytest.raises(ValueError, match="rows that differ"):
        model.fit(numbers + 1, Y[:300], graph=graph)


def test_a_graph_for_a_raw_table_may_be_a_matrix():
    W = kneighbors_graph(VALUE[:300, None], 5)
    model = quick(LapLRTELMClassifier, C3=0.1, spread_labels=False)
    given = model.fit(X[:300], Y[:300], graph=W + W.T).coef_
    assert not np.allclose(given, model.fit(X[:300], Y[:300]).coef_)
    with pytest.raises(ValueError, match=r"'shop' of X holds text.* builds any graph"):
        dask_twelm.nearest_neighbors(X)


def staged(frame):
    table = read_table(dd.from_pandas(frame, 3))
    return replace(table, array=table.array.compute())


CONTAINERS = {
    "polars": pl.from_pandas,
    "arrow": pa.table,
    "a saved index": lambda frame: pa.table(frame.set_axis(np.arange(len(frame)) ** 2)),
    "objects": lambda frame: frame.astype(object),
    "partitions": lambda frame: dd.from_pandas(frame, 7),
    "unknown categories": lambda frame: dd.from_pandas(frame, 3).astype({"shop": "category"}),
    "categorized": lambda frame: dd.from_pandas(frame, 3).categorize(["shop"]),
    "an empty partition": lambda frame: dd.concat(
        [dd.from_pandas(f, 1) for f in (frame[:0], frame)]
    ),
    "staged": staged,
}


@pytest.mark.parametrize("kind", CONTAINERS)
def test_any_container_gives_the_same_model_and_predictions(kind, model):
    wrap = CONTAINERS[kind]
    assert_same(quick(tol=1e-10).fit(wrap(X), Y), model)
    assert_array_equal(model.predict(wrap(NEW)), model.predict(NEW))


def test_labels_may_come_from_a_categorized_frame_too(model):
    frame = dd.from_pandas(X.assign(y=Y), 3).categorize(["shop"])
    assert_same(quick(tol=1e-10).fit(frame.drop(columns="y"), frame["y"]), model)


def test_a_lazy_frame_is_not_read_until_its_predictions_are(model):
    frame = dd.from_pandas(NEW, 2)
    with dask.config.set(scheduler=lambda *_, **__: pytest.fail("computed")):
        model.predict(frame)


def test_one_row_is_scored_as_among_many(model):
    alone = [model.decision_function(NEW[row : row + 1])[0] for row in range(10)]
    assert_allclose(alone, model.decision_function(NEW)[:10], atol=1e-9)


STEPS = {
    "concat": lambda frame: dd.concat([frame, frame]),
    "repartition": lambda frame: frame.repartition(npartitions=2),
    "fill": lambda frame: frame.assign(price=frame["price"].fillna(frame["price"].mean())),
    "look up": lambda frame: frame.merge(pd.DataFrame({"gift": [True, False], "fee": [1, 0]})),
    "persisted shuffle": lambda frame: frame.shuffle("shop").persist(),
}


@pytest.mark.parametrize("step", STEPS)
def test_predictions_can_be_assigned_to_a_frame_that_was_worked_on(model, step):
    frame = STEPS[step](dd.from_pandas(NEW, 3))
    scores = model.decision_function(frame)
    frame["score"] = scores
    rows = frame.compute()
    for found in (rows["score"], scores.compute(), scores.compute(optimize_graph=False)):
        assert_allclose(found, model.decision_function(rows), atol=1e-9)


def test_parquet_in_and_out_on_workers(client, model, tmp_path):
    unread = {f"other{index}": 0.5 for index in range(20)}
    dd.from_pandas(X.assign(y=Y, **unread), 6).to_parquet(tmp_path, write_index=False)
    table = dd.read_parquet(tmp_path)
    frame = table[list(X)]
    with warnings.catch_warnings(action="error", category=UserWarning):
        assert_same(quick(tol=1e-10).fit(frame, table["y"]), model)
    frame["p"] = model.predict(frame)
    assert_array_equal(frame.compute()["p"], model.predict(X))


def test_a_weight_of_two_equals_a_repeated_row():
    weight = np.arange(len(X)) % 3
    repeated = np.repeat(np.arange(len(X)), weight)
    expected = quick(tol=1e-10).fit(X.iloc[repeated], Y[repeated])
    assert_same(quick(tol=1e-10).fit(X, Y, sample_weight=weight), expected)


@pytest.mark.parametrize("grouped", [False, True])
def test_no_row_reads_its_own_label_or_those_of_its_copies_or_group(grouped):
    twice = pd.concat([X, X], ignore_index=True)
    groups = np.arange(len(twice)) % 20 if grouped else None
    ours = np.flatnonzero(groups == 0) if grouped else np.array([0, len(X)])
    y = np.tile(Y, 2)
    # Labels trade places with those of other shops, so that the overall mean stays.
    others = np.flatnonzero((twice["shop"] != X["shop"][0]) & (y != y[0]))
    changed, ours = y.copy(), ours[(twice["shop"][ours] == X["shop"][0]) & (y[ours] == y[0])]
    changed[ours], changed[others[: len(ours)]] = 1 - y[0], y[0]
    models = [quick(n_hidden=5) for _ in range(2)]
    before, after = (
        training_rows(m, twice, labels, groups)["shop:mean1"][0]
        for m, labels in zip(models, (y, changed), strict=True)
    )
    assert before == pytest.approx(after, abs=1e-3)
    before, after = (encoded(model, X)["shop:mean1"][0] for model in models)
    assert abs(before - after) > 0.02


@pytest.mark.filterwarnings("ignore:.*row id")
@pytest.mark.parametrize("rows_per_id", [1, 3])
def test_noise_with_an_id_stays_at_chance_even_after_a_warm_start(rows_per_id):
    rng = np.random.default_rng(0)
    ids = (np.arange(1500) // rows_per_id).astype(str)
    frame, y = pd.DataFrame({"id": ids, "x": rng.normal(size=1500)}), rng.integers(2, size=1500)
    model = dask_twelm.LRTELMClassifier(50, random_state=0, warm_start=True)
    for _ in range(2):
        assert abs(model.fit(frame, y).predict_proba(frame) - 0.5).mean() < 0.06


def test_a_lone_column_of_many_levels_is_learnt():
    """All rows of a level are copies here, and would share a fold."""
    y = X["shop"].str[-1].astype(int) % 2
    assert quick().fit(X[["shop"]], y).score(X[["shop"]], y) == 1


def test_unlabelled_rows_may_come_in_a_frame_of_their_own():
    few = np.where(np.arange(len(X)) < 200, Y, -1)
    together = quick(LapLRTELMClassifier, C3=0.1, tol=1e-10, unlabeled=-1).fit(X, few)
    apart = quick(LapLRTELMClassifier, C3=0.1, tol=1e-10)
    apart.fit(X[:200], Y[:200], X_unlabeled=pl.from_pandas(X[200:].iloc[:, ::-1]))
    assert_same(apart, together)


def test_later_batches_keep_the_first_one_s_encoding():
    model = quick(ELMRegressor).partial_fit(X[:600], VALUE[:600])
    first, score = encoded(model, NEW), model.score(NEW, NEW_VALUE)
    model.partial_fit(X[600:].iloc[:, ::-1], VALUE[600:])
    assert_array_equal(encoded(model, NEW), first)
    assert model.score(NEW, NEW_VALUE) > score


def test_a_given_layer_brings_its_encoding(model):
    again = dask_twelm.LRTELMClassifier(hidden=model.hidden_layer_, C1=0.01, tol=1e-10)
    assert_same(again.fit(X, Y), model)
    with pytest.raises(ValueError, match="categorical_features must suit the layer"):
        again.set_params(categorical_features=["price"]).fit(X, Y)


def test_a_resumed_fit_keeps_its_encoding(model, tmp_path):
    for _ in range(2):
        resumed = quick(tol=1e-10, checkpoint=tmp_path).fit(X, Y)
    assert resumed.n_passes_ < model.n_passes_
    assert_same(resumed, model)
    with pytest.raises(ValueError, match="other data"):
        resumed.fit(X.replace("shop 1", "shop one"), Y)


def test_a_timestamp_can_be_the_time_column_and_text_cannot():
    assert quick(time_column="placed").fit(X, Y).score(NEW, NEW_VALUE > 0) > 0.75
    with pytest.raises(ValueError, match="time_column='shop' holds text"):
        quick(time_column="shop").fit(X, Y)


def test_a_store_takes_no_text(tmp_path):
    with pytest.raises(ValueError, match=r"'shop' of X holds text.* fit"):
        write_zarr(tmp_path / "rows.zarr", X)
    write_zarr(tmp_path / "rows.zarr", X[["price", "gift"]])
    with pytest.raises(ValueError, match="NaN at row"):
        quick().fit(read_zarr(tmp_path / "rows.zarr")[0], Y)
