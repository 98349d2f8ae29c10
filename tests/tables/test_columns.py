"""What each kind of column becomes, against pandas."""

import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from dask_twelm import ELMClassifier, ELMRegressor, LapLRTELMClassifier, LRTELMRegressor
from tests.tables.tables import encoded, orders, quick

X, VALUE = orders()
Y = VALUE > 0


@pytest.fixture(scope="module")
def model():
    return quick().fit(X, Y)


def test_numbers_stay_and_gaps_get_an_indicator(model):
    Z = encoded(model, X)
    assert_array_equal(Z[["price", "gift"]], X[["price", "gift"]].astype(float))
    assert_array_equal(Z["price:missing"], X["price"].isna())
    assert "gift:missing" not in Z


def test_a_few_levels_are_indicators_and_a_gap_is_one_of_them(model):
    expected = pd.get_dummies(X["size"].astype(object).fillna("None")).add_prefix("size=")
    Z = encoded(model, X).filter(like="size")
    assert_array_equal(Z.sort_index(axis=1), expected)


def test_many_levels_give_the_commonest_a_count_and_a_smoothed_mean(model):
    Z, counts = encoded(model, X), X["shop"].value_counts()
    common = [name.removeprefix("shop=") for name in Z.filter(like="shop=")]
    assert counts[common].tolist() == counts.tolist()[:16]
    assert_allclose(Z["shop:count"], np.log1p(X["shop"].map(counts)), atol=1e-4)
    sums = pd.Series((Y - Y.mean()) / Y.std()).groupby(X["shop"]).sum()
    between = ((sums**2 / counts).sum() - len(counts)) / (len(X) - len(counts))
    prior = round((1 - between) / between)
    assert_allclose(Z["shop:mean1"], X["shop"].map(sums / (counts + prior)), atol=1e-4)


def test_a_timestamp_is_a_number_and_the_cycles_that_the_data_holds_twice(model):
    Z = encoded(model, X).filter(like="placed")
    assert sorted(Z) == ["placed"] + [
        f"placed:{wave}({cycle})" for wave in ("cos", "sin") for cycle in ("day", "week")
    ]
    assert np.corrcoef(Z["placed"], X["placed"].astype("int64"))[0, 1] == pytest.approx(1)
    assert_allclose(Z["placed:sin(day)"], np.sin(X["placed"].dt.hour * np.pi / 12), atol=1e-5)


def test_each_encoded_column_knows_its_source(model):
    sources = X.columns[model.hidden_layer_.encoding.sources]
    assert all(map(str.startswith, encoded(model, X).columns, sources))
    assert model.feature_names_in_.tolist() == X.columns.tolist()
    assert model.n_features_in_ == X.shape[1]


def test_new_levels_and_new_gaps_just_work(model):
    new = X[:3].assign(shop=["new", None, "shop 3"], size="XL", gift=None, placed=pd.NaT)
    assert (encoded(model, new).filter(regex="shop|size")[:2] == 0).all(axis=None)
    assert np.isfinite(model.decision_function(new)).all()


@pytest.mark.parametrize("n_rows", [3, 50])
def test_timestamps_may_arrive_as_iso_text_but_text_not_as_timestamps(model, n_rows):
    new = X[:n_rows].assign(placed=X["placed"].shift())
    for times in (new["placed"].dt.tz_convert("Asia/Tokyo"), new["placed"].dt.tz_localize(None)):
        text = new.assign(placed=times.astype("string"))
        assert_array_equal(encoded(model, text), encoded(model, new))
    with pytest.raises(ValueError, match=r"'placed' of X holds '01/02/2024'.* ISO 8601"):
        model.predict(new.assign(placed="01/02/2024"))
    with pytest.raises(ValueError, match="'shop' of X holds timestamps, where text"):
        model.predict(new.assign(shop=new["placed"]))


def test_a_further_column_need_not_be_named_by_a_string(model):
    wider = pd.concat([X.iloc[:, ::-1], pd.Series(VALUE)], axis=1)
    assert_array_equal(model.predict(wider), model.predict(X))


def test_no_labels_are_read_where_they_are_few():
    first, second = (quick(LapLRTELMClassifier, C3=0.1).fit(X, y * 1) for y in (Y, np.sort(Y)))
    assert "shop:count" in encoded(first, X)
    assert_array_equal(encoded(first, X), encoded(second, X))


def test_many_classes_and_outputs_give_a_few_means():
    classes = quick(ELMClassifier).fit(X, X["shop"])
    assert encoded(classes, X).filter(like="shop:mean").shape[1] == 8
    outputs = quick(ELMRegressor).fit(X, np.column_stack([VALUE, -VALUE]))
    Z = encoded(outputs, X)
    assert_allclose(Z["shop:mean1"], -Z["shop:mean2"], atol=0.01)


def test_a_wild_target_moves_no_mean_far():
    wild = np.where(np.arange(len(X)) == 0, 1e9, VALUE)
    model = quick(LRTELMRegressor, n_hidden=5, loss="huber")
    means = [encoded(model.fit(X, y), X)["shop:mean1"] for y in (VALUE, wild)]
    assert_allclose(*means, atol=0.2)


CODES = np.random.default_rng(0).integers(6, size=(300, 2))


@pytest.mark.parametrize("wrap", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("features", [[1], [-1], [False, True]])
def test_columns_of_an_array_can_be_named_as_categories(wrap, features):
    y = CODES[:, 1] % 2
    model = quick(categorical_features=features).fit(wrap(CODES), y)
    assert model.hidden_layer_.encoding.width == 1 + 6
    assert model.score(wrap(CODES), y) == 1
    assert sparse.issparse(model.hidden_layer_.encoding(wrap(CODES))) == (wrap is not np.asarray)


def test_numbers_are_categories_by_their_type_or_by_request():
    frame, y = pd.DataFrame(CODES, columns=["a", "b"]).astype({"b": "category"}), CODES[:, 1] % 2
    assert {"a", "b=5"} <= set(encoded(quick().fit(frame, y), frame))
    assert "a=5" in encoded(quick(categorical_features=["a"]).fit(frame, y), frame)


def test_whole_numbers_are_codes_only_if_their_order_means_nothing():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.integers(200, size=(3000, 3)), columns=["user", "age", "noise"])
    y = rng.normal(size=200)[frame["user"]] + frame["age"] / 50 + rng.normal(size=3000)
    Z = encoded(quick(ELMRegressor, scaling="auto").fit(frame, y), frame)
    assert Z.columns.tolist() == ["user", "age", "noise", "user:count", "user:mean1"]


@pytest.mark.parametrize(
    ("features", "message"),
    [
        (["town"], "'town', which is no column of X"),
        ([5], "positions from 0 to 4"),
        ("shop", "a list of names or positions"),
    ],
)
def test_wrong_categorical_features_are_refused(features, message):
    with pytest.raises(ValueError, match=message):
        quick(categorical_features=features).fit(X, Y)


def test_codes_that_floats_would_merge_are_refused_in_an_array():
    with pytest.raises(ValueError, match=r"Column 0 .* Convert it to text"):
        quick(categorical_features=[0]).fit((2**60 + Y)[:, None], Y)


def test_an_id_gets_a_warning_and_no_place_in_the_model():
    ids = X.assign(ticket=[f"T{row}" for row in range(len(X))])
    with pytest.warns(UserWarning, match="'ticket' of X looks like a row id or free text"):
        model = quick().fit(ids, Y)
    assert encoded(model, ids).filter(like="ticket").empty
    with warnings.catch_warnings(action="ignore"), pytest.raises(ValueError, match=r"only .* ids"):
        quick().fit(ids[["ticket"]], Y)


def test_gaps_in_an_array_are_indicated_only_on_request():
    array = X[["price", "gift"]].to_numpy(float)
    with pytest.raises(ValueError, match=r'NaN at row .*missing="indicate"'):
        quick().fit(array, Y)
    from_frame = quick().fit(X[["price", "gift"]], Y)
    assert_array_equal(quick(missing="indicate").fit(array, Y).coef_, from_frame.coef_)
    assert_array_equal(from_frame.predict(array), from_frame.predict(X))


def test_a_gap_in_text_obeys_an_explicit_rule():
    text, gaps = X[["shop", "size", "placed"]], X["size"].isna()
    with pytest.raises(ValueError, match=r"NaN at row .*, column 'size'"):
        quick(missing="error").fit(text, Y)
    model = quick(missing="skip").fit(text, Y)
    assert_array_equal(np.isnan(model.decision_function(text)), gaps)
    assert_allclose(model.coef_, quick().fit(text[~gaps], Y[~gaps]).coef_)


def test_a_missing_embedding_gets_one_indicator():
    frame = pd.DataFrame({"e": [None, *([value, -value] for value in VALUE[1:])]})
    names = encoded(quick().fit(frame, Y), frame).columns
    assert names.tolist() == ["e[0]", "e[1]", "e[0]:missing"]


@pytest.mark.parametrize("odd", ["\u221218.5", "(18.5)", "$18.5"])
def test_an_odd_spelling_among_a_few_decimals_makes_no_levels(odd):
    X = pd.DataFrame({"price": ["12.5", "7.25", odd] * 10})
    with pytest.raises(ValueError, match="holds numbers such as"):
        ELMRegressor(3).fit(X, np.arange(30.0))
