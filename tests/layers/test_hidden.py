import dask.array as da
import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist
from scipy.special import expit
from sklearn.frozen import FrozenEstimator
from sklearn.kernel_approximation import RBFSampler
from sklearn.preprocessing import MinMaxScaler, StandardScaler

from dask_twelm import LRTELMClassifier
from dask_twelm._layers.activations import activate
from tests.oracles import blobs

X, y = blobs(300)
X = X * [1, 10, 0.1, 1000, 1] + [0, 5, 0, 0, 1e9]
ACTIVATIONS = {"sigmoid": expit, "tanh": np.tanh, "relu": lambda v: v.clip(0), "sine": np.sin}


def layer(n_hidden=20, X=X, **settings):
    settings = {"scaling": "standard", "C1": 1, "random_state": 0} | settings
    return LRTELMClassifier(n_hidden, **settings).fit(X, y).hidden_layer_


@pytest.mark.parametrize(("name", "exact"), [*ACTIVATIONS.items(), ("exp", np.exp)])
def test_float32_activations_are_accurate_to_a_few_ulp(name, exact):
    small = np.geomspace(1e-20, 1, 1000)
    values = np.r_[np.linspace(-39, 39, 200_001), small, -small].astype("f4")[None]
    expected = exact(values.astype(float))
    activate(values, name)
    np.testing.assert_allclose(values, expected, rtol=5e-7)


@pytest.mark.parametrize(("name", "exact"), [("sigmoid", expit), ("exp", np.exp)])
def test_float64_activations_are_accurate_to_a_few_ulp(name, exact):
    values = np.r_[np.linspace(-39, 39, 200_001), np.geomspace(1e-20, 1, 1000), np.nan][None]
    expected = exact(values)
    activate(values, name)
    np.testing.assert_allclose(values, expected, rtol=1e-15)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("name", "limits"), [("sigmoid", [0, 1]), ("tanh", [-1, 1])])
def test_activations_saturate(name, limits, dtype):
    values = np.array([[-3e38, 3e38]], dtype)
    activate(values, name)
    np.testing.assert_allclose(values[0], limits, atol=1e-15)


@pytest.mark.parametrize(
    ("name", "scaler"), [("minmax", MinMaxScaler()), ("standard", StandardScaler())]
)
def test_scaling_equals_that_of_scikit_learn(name, scaler):
    found = layer(X=da.from_array(X, chunks=(41, 5)), hidden="identity", scaling=name)
    np.testing.assert_allclose(found.transform(X), scaler.fit_transform(X), atol=1e-5)


@pytest.mark.parametrize("activation", [*ACTIVATIONS, np.arctan])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_papers_layer(activation, dtype):
    found = layer(hidden="uniform", scaling="minmax", activation=activation, dtype=dtype)
    assert 0.9 < np.abs(found.units.weights).max() <= 1
    argument = (X - X.min(axis=0)) / np.ptp(X, axis=0) @ found.units.weights + found.units.biases
    H = found.transform(X)
    assert H.dtype == dtype
    np.testing.assert_allclose(H, ACTIVATIONS.get(activation, activation)(argument), atol=1e-6)


def test_gaussian_weights_follow_the_size_of_unscaled_data():
    small, large = (layer(X=s * X[:, :3], hidden="gaussian", scaling=None) for s in (1, 1e4))
    np.testing.assert_allclose(small.transform(X[:, :3]), large.transform(1e4 * X[:, :3]))


def test_bumps_sit_on_rows_and_end_when_the_rows_do():
    found = layer(1000, hidden="rbf", min_support=1)
    z, H = StandardScaler().fit_transform(X), found.transform(X)
    assert H.shape == (300, 300)
    expected = np.exp(-found.units.curvature * cdist(z, z[H.argmax(axis=0)], "sqeuclidean"))
    np.testing.assert_allclose(H, expected, atol=1e-5)


@pytest.mark.parametrize("hidden", ["gaussian", "rbf"])
def test_wide_sparse_rows_give_the_same_H(hidden):
    wide = sparse.random_array((300, 1200), density=0.02, format="csr", rng=0)
    dense = layer(X=wide.toarray(), hidden=hidden).transform(wide.toarray())
    np.testing.assert_allclose(layer(X=wide, hidden=hidden).transform(wide), dense, atol=1e-9)


def test_lazy_H_comes_in_chunks_that_a_worker_can_hold():
    found = layer(500, hidden="gaussian")
    H = found.transform(da.from_array(np.tile(X, (100, 1)), chunks=(-1, 5)))
    assert H.numblocks[0] > 1
    np.testing.assert_allclose(H[-300:].compute(), found.transform(X))


def test_no_task_makes_more_than_a_tile_of_H():
    sizes = []
    many, labels = blobs(30_000)
    model = LRTELMClassifier(300, hidden="uniform", scaling=None, C1=1)
    model.set_params(activation=lambda v: sizes.append(len(v)) or np.tanh(v))
    model.fit(da.from_array(many, chunks=-1), labels)
    assert 0 < max(sizes) <= 4096


def test_a_transformer_is_fitted_to_scaled_rows_unless_it_is_frozen():
    sampler = RBFSampler(n_components=15, random_state=0)
    z = StandardScaler().fit_transform(X)
    np.testing.assert_allclose(
        layer(hidden=sampler).transform(X), sampler.fit_transform(z), atol=1e-5
    )
    frozen = FrozenEstimator(StandardScaler().fit(X[:10]))
    np.testing.assert_allclose(
        layer(hidden=frozen, scaling="auto").transform(X), frozen.transform(X)
    )
