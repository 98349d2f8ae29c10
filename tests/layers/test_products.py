import numpy as np
import pytest
from scipy import sparse
from scipy.special import expit

from dask_twelm import ELMClassifier
from dask_twelm._layers.products import SparseProduct, add_weighted_rows, products


def mostly_usual(rng, n_rows, n_columns):
    rows = np.tile(rng.uniform(-2, 2, n_columns), (n_rows, 1))
    unusual = rng.random(rows.shape) < 0.08
    return np.where(unusual, rng.normal(0, 9, rows.shape), rows).astype("f4")


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_products_of_any_shape_are_those_of_numpy(dtype):
    rng = np.random.default_rng(0)
    for n_vectors, n_rows, width in rng.integers([1, 0, 1], [20, 12, 90], (60, 3)):
        vectors, tile = rng.normal(size=(n_vectors, width)), rng.normal(size=(n_rows, width))
        found = products(np.asfortranarray(vectors, dtype), tile.astype(dtype))
        np.testing.assert_allclose(found, vectors @ tile.T, atol=3e-5)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("nonzero", [0, 0.1, 1])
def test_weighted_rows_add_up_as_in_numpy(dtype, nonzero):
    rng = np.random.default_rng(0)
    for n_sums, n_rows, width in rng.integers([1, 0, 1], [20, 30, 90], (40, 3)):
        factors = rng.normal(size=(n_sums, n_rows)) * (rng.random((n_sums, n_rows)) < nonzero)
        tile, sums = rng.normal(size=(n_rows, width)), np.ones((n_sums, width))
        add_weighted_rows(sums, factors, tile.astype(dtype))
        np.testing.assert_allclose(sums, 1 + factors @ tile, atol=3e-5)


def test_planes_of_another_width_are_refused():
    with pytest.raises(ValueError, match="50 coefficients but the layer has 100"):
        products(np.ones((2, 50), "f4"), np.ones((9, 100), "f4"))


def test_a_sparse_product_is_right_for_any_rows_and_stays_inside_its_output():
    rng = np.random.default_rng(0)
    for n_rows, n_columns, width in rng.integers([1, 5, 64], [150, 200, 300], (30, 3)):
        rows, weights = mostly_usual(rng, 64 + n_rows, n_columns), rng.random((n_columns, width))
        product = SparseProduct.if_worthwhile(rows[:64], weights.astype("f4"))
        rows = rows[64:]
        rows[0], rows[-1] = product.usual, rng.normal(size=n_columns)
        out = np.full((n_rows + 2, width), np.nan, "f4")
        product(rows, out[1:-1])
        np.testing.assert_allclose(out[1:-1], rows @ weights, atol=2e-4)
        assert np.isnan(out[[0, -1]]).all()


def test_dense_rows_and_narrow_layers_are_left_to_blas():
    rng = np.random.default_rng(0)
    weights, rows = rng.random((20, 64), "f4"), mostly_usual(rng, 64, 20)
    assert SparseProduct.if_worthwhile(rng.random((64, 20), "f4"), weights) is None
    assert SparseProduct.if_worthwhile(rows, weights[:, :63]) is None


def test_a_large_usual_value_costs_other_rows_no_digits():
    rng = np.random.default_rng(0)
    rows, weights = mostly_usual(rng, 64, 20), rng.random((20, 64), "f4")
    rows[1:, 0], out = -9999, np.empty((1, 64), "f4")
    SparseProduct.if_worthwhile(rows, weights)(rows[:1], out)
    np.testing.assert_allclose(out, rows[:1].astype(float) @ weights, atol=1e-5)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("hidden", ["gaussian", "rbf"])
def test_a_layer_on_indicator_columns_follows_its_formula(hidden, container):
    rng = np.random.default_rng(0)
    X = np.c_[rng.normal(size=(3000, 2)), np.eye(30)[rng.integers(30, size=3000)]]
    model = ELMClassifier(100, hidden=hidden, scaling="standard", dtype="float32", random_state=0)
    layer = model.fit(X, X[:, 0] > 0).hidden_layer_
    z = (X - X.mean(axis=0)) / X.std(axis=0)
    units = layer.units
    argument = z @ units.weights + units.biases - units.curvature * (z**2).sum(axis=1)[:, None]
    assert units.writer(layer.scaling, container(X), "float32").shortcut
    expected = np.exp(argument) if hidden == "rbf" else expit(argument)
    np.testing.assert_allclose(layer.transform(container(X)), expected, atol=2e-6)
