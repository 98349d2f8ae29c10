import sys
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.decomposition import PCA
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline

import dask_twelm
from dask_twelm import ELMClassifier, ELMRegressor, LRTELMClassifier, TELMClassifier, to_onnx
from dask_twelm._layers.random_units import IdentityLayer
from tests.onnx.runtime import assert_agrees, run, session_of
from tests.oracles import blobs

X, y = blobs(300, 3, spread=2)
X[:, 4] = np.digitize(X[:, 4], [-1, 0, 1])
# The training rows are the centres of some layers, where distances cancel.
ROWS = np.vstack([X, 1.5 * X[::-1]]).astype(np.float32)
GAPS = np.where(np.random.default_rng(0).random(X.shape) < 0.1, np.nan, X)


def quick(estimator=LRTELMClassifier, **settings):
    fixed = {"n_hidden": 30, "hidden": "gaussian", "scaling": "standard", "C1": 0.1}
    return estimator(**fixed | {"random_state": 0} | settings)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    "settings",
    [
        *({"activation": name} for name in ("sigmoid", "tanh", "relu", "sine")),
        *({"hidden": name} for name in ("uniform", "rbf", "anchor", "soft-anchor", "identity")),
        {"hidden": "laplace", "scaling": "minmax"},
        {"hidden": "learned", "scaling": "robust", "n_hidden": 60},
        {"hidden": "rbf", "scaling": None, "decision": "normalized"},
    ],
    ids=str,
)
def test_every_layer_and_scaling(settings, dtype):
    assert_agrees(quick(dtype=dtype, **settings).fit(X, y), ROWS)


@pytest.mark.parametrize("n_hidden", [1, 2, 3])
def test_a_learned_layer_too_narrow_for_some_of_its_parts(n_hidden):
    model = quick(ELMRegressor, hidden="learned", n_hidden=n_hidden).fit(X[:40], y[:40] + 1.0)
    np.testing.assert_allclose(run(model, ROWS)["variable"][:, 0], model.predict(ROWS), atol=1e-4)


@pytest.mark.parametrize(
    "name", [n for n in dask_twelm.__all__ if n.endswith(("Classifier", "Regressor", "CV"))]
)
def test_every_estimator(name):
    model = getattr(dask_twelm, name)(12, hidden="gaussian", scaling="standard", random_state=0)
    assert_agrees(model.fit(X[:90], y[:90] % 2), ROWS)


def test_unit_length_with_a_row_of_zeros_and_gaps():
    model = quick(dask_twelm.LapLRTELMClassifier, metric="cosine", C3=0.1, missing="mean")
    assert_agrees(model.fit(X, y), np.vstack([GAPS, np.zeros(5)]))


def test_the_nearest_plane():
    assert_agrees(quick(TELMClassifier, decision="nearest").fit(X[:90], y[:90]), ROWS)


def test_class_offsets():
    model = quick().fit(X, y)
    before, model.class_offsets_ = model.predict(ROWS), {"raw": np.array([0.0, 0.8, -0.3])}
    assert (model.predict(ROWS) != before).any()
    assert_agrees(model, ROWS)


def test_several_outputs_far_from_zero():
    targets = 1e9 + np.column_stack([X[:, 0] ** 2, y])
    assert_agrees(quick(dask_twelm.LRTELMRegressor).fit(X, targets), ROWS)


@pytest.mark.parametrize(
    ("classes", "dtype"),
    [
        (np.array([3, 5, 200], np.uint8), np.int64),
        (np.array([False, True, True]), np.int64),
        (np.array([-1.0, 0.0, 7.0]), np.float64),
        (np.array(["ask", "bjørk", "雪松"]), object),
        (np.array(["ash", "birch", "cedar"], object), object),
    ],
)
def test_labels_keep_their_values(classes, dtype):
    model = quick(ELMClassifier).fit(X, classes[y])
    assert run(model, ROWS)["label"].dtype == dtype
    assert_agrees(model, ROWS)


@pytest.mark.parametrize("missing", ["mean", "indicate", "skip"])
@pytest.mark.parametrize("estimator", [LRTELMClassifier, ELMRegressor])
def test_gaps(estimator, missing):
    assert_agrees(quick(estimator, missing=missing, scaling="robust").fit(GAPS, y), GAPS[::-1])


def test_a_skipped_row_gets_the_missing_label():
    model = quick(missing="skip", missing_label="?").fit(X, np.array(list("abc"))[y])
    assert_agrees(model, GAPS)


def test_rows_that_predict_refuses_get_no_answer():
    rows = X[:3].copy()
    rows[0, 1], rows[1, 2] = np.nan, -np.inf
    found = run(quick().fit(X, y), rows)
    assert_array_equal(found["label"] == -1, [True, True, False])
    assert_array_equal(np.isnan(found["probabilities"]).all(axis=1), [True, True, False])


def test_the_input_is_float32_unless_a_column_needs_more():
    far = X + np.array([1e9, 0, 0, 0, 0])
    assert session_of(quick().fit(X, y)).get_inputs()[0].type == "tensor(float)"
    assert_agrees(quick(dtype="float32").fit(far, y), far)


def test_any_number_of_rows():
    model, rows = quick(n_hidden=500).fit(X, y), np.tile(ROWS, (2, 1))
    session, expected = session_of(model), model.predict_proba(rows)
    for size in (0, 1, 262, 263, 1199):
        label, probabilities = session.run(None, {"X": rows[:size]})
        assert label.shape == (size,)
        np.testing.assert_allclose(probabilities, expected[:size], atol=1e-4)


def test_what_cannot_be_exported_is_refused_by_name(monkeypatch):
    class Doubled(IdentityLayer):
        def __call__(self, z):
            return 2 * z

    changed = quick(hidden="identity").fit(X, y)
    changed.hidden_layer_ = replace(changed.hidden_layer_, units=Doubled(5))
    for model, error, name in [
        (quick(hidden=PCA(2)).fit(X, y), ValueError, "PCA"),
        (quick(activation=np.cos).fit(X, y), ValueError, "activation=cos"),
        (changed, ValueError, "Doubled"),
        (make_pipeline(changed), TypeError, "Pipeline"),
        (quick(), NotFittedError, "LRTELMClassifier"),
    ]:
        with pytest.raises(error, match=name):
            to_onnx(model)
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(ImportError, match="pip install onnx"):
        to_onnx(changed)


def test_rows_far_from_the_origin_keep_their_digits():
    """Their distances cancel in float32, and a small ridge gives large coefficients."""
    rng = np.random.default_rng(0)
    X = (rng.normal(size=(2000, 12)) + 100 * (rng.random((2000, 1)) < 0.2)).astype(np.float32)
    y = X[:, 0] - X[:, 1] > X[:, 2] - X[:, 3] + rng.normal(size=2000)
    model = quick(n_hidden=300, hidden="learned", C1=1e-3, dtype="float32").fit(X, y)
    np.testing.assert_allclose(run(model, X)["probabilities"], model.predict_proba(X), atol=1e-4)
