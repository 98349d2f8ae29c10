"""What the solvers need from one block of rows. Nothing here knows of Dask."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator

import numpy as np

from .._core.block import Block
from .._layers.products import add_weighted_rows, products
from .gram import Gram, GramSum
from .hidden_rows import Tiles
from .losses import Terms
from .objective import Losses
from .working_set import Screening, Shortlist, priority

Pieces = dict[tuple[int, ...], Gram]
"""Sums over rows, by the Grams that each is a part of. Of n planes, plane k has the own Gram k and
the active Gram n + k."""

Findings = tuple[np.ndarray, np.ndarray, Pieces, Shortlist | None]
"""The `totals` and `gradient` of `add_loss`, pieces of Grams, and rows for a working set."""

Sampling = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""From rows' positions and leverages, perhaps by plane, to the factors on their weights."""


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
