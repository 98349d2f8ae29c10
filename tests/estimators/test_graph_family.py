import dask.array as da
import numpy as np
import pytest
from scipy.sparse.csgraph import laplacian
from sklearn.datasets import make_moons
from sklearn.neighbors import kneighbors_graph

from dask_twelm import LapLELMClassifier, LapTELMClassifier, SSELMClassifier
from tests.estimators.oracles import hinge_gap, ridge, signs, squared_hinge_plane
from tests.oracles import blobs

C1, C3 = 0.1, 0.3
FIXED = {"hidden": "uniform", "scaling": None, "edge_weights": "binary", "random_state": 0}


def fitted(member, n_rows, n_labeled, n_classes, lazy, **settings):
    """A model, its labelled rows, and C3·HᵀLH from scikit-learn's graph."""
    X, y = blobs(n_rows, n_classes, spread=0.7)
    rows = da.from_array(X, chunks=(n_rows // 3, 5)) if lazy else X
    model = member(20, C1=C1, C3=C3, n_neighbors=5, unlabeled=-1, **FIXED, **settings)
    model.fit(rows, np.where(np.arange(n_rows) < n_labeled, y, -1))
    directed, H = kneighbors_graph(X, 5), model.hidden_layer_.transform(X)
    return (
        model,
        X[:n_labeled],
        y[:n_labeled],
        C3 * H.T @ (laplacian(directed + directed.T) @ H) / 2,
    )


@pytest.fixture(params=[(200, 60, 3, False), (200, 8, 2, False), (2400, 60, 2, True)], ids=str)
def problem(request):
    if request.param[-1]:
        request.getfixturevalue("client")
    return request.param


def test_sselm_is_ridge_regression_with_the_graph_term(problem):
    model, X, y, term = fitted(SSELMClassifier, *problem)
    expected = ridge(model.hidden_layer_.transform(X), signs(model, y), C1, np.ones(len(y)), term)
    np.testing.assert_allclose(model.coef_, expected, atol=1e-6)


def test_lap_lelm_minimises_the_squared_hinge_with_the_graph_term(problem):
    model, X, y, term = fitted(LapLELMClassifier, *problem, C2=4, tol=1e-11)
    H, weight = model.hidden_layer_.transform(X), np.ones(len(y))
    expected = [squared_hinge_plane(H, t, C1, 4, weight, term) for t in signs(model, y).T]
    np.testing.assert_allclose(model.coef_, expected, atol=1e-4)


def test_lap_telm_minimises_the_hinge_with_the_graph_term(problem):
    model, X, y, term = fitted(LapTELMClassifier, *problem, C2=4, tol=1e-7)
    assert hinge_gap(model, X, y, np.ones(len(y)), term) < 1e-6


@pytest.mark.parametrize("member", [SSELMClassifier, LapLELMClassifier, LapTELMClassifier])
def test_unlabelled_rows_carry_four_labels_along_two_moons(member):
    X, y = make_moons(600, noise=0.06, random_state=0)
    few = np.r_[np.flatnonzero(y == 0)[:2], np.flatnonzero(y == 1)[:2]]
    with_graph, without = (
        member(100, hidden="anchor", C3=C3, random_state=0).fit(X[few], y[few], X_unlabeled=X)
        for C3 in ("auto", 0)
    )
    assert with_graph.score(X, y) > max(0.95, without.score(X, y))
