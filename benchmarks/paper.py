"""The experiments of Ma and Yu's paper, by its protocol: the grid point that tests best is shown.

`published.json` holds the accuracies that the paper prints, by suite, case and method.
"""

from __future__ import annotations

import json
import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.datasets import make_moons
from sklearn.exceptions import ConvergenceWarning
from sklearn.impute import SimpleImputer
from sklearn.model_selection import StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler
from sklearn.svm import SVC

import dask_twelm

from . import data
from .harness import Method, Record, Source, Suite, timed
from .kernels import LSVM, LTSVM, RIDGE

PUBLISHED = json.loads(Path(__file__).with_name("published.json").read_text())
SPECTRA = ("nir_seed", "nir_forages")
SUPERVISED = ("LSVM", "LTSVM", "TELM", "LELM", "LRTELM")
WITH_GRAPH = ("SS-ELM", "Lap-LELM", "Lap-TELM", "Lap-LRTELM")

# The paper's grid, thinned. It would take weeks whole.
_C, _C_WITH_GRAPH = (2**-6, 2**-2, 2**2, 2**6), (2**-6, 1, 2**6)
_SIGMAS, _CENTERS = (0.5, 2.0, 8.0), 300
_GRAPH_SHARES = (1, 2**-6)  # C3 over C; the paper has only the first
_DRAWS, _SHAPE_ROWS, _MNIST_ROWS = 6, 200, 2_000
# Labelled rows, and those that the paper sets aside to validate on.
_IMAGE_ROWS = {"coil20": (40, 50), "uspst": (50, 50), "g50c": (50, 50), "mnist": (200, 200)}

Settings = dict[str, Any]


@dataclass(frozen=True)
class Split:
    X: np.ndarray
    y: np.ndarray
    X_unlabeled: np.ndarray
    X_test: np.ndarray
    y_test: np.ndarray

    @classmethod
    def of(cls, X: np.ndarray, y: np.ndarray, *rows: np.ndarray) -> Split:
        """From the labelled, unlabelled and test rows. Features are scaled to [0, 1]."""
        labeled, unlabeled, test = rows
        prepare = make_pipeline(SimpleImputer(keep_empty_features=True), MinMaxScaler())
        X = prepare.fit(X[np.r_[labeled, unlabeled]].astype(float)).transform(X.astype(float))
        return cls(X[labeled], y[labeled], X[unlabeled], X[test], y[test])


def _in_turn(rows: np.ndarray, kind: np.ndarray, seed: int) -> np.ndarray:
    """A random order in which any first rows hold the kinds in their proportions."""
    rng, place = np.random.default_rng(seed), np.empty(len(rows))
    for value in np.unique(kind):
        own = np.flatnonzero(kind[rows] == value)
        place[own] = (rng.permutation(len(own)) + rng.random()) / len(own)
    return rows[np.argsort(place)]


def _load(name: str, folder: Path | None, most_rows: int | None) -> data.Pair:
    X, y = data.arrays(folder, name)
    rows = np.random.default_rng(0).permutation(len(y))[:most_rows]
    return X[rows], y[rows]


def five_folds(case: str, source: Source) -> list[Split]:
    """A case is a set's name, perhaps with "@" and the percentage of rows that keep their label."""
    name, _, percent = case.partition("@")
    (X, y), splits = _load(name, source.folder, source.most_rows), []
    for seed, (train, test) in enumerate(StratifiedKFold(5).split(X, y)):
        count = len(train) * int(percent or 100) // 100
        splits.append(Split.of(X, y, *np.split(_in_turn(train, y, seed), [count]), test))
    return splits


def images(case: str, source: Source) -> list[Split]:
    """Four folds; the first half of the digits or objects against the second."""
    X, kind = _load(
        case, source.folder, source.most_rows or (_MNIST_ROWS if case == "mnist" else None)
    )
    y, splits = (kind > kind.max() / 2).astype(int), []
    for seed, (train, test) in enumerate(StratifiedKFold(4).split(X, kind)):
        labeled, _, unlabeled = np.split(_in_turn(train, kind, seed), np.cumsum(_IMAGE_ROWS[case]))
        splits.append(Split.of(X, y, labeled, unlabeled, test))
    return splits


def _two_lines(seed: int) -> data.Pair:
    rng, y = np.random.default_rng(seed), np.arange(_SHAPE_ROWS) % 2
    along = rng.uniform(0, 1, _SHAPE_ROWS)
    return np.c_[along, along + 0.3 * y + rng.normal(0, 0.02, _SHAPE_ROWS)], y


def shapes(case: str, source: Source) -> list[Split]:
    """Two labels a class. The unlabelled rows are the test."""
    splits = []
    for seed in range(_DRAWS):
        moons = make_moons(_SHAPE_ROWS, noise=0.06, random_state=seed)
        X, y = moons if case == "two_moons" else _two_lines(seed)
        labeled, others = np.split(_in_turn(np.arange(len(y)), y, seed), [4])
        splits.append(Split.of(X, y, labeled, others, others))
    return splits


def paper_settings(name: str, C: float, n_hidden: int, graph_share: float = 1) -> Settings:
    """What makes a member of the family the paper's at the grid point C."""
    costs = {
        "SS-ELM": {"C1": 1 / C},
        "LELM": {"C1": 1.0, "C2": C},
        "TELM": {"C1": RIDGE, "C2": C, "decision": "nearest"},
        "LRTELM": {"C1": C, "C2": C, "decision": "normalized"},
    }
    settings = {"n_hidden": n_hidden, "hidden": "uniform", "scaling": "minmax"}
    if name in WITH_GRAPH:
        # The loss of SS-ELM has no weight of its own, so its whole objective is divided by C.
        settings["C3"] = graph_share * (1.0 if name == "SS-ELM" else C)
    if name == "Lap-LRTELM":
        settings["spread_labels"] = False
    return settings | costs[name.removeprefix("Lap-")]


def _member(name: str) -> type:
    return getattr(dask_twelm, f"{name.replace('-', '')}Classifier")


def search(kind: type, grid: list[Settings], splits: list[Split]) -> Record:
    def accuracy(settings: Settings, seed: int, split: Split) -> float:
        model = kind(**settings, random_state=seed)
        more = {"X_unlabeled": split.X_unlabeled} if hasattr(model, "C3") else {}
        return 100 * np.mean(
            model.fit(split.X, split.y, **more).predict(split.X_test) == split.y_test
        )

    def means() -> list[float]:
        return [np.mean([accuracy(at, *each) for each in enumerate(splits)]) for at in grid]

    with warnings.catch_warnings(record=True, action="always") as caught:
        found, seconds = timed(means)
    short = sum(issubclass(warning.category, ConvergenceWarning) for warning in caught)
    best = {"accuracy": max(found), "best": grid[np.argmax(found)]}
    return best | {"splits": len(splits), "short_of_tol": short, "seconds": seconds}


def _family(
    names: Iterable[str], n_hidden: int, Cs: Iterable[float], **changes: Any
) -> dict[str, Method]:
    methods = {}
    for name in names:
        points = product(Cs, _GRAPH_SHARES if name in WITH_GRAPH else [1])
        grid = [paper_settings(name, C, n_hidden, share) | changes for C, share in points]
        methods[name] = partial(search, _member(name), grid)
    return methods


def _semi_supervised(n_hidden: int) -> dict[str, Method]:
    return _family(["LRTELM", *WITH_GRAPH], n_hidden, _C_WITH_GRAPH)


def _lap_with(n_hidden: int, **changes: Any) -> Method:
    return _family(["Lap-LRTELM"], n_hidden, _C_WITH_GRAPH, **changes)["Lap-LRTELM"]


def _defaults(name: str) -> dict[str, Method]:
    return {"defaults": partial(search, _member(name), [{}])}


def fit_time(name: str, solver: Settings, splits: list[Split]) -> Record:
    """At the C that Table 4 names most often. The first of two fits loads the compiled code."""
    model = _member(name)(**paper_settings(name, 8.0, 1_000), **solver, random_state=0)
    seconds = min(timed(model.fit, splits[0].X, splits[0].y)[1] for _ in range(2))
    return {"seconds": seconds, "iterations": model.n_iter_}


_KERNELS = [{"C": C, "sigma": s, "n_centers": _CENTERS} for C, s in product(_C[1:], _SIGMAS)]
_SVC = [{"C": C, "gamma": 0.5 / sigma**2} for C, sigma in product(_C, 2.0 ** np.arange(-1, 5))]

SUITES = {
    "paper-4": Suite(
        "the paper's Table 4, and Table 3 on public spectra",
        [*PUBLISHED["paper-4"], *SPECTRA],
        five_folds,
        {"LSVM": partial(search, LSVM, _KERNELS), "LTSVM": partial(search, LTSVM, _KERNELS)}
        | _family(SUPERVISED[2:], 300, _C),
    ),
    "paper-5": Suite(
        "the paper's Table 5: two lines and two moons",
        list(PUBLISHED["paper-5"]),
        shapes,
        _semi_supervised(200) | _defaults("Lap-LRTELM"),
    ),
    "paper-6": Suite(
        "the paper's Table 6: UCI sets with 10% and 30% of their labels",
        list(PUBLISHED["paper-6"]),
        five_folds,
        _semi_supervised(200),
    ),
    "paper-8": Suite(
        "the paper's Table 8 on images, and what would close the gap to it",
        list(PUBLISHED["paper-8"]),
        images,
        _semi_supervised(500)
        | {
            "wide": _lap_with(2_000, n_neighbors=3),
            "gaussian": _lap_with(500, hidden="gaussian", n_neighbors=3),
        }
        | _defaults("Lap-LRTELM"),
        {"SVC": partial(search, SVC, _SVC)},
    ),
    "paper-times": Suite(
        "the fit times of LRTELM and TELM, each with two solvers",
        ["australian", "qsar"],
        five_folds,
        {
            "newton": partial(fit_time, "LRTELM", {"solver": "newton"}),
            "fixed-point": partial(
                fit_time, "LRTELM", {"solver": "fixed-point", "accelerate": False}
            ),
            "sor": partial(fit_time, "TELM", {"solver": "sor"}),
            "interior-point": partial(fit_time, "TELM", {"solver": "interior-point"}),
        },
    ),
}
