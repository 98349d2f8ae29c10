"""Why will this customer leave? Explain one prediction, and what drives them all."""

import argparse

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from dask_twelm import LRTELMClassifier, explain
from dask_twelm.plot import plot_explanation, plot_explanations


def customers(n_rows):
    """Customers leave if they are new, on a monthly contract, or have called often."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "contract": rng.choice(["monthly", "yearly"], n_rows),
            "months": rng.integers(1, 72, n_rows),
            "calls": rng.poisson(1.5, n_rows),
            "shoe_size": rng.normal(41, 3, n_rows).round(),
        }
    )
    risk = 2 * (table["contract"] == "monthly") - table["months"] / 20 + 0.8 * table["calls"]
    return table, risk + rng.logistic(size=n_rows) > 1.5


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", nargs="?", default="explain.png")
    options = parser.parse_args()

    X, left = customers(3200)
    model = LRTELMClassifier(50, random_state=0).fit(X[:3000], left[:3000])
    new = X[3000:]
    values = explain(model, new)

    riskiest = values.sum(axis=1).idxmax()
    print(values.loc[riskiest].round(3).to_string())
    print(f"These add up to {values.loc[riskiest].sum():.3f}")
    print(f"The probability is {model.predict_proba(new.loc[[riskiest]])[0, 1]:.3f}")
    print("Least important:", values.abs().mean().idxmin())

    figure, (one, many) = plt.subplots(1, 2, figsize=(11, 3.5), layout="constrained")
    plot_explanation(values.loc[riskiest], new.loc[riskiest], ax=one)
    plot_explanations(values, new, ax=many)
    figure.savefig(options.output)


if __name__ == "__main__":
    main()
