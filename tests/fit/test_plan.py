"""Each "auto" is resolved by itself, and what it chose gives the same model when it is named."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.feature_selection import RFE, SelectFromModel
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import dask_twelm
from dask_twelm import LRTELMClassifier

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(RNG.normal(size=(900, 3)), columns=list("abc")).assign(
    shop=RNG.integers(40, size=900)
)
AMOUNT = (
    500 + TABLE["a"] * TABLE["b"] + RNG.normal(size=40)[TABLE["shop"]] + 0.3 * RNG.normal(size=900)
)


@pytest.mark.parametrize(
    "name", ["LRTELMClassifier", "LRTELMRegressor", "ELMRegressor", "LELMClassifier"]
)
@pytest.mark.parametrize("named", [("hidden",), ("scaling", "C1"), ("hidden", "scaling", "C1")])
def test_naming_what_was_chosen_gives_the_same_model(name, named):
    estimator, y = getattr(dask_twelm, name), AMOUNT if "Regressor" in name else AMOUNT > 500
    first = estimator(40, random_state=0).fit(TABLE, y)
    chosen = {setting: getattr(first, f"{setting}_") for setting in named}
    again = estimator(40, random_state=0, **chosen).fit(TABLE, y)
    answer = "predict" if "Regressor" in name else "predict_proba"
    assert_allclose(getattr(again, answer)(TABLE), getattr(first, answer)(TABLE), atol=1e-9)


def test_verbose_says_what_was_chosen_and_why(capsys):
    model = LRTELMClassifier(40, random_state=0, verbose=True).fit(TABLE, AMOUNT > 500)
    said = capsys.readouterr().err
    assert f"hidden={model.hidden_!r}, scaling={model.scaling_!r}: " in said
    assert f"C1={model.C1_:g}: " in said


@pytest.mark.parametrize("n_rows", [1200, 1999])
def test_a_layer_is_learnt_whenever_that_wins(n_rows):
    X = np.random.default_rng(0).normal(size=(3000, 20))
    y = X[:, 4] * X[:, 9] > 0
    model = LRTELMClassifier(100, random_state=0).fit(X[:n_rows], y[:n_rows])
    assert model.score(X[2000:], y[2000:]) > 0.9


@pytest.mark.parametrize("hidden", ["gaussian", "rbf", "anchor", "identity", "learned"])
def test_selectors_go_by_importances_whatever_the_layer(hidden):
    X, y = TABLE[["a", "b", "c"]], TABLE["c"] > 0
    model = LRTELMClassifier(20, hidden=hidden, random_state=0)
    for selector in (SelectFromModel(model), RFE(model, n_features_to_select=1, step=2)):
        assert selector.fit(X, y).get_feature_names_out().tolist() == ["c"]
    layer = model.fit(X, y).hidden_layer_
    assert model.feature_importances_.sum() == pytest.approx(1)
    assert make_pipeline(layer, LogisticRegression()).fit(X, y).feature_names_in_.tolist() == list(
        X
    )
