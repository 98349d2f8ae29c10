"""What `rows_to_label` gains over random rows, and how many wrong labels `suspect_labels` finds.

python -m benchmarks.labelling --data FOLDER             both; docs/labelling.md holds the figures
python -m benchmarks.labelling --data FOLDER rounds      from 3 to 15 labels a class in six rounds
python -m benchmarks.labelling --data FOLDER suspects    with 5% of the labels changed at random
"""

from __future__ import annotations

import argparse
import sys
import time
from collections.abc import Iterator
from copy import deepcopy

import numpy as np
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import scale

from dask_twelm import (
    LapLRTELMClassifier,
    LRTELMClassifier,
    nearest_neighbors,
    rows_to_label,
    suspect_labels,
)

from . import datasets

ROUND_SETS = (
    *("mnist", "banking77_minilm", "coil20", "spambase", "qsar", "covertype_93k"),
    *("uspst", "nir_forages", "wdbc", "banknote", "australian", "skin"),
)
SUSPECT_SETS = ("mnist", "banking77_minilm")
FIRST_LABELS, LABELS_A_ROUND, ROUNDS = 3, 2, 6  # labels are counted for each class
CHANGED = 0.05
WIDEST_TABLE = 100  # wider sets are pixels, spectra or embeddings, whose columns share a unit

Result = dict[str, str | float]


def load(name: str, options: argparse.Namespace, most_rows: int | None, draw: int) -> datasets.Pair:
    """Rows in random order, with classes from 0."""
    X, y = datasets.load(name, options.data)
    rows = np.random.default_rng(draw).permutation(len(y))[:most_rows]
    return X[rows], np.unique(y[rows], return_inverse=True)[1]


def label_in_rounds(X: np.ndarray, truth: np.ndarray, n_hidden: int, draw: int) -> list[float]:
    """Test accuracy with random rows and with chosen ones, and a round's share of the first fit.

    Both start from the same first fit. Its CPU time includes the graph's, and a round's includes
    the choice of rows. Random rows do not depend on the model, so they are added all at once.
    """
    if X.shape[1] <= WIDEST_TABLE:
        X = scale(X)  # `nearest_neighbors` takes the columns as they are
    X, X_test, truth, y_test = train_test_split(X, truth, test_size=0.3, random_state=draw)
    classes, rng = np.unique(truth), np.random.default_rng(draw)
    first_y, n = np.full(len(truth), -1), LABELS_A_ROUND * len(classes)
    for label in classes:
        first_y[np.flatnonzero(truth == label)[:FIRST_LABELS]] = label
    first = LapLRTELMClassifier(n_hidden, unlabeled=-1, warm_start=True, random_state=draw)
    started = time.process_time()
    graph = nearest_neighbors(X, first.n_neighbors, random_state=draw)
    first.fit(X, first_y, graph=graph)
    first_seconds = time.process_time() - started

    y = first_y.copy()
    rows = rng.permutation(np.flatnonzero(y == -1))[: ROUNDS * n]
    y[rows] = truth[rows]
    at_random = deepcopy(first).fit(X, y, graph=graph)

    chosen, y, started = first, first_y, time.process_time()
    for _ in range(ROUNDS):
        rows = rows_to_label(chosen, X, n, y=y, random_state=draw)
        y[rows] = truth[rows]
        chosen.fit(X, y, graph=graph)
    round_seconds = (time.process_time() - started) / ROUNDS
    accuracies = [100 * model.score(X_test, y_test) for model in (at_random, chosen)]
    return [*accuracies, round_seconds / first_seconds]


def rounds(options: argparse.Namespace) -> Iterator[Result]:
    """Accuracies and gains are in points. Each draw has its own rows, split and first labels."""
    means = []
    for name in options.only or ROUND_SETS:
        most_rows = options.rows or 4_000
        draws = [
            label_in_rounds(*load(name, options, most_rows, draw), options.n_hidden, draw)
            for draw in range(options.draws)
        ]
        random, chosen, cost = np.array(draws).T
        gain = chosen - random
        error = gain.std(ddof=1) / np.sqrt(len(gain)) if len(gain) > 1 else np.nan
        means.append((gain.mean(), np.median(cost)))
        yield {
            "data": name,
            "random": random.mean(),
            "gain": gain.mean(),
            "standard_error": error,
            "round_over_first_fit": np.median(cost),
        }
    gain, cost = np.mean(means, axis=0)
    yield {"data": "mean", "gain": gain, "round_over_first_fit": cost}


def share_found(X: np.ndarray, y: np.ndarray, n_hidden: int, draw: int) -> float:
    """Change the first rows' labels; of as many suspects, the percentage that are those rows."""
    n, n_classes = round(CHANGED * len(y)), y.max() + 1
    y[:n] = (y[:n] + np.random.default_rng([draw, 1]).integers(1, n_classes, n)) % n_classes
    order = np.random.default_rng([draw, 2]).permutation(len(y))
    X, y = X[order], y[order]
    # Clones do the judging, so only this model's settings matter.
    model = LRTELMClassifier(n_hidden, random_state=draw).fit(X[:200], y[:200])
    return 100 * np.mean(order[suspect_labels(model, X, y, n, random_state=draw)] < n)


def suspects(options: argparse.Namespace) -> Iterator[Result]:
    for name in options.only or SUSPECT_SETS:
        found = [
            share_found(*load(name, options, options.rows, draw), options.n_hidden, draw)
            for draw in range(options.draws)
        ]
        yield {"data": name, "changed_among_suspects": np.mean(found), "least": min(found)}


def main(arguments: list[str] | None = None) -> None:
    benchmarks = {"rounds": rounds, "suspects": suspects}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("benchmark", nargs="?", choices=benchmarks)
    parser.add_argument("--data", metavar="FOLDER", help="a folder of .npz files; else fetched")
    parser.add_argument("--only", nargs="+", metavar="NAME", help="these data sets")
    parser.add_argument("--draws", type=int, default=5)
    parser.add_argument("--rows", type=int, help="at most; by default 4,000 for rounds, else all")
    parser.add_argument("--n-hidden", type=int, default=1000)
    options = parser.parse_args(arguments)
    for name in [options.benchmark] if options.benchmark else benchmarks:
        for result in benchmarks[name](options):
            shown = {k: v if isinstance(v, str) else f"{v:.3g}" for k, v in result.items()}
            print(name, *(f"{key}={value}" for key, value in shown.items()), sep="  ", flush=True)


if __name__ == "__main__":
    try:
        main()
    except datasets.Unavailable as error:
        sys.exit(f"error: {error}")
