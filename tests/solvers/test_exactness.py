import dask.array as da
import numpy as np
import pytest
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.frozen import FrozenEstimator

from dask_twelm import LRTELMClassifier
from tests.oracles import blobs, twin_objective, worst_gap

SOLVERS = ["newton", "fixed-point"]


def exact(n_hidden=30, **settings):
    fixed = {"hidden": "uniform", "scaling": "minmax", "C1": 0.1, "tol": 1e-9, "random_state": 0}
    return LRTELMClassifier(n_hidden, **{"dtype": "float64"} | fixed | settings)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize(("n_rows", "n_hidden"), [(200, 30), (70, 80), (40, 120)])
@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize(("C1", "C2"), [(1, 1), (0.01, 4), (2, 0.1)])
def test_planes_minimise_the_primal(solver, n_rows, n_hidden, n_classes, C1, C2):
    X, y = blobs(n_rows, n_classes)
    model = exact(n_hidden, solver=solver, C1=C1, C2=C2).fit(X, y)
    assert model.coef_.shape == (n_classes, n_hidden)
    assert worst_gap(model, X, y) < 1e-8


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("n_rows", [150, 18])
def test_weighted_planes_minimise_the_weighted_primal(solver, n_rows):
    X, y = blobs(n_rows, 3)
    weight = np.random.default_rng(1).choice([0, 0.1, 1, 7], n_rows)
    model = exact(solver=solver, class_weight={0: 3, 2: 0.5}).fit(X, y, weight)
    assert worst_gap(model, X, y, weight * np.array([3, 1, 0.5])[y]) < 1e-8


@pytest.mark.parametrize("solver", SOLVERS)
def test_workers_reach_the_same_optimum(client, solver):
    X, y = blobs(4000, 3)
    lazy = exact(solver=solver, C1=5, tol=1e-8).fit(da.from_array(X, chunks=(700, 5)), y)
    np.testing.assert_allclose(lazy.coef_, exact(C1=5).fit(X, y).coef_, atol=1e-3)


@pytest.mark.parametrize("n_iter", [1, 2, 7, 30])
@pytest.mark.parametrize("n_rows", [90, 16])
def test_plain_iterates_equal_those_of_a_dense_Q(n_iter, n_rows):
    X, y = blobs(n_rows, spread=2)
    C1, C2 = 0.01, 3.0
    model = exact(solver="fixed-point", accelerate=False, C1=C1, C2=C2, tol=0, max_iter=n_iter)
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        model.fit(da.from_array(X, chunks=(13, 5)), y)
    H = model.hidden_layer_.transform(X)
    for k in range(2):
        own, other = H[y == k], H[y != k]
        A = own.T @ own + C1 * np.eye(H.shape[1])
        Q = np.eye(len(other)) / C2 + other @ np.linalg.solve(A, other.T)
        alpha = np.linalg.solve(Q, np.ones(len(other)))
        for _ in range(n_iter - 1):
            alpha = np.linalg.solve(Q, 1 + np.maximum(Q @ alpha - 1 - 1.9 / C2 * alpha, 0))
        np.testing.assert_allclose(model.coef_[k], -np.linalg.solve(A, other.T @ alpha), atol=1e-7)


def test_acceleration_saves_iterations():
    X, y = blobs(300, spread=1.5)
    plain, fast = (exact(solver="fixed-point", accelerate=a).fit(X, y) for a in (False, True))
    assert fast.n_iter_ < plain.n_iter_ / 2


@pytest.mark.parametrize("seed", range(12))
def test_reported_gap_bounds_the_true_one_even_near_a_hard_margin(seed):
    rng = np.random.default_rng(seed)
    X, y = blobs(rng.integers(30, 150), rng.integers(2, 5), seed=seed, spread=2)
    C1, C2, tol = 10 ** rng.uniform([-6, -1, -5], [0, 3, -1])
    model = exact(int(rng.integers(5, 90)), C1=C1, C2=C2, tol=tol).fit(X, y)
    assert worst_gap(model, X, y) <= model.history_[-1]["gap"] + 1e-9 <= tol + 1e-9


def test_newton_warns_when_it_stops_short():
    with pytest.warns(ConvergenceWarning, match="after 1 iterations"):
        exact(max_iter=1).fit(*blobs(200))


def gap_against_float64(model, X, y):
    layer = FrozenEstimator(model.hidden_layer_)
    best = clone(model).set_params(hidden=layer, solver="newton", dtype="float64", tol=1e-8)
    H, gaps = best.fit(X, y).hidden_layer_.transform(X), []
    for label, ours, theirs in zip(model.classes_, model.coef_, best.coef_, strict=True):
        found, least = (
            twin_objective(b, H, y == label, model.C1, model.C2) for b in (ours, theirs)
        )
        gaps.append(found / least - 1)
    return max(gaps)


@pytest.mark.parametrize(
    ("solver", "C1"), [("newton", 1), ("newton", 1e-4), ("newton", 1e-7), ("fixed-point", 1)]
)
def test_float32_meets_tol_on_nearly_dependent_units(solver, C1):
    X, y = blobs(20_000, n_features=2)
    model = exact(100, solver=solver, dtype="float32", C1=C1, tol=1e-4).fit(X, y)
    assert model.hidden_layer_.transform(X[:1]).dtype == np.float32
    assert gap_against_float64(model, X, y) <= 1e-4


@pytest.mark.slow
@pytest.mark.parametrize("name", ["skin", "kddcup99_10pct"])
def test_default_precision_meets_tol_on_real_data(real_data, name):
    X, y = real_data(name)
    X, y = X[::4], y[::4] == y[0]
    model = exact(420, dtype="auto", C1=1e-4, tol=1e-4).fit(X, y)
    assert gap_against_float64(model, X, y) <= 1e-4


def test_a_ridge_below_rounding_is_refused():
    X, y = blobs(300)
    with pytest.raises(ValueError, match="Raise C1"):
        exact(hidden="identity", scaling=None, C1=1e-12).fit(np.hstack([X, X]) * 1e6, y)


@pytest.mark.parametrize("C2", [0.1, 1.0, 10.0])
def test_a_start_with_one_shared_factor_reaches_the_same_optimum(monkeypatch, C2):
    X, y = blobs(300, 4)
    cold = exact(C2=C2).fit(X, y)
    monkeypatch.setattr("dask_twelm._solvers.quasi_newton._WORTH_A_START", 0)
    warm = exact(C2=C2).fit(X, y)
    assert worst_gap(warm, X, y) < 1e-8
    at_zero, *_, least = (entry["objective"] for entry in cold.history_)
    assert warm.history_[0]["objective"] - least < 0.05 * (at_zero - least)


def test_a_working_set_saves_passes_where_a_class_has_no_rows_of_its_own(monkeypatch):
    X, y = blobs(30_000, spread=0.3)
    far = np.random.default_rng(0).random(len(y)) < 0.02
    X, y = da.from_array(np.c_[X, far], chunks=-1), np.where(far, 0, y)
    settings = {"hidden": "gaussian", "scaling": "standard", "tol": 1e-7}
    screened = exact(100, **settings).fit(X, y)
    monkeypatch.setattr("dask_twelm._solvers.newton.Screening.if_worthwhile", lambda *_: None)
    plain = exact(100, **settings).fit(X, y)
    assert screened.n_iter_ < plain.n_iter_
    objectives = [model.history_[-1]["objective"] for model in (screened, plain)]
    assert objectives[0] == pytest.approx(objectives[1], rel=2e-7)
