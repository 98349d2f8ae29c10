"""The local and the Lap model from Zarr on workers of 2 GB, and what their costs project to."""

from __future__ import annotations

import re
from functools import partial
from pathlib import Path

import dask
import numpy as np
from scipy.optimize import nnls

import dask_twelm

from . import data
from .cluster import QUIET, cluster, everywhere, measure
from .harness import Record, Source, Suite, in_fresh_process, read

PROJECTED_ROWS, PROJECTED_WORKERS = 10**9, 100
_LINK_MB_A_SECOND = 125
_MEMORY_LIMIT, _LABELS, _TEST_ROWS = "2GB", 30, 50_000

Size = tuple[int, int]


def _size(case: str, source: Source) -> Size:
    if not (found := re.fullmatch(r"([1-9]\d{2,})@([1-9]\d*)", case)):
        raise data.BadInput(f"A case is ROWS@WORKERS, such as 1000000@2, not {case!r}.")
    return source.most_rows or int(found[1]), int(found[2])


def _warm_local() -> None:
    X, y = data.field(3_000, 0)
    dask_twelm.LocalLRTELMClassifier(64, hidden="learned", dtype="float32").fit(X, y).predict(X)


def local(size: Size) -> Record:
    (n_rows, workers), model = size, dask_twelm.LocalLRTELMClassifier(random_state=0)
    with dask.config.set(QUIET), cluster(workers, _MEMORY_LIMIT) as (client, folder):
        dask_twelm.write_zarr(store := f"{folder}/rows.zarr", *data.lazy_rows(data.field, n_rows))
        everywhere(client, _warm_local)
        record = measure(client, lambda: model.fit(*dask_twelm.read_zarr(store)))
        accuracy = 100 * model.score(*data.field(_TEST_ROWS, data.TEST_SEED))
    return record | {"rows": n_rows, "workers": workers, "accuracy": accuracy}


def _warm_lap() -> None:
    X, y = data.spirals(3_000, 0)
    model = dask_twelm.LapLRTELMClassifier(50, max_cell_rows=1_000)
    model.fit(X[:_LABELS], y[:_LABELS], X_unlabeled=X[_LABELS:])


def lap(size: Size) -> Record:
    (n_rows, workers), model = size, dask_twelm.LapLRTELMClassifier(random_state=0)
    X, y = data.spirals(_LABELS, data.TEST_SEED)
    with dask.config.set(QUIET), cluster(workers, _MEMORY_LIMIT) as (client, folder):
        unlabeled, _ = data.lazy_rows(data.spirals, n_rows)
        dask_twelm.write_zarr(store := f"{folder}/rows.zarr", unlabeled)
        everywhere(client, _warm_lap)
        fit = partial(model.fit, X, y)
        record = measure(client, lambda: fit(X_unlabeled=dask_twelm.read_zarr(store)[0]))
        accuracy = 100 * model.score(*data.spirals(_TEST_ROWS, data.TEST_SEED + 1))
    found = {"rows": n_rows, "workers": workers, "accuracy": accuracy}
    return record | found | {"recall": model.graph_recall_, "spread": model.spread_labels_}


def runs_in(folder: Path, suite: str) -> list[Record]:
    runs = [run for case in read(folder, suite)["results"].values() for run in case.values()]
    return sorted(runs, key=lambda run: (run["rows"], run["workers"]))


def projection(runs: list[Record]) -> dict[str, float]:
    """Seconds for a billion rows on 100 workers, as if no term overlapped another.

    Each count is fitted as a + b·rows + c·workers, with no negative term. The driver works on a
    sample of bounded size, so its term is the largest that was measured. In a long run the
    scheduler's work is lost among its heartbeats, so each task costs it the median of the runs.
    Runs at one number of rows give nothing.
    """
    if len({run["rows"] for run in runs}) < 2:
        return {}
    sizes = np.array([[1, run["rows"] / 1e6, run["workers"]] for run in runs])

    def at_full_size(name: str) -> float:
        terms = nnls(sizes, [run[name] for run in runs])[0]
        return terms @ [1, PROJECTED_ROWS / 1e6, PROJECTED_WORKERS]

    # Dask's shuffle also sends a worker its own share, so few workers send as much as many.
    sent = at_full_size("workers_sent_mb") / _LINK_MB_A_SECOND
    scheduler = at_full_size("scheduler_sent_mb") / _LINK_MB_A_SECOND
    a_task = np.median([run["scheduler_cpu"] / run["tasks"] for run in runs])
    terms = {
        "workers": at_full_size("workers_cpu") / PROJECTED_WORKERS,
        "traffic": sent / PROJECTED_WORKERS,
        "scheduler": a_task * at_full_size("tasks") + scheduler,
        "driver": max(run["driver_cpu"] for run in runs),
    }
    total = sum(terms.values())
    return terms | {"total": total, "serial": 100 * (terms["scheduler"] + terms["driver"]) / total}


SUITES = {
    "scale-local": Suite(
        "the default local model on `field`; a case is any ROWS@WORKERS",
        ["1000000@2", "1000000@16", "4000000@2", "5000000@2", "50000000@2"],
        _size,
        {"local": partial(in_fresh_process, local)},
        any_size=True,
    ),
    "scale-lap": Suite(
        "the default Lap model on `spirals`, with 30 labels; a case is any ROWS@WORKERS",
        ["1000000@2", "1000000@16", "10000000@2"],
        _size,
        {"lap": partial(in_fresh_process, lap)},
        any_size=True,
    ),
}
