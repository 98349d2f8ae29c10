"""A `Plan` is a model with nothing left to choose, and its `Method` solves for the planes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal, Protocol

import dask.array as da
import numpy as np
from sklearn.exceptions import ConvergenceWarning

from .._layers.hidden import HiddenLayer
from .._passes.memory import require_room_for_state
from .._progress import warn
from .._solvers import fixed_point, hinge, newton
from .._solvers.hidden_rows import HiddenRows
from .._solvers.losses import EpsilonTwin, HuberEpsilonTwin, HuberTwinHinge, Loss, TwinHinge
from .._solvers.objective import Monitor, Penalty, Plane
from .._solvers.solve import (
    NormalEquations,
    Problem,
    Solution,
    Solver,
    Start,
    planes_at_once,
    solve,
    solve_classes,
    start_from_sample,
)
from .._types import Matrix
from .targets import NumberTargets, Surveyed, Targets

# SOR holds H, and a whitened copy of most of it for each plane.
_MOST_SOR_BYTES = 2**29
# About as much work as the interior-point method needs in all.
_SOR_TRIAL = 100
# In standard deviations of the noise. It costs 5% of efficiency if that is normal.
_HUBER_THRESHOLD = 1.345


@dataclass(frozen=True)
class Plan:
    """Every choice, resolved: carried out on the same rows, a plan gives the same model.

    With `may_widen`, H goes from float32 to float64 if rounding stops the solver. The solver
    begins at the planes `start`, if there are any.
    """

    layer: HiddenLayer
    penalty: Penalty
    method: Method
    may_widen: bool
    start: np.ndarray | None = None


@dataclass(frozen=True)
class Solved:
    """The planes, and the layer in the precision that they needed.

    `equations` are there if more rows can join later, and `to_calibrate` if the planes' scores can
    be turned into probabilities.
    """

    layer: HiddenLayer
    coef: np.ndarray
    history: list[dict[str, float]] | None = None
    equations: NormalEquations | None = None
    to_calibrate: tuple[Problem, Solution] | None = None

    def margins(self, X: Matrix) -> np.ndarray:
        """Each plane's h·β for some rows, with its intercept if it has one."""
        planes, intercepts = np.hsplit(self.coef, [self.layer.n_hidden])
        return self.layer.product(X, planes) + intercepts.sum(axis=1)


class Method(Protocol):
    """What is minimised, and by which solver."""

    @property
    def tol(self) -> float:
        """The relative gap that the solver has to reach."""

    def n_grams(self, n_classes: int, n_hidden: int) -> int:
        """How many planes at a time need L × L matrices of their own."""

    def solve(self, plan: Plan, data: Surveyed, targets: Targets) -> Solved: ...


@dataclass(frozen=True)
class PiecewiseQuadratic:
    """Any `Loss`, by Newton's method or the paper's fixed-point iteration."""

    loss: Loss
    tol: float
    max_iter: int | None
    solver: str = "auto"
    accelerate: bool = True

    def n_grams(self, n_classes: int, n_hidden: int) -> int:
        return planes_at_once(n_classes, n_hidden) if self._takes_newton() else n_classes

    def solve(self, plan: Plan, data: Surveyed, targets: Targets) -> Solved:
        problem = Problem(targets.labeled, plan.layer, plan.penalty, self.loss)
        checkpoint = data.checkpoint
        start = Start(plan.start)
        solver: Solver
        if self._takes_newton():
            solver, max_iter = solve_classes, newton.MAX_ITER
        else:
            if not self.accelerate:
                _require_room(problem, fixed_point.STATE_BYTES, "leave accelerate unset")
            solver = partial(fixed_point.fixed_point, accelerate=self.accelerate)
            max_iter = fixed_point.MAX_ITER
        few = planes_at_once(len(problem.labels), plan.layer.n_hidden) == len(problem.labels)
        if few and self.accelerate and start.coef is None and not checkpoint.has("planes"):
            start = start_from_sample(problem)
        max_iter, resume = self.max_iter or max_iter, checkpoint.restore_planes
        monitor = Monitor(self.tol, max_iter, data.progress, checkpoint.save_planes)
        found = solve(
            problem, solver, monitor, start=start, may_widen=plan.may_widen, resume=resume
        )
        warn_if_short(monitor)
        return Solved(found.layer, found.coef, monitor.history, to_calibrate=(problem, found))

    def _takes_newton(self) -> bool:
        if self.solver == "newton" and not self.accelerate:
            raise ValueError('accelerate=False needs solver="fixed-point".')
        return self.accelerate and self.solver != "fixed-point"


@dataclass(frozen=True)
class TwinPlanes:
    """The LRTELM loss, before it is sized to the noise: a plane a class, or two for each output."""

    C2: float
    loss: str
    tol: float
    max_iter: int | None
    epsilon: float | Literal["auto"] | None = None  # None for classes
    solver: str = "auto"
    accelerate: bool = True

    @property
    def needs_noise(self) -> bool:
        return self.loss == "huber" or self.epsilon == "auto"

    def n_grams(self, n_classes: int, n_hidden: int) -> int:
        if self.epsilon is not None:
            return 2 * n_classes
        return self.sized(np.ones(1)).n_grams(n_classes, n_hidden)

    def sized(self, noise: np.ndarray) -> PiecewiseQuadratic:
        """The method, given each target's standard deviation of held-out errors."""
        is_robust, threshold = self.loss == "huber", _HUBER_THRESHOLD * noise
        if is_robust and (self.solver == "fixed-point" or not self.accelerate):
            raise ValueError(
                'loss="huber" needs Newton\'s method. Leave solver and accelerate unset.'
            )
        loss: Loss = TwinHinge(self.C2)
        if self.epsilon is not None:
            tube = noise if self.epsilon == "auto" else np.full(len(noise), float(self.epsilon))
            loss = (
                HuberEpsilonTwin(self.C2, tube, threshold)
                if is_robust
                else EpsilonTwin(self.C2, tube)
            )
        elif is_robust:
            # The noisiest plane's, as the planes of rare classes have next to none.
            loss = HuberTwinHinge(self.C2, float(threshold.max().round(3)))
        return PiecewiseQuadratic(loss, self.tol, self.max_iter, self.solver, self.accelerate)


@dataclass(frozen=True)
class PlainHinge:
    """TELM's loss, whose hinge is not squared, by successive over-relaxation or interior points."""

    C2: float
    tol: float
    max_iter: int | None
    solver: str

    def n_grams(self, n_classes: int, n_hidden: int) -> int:
        return n_classes

    def solve(self, plan: Plan, data: Surveyed, targets: Targets) -> Solved:
        problem = Problem(targets.labeled, plan.layer, plan.penalty, TwinHinge(self.C2))
        solver, max_iter = self._solver(data, problem)
        _require_room(problem, hinge.STATE_BYTES, "use LRTELMClassifier")
        monitor = Monitor(self.tol, self.max_iter or max_iter, data.progress)
        found = solve(problem, solver, monitor, may_widen=plan.may_widen)
        warn_if_short(monitor)
        return Solved(found.layer, found.coef, monitor.history)

    def _solver(self, data: Surveyed, problem: Problem) -> tuple[Solver, int]:
        """The solver, and the number of iterations that suits it."""
        lazy = isinstance(data.rows.source.arrays["X"], da.Array | np.memmap)
        if self.solver == "sor":
            if lazy:
                raise ValueError(
                    'solver="sor" needs X in memory. Load X, or use solver="interior-point".'
                )
            return hinge.sor, hinge.SOR_MAX_ITER
        n_bytes = 8 * problem.data.n_rows * problem.layer.n_hidden * (1 + len(problem.labels))
        if self.solver == "auto" and not lazy and n_bytes <= _MOST_SOR_BYTES:
            return _sor_while_it_pays, _SOR_TRIAL + hinge.INTERIOR_MAX_ITER
        return hinge.interior_point, hinge.INTERIOR_MAX_ITER


@dataclass(frozen=True)
class LeastSquares:
    """Ridge regression from one pass. With `keeps_equations`, more rows can join later."""

    keeps_equations: bool = False
    has_intercept: bool = False
    # There is no iteration, so nothing but the ridge can ask for float64.
    tol: float = 1.0

    def n_grams(self, n_classes: int, n_hidden: int) -> int:
        return 1

    def solve(self, plan: Plan, data: Surveyed, targets: Targets) -> Solved:
        layer, penalty, labeled = plan.layer, plan.penalty, targets.labeled
        n_classes = None if targets.classes is None else len(targets.classes)
        intercept = self.has_intercept
        penalty = penalty.sparing_intercept() if intercept else penalty
        hidden = HiddenRows.of(labeled.rows, layer, labeled.sample, intercept=intercept)
        equations = NormalEquations.of(hidden, n_classes)
        if hidden.is_float32 and not equations.outweighed_by(penalty):
            data.progress.say("the ridge is too small for float32; going on in float64")
            layer = replace(layer, dtype="float64") if plan.may_widen else layer
            hidden = HiddenRows.of(labeled.rows, layer, labeled.sample, "float64", intercept)
            equations = NormalEquations.of(hidden, n_classes)
        coef = equations.solve(penalty)
        if isinstance(targets, NumberTargets) and intercept:
            equations = equations.shifted(targets.center)
        return Solved(layer, coef, equations=equations if self.keeps_equations else None)


def warn_if_short(monitor: Monitor) -> None:
    if (gap := monitor.history[-1]["gap"]) > monitor.tol:
        remedy = (
            "Raise max_iter or C1" if monitor.exhausted else "Rounding stops it: raise tol or C1"
        )
        warn(
            f"The solver stopped after {len(monitor.history)} iterations with a relative gap of at "
            f"most {gap:.1e}, above tol={monitor.tol:g}. {remedy}.",
            ConvergenceWarning,
        )


def _require_room(problem: Problem, bytes_each: int, remedy: str) -> None:
    """For a solver with a state for each row and plane."""
    n_bytes = problem.data.n_rows * len(problem.labels) * bytes_each
    require_room_for_state(problem.data.rows, n_bytes, remedy)


def _sor_while_it_pays(hidden: HiddenRows, planes: Sequence[Plane], monitor: Monitor) -> None:
    """SOR is the faster method on an easy problem, but a tiny ridge can slow it without limit."""
    hinge.sor(hidden, planes, monitor, _SOR_TRIAL)
    if max(plane.gap for plane in planes) > monitor.tol and not monitor.exhausted:
        hinge.interior_point(hidden, planes, monitor)
