import dask.array as da
import numpy as np
import pytest
from sklearn.svm import LinearSVC

from dask_twelm import LELMClassifier
from tests.estimators.oracles import signs, squared_hinge_plane
from tests.oracles import blobs

SOLVERS = ["newton", "fixed-point"]
FIXED = {"hidden": "uniform", "scaling": "minmax", "tol": 1e-11, "random_state": 0}


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("n_rows", [90, 15])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_planes_minimise_the_weighted_squared_hinge(solver, n_rows, n_classes):
    X, y = blobs(n_rows, n_classes)
    weight = np.random.default_rng(0).choice([0.2, 1, 3], n_rows)
    model = LELMClassifier(30, C1=0.1, C2=2, solver=solver, **FIXED).fit(X, y, weight)
    H = model.hidden_layer_.transform(X)
    expected = [squared_hinge_plane(H, t, 0.1, 2, weight) for t in signs(model, y).T]
    assert len(expected) == (1 if n_classes == 2 else n_classes)
    np.testing.assert_allclose(model.coef_, expected, atol=1e-4)


def test_the_plain_iteration_reaches_the_plane_of_a_hinge_with_two_sides():
    X, y = blobs(90, 2)
    model = LELMClassifier(30, C1=1.0, accelerate=False, **FIXED).fit(X, y)
    H, (t,) = model.hidden_layer_.transform(X), signs(model, y).T
    np.testing.assert_allclose(
        model.coef_[0], squared_hinge_plane(H, t, 1, 1, np.ones(90)), atol=1e-4
    )


@pytest.mark.parametrize("n_classes", [2, 3])
def test_workers_agree_with_liblinear(client, n_classes):
    X, y = blobs(4000, n_classes)
    model = LELMClassifier(30, C1=2, **FIXED).fit(da.from_array(X, chunks=(700, 5)), y)
    H = model.hidden_layer_.transform(X)
    peer = LinearSVC(C=0.25, fit_intercept=False, dual=False, tol=1e-10).fit(H, y)
    np.testing.assert_allclose(model.decision_function(X), peer.decision_function(H), atol=1e-3)


def test_probabilities_of_a_shared_plane_match_the_share_of_right_answers():
    X, y = blobs(4000, spread=0.5)
    model = LELMClassifier(30, random_state=0).fit(X[:2000], y[:2000])
    confidence = model.predict_proba(X[2000:]).max(axis=1).mean()
    assert confidence == pytest.approx(model.score(X[2000:], y[2000:]), abs=0.03)


def test_a_warm_start_at_the_optimum_stays_there():
    X, y = blobs(200)
    model = LELMClassifier(30, C1=0.1, warm_start=True, **FIXED).fit(X, y)
    assert model.n_iter_ > 1
    assert model.fit(X, y).n_iter_ == 1
