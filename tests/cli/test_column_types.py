"""A column's type follows from all of its cells, and a likely mistake is refused."""

import pandas as pd
import pyarrow as pa
import pytest

from dask_twelm._cli.files import column_types
from dask_twelm._cli.files.cells import Census, parse

NUMBERS = list(map(str, range(30)))


def census(cells, formats=()):
    """The sum of two, as that of a table in pieces is."""
    few = (Census.of(pa.array(part, pa.string()), formats) for part in (cells[:1], cells[1:]))
    return sum(few, Census())


@pytest.mark.parametrize(
    ("cells", "feature", "kept"),
    [
        (["1", "-2", None, "NA"], "number", "integer"),
        (["1", "2.5", "1e3"], "number", "number"),
        (["True", "false"], "number", "boolean"),
        (["10", "007"], "text", "text"),
        (["1", "9" * 20], "number", "text"),
        (["1", "2", "many", "few"], "text", "text"),
        (["None", "Mild"], "text", "text"),
        ([None, None], "number", "text"),
        (["2024-01-31", "2024-02-01 10:00:00.5", "NaT"], "time", "local time"),
        (["2024-01-31", "2024-02-01T10:00+02:00"], "time", "time"),
    ],
)
def test_types_do_not_depend_on_the_order_of_rows(cells, feature, kept):
    for found in (census(cells), census(cells[::-1])):
        assert (column_types.feature(found, "c"), column_types.kept(found, "c")) == (feature, kept)


@pytest.mark.parametrize(
    ("cells", "remedy"),
    [
        (["1", "?", "?", "?"], "--na-values '?'"),
        (["1", "2", "missing"], "--na-values 'missing'"),
        ([*NUMBERS, "V57", "E909"], "--categorical"),
        (["1,5", "2,25"], "decimal point"),
        (["$5", "12%", "5 kg"], "currency"),
        (["2024-01-31", "2024-02-31"], "--date-format"),
        (["2024-01-31", "?"], "--na-values"),
        *(
            ([date], "--date-format")
            for date in ("01/02/2024", "1.2.2024 10:00", "2024/01/02", "2-Jan-24", "May 2, 2024")
        ),
    ],
)
def test_text_that_was_meant_as_numbers_or_dates_is_refused(cells, remedy):
    with pytest.raises(ValueError, match="Column") as error:
        column_types.feature(census(cells), "Column")
    assert remedy in str(error.value)
    assert column_types.category(census(cells), "Column") == "text"


def test_dates_are_read_in_utc_by_their_format():
    cells, formats = ["01/02/2024", "20240203", "2024-02-04T02:00+02:00"], ["%d/%m/%Y", "%Y%m%d"]
    assert column_types.feature(census(cells, formats), "c") == "time"
    expected = [pd.Timestamp(2024, 2, day, tz="UTC") for day in (1, 3, 4)]
    assert parse(pa.array(cells), "time", formats).to_pylist() == expected
