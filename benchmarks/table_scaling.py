"""Time and peak memory from Parquet to scored Parquet, for a table and for ten times its rows.

python -m benchmarks.table_scaling [--rows 1000000] [--folder FOLDER]

Each size gets a new cluster of two workers of 2 GB. The commands run in this process, so starting
Python and the cluster is not timed.
"""

import argparse
import contextlib
import io
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
from distributed import Client, LocalCluster

from dask_twelm._cli import main as dask_twelm

from .scaling.meters import measured

FILE_ROWS = 125_000
WARM_UP_ROWS = 5_000


def orders(start, n_rows):
    """Rows with an id, text of few and of many levels, a timestamp, numbers and gaps."""
    rng = np.random.default_rng(start)
    shop, service = rng.integers(2_000, size=n_rows), rng.integers(4, size=n_rows)
    seconds, numbers = rng.integers(3 * 365 * 86_400, size=n_rows), rng.normal(size=(n_rows, 8))
    risk = np.sin(shop) + (service == 2) + np.cos(2 * np.pi * seconds / 86_400)
    risk += numbers[:, 0] * numbers[:, 1] + rng.normal(size=n_rows)
    numbers[rng.random(n_rows) < 0.05, 2] = np.nan
    return (
        pd.DataFrame(numbers)
        .add_prefix("x")
        .assign(
            id=np.char.zfill(np.arange(start, start + n_rows).astype(str), 10),
            shop=np.char.add("shop ", shop.astype(str)),
            service=np.array(["post", "courier", "freight", None])[service],
            placed=pd.to_datetime(1_600_000_000 + seconds, unit="s"),
            late=risk > 0.5,
        )
    )


def write_table(folder, n_rows):
    folder.mkdir()
    for start in range(0, n_rows, FILE_ROWS):
        rows = orders(start, min(FILE_ROWS, n_rows - start))
        rows.to_parquet(folder / f"part.{start}.parquet", index=False)


def fit_and_predict(client, table, n_hidden):
    """A record for each of the two commands."""
    model, scored = table.with_suffix(".twelm"), table.with_suffix(".parquet")
    fit = ["--labels", "late", "--drop", "id", "--n-hidden", n_hidden, "--seed", 0]
    lines = {
        "fit": [table, model, *fit],
        "predict": [model, table, scored, "--keep", "id", "--probabilities"],
    }
    where = ["--scheduler", client.scheduler.address, "--quiet", "--overwrite"]
    records = {}
    for command, line in lines.items():
        with measured(client) as records[command], contextlib.redirect_stdout(io.StringIO()):
            dask_twelm([command, *map(str, line), *where])
    n_rows = sum(pq.read_metadata(file).num_rows for file in table.iterdir())
    assert pq.read_metadata(scored).num_rows == n_rows
    return records


def measure(folder, n_rows, n_hidden):
    write_table(table := folder / f"rows-{n_rows}", n_rows)
    with (
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            memory_limit="2GB",
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
        ) as cluster,
        Client(cluster) as client,
    ):
        fit_and_predict(client, folder / "warm-up", n_hidden)  # Imports and compiled code.
        records = fit_and_predict(client, table, n_hidden)
    seconds = {f"{command}_s": record["seconds"] for command, record in records.items()}
    return {
        "rows": n_rows,
        **seconds,
        "total_s": sum(seconds.values()),
        **{peak: max(r[peak] for r in records.values()) for peak in ("driver_mb", "worker_mb")},
        "restarts": sum(record["restarts"] for record in records.values()),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000, help="of the smaller table")
    parser.add_argument("--n-hidden", type=int, default=1_000)
    parser.add_argument("--folder", help="where the tables are written for the length of the run")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=given.folder) as name:
        write_table(Path(name) / "warm-up", min(WARM_UP_ROWS, given.rows))
        small, large = (measure(Path(name), n * given.rows, given.n_hidden) for n in (1, 10))
    ratios = {key: large[key] / value for key, value in small.items() if value}
    table = pd.DataFrame([small, large, ratios], index=["small", "large", "ratio"])
    print(table.round(2).to_string(na_rep=""))


if __name__ == "__main__":
    main()
