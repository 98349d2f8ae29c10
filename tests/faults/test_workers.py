"""Real worker processes die, arrive late or retire, and the model stays the same."""

import logging
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import dask.array as da
import psutil
import pytest
from distributed import Client, KilledWorker, WorkerPlugin
from numpy.testing import assert_allclose

from dask_twelm._passes.flow import Flow, Records
from dask_twelm._passes.rows import Rows
from dask_twelm._passes.runner import Runner
from tests.conftest import loopback_cluster
from tests.faults.fits import (
    FEW_LABELS,
    X,
    Y,
    assert_undisturbed,
    eventually,
    first_to_create,
    listening,
    machine,
    of_unknown_size,
)
from tests.local.problems import chessboard, local


@pytest.fixture(scope="module")
def expendable_cluster(forking):
    with loopback_cluster(silence_logs=logging.CRITICAL) as cluster:
        yield cluster


@pytest.fixture
def expendable(expendable_cluster):
    with Client(expendable_cluster) as client:
        client.wait_for_workers(2, timeout=120)
        yield client


class Crash(WorkerPlugin):
    """The first worker to start its `nth` task of a phase kills itself, leaving `evidence`."""

    name = "crash"

    def __init__(self, phase, nth, evidence):
        self.phase, self.left, self.evidence = phase, nth, evidence

    def transition(self, key, start, finish, **_):
        if finish == "executing" and isinstance(key, tuple) and key[0].startswith(self.phase):
            self.left -= 1
            if self.left == 0 and first_to_create(self.evidence):
                os.kill(os.getpid(), signal.SIGKILL)


@pytest.mark.parametrize(
    ("phase", "nth", "settings"),
    [
        ("scaling", 1, {}),
        ("grams", 1, {}),
        ("newton", 2, {}),
        ("fixed-point", 3, {"solver": "fixed-point"}),
        ("fixed-point", 3, {"solver": "fixed-point", "accelerate": False, "tol": 1e-5}),
        ("graph-search", 2, {"graph": True, "max_cell_rows": 1500}),
        ("graph-term", 1, {"graph": True, "max_cell_rows": 1500}),  # So do finished neighbours.
    ],
)
def test_a_worker_killed_in_any_phase_changes_nothing(
    expendable, stored, tmp_path, phase, nth, settings
):
    y = FEW_LABELS if settings.get("graph") else Y
    expendable.register_plugin(Crash(phase, nth, tmp_path / "killed"))
    model = machine(**settings).fit(stored[0], y)
    assert (tmp_path / "killed").exists()
    assert_undisturbed(model, y)
    eventually(lambda: not expendable.cluster.scheduler.tasks)


@pytest.mark.parametrize("phase", ["send", "cells", "trees"])
def test_a_worker_killed_in_a_local_fit_changes_nothing(expendable, tmp_path, monkeypatch, phase):
    monkeypatch.setattr("dask_twelm._local.growth._BRANCH_ROWS", 500)
    monkeypatch.setattr("dask_twelm._passes.rows._BUNDLE_BYTES", 1)
    monkeypatch.setattr("dask_twelm._passes.parts._PART_ROWS", 500)
    rows, labels = chessboard(3000)
    expendable.register_plugin(Crash(phase, 2, tmp_path / "killed"))
    model = local(trees=phase == "trees").fit(da.from_array(rows, 500), labels)
    assert (tmp_path / "killed").exists()
    expected = local(trees=phase == "trees").fit(rows, labels).decision_function(rows)
    assert_allclose(model.decision_function(rows), expected, atol=1e-4)


def test_a_worker_that_dies_as_its_result_is_fetched_costs_no_timeout(
    expendable, stored, monkeypatch
):
    cluster, pids, killed = expendable.cluster, expendable.run(os.getpid), []
    locate = cluster.scheduler.handlers["who_has"]

    def locate_and_kill(keys):
        holders = locate(keys=keys)
        if not killed:
            killed.append(psutil.Process(pids[holders[keys[0]][0]]))
            killed[0].kill()
            eventually(lambda: not killed[0].is_running())
        return holders

    monkeypatch.setitem(cluster.scheduler.handlers, "who_has", locate_and_kill)
    with Client(cluster, timeout="1h") as unconnected, ThreadPoolExecutor(1) as pool:
        fitting = pool.submit(machine().fit, *stored)
        try:
            model = fitting.result(timeout=120)
        finally:
            unconnected.close()
    assert killed
    assert_undisturbed(model)


def test_a_task_that_kills_every_worker_is_explained(expendable, monkeypatch):
    def crash(block):
        os.kill(os.getpid(), signal.SIGKILL)

    monkeypatch.setattr(expendable.cluster.scheduler, "allowed_failures", 0)
    deadly = da.from_array(X[:100]).map_blocks(crash, meta=X[:0])
    with pytest.raises(KilledWorker, match=r"'scaling'.*memory.*allowed-failures") as raised:
        machine().fit(deadly, Y[:100])
    assert raised.type is KilledWorker


def test_a_fit_waits_for_its_first_worker_and_outlives_it(forking, stored):
    with loopback_cluster(0) as cluster, Client(cluster) as client:
        first, said = [], []

        def replace_workers(record):
            said.append(message := record.getMessage())
            if message.startswith("iteration 2:"):
                first.extend(client.nthreads())
                cluster.scale(2)
                client.wait_for_workers(2, timeout=120)
            elif message.startswith("iteration 4:"):
                client.retire_workers(first)

        with listening(replace_workers), ThreadPoolExecutor(1) as pool:
            fitting = pool.submit(machine(solver="fixed-point").fit, *stored)
            eventually(lambda: cluster.scheduler.tasks)
            cluster.scale(1)
            model = fitting.result()
        assert len(first) == 1
        assert first[0] not in client.nthreads()
    assert any("waiting for workers" in message for message in said)
    assert_undisturbed(model)


@pytest.mark.parametrize("chunks_known", [True, False])
def test_a_fit_says_when_no_worker_can_run_it(monkeypatch, chunks_known):
    monkeypatch.setattr("dask_twelm._passes.runner._SECONDS_OF_PATIENCE", 1)
    features, said = da.from_array(X) if chunks_known else of_unknown_size(), []
    with (
        loopback_cluster(0, processes=False, protocol="tcp://", memory_limit=None) as cluster,
        Client(cluster),
        listening(lambda record: record.levelno == logging.WARNING and said.append(record.msg)),
        ThreadPoolExecutor(1) as pool,
    ):
        fitting = pool.submit(machine().fit, features, Y)
        try:
            eventually(lambda: said)
        finally:
            cluster.scale(1)
        model = fitting.result()
    assert "no workers" in said[0]
    assert_undisturbed(model)


def halves(runner):
    rows = Rows.open(runner, da.arange(4000, chunks=500)[:, None])
    flow = Flow(runner)
    sent = rows.feed(flow, "route", lambda block: Records(to=block.index % 2, row=block.index))
    return flow.hold("halves", flow.exchange(sent, 2))


def test_exchanged_records_are_made_again_when_their_worker_is_lost(expendable):
    with Runner() as runner:
        held = list(halves(runner).values())
        expendable.restart_workers(list(expendable.who_has(held[:1]).popitem()[1]))
        for target, future in enumerate(held):
            assert future.result(timeout=120)["row"].tolist() == list(range(target, 4000, 2))


class Disturbing(list):
    """A journal that does something to the cluster when it gets its first piece."""

    def __init__(self, action):
        self.action = action

    def append(self, piece):
        if not self:
            self.action()
        super().append(piece)


def sums_by_group(journal, gate):
    """The sum and the process of each of 12 groups. All but the first wait for the `gate`."""

    def kernel(records):
        if not first_to_create(gate.with_name("first")):
            eventually(gate.exists)
        return int(records["row"].sum()), os.getpid()

    kernels = dict.fromkeys(range(12), kernel)
    with Runner() as runner:
        rows = Rows.open(runner, da.arange(4000, chunks=500)[:, None])
        found = rows.by_group(
            "sums", lambda b: (Records(row=b.index), b.index % 12), kernels, 2**30, journal
        )
    assert [total for total, _ in found.values()] == [sum(range(g, 4000, 12)) for g in range(12)]
    assert sorted(group for piece in journal for group in piece) == list(range(12))
    return {process for _, process in found.values()}


def test_workers_that_join_during_a_regrouping_get_groups(forking, tmp_path):
    with loopback_cluster(1) as cluster, Client(cluster) as client:

        def grow():
            cluster.scale(2)
            client.wait_for_workers(2, timeout=120)
            (tmp_path / "gate").touch()

        assert len(sums_by_group(Disturbing(grow), tmp_path / "gate")) == 2


def test_a_worker_may_retire_during_a_regrouping(forking, tmp_path):
    with loopback_cluster(silence_logs=logging.CRITICAL) as cluster, Client(cluster) as client:

        def retire():
            client.retire_workers([max(client.nthreads())], close_workers=False)
            (tmp_path / "gate").touch()

        sums_by_group(Disturbing(retire), tmp_path / "gate")
        assert len(client.nthreads()) == 1


def test_a_worker_may_retire_with_its_parts_of_the_graph(forking, stored):
    with loopback_cluster(silence_logs=logging.CRITICAL) as cluster, Client(cluster) as client:

        def retire(record):
            if getattr(record, "phase", None) == "graph-search":
                holders = [worker for worker, keys in client.has_what().items() if keys]
                client.retire_workers([max(holders)], close_workers=False)

        with listening(retire):
            model = machine(graph=True, max_cell_rows=1500).fit(stored[0], FEW_LABELS)
        assert len(client.nthreads()) == 1
    assert_undisturbed(model, FEW_LABELS)


def test_a_local_fit_on_a_cluster_that_adapts_is_the_same(forking, monkeypatch):
    monkeypatch.setattr("dask_twelm._local.growth._BRANCH_ROWS", 500)
    rows, labels = chessboard(3000)
    with loopback_cluster(0, silence_logs=logging.CRITICAL) as cluster, Client(cluster):
        cluster.adapt(minimum=1, maximum=2, interval="100ms", wait_count=1, target_duration="0.1s")
        model = local().fit(da.from_array(rows, 500), labels)
    expected = local().fit(rows, labels).decision_function(rows)
    assert_allclose(model.decision_function(rows), expected, atol=1e-4)
