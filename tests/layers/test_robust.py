import dask.array as da
import numpy as np
import pytest
from scipy import sparse

from dask_twelm import ELMClassifier, LRTELMClassifier, LRTELMClassifierCV, load


def slanted(n_rows, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 4))
    return X, X[:, 0] - X[:, 1] / 2 > 0


def scaled_by(X, **settings):
    model = ELMClassifier(scaling="robust", C1=1, random_state=0, missing="mean", **settings)
    return model.fit(X, np.arange(X.shape[0]) % 2).hidden_layer_


def test_the_rule_for_each_kind_of_column():
    rng = np.random.default_rng(0)
    skewed, flag = rng.lognormal(size=801), 3 + 2 * (rng.random(801) < 0.3)
    mostly_zero = np.where(rng.random(801) < 0.05, rng.lognormal(size=801), 0)
    X = np.c_[skewed, flag, mostly_zero, np.full(801, 7)]
    layer = scaled_by(da.from_array(X, (90, 4)), hidden="identity", min_support=1)
    low, median, high = np.quantile(skewed, [0.1, 0.5, 0.9], method="inverted_cdf")
    step = np.quantile(mostly_zero[mostly_zero > 0], 0.5, method="inverted_cdf")
    curved = np.arcsinh([(skewed - median) / ((high - low) / 2.56), mostly_zero / step])
    expected = np.c_[curved[0], flag == 5, curved[1], np.zeros(801)]
    np.testing.assert_allclose(layer.transform(X), expected, atol=1e-12)
    beyond = layer.transform([[1e12, 99, -5, 8], [np.nan, 3, 0, 7]])
    np.testing.assert_allclose(beyond, [[curved[0].max(), 1, 0, 0], [0, 0, 0, 0]], atol=1e-12)


def test_wide_sparse_rows_give_the_same_H():
    X = sparse.random_array((200, 1100), density=0.02, format="lil", rng=0)
    X[:, 0] = np.random.default_rng(0).normal(5, 1, (200, 1))
    layer, X = scaled_by(X.toarray(), n_hidden=10, hidden="rbf"), X.tocsr()
    np.testing.assert_allclose(layer.transform(2 * X), layer.transform(2 * X.toarray()), atol=1e-9)


SPOILERS = {
    "one huge cell": lambda X: X.__setitem__((3, 0), 1e12),
    "one huge row": lambda X: X.__setitem__(3, -1e7),
    "a sentinel": lambda X: X.__setitem__((slice(None, None, 40), 0), 999),
    "many sentinels": lambda X: X.__setitem__((slice(None, None, 7), 0), -9999),
}


@pytest.mark.parametrize("spoil", SPOILERS.values(), ids=SPOILERS)
@pytest.mark.parametrize("model", [LRTELMClassifier(50), LRTELMClassifierCV(50, C1=[0.1, 1], cv=2)])
def test_wild_values_do_not_spoil_the_default(model, spoil, tmp_path):
    X, y = slanted(600, 0)
    spoil(X)
    model.set_params(random_state=0).fit(X, y).save(tmp_path / "model")
    assert model.scaling_ == "robust"
    assert load(tmp_path / "model").score(*slanted(1000, 1)) > 0.95
