import weakref
from collections import Counter

import dask.array as da
import numpy as np
import pytest
from distributed import get_task_stream

from dask_twelm._passes.rows import Rows, batches, run_in_turn
from dask_twelm._passes.runner import Runner


@pytest.mark.parametrize("threads", [1, 2, 7, 100])
@pytest.mark.parametrize("n_parts", [1, 3, 16, 101, 4_000])
def test_batches_are_short_even_and_fill_the_threads(n_parts, threads):
    runs = [range(n_parts)[span] for span in batches(n_parts, threads)]
    assert [part for run in runs for part in run] == list(range(n_parts))
    lengths = [len(run) for run in runs]
    assert 1 <= min(lengths) <= max(lengths) <= min(min(lengths) + 1, 8)
    assert len(runs) == n_parts or (len(runs) >= 2 * threads and len(runs) % threads == 0)


@pytest.fixture
def small_parts(monkeypatch):
    monkeypatch.setattr("dask_twelm._passes.parts._PART_ROWS", 100)


def first_rows(block):
    return [int(block.X[0, 0])]


def counted_pass(rows):
    with get_task_stream() as stream:
        found = rows.reduce("first", first_rows, combine=list.__add__)
    return found, Counter(task["key"][0].partition("-")[0] for task in stream.data)["first"]


@pytest.mark.usefixtures("small_parts")
def test_many_parts_share_a_task_and_keep_their_order(client):
    with Runner() as runner:
        rows = Rows.open(runner, da.arange(14_400, chunks=100)[:, None])
        found, n_tasks = counted_pass(rows)
    assert found == list(range(0, 14_400, 100))
    assert (len(rows), n_tasks) == (144, 24)


@pytest.mark.usefixtures("small_parts")
def test_a_pass_is_spread_over_threads_that_joined_later(client):
    with Runner() as runner:
        runner.threads = 1
        _, n_tasks = counted_pass(Rows.open(runner, da.arange(800, chunks=100)[:, None]))
    assert n_tasks == 8


@pytest.mark.usefixtures("small_parts")
def test_a_batch_holds_only_its_running_sum_while_it_works():
    results = []

    def made(value):
        results.append(weakref.ref(result := np.array([value])))
        return result

    def count_alive(block):
        return made(sum(result() is not None for result in results))

    rows = Rows.open(Runner(local=True), da.zeros((800, 1), chunks=100))
    _, most = run_in_turn(
        rows.recipes, lambda a, b: made(max(*a, *b)), None, count_alive, (), *[[]] * len(rows)
    )
    assert len(results) >= 15
    assert most == 1


@pytest.mark.usefixtures("small_parts")
def test_a_change_in_the_middle_of_a_batch_is_noticed(client, tmp_path):
    np.save(path := tmp_path / "X.npy", np.zeros((3_600, 1)))

    def read(block_id=None):
        return np.load(path)[100 * block_id[0] :][:100]

    with Runner() as runner:
        X = da.map_blocks(read, chunks=((100,) * 36, (1,)), meta=np.zeros((0, 1)))
        rows = Rows.open(runner, X)
        assert rows.reduce("count", len) == rows.reduce("count", len) == 3_600
        np.save(path, (np.arange(3_600.0) == 150)[:, None].astype(float))
        with pytest.raises(ValueError, match="changed between two passes"):
            rows.reduce("count", len)
