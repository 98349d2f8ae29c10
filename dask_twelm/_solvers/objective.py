"""The function that a plane β minimises.

    f(β) = ½ βᵀ(C1·I + C3·M)β + ½ Σ_own w·(h·β)² + (C2/2) Σ_other w·(1 + h·β)₊²

That is the twin objective. A single plane has (C2/2)·w·(1 − h·β)₊² for its own rows instead.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from .._data.block import Block
from . import packed
from .gram import Gram

TRAIN, TEST, UNUSED = 0, 1, 2
"""What a row is to a cross-validation split, in `Block.folds`."""

N_PROBES = 6

State = list[np.ndarray | float | None]
# Checkpoints hold these in this order.
_STATE = ("coef", "own_gram", "active_gram", "gram_coef", "gram_share")


@dataclass(frozen=True, eq=False)
class Penalty:
    """C1·I + C3·M, with M the graph term HᵀLH as a full matrix."""

    C1: float
    C3: float = 0.0
    graph_term: np.ndarray | None = field(default=None, repr=False)

    @property
    def has_graph(self) -> bool:
        return self.graph_term is not None and self.C3 > 0

    def times(self, coef: np.ndarray) -> np.ndarray:
        if self.graph_term is None or not self.has_graph:
            return self.C1 * coef
        return self.C1 * coef + self.C3 * (coef @ self.graph_term)

    def added_to(self, gram: np.ndarray, ridge_share: float = 1.0) -> np.ndarray:
        """Add the penalty to a packed matrix, in place."""
        if self.graph_term is not None and self.has_graph:
            # Packed anew each time: a search has too many penalties for each to keep a copy.
            gram += self.C3 * packed.pack(self.graph_term)
        gram[packed.diagonal(packed.order(gram))] += ridge_share * self.C1
        return gram


@dataclass(eq=False)
class Plane:
    """One plane's problem, and how far its solution has come.

    `fold` names the split whose training rows it is fitted to. The Grams are packed, and carry the
    rows' weights but not C2: `own_gram` is OᵀO, and `active_gram` is over the rows whose hinge is
    not zero at `gram_coef`. `probes` come from a `Certificate`, of all rows or of a sample.
    Grams with a `gram_share` below 1 are estimates, from a `Sketch` with that share.
    """

    label: int
    penalty: Penalty
    C2: float
    coef: np.ndarray
    twin: bool = True
    fold: int | None = None
    own_gram: np.ndarray | None = None
    active_gram: np.ndarray | None = None
    gram_coef: np.ndarray | None = None
    gram_share: float = 1.0
    probes: np.ndarray | None = None
    objective: float = np.inf
    gap: float = np.inf

    def state(self) -> State:
        """What a checkpoint keeps."""
        return [getattr(self, name) for name in _STATE]

    def restore(self, state: State) -> None:
        vars(self).update(zip(_STATE, state, strict=True))

    def move_active_gram(
        self, coef: np.ndarray, change: Gram | None, center: np.ndarray, afresh: bool
    ) -> None:
        """Take the active Gram to `coef`. Planes may share Grams, so none is changed in place."""
        if afresh:
            self.active_gram = packed.zeros(len(coef))
        if change is not None:
            moved = change.matrix(center)
            moved += self.active_gram
            self.active_gram = moved
        self.gram_coef = coef

    def forget_grams(self) -> None:
        self.own_gram = self.active_gram = self.gram_coef = None
        self.gram_share, self.objective, self.gap = 1.0, np.inf, np.inf

    def hessian(self) -> packed.Cholesky:
        return packed.Cholesky(self.hessian_matrix())

    def hessian_matrix(self) -> np.ndarray:
        """A + C2·BₐᵀBₐ, packed."""
        assert self.active_gram is not None
        matrix = self.C2 * self.active_gram
        if self.own_gram is not None:
            matrix += self.own_gram
        return self.penalty.added_to(matrix)


class Certificate:
    """Bounds a plane's gap: f(β) − f* ≤ ½ gᵀA⁻¹g for the gradient g, as f curves at least like A.

    A float32 Gram errs about as far upwards as downwards. So A is factored with half its ridge: if
    that succeeds the errors are below C1/2 and the bound holds; if not, float32 is not enough.
    """

    def __init__(self, plane: Plane, float32: bool) -> None:
        own = packed.zeros(len(plane.coef)) if plane.own_gram is None else plane.own_gram
        own = plane.gram_share * own
        self._factor = packed.Cholesky(plane.penalty.added_to(own, 0.5 if float32 else 1.0))

    def probes(self) -> np.ndarray:
        """Random vectors v for which the mean of (h·v)² is the leverage hᵀA⁻¹h."""
        noise = np.random.default_rng(0).standard_normal((N_PROBES, self._factor.size))
        return self._factor.unwhiten(noise)

    def relative_gap(self, objective: float, gradient: np.ndarray) -> float:
        gap = 0.5 * float(np.square(self._factor.whiten(gradient)).sum())
        # Relative to a lower bound on f* where there is a useful one.
        return gap / max(objective - gap, 0.5 * objective, np.finfo(float).tiny)


@dataclass(frozen=True)
class Terms:
    """Each row's term in each plane's objective, as arrays of shape (planes, rows).

    With u = offset + sign·(h·β), the term is ½·cost·u², or zero for a `hinged` row with u < 0.
    """

    hinged: np.ndarray
    sign: np.ndarray | float
    weight: np.ndarray
    cost: np.ndarray

    def slack(self, margins: np.ndarray) -> np.ndarray:
        """u, before the hinge."""
        return self.hinged + self.sign * margins

    def counts(self, slack: np.ndarray) -> np.ndarray:
        return ~self.hinged | (slack > 0)


@dataclass(frozen=True)
class Losses:
    """The little that a kernel must know of some planes."""

    labels: np.ndarray
    C2: np.ndarray
    folds: np.ndarray | None
    twin: bool

    @classmethod
    def of(cls, planes: Sequence[Plane]) -> Losses:
        labels, C2 = np.array([[p.label] for p in planes]), np.array([[p.C2] for p in planes])
        folds = None if planes[0].fold is None else np.array([p.fold for p in planes])
        return cls(labels, C2, folds, planes[0].twin)

    def terms(self, block: Block, span: slice = slice(None)) -> Terms:
        own = block.y[span] == self.labels
        weight = block.weight[None, span].repeat(len(own), axis=0)
        if self.folds is not None:
            weight = weight * (block.folds[span].T[self.folds] == TRAIN)
        if self.twin:
            return Terms(~own, 1.0, weight, weight * np.where(own, 1.0, self.C2))
        return Terms(np.ones_like(own), np.where(own, -1.0, 1.0), weight, weight * self.C2)
