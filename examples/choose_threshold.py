"""Find most of a rare class with a threshold, and notice when later rows have changed."""

import numpy as np
import pandas as pd

from dask_twelm import LRTELMClassifier, choose_threshold, evaluate


def stays(n_rows, seed):
    """About one patient in eight comes back, and no patient is sure to."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "ward": rng.choice(["heart", "lung", "bone"], n_rows),
            "age": rng.integers(20, 90, n_rows),
            "earlier_stays": rng.poisson(1, n_rows),
        }
    )
    risk = (table["ward"] == "heart") + table["age"] / 40 + 0.6 * table["earlier_stays"]
    return table, risk + rng.logistic(size=n_rows) > 4.6


def report(model, X, y):
    (_, false_alarms), (missed, found) = evaluate(model, X, y)["confusion_matrix"]
    print(f"  finds {found / (found + missed):.0%}, with {false_alarms:.0f} false alarms")


def main():
    training, held_out, (X, y) = (stays(4000, seed) for seed in range(3))
    model = LRTELMClassifier(50, random_state=0).fit(*training)
    print("The likelier class")
    report(model, X, y)

    model.threshold = choose_threshold(evaluate(model, *held_out), recall=0.8)
    print(f"A threshold of {model.threshold:.3f}")
    report(model, X, y)

    renamed = X.replace({"ward": {"heart": "cardiology"}})
    for column, changes in evaluate(model, renamed, y)["drift"]["columns"].items():
        print(f"Drift in {column}: {changes}")


if __name__ == "__main__":
    main()
