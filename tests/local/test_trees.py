"""The trees of the local models, and their blend with the planes and cells."""

import pickle

import dask.array as da
import lightgbm
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.metrics import log_loss, r2_score

from dask_twelm import LocalLRTELMClassifier, LocalLRTELMRegressor, load
from dask_twelm._core.codec import restore
from dask_twelm._local import trees
from tests.onnx.runtime import assert_agrees

QUICK = {"hidden": "gaussian", "scaling": "standard", "C1": 1.0, "random_state": 0}


def thresholds(n_rows, seed=0):
    """A sum of steps, which a few smooth units cannot follow, among columns of noise."""
    rng = np.random.default_rng(seed)
    X = rng.random((n_rows, 6))
    return X, 2.0 * (X[:, 0] * 6 % 2 < 1) - 3 * (X[:, 1] > 0.8) * (X[:, 2] > 0.3)


def noisy_labels(n_rows, seed=0):
    X, score = thresholds(n_rows, seed)
    return X, 2 * score - 1 + np.random.default_rng(seed).logistic(size=n_rows) > 0


def classifier(**settings):
    return LocalLRTELMClassifier(10, **QUICK | settings)


def regressor(**settings):
    return LocalLRTELMRegressor(10, **QUICK | settings)


X, y = noisy_labels(1500)
NEW, NEW_Y = noisy_labels(2000, seed=1)


@pytest.fixture(scope="module")
def model():
    return classifier().fit(X, y)


def test_trees_find_thresholds_and_can_be_left_out(model):
    without = classifier(trees=False).fit(X, y)
    assert (without.forest_, without.blend_["trees"]) == (None, 0)
    assert model.blend_["trees"] > 0.5
    assert sum(model.blend_.values()) == pytest.approx(1, abs=0.01)
    assert model.score(NEW, NEW_Y) > max(0.78, model.global_model_.score(NEW, NEW_Y) + 0.1)
    assert model.predict_proba(NEW).max(axis=1).mean() == pytest.approx(
        model.score(NEW, NEW_Y), abs=0.04
    )
    assert np.argmax(model.feature_importances_) == 0


@pytest.mark.parametrize("n_classes", [2, 3])
def test_the_forest_is_the_mean_of_lightgbms_models(n_classes, monkeypatch):
    boosters, train = [], lightgbm.train
    rows = np.where(np.arange(X.size).reshape(X.shape) % 17 == 0, np.nan, X)

    def recorded(settings, *arguments, **options):
        booster = train(settings, *arguments, **options)
        boosters.extend([booster] * (settings["learning_rate"] != trees._QUICK["learning_rate"]))
        return booster

    monkeypatch.setattr(lightgbm, "train", recorded)
    labels = y + (X[:, 3] > 0.7) * (n_classes - 2)
    forest = classifier(trees=True, missing="mean").fit(rows, labels).forest_
    given = np.nan_to_num(rows, nan=trees.GAP).astype("f4")
    expected = np.mean([booster.predict(given, raw_score=True) for booster in boosters], axis=0)
    scores = forest(rows)
    assert len(boosters) == 4
    assert_allclose(np.diff(scores)[:, 0] if n_classes == 2 else scores, expected, atol=1e-5)


def test_chunks_workers_and_sparsity_do_not_change_the_trees(model, client):
    lazy = da.from_array(X, 433).map_blocks(sparse.csr_array)
    other = classifier().fit(lazy, da.from_array(y, 700))
    assert_array_equal(other.forest_.values, model.forest_.values)
    assert_allclose(other.predict_proba(NEW), model.predict_proba(NEW), atol=1e-3)


def test_rows_too_many_for_a_task_are_dealt_into_disjoint_shares(monkeypatch):
    seen, task = [], trees.Booster._task

    def recorded(self, *arguments):
        seen.append(arguments[-1]["index"])
        return task(self, *arguments)

    monkeypatch.setattr(trees.Booster, "_task", recorded)
    monkeypatch.setattr(trees, "_AVERAGED_ROWS", 1000)
    monkeypatch.setattr(trees, "_SHARE_BYTES", 64 * 2000)
    fitted = classifier().fit(*noisy_labels(6000))
    assert len(seen) == 3
    assert_array_equal(np.sort(np.concatenate(seen)), np.arange(6000))
    assert fitted.score(NEW, NEW_Y) > 0.78


def test_trees_are_saved_and_exported(model, tmp_path):
    model.save(tmp_path / "model")
    for loaded in (load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert_array_equal(loaded.predict_proba(NEW), model.predict_proba(NEW))
    assert_agrees(model, np.vstack([NEW, 3 * NEW]).astype("f4"))


@pytest.mark.parametrize("field", ["roots", "targets", "features", "children"])
@pytest.mark.parametrize("shift", [10**6, -(10**6)])
def test_trees_that_point_nowhere_are_refused(model, field, shift):
    with pytest.raises(ValueError, match="damaged"):
        restore("forest", vars(model.forest_) | {field: getattr(model.forest_, field) + shift})


def test_a_checkpoint_keeps_the_trees(tmp_path, monkeypatch):
    first = classifier(checkpoint=tmp_path).fit(X, y)
    monkeypatch.setattr(trees.Booster, "_task", lambda *_: pytest.fail("grown again"))
    resumed = classifier(checkpoint=tmp_path).fit(X, y)
    assert_allclose(resumed.predict_proba(NEW), first.predict_proba(NEW), atol=1e-3)


def test_several_outputs_in_unlike_units_keep_to_a_size(tmp_path):
    (rows, score), (new, truth) = thresholds(1500), thresholds(500, seed=1)
    outputs = lambda rows, score: np.c_[1e6 + 1e3 * score, (rows[:, 4] > 0.5) * 1e-3]  # noqa: E731
    fitted = regressor(max_model_size="300kB").fit(rows, outputs(rows, score))
    fitted.save(tmp_path / "model")
    assert (tmp_path / "model").stat().st_size <= 300_000
    assert r2_score(outputs(new, truth), fitted.predict(new), multioutput="raw_values").min() > 0.9
    assert_agrees(fitted, new.astype("f4"))


def test_weights_decide_between_the_trees_rows():
    heavy = classifier().fit(np.r_[X, X], np.r_[y, ~y], np.repeat([0.01, 0.2], len(y)))
    assert heavy.score(NEW, ~NEW_Y) > 0.75


def test_noise_stays_at_chance_and_no_idle_part_is_stored():
    labels = np.random.default_rng(3).random(1500) < 0.3
    fitted = classifier().fit(X, labels)
    truth = np.random.default_rng(4).random(2000) < 0.3
    assert log_loss(truth, fitted.predict_proba(NEW)) < log_loss(truth, np.full(2000, 0.3)) + 0.01
    assert (fitted.forest_, fitted.corrector_) == (None, None)


def test_trees_that_add_nothing_to_a_plane_are_not_grown_in_full(monkeypatch):
    monkeypatch.setattr(trees.Booster, "grow", lambda *_: pytest.fail("grown in full"))
    target = X @ np.arange(6) + 0.1 * np.random.default_rng(1).normal(size=len(X))
    assert regressor(hidden="identity", C1=1e-3).fit(X, target).blend_["planes"] == 1


@pytest.mark.parametrize("n_groups", [2, 5, 12])
def test_a_few_groups_do_not_cost_the_trees(n_groups):
    model = classifier().fit(X, y, groups=np.arange(len(X)) % n_groups)
    assert model.score(NEW, NEW_Y) > max(0.78, model.global_model_.score(NEW, NEW_Y) + 0.1)


def test_a_local_model_of_sixty_rows_has_intervals_and_says_what_it_chose():
    model = regressor().fit(*thresholds(60))
    assert model.predict_interval(NEW).shape == (len(NEW), 2)
    assert (model.hidden_, model.scaling_, model.C1_) == ("gaussian", "standard", 1)
