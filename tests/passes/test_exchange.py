import numpy as np
from dask.task_spec import DataNode

from dask_twelm._passes.exchange import Flow, Records
from dask_twelm._passes.runner import Runner, task_name


def test_a_cluster_delivers_every_record_in_order_and_sends_before_it_does_more(client):
    def ranks(dask_scheduler):
        tasks = dask_scheduler.tasks.items()
        return {key[0].partition("-")[0]: task.priority[0] for key, task in tasks if task.priority}

    name, values = task_name("source"), np.arange(60).reshape(4, 15)
    records = [Records(to=row % 3, value=row) for row in values]
    with Runner() as runner:
        flow = Flow(runner)
        sources = flow.adopt({(name, i): DataNode((name, i), p) for i, p in enumerate(records)})
        held = flow.hold("exchange", flow.exchange(sources, 3))
        for target, future in enumerate(held.values()):
            assert future.result()["value"].tolist() == list(range(target, 60, 3))
        rank = client.run_on_scheduler(ranks)
    # Otherwise a pile is spilled, and read back once for each of its pieces.
    assert rank["send"] < rank["sort"] < rank["source"] == rank["receive"]
