"""A server's passing error is waited out, and is never taken for an absent or damaged file."""

import numpy as np
import pytest
import zarr
from numpy.testing import assert_array_equal

from dask_twelm import read_zarr, write_zarr
from dask_twelm._storage import locations
from dask_twelm._storage.archive import archive_exists, read_archive, write_archive

X = np.arange(40.0).reshape(20, 2)
Y = np.array(["ash", "oak"] * 10)


@pytest.fixture(autouse=True)
def files(tmp_path):
    write_zarr(tmp_path / "s", X, Y, chunk_rows=10)
    write_archive(tmp_path / "a.npz", {"format": "test", "version": 1}, {"X": X})


@pytest.mark.parametrize("fault", [429, 503, "drop"])
@pytest.mark.parametrize("nth", [1, 2])
def test_any_request_may_fail_once(site, fault, nth):
    site.fault = lambda path, count: count == nth and path.endswith(("/0", "/1", "npz")) and fault
    features, labels = read_zarr(f"{site.url}/s")
    assert_array_equal(features, X)
    assert_array_equal(labels, Y)
    assert_array_equal(read_archive(f"{site.url}/a.npz", "test", 1)[1]["X"], X)


@pytest.mark.parametrize("key", ["zarr.json", "X/zarr.json", "X/write_id", "y/zarr.json"])
def test_metadata_may_fail_now_and_then(site, key):
    site.fault = lambda path, count: path == f"/s/{key}" and count in (1, 4) and 502
    features, labels = read_zarr(f"{site.url}/s")
    assert_array_equal(features.compute(scheduler="sync"), X)
    assert_array_equal(labels.compute(scheduler="sync"), Y)


@pytest.mark.parametrize(("status", "error"), [(503, ConnectionError), (403, PermissionError)])
def test_a_lasting_refusal_is_neither_absence_nor_damage(site, status, error):
    features, _ = read_zarr(f"{site.url}/s")
    site.fault = lambda path, count: status
    for attempt in (
        features.compute,
        lambda: read_zarr(f"{site.url}/s"),
        lambda: archive_exists(f"{site.url}/a.npz"),
        lambda: read_archive(f"{site.url}/a.npz", "test", 1),
    ):
        with pytest.raises(error, match=site.url) as caught:
            attempt()
        assert "damaged" not in str(caught.value)


def test_what_is_absent_is_still_reported(site, tmp_path):
    assert archive_exists(f"{site.url}/a.npz")
    assert not archive_exists(f"{site.url}/b.npz")
    (tmp_path / "s/y/c/1").unlink()
    with pytest.raises(OSError, match="chunk is missing"):
        read_zarr(f"{site.url}/s")[1].compute()


def test_a_server_that_lists_nothing_has_no_absent_chunks(site, tmp_path):
    zarr.create_array(tmp_path / "plain", data=X, chunks=(5, 2))
    with pytest.warns(UserWarning, match="cannot be listed"):
        assert_array_equal(read_zarr(f"{site.url}/plain")[0], X)


def test_the_pauses_grow(monkeypatch):
    def fail():
        raise TimeoutError

    monkeypatch.setattr(locations.time, "sleep", (pauses := []).append)
    with pytest.raises(ConnectionError, match="Cannot reach there: TimeoutError"):
        locations.with_retries("there", fail)
    assert len(pauses) == 4
    assert (np.diff(pauses) > 0).all()
