"""H as the solvers see it, something to walk over in tiles, and what a pass over it sums.

The gradient decides where a solver ends, and it always comes from every row. The Grams decide only
how fast it gets there. Where rows far outnumber units, they are sketched: a row joins them with a
chance p that follows its leverage hᵀA⁻¹h, and then with 1/p times its weight. No p is below some
share, so that share of a plane's own Gram is at most the true one, whatever the draw, and the
certificate remains a bound.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, TypeVar

import numpy as np

from .._core.block import Block, spans
from .._core.hashing import draw
from .._layers.hidden import HiddenLayer, tile_rows
from .._layers.products import add_weighted_rows, products
from .._passes.rows import Rows, add, cut_for
from .._passes.runner import Graph
from .._threads import map_threads, one_core
from . import packed
from .losses import Terms
from .objective import N_PROJECTIONS, Losses, Plane, penalized
from .packed import Gram, GramSum

Result = TypeVar("Result")

Pieces = dict[tuple[int, ...], Gram]
"""Sums over rows, by the Grams that each is a part of. Of n planes, plane k has the own Gram k and
the active Gram n + k."""

_ALWAYS_KEPT_BYTES = 256 * 2**20
_MOST_LOCAL_BYTES = 2**30

# Leverages add up to the number of unknowns, so more rows need no larger a sketch or working set.
# With this many sketched rows for each unknown, a step leaves about a hundredth of the gap.
ROWS_PER_UNKNOWN = 64
# A working set is on the driver: at most this share of the rows, and so many values.
_SHARE_OF_ROWS, _MOST_VALUES = 0.06, 2**25
# Each class has its own, as its plane has other rows near the hinge. More classes share them.
_MOST_LISTS = 8
# No fit's seed is this large, so the sketch's draw is independent of the sample's.
_SEED = 2**32


@dataclass(frozen=True)
class Tiles:
    """Travels to the kernels. Without a `layer`, blocks hold H in the place of X.

    Products are taken in the dtype of `center`, a point near the mean row of H. With `intercept`,
    a unit that is always 1 follows those of the layer.
    """

    layer: HiddenLayer | None
    center: np.ndarray
    intercept: bool = False

    def __call__(self, block: Block) -> Iterator[tuple[slice, np.ndarray]]:
        # A kept H is only read, so its tiles can be longer, which spreads Python's cost.
        kept = ((s, block.X[s]) for s in spans(len(block), tile_rows(len(self.center) // 4 + 1)))
        walk = kept if self.layer is None else self.layer.tiles(block.X)
        if self.intercept:
            return self._with_ones(walk)
        return ((span, tile.astype(self.center.dtype, copy=False)) for span, tile in walk)

    def whole(self, block: Block) -> Block:
        """The same rows, with all of their H in the place of X."""
        H = np.empty((len(block), len(self.center)), self.center.dtype)
        for span, tile in self(block):
            H[span] = tile
        return replace(block, X=H)

    def _with_ones(
        self, walk: Iterator[tuple[slice, np.ndarray]]
    ) -> Iterator[tuple[slice, np.ndarray]]:
        """One buffer serves all tiles, of which the first is the longest."""
        buffer = None
        for span, tile in walk:
            if buffer is None:
                buffer = np.ones((len(tile), len(self.center)), self.center.dtype)
            buffer[: len(tile), :-1] = tile
            yield span, buffer[: len(tile)]

    def __sizeof__(self) -> int:
        return self.layer.__sizeof__()


@dataclass(frozen=True)
class HiddenRows:
    """Rows with weights and targets, and the way from their X to their H."""

    rows: Rows
    tiles: Tiles
    _cut: dict[int, Rows] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def of(
        cls,
        rows: Rows,
        layer: HiddenLayer,
        sample: Block,
        dtype: str | None = None,
        intercept: bool = False,
    ) -> HiddenRows:
        """Products are in `dtype`, or else in that of the layer."""
        with one_core():
            center = with_intercept(layer.matrix(sample.X[:256]), intercept).mean(axis=0)
        return cls(rows, Tiles(layer, center.astype(dtype or layer.dtype), intercept))

    @property
    def width(self) -> int:
        return len(self.tiles.center)

    @property
    def center(self) -> np.ndarray:
        return self.tiles.center.astype(float)

    @property
    def is_float32(self) -> bool:
        return bool(self.tiles.center.dtype == np.float32)

    @property
    def rounding(self) -> float:
        """The share of f by which two passes may differ for no reason."""
        return 1e-6 if self.is_float32 else 1e-14

    @property
    def is_kept(self) -> bool:
        return self.tiles.layer is None

    def is_worth_keeping(self, n_rows: int) -> bool:
        """Whether H fits, and is small and at hand or costly to make again."""
        layer, runner = self.tiles.layer, self.rows.runner
        if layer is None:
            return False
        size, local = n_rows * self.width * np.dtype(layer.dtype).itemsize, runner.client is None
        at_hand = local and not self.rows.source.may_change and size <= _ALWAYS_KEPT_BYTES
        fits = runner.has_room_for(size) and not (local and size > _MOST_LOCAL_BYTES)
        return fits and (layer.units.is_costly or at_hand)

    def kept_if_worthwhile(self, n_rows: int) -> HiddenRows:
        """The same rows, with H kept between passes if that pays."""
        if (layer := self.tiles.layer) is None or not self.is_worth_keeping(n_rows):
            return self
        tiles = replace(self.tiles, center=self.tiles.center.astype(layer.dtype))
        kept = self.rows_now().map(tiles.whole).hold("hidden")
        return HiddenRows(kept, Tiles(None, self.tiles.center))

    def rows_now(self) -> Rows:
        """The rows, in smaller parts if the cluster has outgrown theirs."""
        threads = self.rows.runner.threads_now()
        if threads > self.rows.runner.threads and threads not in self._cut:
            self._cut.clear()
            self._cut[threads] = cut_for(self.rows, threads)
        return self._cut.get(threads, self.rows)

    def reduce(self, name: str, kernel: Callable[..., Result], *args: object) -> Result:
        """One pass of `kernel(block, tiles, *args)`; see `Rows.reduce`."""
        return self.rows_now().reduce(name, kernel, self.tiles, *args)


class StatefulPasses:
    """Passes of `kernel(block, state, tiles, losses, *args)`, which gives a new state and sums.

    A block's state stays where the block is, and is None at first.
    """

    def __init__(self, hidden: HiddenRows, losses: Losses) -> None:
        self._rows, self._arguments = hidden.rows_now(), (hidden.tiles, losses)
        self._states: Graph | None = None

    def run(self, name: str, kernel: Callable[..., tuple[object, Result]], *args: object) -> Result:
        first = () if self._states else (None,)
        self._states, sums = self._rows.reduce_and_hold(
            name, kernel, *first, *self._arguments, *args, per_part=self._states
        )
        return sums


def with_intercept(H: np.ndarray, intercept: bool) -> np.ndarray:
    """H, with a last column of ones if there is an intercept."""
    return np.hstack([H, np.ones((len(H), 1), H.dtype)]) if intercept else H


@dataclass(frozen=True)
class Screening:
    """What a pass needs to find leverages: `projections` by label, and each plane's group.

    It then brings back working sets of `size` rows, and sketches the Grams if `share` is below 1.
    """

    projections: np.ndarray
    groups: np.ndarray
    size: int
    share: float

    @classmethod
    def if_worthwhile(
        cls, hidden: HiddenRows, planes: Sequence[Plane], share: float = 1.0
    ) -> Screening | None:
        """None where a few more factorisations for each plane would cost more than a pass."""
        n_rows, n_features, width = hidden.rows.n_rows, hidden.rows.n_features, hidden.width
        known = [plane.projections for plane in planes if plane.projections is not None]
        cheap_pass = hidden.is_kept or n_rows * (n_features + 40) < 2 * len(planes) * width**2
        if cheap_pass or len(known) < len(planes):
            return None
        affordable = _MOST_VALUES // max(width, _MOST_LISTS * n_features)
        size = min(int(_SHARE_OF_ROWS * n_rows), ROWS_PER_UNKNOWN * width, affordable)
        _, first, groups = np.unique([plane.label for plane in planes], True, True)
        return cls(np.vstack([known[k] for k in first]), groups, size + 1, share)

    def leverage(self, terms: Terms, projected: np.ndarray) -> np.ndarray:
        """For each term, from a tile's products with the projections."""
        squares = np.square(projected).reshape(-1, N_PROJECTIONS, projected.shape[1])
        return terms.cost * squares.mean(axis=1)[self.groups]

    def sampling(self, index: np.ndarray, leverage: np.ndarray) -> np.ndarray:
        """The sketch's factors on the weights of the rows at `index`, perhaps by plane."""
        chance = np.clip(ROWS_PER_UNKNOWN * leverage, self.share, 1)
        return (draw(index, _SEED) < chance) / chance


@dataclass(frozen=True)
class Shortlists:
    """Lists of the `size` rows of the highest priority so far.

    `priority` has the shape (lists, rows), and is zero where a list does without the row.
    """

    rows: Block
    priority: np.ndarray
    size: int

    @classmethod
    def of(cls, rows: Block, priority: np.ndarray, size: int) -> Shortlists:
        priority = priority.copy()
        for one in priority:
            if len(at := np.flatnonzero(one)) > size:
                one[at[np.argpartition(one[at], -size)[:-size]]] = 0
        listed = np.flatnonzero(priority.any(axis=0))
        return cls(rows.take(listed), priority[:, listed], size)

    def __add__(self, other: Shortlists) -> Shortlists:
        rows = Block.join([self.rows, other.rows])
        return self.of(rows, np.hstack([self.priority, other.priority]), self.size)

    def for_label(self, label: int) -> Block:
        return self.rows.take(np.flatnonzero(self.priority[label % _MOST_LISTS]))

    def __sizeof__(self) -> int:
        return self.rows.__sizeof__() + self.priority.nbytes


class Findings(NamedTuple):
    """For each plane f, its size and its gradient; and the rows for the working sets."""

    objective: np.ndarray
    size: np.ndarray
    gradient: np.ndarray
    shortlists: Shortlists | None


def evaluate(
    hidden: HiddenRows,
    planes: Sequence[Plane],
    coef: np.ndarray,
    screen: Screening | None = None,
    bands: np.ndarray | tuple[float, float] = (0, 0),
) -> Findings:
    """One pass at `coef`, which also takes the planes' Grams there.

    With `bands`, the Grams also hold the rows so far short of their hinge, now and before.
    """
    n, known = len(planes), planes[0].active_gram is not None
    gram_coef = np.array([plane.gram_coef for plane in planes]) if known else None
    # At zero every hinge was active. Fewer will stay so than leave, so count those.
    afresh = gram_coef is None or not gram_coef.any()
    arguments = Losses.of(planes), coef, gram_coef, afresh, screen, bands
    totals, gradient, pieces, shortlists = hidden.reduce(
        "newton" if known else "grams", newton_pass, *arguments
    )
    changes, zeros = assemble(pieces, n, hidden.center), packed.zeros(hidden.width)
    # Planes may share Grams, so none is changed in place.
    for k, plane in enumerate(planes):
        if not known:
            plane.own_gram, plane.gram_share = None, screen.share if screen else 1.0
        own = add(plane.own_gram, changes.pop(k, None))
        plane.own_gram, plane.gram_coef = zeros if own is None else own, coef[k]
        plane.active_gram = add(zeros if afresh else plane.active_gram, changes.pop(n + k, None))
    return Findings(*penalized(planes, coef, totals, gradient), shortlists)


def assemble(pieces: Pieces, n: int, center: np.ndarray) -> dict[int, np.ndarray]:
    """Use up the pieces for the Grams of n planes, less the empty; equal Grams are one array."""
    grams: dict[int, np.ndarray] = {}
    kinds, common = [set(range(n)), set(range(n, 2 * n))], [None, None]
    keys = sorted(pieces)
    matrices = map_threads(lambda key: pieces.pop(key).matrix(center), keys)[::-1]
    for key in keys:
        matrix = matrices.pop()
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
    bands: np.ndarray | tuple[float, float] = (0, 0),
) -> tuple[np.ndarray, np.ndarray, Pieces, Shortlists | None]:
    """The sums of `add_loss` at `coef`, and the Grams or how they differ from those at `gram_coef`.

    With `afresh` the active Grams are whole in any case.
    """
    totals, gradient = np.zeros((2, len(coef))), np.zeros(coef.shape)
    sums, lists = _GramSums(tiles.center), losses.labels % _MOST_LISTS
    need = np.zeros((lists.max() + 1, len(block) if screen else 0), np.float32)
    planes = coef if gram_coef is None else np.vstack([coef, gram_coef])
    vectors = np.vstack([planes, *(screen.projections if screen else ())], dtype=tiles.center.dtype)
    # Two planes, or those of a regression, want much the same rows, and can share their products
    # if a row has one weight. Otherwise each plane draws by its own leverages.
    one_draw = gram_coef is None and (len(coef) <= 2 or block.y.ndim == 2)
    for span, H in tiles(block):
        terms, found, weight = losses.terms(block, span), products(vectors, H), block.weight[span]
        slack = add_loss(totals, gradient, terms, found[: len(coef)], H)
        quadratic = terms.is_quadratic(slack + bands[0])
        if screen:
            leverage = screen.leverage(terms, found[len(planes) :])
            # A missed active row blocks the step, so those count as nearer to their hinge.
            distance = np.maximum(slack, -3 * slack) + 0.05
            needs = (terms.hinged * np.sqrt(leverage) / distance).max(axis=0)
            for k in set(lists.tolist()):
                need[k, span] = needs[lists == k].max(axis=0)
            if screen.share < 1:
                deciding = (leverage * quadratic).max((0, 1)) if one_draw else leverage.max(axis=0)
                weight = weight * screen.sampling(block.index[span], deciding)
        if gram_coef is None:
            sums.add(H, terms, weight, quadratic)
        else:
            before = terms.is_quadratic(terms.slack(found[len(coef) : len(planes)]) + bands[1])
            sums.change(H, terms, weight, before & ~terms.hinged if afresh else before, quadratic)
    shortlists = Shortlists.of(block, need, screen.size) if screen else None
    return totals, gradient, sums.finish(), shortlists


class _GramSums:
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
