"""What one fit under thin estimators makes possible."""

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.compose import ColumnTransformer
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.exceptions import ConvergenceWarning
from sklearn.frozen import FrozenEstimator
from sklearn.kernel_approximation import RBFSampler
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler

import dask_twelm
from dask_twelm import LapLRTELMClassifier, LRTELMClassifier, LRTELMClassifierCV, load
from dask_twelm._estimators.base import Model
from dask_twelm._layers import registry
from tests.manual import code_blocks
from tests.oracles import blobs

X, y = blobs(400, 3, spread=2)
ESTIMATORS = [
    found
    for found in map(dask_twelm.__getattr__, dask_twelm.__all__)
    if isinstance(found, type) and issubclass(found, Model)
]


def test_estimators_rest_on_four_private_bases_without_a_diamond():
    ours = {base for estimator in ESTIMATORS for base in estimator.mro() if issubclass(base, Model)}
    assert len(ours - set(ESTIMATORS)) <= 4
    assert all(sum(issubclass(base, Model) for base in kind.__bases__) <= 1 for kind in ours)


def test_dask_tells_two_fits_with_the_same_parameters_apart():
    one, other = (LRTELMClassifier(5, random_state=0).fit(X, labels) for labels in (y, y[::-1]))
    assert dask.base.tokenize(one) != dask.base.tokenize(other)
    np.testing.assert_array_equal(dask.compute(one)[0].coef_, one.coef_)


def test_the_layer_of_the_architecture_page_fits_and_saves(tmp_path, monkeypatch):
    page = {"__name__": "__main__"}
    monkeypatch.chdir(tmp_path)
    for block in code_blocks("docs/architecture.md"):
        exec(block, page)
    monkeypatch.setitem(registry.LEARNERS, "step", page["STEP"])
    model = LRTELMClassifier(80, hidden="step", random_state=0).fit(da.from_array(X, 90), y)
    assert set(np.unique(model.hidden_layer_.transform(X))) == {0, 1}
    assert model.score(X, y) > 0.9
    model.save("model")
    np.testing.assert_array_equal(load("model").predict_proba(X), model.predict_proba(X))


def test_a_subclass_may_add_and_hide_parameters():
    class Tagged(LRTELMClassifier):
        def __init__(self, tag=None):
            super().__init__(15, C2=3.0, random_state=0)
            self.tag = tag

    expected = LRTELMClassifier(15, C2=3.0, random_state=0).fit(X, y).coef_
    np.testing.assert_array_equal(clone(Tagged(tag=["a"])).fit(X, y).coef_, expected)


@pytest.mark.parametrize("dtype", [np.dtype("f4"), np.float32, "float32"])
def test_every_spelling_of_a_dtype_fits_and_saves(dtype, tmp_path):
    LRTELMClassifier(15, dtype=dtype).fit(X, y).save(tmp_path / "model")
    assert load(tmp_path / "model").hidden_layer_.transform(X).dtype == np.float32


def test_the_layer_names_its_columns():
    layer = LRTELMClassifier(3).fit(X, y).hidden_layer_
    H, frame = layer.transform(X), layer.set_output(transform="pandas").transform(X)
    assert list(frame) == ["hidden0", "hidden1", "hidden2"]
    np.testing.assert_array_equal(frame, H)


def test_warnings_point_at_the_caller_even_through_a_pipeline():
    model = make_pipeline(StandardScaler(), LRTELMClassifier(20, max_iter=1, tol=1e-12))
    with pytest.warns(ConvergenceWarning) as caught:
        model.fit(X, y)
    assert {warning.filename for warning in caught} == {__file__}


def test_a_supervised_transformer_is_not_judged_on_the_labels_that_it_read():
    rng = np.random.default_rng(0)
    noise, labels = rng.normal(size=(400, 150)), rng.integers(2, size=400)
    layer = make_pipeline(StandardScaler(), LinearDiscriminantAnalysis())
    assert LRTELMClassifier(hidden=layer).fit(X, y).score(X, y) > 0.7
    model = LRTELMClassifier(hidden=layer, random_state=0).fit(noise, labels)
    assert model.predict_proba(rng.normal(size=(500, 150))).max(axis=1).mean() < 0.62
    assert LRTELMClassifierCV(hidden=layer, C1=1).fit(noise, labels).best_score_ < 0.6


def test_a_column_transformer_finds_its_columns_by_name():
    frame = pd.DataFrame(X, columns=list("abcde"))
    layer = ColumnTransformer([("products", PolynomialFeatures(), ["d", "b"])])
    model = LRTELMClassifier(hidden=layer, scaling=None).fit(frame, y)
    expected = PolynomialFeatures().fit_transform(X[:, [3, 1]])
    np.testing.assert_allclose(model.hidden_layer_.transform(frame), expected)


def test_a_foreign_layer_tells_its_size():
    sampler = FrozenEstimator(RBFSampler(n_components=300).fit(X))
    layer = LRTELMClassifier(hidden=sampler, C1=1).fit(X, y).hidden_layer_
    assert layer.__sizeof__() >= sampler.random_weights_.nbytes


def test_a_given_layer_must_suit_the_cosine_metric():
    layer = LRTELMClassifier(10).fit(X, y).hidden_layer_
    with pytest.raises(ValueError, match="metric must suit"):
        LapLRTELMClassifier(hidden=layer, metric="cosine").fit(X, y)


def test_a_search_scores_alike_in_any_container():
    rows, labels = blobs(1500, spread=0.6)
    eager, lazy = (
        LRTELMClassifierCV(30, random_state=0).fit(wrap(rows), wrap(labels)).cv_results_
        for wrap in (np.asarray, lambda values: da.from_array(values, 200))
    )
    np.testing.assert_array_equal(lazy["mean_test_score"], eager["mean_test_score"])
