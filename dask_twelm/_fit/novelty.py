"""How new a row is to a model, and the blend of the model's parts that suits it.

Held-out single rows show how well a model fills the gaps between its rows. A new customer or a
later month lies further away, and there the same model is sure and wrong. So a row is shared out
among four situations, each with a calibration of its own: near, far, farthest, and later.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from .._core.block import dense
from .._core.codec import require, stored
from .._core.spatial import Tree
from .._jit import compiled
from .._layers.metric import Space
from .._types import Matrix

N_SITUATIONS = 4
LATER = 3
LONGEST_TREND = 10
"""In horizons: about twice the time that the training rows span."""
MOST_CENTERS, _PAGE = 8_000, 128


class Situation(NamedTuple):
    """Each row's `shares` in the situations, and how far it lies past the end of time.

    `caution` is 1, or more where nothing like the row could be held out. Errors are taken to be so
    many times as large.
    """

    shares: np.ndarray
    caution: np.ndarray
    overshoot: np.ndarray


@stored("novelty")
@dataclass(frozen=True, eq=False)
class Novelty:
    """Measures a row's distance in `space` to the nearest of some `centers` of training rows.

    At the three `knots` a row is wholly near, far and farthest. It is later if its column `time`
    is past `end`; held-out rows reached `horizon` past theirs. A column of `levels` lists the
    encoded columns of one category, which are all zero for an unknown level. Such a level adds its
    share of `unknown` to the squared caution.
    """

    space: Space
    centers: np.ndarray
    knots: np.ndarray
    time: int | None = None
    end: float = np.inf
    horizon: float = 1.0
    levels: np.ndarray = field(default_factory=lambda: np.zeros((0, 2), np.intp))
    unknown: np.ndarray = field(default_factory=lambda: np.zeros(0))

    def check(self) -> None:
        require(np.isfinite(self.centers).all(), isinstance(self.time, int | None))

    def __call__(self, X: Matrix, only_caution: bool = False) -> Situation:
        """With `only_caution`, the shares of near, far and farthest need not be right."""
        distances = self.distances(X, self.knots[-1 if only_caution else 0])
        overshoot = np.zeros(X.shape[0])
        if self.time is not None:
            overshoot = np.fmax(dense(X[:, [self.time]])[:, 0].astype(float) - self.end, 0)
        later = overshoot > 0
        shares = np.column_stack([self.shares(distances) * ~later[:, None], later])
        beyond = np.where(later, overshoot / self.horizon, distances / self.knots[-1])
        doubt = 1 + are_unknown(X, self.levels) @ self.unknown
        caution = np.sqrt(np.maximum(beyond, 1) * doubt)
        return Situation(shares, caution, np.minimum(overshoot, LONGEST_TREND * self.horizon))

    def distances(self, X: Matrix, near_enough: float = 0.0) -> np.ndarray:
        """To the nearest centre, or to any that is `near_enough`."""
        (tree, first_page, pages), points = self._pages, self.space.points(X)
        found, room = np.empty(len(points)), np.empty(_PAGE, np.float32)
        _nearest(points, first_page[tree.leaves(points)], *pages, near_enough**2, room, found)
        return np.sqrt(found)

    def shares(self, distances: np.ndarray) -> np.ndarray:
        """In the first three situations, by linear interpolation between the knots."""
        return np.column_stack([np.interp(distances, self.knots, one) for one in np.eye(3)])

    @cached_property
    def _pages(self) -> tuple[Tree, np.ndarray, tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Each leaf's page; and pages of near centres, (pages, coordinates, `_PAGE`), in boxes."""
        centers = self.centers.astype(np.float32)
        tree = Tree.grow(centers, _PAGE, 0)
        leaves = [np.resize(at, (-(-len(at) // _PAGE), _PAGE)) for at in tree.members(centers)]
        first_page = np.cumsum([0, *map(len, leaves)])
        pages = centers[np.vstack(leaves)].transpose(0, 2, 1).copy()
        return tree, first_page, (pages, pages.min(axis=2), pages.max(axis=2))

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "_pages"}

    def __sizeof__(self) -> int:
        return self.space.nbytes + self.centers.nbytes


@compiled(fastmath={"contract", "nnan", "nsz"})
def _nearest(
    points: np.ndarray,
    starts: np.ndarray,
    pages: np.ndarray,
    low: np.ndarray,
    high: np.ndarray,
    enough: float,
    squares: np.ndarray,
    out: np.ndarray,
) -> None:
    """Squared distances. A point looks at its own page first, then at the next on either side."""
    count = len(pages)
    for i in range(len(points)):
        best = np.float32(3e38)
        for step in range(count):
            page = (starts[i] + (step // 2 + 1 if step % 2 else count - step // 2)) % count
            outside = np.float32(0)
            for j in range(points.shape[1]):
                outside += (points[i, j] - min(max(points[i, j], low[page, j]), high[page, j])) ** 2
            if outside >= best:
                continue
            for k in range(_PAGE):
                squares[k] = 0
            for j in range(points.shape[1]):
                value = points[i, j]
                for k in range(_PAGE):
                    squares[k] += (value - pages[page, j, k]) ** 2
            for k in range(_PAGE):
                best = min(best, squares[k])
            if best <= enough:
                break
        out[i] = best


def centers_of(points: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """The mean point of each group, in half precision, which is enough to tell near from far."""
    return points[groups].mean(axis=1).clip(-6e4, 6e4).astype(np.float16)


def rounded_up(times: np.ndarray | float, horizon: float) -> np.ndarray:
    """To a small step, so that an end of time is no row's own time."""
    return (np.floor(times / horizon * 500) + 1) * horizon / 500


def end_of_time(times: np.ndarray) -> float:
    """The last of some times, but for a few far past the others, which are taken for slips."""
    if not len(times := times[np.isfinite(times)]):
        return np.inf
    middle, late = np.quantile(times, [0.5, 0.995], method="higher")
    return float(times[times <= late + (late - middle) / 10].max())


def are_unknown(X: Matrix, levels: np.ndarray) -> np.ndarray:
    """For each row and each category in `levels`, whether the model does not know its level."""
    found = np.empty((X.shape[0], len(levels)), bool)
    for k, (start, stop) in enumerate(levels.tolist()):
        found[:, k] = ~dense(X[:, start:stop]).any(axis=1)
    return found


@stored("blend")
@dataclass(frozen=True, eq=False)
class Blend:
    """Turns the scores of a model's parts into one, with `weights` and `offsets` by situation.

    A trend goes on at `slope` past the end of time. Caution draws the scores of classes towards
    their `center`; numbers have none, and get wider intervals instead.
    """

    weights: np.ndarray
    offsets: np.ndarray
    slope: np.ndarray
    center: np.ndarray | None = None

    @cached_property
    def is_uniform(self) -> bool:
        """Whether its weights and offsets are the same in every situation."""
        return not (np.ptp(self.weights, axis=0).any() or np.ptp(self.offsets, axis=0).any())

    @cached_property
    def is_fixed(self) -> bool:
        """Whether it is the same for every row, however new."""
        return self.is_uniform and not self.slope.any() and self.center is None

    def __call__(self, parts: list[np.ndarray], situation: Situation | None) -> np.ndarray:
        shares = np.eye(1, N_SITUATIONS) if situation is None else situation.shares
        scores = shares @ self.offsets
        for weight, part in zip((shares @ self.weights).T, parts, strict=True):
            scores = scores + weight[:, None] * part
        if situation is None:
            return scores
        if self.center is None:
            return scores + situation.overshoot[:, None] * self.slope
        return self.center + (scores - self.center) / situation.caution[:, None]
