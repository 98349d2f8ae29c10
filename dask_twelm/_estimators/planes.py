"""The fit that all classifiers with a squared hinge share."""

from __future__ import annotations

import warnings
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

import numpy as np
from scipy.special import softmax
from sklearn.exceptions import ConvergenceWarning

from .._layers.hidden import HiddenLayer
from .._losses.single_hinge import SingleHinge
from .._losses.twin_hinge import TwinHinge
from .._memory import require_room_for_state
from .._solvers import fixed_point, newton
from .._solvers.monitor import Monitor
from .._solvers.objective import Penalty
from .._solvers.solve import Labeled, Problem, Solution, Solver, Start, solve, start_from_sample
from .._tuning.calibration import cross_fitted_margins, sharpness
from .classifier import HiddenLayerClassifier, Scorer, class_scores, plane_scales
from .training_set import TrainingSet


class PlaneClassifier(HiddenLayerClassifier):
    """Fits twin planes, or single ones, and calibrates their scores."""

    _twin: ClassVar[bool] = True

    C2: float
    solver: str
    accelerate: bool
    tol: float
    max_iter: int | None

    def predict_proba(self, X: Any) -> Any:
        """Calibrated probabilities of shape (n_rows, n_classes), largest for the predicted class.

        Lazy X gives a lazy Dask array. Rows left out by `missing="skip"` get NaN.
        """
        table = self._table(X)
        factor = self.calibration_[getattr(self, "decision", "raw")]
        probabilities = partial(_probabilities, self._scorer(), factor)
        return self._map("probability", table, probabilities, float, len(self.classes_))

    def _fit_planes(
        self,
        data: TrainingSet,
        classes: np.ndarray,
        labeled: Labeled,
        layer: HiddenLayer,
        penalty: Penalty,
    ) -> None:
        """Solve, calibrate, and set the fitted attributes."""
        problem = Problem(
            labeled, layer, penalty, (TwinHinge if self._twin else SingleHinge)(self.C2)
        )
        solution, monitor = self._solve(data, problem, self._last_planes(classes, problem))
        self._keep_solution(data, classes, problem, solution, monitor)

    def _solver(self) -> tuple[Solver, int]:
        """The solver, and the number of iterations that suits it."""
        if self.solver == "fixed-point":
            solver = partial(fixed_point.fixed_point, accelerate=self.accelerate)
            return solver, fixed_point.MAX_ITER
        if not self.accelerate:
            if self.solver == "newton":
                raise ValueError('accelerate=False needs solver="fixed-point".')
            return partial(fixed_point.fixed_point, accelerate=False), fixed_point.MAX_ITER
        return newton.newton, newton.MAX_ITER

    def _solve(
        self, data: TrainingSet, problem: Problem, coef: np.ndarray | None
    ) -> tuple[Solution, Monitor]:
        solver, max_iter = self._solver()
        if solver is not newton.newton:
            state = problem.data.n_rows * len(problem.labels) * fixed_point.STATE_BYTES
            require_room_for_state(data.rows, state, 'set solver="newton"')
        checkpoint, progress = data.checkpoint, data.rows.runner.progress
        monitor = Monitor(self.tol, self.max_iter or max_iter, progress, checkpoint.save_planes)
        start = Start(coef)
        if coef is None and solver is newton.newton and not checkpoint.has("planes"):
            start = start_from_sample(problem)
        widen, resume = self.dtype == "auto", checkpoint.restore_planes
        return solve(problem, solver, monitor, start=start, may_widen=widen, resume=resume), monitor

    def _last_planes(self, classes: np.ndarray, problem: Problem) -> np.ndarray | None:
        """For a warm start, each class's last plane; a new class starts from zero."""
        if not self._is_warm:
            return None
        last = dict(zip(self.classes_[-len(self.coef_) :].tolist(), self.coef_, strict=True))
        zero = np.zeros(self.coef_.shape[1])
        return np.array([last.get(classes.tolist()[k], zero) for k in problem.labels])

    def _keep_solution(
        self,
        data: TrainingSet,
        classes: np.ndarray,
        problem: Problem,
        solution: Solution,
        monitor: Monitor,
    ) -> None:
        warn_if_short(monitor)
        self.classes_, self.coef_, self.C1_ = classes, solution.coef, problem.penalty.C1
        self.history_, self.n_iter_ = monitor.history, len(monitor.history)
        with data.rows.runner.progress.phase("calibration"):
            rows, margins = cross_fitted_margins(replace(problem, layer=solution.layer), solution)
            self.calibration_ = {
                rule: sharpness(class_scores(margins * plane_scales(self.coef_, rule)), rows)[0]
                for rule in ("raw", "normalized")
            }
        self._keep_layer(solution.layer, data)


def warn_if_short(monitor: Monitor) -> None:
    if (gap := monitor.history[-1]["gap"]) > monitor.tol:
        remedy = (
            "Raise max_iter or C1" if monitor.exhausted else "Rounding stops it: raise tol or C1"
        )
        warnings.warn(
            f"The solver stopped after {len(monitor.history)} iterations with a relative gap of at "
            f"most {gap:.1e}, above tol={monitor.tol:g}. {remedy}.",
            ConvergenceWarning,
            stacklevel=2,
        )


def _probabilities(scorer: Scorer, factor: float, X: Any) -> np.ndarray:
    scores = scorer.scores(X)
    return softmax(factor * scores, axis=1) if len(scores) else scores
