"""The function that a plane β minimises, how far β may be from its optimum, and when to stop.

f(β) = ½ βᵀ(C1·I + C3·M)β + its loss on the rows
"""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from .._core.block import Block
from .._core.codec import require, require_array
from .._progress import Progress
from . import packed
from .losses import Loss, Terms

TRAIN, TEST, UNUSED = 0, 1, 2
"""What a row is to a cross-validation split, in `Block.folds`."""

State = list[np.ndarray | float | None]
# Checkpoints hold these in this order.
_STATE = ("coef", "own_gram", "active_gram", "gram_coef", "gram_share")

# A plane is judged by its own size once that is below a tenth of its objective.
_SIZE_FACTOR = 10
# Fewer iterations say little of the rate, and a fit that ends so soon needs no forecast.
_FORECAST_AFTER = 10
N_PROJECTIONS = 6


@dataclass(frozen=True, eq=False)
class Penalty:
    """C1·I + C3·M, with M the graph term HᵀLH as a full matrix; see also `sparing_intercept`."""

    C1: float
    C3: float = 0.0
    graph_term: np.ndarray | None = field(default=None, repr=False)
    least_intercept_curvature: float = 0.0

    @property
    def has_graph(self) -> bool:
        return self.graph_term is not None and self.C3 > 0

    @property
    def has_intercept(self) -> bool:
        return self.least_intercept_curvature > 0

    def sparing_intercept(self, row_weight: float = 1e-100) -> Penalty:
        """The same for one more coefficient, which costs nothing.

        Under Huber's loss it may happen that no row curves f along the intercept. So that a step
        exists even then, matrices curve there by at least a small part of a typical row's weight.
        """
        graph_term = None if self.graph_term is None else np.pad(self.graph_term, (0, 1))
        return Penalty(self.C1, self.C3, graph_term, 1e-6 * row_weight)

    def times(self, coef: np.ndarray) -> np.ndarray:
        product = self.C1 * coef
        if self.has_intercept:
            product[..., -1] = 0
        if self.graph_term is not None and self.has_graph:
            product += self.C3 * (coef @ self.graph_term)
        return product

    def added_to(self, gram: np.ndarray, ridge_share: float = 1.0) -> np.ndarray:
        """Add the penalty to a packed matrix, in place."""
        if self.graph_term is not None and self.has_graph:
            # Packed anew each time: a search has too many penalties for each to keep a copy.
            gram += self.C3 * packed.pack(self.graph_term)
        diagonal = packed.diagonal(packed.order(gram))
        if self.has_intercept:
            diagonal, last = diagonal[:-1], diagonal[-1]
            gram[last] = max(gram[last], self.least_intercept_curvature)
        gram[diagonal] += ridge_share * self.C1
        return gram

    def factor(self, gram: np.ndarray, ridge_share: float = 1.0) -> packed.Cholesky:
        """Of the penalty plus a packed matrix, in whose place it is made."""
        return packed.Cholesky(self.added_to(gram, ridge_share))


@dataclass(eq=False)
class Plane:
    """One plane's problem, and how far its solution has come.

    `fold` names the split whose training rows it is fitted to. The Grams are packed, and carry the
    rows' weights but not C2. They hold the terms that are quadratic at `gram_coef`: `active_gram`
    the hinges, and `own_gram` the others (OᵀO). With a `gram_share` below 1 they are sketched.
    `projections` come from a `Certificate`, of all rows or of a sample. In the place of Grams a
    plane may have a `rough_hessian` (V, d), whose inverse is V·diag(1/d)·Vᵀ.
    """

    label: int
    penalty: Penalty
    loss: Loss
    coef: np.ndarray
    fold: int | None = None
    own_gram: np.ndarray | None = None
    active_gram: np.ndarray | None = None
    gram_coef: np.ndarray | None = None
    gram_share: float = 1.0
    projections: np.ndarray | None = None
    rough_hessian: tuple[np.ndarray, np.ndarray] | None = None
    objective: float = np.inf
    gap: float = np.inf

    def state(self) -> State:
        """What a checkpoint keeps."""
        return [getattr(self, name) for name in _STATE]

    def restore(self, state: State) -> None:
        width = len(self.coef)
        vars(self).update(zip(_STATE, state, strict=True))
        require_array(self.coef, "f", width)
        for gram in (self.own_gram, self.active_gram):  # LAPACK gets only their addresses.
            require(gram is None or (gram.dtype, gram.shape) == (float, packed.zeros(width).shape))

    def forget_grams(self) -> None:
        self.own_gram = self.active_gram = self.gram_coef = None
        self.gram_share, self.objective, self.gap = 1.0, np.inf, np.inf

    def hessian(self) -> packed.Cholesky:
        return self.penalty.factor(self.loss_hessian())

    def loss_hessian(self) -> np.ndarray:
        """OᵀO + C2·BₐᵀBₐ, packed."""
        assert self.active_gram is not None
        return self.loss.C2 * self.active_gram + self.own_gram


def coefs(planes: Sequence[Plane]) -> np.ndarray:
    return np.array([plane.coef for plane in planes])


def penalized(
    planes: Sequence[Plane], coef: np.ndarray, totals: np.ndarray, gradient: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each plane's f, size and gradient at `coef`, from what the rows add to them."""
    shrinkage = np.array([plane.penalty.times(c) for plane, c in zip(planes, coef, strict=True)])
    objective, size = totals + 0.5 * (coef * shrinkage).sum(axis=1)
    if not np.isfinite(objective).all():
        raise PrecisionLost
    return objective, size, gradient + shrinkage


@dataclass(frozen=True)
class Losses:
    """The little that a kernel must know of some planes, whose losses differ at most in C2."""

    loss: Loss
    labels: np.ndarray
    folds: np.ndarray | None

    @classmethod
    def of(cls, planes: Sequence[Plane]) -> Losses:
        C2 = np.array([[plane.loss.C2] for plane in planes])
        folds = None if planes[0].fold is None else np.array([p.fold for p in planes])
        loss = replace(planes[0].loss, C2=C2)  # type: ignore[arg-type]
        return cls(loss, np.array([plane.label for plane in planes]), folds)

    def terms(self, block: Block, span: slice = slice(None)) -> Terms:
        """With the rows' weights, folds and offsets. One column of offsets serves all planes."""
        terms, weight = self.loss.terms(block.y[span], self.labels), block.weight[span]
        if self.folds is not None:
            weight = weight * (block.folds[span].T[self.folds] == TRAIN)
        if block.offset is not None:
            shift = block.offset[span].T
            shift = shift if len(shift) == 1 else shift[self.labels]
            terms = replace(terms, offset=terms.slack(shift))
        return replace(terms, cost=terms.cost * weight)


class PrecisionLost(ArithmeticError):
    """Rounding keeps the solver from going on."""


@dataclass
class Monitor:
    """Counts iterations across restarts. `on_iteration` is there to write checkpoints."""

    tol: float
    max_iter: int
    progress: Progress | None = None
    on_iteration: Callable[[Sequence[Plane]], object] = lambda planes: None
    history: list[dict[str, float]] = field(default_factory=list)
    _clock: float = field(default_factory=time.perf_counter)

    @property
    def exhausted(self) -> bool:
        return len(self.history) >= self.max_iter

    def record(self, planes: Sequence[Plane]) -> None:
        """Note the planes' total objective and their largest relative gap."""
        started, self._clock = self._clock, time.perf_counter()
        objective, gap = sum(p.objective for p in planes), max(p.gap for p in planes)
        self.history.append(
            {"objective": float(objective), "gap": float(gap), "seconds": self._clock - started}
        )
        self.on_iteration(planes)
        if self.progress:
            line = f"iteration {len(self.history)}: objective {objective:.8g}, gap {gap:.1e}"
            self.progress.say(line + self._forecast())

    def _forecast(self) -> str:
        """The time left if the gap goes on falling as it did in the last half of the iterations."""
        gaps, half = [entry["gap"] for entry in self.history], len(self.history) // 2
        if len(gaps) < _FORECAST_AFTER or not self.tol < min(gaps) < math.inf or self.exhausted:
            return ""
        pace = sum(entry["seconds"] for entry in self.history[-half:]) / half
        rate, allowed = math.log(min(gaps[:-half]) / min(gaps)) / half, self.max_iter - len(gaps)
        if rate * allowed < (way := math.log(min(gaps) / max(self.tol, 1e-300))):
            return f"; at this rate max_iter comes before tol, in {allowed * pace:,.0f} s"
        return f"; at this rate {math.ceil(way / rate) * pace:,.0f} s left"


def relative_gap(gap: float, objective: float, size: float) -> float:
    """A bound on f − f* as a share of f*, or of the plane's `size` if that is far smaller.

    The size is a sum of squares of the plane's margins and coefficients, in the units of f. With a
    tiny C2, tiny weights or a huge ridge, f* is nearly f(0): next to f*, zeros would look solved.
    """
    rounding, tiny = np.finfo(float).eps, np.finfo(float).tiny
    # A lower bound on f* where there is a useful one. An exact fit has f* = 0, but for rounding.
    of_optimum = gap / max(objective - gap, 0.5 * objective, rounding * size, tiny)
    scale = max(_SIZE_FACTOR * size, rounding * objective if size else 0, gap, tiny)
    return float(max(of_optimum, gap / scale))


class Certificate:
    """Bounds a plane's gap: f(β) − f* ≤ ½ gᵀA⁻¹g for the gradient g, as f curves at least like A.

    A float32 Gram errs about as far upwards as downwards. So A is factored with half its ridge: if
    that succeeds the errors are below C1/2 and the bound holds; if not, float32 is not enough.
    """

    def __init__(self, plane: Plane, float32: bool = False) -> None:
        assert plane.own_gram is not None
        own = plane.gram_share * plane.own_gram
        self.factor = plane.penalty.factor(own, 0.5 if float32 else 1.0)

    def gap(self, gradient: np.ndarray) -> float:
        return 0.5 * float(np.square(self.factor.whiten(gradient)).sum())

    def projections(self) -> np.ndarray:
        """Random vectors v for which the mean of (h·v)² is the leverage hᵀA⁻¹h."""
        noise = np.random.default_rng(0).standard_normal((N_PROJECTIONS, self.factor.size))
        return self.factor.unwhiten(noise)
