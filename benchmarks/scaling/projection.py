"""A cost model for a fit far larger than this machine can run. It projects; it does not measure.

A pass runs one task for each batch of parts. Bytes and the scheduler's time follow the batches;
the driver's algebra follows only L. The terms are added as if none overlapped another.
"""

from __future__ import annotations

import pickle
import tempfile
import time
import warnings

import zarr
from distributed import default_client, wait

from dask_twelm import read_zarr
from dask_twelm._passes.merging import batches
from dask_twelm._passes.parts import cut

from .plan import Data, Record

ROWS, WORKERS = 10**9, 100
BYTES_PER_SECOND = 10**9 / 8  # each machine's link


def count_batches(data: Data, workers: int) -> int:
    X, y = read_zarr(data.store)
    return len(batches(len(cut({"X": X, "y": y}, workers)[0]), workers))


def plan_for_real(data: Data) -> Record:
    """Time the opening and planning of ROWS rows, on a store that has only metadata.

    The scheduler's cost for a task is that of a thousand tasks that do nothing.
    """
    client, started = default_client(), time.perf_counter()
    wait(client.map(abs, range(1000), pure=False))
    seconds_per_task = (time.perf_counter() - started) / 1000
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        empty = zarr.open_group(folder, mode="w")
        for name, array in zarr.open_group(data.store, mode="r").arrays():
            shape = (ROWS, *array.shape[1:])
            empty.create_array(name, shape=shape, chunks=array.chunks, dtype=array.dtype)
        started = time.perf_counter()
        X, y = read_zarr(folder)
        parts, _ = cut({"X": X, "y": y}, WORKERS)
        sealed = [part.sealed() for part in parts]
        planned = time.perf_counter()
        pickle.loads(sent := pickle.dumps(sealed))
        return {
            "seconds": planned - started,
            "seconds_to_send": time.perf_counter() - planned,
            "bytes_to_send": len(sent),
            "seconds_per_task": seconds_per_task,
            "parts": len(parts),
            "batches": len(batches(len(parts), WORKERS)),
        }


def project(long: Record, wide: Record, plan: Record) -> dict[str, float]:
    """Seconds, term by term.

    `long` is a fit with a core and several parts for each worker, `wide` one with many workers,
    where nearly every partial result must travel, and `plan` comes from `plan_for_real`.
    """
    tasks = wide["tasks"] / wide["batches"] / wide["passes"] * long["passes"] * plan["batches"]
    worker_seconds = (long["seconds"] - long["driver_seconds"]) * long["workers"]
    sent_per_pass = wide["bytes_between_workers"] / wide["batches"] / wide["passes"]
    sent_per_worker = sent_per_pass * long["passes"] * plan["batches"] / WORKERS
    # Each worker gets a pass's arguments once. The parts go in and out of the scheduler each pass.
    arguments = wide["bytes_from_scheduler"] / wide["workers"] * WORKERS
    via_scheduler = arguments + 2 * long["passes"] * plan["bytes_to_send"] + wide["bytes_to_driver"]
    terms = {
        "workers' passes": worker_seconds / long["n_rows"] * ROWS / WORKERS,
        "traffic between workers": sent_per_worker / BYTES_PER_SECOND,
        "driver's algebra": long["driver_seconds"],
        "driver's planning": plan["seconds"] + long["passes"] * plan["seconds_to_send"],
        "scheduler's work": plan["seconds_per_task"] * tasks,
        "scheduler's traffic": via_scheduler / BYTES_PER_SECOND,
    }
    return terms | {"in all": sum(terms.values())}


def extrapolate(few: Record, many: Record) -> dict[str, float]:
    """Seconds, term by term, for a fit that regroups its rows, from runs at two sizes.

    The local models and the graph move every row, so their tasks and bytes follow the rows.
    """

    def at_full_size(name: str) -> float:
        per_row = (many[name] - few[name]) / (many["n_rows"] - few["n_rows"])
        return many[name] + max(per_row, 0) * (ROWS - many["n_rows"])

    workers, on_driver = many["workers"], many["driver_seconds"]
    # A row that changes parts stays on its worker once in so many workers.
    moved = at_full_size("bytes_between_workers") * (1 - 1 / WORKERS) / (1 - 1 / workers)
    terms = {
        "workers' tasks": (at_full_size("seconds") - on_driver) * workers / WORKERS,
        "traffic between workers": moved / WORKERS / BYTES_PER_SECOND,
        "driver's work": on_driver,
        "scheduler's work": at_full_size("scheduler_seconds"),
        "scheduler's traffic": at_full_size("bytes_from_scheduler") / BYTES_PER_SECOND,
    }
    return terms | {"in all": sum(terms.values())}
