"""The boosted trees that we compare with. Each gives its model, and the test rows in its form."""

from __future__ import annotations

import warnings
from typing import Any

import lightgbm
import numpy as np
import pandas as pd

from .data import Task

Fitted = tuple[Any, Any]

N_TRIALS = 30
_STOPPED = {"learning_rate": 0.04, "num_leaves": 50, "colsample_bytree": 0.7, "subsample": 0.8}
_MOST_TREES, _PATIENCE = 3_000, 60
# What the search draws from, each uniformly in its logarithm.
_RANGES = {
    "learning_rate": (0.02, 0.2),
    "num_leaves": (6, 200),
    "min_child_samples": (3, 200),
    "colsample_bytree": (0.35, 1.0),
    "subsample": (0.6, 1.0),
    "reg_lambda": (0.01, 30.0),
    "cat_smooth": (1.0, 100.0),
    "min_data_per_group": (5, 200),
}


def for_trees(task: Task) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Text as categories, and each timestamp as seconds, hour, weekday and day of the year."""
    columns, calendar = [], []
    rows = pd.concat(map(pd.DataFrame, (task.X, task.X_test)), ignore_index=True)
    for _, column in rows.items():
        if column.dtype.kind == "M":
            columns.append((column - column.min()).dt.total_seconds())
            parts = ("hour", "day_of_week", "day_of_year")
            calendar += [getattr(column.dt, part).astype(float) for part in parts]
        elif column.dtype.kind in "biuf":
            columns.append(column.astype(float))
        else:
            columns.append(column.astype(object).fillna("").astype(str).astype("category"))
    both = pd.DataFrame(dict(enumerate(columns + calendar))).add_prefix("x")
    return both.iloc[: len(task.y)], both.iloc[len(task.y) :]


def _lightgbm(task: Task, **settings: Any) -> lightgbm.LGBMModel:
    kind = lightgbm.LGBMClassifier if task.has_classes else lightgbm.LGBMRegressor
    return kind(subsample_freq=1, n_jobs=1, verbose=-1, **settings)


def _stopped(task: Task, X: pd.DataFrame, **settings: Any) -> lightgbm.LGBMModel:
    """Stopped on the last tenth of the rows, which in a split by time are the latest."""
    y, last = task.y, np.arange(len(X)) >= 0.9 * len(X)
    if task.has_classes:
        last[np.unique(y, return_index=True)[1]] = False
    stop = lightgbm.early_stopping(_PATIENCE, verbose=False)
    model = _lightgbm(task, n_estimators=_MOST_TREES, **settings)
    # The names that replace `eval_set` are unknown to older versions.
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The argument 'eval_set'")
        return model.fit(X[~last], y[~last], eval_set=[(X[last], y[last])], callbacks=[stop])


def stopped_lightgbm(task: Task, **settings: Any) -> Fitted:
    X, X_test = for_trees(task)
    return _stopped(task, X, **_STOPPED, **settings), X_test


def tuned_lightgbm(task: Task) -> Fitted:
    """A random search that starts at `stopped_lightgbm`. The best trial is refitted to all rows.

    Every other trial takes text as codes, since categories overfit columns of many levels.
    """
    categories, rng = for_trees(task), np.random.default_rng(0)
    codes = [X.apply(lambda c: c.cat.codes if c.dtype == "category" else c) for X in categories]
    trials = []
    for trial in range(N_TRIALS):
        settings = _drawn(rng) if trial else _STOPPED
        X, X_test = codes if trial % 2 else categories
        model = _stopped(task, X, **settings)
        [loss] = model.best_score_["valid_0"].values()
        trials.append((loss, settings | {"n_estimators": model.best_iteration_}, X, X_test))
    _, settings, X, X_test = min(trials, key=lambda trial: trial[0])
    return _lightgbm(task, **settings).fit(X, task.y), X_test


def _drawn(rng: np.random.Generator) -> dict[str, float]:
    return {
        name: type(ends[0])(np.exp(rng.uniform(*np.log(ends)))) for name, ends in _RANGES.items()
    }


def leafy_lightgbm(task: Task) -> Fitted:
    """Few and large trees, which suit labels with little noise."""
    size = {"n_estimators": 100, "num_leaves": 1023, "min_child_samples": 5, "reg_lambda": 1.0}
    X, X_test = for_trees(task)
    return _lightgbm(task, **size).fit(X, task.y), X_test


def default_catboost(task: Task) -> Fitted:
    import catboost

    X, X_test = for_trees(task)
    kind = catboost.CatBoostClassifier if task.has_classes else catboost.CatBoostRegressor
    model = kind(thread_count=1, verbose=0, allow_writing_files=False)
    return model.fit(X, task.y, list(X.select_dtypes("category"))), X_test
