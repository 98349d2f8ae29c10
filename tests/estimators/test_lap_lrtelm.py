"""The semi-supervised estimator solves the stated problem, whatever form the input takes."""

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.datasets import load_digits, make_moons, make_swiss_roll
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from dask_twelm import (
    LapLRTELMClassifier,
    LapLRTELMRegressor,
    LRTELMClassifier,
    LRTELMRegressor,
    load,
    nearest_neighbors,
    read_zarr,
    write_zarr,
)
from dask_twelm._layers.anchors import compact_matrix
from dask_twelm._semisupervised import graph as graph_step
from tests.graph.oracles import adjacency, dense_term, true_neighbors
from tests.oracles import blobs, worst_gap


def lap(n_hidden=20, **settings):
    fixed = {"hidden": "gaussian", "scaling": None, "C1": 0.1, "C3": 0.5, "random_state": 0}
    fixed |= {"spread_labels": False, "tol": 1e-10}
    return LapLRTELMClassifier(n_hidden, **fixed | settings)


def partly_labeled(n_rows=300, n_labeled=40, n_classes=3):
    """Rows, labels of which all but the first few are -1, and the true labels."""
    X, truth = blobs(n_rows, n_classes, spread=2)
    return X, np.where(np.arange(n_rows) < n_labeled, truth, -1), truth


def gap(model, X, y, W):
    M = dense_term(model.hidden_layer_.transform(X), W, model.laplacian)
    return worst_gap(model, X[y >= 0], y[y >= 0], graph_term=model.C3_ * M)


@pytest.mark.parametrize("n_hidden", [15, 90])
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"solver": "fixed-point", "edge_weights": "binary"},
        {"laplacian": "normalized", "hidden": "anchor", "C2": 3.0},
        {"C1": "auto", "C3": "auto", "hidden": "rbf"},
    ],
)
def test_planes_match_an_independent_solver(n_hidden, settings):
    X, y, _ = partly_labeled()
    model = lap(n_hidden, **settings).fit(X, y)
    assert gap(model, X, y, adjacency(*true_neighbors(X, 7), model.edge_weights)) < 1e-6
    assert model.graph_recall_ == 1


@pytest.mark.parametrize("laplacian", ["unnormalized", "normalized"])
def test_sharp_anchors_are_multiplied_as_a_sparse_matrix_without_loss(laplacian):
    X = np.random.default_rng(0).random((1_800, 2))
    y = np.where(np.arange(1_800) < 30, X[:, 0] > 0.5, -1)
    model = lap(600, hidden="anchor", laplacian=laplacian, min_support=1).fit(X, y)
    assert sparse.issparse(compact_matrix(model.hidden_layer_, X))
    assert gap(model, X, y, adjacency(*true_neighbors(X, 7))) < 1e-6


def test_neighbours_are_those_of_the_scaled_rows():
    X, y, _ = partly_labeled()
    X[:, 0] *= 1_000
    model = lap(scaling="standard", edge_weights="binary").fit(X, y)
    assert gap(model, X, y, adjacency(*true_neighbors(X / X.std(axis=0), 7), "binary")) < 1e-8


def test_under_cosine_the_length_of_a_row_is_irrelevant():
    X, y, _ = partly_labeled()
    model = lap(metric="cosine", hidden="anchor", scaling="auto", edge_weights="binary").fit(X, y)
    assert gap(model, X, y, adjacency(*true_neighbors(X, 7, "cosine"), "binary")) < 1e-8
    stretched = X * np.random.default_rng(0).uniform(0.1, 100, (len(X), 1))
    assert_allclose(model.decision_function(stretched), model.decision_function(X), atol=1e-9)


def test_without_the_graph_term_it_is_lrtelm_on_the_same_layer():
    X, y, _ = partly_labeled()
    model = lap(C3=0, hidden="anchor").fit(X, y)
    plain = LRTELMClassifier(hidden=FrozenEstimator(model.hidden_layer_), C1=0.1, tol=1e-10)
    assert_allclose(model.coef_, plain.fit(X[:40], y[:40]).coef_, atol=1e-8)


def test_given_graphs_cover_x_and_then_x_unlabeled():
    X, y, _ = partly_labeled()
    W = adjacency(*true_neighbors(X, 3))
    for graph in (sparse.coo_matrix(W), nearest_neighbors(X, 3)):
        model = lap(n_neighbors=3).fit(X[:50], y[:50], X_unlabeled=X[50:], graph=graph)
        assert gap(model, X, y, W) < 1e-6
    with pytest.raises(ValueError, match="content or order"):
        lap(n_neighbors=3).fit(X[:50], y[:50], X_unlabeled=X[:49:-1], graph=graph)


def test_a_given_graph_loses_the_edges_of_rows_without_weight():
    X, y, _ = partly_labeled()
    kept = np.arange(len(X)) % 7 != 0
    model = lap().fit(X, y, kept.astype(float), graph=nearest_neighbors(X, 7))
    W = adjacency(*true_neighbors(X, 7))[np.ix_(kept, kept)]
    assert gap(model, X[kept], y[kept], W) < 1e-6


def test_zarr_stores_sorted_by_class_on_a_cluster_give_the_model_of_one_array(client, tmp_path):
    X, y, truth = partly_labeled(4_000, 60)
    order = np.r_[np.argsort(truth[:60]), 60 + np.argsort(truth[60:])]
    X, y = X[order], y[order]
    write_zarr(tmp_path / "few.zarr", X[:60], y[:60], chunk_rows=25)
    write_zarr(tmp_path / "many.zarr", X[60:], chunk_rows=500)
    model = lap(hidden="anchor", max_cell_rows=500)
    expected = clone(model).fit(X, y).coef_
    model.fit(*read_zarr(tmp_path / "few.zarr"), X_unlabeled=read_zarr(tmp_path / "many.zarr")[0])
    assert_allclose(model.coef_, expected, atol=1e-7)
    assert 0.97 < model.graph_recall_ <= 1


@pytest.mark.parametrize("driver_rows", [0, 10_000])
def test_iterations_do_not_read_the_unlabelled_rows(driver_rows, monkeypatch):
    monkeypatch.setattr("dask_twelm._fit.targets._DRIVER_ROWS", driver_rows)
    X, y, _ = partly_labeled(400, 100)
    reads = []

    def fit(tol):
        reads.clear()
        rows = da.from_array(X, -1).map_blocks(lambda x: reads.append(1) or x, meta=X[:0])
        model = lap(accelerate=False, tol=tol).fit(rows, y)
        return model.n_iter_, model.n_passes_, len(reads)

    rough, fine = fit(1e-1), fit(1e-12)
    assert fine[0] > rough[0] + 5
    assert fine[1] == fine[2] == rough[2]


@pytest.mark.parametrize(
    "relabel",
    [
        lambda y: np.where(y < 0, np.nan, y),
        lambda y: np.array(["a", "b", "c", -1], object)[y],
        lambda y: np.array(["a", "b", "c", None], object)[y],
        lambda y: np.array(["a", "b", "c", "-1"])[y],
    ],
)
def test_every_usual_marker_means_unlabelled_in_fit_and_score(relabel):
    X, y, _ = partly_labeled()
    model, expected = lap().fit(X, relabel(y)), lap().fit(X, y)
    assert_allclose(model.coef_, expected.coef_, atol=1e-8)
    assert model.score(X, relabel(y)) == np.mean(expected.predict(X[:40]) == y[:40])


def test_minus_one_is_a_class_beside_plus_one_alone_and_ambiguity_is_warned_of():
    X, y, truth = partly_labeled(n_classes=2)
    signs = np.array([-1, 1, 0])
    with pytest.warns(UserWarning, match="unlabeled"):
        assert_array_equal(lap().fit(X, signs[truth]).classes_, [-1, 1])
    assert_array_equal(lap().fit(X, signs[y]).classes_, [0, 1])  # the usual labels: no warning
    assert_array_equal(lap(unlabeled=None).fit(X, signs[y]).classes_, [-1, 0, 1])
    model = lap(unlabeled=0).fit(X, signs[y])
    assert model.score(X, signs[y]) == np.mean(model.predict(X[:40]) == signs[y[:40]])
    with pytest.raises(ValueError, match="NaN or None, but unlabeled=0"):
        lap(unlabeled=0).fit(X, np.where(y < 0, np.nan, y + 1))


@pytest.mark.parametrize("cap", [0, 700])
def test_max_unlabeled_keeps_exactly_so_many_from_all_chunks(cap, monkeypatch):
    X, y, _ = partly_labeled(3_000)
    used, attach = [], graph_step.AttachedGraph

    def spy(rows, *arguments, **settings):
        used.append(rows.reduce("index", lambda block: set(block.index), combine=set.union))
        return attach(rows, *arguments, **settings)

    monkeypatch.setattr(graph_step, "AttachedGraph", spy)
    for rows in (X, da.from_array(X, (100, 5))):
        model = lap(max_unlabeled=cap).fit(rows, y)
    kept = sorted(used[0])
    assert used[0] == used[1]
    assert len(kept) - 40 == model.n_unlabeled_ == cap
    assert not cap or len({row // 100 for row in kept}) == 30
    assert_allclose(model.coef_, lap().fit(X[kept], y[kept]).coef_, atol=1e-7)


def test_skipped_rows_stay_out_of_the_graph_and_sparse_rows_change_nothing():
    X, y, _ = partly_labeled()
    expected = lap().fit(X, y).coef_
    gaps = np.where(np.eye(5), np.nan, X[:5])
    assert_allclose(lap(missing="skip").fit(X, y, X_unlabeled=gaps).coef_, expected, atol=1e-8)
    mixed = lap().fit(X[:99], y[:99], X_unlabeled=sparse.csr_array(X[99:]))
    assert_allclose(mixed.coef_, expected, atol=1e-8)
    with pytest.raises(ValueError, match="X_unlabeled contains NaN at row 0"):
        lap().fit(X, y, X_unlabeled=gaps)
    with pytest.raises(ValueError, match="X_unlabeled must have the columns of X"):
        lap().fit(X, y, X_unlabeled=X[:, :3])


AWKWARD = {
    "ten thousand identical rows": lambda X: np.tile(X[-1], (10_000, 1)),
    "a component without labels": lambda X: X[:50] + 25,
}


@pytest.mark.parametrize("case", AWKWARD)
def test_awkward_unlabelled_rows_do_no_harm(case):
    X, y, truth = partly_labeled()
    extra = AWKWARD[case](X)
    model = LapLRTELMClassifier(60, hidden="anchor", random_state=0).fit(X, y, X_unlabeled=extra)
    assert model.score(X, truth) > 0.9
    assert np.isfinite(model.predict_proba(extra[:50])).all()


def test_an_offset_of_1e8_changes_nothing():
    X, y, _ = partly_labeled()
    model = lap(scaling="standard")
    expected = clone(model).fit(X, y).decision_function(X)
    assert_allclose(model.fit(X + 1e8, y).decision_function(X + 1e8), expected, atol=1e-5)


def test_fewer_rows_than_neighbours():
    X = np.array([[0.0], [0.1], [5.0], [5.1]])
    model = LapLRTELMClassifier(random_state=0).fit(X, [2, -1, 3, -1])
    assert_array_equal(model.predict(X), [2, 2, 3, 3])


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("spread", ["auto", False])
def test_by_default_four_labels_are_enough_for_two_moons(spread, seed):
    X, truth = make_moons(500, noise=0.06, shuffle=False, random_state=seed)
    y = np.full(500, -1)
    y[[10, 60, 260, 310]] = truth[[10, 60, 260, 310]]
    assert LRTELMClassifier(200, random_state=0).fit(X[y >= 0], y[y >= 0]).score(X, truth) < 0.9
    model = LapLRTELMClassifier(200, unlabeled=-1, spread_labels=spread, random_state=0)
    assert model.fit(X, y).score(X, truth) > 0.98


def test_automatic_c3_keeps_the_weight_of_the_graph_as_the_rows_grow():
    X, y, _ = partly_labeled(4_000, 12)
    layer = lap(hidden="anchor").fit(X[:400], y[:400]).hidden_layer_
    small, large = (lap(hidden=layer, C3="auto").fit(X[:n], y[:n]) for n in (400, 4_000))
    assert large.C3_ < small.C3_


def test_saved_and_resumed_models_are_equal_and_no_graph_is_built_twice(tmp_path, monkeypatch):
    X, y, _ = partly_labeled()
    model = lap(hidden="anchor", C3="auto", checkpoint=tmp_path / "phases").fit(X, y)
    model.save(tmp_path / "model.twelm")
    assert load(tmp_path / "model.twelm").score(X, y) == model.score(X, y)
    monkeypatch.delattr(graph_step, "sum_term")
    assert_allclose(clone(model).fit(X, y).coef_, model.coef_, atol=1e-9)
    with pytest.raises(ValueError, match="checkpoint belongs to a fit with other data"):
        clone(model).fit(X, y, graph=sparse.eye_array(len(X)))


@pytest.mark.parametrize(
    "setting",
    [{"C3": -1}, {"n_neighbors": 0}, {"metric": "l1"}, {"laplacian": "x"}, {"max_unlabeled": 0.5}],
)
def test_a_bad_setting_is_named(setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        lap(**setting).fit(*partly_labeled()[:2])


@pytest.mark.parametrize("spread_labels", ["auto", False])
def test_a_graph_that_misleads_is_given_next_to_no_weight(spread_labels):
    # One feature in forty tells the class, so neighbours mostly resemble each other in noise.
    X = np.random.default_rng(0).normal(size=(1_200, 40))
    truth = (X[:, 0] > 0).astype(int)
    alone = LRTELMClassifier(100, random_state=0).fit(X[:200], truth[:200])
    model = LapLRTELMClassifier(100, spread_labels=spread_labels, random_state=0)
    model.fit(X[:200], truth[:200], X_unlabeled=X[200:])
    assert model.hidden_ != "anchor"
    assert model.score(X[200:], truth[200:]) > alone.score(X[200:], truth[200:]) - 0.03


def test_a_marker_of_the_wrong_type_is_refused():
    X, y, _ = partly_labeled()
    with pytest.raises(ValueError, match="Pass unlabeled='-1'"):
        lap(unlabeled=-1).fit(X, y.astype(str))
    with pytest.raises(ValueError, match="Pass unlabeled=-1"):
        lap(unlabeled="-1").fit(X, y)


def test_input_that_changes_while_the_graph_is_built_is_refused(monkeypatch):
    X, y, _ = partly_labeled()
    shift, sum_term = np.zeros(1), graph_step.sum_term

    def shifted_first(*arguments, **settings):
        shift[:] = 1
        return sum_term(*arguments, **settings)

    monkeypatch.setattr(graph_step, "sum_term", shifted_first)
    with pytest.raises(ValueError, match="changed between two passes"):
        lap().fit(da.from_array(X, chunks=100).map_blocks(lambda block: block + shift), y)


@pytest.mark.parametrize("spread_labels", ["auto", False])
@pytest.mark.parametrize("rows", ["moons", "blobs"])
def test_the_attributes_as_settings_give_the_same_model(rows, spread_labels):
    X, truth = make_moons(300, noise=0.06, random_state=0)
    if rows == "blobs":
        X, truth = blobs(300, 4, n_features=20, spread=0.5)
    y = np.where(np.arange(300) < 16, truth, -1)
    auto = LapLRTELMClassifier(40, spread_labels=spread_labels, random_state=0).fit(X, y)
    names = ("hidden", "scaling", "C1", "C3", "spread_labels")
    again = clone(auto).set_params(**{name: getattr(auto, f"{name}_") for name in names}).fit(X, y)
    assert_array_equal(again.coef_, auto.coef_)
    assert_array_equal(again.predict_proba(X), auto.predict_proba(X))


def test_soft_anchors_are_the_sharp_ones_at_a_higher_temperature():
    X, y, _ = partly_labeled()
    sharp, soft = (lap(hidden=kind).fit(X, y) for kind in ("anchor", "soft-anchor"))
    H = soft.hidden_layer_.transform(X) ** 25
    assert soft.hidden_ == "soft-anchor"
    assert_allclose(H / H.sum(axis=1, keepdims=True), sharp.hidden_layer_.transform(X), atol=1e-9)


def test_a_marker_that_no_row_has_gets_a_warning():
    X, y, _ = partly_labeled()
    with pytest.warns(UserWarning, match="No row of y is marked"):
        lap(unlabeled=-1).fit(X, y.astype(np.uint8))


def test_unlabelled_rows_may_be_a_dask_frame_but_not_a_pair():
    X, y, _ = partly_labeled()
    lazy = da.from_array(X[40:], chunks=100)
    model = lap().fit(X[:40], y[:40], X_unlabeled=lazy.to_dask_dataframe())
    assert_allclose(model.coef_, lap().fit(X, y).coef_, atol=1e-6)
    with pytest.raises(TypeError, match="not a pair"):
        lap().fit(X[:40], y[:40], X_unlabeled=(lazy, None))


def test_the_regressor_takes_the_graph_term_only_where_it_helps():
    X, angle = make_swiss_roll(1_500, random_state=0)
    model = LapLRTELMRegressor(300, random_state=0).fit(X[:40], angle[:40], X_unlabeled=X[40:])
    assert model.C3_ > 0
    assert model.score(X, angle) > 0.98

    rng = np.random.default_rng(0)
    X = rng.normal(size=(1_000, 15))
    y = X[:, 0] - X[:, 1] + rng.normal(size=1_000)
    alone = LRTELMRegressor(300, random_state=0).fit(X[:100], y[:100])
    model.fit(X[:100], y[:100], X_unlabeled=X[100:])
    assert model.C3_ == 0
    assert model.score(X[100:], y[100:]) > alone.score(X[100:], y[100:]) - 0.02


def test_digits_that_a_pipeline_left_unscaled_are_refused():
    rows, digits = load_digits(return_X_y=True)
    model = make_pipeline(StandardScaler(), LapLRTELMClassifier(10))
    with pytest.raises(ValueError, match="does not transform X_unlabeled"):
        model.fit(rows[:30], digits[:30], laplrtelmclassifier__X_unlabeled=rows[30:300])
