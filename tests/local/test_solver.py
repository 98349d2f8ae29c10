import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from scipy.spatial.distance import cdist
from scipy.special import huber

from dask_twelm._local.cell_solver import NUGGET, solve_cell, term_table
from dask_twelm._solvers.losses import EpsilonTwin, HuberTwinHinge, TwinHinge

rng = np.random.default_rng(0)
POINTS = rng.normal(size=(40, 3)).astype(np.float32)
POINT_OF_ROW = np.r_[np.arange(40), rng.integers(40, size=15)]
WEIGHT, OFFSET = rng.uniform(0.5, 2, 55), rng.normal(size=(55, 2)) - 0.5
CLASSES, VALUES = rng.integers(2, size=55), rng.normal(size=(55, 1))


def twin(scores, plane, square=lambda u: u**2 / 2):
    return np.where(plane == CLASSES, square(scores), 3 * square((1 + scores).clip(0)))


def tube(scores, plane):
    residual = VALUES[:, 0] - scores
    return residual**2 / 2 + 3 * ((residual if plane else -residual) - 0.2).clip(0) ** 2 / 2


@pytest.mark.parametrize("n_units", [40, 12])
@pytest.mark.parametrize(
    ("loss", "y", "written_out"),
    [
        (TwinHinge(3.0), CLASSES, twin),
        (HuberTwinHinge(3.0, 0.4), CLASSES, lambda s, k: twin(s, k, lambda u: huber(0.4, u))),
        (EpsilonTwin(3.0, 0.2), VALUES, tube),
    ],
)
def test_a_cell_reaches_the_optimum_that_scipy_finds(loss, y, written_out, n_units):
    table = term_table(loss.terms(y, np.arange(2)), WEIGHT, OFFSET)
    coef = solve_cell(POINTS, n_units, table, POINT_OF_ROW, 0.3, tol=1e-7)
    units = np.exp(-cdist(POINTS, POINTS[:n_units])) + NUGGET * np.eye(40)[:, :n_units] * (
        n_units == 40
    )
    whitened = units @ np.linalg.inv(np.linalg.cholesky(units[:n_units]).T)
    for plane in range(2):

        def objective(b, plane=plane):
            scores = OFFSET[:, plane] + (whitened @ b)[POINT_OF_ROW]
            return WEIGHT @ written_out(scores, plane) + 0.15 * b @ b

        best = minimize(objective, np.zeros(n_units)).x
        assert_allclose(units @ coef[plane], whitened @ best, atol=5e-3)


@pytest.mark.parametrize("n_units", [300, 100])
def test_heavy_rows_on_all_but_equal_points_are_fitted(n_units):
    points = np.tile(np.float32([[0], [1]]), (150, 1)) + 1e-6 * rng.random((300, 1), np.float32)
    y = np.arange(300) % 2
    table = term_table(TwinHinge(1.0).terms(y, np.arange(2)), np.full(300, 1e9), np.ones((300, 2)))
    coef = solve_cell(points, n_units, table, np.arange(300), 1e-3)
    scores = 1 + np.exp(-cdist(points, points[:n_units])) @ coef.T
    assert_allclose(scores[np.arange(300), y], 0, atol=0.01)
    assert scores[np.arange(300), 1 - y].max() < -0.99
