"""MNIST with a few labels a class. Each method runs in a fresh process, on all cores."""

from __future__ import annotations

import logging
import multiprocessing
import time
from argparse import Namespace
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.neighbors import NearestNeighbors
from sklearn.semi_supervised import LabelSpreading

from .datasets import load
from .semisupervised_sets import labeled_rows

K = 7


def split(options: Namespace) -> tuple[np.ndarray, ...]:
    """Training and test rows, as float32 pixels in [0, 1]."""
    X, y = load("mnist", options.data)
    n_train, n_test = (4_000, 1_000) if options.quick else (60_000, 10_000)
    train, test = (rows / np.float32(255) for rows in (X[:n_train], X[-n_test:]))
    return train, y[:n_train], test, y[-n_test:]


def few_labels(y: np.ndarray, options: Namespace, draw: int) -> np.ndarray:
    return np.where(labeled_rows(y, (options.labels or [10])[0], draw), y, -1)


def ours(options: Namespace, labels_only: bool = False, **settings: Any) -> dict[str, Any]:
    from dask_twelm import LapLRTELMClassifier, LRTELMClassifier

    X, y, X_test, y_test = split(options)
    runs = []
    for draw in range(1 if options.quick else options.draws):
        known = few_labels(y, options, draw)
        rows = known >= 0 if labels_only else slice(None)
        estimator = LRTELMClassifier if labels_only else LapLRTELMClassifier
        model = estimator(
            random_state=draw, **settings | ({"n_hidden": 300} if options.quick else {})
        )
        seconds, _ = timed(model.fit, X[rows], known[rows])
        runs.append((seconds, model.score(X_test, y_test)))
    return summary(runs)


def transductive(options: Namespace, library: str, test_neighbors: np.ndarray) -> dict[str, Any]:
    """These label the training rows only, so a test row takes the vote of its nearest ones.

    The graph does not depend on the labels. It is built once, and its time counts in every draw.
    """
    X, y, _, y_test = split(options)
    graph_seconds, graph = timed(exact_graph if library == "LabelSpreading" else annoy_graph, X)
    result = {"graph_seconds": graph_seconds}
    for method in (
        [library] if library == "LabelSpreading" else ["Laplace", "Poisson", "Poisson_MBO"]
    ):
        runs = []
        for draw in range(1 if options.quick else options.draws):
            seconds, labels = timed(propagate, method, graph, X, few_labels(y, options, draw))
            votes = np.eye(10)[labels[test_neighbors]].sum(axis=1)
            runs.append((graph_seconds + seconds, np.mean(votes.argmax(axis=1) == y_test)))
        prefix = "" if method == library else f"{method.lower()}_"
        result |= {prefix + name: value for name, value in summary(runs).items()}
    return result


def exact_graph(X: np.ndarray) -> Any:
    """What LabelSpreading(kernel="knn") computes."""
    return NearestNeighbors(n_neighbors=K, n_jobs=-1).fit(X).kneighbors_graph(X)


def annoy_graph(X: np.ndarray) -> Any:
    import graphlearning

    return graphlearning.weightmatrix.knn(X, 10)


def propagate(method: str, graph: Any, X: np.ndarray, known: np.ndarray) -> np.ndarray:
    if method == "LabelSpreading":
        # Its defaults, alpha=0.2 and 30 sweeps, do not carry so few labels far enough.
        model = LabelSpreading(kernel=lambda *_: graph.copy(), alpha=0.99, max_iter=1_000)
        return model.fit(X, known).transduction_
    import graphlearning

    labeled = np.flatnonzero(known >= 0)
    # Poisson MBO needs the classes' sizes, which are about equal.
    priors = [np.full(10, 0.1)] if method == "Poisson_MBO" else []
    return getattr(graphlearning.ssl, method.lower())(graph, *priors).fit_predict(
        labeled, known[labeled]
    )


def against_peers(options: Namespace) -> Iterator[dict[str, Any]]:
    for per_class in options.labels or ([10] if options.quick else [10, 3]):
        for result in _against_peers(Namespace(**vars(options) | {"labels": [per_class]})):
            yield {"labels_a_class": per_class} | result


def _against_peers(options: Namespace) -> Iterator[dict[str, Any]]:
    methods: dict[str, Callable[..., Any]] = {
        "LRTELM": partial(ours, labels_only=True),
        "Lap-LRTELM": ours,
        "Lap-LRTELM-2000": partial(ours, n_hidden=2_000),
        "Lap-LRTELM-paper": partial(ours, n_hidden=2_000, spread_labels=False),
    }
    peers = ["LabelSpreading", "graphlearning"]
    quick = ["Lap-LRTELM", "LabelSpreading"]
    wanted = options.only or (quick if options.quick else [*methods, *peers])
    if set(wanted) & set(peers):
        X, _, X_test, _ = split(options)
        nearest = nearest_rows(X_test, X, K)
        methods |= {m: partial(transductive, library=m, test_neighbors=nearest) for m in peers}
    seconds = {}
    for name in wanted:
        result = in_fresh_process(methods[name], options)
        seconds[name] = result.get("seconds")
        yield {"method": name} | result
    for name in ("Lap-LRTELM", "Lap-LRTELM-paper"):
        if {name, "LabelSpreading"} <= seconds.keys():
            ratio = seconds["LabelSpreading"] / seconds[name]
            yield {"ratio": f"LabelSpreading ÷ {name}", "value": ratio, "at_least": 3}


def against_cap(options: Namespace) -> Iterator[dict[str, Any]]:
    for cap in (0, 1_000) if options.quick else (0, 1_000, 5_000, 20_000):
        yield {"max_unlabeled": cap} | ours(
            options, n_hidden=2_000, spread_labels=False, max_unlabeled=cap
        )


def graph_alone(options: Namespace) -> Iterator[dict[str, Any]]:
    """Recall@10 against an exact search for 2,000 rows, on MNIST and on rows without structure."""
    from pynndescent import NNDescent

    from dask_twelm import nearest_neighbors

    # The log tells into how many cells the rows were cut.
    logging.basicConfig(format="%(message)s")
    logging.getLogger("dask_twelm").setLevel(logging.INFO)
    mnist = split(options)[0]
    noise = np.random.default_rng(0).standard_normal((10_000 if options.quick else 200_000, 28))
    searches = [("mnist", mnist, None), ("gaussian", noise, None), ("gaussian", noise, 5_000)]
    for name, X, cap in searches:
        asked = np.arange(0, len(X), len(X) // 2_000)
        true = nearest_rows(X[asked], X, 11)[:, None, 1:]
        seconds, graph = timed(nearest_neighbors, X, 10, max_cell_rows=cap, random_state=0)
        recall = (graph.indices[asked, :, None] == true).any(axis=1).mean()
        result = {"data": name, "method": "cells", "max_cell_rows": cap, "seconds": seconds}
        yield result | {"recall": float(recall), "estimated_recall": graph.recall}
        if name == "mnist":
            NNDescent(X[:20_000], n_neighbors=15)  # so that its compiling is not timed
            whole, index = timed(NNDescent, X, n_neighbors=15, random_state=0)
            recall = (index.neighbor_graph[0][asked, 1:11, None] == true).any(axis=1).mean()
            yield {"data": name, "method": "pynndescent", "seconds": whole, "recall": float(recall)}
            yield {"ratio": "cells ÷ pynndescent", "value": seconds / whole, "at_most": 3}


def nearest_rows(queries: np.ndarray, X: np.ndarray, k: int) -> np.ndarray:
    """Exact neighbours, nearest first."""
    half_norms, found = np.square(X).sum(axis=1) / 2, []
    for tile in np.array_split(queries, len(queries) // 250):
        scores = half_norms - tile @ X.T
        best = np.argpartition(scores, k, axis=1)[:, :k]
        found.append(np.take_along_axis(best, np.take_along_axis(scores, best, 1).argsort(1), 1))
    return np.concatenate(found)


def timed(function: Callable[..., Any], *arguments: Any, **settings: Any) -> tuple[float, Any]:
    started = time.perf_counter()
    result = function(*arguments, **settings)
    return time.perf_counter() - started, result


def summary(runs: list[tuple[float, float]]) -> dict[str, Any]:
    seconds, accuracy = np.array(runs).T
    return {
        "seconds": float(np.median(seconds)),
        "accuracy": float(accuracy.mean()),
        "lowest": float(accuracy.min()),
        "highest": float(accuracy.max()),
    }


def peak_megabytes() -> float:
    """The most memory that this process has held, where Linux tells."""
    status = Path("/proc/self/status")
    if not status.exists():
        return float("nan")
    return int(status.read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e6


def in_fresh_process(method: Callable[..., Any], options: Namespace) -> dict[str, Any]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        result = pool.submit(method, options).result()
        return result | {"peak_megabytes": pool.submit(peak_megabytes).result()}
