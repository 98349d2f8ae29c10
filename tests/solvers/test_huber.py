import numpy as np
import pytest

from dask_twelm._solvers.losses import EpsilonTwin, HuberEpsilonTwin, HuberTwinHinge
from dask_twelm._solvers.newton import duality_gaps, newton
from dask_twelm._solvers.objective import Monitor
from dask_twelm._solvers.solve import solve
from tests.oracles import blobs, regression_rows
from tests.solvers.problems import problem_of, solved, true_gaps


def huber_problem(kind, n_rows, threshold, seed=0, C2=2.0, **settings):
    weight = np.random.default_rng(seed).choice([0.1, 1, 7], n_rows)
    if kind == "classes":
        (X, y), loss = blobs(n_rows, 2 + seed % 2, seed=seed), HuberTwinHinge(C2, threshold)
    else:
        X, y = regression_rows(n_rows, 2, seed)
        loss = HuberEpsilonTwin(C2, 0.1, threshold * np.array([1, 2]))
    return problem_of(X, y, loss, weight=weight, **settings)


@pytest.mark.parametrize("kind", ["classes", "regression"])
@pytest.mark.parametrize("graph", [False, True])
@pytest.mark.parametrize(("n_rows", "n_hidden"), [(150, 12), (14, 30)])
def test_planes_minimise_the_primal(kind, graph, n_rows, n_hidden):
    problem = huber_problem(kind, n_rows, 0.3, n_hidden=n_hidden, graph=graph)
    solution = solved(problem)
    assert max(plane.gap for plane in solution.planes) <= 1e-10
    assert np.abs(true_gaps(problem, solution)).max() < 1e-9


@pytest.mark.parametrize("kind", ["classes", "regression"])
@pytest.mark.parametrize("seed", range(6))
def test_the_gap_bounds_the_true_one_when_most_rows_are_linear(monkeypatch, kind, seed):
    C1, C2, threshold = 10 ** np.random.default_rng(seed).uniform([-4, -1, -2.5], [0, 1, -1.5])
    problem, seen = huber_problem(kind, 200, threshold, seed, C2, C1=C1), []

    def at_every_iterate(hidden, planes, gradients):
        gaps = duality_gaps(hidden, planes, gradients)
        seen.extend((p.label, p.objective - gap) for p, gap in zip(planes, gaps, strict=True))
        return gaps

    monkeypatch.setattr("dask_twelm._solvers.newton.duality_gaps", at_every_iterate)
    # A decrement of 0 asks for the bound far from the optimum too.
    monkeypatch.setattr("dask_twelm._solvers.newton._Descent.gain", 0.0)
    solution = solved(problem, 1e-4)
    gaps, reported = true_gaps(problem, solution), [plane.gap for plane in solution.planes]
    assert (gaps <= np.add(reported, 1e-12)).all()
    assert max(reported) <= 1e-4
    optima = [plane.objective for plane in solution.planes] / (1 + gaps)
    assert len(seen) > 3 * len(optima)
    assert all(bound <= optima[label] * (1 + 1e-12) for label, bound in seen)
    H = problem.layer.transform(problem.data.sample.X)
    margins = np.c_[H, np.ones(200)][:, : solution.coef.shape[1]] @ solution.coef[0]
    y = problem.data.sample.y
    residuals = margins[y == 0] if kind == "classes" else y[:, 0] - margins
    assert (np.abs(residuals) > threshold).mean() > 0.5


def test_a_fit_that_stops_short_claims_no_more_than_is_known():
    problem = huber_problem("regression", 200, 0.01)
    solution = solved(problem, max_iter=2)
    assert all(plane.gap >= 1 for plane in solution.planes)


def test_an_intercept_that_no_row_curves_is_found():
    X, y = regression_rows(40)
    problem = problem_of(X, y + 1e3, HuberEpsilonTwin(0.0, 0.0, 1e-6), C1=1e3)
    solution = solved(problem, 1e-6)
    low, high = np.sort(y[:, 0])[19:21] + 1e3
    assert (np.abs(solution.coef[:, -1] - (low + high) / 2) <= (high - low) / 2 + 1e-5).all()
    assert max(plane.gap for plane in solution.planes) <= 1e-6


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("factor", [1e2, 1e6])
def test_wild_targets_hardly_move_the_planes(dtype, factor):
    X, y = regression_rows(2000)
    wild = np.where(np.arange(2000)[:, None] % 20, y, factor * y)

    def errors(loss, targets):
        problem, monitor = problem_of(X, targets, loss, 0.01, 40, dtype=dtype), Monitor(1e-4, 99)
        coef = solve(problem, newton, monitor).coef.mean(axis=0)
        assert monitor.history[-1]["gap"] <= 1e-4
        return np.square(problem.layer.transform(X) @ coef[:-1] + coef[-1] - y[:, 0]).mean()

    clean = errors(EpsilonTwin(1.0, 0.1), y)
    assert errors(HuberEpsilonTwin(1.0, 0.1, 0.4), wild) < 1.1 * clean
    assert errors(EpsilonTwin(1.0, 0.1), wild) > 100 * clean
