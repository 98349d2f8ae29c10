import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import ConvergenceWarning
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    KFold,
    ShuffleSplit,
    StratifiedKFold,
    TimeSeriesSplit,
)

from dask_twelm import (
    LapLRTELMClassifier,
    LapLRTELMClassifierCV,
    LRTELMClassifier,
    LRTELMClassifierCV,
    load,
)
from dask_twelm._core import sample
from dask_twelm._core.block import Block
from dask_twelm._core.sample import Folds
from dask_twelm._search.folds import Stratified
from tests.oracles import blobs, worst_gap

GRID = {"C1": [30.0, 1.0, 0.01], "C2": [0.3, 2.0]}
FIXED = {"hidden": "gaussian", "scaling": "standard", "tol": 1e-10, "random_state": 0}


def search(n_hidden=25, **settings):
    return LRTELMClassifierCV(n_hidden, **GRID | FIXED | settings)


def assert_equals_grid_search(model, X, y, atol=1e-6, **fit):
    plain = LRTELMClassifier(hidden=FrozenEstimator(model.hidden_layer_), tol=1e-10)
    plain.set_params(class_weight=model.class_weight, decision=model.decision)
    candidates = [{k: [p[k]] for k in GRID} for p in model.cv_results_["params"]]
    oracle = GridSearchCV(plain, candidates, cv=model.cv, scoring=model.scoring, refit=False)
    oracle.fit(X, y, **fit)
    for split in range(model.n_splits_):
        name = f"split{split}_test_score"
        np.testing.assert_allclose(model.cv_results_[name], oracle.cv_results_[name], atol=atol)


@pytest.mark.parametrize(
    ("n_rows", "n_classes", "settings"),
    [
        (300, 2, {"cv": StratifiedKFold(3)}),
        (300, 3, {"cv": ShuffleSplit(2, train_size=0.5, test_size=0.3, random_state=0)}),
        (300, 3, {"cv": TimeSeriesSplit(2), "max_memory": 1, "scoring": "f1_macro"}),
        (300, 2, {"cv": KFold(2), "scoring": "roc_auc", "class_weight": {0: 4}}),
        (300, 2, {"cv": KFold(2), "class_weight": {0: 4}, "decision": "normalized"}),
        (60, 3, {"cv": KFold(3), "n_hidden": 100, "scoring": "balanced_accuracy"}),
        (200, 2, {"cv": KFold(2), "scoring": lambda m, X, y: m.decision_function(X) @ y}),
    ],
)
def test_scores_equal_those_of_separate_fits(n_rows, n_classes, settings):
    X, y = blobs(n_rows, n_classes)
    model = search(**settings).fit(X, y)
    assert_equals_grid_search(model, X, y, atol=1e-3 if callable(model.scoring) else 1e-6)


def test_log_loss_is_that_of_calibrated_separate_fits():
    X, y = blobs(300, 3)
    assert_equals_grid_search(search(cv=KFold(2), scoring="neg_log_loss").fit(X, y), X, y, 0.01)


def test_weights_count_in_fits_and_scores():
    X, y = blobs(200)
    weight = np.random.default_rng(0).integers(0, 4, len(y)).astype(float)
    model = search(cv=KFold(3)).fit(X, y, weight)
    layer = FrozenEstimator(model.hidden_layer_)
    for split, (train, test) in enumerate(model.cv.split(X)):
        plain = LRTELMClassifier(hidden=layer, C1=30, C2=0.3, tol=1e-10)
        score = plain.fit(X[train], y[train], weight[train]).score(X[test], y[test], weight[test])
        assert model.cv_results_[f"split{split}_test_score"][0] == pytest.approx(score)


def test_a_cluster_shares_passes_and_finds_the_same_scores(client):
    X, y = blobs(5000, 3)
    settings = {"C1": np.logspace(2, -2, 6), "C2": 1, "tol": 1e-6}
    lazy = search(**settings).fit(da.from_array(X, chunks=(600, 5)), da.from_array(y, chunks=900))
    local = search(**settings).fit(X, y)
    scores = [model.cv_results_["mean_test_score"] for model in (lazy, local)]
    np.testing.assert_allclose(*scores, atol=1e-3)
    assert lazy.n_passes_ < 6 * 5


def test_the_best_candidate_is_refitted_and_saved(tmp_path):
    X, y = blobs(200, 3)
    model = search([5, 30]).fit(X, y)
    assert model.best_score_ == model.cv_results_["mean_test_score"].max()
    assert model.coef_.shape == (3, model.best_params_["n_hidden"])
    assert worst_gap(model.best_estimator_, X, y) < 1e-8
    for fitted in (model, model.best_estimator_):
        fitted.save(tmp_path / "model")
        np.testing.assert_array_equal(load(tmp_path / "model").predict(X), model.predict(X))
    assert len(search([5, 30]).fit(X, y).cv_results_["params"]) == 12


@pytest.mark.parametrize("n_rows", [20, 3000])
def test_held_out_labels_do_not_reach_even_a_fit_that_stops_short(n_rows):
    X, y = blobs(n_rows)
    half = np.arange(n_rows // 2)
    other = np.r_[y[half], 1 - y[len(half) :]]

    def probe(labels):
        model = search(30, C1="auto", max_iter=1, cv=[(half, half + len(half))])
        model.set_params(scoring=lambda m, *_: m.decision_function(X).sum())
        with pytest.warns(ConvergenceWarning):
            return model.fit(X, labels).cv_results_["mean_test_score"]

    np.testing.assert_allclose(probe(y), probe(other), rtol=1e-6)


def clustered(n_groups=40, size=10):
    """Rows that give away their group, in groups whose labels are arbitrary."""
    rng = np.random.default_rng(0)
    groups = np.repeat(np.arange(n_groups), size)
    X = rng.normal(size=(n_groups, 8))[groups] + 0.02 * rng.normal(size=(len(groups), 8))
    return X, groups % 2, groups


@pytest.mark.parametrize("cv", [4, GroupKFold(4)])
def test_groups_are_held_out_whole(cv):
    X, y, groups = clustered()
    assert search(100, cv=4).fit(X, y).best_score_ > 0.95
    assert search(100, cv=cv).fit(X, y, groups=groups).best_score_ < 0.75


def test_default_folds_share_out_a_rare_class():
    X, y = blobs(1000)
    y[:10] = 2
    rows = Block(X, np.arange(len(y)), y)
    roles = Stratified.of(Folds(0, False), rows).with_roles(rows).folds
    assert (roles.sum(axis=1) == 1).all()
    assert roles[y == 2].sum(axis=0).tolist() == [2] * 5
    assert np.ptp(roles[y == 0].sum(axis=0).astype(int)) <= 1


@pytest.mark.parametrize(("n_labels", "apart"), [(21, False), (90, True)])
def test_semi_supervised_scores_equal_fits_with_the_held_out_labels_hidden(n_labels, apart):
    X, y = blobs(400, 3)
    y[n_labels:] = -1
    grid = {"C1": 0.01, "C3": [0, 0.5], "n_neighbors": [3, 8], "tol": 1e-10, "random_state": 0}
    model = LapLRTELMClassifierCV(40, hidden="anchor", cv=KFold(3), **grid)
    if apart:
        model.fit(X[:200], y[:200], X_unlabeled=X[200:])
    else:
        model.fit(X, y)
    for split, (_, test) in enumerate(KFold(3).split(np.arange(n_labels))):
        hidden = y.copy()
        hidden[test] = -1
        for params, score in zip(
            model.cv_results_["params"], model.cv_results_[f"split{split}_test_score"], strict=True
        ):
            plain = LapLRTELMClassifier(
                hidden=model.hidden_layer_, tol=1e-10, spread_labels=False, **params
            )
            assert plain.fit(X, hidden).score(X[test], y[test]) == pytest.approx(score)
    assert model.score(X, y) == model.best_estimator_.score(X[:n_labels], y[:n_labels])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"C1": []}, "'C1'"),
        ({"C2": [1, -1]}, "'C2'"),
        ({"cv": 1}, "'cv'"),
        ({"cv": 100}, "Lower it"),
        ({"cv": [([0, 1, 2], [2, 3])]}, "both sides"),
        ({"scoring": "acuracy"}, "'scoring'"),
        ({"hidden": "identity", "n_hidden": [3, 4]}, "one n_hidden"),
    ],
)
def test_a_bad_search_is_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        search(**settings).fit(*blobs(50))


def test_a_scorer_without_weights_gets_repeated_rows():
    X, y = blobs(300)
    weight = np.random.default_rng(0).random(300)
    plain = search(scoring=lambda model, X, y: np.mean(model.predict(X) == y)).fit(X, y, weight)
    expected = search().fit(X, y, weight).cv_results_["mean_test_score"]
    np.testing.assert_allclose(plain.cv_results_["mean_test_score"], expected, atol=0.005)


def test_widths_that_the_layer_lacks_are_not_reported():
    """Each centre stands for three rows."""
    X, y = blobs(40)
    assert set(search([10, 90], hidden="rbf").fit(X, y).cv_results_["param_n_hidden"]) == {10, 13}
    with pytest.raises(ValueError, match="only 13 units"):
        search([60, 90], hidden="rbf").fit(X, y)


@pytest.mark.parametrize(("train", "fault"), [([0, 1, 1, 2], "twice"), ([0, 1, 40], "40 labelled")])
def test_indices_that_cannot_be_followed_are_refused(train, fault):
    with pytest.raises(ValueError, match=fault):
        search(cv=[(train, [5, 6])]).fit(*blobs(40))


def test_an_automatic_layer_may_lack_several_widths():
    X = np.random.default_rng(0).normal(size=(90, 2))
    model = search([10, 100, 200], hidden="auto").fit(X, np.hypot(*X.T) > 1)
    assert model.hidden_ in ("rbf", "laplace")
    assert len(set(model.cv_results_["param_n_hidden"])) == 2


def coded(n_rows, n_levels):
    """A table whose levels are too many for an indicator each, and the level of each row."""
    rng = np.random.default_rng(0)
    levels = rng.integers(n_levels, size=n_rows)
    frame = pd.DataFrame(rng.normal(size=(n_rows, 12))).add_prefix("x")
    return frame.assign(shop=[f"s{level}" for level in levels]), levels


def test_the_layer_and_the_encoding_are_those_of_the_plain_fit():
    X, levels = coded(1600, 150)
    y = (X["x0"] * X["x1"] > 0) ^ (levels % 2 == 0) & (X["x2"] > 1)
    model = LRTELMClassifierCV(40, C1=[1, 0.01], cv=3, random_state=0).fit(X, y)
    plain = LRTELMClassifier(40, random_state=0).fit(X, y)
    assert (model.hidden_, model.hidden_layer_.encoding.folds is not None) == ("learned", True)
    np.testing.assert_allclose(model.hidden_layer_.transform(X), plain.hidden_layer_.transform(X))
    assert model.best_score_ > 0.75


@pytest.mark.parametrize(("cv", "sampled"), [(3, False), (3, True), (KFold(3), False)])
def test_labels_of_pure_noise_score_as_chance(monkeypatch, cv, sampled):
    if sampled:
        monkeypatch.setattr(sample, "_MOST_ROWS", 1000)
        monkeypatch.setattr(sample, "_FEWEST_ROWS", 1000)
    # Several draws of the labels, since only a few hundred rows judge each.
    X, draws = coded(1400, 200)[0], np.random.default_rng(1).integers(2, size=(4, 1400))
    model = LRTELMClassifierCV(150, hidden="learned", C1=[1, 0.01], cv=cv, random_state=0)
    assert np.mean([model.fit(X, y).best_score_ for y in draws]) == pytest.approx(0.5, abs=0.04)


def test_held_out_labels_reach_neither_a_learned_layer_nor_mean_targets(client):
    X, levels = coded(600, 100)
    y, half = levels % 2, np.arange(300)
    model = search(20, hidden="learned", cv=[(half, half + 300)])
    model.set_params(scoring=lambda m, X, _: abs(m.decision_function(X)).sum())
    first = model.fit(X, y).cv_results_["mean_test_score"]
    model.fit(dd.from_pandas(X, 2), np.r_[y[:300], 1 - y[300:]])
    np.testing.assert_allclose(model.cv_results_["mean_test_score"], first, rtol=1e-5)


def test_a_splitter_that_holds_out_whole_levels_finds_them_new():
    X, levels = coded(600, 60)
    by_level = list(GroupKFold(3).split(X, groups=levels))
    assert search(hidden="learned", cv=3).fit(X, levels % 2).best_score_ > 0.95
    assert search(hidden="learned", cv=by_level).fit(X, levels % 2).best_score_ < 0.65
