import dask.array as da
import numpy as np
import pytest
from sklearn.exceptions import ConvergenceWarning

from dask_twelm import TELMClassifier
from dask_twelm._fit import plan as methods
from tests.estimators.oracles import hinge_gap
from tests.oracles import blobs

SOLVERS = ["sor", "interior-point"]


def exact(n_hidden=20, **settings):
    fixed = {"hidden": "uniform", "scaling": "minmax", "tol": 1e-7, "random_state": 0}
    return TELMClassifier(n_hidden, **fixed | settings)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize(("n_rows", "n_classes"), [(80, 2), (60, 3), (12, 2)])
@pytest.mark.parametrize(("C1", "C2"), [(1e-4, 1), (1e-4, 0.02), (0.5, 30)])
def test_planes_minimise_the_weighted_hinge(solver, n_rows, n_classes, C1, C2):
    X, y = blobs(n_rows, n_classes, spread=0.7)
    weight = np.random.default_rng(0).choice([0.2, 1, 3], n_rows)
    model = exact(C1=C1, C2=C2, solver=solver).fit(X, y, weight)
    assert hinge_gap(model, X, y, weight) < 1e-6


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("tol", [1e-1, 1e-3])
def test_reported_gap_bounds_the_true_one(solver, tol):
    X, y = blobs(80, spread=0.7)
    model = exact(solver=solver, tol=tol).fit(X, y)
    assert hinge_gap(model, X, y, np.ones(80)) <= model.history_[-1]["gap"] <= tol


def test_workers_reach_the_optimum_of_sor_even_where_a_block_has_one_class(client):
    X, y = blobs(3000, 3, spread=0.7)
    X, y = X[np.argsort(y)], np.sort(y)
    weight = 1.0 * (np.arange(3000) >= 300)
    lazy = exact(tol=1e-5).fit(da.from_array(X, chunks=(1000, 5)), y, weight)
    expected = exact(solver="sor").fit(X, y, weight).decision_function(X)
    np.testing.assert_allclose(lazy.decision_function(X), expected, atol=2e-2)
    assert lazy.n_iter_ < 40


def test_auto_finishes_what_sor_does_not(monkeypatch):
    monkeypatch.setattr(methods, "_SOR_TRIAL", 1)
    X, y = blobs(80, spread=0.7)
    model = exact().fit(X, y)
    assert model.history_[0]["gap"] > 1e-3
    assert hinge_gap(model, X, y, np.ones(80)) < 1e-6


@pytest.mark.parametrize("solver", SOLVERS)
def test_stopping_short_warns(solver):
    with pytest.warns(ConvergenceWarning, match="Raise max_iter"):
        exact(solver=solver, max_iter=1).fit(*blobs(80, spread=0.7))


def test_a_tol_below_rounding_ends_with_the_best_planes_so_far():
    X, y = blobs(80, spread=0.7)
    with pytest.warns(ConvergenceWarning, match="Rounding"):
        model = exact(solver="interior-point", tol=0).fit(X, y)
    assert hinge_gap(model, X, y, np.ones(80)) < 1e-6


def test_sor_refuses_to_gather_lazy_rows():
    X, y = blobs(80)
    with pytest.raises(ValueError, match="needs X in memory"):
        exact(solver="sor").fit(da.from_array(X), y)


def test_only_the_nearest_plane_separates_crossing_lines():
    t = np.random.default_rng(0).uniform(0.1, 1, 200) * np.tile([1, 1, -1, -1], 50)
    y = np.arange(200) % 2
    X = np.c_[t, np.where(y, t, -t), np.ones(200)]
    X, y = X[t > -0.3], y[t > -0.3]
    model = TELMClassifier(hidden="identity", scaling=None, C2=0.001, decision="nearest").fit(X, y)
    distances = abs(X @ model.coef_.T) / np.linalg.norm(model.coef_, axis=1)
    np.testing.assert_allclose(model.decision_function(X), distances[:, 0] - distances[:, 1])
    assert model.score(X, y) == 1 > model.set_params(decision="normalized").score(X, y)
