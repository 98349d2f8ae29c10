"""Levels of all rows, free text, row numbers and stand-in dates; and what a model does not keep."""

import pickle
import re
import warnings

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import Ridge

from dask_twelm import ELMClassifier, ELMRegressor, LocalLRTELMRegressor, load, to_onnx
from dask_twelm._core import sample
from dask_twelm._tables import levels, words
from dask_twelm._tables.learning import EncodingSpec
from dask_twelm._tables.levels import categories
from tests.onnx.runtime import assert_agrees
from tests.tables.tables import encoded, quick, training_rows


def linear(estimator=ELMRegressor, **settings):
    return quick(estimator, hidden="identity", **settings)


def parts_of(model):
    return model.hidden_layer_.encoding.parts


@pytest.fixture
def small_sample(monkeypatch):
    monkeypatch.setattr(sample, "_MOST_ROWS", 2000)


@pytest.mark.usefixtures("small_sample")
@pytest.mark.parametrize("spelling", ["p{}".format, str, int])
def test_levels_that_the_sample_misses_are_used(spelling):
    rng = np.random.default_rng(0)
    level = rng.integers(4000, size=26_000)
    X = pd.DataFrame({"product": list(map(spelling, level)), "x": rng.normal(size=len(level))})
    y = rng.normal(size=4000)[level] + 0.3 * rng.normal(size=len(level))
    model = linear().fit(X[:24_000], y[:24_000])
    assert len(parts_of(model)[0].levels) > 3600
    assert model.score(X[24_000:], y[24_000:]) > 0.75


@pytest.mark.usefixtures("small_sample")
def test_whole_numbers_that_tell_nothing_or_only_by_their_order_cost_no_pass():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.integers(5000, size=(20_000, 3)))
    y = X[0] / 1000 + rng.normal(size=len(X))
    assert linear().fit(X, y).n_passes_ == linear().fit(X.to_numpy(), y).n_passes_


@pytest.mark.filterwarnings("ignore:.*row id")
@pytest.mark.usefixtures("small_sample")
def test_of_too_many_levels_the_commonest_are_counted_exactly_for_any_partitions(monkeypatch):
    for limit in ("_MOST_COUNTED", "_MOST_SUMS", "_FEWEST_KEPT"):
        monkeypatch.setattr(levels, limit, 1000)
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {"word": [f"w{n}" for n in rng.zipf(1.2, 20_000)], "x": rng.normal(size=20_000)}
    )
    y, counts = rng.normal(size=20_000), X["word"].value_counts()
    first, second = (linear().fit(dd.from_pandas(X, n), y) for n in (2, 11))
    assert_array_equal(encoded(first, X), encoded(second, X))
    (part,) = parts_of(first)
    assert set(counts.index[counts > 20]) <= set(part.levels)
    assert len(part.levels) <= 1000 < len(counts) / 4
    assert_allclose(np.expm1(part.statistics[:, 0]), counts[list(part.levels)], rtol=1e-3)


def test_a_level_that_no_training_row_could_use_is_not_used_for_new_rows():
    rng = np.random.default_rng(0)
    customer = np.repeat(np.arange(300), 10)
    # Only the first few customers share an address, so the others' lie in a single fold.
    X = pd.DataFrame({"address": [f"a{k // 2 if k < 8 else k}" for k in customer]})
    X["x"] = rng.normal(size=len(X))
    y = rng.normal(size=300)[customer] + X["x"] + rng.normal(size=len(X)) / 2
    model = linear().fit(X, y, groups=customer)
    (part,) = parts_of(model)
    own = X[(customer >= 8) & ~X["address"].isin(part.levels[: part.n_indicators])]
    assert_allclose(model.predict(own), model.predict(own.assign(address="new")))


@pytest.mark.parametrize("n_common", [2, 30])
@pytest.mark.parametrize("min_support", [1, 3, 4])
def test_a_model_keeps_no_rare_level_and_nothing_by_fold(min_support, n_common, tmp_path):
    names = ["two"] * 2 + ["three"] * 3 + [f"c{n}" for n in range(n_common)] * 20
    X = pd.DataFrame({"name": names, "x": np.arange(len(names)) / 7})
    weight = np.where(X["name"] == "two", 50, 1)
    model = linear(min_support=min_support).fit(X, np.sin(X["x"]), weight)
    model.save(tmp_path / "model")
    for copy in (model, load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        (part,) = parts_of(copy)
        assert part.cross_fitted is None
        assert ("two" in part.levels, "three" in part.levels) == (min_support < 3, min_support < 4)


def reviews(n_rows=900, seed=0):
    """Texts of which hardly two are equal, and a number that a few words and one pair decide."""
    rng = np.random.default_rng(seed)
    vocabulary = ["good", "bad", "not", "très", *(f"w{n}" for n in range(25))]
    texts = pd.Series(
        [" ".join(rng.choice(vocabulary, rng.integers(4, 12))) for _ in range(n_rows)]
    )
    effects = {"good": 1, "bad": -1, "très": 1, "not good": -2}
    y = sum(effect * texts.str.contains(word) for word, effect in effects.items()).to_numpy(float)
    return pd.DataFrame({"review": texts, "x": rng.normal(size=n_rows)}), y


TEXTS, RATING = reviews()
NEW, NEW_RATING = reviews(100, seed=1)


@pytest.fixture(scope="module")
def reader():
    with warnings.catch_warnings(action="error", category=UserWarning):
        return linear().fit(TEXTS, RATING)


def test_words_give_the_score_of_a_ridge_regression_on_tf_idf(reader):
    tf_idf = TfidfVectorizer(ngram_range=(1, 2), min_df=3, binary=True, smooth_idf=False)
    target = (RATING - RATING.mean()) / RATING.std()
    # Each fold's regression has four fifths of the rows.
    ridge = Ridge(2 * 5 / 4, fit_intercept=False).fit(tf_idf.fit_transform(TEXTS["review"]), target)
    expected = ridge.predict(tf_idf.transform(NEW["review"]))
    assert_allclose(encoded(reader, NEW)["review:words1"], expected, atol=0.15)
    assert len(parts_of(reader)[-1].terms) == pytest.approx(len(tf_idf.vocabulary_), abs=3)
    assert reader.score(NEW, NEW_RATING) > 0.7
    assert (reader.n_features_in_, reader.feature_names_in_.tolist()) == (2, ["review", "x"])


def test_words_are_the_same_for_any_container_and_on_workers(reader, client):
    for X in (dd.from_pandas(TEXTS, 4), pl.from_pandas(TEXTS)):
        assert_array_equal(parts_of(linear().fit(X, RATING))[-1].coef, parts_of(reader)[-1].coef)
    assert_allclose(reader.predict(dd.from_pandas(NEW, 3)), reader.predict(NEW))


def test_words_predict_alike_when_saved_alone_or_respelt(reader, tmp_path):
    reader.save(tmp_path / "model")
    loud = NEW.assign(review=NEW["review"].str.upper().str.replace(" ", ", ").str.normalize("NFD"))
    assert_allclose(load(tmp_path / "model").predict(loud), reader.predict(NEW), atol=1e-6)
    assert_allclose(reader.predict(NEW[:1]), reader.predict(NEW)[:1])
    odd = NEW[:4].assign(review=[None, "", "¿?", "zzz " * 10_000])
    assert (encoded(reader, odd)["review:words1"] == 0).all()


@pytest.mark.parametrize(
    ("name", "change"), [("terms", lambda a: a + 2**20), ("rarity", lambda a: a[:5])]
)
def test_a_file_whose_words_disagree_is_refused(reader, name, change, tmp_path):
    reader.save(tmp_path / "model")
    with np.load(tmp_path / "model") as file:
        arrays = {key: change(a) if key.endswith(name) else a for key, a in file.items()}
    np.savez(tmp_path / "changed.npz", **arrays)
    with pytest.raises(ValueError, match="damaged"):
        load(tmp_path / "changed.npz")


def test_the_hashes_of_words_never_change():
    packed, counts = words.pack_words(["Good, good day", "很好"], 1)
    assert (packed[:, 0].tolist(), counts.tolist()) == ([561306130161745, 923555361801523], [3, 2])


def test_no_row_is_scored_by_its_own_label_even_with_a_given_layer():
    noise = np.random.default_rng(0).normal(size=len(TEXTS))
    model = linear(text_features=["review"]).fit(TEXTS, noise)
    assert parts_of(model)[-1].cross_fitted is None
    assert encoded(model, TEXTS)["review:words1"].corr(pd.Series(noise)) > 0.5
    for fitted in (model, ELMRegressor(hidden=model.hidden_layer_)):
        assert (
            abs(training_rows(fitted, TEXTS, noise)["review:words1"].corr(pd.Series(noise))) < 0.1
        )


@pytest.mark.filterwarnings("ignore:.*row id")
def test_words_that_tell_nothing_or_are_not_wanted_are_left_out_and_can_be_exported(reader):
    with pytest.raises(ValueError, match=r"words of column 'review'.* text_features=\[\]"):
        to_onnx(reader)
    for model in (linear().fit(TEXTS, TEXTS["x"]), linear(text_features=[]).fit(TEXTS, RATING)):
        assert model.hidden_layer_.table(NEW, "it").array.shape == NEW.shape
        assert_agrees(model, NEW)


@pytest.mark.filterwarnings("ignore:.*row id")
def test_several_texts_and_classes():
    X = TEXTS.assign(
        first=reviews(seed=2)[0]["review"], gaps=TEXTS["review"].where(TEXTS["x"] > -1)
    )
    X, y = X[["first", "x", "review", "gaps"]], np.sign(RATING)
    model = linear(ELMClassifier).fit(X[:700], y[:700])
    assert encoded(model, X).filter(like="words").columns.str[:-1].unique().tolist() == [
        "review:words",
        "gaps:words",
    ]
    assert model.score(X[700:], y[700:]) > 0.75
    table = EncodingSpec(text_features="auto", targets="classes").read(X)
    assert np.bincount(table.owners).tolist() == [9, 1, 9, 9]


def test_text_features_must_be_text(reader):
    for X in (TEXTS, TEXTS[["x", "x"]].to_numpy()):
        with pytest.raises(ValueError, match=r"text_features has .*no column of text"):
            linear(text_features=[1]).fit(X, RATING)
    with pytest.raises(ValueError, match="not read as free text"):
        reader.predict(EncodingSpec().read(NEW))


def numbered(name, has_classes):
    """A table that was sorted by y and then numbered, and later rows that go on counting."""
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(600, 3)), columns=list("abc"))
    y = (X["a"] + 0.3 * X["c"] ** 3).to_numpy()
    y = y > 0 if has_classes else y
    order = np.r_[np.argsort(y[:400]), 400:600]
    return X.iloc[order].assign(**{name: range(600)}), y[order]


@pytest.mark.parametrize("estimator", [ELMClassifier, ELMRegressor])
@pytest.mark.parametrize("name", ["id", "n", None])
def test_the_row_number_of_a_sorted_table_is_left_out(estimator, name):
    X, y = numbered(name or "n", estimator is ELMClassifier)
    without, X = X[list("abc")], X if name else X.to_numpy()
    with pytest.warns(UserWarning, match=re.escape(f"Column {name or 3!r} of X numbers the rows")):
        model = linear(estimator).fit(X[:400], y[:400])
    assert_allclose(
        model.predict(X), linear(estimator).fit(without[:400], y[:400]).predict(without)
    )


def test_a_count_that_decides_the_target_or_is_the_time_stays():
    X, y = numbered("n", has_classes=False)
    with warnings.catch_warnings(action="error", category=UserWarning):
        for model in (
            linear(ELMClassifier).fit(X[400:], X["n"][400:] > 480),
            linear().fit(X, 2 * X["n"]),
            linear(time_column="n").fit(X[:400], y[:400]),
            linear().fit(X.assign(id=X["n"]), np.sin(X["n"] / 50)),
        ):
            assert model.hidden_layer_.encoding is None


@pytest.mark.parametrize("missing", ["auto", "error"])
@pytest.mark.parametrize("stand_in", ["9999-12-31", "1970-01-01", "0001-01-01"])
def test_a_stand_in_date_does_not_swamp_the_real_ones(stand_in, missing):
    rng = np.random.default_rng(0)
    days, is_open = rng.integers(730, size=400), rng.random(400) < 0.7
    ends = np.datetime64("2022-01-01", "s") + days * 86_400
    X = pd.DataFrame(
        {"ends": np.where(is_open, np.datetime64(stand_in), ends), "x": rng.random(400)}
    )
    y = np.where(is_open, 2, days / 730)
    model = linear(missing=missing, scaling="standard").fit(X, y)
    assert_allclose(model.predict(X), y, atol=0.05)
    assert_agrees(model, X[~is_open] if stand_in < "1" or stand_in > "9" else X)


def test_a_timestamp_keeps_no_row_s_time():
    times = pd.Timestamp("2024") + pd.to_timedelta([5, 70_001, 900_003], "s")
    (part,) = parts_of(linear().fit(pd.DataFrame({"at": times}), [1, 2, 3]))
    assert part.centre % part.spread == 0
    assert np.log2(part.spread).is_integer()


def test_a_local_model_tells_apart_common_levels_with_like_means():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"item": np.arange(6000) % 60, "shop": np.arange(6000) // 60 % 2})
    means, swings = np.sort(rng.normal(size=60)), rng.normal(size=60)
    truth = 3 * means[X["item"]] + swings[X["item"]] * (2 * X["shop"] - 1)
    X = X.assign(week=rng.random(6000)).astype({"item": "category"})
    model = LocalLRTELMRegressor(8, cell_rows=4096, trees=True, random_state=0)
    model.fit(X, truth + 0.1 * rng.normal(size=6000))
    assert np.mean((model.predict(X) - truth) ** 2) < 0.1


def test_common_levels_that_tell_nothing_stay_cross_fitted():
    sums = np.stack([np.full((5, 40), 20.0), np.random.default_rng(0).normal(0, 20**0.5, (5, 40))])
    part = categories(0, np.arange(40.0), sums.transpose(1, 2, 0), 16)
    assert (part.cross_fitted[..., 1] != part.statistics[:, 1]).mean() > 0.99
