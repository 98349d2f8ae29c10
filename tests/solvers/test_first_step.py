import dask.array as da
import numpy as np
import pytest
from scipy import sparse
from sklearn.base import clone

from dask_twelm import LRTELMClassifier, LRTELMRegressor
from tests.oracles import blobs, regression_rows

SETTINGS = {"hidden": "gaussian", "scaling": "standard", "C1": 0.1, "random_state": 0}


def with_rare_indicator(X):
    """A few rows that the sample is likely to miss, and that scaling moves far from the others."""
    return np.column_stack([X, np.arange(len(X)) % 2500 == 0])


@pytest.mark.parametrize(
    ("estimator", "rows", "container"),
    [
        (LRTELMClassifier(30, **SETTINGS), blobs(12_000), np.asarray),
        (LRTELMClassifier(30, **SETTINGS), blobs(12_000, 3), sparse.csr_array),
        (LRTELMClassifier(30, **SETTINGS, loss="huber"), blobs(12_000), np.asarray),
        (LRTELMRegressor(30, **SETTINGS), regression_rows(12_000, 2), np.asarray),
    ],
    ids=["two classes", "three, sparse", "huber", "regression"],
)
def test_the_first_step_gets_nearer_to_the_same_optimum(monkeypatch, estimator, rows, container):
    X = da.from_array(with_rare_indicator(rows[0]), (3000, -1)).map_blocks(container)
    weight = np.random.default_rng(1).choice([0.2, 1, 3], len(rows[1]))
    without = [h["objective"] for h in clone(estimator).fit(X, rows[1], weight).history_]
    monkeypatch.setattr("dask_twelm._solvers.solve._ROWS_A_CHANGE", 0)
    found = [h["objective"] for h in clone(estimator).fit(X, rows[1], weight).history_]
    assert found[-1] == pytest.approx(without[-1], rel=1e-4)
    assert found[0] - found[-1] < 0.7 * (without[0] - without[-1])
