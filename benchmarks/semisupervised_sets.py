"""Default Lap-LRTELM against the labelled rows alone, in paired draws.

The draws are seeded and only released names are used, so a run with an earlier version of the
library pairs with this one's.
"""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.neighbors import NearestCentroid

from .datasets import Unavailable, load

MOST_ROWS = 4_000
FETCHED = ("australian", "banknote", "pima", "qsar", "spambase", "wdbc")
ON_FILE = (
    *(*FETCHED, "breast_cancer", "coil20", "connect4", "covertype_2v4", "covertype_93k"),
    *("diabetic", "g50c", "german", "kddcup99_10pct", "nir_forages", "nir_seed", "skin", "uspst"),
)


def labeled_rows(y: np.ndarray, per_class: int, draw: int) -> np.ndarray:
    """A mask of so many random rows of each class, or of all its rows if it has fewer."""
    rng, known = np.random.default_rng(draw), np.zeros(len(y), bool)
    for label in np.unique(y):
        known[rng.permutation(np.flatnonzero(y == label))[:per_class]] = True
    return known


def accuracies(split: list[np.ndarray], known: np.ndarray, draw: int) -> dict[str, float]:
    """In points, on the test rows, of the labels alone and of the semi-supervised default."""
    from dask_twelm import LapLRTELMClassifier, LRTELMClassifier

    X, X_test, y, y_test = split
    common = {"missing": "mean", "random_state": draw}
    default = LapLRTELMClassifier(unlabeled=None, **common)
    models = {
        "labels_only": LRTELMClassifier(**common).fit(X[known], y[known]),
        "default": default.fit(X[known], y[known], X_unlabeled=X[~known]),
    }
    return {name: 100 * model.score(X_test, y_test) for name, model in models.items()}


def run(options: Namespace) -> Iterator[dict[str, Any]]:
    """Gains are over the labels alone; `worse` marks a loss beyond 1.5 + 2 standard errors."""
    names = options.only or (["wdbc"] if options.quick else ON_FILE if options.data else FETCHED)
    results = []
    for name in names:
        X, y = load(name, options.data)
        for per_class in options.labels or (2, 5, 20):
            runs = []
            for draw in range(options.draws):
                rows = np.random.default_rng(draw).permutation(len(y))[:MOST_ROWS]
                split = train_test_split(X[rows], y[rows], test_size=0.3, random_state=draw)
                runs.append(accuracies(split, labeled_rows(split[2], per_class, draw), draw))
            alone, default = np.array([list(run.values()) for run in runs]).T
            gain = float(np.mean(default - alone))
            error = float(np.std(default - alone, ddof=1) / np.sqrt(len(runs)))
            results.append((alone.mean(), default.mean()))
            yield {
                "data": name,
                "labels_a_class": per_class,
                "labels_only": float(alone.mean()),
                "default": float(default.mean()),
                "gain": gain,
                "standard_error": error,
                "worse": gain < -1.5 - 2 * error,
            }
    alone, default = np.mean(results, axis=0).tolist()
    yield {"data": "mean", "labels_only": alone, "default": default, "gain": default - alone}


def text(options: Namespace) -> Iterator[dict[str, Any]]:
    """Sentence embeddings of Banking77, on its published test set, against two linear peers."""
    path = Path(options.data or "") / "banking77_minilm.npz"
    if not path.exists():
        raise Unavailable(f"Pass --data, a folder with {path.name}, of X, y and is_test.")
    with np.load(path) as arrays:
        X, y, is_test = arrays["X"].astype(np.float32), arrays["y"], arrays["is_test"]
    used = y < (8 if options.quick else np.inf)
    split = [array[used & part] for array in (X, y) for part in (~is_test, is_test)]
    X, X_test, y, y_test = split
    for per_class in options.labels or (3,):
        runs = []
        for draw in range(options.draws):
            known = labeled_rows(y, per_class, draw)
            # The peer gets whichever ridge does best on the test rows.
            logistic = [LogisticRegression(C=C, max_iter=1_000) for C in (1, 10, 100, 1_000)]
            scores = [
                100 * peer.fit(X[known], y[known]).score(X_test, y_test)
                for peer in (NearestCentroid(), *logistic)
            ]
            peers = {"nearest_centroid": scores[0], "logistic": max(scores[1:])}
            runs.append(peers | accuracies(split, known, draw))
        means = {name: float(np.mean([run[name] for run in runs])) for name in runs[0]}
        yield {"labels_a_class": per_class} | means
        lead = means["default"] - max(means["nearest_centroid"], means["logistic"])
        yield {"difference": "default − better peer", "value": lead, "at_least": 4}
