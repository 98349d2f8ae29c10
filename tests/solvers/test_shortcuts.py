"""What only large fits do, forced on small ones."""

import dask.array as da
import numpy as np
import pytest

from dask_twelm import LELMClassifier, LRTELMClassifier
from dask_twelm._data.block import Block
from dask_twelm._solvers import first_step, solve
from dask_twelm._solvers.watchlist import Lookout
from tests.oracles import blobs
from tests.solvers.test_sketch import model, worst_gap


def fit(monkeypatch, estimator, X, y, weight=None, *, stepping):
    monkeypatch.setattr(solve, "is_worth_a_pass", lambda hidden, planes: stepping)
    return estimator.fit(da.from_array(X, chunks=(2000, -1)), y, weight)


def first_excess(fitted):
    return fitted.history_[0]["objective"] / fitted.history_[-1]["objective"] - 1


@pytest.mark.parametrize("n_classes", [2, 3])
def test_the_first_step_starts_nearer_and_ends_at_the_optimum(monkeypatch, n_classes):
    X, y = blobs(9000, n_classes)
    weight = np.random.default_rng(1).choice([0.5, 1, 2], len(y))
    plain, stepped = (fit(monkeypatch, model(), X, y, weight, stepping=s) for s in (False, True))
    assert first_excess(stepped) < 0.5 * first_excess(plain)
    assert worst_gap(stepped, X, y, weight) <= 1e-4
    assert stepped.n_passes_ >= stepped.n_iter_ + 2


def test_the_first_step_serves_single_planes(monkeypatch):
    X, y = blobs(9000)
    single = [LELMClassifier(20, hidden="gaussian", C1=0.1, random_state=0) for _ in "ab"]
    plain = fit(monkeypatch, single[0], X, y, stepping=False)
    stepped = fit(monkeypatch, single[1], X, y, stepping=True)
    assert first_excess(stepped) < 0.5 * first_excess(plain)
    last = [fitted.history_[-1]["objective"] for fitted in (plain, stepped)]
    assert last[0] == pytest.approx(last[1], rel=1e-4)


def test_the_first_step_stops_at_hinges_that_it_would_wake(monkeypatch):
    rng = np.random.default_rng(0)
    X = np.c_[rng.normal(size=(40_000, 3)), np.eye(20)[rng.integers(20, size=40_000)]]
    y = (X @ rng.normal(size=(23, 10)) + 0.3 * rng.normal(size=(len(X), 10))).argmax(axis=1)
    one_iteration = LRTELMClassifier(130, tol=1e9, random_state=1)
    plain, stepped = (
        fit(monkeypatch, one_iteration, X, y, stepping=stepping).history_[0]["objective"]
        for stepping in (False, True)
    )
    # The step gains little here, but at full length it would raise f a thousandfold.
    assert stepped < 1.2 * plain


def test_drawn_rows_stand_for_all_and_keep_a_rare_class_whole():
    y = (np.arange(100_000) < 50).astype(int)
    weight = np.random.default_rng(0).exponential(size=len(y)) + 0.1
    totals = np.bincount(y, weight)
    rows = Block(np.zeros((len(y), 1)), np.arange(len(y)), y, weight)
    drawn = first_step._drawn(5_000 / totals, rows)
    assert np.bincount(drawn.y).tolist() == [pytest.approx(5_000, rel=0.05), 50]
    np.testing.assert_allclose(np.bincount(drawn.y, drawn.weight), totals, rtol=0.05)


def test_a_watchlist_is_not_drawn_up_again_near_the_end(monkeypatch):
    X, y = blobs(9000)
    asked, ask = [], Lookout.if_worthwhile

    def spy(hidden, planes):
        asked.append(ask(hidden, planes))
        return asked[-1]

    monkeypatch.setattr(Lookout, "if_worthwhile", spy)
    fitted = fit(monkeypatch, model(tol=1e-12), X, y, stepping=False)
    assert 0 < sum(map(bool, asked)) < fitted.n_iter_ - 1
    assert worst_gap(fitted, X, y, np.ones(len(y))) <= 1e-9
