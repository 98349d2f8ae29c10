import os
import shutil

import dask
import dask.array as da
import fsspec
import pytest
from numpy.testing import assert_array_equal

from dask_twelm import read_zarr, write_zarr

from .test_store import X, Y, failing


@pytest.fixture
def s3(s3_options):
    return fsspec.filesystem("s3", use_listings_cache=False, **s3_options)


@pytest.fixture
def url(bucket, s3_options):
    write_zarr(f"{bucket}/data.zarr", X, Y, chunk_rows=25, storage_options=s3_options)
    return f"{bucket}/data.zarr"


def test_workers_write_and_read_a_bucket(client, bucket, s3_options):
    client.run(lambda: os.environ.update(AWS_EC2_METADATA_DISABLED="true"))
    source = da.from_array(X, chunks=20)
    write_zarr(f"{bucket}/s", source, Y, chunk_rows=25, storage_options=s3_options)
    features, labels = read_zarr(f"{bucket}/s", storage_options=s3_options)
    assert_array_equal(features, X)
    assert_array_equal(labels, Y)


def test_a_store_is_replaced_only_by_a_complete_one(url, bucket, s3, s3_options):
    options = {"chunk_rows": 10, "storage_options": s3_options}
    with pytest.raises(FileExistsError):
        write_zarr(url, X, **options)
    with dask.config.set(scheduler="sync"), pytest.raises(RuntimeError, match="source broke"):
        write_zarr(url, failing(X), overwrite=True, **options)
    write_zarr(url, read_zarr(url, storage_options=s3_options)[0] + 1, overwrite=True, **options)
    features, labels = read_zarr(url, storage_options=s3_options)
    assert_array_equal(features, X + 1)
    assert labels is None
    assert s3.ls(bucket) == [url.removeprefix("s3://")]


def test_a_missing_chunk_is_named_without_the_secret(url, s3, s3_options):
    s3.rm_file(f"{url}/X/c/1/0")
    with pytest.raises(OSError, match=rf"{url}/X \(chunk c/1/0\)") as error:
        read_zarr(url, storage_options=s3_options)[0].compute()
    assert s3_options["secret"] not in str(error.value)


def test_a_missing_bucket_is_mentioned(s3_options):
    with pytest.raises(FileNotFoundError, match="that the bucket exists"):
        read_zarr("s3://absent/data.zarr", storage_options=s3_options)


def test_a_zip_file_in_a_bucket_is_read(tmp_path, bucket, s3, s3_options):
    write_zarr(tmp_path / "s", X, Y, chunk_rows=25)
    s3.put_file(shutil.make_archive(tmp_path / "s", "zip", tmp_path / "s"), f"{bucket}/s.zip")
    assert_array_equal(read_zarr(f"{bucket}/s.zip", storage_options=s3_options)[0], X)
