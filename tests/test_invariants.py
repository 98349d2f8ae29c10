"""What the design rests on, tried on drawn estimators, layers, rows and chunks."""

import dataclasses
import pickle

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone, is_regressor

import dask_twelm
from tests.oracles import blobs

N_ROWS, N_LABELED = 48, 24
GRAPH = {"C3": 0.05, "n_neighbors": 4, "unlabeled": -1}
TIGHT, HINGE = {"tol": 1e-10}, {"tol": 1e-8}
ESTIMATORS = {
    "ELMClassifier": {},
    "ELMRegressor": {},
    "LELMClassifier": TIGHT,
    "LRTELMClassifier": TIGHT,
    "TELMClassifier": HINGE,
    "SSELMClassifier": GRAPH,
    "LapLRTELMClassifier": GRAPH | TIGHT | {"spread_labels": False},
}
UNSEEN = np.random.default_rng(0).normal(size=(10, 4))

each_estimator = pytest.mark.parametrize("estimator", ESTIMATORS)
quickly = settings(max_examples=5, derandomize=True, database=None, deadline=None)


@st.composite
def problems(draw, estimator):
    """An unfitted model with explicit settings, and rows for it."""
    model = getattr(dask_twelm, estimator)(
        draw(st.integers(2, 8)),
        hidden=draw(st.sampled_from(["gaussian", "uniform", "rbf", "anchor", "identity"])),
        scaling=draw(st.sampled_from(["standard", "minmax", None])),
        C1=draw(st.sampled_from([1.0, 10.0])),
        random_state=draw(st.integers(0, 2**32 - 1)),
        **ESTIMATORS[estimator],
    )
    X, y = blobs(N_ROWS, draw(st.integers(2, 3)), 4, seed=draw(st.integers(0, 1000)))
    if is_regressor(model):
        y = y + np.sin(X[:, 0])
    elif hasattr(model, "C3"):
        y[N_LABELED:] = -1
        if hasattr(model, "spread_labels"):
            model.spread_labels = draw(st.booleans())
    return model, X, y


def chunks(length):
    """Sizes that add up to `length`; some may be zero."""
    cuts = st.lists(st.integers(0, length), min_size=1, max_size=4)
    return cuts.map(lambda inner: tuple(np.diff([0, *sorted(inner), length]).tolist()))


@st.composite
def containers(draw, X):
    lazy = da.from_array(X, chunks=(draw(chunks(len(X))), draw(st.integers(1, X.shape[1]))))
    makers = {
        "chunks": lambda: lazy,
        "sparse chunks": lambda: lazy.map_blocks(sparse.csr_matrix),
        "frame": lambda: pd.DataFrame(X),
        "dask frame": lambda: dd.from_pandas(pd.DataFrame(X), draw(st.integers(1, 5))),
        "sparse": lambda: sparse.csr_array(X),
    }
    return makers[draw(st.sampled_from(list(makers)))]()


def scores(model):
    return (model.predict if is_regressor(model) else model.decision_function)(UNSEEN)


def assert_same_model(one, other):
    H, other_H = (model.hidden_layer_.transform(UNSEEN) for model in (one, other))
    assert_allclose(H, other_H, atol=1e-8)
    # Solvers that stop at a relative gap of ε agree to about √ε.
    assert_allclose(scores(one), scores(other), atol=30 * getattr(one, "tol", 1e-12) ** 0.5)


@each_estimator
@quickly
@given(data=st.data())
def test_any_chunking_and_container_give_one_model(estimator, data):
    model, X, y = data.draw(problems(estimator))
    features, labels = data.draw(containers(X)), da.from_array(y, (data.draw(chunks(N_ROWS)),))
    assert_same_model(clone(model).fit(features, labels), model.fit(X, y))


@each_estimator
@quickly
@given(data=st.data())
def test_a_weight_of_two_equals_a_repeated_row(estimator, data):
    model, X, y = data.draw(problems(estimator))
    twice = sorted(data.draw(st.sets(st.integers(0, N_LABELED - 1), min_size=1)))
    rows = np.concatenate([np.arange(N_ROWS), twice])
    weighted = clone(model).fit(X, y, sample_weight=np.bincount(rows))
    assert_same_model(weighted, model.fit(X[rows], y[rows]))


def fields(value):
    return dataclasses.asdict(value) if dataclasses.is_dataclass(value) else value


@each_estimator
@quickly
@given(data=st.data())
def test_save_then_load_is_the_identity(estimator, data, tmp_path_factory):
    model, X, y = data.draw(problems(estimator))
    path = tmp_path_factory.mktemp("saved") / "model"
    model.fit(X, y).save(path)
    for copy in (dask_twelm.load(path), pickle.loads(pickle.dumps(model))):
        assert type(copy) is type(model)
        assert copy.get_params() == model.get_params()
        assert_array_equal(scores(copy), scores(model))
        assert_array_equal(*(m.hidden_layer_.transform(UNSEEN) for m in (copy, model)))
        for name in vars(model).keys() - {"hidden_layer_"}:
            if name.endswith("_"):
                np.testing.assert_equal(*(fields(getattr(m, name)) for m in (copy, model)), name)
