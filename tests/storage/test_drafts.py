"""A write touches only what it created or was told to replace."""

import errno
import os

import dask.array as da
import fsspec
import numpy as np
import pytest
import zarr
from numpy.testing import assert_array_equal

from dask_twelm import read_zarr, write_zarr
from dask_twelm._storage import drafts
from dask_twelm._storage.archive import read_archive, write_archive
from dask_twelm._storage.locations import Location

X = np.arange(8.0).reshape(4, 2)
HEADER = {"format": "test", "version": 1}


@pytest.fixture(params=["disk", "s3"])
def place(request, tmp_path):
    """A folder or a bucket, and the options that reach it."""
    if request.param == "disk":
        return Location.of(tmp_path)
    return Location.of(request.getfixturevalue("bucket"), request.getfixturevalue("s3_options"))


def write(place, values, **how):
    write_zarr(place.url, values, storage_options=place.options, **how)


def read(place):
    return read_zarr(place.url, storage_options=place.options)[0]


def names_in(place):
    return {key.partition("/")[0] for key in place.keys()}  # noqa: SIM118


def interrupted_by(event):
    return da.from_array(X).map_blocks(lambda block: event() or block, meta=X[:0])


def test_a_name_is_not_a_pattern(place):
    (place / "a1b/zarr.json").write(b"precious")
    write(place / "a[1]*", X)
    with pytest.raises(ZeroDivisionError):
        write(place / "a??", interrupted_by(lambda: 1 / 0))
    write(place / "a[1]*", X + 1, overwrite=True)
    write_archive((place / "m[1]").url, HEADER, {"X": X}, place.options)
    assert_array_equal(read(place / "a[1]*"), X + 1)
    assert_array_equal(read_archive((place / "m[1]").url, "test", 1, place.options)[1]["X"], X)
    assert names_in(place) == {"a1b", "a[1]*", "m[1]"}


def test_a_name_does_not_end_at_two_colons(tmp_path):
    write_zarr(tmp_path / "a", X)
    write_zarr(tmp_path / "a::b", X + 1, overwrite=True)
    write_archive(tmp_path / "a::c", HEADER, {})
    assert_array_equal(read_zarr(tmp_path / "a")[0], X)
    assert_array_equal(read_zarr(tmp_path / "a::b")[0], X + 1)
    with pytest.raises(ValueError, match="'::'"):
        write_zarr("memory://a::b", X)


@pytest.mark.parametrize("failure", [None, RuntimeError])
def test_an_overtaken_write_leaves_the_winners_store(place, failure):
    def overtake():
        write(place / "s", X + 1, overwrite=True)
        if failure:
            raise failure

    with pytest.raises(failure or OSError):
        write(place / "s", interrupted_by(overtake))
    assert_array_equal(read(place / "s"), X + 1)
    assert names_in(place) == {"s"}


def test_only_one_of_two_writers_gets_a_new_url(bucket, s3_options, monkeypatch):
    place, original = Location.of(f"{bucket}/s", s3_options), Location.write

    def overtaken(*arguments, **how):
        monkeypatch.setattr(Location, "write", original)
        write(place, X + 1)
        original(*arguments, **how)

    monkeypatch.setattr(Location, "write", overtaken)
    with pytest.raises(FileExistsError, match="Another write"):
        write(place, X)
    assert_array_equal(read(place), X + 1)


def test_two_replacements_do_not_mix(bucket, s3_options, monkeypatch):
    place, original = Location.of(f"{bucket}/s", s3_options), drafts._for_each
    write(place, X)

    def overtaken(*arguments):
        monkeypatch.setattr(drafts, "_for_each", original)
        with pytest.raises(OSError, match=r"s\.lock.*complete at"):
            write(place, X + 2, overwrite=True)
        original(*arguments)

    monkeypatch.setattr(drafts, "_for_each", overtaken)
    write(place, X + 1, overwrite=True)
    assert_array_equal(read(place), X + 1)


def test_a_full_disk_names_the_path_and_keeps_the_old_files(tmp_path, monkeypatch):
    def full(*arguments, **keywords):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    write_zarr(tmp_path / "store", X)
    write_archive(tmp_path / "model", HEADER, {"X": X})
    monkeypatch.setattr(zarr.Array, "set_basic_selection", full)
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=f"too full for {tmp_path}/store"):
        write_zarr(tmp_path / "store", X + 1, overwrite=True)
    with pytest.raises(OSError, match=f"too full for {tmp_path}/model"):
        write_archive(tmp_path / "model", HEADER, {"X": X + 1})
    assert sorted(os.listdir(tmp_path)) == ["model", "store"]
    assert_array_equal(read_zarr(tmp_path / "store")[0], X)
    assert_array_equal(read_archive(tmp_path / "model", "test", 1)[1]["X"], X)


def test_an_old_listing_hides_no_chunk(bucket, s3_options, tmp_path):
    place, s3 = Location.of(f"{bucket}/s", s3_options), fsspec.filesystem("s3", **s3_options)
    array = zarr.create_array(tmp_path, shape=X.shape, chunks=(2, 2), dtype=float, zarr_format=2)
    for stop in (2, 4):  # Opening the first version lists it.
        array[:stop] = X[:stop]
        for file in tmp_path.iterdir():
            s3.put_file(str(file), f"{place}/{file.name}")
        if stop == 2:
            with pytest.warns(UserWarning, match="1 of the 2"):
                read(place)
    assert_array_equal(read(place), X)
