"""The driver is interrupted, forked or killed, or runs many fits on one cluster."""

import gc
import multiprocessing.forkserver
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import dask
import dask.array as da
import numpy as np
import psutil
import pytest
from distributed import Client
from sklearn.base import clone

from tests.faults.fits import (
    FEW_LABELS,
    X,
    Y,
    assert_idle,
    assert_undisturbed,
    eventually,
    first_to_create,
    listening,
    machine,
    of_unknown_size,
)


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


def test_an_interrupt_while_a_pass_is_sent_leaves_nothing_behind(client, stored, monkeypatch):
    def interrupted(*args, get=Client.get, **kwargs):
        futures = get(*args, **kwargs)
        eventually(lambda: all(future.done() for future in futures))
        raise KeyboardInterrupt

    monkeypatch.setattr(Client, "get", interrupted)
    with pytest.raises(KeyboardInterrupt) as raised:
        machine().fit(stored[0], Y)
    assert_idle(client)
    assert raised.tb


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
    with pytest.raises(ValueError, match=f"another estimator, {type(model).__name__}"):
        machine(not graph, checkpoint=model.checkpoint).fit(X, Y)

    phases = set()
    with listening(lambda record: phases.add(getattr(record, "phase", ""))):
        model.fit(stored[0], y)
    assert "newton" in phases
    assert not [phase for phase in phases if phase.startswith(("grams", "graph"))]
    assert_undisturbed(model, y)
