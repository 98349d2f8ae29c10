import dask.array as da
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.datasets import make_friedman1
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import Ridge, RidgeClassifier
from sklearn.metrics import r2_score

from dask_twelm import ELMClassifier, ELMRegressor, LELMClassifier, load, read_zarr, write_zarr
from tests.estimators.oracles import ridge, signs
from tests.oracles import blobs

FIXED = {"hidden": "uniform", "scaling": "minmax", "C1": 0.01, "random_state": 0}


def curves(n_rows):
    X, _ = blobs(n_rows)
    return X, np.c_[np.sin(X[:, 0]), X[:, 1] * X[:, 2], 5 + X[:, 3]]


@pytest.mark.parametrize("n_rows", [200, 15])
@pytest.mark.parametrize("n_classes", [2, 4])
def test_classifier_equals_scikit_learns_ridge_on_the_hidden_layer(n_rows, n_classes):
    X, y = blobs(n_rows, n_classes)
    weight = np.random.default_rng(0).choice([0.2, 1, 3], n_rows)
    model = ELMClassifier(30, class_weight={0: 2}, **FIXED).fit(X, y, weight)
    H = model.hidden_layer_.transform(X)
    peer = RidgeClassifier(0.01, fit_intercept=False, class_weight={0: 2}).fit(H, y, weight)
    np.testing.assert_allclose(model.decision_function(X), peer.decision_function(H), atol=1e-8)


@pytest.mark.parametrize("outputs", [0, [0, 1, 2]])
def test_regressor_equals_scikit_learns_ridge_on_the_hidden_layer(outputs):
    X, Y = curves(200)
    y, weight = Y[:, outputs], np.random.default_rng(0).choice([0, 1, 3], 200)
    model = ELMRegressor(30, fit_intercept=False, **FIXED).fit(X, y, weight)
    H = model.hidden_layer_.transform(X)
    peer = Ridge(0.01, fit_intercept=False).fit(H, y, weight)
    np.testing.assert_allclose(model.coef_, peer.coef_, atol=1e-7, strict=True)
    expected = r2_score(y, peer.predict(H), sample_weight=weight)
    assert model.score(X, y, weight) == pytest.approx(expected)


def test_workers_fit_several_outputs_in_one_pass_after_the_scaling(client):
    X, Y = curves(5000)
    lazy = da.from_array(X, chunks=(700, 5)), da.from_array(Y, chunks=(900, 2))
    model = ELMRegressor(30, fit_intercept=False, **FIXED).fit(*lazy)
    H = model.hidden_layer_.transform(X)
    np.testing.assert_allclose(model.coef_, ridge(H, Y, 0.01, np.ones(5000)), atol=1e-6)
    assert model.n_passes_ == 2
    predicted = model.predict(lazy[0])
    assert isinstance(predicted, da.Array)
    assert model.score(*lazy) == pytest.approx(r2_score(Y, predicted.compute()))


def test_batches_of_one_class_each_add_up_to_the_whole_fit(client, tmp_path):
    X, codes = blobs(3300, 3)
    y = np.array(["a", "bb", "a longer name"])[codes]
    first = np.flatnonzero(codes == 0)
    model = ELMClassifier(30, class_weight={"bb": 3}, **FIXED)
    model.partial_fit(X[first], y[first].astype("U1"), classes=np.unique(y))
    model.save(tmp_path / "model")
    model = load(tmp_path / "model")
    model.partial_fit(X[codes == 1], y[codes == 1])
    model.partial_fit(da.from_array(X[codes == 2], chunks=(300, 5)), y[codes == 2])
    H = model.hidden_layer_.transform(X)
    expected = ridge(H, signs(model, y), 0.01, np.where(y == "bb", 3.0, 1.0))
    np.testing.assert_allclose(model.coef_, expected, atol=1e-6)
    assert model.n_passes_ == 1


@pytest.mark.parametrize("start", ["fit", "partial_fit"])
def test_regression_batches_keep_the_first_layer_and_ridge(start):
    X, Y = curves(300)
    model = getattr(ELMRegressor(30, random_state=0), start)(X[:100], pd.DataFrame(Y[:100]))
    whole = ELMRegressor(hidden=FrozenEstimator(model.hidden_layer_), C1=model.C1_).fit(X, Y)
    model.partial_fit(X[100:101], Y[100:101]).partial_fit(X[101:], Y[101:])
    np.testing.assert_allclose(model.predict(X), whole.predict(X), atol=1e-7)


def test_a_refused_batch_leaves_the_model_as_it_was():
    X, y = blobs(60)
    model = ELMClassifier(10, **FIXED).partial_fit(X, y, classes=[0, 1])
    coef = model.coef_.copy()
    with pytest.raises(ValueError, match="2, which is not among the classes"):
        model.partial_fit(X, y + 1)
    with pytest.raises(ValueError, match="in the first call"):
        model.partial_fit(X, y, classes=[0, 1, 2])
    np.testing.assert_allclose(model.partial_fit(X, y, sample_weight=0).coef_, coef)


@pytest.mark.parametrize(
    ("settings", "n_rows", "classes", "message"),
    [
        ({}, 20, None, "classes must be passed"),
        ({}, 20, [0], "only one class"),
        ({}, 1, [0, 1], "fewer than two classes"),
        ({"C1": 1}, 1, [0, 1], "all the same"),
        ({"class_weight": "balanced"}, 20, [0, 1], "dict of weights"),
    ],
)
def test_a_first_batch_that_cannot_fix_the_model_is_refused(settings, n_rows, classes, message):
    with pytest.raises(ValueError, match=message):
        ELMClassifier(10, **settings).partial_fit(*blobs(n_rows), classes=classes)


def test_bad_outputs_are_named():
    X, Y = curves(30)
    with pytest.raises(ValueError, match="2 outputs, but the model was fitted to 3"):
        ELMRegressor(10).fit(X, Y).partial_fit(X, Y[:, :2])
    with pytest.raises(ValueError, match="must hold numbers"):
        ELMRegressor(10).fit(X, ["a"] * 30)
    Y[7, 1] = np.nan
    with pytest.raises(ValueError, match="NaN or infinity at row 7"):
        ELMRegressor(10).fit(X, Y)


@pytest.mark.parametrize("C1", [1, 1e-3, 1e-5, 1e-7])
def test_float32_never_costs_more_than_a_trace_of_the_objective(C1):
    X, y = blobs(20_000, n_features=2)
    model = ELMClassifier(100, dtype="float32", **FIXED | {"C1": C1}).fit(X, y)
    H, T = model.hidden_layer_.transform(X).astype(float), signs(model, y)
    found, least = (
        np.square(H @ coef.T - T).sum() + C1 * np.square(coef).sum()
        for coef in (model.coef_, ridge(H, T, C1, np.ones(len(H))))
    )
    assert found / least - 1 < 1e-4


def test_automatic_settings_learn_a_curved_function():
    X, y = make_friedman1(1200, 5, noise=0.5, random_state=0)
    assert ELMRegressor(200, random_state=0).fit(X[:800], y[:800]).score(X[800:], y[800:]) > 0.95


def test_many_classes_share_one_gram_and_so_need_little_memory(monkeypatch):
    monkeypatch.setattr("dask_twelm._passes.memory.usable_memory", lambda: 1.5e6)
    X, y = blobs(400, 20, spread=10)
    assert ELMClassifier(30, **FIXED).fit(X, y).coef_.shape == (20, 30)
    with pytest.raises(ValueError, match="Lower n_hidden"):
        LELMClassifier(30, **FIXED).fit(X, y)


def test_several_outputs_fit_from_a_store(tmp_path):
    X, _ = blobs(100)
    write_zarr(tmp_path / "rows.zarr", X, X[:, :2])
    stored = ELMRegressor(10, random_state=0).fit(*read_zarr(tmp_path / "rows.zarr"))
    np.testing.assert_allclose(stored.coef_, clone(stored).fit(X, X[:, :2]).coef_)
