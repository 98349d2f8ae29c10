"""`rows_to_label`: the unlabelled rows that a classifier would learn most from."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import dask.array as da
import numpy as np
from scipy import sparse
from scipy.special import softmax

from .._core.block import Block
from .._core.hashing import row_hashes, seed_from
from .._estimators.classifier import Classifier
from .._fit.model import Scorer
from .._layers.scaling import Scaling
from .._tables.lazy import check_fixed_order
from .._types import Input, Matrix, Seed
from .arguments import require_count, require_model, unlabeled_markers
from .classification import Examiner, score_tiles
from .coverage import MOST_COMPARED, cover
from .lottery import Lottery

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
    if y is None:
        X = model._table(X, sized=True)
        n_rows = X.array.shape[0]
        y = (
            da.full(n_rows, np.nan, chunks=X.array.chunks[:1])
            if X.lazy
            else np.full(n_rows, np.nan)
        )
    size = max(MOST_COMPARED, _CANDIDATES_PER_ROW * n)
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
        scores = scorer.scores(sample.X[:MOST_COMPARED])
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
