"""The data of all benchmarks: public sets from a folder, their splits, and synthetic rows."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import dask
import dask.array as da
import numpy as np
import pandas as pd
from scipy.special import expit

Pair = tuple[np.ndarray, np.ndarray]
Maker = Callable[[int, int], Pair]
"""From a number of rows and a seed, to X and y."""

MOST_TEST_ROWS = 40_000
# The seeds below this one are those of a synthetic set's blocks.
WORLD_SEED, TEST_SEED = 2**31, 2**31 + 1


class BadInput(Exception):
    """The data or the arguments will not do, for the reason given."""


@dataclass(frozen=True)
class Columns:
    """A table's label, whether that is a class, and the columns of its time and its groups."""

    label: str
    has_classes: bool
    time: str | None = None
    group: str | None = None


# A table is NAME.parquet, or if it is among ARRAYS, NAME.npz with the arrays X and y.
ARRAYS = {"connect4": True, "covertype": True, "kin40k": False, "pol": False}
TABLES = {name: Columns("y", has_classes) for name, has_classes in ARRAYS.items()} | {
    "adult": Columns("income", True),
    "amazon_access": Columns("ACTION", True),
    "avocado_prices": Columns("AveragePrice", False, "Date", "region"),
    "bank_marketing": Columns("y", True),
    "beijing_air": Columns("PM2.5", False),
    "belgian_claim_counts": Columns("nclaims", False),
    "california_housing": Columns("median_house_value", False),
    "credit_default": Columns("default_payment_next_month", True),
    "diabetes130": Columns("readmitted", True),
    "employee_salaries": Columns("current_annual_salary", False),
    "flights": Columns("late", True, "time_hour"),
    "hotel_bookings": Columns("is_canceled", True),
    "magic": Columns("target", True),
    "metro_traffic": Columns("traffic_volume", False, "date_time"),
    "miami_housing": Columns("SALE_PRC", False),
    "nls_wages": Columns("ln_wage", False, group="idcode"),
    "online_shoppers": Columns("Revenue", True),
    "protein": Columns("RMSD", False),
    "rain_australia": Columns("RainTomorrow", True, "Date", "Location"),
    "walmart_sales": Columns("Weekly_Sales", False, "Date"),
}


@dataclass(frozen=True, eq=False)
class Task:
    """Training and test rows. Classes are integers from 0, and numbers are floats."""

    X: pd.DataFrame | np.ndarray
    y: np.ndarray
    X_test: pd.DataFrame | np.ndarray
    y_test: np.ndarray

    @property
    def has_classes(self) -> bool:
        return self.y.dtype.kind != "f"


def _file(folder: Path | None, name: str) -> Path:
    if folder is None or not (folder / name).is_file():
        raise BadInput(f"Pass --data, a folder with {name}; docs/benchmarks.md names its source.")
    return folder / name


def arrays(folder: Path | None, name: str) -> Pair:
    """X, and the classes as 0, 1, ..."""
    with np.load(_file(folder, f"{name}.npz")) as stored:
        return stored["X"], np.unique(stored["y"], return_inverse=True)[1]


def table(folder: Path | None, name: str) -> pd.DataFrame:
    if name not in ARRAYS:
        return pd.read_parquet(_file(folder, f"{name}.parquet"))
    with np.load(_file(folder, f"{name}.npz")) as stored:
        return pd.DataFrame(stored["X"]).add_prefix("x").assign(y=stored["y"])


def task(folder: Path | None, name: str, most_rows: int | None) -> Task:
    """`name` is a table's, perhaps with "@time" or "@group"."""
    name, _, by = name.partition("@")
    return split(table(folder, name), TABLES[name], by, most_rows)


def split(frame: pd.DataFrame, columns: Columns, by: str, most_rows: int | None) -> Task:
    """The test is a random fifth; by "time", the last fifth; by "group", a quarter of those."""
    X = frame.dropna(subset=columns.label)
    X, y = X.drop(columns=columns.label), X[columns.label].to_numpy()
    y = np.unique(y, return_inverse=True)[1] if columns.has_classes else y.astype(float)
    rng = np.random.default_rng(7)
    rows = rng.permutation(len(y))[:most_rows]
    is_test = np.arange(len(rows)) < min(len(rows) // 5, MOST_TEST_ROWS)
    if by == "time":
        rows, is_test = rows[X[columns.time].to_numpy()[rows].argsort(kind="stable")], is_test[::-1]
    elif by == "group":
        codes, groups = pd.factorize(X[columns.group])
        is_test = np.isin(codes[rows], rng.permutation(len(groups))[: len(groups) // 4])
    if not is_test.any():
        raise BadInput("No row is left for the test: that needs five rows, and four groups.")
    train, test = (
        (X.iloc[at].reset_index(drop=True), y[at]) for at in (rows[~is_test], rows[is_test])
    )
    return Task(*train, *test)


def published_split(folder: Path | None, name: str, most_rows: int | None) -> Task:
    """MNIST or Banking77, whose last rows are their test sets."""
    X, y = arrays(folder, name)
    X, cut = X.astype(np.float32), -{"mnist": 10_000, "banking77_minilm": 3_080}[name]
    if name == "mnist":
        X /= 255
    train = np.sort(np.random.default_rng(0).permutation(len(y) + cut)[:most_rows])
    return Task(X[train], y[train], X[cut:], y[cut:])


def covertype(folder: Path | None, most_rows: int | None) -> Task:
    """The test rows are the same for any number of training rows."""
    whole = task(folder, "covertype", None)
    X, X_test = (rows.to_numpy(np.float32) for rows in (whole.X[:most_rows], whole.X_test))
    return Task(X, whole.y[:most_rows], X_test, whole.y_test)


def rules(n_rows: int) -> Task:
    """Noisy labels from 1,000 rules of one to three thresholds, each weaker than the last."""
    n = n_rows + 200_000
    rng, score = np.random.default_rng(0), np.zeros(n, np.float32)
    columns = np.random.default_rng(1).random((20, n), np.float32)
    for rule in range(1000):
        hit = np.ones(n, bool)
        for column in rng.choice(20, 1 + rule % 3, replace=False):
            hit &= (columns[column] > rng.uniform(0.1, 0.9)) == (rng.random() < 0.5)
        score += hit * np.float32(rng.choice([-1, 1]) * 2 / (rule + 10) ** 0.5)
    y = (np.random.default_rng(5).random(n) < expit(score - score.mean())).astype(int)
    X = columns.T.copy()
    return Task(X[:n_rows], y[:n_rows], X[n_rows:], y[n_rows:])


def field(n_rows: int, seed: int) -> Pair:
    """Two classes in six dimensions, whose border has detail at every scale.

    The label is the sign of a sum of 64 waves, so there is always more to learn from more rows.
    """
    world, frequencies = np.random.default_rng(WORLD_SEED), np.geomspace(2, 100, 64)
    waves = (world.standard_normal((6, 64)) * frequencies / np.sqrt(6)).astype(np.float32)
    phases = world.uniform(0, 2 * np.pi, 64).astype(np.float32)
    heights = (frequencies**-0.5).astype(np.float32)
    X = np.random.default_rng(seed).random((n_rows, 6), dtype=np.float32)
    return X, (np.sin(X @ waves + phases) @ heights > 0).astype(np.int8)


def spirals(n_rows: int, seed: int) -> Pair:
    """Three interleaved spiral sheets, bent into 28 features, with noise in every feature."""
    rng, y = np.random.default_rng(seed), np.arange(n_rows) % 3
    along, height = rng.random((2, n_rows))
    angle = 2 * np.pi * (1.25 * along + y / 3)
    radius = 0.25 + along + 0.02 * rng.standard_normal(n_rows)
    flat = np.column_stack([radius * np.cos(angle), radius * np.sin(angle), 0.4 * height])
    bend = np.random.default_rng(WORLD_SEED).standard_normal((4, 28))
    X = np.sin(flat @ bend[:3] + bend[3]) + 0.01 * rng.standard_normal((n_rows, 28))
    return X.astype(np.float32), y


def mixture(n_rows: int, seed: int) -> Pair:
    """Two overlapping classes, each of eight clusters in eight dimensions, in 54 features."""
    world, rng = np.random.default_rng(WORLD_SEED), np.random.default_rng(seed)
    centres = 1.3 * world.standard_normal((16, 8), dtype=np.float32)
    mixing = world.standard_normal((8, 54), dtype=np.float32)
    cluster = rng.integers(len(centres), size=n_rows)
    X = (centres[cluster] + rng.standard_normal((n_rows, 8), dtype=np.float32)) @ mixing
    X += 0.1 * rng.standard_normal(X.shape, dtype=np.float32)
    return X, (cluster % 2).astype(np.int16)


def lazy_rows(make: Maker, n_rows: int, block_rows: int = 100_000) -> tuple[da.Array, da.Array]:
    """X and y as Dask arrays whose block i is `make(rows, i)`, the same on every read."""
    X0, y0 = make(1, 0)
    Xs, ys = [], []
    for seed, start in enumerate(range(0, n_rows, block_rows)):
        rows = min(block_rows, n_rows - start)
        pair = dask.delayed(make)(rows, seed)
        Xs.append(da.from_delayed(pair[0], (rows, X0.shape[1]), meta=X0[:0]))
        ys.append(da.from_delayed(pair[1], (rows,), meta=y0[:0]))
    return da.concatenate(Xs), da.concatenate(ys)
