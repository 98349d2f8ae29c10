"""Numbers and dates in a local spelling are read if one reading fits, and refused if two do."""

from datetime import datetime

import pyarrow as pa
import pytest

from dask_twelm._cli.spellings import CsvOptions, Readings, choose_spellings


def read(cells, use="feature", beside=(), **options):
    """The cells of a column that is in two pieces, perhaps `beside` another column."""
    options, found = CsvOptions(**options), {}
    for name, column in {"c": cells, "other": list(beside)}.items():
        pieces = (pa.array(piece, pa.string()) for piece in (column[:1], column[1:]))
        found[name] = sum((Readings.of(p, options.date_formats) for p in pieces), Readings())
    spelling = choose_spellings(found, {"c": use, "other": "feature"}, options, "in.csv")["c"]
    return spelling.read(pa.array(cells, pa.string())).to_pylist()


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1", "+2.5e1", None, "NA"], [1, 25, None, None]),
        (["True", "FALSE"], [1, 0]),
        (["1,234", "-2,5", "7"], [1.234, -2.5, 7]),
        (["1,234", "0,125"], [1.234, 0.125]),
        (["1,234", "1,234.5", "n/a"], [1234, 1234.5, None]),
        (["1.234", "1.234.567"], [1234, 1234567]),
        (["1\u202f234,5", "1.234,5"], [1234.5, 1234.5]),
        (["1'234.5", "1,23,456"], [1234.5, 123456]),
        (["1 234", "12"], [1234, 12]),
        (["1.234", "2.345"], [1.234, 2.345]),
        (["1,5", "2,5", "?"], ["1.5", "2.5", "?"]),
        (["01/02/2024", "31/12/9999"], ["2024-02-01", "9999-12-31"]),
        (["1/2/24 12:05 AM", "1/31/24 1:05:09 pm"], ["2024-01-02 00:05", "2024-01-31 13:05:09"]),
        (["1.2.2024 9:05+02:00", "13.2.2024", "?"], ["2024-02-01 09:05+02:00", "2024-02-13", "?"]),
    ],
)
def test_one_reading_fits_in_any_order_of_rows(cells, values):
    assert read(cells) == read(cells[::-1])[::-1] == values


@pytest.mark.parametrize(
    "cells",
    [
        ["10", "007"],
        ["1", "9" * 18],
        ["1,5", "2.25"],
        ["1,5", "many", "few"],
        ["01/02/2024", "soon", "later"],
        ["1.2.10", "1.3.0"],
        ["2024-01-31", "2024-02-01T10:00+02:00"],
    ],
)
def test_cells_that_are_in_doubt_stay_as_written(cells):
    assert read(cells) == cells


@pytest.mark.parametrize(
    ("cell", "option", "given", "beside", "value"),
    [
        ("1,234", "--decimal", {"decimal": ","}, "2,5", 1.234),
        ("1,234", "--decimal", {"decimal": "."}, "2.5", 1234),
        ("1.234", "--decimal", {"decimal": ","}, "2,5", 1234),
        ("01/02/2024", "--date-format", {"date_formats": ("%m/%d/%Y",)}, "1/31/2024", "2024-01-02"),
        (
            "1.2.2024 9:00",
            "--date-format",
            {"date_formats": ("%d/%m/%Y",)},
            "31.1.2024",
            "2024-02-01",
        ),
    ],
)
def test_an_option_or_another_column_settles_what_is_ambiguous(cell, option, given, beside, value):
    with pytest.raises(ValueError, match=f"'c' of in.csv.*'{cell}'.*{option}"):
        read([cell], separator=";")
    for found in (read([cell], separator=";", **given), read([cell], beside=[beside])):
        assert (found[0][:10] if isinstance(value, str) else found[0]) == value
    assert read([cell], "category", separator=";") == [1.234 if cell == "1.234" else cell]


def test_dates_in_both_orders_are_refused():
    with pytest.raises(ValueError, match=r"'01/31/2024' is none with the day first.*'31/01/2024'"):
        read(["31/01/2024", "01/31/2024"])


def test_a_given_format_takes_neither_words_nor_other_numbers():
    formats = {"date_formats": ("%Y%m%d",)}
    assert read(["20240203"], **formats)[0].startswith("2024-02-03")
    assert read(["20240203", "20240204", "99999999"], **formats)[0] == 20240203
    assert read(["now", "today"], **formats) == ["now", "today"]


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1", "9" * 18, "NA"], [1, 10**18 - 1, None]),
        (["true", "false"], [True, False]),
        (["2024-01-31", "2024-02-01 10:00"], [datetime(2024, 1, 31), datetime(2024, 2, 1, 10)]),
        *((cells, cells) for cells in (["007"], ["1,5"], ["2024-01-01 00:00:00.123456789"])),
        *((cells, cells) for cells in (["2024-02-31"], ["NA"], ["01/02/2024"])),
    ],
)
def test_a_kept_column_loses_nothing(cells, values):
    assert read(cells, "kept") == values


@pytest.mark.parametrize("cells", [["1.10", "1.1"], ["12e3", "7"], ["+4791234567", "+4412"]])
def test_kept_ids_that_look_like_numbers_stay_as_written(cells):
    assert read(cells, "kept") == cells
    assert read(["1.10", "-3.25"], "kept") == read(["1.1", "-3.25"], "kept") == [1.1, -3.25]


def test_a_kept_time_without_a_zone_is_in_utc():
    times = read(["2024-01-01T12:00:00+05:00", "2024-01-01T12:00:00", "2024-01-01"], "kept")
    assert [time.hour for time in times] == [7, 12, 0]


@pytest.mark.parametrize("cells", [["a", "NA"], ["a", "?"], [*map(str, range(20)), "EUR"]])
def test_a_label_that_may_mark_a_gap_must_be_explained(cells):
    with pytest.raises(ValueError, match="--na-values ''"):
        read(cells, "label")
    assert read(cells, "label", na_values=("",)) == cells
    assert read(["a", *["-1"] * 20], "label")[0] == "a"
