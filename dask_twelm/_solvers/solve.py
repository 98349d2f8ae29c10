"""Fit a problem's planes: pick a start and a precision, and run a solver in bounded memory."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from scipy import sparse
from scipy.linalg import block_diag

from .._core.block import Block, spans
from .._core.sample import classes_of, standing_for, thin
from .._layers.hidden import HiddenLayer
from .._passes.rows import Rows
from .._passes.runner import Runner
from .._threads import map_threads
from . import packed
from .hidden_rows import HiddenRows, Tiles, evaluate, with_intercept
from .losses import Loss
from .newton import newton
from .objective import Certificate, Monitor, Penalty, Plane, PrecisionLost, coefs
from .packed import Gram, GramSum
from .quasi_newton import descend_classes

Solver = Callable[[HiddenRows, Sequence[Plane], Monitor], None]

_START_SHARE, _START_BYTES = 0.1, 256 * 2**20
_START_ROWS_PER_UNIT = 3
_START_TOL, _START_MAX_ITER = 1e-2, 12

# These are fixed, so that the model does not depend on the machine.
_MOST_BYTES = 2**29
_FEW_PLANES, _SMALLEST_BATCH, _LARGEST_BATCH = 32, 8, 16
_QUASI_NEWTON_STEPS = 120


@dataclass(frozen=True)
class Labeled:
    """The labelled rows: y holds class codes, and the weights include those of the classes.

    For regression y is of shape (rows, outputs) instead, and all rows count as one class.
    `sample` is in memory, from `distinct`; if `complete`, it stands for every row.
    """

    rows: Rows
    n_rows: int
    class_totals: np.ndarray
    sample: Block
    complete: bool

    @classmethod
    def of(cls, sample: Block, n_classes: int = 1) -> Labeled:
        """Some rows in memory, as a training set of their own."""
        totals = np.bincount(classes_of(sample), sample.weight, n_classes)
        return cls(Rows.of(Runner(local=True), sample), len(sample), totals, sample, True)

    @property
    def n_targets(self) -> int:
        """The number of classes or outputs."""
        return self.sample.y.shape[1] if self.sample.y.ndim == 2 else len(self.class_totals)

    def representative(self, size: int) -> Block:
        """About `size` rows with the true balance of classes, and no more weight than they have."""
        rows = thin(self.sample, size)
        present = np.bincount(classes_of(rows), rows.weight, len(self.class_totals))
        share = (present[present > 0] / self.class_totals[present > 0]).min()
        return standing_for(rows, share * self.class_totals)

    def stand_in(self, size: int) -> Block:
        """About `size` rows, weighted so that their objective estimates that of all rows."""
        return standing_for(thin(self.sample, size), self.class_totals)


@dataclass(frozen=True)
class Problem:
    """For each of the loss's planes, minimise its terms over the rows plus the penalty."""

    data: Labeled
    layer: HiddenLayer
    penalty: Penalty
    loss: Loss

    @property
    def labels(self) -> range:
        return self.loss.labels(self.data.n_targets)

    @cached_property
    def plane_penalty(self) -> Penalty:
        """The penalty on all of a plane's coefficients, of which an intercept is the last."""
        if not self.loss.has_intercept:
            return self.penalty
        return self.penalty.sparing_intercept(self.data.class_totals.sum() / self.data.n_rows)

    def planes(self, coef: np.ndarray | None) -> list[Plane]:
        width = self.layer.n_hidden + self.loss.has_intercept
        coef = np.zeros((len(self.labels), width)) if coef is None else coef
        return [
            Plane(label, self.plane_penalty, self.loss, start.copy())
            for label, start in zip(self.labels, coef, strict=True)
        ]


@dataclass(frozen=True)
class Start:
    """Planes to start from, or else zeros, and any known `Plane.projections`."""

    coef: np.ndarray | None = None
    projections: Sequence[np.ndarray | None] | None = None


@dataclass(frozen=True)
class Solution:
    """With a `basis`, the planes live in a subspace: β = basis·γ for their coefficients γ."""

    planes: Sequence[Plane]
    layer: HiddenLayer
    basis: np.ndarray | None = None

    @property
    def coef(self) -> np.ndarray:
        coef = coefs(self.planes)
        return coef if self.basis is None else coef @ self.basis.T


def solve(
    problem: Problem,
    solver: Solver,
    monitor: Monitor,
    *,
    start: Start | None = None,
    may_widen: bool = True,
    resume: Callable[[Sequence[Plane]], object] = lambda planes: None,
) -> Solution:
    """Run `solver`, in higher precision if need be. `resume` may give the first planes a state.

    When float32 is not enough the products are taken in float64, and with `may_widen` H is too.
    """
    start = start or Start()
    if is_wide(problem):
        with row_space(problem) as space:
            few = space.planes(start.coef)
            # These few coefficients mean nothing to a later fit, so no checkpoint is written.
            solver(space.hidden, few, replace(monitor, on_iteration=lambda planes: None))
        return Solution(few, problem.layer, space.basis)
    planes = problem.planes(start.coef)
    for plane, projections in zip(planes, start.projections or (), strict=False):
        plane.projections = projections
    resume(planes)

    def attempt(hidden: HiddenRows, again: bool) -> None:
        if again:
            planes[:] = problem.planes(coefs(planes))
        solver(hidden, planes, monitor)

    return Solution(planes, with_enough_precision(problem, may_widen, attempt))


def with_enough_precision(
    problem: Problem, may_widen: bool, attempt: Callable[[HiddenRows, bool], object]
) -> HiddenLayer:
    """Call `attempt(hidden, again)`, again in float64 if rounding stops it; give the layer used."""
    data, layer, intercept = problem.data, problem.layer, problem.loss.has_intercept
    for again in (False, True):
        layer = replace(layer, dtype="float64") if again and may_widen else layer
        hidden = HiddenRows.of(
            data.rows, layer, data.sample, "float64" if again else None, intercept
        )
        try:
            attempt(hidden.kept_if_worthwhile(data.n_rows), again)
        except (PrecisionLost, np.linalg.LinAlgError):
            data.rows.runner.progress.say("rounding stopped the solver; going on in float64")
        else:
            return layer
    raise ridge_too_small()


def ridge_too_small() -> ValueError:
    return ValueError(
        "The system is singular even in float64: C1 is too small for the size of H. "
        "Raise C1, or scale the features."
    )


def is_wide(problem: Problem) -> bool:
    """Whether there are so few labelled rows that they span only a part of the hidden space."""
    return problem.data.complete and problem.data.n_rows <= 0.7 * problem.layer.n_hidden


@dataclass(frozen=True)
class RowSpace:
    """A wide problem restated with as many unknowns γ as rows, where β = basis·γ.

    In coordinates where the penalty is the identity, a part of β that no row sees only costs. So β
    lies in the span of the rows; Q, and with it every iterate, stays the same.
    """

    problem: Problem
    basis: np.ndarray
    hidden: HiddenRows

    def planes(self, start: np.ndarray | None) -> list[Plane]:
        first = np.zeros((len(self.problem.labels), self.hidden.width))
        if start is not None:
            first = self.problem.plane_penalty.times(start) @ self.basis
            if self.problem.loss.has_intercept:
                first[:, -1] = start[:, -1]
        return replace(self.problem, penalty=Penalty(1.0)).planes(first)


@contextmanager
def row_space(problem: Problem) -> Iterator[RowSpace]:
    """This is all in float64, so there is nothing to fall back on if rounding stops a solver."""
    layer, rows, penalty = problem.layer, problem.data.sample, problem.penalty
    try:
        H = layer.matrix(rows.X).astype(float)
        if penalty.has_graph:
            factor = penalty.factor(packed.zeros(layer.n_hidden))
            whiten, unwhiten = factor.whiten, factor.unwhiten
        else:
            whiten = unwhiten = partial(np.multiply, penalty.C1**-0.5)
        span, coordinates = np.linalg.qr(whiten(H).T)
        basis, H = unwhiten(span.T).T, with_intercept(coordinates.T, problem.loss.has_intercept)
        reduced = Rows.of(Runner(local=True), replace(rows, X=H.copy()))
        hidden = HiddenRows(reduced, Tiles(None, np.zeros(H.shape[1])))
        yield RowSpace(
            problem, block_diag(basis, 1) if problem.loss.has_intercept else basis, hidden
        )
    except (PrecisionLost, np.linalg.LinAlgError):
        raise ridge_too_small() from None


def start_from_sample(problem: Problem) -> Start:
    """Planes roughly fitted to a sample, unless the rows are too few for that to pay."""

    def add_projections(plane: Plane) -> None:
        # With the true ridge, a row unlike any of the sample has a high leverage, as it should.
        with suppress(np.linalg.LinAlgError):
            certificate = Certificate(replace(plane, penalty=problem.plane_penalty))
            plane.projections = certificate.projections()

    with problem.data.rows.runner.progress.phase("start"):
        if (smaller := _on_a_sample(problem)) is None:
            return Start()
        planes = _roughly_solved(smaller)
        map_threads(add_projections, planes)
    return Start(coefs(planes), [plane.projections for plane in planes])


def sample_coef(problem: Problem) -> np.ndarray | None:
    """The coefficients of `start_from_sample`."""
    smaller = _on_a_sample(problem)
    return coefs(_roughly_solved(smaller)) if smaller else None


def _roughly_solved(problem: Problem) -> Sequence[Plane]:
    """Each sample starts from a smaller one."""
    monitor, start = Monitor(_START_TOL, _START_MAX_ITER), Start(sample_coef(problem))
    return solve(problem, partial(newton, rough=True), monitor, start=start).planes


def _on_a_sample(problem: Problem) -> Problem | None:
    data, layer = problem.data, problem.layer
    size = min(int(_START_SHARE * data.n_rows), _START_BYTES // (4 * layer.n_hidden))
    too_few = min(size, len(data.sample)) < _START_ROWS_PER_UNIT * layer.n_hidden
    # The sample's factorisations cost as much as those of all rows, so passes must outweigh them.
    if too_few or _START_SHARE * data.n_rows < len(problem.labels) * layer.n_hidden:
        return None
    sample = Labeled.of(data.stand_in(size), len(data.class_totals))
    # Weighted up, few rows would be overfitted, and misjudge which unseen rows are active.
    share = sample.n_rows / data.n_rows
    penalty = replace(problem.penalty, C1=problem.penalty.C1 / share)
    return replace(problem, data=sample, penalty=penalty)


def planes_at_once(n_planes: int, width: int) -> int:
    """How many of the planes have matrices of their own at any one time."""
    # A plane's matrices, rows staged for them, and its terms for a tile, with two threads.
    affordable = _MOST_BYTES // (36 * width**2 + 11_000 * width + 600_000)
    few = n_planes <= max(affordable, _FEW_PLANES)
    return n_planes if few else min(max(affordable, _SMALLEST_BATCH), _LARGEST_BATCH)


def solve_classes(hidden: HiddenRows, planes: Sequence[Plane], monitor: Monitor) -> None:
    """Like `newton`, which keeps L × L matrices for each plane, but for any number of planes.

    Too many go by L-BFGS. Any that it has not certified by the time that it has cost as much as
    Newton's method would are finished by that method, a batch at a time. Only the first plane and a
    few others are left with Grams.
    """
    size = planes_at_once(len(planes), hidden.width)
    if size == len(planes) or planes[0].loss.has_intercept:
        return newton(hidden, planes, monitor)
    for plane in planes:
        plane.forget_grams()
    descend_classes(hidden, planes, monitor, _QUASI_NEWTON_STEPS)
    left = [plane for plane in planes if plane.gap > monitor.tol]
    if left and not monitor.exhausted:
        for span in spans(len(left), size):
            _finish(hidden, left[span], monitor)
            monitor.on_iteration(planes)
            if monitor.progress:
                monitor.progress.say(f"Newton's method has finished {span.stop}/{len(left)} planes")
        monitor.record(planes)
    # Held-out margins learn from these how far the rough Hessians are from the true ones.
    examples = planes[:: -(-len(planes) // size)]
    evaluate(hidden, examples, coefs(examples))
    return None


def _finish(hidden: HiddenRows, batch: Sequence[Plane], monitor: Monitor) -> None:
    for plane in batch:
        plane.forget_grams()
    newton(hidden, batch, Monitor(monitor.tol, monitor.max_iter - len(monitor.history)))
    for plane in batch:
        plane.own_gram = plane.active_gram = plane.gram_coef = plane.projections = None


@dataclass(frozen=True)
class NormalEquations:
    """HᵀH, packed, and TᵀH, with row weights, for least squares: (HᵀH + C1·I + C3·M)β = HᵀT.

    Those of two sets of rows add up to those of both.
    """

    gram: np.ndarray
    cross: np.ndarray

    @classmethod
    def of(cls, hidden: HiddenRows, n_classes: int | None) -> NormalEquations:
        """T is y itself, or ±1 for each class; two classes share the second one's column."""
        gram, cross = hidden.reduce("grams", _products, n_classes)
        if n_classes is not None:
            cross = (2 * cross - cross.sum(axis=0))[int(n_classes == 2) :]
        return cls(gram.matrix(hidden.center), cross)

    def __add__(self, other: NormalEquations) -> NormalEquations:
        return NormalEquations(self.gram + other.gram, self.cross + other.cross)

    def shifted(self, amounts: np.ndarray) -> NormalEquations:
        """Those of T with so much added to each column, where H ends in a column of ones."""
        ones = packed.unpack(self.gram)[-1]
        return NormalEquations(self.gram, self.cross + amounts[:, None] * ones)

    def outweighed_by(self, penalty: Penalty) -> bool:
        """Whether the ridge is ten times as large as the rounding that made the Gram indefinite."""
        try:
            penalty.factor(self.gram.copy(), ridge_share=0.1)
        except np.linalg.LinAlgError:
            return False
        return True

    def solve(self, penalty: Penalty) -> np.ndarray:
        """A row of coefficients for each column of T."""
        try:
            return penalty.factor(self.gram.copy()).solve(self.cross)
        except np.linalg.LinAlgError:
            raise ridge_too_small() from None


def _products(block: Block, tiles: Tiles, n_classes: int | None) -> tuple[Gram, np.ndarray]:
    """The Gram, and yᵀH or the sum of each class's rows."""
    gram = GramSum(tiles.center)
    cross = np.zeros((n_classes or block.y.shape[1], len(tiles.center)))
    for span, tile in tiles(block):
        y, weight, rows = block.y[span], block.weight[span], np.arange(len(tile))
        gram.add(tile, rows, weight)
        if n_classes is None:
            cross += (weight[:, None] * y).T @ tile
        else:
            present, place = np.unique(y, return_inverse=True)
            cross[present] += sparse.csr_array((weight, (place, rows))) @ tile
    return gram.finish(), cross
