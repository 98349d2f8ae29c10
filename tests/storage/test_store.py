"""Stores that write_zarr makes."""

import json
import shutil

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_array_equal
from scipy import sparse

from dask_twelm import read_zarr, write_zarr
from dask_twelm._storage.store import Store
from dask_twelm._storage.zarr_writing import write_arrays
from dask_twelm._tables.containers import as_table, as_vector

X = np.random.default_rng(0).normal(size=(50, 4))
Y = np.repeat([0, 1], 25)


@pytest.fixture
def path(tmp_path):
    write_zarr(tmp_path / "data.zarr", X, Y, chunk_rows=10)
    return tmp_path / "data.zarr"


def failing(array):
    def fail_late(block, block_id=None):
        if block_id[0] == 3:
            raise RuntimeError("the source broke")
        return block

    return da.from_array(array, chunks=(10, -1)).map_blocks(fail_late, meta=array[:0])


def edit_mark(path, **changes):
    document = json.loads((path / "zarr.json").read_text())
    document["attributes"]["dask_twelm"].update(changes)
    (path / "zarr.json").write_text(json.dumps(document))


@pytest.mark.parametrize(
    "source",
    [
        X,
        X.astype(">f8"),
        np.asfortranarray(X),
        sparse.csr_array(X),
        da.from_array(X, chunks=((3, 0, 30, 17), (1, 3))),
        da.from_array(X, chunks=(9, 4)).map_blocks(sparse.coo_array),
        da.from_array(X, chunks=(9, 4)).map_blocks(sparse.coo_matrix),
        dd.from_array(X, chunksize=13),
    ],
)
def test_any_source_reads_back_in_blocks_of_whole_rows(tmp_path, source):
    write_zarr(tmp_path / "s", source, da.from_array(Y, chunks=11), chunk_rows=20)
    features, labels = read_zarr(tmp_path / "s")
    assert features.chunks == ((20, 20, 10), (4,))
    assert labels.chunks == ((20, 20, 10),)
    assert_array_equal(features, X)
    assert_array_equal(labels, Y)
    assert_array_equal(features[43:5:-3, 1], X[43:5:-3, 1])
    assert features[-1, 2].compute() == X[-1, 2]


@pytest.mark.parametrize(
    "labels",
    [["a", "bé", ""], ["a", None, -1], ["json:null", "b", "c"], [True, None, False], [0.5, 1, 2]],
)
def test_labels_keep_their_values_and_types(tmp_path, labels):
    write_zarr(tmp_path / "s", X[:3], labels)
    assert read_zarr(tmp_path / "s")[1].compute().tolist() == labels


def test_default_chunks_hold_eight_mebibytes(tmp_path):
    write_zarr(tmp_path / "s", da.zeros((5000, 1024), dtype="float32", chunks=700))
    features, labels = read_zarr(tmp_path / "s")
    assert (features.chunksize, features.dtype, labels) == ((2048, 1024), np.float32, None)


def test_each_block_is_one_task_without_dependencies(path):
    graph = dict(read_zarr(path)[0].dask)
    assert len(graph) == 5
    assert not any(task.dependencies for task in graph.values())


def test_feature_names_are_kept(tmp_path):
    write_zarr(tmp_path / "s", pd.DataFrame(X, columns=list("abcd")))
    assert as_table(read_zarr(tmp_path / "s")[0]).names.tolist() == list("abcd")


def test_plain_zarr_and_xarray_can_read_the_store(path):
    assert_array_equal(zarr.open_group(path, mode="r")["X"][:], X)
    assert_array_equal(xr.open_zarr(path, consolidated=False)["y"], Y)


def test_named_arrays_are_computed_together(tmp_path):
    calls = []
    source = da.from_array(X, chunks=(25, 4)).map_blocks(
        lambda block: calls.append(1) or block, meta=X[:0]
    )
    write_arrays(tmp_path / "s", {"a": source + 1, "b": source[:, 0]}, attributes={"recall": 0.5})
    store = Store(tmp_path / "s")
    assert (len(calls), store.attributes["recall"]) == (2, 0.5)
    assert_array_equal(store.read("a"), X + 1)
    assert_array_equal(store.read("b"), X[:, 0])


DAMAGE = {
    "missing": lambda chunk, data: chunk.unlink(),
    "emptied": lambda chunk, data: chunk.write_bytes(b""),
    "truncated": lambda chunk, data: chunk.write_bytes(data[:-9]),
    "flipped": lambda chunk, data: chunk.write_bytes(data[:30] + bytes([data[30] ^ 1]) + data[31:]),
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize(("name", "key"), [("X", "c/1/0"), ("y", "c/1")])
def test_a_damaged_chunk_is_an_error_that_names_it(path, name, key, damage):
    chunk = path / name / key  # That of y holds only zeros, which Zarr would not write.
    DAMAGE[damage](chunk, chunk.read_bytes())
    with pytest.raises(OSError, match=rf"rows 10 to 19 of .*data.zarr/{name} \(chunk {key}\)"):
        dask.compute(*read_zarr(path))


def test_an_array_opened_with_plain_zarr_is_checked_too(path):
    (path / "X/c/4/0").unlink()
    with pytest.raises(OSError, match="chunk c/4/0"):
        as_table(zarr.open_array(path / "X", mode="r")).array.compute()


def test_lost_labels_are_not_taken_for_an_unlabelled_store(path):
    shutil.rmtree(path / "y")
    with pytest.raises(OSError, match=r"data\.zarr/y is missing"):
        read_zarr(path)


@pytest.mark.parametrize("document", ["zarr.json", "X/zarr.json"])
def test_damaged_metadata_is_an_error_that_names_the_store(path, document):
    (path / document).write_text('{"zarr_for')
    with pytest.raises(OSError, match=r"data\.zarr"):
        read_zarr(path)


def test_unfinished_and_newer_stores_are_refused(path):
    edit_mark(path, complete=False)
    with pytest.raises(OSError, match=r"data\.zarr is incomplete"):
        read_zarr(path)
    edit_mark(path, complete=True, version=2)
    with pytest.raises(OSError, match="Upgrade"):
        read_zarr(path)


def test_a_store_cannot_be_read_while_it_is_written(tmp_path):
    def look(block):
        with pytest.raises(FileNotFoundError, match="interrupted or is still running") as error:
            read_zarr(tmp_path / "s")
        (draft,) = tmp_path.iterdir()
        assert str(draft) in str(error.value)
        with pytest.raises(OSError, match="incomplete"):
            read_zarr(draft)
        return block

    write_zarr(tmp_path / "s", da.from_array(X).map_blocks(look, meta=X[:0]))


def test_a_failed_write_leaves_nothing(tmp_path):
    with dask.config.set(scheduler="sync"), pytest.raises(RuntimeError, match="source broke"):
        write_zarr(tmp_path / "s", failing(X), chunk_rows=10)
    assert not list(tmp_path.iterdir())


def test_a_failed_overwrite_keeps_the_old_store(path):
    with pytest.raises(RuntimeError, match="source broke"):
        write_zarr(path, failing(X + 1), chunk_rows=10, overwrite=True)
    assert_array_equal(read_zarr(path)[0], X)


def test_a_store_is_overwritten_only_when_asked_and_may_be_its_own_source(path):
    old, _ = read_zarr(path)
    with pytest.raises(FileExistsError, match="overwrite=True"):
        write_zarr(path, old)
    write_zarr(path, old[::-1], chunk_rows=10, overwrite=True)
    new, labels = read_zarr(path)
    assert_array_equal(new, X[::-1])
    assert labels is None
    assert list(path.parent.iterdir()) == [path]
    with pytest.raises(OSError, match="changed after it was opened"):
        old.compute()


@pytest.mark.parametrize("target", ["", "thesis.txt"])
def test_only_a_zarr_store_is_ever_overwritten(tmp_path, target):
    (tmp_path / "thesis.txt").write_text("years of work")
    with pytest.raises(FileExistsError, match="not a Zarr store"):
        write_zarr(tmp_path / target, X, overwrite=True)
    assert (tmp_path / "thesis.txt").read_text() == "years of work"


def test_an_empty_folder_can_be_written_to(tmp_path):
    write_zarr(tmp_path, X)
    assert_array_equal(read_zarr(tmp_path)[0], X)


def test_a_mistyped_path_or_name_creates_nothing(path):
    with pytest.raises(FileNotFoundError, match=r"no Zarr store at .*dta\.zarr"):
        read_zarr(path.with_name("dta.zarr"))
    with pytest.raises(ValueError, match=r"no array 'label'; it has \['X', 'y'\]"):
        read_zarr(path, y="label")
    assert list(path.parent.iterdir()) == [path]


def test_bad_arguments_are_refused(tmp_path):
    with pytest.raises(ValueError, match="X has 50 rows but y has 49"):
        write_zarr(tmp_path / "s", X, Y[1:])
    with pytest.raises(ValueError, match="chunk_rows"):
        write_zarr(tmp_path / "s", X, chunk_rows=0)
    with pytest.raises(ValueError, match="zip it afterwards"):
        write_zarr(tmp_path / "s.zip", X)


@pytest.mark.parametrize(("change", "dtype"), [(lambda b: b[:1], float), (lambda b: b, int)])
def test_blocks_that_belie_their_array_are_refused(tmp_path, change, dtype):
    source = da.from_array(X).map_blocks(change, meta=np.empty((0, 0), dtype))
    with pytest.raises(ValueError, match="its Dask array declares"):
        write_zarr(tmp_path / "s", source)


def test_a_cluster_serves_no_stale_blocks_after_a_rewrite(client, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # The workers stay where they were.
    write_zarr("s", da.from_array(X, chunks=7), da.from_array(Y, chunks=9), chunk_rows=10)
    held = read_zarr("s")[0].persist()
    assert_array_equal(held, X)
    write_zarr("s", held + 1, da.from_array(Y), chunk_rows=10, overwrite=True)
    features, labels = read_zarr("s")
    assert_array_equal(features, X + 1)
    assert_array_equal(labels, Y)


@pytest.mark.parametrize("method", ["disk", "p2p"])
@pytest.mark.parametrize("step", ["shuffle", "merge", "sort"])
def test_labels_from_a_shuffled_frame_are_refused(method, step):
    frame = dd.from_pandas(pd.DataFrame({"a": range(50), "y": range(50), "key": Y}), 4)
    moved = {
        "shuffle": lambda: frame.shuffle("key", shuffle_method=method),
        "merge": lambda: frame.merge(frame[["a"]], shuffle_method=method, broadcast=False),
        "sort": lambda: frame.sort_values("key", shuffle_method=method),
    }[step]()
    with pytest.raises(ValueError, match=r"cannot be matched.* Call persist\(\)"):
        as_vector(moved["y"], "y")


def test_columns_of_a_shuffled_frame_are_written_in_step(tmp_path):
    frame = dd.from_pandas(pd.DataFrame({"a": range(50), "y": range(50)}), 8)
    shuffled = frame.shuffle("a", shuffle_method="disk")
    write_zarr(tmp_path / "s", shuffled[["a"]], shuffled["y"])
    features, labels = read_zarr(tmp_path / "s")
    assert_array_equal(features[:, 0], labels)


def test_labels_of_bytes_come_back_as_text_with_a_warning(tmp_path):
    with pytest.warns(UserWarning, match="holds no bytes"):
        write_zarr(tmp_path / "s", np.eye(2), np.array([b"a", b"b"]))
    assert read_zarr(tmp_path / "s")[1].compute().tolist() == ["a", "b"]
