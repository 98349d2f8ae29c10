import shutil

import numpy as np
import pytest
import zarr

from dask_twelm import read_zarr, write_zarr
from dask_twelm._passes.parts import reader_of
from dask_twelm._passes.rows import Rows
from dask_twelm._passes.runner import Runner
from dask_twelm._storage import store as stores


@pytest.mark.parametrize("dtype", ["f2", "f4", ">f8", "u1", "i8", "?"])
def test_any_slice_is_what_zarr_reads(tmp_path, monkeypatch, dtype):
    rng = np.random.default_rng(0)
    write_zarr(tmp_path / "s", rng.integers(0, 9, (103, 3)).astype(dtype), chunk_rows=10)
    stored = zarr.open_array(tmp_path / "s/X", mode="r")[:]
    reader = reader_of(read_zarr(tmp_path / "s")[0])
    monkeypatch.setattr(stores, "BLOCK_BYTES", 50)
    monkeypatch.delattr(zarr.Array, "__getitem__")
    for start, size in rng.integers([0, 1], [103, 60], (12, 2)):
        rows = slice(start, start + size)
        np.testing.assert_array_equal(reader[rows], stored[rows], strict=True)
    for index in (np.s_[5:25, 1], np.s_[97:3:-7], np.s_[19::-1], np.s_[8::11, :2], np.s_[102, 1]):
        np.testing.assert_array_equal(reader[index], stored[index], strict=True)


def test_text_is_read_from_any_chunks_and_its_damage_is_named(tmp_path):
    labels = np.array(["ash", None, "é", "", 7] * 5, object)
    write_zarr(tmp_path / "s", np.ones((25, 1)), labels, chunk_rows=10)
    reader = reader_of(read_zarr(tmp_path / "s")[1])
    assert reader[3:25].tolist() == labels[3:].tolist()
    (tmp_path / "s/y/c/2").write_bytes((tmp_path / "s/y/c/2").read_bytes()[1:])
    with pytest.raises(OSError, match=r"rows 20 to 24 of .* \(chunk c/2\)"):
        reader[3:25]


def test_a_sound_chunk_of_another_size_is_damage(tmp_path):
    write_zarr(tmp_path / "s", np.ones((20, 3)), np.ones(20), chunk_rows=10)
    shutil.copy(tmp_path / "s/y/c/0", tmp_path / "s/X/c/1/0")
    with pytest.raises(OSError, match="rows 10 to 19"):
        read_zarr(tmp_path / "s")[0].compute()


def test_a_pass_sees_what_was_assigned_to_a_stored_array(tmp_path):
    write_zarr(tmp_path / "s", np.ones((20, 3)), chunk_rows=10)
    X, _ = read_zarr(tmp_path / "s")
    totals = [Rows.open(Runner(), X).reduce("sum", lambda block: block.X.sum())]
    X[:5] = 0
    totals.append(Rows.open(Runner(), X).reduce("sum", lambda block: block.X.sum()))
    assert totals == [60, 45]


def test_a_pass_names_the_one_corrupt_chunk(tmp_path):
    write_zarr(tmp_path / "s", np.ones((100, 3)), chunk_rows=10)
    (tmp_path / "s/X/c/4/0").write_bytes(b"no chunk at all")
    with pytest.raises(OSError, match=r"rows 40 to 49 of .* \(chunk c/4/0\)"):
        Rows.open(Runner(), read_zarr(tmp_path / "s")[0]).reduce("count", len)


def test_a_chunk_that_many_parts_share_is_read_once(tmp_path, monkeypatch):
    write_zarr(tmp_path / "s", np.ones((8000, 3)), chunk_rows=8000)
    reads, read = [], stores._decode_chunk
    monkeypatch.setattr(stores, "_decode_chunk", lambda *a: reads.append(a) or read(*a))
    monkeypatch.setattr("dask_twelm._passes.parts._PART_ROWS", 1000)
    assert Rows.open(Runner(), read_zarr(tmp_path / "s")[0]).reduce("count", len) == 8000
    assert len(reads) == 1
