"""The data of the benchmarks: real sets by name, enlarged Covertype, and synthetic rows."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

import dask
import dask.array as da
import numpy as np
from sklearn.datasets import fetch_covtype, fetch_openml, load_breast_cancer
from sklearn.model_selection import train_test_split

Pair = tuple[np.ndarray, np.ndarray]
BlockMaker = Callable[[int, int], Pair]

_OPENML = {
    "australian": 40981,
    "banknote": 1462,
    "breast_cancer": 15,
    "mnist": 554,
    "pima": 37,
    "qsar": 1494,
    "skin": 1502,
    "spambase": 44,
}
_COVERTYPE_QUANTITIES = 10  # the other 44 columns are indicators


class Unavailable(OSError):
    """A data set is not in the folder, or could not be fetched."""


def load(name: str, folder: str | Path | None = None) -> Pair:
    """Return X and y from ``folder/name.npz`` or, without a folder, fetch the set by name.

    A fetched set may order its rows and code its categories differently from a local file.
    """
    if folder is None:
        try:
            return _fetch(name)
        except OSError as error:
            raise Unavailable(
                f"{name} could not be fetched ({error}). Pass --data, a folder with {name}.npz."
            ) from None
    path = Path(folder) / f"{name}.npz"
    if not path.exists():
        raise Unavailable(f"{path} is missing; it should hold the arrays 'X' and 'y'.")
    with np.load(path) as arrays:
        return arrays["X"], arrays["y"]


def _fetch(name: str) -> Pair:
    if name == "wdbc":
        X, benign = load_breast_cancer(return_X_y=True)
        return X, 1 - benign
    if name == "covertype":
        return fetch_covtype(return_X_y=True)
    if name == "covertype_93k":
        X, y = fetch_covtype(return_X_y=True, shuffle=True, random_state=0)
        return X[:92_962].astype(np.float32), y[:92_962].astype(np.int64)
    if name in _OPENML:
        # With pandas 3.1, the faster parser fails on classes that are named by numbers.
        how = {"as_frame": False, "parser": "liac-arff"}
        X, y = fetch_openml(data_id=_OPENML[name], return_X_y=True, **how)
        return X.astype(np.float32), np.unique(y, return_inverse=True)[1]
    known = ", ".join(sorted([*_OPENML, "covertype", "covertype_93k", "wdbc"]))
    raise ValueError(f"{name!r} needs a folder of .npz files; only {known} can be fetched.")


def resampled_covertype(folder: str | Path | None = None) -> tuple[BlockMaker, Pair]:
    """Covertype, class 2 against the rest: a maker of training blocks, and the test rows.

    A fifth of the real rows is held out first, so no test row has a copy in training. Training
    rows are drawn with replacement from the rest, and each quantity is jittered by 1% of its
    standard deviation.
    """
    X, cover = load("covertype_93k", folder)
    y = (cover == 2).astype(np.int8)
    X, X_test, y, y_test = train_test_split(X, y, test_size=0.2, random_state=0, stratify=y)
    jitter = 0.01 * X[:, :_COVERTYPE_QUANTITIES].std(axis=0)

    def make(n_rows: int, seed: int) -> Pair:
        rng = np.random.default_rng(seed)
        drawn = rng.integers(len(X), size=n_rows)
        block = X[drawn]
        noise = rng.standard_normal((n_rows, len(jitter)), dtype=np.float32)
        block[:, :_COVERTYPE_QUANTITIES] += jitter * noise
        return block, y[drawn]

    return make, (X_test, y_test)


def real_covertype(folder: str | Path | None = None) -> tuple[Pair, Pair]:
    """All of Covertype in random order: the training rows, and 40,000 test rows."""
    X, y = load("covertype", folder)
    test, train = np.split(np.random.default_rng(7).permutation(len(y)), [40_000])
    X, y = X.astype(np.float32), (y - 1).astype(np.int8)
    return (X[train], y[train]), (X[test], y[test])


def field() -> tuple[BlockMaker, Pair]:
    """Two classes whose border has detail at every scale: a maker of blocks, and the test rows.

    The label is the sign of a sum of 64 waves in a cube of six dimensions. Their frequencies run
    from 2 to 100, so there is always more to learn from more rows.
    """
    world, frequencies = np.random.default_rng(2**31), np.geomspace(2, 100, 64)
    waves = (world.standard_normal((6, 64)) * frequencies / np.sqrt(6)).astype(np.float32)
    phases = world.uniform(0, 2 * np.pi, 64).astype(np.float32)
    heights = (frequencies**-0.5).astype(np.float32)

    def make(n_rows: int, seed: int) -> Pair:
        X = np.random.default_rng(seed).random((n_rows, 6), dtype=np.float32)
        return X, (np.sin(X @ waves + phases) @ heights > 0).astype(np.int8)

    return make, make(100_000, 2**31 + 1)


def synthetic_mixture(n_features: int = 28, n_classes: int = 2) -> tuple[BlockMaker, Pair]:
    """Synthetic classes that overlap: a maker of training blocks, and 20,000 test rows.

    Each class is eight Gaussian clusters in eight dimensions, so no plane separates two classes.
    A random linear map with a little noise spreads those dimensions over the features.
    """
    world = np.random.default_rng(2**31)
    centres = 1.3 * world.standard_normal((8 * n_classes, 8), dtype=np.float32)
    mixing = world.standard_normal((8, n_features), dtype=np.float32)

    def make(n_rows: int, seed: int) -> Pair:
        rng = np.random.default_rng(seed)
        cluster = rng.integers(len(centres), size=n_rows)
        X = (centres[cluster] + rng.standard_normal((n_rows, 8), dtype=np.float32)) @ mixing
        X += 0.1 * rng.standard_normal(X.shape, dtype=np.float32)
        return X, (cluster % n_classes).astype(np.int16)

    return make, make(20_000, 2**31 + 1)


def clouds(n_features: int, n_classes: int) -> tuple[BlockMaker, Pair]:
    """A Gaussian cloud for each class, as embeddings have: a maker of blocks, and test rows."""
    centres = np.random.default_rng(2**31).standard_normal((n_classes, n_features), np.float32)

    def make(n_rows: int, seed: int) -> Pair:
        rng = np.random.default_rng(seed)
        y = rng.integers(n_classes, size=n_rows, dtype=np.int32)
        return centres[y] + 1.5 * rng.standard_normal((n_rows, n_features), np.float32), y

    return make, make(5_000, 2**31 + 1)


def wavy(n_features: int) -> tuple[BlockMaker, Pair]:
    """A noisy sum of eight waves, for regression: a maker of blocks, and test rows."""
    waves = np.random.default_rng(2**31).standard_normal((n_features, 8), np.float32)

    def make(n_rows: int, seed: int) -> Pair:
        rng = np.random.default_rng(seed)
        X = rng.standard_normal((n_rows, n_features), np.float32)
        noise = 0.3 * rng.standard_normal(n_rows, np.float32)
        return X, np.sin(X @ waves / n_features**0.5).sum(axis=1) + noise

    return make, make(20_000, 2**31 + 1)


def lazy_rows(make: BlockMaker, n_rows: int, chunk_rows: int) -> tuple[da.Array, da.Array]:
    """X and y as Dask arrays whose block i is ``make(rows, seed=i)``, the same on every read."""
    X0, y0 = make(1, 0)
    maker = dask.delayed(make, traverse=False)
    Xs, ys = [], []
    for seed, start in enumerate(range(0, n_rows, chunk_rows)):
        rows = min(chunk_rows, n_rows - start)
        pair = dask.delayed(_call)(maker, rows, seed)
        Xs.append(da.from_delayed(pair[0], (rows, X0.shape[1]), meta=X0[:0]))
        ys.append(da.from_delayed(pair[1], (rows,), meta=y0[:0]))
    return da.concatenate(Xs), da.concatenate(ys)


def _call(make: BlockMaker, n_rows: int, seed: int) -> Pair:
    return make(n_rows, seed)
