"""What the package assumes of its dependencies' private parts. If one fails, mend _compat.py."""

import re
import tracemalloc
from operator import add
from pathlib import Path

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray
from dask.task_spec import DataNode, Task
from scipy import sparse

import dask_twelm
from dask_twelm import _compat
from dask_twelm._passes.flow import Records
from dask_twelm._passes.rows import Rows
from dask_twelm._passes.runner import Runner

FRAME = dd.from_pandas(pd.DataFrame({"key": np.arange(40) % 7, "y": np.arange(40.0)}), 4)
REORDERINGS = {
    "shuffle": lambda: FRAME.shuffle("key"),
    "merge": lambda: FRAME.merge(FRAME.rename(columns={"y": "z"}), on="key", broadcast=False),
    "broadcast": lambda: FRAME.merge(FRAME[["key"]].repartition(npartitions=2), broadcast=True),
}


def test_graphs_of_tuples_become_tasks():
    graph = _compat.convert_legacy_graph({"a": 1, "b": (add, "a", 2)})
    assert (type(graph["a"]), type(graph["b"])) == (DataNode, Task)
    assert graph["b"].dependencies == {"a"}
    assert graph["b"]({"a": 1}) == 3


def test_a_lazy_collection_tells_the_type_of_its_blocks():
    assert sparse.issparse(_compat.meta_of(da.ones((4, 4)).map_blocks(sparse.csr_array)))
    assert isinstance(_compat.meta_of(FRAME.y), pd.Series)


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
def test_xarray_tells_what_it_has_loaded(tmp_path):
    xarray.Dataset({"X": (("row", "column"), np.ones((4, 2)))}).to_zarr(tmp_path / "a.zarr")
    X = xarray.open_zarr(tmp_path / "a.zarr", chunks=None).X
    assert not _compat.is_loaded(X)
    assert _compat.is_loaded(X.load())


@pytest.mark.parametrize("method", ["tasks", "disk", "p2p"])
@pytest.mark.parametrize("name", REORDERINGS)
def test_shuffles_are_known_by_their_names(name, method):
    with dask.config.set({"dataframe.shuffle.method": method}):
        column = REORDERINGS[name]().y
        assert _compat.has_shuffle_step(column)
        assert _compat.has_loose_order(column.to_dask_array())


def test_a_filter_is_no_shuffle():
    column = FRAME[FRAME.key > 2].y
    assert not _compat.has_shuffle_step(column)
    assert not _compat.has_loose_order(column.to_dask_array())


def test_arrays_show_their_frame_and_the_seeds_of_its_splits():
    first, second = (FRAME.random_split([0.5, 0.5], seed)[0] for seed in (0, 1))
    assert _compat.of_frame(first.y.to_dask_array() + 1)
    assert not _compat.of_frame(da.ones(3))
    assert _compat.split_seeds(first.y.values) == _compat.split_seeds(first)
    assert _compat.split_seeds(first) != _compat.split_seeds(second)


def test_steps_are_known_to_work_row_by_row_or_not():
    plain = dd.concat([FRAME[FRAME.key > FRAME.key.mean()].dropna().query("y > 1"), FRAME])
    assert _compat.shared_source([plain.repartition(npartitions=2).y.dropna()]) is None
    for source in (FRAME.sample(frac=0.5), FRAME.random_split([0.5, 0.5])[0]):
        assert _compat.same_rows(_compat.shared_source([source[["key"]], source.y + 1]), source)
        assert not _compat.same_rows(source, FRAME)
    assert _compat.same_rows(FRAME.assign(z=1).drop(columns="key").y, FRAME)


def test_no_other_module_uses_a_private_part():
    private = re.compile(r"(from|import) (?!dask_twelm)\w[\w.]*\._|\._(meta|in_memory)\b")
    sources = Path(dask_twelm.__file__).parent.rglob("*.py")
    assert [path.name for path in sources if private.search(path.read_text())] == ["_compat.py"]


def test_a_shuffle_lets_go_of_what_it_has_sent(client, monkeypatch):
    monkeypatch.setattr("dask_twelm._passes.parts._PART_ROWS", 100)

    def route(block):
        before = np.full(len(block), tracemalloc.get_traced_memory()[0])
        return Records(X=np.ones((len(block), 10_000)), before=before), block.index % 2

    def held():
        with Runner() as runner:
            rows = Rows.open(runner, da.zeros((2_000, 1), chunks=100))
            kernels = dict.fromkeys(range(2), lambda records: np.median(records["before"]))
            return rows.by_group("traced", route, kernels, 2**26)[0]

    held()  # The workers' imports are not to be traced.
    client.run(tracemalloc.start)
    try:
        assert held() < 36e6  # Of its ten parts of 8 MB, a worker has up to three on their way.
    finally:
        client.run(tracemalloc.stop)
