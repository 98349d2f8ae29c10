"""`explain`: Shapley values by input column.

A column is left out of a row by giving it the value of a background row. Rows are mixed after
they are encoded, so all that was made of one input column moves together.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from numbers import Integral

import dask.array as da
import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import comb

from .._compat import meta_of
from .._core.block import dense, rows_with_nan, spans
from .._core.hashing import seed_from
from .._core.labels import Matcher
from .._estimators.base import Model
from .._estimators.classifier import Classifier
from .._estimators.regressor import Regressor
from .._layers.hidden import tile_rows
from .._tables.lazy import is_lazy
from .._tables.table import Table, map_rows
from .._threads import map_threads
from .._types import Column, Input, Label, Matrix, Seed
from .evaluation import require_model

_BACKGROUND_ROWS = 100
# Up to so many columns, every coalition is tried.
_MOST_EXACT = 8
# The standard error to reach, as a share of the largest value, and the most to spend on it.
_PRECISION, _MOST_MIXED_ROWS = 0.02, 16_384


def explain(
    model: Classifier | Regressor,
    X: Input,
    *,
    label: Label = None,
    background: Input = None,
    random_state: Seed = None,
) -> pd.DataFrame:
    """How much each column moves each row's prediction away from that of the `background`.

    These are Shapley values: exact for up to eight columns, and otherwise estimated from random
    orders of the columns, to a few percent of the largest. Either way a row adds up to the model's
    answer. A row costs thousands of predictions, so of a large table, explain a sample.

    Parameters
    ----------
    model : a fitted estimator of this library
    X : array-like or table of shape (n_rows, n_features), in memory or lazy
    label : label or int, optional
        The class whose probability is explained, or whose score if the model has no probabilities.
        By default it is the second of two classes, and else each row's predicted one. For a
        regressor with several outputs, the position of one.
    background : like X, optional
        The rows to compare with; of more than 100, so many are drawn. By default they are made up
        from what the model knows of its training data.
    random_state : int or RandomState, optional
        Draws the orders. With None too, a row gets the same values in every call.

    Returns
    -------
    DataFrame
        A column for each of the model's input columns, then `baseline`, the mean answer for the
        background. It is a Dask frame for lazy X, and has the index of a pandas or Dask frame.
        Rows left out by `missing="skip"` get NaN.

    Examples
    --------
    >>> import numpy as np
    >>> from dask_twelm import LRTELMRegressor, explain
    >>> X = np.random.default_rng(0).normal(size=(500, 2))
    >>> model = LRTELMRegressor(50, random_state=0).fit(X, 10 + 3 * X[:, 0] - X[:, 1])
    >>> explain(model, [[1.0, 2.0]]).round()
        x0   x1  baseline
    0  3.0 -2.0      10.0
    """
    require_model(model, Model, "explain")
    table = model._table(X)
    explainer = Explainer.of(model, label, background, random_state)
    if is_lazy(X):
        return X.map_partitions(explainer.frame, meta=explainer.frame(meta_of(X)))
    if table.lazy:
        from dask.dataframe import from_dask_array

        return from_dask_array(explainer.values(table), explainer.names)
    index = X.index if isinstance(X, pd.DataFrame) else None
    return pd.DataFrame(explainer.values(table), index, explainer.names)


@dataclass(frozen=True)
class Explainer:
    """Explains one of the columns that `answers` gives, or with None each row's largest.

    `background` is encoded. Where it is None, rows are compared with the mean row, or if they are
    sparse with zeros, which leaves most columns nothing to explain.
    """

    model: Model
    answers: Callable[[Matrix], np.ndarray]
    column: int | None
    background: np.ndarray | None
    seed: int

    @classmethod
    def of(
        cls, model: Classifier | Regressor, label: Label, background: Input, random_state: Seed
    ) -> Explainer:
        seed = 0 if random_state is None else seed_from(random_state)
        rows = None if background is None else _drawn(model, background, seed)
        if rows is None and (profile := vars(model._planes).get("profile_")):
            # It has no words, and the columns that would hold them are zeros for empty text.
            rows = np.array(dense(model.hidden_layer_.blank_rows(len(profile.rows)).array), float)
            rows[:, : model.n_features_in_] = profile.rows
        if rows is not None and (encoding := model.hidden_layer_.encoding):
            rows = encoding(rows)
        return cls(model, *_question(model, label), rows, seed)

    @property
    def names(self) -> list[str]:
        names = self.model.hidden_layer_.feature_names
        found = [f"x{j}" for j in range(self.model.n_features_in_)] if names is None else [*names]
        last = "baseline"
        while last in found:
            last += "_"
        return [*found, last]

    def frame(self, X: pd.DataFrame) -> pd.DataFrame:
        values = self.values(self.model._table(X)) if len(X) else None
        return pd.DataFrame(values, X.index, self.names, dtype=float)

    def values(self, table: Table) -> Column:
        width, size = self.model.n_features_in_ + 1, self.model._nbytes()
        return map_rows("explain", table, self, self.model.missing, float, width, carries=size)

    def __call__(self, X: Matrix) -> np.ndarray:
        background, mean = self.background, self.model.hidden_layer_.scaling.mean
        if background is None:
            background = mean[None] * (not sparse.issparse(X))
        baselines = self.answers(background).reshape(len(background), -1).mean(axis=0)
        rows = map_threads(partial(self._row, X, background, baselines), range(X.shape[0]))
        return np.reshape(rows, (X.shape[0], self.model.n_features_in_ + 1))

    def _row(self, X: Matrix, background: np.ndarray, baselines: np.ndarray, i: int) -> np.ndarray:
        row, encoding = dense(X[[i]]), self.model.hidden_layer_.encoding
        sources = encoding.sources if encoding else np.arange(row.shape[1])
        column = self.answers(row).argmax() if self.column is None else self.column
        found = np.append(np.zeros(self.model.n_features_in_), baselines[column])
        # A column in which two rows agree has no share, and costs nothing.
        games, differing = np.nonzero((background != row) & ~(np.isnan(background) & np.isnan(row)))
        players, player_of = np.unique(sources[differing], return_inverse=True)
        plays = np.zeros((len(background), len(players)), bool)
        plays[games, player_of] = True
        places = players.searchsorted(sources).clip(max=len(players) - 1)

        def worth(games: np.ndarray, taken: Callable[[slice], np.ndarray]) -> np.ndarray:
            mixed = (
                np.where(taken(span).take(places, axis=1), row, background[games[span]])
                for span in spans(len(games), tile_rows(len(places)))
            )
            return np.concatenate([self.answers(m).reshape(len(m), -1)[:, column] for m in mixed])

        if len(players) > _MOST_EXACT:
            found[players] = _estimated(worth, plays, np.random.default_rng(self.seed))
        elif len(players):
            found[players] = _exact(worth, *plays.shape)
        return found


Worth = Callable[[np.ndarray, Callable[[slice], np.ndarray]], np.ndarray]
"""The answers for some background rows, or games, in which a coalition of columns, or players, is
taken from the explained row. The coalitions are masks, which are asked for a few at a time."""


def _exact(worth: Worth, n_games: int, n_players: int) -> np.ndarray:
    taken = np.arange(2**n_players)[:, None] >> np.arange(n_players) & 1 > 0
    games, coalitions = np.indices((n_games, len(taken))).reshape(2, -1)
    answers = worth(games, lambda span: taken[coalitions[span]]).reshape(n_games, -1).mean(axis=0)
    others = taken.sum(axis=1, keepdims=True) - taken
    return answers @ (np.where(taken, 1, -1) / (n_players * comb(n_players - 1, others)))


def _estimated(worth: Worth, plays: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """`plays` says who plays in each game. Rounds are added until it is precise, or too dear."""
    most = max(_MOST_MIXED_ROWS // (2 * plays.sum()), 1)
    rounds = _rounds(worth, plays, min(most, 2), rng)
    while True:
        values = rounds.mean(axis=(0, 1))
        variance = rounds.var(axis=0).mean(axis=0).max() / len(plays) / max(len(rounds) - 1, 1)
        if len(rounds) == most or variance**0.5 <= _PRECISION * abs(values).max():
            return values
        more = _rounds(worth, plays, min(len(rounds), most - len(rounds)), rng)
        rounds = np.concatenate([rounds, more])


def _rounds(worth: Worth, plays: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """The shares by round, game and player.

    The players join in a random order, and leave in the same. The mean of what each changes both
    times is exact where no three columns interact.
    """
    n_games, plays = len(plays), np.tile(plays, (count, 1))
    turns, sizes = (rng.random(plays.shape) - plays).argsort().argsort(), plays.sum(axis=1)
    games, steps = np.nonzero(np.arange(plays.shape[1]) < sizes[:, None])
    joining = worth(games % n_games, lambda span: turns[games[span]] < steps[span, None])
    leaving = worth(games % n_games, lambda span: turns[games[span]] >= steps[span, None])
    lead = np.zeros((len(plays), plays.shape[1] + 1))
    lead[games, steps] = (joining - leaving) / 2
    lead[np.arange(len(plays)), sizes] = -lead[:, 0]
    return (np.take_along_axis(np.diff(lead), turns, axis=1) * plays).reshape(count, n_games, -1)


def _question(
    model: Classifier | Regressor, label: Label
) -> tuple[Callable[[Matrix], np.ndarray], int | None]:
    """The model's answers to encoded rows, and which of their columns `label` asks for."""
    if isinstance(model, Regressor):
        predictor = model._predictor()
        width = predictor.width or 1
        if label is None and width == 1:
            return predictor, 0
        if not (isinstance(label, Integral) and 0 <= int(label) < width):
            raise ValueError(f"label must name an output, from 0 to {width - 1}, not {label!r}.")
        return predictor, int(label)
    classes = model.classes_.tolist()
    column = (1 if len(classes) == 2 else None) if label is None else Matcher(classes)(label)
    if label is not None and column is None:
        raise ValueError(f"label={label!r} is no class. The first ones are {classes[:10]}.")
    if model._has_probabilities:
        return model._probability_function(), column
    return partial(_decisions, model._scorer().decisions), column


def _decisions(decisions: Callable[[Matrix], np.ndarray], X: Matrix) -> np.ndarray:
    found = decisions(X)
    return np.column_stack([-found, found]) if found.ndim == 1 else found


def _drawn(model: Model, background: Input, seed: int) -> np.ndarray:
    """Some rows of the user's background, not yet encoded."""
    table = model._table(background, sized=True)
    rows, missing = table.array, table.rule_for(model.missing)
    if rows.shape[0] > _BACKGROUND_ROWS:
        rng = np.random.default_rng(seed)
        rows = rows[np.sort(rng.choice(rows.shape[0], _BACKGROUND_ROWS, replace=False))]
    rows = dense(rows.compute() if isinstance(rows, da.Array) else rows).astype(float)
    try:
        gaps = rows_with_nan(rows, missing, None, table.names)
    except ValueError as error:
        raise ValueError(f"The background cannot be used. {error}") from None
    if not len(rows := rows[~gaps] if gaps is not None and missing == "skip" else rows):
        raise ValueError("The background has no usable row. Pass some, or omit it.")
    return rows
