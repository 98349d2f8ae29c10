"""`threshold`, its choice, and drift."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.datasets import make_classification
from sklearn.metrics import confusion_matrix, f1_score, precision_score, recall_score

import dask_twelm
from dask_twelm import ELMClassifier, LRTELMClassifier, choose_threshold, evaluate, load
from tests.cli.samples import SETTINGS, parcels
from tests.onnx.runtime import assert_agrees

X, y = make_classification(300, n_features=5, weights=[0.8], flip_y=0.1, random_state=0)


@pytest.fixture
def model():
    return LRTELMClassifier(**SETTINGS).fit(X, y)


def test_just_the_classifiers_with_probabilities_have_a_threshold():
    for model in (getattr(dask_twelm, name)() for name in dask_twelm.__all__ if "ELM" in name):
        assert hasattr(model, "threshold") == hasattr(model, "predict_proba")


def test_a_threshold_set_after_the_fit_is_obeyed_everywhere(model, tmp_path):
    expected = (model.predict_proba(X)[:, 1] >= 0.15).astype(int)
    assert (expected != model.predict(X)).any()
    model.set_params(threshold=0.15).save(tmp_path / "model")
    for same in (model, load(tmp_path / "model"), LRTELMClassifier(**model.get_params()).fit(X, y)):
        assert_array_equal(same.predict(X), expected)
    assert model.score(X, y) == pytest.approx(np.mean(expected == y))
    assert_array_equal(evaluate(model, X, y)["confusion_matrix"], confusion_matrix(y, expected))
    assert_agrees(model, X)
    assert_agrees(model.set_params(missing="skip"), np.r_[X[:9], np.full((1, 5), np.nan)])


def test_a_wrong_threshold_is_refused(model, tmp_path):
    with pytest.raises(ValueError, match="from 0 to 1"):
        model.set_params(threshold=30).predict(X)
    with pytest.raises(ValueError, match="two classes, not 3"):
        model.set_params(threshold=0.3).fit(X, np.arange(300) % 3)
    model.set_params(threshold=None).fit(X, np.arange(300) % 3).set_params(threshold=0.3)
    for use in (lambda: model.predict(X), lambda: model.save(tmp_path / "model")):
        with pytest.raises(ValueError, match="two classes, not 3"):
            use()


@pytest.mark.parametrize(
    ("aim", "merit"),
    [
        ({}, lambda p: f1_score(y, p)),
        ({"cost": 4}, lambda p: 4 * (p & y).sum() - (p & ~y).sum()),
        ({"recall": 0.9}, lambda p: (recall_score(y, p) >= 0.9) / p.sum()),
        ({"precision": 0.6}, lambda p: (precision_score(y, p) >= 0.6) * (p & y).sum()),
    ],
)
def test_no_other_threshold_serves_the_aim_better(model, aim, merit):
    probabilities = model.predict_proba(X)[:, 1]
    model.threshold = choose_threshold(evaluate(model, X, y), **aim)
    best = max(merit((probabilities >= other) * 1) for other in probabilities[y == 1])
    assert merit(model.predict(X)) == pytest.approx(best)


def test_a_threshold_that_cannot_be_chosen(model):
    with pytest.raises(ValueError, match="not several"):
        choose_threshold(evaluate(model, X, y), recall=0.5, cost=2)
    with pytest.raises(ValueError, match="recall must be"):
        choose_threshold(evaluate(model, X, y), recall=80)
    with pytest.raises(ValueError, match="precision is at most"):
        choose_threshold(evaluate(model, X, (model.predict(X) == 0) * 1), precision=1)
    with pytest.raises(ValueError, match="with probabilities"):
        choose_threshold(evaluate(ELMClassifier(**SETTINGS).fit(X, y), X, y))


def test_drift_names_the_columns_that_changed_and_no_others():
    table = parcels(3400).drop(columns=["id", "posted"])
    late, old, new = table.pop("late"), table[:3000], table[3000:]
    model = LRTELMClassifier(20, random_state=0).fit(old, late[:3000])
    drift = evaluate(model, new, late[3000:])["drift"]
    assert drift["columns"] == {}
    assert drift["far"] < 0.06

    new = new.assign(depot=new.depot.replace("7", "south"), kilograms=new.kilograms.fillna(1) * 9)
    drift = evaluate(model, new, late[3000:])["drift"]
    found = {
        (c, k): tuple(s.values()) for c in drift["columns"] for k, s in drift["columns"][c].items()
    }
    assert found == {
        ("depot", "unknown_levels"): (np.mean(new.depot == "south"), 0),
        ("kilograms", "gaps"): (0, old.kilograms.isna().mean()),
        ("kilograms", "out_of_range"): (pytest.approx(np.mean(new.kilograms > 1), abs=0.01), 0),
    }
    assert drift["far"] > 0.5
    lazy = dd.from_pandas(pd.concat([new, late[3000:]], axis=1), 3)
    assert evaluate(model, lazy, lazy["late"])["drift"] == drift
