"""`explain` against Shapley values by their definition, from the model's public answers."""

import math
from itertools import product

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import dask_twelm
from dask_twelm import ELMClassifier, ELMRegressor, LRTELMClassifier, LRTELMRegressor, explain
from tests.cli.samples import SETTINGS, SPECIES, X, parcels

TABLE = parcels(300).drop(columns="id")
LATE = TABLE.pop("late")
ANSWERS = "predict_proba", "decision_function", "predict"


def by_definition(answer, row, background):
    """Frames in, and a value for each column out."""
    n = row.shape[1]
    coalitions = list(product([False, True], repeat=n))
    taken = np.repeat(coalitions, len(background), axis=0)
    others = pd.concat([background] * len(coalitions), ignore_index=True)
    mixed = others.mask(taken, pd.concat([row] * len(others), ignore_index=True))
    worth = dict(zip(coalitions, answer(mixed).reshape(2**n, -1).mean(axis=1), strict=True))
    values = np.zeros(n)
    for members, j in product(coalitions, range(n)):
        if not members[j]:
            gain = worth[(*members[:j], True, *members[j + 1 :])] - worth[members]
            values[j] += gain / (n * math.comb(n - 1, sum(members)))
    return values


@pytest.fixture(scope="module")
def late():
    return LRTELMClassifier(**SETTINGS).fit(TABLE, LATE)


def test_a_raw_tables_values_are_exact(late):
    row, background = TABLE[7:8], TABLE[20:30]
    found = explain(late, row[row.columns[::-1]], background=background)
    assert list(found) == [*TABLE, "baseline"]
    assert found.index.tolist() == [7]
    exact = by_definition(lambda rows: late.predict_proba(rows)[:, 1], row, background)
    baseline = late.predict_proba(background)[:, 1].mean()
    assert_allclose(found.iloc[0], [*exact, baseline], atol=1e-9)


def test_more_columns_are_estimated_closely_and_still_add_up():
    rows = pd.DataFrame(np.random.default_rng(0).normal(size=(600, 11))).add_prefix("x")
    model = LRTELMClassifier(100, hidden="rbf", C1=0.01, random_state=0)
    model.fit(rows, rows.x0 * rows.x1 + rows.x2 > 0)
    found = explain(model, rows[:2], background=rows[10:16])
    assert_allclose(found.sum(axis=1), model.predict_proba(rows[:2])[:, 1], atol=1e-9)
    for i in range(2):
        exact = by_definition(lambda Z: model.predict_proba(Z)[:, 1], rows[i : i + 1], rows[10:16])
        assert abs(found.iloc[i, :-1] - exact).max() < 0.05 * abs(exact).max()
    other = explain(model, rows[:2], background=rows[10:16], random_state=1)
    assert 0 < abs(other - found).max(axis=None) < 0.05
    assert_allclose(explain(model, rows[1:2], background=rows[10:16]), found[1:], atol=1e-9)


def test_an_additive_function_is_taken_apart_without_a_background():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.uniform(-2, 2, (3000, 3)), columns=["a", "b", "noise"])
    rows["kind"] = rng.choice(["p", "q"], 3000, p=[0.75, 0.25])
    terms = np.c_[rows.a**2, np.sin(rows.b), 0 * rows.noise, 3 * (rows.kind == "q")]
    model = ELMRegressor(200, hidden="gaussian", C1=1e-6, random_state=0).fit(rows, terms.sum(1))
    expected = np.c_[terms - terms.mean(axis=0), np.full(3000, terms.sum(axis=1).mean())]
    assert_allclose(explain(model, rows[:20]), expected[:20], atol=0.15)


@pytest.mark.parametrize("name", [name for name in dask_twelm.__all__ if "ELM" in name])
def test_every_models_rows_add_up(name):
    model = getattr(dask_twelm, name)(**SETTINGS)
    model.fit(X, X[:, 0] if "Regressor" in name else SPECIES)
    answer = next(filter(None, (getattr(model, f, None) for f in ANSWERS)))(X[::60])
    assert_allclose(explain(model, X[::60]).sum(axis=1), answer.reshape(3, -1).max(1), atol=1e-5)


def test_label_picks_a_class_or_an_output():
    model = LRTELMClassifier(**SETTINGS).fit(X, SPECIES)
    found = explain(model, X[::60], label="virginica")
    assert_allclose(found.sum(axis=1), model.predict_proba(X[::60])[:, 2], atol=1e-9)
    with pytest.raises(ValueError, match="is no class"):
        explain(model, X, label="rose")
    model = ELMClassifier(**SETTINGS).fit(X, SPECIES == "setosa")
    assert_allclose(explain(model, X[:2], label=False).sum(axis=1), -model.decision_function(X[:2]))
    model = ELMRegressor(**SETTINGS).fit(X, X[:, :2])
    assert_allclose(explain(model, X[:2], label=1).sum(axis=1), model.predict(X[:2])[:, 1])
    with pytest.raises(ValueError, match="must name an output"):
        explain(model, X)


def test_lazy_rows_give_the_same_values_lazily(late, client):
    """The first partition is empty."""
    rows = TABLE[100:106]
    lazy = dd.from_pandas(TABLE[97:106], 3).loc[lambda part: part.posted >= rows.posted[100]]
    found = explain(late, lazy, background=dd.from_pandas(TABLE, 3))
    assert isinstance(found, dd.DataFrame)
    pd.testing.assert_frame_equal(
        found.compute(), explain(late, rows, background=TABLE), check_column_type=False
    )
    model = ELMRegressor(**SETTINGS).fit(X, X[:, 0])
    assert_allclose(explain(model, da.from_array(X[:5], (2, 4))).compute(), explain(model, X[:5]))


def test_the_words_of_a_text_count_as_one_column():
    rng = np.random.default_rng(0)
    words = rng.choice([f"word{k}" for k in "abcdefghijklmnopqrst"], (400, 6))
    rows = pd.DataFrame({"text": [" ".join(row) for row in words], "noise": rng.random(400)})
    y = (words == "worda").any(axis=1)
    model = LRTELMClassifier(**SETTINGS, text_features=["text"]).fit(rows, y)
    found = explain(model, rows[:10])
    assert_allclose(found.sum(axis=1), model.predict_proba(rows[:10])[:, 1], atol=1e-9)
    assert found["text"].abs().mean() > 3 * found["noise"].abs().mean()


def test_a_model_without_a_profile_is_compared_with_the_mean_row_or_with_zeros():
    model = LRTELMRegressor(**SETTINGS, scaling="standard").fit(sparse.csr_array(X), X[:, 0])
    for rows, origin in ((X[:2], X.mean(axis=0)), (sparse.csr_array(X[:2]), np.zeros(4))):
        assert_allclose(explain(model, rows), explain(model, X[:2], background=[origin]), atol=1e-6)


def test_odd_input():
    rows = pd.DataFrame(X, columns=["baseline", "b", "c", "d"])
    model = ELMRegressor(**SETTINGS, missing="skip").fit(rows, X[:, 0])
    gappy = rows[:2].assign(b=[np.nan, 1])
    found = explain(model, gappy, background=gappy)
    assert found.columns[-1] == "baseline_"
    assert found.iloc[0].isna().all()
    assert_allclose(found.iloc[1], [0, 0, 0, 0, model.predict(gappy)[1]])
    with pytest.raises(ValueError, match="no usable row"):
        explain(model, rows, background=gappy[:1])
    with pytest.raises(TypeError, match="explain needs a model"):
        explain(object(), rows)


def test_the_default_background_holds_no_rows_value(tmp_path):
    rows = np.random.default_rng(0).lognormal(size=(40, 3))
    ELMRegressor(**SETTINGS).fit(rows, rows[:, 0]).save(tmp_path / "model")
    profile = dask_twelm.load(tmp_path / "model").profile_
    stored = np.vstack([profile.rows, profile.low, profile.high])
    assert len(profile.rows) <= len(rows) / 3
    assert abs(stored[:, None] - rows).min() > 1e-6
