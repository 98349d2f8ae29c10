"""A known value in another form is that value, and a column has the type of what it holds."""

import datetime as dt
import unicodedata
from dataclasses import replace

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from dask_twelm import ELMRegressor, load
from dask_twelm._core.labels import Matcher, identity
from dask_twelm._tables.learning import EncodingSpec
from dask_twelm._tables.table import find_columns
from tests.tables.tables import encoded, quick


def fitted(values, **settings):
    """A model of one column, in which each of `values` has a target of its own."""
    X = pd.DataFrame({"c": values}).iloc[np.arange(12 * len(values)) % len(values)]
    y = np.arange(len(X)) % len(values)
    return quick(ELMRegressor, hidden="identity", **settings).fit(X, y), X[: len(values)]


def predicted(model, values, repeats=1, wrap=pd.DataFrame):
    frame = pd.concat([pd.DataFrame({"c": values})] * repeats)
    return np.asarray(model.predict(wrap(frame)))[: len(values)]


RESPELT = {
    "capitals": (["Lyon", "Straße"], ["LYON", "STRASSE"]),
    "spaces": (["Le Mans", "Nice"], [" Le\u00a0 Mans", "\ufeffNice\t"]),
    "accents": (["Évora", "Graz"], [unicodedata.normalize("NFD", "Évora"), "Graz"]),
    "lost zeros": (["01234", "02345"], [1234, 2345]),
    "gained zeros": (["1", "A"], ["01", "A"]),
    "points": (["1", "2"], ["1.0", "2.00"]),
    "booleans": (["false", "true"], [False, True]),
    "booleans as numbers": (["False", "True"], [0.0, 1.0]),
    "text for booleans": ([False, True], ["FALSE", "true"]),
    "text for numbers": ([0.5, np.nan, 3], [" .5", "?", "3e0"]),
    "float32": (pd.Categorical([0.1, 0.7]), np.float32([0.1, 0.7])),
    "float64": (pd.Categorical(np.float32([0.1, 0.7])), [0.1, 0.7]),
    "Hive keys": (pd.Categorical([1, 12]), pd.Categorical(["01", "12"])),
    "a word for a gap": (["a", None], ["a", "NA"]),
    "a gap for a word": (["brick", "None"], ["brick", None]),
    "long codes": ([61 * 10**16, 61 * 10**16 + 1], ["610000000000000000", "610000000000000001"]),
    "times of day": ([dt.time(0, 30), dt.time(13)], ["12:30 AM", "13:00:00"]),
    "dates": ([dt.date(2024, 1, 5), dt.date(2024, 3, 1)], ["5 Jan 2024", "2024/03/01"]),
}


@pytest.mark.parametrize("case", RESPELT)
def test_a_known_value_in_another_form_predicts_as_itself(case):
    known, other = RESPELT[case]
    model, X = fitted(known, scaling="auto")
    expected = model.predict(X)
    assert len(set(expected.round(2))) == len(known)
    for repeats, wrap in [(1, pd.DataFrame), (20, pd.DataFrame), (20, pl.from_pandas)]:
        assert_allclose(predicted(model, other, repeats, wrap), expected, atol=1e-9)


def test_long_codes_that_became_floats_are_refused():
    model, X = fitted([2**60, 2**60 + 1])
    assert_allclose(model.predict(X[1:].assign(x=0.5)), model.predict(X)[1:])
    with pytest.raises(ValueError, match="'c' of X holds long codes as floats"):
        model.predict(X.astype(float))


def test_spellings_that_look_the_same_are_one_level_at_fit_and_others_are_not():
    model, _ = fitted(["Lé Mans", " Lé\u00a0Mans", "Le\u0301 Mans\u200b ", "m", "M"])
    assert sorted(model.hidden_layer_.encoding.parts[0].levels) == ["Lé Mans", "M", "m"]
    assert_allclose(predicted(model, ["LÉ MANS", "M ", " m"]), [1, 4, 3], atol=0.1)


def test_a_fit_that_an_earlier_release_began_reads_columns_by_their_dtype():
    X = pd.DataFrame({"Unnamed: 0": [0, 1], "day": ["2024-01-01", "01/02/2024"], "c": ["a", "a "]})
    table = EncodingSpec().read(X, by_dtype=True)
    assert table.kinds == ("number", "text", "text")
    assert table.array[0, 2] != table.array[1, 2]


def test_only_one_known_value_may_fit():
    assert list(map(Matcher(["ab", " AB", "c"]), ["ab", "AB", "Ab", "C", "d"])) == [
        0,
        1,
        None,
        2,
        None,
    ]
    different = ["1", "10", "0.1", "-1", "1 0", "1,0", 2**60, 2**60 + 1, "e", "é", "na", None]
    assert len(set(map(identity, different))) == len(different)


def test_spellings_match_after_saving_and_on_lazy_rows_but_not_in_an_older_model(tmp_path):
    model, X = fitted(["Lyon", "Nice"])
    model.save(tmp_path / "model")
    model, expected = load(tmp_path / "model"), model.predict(X)
    found = predicted(
        model, ["LYON", "nice "], 20, lambda frame: dd.from_pandas(frame, 2, sort=False)
    )
    assert_allclose(found, expected)
    model.hidden_layer_.encoding = replace(model.hidden_layer_.encoding, seen=None)
    assert_allclose(predicted(model, ["LYON"]), predicted(model, ["Oslo"]))


@pytest.mark.parametrize("repeats", [1, 20])
def test_a_column_of_another_kind_is_refused_and_one_of_new_levels_is_not(repeats):
    model, _ = fitted(["Lyon", "Nice", "?"])
    for other in ([0], [True], ["0", "1"], ["2024-01-01", "2024-01-02"], [dt.date(2024, 1, 1)]):
        with pytest.raises(ValueError, match=r"'c' of X holds (numbers|timestamps), where text"):
            predicted(model, other, repeats)
    for new in (["Oslo", "Graz"], ["500"], ["500", "Oslo"], [None], ["-", "unknown"]):
        assert_allclose(predicted(model, new, repeats), predicted(model, ["Bern"])[0])


@pytest.mark.parametrize("as_text", [False, True])
@pytest.mark.parametrize("repeats", [1, 20])
def test_a_zone_may_be_gained_or_lost_only_if_it_is_utc(repeats, as_text):
    naive = pd.Series(pd.date_range("2024", periods=3, freq="h"))
    zones = {"local": naive, "utc": naive.dt.tz_localize("UTC")}
    zones["zoned"] = zones["utc"].dt.tz_convert("Asia/Tokyo")
    zones = {zone: times.astype(str) if as_text else times for zone, times in zones.items()}
    for zone, times in zones.items():
        model, X = fitted(times)
        for other in zones:
            if {zone, other} == {"local", "zoned"}:
                with pytest.raises(ValueError, match=r"'c' of X had (no|a) time zone"):
                    predicted(model, zones[other], repeats)
            else:
                assert_allclose(predicted(model, zones[other], repeats), model.predict(X))


def test_names_follow_the_same_rule():
    assert find_columns(["price", "Année", "7"], ["ANNÉE", 7, "\ufeffPrice "]) == [2, 0, 1]
    assert find_columns(["a", "A"], ["A", "a"]) == [1, 0]
    for wanted, labels in [(["a", "A"], ["a"]), (["ab"], ["AB", "Ab"])]:
        with pytest.raises(ValueError, match="now missing"):
            find_columns(wanted, labels)
    for values in ([1.0, 2.0], ["a", "b"]):
        model, X = fitted(values, categorical_features=["C"])
        assert_array_equal(model.predict(X.rename(columns=str.upper)), model.predict(X))


NUMBERS = [str(number) for number in range(5, 25)]
DAYS = [f"2024-01-{day:02}" for day in range(1, 21)]
SECONDS = [1704067200 + 86400 * day for day in range(20)]


def typed(values, **settings):
    """The kind and the numbers of a column, which are the same however it is cut up."""
    frame, read = pd.DataFrame({"c": values}), EncodingSpec(**settings).read
    whole, cut = read(frame), read(dd.from_pandas(frame, 3))
    assert (whole.kinds, whole.seen) == (cut.kinds, cut.seen)
    assert_array_equal(whole.array, cut.array)
    return whole.kinds[0], whole.array[:, 0]


@pytest.mark.parametrize(
    ("values", "kind", "expected"),
    [
        ([*NUMBERS, "?", "NA", " ", None], "number", [*range(5, 25), *[np.nan] * 4]),
        (["1", "2", "-"], "number", [1, 2, np.nan]),
        (["07", "8", "10"], "number", [7, 8, 10]),
        ([f"{n}.5" for n in NUMBERS], "number", np.arange(5.5, 25)),
        (["true", "False", "?"], "number", [1, 0, np.nan]),
        (["0:30", "13:00:01.5", "1:00 pm"], "number", [1800, 46801.5, 46800]),
        ([*DAYS, "0000-00-00"], "time", [*SECONDS, np.nan]),
        (pd.Categorical(DAYS), "time", SECONDS),
        (["Jan 1, 2024", "2nd January 2024", "2024/1/3"], "time", SECONDS[:3]),
        (["2024-01-01T09:00+09:00", "2024-01-02 00:00"], "time", SECONDS[:2]),
        (["01", "02", "12"], "text", None),
        (["1", "2", "3"], "text", None),
        (["+", "-", "NA"], "text", None),
        (pd.Categorical(NUMBERS), "text", None),
        ([*NUMBERS, "V1", "V2", "E3", "E4"], "text", None),
        ([f"10.0.0.{n}" for n in NUMBERS], "text", None),
        ([f"{10**18 + n}" for n in range(20)], "text", None),
        (10**18 + np.arange(20), "text", None),
        (10**18 + 10**9 * np.arange(20), "number", 1e18 + 1e9 * np.arange(20)),
    ],
)
def test_a_column_has_the_type_of_what_it_holds(values, kind, expected):
    found, numbers = typed(values)
    assert found == kind
    if expected is None:
        assert len(set(numbers)) == len(values)
    else:
        assert_array_equal(numbers, expected)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([*NUMBERS, "l2"], "nearly all numbers, but holds 'l2'"),
        ([f"${n}" for n in NUMBERS], r"numbers such as '\$10'"),
        ([*NUMBERS, "1,234"], "numbers such as '1,234'"),
        ([*DAYS, "soon"], "nearly all dates, but holds 'soon'"),
        ([*DAYS, "2024-02-30"], "nearly all dates, but holds '2024-02-30'"),
        (["01/02/2024", "02/02/2024"], "dates such as '01/02/2024'"),
    ],
)
def test_what_is_almost_numbers_or_dates_is_refused_unless_it_is_named(values, message):
    with pytest.raises(ValueError, match=f"Column 'c' of X .*{message}.* categorical_features"):
        typed(values)
    assert typed(values, categorical_features=["c"])[0] == "text"


def test_digits_that_came_as_text_are_numbers_and_if_that_tells_more_levels():
    X = pd.DataFrame({"c": NUMBERS * 12})
    number = X["c"].astype(int)
    assert quick(ELMRegressor, n_hidden=10).fit(X, number).hidden_layer_.encoding.width == 1
    model = quick(ELMRegressor, n_hidden=10).fit(X, number + 8 * (number % 2))
    assert encoded(model, X).columns.tolist() == ["c", "c:count", "c:mean1"]
    assert_array_equal(predicted(model, ["A7", "5"]), predicted(model, [None, 5]))


@pytest.mark.parametrize("later", ["fragile", 3.5, pd.Timestamp("2024")])
@pytest.mark.parametrize("dtype", [float, object, "string"])
def test_a_column_that_was_empty_may_hold_anything_later(dtype, later):
    X = pd.DataFrame({"x": np.arange(30.0), "c": pd.Series([None] * 30, dtype=dtype)})
    model = quick(ELMRegressor, n_hidden=5).fit(X, X["x"])
    assert_allclose(model.predict(X.assign(c=later)), model.predict(X))


@pytest.mark.parametrize("name", ["__index_level_0__", "__null_dask_index__", "Unnamed: 0", ""])
def test_a_saved_index_is_no_feature(name):
    assert EncodingSpec().read(pd.DataFrame({name: [0, 1], "x": 1.5})).names.tolist() == ["x"]


def test_errors_name_what_is_at_fault():
    X, model = pd.DataFrame({"a": np.arange(30.0), "b": 1.0}), quick(ELMRegressor, n_hidden=5)
    y = X["a"].to_numpy()
    for arguments, message in [
        ((X.assign(b=np.inf), y), "infinity at row 0, column 'b'"),
        ((X.assign(b=1e200 * y), y), "Column 'b' of X is too large"),
        ((X, y * 1e-200), "y varies by less than"),
        ((X, np.where(y == 7, 1e308, y)), r"y is 1e\+308 at row 7"),
        ((X, y, np.where(y == 7, 1e308, 1)), r"sample_weight is 1e\+308 at row 7"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.fit(*arguments)
    with pytest.raises(ValueError, match="infinity at row 0, column 'b'"):
        model.fit(X, y).predict(X.assign(b=np.inf))
