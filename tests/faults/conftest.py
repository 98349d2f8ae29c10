"""A store, and a quick way to start processes."""

import multiprocessing.forkserver

import dask
import pytest

from dask_twelm import read_zarr, write_zarr
from tests.faults.fits import X, Y


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    path = tmp_path_factory.mktemp("faults") / "data.zarr"
    write_zarr(path, X, Y, chunk_rows=500)
    return read_zarr(path)


@pytest.fixture(scope="module")
def forking(cluster):
    """New processes are forks of one that has done its imports, which saves seconds on each.

    The shared `cluster` is started first, so that its workers are spawned as usual.
    """
    estimators = ["dask_twelm._estimators.lrtelm", "dask_twelm._estimators.manifold"]
    multiprocessing.set_forkserver_preload(["pytest", "numba.np.arraymath", *estimators])
    multiprocessing.forkserver.ensure_running()
    settings = {
        "distributed.worker.multiprocessing-method": "forkserver",
        # Otherwise the cluster gives up on a worker that is slow to restart.
        "distributed.deploy.lost-worker-timeout": "1h",
    }
    with dask.config.set(settings):
        yield multiprocessing.get_context("forkserver")
