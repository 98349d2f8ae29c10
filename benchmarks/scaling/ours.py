"""The jobs that time this library, always at its default `tol` and precision."""

from __future__ import annotations

import time
from functools import cache
from statistics import median

import dask
import dask.array as da
import numpy as np
from distributed import default_client, wait

from dask_twelm import LRTELMClassifier, read_zarr

from .meters import Phases, measured
from .plan import Data, Record


def classifier(data: Data, n_hidden: int) -> LRTELMClassifier:
    scaling = "minmax" if data.kind == "mnist" else "standard"
    return LRTELMClassifier(n_hidden, hidden="gaussian", scaling=scaling, C1=1.0, random_state=0)


def fit(
    data: Data, n_hidden: int, dask_chunk_rows: int | None = None, workers: int | None = None
) -> Record:
    """Fit from the store, or from a Dask array with such chunks that the workers already hold.

    With `workers`, the local cluster first grows to that many.
    """
    client, model = default_client(), classifier(data, n_hidden)
    if workers:
        client.cluster.scale(workers)
        client.wait_for_workers(workers)
    warm_up(data.store, model.scaling, tuple(client.nthreads()))
    held = dask_chunk_rows and _held(data, dask_chunk_rows)
    with measured(client) as record, Phases() as phases:
        model.fit(*(held or read_zarr(data.store)))
    record |= phases.summary(record["seconds"])
    return record | {"accuracy": model.score(*data.test_rows()), "gap": model.history_[-1]["gap"]}


def predict(data: Data, n_hidden: int, source: str) -> Record:
    """Predict all rows from "zarr" or "numpy", or give the median time for "one row"."""
    model, X = _fitted(data, n_hidden), read_zarr(data.store)[0]
    np.asarray(model.predict(X[:50_000]))
    if source == "one row":
        return {"seconds": median(_latency(model, row[None]) for row in X[:500].compute())}
    if source == "numpy":
        X = X.compute()
    with measured() as record:
        np.asarray(model.predict(X))
    return record


def _latency(model: LRTELMClassifier, row: np.ndarray) -> float:
    started = time.perf_counter()
    model.predict(row)
    return time.perf_counter() - started


@cache
def _fitted(data: Data, n_hidden: int) -> LRTELMClassifier:
    X, y = read_zarr(data.store)
    return classifier(data, n_hidden).fit(X[:20_000], y[:20_000])


def _held(data: Data, chunk_rows: int) -> list[da.Array]:
    arrays = [array.rechunk({0: chunk_rows}) for array in read_zarr(data.store)]
    wait(held := default_client().persist(arrays))
    return held


@cache
def warm_up(store: str, scaling: str, workers: tuple[str, ...]) -> None:
    """Have every process import the library and load its compiled kernels."""
    client = default_client()
    fits = [
        client.submit(_small_fit, store, scaling, workers=[worker], pure=False)
        for worker in workers
    ]
    with dask.config.set(scheduler="threads"):
        _small_fit(store, scaling)
    client.gather(fits)


def _small_fit(store: str, scaling: str) -> None:
    X, y = (array[:5_000].compute(scheduler="sync") for array in read_zarr(store))
    y = y > np.median(y) if y.dtype.kind == "f" else y % 10
    LRTELMClassifier(64, hidden="gaussian", scaling=scaling, C1=1.0, dtype="float32").fit(X, y)
