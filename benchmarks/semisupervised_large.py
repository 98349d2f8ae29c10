"""Thirty labels and millions of synthetic unlabelled rows, from Zarr, on two workers of 2 GB."""

from __future__ import annotations

import tempfile
from argparse import Namespace
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any

import dask
import numpy as np
from distributed import Client, LocalCluster

from .datasets import lazy_rows
from .scaling.meters import Phases, measured
from .scaling.projection import extrapolate

N_CLASSES, N_FEATURES, LABELS_PER_CLASS = 3, 28, 10
MODES = {"default": "auto", "paper": False}


def spirals(n_rows: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Three interleaved spiral sheets, bent into 28 features, with noise in every feature."""
    rng = np.random.default_rng(seed)
    y = np.arange(n_rows) % N_CLASSES
    along, height = rng.random((2, n_rows))
    angle = 2 * np.pi * (1.25 * along + y / N_CLASSES)
    radius = 0.25 + along + 0.02 * rng.standard_normal(n_rows)
    flat = np.column_stack([radius * np.cos(angle), radius * np.sin(angle), 0.4 * height])
    bend = np.random.default_rng(2**31).standard_normal((4, N_FEATURES))
    X = np.sin(flat @ bend[:3] + bend[3]) + 0.01 * rng.standard_normal((n_rows, N_FEATURES))
    return X.astype(np.float32), y


def run(options: Namespace) -> Iterator[dict[str, Any]]:
    from dask_twelm import LapLRTELMClassifier, LRTELMClassifier, read_zarr, write_zarr

    X, y = spirals(N_CLASSES * LABELS_PER_CLASS, 2**31 + 1)
    test = spirals(20_000, 2**31 + 2)
    labels_only = LRTELMClassifier(random_state=0).fit(X, y).score(*test)
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory(dir=options.scratch))
        stack.enter_context(dask.config.set(temporary_directory=folder))
        cluster = options.scheduler or stack.enter_context(
            LocalCluster(
                n_workers=2,
                threads_per_worker=1,
                memory_limit="2GB",
                host="127.0.0.1",
                dashboard_address="127.0.0.1:0",
            )
        )
        client = stack.enter_context(Client(cluster))
        # An untimed fit first, so that no size pays for the workers' imports.
        few = lazy_rows(spirals, 30_000, 10_000)[0]
        LapLRTELMClassifier(50, C3=1.0, max_cell_rows=5_000).fit(X, y, X_unlabeled=few)
        runs = defaultdict(list)
        for n_rows in [50_000] if options.quick else options.rows:
            store = f"{folder}/rows.zarr"
            write_zarr(store, lazy_rows(spirals, n_rows, 100_000)[0], overwrite=True)
            seconds = {}
            for spread in [MODES[name] for name in options.only or MODES]:
                model = LapLRTELMClassifier(spread_labels=spread, random_state=0)
                with measured(client) as record, Phases() as phases:
                    model.fit(X, y, X_unlabeled=read_zarr(store)[0])
                seconds[spread], summary = record["seconds"], phases.summary(record["seconds"])
                runs[spread].append(record | summary | {"n_rows": n_rows})
                yield {
                    "rows": n_rows,
                    "spread_labels": spread,
                    "seconds": seconds[spread],
                    "seconds_spreading": summary["phases"].get("spread", 0.0),
                    "hidden": model.hidden_,
                    "recall": model.graph_recall_,
                    "accuracy": model.score(*test),
                    "labels_only": labels_only,
                    "worker_peak_megabytes": record["worker_mb"],
                    "driver_peak_megabytes": record["driver_mb"],
                    "restarts": record["restarts"],
                }
            for spread in seconds.keys() - {False} if False in seconds else ():
                ratio = f"spread_labels={spread} ÷ False"
                yield {"ratio": ratio, "value": seconds[spread] / seconds[False], "at_most": 1.6}
        for spread, (*fewer, most) in runs.items():
            if fewer and most["workers"] > 1:
                about = {"projected": "a billion rows on 100 workers", "spread_labels": spread}
                yield about | extrapolate(fewer[-1], most)
