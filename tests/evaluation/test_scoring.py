import pickle

import dask.array as da
import numpy as np
import pytest
from sklearn.metrics import get_scorer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from dask_twelm import ELMRegressor, LapLRTELMClassifier, LRTELMClassifier, labeled_scorer
from tests.evaluation.test_evaluation import SMALL
from tests.oracles import blobs


def test_a_search_over_a_pipeline_counts_only_labelled_rows():
    X, y = blobs(120, spread=5)
    y = np.where(np.arange(120) < 20, np.array(["a", "b"])[y], "?")
    pipeline = make_pipeline(StandardScaler(), LapLRTELMClassifier(**SMALL, unlabeled="?"))
    grid, scoring = {"laplrtelmclassifier__C3": [0]}, labeled_scorer("accuracy")
    search = GridSearchCV(pipeline, grid, cv=2, scoring=pickle.loads(pickle.dumps(scoring)))
    assert search.fit(X, y).best_score_ == search.score(X, y) == scoring(search, X, y) == 1


@pytest.mark.parametrize("marker", [-1, np.nan, None])
@pytest.mark.parametrize("name", ["f1", "neg_log_loss", "roc_auc"])
def test_it_is_the_plain_scorer_on_the_labelled_rows(name, marker):
    X, y = blobs(100, spread=0.4)
    model, weight = LRTELMClassifier(**SMALL, C1=1).fit(X, y), np.arange(100.0)
    expected = get_scorer(name)(model, X[:60], y[:60], sample_weight=weight[:60])
    marked = np.array([*y[:60], *[marker] * 40])
    for rows in (X, da.from_array(X, (30, -1))):
        found = labeled_scorer(name)(model, rows, marked, sample_weight=weight)
        assert found == pytest.approx(expected, rel=1e-5)


def test_a_regressor_skips_nan_and_keeps_minus_one():
    X, y = blobs(100)[0], -1.0 * (np.arange(100) % 3)
    model = ELMRegressor(**SMALL).fit(X, y)
    y[60:] = np.nan
    assert labeled_scorer("r2")(model, X, y) == pytest.approx(model.score(X[:60], y[:60]), abs=1e-5)
    with pytest.raises(ValueError, match="no labelled row"):
        labeled_scorer("r2")(model, X[60:], y[60:])
    with pytest.raises(TypeError, match="give each its own"):
        labeled_scorer(["r2"])


def test_a_scorer_that_release_0_2_pickled_is_still_found():
    found = pickle.loads(b"cdask_twelm._judging.scoring\n_LabeledScorer\n.")
    assert isinstance(labeled_scorer("accuracy"), found)
