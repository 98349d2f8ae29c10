"""Propagation over many subgraphs equals the same scheme on one dense matrix."""

import os

import dask.array as da
import numpy as np
import pytest
from distributed import Client
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from dask_twelm._graph import propagation, spreading
from dask_twelm._graph.attached import attach_graph
from dask_twelm._graph.points import GraphSpace
from dask_twelm._graph.propagation import Propagation
from dask_twelm._passes.flow import Flow
from dask_twelm._passes.rows import Rows
from dask_twelm._passes.runner import Runner

from ..conftest import loopback_cluster
from .oracles import adjacency, curved_rows, true_neighbors

X = curved_rows(600)
W = adjacency(*true_neighbors(X, 5))
CODES = np.where(np.arange(600) % 50 == 0, np.arange(600) // 50 % 3, -1)
STRENGTHS = np.random.default_rng(0).uniform(1, 3, 600)
SEEDS = (CODES[:, None] == np.arange(3)) * STRENGTHS[:, None]


@pytest.fixture(autouse=True)
def several_parts_subgraphs_and_groups(monkeypatch):
    monkeypatch.setattr("dask_twelm._passes.parts._PART_ROWS", 250)
    monkeypatch.setattr(propagation, "TASK_EDGES", 800)
    monkeypatch.setattr(propagation, "_POOLED_SCORES", 1_000)


def prepared(runner, rows=None, graph=None, codes=CODES):
    rows = rows or Rows.open(runner, da.from_array(X, (70, 8)))
    attached = attach_graph(rows, GraphSpace(), graph, n_neighbors=5, max_cell_rows=None, seed=0)

    def seeds(block):
        return codes[block.index], STRENGTHS[block.index % 600]

    return Propagation(attached, attached.edges(5, "heat"), seeds, 3)


def gathered(runner, held):
    flow = Flow(runner)
    parts = flow.reduce("test", flow.map("test", lambda x: [x], flow.adopt(held)), list.__add__)
    index, codes, shares = (
        np.concatenate([part[name] for part in parts]) for name in ("index", "code", "share")
    )
    return codes[np.argsort(index)], shares[np.argsort(index)]


def diffused(scheme, n_sweeps, between=lambda _, scores: scores):
    scores = scheme.diffuse(scheme.map(lambda nodes: nodes.seeds.toarray()), n_sweeps)
    return scheme.labels(scheme.diffuse(scheme.map(between, scores), n_sweeps))


def assert_diffused(found, n_sweeps, W=W, seeds=SEEDS):
    walk = W / W.sum(axis=1, keepdims=True).clip(1e-300)
    scores = np.linalg.matrix_power(walk, n_sweeps) @ seeds
    reached = scores.any(axis=1)
    assert_array_equal(found[0], np.where(reached, scores.argmax(axis=1), -1))
    assert_allclose(found[1][reached], scores.max(axis=1)[reached] / scores[reached].sum(1), 1e-4)


def test_sweeps_on_a_cluster_equal_powers_of_the_random_walk(client):
    with Runner() as runner:
        assert_diffused(gathered(runner, diffused(prepared(runner), 2)), 4)


def test_no_task_holds_the_scores_of_all_rows():
    sizes = []

    def spy(_, scores):
        sizes.append(len(scores))
        return scores

    diffused(prepared(Runner()), 1, spy)
    assert sum(sizes) == 600
    assert max(sizes) < 220


def test_a_given_adjacency_loses_its_edges_to_rows_that_are_left_out():
    far = sparse.random_array((600, 600), density=0.005, rng=0)
    far, kept, runner = (far + far.T).toarray(), np.arange(600) % 7 != 3, Runner()
    rows = Rows.open(runner, X).map(lambda block: block.take(kept[block.index]))
    found = gathered(runner, diffused(prepared(runner, rows, sparse.csr_array(far)), 2))
    assert_diffused(found, 4, far[kept][:, kept], SEEDS[kept])


def test_the_label_of_a_copy_spreads_from_the_row_that_it_copies():
    runner = Runner()
    scheme = prepared(runner, Rows.open(runner, np.r_[X, X]), codes=np.r_[np.full(600, -1), CODES])
    codes, shares = gathered(runner, diffused(scheme, 3))
    assert_diffused((codes[:600], shares[:600]), 6)
    assert_array_equal(codes[600:], codes[:600])


def test_refining_mends_wrong_seeds_and_lets_no_class_swallow_another():
    truth, rng = np.where(X[:, 0] > np.quantile(X[:, 0], 0.3), 0, 1), np.random.default_rng(0)
    noisy = np.where(rng.random(600) < 0.12, rng.permutation(truth), truth)
    runner, seeds, sizes = Runner(), np.where(np.arange(600) % 2, noisy, -1), np.array([7, 3, 1e-3])
    codes, _ = gathered(runner, spreading.refine(prepared(runner, codes=seeds), sizes))
    assert np.mean(codes == truth) > 0.9

    # On a graph without gaps, plain rounds would leave only the larger class.
    far = sparse.random_array((600, 600), density=0.01, rng=0)
    codes, _ = gathered(runner, spreading.refine(prepared(runner, None, far + far.T, seeds), sizes))
    assert np.mean(codes == 1) == pytest.approx(0.3, abs=0.1)


def test_a_worker_may_be_lost_between_sweeps(tmp_path):
    def die_once(_, scores):
        try:
            (tmp_path / "died").touch(exist_ok=False)
        except FileExistsError:
            return scores
        os._exit(1)

    with loopback_cluster() as cluster, Client(cluster), Runner() as runner:
        far = sparse.csr_array(W)
        assert_diffused(gathered(runner, diffused(prepared(runner, None, far), 2, die_once)), 4)
    assert (tmp_path / "died").exists()
