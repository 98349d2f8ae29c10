"""A fit that cannot fit is refused, with a remedy that works."""

import re
import tracemalloc

import dask
import dask.array as da
import numpy as np
import psutil
import pytest
from distributed import Client
from scipy import sparse

from dask_twelm import LRTELMClassifier
from dask_twelm._passes import memory as _memory
from dask_twelm._passes.runner import Runner

from .conftest import loopback_cluster

GIVEN = {"hidden": "gaussian", "scaling": "standard", "C1": 1.0, "random_state": 0}
X = np.random.default_rng(0).normal(size=(1500, 4))
Y = (X[:, 0] > X[:, 1]).astype(int)
WIDE = sparse.random_array((200, 20_000), density=1e-3, rng=0, format="csr")


@pytest.fixture
def leave(monkeypatch):
    """Sets the bytes that are left; the threads are fixed, since each takes some."""
    with dask.config.set(num_workers=2):
        yield lambda n_bytes: monkeypatch.setattr(_memory, "usable_memory", lambda: n_bytes)


@pytest.mark.parametrize(
    ("n_hidden", "features", "labels"),
    [
        (600, X, Y),
        (10, X, np.arange(len(X)) % 150),
        (10, np.vstack([X, -X]), np.arange(2 * len(X)) % 1000),
        (100, WIDE, Y[:200]),
        (4000, X[:150], Y[:150]),
    ],
    ids=["units", "classes", "classes by L-BFGS", "sparse", "few rows"],
)
def test_the_estimate_is_within_a_factor_of_two(leave, n_hidden, features, labels):
    LRTELMClassifier(10, **GIVEN).fit(features[:100], Y[:100])  # Compiling takes memory too.
    model = LRTELMClassifier(n_hidden, **GIVEN)
    tracemalloc.start()
    try:
        model.fit(features, labels)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    leave(peak / 2)
    with pytest.raises(ValueError, match="memory"):
        model.fit(features, labels)
    leave(1.5 * peak)
    model.fit(features, labels)


def test_the_width_that_a_refusal_suggests_is_admitted(leave):
    leave(10e6)
    with pytest.raises(ValueError, match="Lower n_hidden to about") as raised:
        LRTELMClassifier(50_000, **GIVEN).fit(X, Y)
    width = int(re.search(r"to about (\d+)", str(raised.value))[1])
    assert LRTELMClassifier(width, **GIVEN).fit(X, Y).score(X, Y) > 0.95


@pytest.mark.skipif(not psutil.LINUX, reason="only Linux enforces these limits")
@pytest.mark.parametrize(("kind", "used"), [("RLIMIT_AS", "vms"), ("RLIMIT_DATA", "data")])
def test_plans_keep_within_a_ulimit(kind, used):
    process, kind = psutil.Process(), getattr(psutil, kind)
    before = process.rlimit(kind)
    process.rlimit(kind, (getattr(process.memory_info(), used) + 500_000_000, before[1]))
    try:
        room, keeps = _memory.usable_memory(), Runner(local=True).has_room_for(200e6)
    finally:
        process.rlimit(kind, before)
    assert 400e6 < room < 600e6
    assert not keeps


def test_plans_keep_within_a_container(monkeypatch):
    monkeypatch.setattr(
        "dask_twelm._passes.runner.memory_limit", lambda: psutil.Process().memory_info().rss + 1e8
    )
    assert 0.9e8 < _memory.usable_memory() < 1e9
    assert not Runner(local=True).has_room_for(300e6)


def test_a_worker_too_small_for_the_library_is_refused_before_any_task():
    small = loopback_cluster(1, processes=False, protocol="tcp://", memory_limit="150MB")
    with small, Client(small):
        with pytest.raises(ValueError, match="Give worker 0 more memory"):
            LRTELMClassifier(20, **GIVEN).fit(da.from_array(X), Y)
        assert not small.scheduler.task_prefixes
