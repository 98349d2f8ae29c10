from functools import partial

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from dask_twelm import LRTELMClassifier
from dask_twelm._graph import points, term
from dask_twelm._graph.attached import AttachedGraph, Weighting
from dask_twelm._graph.neighbors import NeighborGraph, nearest_neighbors
from dask_twelm._graph.term import graph_term
from dask_twelm._passes.rows import Rows
from dask_twelm._passes.runner import Runner

from .oracles import adjacency, curved_rows, dense_term, true_neighbors

WEIGHTS = np.random.default_rng(0).normal(size=(8, 30))


def layer(X):
    return 5 + np.tanh(X @ WEIGHTS)


def assert_same_term(found, expected, tolerance=1e-10):
    assert_allclose(found, expected, atol=tolerance * np.abs(expected).max(), rtol=0)


@pytest.fixture
def small_leaves(monkeypatch):
    monkeypatch.setattr(term, "_layout", partial(term._layout, leaf_rows=150))


@pytest.mark.usefixtures("client", "small_leaves")
@pytest.mark.parametrize(
    ("edge_weights", "kind"), [("heat", "unnormalized"), ("binary", "normalized")]
)
def test_distributed_term_equals_the_dense_product(edge_weights, kind):
    X = curved_rows(4_100)
    lazy = da.from_array(X, (500, 8))
    graph = nearest_neighbors(lazy, 6, max_cell_rows=400, random_state=0)
    found = graph_term(lazy, layer, graph, edge_weights=edge_weights, laplacian=kind)
    W = adjacency(graph.indices, graph.distances, edge_weights)
    assert_same_term(found, dense_term(layer(X), W, kind))


@pytest.mark.parametrize("kind", ["unnormalized", "normalized"])
@pytest.mark.parametrize("edge_weights", ["heat", "binary"])
def test_term_on_a_graph_built_on_the_way(edge_weights, kind):
    X = curved_rows(300)
    found = graph_term(X, layer, n_neighbors=4, edge_weights=edge_weights, laplacian=kind)
    W = adjacency(*true_neighbors(X, 4), edge_weights)
    assert_same_term(found, dense_term(layer(X), W, kind), 1e-6)


@pytest.mark.usefixtures("small_leaves")
@pytest.mark.parametrize("kind", ["unnormalized", "normalized"])
def test_an_adjacency_is_used_as_given_even_if_it_ignores_distance(kind, monkeypatch):
    # Such edges overflow the leaves.
    monkeypatch.setattr(term, "_most_nodes", lambda _: 200)
    monkeypatch.setattr(points, "TASK_EDGES", 2_000)
    X = curved_rows(3_000)
    W = sparse.random_array((3_000, 3_000), density=0.002, rng=0)
    W = W + W.T + sparse.eye_array(3_000)
    with dask.config.set(num_workers=3):
        found = graph_term(X, layer, W, laplacian=kind)
    assert_same_term(found, dense_term(layer(X), W.toarray(), kind))


@pytest.mark.usefixtures("small_leaves")
def test_the_shares_of_finished_buckets_are_not_made_again(monkeypatch):
    monkeypatch.setattr(points, "TASK_EDGES", 2_000)
    X, journal = curved_rows(1_000), []
    graph = AttachedGraph(Rows.open(Runner(), X), points.GraphSpace(), None, 5, None, seed=0)
    summed = partial(term.sum_term, graph, Weighting(5, True), layer, 30, False, lambda _: journal)
    expected = dense_term(layer(X), adjacency(*true_neighbors(X, 5)))
    assert_same_term(summed(), expected, 1e-6)

    calls, product, _ = [], term._product, journal.pop(1)
    monkeypatch.setattr(term, "_product", lambda *given: calls.append(1) or product(*given))
    assert_same_term(summed(), expected, 1e-6)
    assert len(calls) == 1 < len(journal)


def test_float32_units_with_a_large_mean_keep_their_precision():
    X = curved_rows(1_000)

    def single(rows):
        return (layer(rows) + 1_000).astype(np.float32)

    graph = nearest_neighbors(X, 5)
    H = single(X).astype(float) - 1_005
    expected = dense_term(H, adjacency(graph.indices, graph.distances))
    assert_same_term(graph_term(X, single, graph), expected, 1e-5)


def test_duplicates_and_sparse_rows_change_nothing():
    X = np.maximum(curved_rows(400), -0.2) + 0.2
    expected = graph_term(X, layer)
    assert_same_term(graph_term(np.vstack([X, np.tile(X[0], (10_000, 1))]), layer), expected)
    assert_same_term(graph_term(sparse.csr_array(X), layer), expected, 1e-6)


def test_a_stored_graph_serves_fewer_neighbours_too(tmp_path):
    X = curved_rows(500)
    nearest_neighbors(X, 9).save(tmp_path / "graph.zarr")
    graph = NeighborGraph.load(tmp_path / "graph.zarr")
    assert_same_term(
        graph_term(X, layer, graph, n_neighbors=4), graph_term(X, layer, n_neighbors=4)
    )
    with pytest.warns(UserWarning, match="lists 9 neighbours"):
        graph_term(X, layer, graph, n_neighbors=12)


def test_a_graph_is_refused_for_other_rows():
    X = curved_rows(200)
    term = partial(graph_term, hidden_layer=layer, graph=nearest_neighbors(X, 3))
    changed = X.copy()
    changed[150, 2] += 1e-9
    for other in (changed, X[::-1]):
        with pytest.raises(ValueError, match="differ from these in content or order"):
            term(other)
    with pytest.raises(ValueError, match="has 200 rows, but the data has 199"):
        term(X[1:])


@pytest.mark.parametrize(
    ("W", "message"),
    [
        (sparse.eye_array(9), "shape"),
        (sparse.eye_array(10, k=1), "not symmetric"),
        (-sparse.eye_array(10), "negative"),
    ],
)
def test_a_bad_adjacency_is_refused(W, message):
    with pytest.raises(ValueError, match=message):
        graph_term(curved_rows(10), layer, W)


def test_a_layer_finds_its_columns_by_name():
    frame = pd.DataFrame(np.random.default_rng(0).random((30, 2)), columns=["a", "b"])
    layer = LRTELMClassifier(5).fit(frame, np.arange(30) % 2).hidden_layer_
    np.testing.assert_allclose(graph_term(frame[["b", "a"]], layer), graph_term(frame, layer))
