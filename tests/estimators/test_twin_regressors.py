import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.utils.estimator_checks import parametrize_with_checks

from dask_twelm import (
    ELMRegressor,
    LapLRTELMRegressor,
    LocalLRTELMRegressor,
    LRTELMClassifier,
    LRTELMRegressor,
    graph_term,
    load,
    nearest_neighbors,
)
from tests.oracles import blobs, huber_plane

GIVEN = {"hidden": "gaussian", "scaling": "standard", "C1": 0.1, "random_state": 0}


def waves(n_rows, seed=0):
    """The noise grows tenfold along the second column."""
    rng = np.random.default_rng(seed)
    X = rng.uniform(0, 1, (n_rows, 3))
    return X, 3 + np.sin(5 * X[:, 0]) + (0.03 + 0.3 * X[:, 1]) * rng.normal(size=n_rows)


def mean_plane(model, H, y, weight, graph=0.0):
    """By SciPy, from the objective in the docstring."""
    H = np.c_[H, np.ones(len(H))]
    penalty = np.pad(model.C1_ * np.eye(H.shape[1] - 1) + graph, (0, 1))
    threshold, epsilon = getattr(model, "huber_threshold_", [np.inf])[0], model.epsilon_[0]
    hinges = [(model.C2 * weight, -sign * y - epsilon, sign) for sign in (1, -1)]
    planes = [huber_plane(H, (weight, -y, 1), hinge, penalty, threshold)[1] for hinge in hinges]
    return np.mean(planes, axis=0)


@pytest.mark.parametrize("loss", ["squared", "huber"])
def test_the_model_is_the_mean_of_the_two_optimal_planes(loss):
    (X, y), weight = waves(120), np.random.default_rng(0).choice([0.5, 1, 4], 120)
    y[::10] += 5
    y -= y.mean()  # An amount would get a floor, and its total.
    model = LRTELMRegressor(10, C2=2, epsilon=0.1, loss=loss, tol=1e-10, **GIVEN).fit(X, y, weight)
    H = model.hidden_layer_.transform(X)
    expected = mean_plane(model, H, y, weight)
    assert_allclose(model.predict(X), H @ expected[:-1] + expected[-1], atol=1e-4)
    assert_allclose(model.predict(X), H @ model.coef_ + model.intercept_)


def test_the_graph_term_spans_labelled_and_unlabelled_rows():
    X, y = waves(200)
    graph, y[40:] = nearest_neighbors(X, 5), np.nan
    model = LapLRTELMRegressor(10, C3=0.5, n_neighbors=5, tol=1e-10, **GIVEN)
    apart = clone(model).fit(X[:40], y[:40], X_unlabeled=da.from_array(X[40:], 50), graph=graph)
    model.fit(X, y, graph=graph)
    H, M = model.hidden_layer_.transform(X), graph_term(X, model.hidden_layer_, graph)
    expected = mean_plane(model, H[:40], y[:40], np.ones(40), 0.5 * M)
    assert_allclose(model.predict(X), H @ expected[:-1] + expected[-1], atol=1e-4)
    assert_allclose(apart.predict(X), model.predict(X), atol=1e-6)
    assert model.n_unlabeled_ == 160
    with pytest.raises(ValueError, match="only some outputs of row 40"):
        model.fit(X, np.c_[y, np.ones(200)])


@pytest.mark.parametrize(
    "model", [LRTELMRegressor(20, C2=0, **GIVEN), ELMRegressor(20, fit_intercept=True, **GIVEN)]
)
def test_without_a_tube_it_is_ridge_regression_on_each_output(model):
    X, y = waves(200)
    model.fit(X, y := np.c_[y, 1e6 - 100 * y])
    ridge = Ridge(0.1).fit(model.hidden_layer_.transform(X), y)
    assert_allclose(model.coef_, ridge.coef_, rtol=1e-6)
    assert_allclose(model.intercept_, ridge.intercept_, rtol=1e-8)


def test_batches_join_a_fit_with_an_intercept():
    X, y = waves(300)
    y += 1e4
    model = ELMRegressor(20, fit_intercept=True, **GIVEN).fit(X[:100], y[:100])
    model.partial_fit(X[100:], y[100:])
    ridge = Ridge(0.1).fit(model.hidden_layer_.transform(X), y)
    assert_allclose(
        np.r_[model.coef_, model.intercept_], np.r_[ridge.coef_, ridge.intercept_], 1e-5
    )
    with pytest.raises(ValueError, match="fit_intercept cannot change"):
        model.set_params(fit_intercept=False).partial_fit(X, y)
    assert model.fit(X, y - 1e4).intercept_ == 0


def test_the_default_keeps_up_with_a_line_in_any_units():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(900, 30))
    y = X @ rng.normal(size=30) + rng.normal(size=900)
    model = LRTELMRegressor(60, random_state=0)
    scores = [model.fit(X[:300], t[:300]).score(X[300:], t[300:]) for t in (y, y + 1e6, y * 1e-6)]
    assert scores[0] > LinearRegression().fit(X[:300], y[:300]).score(X[300:], y[300:]) - 1e-3
    assert_allclose(scores, scores[0], atol=1e-6)


def test_hubers_loss_ignores_wild_targets():
    X, y = waves(1000)
    clean = LRTELMRegressor(40, random_state=0).fit(X, y).score(*waves(1000, 1))
    y[::20] *= 100
    model = LRTELMRegressor(40, loss="huber", random_state=0).fit(X, y)
    assert model.score(*waves(1000, 1)) > clean - 0.02


def test_hubers_loss_resists_wrong_labels_far_from_the_border():
    X, y = blobs(4000, spread=2)
    model, wrong = LRTELMClassifier(60, **GIVEN), y[:1000].copy()
    scores = model.fit(X[:1000], wrong).decision_function(X[:1000])
    wrong[np.random.default_rng(0).choice(np.argsort(-abs(scores))[:400], 120, False)] ^= 1
    squared, huber = (
        model.set_params(loss=loss).fit(X[:1000], wrong).score(X[1000:], y[1000:])
        for loss in ("squared", "huber")
    )
    assert huber > squared
    with pytest.raises(ValueError, match="Newton"):
        model.set_params(solver="fixed-point").fit(X, y)


def test_intervals_cover_and_follow_the_noise():
    model, (X, y) = LRTELMRegressor(40, **GIVEN).fit(*waves(2500)), waves(5000, 1)
    for coverage in (0.5, 0.9):
        low, high = model.predict_interval(X, coverage).T
        assert abs(((low < y) & (y < high)).mean() - coverage) < 0.03
    assert (high - low)[X[:, 1] > 0.8].mean() > 3 * (high - low)[X[:, 1] < 0.2].mean()
    for coverage, cause in [(90, "between 0 and 1"), (0.99999, "needs more")]:
        with pytest.raises(ValueError, match=cause):
            model.predict_interval(X, coverage)


def test_intervals_for_new_groups_allow_for_what_a_group_shares():
    def patients(seed):
        rng, group = np.random.default_rng(seed), np.arange(600) // 10
        X = rng.normal(size=(60, 5))[group] + 0.01 * rng.normal(size=(600, 5))
        return X, rng.normal(size=60)[group] + 0.05 * rng.normal(size=600), group

    (X, y, groups), (X_new, y_new, _) = patients(0), patients(1)
    model, covered = LRTELMRegressor(100, hidden="rbf", random_state=0), []
    for given in (None, groups):
        low, high = model.fit(X, y, groups=given).predict_interval(X_new).T
        covered.append(((low < y_new) & (y_new < high)).mean())
    assert min(covered) > 0.8


def test_a_local_model_of_a_raw_table_with_outputs_in_unlike_units(client, tmp_path):
    rng = np.random.default_rng(0)
    X, kind = rng.random((4000, 2)), rng.choice(["a", "b"], 4000)
    y = np.c_[1e-4 * np.sin(20 * X).prod(axis=1), 1e4 * (np.cos(25 * X[:, 0]) + (kind == "a"))]
    frame = pd.DataFrame({"u": X[:, 0], "v": X[:, 1], "kind": kind})
    model = LocalLRTELMRegressor(30, random_state=0).fit(frame[:3500], y[:3500])
    assert model.score(frame[3500:], y[3500:]) > 0.9 > model.global_model_.score(frame, y)
    model.save(tmp_path / "model")
    lazy = pytest.importorskip("dask.dataframe").from_pandas(frame[3500:], npartitions=2)
    bounds = load(tmp_path / "model").predict_interval(lazy).compute()
    assert_allclose(bounds, model.predict_interval(frame[3500:]), rtol=1e-5)
    inside = (bounds[:, :, 0] < y[3500:]) & (y[3500:] < bounds[:, :, 1])
    assert_allclose(inside.mean(axis=0), 0.9, atol=0.06)


def test_a_fit_resumes_from_a_checkpoint_and_from_a_warm_start(tmp_path):
    X, y = waves(400)
    model = LRTELMRegressor(20, C2=30, epsilon=0.2, tol=1e-10, **GIVEN)
    whole = clone(model).fit(X, y)
    with pytest.warns(ConvergenceWarning):
        model.set_params(checkpoint=tmp_path, max_iter=3).fit(X, y)
    assert model.set_params(max_iter=None).fit(X, y).n_iter_ < whole.n_iter_
    assert_allclose(model.predict(X), whole.predict(X), atol=1e-6)
    model.set_params(checkpoint=None, warm_start=True).fit(X, y + 7)
    assert_allclose(model.predict(X), whole.predict(X) + 7, atol=1e-6)


@pytest.mark.parametrize("n_levels", [1, 3])
@pytest.mark.parametrize("estimator", [LRTELMRegressor, LocalLRTELMRegressor])
def test_intervals_hold_for_each_of_a_few_rows_that_recur(estimator, n_levels):
    rng = np.random.default_rng(0)
    level = rng.integers(n_levels, size=8000)
    X, y = level[:, None], 5 * level + (1 + level) * rng.normal(size=8000)
    low, high = estimator(20, random_state=0).fit(X, y).predict_interval(X).T
    covered = np.bincount(level, (low < y) & (y < high)) / np.bincount(level)
    assert_allclose(covered, 0.9, atol=0.04)


def test_the_bound_on_a_local_model_allows_for_its_intervals(tmp_path):
    X = np.random.default_rng(0).random((900, 2))
    model = LocalLRTELMRegressor(20, max_model_size="200kB", **GIVEN).fit(
        X, np.sin(12 * X[:, [0, 1] * 2])
    )
    model.save(tmp_path / "model")
    assert model.n_cells_ > 0
    assert (tmp_path / "model").stat().st_size <= 200_000


@parametrize_with_checks(
    [
        LRTELMRegressor(20, hidden="rbf", scaling="standard", tol=1e-10, random_state=0),
        LapLRTELMRegressor(20, hidden="rbf", scaling="standard", tol=1e-10, random_state=0),
        LocalLRTELMRegressor(20, hidden="rbf", scaling="standard", tol=1e-10, random_state=0),
    ]
)
def test_scikit_learn_contract(estimator, check):
    check(estimator)
