"""Where the optimum is all but zero, a converged fit has found it, and not zeros."""

import numpy as np
import pytest

from dask_twelm import LELMClassifier, LRTELMClassifier, TELMClassifier
from tests.oracles import blobs

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")

MODELS = [
    (LRTELMClassifier, {"solver": "newton"}),
    (LRTELMClassifier, {"solver": "newton", "dtype": "float32"}),
    (LRTELMClassifier, {"solver": "fixed-point"}),
    (LELMClassifier, {}),
    (TELMClassifier, {"solver": "sor"}),
    (TELMClassifier, {"solver": "interior-point"}),
]


@pytest.mark.parametrize(("estimator", "settings"), MODELS)
@pytest.mark.parametrize(("C1", "C2", "weight"), [(1, 1e-9, 1), (1e12, 1, 1), (1, 1, 1e-18)])
def test_tiny_planes_are_found(estimator, settings, C1, C2, weight):
    X, y = blobs(200, 3)
    model = estimator(15, hidden="uniform", scaling="minmax", C1=C1, C2=C2, random_state=0)
    model.set_params(**settings).fit(X, y, np.full(len(y), weight))
    H = model.hidden_layer_.transform(X).astype(float)
    # So near zero every hinge is active with a slack of 1, which leaves a linear system.
    for label, found in enumerate(model.coef_):
        own, single = y == label, estimator is LELMClassifier
        A = C1 * np.eye(15) + (0 if single else weight * H[own].T @ H[own])
        best = np.linalg.solve(A, C2 * weight * (single * own - 1.0 * ~own) @ H)
        assert (found - best) @ A @ (found - best) < 2e-3 * best @ A @ best


@pytest.mark.parametrize("solver", ["newton", "fixed-point"])
def test_an_optimum_of_zero_counts_as_found(solver):
    X = np.random.default_rng(0).normal(size=(50, 3))
    model = LRTELMClassifier(hidden="identity", scaling=None, C1=1.0, solver=solver)
    model.fit(np.vstack([X, -X]), np.tile(np.arange(50) % 2, 2))
    assert np.abs(model.coef_).max() < 1e-12


def test_a_step_that_overshoots_close_kinks_is_shortened():
    rng = np.random.RandomState(0)
    X = rng.uniform(size=(40, 3))
    X[X < 0.6] = 0
    model = LRTELMClassifier(40, hidden="gaussian", scaling="minmax", C1=7.22e-6, random_state=58)
    model.fit(X, (4 * rng.uniform(size=40)).astype(int))
    assert model.history_[-1]["gap"] <= model.tol
