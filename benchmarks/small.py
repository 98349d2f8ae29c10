"""The suites with few rows or few labels, on sets of plain numbers."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial

import numpy as np
from sklearn.ensemble import RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold, train_test_split
from sklearn.neighbors import NearestNeighbors
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.semi_supervised import LabelSpreading
from sklearn.svm import SVC

import dask_twelm

from . import data
from .data import Task
from .harness import Record, Source, Suite, timed
from .tabular import warm_up

SETS = (
    *("australian", "banknote", "breast_cancer", "diabetic", "german", "pima", "qsar", "spambase"),
    *("wdbc", "g50c", "coil20", "uspst", "nir_forages", "nir_seed"),
    *("skin", "covertype_2v4", "covertype_93k", "kddcup99_10pct", "mnist"),
)
FEW_LABEL_SETS = tuple(f"{name}@5" for name in SETS[:-1])
# On a small set, one draw of the labels can move the accuracy by ten points.
DRAWS, DRAWS_OF_LARGE_SETS = 15, 3
_MOST_ROWS, _MOST_ROWS_WITH_FEW_LABELS, _NEIGHBORS = 6_000, 3_000, 7
_WIDEST_TABLE = 100  # wider sets are pixels, spectra or embeddings, whose columns share a unit


def _sample(name: str, source: Source, most_rows: int) -> data.Pair:
    """Of a large set, distinct rows only: copies of training rows would flatter every method."""
    (X, y), most_rows = data.arrays(source.folder, name), source.most_rows or most_rows
    if len(y) <= most_rows:
        return X, y
    rows = np.random.default_rng(0).permutation(len(y))[: 10 * most_rows]
    rows = rows[np.sort(np.unique(X[rows], axis=0, return_index=True)[1])[:most_rows]]
    return X[rows], y[rows]


def three_folds(case: str, source: Source) -> list[Task]:
    X, y = _sample(case, source, _MOST_ROWS)
    folds = StratifiedKFold(3, shuffle=True, random_state=0).split(X, y)
    return [Task(X[train], y[train], X[test], y[test]) for train, test in folds]


def _means(runs: list[tuple[float, float]]) -> Record:
    accuracies, seconds = np.transpose(runs)
    each = (100 * accuracies).tolist()
    return {"accuracy": np.mean(each), "seconds": seconds.mean(), "accuracies": each}


def cross_validated(make: Callable[[], object], folds: list[Task]) -> Record:
    def accuracy(task: Task) -> float:
        return make().fit(task.X, task.y).score(task.X_test, task.y_test)

    return _means([timed(accuracy, task) for task in folds])


def _ours(folds: list[Task]) -> Record:
    warm_up()
    return cross_validated(
        partial(dask_twelm.LRTELMClassifier, missing="mean", random_state=0), folds
    )


@dataclass(frozen=True)
class Rows:
    """A task, and what the peers make of it once for all draws."""

    task: Task

    @cached_property
    def scaled(self) -> tuple[np.ndarray, np.ndarray]:
        scaler = StandardScaler(with_std=self.task.X.shape[1] <= _WIDEST_TABLE)
        prepare = make_pipeline(SimpleImputer(), scaler).fit(self.task.X)
        return prepare.transform(self.task.X), prepare.transform(self.task.X_test)

    @cached_property
    def neighbors(self) -> tuple[tuple[object, np.ndarray], float]:
        """The training rows' exact graph and each test row's nearest ones, and their seconds."""
        X, X_test = self.scaled
        index = NearestNeighbors(n_neighbors=_NEIGHBORS).fit(X)
        return timed(lambda: (index.kneighbors_graph(X), index.kneighbors(X_test)[1]))


@lru_cache(1)
def _rows(name: str, source: Source) -> Rows:
    if name in ("mnist", "banking77_minilm"):
        return Rows(data.published_split(source.folder, name, source.most_rows))
    sample = _sample(name, source, _MOST_ROWS_WITH_FEW_LABELS)
    X, X_test, y, y_test = train_test_split(*sample, test_size=0.3, random_state=0)
    return Rows(Task(X, y, X_test, y_test))


def few_labels(case: str, source: Source) -> tuple[Rows, list[np.ndarray]]:
    """A case is NAME@LABELS_A_CLASS. Each draw is a mask of the rows that keep their labels."""
    name, _, count = case.partition("@")
    rows, draws = _rows(name, source), []
    for seed in range(DRAWS if case in FEW_LABEL_SETS else DRAWS_OF_LARGE_SETS):
        rng, known = np.random.default_rng(seed), np.zeros(len(rows.task.y), bool)
        for label in np.unique(rows.task.y):
            known[rng.permutation(np.flatnonzero(rows.task.y == label))[: int(count)]] = True
        draws.append(known)
    return rows, draws


Loaded = tuple[Rows, list[np.ndarray]]


def twin(uses_unlabeled: bool, loaded: Loaded) -> Record:
    task, draws = loaded[0].task, loaded[1]
    kind = dask_twelm.LapLRTELMClassifier if uses_unlabeled else dask_twelm.LRTELMClassifier

    def accuracy(seed: int, known: np.ndarray) -> float:
        more = {"X_unlabeled": task.X[~known]} if uses_unlabeled else {}
        model = kind(missing="mean", random_state=seed).fit(task.X[known], task.y[known], **more)
        return model.score(task.X_test, task.y_test)

    warm_up()
    return _means([timed(accuracy, *each) for each in enumerate(draws)])


def logistic(loaded: Loaded) -> Record:
    """On the labelled rows, with whichever ridge does best on the test rows."""
    (rows, draws), (X, X_test) = loaded, loaded[0].scaled

    def accuracy(C: float, known: np.ndarray) -> float:
        model = LogisticRegression(C=C, max_iter=1_000).fit(X[known], rows.task.y[known])
        return model.score(X_test, rows.task.y_test)

    ridges = [_means([timed(accuracy, C, k) for k in draws]) for C in (0.1, 1, 10, 100, 1_000)]
    return max(ridges, key=lambda record: record["accuracy"])


def label_spreading(loaded: Loaded) -> Record:
    """It labels only the training rows, so a test row takes the vote of its nearest ones."""
    rows, draws = loaded
    task, ((graph, nearest), graph_seconds) = rows.task, rows.neighbors

    def accuracy(known: np.ndarray) -> float:
        # Its defaults, alpha=0.2 and 30 sweeps, do not carry so few labels far enough.
        model = LabelSpreading(kernel=lambda *_: graph.copy(), alpha=0.99, max_iter=1_000)
        model.fit(rows.scaled[0], np.where(known, task.y, -1))
        votes = model.label_distributions_[nearest].sum(axis=1)
        return np.mean(model.classes_[votes.argmax(axis=1)] == task.y_test)

    record = _means([timed(accuracy, known) for known in draws])
    return record | {"seconds": record["seconds"] + graph_seconds}


SUITES = {
    "small": Suite(
        "19 sets of at most 6,000 rows, in three folds",
        SETS,
        three_folds,
        {"global": _ours},
        {
            "svc": partial(
                cross_validated, lambda: make_pipeline(SimpleImputer(), StandardScaler(), SVC())
            ),
            "forest": partial(cross_validated, partial(RandomForestClassifier, random_state=0)),
        },
    ),
    "few-labels": Suite(
        "a few labels a class, and the other rows unlabelled",
        [*FEW_LABEL_SETS, "banking77_minilm@3", "mnist@3", "mnist@10"],
        few_labels,
        {"lap": partial(twin, True), "labels-only": partial(twin, False)},
        {"logistic": logistic, "spreading": label_spreading},
    ),
}
