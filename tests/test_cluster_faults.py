"""Faults of real worker processes and of the driver."""

import gc
import logging
import multiprocessing.forkserver
import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext

import dask
import dask.array as da
import numpy as np
import psutil
import pytest
from distributed import Client, KilledWorker, WorkerPlugin, get_task_stream, get_worker
from numpy.testing import assert_allclose
from sklearn.base import clone

import dask_twelm
from dask_twelm import LRTELMClassifier, read_zarr, write_zarr
from dask_twelm._passes.runner import Runner

from .cells.problems import chessboard, local
from .conftest import loopback_cluster

X = np.random.default_rng(0).normal(size=(4000, 5))
Y = (X[:, 0] * X[:, 1] + 0.3 * X[:, 2] > 0).astype(int)
FEW_LABELS = np.where(np.arange(len(Y)) % 10 == 0, Y, -1)
SETTINGS = {"hidden": "gaussian", "scaling": "standard", "C1": 5.0, "tol": 1e-7, "random_state": 0}


def machine(graph=False, **settings):
    if graph:
        return dask_twelm.LapLRTELMClassifier(
            20, **SETTINGS | {"C3": 0.1, "unlabeled": -1} | settings
        )
    return LRTELMClassifier(20, **SETTINGS | settings)


def assert_undisturbed(model, y=Y):
    expected = clone(model).set_params(checkpoint=None).fit(X, y)
    assert_allclose(model.decision_function(X), expected.decision_function(X), atol=2e-3)


def of_unknown_size():
    return da.from_array(X, (1000, 5))[da.ones(len(X), dtype=bool)]


def eventually(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def assert_idle(client):
    eventually(lambda: not client.cluster.scheduler.tasks)
    eventually(lambda: not any(client.run(lambda dask_worker: len(dask_worker.data)).values()))


@contextmanager
def listening(callback):
    """Call `callback` with each log record, in the thread of the fit, which waits for it."""
    logger, handler = logging.getLogger("dask_twelm"), logging.Handler()
    handler.emit, level = callback, logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.DEBUG)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    path = tmp_path_factory.mktemp("faults") / "data.zarr"
    write_zarr(path, X, Y, chunk_rows=500)
    return read_zarr(path)


@pytest.fixture(scope="module")
def forking(cluster):
    """New processes are forks of one that has done its imports, which saves seconds on each.

    The shared `cluster` is started first, so that its workers are spawned as usual.
    """
    estimators = ["dask_twelm._estimators.lrtelm", "dask_twelm._estimators.manifold"]
    multiprocessing.set_forkserver_preload(["pytest", "numba.np.arraymath", *estimators])
    multiprocessing.forkserver.ensure_running()
    settings = {
        "distributed.worker.multiprocessing-method": "forkserver",
        # Otherwise the cluster gives up on a worker that is slow to restart.
        "distributed.deploy.lost-worker-timeout": "1h",
    }
    with dask.config.set(settings):
        yield multiprocessing.get_context("forkserver")


@pytest.fixture(scope="module")
def expendable_cluster(forking):
    with loopback_cluster(silence_logs=logging.CRITICAL) as cluster:
        yield cluster


@pytest.fixture
def expendable(expendable_cluster):
    with Client(expendable_cluster) as client:
        client.wait_for_workers(2, timeout=120)
        yield client


def first_to_create(path):
    try:
        path.touch(exist_ok=False)
    except FileExistsError:
        return False
    return True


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
        ("fixed-point", 3, {"solver": "fixed-point"}),  # Its blocks of α die with it.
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


@pytest.mark.parametrize("phase", ["group", "cells"])
def test_a_worker_killed_among_the_cells_changes_nothing(expendable, tmp_path, monkeypatch, phase):
    monkeypatch.setattr("dask_twelm._cells.growth._BRANCH_ROWS", 500)
    rows, labels = chessboard(3000)
    expendable.register_plugin(Crash(phase, 2, tmp_path / "killed"))
    model = local().fit(da.from_array(rows, 500), labels)
    assert (tmp_path / "killed").exists()
    expected = local().fit(rows, labels).decision_function(rows)
    assert_allclose(model.decision_function(rows), expected, atol=1e-4)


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


@pytest.mark.parametrize("solver", ["newton", "fixed-point"])
@pytest.mark.parametrize("fault", [KeyboardInterrupt, ZeroDivisionError])
def test_an_interrupt_or_an_error_leaves_nothing_behind(client, tmp_path, solver, fault):
    armed, struck, driver = tmp_path / "armed", tmp_path / "struck", os.getpid()

    def read(block):
        if armed.exists():
            if first_to_create(tmp_path / "first"):
                if fault is ZeroDivisionError:
                    raise ZeroDivisionError
                os.kill(driver, signal.SIGINT)
            # The fit must end although this pass cannot.
            eventually(struck.exists)
        return block

    features = da.from_array(X, chunks=(500, 5)).map_blocks(read, meta=X[:0])
    model, handler = (
        machine(solver=solver),
        signal.signal(signal.SIGINT, signal.default_int_handler),
    )
    try:
        with (
            listening(lambda r: r.getMessage().startswith("iteration 1:") and armed.touch()),
            pytest.raises(fault) as raised,
        ):
            model.fit(features, Y)
    finally:
        signal.signal(signal.SIGINT, handler)
        struck.touch()
    assert_idle(client)
    assert raised.tb  # Kept until now, as a notebook would keep it, with all that it refers to.
    assert not hasattr(model, "coef_")


def test_two_fits_at_once_do_not_mix(client, stored):
    in_step = threading.Barrier(2)

    def fit(y):
        in_step.wait()
        return machine(solver="fixed-point").fit(stored[0], y)

    labels = [Y, (X[:, 3] > X[:, 4] ** 2).astype(int)]
    with ThreadPoolExecutor(2) as pool:
        models = list(pool.map(fit, labels))
    for model, y in zip(models, labels, strict=True):
        assert_undisturbed(model, y)
    assert_idle(client)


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


@pytest.mark.parametrize("chunks_known", [True, False])
def test_a_fit_says_when_no_worker_can_run_it(monkeypatch, chunks_known):
    monkeypatch.setattr("dask_twelm._passes.cluster._SECONDS_OF_PATIENCE", 1)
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


@pytest.mark.parametrize("fused", [True, False])
def test_a_read_is_tried_as_often_as_its_annotation_says(client, tmp_path, fused):
    def flaky(block, block_id):
        if first_to_create(tmp_path / f"failed-{block_id[0]}"):
            raise ConnectionError
        return block

    with dask.annotate(retries=1):
        features = da.from_array(X, (1000, 5)).map_blocks(flaky, meta=X[:0])
    # The labels are futures, which must pass through an annotated graph too.
    labels = da.from_array(Y, 1500).persist()
    with dask.config.set({"optimization.fuse.active": fused}):
        model = machine().fit(features + 0, labels)
    assert len(list(tmp_path.glob("failed-*"))) == 4
    assert_undisturbed(model)


@pytest.mark.parametrize("annotation", ["resources", "workers"])
def test_a_store_is_read_where_its_annotation_says(client, tmp_path, annotation):
    write_zarr(tmp_path / "data.zarr", X, Y, chunk_rows=500)
    chosen = min(client.nthreads())

    async def set_disks(count):
        await get_worker().set_resources(disk=count)

    client.submit(set_disks, 1, workers=chosen, pure=False).result()
    with dask.annotate(**{annotation: {"disk": 1} if annotation == "resources" else [chosen]}):
        features, _ = read_zarr(tmp_path / "data.zarr")
    with get_task_stream() as stream:
        model = machine().fit(features, Y)
    client.submit(set_disks, 0, workers=chosen, pure=False).result()
    assert {task["worker"] for task in stream.data if task["key"][0] == features.name} == {chosen}
    assert_undisturbed(model)


def test_resources_that_no_worker_has_are_named(client):
    with dask.annotate(resources={"tape": 1}):
        features, said = da.from_array(X) + 1, []
    with listening(lambda record: said.append(record.getMessage())):
        Runner().keep_annotations([features])
    assert "{'tape': 1}: waiting for a worker" in said[0]


def fit_in_a_fork(address):
    """Use Dask's pools or a Client, and then fit in a child, which inherits them."""

    def fit():
        assert_undisturbed(machine().fit(da.from_array(X) if address else of_unknown_size(), Y))

    with dask.config.set(num_workers=2), Client(address) if address else nullcontext():
        fit()
        child = multiprocessing.get_context("fork").Process(target=fit)
        child.start()
        child.join(120)
        child.kill()
    assert child.exitcode == 0


@pytest.mark.parametrize("connected", [False, True])
def test_a_forked_child_fits_after_its_parent(cluster, forking, connected):
    parent = forking.Process(target=fit_in_a_fork, args=[connected and cluster.scheduler_address])
    parent.start()
    parent.join()
    assert parent.exitcode == 0


@pytest.mark.slow
def test_fifty_fits_do_not_grow_memory(client):
    def resident():
        gc.collect()
        return psutil.Process().memory_info().rss

    def everywhere():
        return np.array([resident(), *client.run(resident).values()])

    # Each fit sends 6 MB of its own and holds them on the workers: a leak would be 240 MB.
    def fit(count):
        return machine(tol=1e3).fit(da.from_array(np.tile(X + count, 38), name=False), Y)

    models = [fit(count) for count in range(10)]
    before = everywhere()
    models += [fit(count) for count in range(10, 50)]
    assert_idle(client)
    assert (everywhere() - before).max() < 60e6


def doomed_driver(address, model, features, labels):
    def crash(record):
        if record.getMessage().startswith("iteration 2:"):
            os.kill(os.getpid(), signal.SIGKILL)

    with Client(address), listening(crash):
        model.fit(features, labels)


@pytest.mark.parametrize("graph", [False, True])
def test_a_killed_driver_resumes_from_its_checkpoint(client, forking, stored, tmp_path, graph):
    y = FEW_LABELS if graph else Y
    model = machine(graph, checkpoint=tmp_path / "checkpoint")
    job = client.scheduler.address, model, stored[0], y
    driver = forking.Process(target=doomed_driver, args=job, daemon=True)
    driver.start()
    driver.join(timeout=300)
    assert driver.exitcode == -signal.SIGKILL
    assert_idle(client)

    with pytest.raises(ValueError, match="other data"):
        clone(model).fit(stored[0][::-1], y)
    with pytest.raises(ValueError, match=r"other settings \(C2\)"):
        clone(model).set_params(C2=2.0).fit(stored[0], y)

    phases = set()
    with listening(lambda record: phases.add(getattr(record, "phase", ""))):
        model.fit(stored[0], y)
    assert "newton" in phases
    assert not [phase for phase in phases if phase.startswith(("grams", "graph"))]
    assert_undisturbed(model, y)
