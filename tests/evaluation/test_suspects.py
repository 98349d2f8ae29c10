import dask.array as da
import numpy as np
import pandas as pd
import pytest

from dask_twelm import (
    ELMClassifier,
    LapLRTELMClassifier,
    LRTELMClassifier,
    LRTELMClassifierCV,
    suspect_labels,
)
from tests.evaluation.test_evaluation import SMALL
from tests.oracles import blobs

WRONG = [5, 17, 40, 58]
# It has a unit for each row and next to no ridge, so it agrees with every label it is given.
MEMORISER = SMALL | {"n_hidden": 300, "C1": 1e-4}


def with_mistakes(n_rows, n_features=5):
    X, y = blobs(n_rows, 3, n_features, spread=4)
    y[WRONG] = (y[WRONG] + 1) % 3
    return X, y


def suspects(model, X, y, n=4, **options):
    return suspect_labels(model.fit(X, y), X, y, n, random_state=0, **options)


@pytest.mark.parametrize("kind", [LRTELMClassifier, ELMClassifier, LRTELMClassifierCV])
def test_wrong_labels_come_first_and_the_model_is_left_alone(kind):
    X, y = with_mistakes(150)
    model = kind(**SMALL, C1=1).fit(X, y)
    coef = model.coef_
    found = suspect_labels(model, X, y, 999, random_state=0)
    assert sorted(found[:4]) == WRONG
    assert sorted(found) == list(range(150))
    assert model.coef_ is coef


@pytest.mark.parametrize("held_by", ["copies", "groups", "time"])
def test_no_row_is_judged_by_a_model_that_saw_its_like(held_by):
    X, y = with_mistakes(100, 30)
    source = np.tile(np.arange(100), 6)
    X, y, model = X[source], y[source], ELMClassifier(**MEMORISER)
    if held_by != "copies":
        X = np.c_[X + 1e-6 * np.random.default_rng(0).normal(size=X.shape), source]
    model.set_params(time_column=-1 if held_by == "time" else None)
    found = suspects(model, X, y, 48, groups=source if held_by == "groups" else None)
    assert model.score(X, y) == 1
    assert set(source[found]) >= set(WRONG)


def test_chunks_and_workers_change_nothing(client):
    X, y = with_mistakes(300)
    model = ELMClassifier(**SMALL, C1=1)
    lazy = suspects(model, da.from_array(X, (70, -1)), da.from_array(y, 110), 10)
    assert (lazy == suspects(model, X, y, 10)).all()


@pytest.mark.parametrize("kind", [LRTELMClassifier, LapLRTELMClassifier])
def test_unlabelled_rows_are_no_suspects_and_a_misspelt_label_is_the_first(kind):
    X, y = with_mistakes(150)
    model = kind(**SMALL, C1=1).fit(X, y)
    y[100:], y[77] = -1, 33
    found = suspect_labels(model, X, y, 150, random_state=0)
    assert found[0] == 77
    assert sorted(found[1:5]) == WRONG
    assert sorted(found) == list(range(100))


def test_a_raw_table_may_hold_its_labels_and_other_columns():
    city = np.random.default_rng(0).integers(30, size=400)
    y = city % 2
    y[WRONG] = 1 - y[WRONG]
    frame = pd.DataFrame({"city": [f"c{k}" for k in city], "noise": np.arange(400) % 17})
    frame["label"] = np.array(["no", "yes"])[y]
    model = LRTELMClassifier(**SMALL | {"n_hidden": 100}, C1=1)  # more units than levels
    model.fit(frame[["noise", "city"]], frame["label"])
    assert sorted(suspect_labels(model, frame, frame["label"], 4, random_state=0)) == WRONG


def test_the_checkpoint_of_the_model_is_not_touched(tmp_path):
    model = LRTELMClassifier(**SMALL, C1=1, checkpoint=tmp_path / "fit")
    assert sorted(suspects(model, *with_mistakes(150))) == WRONG


def test_groups_that_leave_one_class_are_refused():
    X, y = blobs(50)
    with pytest.raises(ValueError, match="fewer than two classes"):
        suspects(ELMClassifier(**SMALL), X, y, groups=y)
