import threading
from concurrent.futures import ThreadPoolExecutor

import dask
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from dask_twelm._threads import between_tasks, local_cores, one_core


def blas_threads():
    return [pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"]


@pytest.fixture(autouse=True)
def two_blas_threads():
    def set_limit(count):
        # From a thread that ends, so that it does not keep control of the limit.
        with ThreadPoolExecutor(1) as pool:
            pool.submit(threadpool_limits, count, "blas").result()

    before = max(blas_threads())
    set_limit(2)
    yield
    set_limit(before)


def test_blas_has_one_thread_until_the_last_task_ends_whichever_that_is():
    before = blas_threads()
    first_in, second_in, first_out = (threading.Event() for _ in range(3))

    def first():
        with one_core():
            first_in.set()
            second_in.wait()
        first_out.set()

    def second():
        first_in.wait()
        with one_core():
            second_in.set()
            first_out.wait()
            return blas_threads()

    with ThreadPoolExecutor(2) as pool:
        for _ in range(2):
            pool.submit(first)
            assert set(pool.submit(second).result()) == {1}
            assert blas_threads() == before
            for event in (first_in, second_in, first_out):
                event.clear()


@pytest.mark.parametrize(("cores", "threads"), [(2, 1), (16, 2)])
def test_between_tasks_blas_keeps_its_threads_only_where_the_items_leave_cores_idle(cores, threads):
    with dask.config.set(num_workers=cores), between_tasks(3):
        assert max(blas_threads()) == threads
        assert local_cores() == cores
    assert max(blas_threads()) == 2
