import subprocess
import sys

import dask
import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from dask_twelm import write_zarr
from dask_twelm._graph import neighbors, search
from dask_twelm._graph.neighbors import NeighborGraph, nearest_neighbors
from dask_twelm._passes.runner import Runner

from .oracles import curved_rows, recall, true_neighbors


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("n_features", [3, 40])
def test_small_inputs_are_searched_exactly(metric, n_features):
    X = np.random.default_rng(0).normal(size=(700, n_features))
    graph = nearest_neighbors(X, 6, metric=metric)
    indices, distances = true_neighbors(X, 6, metric)
    assert_array_equal(graph.indices, indices)
    assert_allclose(graph.distances, distances, rtol=1e-5)
    assert graph.recall == 1


def test_small_inputs_never_import_pynndescent():
    program = (
        "import sys, numpy; from dask_twelm._graph.neighbors import nearest_neighbors;"
        "nearest_neighbors(numpy.random.default_rng(0).normal(size=(5000, 20)), 7);"
        "assert 'pynndescent' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


def test_neighbours_are_found_across_chunks_on_a_cluster(client):
    X = curved_rows(4_000)
    graph = nearest_neighbors(da.from_array(X, (300, 8)), 7, max_cell_rows=400, random_state=0)
    assert isinstance(graph.indices, da.Array)
    indices, distances = dask.compute(graph.indices, graph.distances)
    measured = recall(indices, true_neighbors(X, 7)[0])
    assert measured > 0.97
    assert graph.recall == pytest.approx(measured, abs=0.02)
    assert_allclose(distances, np.linalg.norm(X[:, None] - X[indices], axis=2), rtol=1e-5)


def test_a_seed_fixes_the_graph_whatever_the_chunks_threads_and_order():
    X = curved_rows(4_000)
    search = {"n_neighbors": 5, "max_cell_rows": 300, "random_state": 1}
    expected = nearest_neighbors(X, **search).indices
    with dask.config.set(num_workers=4):
        assert_array_equal(nearest_neighbors(da.from_array(X, (77, 3)), **search).indices, expected)
    order = np.argsort(X[:, 0])
    assert_array_equal(order[nearest_neighbors(X[order], **search).indices], expected[order])


def test_no_search_exceeds_max_cell_rows(monkeypatch):
    sizes, candidates = [], search._candidates

    def spy(points, *rest):
        sizes.append(len(points))
        return candidates(points, *rest)

    monkeypatch.setattr(search, "_candidates", spy)
    graph = nearest_neighbors(curved_rows(3_000) ** 5, 5, max_cell_rows=100, random_state=0)
    assert max(sizes) <= 100
    assert graph.indices.min() >= 0


def test_low_recall_is_measured_and_the_advice_raises_it():
    X = np.random.default_rng(0).normal(size=(3_000, 60))
    with pytest.warns(UserWarning, match="true nearest neighbours.*max_cell_rows=1600"):
        graph = nearest_neighbors(X, 7, max_cell_rows=400, random_state=0)
    assert graph.recall == pytest.approx(recall(graph.indices, true_neighbors(X, 7)[0]), abs=0.05)
    assert nearest_neighbors(X, 7, max_cell_rows=1_600, random_state=0).recall > 0.8


def test_neighbours_that_are_missed_within_a_leaf_are_not_blamed_on_the_leaves(monkeypatch):
    def guess(points, k, seed):
        return np.random.default_rng(seed).integers(len(points), size=(len(points), k))

    monkeypatch.setattr(search, "_descent_cost", lambda _: 0)
    monkeypatch.setattr(search, "_descent", guess)
    with pytest.warns(UserWarning, match="longer lists.*n_neighbors=50"):
        nearest_neighbors(curved_rows(1_000), 7, max_cell_rows=400, random_state=0)


@pytest.mark.parametrize("max_cell_rows", [None, 200])
def test_ten_thousand_identical_rows_are_one_point(max_cell_rows):
    distinct = curved_rows(1_000)
    X = np.vstack([distinct, np.tile(distinct[3], (10_000, 1))])
    graph = nearest_neighbors(da.from_array(X, (900, 8)), 5, max_cell_rows=max_cell_rows)
    indices, first = dask.compute(graph.indices, graph.first)
    assert_array_equal(first, np.r_[np.arange(1_000), np.full(10_000, 3)])
    assert_array_equal(indices, indices[first])
    assert recall(indices[:1_000], true_neighbors(distinct, 5)[0]) > 0.97


def test_lists_are_padded_when_there_are_fewer_rows_than_neighbours():
    graph = nearest_neighbors(np.array([[0.0], [1.0], [3.0], [1.0]]), 3)
    assert_array_equal(graph.indices, [[1, 2, -1], [0, 2, -1], [1, 0, -1], [0, 2, -1]])
    assert_array_equal(graph.distances[0], [1, 3, np.inf])
    assert_array_equal(nearest_neighbors(np.ones((5, 9)), 2).indices, -1)


@pytest.mark.parametrize("max_cell_rows", [None, 500])
def test_an_offset_of_1e8_costs_no_recall(max_cell_rows):
    X = curved_rows(2_000) + 1e8
    graph = nearest_neighbors(X, 7, max_cell_rows=max_cell_rows, random_state=0)
    assert recall(graph.indices, true_neighbors(X, 7)[0]) > 0.98


def test_tight_clusters_far_apart_are_still_exact():
    X = curved_rows(600) + np.repeat([0, 1e6, -1e7], 200)[:, None]
    assert_array_equal(nearest_neighbors(X, 4).indices, true_neighbors(X, 4)[0])


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("max_cell_rows", [None, 600])
def test_sparse_rows_give_the_neighbours_of_dense_ones(metric, max_cell_rows):
    X = np.maximum(curved_rows(1_500, 40), 0)
    graph = nearest_neighbors(
        sparse.csr_array(X), 5, metric=metric, max_cell_rows=max_cell_rows, random_state=0
    )
    assert recall(graph.indices, true_neighbors(X, 5, metric)[0]) > 0.97


def test_under_cosine_multiples_are_equal_and_a_zero_row_is_far_from_all():
    X = np.array([[1.0, 0], [0.1, 1], [0, 0], [3, 0]])
    graph = nearest_neighbors(X, 2, metric="cosine")
    assert_array_equal(graph.first, [0, 1, 2, 0])
    assert_array_equal(graph.indices[0], [1, 2])
    assert_allclose(graph.distances[2], 1, rtol=1e-6)


def test_without_room_in_memory_rows_wait_on_disk_and_leave_nothing(monkeypatch, tmp_path):
    X = curved_rows(3_000)
    expected = nearest_neighbors(X, 5, max_cell_rows=300, random_state=0).indices
    waiting, search_bucket = [], neighbors._search_bucket

    def spy(*arguments):
        waiting.extend(tmp_path.iterdir())
        return search_bucket(*arguments)

    monkeypatch.setattr(Runner, "room", lambda _: 0)
    monkeypatch.setattr(neighbors, "_search_bucket", spy)
    with dask.config.set(temporary_directory=str(tmp_path), num_workers=2):
        found = nearest_neighbors(X, 5, max_cell_rows=300, random_state=0).indices
    assert_array_equal(found, expected)
    assert waiting
    assert not list(tmp_path.iterdir())


def test_a_saved_graph_loads_lazily_and_equal(tmp_path):
    graph = nearest_neighbors(curved_rows(300), 4, metric="cosine")
    graph.save(tmp_path / "graph.zarr")
    loaded = NeighborGraph.load(tmp_path / "graph.zarr")
    assert isinstance(loaded.indices, da.Array)
    for name in ("indices", "distances", "first", "recall", "metric"):
        assert_array_equal(getattr(loaded, name), getattr(graph, name))
    write_zarr(tmp_path / "data.zarr", curved_rows(10))
    with pytest.raises(ValueError, match="holds no graph"):
        NeighborGraph.load(tmp_path / "data.zarr")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"n_neighbors": 0}, "n_neighbors"),
        ({"metric": "manhattan"}, "metric must be 'euclidean' or 'cosine'"),
        ({"max_cell_rows": 5}, "no room for 7 neighbours"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        nearest_neighbors(curved_rows(20), **arguments)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_nan_is_refused_with_its_place(container):
    X = curved_rows(20)
    X[11, 2] = np.nan
    with pytest.raises(ValueError, match="row 11, column 2"):
        nearest_neighbors(container(X))


@pytest.mark.parametrize("scale", [1e-50, 1e39])
def test_distances_that_float32_cannot_hold_are_refused(scale):
    with pytest.raises(ValueError, match="Scale the columns"):
        nearest_neighbors(scale * np.random.default_rng(0).normal(size=(50, 8)))


def test_many_copies_of_two_rows_are_each_others_neighbours():
    graph = nearest_neighbors(np.tile([[0.0], [1.0]], (250_000, 1)), 1, random_state=0)
    assert_array_equal(graph.indices[:, 0], np.tile([1, 0], 250_000))
