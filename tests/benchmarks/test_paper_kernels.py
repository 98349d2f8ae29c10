import numpy as np
import pytest
from scipy.optimize import nnls
from scipy.spatial.distance import cdist

from benchmarks.kernels import LSVM, LTSVM, RIDGE
from tests.oracles import blobs, twin_plane

C, SIGMA = 3.0, 2.5
X, y = blobs(40, spread=0.7)
NEW, _ = blobs(200, spread=0.7)


def kernel(A, B):
    return np.exp(-cdist(A, B, "sqeuclidean") / (2 * SIGMA**2))


def with_ones(K):
    return np.c_[K, np.ones(len(K))]


def test_lsvm_solves_the_dual_of_mangasarian_and_musicant():
    t = 2.0 * y - 1
    factor = np.linalg.cholesky(np.eye(len(X)) / C + np.outer(t, t) * (kernel(X, X) + 1))
    alpha, _ = nnls(factor.T, np.linalg.solve(factor, np.ones(len(X))))
    found = LSVM(C, SIGMA, tol=1e-12).fit(X, y).decision_function(NEW)
    np.testing.assert_allclose(found, (kernel(NEW, X) + 1) @ (t * alpha), atol=1e-5)


@pytest.mark.parametrize("n_centers", [None, 15])
def test_ltsvm_picks_the_nearest_of_the_optimal_surfaces(n_centers):
    model = LTSVM(C, SIGMA, n_centers, tol=1e-12, random_state=0).fit(X, y)
    centers = model.centers_
    assert len(centers) == (n_centers or len(X))
    planes = np.array([twin_plane(with_ones(kernel(X, centers)), y == k, RIDGE, C) for k in (0, 1)])
    np.testing.assert_allclose(np.c_[model.coef_, model.intercept_], planes, atol=1e-4)
    norms = [np.sqrt(w @ kernel(centers, centers) @ w) for w in planes[:, :-1]]
    distances = abs(with_ones(kernel(NEW, centers)) @ planes.T) / norms
    np.testing.assert_array_equal(model.predict(NEW), distances.argmin(axis=1))
