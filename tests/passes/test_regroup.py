import logging

import dask
import dask.array as da
import numpy as np
import pytest
from dask.task_spec import DataNode
from distributed import get_task_stream
from numpy.testing import assert_array_equal
from scipy import sparse

from dask_twelm._core.block import Block
from dask_twelm._fit.checkpoint import Checkpoint
from dask_twelm._passes.flow import Flow, Records
from dask_twelm._passes.rows import Rows
from dask_twelm._passes.runner import Runner, task_name

X = np.random.default_rng(0).integers(3, size=(900, 4))
y = np.arange(900).astype(str)
# Group 6 stays empty.
GROUPS = np.random.default_rng(1).choice([0, 1, 2, 3, 4, 5, 7], 900)
LARGE = 2**30


@pytest.fixture(autouse=True)
def many_parts(monkeypatch):
    monkeypatch.setattr("dask_twelm._passes.parts._PART_ROWS", 200)


@pytest.fixture(params=["threads", "cluster"])
def runner(request):
    if request.param == "cluster":
        request.getfixturevalue("client")
    with Runner() as runner:
        yield runner


def route(block):
    return Records(**block.columns()), GROUPS[block.index]


def regrouped(runner, table=X, kernel=lambda block: block, n_bytes=LARGE, journal=None):
    rows = Rows.open(runner, table, y=y, weight=np.arange(900.0))
    kernels = dict.fromkeys(range(8), lambda records: kernel(Block(**records.columns)))
    return rows.by_group("group", route, kernels, n_bytes, journal)


def assert_grouped(blocks):
    assert list(blocks) == list(range(8))
    for group, block in blocks.items():
        assert_array_equal(block.index, np.flatnonzero(group == GROUPS))
        assert_array_equal(sparse.csr_array(block.X).toarray(), X[block.index])
        assert_array_equal(block.y, y[block.index])
        assert_array_equal(block.weight, block.index)


@pytest.mark.parametrize("n_bytes", [1, LARGE])
@pytest.mark.parametrize("table", [X, sparse.csr_array(X)], ids=["dense", "sparse"])
def test_each_kernel_gets_the_rows_of_its_group_in_order(runner, table, n_bytes):
    blocks = regrouped(runner, table, n_bytes=n_bytes)
    assert_grouped(blocks)
    assert {type(block.X) for block in blocks.values()} == {type(table)}


def test_a_cluster_runs_one_task_for_each_part_and_target_and_logs_nothing(client, caplog):
    log = logging.getLogger("distributed.shuffle._scheduler_plugin")
    log.addHandler(caplog.handler)
    with Runner() as runner, get_task_stream() as stream:
        assert_grouped(regrouped(runner, da.from_array(X, (180, 4))))
    log.removeHandler(caplog.handler)
    assert len(stream.data) == 5 + 1 + 8
    assert not caplog.records


def test_local_threads_keep_rows_on_disk_when_memory_is_short(monkeypatch, tmp_path):
    monkeypatch.setattr(Runner, "room", lambda _: 0)
    with dask.config.set(temporary_directory=str(tmp_path)):
        found = regrouped(Runner(), kernel=lambda block: (block, len(list(tmp_path.iterdir()))))
    assert_grouped({group: block for group, (block, _) in found.items()})
    assert {n_files for _, n_files in found.values()} == {5}
    assert not list(tmp_path.iterdir())


def test_a_journal_keeps_finished_groups_whose_rows_then_stay_put(monkeypatch, tmp_path):
    calls, moved, shuffle = [], [], Flow.shuffle

    def failing(block):
        calls.append(block)
        return len(block) if len(calls) < 4 else 1 / 0

    def counting(self, sources, n_targets):
        values = {key: node({}) for key, node in self.graph.items()}
        moved.append(sum(len(source(values)[1]["index"]) for source in sources))
        return shuffle(self, sources, n_targets)

    monkeypatch.setattr(Flow, "shuffle", counting)
    with dask.config.set(scheduler="sync"), pytest.raises(ZeroDivisionError):
        regrouped(Runner(), kernel=failing, journal=Checkpoint(tmp_path).journal("sizes"))
    for _ in range(2):
        sizes = regrouped(Runner(), kernel=len, journal=Checkpoint(tmp_path).journal("sizes"))
        assert list(sizes.values()) == np.bincount(GROUPS).tolist()
    assert moved == [900, 900 - sum(map(len, calls[:3]))]


def test_an_error_in_a_route_or_a_kernel_reaches_the_caller_as_it_is(runner):
    with pytest.raises(ZeroDivisionError):
        regrouped(runner, kernel=lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        Rows.open(runner, X).by_group("group", lambda _: 1 / 0, {0: len}, 1, [])


def test_exchanges_follow_each_other_and_keep_the_order_of_their_senders(runner):
    name, flow, found = task_name("source"), Flow(runner), {}
    records = [Records(to=row % 3, value=row) for row in np.arange(60).reshape(4, 15)]
    sources = flow.adopt({(name, i): DataNode((name, i), p) for i, p in enumerate(records)})
    turned = flow.exchange(sources, 3, lambda it: Records(to=2 - it["to"], value=it["value"]))
    both = flow.exchange(
        turned, 4, lambda it, own: (it["value"].tolist(), own["value"][0]), sources
    )
    flow.for_each("exchange", both, found.__setitem__)
    assert found == {i: (list(range(2 - i, 60, 3)), 15 * i) for i in range(3)} | {3: ([], 45)}
