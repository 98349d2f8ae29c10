import numpy as np
import pandas as pd
from sklearn.datasets import load_iris

X, Y = load_iris(return_X_y=True)
SPECIES = np.array(["setosa", "versicolor", "virginica"])[Y]
FRAME = pd.DataFrame(X, columns=list("abcd")).assign(species=SPECIES, note="text")
SETTINGS = {"n_hidden": 20, "hidden": "gaussian", "C1": 0.1, "random_state": 0}
FLAGS = "--estimator lrtelm --n-hidden 20 --hidden gaussian --C1 .1 --seed 0"


def parcels(n_rows=120):
    """A raw table with an id, text, codes, dates, booleans and gaps, and the label "late"."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "id": [f"{row:04}" for row in range(n_rows)],
            "service": rng.choice(np.array(["express", "None", None]), n_rows),
            "depot": rng.choice(["007", "7", "north"], n_rows),
            "posted": pd.date_range("2024-01-01", periods=n_rows, freq="7h"),
            "kilograms": np.where(rng.random(n_rows) < 0.1, np.nan, rng.random(n_rows).round(3)),
            "insured": rng.random(n_rows) < 0.5,
        }
    )
    return table.assign(late=(table["depot"] == "7") ^ (table["kilograms"] > 0.8))
