"""Accuracy on raw tables, beside boosted trees. Every model of ours has its defaults.

python -m benchmarks.versus_trees --data FOLDER classes numbers future needles

A table's figure is the AUC for two classes, the accuracy for more, and R² for numbers, in points.
"""

import argparse
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import r2_score, roc_auc_score

import dask_twelm

from . import datasets

# Each table's label column; the arrays of an .npz file have none.
CLASSES = {
    "covertype": None,
    "connect4": None,
    "diabetes130": "readmitted",
    "adult": "income",
    "flights": "late",
    "hotel_bookings": "is_canceled",
    "magic": "target",
}
NUMBERS = {
    "california_housing": "median_house_value",
    "beijing_air": "PM2.5",
    "kin40k": None,
    "protein": "RMSD",
    "pol": None,
}
MOST_ROWS = 60_000


def load(folder, name):
    """A table as a frame, and its numbers or class codes."""
    if (label := (CLASSES | NUMBERS)[name]) is None:
        X, y = datasets.load(name, folder)
        X = pd.DataFrame(X).add_prefix("x")
    else:
        X = pd.read_parquet(folder / f"{name}.parquet")
        y = X.pop(label).to_numpy()
    return X, np.unique(y, return_inverse=True)[1] if name in CLASSES else y.astype(float)


def split(X, y, most_rows=MOST_ROWS, by=None):
    """Some random rows, of which a fifth is for the test: at random, or the last `by` a column."""
    rows = np.random.default_rng(7).permutation(len(y))[:most_rows]
    if by is not None:
        rows = rows[np.argsort(X[by].to_numpy()[rows], kind="stable")[::-1]]
    test, train = np.split(rows, [len(rows) // 5])
    return [part for at in (train, test) for part in (X.iloc[at].reset_index(drop=True), y[at])]


def points(model, X, y):
    if y.dtype.kind == "f":
        return 100 * r2_score(y, model.predict(X))
    if len(model.classes_) == 2:
        return 100 * roc_auc_score(y, model.predict_proba(X)[:, 1])
    return 100 * np.mean(model.predict(X) == y)


def ours(X, y, X_test, y_test, **settings):
    """The figures of the local model and of the global one within it."""
    kind = "Regressor" if y.dtype.kind == "f" else "Classifier"
    model = getattr(dask_twelm, f"LocalLRTELM{kind}")(random_state=0, **settings).fit(X, y)
    found = {"local": model, "global": model.global_model_}
    return {name: points(each, X_test, y_test) for name, each in found.items()}


def for_trees(X, X_test, time_column=None):
    """Both frames with times as numbers, in each of the forms that trees may do best with.

    Text comes as categories and as codes. A column that orders the rows comes or is left out.
    """
    both = pd.concat([X, X_test], ignore_index=True)
    both = both.astype(dict.fromkeys(both.select_dtypes("datetime"), "int64"))
    text = both.select_dtypes(exclude=["number", "bool"]).columns
    forms = [both.astype(dict.fromkeys(text, "category"))]
    if len(text):
        forms.append(both.assign(**{name: forms[0][name].cat.codes for name in text}))
    if time_column:
        forms += [form.drop(columns=time_column) for form in forms]
    return [(form[: len(X)], form[len(X) :]) for form in forms]


def xgboost(X, y, stopped=False):
    """The defaults, or up to 2,000 trees that are stopped on a tenth of the rows."""
    import xgboost as library

    Trees = library.XGBRegressor if y.dtype.kind == "f" else library.XGBClassifier
    if not stopped:
        return Trees(enable_categorical=True).fit(X, y)
    settings = {"max_depth": 8, "learning_rate": 0.1, "early_stopping_rounds": 30}
    model, cut = Trees(n_estimators=2_000, enable_categorical=True, **settings), len(X) // 10
    return model.fit(X[cut:], y[cut:], eval_set=[(X[:cut], y[:cut])], verbose=False)


def lightgbm(X, y):
    import lightgbm as library

    Trees = library.LGBMRegressor if y.dtype.kind == "f" else library.LGBMClassifier
    return Trees(verbose=-1).fit(X, y)


PEERS = {"xgboost": xgboost, "stopped": partial(xgboost, stopped=True), "LightGBM": lightgbm}


def compare(options, problems):
    """A row of figures for each (name, split, settings of ours), and their means."""
    table = {}
    for name, (X, y, X_test, y_test), settings in problems:
        started, row = time.process_time(), {}
        if "ours" in options.models:
            row = ours(X, y, X_test, y_test, **settings)
            row["our CPU s"] = time.process_time() - started
        for peer in filter(options.models.__contains__, PEERS):
            encodings = for_trees(X, X_test, **settings)
            row[peer] = max(points(PEERS[peer](a, y), b, y_test) for a, b in encodings)
        table[name] = row
        print(name, *(f"{key} {value:.2f}" for key, value in row.items()), sep=", ", flush=True)
    table = pd.DataFrame(table).T
    table.loc["mean"] = table.mean()
    print(table.round(2).to_string(), flush=True)


def tables(names, options):
    chosen = [name for name in names if name in options.tables]
    compare(options, ((n, split(*load(options.data, n), options.rows), {}) for n in chosen))


def future(options):
    """Trained on the first four fifths in time, and tested on the rest."""

    def problems():
        for name in filter(options.tables.__contains__, ("flights", "beijing_air")):
            X, y = load(options.data, name)
            if "time_hour" not in X:
                X["time_hour"] = pd.to_datetime(X[["year", "month", "day", "hour"]])
            yield name, split(X, y, options.rows, "time_hour"), {"time_column": "time_hour"}

    compare(options, problems())


def needles(options):
    """Five useful columns, the first, among 205."""
    X = np.random.default_rng(0).standard_normal((options.rows, 205))
    y = 1 * (np.sin(3 * X[:, 0]) + X[:, 1] * X[:, 2] + X[:, 3] - abs(X[:, 4]) + 0.8 > 0)
    parts = split(pd.DataFrame(X).add_prefix("x"), y)
    compare(options, [("needles", parts, {})])
    model = dask_twelm.LRTELMClassifier(random_state=0).fit(*parts[:2])
    print("the most important columns:", *np.argsort(-model.feature_importances_)[:6])


def main():
    parts = {
        "classes": partial(tables, CLASSES),
        "numbers": partial(tables, NUMBERS),
        "future": future,
        "needles": needles,
    }
    names, models = [*CLASSES, *NUMBERS], ["ours", *PEERS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--data", type=Path, required=True, help="NAME.parquet or NAME.npz files")
    parser.add_argument("--tables", nargs="+", choices=names, default=names)
    parser.add_argument("--models", nargs="+", choices=models, default=models)
    parser.add_argument("--rows", type=int, default=MOST_ROWS, help="the most rows of a table")
    options = parser.parse_args()
    for part in options.parts:
        parts[part](options)


if __name__ == "__main__":
    main()
