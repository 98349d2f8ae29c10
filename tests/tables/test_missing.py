import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from dask_twelm import LapLRTELMClassifier, LRTELMClassifier, load

_rng = np.random.default_rng(0)
Y = _rng.integers(3, size=2400)
CLEAN = _rng.normal(5, 1, (2400, 4)) + 2 * np.eye(3, 4)[Y]
X = np.where(_rng.random(CLEAN.shape) < 0.03, np.nan, CLEAN)
X[:1300, 1] = np.nan  # Whole chunks, and a whole part, without a complete row.
GAPS = np.isnan(X).any(axis=1)

CONTAINERS = {
    "numpy": lambda X: X,
    "dask": lambda X: da.from_array(X, chunks=(300, 3)),
    "sparse": sparse.csr_array,
    "nullable": lambda X: pd.DataFrame(X).astype("Float64"),
    "masked": lambda X: np.ma.array(np.nan_to_num(X, posinf=np.inf), mask=np.isnan(X)),
}


@pytest.fixture(params=CONTAINERS)
def wrap(request):
    return CONTAINERS[request.param]


def machine(**settings):
    fixed = {"hidden": "gaussian", "scaling": "minmax", "C1": 1.0, "tol": 1e-10, "random_state": 0}
    return LRTELMClassifier(20, **fixed | settings)


@pytest.mark.parametrize(
    ("value", "missing", "message"),
    [
        (np.nan, "error", 'NaN at row 1777, column 3.*missing="mean".*missing="skip"'),
        (np.inf, "mean", "infinity at row 1777, column 3"),
        (np.inf, "skip", "infinity at row 1777, column 3"),
    ],
)
def test_a_bad_value_is_an_error_that_gives_its_place(wrap, value, missing, message):
    bad = CLEAN.copy()
    bad[1777, 3] = value
    with pytest.raises(ValueError, match=message):
        machine(missing=missing).fit(wrap(bad), Y)
    with pytest.raises(ValueError, match=message):
        np.asarray(machine(missing=missing).fit(CLEAN, Y).predict(wrap(bad)))


@pytest.mark.parametrize("scaling", ["minmax", "standard", None])
def test_mean_gives_the_model_of_the_filled_array(wrap, scaling):
    filled = np.where(np.isnan(X), np.nanmean(X, axis=0), X)
    model = machine(missing="mean", scaling=scaling).fit(wrap(X), Y)
    expected = machine(scaling=scaling).fit(filled, Y)
    assert_allclose(model.coef_, expected.coef_, atol=1e-4)
    # These rows have another mean, or none: it is that of the fit which fills them.
    scores = model.decision_function(wrap(X[:50]))
    assert_allclose(scores, expected.decision_function(filled[:50]), atol=1e-4)


@pytest.mark.parametrize("hidden", ["gaussian", "rbf"])
def test_skip_gives_the_model_of_the_complete_rows(wrap, hidden):
    # If skipped rows counted at all, their values or their class would show.
    wild, labels = np.where(GAPS[:, None], 1e6 * X, X), np.where(GAPS, 7, Y)
    model = machine(missing="skip", hidden=hidden).fit(wrap(wild), labels)
    expected = machine(hidden=hidden).fit(X[~GAPS], Y[~GAPS])
    assert_allclose(model.coef_, expected.coef_, atol=1e-4)
    assert model.score(wrap(wild), labels) == expected.score(X[~GAPS], Y[~GAPS])

    scores, predictions = np.asarray(model.decision_function(wrap(X))), model.predict(wrap(X))
    assert np.isnan(scores[GAPS]).all()
    assert_allclose(scores[~GAPS], expected.decision_function(X[~GAPS]), atol=1e-4)
    assert_array_equal(predictions, np.where(GAPS, -1, expected.predict(CLEAN)))


@pytest.mark.parametrize(
    ("classes", "setting", "fill"),
    [
        (np.array([0, 1, 2], np.uint8), None, -1),
        (np.array([-1, 0, 1]), None, -2),
        (np.array([1, 2, 3], np.uint8), 9999, 9999),
        (np.array(["a", "b", "c"]), None, ""),
        (np.array(["a", "b", "c"]), "no data", "no data"),
        (np.array(["a", "b", "c"]), -1, -1),
        (np.array([1, 2, 3]), "no data", "no data"),
    ],
)
def test_skipped_rows_get_the_fill_label_unchanged(classes, setting, fill, tmp_path):
    machine(missing="skip", missing_label=setting).fit(X, classes[Y]).save(tmp_path / "model")
    predictions = load(tmp_path / "model").predict(da.from_array(X, chunks=(300, 4))).compute()
    assert set(predictions[GAPS].tolist()) == {fill}
    assert set(predictions[~GAPS].tolist()) == set(classes.tolist())


def test_skipping_every_row_is_an_error():
    with pytest.raises(ValueError, match="No row is left"):
        machine(missing="skip").fit(X[:1300], Y[:1300])


def test_a_column_that_had_no_values_has_no_say():
    model = machine(missing="mean").fit(X[:1300], Y[:1300])
    moved = CLEAN + np.array([0, 100, 0, 0])
    assert_array_equal(model.decision_function(moved), model.decision_function(CLEAN))


def test_skipped_rows_are_left_out_of_the_graph():
    few = np.where(np.arange(len(Y)) % 8 == 0, Y, -1)
    settings = {"hidden": "gaussian", "C1": 1.0, "C3": 1.0, "tol": 1e-10, "random_state": 0}
    model = LapLRTELMClassifier(20, missing="skip", **settings)
    model.fit(da.from_array(X, chunks=(300, 4)), few)
    expected = LapLRTELMClassifier(20, **settings).fit(X[~GAPS], few[~GAPS])
    assert_allclose(model.coef_, expected.coef_, atol=1e-4)


def test_a_layer_is_as_wide_when_nearly_all_rows_are_skipped():
    rng = np.random.default_rng(0)
    X, y = np.full((200_000, 2), np.nan), np.arange(200_000) // 1000 % 2
    X[::1000] = rng.normal(size=(200, 2))
    model = LRTELMClassifier(150, hidden="rbf", scaling="standard", C1=1, missing="skip")
    assert model.fit(X, y).coef_.shape == (2, 200 // 3)
    assert model.set_params(min_support=1).fit(X, y).coef_.shape == (2, 150)


def test_a_rasters_fill_value_gets_a_warning():
    X = np.random.default_rng(0).normal(size=(50, 2))
    X[7, 1] = -3.4e38
    with pytest.warns(UserWarning, match="Column 1 .* no data"):
        LRTELMClassifier(5).fit(X, np.arange(50) % 2)
