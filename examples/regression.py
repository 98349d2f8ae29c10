"""Predict a number with intervals, from rows of which a few have wild targets.

python examples/regression.py [PLOT.png]
"""

import sys

import numpy as np

from dask_twelm import LocalLRTELMRegressor
from dask_twelm.plot import PredictionsDisplay


def deliveries(n_rows, seed):
    """Minutes to deliver a parcel. Long trips and the rush hour are harder to foresee."""
    rng = np.random.default_rng(seed)
    km, hour, kg = rng.gamma(2, 3, n_rows), rng.uniform(6, 22, n_rows), rng.gamma(1, 4, n_rows)
    rush = np.exp(-((hour - 8) ** 2)) + np.exp(-((hour - 17.5) ** 2) / 2)
    usual = 8 + 2.5 * km * (1 + rush) + 0.3 * kg
    return np.column_stack([km, hour, kg]), usual * rng.normal(1, 0.05 + 0.1 * rush)


def main(plot="predictions.png"):
    X, minutes = deliveries(6_000, seed=0)
    minutes[::100] *= 60  # one in a hundred was entered in seconds
    model = LocalLRTELMRegressor(100, loss="huber", random_state=0).fit(X, minutes)

    X, minutes = deliveries(2_000, seed=1)
    low, high = model.predict_interval(X, coverage=0.9).T
    print(f"R² on new rows: {model.score(X, minutes):.3f}")
    print(f"inside their 90% interval: {np.mean((low <= minutes) & (minutes <= high)):.1%}")
    PredictionsDisplay.from_estimator(model, X, minutes).figure_.savefig(plot)


if __name__ == "__main__":
    main(*sys.argv[1:])
