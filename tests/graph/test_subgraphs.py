"""Guesses are refined over a graph that no task holds whole."""

import os

import dask
import dask.array as da
import numpy as np
import pytest
from distributed import Client
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from dask_twelm import nearest_neighbors
from dask_twelm._graph import spreading
from dask_twelm._graph.attached import AttachedGraph, Weighting
from dask_twelm._graph.points import GraphSpace
from dask_twelm._graph.spreading import RandomWalk, Rounds, refine
from dask_twelm._passes.flow import Records
from dask_twelm._passes.rows import Rows
from dask_twelm._passes.runner import Runner

from ..conftest import loopback_cluster
from .oracles import adjacency, curved_rows, true_neighbors

X = curved_rows(2_400)
TRUTH = (X[:, 0] > np.quantile(X[:, 0], 0.3)).astype(int)
SEEDED = np.arange(0, len(X), 3)
NOISY = np.where(SEEDED % 10 == 0, 1 - TRUTH[SEEDED], TRUTH[SEEDED])
ROUNDS = Rounds(4, np.ones(2))


@pytest.fixture
def small_subgraphs(monkeypatch):
    monkeypatch.setattr(spreading, "TASK_EDGES", 4_000)


def refined(
    rows=X, given=None, at=SEEDED, codes=NOISY, rounds=ROUNDS, journal=None, keep=None, seed=0
):
    with Runner() as runner:
        opened = Rows.open(runner, rows)
        opened = opened if keep is None else opened.map(lambda block: block.take(keep[block.index]))
        graph = AttachedGraph(opened, GraphSpace(), given, 7, 400, seed)
        guesses = Records(index=at, code=codes, share=np.ones(len(at)))
        found, recall = refine(graph, Weighting(7, True), guesses, rounds, 1, lambda _: journal)
    return found.take(np.argsort(found["index"])), recall


def assert_same(found, expected):
    assert_array_equal(found["index"], expected["index"])
    assert_array_equal(found["code"], expected["code"])
    assert_allclose(found["share"], expected["share"], atol=1e-6)


def test_a_round_is_a_power_of_the_random_walk_and_a_shift_of_each_class():
    W = adjacency(*true_neighbors(X[:300], 5))
    start = np.eye(3, dtype=np.float32)[np.arange(300) % 3]
    found = RandomWalk(sparse.csr_array(W)).round(start, np.ones(3), slice(None))
    shifts = found - np.linalg.matrix_power(W / W.sum(axis=1, keepdims=True), 10) @ start
    assert_allclose(shifts, shifts[:1].repeat(300, axis=0), atol=1e-5)


@pytest.mark.parametrize("kind", ["searched", "lists"])
def test_subgraphs_mend_wrong_seeds_as_the_whole_graph_does(kind, monkeypatch):
    given = None if kind == "searched" else nearest_neighbors(X, 7)
    whole, _ = refined(given=given)
    monkeypatch.setattr(spreading, "TASK_EDGES", 4_000)
    cut, recall = refined(given=given, journal=(journal := []))
    assert sum(map(len, journal)) > 2
    assert_array_equal(cut["index"], np.unique(cut["index"]))
    assert len(cut["index"]) > 0.99 * len(X)
    # Where the cuts fall is a matter of chance.
    cuts = [cut, *(refined(given=given, seed=seed)[0] for seed in (1, 2, 3))]
    right = [np.mean(each["code"] == TRUTH[each["index"]]) for each in cuts]
    assert np.mean(right) > np.mean(TRUTH[SEEDED] == NOISY)
    assert np.mean([np.mean(each["code"] == whole["code"][each["index"]]) for each in cuts]) > 0.9
    assert recall > 0.95


def test_an_adjacency_that_does_not_follow_x_keeps_all_its_edges(monkeypatch):
    given = sparse.csr_array(adjacency(*true_neighbors(X, 7)))
    unrelated = np.random.default_rng(0).normal(size=X.shape)
    whole, _ = refined(unrelated, given)
    monkeypatch.setattr(spreading, "TASK_EDGES", 4_000)
    assert_same(refined(unrelated, given)[0], whole)
    assert np.mean(whole["code"] == TRUTH[whole["index"]]) > np.mean(TRUTH[SEEDED] == NOISY)


def test_no_class_swallows_another_on_a_graph_without_gaps():
    far = sparse.random_array((2_400, 2_400), density=0.003, rng=0)
    found, _ = refined(given=far + far.T, codes=TRUTH[SEEDED])
    assert np.mean(found["code"] == 0) == pytest.approx(0.3, abs=0.1)


@pytest.mark.usefixtures("small_subgraphs")
def test_chunks_and_workers_change_nothing(client):
    with dask.config.set(scheduler="threads", num_workers=3):
        expected, recall = refined()
    found, same_recall = refined(da.from_array(X, (170, 8)))
    assert_same(found, expected)
    assert same_recall == recall


@pytest.mark.usefixtures("small_subgraphs")
def test_finished_subgraphs_are_not_searched_again(monkeypatch):
    expected, _ = refined(journal=(journal := []))
    pieces = [{group: result} for piece in journal for group, result in piece.items()]
    calls, search = [], spreading._search_and_refine
    monkeypatch.setattr(spreading, "_search_and_refine", lambda *a: calls.append(1) or search(*a))
    assert_same(refined(journal=pieces[1:])[0], expected)
    assert len(calls) == 1 < len(pieces) - 1


@pytest.mark.parametrize("most_edges", [4_000, 10**6])
def test_the_seed_of_a_copy_spreads_from_the_row_that_it_copies(most_edges, monkeypatch):
    monkeypatch.setattr(spreading, "TASK_EDGES", most_edges)
    expected, _ = refined()
    found, _ = refined(np.r_[X, X], at=SEEDED + len(X))
    assert_array_equal(found["code"], np.tile(expected["code"], 2))


def test_a_row_that_is_left_out_carries_no_label():
    path, line = sparse.eye_array(9, k=1) + sparse.eye_array(9, k=-1), np.arange(9.0)[:, None]
    seed = {"at": np.arange(2), "codes": np.zeros(2, int)}
    assert_array_equal(refined(line, path, **seed)[0]["index"], range(9))
    assert_array_equal(refined(line, path, keep=np.arange(9) != 4, **seed)[0]["index"], range(4))


@pytest.mark.usefixtures("small_subgraphs")
def test_a_worker_may_be_lost_among_the_subgraphs(tmp_path):
    class DyingOnce(Rounds):
        def __call__(self, *arguments):
            try:
                (tmp_path / "died").touch(exist_ok=False)
            except FileExistsError:
                return super().__call__(*arguments)
            os._exit(1)

    expected, _ = refined()
    with loopback_cluster() as cluster, Client(cluster):
        assert_same(refined(da.from_array(X, 800), rounds=DyingOnce(4, np.ones(2)))[0], expected)
    assert (tmp_path / "died").exists()
