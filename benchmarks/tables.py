"""Fits on raw tables beside fits on scikit-learn's encoding, and what encoding costs.

python -m benchmarks.tables --data FOLDER [accuracy] [cost]
"""

import argparse
import time
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from dask_twelm import ELMRegressor, LRTELMClassifier

CLASSES = {
    "adult": "income",
    "diabetes130": "readmitted",
    "flights": "late",
    "hotel_bookings": "is_canceled",
    "magic": "target",
}
VALUES = {"beijing_air": "PM2.5", "california_housing": "median_house_value", "protein": "RMSD"}


def load(folder, name, n_rows):
    """At most `n_rows` random rows of a table, and their labels."""
    table, label = pd.read_parquet(folder / f"{name}.parquet"), (CLASSES | VALUES)[name]
    table = table.sample(min(n_rows, len(table)), random_state=0)
    return table.drop(columns=label), table[label]


def estimator(name, n_hidden):
    return (LRTELMClassifier if name in CLASSES else ELMRegressor)(n_hidden, random_state=0)


def by_scikit_learn(train, test):
    """Imputed and standardised numbers, and an indicator for each level seen in ten rows."""
    times = train.select_dtypes("datetime").columns
    train, test = (frame.astype(dict.fromkeys(times, "int64")) for frame in (train, test))
    numbers = make_pipeline(SimpleImputer(), StandardScaler())
    levels = OneHotEncoder(
        handle_unknown="infrequent_if_exist", min_frequency=10, sparse_output=False, dtype="float32"
    )
    encoder = make_column_transformer(
        (numbers, make_column_selector(dtype_include="number")), remainder=levels
    )
    return encoder.fit_transform(train), encoder.transform(test)


def points(model, X, y):
    """Accuracy or R², and for two classes the AUC."""
    two = len(getattr(model, "classes_", ())) == 2
    auc = roc_auc_score(y, model.decision_function(X)) if two else np.nan
    return 100 * np.array([model.score(X, y), auc])


def accuracy(options):
    print("| Table | Accuracy or R²: raw | scikit-learn | AUC: raw | scikit-learn |")
    print("|---|---|---|---|---|")
    gains = []
    for name in options.tables:
        X, y = load(options.data, name, options.rows or 60_000)
        X, X_test, y, y_test = train_test_split(X, y, test_size=0.2, random_state=0)
        raw, peer = (
            points(estimator(name, options.n_hidden).fit(train, y), test, y_test)
            for train, test in [(X, X_test), by_scikit_learn(X, X_test)]
        )
        gains.append(raw[0] - peer[0])
        print(f"| {name} | {raw[0]:.1f} | {peer[0]:.1f} | {raw[1]:.1f} | {peer[1]:.1f} |")
    print(f"The raw fit gains {np.mean(gains):+.1f} on average, and at least {min(gains):+.1f}.")


def cost(options):
    """A fit on the raw table against the same fit on an array of its encoded rows."""
    print("| Table | Rows | CPU seconds: raw | encoded beforehand | Ratio |\n|---|---|---|---|---|")
    for name in options.tables:
        X, y = load(options.data, name, options.rows or 500_000)
        model, seconds = estimator(name, options.n_hidden), []
        encoding = model.fit(X, y).hidden_layer_.encoding
        if encoding is None:
            continue
        encoded = encoding(model.hidden_layer_.table(X, name).array)
        model.set_params(missing="mean")
        for _ in range(options.repeats):
            raw = cpu_seconds(estimator(name, options.n_hidden).fit, X, y)
            seconds.append((raw, cpu_seconds(model.fit, encoded, y.to_numpy())))
        raw, ready = np.min(seconds, axis=0)
        print(f"| {name} | {len(X):,} | {raw:.2f} | {ready:.2f} | {raw / ready:.2f} |")


def cpu_seconds(function, *arguments):
    start = time.process_time()
    function(*arguments)
    return time.process_time() - start


def main():
    parts = {"accuracy": accuracy, "cost": cost}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help="accuracy, cost, or by default both")
    parser.add_argument("--data", type=Path, required=True, help="a folder with NAME.parquet")
    parser.add_argument("--tables", nargs="+", choices=CLASSES | VALUES, default=CLASSES | VALUES)
    parser.add_argument("--rows", type=int, help="by default 60,000 for accuracy, 500,000 for cost")
    parser.add_argument("--n-hidden", type=int, default=1000)
    parser.add_argument("--repeats", type=int, default=2)
    options = parser.parse_args()
    if unknown := set(options.parts) - set(parts):
        parser.error(f"{min(unknown)} is neither accuracy nor cost")
    for name in options.tables:
        if not (path := options.data / f"{name}.parquet").exists():
            parser.error(f"{path} is missing")
    for part in options.parts or parts:
        parts[part](options)


if __name__ == "__main__":
    main()
