"""Default settings on raw data, against three peers with theirs.

    python -m benchmarks.accuracy --data FOLDER [SET ...]

Small sets are scored by three-fold cross-validation, large ones on a fifth of their distinct rows,
and MNIST on its own test rows.
"""

import argparse
import contextlib
import io
import json
import time
from pathlib import Path

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.impute import SimpleImputer
from sklearn.metrics import recall_score
from sklearn.model_selection import StratifiedKFold, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from benchmarks.datasets import load
from dask_twelm import LRTELMClassifier

SETS = (
    *("australian", "banknote", "breast_cancer", "diabetic", "german", "pima", "qsar", "spambase"),
    *("wdbc", "g50c", "coil20", "uspst", "nir_forages", "nir_seed"),
    *("skin", "covertype_2v4", "covertype_93k", "kddcup99_10pct", "mnist"),
)
SVC_ROWS = 15_000


def splits(name, folder):
    X, y = load(name, folder)
    if name == "mnist":
        return [(X[:60_000], X[60_000:], y[:60_000], y[60_000:])]
    if len(y) > 10_000:
        # Copies of a training row would flatter every method.
        rows = np.sort(np.unique(X, axis=0, return_index=True)[1])
        return [train_test_split(X[rows], y[rows], test_size=0.2, stratify=y[rows], random_state=0)]
    folds = StratifiedKFold(3, shuffle=True, random_state=0).split(X, y)
    return [(X[train], X[test], y[train], y[test]) for train, test in folds]


def standardised(*steps):
    return make_pipeline(SimpleImputer(), StandardScaler(), *steps)


def fit_ours(X, y):
    return LRTELMClassifier(missing="mean", random_state=0).fit(X, y).predict


def fit_svc(X, y):
    rows = np.random.default_rng(0).permutation(len(y))[:SVC_ROWS]
    return standardised(SVC(cache_size=2000)).fit(X[rows], y[rows]).predict


def fit_trees(X, y):
    return HistGradientBoostingClassifier(random_state=0).fit(X, y).predict


def fit_hpelm(X, y):
    """1,000 sigmoid units on standardised rows. It has no automatic ridge, so we pick one for it.

    A fifth of the rows judges the ridges, and all are then fitted; its Gram is made only once.
    """
    import hpelm

    scaler, (classes, codes) = standardised().fit(X), np.unique(y, return_inverse=True)
    Z, targets = scaler.transform(X).astype(float), np.eye(len(classes))[codes]
    judge = np.random.default_rng(0).random(len(y)) < 0.2
    np.random.seed(0)  # noqa: NPY002  (hpelm draws from the global generator)
    with contextlib.redirect_stdout(io.StringIO()):
        elm = hpelm.ELM(X.shape[1], len(classes), classification="c", norm=0)
        elm.add_neurons(1000, "sigm")

    def add(rows):
        for batch in np.array_split(rows, len(rows) // 1000 + 1):
            elm.nnet.add_batch(Z[batch], targets[batch])
        return elm.nnet.get_corr()

    def solve(HH, HT, ridge):
        return elm.nnet.solve_corr(HH + ridge * np.eye(len(HH)), HT)

    part, H = add(np.flatnonzero(~judge)), elm.project(Z[judge])
    ridge = max(
        10.0 ** np.arange(2, -4, -1),
        key=lambda r: np.mean((H @ solve(*part, r)).argmax(axis=1) == codes[judge]),
    )
    elm.nnet.set_B(solve(*add(np.flatnonzero(judge)), ridge))
    return lambda new: classes[elm.predict(scaler.transform(new).astype(float)).argmax(axis=1)]


METHODS = {"LRTELM": fit_ours, "SVC": fit_svc, "trees": fit_trees, "hpelm": fit_hpelm}


def timed(function, *args):
    started = time.perf_counter()
    return function(*args), time.perf_counter() - started


def compare(name, folder, methods):
    found = {method: [] for method in methods}
    for X, X_test, y, y_test in splits(name, folder):
        for method in methods:
            predict, seconds = timed(METHODS[method], X, y)
            found[method].append((100 * np.mean(predict(X_test) == y_test), seconds))
    return {method: np.mean(runs, axis=0).round(3).tolist() for method, runs in found.items()}


def calibration_error(model, X, y, n_bins=15):
    """The gap between confidence and accuracy, averaged over equal-width bins of confidence."""
    probabilities = model.predict_proba(X)
    confidence, right = probabilities.max(axis=1), model.classes_[probabilities.argmax(axis=1)] == y
    bins = np.minimum((confidence * n_bins).astype(int), n_bins - 1)
    return np.abs(np.bincount(bins, confidence - right)).sum() / len(y)


def targets(folder):
    found = {}
    for name, n_hidden in [("mnist", 1000), ("mnist", 4000), ("covertype_93k", 1000)]:
        [(X, X_test, y, y_test)] = splits(name, folder)
        model, seconds = timed(LRTELMClassifier(n_hidden, random_state=0).fit, X, y)
        found[f"{name}, L = {n_hidden}"] = {
            "accuracy": model.score(X_test, y_test),
            "calibration error": calibration_error(model, X_test, y_test),
            "seconds": seconds,
            "chosen": [model.hidden_, model.scaling_, model.C1_],
        }
    [(X, X_test, y, y_test)] = splits("covertype_2v4", folder)
    model = LRTELMClassifier(class_weight="balanced", random_state=0).fit(X, y)
    found["covertype_2v4, balanced"] = {
        "recalls": recall_score(y_test, model.predict(X_test), average=None).tolist()
    }
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("sets", nargs="*", default=[*SETS, "targets"])
    parser.add_argument("--data", help="a folder of .npz files; without it, sets are fetched")
    parser.add_argument("--output", type=Path, default=Path("results/accuracy.json"))
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    options = parser.parse_args()
    options.output.parent.mkdir(parents=True, exist_ok=True)
    results = json.loads(options.output.read_text()) if options.output.exists() else {}
    for fit in map(METHODS.get, options.methods):
        fit(np.random.default_rng(0).random((300, 4)), np.arange(300) % 2)  # imports and caches
    for name in options.sets:
        if name == "targets":
            results[name] = targets(options.data)
        else:
            results[name] = results.get(name, {}) | compare(name, options.data, options.methods)
        options.output.write_text(json.dumps(results, indent=1))
        print(name, json.dumps(results[name]), flush=True)
    if table := [results[name] for name in SETS if len(results.get(name, ())) == len(METHODS)]:
        means = {m: round(float(np.mean([row[m][0] for row in table])), 2) for m in METHODS}
        print(f"mean accuracy over {len(table)} sets: {means}")


if __name__ == "__main__":
    main()
