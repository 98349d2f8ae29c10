"""Keep a model up to date, month by month, without keeping the rows.

Shops open, and prices drift. Each month is predicted first, and then learnt from.

    python examples/monthly_updates.py
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from dask_twelm import LRTELMRegressor, load


def sales(month, n_rows):
    """There are 60 shops at first, and ten more each month."""
    rng, appeal = np.random.default_rng(month + 1), np.random.default_rng(0).normal(size=1000)
    shop, price = rng.integers(0, 60 + 10 * month, n_rows), rng.uniform(1, 5, n_rows)
    X = pd.DataFrame({"shop": [f"shop {k}" for k in shop], "price": price})
    return X, 20 + 3 * appeal[shop] - (2 - 0.15 * month) * price + rng.normal(size=n_rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=3000, help="in a month")
    parser.add_argument("--n-hidden", type=int, default=100)
    options = parser.parse_args()

    first = LRTELMRegressor(options.n_hidden, decay=0.7, random_state=0)
    first.partial_fit(*sales(0, options.rows))
    with tempfile.TemporaryDirectory() as folder:
        first.save(path := Path(folder) / "sales.twelm")
        for month in range(1, 7):
            model, (X, y) = load(path), sales(month, options.rows)
            low, high = model.predict_interval(X).T
            print(
                f"Month {month}: R² if never updated {first.score(X, y):.2f}, "
                f"with updates {model.score(X, y):.2f}; "
                f"90% intervals hold {np.mean((low <= y) & (y <= high)):.2f}"
            )
            model.partial_fit(X, y).save(path)


if __name__ == "__main__":
    main()
