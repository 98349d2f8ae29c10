import dask.array as da
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.metrics import roc_auc_score

import dask_twelm as dt


def needles(n_rows, n_columns=20, seed=0):
    X = np.random.default_rng(seed).normal(size=(n_rows, n_columns))
    return X, (np.sin(3 * X[:, 0]) + X[:, 1] * X[:, 2] + X[:, 3] > 0).astype(int)


def learned(n_hidden=60, **settings):
    return dt.LRTELMClassifier(n_hidden, **{"hidden": "learned", "random_state": 0} | settings)


def test_auto_learns_a_layer_that_finds_the_few_useful_columns():
    (X, y), (X_new, y_new) = needles(4_000), needles(2_000, seed=1)
    model, blind = learned(150, hidden="auto").fit(X, y), learned(150, hidden="rbf").fit(X, y)
    assert (model.hidden_, model.coef_.shape) == ("learned", (2, 150))
    assert model.score(X_new, y_new) > max(0.87, blind.score(X_new, y_new) + 0.1)
    assert set(np.argsort(model.feature_importances_)[-4:]) == {0, 1, 2, 3}
    assert model.feature_importances_.sum() == pytest.approx(1)


def test_importances_are_by_the_columns_of_a_raw_table():
    X, _ = needles(900, 4)
    town = np.array(["Bath", "Hull", "York"])[np.arange(900) % 3]
    frame = pd.DataFrame({"a": X[:, 0], "town": town, "fixed": 1.0, "b": X[:, 1]})
    importances = learned().fit(frame, town == "Hull").feature_importances_
    assert (len(importances), importances.argmax(), importances[2]) == (4, 1, 0)


@pytest.mark.parametrize("grouped", [False, True])
def test_labels_that_are_noise_give_probabilities_near_chance(grouped):
    """Over several draws: in any one, the fifty groups that judge may agree by chance."""
    sureness = []
    for rng in map(np.random.default_rng, range(4)):
        X, y, groups = rng.normal(size=(2_000, 30)), rng.integers(2, size=2_000), None
        if grouped:
            groups = np.arange(2_000) // 10
            X, y = X[groups] + 0.1 * X[::-1], y[groups]
        model = learned(200, C1=0.1).fit(X, y, groups=groups)
        assert roc_auc_score(y, model.decision_function(X)) > 0.7
        sureness.append(abs(model.predict_proba(rng.normal(size=(1_000, 30))) - 0.5).mean())
    assert np.mean(sureness) < 0.06


@pytest.mark.parametrize("hidden", ["laplace", "learned"])
@pytest.mark.parametrize("scaling", ["standard", "robust"])
def test_the_model_is_the_same_for_any_chunking_or_container(client, hidden, scaling):
    X, y = needles(1_200, 8)
    X = np.where(X > -1, 3 * X + 100, 0)
    model = learned(hidden=hidden, scaling=scaling, tol=1e-9)
    expected = model.fit(X, y).decision_function(X)
    for other in (da.from_array(X, chunks=(170, 8)), sparse.csr_array(X)):
        np.testing.assert_allclose(model.fit(other, y).decision_function(X), expected, atol=1e-6)


@pytest.mark.parametrize("hidden", ["laplace", "learned"])
def test_scores_are_the_planes_times_the_layer_and_survive_saving(tmp_path, hidden):
    X, y = needles(600, 6)
    model = learned(200, hidden=hidden).fit(X, y)
    near = X[model.novelty_.distances(X) <= model.novelty_.knots[0]]  # The others get caution.
    assert len(near) > 0.95 * len(X)
    margins = model.hidden_layer_.transform(near) @ model.coef_.T
    np.testing.assert_allclose(model.decision_function(near), margins @ [-1, 1], atol=1e-9)
    model.save(tmp_path / "model")
    np.testing.assert_array_equal(
        dt.load(tmp_path / "model").predict_proba(X), model.predict_proba(X)
    )


def test_wide_sparse_rows_with_many_classes_are_learnt_from_their_telling_columns():
    y = np.arange(600) % 40
    noise = sparse.random_array((600, 20_000), density=1e-3, rng=np.random.default_rng(0))
    X = sparse.hstack([noise, sparse.csr_array(np.eye(40)[y])], format="csr")
    model = dt.ELMClassifier(120, hidden="learned", scaling=None, random_state=0)
    assert model.fit(X[:400], y[:400]).score(X[400:], y[400:]) > 0.9
    assert model.feature_importances_[-40:].sum() > 0.5


@pytest.mark.parametrize("n_hidden", [1, 2, 5])
def test_a_handful_of_rows_and_units_is_enough(n_hidden):
    X, y = np.array([[0.0], [1], [2], [3]]), [0, 0, 1, 1]
    model = learned(n_hidden).fit(X, y)
    assert model.hidden_layer_.transform(X).shape[1] <= n_hidden
    assert np.isfinite(model.predict_proba(X)).all()


@pytest.mark.parametrize("name", [name for name in dt.__all__ if "ELM" in name])
def test_every_estimator_takes_the_layer(name):
    X, y = needles(300, 4)
    model = getattr(dt, name)(n_hidden=30, hidden="learned", random_state=0)
    assert model.fit(X, y).score(X, y) > (0.3 if "Regressor" in name else 0.75)
    assert model.feature_importances_.shape == (4,)


def test_an_automatic_width_follows_the_noise_and_a_given_one_is_kept():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3_000, 3))
    noisy, clean = X[:, 0] + 3 * rng.normal(size=3_000) > 0, X[:, 0] * X[:, 1] > 0
    assert learned("auto").fit(X, noisy).coef_.shape == (2, 333)
    assert learned("auto").fit(X, clean).coef_.shape == (2, 1_000)
    assert learned(400).fit(X, noisy).coef_.shape == (2, 400)
