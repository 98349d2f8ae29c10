import pickle

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.metrics import log_loss
from sklearn.utils.estimator_checks import parametrize_with_checks

from dask_twelm import LocalLRTELMClassifier, LRTELMClassifier, evaluate, load
from dask_twelm._core.block import Block
from dask_twelm._core.sample import learning_share
from dask_twelm._local import fit as cells
from dask_twelm._local import growth
from tests.local.problems import chessboard, local

X, y = chessboard(3000, n_classes=3)
NEW, NEW_Y = chessboard(2000, seed=1, n_classes=3)


@pytest.fixture(scope="module", autouse=True)
def _several_branches():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(growth, "_BRANCH_ROWS", 800)
        yield


@pytest.fixture(scope="module")
def model():
    return local().fit(X, y)


def test_cells_learn_what_the_global_model_cannot(model):
    assert model.score(NEW, NEW_Y) > 0.88
    assert model.global_model_.score(NEW, NEW_Y) < 0.5
    assert (model.cell_rows_, model.n_partitions_) == (100, 2)
    assert 60 <= model.n_cells_ <= 70


def test_the_global_model_has_the_plain_estimators_planes(model):
    plain = LRTELMClassifier(**model.global_model_.get_params()).fit(X, y)
    assert_array_equal(model.global_model_.coef_, plain.coef_)
    assert_array_equal(model.hidden_layer_.transform(NEW), plain.hidden_layer_.transform(NEW))


def test_probabilities_are_as_sure_as_new_rows_allow(model):
    probabilities = model.predict_proba(NEW)
    assert_array_equal(probabilities.argmax(axis=1), model.predict(NEW))
    assert probabilities.max(axis=1).mean() == pytest.approx(model.score(NEW, NEW_Y), abs=0.03)


def test_a_row_is_predicted_alike_alone_in_a_batch_and_lazily(model):
    scores, lazy = model.decision_function(NEW), model.decision_function(da.from_array(NEW, 700))
    assert isinstance(lazy, da.Array)
    assert_allclose(lazy, scores, atol=1e-6)
    assert_allclose(model.decision_function(NEW[7:8]), scores[7:8], atol=1e-6)
    assert np.isfinite(model.predict_proba([[1e30, -1e30]])).all()


def test_chunks_workers_and_sparsity_do_not_change_the_model(model, client):
    lazy = da.from_array(X, 433).map_blocks(sparse.csr_array)
    other = local().fit(lazy, da.from_array(y, 1000))
    assert_allclose(other.decision_function(NEW), model.decision_function(NEW), atol=1e-4)


def test_a_saved_model_predicts_the_same(model, tmp_path):
    model.save(tmp_path / "model")
    for loaded in (load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert_array_equal(loaded.predict_proba(NEW), model.predict_proba(NEW))
        assert_array_equal(loaded.global_model_.predict(NEW), model.global_model_.predict(NEW))


def test_a_checkpoint_keeps_the_cells(tmp_path, monkeypatch):
    first = local(checkpoint=tmp_path).fit(X, y)
    monkeypatch.setattr(growth.CellGrower, "_routed", lambda *_: pytest.fail("moved again"))
    resumed = local(checkpoint=tmp_path).fit(X, y)
    assert_allclose(resumed.predict_proba(NEW), first.predict_proba(NEW), atol=1e-3)


def test_a_bound_on_the_size_is_kept_with_fewer_units_than_rows(tmp_path):
    rows, labels = chessboard(12_000)
    small = local(max_model_size="100kB", cell_rows="auto", n_partitions="auto").fit(rows, labels)
    small.save(tmp_path / "model")
    assert 40_000 < (tmp_path / "model").stat().st_size <= 100_000
    assert small.cell_rows_ > 1.5 * 256  # Scarce units want large cells.
    assert small.score(*chessboard(1000, seed=1)) > 0.9
    with pytest.raises(ValueError, match="less than the global model's"):
        local(max_model_size=1000).fit(X, y)


def test_a_raw_table_is_fitted_and_evaluated_with_its_cells():
    def table(rows):
        frame = pd.DataFrame({"x": rows[:, 0], "rank": (8 * rows[:, 1]).astype(int).astype(str)})
        return frame.mask(np.arange(frame.size).reshape(frame.shape) % 97 == 0)

    fitted = local().fit(table(X), y)
    accuracy = np.mean(fitted.predict(table(NEW)[["rank", "x"]]) == NEW_Y)
    assert accuracy > 0.88
    assert evaluate(fitted, table(NEW), NEW_Y)["accuracy"] == pytest.approx(accuracy)


def test_a_weight_is_the_same_as_copies_in_any_order():
    counts = np.random.default_rng(0).integers(1, 3, 500)
    copies = np.arange(500).repeat(counts)[::-1]
    weighted, repeated = local().fit(X[:500], y[:500], counts), local().fit(X[copies], y[copies])
    assert weighted.shrinkage_ > 0
    assert_allclose(weighted.predict_proba(NEW), repeated.predict_proba(NEW), atol=1e-3)


def test_weights_decide_between_rows_on_one_point():
    both, weight = np.r_[y, (y + 1) % 3], np.repeat([1.0, 9.0], len(y))
    heavy = local().fit(np.r_[X, X], both, weight)
    assert heavy.score(NEW, (NEW_Y + 1) % 3) > 0.85


@pytest.mark.parametrize("copies", [1, 3])
def test_noise_stays_at_chance_even_if_rows_are_repeated(copies):
    rng = np.random.default_rng(0)
    rows, labels = rng.normal(size=(2000, 8)), rng.integers(2, size=2000)
    fitted = local().fit(np.tile(rows, (copies, 1)), np.tile(labels, copies))
    probabilities = fitted.predict_proba(rng.normal(size=(2000, 8)))
    assert log_loss(labels, probabilities) < np.log(2) + 0.01


@pytest.mark.parametrize("giant", [False, True])
def test_groups_that_are_of_one_class_or_very_uneven_leave_enough_to_judge_by(giant):
    rows = np.random.default_rng(0).normal(size=(1500, 2))
    labels = (rows.prod(axis=1) > 0).astype(int)
    groups = np.arange(1500).clip(0, 5) if giant else np.arange(1500) % 2 + 2 * labels
    judges = ~learning_share(Block(rows, np.arange(1500), labels, groups=groups))
    assert np.bincount(labels[judges], minlength=2).min() > 100
    assert local().fit(rows, labels, groups=groups).score(-rows, labels) > 0.9


@pytest.mark.parametrize("seed", range(4))
def test_a_group_with_nearly_all_rows_costs_no_accuracy(seed):
    rows = np.random.default_rng(seed).normal(size=(1500, 2))
    labels = (rows.prod(axis=1) > 0).astype(int)
    customers = np.array([*"abcde", "unknown"])[np.arange(1500).clip(0, 5)]
    model = local().fit(da.from_array(rows, chunks=400), labels, groups=customers)
    assert model.score(-rows, labels) > 0.96


def test_what_holds_only_within_a_group_is_not_trusted():
    rng = np.random.default_rng(0)
    groups = np.arange(3000) % 300
    rows = rng.normal(size=(300, 3))[groups] + 0.01 * rng.normal(size=(3000, 3))
    labels, new = rng.integers(2, size=300)[groups], rng.normal(size=(1000, 3))
    assert local().fit(rows, labels).predict_proba(rows).max(axis=1).mean() > 0.9
    assert local().fit(rows, labels, groups=groups).predict_proba(new).max(axis=1).mean() < 0.6


def test_the_global_planes_of_many_rows_come_from_a_sample_that_keeps_small_classes(monkeypatch):
    rows = np.random.default_rng(0).normal(size=(12_000, 2))
    labels = np.where(np.hypot(*(rows - 1.5).T) < 0.4, 2, rows[:, 0] > 0)
    whole = local().fit(rows, labels).global_model_
    monkeypatch.setattr(cells, "_GLOBAL_ROWS", 3000)
    sampled = local().fit(rows, labels).global_model_
    assert sampled.n_passes_ == 3  # The survey, the subsample and the regroup.
    assert 0 < np.abs(sampled.decision_function(rows) - whole.decision_function(rows)).mean() < 0.1


@pytest.mark.parametrize(
    "setting", [{"cell_rows": 10**5}, {"n_partitions": 0}, {"max_model_size": "big"}]
)
def test_bad_settings_are_named(setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        local(**setting).fit(X, y)


@pytest.mark.filterwarnings("ignore:y holds|The number of unique classes")
@parametrize_with_checks([LocalLRTELMClassifier(20, hidden="gaussian", scaling="standard", C1=0.1)])
def test_estimator_checks(estimator, check):
    check(estimator)
