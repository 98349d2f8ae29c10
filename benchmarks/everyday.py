"""The local models on everyday tables: each part alone, beside LightGBM and CatBoost.

python -m benchmarks.everyday --data FOLDER [TASK ...]

A task is a table, split at random, or `@time` (the last fifth is the test), or `@group` (a quarter
of the groups is). No model is told of the time or the groups. The figures are test losses (log
loss, or root mean squared error) as shares of CatBoost's, and CPU times as shares of LightGBM's.
"""

import argparse
import time
from pathlib import Path

import dask
import numpy as np
import pandas as pd
from scipy.special import softmax
from sklearn.metrics import log_loss, root_mean_squared_error
from threadpoolctl import threadpool_limits

import dask_twelm

# Each table's label, whether that is a class, and the columns of its time and its groups.
TABLES = {
    "bank_marketing": ("y", True, {}),
    "credit_default": ("default_payment_next_month", True, {}),
    "amazon_access": ("ACTION", True, {}),
    "online_shoppers": ("Revenue", True, {}),
    "miami_housing": ("SALE_PRC", False, {}),
    "belgian_claim_counts": ("nclaims", False, {}),
    "employee_salaries": ("current_annual_salary", False, {}),
    "rain_australia": ("RainTomorrow", True, {"time": "Date", "group": "Location"}),
    "metro_traffic": ("traffic_volume", False, {"time": "date_time"}),
    "walmart_sales": ("Weekly_Sales", False, {"time": "Date"}),
    "avocado_prices": ("AveragePrice", False, {"time": "Date"}),
    "flights": ("late", True, {"time": "time_hour"}),
    "nls_wages": ("ln_wage", False, {"group": "idcode"}),
}
TASKS = [f"{name}@{by}".strip("@") for name, (*_, ways) in TABLES.items() for by in ways or [""]]
MOST_ROWS = 40_000


def split(folder, task):
    """The training and the test rows, each as X and y. Classes are integers, and numbers floats."""
    name, _, by = task.partition("@")
    label, has_classes, columns = TABLES[name]
    X = pd.read_parquet(folder / f"{name}.parquet").dropna(subset=label)
    y = X.pop(label).to_numpy()
    y = np.unique(y, return_inverse=True)[1] if has_classes else y.astype(float)
    rng = np.random.default_rng(7)
    rows = rng.permutation(len(y))[:MOST_ROWS]
    is_test = np.arange(len(rows)) < len(rows) // 5
    if by == "time":
        rows, is_test = rows[X[columns[by]].to_numpy()[rows].argsort(kind="stable")], is_test[::-1]
    elif by == "group":
        codes, groups = pd.factorize(X[columns[by]])
        is_test = np.isin(codes[rows], rng.permutation(len(groups))[: len(groups) // 4])
    return [(X.iloc[at].reset_index(drop=True), y[at]) for at in (rows[~is_test], rows[is_test])]


def predictions(model, X, y):
    return model.predict(X) if y.dtype.kind == "f" else model.predict_proba(X)


def make(library, prefix, y, **settings):
    return getattr(library, prefix + ("Regressor" if y.dtype.kind == "f" else "Classifier"))(
        **settings
    )


def blend(X, y, X_test, **settings):
    model = make(dask_twelm, "LocalLRTELM", y, random_state=0, **settings)
    return predictions(model.fit(X, y), X_test, y)


def planes(X, y, X_test):
    return predictions(make(dask_twelm, "LRTELM", y, random_state=0).fit(X, y), X_test, y)


def cells(X, y, X_test):
    """With the planes, which they correct."""
    return blend(X, y, X_test, trees=False)


def trees(X, y, X_test):
    """No public name gives the trees alone, so this reads the model's own parts."""
    model = make(dask_twelm, "LocalLRTELM", y, random_state=0, trees=True).fit(X, y)
    layer = model.hidden_layer_
    rows = layer.table(X_test, "trees").array
    scores = model.forest_(layer.encoding(rows) if layer.encoding else rows)
    return scores[:, 0] + y.mean() if y.dtype.kind == "f" else softmax(scores, axis=1)


def for_peers(X, X_test):
    """Text as categories, and each timestamp as a number and three of its calendar's."""
    columns, calendar = [], []
    for _, column in pd.concat([X, X_test], ignore_index=True).items():
        if column.dtype.kind == "M":
            columns.append((column - column.min()).dt.total_seconds())
            calendar += [
                1.0 * getattr(column.dt, n) for n in ("hour", "day_of_week", "day_of_year")
            ]
        elif column.dtype.kind in "biuf":
            columns.append(column.astype(float))
        else:
            columns.append(column.astype(object).fillna("").astype(str).astype("category"))
    both = pd.DataFrame(dict(enumerate(columns + calendar))).add_prefix("x")
    return both.iloc[: len(X)], both.iloc[len(X) :]


def lightgbm(X, y, X_test):
    """Small steps, stopped early on the last tenth of the rows."""
    import lightgbm as library

    (X, X_test), cut = for_peers(X, X_test), int(np.ceil(0.9 * len(y)))
    size = {"n_estimators": 3_000, "learning_rate": 0.04, "num_leaves": 50}
    draws = {"colsample_bytree": 0.7, "subsample": 0.8, "subsample_freq": 1}
    model = make(library, "LGBM", y, n_jobs=1, verbose=-1, **size, **draws)
    stop = library.early_stopping(60, verbose=False)
    model.fit(X[:cut], y[:cut], eval_set=[(X[cut:], y[cut:])], callbacks=[stop])
    return predictions(model, X_test, y)


def catboost(X, y, X_test):
    import catboost as library

    X, X_test = for_peers(X, X_test)
    model = make(library, "CatBoost", y, thread_count=1, verbose=0, allow_writing_files=False)
    return predictions(model.fit(X, y, list(X.select_dtypes("category"))), X_test, y)


MODELS = [planes, cells, trees, blend, lightgbm, catboost]


def measure(model, X, y, X_test, y_test):
    started = time.process_time()
    found = model(X, y, X_test)
    loss = root_mean_squared_error if y.dtype.kind == "f" else log_loss
    return {"loss": loss(y_test, found), "seconds": time.process_time() - started}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=TASKS, metavar="TASK", help=", ".join(TASKS))
    parser.add_argument("--data", type=Path, required=True, help="a folder of NAME.parquet files")
    options, found = parser.parse_args(), {}
    with dask.config.set(num_workers=1), threadpool_limits(1):
        X = pd.DataFrame(np.random.default_rng(0).random((2_000, 3))).add_prefix("x")
        for y in (X["x0"].to_numpy(), (X["x0"] > X["x1"]).to_numpy(int)):
            blend(X, y, X, trees=True)  # loads the compiled code before the clock starts
        for task in options.tasks:
            train, test = split(options.data, task)
            found[task] = pd.DataFrame({m.__name__: measure(m, *train, *test) for m in MODELS})
            print(task, found[task].to_string(), sep="\n", flush=True)
    for figure, unit in (("loss", "catboost"), ("seconds", "lightgbm")):
        table = pd.DataFrame({task: each.loc[figure] for task, each in found.items()}).T
        table = table.div(table[unit], axis=0)
        table.loc["geometric mean"] = np.exp(np.log(table).mean())
        print(f"\n{figure} as a share of {unit}'s\n{table.round(3).to_string()}")


if __name__ == "__main__":
    main()
