from types import SimpleNamespace

import dask.array as da
import numpy as np
import pytest
from scipy.optimize import minimize

from dask_twelm import LRTELMClassifier
from dask_twelm._core.block import Block, spans
from dask_twelm._solvers.hidden_rows import Screening, Shortlists
from dask_twelm._solvers.newton import sketch_share
from dask_twelm._solvers.objective import Certificate, Plane
from tests.oracles import blobs, twin_objective


def model(**settings):
    fixed = {"hidden": "gaussian", "scaling": "standard", "C1": 0.1, "random_state": 0}
    return LRTELMClassifier(20, **fixed | settings)


def worst_gap(fitted, X, y, weight):
    """Against BFGS, as the usual oracle is cubic in the rows."""
    H, gaps = fitted.hidden_layer_.transform(X).astype(float), []
    for label, beta in enumerate(fitted.coef_):
        problem = H, y == label, fitted.C1, fitted.C2, weight
        least = minimize(twin_objective, beta, problem, jac="3-point").fun
        gaps.append(twin_objective(beta, *problem) / least - 1)
    return max(gaps)


@pytest.fixture
def sketching(monkeypatch):
    """Sketch with a given share, though the fit is too small for that to pay."""

    def force(share):
        def always(hidden, planes, tol):
            if not Screening.if_worthwhile(hidden, planes):
                return 1.0
            made.append(share)
            return share

        made, sampling = [], Screening.sampling
        monkeypatch.setattr(
            Screening, "sampling", lambda self, at, leverage: sampling(self, at, share * leverage)
        )
        monkeypatch.setattr("dask_twelm._solvers.newton.sketch_share", always)
        return made

    return force


def test_factors_are_unbiased_and_never_above_the_inverse_share():
    leverage = np.random.default_rng(0).exponential(0.05, 200_000) ** 2
    factors = Screening(None, None, 0, 0.2).sampling(np.arange(len(leverage)), leverage)
    assert factors.max() == pytest.approx(1 / 0.2)
    assert factors.mean() == pytest.approx(1, abs=0.02)
    assert (factors[leverage > 0.025] == 1).all()


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("share", [0.3, 0.001])
def test_the_reported_gap_bounds_the_true_one_however_poor_the_sketch(sketching, n_classes, share):
    X, y = blobs(9000, n_classes)
    weight = np.random.default_rng(1).choice([0.1, 1, 7], len(y))
    made = sketching(share)
    fitted = model().fit(da.from_array(X, chunks=(2000, -1)), y, weight)
    assert made
    assert worst_gap(fitted, X, y, weight) <= fitted.history_[-1]["gap"] + 1e-9 <= 1e-4 + 1e-9


@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_sketch_does_not_depend_on_the_chunks(sketching, n_classes):
    X, y = blobs(9000, n_classes)
    made = sketching(0.3)
    one, other = (model().fit(da.from_array(X, chunks=(n, -1)), y) for n in (9000, 700))
    assert len(made) == 2
    np.testing.assert_allclose(one.coef_, other.coef_, atol=1e-7)


def test_only_a_plane_that_the_sketch_fails_has_its_grams_made_again(sketching, monkeypatch):
    X, y = blobs(9000, 3)
    sketching(0.3)
    forgotten, forget = [], Plane.forget_grams

    class NeverForOnePlane(Certificate):
        def __init__(self, plane, *rest):
            super().__init__(plane, *rest)
            self.fails = plane.label == 1 and plane.gram_share < 1

        def gap(self, gradient):
            return 1e6 if self.fails else super().gap(gradient)

    monkeypatch.setattr("dask_twelm._solvers.newton.Certificate", NeverForOnePlane)
    monkeypatch.setattr(Plane, "forget_grams", lambda p: (forgotten.append(p.label), forget(p)))
    fitted = model().fit(da.from_array(X, chunks=(2000, -1)), y)
    assert forgotten == [1]
    gap = worst_gap(fitted, X, y, np.ones(len(y)))
    assert gap <= fitted.history_[-1]["gap"] + 1e-9 <= 1e-4 + 1e-9


def test_planes_resumed_with_some_sketched_grams_are_not_taken_for_exact():
    planes = [SimpleNamespace(gram_share=share, active_gram=np.ones(1)) for share in (1.0, 0.3)]
    assert sketch_share(SimpleNamespace(rows=None), planes, 1e-4) == 0.3


def test_each_plane_gets_its_own_neediest_rows_however_they_are_cut():
    priority = np.random.default_rng(0).normal(size=(3, 500)).clip(0) * [[1], [1e-3], [1e3]]
    rows = Block(np.empty((500, 0)), np.arange(500))
    first, *others = (Shortlists.of(rows.take(at), priority[:, at], 20) for at in spans(500, 70))
    lists = sum(others, first)
    assert len(lists.rows) <= 3 * 20
    for label, own in enumerate(priority):
        assert lists.for_label(label).index.tolist() == sorted(np.argsort(own)[-20:])


def test_the_working_set_is_not_renewed_near_the_end(monkeypatch):
    X, y = blobs(9000, 3)
    asked, ask = [], Screening.if_worthwhile

    def spy(*arguments):
        asked.append(ask(*arguments))
        return asked[-1]

    monkeypatch.setattr(Screening, "if_worthwhile", spy)
    fitted = model(tol=1e-12).fit(da.from_array(X, chunks=(2000, -1)), y)
    assert 0 < sum(map(bool, asked)) < fitted.n_iter_ - 1
    assert worst_gap(fitted, X, y, np.ones(len(y))) <= 1e-9
