"""The fit of a CV class: the plain fit's layer, with the best width and penalty of a grid.

`splits` says on which rows and layer each split is scored, `paths` solves for the planes of all
candidates together, and `scoring` turns them into scores.
"""

from __future__ import annotations

import warnings
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import groupby, product
from numbers import Integral
from operator import itemgetter
from typing import Protocol, TypeAlias

import numpy as np
from scipy.stats import rankdata

from .._core.labels import factorize, is_among
from .._core.sample import standing_for
from .._fit.calibration import cross_fitted_margins
from .._fit.choose import choose_layer, for_this_fit
from .._fit.fit import carry_out
from .._fit.model import FitResult, Scorer, plane_scales
from .._fit.plan import PiecewiseQuadratic, Plan, warn_if_short
from .._fit.spec import FitSpec, TrainingSet
from .._fit.surveying import opened, require_room, take_survey
from .._fit.targets import Surveyed, Targets
from .._fit.trials import SEARCHED_RIDGES, inverse_temperature, ridge_unit
from .._layers.hidden import HiddenLayer
from .._passes.runner import usable_memory
from .._solvers import newton
from .._solvers.hidden_rows import HiddenRows
from .._solvers.losses import TwinHinge
from .._solvers.objective import TEST, Monitor, Penalty, Plane
from .._solvers.solve import Problem, Solution
from .._tables.lazy import check_fixed_order
from .._types import Column, Label
from . import scoring
from .folds import Splitter, splitter_roles
from .paths import Candidate, Search, training_part
from .scoring import Scoring
from .splits import Splits, labeled_targets, splits_to_score

# For C3="auto": C3 times the mean eigenvalue of the graph term, over C1.
_GRAPH_STRENGTHS = (30.0, 1.0, 1_000.0, 0.0)

OF_A_SEARCH = ("cv_results_", "best_index_", "best_params_", "best_score_", "n_splits_")

Params: TypeAlias = dict[str, float]


@dataclass(frozen=True)
class SearchSpec:
    """The candidates for each parameter, none for "auto", and how they are compared."""

    n_hidden: list[int]
    C1: Sequence[float]
    C2: list[float]
    cv: int | Splitter
    scoring: Scoring
    decision: str
    max_memory: float | None
    max_iter: int | None
    C3: Sequence[float] = ()
    n_neighbors: Sequence[int] = ()


class GraphTerms(Protocol):
    def term(self, layer: HiddenLayer, n_neighbors: int) -> np.ndarray: ...

    @property
    def recall(self) -> float | None: ...


class Unlabeled(Protocol):
    """The unlabelled rows and their graph, which a semi-supervised estimator hands to a search."""

    def markers(self, labels: Collection[Label]) -> list[Label]: ...

    def marked(self, spec: FitSpec, data: Surveyed) -> Surveyed: ...

    def layer(self, spec: FitSpec, data: Surveyed, targets: Targets) -> HiddenLayer: ...

    def graph(self, data: Surveyed, layer: HiddenLayer) -> GraphTerms: ...

    def attributes(
        self, spec: FitSpec, data: Surveyed, C3: float, recall: float | None
    ) -> dict[str, object]: ...


def fit(
    spec: FitSpec, search: SearchSpec, training_set: TrainingSet, unlabeled: Unlabeled | None = None
) -> FitResult:
    """Score every candidate on every split, and refit the best to all rows."""
    n_folds = int(search.cv) if isinstance(search.cv, Integral) else None
    if n_folds is None:
        if not hasattr(search.cv, "split"):  # It lists positions.
            check_fixed_order(training_set.X, "X")
        training_set = replace(training_set, roles=partial(_roles, search.cv, unlabeled))
    with opened(spec, training_set) as unencoded:
        data = take_survey(spec, *unencoded)
        data = unlabeled.marked(spec, data) if unlabeled else data
        targets = labeled_targets(spec, data)
        with data.progress.phase("choice"):
            layer = (unlabeled.layer if unlabeled else choose_layer)(spec, data, targets)
        require_room(spec, data.rows, 2 * targets.count, layer)
        layer = for_this_fit(spec, data, layer, targets.labeled.n_rows)
        graph = unlabeled.graph(data, layer) if unlabeled else None
        narrowed = _Narrowed(layer, graph, len(search.n_hidden) > 1)
        grid = list(_grid(spec, search, data, narrowed))

        by_split = []
        for splits in splits_to_score(spec, n_folds, unencoded, data, targets, layer):
            own = narrowed if splits.layer is layer else replace(narrowed, widest=splits.layer)
            scores, planes = _scored(spec, search, splits, own, grid)
            by_split.append(scores)
        best, results = _results(grid, np.vstack(by_split).T)

        problem = narrowed.problem(grid[best], targets)
        method = PiecewiseQuadratic(problem.loss, spec.method.tol, search.max_iter)
        # The splits' planes are a good start if they are in this same layer.
        start = planes[best] if own is narrowed else None
        plan = Plan(problem.layer, problem.penalty, method, spec.may_widen, start)
        if unlabeled and graph:
            recall = graph.recall if search.C3 != [0] else None
            results |= unlabeled.attributes(spec, data, plan.penalty.C3, recall)
        return replace(carry_out(plan, data, targets), more=results)


def _roles(
    cv: Splitter, unlabeled: Unlabeled | None, y: Column, groups: Column | None
) -> np.ndarray:
    """Each row's role in each split of a splitter, which needs the labels in memory."""
    y, groups = np.asarray(y), None if groups is None else np.asarray(groups)
    markers: list[Label] = [None]
    if unlabeled:
        with warnings.catch_warnings():
            # The survey warns of ambiguous labels, and once is enough.
            warnings.simplefilter("ignore")
            markers = unlabeled.markers(factorize(y)[0])
    return splitter_roles(cv, y, groups, ~is_among(y, markers))


@dataclass
class _Narrowed:
    """The candidates' layers, which are the first units of the `widest`, and their graph terms."""

    widest: HiddenLayer
    graph: GraphTerms | None
    narrows: bool

    def __post_init__(self) -> None:
        self.layer = cache(self.widest.narrowed if self.narrows else lambda _: self.widest)
        self.term = cache(self._term)

    def _term(self, n_hidden: float, n_neighbors: float) -> np.ndarray:
        assert self.graph is not None
        return self.graph.term(self.layer(n_hidden), int(n_neighbors))

    def problem(self, params: Params, targets: Targets) -> Problem:
        n_hidden, C3 = params["n_hidden"], params.get("C3", 0.0)
        M = self.term(n_hidden, params["n_neighbors"]) if C3 else None
        penalty, loss = Penalty(params["C1"], C3, M), TwinHinge(params["C2"])
        return Problem(targets.labeled, self.layer(n_hidden), penalty, loss)


def _grid(spec: FitSpec, search: SearchSpec, data: Surveyed, layers: _Narrowed) -> Iterator[Params]:
    for n_hidden in _widths(spec, search, layers.widest):
        ridges = search.C1 or _automatic_ridges(data, layers.layer(n_hidden))
        penalties: list[Params] = [] if layers.graph else [{"C1": C1} for C1 in ridges]
        for k, C1 in product(search.n_neighbors, ridges):
            weights = search.C3 or _automatic_weights(layers.term(n_hidden, k), C1)
            penalties += [{"n_neighbors": k, "C1": C1, "C3": C3} for C3 in weights]
        for penalty, C2 in product(penalties, search.C2):
            yield {"n_hidden": n_hidden, **penalty, "C2": C2}


def _widths(spec: FitSpec, search: SearchSpec, widest: HiddenLayer) -> list[int]:
    """The widths that the layer has. Only a kind that the user named must have them all."""
    if len(search.n_hidden) == 1:
        return search.n_hidden
    widths = list(dict.fromkeys(min(width, widest.n_hidden) for width in search.n_hidden))
    if widest.narrowed(1) is widest:
        raise ValueError(f"A {widest.kind} layer has a width of its own. Give one n_hidden.")
    if len(widths) < len(search.n_hidden) and spec.hidden != "auto":
        raise ValueError(
            f"The layer has only {widest.n_hidden} units, so several candidates of n_hidden "
            "would be the same model. List smaller widths."
        )
    return widths


def _automatic_weights(M: np.ndarray, C1: float) -> list[float]:
    unit = np.trace(M) / len(M) or 1.0
    return [float(f"{strength * C1 / unit:.3g}") for strength in _GRAPH_STRENGTHS]


def _automatic_ridges(data: Surveyed, layer: HiddenLayer) -> list[float]:
    rows = data.label_free_sample().take(slice(500))
    unit = ridge_unit(replace(layer, dtype="float64").matrix(rows.X), rows)
    return [float(f"{ridge * unit:.3g}") for ridge in SEARCHED_RIDGES]


def _scored(
    spec: FitSpec, search: SearchSpec, splits: Splits, layers: _Narrowed, grid: list[Params]
) -> tuple[np.ndarray, list[np.ndarray]]:
    """The scores by split and candidate, and each candidate's mean planes."""
    scores, planes = [], []
    for _, of_a_width in groupby(grid, itemgetter("n_hidden")):
        problems = [layers.problem(params, splits.targets) for params in of_a_width]
        found, coef = _cross_validate(spec, search, splits, problems)
        scores.append(found)
        planes += list(coef.mean(axis=0))
    return np.hstack(scores), planes


def _cross_validate(
    spec: FitSpec, search: SearchSpec, splits: Splits, problems: list[Problem]
) -> tuple[np.ndarray, np.ndarray]:
    """Scores and planes, by fold and candidate, of problems that share a layer."""
    data, folds, layer = splits.data, splits.numbers, problems[0].layer
    labeled, classes = splits.targets.labeled, splits.targets.classes
    assert classes is not None
    # Scores count the rows' own weights, without those of the classes.
    totals = np.array([data.survey.labels[label][1] for label in classes.tolist()])
    by_confusion = scoring.needs_labels_only(search.scoring)
    coef = np.zeros((len(folds), len(problems), len(classes), layer.n_hidden))
    scaled, scores = np.zeros_like(coef), np.zeros(coef.shape[:2])
    sample, finished = standing_for(labeled.sample, totals), []

    def solver(hidden: HiddenRows, planes: Sequence[Plane]) -> None:
        monitor = Monitor(spec.method.tol, search.max_iter or newton.MAX_ITER, data.progress)
        newton.newton(hidden, planes, monitor)
        finished.append(monitor)

    def report(candidate: Candidate, fold: int, solution: Solution) -> None:
        at = folds.index(fold), candidate.index
        coef[at], scales = solution.coef, plane_scales(solution.coef, search.decision)
        scaled[at] = scales[:, None] * coef[at]
        if not by_confusion:
            test = sample.take(sample.folds[:, fold] == TEST)
            calibrate = partial(
                _fold_calibration, problems[candidate.index], fold, solution, scales
            )
            scorer = Scorer(solution.layer, scaled[at]).scores
            scores[at] = scoring.score_sample(search.scoring, test, classes, scorer, calibrate)

    budget = search.max_memory or min(0.3 * usable_memory(), data.rows.runner.memory_per_thread())
    paths = Search(problems[0], folds, solver, report, budget, spec.may_widen)
    paths.run([Candidate(i, p.penalty, p.loss.C2) for i, p in enumerate(problems)])
    warn_if_short(max(finished, key=lambda monitor: monitor.history[-1]["gap"]))
    if by_confusion:
        hidden = HiddenRows.of(labeled.rows, layer, labeled.sample)
        found = hidden.reduce("score", scoring.confusions, folds, scaled)
        found *= (totals / np.where(labeled.class_totals > 0, labeled.class_totals, 1))[:, None]
        for at in np.ndindex(scores.shape):
            scores[at] = scoring.score_confusion(search.scoring, found[at], classes)
    return scores, coef


def _fold_calibration(problem: Problem, fold: int, solution: Solution, scales: np.ndarray) -> float:
    """Calibrate a fold's planes on its own training rows."""
    problem = replace(problem, data=training_part(problem.data, fold), layer=solution.layer)
    rows, margins = cross_fitted_margins(problem, solution)
    return inverse_temperature(margins * scales, rows)[0]


def _results(params: list[Params], scores: np.ndarray) -> tuple[int, dict[str, object]]:
    """The best candidate's position, and the attributes of scikit-learn's `GridSearchCV`."""
    mean = scores.mean(axis=1).round(12)
    if np.isnan(mean).all():
        raise ValueError("scoring gave NaN for every candidate. Does a fold lack a class?")
    ranks = rankdata(-np.nan_to_num(mean, nan=-np.inf), method="min").astype(np.int32)
    best = int(ranks.argmin())
    results = {
        "params": params,
        **{f"param_{name}": np.array([p[name] for p in params]) for name in params[0]},
        **{f"split{fold}_test_score": split for fold, split in enumerate(scores.T)},
        "mean_test_score": mean,
        "std_test_score": scores.std(axis=1),
        "rank_test_score": ranks,
    }
    values = results, best, params[best], float(mean[best]), scores.shape[1]
    return best, dict(zip(OF_A_SEARCH, values, strict=True))
