import uuid
from pathlib import Path

import dask
import fsspec
import numpy as np
import pytest
from distributed import Client, LocalCluster

REAL_DATA = Path(__file__).parents[2] / "shared" / "data"

# An idle cluster that profiles itself and checks its pulse takes a fifth of a core from the tests.
dask.config.set(
    {"distributed.worker.profile.enabled": False, "distributed.admin.tick.interval": "500ms"}
)


def loopback_cluster(n_workers=2, **options):
    return LocalCluster(
        n_workers=n_workers,
        threads_per_worker=options.pop("threads_per_worker", 1),
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        **options,
    )


@pytest.fixture(autouse=True)
def seeded():
    """A model without a `random_state` draws its seed here, so that every run tests the same."""
    np.random.seed(0)  # noqa: NPY002


@pytest.fixture(scope="session")
def cluster():
    with loopback_cluster(threads_per_worker=2) as cluster:
        yield cluster


@pytest.fixture
def client(cluster):
    """An active Client on two worker processes that all tests share."""
    with Client(cluster) as client:
        yield client


@pytest.fixture
def real_data():
    """Load a real data set by name, or skip the test where there is none."""

    def load(name):
        path = REAL_DATA / f"{name}.npz"
        if not path.exists():
            pytest.skip(f"{path.name} is not available")
        with np.load(path) as arrays:
            return arrays["X"], arrays["y"]

    return load


@pytest.fixture(scope="session")
def s3_options():
    """Options that reach a mock S3 server on loopback, and nothing else."""
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer(ip_address="127.0.0.1", port=0, verbose=False)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        server.start()
        yield {
            "key": "dummy-key",
            "secret": "dummy-secret",
            "endpoint_url": f"http://127.0.0.1:{server.get_host_and_port()[1]}",
            "client_kwargs": {"region_name": "us-east-1"},
        }
        server.stop()


@pytest.fixture
def bucket(s3_options):
    name = uuid.uuid4().hex
    fsspec.filesystem("s3", **s3_options).call_s3("create_bucket", Bucket=name)
    return f"s3://{name}"
