"""Workers that join in the middle of a fit get their share of its later passes."""

from collections import Counter

import dask.array as da
import pytest
from distributed import Client, get_task_stream
from numpy.testing import assert_allclose
from sklearn.base import clone

from dask_twelm import LRTELMClassifier
from dask_twelm._passes.runner import even_placement
from tests.conftest import loopback_cluster
from tests.faults.fits import listening
from tests.oracles import blobs

X, y = blobs(6000, spread=2)
SETTINGS = {"scaling": "standard", "C1": 5.0, "tol": 1e-8, "random_state": 0}


def assert_as_without_a_cluster(model):
    expected = clone(model).fit(X, y)
    assert_allclose(model.decision_function(X), expected.decision_function(X), atol=1e-3)


@pytest.mark.parametrize(
    ("solver", "keeps_H"), [("newton", False), ("newton", True), ("fixed-point", True)]
)
def test_a_late_worker_gets_its_share(monkeypatch, solver, keeps_H):
    monkeypatch.setattr(
        "dask_twelm._solvers.hidden_rows.HiddenRows.is_worth_keeping",
        lambda self, _: keeps_H and self.rows.runner.client and not self.is_kept,
    )
    model = LRTELMClassifier(20, hidden="gaussian", solver=solver, **SETTINGS)
    with loopback_cluster(1, processes=False, protocol="tcp") as cluster, Client(cluster) as client:
        first = set(client.nthreads())

        def grow(record):
            if record.getMessage().startswith("iteration 1:"):
                cluster.scale(2)
                client.wait_for_workers(2, timeout=120)

        with listening(grow), get_task_stream() as stream:
            model.fit(da.from_array(X, (1500, -1)), y)
    tasks = Counter(t["worker"] in first for t in stream.data if t["key"][0].startswith(solver))
    assert tasks[False] >= 0.25 * tasks.total() > 0
    assert_as_without_a_cluster(model)


def test_a_cluster_that_adapts_from_nothing_gives_the_same_model():
    model = LRTELMClassifier(20, hidden="gaussian", **SETTINGS)
    with loopback_cluster(0, processes=False, protocol="tcp") as cluster, Client(cluster):
        cluster.adapt(maximum=2, interval="50ms", wait_count=1000)
        model.fit(da.from_array(X, (1500, -1)), y)
    assert_as_without_a_cluster(model)


def test_only_the_surplus_of_tasks_leaves_its_data():
    holders = dict.fromkeys(range(4), ("a",)) | dict.fromkeys(range(4, 8), ("b", "gone"))
    placed = even_placement(holders, {"a": 1, "b": 1, "new": 2})
    assert placed == {"a": [0, 1], "b": [4, 5], "new": [2, 3, 6, 7]}
