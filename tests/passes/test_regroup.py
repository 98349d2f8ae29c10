import dask
import dask.array as da
import numpy as np
import pytest
from distributed import Client
from numpy.testing import assert_array_equal
from scipy import sparse

from dask_twelm._passes import exchange
from dask_twelm._passes.rows import Rows
from dask_twelm._passes.runner import Runner

from ..conftest import loopback_cluster

X = np.random.default_rng(0).integers(3, size=(900, 4))
y = np.arange(900).astype(str)
# Group 6 stays empty.
GROUPS = np.random.default_rng(1).choice([0, 1, 2, 3, 4, 5, 7], 900)


@pytest.fixture(autouse=True)
def many_parts_and_stages(monkeypatch):
    monkeypatch.setattr("dask_twelm._passes.parts._PART_ROWS", 200)
    monkeypatch.setattr(exchange, "_FAN", 3)


def regrouped(runner, table):
    rows = Rows.open(runner, table, y=y, weight=np.arange(900.0))
    return rows.regroup(lambda block: GROUPS[block.index], 8)


def assert_grouped(rows, groups=GROUPS):
    blocks = rows.reduce("collect", lambda block: [block], combine=list.__add__)
    assert len(blocks) == groups.max() + 1
    for group, block in enumerate(blocks):
        assert_array_equal(block.index, np.flatnonzero(groups == group))
        assert_array_equal(sparse.csr_array(block.X).toarray(), X[block.index])
        assert_array_equal(block.y, y[block.index])
        assert_array_equal(block.weight, block.index)
    return blocks


@pytest.mark.parametrize("table", [X, sparse.csr_array(X)], ids=["dense", "sparse"])
def test_each_group_becomes_a_part_with_its_rows_in_order(table):
    rows = regrouped(Runner(), table)
    assert {type(block.X) for block in assert_grouped(rows)} == {type(table)}
    assert_grouped(rows.regroup(lambda block: block.index % 2, 2), np.arange(900) % 2)
    assert rows.source.passes == 1


def test_local_threads_keep_groups_on_disk_when_memory_is_short(monkeypatch, tmp_path):
    monkeypatch.setattr(Runner, "has_room_for", lambda *_: False)
    with dask.config.set(temporary_directory=str(tmp_path)):
        rows = regrouped(Runner(), X)
    assert len(list(tmp_path.iterdir())) == 8
    assert_grouped(rows)
    del rows
    assert not list(tmp_path.iterdir())


def test_groups_survive_a_lost_worker():
    with loopback_cluster() as cluster, Client(cluster) as client, Runner() as runner:
        rows = regrouped(runner, da.from_array(X, chunks=(70, 4)))
        holders = client.who_has(list(rows.graph.values())[:1]).popitem()[1]
        client.restart_workers(list(holders))
        assert_grouped(rows)


@pytest.mark.parametrize("group", [-1, 3])
def test_a_row_without_a_group_is_refused(group):
    with pytest.raises(ValueError, match="group from 0 to 2"):
        Rows.open(Runner(), X).regroup(lambda block: np.full(len(block), group), 3)
