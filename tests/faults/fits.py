"""A small fit to disturb, and ways to watch it."""

import logging
import time
from contextlib import contextmanager

import dask.array as da
import numpy as np
from numpy.testing import assert_allclose
from sklearn.base import clone

import dask_twelm
from dask_twelm import LRTELMClassifier

X = np.random.default_rng(0).normal(size=(4000, 5))
Y = (X[:, 0] * X[:, 1] + 0.3 * X[:, 2] > 0).astype(int)
FEW_LABELS = np.where(np.arange(len(Y)) % 10 == 0, Y, -1)
SETTINGS = {"hidden": "gaussian", "scaling": "standard", "C1": 5.0, "tol": 1e-7, "random_state": 0}


def machine(graph=False, **settings):
    if graph:
        return dask_twelm.LapLRTELMClassifier(
            20, **SETTINGS | {"C3": 0.1, "unlabeled": -1, "spread_labels": False} | settings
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


def first_to_create(path):
    try:
        path.touch(exist_ok=False)
    except FileExistsError:
        return False
    return True
