"""A file as people save it gives the clean file's result, or names the cause and the option."""

import gzip
import lzma
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from dask_twelm import read_zarr
from dask_twelm._cli import csv_files

CLEAN = "a,b,label\n1.5,10,no\n2.5,,yes\n3.5,30,no\n"
CONVERT = "convert in.csv out.zarr --labels label"


def save(text, name="in.csv"):
    Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())


def assert_clean():
    X, y = read_zarr("out.zarr")
    assert_array_equal(X, [[1.5, 10], [2.5, np.nan], [3.5, 30]])
    assert y.compute().tolist() == ["no", "yes", "no"]


HABITS = {
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n").rstrip(),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2),
    "blank lines": "\n" + CLEAN.replace("\n", "\n\n") + "  \n",
    "spaces": CLEAN.replace(",", " , "),
    "quotes": CLEAN.replace(",no", ', "no"').replace(",label", ', "label"'),
    "trailing separators": CLEAN.replace("\n", ",,\n"),
    "trailing below": CLEAN.replace("o\n", "o,\n").replace("s\n", "s,\n"),
    "spelling": CLEAN.replace(",,", ",NA,").replace("1.5", "+15e-1"),
    "capitals": CLEAN.replace("label", "Label"),
    "semicolons": CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "parted by spaces": CLEAN.replace(",", " "),
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "title": "Quarterly export\nMade:,2024-01-31\n" + CLEAN,
    "padded title": "Export,,\n,,\n" + CLEAN,
}


@pytest.mark.parametrize("habit", HABITS)
def test_harmless_habits_need_no_option(command, habit):
    save(HABITS[habit], "in.txt")
    command("convert in.txt out.zarr --labels label -q")
    assert_clean()
    assert not command.stderr


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        (CLEAN + ",,\n,,\n", "2 rows of empty cells"),
        (CLEAN + "7.5,40,Total\n", "a row of totals"),
        (",a,b,label\n0,1.5,10,no\n1,2.5,,yes\n2,3.5,30,no\n", "saved index"),
        (",,a,b,label\n0,0,1.5,10,no\n0,1,2.5,,yes\n1,0,3.5,30,no\n", "saved index"),
    ],
)
def test_what_is_no_data_is_left_out_with_a_word(command, text, warning):
    save(text)
    command(f"{CONVERT} -q")
    assert_clean()
    assert warning in command.stderr


ROWS = "".join(
    f"{row},2024-01-{row + 1:02},{row}.5,{row % 2 * 'no' or 'yes'}\n" for row in range(6)
)
PARTS = "convert in.csv out.zarr --labels label --features a --overwrite"


@pytest.mark.parametrize(
    "odd", [",,$,", "-,-,%,-", "no.,date,,class", "int,date,float,text\n,,kg,", "Source: us,,,"]
)
def test_units_and_notes_are_no_rows(command, refusal, odd):
    save(f"id,day,a,label\n{odd}\n{ROWS}")
    assert "The first row of" in refusal(PARTS)
    save(f"id,day,a,label\n{ROWS}{odd}\n")
    assert "The last row of" in refusal(PARTS)


def test_a_row_without_numbers_may_be_data(command):
    for row, option in [("?,-,NA,no", ""), ("new,,,no", "--na-values ''")]:
        save(f"id,day,a,label\n{row}\n{ROWS}{row}\n")
        assert command(f"{PARTS} {option}")["rows"] == 8


def test_a_level_that_is_called_total_is_no_sum(command):
    save(CLEAN + "4.5,20,Total\n")
    assert command(CONVERT)["rows"] == 4


@pytest.mark.parametrize(
    ("text", "remedy"),
    [
        ("Made,by,us\n" + CLEAN, "--skip-rows 1"),
        (CLEAN.replace(",", "~"), "--separator '~'"),
        (CLEAN.replace(",,", ",?,"), "--na-values '?'"),
        (CLEAN.replace("a,", "é,").encode("cp1252"), "--encoding cp1252"),
        (CLEAN.encode("utf-16"), "--encoding utf-16"),
        (CLEAN.encode("utf-16-le"), "--encoding utf-16-le"),
        (CLEAN.replace(",", ";").replace(".5", ",500"), "--decimal ,"),
    ],
)
def test_the_option_that_a_file_needs_is_named(command, refusal, text, remedy):
    save(text)
    assert remedy.split()[0] in refusal(CONVERT)
    command(f"{CONVERT} {remedy}")
    assert_clean()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CLEAN.replace("3.5,30", "30"), "Line 4 of"),
        (CLEAN.replace("30,no", "30,no,more"), "Line 4 of"),
        (CLEAN + "4,5,40,\n", "Line 5 of"),
        ("a,b,label\n1,1.5,10,no\n", "saved index"),
        (CLEAN.replace("10,no", '10,"no'), "in line 2"),
        (CLEAN.replace("30,no", '30,"no'), "in line 4"),
        (CLEAN.replace("10,no", '10,"no').replace("yes", '"yes"'), "never closed"),
        (CLEAN + CLEAN, "header again"),
        ("a,b,label\n" + "1,2.5,x\n" * 11 + "11,27.5,\n", "totals"),
        ("a,b,label\n", "no rows"),
        ("", "no rows"),
    ],
)
def test_a_damaged_file_is_refused_with_the_cause(refusal, text, cause):
    save(text)
    assert cause in refusal(CONVERT)


@pytest.mark.parametrize(
    ("first", "options", "n_rows"),
    [
        ("1,5;10;2", "--labels 2", 3),
        ("1,5;NA;2", "", 3),
        ("1,5;;", "", 3),
        ("NA;NA;NA", "", 3),
        ("0;1;2", "", 2),
        ("400;410;protein", "--labels protein", 2),
        ("400;410;420", "--header", 2),
        ("400;410;420", "--no-header", 3),
    ],
)
def test_no_row_is_taken_for_the_header_nor_the_reverse(command, refusal, first, options, n_rows):
    save(f"{first}\n2,5;20;1\n3,5;30;0\n")
    if "header" in options:
        assert options in refusal("convert in.csv out.zarr")
    assert command(f"convert in.csv out.zarr {options}")["rows"] == n_rows


def test_every_file_of_a_folder_is_read_or_refused(command, refusal):
    Path("parts").mkdir()
    save("a,b,label\n1.5,10,no\n", "parts/1.csv")
    save(lzma.compress(b"Label;B;A\nyes;;2.5\n"), "parts/2.csv.xz")
    save(gzip.compress(b"a,b,label\n3.5,30,no\n"), "parts/_3.txt.gz")
    for name in ("_SUCCESS", "README.md", ".DS_Store"):
        save("no rows", f"parts/{name}")
    command("convert parts out.zarr --labels label")
    assert_clean()
    save("a,label\n1,no\n", "parts/4")
    assert "4 has no column 'b'" in refusal("convert 'parts/*' more.zarr --labels label")
    save("PAR1", "parts/4")
    assert "4 is Parquet" in refusal("convert parts more.zarr --labels label")
    Path("parts/4").unlink()
    Path("parts/5.csv").symlink_to("absent")
    assert "5.csv" in refusal("convert parts more.zarr --labels label")


def test_a_cut_off_archive_is_refused(refusal):
    save(gzip.compress(CLEAN.encode())[:-9], "in.csv.gz")
    assert "in.csv.gz is damaged" in refusal("convert in.csv.gz out.zarr --labels label")


def test_a_long_file_is_read_in_pieces_whatever_its_quotes_hold(command, monkeypatch):
    monkeypatch.setattr(csv_files, "_BLOCK_CHARACTERS", 500)
    rows = [f'{row},5" disk,"a,\nb,""c""\n",{2**53 + row}\n' for row in range(99)]
    save("a,size,note,label\n" + "".join(rows) + "99,,,\n")
    command(f"{CONVERT} --drop note --drop size")
    assert "types: 9/9" in command.stderr
    X, y = read_zarr("out.zarr")
    assert_array_equal(X[:, 0], range(100))
    assert y.compute().tolist() == [*range(2**53, 2**53 + 99), None]
