"""Table 5 and Figure 4 on two lines and two moons, and the crossing planes behind twin machines."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
from sklearn.datasets import make_moons
from sklearn.preprocessing import PolynomialFeatures

from dask_twelm import LapLRTELMClassifier

from . import published
from .methods import Method, member, paper_settings, powers, semi_supervised
from .report import Curves, markdown, plot_curves, side_by_side
from .trials import Split, Study, best_and_chosen

_ROWS, _LABELS_A_CLASS, _WIDTH = 200, 2, 200
# The paper sweeps from −3 to 3.
_C3_EXPONENTS = (-6, *range(-3, 4), 6, 9, 12, 15)
_RULES = [("LELM", None), ("LRTELM", "normalized"), ("TELM", "normalized"), ("TELM", "nearest")]
# The features and a constant.
_LINEAR = {"hidden": PolynomialFeatures(1)}

Shape = Callable[[int], tuple[np.ndarray, np.ndarray]]


def two_lines(seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Two long, slanted, parallel strips."""
    rng, y = np.random.default_rng(seed), np.arange(_ROWS) % 2
    along = rng.uniform(0, 1, _ROWS)
    return np.c_[along, along + 0.3 * y + rng.normal(0, 0.02, _ROWS)], y


def two_moons(seed: int) -> tuple[np.ndarray, np.ndarray]:
    return make_moons(_ROWS, noise=0.06, random_state=seed)


def crossing_lines(seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Two lines that cross off their middles."""
    rng, y = np.random.default_rng(seed), np.arange(_ROWS) % 2
    along = rng.uniform(-0.5, 1, _ROWS)
    return np.c_[along, (2 * y - 1) * along] + rng.normal(0, 0.01, (_ROWS, 2)), y


SHAPES: dict[str, Shape] = {"two_lines": two_lines, "two_moons": two_moons}


def table_5(study: Study) -> Iterator[str]:
    """With four labels nothing can be held out, so a draw's settings come from the other draws."""
    methods = [
        *semi_supervised(study.grid, study.variants, [_WIDTH]),
        Method("Lap-LRTELM, automatic", LapLRTELMClassifier, [{"n_hidden": _WIDTH}]),
    ]
    stated = paper_settings("Lap-LRTELM", 8.0, _WIDTH) | {"C2": 4.0, "n_neighbors": 7}
    sweeps = [
        Method(name, LapLRTELMClassifier, [base | {"C3": C3} for C3 in powers(_C3_EXPONENTS)])
        for name, base in [
            ("the paper's layer", stated),
            ("anchors", stated | {"hidden": "anchor"}),
        ]
    ]
    results, curves = {}, Curves()
    for name in study.sets(SHAPES):
        draws = [_few_labels(SHAPES[name], seed) for seed in range(study.grid.n_draws)]
        results[name] = {m.name: _across(study.scores(m, draws, "unlabeled")) for m in methods}
        curves[name] = {
            m.name: (_C3_EXPONENTS, study.scores(m, draws, "unlabeled").mean(axis=1).tolist())
            for m in sweeps
        }
    if results:
        yield side_by_side(results, published.TABLE_5)
        yield plot_curves(curves, "log₂ C3", study.figure("graph-weight"))


def cross_planes(study: Study) -> Iterator[str]:
    """Half of each draw is for training, and C comes from the other draws."""
    if not study.sets(["crossing_lines"]):
        return
    draws, halves = [], np.split(np.arange(_ROWS), 2)
    for seed in range(study.grid.n_draws):
        X, y = crossing_lines(seed)
        draws.append(Split(X, y, halves[0], halves[0][:0], {"test": halves[1]}, seed))
    rows = []
    for name, rule in _RULES:
        change = {"decision": rule} if rule else {}
        grid = [paper_settings(name, C, _WIDTH) | change for C in study.grid.C]
        random = Method(name, member(name), grid)
        linear = replace(random, grid=[point | _LINEAR for point in grid])
        cells = [f"{_across(study.scores(m, draws, 'test'))[1]:.1f}" for m in (linear, random)]
        rows.append([name, f'`"{rule}"`' if rule else "sign", *cells])
    yield markdown(["", "`decision`", "no hidden layer", "the paper's layer"], rows)


def _few_labels(shape: Shape, seed: int) -> Split:
    X, y = shape(seed)
    labeled = np.concatenate([np.flatnonzero(y == k)[:_LABELS_A_CLASS] for k in (0, 1)])
    unlabeled = np.setdiff1d(np.arange(len(y)), labeled)
    return Split(X, y, labeled, unlabeled, {"unlabeled": unlabeled}, seed)


def _across(scores: np.ndarray) -> tuple[float, float]:
    return best_and_chosen(scores, scores.sum(axis=1, keepdims=True) - scores)
