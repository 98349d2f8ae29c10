"""Regression and Huber's loss with all that a large fit does."""

from dataclasses import replace

import dask.array as da
import numpy as np
import pytest

from dask_twelm._passes.rows import Rows
from dask_twelm._passes.runner import Runner
from dask_twelm._solvers.losses import EpsilonTwin, HuberEpsilonTwin, HuberTwinHinge
from dask_twelm._solvers.newton import newton
from dask_twelm._solvers.objective import Monitor
from dask_twelm._solvers.solve import solve, start_from_sample
from tests.oracles import blobs, regression_rows
from tests.solvers.problems import problem_of, solved, true_gaps

LOSSES = [EpsilonTwin(2.0, 0.1), HuberEpsilonTwin(2.0, 0.1, 0.2), HuberTwinHinge(2.0, 0.5)]


def problem_for(loss, n_rows=4000, **settings):
    X, y = regression_rows(n_rows, 2) if loss.has_intercept else blobs(n_rows, 3)
    return problem_of(X, y, loss, **settings)


def lazily(problem, runner):
    rows = problem.data.sample
    X, y, weight = (da.from_array(a, (900, *a.shape[1:])) for a in (rows.X, rows.y, rows.weight))
    data = replace(problem.data, rows=Rows.open(runner, X, y=y, weight=weight), complete=False)
    return replace(problem, data=data)


def assert_certified(problem, solution, tol):
    reported = np.array([plane.gap for plane in solution.planes])
    assert (true_gaps(problem, solution) <= reported + 1e-9).all()
    assert reported.max() <= tol


@pytest.mark.parametrize("loss", LOSSES)
def test_workers_reach_the_optimum_from_a_sample(client, loss):
    with Runner() as runner:
        problem = lazily(problem_for(loss), runner)
        start = start_from_sample(problem)
        assert runner.client is client
        assert start.coef.any()
        assert_certified(problem, solved(problem, 1e-7, start=start), 1e-7)


def test_a_sketch_serves_regression(monkeypatch):
    problem = lazily(problem_for(LOSSES[0]), Runner(local=True))
    start = start_from_sample(problem)
    monkeypatch.setattr("dask_twelm._solvers.newton.sketch_share", lambda *_: 0.3)
    solution = solved(problem, 1e-4, start=start)
    assert solution.planes[0].gram_share == 0.3
    assert_certified(problem, solution, 1e-4)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize(("tol", "dtype"), [(1e-4, "float32"), (1e-15, "float64")])
def test_float32_serves_until_rounding_stops_it(loss, tol, dtype):
    problem = problem_for(loss, 1000, dtype="float32")
    solution = solved(problem, tol)
    assert solution.layer.dtype == dtype
    assert_certified(problem, solution, max(tol, 1e-11))


@pytest.mark.parametrize("loss", LOSSES)
def test_a_fit_goes_on_from_the_state_of_its_planes(loss):
    problem, whole, rest = problem_for(loss, 500), Monitor(1e-9, 99), Monitor(1e-9, 99)
    solve(problem, newton, whole)
    states = [plane.state() for plane in solved(problem, max_iter=3).planes]

    def resume(planes):
        for plane, state in zip(planes, states, strict=True):
            plane.restore(state)

    assert_certified(problem, solve(problem, newton, rest, resume=resume), 1e-9)
    assert len(rest.history) == len(whole.history) - 2
