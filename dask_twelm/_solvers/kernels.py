"""What Newton's method needs from one block of rows. Nothing here knows of Dask."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._data.block import Block
from .._layers.products import products
from . import packed
from .gram import Gram, GramSum
from .hidden_rows import Tiles
from .line_search import slope_changes
from .objective import Losses, Plane, Terms
from .sketch import Sketch
from .watchlist import Lookout, Watchlist, urgency

Grams = dict[Any, Gram]
Findings = tuple[np.ndarray, np.ndarray, Grams, Watchlist | None]
"""Each plane's loss and its gradient, some Grams, and the rows to watch."""


class _Step(NamedTuple):
    """A tile of H, and what is known of its rows; `leverage` is only with a lookout."""

    row_numbers: np.ndarray
    tile: np.ndarray
    terms: Terms
    active: np.ndarray
    leverage: Any
    other_margins: np.ndarray

    def greatest_leverage(self) -> np.ndarray:
        """Over the planes whose Hessian holds the row."""
        return (self.leverage * (self.active | ~self.terms.hinged)).max(axis=0)


class _Sweep:
    """A walk over a block that sums loss and gradient at `coef`, and may keep a lookout."""

    def __init__(
        self, block: Block, tiles: Tiles, losses: Losses, coef: np.ndarray, lookout: Lookout | None
    ) -> None:
        self.block, self.tiles, self.losses = block, tiles, losses
        self.coef, self.lookout = coef, lookout
        self.loss, self.gradient = np.zeros(len(coef)), np.zeros(coef.shape)
        self.urgency = np.zeros(len(block))
        self.sums: dict[Any, GramSum] = defaultdict(lambda: GramSum(tiles.center))

    def walk(self, *others: np.ndarray) -> Iterator[_Step]:
        probes = self.lookout.probes if self.lookout else self.coef[:0]
        vectors = np.vstack([self.coef, probes, *others], dtype=self.tiles.center.dtype)
        first, last = len(self.coef), len(self.coef) + len(probes)
        for span, tile in self.tiles(self.block):
            terms = self.losses.terms(self.block, span)
            found = products(vectors, tile)
            margins, probed, other_margins = found[:first], found[first:last], found[last:]
            slack = terms.slack(margins)
            add_loss(self.loss, self.gradient, terms, slack, tile)
            leverage = self.lookout.leverage(terms, probed) if self.lookout else None
            if leverage is not None:
                self.urgency[span] = urgency(terms, slack, leverage)
            active = terms.hinged & (slack > 0)
            yield _Step(self.block.index[span], tile, terms, active, leverage, other_margins)

    def findings(self) -> Findings:
        grams = {key: self.sums.pop(key).finish() for key in list(self.sums)}
        lookout = self.lookout
        watchlist = Watchlist.of(self.block, self.urgency, lookout.size) if lookout else None
        return self.loss, self.gradient, grams, watchlist


def first_pass(
    block: Block,
    tiles: Tiles,
    losses: Losses,
    coef: np.ndarray,
    lookout: Lookout | None = None,
    sketch: Sketch | None = None,
) -> Findings:
    """The findings at `coef`, with the pieces for `assemble_grams`. A sketch needs a lookout."""
    sweep = _Sweep(block, tiles, losses, coef, lookout)
    for step in sweep.walk():
        own, active, weight = ~step.terms.hinged, step.active, step.terms.weight
        if sketch:
            # One draw for all planes, as they share products.
            weight = weight * sketch.factors(step.row_numbers, step.greatest_leverage())
        if _all_active(losses, coef):
            active[:] = False
        elif _is_pair(losses):
            own &= ~active[::-1]
        counted = weight > 0
        for kind, masks in (("own", own & counted), ("active", active & counted)):
            for k in np.flatnonzero(masks.any(axis=1)).tolist():
                sweep.sums[kind, k].add(step.tile, np.flatnonzero(masks[k]), weight[k])
    return sweep.findings()


def assemble_grams(planes: Sequence[Plane], pieces: Grams, center: np.ndarray) -> None:
    """Give the planes, one for each class, the Grams that `first_pass` found for them.

    A row is multiplied once where that will do. From zero, a plane's active rows are the other
    classes' own rows. With two classes, its active rows are a part of the other's own rows.
    """

    def matrices(kind: str) -> list[np.ndarray]:
        found = [pieces.pop((kind, k), None) for k in range(len(planes))]
        return [gram.matrix(center) if gram else packed.zeros(len(center)) for gram in found]

    losses, coef = Losses.of(planes), np.array([plane.coef for plane in planes])
    active, own = matrices("active"), matrices("own") if losses.twin else []
    if _all_active(losses, coef):
        total = sum(own[1:], own[0])
        active = own[::-1] if len(own) == 2 else [total - gram for gram in own]
    elif _is_pair(losses):
        own = [own[0] + active[1], own[1] + active[0]]
    for k, plane in enumerate(planes):
        plane.own_gram, plane.active_gram = own[k] if own else None, active[k]
        plane.gram_coef = plane.coef


def _all_active(losses: Losses, coef: np.ndarray) -> bool:
    return losses.twin and not coef.any()


def _is_pair(losses: Losses) -> bool:
    return losses.twin and len(losses.labels) == 2


def next_pass(
    block: Block,
    tiles: Tiles,
    losses: Losses,
    coef: np.ndarray,
    gram_coef: np.ndarray | None,
    lookout: Lookout | None,
) -> Findings:
    """The findings at `coef`, with how the active Grams differ from those at `gram_coef`.

    Without `gram_coef`, they differ from nothing.
    """
    sweep = _Sweep(block, tiles, losses, coef, lookout)
    others = [] if gram_coef is None else [gram_coef]
    for _, tile, terms, active, _, old_margins in sweep.walk(*others):
        was_active = gram_coef is not None and terms.hinged & (terms.slack(old_margins) > 0)
        turned = (active != was_active) & (terms.weight > 0)
        for k in np.flatnonzero(turned.any(axis=1)).tolist():
            sweep.sums[k].add(tile, np.flatnonzero(turned[k] & active[k]), terms.weight[k])
            sweep.sums[k].add(tile, np.flatnonzero(turned[k] & ~active[k]), terms.weight[k], -1)
    return sweep.findings()


def gradient_pass(block: Block, tiles: Tiles, losses: Losses, coef: np.ndarray) -> np.ndarray:
    """The loss's gradient at `coef`."""
    sweep = _Sweep(block, tiles, losses, coef, None)
    for _ in sweep.walk():
        pass
    return sweep.gradient


def scouting_pass(
    block: Block, tiles: Tiles, losses: Losses, coef: np.ndarray, lookout: Lookout
) -> tuple[np.ndarray, Watchlist]:
    """The loss's gradient at `coef`, and the rows that would add the most to its Hessian."""
    sweep = _Sweep(block, tiles, losses, coef, lookout)
    weightiest = [step.greatest_leverage() for step in sweep.walk()]
    return sweep.gradient, Watchlist.of(block, np.concatenate([[], *weightiest]), lookout.size)


def line_pass(
    block: Block, tiles: Tiles, losses: Losses, coef: np.ndarray, direction: np.ndarray
) -> Any:
    """The loss's `slope_changes` along coef + t·direction."""
    total: Any = 0.0
    both = np.vstack([coef, direction], dtype=tiles.center.dtype)
    for span, tile in tiles(block):
        terms = losses.terms(block, span)
        margins, speed = np.split(products(both, tile).astype(float), 2)
        total += slope_changes(terms, terms.slack(margins), terms.sign * speed)
    return total


def add_loss(
    loss: np.ndarray, gradient: np.ndarray, terms: Terms, slack: np.ndarray, tile: np.ndarray
) -> None:
    """Add a tile's share. It comes from the rows: a Gram's rounding would shift the optimum."""
    residual = terms.cost * terms.counts(slack) * slack
    loss += 0.5 * np.einsum("ij,ij->i", residual, slack)
    pulls = (terms.sign * residual).astype(tile.dtype)
    # BLAS repacks the tile for a matrix product, which two vectors do not repay.
    gradient += pulls @ tile if len(pulls) > 2 else [pull @ tile for pull in pulls]
