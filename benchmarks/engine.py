"""Fits with a given layer, beside their floor and hpelm. These are wall times, on all cores.

The floor is one float32 XW and one float32 syrk over all rows, and nothing else: no reading,
activation or scheduling is timed, and the cores count as perfectly balanced.
"""

from __future__ import annotations

import contextlib
import io
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from statistics import harmonic_mean, median

import dask
import numpy as np
from dask.system import CPU_COUNT
from distributed import Client
from scipy.linalg.blas import ssyrk
from sklearn.preprocessing import StandardScaler

import dask_twelm

from . import data
from .cluster import cluster, everywhere
from .harness import Record, Source, Suite, in_fresh_process

REPEATS = 3
_TILE_ROWS, _TRIAL_ROWS, _WARM_ROWS = (256, 1024, 4096), 8_192, 5_000
_HPELM_BATCH = 1_000  # its fastest, of 1,000 to 16,000
_SETTINGS = {
    "dense": {"n_hidden": 1_000, "scaling": "standard", "C1": 1.0},
    "covertype": {"n_hidden": 1_000},
    "mnist": {"n_hidden": 2_000, "scaling": "minmax", "C1": 1.0},
}
_HELP_FOR_HPELM = {
    # NumPy and SciPy each bring an OpenBLAS, whose idle threads would spin against each other's.
    "OPENBLAS_THREAD_TIMEOUT": "4",
    # Reuse the memory of temporary arrays, instead of faulting it in again for each batch.
    "MALLOC_MMAP_THRESHOLD_": str(32 * 2**20),
    "MALLOC_TOP_PAD_": str(64 * 2**20),
}


@dataclass(frozen=True)
class Case:
    name: str
    source: Source

    def task(self) -> data.Task:
        folder, most_rows = self.source.folder, self.source.most_rows
        if self.name == "mnist":
            return data.published_split(folder, "mnist", most_rows)
        if self.name == "covertype":
            return data.covertype(folder, most_rows)
        train = dask.compute(
            *data.lazy_rows(data.mixture, most_rows or 2_000_000), scheduler="sync"
        )
        return data.Task(*train, *data.mixture(20_000, data.TEST_SEED))


def _seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def floor(client: Client, shape: tuple[int, int], n_hidden: int, with_gram: bool) -> float:
    workers = list(client.nthreads())
    share = partial(_floor_of_share, shape[0] // len(workers), shape[1], n_hidden, with_gram)
    tasks = [client.submit(share, workers=[worker], pure=False) for worker in workers]
    return harmonic_mean(client.gather(tasks))


def _floor_of_share(n_rows: int, n_features: int, n_hidden: int, with_gram: bool) -> float:
    """With the fastest tile and BLAS call of a short trial."""
    rng = np.random.default_rng(0)
    X = rng.random((max(_TILE_ROWS), n_features), dtype=np.float32)
    W = rng.standard_normal((n_features, n_hidden), dtype=np.float32)
    H, G = X @ W, np.zeros((n_hidden, n_hidden), np.float32, order="F")
    squares = [
        lambda tile: ssyrk(1.0, tile.T, beta=1.0, c=G, overwrite_c=True),
        lambda tile: np.matmul(tile.T, tile, out=G.T),
    ]

    def walk(rows: int, tile_rows: int, square: Callable[[np.ndarray], object]) -> None:
        for start in range(0, rows, tile_rows):
            size = min(tile_rows, rows - start)
            square(np.matmul(X[:size], W, out=H[:size]))

    ways = [(rows, square) for rows in _TILE_ROWS for square in (squares if with_gram else [len])]
    best = min(ways, key=lambda way: _seconds(partial(walk, min(n_rows, _TRIAL_ROWS), *way)))
    return _seconds(partial(walk, n_rows, *best))


def _small_fit(X: np.ndarray, y: np.ndarray) -> None:
    dask_twelm.LRTELMClassifier(64, hidden="gaussian", dtype="float32").fit(X, y).predict(X)


def lrtelm(case: Case) -> Record:
    """From Zarr, with one worker a core. Floor and fit take turns, so that drift hits both."""
    task, settings = case.task(), _SETTINGS[case.name]
    model = dask_twelm.LRTELMClassifier(hidden="gaussian", random_state=0, **settings)
    with cluster(CPU_COUNT, "auto") as (client, folder):
        with dask.config.set(scheduler="threads"):
            dask_twelm.write_zarr(store := f"{folder}/rows.zarr", task.X, task.y)
        everywhere(client, partial(_small_fit, task.X[:_WARM_ROWS], task.y[:_WARM_ROWS]))
        read, products = partial(dask_twelm.read_zarr, store), (task.X.shape, model.n_hidden)
        runs = [
            {
                "floor": floor(client, *products, with_gram=True),
                "seconds": _seconds(lambda: model.fit(*read())),
                "xw": floor(client, *products, with_gram=False),
                "predict": _seconds(lambda: np.asarray(model.predict(read()[0]))),
            }
            for _ in range(REPEATS)
        ]
        accuracy = 100 * model.score(task.X_test, task.y_test)
    medians = {name: median(run[name] for run in runs) for name in runs[0]}
    about = {"rows": len(task.y), "n_hidden": model.n_hidden, "passes": model.n_passes_}
    return medians | about | {"accuracy": accuracy, "runs": runs}


def hpelm(case: Case) -> Record:
    """In single precision, with a ridge of 1. It starts with scaled rows in memory."""
    from hpelm import ELM

    task = case.task()
    scaler = StandardScaler(with_std=case.name != "mnist").fit(task.X)
    X, T = scaler.transform(task.X), np.eye(task.y.max() + 1, dtype=np.float32)[task.y]
    with np.errstate(over="ignore"), contextlib.redirect_stdout(io.StringIO()):
        elm = ELM(X.shape[1], T.shape[1], batch=_HPELM_BATCH, precision="single", norm=1.0)
        np.random.seed(0)  # noqa: NPY002  (hpelm draws from the global generator)
        elm.add_neurons(_SETTINGS[case.name]["n_hidden"], "sigm")
        elm.train(X[:_WARM_ROWS], T[:_WARM_ROWS], "c")
        times = [_seconds(partial(elm.train, X, T, "c")) for _ in range(REPEATS)]
        found = elm.predict(scaler.transform(task.X_test)).argmax(axis=1)
    return {
        "seconds": median(times),
        "accuracy": 100 * np.mean(found == task.y_test),
        "runs": times,
    }


SUITES = {
    "engine": Suite(
        "wall times with a given layer; needs a quiet machine",
        list(_SETTINGS),
        Case,
        {"lrtelm": partial(in_fresh_process, lrtelm)},
        {"hpelm": partial(in_fresh_process, hpelm, **_HELP_FOR_HPELM)},
    )
}
