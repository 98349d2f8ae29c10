import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist

from dask_twelm import ELMClassifier
from dask_twelm._layers.laplace import laplace, whitener
from tests.oracles import blobs


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-4), (np.float64, 1e-11)])
def test_laplace_units_are_accurate_for_near_rows_far_from_the_origin(dtype, tolerance):
    rng = np.random.default_rng(0)
    centers = (5 + rng.normal(size=(37, 9))).astype(dtype)
    points = np.vstack([centers, centers + 1e-3, 3 * rng.normal(size=(20, 9))]).astype(dtype)
    units = laplace(points, centers)
    assert units.dtype == dtype
    np.testing.assert_allclose(units, np.exp(-cdist(points, centers)), atol=tolerance, rtol=0)
    assert (np.diag(units) == 1).all()


def test_whitened_units_reproduce_the_kernel_even_with_equal_centres():
    centers = np.random.default_rng(0).normal(size=(30, 3))[[*range(30), 0]]
    kernel = np.exp(-cdist(centers, centers))
    units = kernel @ whitener(centers)
    np.testing.assert_allclose(units @ units.T, kernel, atol=1e-3)


def test_the_layer_on_all_rows_is_a_root_of_their_kernel():
    X, y = blobs(300, 3)
    model = ELMClassifier(hidden="laplace", scaling=None, C1=1, min_support=1).fit(X, y)
    H = model.hidden_layer_.transform(X)
    apart = cdist(X, X)
    np.testing.assert_allclose(H @ H.T, np.exp(-apart / (2 * np.mean(apart**2) ** 0.5)), atol=2e-3)


def test_wide_sparse_rows_give_the_units_of_dense_ones():
    X = sparse.random_array((60, 1_200), density=0.02, rng=np.random.default_rng(0)).tocsr()
    model = ELMClassifier(30, hidden="laplace", scaling="standard", C1=1, random_state=0)
    layer = model.fit(X, np.arange(60) % 2).hidden_layer_
    np.testing.assert_allclose(layer.transform(X), layer.transform(X.toarray()), atol=1e-6)
