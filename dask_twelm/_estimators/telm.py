"""The twin machine with the plain hinge."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

import dask.array as da
import numpy as np

from .._layers.hidden import HiddenLayer
from .._losses.twin_hinge import TwinHinge
from .._memory import require_room_for_state
from .._solvers import interior_point, sor
from .._solvers.hidden_rows import HiddenRows
from .._solvers.monitor import Monitor
from .._solvers.objective import Penalty, Plane
from .._solvers.solve import Labeled, Problem, Solver, solve
from .classifier import HiddenLayerClassifier, Scorer, plane_scales
from .planes import warn_if_short
from .settings import RULES, Rule, one_of
from .training_set import TrainingSet

# SOR holds H, and a whitened copy of most of it for each plane.
_MOST_SOR_BYTES = 2**29
# About as much work as the interior-point method needs in all.
_SOR_TRIAL = 100

HINGE_RULES: dict[str, Rule] = {
    "solver": one_of("auto", "sor", "interior-point"),
    "decision": one_of("raw", "normalized", "nearest"),
}


class NearestPlane(Scorer):
    """Scores fall with the distance from a plane, on either side of it."""

    def scores(self, X: Any) -> np.ndarray:
        return -abs(super().scores(X))


class HingeClassifier(HiddenLayerClassifier):
    """Fits twin planes with the plain hinge."""

    _rules: ClassVar[dict[str, Rule]] = RULES | HINGE_RULES

    C2: float
    solver: str
    decision: str
    tol: float
    max_iter: int | None

    def _fit_planes(
        self,
        data: TrainingSet,
        classes: np.ndarray,
        labeled: Labeled,
        layer: HiddenLayer,
        penalty: Penalty,
    ) -> None:
        problem = Problem(labeled, layer, penalty, TwinHinge(self.C2))
        solver, max_iter = self._solver(data, problem)
        state = problem.data.n_rows * len(problem.labels) * interior_point.STATE_BYTES
        require_room_for_state(data.rows, state, "use LRTELMClassifier")
        monitor = Monitor(self.tol, self.max_iter or max_iter, data.rows.runner.progress)
        solution = solve(problem, solver, monitor, may_widen=self.dtype == "auto")
        warn_if_short(monitor)
        self.classes_, self.coef_, self.C1_ = classes, solution.coef, penalty.C1
        self.history_, self.n_iter_ = monitor.history, len(monitor.history)
        self._keep_layer(solution.layer, data)

    def _scorer(self) -> Scorer:
        if self.decision != "nearest":
            return super()._scorer()
        scales = plane_scales(self.coef_, "normalized")
        return NearestPlane(self.hidden_layer_, scales[:, None] * self.coef_)

    def _solver(self, data: TrainingSet, problem: Problem) -> tuple[Solver, int]:
        """The solver, and the number of iterations that suits it."""
        lazy = isinstance(data.rows.source.arrays["X"], da.Array | np.memmap)
        if self.solver == "sor":
            if lazy:
                raise ValueError(
                    'solver="sor" needs X in memory. Load X, or use solver="interior-point".'
                )
            return sor.sor, sor.MAX_ITER
        n_bytes = 8 * problem.data.n_rows * problem.layer.n_hidden * (1 + len(problem.labels))
        if self.solver == "auto" and not lazy and n_bytes <= _MOST_SOR_BYTES:
            return _sor_while_it_pays, _SOR_TRIAL + interior_point.MAX_ITER
        return interior_point.interior_point, interior_point.MAX_ITER


def _sor_while_it_pays(hidden: HiddenRows, planes: Sequence[Plane], monitor: Monitor) -> None:
    """SOR is the faster method on an easy problem, but a tiny ridge can slow it without limit."""
    sor.sor(hidden, planes, monitor, _SOR_TRIAL)
    if max(plane.gap for plane in planes) > monitor.tol and not monitor.exhausted:
        interior_point.interior_point(hidden, planes, monitor)


class TELMClassifier(HingeClassifier):
    """Twin extreme learning machine.

    Each class gets a plane β in a fixed hidden layer h(x), which stays near 0 on the class's own
    rows O and at or below −1 on the others B. It minimises

        ½‖Oβ‖² + (C1/2)‖β‖² + C2·Σ(1 + Bβ)₊

    Parameters and attributes that are not listed here are those of `LRTELMClassifier`.

    Parameters
    ----------
    C1 : float or "auto", default=1e-4
        The ridge. TELM has none, but needs a tiny one to have a single optimum. "auto" chooses a
        real one, which is usually more accurate.
    C2 : float, default=1.0
        The cost of another class's row that is above −1.
    solver : {"auto", "sor", "interior-point"}, default="auto"
        Both reach the same optimum. "sor" is successive over-relaxation, for X in memory;
        "interior-point" works block by block. "auto" gives SOR a few iterations where it can run,
        and otherwise, or if they are not enough, takes the interior-point method.
    decision : {"raw", "normalized", "nearest"}, default="raw"
        Predict the class with the largest h·β, the largest h·β/‖β‖, or the least |h·β|/‖β‖. The
        last is the rule of twin SVMs, and the only one that separates classes whose planes cross.
    tol : float, default=1e-4
        The fit ends when each plane's relative duality gap is at most `tol`.
    max_iter : int, default=None
        None means 200 interior-point steps, or 20,000 iterations of SOR, each worth ten sweeps.
    dtype : {"auto", "float32", "float64"}, default="auto"
        The precision of H. Its products are always taken in float64.
    """

    def __init__(
        self,
        n_hidden: int = 1000,
        *,
        hidden: Any = "auto",
        activation: Any = "sigmoid",
        scaling: str | None = "auto",
        C1: float | str = 1e-4,
        C2: float = 1.0,
        solver: str = "auto",
        decision: str = "raw",
        tol: float = 1e-4,
        max_iter: int | None = None,
        dtype: Any = "auto",
        class_weight: Any = None,
        random_state: Any = None,
        missing: str = "error",
        missing_label: Any = None,
        verbose: bool | int = False,
    ) -> None:
        self.n_hidden = n_hidden
        self.hidden = hidden
        self.activation = activation
        self.scaling = scaling
        self.C1 = C1
        self.C2 = C2
        self.solver = solver
        self.decision = decision
        self.tol = tol
        self.max_iter = max_iter
        self.dtype = dtype
        self.class_weight = class_weight
        self.random_state = random_state
        self.missing = missing
        self.missing_label = missing_label
        self.verbose = verbose
