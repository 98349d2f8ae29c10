"""`partial_fit` beside one fit to all rows, and month by month beside LightGBM.

python -m benchmarks.updating --data FOLDER [tenths] [months]
"""

import argparse
import time
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
from sklearn.metrics import log_loss, r2_score, roc_auc_score

from dask_twelm import LRTELMClassifier, LRTELMRegressor

CLASSES = {
    "adult": "income",
    "amazon_access": "ACTION",
    "flights": "late",
    "hotel_bookings": "is_canceled",
    "magic": "target",
    "rain_australia": "RainTomorrow",
}
VALUES = {"california_housing": "median_house_value", "walmart_sales": "Weekly_Sales"}
MONTHLY = ["rain_australia", "walmart_sales"]


def load(options, name):
    table, label = pd.read_parquet(options.data / f"{name}.parquet"), (CLASSES | VALUES)[name]
    table = table.dropna(subset=label)
    table = table.sample(min(options.rows, len(table)), random_state=0)
    y = table.pop(label)
    return table, pd.factorize(y, sort=True)[0] if name in CLASSES else y.to_numpy()


def estimator(options, name, **settings):
    kind = LRTELMClassifier if name in CLASSES else LRTELMRegressor
    return kind(options.n_hidden, random_state=0, **settings)


def timed(function, *arguments, **more):
    start = time.process_time()
    return function(*arguments, **more), time.process_time() - start


def answers(model, X):
    """The second class's probability; or the prediction, and its 90% interval."""
    if hasattr(model, "classes_"):
        return model.predict_proba(X)[:, 1:]
    return np.column_stack([model.predict(X), model.predict_interval(X)])


def quality(name, y, found):
    """AUC and log loss, or R² and the share of the targets that the intervals hold."""
    if name in CLASSES:
        return f"{100 * roc_auc_score(y, found[:, 0]):.2f} | {log_loss(y, found[:, 0]):.4f}"
    held = ((found[:, 1] <= y) & (y <= found[:, 2])).mean() if found.shape[1] > 1 else np.nan
    return f"{100 * r2_score(y, found[:, 0]):.2f} | {held:.3f}"


def tenths(options):
    """A first batch and ten updates, all of random rows; a fifth of the table is for the test."""
    print("| Table | Model | AUC or R² | Log loss or coverage | CPU seconds |\n" + "|---" * 5 + "|")
    for name in options.tables:
        X, y = load(options, name)
        test, train = np.split(np.arange(len(X)), [len(X) // 5])
        first, *others = np.array_split(train, 11)
        model, spent = timed(estimator(options, name).partial_fit, X.iloc[first], y[first])
        lines = {"first batch": (answers(model, X.iloc[test]), spent)}
        given = estimator(options, name, hidden=model.hidden_layer_)
        spent = sum(timed(model.partial_fit, X.iloc[at], y[at])[1] for at in others)
        lines["ten updates (seconds of one)"] = answers(model, X.iloc[test]), spent / 10
        for what, at in (("last batch", others[-1]), ("all rows", train)):
            spent = timed(given.fit, X.iloc[at], y[at])[1]
            lines[f"{what}, same layer"] = answers(given, X.iloc[test]), spent
        for what, (found, spent) in lines.items():
            print(f"| {name} | {what} | {quality(name, y[test], found)} | {spent:.2f} |")


def for_lightgbm(X):
    """Text as categories, and the date as a number, a month and a day of the year."""
    date, texts = X["Date"].dt, X.select_dtypes(exclude=["number", "bool", "datetime"]).columns
    X = X.astype(dict.fromkeys(texts, "category"))
    return X.assign(Date=X["Date"].astype("int64"), month=date.month, day=date.day_of_year)


def boosted(name, X, y, earlier=None):
    """Trees are added until a fifth of the rows stop gaining; then all rows get as many."""
    settings = {"objective": "binary" if name in CLASSES else "l2", "verbose": -1, "seed": 0}
    settings |= {"learning_rate": 0.05 if name in CLASSES else 0.1, "num_threads": 1}
    cut, stop = len(X) // 5, [lightgbm.early_stopping(30, verbose=False)]
    kept, held = lightgbm.Dataset(X[cut:], y[cut:]), lightgbm.Dataset(X[:cut], y[:cut])
    trial = lightgbm.train(settings, kept, 1000, [held], init_model=earlier, callbacks=stop)
    count = trial.best_iteration - (earlier.current_iteration() if earlier else 0)
    return lightgbm.train(settings, lightgbm.Dataset(X, y), count, init_model=earlier)


def months(options):
    """Each of the last months is predicted, and then learnt from."""
    print("| Table | Model | AUC or R² | Log loss or coverage | CPU seconds a month |")
    print("|---" * 5 + "|")
    for name in MONTHLY:
        X, y = load(options, name)
        X["Date"] = pd.to_datetime(X["Date"])
        month, Z = X["Date"].dt.to_period("M").rank(method="dense").to_numpy(), for_lightgbm(X)
        last = np.unique(month)[-options.months :]
        old = month < last[0]
        ours = estimator(options, name, time_column="Date").partial_fit(X[old], y[old])
        continued = refitted = first = boosted(name, Z[old], y[old])
        order = np.concatenate([np.flatnonzero(month == each) for each in last])
        found = {"never updated": [answers(ours, X.iloc[order])]}
        found["LightGBM, never updated"] = [first.predict(Z.iloc[order])[:, None]]
        spent = dict.fromkeys(found, 0.0)
        for each in last:
            new, seen = month == each, month <= each
            results = [answers(ours, X[new])]
            results += [peer.predict(Z[new])[:, None] for peer in (continued, refitted)]
            steps = {
                "partial_fit": timed(ours.partial_fit, X[new], y[new]),
                "LightGBM, continued": timed(boosted, name, Z[new], y[new], continued),
                "LightGBM, refitted": timed(boosted, name, Z[seen], y[seen]),
            }
            _, continued, refitted = (model for model, _ in steps.values())
            for (what, (_, seconds)), result in zip(steps.items(), results, strict=True):
                found.setdefault(what, []).append(result)
                spent[what] = spent.get(what, 0) + seconds / len(last)
        for what, results in found.items():
            line = quality(name, y[order], np.vstack(results))
            print(f"| {name} | {what} | {line} | {spent[what]:.2f} |")


def main():
    parts, tables = {"tenths": tenths, "months": months}, CLASSES | VALUES
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help="tenths, months, or by default both")
    parser.add_argument("--data", type=Path, required=True, help="a folder with NAME.parquet")
    parser.add_argument("--tables", nargs="+", choices=tables, default=tables, help="for tenths")
    parser.add_argument("--rows", type=int, default=30_000)
    parser.add_argument("--n-hidden", type=int, default=300)
    parser.add_argument("--months", type=int, default=12)
    options = parser.parse_args()
    if unknown := set(options.parts) - set(parts):
        parser.error(f"{min(unknown)} is neither tenths nor months")
    for part in options.parts or parts:
        parts[part](options)


if __name__ == "__main__":
    main()
