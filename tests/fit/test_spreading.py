"""Pseudo-labels help where the graph knows the classes, and never pass for real labels."""

import itertools

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.datasets import make_moons
from sklearn.exceptions import ConvergenceWarning
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler

from dask_twelm import (
    LapLRTELMClassifier,
    LapLRTELMRegressor,
    LRTELMClassifier,
    graph_term,
    load,
    nearest_neighbors,
)
from dask_twelm._fit.checkpoint import Checkpoint
from dask_twelm._graph import attached
from dask_twelm._graph import spreading as subgraphs
from dask_twelm._graph.neighbors import LeafSearch
from dask_twelm._semisupervised import graph as graph_step
from dask_twelm._semisupervised import spreading
from dask_twelm._storage.locations import Location

X, TRUTH = make_moons(400, noise=0.05, random_state=0)
EXPLICIT = {"hidden": "gaussian", "scaling": None, "C1": 0.1, "C3": 0.5, "tol": 1e-10}


def lap(spread="auto", **settings):
    return LapLRTELMClassifier(40, spread_labels=spread, unlabeled=-1, random_state=0, **settings)


def first_labels(count, truth=TRUTH):
    return np.where(np.arange(len(truth)) < count, truth, -1)


def test_the_default_follows_curved_classes_and_says_that_it_spread(tmp_path):
    model = lap().fit(X, first_labels(6))
    assert model.score(X, TRUTH) > 0.99
    assert (model.spread_labels_, model.C3_, model.n_unlabeled_) == (True, 0, 394)
    model.save(tmp_path / "model.twelm")
    assert load(tmp_path / "model.twelm").spread_labels_


@pytest.mark.parametrize("settings", [{"hidden": "rbf"}, {"C1": 1e-3}, {"C3": 0}, {"C3": 1e-3}])
def test_naming_one_setting_does_not_stop_the_spreading(settings):
    model = lap(**settings).fit(X, first_labels(6))
    assert model.spread_labels_
    assert model.score(X, TRUTH) > 0.98


def test_a_given_c3_smooths_the_planes_that_are_fitted_to_pseudo_labels():
    plain, smooth = (lap(**EXPLICIT | {"C3": C3}).fit(X, first_labels(6)) for C3 in (0, 50))
    M = graph_term(X, plain.hidden_layer_)
    assert (smooth.spread_labels_, smooth.C3_) == (True, 50)
    assert (
        np.trace(smooth.coef_ @ M @ smooth.coef_.T) < np.trace(plain.coef_ @ M @ plain.coef_.T) / 2
    )


def test_auto_gives_way_to_labels_that_are_clearly_better_alone_and_true_does_not(capsys):
    # Only a learned layer finds the two columns that matter, and no graph does.
    rows = np.random.default_rng(0).normal(size=(2_000, 20))
    truth = (rows[:, 0] * rows[:, 1] > 0).astype(int)
    model = lap(verbose=True).fit(rows, first_labels(1_000, truth))
    assert "spread_labels=False: the labels alone were clearly better" in capsys.readouterr().err
    assert model.score(rows[1_000:], truth[1_000:]) > 0.9
    assert lap(True, **EXPLICIT).fit(rows, first_labels(1_000, truth)).spread_labels_


def test_true_is_the_spreading_of_auto():
    auto, forced = (lap(spread).fit(X, first_labels(6)) for spread in ("auto", True))
    assert_array_equal(auto.coef_, forced.coef_)


def test_auto_does_not_spread_where_every_row_has_a_label():
    assert not lap().set_params(unlabeled=None).fit(X, TRUTH).spread_labels_


def test_auto_does_not_spread_over_a_graph_that_knows_nothing_of_the_classes():
    rows = np.random.default_rng(0).normal(size=(400, 3))
    truth, W = (rows[:, 0] > 0).astype(int), sparse.random_array((400, 400), density=0.01, rng=0)
    model = lap().fit(rows, first_labels(100, truth), graph=W + W.T)
    assert model.score(rows, truth) > 0.95


@pytest.mark.parametrize("seed", range(3))
def test_a_rare_class_with_as_many_labels_does_not_swallow_the_common_one(seed):
    rng, at = np.random.default_rng(seed), np.arange(1_000)
    truth, y = (at % 40 == 0).astype(int), np.full(1_000, -1)
    rows = 2 * rng.normal(size=(20, 6))[at % 20] + rng.normal(size=(1_000, 6)) + 2 * truth[:, None]
    y[1:6], y[:200:40] = 0, 1
    model, alone = lap().fit(rows, y), LRTELMClassifier(40, random_state=0)
    alone.fit(rows[y >= 0], y[y >= 0])
    assert model.spread_labels_
    assert model.score(rows, truth) > alone.score(rows, truth) - 0.02


def test_auto_refines_a_samples_labels_over_all_rows_on_a_cluster(client, monkeypatch):
    monkeypatch.setattr(graph_step, "SAMPLE_ROWS", 500)
    monkeypatch.setattr(subgraphs, "TASK_EDGES", 4_000)
    refined, refine = [], spreading.refine
    monkeypatch.setattr(spreading, "refine", lambda *given: refined.append(1) or refine(*given))
    more, truth = make_moons(1_000, noise=0.05, random_state=1)
    model = lap().fit(X[:8], TRUTH[:8], X_unlabeled=da.from_array(more, (400, 2)))
    assert model.score(more, truth) > 0.99
    assert len(refined) == 1
    assert_allclose(model.coef_, lap().fit(X[:8], TRUTH[:8], X_unlabeled=more).coef_, rtol=0.05)


def test_the_label_of_a_copy_spreads_from_the_row_that_it_copies():
    line = np.linspace(0, 1, 30)[:, None] ** 1.1
    rows = np.vstack([line, line + 5, line[:3]])
    y = np.full(len(rows), "-1")
    y[-1], y[40] = "a", "b"
    model = lap().set_params(unlabeled="-1").fit(da.from_array(rows, 20), y)
    assert_array_equal(model.predict(rows), np.repeat(["a", "b", "a"], [30, 30, 3]))


def test_a_weight_of_two_is_a_repeated_row():
    rows, y = np.random.default_rng(0).random((200, 2)), np.r_[0, 1, 0, 1, np.full(196, -1)]
    model = lap(tol=1e-10)
    weighted = model.fit(rows, y, np.r_[2, np.ones(199)]).predict_proba(rows)
    repeated = model.fit(np.r_[rows, rows[:1]], np.r_[y, 0]).predict_proba(rows)
    assert_allclose(weighted, repeated, atol=0.02)


def test_an_island_without_labels_is_left_in_doubt():
    island = np.random.default_rng(0).normal(6, 0.1, size=(80, 2))
    model = lap().fit(X, first_labels(40), X_unlabeled=island)
    assert model.predict_proba(island).max(axis=1).mean() < 0.8
    assert model.predict_proba(X).max(axis=1).mean() > 0.9


def test_random_labels_give_no_confidence_however_smoothly_they_spread():
    noise = np.random.default_rng(0).integers(2, size=400)
    assert lap().fit(X, first_labels(40, noise)).predict_proba(X).max(axis=1).mean() < 0.7


def test_a_class_without_weight_is_not_spread():
    y = np.r_[2, 2, first_labels(10)[2:]]
    assert lap(class_weight={2: 0}).fit(X, y).score(X[2:], TRUTH[2:]) > 0.98


def test_one_label_a_class_is_enough():
    y = np.full(400, -1)
    y[[TRUTH.argmin(), TRUTH.argmax()]] = 0, 1
    assert lap().fit(X, y).score(X, TRUTH) > 0.99


@pytest.mark.parametrize("spread", ["auto", False])
def test_a_warm_round_keeps_graph_layer_and_penalty(spread, monkeypatch):
    graph = nearest_neighbors(X, 7)
    monkeypatch.setattr(attached, "NeighborSearch", None)
    model = lap(spread, warm_start=True).fit(X, first_labels(6), graph=graph)
    first = model.hidden_layer_.transform(X), model.C1_, model.C3_, model.spread_labels_
    for count in (12, 40):
        model.fit(X, first_labels(count), graph=graph)
        assert_allclose(model.hidden_layer_.transform(X), first[0])
        assert first[1:] == (model.C1_, model.C3_, model.spread_labels_)
    assert model.score(X, TRUTH) > 0.97


def interruptible_fit(owner, method, **fixed):
    """A fit that gives its planes and its calls of a method, and dies past the `allowed` ones."""
    more, real = make_moons(1_500, noise=0.05, random_state=1)[0], getattr(owner, method)

    def fitted(allowed=np.inf, **settings):
        calls = []

        def counted(*given):
            if len(calls) >= allowed:
                raise KeyboardInterrupt
            return calls.append(1) or real(*given)

        with pytest.MonkeyPatch.context() as patch, dask.config.set(num_workers=1):
            patch.setattr(owner, method, counted)
            model = lap(max_cell_rows=300, **fixed, **settings)
            return model.fit(X[:8], TRUTH[:8], X_unlabeled=more).coef_, len(calls)

    return fitted


def test_a_fit_that_dies_among_the_subgraphs_resumes_from_those_that_finished(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(graph_step, "SAMPLE_ROWS", 500)
    monkeypatch.setattr(subgraphs, "TASK_EDGES", 3_000)
    monkeypatch.setattr("dask_twelm._passes.rows._BUNDLE_BYTES", subgraphs.TASK_BYTES)
    fitted = interruptible_fit(subgraphs.Rounds, "__call__")
    expected, n_subgraphs = fitted()
    with pytest.raises(KeyboardInterrupt):
        fitted(n_subgraphs - 1, checkpoint=tmp_path)
    resumed, n_again = fitted(checkpoint=tmp_path)
    assert_array_equal(resumed, expected)
    assert n_again < n_subgraphs
    monkeypatch.delattr(spreading, "refine")  # Once all have finished, no graph is searched again.
    assert_array_equal(fitted(checkpoint=tmp_path)[0], expected)


def test_no_graph_of_all_rows_is_built_for_a_term_that_does_not_help_a_sample(monkeypatch):
    monkeypatch.setattr("dask_twelm._semisupervised.penalty.SAMPLE_ROWS", 500)
    rows = np.random.default_rng(0).normal(size=(1_000, 20))
    model = lap(False, hidden="gaussian").fit(rows, first_labels(200, 1 * (rows[:, 0] > 0)))
    assert (model.C3_, model.graph_recall_) == (0, None)


@pytest.mark.parametrize("model", [lap(), LapLRTELMRegressor(40)], ids=["classes", "numbers"])
def test_unlabelled_rows_that_a_pipeline_left_unscaled_are_refused(model):
    pipeline, rows = Pipeline([("scale", StandardScaler()), ("lap", model)]), 100 * X + 1_000
    with pytest.raises(ValueError, match="Pipeline does not transform X_unlabeled"):
        pipeline.fit(rows[:12], TRUTH[:12], lap__X_unlabeled=rows[12:])


def with_gaps(rows):
    return np.where(np.arange(len(rows))[:, None] == [[50, 60]], np.nan, rows)


def widened(rows, width):
    return rows @ np.random.default_rng(0).normal(size=(2, width))


@pytest.mark.parametrize(
    ("table", "settings", "arguments"),
    [
        (sparse.csr_array(widened(X, 100)), {}, {}),
        (sparse.hstack([sparse.csr_array(X), sparse.csr_array((400, 1_200))]).tocsr(), {}, {}),
        (np.c_[widened(X, 100), np.full(400, 30)], {"metric": "cosine"}, {}),
        (pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "text": "same"}), {}, {}),
        (with_gaps(X), {"missing": "skip"}, {}),
        (X, {"max_unlabeled": 330, "class_weight": "balanced", "loss": "huber"}, {}),
        (X, {}, {"groups": np.arange(400) % 5}),
        (X, {}, {"groups": TRUTH}),
        (X, {}, {"sample_weight": np.arange(400) % 50, "graph": nearest_neighbors(X, 9)}),
    ],
    ids=[
        "sparse",
        "wide",
        "cosine",
        "frame",
        "gaps",
        "thinned",
        "groups",
        "a-group-a-class",
        "dropped",
    ],
)
def test_auto_spreads_whatever_form_the_input_takes(table, settings, arguments):
    names = np.array(["one", "two"], object)[TRUTH]
    model = lap(**settings).set_params(unlabeled="auto")
    model.fit(table, np.where(np.arange(400) < 20, names, None), **arguments)
    assert model.spread_labels_
    assert model.score(table, names) > 0.95


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_subgraphs_take_wide_sparse_rows_and_parts_that_are_all_dropped(metric, monkeypatch):
    monkeypatch.setattr(graph_step, "SAMPLE_ROWS", 300)
    monkeypatch.setattr(subgraphs, "TASK_EDGES", 1_500)
    monkeypatch.setattr("dask_twelm._passes.parts._PART_ROWS", 400)
    rows = sparse.hstack([np.c_[X, np.full(400, 5)], sparse.csr_array((400, 1_200))])
    model = lap(True, metric=metric, max_cell_rows=100, **EXPLICIT | {"C3": 0, "C1": 1e-6})
    y, weights = np.tile(first_labels(30), 2), np.repeat([1, 0], 400)
    model.fit(sparse.vstack([rows, rows]).tocsr(), y, weights)
    assert model.graph_recall_ > 0.9
    assert model.score(rows.tocsr(), TRUTH) > 0.8


@pytest.mark.parametrize("rows", [np.ones((6, 2)), np.arange(6.0)[:, None]], ids=["equal", "few"])
def test_a_degenerate_graph_still_gives_probabilities(rows):
    model = lap().fit(rows, [0, -1, -1, -1, -1, 1])
    assert_allclose(model.predict_proba(rows).sum(axis=1), 1)


def test_a_resumed_fit_ends_as_an_unbroken_one(tmp_path):
    model = lap(checkpoint=tmp_path, max_iter=1)
    with pytest.warns(ConvergenceWarning):
        model.fit(X, first_labels(10))
    resumed = model.set_params(max_iter=None, tol=1e-8).fit(X, first_labels(10))
    expected = lap(tol=1e-8).fit(X, first_labels(10))
    assert_allclose(resumed.predict_proba(X), expected.predict_proba(X), atol=0.01)


def test_a_graph_that_follows_other_columns_does_not_outvote_a_few_labels():
    gains = []
    for seed in range(12):
        rng, truth = np.random.default_rng(seed), np.arange(400) % 2
        # Five columns tell of one hidden cause, and so shape the graph. Three tell of the class.
        cause = rng.normal(size=(400, 1)) + 0.3 * rng.normal(size=(400, 5))
        rows = np.c_[cause, rng.normal(size=(400, 3)) + 1.2 * truth[:, None]]
        model = lap().fit(rows, first_labels(10, truth))
        alone = LRTELMClassifier(40, random_state=0).fit(rows[:10], truth[:10])
        gains.append(model.score(rows, truth) - alone.score(rows, truth))
    assert np.mean(gains) > -0.015


@pytest.mark.parametrize("folder", ["shared", "another fit's", "out of reach", "read-only"])
def test_a_fit_that_dies_in_the_search_keeps_the_buckets_that_workers_could_write(
    folder, tmp_path, monkeypatch
):
    monkeypatch.setattr("dask_twelm._graph.points.TASK_EDGES", 3_000)
    write, turns = Checkpoint.write, itertools.count()

    def refusing(self, name, value):
        if name.startswith("neighbors"):
            raise PermissionError(name)
        write(self, name, value)

    if folder == "another fit's":
        monkeypatch.setattr(Checkpoint, "_identity", lambda _: str(next(turns)))
    elif folder == "out of reach":
        monkeypatch.setattr(
            "dask_twelm._fit.checkpoint.Location.of", lambda _: Location("no://where")
        )
    elif folder == "read-only":
        monkeypatch.setattr(Checkpoint, "write", refusing)

    fitted = interruptible_fit(LeafSearch, "lists", spread=False, **EXPLICIT)
    expected, n_buckets = fitted()
    with pytest.raises(KeyboardInterrupt):
        fitted(n_buckets - 1, checkpoint=tmp_path)
    resumed, n_again = fitted(checkpoint=tmp_path)
    assert_allclose(resumed, expected, rtol=1e-6)
    assert n_buckets > 2
    assert n_again == (1 if folder == "shared" else n_buckets)


def test_worker_processes_write_the_lists_that_a_resumed_fit_reads(client, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # The workers are elsewhere.
    more = da.from_array(make_moons(5_000, noise=0.05, random_state=1)[0], (1_000, 2))
    model = lap(False, max_cell_rows=1_000, checkpoint=".", **EXPLICIT)
    expected = model.fit(X[:8], TRUTH[:8], X_unlabeled=more).coef_
    written = {file: file.stat().st_mtime_ns for file in tmp_path.glob("neighbors-*")}
    for file in [*tmp_path.glob("graph*"), tmp_path / "planes.npz"]:
        file.unlink(missing_ok=True)
    assert_allclose(model.fit(X[:8], TRUTH[:8], X_unlabeled=more).coef_, expected, rtol=1e-6)
    assert written == {file: file.stat().st_mtime_ns for file in tmp_path.glob("neighbors-*")}
    assert len(written) > 1
