"""The function that a plane β minimises: f(β) = ½ βᵀ(C1·I + C3·M)β + its loss on the rows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from .._core.block import Block
from .._core.codec import require, require_array
from . import packed
from .losses import Loss, Terms

TRAIN, TEST, UNUSED = 0, 1, 2
"""What a row is to a cross-validation split, in `Block.folds`."""

State = list[np.ndarray | float | None]
# Checkpoints hold these in this order.
_STATE = ("coef", "own_gram", "active_gram", "gram_coef", "gram_share")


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
        return packed.Cholesky(self.hessian_matrix())

    def hessian_matrix(self) -> np.ndarray:
        """A + C2·BₐᵀBₐ, packed."""
        assert self.active_gram is not None
        return self.penalty.added_to(self.loss.C2 * self.active_gram + self.own_gram)


def coefs(planes: Sequence[Plane]) -> np.ndarray:
    return np.array([plane.coef for plane in planes])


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

    def take(self, planes: list[int]) -> Losses:
        loss = replace(self.loss, C2=np.asarray(self.loss.C2)[planes])  # type: ignore[arg-type]
        return Losses(loss, self.labels[planes], None if self.folds is None else self.folds[planes])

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
