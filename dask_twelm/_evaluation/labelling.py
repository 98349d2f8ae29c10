"""Which rows to label next, and which labels to check again."""

from __future__ import annotations

import heapq
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import partial

import dask.array as da
import numpy as np
from scipy import sparse
from scipy.special import logsumexp, softmax
from sklearn.base import clone
from sklearn.metrics import euclidean_distances, pairwise_distances_argmin_min

from .._core.block import Block
from .._core.hashing import draw, row_hashes, seed_from
from .._core.labels import encode, factorize, is_among
from .._core.sample import Folds
from .._estimators.classifier import Classifier
from .._fit.model import Scorer
from .._fit.spec import TrainingSet
from .._fit.surveying import group_by_time
from .._layers.scaling import Scaling
from .._metrics import Examiner, score_tiles
from .._passes.rows import Rows
from .._passes.survey import survey
from .._search.folds import Stratified
from .._tables.cubes import refuse_cube
from .._tables.encoding import encoded_rows
from .._tables.lazy import check_fixed_order, paired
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
        full = partial(da.full, chunks=X.array.chunks[:1]) if X.lazy else np.full
        y = full(X.array.shape[0], np.nan)
    lottery = Lottery(max(_MOST_COMPARED, _CANDIDATES_PER_ROW * n), seed_from(random_state))
    unlabeled = unlabeled_markers(model)
    with model._rows_to_score(X, y, None) as rows:
        labeled, sample = rows.reduce("sample", lottery.by_side, unlabeled, combine=lottery.both)
        if not len(sample):
            return np.empty(0, np.intp)
        doubt = _Doubt.among(sample, model._examiner())
        others = rows.map(partial(_among, unlabeled, True))
        candidates = lottery.weighted(others, sample, doubt, doubt.share)
    candidates = candidates.take(~np.isin(row_hashes(candidates.X), row_hashes(labeled.X)))
    if not len(candidates):
        return np.empty(0, np.intp)
    points, known = (_scaled(model.hidden_layer_.scaling, b.X) for b in (candidates, labeled))
    chosen = cover(points, candidates.weight, known, min(n, len(candidates)))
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


@dataclass(frozen=True)
class Lottery:
    """A row's ticket is a hash of its values. The `size` rows of least ticket per weight win."""

    size: int
    seed: int

    def by_side(self, block: Block, unlabeled: Collection[Label]) -> list[Block]:
        """A uniform sample of the labelled rows, and one of the others."""
        even = Block(block.X, block.index, block.y, np.ones(len(block)))
        return [self.winners(_among(unlabeled, side, even)) for side in (False, True)]

    def both(self, first: list[Block], second: list[Block]) -> list[Block]:
        return list(map(self.winners, first, second))

    def weighted(
        self, rows: Rows, uniform: Block, weigh: Callable[[Block], np.ndarray], mean_weight: float
    ) -> Block:
        """Rows drawn in proportion to a weight of up to 1, each with the weight that it stands for.

        No pass is made if the `uniform` sample holds them all.
        """
        if len(uniform) < self.size:
            return replace(uniform, weight=weigh(uniform))
        # Higher tickets would seldom win even at full weight, so those rows are not weighed.
        highest = min(self._tickets(uniform).max() / mean_weight, 1)
        won = rows.reduce("candidates", self._weighed, highest, weigh, combine=self.winners)
        chances = np.minimum(won.weight * (self._tickets(won) / won.weight).max(), highest)
        return replace(won, weight=won.weight / chances)

    def winners(self, *blocks: Block) -> Block:
        """The first copy of each, in the order of their tickets, which is random."""
        block = Block.join(blocks)
        tickets, first = np.unique(self._tickets(block), return_index=True)
        return block.take(first[np.sort(np.argsort(tickets / block.weight[first])[: self.size])])

    def _weighed(self, block: Block, highest: float, weigh: Callable) -> Block:
        block = block.take(self._tickets(block) <= highest)
        return self.winners(replace(block, weight=weigh(block)))

    def _tickets(self, block: Block) -> np.ndarray:
        return draw(row_hashes(block.X), self.seed)


def _among(labels: Collection[Label], wanted: bool, block: Block) -> Block:
    return block.take(is_among(block.y, labels) == wanted)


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
    if not others.shape[0]:
        return np.full(points.shape[0], np.inf)
    return pairwise_distances_argmin_min(points, others)[1]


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


def suspect_labels(
    model: Classifier,
    X: Input,
    y: Input,
    n: int,
    *,
    groups: Input = None,
    random_state: Seed = None,
) -> np.ndarray:
    """The positions in X of the `n` rows whose label is most likely wrong, worst first.

    A model agrees with the labels that it was fitted to, the wrong ones too. So the labelled rows
    are cut into five folds, and each is judged by a clone of `model` that was fitted without it.
    That costs about five fits, out of core. `model` itself is not changed.

    Parameters
    ----------
    model : a fitted classifier of this library
    X : array-like or table of shape (n_rows, n_features), in memory or lazy
    y : array-like of shape (n_rows,)
        Rows marked with -1, NaN, None or the model's marker have no label, and are never returned.
    n : int
    groups : array-like of shape (n_rows,), optional
        Rows that share a value share a fold. Without groups, the stretches of the model's
        `time_column` do, and without that, the copies of a row.
    random_state : int or RandomState, optional
        Seeds the folds and the clones. With a seed, chunking does not change them.

    Returns
    -------
    array of int
        Of length `n`, or shorter if there are fewer labelled rows. A label that no other fold has,
        such as a misspelt one, comes first.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from dask_twelm import LRTELMClassifier, suspect_labels
    >>> X, y = load_wine(return_X_y=True)
    >>> y[[3, 150]] = 2, 0  # two mistakes
    >>> model = LRTELMClassifier(50, random_state=0).fit(X, y)
    >>> sorted(suspect_labels(model, X, y, 2, random_state=0).tolist())
    [3, 150]
    """
    return find_suspects(model, X, y, n, groups, random_state).index


def find_suspects(
    model: Classifier, X: Input, y: Input, n: int, groups: Input, random_state: Seed
) -> Suspects:
    require_model(model, Classifier, "suspect_labels")
    require_count(n)
    seed, unlabeled = seed_from(random_state), unlabeled_markers(model)
    check_fixed_order(X, "X")
    X, y, groups = paired(X, y=y, groups=groups)
    # The clones get just the model's columns, since X may have more.
    table = model._table(X, sized=True)
    worst = Suspects.none(n)
    with model._unencoded_rows(table, TrainingSet(X, y, groups=groups)) as rows:
        rows = group_by_time(model._spec(), rows, table).map(partial(_among, unlabeled, False))
        folds = _deal(rows, seed)
        for k in np.unique(folds.places):
            select = partial(_outside, folds, k, unlabeled, getattr(model, "unlabeled_", ()))
            judge = _clone(model, seed)._fit(TrainingSet(table, y, groups=groups, select=select))
            held_out = rows.map(partial(_inside, folds, k))
            held_out = encoded_rows(held_out, judge.hidden_layer_.encoding, training=False)
            worst += held_out.reduce("suspects", _suspects_in, judge._examiner(), n)
    return worst


def _deal(labeled: Rows, seed: int) -> Stratified:
    """Copies of a row share a fold, however often it recurs."""
    sample = survey(labeled, seed).sample
    sample = replace(sample, y=factorize(sample.y)[1])
    folds = Stratified.of(Folds(seed, recur=False), sample)
    places = folds(sample)
    if any(len(np.unique(sample.y[places != fold])) < 2 for fold in np.unique(places)):
        raise ValueError(
            "Without one of its rows or groups, y has fewer than two classes, so no model can "
            "judge that one. Label more rows, or give smaller groups."
        )
    return folds


def _clone(model: Classifier, seed: int) -> Classifier:
    """An unfitted copy that does not search again, nor touch the model's checkpoint."""
    copy = clone(getattr(model, "best_estimator_", model)).set_params(random_state=seed)
    # A search's best estimator has its layer frozen, and that may have read the wrong labels.
    copy.set_params(hidden=model.hidden, activation=model.activation)
    return copy.set_params(checkpoint=None) if "checkpoint" in copy.get_params() else copy


def _inside(folds: Stratified, k: int, block: Block) -> Block:
    return block.take(folds(block) == k)


def _outside(
    folds: Stratified, k: int, unlabeled: Collection[Label], own: Collection[Label], block: Block
) -> Block:
    """Only a semi-supervised model learns from unlabelled rows, and only by its `own` markers."""
    is_open = is_among(block.y, unlabeled)
    return block.take(np.where(is_open, is_among(block.y, own), folds(block) != k))


@dataclass(frozen=True)
class Suspects:
    """The `n` rows with the most suspicion, worst first, and what their judges `predicted`."""

    index: np.ndarray
    suspicion: np.ndarray
    predicted: np.ndarray
    n: int

    @classmethod
    def none(cls, n: int) -> Suspects:
        return cls(np.empty(0, np.intp), np.empty(0), np.empty(0, object), n)

    def __add__(self, other: Suspects) -> Suspects:
        index, suspicion = np.r_[self.index, other.index], np.r_[self.suspicion, other.suspicion]
        predicted = np.concatenate([self.predicted, other.predicted])
        order = np.lexsort((index, -suspicion))[: self.n]
        return Suspects(index[order], suspicion[order], predicted[order], self.n)


def _suspects_in(block: Block, judge: Examiner, n: int) -> Suspects:
    worst, codes = Suspects.none(n), {label: k for k, label in enumerate(judge.classes.tolist())}
    for tile in score_tiles(block, len(codes)):
        scores = judge.scorer.scores(tile.X)
        suspicion = _suspicion(scores, encode(tile.y, codes), judge.factor)
        worst += Suspects(tile.index, suspicion, judge.classes[scores.argmax(axis=1)], n)
    return worst


def _suspicion(scores: np.ndarray, given: np.ndarray, factor: float | None) -> np.ndarray:
    """The log-odds against each row's label or, without probabilities, how far its score trails."""
    is_given = given[:, None] == np.arange(scores.shape[1])
    lead = np.where(is_given, -np.inf, scores - (scores * is_given).sum(axis=1, keepdims=True))
    against = lead.max(axis=1) if factor is None else logsumexp(factor * lead, axis=1)
    return np.where(given >= 0, against, np.inf)
