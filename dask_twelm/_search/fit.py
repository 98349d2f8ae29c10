"""Choose the width and the penalty by cross-validation, for the CV classes."""

from __future__ import annotations

import warnings
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from numbers import Integral
from typing import Protocol, TypeAlias

import numpy as np
from scipy.stats import rankdata

from .._core.labels import encode, factorize
from .._core.sample import standing_for
from .._fit.calibration import cross_fitted_margins
from .._fit.choose import for_this_fit, learning_set, likeliest_scaling
from .._fit.fit import carry_out
from .._fit.model import FitResult, Scorer, plane_scales
from .._fit.plan import PiecewiseQuadratic, Plan, warn_if_short
from .._fit.spec import FitSpec, TrainingSet
from .._fit.surveying import require_room, surveyed
from .._fit.targets import Surveyed, Targets, set_apart
from .._fit.trials import SEARCHED_RIDGES, inverse_temperature, ridge_unit
from .._layers.hidden import HiddenLayer
from .._layers.registry import make_layer
from .._passes.cluster import usable_memory
from .._solvers import newton
from .._solvers.hidden_rows import HiddenRows
from .._solvers.losses import TwinHinge
from .._solvers.monitor import Monitor
from .._solvers.objective import TEST, TRAIN, Penalty, Plane
from .._solvers.solve import Problem, Solution
from .._types import Column, Label
from . import scoring
from .folds import Splitter, StratifiedFolds, splitter_roles
from .paths import Candidate, Search, training_part
from .scoring import Scoring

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

    def graph(self, data: Surveyed, layer: HiddenLayer) -> GraphTerms: ...

    def attributes(
        self, spec: FitSpec, data: Surveyed, C3: float, recall: float | None
    ) -> dict[str, object]: ...


def fit(
    spec: FitSpec, search: SearchSpec, training_set: TrainingSet, unlabeled: Unlabeled | None = None
) -> FitResult:
    roles = partial(splitter_folds, search, unlabeled)
    with surveyed(spec, replace(training_set, roles=roles)) as data:
        data = unlabeled.marked(spec, data) if unlabeled else data
        targets = with_folds(spec, search, data, spec.task.targets(data))
        targets = replace(targets, labeled=set_apart(targets.labeled, data.survey.n_rows))
        layer = spec.given_layer or _without_labels(spec, data, unlabeled is not None)
        require_room(spec, data.rows, 2 * targets.count, layer)
        layer = for_this_fit(spec, data, layer, targets.labeled.n_rows)
        graph = unlabeled.graph(data, layer) if unlabeled else None
        plan, more = best_plan(spec, search, data, targets, layer, graph)
        if unlabeled and graph:
            recall = graph.recall if search.C3 != [0] else None
            more |= unlabeled.attributes(spec, data, plan.penalty.C3, recall)
        return replace(carry_out(plan, data, targets), more=more)


def _without_labels(spec: FitSpec, data: Surveyed, has_graph: bool) -> HiddenLayer:
    """The widest layer of a search. Held-out labels must not shape it, so "auto" goes by X."""
    source, kind = learning_set(spec, data), spec.hidden
    scaling = likeliest_scaling(spec, source)
    if kind == "auto":
        kind = "anchor" if has_graph else "rbf" if scaling == "minmax" else "gaussian"
        kind = kind if spec.activation == "sigmoid" else "gaussian"
    return make_layer(source, kind, scaling, spec.n_hidden)


def splitter_folds(
    search: SearchSpec, unlabeled: Unlabeled | None, y: Column, groups: Column | None
) -> np.ndarray | None:
    """Each row's role in each split of a splitter, which needs the labels in memory."""
    if isinstance(search.cv, Integral):
        return None
    y, groups = np.asarray(y), None if groups is None else np.asarray(groups)
    markers: list[Label] = [None]
    if unlabeled:
        with warnings.catch_warnings():
            # The survey warns of ambiguous labels, and once is enough.
            warnings.simplefilter("ignore")
            markers = unlabeled.markers(factorize(y)[0])
    return splitter_roles(search.cv, y, groups, encode(y, dict.fromkeys(markers, 1), 0) == 0)


def with_folds(spec: FitSpec, search: SearchSpec, data: Surveyed, targets: Targets) -> Targets:
    """The targets, with a role for each row in each split."""
    labeled = targets.labeled
    if isinstance(search.cv, Integral):
        deal = StratifiedFolds.deal(labeled.sample, int(search.cv), data.seed)
        # Dealt before copies are merged, as those of a recurring row go to several folds.
        dealt = replace(data, survey=replace(data.survey, sample=deal(data.survey.sample)))
        sample = spec.task.targets(dealt).labeled.sample
        labeled = replace(labeled, rows=labeled.rows.map(deal), sample=sample)
    roles = labeled.sample.folds
    if not ((roles == TEST).any(axis=0) & (roles == TRAIN).any(axis=0)).all():
        raise ValueError("A split of cv has no training row or no test row. Use fewer folds.")
    return replace(targets, labeled=labeled)


def best_plan(
    spec: FitSpec,
    search: SearchSpec,
    data: Surveyed,
    targets: Targets,
    widest: HiddenLayer,
    graph: GraphTerms | None,
) -> tuple[Plan, dict[str, object]]:
    """The best candidate, to be refitted from the mean of its folds' planes."""
    params, problems, scores, planes = [], [], [], []
    for n_hidden, layer in _layers(search, widest):
        grid = list(product(_penalties(search, data, layer, graph), search.C2))
        params += [{"n_hidden": n_hidden, **named, "C2": C2} for (named, _), C2 in grid]
        of_layer = [Problem(targets.labeled, layer, p, TwinHinge(C2)) for (_, p), C2 in grid]
        found, coef = _cross_validate(spec, search, data, targets, of_layer)
        problems += of_layer
        scores += list(found.T)
        planes += list(coef.mean(axis=0))
    mean = np.mean(scores, axis=1)
    if np.isnan(mean).all():
        raise ValueError("scoring gave NaN for every candidate. Does a fold lack a class?")
    ranks = rankdata(-np.nan_to_num(mean, nan=-np.inf).round(12), method="min").astype(np.int32)
    best = problems[at := int(ranks.argmin())]
    method = PiecewiseQuadratic(best.loss, spec.method.tol, search.max_iter)
    plan = Plan(best.layer, best.penalty, method, spec.may_widen, planes[at])
    return plan, _attributes(params, np.array(scores), ranks)


def _layers(search: SearchSpec, widest: HiddenLayer) -> Iterator[tuple[int, HiddenLayer]]:
    """A narrower layer is the start of the widest. A single `n_hidden` does not narrow it."""
    widths = search.n_hidden
    if len(widths) == 1:
        yield widths[0], widest
        return
    if widest.narrowed(1) is widest:
        raise ValueError(f"A {widest.kind} layer has a width of its own. Give one n_hidden.")
    if (too_wide := sorted(widths)[-2]) >= widest.n_hidden:
        raise ValueError(
            f"The layer has only {widest.n_hidden} units, so n_hidden={too_wide} and wider "
            "candidates would be the same model. List smaller widths."
        )
    for layer in map(widest.narrowed, widths):
        yield layer.n_hidden, layer


def _penalties(
    search: SearchSpec, data: Surveyed, layer: HiddenLayer, graph: GraphTerms | None
) -> Iterator[tuple[Params, Penalty]]:
    ridges = search.C1 or _automatic_ridges(data, layer)
    if graph is None:
        yield from (({"C1": C1}, Penalty(C1)) for C1 in ridges)
        return
    for n_neighbors in search.n_neighbors:
        M = None if search.C3 == [0] else graph.term(layer, n_neighbors)
        unit = 1.0 if M is None else np.trace(M) / len(M) or 1.0
        for C1 in ridges:
            for C3 in search.C3 or [float(f"{s * C1 / unit:.3g}") for s in _GRAPH_STRENGTHS]:
                yield {"n_neighbors": n_neighbors, "C1": C1, "C3": C3}, Penalty(C1, C3, M)


def _automatic_ridges(data: Surveyed, layer: HiddenLayer) -> list[float]:
    rows = data.label_free_sample().take(slice(500))
    unit = ridge_unit(replace(layer, dtype="float64").matrix(rows.X), rows)
    return [float(f"{ridge * unit:.3g}") for ridge in SEARCHED_RIDGES]


def _cross_validate(
    spec: FitSpec, search: SearchSpec, data: Surveyed, targets: Targets, problems: list[Problem]
) -> tuple[np.ndarray, np.ndarray]:
    """Scores and planes, by fold and candidate, of problems that share a layer."""
    labeled, classes, layer = targets.labeled, targets.classes, problems[0].layer
    assert classes is not None
    # Scores count the rows' own weights, without those of the classes.
    totals = np.array([data.survey.labels[label][1] for label in classes.tolist()])
    n_folds, by_confusion = labeled.sample.folds.shape[1], scoring.needs_labels_only(search.scoring)
    coef = np.zeros((n_folds, len(problems), len(classes), layer.n_hidden))
    scaled, scores = np.zeros_like(coef), np.zeros(coef.shape[:2])
    sample, finished = standing_for(labeled.sample, totals), []

    def solver(hidden: HiddenRows, planes: Sequence[Plane]) -> None:
        monitor = Monitor(spec.method.tol, search.max_iter or newton.MAX_ITER, data.progress)
        newton.newton(hidden, planes, monitor)
        finished.append(monitor)

    def report(candidate: Candidate, fold: int, solution: Solution) -> None:
        at = fold, candidate.index
        coef[at], scales = solution.coef, plane_scales(solution.coef, search.decision)
        scaled[at] = scales[:, None] * coef[at]
        if not by_confusion:
            test = sample.take(sample.folds[:, fold] == TEST)
            calibrate = partial(_sharpness, problems[candidate.index], fold, solution, scales)
            scorer = Scorer(solution.layer, scaled[at]).scores
            scores[at] = scoring.score_sample(search.scoring, test, classes, scorer, calibrate)

    budget = search.max_memory or min(0.3 * usable_memory(), data.rows.runner.memory_per_thread())
    paths = Search(problems[0], n_folds, solver, report, budget, spec.may_widen)
    paths.run([Candidate(i, p.penalty, p.loss.C2) for i, p in enumerate(problems)])
    warn_if_short(max(finished, key=lambda monitor: monitor.history[-1]["gap"]))
    if by_confusion:
        hidden = HiddenRows.of(labeled.rows, layer, labeled.sample)
        found = hidden.reduce("score", scoring.confusions, scaled)
        found *= (totals / np.where(labeled.class_totals > 0, labeled.class_totals, 1))[:, None]
        for at in np.ndindex(scores.shape):
            scores[at] = scoring.score_confusion(search.scoring, found[at], classes)
    return scores, coef


def _sharpness(problem: Problem, fold: int, solution: Solution, scales: np.ndarray) -> float:
    """Calibrate a fold's planes on its own training rows."""
    problem = replace(problem, data=training_part(problem.data, fold), layer=solution.layer)
    rows, margins = cross_fitted_margins(problem, solution)
    return inverse_temperature(margins * scales, rows)[0]


def _attributes(params: list[Params], scores: np.ndarray, ranks: np.ndarray) -> dict[str, object]:
    """As in scikit-learn's `GridSearchCV`."""
    best = int(ranks.argmin())
    results = {
        "params": params,
        **{f"param_{name}": np.array([p[name] for p in params]) for name in params[0]},
        **{f"split{fold}_test_score": split for fold, split in enumerate(scores.T)},
        "mean_test_score": scores.mean(axis=1).round(12),
        "std_test_score": scores.std(axis=1),
        "rank_test_score": ranks,
    }
    values = results, best, params[best], float(scores[best].mean().round(12)), scores.shape[1]
    return dict(zip(OF_A_SEARCH, values, strict=True))
