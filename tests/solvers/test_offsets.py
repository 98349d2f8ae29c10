import numpy as np
import pytest
from scipy.optimize import minimize

from dask_twelm._core.block import Block
from dask_twelm._solvers.losses import SingleHinge, TwinHinge
from dask_twelm._solvers.newton import newton
from dask_twelm._solvers.objective import Monitor, Penalty
from dask_twelm._solvers.solve import Labeled, Problem, solve
from tests.oracles import blobs
from tests.solvers.problems import some_layer


@pytest.mark.parametrize("loss", [TwinHinge(2.0), SingleHinge(2.0)])
@pytest.mark.parametrize(("n_rows", "n_classes"), [(120, 2), (120, 4), (6, 3)])
def test_offsets_are_added_to_the_margins(loss, n_rows, n_classes):
    X, y = blobs(n_rows, n_classes)
    layer, labels = some_layer(X, 10), loss.labels(n_classes)
    offset = np.random.default_rng(1).normal(size=(n_rows, len(labels)))
    rows = Block(X, np.arange(n_rows), y, np.ones(n_rows), offset=offset)
    problem = Problem(Labeled.of(rows, n_classes), layer, Penalty(0.5), loss)
    found, H = solve(problem, newton, Monitor(1e-10, 50)).coef, layer.transform(X)

    def objective(beta, label, shift):
        score = shift + H @ beta
        own = score if isinstance(loss, TwinHinge) else 2**0.5 * np.maximum(1 - score, 0)
        losses = np.where(y == label, own**2, 2 * np.maximum(1 + score, 0) ** 2)
        return 0.5 * losses.sum() + 0.25 * beta @ beta

    for beta, *plane in zip(found, labels, offset.T, strict=True):
        best = minimize(objective, np.zeros(10), tuple(plane), jac="3-point")
        np.testing.assert_allclose(beta, best.x, atol=1e-4)
