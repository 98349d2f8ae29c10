from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from dask_twelm._graph import layout, search
from dask_twelm._graph.layout import CentreTree, Cover, Layout
from dask_twelm._graph.points import GraphSpace
from dask_twelm._graph.search import empty_shortlist, merge_into

from .oracles import curved_rows, recall, true_neighbors


@pytest.mark.slow
def test_two_pynndescent_searches_run_at_once_in_one_process(monkeypatch):
    monkeypatch.setattr(search, "_descent_cost", lambda _: 0)
    X = np.random.default_rng(0).normal(size=(1_500, 20)) + 1e8
    X.setflags(write=False)
    with ThreadPoolExecutor(2) as pool:
        jobs = [pool.submit(search.search_leaf, X, 6, max_rows=2_000, seed=0) for _ in range(2)]
        (_, first), (_, second) = (job.result() for job in jobs)
    assert_array_equal(first, second)
    assert recall(first, true_neighbors(X, 6)[0]) > 0.97


def test_an_oversized_leaf_is_searched_in_overlapping_halves():
    X = curved_rows(2_000)
    _, found = search.search_leaf(X, 5, max_rows=700, seed=0)
    assert recall(found, true_neighbors(X, 5)[0]) > 0.97


@pytest.mark.parametrize("unit", [1e-6, 1.0, 1e6])
def test_a_known_reach_loses_no_neighbour_within_it(unit):
    X = unit * (np.random.default_rng(0).normal(size=(700, 12)) + 100)
    expected, distances = true_neighbors(X, 5)
    _, found = search.search_leaf(X, 5, max_rows=700, seed=0, reach=distances[:, 2])
    assert_array_equal(found[:, :3], expected[:, :3])
    assert (found[:, 4] < 0).mean() > 0.5


def test_merging_drops_repeats_and_padding_and_breaks_ties_by_row():
    distances, ids = empty_shortlist(1, 3, np.float32)
    offered = np.array([[1, 2, np.inf], [1, 2, 5]], np.float32)
    merge_into(distances, ids, np.zeros(2, int), offered, np.array([[7, 9, -1], [7, 4, 1]]))
    assert_array_equal(ids, [[7, 4, 9]])


def test_a_tree_of_several_levels_finds_the_nearest_leaves(monkeypatch):
    monkeypatch.setattr(layout, "_BRANCHES", 8)
    X = curved_rows(4_000)
    tree = CentreTree.grow(X, 200, seed=0)
    assert len(tree.levels) == 3
    distances = np.linalg.norm((X - tree.origin)[:, None] - tree.levels[-1][0], axis=2)
    assert recall(tree.nearest(X, 2), distances.argsort(axis=1)[:, :2]) > 0.99


def test_a_leaf_too_large_for_a_task_is_dealt_out_by_hash():
    X = np.linspace(0, 1, 600)[:, None]
    tree = CentreTree.grow(X, 2, seed=0)
    dealt = Layout.of(Cover(tree, 1, np.array([300, 100])), 4, most_rows=100)
    identities = np.random.default_rng(0).integers(2**64, size=600, dtype=np.uint64)
    placed = dealt.leaves(GraphSpace(), X, identities)
    in_first = tree.nearest(X, 1) == 0
    assert np.bincount(placed[in_first]).min() > in_first.sum() / 4
    assert set(placed[in_first]) == {0, 1, 2}
    assert set(placed[~in_first]) == {3}
