"""What looks like a label or a target, and is none."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest

from dask_twelm import ELMClassifier, ELMRegressor, LapLRTELMClassifier, evaluate, labeled_scorer

X = np.random.default_rng(0).normal(size=(120, 2))
WORDS = np.where(X[:, 0] > 0, "café", "tea").astype(object)
AMOUNTS = (10 + X[:, 0]).round(2)
QUICK = {"n_hidden": 10, "hidden": "uniform", "scaling": "standard", "C1": 1e-3, "random_state": 0}


def ending_in(last, y=WORDS):
    return np.r_[y[:-1], np.array([last], y.dtype)]


@pytest.fixture(scope="module")
def model():
    return ELMClassifier(**QUICK).fit(X, WORDS)


@pytest.mark.parametrize(
    ("label", "cause"),
    [
        *((word, "missing label") for word in ["", " ", "NA", "n/a", "nan", "NULL", "NaT"]),
        *((word, "both") for word in ["tea ", "Tea", "tea.", "cafe\u0301"]),
        *((gap, "NaN or None") for gap in [pd.NA, pd.NaT, None]),
        ("Total", "totals"),
    ],
)
def test_a_label_that_is_no_class_is_refused(label, cause):
    y = ending_in(label)
    for labels in (y, y.tolist(), pd.Series(y), dd.from_pandas(pd.Series(y), 2)):
        with pytest.raises(ValueError, match=cause):
            ELMClassifier(**QUICK).fit(X, labels)


@pytest.mark.parametrize("label", ["NA", "Tea"])
def test_the_classes_of_partial_fit_are_checked_too(label):
    with pytest.raises(ValueError, match=label):
        ELMClassifier(**QUICK).partial_fit(X, WORDS, classes=["café", "tea", label])


@pytest.mark.parametrize("classes", [["A", "a"], ["None", "mild"], ["part", "total"]])
def test_real_classes_of_such_names_pass(classes):
    y = np.array(classes)[(X[:, 0] > 0) * 1]
    assert ELMClassifier(**QUICK).fit(X, y).score(X, y) > 0.9


def test_such_a_word_may_be_the_marker_of_unlabelled_rows():
    model = LapLRTELMClassifier(**QUICK, C3=0, unlabeled="NA").fit(X, ending_in("NA"))
    assert model.classes_.tolist() == ["café", "tea"]


def test_scores_match_spellings_and_skip_missing_labels(model):
    y = np.array([f" {word.upper()}" for word in WORDS])
    y[:10], y[10:20] = "", "NA"
    expected = evaluate(model, X[20:], WORDS[20:])
    assert model.score(X, y) == labeled_scorer("accuracy")(model, X, y) == expected["accuracy"]
    assert (evaluate(model, X, y)["confusion_matrix"] == expected["confusion_matrix"]).all()


@pytest.mark.parametrize("y", [WORDS + ".", (X[:, 0] > 0) * 1])
def test_labels_of_which_none_is_a_class_are_not_scored(model, y):
    for score in (ELMClassifier.score, evaluate, labeled_scorer("accuracy")):
        with pytest.raises(ValueError, match="No label in y is a class"):
            score(model, X, y)


@pytest.mark.parametrize("wrap", [np.asarray, pd.Series, pl.Series, da.from_array])
def test_times_are_no_targets_and_nat_is_no_class(wrap):
    y = ending_in("NaT", (X[:, 0] > 0).astype(int).astype("m8[ms]").astype("m8[ns]"))
    with pytest.raises(ValueError, match="holds times"):
        ELMRegressor(**QUICK).fit(X, wrap(y))
    with pytest.raises(ValueError, match="NaN or None"):
        ELMClassifier(**QUICK).fit(X, wrap(y))


@pytest.mark.parametrize(
    "wrap", [np.asarray, lambda y: da.from_array(y, 50), lambda y: np.c_[y, y]]
)
def test_a_row_of_totals_is_neither_fitted_nor_scored(wrap):
    model, y = ELMRegressor(**QUICK).fit(X, wrap(AMOUNTS)), ending_in(AMOUNTS[:-1].sum(), AMOUNTS)
    for call in (model.fit, model.partial_fit, model.score):
        with pytest.raises(ValueError, match="row of totals"):
            call(X, wrap(y))
    almost = wrap(ending_in(1.01 * y[-1], AMOUNTS))
    assert model.score(X, almost) < 0
    with pytest.raises(ValueError, match="wild value"):
        model.fit(X, almost)


def test_the_sum_of_the_labels_is_no_class():
    y = (X[:, 0] > 0) * 1
    with pytest.raises(ValueError, match="row of totals"):
        ELMClassifier(**QUICK).fit(X, ending_in(y[:-1].sum(), y))
