"""How the matrix of a Newton step is formed and factored.

The gradient decides where Newton's method ends, and it always comes from every row. The matrix
decides only how fast it gets there, so a cheaper one than the Hessian may do.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .._core.hashing import draw
from .._passes.merging import add
from . import packed
from .hidden_rows import HiddenRows
from .kernels import Findings, Pieces, Sampling, gradient_pass, newton_pass
from .line_search import step_lengths
from .objective import Losses, Plane, coefs
from .working_set import Screening

# Leverages add up to the number of unknowns. With this many sketched rows for each, a step leaves
# about a hundredth of the gap.
_ROWS_PER_UNKNOWN = 65
# Below this, the certificate overstates the gap by enough to cost a pass.
_LEAST_SHARE = 0.15
# A sketch ends linearly, so each further digit costs half a pass.
_TIGHTEST_TOL = 1e-5
# No fit's seed is this large, so the sketch's draw is independent of the sample's.
_SEED = 2**32
_SHARED_STEPS = 8
_WORTH_SHARING = 2e11  # in planes × rows × n_hidden²


class Curvature:
    """The exact Hessians: Grams of all rows, later corrected by the rows that change side."""

    share = 1.0
    sampling: Sampling | None = None

    def start(self, hidden: HiddenRows, planes: Sequence[Plane]) -> np.ndarray:
        """Where Newton's method begins."""
        return coefs(planes)

    def evaluate(
        self,
        hidden: HiddenRows,
        planes: Sequence[Plane],
        coef: np.ndarray,
        screen: Screening | None = None,
    ) -> Findings:
        """One pass at `coef`, which also takes the planes' Grams there."""
        known = planes[0].active_gram is not None
        gram_coef = np.array([plane.gram_coef for plane in planes]) if known else None
        # At zero every hinge was active. Fewer will stay so than leave, so count those.
        afresh = gram_coef is None or not gram_coef.any()
        arguments = Losses.of(planes), coef, gram_coef, afresh, screen, self.sampling
        found = hidden.reduce("newton" if known else "grams", newton_pass, *arguments)
        update_grams(planes, found[2], hidden.center, afresh)
        for plane, at in zip(planes, coef, strict=True):
            plane.gram_coef, plane.gram_share = at, self.share
        return found


@dataclass
class Sketched(Curvature):
    """Grams of only some rows, where rows far outnumber hidden units.

    A row joins them with a chance p that follows its leverage, and then with 1/p times its weight.
    No p is below `share`, so `share` times a plane's own Gram is at most the true one, whatever the
    draw, and the certificate remains a bound. Rows that change side later are drawn too; that Gram
    only shapes the steps.
    """

    share: float

    def sampling(self, index: np.ndarray, leverage: np.ndarray) -> np.ndarray:
        chance = np.clip(_ROWS_PER_UNKNOWN * leverage, self.share, 1)
        return (draw(index, _SEED) < chance) / chance


class Shared(Curvature):
    """One factor for all planes, until few rows are active; then the exact Hessians.

    With many classes, Newton's first steps from zero move most rows across most hinges, and each
    move costs a row of a Gram. If H is kept, a gradient costs next to nothing. So these steps are
    taken by conjugate gradients, preconditioned by one of the Hessians at zero, which differ
    little, and for C2 = 1 not at all.
    """

    def start(self, hidden: HiddenRows, planes: Sequence[Plane]) -> np.ndarray:
        coef, losses = coefs(planes), Losses.of(planes)
        _, gradient, _, _ = self.evaluate(hidden, planes, coef)
        factor = planes[0].hessian()
        direction = -factor.solve(gradient)
        coef = step_lengths(hidden, planes, coef, direction)[:, None] * direction
        last_gradient, last_size = 0 * coef, np.full(len(planes), np.inf)
        for _ in range(_SHARED_STEPS):
            gradient = hidden.reduce("gradient", gradient_pass, losses, coef)
            gradient += [plane.penalty.times(c) for plane, c in zip(planes, coef, strict=True)]
            downhill = -factor.solve(gradient)
            size = -(gradient * downhill).sum(axis=1)
            # Polak and Ribière's rule.
            kept = (size + (last_gradient * downhill).sum(axis=1)) / last_size
            direction = downhill + np.maximum(kept, 0)[:, None] * direction
            # Scaled up, as fewer rows resist than the factor thinks, and step lengths end at 4.
            coef += 16 * step_lengths(hidden, planes, coef, 16 * direction)[:, None] * direction
            last_gradient, last_size = gradient, np.maximum(size, np.finfo(float).tiny)
        return coef


def cheapest_curvature(hidden: HiddenRows, planes: Sequence[Plane], tol: float) -> Curvature:
    """Sketched if the products that are saved outweigh one more pass, shared if they are many."""
    rows, first = hidden.rows, planes[0]
    if (share := min(plane.gram_share for plane in planes)) < 1:
        return Sketched(share)
    may_sketch = first.active_gram is None and first.loss.has_squares and tol >= _TIGHTEST_TOL
    if may_sketch and Screening.if_worthwhile(hidden, planes):
        share = max(2 * _ROWS_PER_UNKNOWN * hidden.width / rows.n_rows, _LEAST_SHARE)
        if (1 - share) * hidden.width > 1.8 * (rows.n_features + 80):
            return Sketched(share)
    much_work = len(planes) > 2 and len(planes) * rows.n_rows * hidden.width**2 > _WORTH_SHARING
    return Shared() if much_work and hidden.is_kept and not coefs(planes).any() else Curvature()


def update_grams(planes: Sequence[Plane], pieces: Pieces, center: np.ndarray, afresh: bool) -> None:
    """Use up the pieces of a pass. With `afresh`, they make up the whole of the active Grams."""
    known = planes[0].active_gram is not None
    changes, zeros = assemble(pieces, len(planes), center), packed.zeros(len(center))
    # Planes may share Grams, so none is changed in place.
    for k, plane in enumerate(planes):
        own, active = changes.pop(k, None), changes.pop(len(planes) + k, None)
        own = add(plane.own_gram if known else None, own)
        plane.own_gram = zeros if own is None else own
        plane.active_gram = add(zeros if afresh else plane.active_gram, active)


def assemble(pieces: Pieces, n: int, center: np.ndarray) -> dict[int, np.ndarray]:
    """Use up the pieces for the Grams of n planes, less the empty; equal Grams are one array."""
    grams: dict[int, np.ndarray] = {}
    kinds, common = [set(range(n)), set(range(n, 2 * n))], [None, None]
    for key in sorted(pieces):
        matrix = pieces.pop(key).matrix(center)
        for i, kind in enumerate(kinds):
            # What most planes want is added once, and taken from the others.
            if most := 2 * len(kind.intersection(key)) > n:
                common[i] = add(common[i], matrix)
            for k in kind.difference(key) if most else kind.intersection(key):
                grams[k] = add(grams.get(k), -matrix if most else matrix)
    sums = ((k, add(grams.pop(k, None), common[k // n])) for k in range(2 * n))
    return {k: gram for k, gram in sums if gram is not None}
