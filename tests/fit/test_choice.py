import numpy as np
import pytest
from sklearn.datasets import load_digits, load_wine
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import Ridge
from sklearn.model_selection import LeaveOneGroupOut, cross_val_predict, cross_val_score

from dask_twelm import LRTELMClassifier, LRTELMClassifierCV
from dask_twelm._core.block import Block
from dask_twelm._fit.trials import held_out_ridge
from dask_twelm._solvers.losses import TwinHinge
from dask_twelm._solvers.newton import newton
from dask_twelm._solvers.objective import Monitor, Penalty
from dask_twelm._solvers.refits import held_out_margins
from dask_twelm._solvers.solve import Labeled, Problem, solve
from tests.oracles import blobs
from tests.search.test_search import clustered


@pytest.mark.parametrize("width", [8, 50])
@pytest.mark.parametrize("group_size", [1, 4, 9, 20])
def test_held_out_ridge_equals_refitting(width, group_size):
    rng = np.random.default_rng(0)
    H, targets, weight = rng.normal(size=(30, width)), rng.normal(size=(30, 2)), rng.random(30) + 1
    groups = np.arange(30) // group_size
    rows = Block(H, np.arange(30), weight=weight, groups=groups if group_size > 1 else None)
    ridge, params = Ridge(0.7, fit_intercept=False), {"sample_weight": weight}
    expected = cross_val_predict(
        ridge, H, targets, groups=groups, cv=LeaveOneGroupOut(), params=params
    )
    np.testing.assert_allclose(next(held_out_ridge(H, rows, targets, np.array([0.7]))), expected)


@pytest.mark.parametrize("group_size", [1, 3])
def test_held_out_margins_are_close_to_refitting(group_size):
    X, y = blobs(90)
    fitted = LRTELMClassifier(40, hidden="gaussian", C1=0.3, random_state=0).fit(X, y)
    groups = np.arange(90) // group_size
    rows = Block(X, np.arange(90), y, np.ones(90), groups if group_size > 1 else None)
    problem = Problem(Labeled.of(rows, 2), fitted.hidden_layer_, Penalty(0.3), TwinHinge(1.0))
    found = held_out_margins(solve(problem, newton, Monitor(1e-10, 50)), rows) @ [-1, 1]
    refit = LRTELMClassifier(hidden=FrozenEstimator(fitted.hidden_layer_), C1=0.3)
    cv = {"groups": groups, "cv": LeaveOneGroupOut(), "method": "decision_function"}
    expected = cross_val_predict(refit, X, y, **cv)
    in_sample = fitted.decision_function(X)
    assert np.abs(found - expected).mean() < 0.15 * np.abs(in_sample - expected).mean()


@pytest.mark.parametrize("load", [load_wine, load_digits])
def test_defaults_do_well_on_raw_data(load):
    X, y = load(return_X_y=True)
    assert cross_val_score(LRTELMClassifier(300, random_state=0), X, y, cv=2).mean() > 0.93


def test_noisy_labels_get_a_stronger_ridge():
    X, _ = blobs(500, n_features=2)
    clean = np.sin(3 * X[:, 0]) > X[:, 1]
    noisy = clean ^ (np.random.default_rng(0).random(500) < 0.35)
    model = LRTELMClassifier(100, hidden="gaussian", scaling="standard", random_state=0)
    assert model.fit(X, noisy).C1_ > 10 * model.fit(X, clean).C1_


def test_what_was_chosen_gives_the_same_model_when_set():
    X, y = blobs(300, 3)
    auto = LRTELMClassifier(40, random_state=0).fit(X, y)
    chosen = {"hidden": auto.hidden_, "scaling": auto.scaling_, "C1": auto.C1_}
    np.testing.assert_allclose(
        LRTELMClassifier(40, random_state=0, **chosen).fit(X, y).coef_, auto.coef_
    )


@pytest.mark.parametrize("solver", ["newton", "fixed-point"])
def test_confidence_matches_accuracy_on_new_rows_despite_overfitting(solver):
    X, y = blobs(10_600, 3, spread=0.7)
    model = LRTELMClassifier(200, hidden="gaussian", C1=0.3, solver=solver, random_state=0)
    model.fit(X[:600], y[:600])
    accuracy = model.score(X[600:], y[600:])
    assert model.score(X[:600], y[:600]) > accuracy + 0.03
    assert model.predict_proba(X[600:]).max(axis=1).mean() == pytest.approx(accuracy, abs=0.03)


def test_groups_keep_the_confidence_honest():
    X, y, groups = clustered(80)
    new = np.random.default_rng(1).normal(size=(500, 8))

    def confidence(hidden, groups):
        model = LRTELMClassifier(200, hidden=hidden, random_state=0).fit(X, y, groups=groups)
        return model.predict_proba(new).max(axis=1).mean()

    assert confidence("rbf", None) > 0.8
    assert max(confidence("rbf", groups), confidence("auto", groups)) < 0.65


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("hidden", ["gaussian", "rbf", "anchor", "identity"])
def test_far_off_rows_get_finite_probabilities(hidden, dtype):
    model = LRTELMClassifier(20, hidden=hidden, dtype=dtype).fit(*blobs(100, 3))
    far = np.array([[1e300] * 5, [-1e30, 1e30, 0, 0, 0], [1e6] * 5])
    np.testing.assert_allclose(model.predict_proba(far).sum(axis=1), 1)


def categorical(n_rows=3000):
    """Twelve one-hot levels, each of which has one label nine times in ten."""
    rng = np.random.default_rng(0)
    level = rng.integers(12, size=n_rows)
    return np.eye(12)[level], (level + (rng.random(n_rows) < 0.1)) % 2


def test_recurring_rows_are_held_out_a_copy_at_a_time():
    X, y = categorical()
    confidence = LRTELMClassifier(40, random_state=0).fit(X, y).predict_proba(X).max(axis=1)
    assert confidence.mean() == pytest.approx(0.9, abs=0.02)
    search = LRTELMClassifierCV(40, C1=[1, 0.1], random_state=0).fit(X, y)
    assert search.best_score_ == pytest.approx(0.9, abs=0.02)


def test_stray_copies_are_held_out_together():
    rng = np.random.default_rng(0)
    X, y = np.tile(rng.normal(size=(60, 20)), (3, 1)), np.tile(rng.integers(2, size=60), 3)
    assert LRTELMClassifier(100, random_state=0).fit(X, y).predict_proba(X).max() < 0.9
    assert LRTELMClassifierCV(100, C1=0.01, random_state=0).fit(X, y).best_score_ < 0.7


@pytest.mark.parametrize("weight", [1e-9, 1e4])
def test_the_ridge_follows_the_scale_of_the_weights(weight):
    X, y = blobs(200, spread=0.5)
    plain, weighted = (LRTELMClassifier(30, random_state=0).fit(X, y, w) for w in (None, weight))
    assert weighted.C1_ / weight == pytest.approx(plain.C1_, rel=0.01)


@pytest.mark.parametrize("hidden", ["gaussian", "rbf", "learned"])
def test_constant_columns_give_the_commoner_class(hidden):
    X, y = np.ones((3000, 2)), np.arange(3000) % 3 > 0
    assert LRTELMClassifier(40, hidden=hidden, random_state=0).fit(X, y).predict(X[:1])


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("n_rows", [4, 5])
def test_rows_too_few_for_two_centres_get_a_layer_that_parts_them(n_rows, seed):
    X, y = np.array([[0.0], [5.0], [0.1], [5.1], [0.2]])[:n_rows], [0, 1, 0, 1, 0][:n_rows]
    model = LRTELMClassifier(random_state=seed).fit(X, y)
    assert model.hidden_layer_.n_hidden > 1
    assert model.predict(X).tolist() == y
