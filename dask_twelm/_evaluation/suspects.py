"""`suspect_labels`: the rows whose labels a model that never saw them disbelieves most."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.special import logsumexp
from sklearn.base import clone

from .._core.block import Block
from .._core.hashing import seed_from
from .._core.labels import encode, factorize, is_among
from .._core.sample import Folds
from .._estimators.classifier import Classifier
from .._fit.spec import TrainingSet
from .._fit.surveying import group_by_time
from .._metrics import Examiner, score_tiles
from .._passes.rows import Rows
from .._passes.survey import survey
from .._search.folds import Stratified
from .._tables.encoding import encoded_rows
from .._tables.lazy import check_fixed_order, paired
from .._types import Input, Label, Seed
from .evaluation import require_count, require_model, unlabeled_markers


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
    # Only a semi-supervised model can learn from unlabelled rows, and only by its own markers.
    dropped = unlabeled - set(getattr(model, "unlabeled_", ()))
    worst = Suspects.none(n)
    with model._unencoded_rows(table, TrainingSet(X, y, groups=groups)) as rows:
        rows = group_by_time(model._spec(), rows, table).map(partial(_without, unlabeled))
        folds = _deal(rows, seed)
        for fold in (_Fold(folds, k, unlabeled) for k in np.unique(folds.places)):
            others = TrainingSet(table, y, groups=groups, select=partial(fold.others, dropped))
            judge = _clone(model, seed)._fit(others)
            encoding = judge.hidden_layer_.encoding
            held_out = encoded_rows(rows.map(fold.rows), encoding, training=False)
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


def _without(labels: Collection[Label], block: Block) -> Block:
    return block.take(~is_among(block.y, labels))


@dataclass(frozen=True)
class _Fold:
    """Fold number `k` of the rows that are not `unlabeled`."""

    folds: Stratified
    k: int
    unlabeled: Collection[Label]

    def rows(self, block: Block) -> Block:
        return block.take(self._holds(block))

    def others(self, dropped: Collection[Label], block: Block) -> Block:
        return _without(dropped, block.take(~self._holds(block)))

    def _holds(self, block: Block) -> np.ndarray:
        return (self.folds(block) == self.k) & ~is_among(block.y, self.unlabeled)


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
