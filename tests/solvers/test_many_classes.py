import tracemalloc

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone

from dask_twelm import ELMClassifier, LELMClassifier, LRTELMClassifier
from tests.oracles import worst_gap

SETTINGS = {"hidden": "gaussian", "scaling": "standard", "C1": 1.0, "random_state": 0}


def clouds(n_classes, n_rows, noise=0.7):
    rng, y = np.random.default_rng(0), np.arange(n_rows) % n_classes
    return rng.normal(size=(n_classes, 10))[y] + noise * rng.normal(size=(n_rows, 10)), y


def count_as_many(monkeypatch):
    monkeypatch.setattr("dask_twelm._solvers.solve._MOST_BYTES", 0)
    monkeypatch.setattr("dask_twelm._solvers.solve._FEW_PLANES", 0)


@pytest.mark.parametrize(("C1", "C2", "n_rows"), [(1, 1, 400), (5, 0.1, 400), (0.1, 8, 24)])
@pytest.mark.parametrize("steps", [3, 120], ids=["finished in batches", "by L-BFGS"])
def test_the_gap_of_many_planes_bounds_the_true_one(monkeypatch, steps, C1, C2, n_rows):
    count_as_many(monkeypatch)
    monkeypatch.setattr("dask_twelm._solvers.solve._QUASI_NEWTON_STEPS", steps)
    (X, y), weight = clouds(12, n_rows), np.random.default_rng(1).uniform(0.2, 3, n_rows)
    model = LRTELMClassifier(40, **SETTINGS | {"C1": C1}, C2=C2, tol=1e-6).fit(X, y, weight)
    assert worst_gap(model, X, y, weight) <= model.history_[-1]["gap"] + 1e-9 <= 1.01e-6
    # Only the weak ridge may need the batches as well as all the steps of L-BFGS.
    assert model.n_iter_ <= (steps + 1 if C1 < 1 or steps == 3 else 100)


@pytest.mark.parametrize(
    ("estimator", "groups"),
    [(LRTELMClassifier, None), (LRTELMClassifier, np.arange(800) // 4), (LELMClassifier, None)],
)
def test_many_planes_get_the_probabilities_of_exact_hessians(monkeypatch, estimator, groups):
    (X, y), model = clouds(40, 800), estimator(60, **SETTINGS, tol=1e-6)
    expected = clone(model).fit(X, y, groups=groups)
    count_as_many(monkeypatch)
    model.fit(X, y, groups=groups)
    H = model.hidden_layer_.transform(X)
    assert_allclose(H @ model.coef_.T, H @ expected.coef_.T, atol=0.01)
    assert model.calibration_["raw"] == pytest.approx(expected.calibration_["raw"], rel=0.05)


def test_workers_find_the_same_many_planes(client, monkeypatch):
    (X, y), model = clouds(10, 4000), LRTELMClassifier(12, **SETTINGS | {"C1": 50.0})
    by_newton = clone(model).set_params(tol=1e-10).fit(X, y).history_[-1]["objective"]
    count_as_many(monkeypatch)
    model.fit(da.from_array(X, (1000, -1)), y)
    assert model.history_[-1]["objective"] == pytest.approx(by_newton, rel=1e-4)


def test_the_plain_elm_needs_no_array_of_rows_by_classes():
    X, y = clouds(5000, 15_000, noise=0.01)
    model = ELMClassifier(20, **SETTINGS).fit(X[:10], y[:10])
    tracemalloc.start()
    model.fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * len(y) * 5000 / 20
    H, some = model.hidden_layer_.transform(X), [0, 17, 4999]
    signs = np.where(y[:, None] == some, 1.0, -1.0)
    best = np.linalg.solve(H.T @ H + np.eye(20), H.T @ signs)
    assert_allclose(model.coef_[some], best.T, atol=1e-7)
    predicted = model.predict(X[:2000])
    assert (predicted == (H[:2000] @ model.coef_.T).argmax(axis=1)).all()
    assert model.score(X[:2000], y[:2000]) == pytest.approx(np.mean(predicted == y[:2000]))


def test_settings_are_chosen_on_a_selection_of_very_many_classes(monkeypatch):
    monkeypatch.setattr("dask_twelm._fit.targets._MOST_TRIAL_CLASSES", 20)
    X, y = clouds(60, 600, noise=0.2)
    model = ELMClassifier(100, random_state=0).fit(X, y)
    assert model.coef_.shape == (60, 100)
    assert model.score(X, y) > 0.95


def test_the_ridge_of_least_squares_suits_many_twin_planes():
    rng, y = np.random.default_rng(0), np.arange(6000) % 80
    X = rng.normal(size=(80, 24))[y] + 1.2 * rng.normal(size=(len(y), 24))
    train, test = (X[:3000], y[:3000]), (X[3000:], y[3000:])
    settings = SETTINGS | {"hidden": "rbf", "C1": "auto"}
    chosen = LRTELMClassifier(400, **settings).fit(*train)
    others = [clone(chosen).set_params(C1=factor * chosen.C1_) for factor in (0.1, 10)]
    assert chosen.score(*test) > max(other.fit(*train).score(*test) for other in others) - 0.005


def test_many_classes_get_the_ridge_that_the_whole_layer_needs():
    rng = np.random.default_rng(0)
    y = rng.integers(64, size=5000)
    X = rng.normal(size=(64, 20))[y] + 0.7 * rng.normal(size=(len(y), 20))
    chosen = LRTELMClassifier(hidden="gaussian", random_state=0).fit(X[:3000], y[:3000])
    stronger = clone(chosen).set_params(C1=10 * chosen.C1_).fit(X[:3000], y[:3000])
    assert chosen.score(X[3000:], y[3000:]) > stronger.score(X[3000:], y[3000:]) - 0.003


def test_thousands_of_classes_that_mostly_have_one_row_are_refused():
    y = np.r_[np.arange(3000), np.arange(5000) % 100]
    with pytest.raises(ValueError, match="3,000 classes, most of them with one row"):
        ELMClassifier(**SETTINGS).fit(np.zeros((len(y), 2)), y)
