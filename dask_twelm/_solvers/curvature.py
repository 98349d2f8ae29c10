"""What a pass of Newton's method sums over a block of rows, and how that becomes its matrices.

The gradient decides where Newton's method ends, and it always comes from every row. The matrix
decides only how fast it gets there, so a cheaper one than the Hessian may do.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from .._core.block import Block
from .._core.hashing import draw
from .._layers.products import add_weighted_rows, products
from .._passes.rows import add
from . import packed
from .hidden_rows import HiddenRows, Tiles
from .losses import Terms
from .objective import Losses, Plane, coefs
from .packed import Gram, GramSum
from .working_set import Screening, Shortlist, priority, step_lengths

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

Pieces = dict[tuple[int, ...], Gram]
"""Sums over rows, by the Grams that each is a part of. Of n planes, plane k has the own Gram k and
the active Gram n + k."""

Findings = tuple[np.ndarray, np.ndarray, Pieces, Shortlist | None]
"""The `totals` and `gradient` of `add_loss`, pieces of Grams, and rows for a working set."""

Sampling = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""From rows' positions and leverages, perhaps by plane, to the factors on their weights."""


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


def newton_pass(
    block: Block,
    tiles: Tiles,
    losses: Losses,
    coef: np.ndarray,
    gram_coef: np.ndarray | None = None,
    afresh: bool = False,
    screen: Screening | None = None,
    sampling: Sampling | None = None,
) -> Findings:
    """The findings at `coef`, with whole Grams or with how they differ from those at `gram_coef`.

    With `afresh` the active Grams are whole in any case. Sampling needs a screening.
    """
    totals, gradient, need = np.zeros((2, len(coef))), np.zeros(coef.shape), np.zeros(len(block))
    sums = GramSums(tiles.center)
    planes = coef if gram_coef is None else np.vstack([coef, gram_coef])
    vectors = np.vstack([planes, *(screen.projections if screen else ())], dtype=tiles.center.dtype)
    # Two planes, or those of a regression, want much the same rows, and can share their products
    # if a row has one weight. Otherwise each plane draws by its own leverages.
    one_draw = gram_coef is None and (len(coef) <= 2 or block.y.ndim == 2)
    for span, H in tiles(block):
        terms, found, weight = losses.terms(block, span), products(vectors, H), block.weight[span]
        slack = add_loss(totals, gradient, terms, found[: len(coef)], H)
        quadratic = terms.is_quadratic(slack)
        if screen:
            leverage = screen.leverage(terms, found[len(planes) :])
            need[span] = priority(terms, slack, leverage)
            if sampling:
                deciding = (leverage * quadratic).max((0, 1)) if one_draw else leverage.max(axis=0)
                weight = weight * sampling(block.index[span], deciding)
        if gram_coef is None:
            sums.add(H, terms, weight, quadratic)
        else:
            before = terms.is_quadratic(terms.slack(found[len(coef) : len(planes)]))
            sums.change(H, terms, weight, before & ~terms.hinged if afresh else before, quadratic)
    shortlist = Shortlist.of(block, need, screen.size) if screen else None
    return totals, gradient, sums.finish(), shortlist


def gradient_pass(block: Block, tiles: Tiles, losses: Losses, coef: np.ndarray) -> np.ndarray:
    """The gradient of the loss alone."""
    totals, gradient = np.zeros((2, len(coef))), np.zeros(coef.shape)
    vectors = coef.astype(tiles.center.dtype)
    for span, H in tiles(block):
        add_loss(totals, gradient, losses.terms(block, span), products(vectors, H), H)
    return gradient


class GramSums:
    """Collects the pieces of some planes' Grams from the tiles of a block.

    A `weight` is by row, or by plane and row.
    """

    def __init__(self, center: np.ndarray) -> None:
        self._sums: dict[tuple[int, ...], GramSum] = defaultdict(lambda: GramSum(center))

    def add(self, H: np.ndarray, terms: Terms, weight: np.ndarray, chosen: np.ndarray) -> None:
        """Add the rows of the chosen terms."""
        if weight.ndim == 2:
            self.change(H, terms, weight, np.zeros_like(chosen), chosen)
            return
        for grams, rows in _shared_rows(_by_gram(terms, chosen) & (weight > 0)):
            self._sums[grams].add(H, np.flatnonzero(rows), weight)

    def change(
        self, H: np.ndarray, terms: Terms, weight: np.ndarray, before: np.ndarray, now: np.ndarray
    ) -> None:
        """Add the rows of terms that are newly chosen, and remove those that no longer are."""
        weight = np.broadcast_to(weight, now.shape[1:])
        if (turned := (now != before) & (weight > 0)).any():
            for sign, moved in ((1, turned & now), (-1, turned & before)):
                masks = _by_gram(terms, moved)
                for k in np.flatnonzero(masks.any(axis=1)).tolist():
                    self._sums[k,].add(H, np.flatnonzero(masks[k]), weight[k % len(weight)], sign)

    def finish(self) -> Pieces:
        return {key: self._sums.pop(key).finish() for key in list(self._sums)}


def _by_gram(terms: Terms, chosen: np.ndarray) -> np.ndarray:
    """For each Gram, the rows that have a chosen term in it."""
    chosen = chosen & (terms.cost > 0)
    return np.concatenate([chosen & ~terms.hinged, chosen & terms.hinged], axis=1).max(axis=0)


def _shared_rows(wanted: np.ndarray) -> Iterator[tuple[tuple[int, ...], np.ndarray]]:
    """Sets of Grams and the rows that they share, so that a row is multiplied few times.

    With two planes, or with classes' planes at zero, the rows fall into a few such sets, and each
    row is multiplied once. Otherwise the sets would be too many, and only what all planes want is
    shared.
    """
    n, left = len(wanted) // 2, wanted.any(axis=0)
    if n <= 2 or (wanted[:n] ^ wanted[n:])[:, left].all():
        while left.any():
            grams = wanted[:, left.argmax()]
            rows = (wanted == grams[:, None]).all(axis=0)
            left &= ~rows
            yield tuple(np.flatnonzero(grams).tolist()), rows
        return
    for first, part in ((0, wanted[:n]), (n, wanted[n:])):
        if (common := part.min(axis=0)).any():
            yield tuple(range(first, first + n)), common
        for k in np.flatnonzero((rest := part & ~common).any(axis=1)).tolist():
            yield (first + k,), rest[k]


def add_loss(
    totals: np.ndarray, gradient: np.ndarray, terms: Terms, margins: np.ndarray, H: np.ndarray
) -> np.ndarray:
    """Add a tile's share of the loss, of ½ Σ cost·(h·β)² and of the gradient; give its slacks.

    The gradient comes from the rows, as a Gram's rounding would shift the optimum.
    """
    margins = margins.astype(float)
    slack = terms.slack(margins)
    clipped = terms.clip(slack)
    derivative = terms.cost * clipped
    totals[0] += np.einsum("tij,tij->i", derivative, slack - 0.5 * clipped)
    totals[1] += 0.5 * np.einsum("tij,ij->i", terms.cost, margins * margins)
    add_weighted_rows(gradient, (terms.sign * derivative).sum(axis=0), H)
    return slack
