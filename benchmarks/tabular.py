"""The suites that fit whole tables with default settings, beside boosted trees."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, lru_cache, partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import softmax
from sklearn import metrics

import dask_twelm

from . import data, peers
from .data import Task
from .harness import Record, Source, Suite, timed

EVERYDAY = (
    *("bank_marketing", "credit_default", "amazon_access", "online_shoppers", "miami_housing"),
    *("belgian_claim_counts", "employee_salaries", "rain_australia@time", "metro_traffic@time"),
    *("walmart_sales@time", "avocado_prices@time", "flights@time", "rain_australia@group"),
    "nls_wages@group",
)
ASIDE = ("adult", "hotel_bookings", "magic", "connect4", "diabetes130")
SMOOTH = ("california_housing", "kin40k", "protein", "pol", "beijing_air")
MOST_ROWS = 40_000
QUANTILES = (0.1, 0.9)


def estimator(prefix: str, task: Task, **settings: Any) -> Any:
    kind = "Classifier" if task.has_classes else "Regressor"
    return getattr(dask_twelm, prefix + kind)(random_state=0, **settings)


def answers(model: Any, X: Any) -> np.ndarray:
    return model.predict_proba(X) if hasattr(model, "predict_proba") else model.predict(X)


def judge(found: np.ndarray, y: np.ndarray) -> Record:
    """The loss is log loss or RMSE. Points are R², or AUC for two classes and else accuracy."""
    if found.ndim == 1:
        loss = metrics.root_mean_squared_error(y, found)
        return {"loss": loss, "points": 100 * metrics.r2_score(y, found)}
    accuracy = 100 * np.mean(found.argmax(axis=1) == y)
    return {
        "loss": -np.log(found[np.arange(len(y)), y].clip(1e-7)).mean(),
        "points": 100 * metrics.roc_auc_score(y, found[:, 1]) if found.shape[1] == 2 else accuracy,
        "accuracy": accuracy,
        "confidence": 100 * found.max(axis=1).mean(),
    }


def pinball(quantiles: np.ndarray, y: np.ndarray) -> float:
    pairs = zip(quantiles.T, QUANTILES, strict=True)
    return np.mean([metrics.mean_pinball_loss(y, found, alpha=level) for found, level in pairs])


def _scored(model: Any, X_test: Any, task: Task, fit_seconds: float) -> Record:
    found, seconds = timed(answers, model, X_test)
    return judge(found, task.y_test) | {"seconds": fit_seconds + seconds}


def peer(fit: Callable[[Task], peers.Fitted], task: Task) -> Record:
    (model, X_test), seconds = timed(fit, task)
    return _scored(model, X_test, task, seconds)


def lightgbm_quantiles(task: Task) -> Record:
    fits = [peers.stopped_lightgbm(task, objective="quantile", alpha=level) for level in QUANTILES]
    return {"pinball": pinball(np.column_stack([m.predict(X) for m, X in fits]), task.y_test)}


@cache
def warm_up() -> None:
    """Load the compiled code, so that no clock counts that."""
    X = pd.DataFrame(np.random.default_rng(0).random((1_500, 3))).add_prefix("x")
    wave = np.sin(20 * X["x0"] * X["x1"]).to_numpy()
    X["text"] = (100 * X["x2"]).astype(int).astype(str)
    for y in (wave, (wave > 0).astype(int)):
        model = estimator("LocalLRTELM", Task(X, y, X, y), hidden="learned", trees=True)
        answers(model.fit(X, y), X)


@lru_cache(4)
def fitted(prefix: str, task: Task, **settings: Any) -> tuple[Any, float]:
    warm_up()
    return timed(estimator(prefix, task, **settings).fit, task.X, task.y)


def ours(prefix: str, task: Task, **settings: Any) -> Record:
    model, seconds = fitted(prefix, task, **settings)
    record, X, y = _scored(model, task.X_test, task, seconds), task.X_test, task.y_test
    if not task.has_classes:
        low, high = model.predict_interval(X).T
        is_held = (low <= y) & (y <= high)
        fifths = np.array_split(is_held[model.predict(X).argsort()], 5)
        record["coverage"] = 100 * is_held.mean()
        record["coverage_of_worst_fifth"] = 100 * min(fifth.mean() for fifth in fifths)
        record["pinball"] = pinball(model.predict_quantiles(X, list(QUANTILES)), y)
    return record | ({"blend": model.blend_} if hasattr(model, "blend_") else {})


def trees_alone(task: Task) -> Record:
    """No public name gives these, so this reads the local model's own parts."""
    model = fitted("LocalLRTELM", task)[0]
    if model.forest_ is None:
        model = fitted("LocalLRTELM", task, trees=True)[0]
    layer = model.hidden_layer_
    rows = layer.table(task.X_test, "trees").array
    scores = model.forest_(layer.encoding(rows) if layer.encoding else rows)
    found = softmax(scores, axis=1) if task.has_classes else scores[:, 0] + task.y.mean()
    return judge(found, task.y_test)


def has_classes(case: str) -> bool:
    return data.TABLES[case.partition("@")[0]].has_classes


def load(case: str, source: Source) -> Task:
    return data.task(source.folder, case, source.most_rows or MOST_ROWS)


def _rules(case: str, source: Source) -> Task:
    return data.rules(source.most_rows or int(case))


def _covertype(case: str, source: Source) -> Task:
    return data.covertype(source.folder, source.most_rows or int(case))


LOCAL = {"local": partial(ours, "LocalLRTELM")}
MODELS = LOCAL | {"global": partial(ours, "LRTELM")}
LIGHTGBM = {"lightgbm": partial(peer, peers.stopped_lightgbm)}
PEERS = LIGHTGBM | {"catboost": partial(peer, peers.default_catboost)}
TUNED = {"tuned": partial(peer, peers.tuned_lightgbm)}
_PARTS = {"trees": trees_alone, "no-trees": partial(ours, "LocalLRTELM", trees=False)}

SUITES = {
    "everyday": Suite(
        "14 noisy tasks, split at random, in time or by group",
        EVERYDAY,
        load,
        MODELS | _PARTS,
        PEERS | TUNED,
    ),
    "aside": Suite("five tables that the blend was not designed on", ASIDE, load, LOCAL, LIGHTGBM),
    "smooth": Suite(
        "five regressions in which near rows have like targets",
        SMOOTH,
        load,
        MODELS | {"min-support-1": partial(ours, "LocalLRTELM", min_support=1)},
        PEERS | {"quantiles": lightgbm_quantiles},
    ),
    "shift": Suite(
        "the one split by group or time that `everyday` lacks",
        ["avocado_prices@group"],
        load,
        MODELS,
    ),
    "rules": Suite(
        "synthetic noisy rules, by the number of rows",
        ["50000", "200000", "2000000"],
        _rules,
        LOCAL,
        LIGHTGBM,
    ),
    "covertype": Suite(
        "Covertype, by the number of rows",
        ["50000", "541012"],
        _covertype,
        LOCAL,
        {"lightgbm": partial(peer, peers.leafy_lightgbm)},
    ),
}
