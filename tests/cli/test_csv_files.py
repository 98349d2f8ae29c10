"""A file as people save it gives the clean file's result, or names the cause and the option."""

import gzip
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from dask_twelm import read_zarr
from dask_twelm._cli.files import csv_files, pieces

CLEAN = "a,b,label\n1.5,10,no\n2.5,,yes\n3.5,30,no\n"
CONVERT = "convert in.csv out.zarr --labels label"


def save(text, name="in.csv"):
    Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())


def assert_clean():
    X, y = read_zarr("out.zarr")
    assert_array_equal(X, [[1.5, 10], [2.5, np.nan], [3.5, 30]])
    assert y.compute().tolist() == ["no", "yes", "no"]


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        ("\ufeff" + CLEAN.replace("\n", "\r\n").rstrip(), ""),
        ("\n" + CLEAN.replace("\n", "\n\n") + "  \n", ""),
        (CLEAN.replace(",", " , "), ""),
        (CLEAN.replace(",no", ', "no"').replace(",label", ', "label"'), ""),
        (CLEAN.replace("\n", ",\n"), ""),
        (CLEAN.replace(",,", ",NA,").replace("1.5", "+15e-1"), ""),
        (CLEAN + ",,\n,,\n", "2 rows of empty cells"),
        (",a,b,label\n0,1.5,10,no\n1,2.5,,yes\n2,3.5,30,no\n", "saved index"),
    ],
    ids=["windows", "blank lines", "spaces", "quotes", "trailing", "spelling", "empty", "index"],
)
def test_harmless_habits_need_no_option(command, text, warning):
    save(text)
    command(f"{CONVERT} -q")
    assert_clean()
    assert warning in command.stderr if warning else not command.stderr


@pytest.mark.parametrize(
    ("text", "remedy"),
    [
        (CLEAN.replace(",", ";"), "--separator ';'"),
        (CLEAN.replace(",", "\t"), "--separator tab"),
        ("Quarterly export\n" + CLEAN, "--skip-rows 1"),
        ("Export,,\n\n" + CLEAN, "--skip-rows 2"),
        (CLEAN.replace(",,", ",?,"), "--na-values '?'"),
    ],
)
def test_the_option_that_a_file_needs_is_named(command, refusal, text, remedy):
    save(text)
    assert remedy.split()[0] in refusal(CONVERT)
    save(text, "in.dat")
    command(f"convert in.dat out.zarr --labels label {remedy}")
    assert_clean()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CLEAN.replace("o\n", "o,\n").replace("s\n", "s,\n"), "trailing separator"),
        (CLEAN.replace("3.5,30", "30"), "Row 4 of"),
        ("a,b,label\n1,1.5,10,no\n", "saved index"),
        (CLEAN.replace("10,no", '10,"no'), "never closed"),
        (CLEAN.replace("1.5", '"1,5"'), "decimal point"),
        (CLEAN.replace("yes", "sí").encode("latin-1"), "not UTF-8"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        (CLEAN.replace("a,b,", "a,,"), "no name"),
        (CLEAN + CLEAN, "header again"),
        ("a,b,label\n", "no rows"),
        ("", "no first row"),
    ],
)
def test_a_damaged_file_is_refused_with_the_cause(refusal, text, cause):
    save(text)
    assert cause in refusal(CONVERT)


def test_a_first_row_of_numbers_is_not_taken_for_names(command, refusal):
    save("1.5,10\n2.5,20\n")
    assert "--no-header" in refusal("convert in.csv out.zarr")
    assert command("convert in.csv out.zarr --no-header --labels 1")["rows"] == 2
    assert command("convert in.csv named.zarr --header")["rows"] == 1
    save("400,410,protein\n1,2,3\n")
    assert command("convert in.csv spectra.zarr --labels protein")["features"] == 2


def test_files_are_joined_by_name(command, refusal):
    Path("parts").mkdir()
    save("a,b,label\n1.5,10,no\n", "parts/1.csv")
    save(gzip.compress(b"label,b,a\nyes,,2.5\nno,30,3.5\n"), "parts/2.csv.gz")
    command("convert parts out.zarr --labels label")
    assert_clean()
    save("a,label\n1,no\n", "parts/3.csv")
    assert "3.csv has no column 'b'" in refusal("convert 'parts/*' more.zarr --labels label")


def test_a_long_file_is_read_in_pieces_whatever_its_quotes_hold(command, monkeypatch):
    monkeypatch.setattr(csv_files, "_BLOCK_BYTES", 256)
    monkeypatch.setattr(pieces, "_PIECE_ROWS", 20)
    rows = [f'{row},"a,\nb,""c""\n",{2**53 + row}\n'.encode() for row in range(99)]
    save(b"a,note,label\n" + b"".join(rows) + b"99,\xff,\n")
    command(f"{CONVERT} --drop note")
    assert "types: 5/5" in command.stderr
    X, y = read_zarr("out.zarr")
    assert_array_equal(X[:, 0], range(100))
    assert y.compute().tolist() == [*range(2**53, 2**53 + 99), None]
