"""What the cross-validated estimators share: folds, a grid, its scores, and the refit."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from numbers import Integral
from typing import Any, ClassVar

import numpy as np
from distributed.system import MEMORY_LIMIT
from scipy.stats import rankdata
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import get_scorer_names
from sklearn.utils.validation import check_is_fitted

from .._data.labels import encode, factorize
from .._data.sample import standing_for
from .._layers.hidden import HiddenLayer
from .._losses.twin_hinge import TwinHinge
from .._memory import require_memory
from .._passes.runner import Runner
from .._solvers import newton
from .._solvers.hidden_rows import HiddenRows
from .._solvers.monitor import Monitor
from .._solvers.objective import TEST, TRAIN, Penalty, Plane
from .._solvers.solve import Labeled, Problem, Solution
from .._tuning import choice, scoring
from .._tuning.calibration import cross_fitted_margins, sharpness
from .._tuning.folds import StratifiedFolds, splitter_roles
from .._tuning.paths import Candidate, Search, training_part
from .classifier import Scorer, plane_scales
from .planes import PlaneClassifier, warn_if_short
from .settings import AUTO, COUNT, NONE, POSITIVE, RULES, Rule, either, several
from .training_set import TrainingSet

SEARCH_RULES: dict[str, Rule] = {
    "n_hidden": several(COUNT),
    "C1": either(AUTO, several(POSITIVE)),
    "C2": several(POSITIVE),
    "cv": (
        "a number of folds above 1, a splitter, or a list of (train, test) indices",
        lambda v: (
            int(v) > 1
            if isinstance(v, Integral)
            else hasattr(v, "get_n_splits") or (np.iterable(v) and not isinstance(v, str))
        ),
    ),
    "scoring": (
        "None, the name of a scikit-learn scorer, or a callable",
        lambda v: v is None or callable(v) or (isinstance(v, str) and v in get_scorer_names()),
    ),
    "max_memory": either(POSITIVE, NONE),
}

Setting = tuple[dict[str, Any], Penalty]
"""Some parameters by name, and the penalty that they make."""


def values(setting: Any) -> list[Any]:
    """The distinct candidates that a parameter lists."""
    return list(dict.fromkeys(np.atleast_1d(setting).tolist()))


class PlaneSearch(PlaneClassifier):
    """Scores a grid of twin machines by cross-validation, and becomes the best one."""

    _rules: ClassVar[dict[str, Rule]] = RULES | SEARCH_RULES
    _plain: ClassVar[type]

    solver, accelerate = "newton", True
    cv: Any
    scoring: Any
    decision: str
    max_memory: float | None

    @property
    def best_estimator_(self) -> Any:
        """The refitted model as a plain estimator, which can be saved whatever `cv` is."""
        check_is_fitted(self)
        own = self.get_params(deep=False) | self.best_params_
        own |= {"hidden": FrozenEstimator(self.hidden_layer_), "activation": "sigmoid"}
        model = self._plain(**{k: own[k] for k in self._plain().get_params() if k in own})
        of_search = ("cv_results_", "best_", "n_splits_")
        fitted = {k: v for k, v in vars(self).items() if k.endswith("_")}
        vars(model).update({k: v for k, v in fitted.items() if not k.startswith(of_search)})
        return model

    @property
    def _widest(self) -> int:
        return max(values(self.n_hidden))

    def _folds(self, y: Any, groups: Any) -> np.ndarray | None:
        """A splitter needs the labels in memory; a number of folds does not."""
        if isinstance(self.cv, Integral):
            return None
        y, groups = np.asarray(y), None if groups is None else np.asarray(groups)
        labeled = encode(y, dict.fromkeys(self._markers_among(factorize(y)[0]), 1), 0) == 0
        return splitter_roles(self.cv, y, groups, labeled)

    def _markers_among(self, labels: Collection[Any]) -> Collection[Any]:
        return [None]

    def _labeled(self, data: TrainingSet, markers: Collection[Any] = ()) -> tuple[Any, Labeled]:
        classes, labeled = super()._labeled(data, markers)
        if isinstance(self.cv, Integral):
            deal = StratifiedFolds.deal(labeled.sample, int(self.cv), data.seed)
            # Dealt before copies are merged, as those of a recurring row go to several folds.
            dealt = replace(data, survey=replace(data.survey, sample=deal(data.survey.sample)))
            sample = super()._labeled(dealt, markers)[1].sample
            labeled = replace(labeled, rows=labeled.rows.map(deal), sample=sample)
        roles = labeled.sample.folds
        if not ((roles == TEST).any(axis=0) & (roles == TRAIN).any(axis=0)).all():
            raise ValueError("A split of cv has no training row or no test row. Use fewer folds.")
        return classes, labeled

    def _label_free_layer(self, data: TrainingSet, labeled: Labeled) -> HiddenLayer:
        """The widest layer. Held-out labels must not shape it, so "auto" goes by X alone."""
        if (layer := self._given_layer()) is None:
            kinds, scalings = self._candidates()
            alike = choice.columns_are_alike(data.survey.moments)
            kind, scaling = (kinds[-1], scalings[-1]) if alike else (kinds[0], scalings[0])
            layer = self._layer_maker(data)(self._preferred_kind(kind), scaling, self._widest)
        require_memory(data.rows, n_hidden=layer.n_hidden, n_planes=2 * len(labeled.class_totals))
        return self._ready(layer, data, labeled.n_rows)

    def _preferred_kind(self, kind: Any) -> Any:
        return kind

    def _layers(self, widest: HiddenLayer) -> Iterator[tuple[dict[str, Any], HiddenLayer]]:
        """A narrower layer is the start of the widest. A single `n_hidden` does not narrow it."""
        widths = values(self.n_hidden)
        if len(widths) > 1 and widest.weights is None:
            raise ValueError(f"A {widest.kind} layer has a width of its own. Give one n_hidden.")
        if len(widths) > 1 and (too_wide := sorted(widths)[-2]) >= widest.n_hidden:
            raise ValueError(
                f"The layer has only {widest.n_hidden} units, so n_hidden={too_wide} and wider "
                "candidates would be the same model. List smaller widths."
            )
        for width in widths:
            layer = widest.narrowed(width) if len(widths) > 1 else widest
            yield {"n_hidden": layer.n_hidden if len(widths) > 1 else width}, layer

    def _ridges(self, data: TrainingSet, layer: HiddenLayer) -> list[float]:
        if not isinstance(self.C1, str):
            return values(self.C1)
        rows = data.label_free_sample().take(slice(500))
        unit = choice.ridge_unit(replace(layer, dtype="float64").matrix(rows.X), rows)
        return [float(f"{ridge * unit:.3g}") for ridge in choice.SEARCHED_RIDGES]

    def _search_and_refit(
        self,
        data: TrainingSet,
        classes: np.ndarray,
        labeled: Labeled,
        grid: Sequence[tuple[HiddenLayer, Sequence[Setting]]],
    ) -> None:
        totals = np.array([data.survey.labels[label][1] for label in classes.tolist()])
        params, problems, scores, planes = [], [], [], []
        for layer, settings in grid:
            pairs = list(product(settings, values(self.C2)))
            params += [named | {"C2": C2} for (named, _), C2 in pairs]
            of_layer = [
                Problem(labeled, layer, penalty, TwinHinge(C2)) for (_, penalty), C2 in pairs
            ]
            found, coef = self._cross_validate(data.rows.runner, of_layer, classes, totals)
            problems += of_layer
            scores += list(found.T)
            planes += list(coef.mean(axis=0))
        self._keep_results(params, np.array(scores))
        best = problems[self.best_index_]
        solution, monitor = self._solve(data, best, planes[self.best_index_])
        self._keep_solution(data, classes, best, solution, monitor)

    def _cross_validate(
        self, runner: Runner, problems: Sequence[Problem], classes: np.ndarray, totals: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Scores and planes by fold and candidate. `totals` are without the class weights."""
        labeled, layer = problems[0].data, problems[0].layer
        n_folds = labeled.sample.folds.shape[1]
        coef = np.zeros((n_folds, len(problems), len(classes), layer.n_hidden))
        scaled, scores = np.zeros_like(coef), np.zeros(coef.shape[:2])
        sample, finished = standing_for(labeled.sample, totals), []

        def solver(hidden: HiddenRows, planes: Sequence[Plane]) -> None:
            monitor = Monitor(self.tol, self.max_iter or newton.MAX_ITER, runner.progress)
            newton.newton(hidden, planes, monitor)
            finished.append(monitor)

        def report(candidate: Candidate, fold: int, solution: Solution) -> None:
            at = fold, candidate.index
            coef[at], scales = solution.coef, plane_scales(solution.coef, self.decision)
            scaled[at] = scales[:, None] * coef[at]
            if not scoring.needs_labels_only(self.scoring):
                test = sample.take(sample.folds[:, fold] == TEST)
                calibrate = partial(_sharpness, problems[candidate.index], fold, solution, scales)
                scorer = Scorer(solution.layer, scaled[at]).scores
                scores[at] = scoring.score_sample(self.scoring, test, classes, scorer, calibrate)

        budget = self.max_memory or min(0.3 * MEMORY_LIMIT, runner.memory_per_thread())
        search = Search(problems[0], n_folds, solver, report, budget, self.dtype == "auto")
        search.run([Candidate(i, p.penalty, p.loss.C2) for i, p in enumerate(problems)])
        warn_if_short(max(finished, key=lambda monitor: monitor.history[-1]["gap"]))
        if scoring.needs_labels_only(self.scoring):
            hidden = HiddenRows.of(labeled.rows, layer, labeled.sample)
            found = hidden.reduce("score", scoring.confusions, scaled)
            found *= (totals / np.where(labeled.class_totals > 0, labeled.class_totals, 1))[:, None]
            for at in np.ndindex(scores.shape):
                scores[at] = scoring.score_confusion(self.scoring, found[at], classes)
        return scores, coef

    def _keep_results(self, params: list[dict[str, Any]], scores: np.ndarray) -> None:
        mean = scores.mean(axis=1)
        if np.isnan(mean).all():
            raise ValueError("scoring gave NaN for every candidate. Does a fold lack a class?")
        rank = rankdata(-np.nan_to_num(mean, nan=-np.inf).round(12), method="min").astype(np.int32)
        self.cv_results_ = {
            "params": params,
            **{f"param_{name}": np.array([p[name] for p in params]) for name in params[0]},
            **{f"split{fold}_test_score": split for fold, split in enumerate(scores.T)},
            "mean_test_score": mean,
            "std_test_score": scores.std(axis=1),
            "rank_test_score": rank,
        }
        self.best_index_, self.n_splits_ = int(rank.argmin()), scores.shape[1]
        self.best_params_, self.best_score_ = (
            params[self.best_index_],
            float(mean[self.best_index_]),
        )


def _sharpness(problem: Problem, fold: int, solution: Solution, scales: np.ndarray) -> float:
    """Calibrate a fold's planes on its own training rows."""
    problem = replace(problem, data=training_part(problem.data, fold), layer=solution.layer)
    rows, margins = cross_fitted_margins(problem, solution)
    return sharpness(margins * scales, rows)[0]
