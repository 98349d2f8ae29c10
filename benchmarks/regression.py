"""What the twin loss, Huber's loss, the intervals and the graph do for regression.

python -m benchmarks.regression --data FOLDER noise linear wild flipped intervals graph
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.datasets import make_swiss_roll
from sklearn.linear_model import LinearRegression

from dask_twelm import (
    LapLRTELMRegressor,
    LocalLRTELMRegressor,
    LRTELMClassifier,
    LRTELMRegressor,
)

from . import datasets
from .versus_trees import NUMBERS, for_trees, load, split

DRAWS = 5
# Each has mean 0 and variance 1.
NOISES = {
    "normal": lambda rng, n: rng.normal(size=n),
    "uniform": lambda rng, n: rng.uniform(-1, 1, n) * 3**0.5,
    "Laplace": lambda rng, n: rng.laplace(size=n) / 2**0.5,
    "log-normal": lambda rng, n: (rng.lognormal(size=n) - np.e**0.5) / (np.e**2 - np.e) ** 0.5,
}


def noise(options):
    """The squared error against the true function, as a share of ridge regression's."""

    def truth(X):
        return np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2]

    models = {"ridge": {"C2": 0}, "default": {}, "C2=4": {"C2": 4}, "Huber": {"loss": "huber"}}
    for name, draw in NOISES.items():
        errors, bias = dict.fromkeys(models, 0.0), 0.0
        for seed in range(4 * DRAWS):
            rng = np.random.default_rng(seed)
            X, X_test = rng.uniform(-1, 1, (2, 1500, 3))
            y = truth(X) + 0.5 * draw(rng, len(X))
            layer = {"hidden": "gaussian", "scaling": "standard", "C1": 0.1, "random_state": seed}
            for model, settings in models.items():
                fitted = LRTELMRegressor(40, **layer, **settings).fit(X, y)
                error = fitted.predict(X_test) - truth(X_test)
                errors[model] += np.mean(error**2)
                bias += (model == "default") * error.mean() / 0.5 / (4 * DRAWS)
        shares = {model: error / errors["ridge"] for model, error in errors.items()}
        yield name, shares | {"the default's bias, in deviations": bias}


def linear(options):
    """R² on a nearly linear problem, whatever the units of y."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(10_000, 30))
    y = X @ rng.normal(size=30) + 0.3 * np.sin(2 * X[:, 0]) + rng.normal(size=len(X))
    for n in (500, 5_000):
        row = {"LinearRegression": 100 * LinearRegression().fit(X[:n], y[:n]).score(X[n:], y[n:])}
        for name, t in {"y": y, "y + 1e6": y + 1e6, "y · 1e-6": y * 1e-6}.items():
            row[name] = 100 * LRTELMRegressor(random_state=0).fit(X[:n], t[:n]).score(X[n:], t[n:])
        yield f"{n} rows", row


def wild(options):
    """R² on clean test rows, when 5% of the training targets are multiplied by 100."""
    for name in options.tables:
        X, y, X_test, y_test = split(*load(options.data, name), options.rows)
        spoiled = np.where(np.random.default_rng(0).random(len(y)) < 0.05, 100 * y, y)
        fits = {"clean": (y, "squared"), "Huber": (spoiled, "huber")}
        models = {
            k: LRTELMRegressor(loss=v[1], random_state=0).fit(X, v[0]) for k, v in fits.items()
        }
        yield name, {k: 100 * model.score(X_test, y_test) for k, model in models.items()}


def flipped(options):
    """Accuracy when a tenth of the labels is flipped, among the half farthest from the border."""
    for name in ("banknote", "spambase", "wdbc", "qsar"):
        X, y = datasets.load(name, options.data)
        scores = []
        for seed in range(DRAWS):
            rng = np.random.default_rng(seed)
            train, test = np.array_split(rng.permutation(len(y))[:2000], 2)
            model = LRTELMClassifier(200, random_state=seed).fit(X[train], y[train])
            row = {"clean": model.score(X[test], y[test])}
            far = np.argsort(-abs(model.decision_function(X[train])))[: len(train) // 2]
            labels = y[train]
            labels[rng.choice(far, len(train) // 10, replace=False)] ^= 1
            for loss in ("squared", "huber"):
                row[loss] = (
                    model.set_params(loss=loss).fit(X[train], labels).score(X[test], y[test])
                )
            scores.append(row)
        yield name, 100 * pd.DataFrame(scores).mean()


def intervals(options):
    """90% intervals: their coverage, that in the worst fifth of predictions, and their width."""
    for name in options.tables:
        X, y, X_test, y_test = split(*load(options.data, name), options.rows)
        model = LocalLRTELMRegressor(random_state=0).fit(X, y)
        trees = min(np.diff(_quantile_trees(a, y, b)).mean() for a, b in for_trees(X, X_test))
        for kind, each in {"local": model, "global": model.global_model_}.items():
            low, high = each.predict_interval(X_test).T
            inside = ((low <= y_test) & (y_test <= high))[np.argsort(low + high)]
            yield (
                f"{name}, {kind}",
                {
                    "R²": 100 * each.score(X_test, y_test),
                    "coverage": 100 * inside.mean(),
                    "worst fifth": 100 * min(map(np.mean, np.array_split(inside, 5))),
                    "width ÷ xgboost's": (high - low).mean() / trees,
                },
            )


def _quantile_trees(X, y, X_test):
    """Conformalised quantile regression (Romano, Patterson and Candès), calibrated on a tenth."""
    from xgboost import XGBRegressor

    model = XGBRegressor(
        objective="reg:quantileerror", quantile_alpha=[0.05, 0.95], enable_categorical=True
    )
    cut = len(y) // 10
    low, high = model.fit(X[cut:], y[cut:]).predict(X[:cut]).T
    margin = np.quantile(np.maximum(low - y[:cut], y[:cut] - high), 0.9 * (cut + 1) / cut)
    return model.predict(X_test) + np.array([-margin, margin])


def graph(options):
    """With 100 labelled rows: R² from those alone, and with the other rows in the graph."""
    turns = 2 * np.pi * np.tile(np.arange(72), 20) / 72
    problems = {
        "Swiss roll": make_swiss_roll(5_000, noise=0.3, random_state=0),
        "COIL-20 angles": (
            datasets.load("coil20", options.data)[0],
            np.c_[np.cos(turns), np.sin(turns)],
        ),
    }
    problems |= {name: split(*load(options.data, name), 5_000)[:2] for name in options.tables}
    for name, (X, y) in problems.items():
        scores, rows = [], getattr(X, "iloc", X)
        for seed in range(DRAWS):
            known, test, rest = np.split(
                np.random.default_rng(seed).permutation(len(y)), [100, 100 + len(y) // 7]
            )
            alone = LRTELMRegressor(random_state=seed).fit(rows[known], y[known])
            both = LapLRTELMRegressor(random_state=seed)
            both.fit(rows[known], y[known], X_unlabeled=rows[rest])
            scores.append([model.score(rows[test], y[test]) for model in (alone, both)])
        alone, both = np.mean(scores, axis=0)
        change = np.sqrt((1 - both) / (1 - alone))
        yield (
            name,
            {"labels alone": 100 * alone, "graph": 100 * both, "ratio of RMS errors": change},
        )


def main():
    parts = {part.__name__: part for part in (noise, linear, wild, flipped, intervals, graph)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--data", type=Path, required=True, help="NAME.parquet or NAME.npz files")
    parser.add_argument("--tables", nargs="*", choices=NUMBERS, default=NUMBERS)
    parser.add_argument("--rows", type=int, default=60_000, help="the most rows of a table")
    options = parser.parse_args()
    for part in map(parts.get, options.parts):
        table = pd.DataFrame(dict(part(options))).T
        print(part.__doc__, table.round(3).to_string(), sep="\n", flush=True)


if __name__ == "__main__":
    main()
