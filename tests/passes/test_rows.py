from dataclasses import replace

import dask.array as da
import numpy as np
import pytest
from dask import delayed
from scipy import sparse

from dask_twelm._passes.flow import Flow, Records
from dask_twelm._passes.rows import Rows
from dask_twelm._passes.runner import Runner

X = np.random.default_rng(0).normal(size=(6000, 3))
y = np.arange(6000)


def weighted_sum(block):
    assert (block.y == block.index).all()
    return block.y @ block.X, len(block)


def random_chunks(rng, n):
    cuts = np.sort(rng.integers(0, n, rng.choice([0, 1, 5, 700])))
    return tuple(np.diff([0, *cuts, n]).tolist())


def check(runner, lazy_X, lazy_y):
    rows = Rows.open(runner, lazy_X, y=lazy_y)
    for version in (rows, rows.hold("keep")):
        total, count = version.reduce("sum", weighted_sum)
        np.testing.assert_allclose(total, y @ X)
        assert count == len(X)
    return rows


@pytest.mark.parametrize("seed", range(8))
def test_any_chunking_gives_every_row_once(seed):
    rng = np.random.default_rng(seed)
    lazy_X = da.from_array(X, chunks=(random_chunks(rng, len(X)), 3))
    with Runner() as runner:
        check(runner, lazy_X, da.from_array(y, chunks=(random_chunks(rng, len(X)),)))


@pytest.mark.parametrize(
    "prepare",
    [
        lambda a: a,
        lambda a: a.persist(),
        lambda a: a.rechunk((1000, 1)).rechunk((77, 3), method="p2p"),
        lambda a: a - 0 * a.mean(axis=0),
    ],
    ids=["plain", "persisted", "shuffled", "all-to-all"],
)
def test_graphs_of_any_shape_run_on_a_cluster(client, prepare):
    with Runner() as runner:
        assert runner.client is client
        check(runner, prepare(da.from_array(X, chunks=(250, 3))), y)


def test_parts_that_have_lost_most_rows_are_joined_when_held(monkeypatch):
    monkeypatch.setattr("dask_twelm._passes.parts._PART_ROWS", 10)
    rows = Rows.open(Runner(), X, y=y).hold("all")
    few = rows.map(lambda block: block.take(block.index % 1000 == 0)).hold("few", 1e-3)
    assert len(few) == rows.runner.threads < len(rows)
    assert few.reduce("rows", lambda b: list(b.y), combine=list.__add__) == list(y[::1000])


def test_small_chunks_share_a_task():
    with Runner() as runner:
        rows = Rows.open(runner, da.ones((6000, 3), chunks=(20, 3)) + 1)
    assert len(rows) <= runner.threads
    assert not rows.graph


def test_fingerprint_follows_content_and_order_only():
    def fingerprint(array):
        rows = Rows.open(Runner(), array, resumable=True)
        rows.reduce("count", len)
        return rows.source.fingerprint

    whole = X.round()
    same = [whole.astype("f2"), sparse.csr_array(whole), da.from_array(whole, chunks=(70, 3))]
    assert {fingerprint(array) for array in same} == {fingerprint(whole)}
    assert fingerprint(whole[::-1]) != fingerprint(whole)


def test_chunks_of_the_wrong_size_are_refused():
    lying = da.ones((100, 2), chunks=(50, 2)).map_blocks(lambda b: np.vstack([b, b]), dtype=float)
    with pytest.raises(ValueError, match="not of the size"):
        Rows.open(Runner(), lying).reduce("count", len)


@pytest.mark.parametrize("change", ["X", "y"])
@pytest.mark.parametrize("labels", [y, y.astype(str), y.astype(object)], ids=["int", "U", "O"])
def test_one_value_that_changes_between_passes_is_noticed(labels, change):
    arrays = {"X": np.asfortranarray(X), "y": labels.copy()}

    def live(name, like):
        return da.from_delayed(delayed(lambda: arrays[name])(), like.shape, like.dtype)

    rows = Rows.open(Runner(local=True), live("X", X), y=live("y", labels))
    rows.reduce("count", len)
    arrays["X"] = X.copy()
    rows.reduce("count", len)
    arrays[change][-1] = arrays[change][0]
    with pytest.raises(ValueError, match="changed between two passes"):
        rows.reduce("count", len)


def test_a_held_column_and_further_rows_join_every_pass(client):
    with Runner() as runner:
        rows = Rows.open(runner, da.from_array(X[:4000], chunks=(500, 3)))
        rows = rows.concat(Rows.open(runner, X[4000:]), "more")
        flow = Flow(runner)
        labels = flow.hold("labels", rows.feed(flow, "labels", lambda block: block.index))
        total, count = rows.map(lambda b, y: replace(b, y=y), labels).reduce("sum", weighted_sum)
    np.testing.assert_allclose(total, y @ X)
    assert (count, rows.n_rows, rows.source.passes) == (6000, 6000, 2)


def test_a_change_is_noticed_in_a_pass_that_feeds_an_exchange():
    live = X.copy()
    rows = Rows.open(Runner(), da.from_delayed(delayed(lambda: live)(), X.shape, float))
    rows.reduce("count", len)
    live[17, 0] += 1
    with pytest.raises(ValueError, match="changed between two passes"):
        rows.by_group("halves", lambda b: (Records(row=b.index), b.index % 2), {0: id, 1: id}, 1)
