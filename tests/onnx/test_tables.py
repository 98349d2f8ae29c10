import json

import numpy as np
import pandas as pd
import pytest

from dask_twelm import ELMRegressor, LocalLRTELMRegressor
from tests.onnx.runtime import assert_agrees, run, session_of
from tests.tables.tables import orders, quick

X, target = orders(600)
NEW = orders(200, seed=1)[0].replace("shop 1", "a new shop")
NEW.loc[::7, "shop"] = None
NEW.loc[::9, "placed"] = pd.NaT


@pytest.mark.parametrize(
    "settings",
    [{}, {"missing": "mean"}, {"missing": "skip"}, {"scaling": "robust", "dtype": "float32"}],
    ids=str,
)
def test_every_kind_of_column_with_gaps_and_new_levels(settings):
    assert_agrees(quick(**settings).fit(X, target > 0), NEW)


def test_each_column_is_an_input_and_lists_stay_whole():
    table = X.assign(label=X["shop"], t0=1e9 + target, e=list(np.outer(target, [1, 2, 3])))
    model = quick(ELMRegressor).fit(table, target)
    session = session_of(model)
    assert [(given.name, given.type, given.shape[1]) for given in session.get_inputs()] == [
        ("price", "tensor(double)", 1),
        ("shop", "tensor(string)", 1),
        ("size", "tensor(string)", 1),
        ("gift", "tensor(double)", 1),
        ("placed", "tensor(double)", 1),
        ("label_", "tensor(string)", 1),
        ("t0", "tensor(double)", 1),
        ("e", "tensor(double)", 3),
    ]
    assert_agrees(model, table)


def test_numbers_as_levels_are_matched_exactly():
    levels = np.array([0.0, 0.1, 2**40, 2**40 + 1, np.nan])
    codes = np.random.default_rng(0).integers(5, size=200)
    table = pd.DataFrame({"code": levels[codes], "noise": target[:200]})
    model = quick(categorical_features=["code"]).fit(table, codes % 2)
    assert_agrees(model, pd.DataFrame({"code": [*levels, -0.0, 5], "noise": 0.0}))
    metadata = session_of(model).get_modelmeta().custom_metadata_map
    assert {key: json.loads(text) for key, text in metadata.items()} == {
        "classes": [0, 1],
        "feature_names": ["code", "noise"],
    }


def test_columns_without_names_and_a_short_span_of_time():
    table = X.assign(placed=pd.Timestamp("2024-05-01") + pd.to_timedelta(target, "s"))
    table = table.set_axis(range(5), axis=1)
    assert_agrees(quick().fit(table, target > 0), table)


def test_empty_text_is_a_level_unless_the_column_had_gaps_too():
    table = X[["size", "price"]].astype({"size": object}).replace({"size": {"L": ""}})
    filled = table.fillna({"size": "XL"})
    assert_agrees(quick().fit(filled, target > 0), filled)
    model = quick().fit(table, target > 0)
    with pytest.warns(UserWarning, match="'size' had both gaps and empty text"):
        found = run(model, table)["probabilities"]
    expected = model.predict_proba(table.replace({"size": {"": None}}))
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_the_usual_spellings_of_a_level_are_matched_as_in_python():
    known = pd.DataFrame({"c": ["Évora", "007", "true", "a", "A", None], "n": [0.1, 0.7] * 3})
    model = quick(ELMRegressor, categorical_features=["n"]).fit(
        pd.concat([known] * 9), [*range(6)] * 9
    )
    other = ["E\u0301VORA ", "7.0", "TRUE", "a", "A", "NA"]
    new = known.assign(c=other, n=known["n"].astype("float32"))
    np.testing.assert_allclose(model.predict(new), model.predict(known))
    assert_agrees(model, new)
    assert_agrees(model, new.assign(c=["a ", "70", "new", "", "null", "Evora"]))


@pytest.mark.parametrize("step", ["6h", "8h", "12h"])
def test_the_rounding_of_a_sine_is_no_feature(step):
    X = pd.DataFrame({"at": pd.date_range("2020", periods=300, freq=step)})
    y = np.random.default_rng(0).normal(size=len(X))
    assert_agrees(ELMRegressor(10, hidden="gaussian", scaling="robust", C1=1).fit(X, y), X)


def test_trees_that_split_a_sine_at_zero_send_round_hours_the_same_way():
    X = pd.DataFrame({"at": pd.date_range("2020", periods=1500, freq="3h")})
    y = X["at"].dt.hour.isin([3, 6, 9]) + 0.1 * np.random.default_rng(0).normal(size=len(X))
    model = LocalLRTELMRegressor(2, hidden="gaussian", C1=1, trees=True, random_state=0).fit(X, y)
    assert model.blend_["trees"] > 0.5
    assert_agrees(model, X)


def test_any_mix_of_capitals_is_its_level_unless_capitals_tell_levels_apart():
    levels = ["sky is clear", "ab", "Ab", "Zürich Nord", "rain"]
    X = pd.DataFrame({"text": levels * 20})
    model = ELMRegressor(10, hidden="gaussian", C1=1e-3).fit(X, np.tile(np.arange(5.0), 20))
    new = pd.DataFrame({"text": ["Sky is Clear", None, "aB", "Ab", "zürich NORD", "rAIn ", "雪"]})
    assert_agrees(model, new)
    assert session_of(model).run(None, {"text": np.empty((0, 1), object)})[0].shape == (0, 1)
