"""`rows_to_label`: the unlabelled rows that a classifier would learn most from."""

from __future__ import annotations

import heapq
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

import dask.array as da
import numpy as np
from scipy import sparse
from scipy.special import softmax
from sklearn.metrics import euclidean_distances

from .._core.block import Block, spans
from .._core.hashing import draw, row_hashes, seed_from
from .._core.labels import is_among
from .._estimators.classifier import Classifier
from .._fit.model import Scorer
from .._layers.scaling import Scaling
from .._metrics import Examiner, score_tiles
from .._passes.rows import Rows
from .._tables.cubes import refuse_cube
from .._tables.lazy import check_fixed_order
from .._types import Input, Label, Matrix, Seed
from .evaluation import require_count, require_model, unlabeled_markers

# How many points are compared with each other at once.
_MOST_COMPARED = 2_000
_CANDIDATES_PER_ROW = 5
# Doubt is spread over as large a share of the rows as the model expects to get wrong, within
# these bounds. A model without probabilities gets the upper one.
_SHARES_IN_DOUBT = 0.02, 0.2


def rows_to_label(
    model: Classifier, X: Input, n: int, *, y: Input = None, random_state: Seed = None
) -> np.ndarray:
    """The positions in X of the `n` rows that are most worth labelling next.

    The model doubts a row if its two best classes score nearly the same. The batch is chosen so
    that the rows in doubt come as near as they can to a labelled one. So it holds typical rows
    from many places, and no copies. It takes at most two passes, in bounded memory.

    Parameters
    ----------
    model : a fitted classifier of this library
    X : array-like or table of shape (n_rows, n_features), in memory or lazy
    n : int
    y : array-like of shape (n_rows,), optional
        The labels so far, with -1, NaN, None or the model's marker for the other rows. Labelled
        rows are never returned, and rows near them seldom.
    random_state : int or RandomState, optional
        Draws the candidates among many rows. With a seed, chunking does not change the result.

    Returns
    -------
    array of int
        Of length `n`, or shorter if fewer distinct rows are left to label.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from dask_twelm import LRTELMClassifier, rows_to_label
    >>> X, truth = load_digits(return_X_y=True)
    >>> y = truth.copy()
    >>> y[30:] = -1
    >>> model = LRTELMClassifier(100, random_state=0).fit(X[y >= 0], y[y >= 0])
    >>> before = model.score(X, truth)
    >>> rows = rows_to_label(model, X, 30, y=y, random_state=0)
    >>> y[rows] = truth[rows]  # here a person would look at the rows
    >>> model.fit(X[y >= 0], y[y >= 0]).score(X, truth) > before + 0.05
    True
    """
    require_model(model, Classifier, "rows_to_label")
    require_count(n)
    check_fixed_order(X, "X")
    refuse_cube(X, "X", y, getattr(model, "feature_names_in_", None))
    if y is None:
        X = model._table(X, sized=True)
        n_rows = X.array.shape[0]
        y = (
            da.full(n_rows, np.nan, chunks=X.array.chunks[:1])
            if X.lazy
            else np.full(n_rows, np.nan)
        )
    size = max(_MOST_COMPARED, _CANDIDATES_PER_ROW * n)
    lottery = Lottery(unlabeled_markers(model), size, seed_from(random_state))
    with model._rows_to_score(X, y, None) as rows:
        labeled, sample = lottery.uniform(rows)
        if not len(sample):
            return np.empty(0, np.intp)
        doubt = _Doubt.among(sample, model._examiner())
        candidates, weight = lottery.weighted(rows, sample, doubt, doubt.share)
    new = ~np.isin(row_hashes(candidates.X), row_hashes(labeled.X))
    if not new.any():
        return np.empty(0, np.intp)
    candidates, scaled = candidates.take(new), partial(_scaled, model.hidden_layer_.scaling)
    chosen = cover(scaled(candidates.X), weight[new], scaled(labeled.X), min(n, len(candidates)))
    return candidates.index[chosen].astype(np.intp)


@dataclass(frozen=True)
class _Doubt:
    """1 for the row with the smallest margin, falling by a factor e with each `share` of the rows.

    It goes by rank among the sorted `margins` of a sample, so the scale of scores does not matter.
    """

    scorer: Scorer
    n_classes: int
    margins: np.ndarray
    share: float

    @classmethod
    def among(cls, sample: Block, judge: Examiner) -> _Doubt:
        scorer, factor, (least, share) = judge.scorer, judge.factor, _SHARES_IN_DOUBT
        scores = scorer.scores(sample.X[:_MOST_COMPARED])
        if factor is not None:
            share = np.clip(1 - softmax(factor * scores, axis=1).max(axis=1).mean(), least, share)
        return cls(scorer, scores.shape[1], np.sort(_margins(scores)), share)

    def __call__(self, block: Block) -> np.ndarray:
        found = [_margins(self.scorer.scores(t.X)) for t in score_tiles(block, self.n_classes)]
        rank = np.searchsorted(self.margins, np.concatenate([[], *found])) / len(self.margins)
        return np.exp(-rank / self.share)

    def __sizeof__(self) -> int:
        return self.scorer.__sizeof__()


def _margins(scores: np.ndarray) -> np.ndarray:
    second, best = np.partition(scores, -2, axis=1)[:, -2:].T
    return best - second


def _scaled(scaling: Scaling, X: Matrix) -> Matrix:
    """Rows at the distances that the hidden layer sees."""
    return scaling.split(X)[0] if sparse.issparse(X) else scaling.centered()(X)


Weigher: TypeAlias = Callable[[Block], np.ndarray]
"""Gives each row a weight above 0 and up to 1."""


@dataclass(frozen=True)
class Lottery:
    """A row's ticket is a hash of its values, and the `size` lowest tickets win."""

    unlabeled: Collection[Label]
    size: int
    seed: int

    def uniform(self, rows: Rows) -> tuple[Block, Block]:
        """A sample of the labelled rows, and one of the others, in random order."""
        labeled, others = rows.reduce("sample", self._draw)
        return labeled.rows, others.rows

    def weighted(
        self, rows: Rows, uniform: Block, weigh: Weigher, mean_weight: float
    ) -> tuple[Block, np.ndarray]:
        """Unlabelled rows drawn in proportion to their weight, and the weight each stands for.

        No pass is made if the `uniform` sample of such rows holds them all.
        """
        if len(uniform) < self.size:
            return uniform, weigh(uniform)
        # Higher tickets would seldom win even at full weight, so those rows are not weighed.
        highest = min(self._tickets(uniform).max() / mean_weight, 1)
        won = rows.reduce("candidates", partial(self._draw_weighted, highest), weigh)
        weight = won.tickets / won.keys
        return won.rows, weight / np.minimum(weight * won.keys.max(), highest)

    def _tickets(self, block: Block) -> np.ndarray:
        return draw(row_hashes(block.X), self.seed)

    def _draw(self, block: Block) -> list[_Winners]:
        is_open, tickets = is_among(block.y, self.unlabeled), self._tickets(block)
        return [
            _Winners.among(block.take(side), tickets[side], tickets[side], self.size)
            for side in (~is_open, is_open)
        ]

    def _draw_weighted(self, highest: float, block: Block, weigh: Weigher) -> _Winners:
        tickets = self._tickets(block)
        wanted = is_among(block.y, self.unlabeled) & (tickets <= highest)
        block, tickets = block.take(wanted), tickets[wanted]
        return _Winners.among(block, tickets, tickets / weigh(block), self.size)


@dataclass(frozen=True)
class _Winners:
    """The first copy of each of the rows with the lowest `keys`, in the order of their tickets."""

    rows: Block
    tickets: np.ndarray
    keys: np.ndarray
    size: int

    @classmethod
    def among(cls, rows: Block, tickets: np.ndarray, keys: np.ndarray, size: int) -> _Winners:
        first = np.unique(tickets, return_index=True)[1]
        kept = first[np.sort(np.argsort(keys[first])[:size])]
        return cls(Block(rows.X, rows.index).take(kept), tickets[kept], keys[kept], size)

    def __add__(self, later: _Winners) -> _Winners:
        tickets, keys = np.r_[self.tickets, later.tickets], np.r_[self.keys, later.keys]
        return _Winners.among(Block.join([self.rows, later.rows]), tickets, keys, self.size)

    def __sizeof__(self) -> int:
        return self.rows.__sizeof__()


def cover(points: Matrix, weight: np.ndarray, known: Matrix, n: int) -> np.ndarray:
    """The positions of `n` points, each of which most lowers

        Σ weight · (distance to the nearest point that is known or chosen)

    A near-copy of a known or chosen point lowers it by next to nothing, and an outlier by its own
    term alone. The points must be in random order: many are taken a share at a time.
    """
    chosen = np.empty(0, np.intp)
    for share in np.array_split(np.arange(len(weight)), -(-len(weight) // _MOST_COMPARED)):
        own = points[share]
        distances = euclidean_distances(own)
        nearest = np.minimum(_nearest(own, known), _nearest(own, points[chosen]))
        nearest[np.isinf(nearest)] = distances.max()
        count = n * (share[-1] + 1) // len(weight) - len(chosen)
        chosen = np.r_[chosen, share[_greedy(distances, weight[share], nearest, count)]]
    return chosen


def _nearest(points: Matrix, others: Matrix) -> np.ndarray:
    nearest = np.full(points.shape[0], np.inf)
    for span in spans(others.shape[0], _MOST_COMPARED):
        nearest = np.minimum(nearest, euclidean_distances(points, others[span]).min(axis=1))
    return nearest


def _greedy(distances: np.ndarray, weight: np.ndarray, nearest: np.ndarray, n: int) -> list[int]:
    def entry(point: int) -> tuple[float, int]:
        return -float(weight @ (nearest - distances[point]).clip(0)), point

    # A point's gain only falls, so one that still leads after its update is the best.
    heap = sorted(map(entry, range(len(weight))))
    chosen: list[int] = []
    while len(chosen) < n:
        updated = entry(heapq.heappop(heap)[1])
        if heap and updated > heap[0]:
            heapq.heappush(heap, updated)
        else:
            chosen.append(updated[1])
            nearest = np.minimum(nearest, distances[updated[1]])
    return chosen
