import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from dask_twelm import (
    ELMRegressor,
    LocalLRTELMRegressor,
    LRTELMClassifier,
    LRTELMRegressor,
    to_onnx,
)
from tests.onnx.runtime import run
from tests.release.cases import FINAL
from tests.release.inputs import UNSEEN
from tests.release.record import LAST_OF_0_2
from tests.release.test_models import opened

LEVELS = [0.9, 0.05, 0.5]
SETTINGS = {"n_hidden": 20, "hidden": "gaussian", "scaling": "standard", "random_state": 0}


def patients(seed, count):
    """Ten visits each, with a skewed cost that is never negative, and a signed change."""
    rng = np.random.default_rng(seed)
    traits, effect = rng.normal(size=(count, 3)), rng.normal(size=count)
    X = np.c_[traits.repeat(10, 0), rng.normal(size=10 * count)].astype(np.float32)
    level = (traits[:, 0] + effect).repeat(10)
    noise = 0.4 * rng.normal(size=(2, len(X)))
    return X, np.c_[np.exp(level / 2 + noise[0]), level + noise[1]]


def assert_quantiles_agree(model, X):
    found, expected = run(model, X, quantiles=LEVELS), model.predict_quantiles(X, LEVELS)
    assert list(found) == ["variable", "quantiles"]
    assert_allclose(found["quantiles"], expected, rtol=1e-4, atol=1e-4, strict=True)
    assert_allclose(found["variable"], model.predict(X).reshape(len(X), -1), rtol=1e-4, atol=1e-4)
    return found["quantiles"]


@pytest.mark.parametrize("estimator", [LRTELMRegressor, LocalLRTELMRegressor])
def test_near_and_far_rows_with_two_outputs(estimator):
    (X, y), (new, _) = patients(0, 200), patients(1, 20)
    model = estimator(**SETTINGS).fit(X, y)
    found = assert_quantiles_agree(model, np.vstack([X[:200], new, 6 * new]))
    near, _, far = np.median((found[:, 1, 0] - found[:, 1, 1]).reshape(3, -1), axis=1)
    assert far > 1.5 * near
    assert found[:, 0].min() == 0 > found[:, 1].min()


def test_later_rows_of_a_table_with_new_levels_and_a_column_of_the_same_name():
    rng = np.random.default_rng(0)
    at = pd.date_range("2021", periods=2600, freq="7h")
    X = pd.DataFrame({"quantiles": rng.choice(list("abc"), len(at)), "at": at})
    y = np.cumsum(rng.normal(0.01, 0.05, len(at))) + rng.normal(size=len(at))
    model = LRTELMRegressor(**SETTINGS).fit(X[:2000], y[:2000])
    X.loc[::5, "quantiles"] = "z"
    assert_quantiles_agree(model, X[::7])
    assert to_onnx(model).graph.input[0].name == "quantiles"


def test_few_rows_skipped_rows_and_no_rows():
    X, y = patients(0, 10)
    model = LRTELMRegressor(**SETTINGS, missing="skip").fit(X, y[:, 0])
    X[3, 1] = np.nan
    assert np.isnan(assert_quantiles_agree(model, X)[3]).all()
    assert run(model, X[:0], quantiles=LEVELS)["quantiles"].shape == (0, 3)


def test_quantiles_that_predict_quantiles_refuses():
    X, y = patients(0, 5)
    model = LRTELMRegressor(**SETTINGS).fit(X, y)
    for levels, reason in (([90], "between 0 and 1"), ([], "between"), ([1e-4], "more held-out")):
        with pytest.raises(ValueError, match=reason):
            to_onnx(model, quantiles=levels)
    for other in (ELMRegressor, LRTELMClassifier):
        with pytest.raises(ValueError, match="has no quantiles"):
            to_onnx(other(**SETTINGS).fit(X, y[:, 1] > 0), quantiles=LEVELS)


@pytest.mark.parametrize("name", ["two-targets", "time-column", "cells-two-targets"])
def test_the_intervals_of_a_released_model(name):
    model, case = opened(name, "twelm", LAST_OF_0_2), FINAL[name]
    X = case.features(case.table(UNSEEN)[0][:11])  # the next lies beyond the dates of pandas 2
    found = run(model, X, quantiles=[0.05, 0.95])["quantiles"]
    assert_allclose(found, model.predict_interval(X), rtol=1e-4, atol=1e-3)
