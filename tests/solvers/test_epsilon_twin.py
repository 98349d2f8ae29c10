from dataclasses import replace

import numpy as np
import pytest
from sklearn.linear_model import Ridge

from dask_twelm._solvers.fixed_point import fixed_point
from dask_twelm._solvers.losses import EpsilonTwin
from dask_twelm._solvers.newton import newton
from dask_twelm._solvers.objective import Monitor
from dask_twelm._solvers.packed import GramSum
from dask_twelm._solvers.refits import held_out_margins
from dask_twelm._solvers.solve import Labeled, Start, solve
from tests.oracles import regression_rows
from tests.solvers.problems import problem_of, solved, true_gaps


@pytest.mark.parametrize("graph", [False, True])
@pytest.mark.parametrize(("n_rows", "n_hidden"), [(150, 12), (14, 30)])
@pytest.mark.parametrize("epsilon", [0.0, np.array([0.1, 0.5, 0.02])])
def test_planes_minimise_the_weighted_primal(graph, n_rows, n_hidden, epsilon):
    X, y = regression_rows(n_rows, np.size(epsilon))
    weight = np.random.default_rng(1).choice([0.1, 1, 7], n_rows)
    problem = problem_of(X, y, EpsilonTwin(3.0, epsilon), 0.1, n_hidden, weight, graph=graph)
    solution = solved(problem)
    assert solution.coef.shape == (2 * y.shape[1], n_hidden + 1)
    assert np.abs(true_gaps(problem, solution)).max() < 1e-9
    again = Monitor(1e-10, 9)
    solve(problem, newton, again, start=Start(solution.coef))
    assert len(again.history) == 1


@pytest.mark.parametrize("n_rows", [100, 8])
@pytest.mark.parametrize("C1", [0.1, 1e9])
def test_without_hinges_both_planes_are_ridge_regression(n_rows, C1):
    X, y = regression_rows(n_rows, 2)
    problem = problem_of(X, y, EpsilonTwin(0.0, 0.1), C1)
    ridge = Ridge(C1).fit(problem.layer.transform(X), y)
    expected = np.c_[ridge.coef_, ridge.intercept_].repeat(2, axis=0)
    np.testing.assert_allclose(solved(problem).coef, expected, rtol=1e-6)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("shift", "scale"), [(1e6, 1), (0, 1e-6)])
def test_the_planes_follow_a_shift_or_scale_of_y(dtype, shift, scale):
    X, y = regression_rows(300)
    plain = solved(problem_of(X, y, EpsilonTwin(2.0, 0.1))).coef
    problem = problem_of(X, shift + scale * y, EpsilonTwin(2.0, 0.1 * scale), dtype=dtype)
    found = solved(problem, 1e-7).coef
    found[:, -1] -= shift
    np.testing.assert_allclose(found / scale, plain, atol=0.02)


@pytest.mark.parametrize("value", [0.0, 5.0])
def test_a_constant_target_is_fitted_exactly(value):
    X, y = regression_rows(100)
    solution = solved(problem_of(X, 0 * y + value, EpsilonTwin(1.0, 0.0)), 1e-4)
    np.testing.assert_allclose(solution.coef, [[0] * 12 + [value]] * 2, atol=1e-8)
    assert max(plane.gap for plane in solution.planes) <= 1e-4


@pytest.mark.parametrize("n_outputs", [1, 3])
def test_the_gram_of_all_rows_is_made_once(monkeypatch, n_outputs):
    X, y = regression_rows(500, n_outputs)
    problem, counts, add = problem_of(X, y, EpsilonTwin(0.0, 0.1)), [], GramSum.add

    def counting(self, tile, rows, *rest):
        counts.append(len(rows))
        add(self, tile, rows, *rest)

    monkeypatch.setattr(GramSum, "add", counting)
    planes = solved(problem).planes
    assert sum(counts) == 500
    assert all(plane.own_gram is planes[0].own_gram for plane in planes)


@pytest.mark.parametrize(("n_rows", "n_hidden"), [(60, 12), (12, 30)])
def test_held_out_margins_are_those_of_refits(n_rows, n_hidden):
    X, y = regression_rows(n_rows)
    problem = problem_of(X, y, EpsilonTwin(1.0, 0.1), 0.3, n_hidden)
    rows, H = problem.data.sample, np.c_[problem.layer.transform(X), np.ones(n_rows)]
    refits = [
        solved(replace(problem, data=Labeled.of(rows.take(rows.index != i)))).coef @ H[i]
        for i in range(12)
    ]
    solution = solved(problem)
    errors = np.abs(held_out_margins(solution, rows)[:12] - refits)
    # Exact unless another row changes side.
    assert errors.min() < 1e-6
    assert errors.mean() < 0.15 * np.abs(H[:12] @ solution.coef.T - refits).mean()


def test_the_fixed_point_refuses_it():
    problem = problem_of(*regression_rows(50), EpsilonTwin(1.0, 0.1))
    with pytest.raises(ValueError, match="newton"):
        solve(problem, lambda *given: fixed_point(*given, True), Monitor(1e-4, 9))
