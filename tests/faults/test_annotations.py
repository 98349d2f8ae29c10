"""The retries, resources and workers that annotate an input hold in a fit's passes."""

import dask
import dask.array as da
import pytest
from distributed import get_task_stream, get_worker

from dask_twelm import read_zarr, write_zarr
from dask_twelm._passes.runner import Runner
from tests.faults.fits import X, Y, assert_undisturbed, first_to_create, listening, machine


@pytest.mark.parametrize("fused", [True, False])
def test_a_read_is_tried_as_often_as_its_annotation_says(client, tmp_path, fused):
    def flaky(block, block_id):
        if first_to_create(tmp_path / f"failed-{block_id[0]}"):
            raise ConnectionError
        return block

    with dask.annotate(retries=1):
        features = da.from_array(X, (1000, 5)).map_blocks(flaky, meta=X[:0])
    # The labels are futures, which must pass through an annotated graph too.
    labels = da.from_array(Y, 1500).persist()
    with dask.config.set({"optimization.fuse.active": fused}):
        model = machine().fit(features + 0, labels)
    assert len(list(tmp_path.glob("failed-*"))) == 4
    assert_undisturbed(model)


@pytest.mark.parametrize("annotation", ["resources", "workers"])
def test_a_store_is_read_where_its_annotation_says(client, tmp_path, annotation):
    write_zarr(tmp_path / "data.zarr", X, Y, chunk_rows=500)
    chosen = min(client.nthreads())

    async def set_disks(count):
        await get_worker().set_resources(disk=count)

    client.submit(set_disks, 1, workers=chosen, pure=False).result()
    with dask.annotate(**{annotation: {"disk": 1} if annotation == "resources" else [chosen]}):
        features, _ = read_zarr(tmp_path / "data.zarr")
    with get_task_stream() as stream:
        model = machine().fit(features, Y)
    client.submit(set_disks, 0, workers=chosen, pure=False).result()
    assert {task["worker"] for task in stream.data if task["key"][0] == features.name} == {chosen}
    assert_undisturbed(model)


def test_resources_that_no_worker_has_are_named(client):
    with dask.annotate(resources={"tape": 1}):
        features, said = da.from_array(X) + 1, []
    with listening(lambda record: said.append(record.getMessage())):
        Runner().keep_annotations([features])
    assert "{'tape': 1}: waiting for a worker" in said[0]
