"""From a Parquet folder with text, timestamps and gaps to a scored one, with no preprocessing."""

import argparse
import tempfile
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd

from dask_twelm import LRTELMClassifier, load

N_DEPOTS = 300


def parcels(n_rows, seed):
    """Parcels are late from some depots, at weekends, by the cheap service, and if unweighed."""
    rng = np.random.default_rng(seed)
    depot = rng.integers(N_DEPOTS, size=n_rows)
    table = pd.DataFrame(
        {
            "parcel": seed * n_rows + np.arange(n_rows),
            "depot": [f"depot {number}" for number in depot],
            "service": rng.choice(["express", "standard", "economy"], n_rows),
            "posted": pd.Timestamp("2024-01-01", tz="UTC")
            + pd.to_timedelta(rng.integers(365 * 24 * 60, size=n_rows), "min"),
            "kilograms": np.where(rng.random(n_rows) < 0.1, np.nan, rng.lognormal(size=n_rows)),
        }
    )
    risk = (
        np.random.default_rng(0).normal(size=N_DEPOTS)[depot]
        + 2.0 * (table["posted"].dt.day_of_week >= 5)
        + 1.0 * (table["service"] == "economy")
        + 1.5 * table["kilograms"].isna()
    )
    return table.assign(late=risk + 0.3 * rng.normal(size=n_rows) > 1.2)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--n-hidden", type=int, default=500)
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for seed, part in enumerate(["past", "new"], start=1):
            dd.from_pandas(parcels(options.rows, seed), npartitions=4).to_parquet(folder / part)

        past = dd.read_parquet(folder / "past")
        model = LRTELMClassifier(options.n_hidden, random_state=0)
        model.fit(past.drop(columns=["parcel", "late"]), past["late"])
        model.save(folder / "late.twelm")

        # The file holds the encoding, and the model finds its columns among the others by name.
        model, new = load(folder / "late.twelm"), dd.read_parquet(folder / "new")
        new["predicted"] = model.predict(new)
        new["probability"] = model.predict_proba(new)[:, 1]
        new.to_parquet(folder / "scored")

        scored = dd.read_parquet(folder / "scored")
        print(scored.head().to_string(index=False))
        print(f"Test accuracy {(scored['predicted'] == scored['late']).mean().compute():.3f}")


if __name__ == "__main__":
    main()
