"""Tables 7 and 8 with Figures 5 and 6: two classes of images, and few labels."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np
from sklearn.model_selection import RepeatedStratifiedKFold

from dask_twelm import LapLRTELMClassifier

from . import published
from .methods import Method, semi_supervised
from .report import Curves, markdown, plot_curves, side_by_side
from .trials import Split, Study, best_and_chosen

# Labelled and validation rows. A quarter of all rows is for the test, and the rest is unlabelled.
SIZES = {"coil20": (40, 50), "uspst": (50, 50), "g50c": (50, 50), "mnist": (200, 200)}
_MNIST_ROWS = 2_000
_CURVE_SPLITS = 4
# Beyond the paper: thin classes, clusters, and overlapping classes. C1 and C3 are automatic.
_OTHER_LAYERS = [
    {"hidden": "anchor", "n_neighbors": 3},
    {"hidden": "anchor", "n_neighbors": 7},
    {"hidden": "rbf", "n_neighbors": 50, "laplacian": "normalized"},
]


def table_8(study: Study) -> Iterator[str]:
    methods, splits = _methods(study), {name: splits_of(study, name) for name in study.sets(SIZES)}
    if not splits:
        return
    sizes = [
        [name, *(str(len(rows)) for rows in (first.labeled, *first.scored.values()))]
        for name, (first, *_) in splits.items()
    ]
    yield markdown(["Rows", "labelled", "unlabelled", "validation", "test"], sizes)
    for subset in ("test", "unlabeled", "validation"):
        results = {
            name: {method.name: _evaluate(study, method, own, subset) for method in methods}
            for name, own in splits.items()
        }
        yield f"### {subset.replace('unlabeled', 'unlabelled').capitalize()} rows"
        yield side_by_side(results, published.TABLE_8[subset])


def figures_5_and_6(study: Study) -> Iterator[str]:
    """Each split keeps the settings that its validation rows chose for Table 8."""
    for name, xlabel, resize, levels in [
        ("labelled", "labels, % of Table 7", _with_labels, (25, 50, 100, 200)),
        ("unlabelled", "unlabelled rows, %", _with_unlabeled, (0, 30, 60, 100)),
    ]:
        curves: Curves = {}
        for data in study.sets(SIZES):
            curve = partial(_curve, study, splits_of(study, data)[:_CURVE_SPLITS], resize, levels)
            curves[data] = {m.name: (levels, curve(m)) for m in _methods(study) if m.uses_unlabeled}
        if curves:
            yield plot_curves(curves, xlabel, study.figure(f"images-{name}"))


def splits_of(study: Study, name: str) -> list[Split]:
    """Four folds, drawn again and again; the first half of the classes against the second."""
    X, kind = study.load(name)
    if name == "mnist":
        rows = np.random.default_rng(0).permutation(len(X))[:_MNIST_ROWS]
        X, kind = X[rows], kind[rows]
    y, (n_labeled, n_validation) = (kind > kind.max() / 2).astype(int), SIZES[name]
    folds = RepeatedStratifiedKFold(n_splits=4, n_repeats=study.grid.n_draws, random_state=0)
    splits = []
    for seed, (train, test) in zip(range(study.grid.n_draws), folds.split(X, kind), strict=False):
        labeled, validation, unlabeled = np.split(
            _in_turn(train, kind, seed), [n_labeled, n_labeled + n_validation]
        )
        scored = {"unlabeled": unlabeled, "validation": validation, "test": test}
        splits.append(Split(X, y, labeled, unlabeled, scored, seed))
    return splits


def _in_turn(rows: np.ndarray, kind: np.ndarray, seed: int) -> np.ndarray:
    """A random order in which any first rows hold the digits or objects in their proportions."""
    rng, place = np.random.default_rng(seed), np.empty(len(rows))
    for value in np.unique(kind):
        own = np.flatnonzero(kind[rows] == value)
        place[own] = (rng.permutation(len(own)) + rng.random()) / len(own)
    return rows[np.argsort(place)]


def _methods(study: Study) -> list[Method]:
    widths = study.grid.image_n_hidden
    common = {"n_hidden": max(widths), "scaling": "minmax", "spread_labels": False}
    others = [common | point for point in _OTHER_LAYERS]
    return [
        *semi_supervised(study.grid, study.variants, widths),
        Method("Lap-LRTELM, other layers", LapLRTELMClassifier, others),
    ]


def _evaluate(study: Study, method: Method, splits: list[Split], name: str) -> tuple[float, float]:
    scores = partial(study.scores, method, splits)
    return best_and_chosen(scores(name), scores("validation"))


def _curve(
    study: Study,
    splits: list[Split],
    resize: Callable[[Split, int], Split],
    levels: tuple[int, ...],
    method: Method,
) -> list[float]:
    chosen = study.scores(method, splits, "validation").argmax(axis=0)
    scores = [
        [study.trial(method, method.grid[at], resize(split, level))["test"] for level in levels]
        for at, split in zip(chosen, splits, strict=True)
    ]
    return np.mean(scores, axis=0).tolist()


def _with_labels(split: Split, percent: int) -> Split:
    rows, count = np.r_[split.labeled, split.unlabeled], len(split.labeled) * percent // 100
    return replace(split, labeled=rows[:count], unlabeled=rows[count:])


def _with_unlabeled(split: Split, percent: int) -> Split:
    return replace(split, unlabeled=split.unlabeled[: len(split.unlabeled) * percent // 100])
