"""The rows, labels and arguments of the pinned fits. Add some, but never change one."""

import dask.array as da
import numpy as np
import pandas as pd
from scipy import sparse

import dask_twelm

N_ROWS, N_QUERIES = 90, 4
FIRST_BATCH, SECOND_BATCH, UNSEEN = range(3)
NAMES = np.array(["ash", "birch", "cedar"])


def table(batch):
    """Rows that are equal to the last bit everywhere, as a checkpoint's fingerprint requires."""
    y = np.arange(N_ROWS) % 3
    noise = np.random.RandomState(batch).normal(size=(N_ROWS, 4))
    return ((noise + 2 * np.eye(3, 4)[y]) * [1, 2, 0.5, 1] + [0, 1, 0, -1]).round(3), y


def with_gaps(X):
    return np.where(np.arange(X.size).reshape(X.shape) % 17 == 5, np.nan, X)


def named(X):
    return pd.DataFrame(X, columns=list("abcd"))


def mixed(X):
    return pd.DataFrame(
        {
            "number": X[:, 0].astype(np.float32),
            "boolean": X[:, 0] > 1,
            "nullable integer": pd.array(X[:, 1].round(), "Int32"),
            "nullable boolean": pd.array(X[:, 1] > 2, "boolean"),
            "category": pd.Categorical(10 * X[:, 2].round().astype(int)),
            "list": list(X[:, 2:]),
        }
    )


def mixed_with_gaps(X):
    frame = mixed(X)
    frame.loc[1::7, ["nullable integer", "nullable boolean", "category"]] = None
    return frame


def raw(X):
    """Text of few and of many levels, a timestamp, a heavy tail, and gaps in each."""
    frame = pd.DataFrame(
        {
            "number": X[:, 0],
            "heavy": np.sinh(2 * X[:, 1]).round(3),
            "few levels": np.where(X[:, 2] > 0.5, "high", "low"),
            "many levels": [f"depot {value:.0f}" for value in 5 * X[:, 0]],
            "count": X[:, 2].round(),
            "time": pd.to_datetime((1.7e9 + 3e7 * X[:, 3]).round(), unit="s"),
        }
    )
    frame.loc[1::7, ["number", "few levels", "time"]] = None
    return frame


def thin(X):
    return sparse.csr_array(np.where(abs(X) > 0.7, X, 0))


def wide(X):
    """Enough columns for the rows to stay sparse in the layer."""
    return sparse.hstack([thin(X), sparse.csr_array((len(X), 1100))], format="csr")


def lazy(X):
    return da.from_array(X, chunks=(40, -1))


def text(y):
    return NAMES[y]


def two_classes(y):
    return np.minimum(y, 1)


def few(y):
    return np.where(np.arange(len(y)) < 36, y, -1)


def one_target(y):
    return 3 + y / 2


def two_targets(y):
    return np.column_stack([one_target(y), y % 2])


def few_targets(y):
    return np.where(few(y) < 0, np.nan, one_target(y))


def rare_weights(X):
    return {"sample_weight": np.where(np.arange(N_ROWS) % 3 == 2, 0.005, 1)}


def weights(X):
    return {"sample_weight": np.arange(N_ROWS) % 4 / 2}


def extra_rows(X):
    return {"X_unlabeled": table(UNSEEN)[0]}


def neighbors(X):
    return {"graph": dask_twelm.nearest_neighbors(X, 7, random_state=0)}


def adjacency(X):
    chain = sparse.eye_array(N_ROWS, k=3, format="csr")
    return {"graph": chain + chain.T}


def long_table(batch):
    """Classes in stripes, which cells can follow. Some unseen rows lie far outside the others."""
    X = np.random.RandomState(batch).uniform(-2, 2, size=(480, 4)).round(3)
    y = np.floor(1.5 * X[:, 0] + X[:, 1]).astype(int) % 3
    if batch == UNSEEN:
        X[8:12] *= [[3], [-5], [20], [1000]]
    return X, y


def clusters(batch):
    """Long bands, along which labels spread."""
    y = np.arange(300) % 3
    noise = np.random.RandomState(batch).uniform(-1, 1, size=(300, 4))
    return (noise * [4, 0.1, 0.1, 0.1] + y[:, None] * [3, 0.7, 0, 0]).round(3), y


SPELLINGS = np.array(["Oslo", "oslo", " Oslo", "007", "7", "7.0", "", "é", "e\u0301", "True"])


def messy(X):
    """A code that tells the class, levels that differ only in spelling, and every kind of gap."""
    step = np.floor(10 * (1.5 * X[:, 0] + X[:, 1]) / 2).astype(int)
    seconds = (1.7e9 + 3e7 * X[:, 3].clip(-50, 50)).round()
    frame = pd.DataFrame(
        {
            "number": X[:, 0],
            "code": step * 37 % 101,
            "spelling": SPELLINGS[step % len(SPELLINGS)],
            "depot": [f"depot {value}" for value in step],
            "category": pd.Categorical(X[:, 2].round().astype(int)),
            "flag": pd.array(X[:, 1] > 0, "boolean"),
            "time": pd.to_datetime(seconds, unit="s"),
            "zoned": pd.to_datetime(seconds, unit="s", utc=True).tz_convert("Asia/Tokyo"),
            "date as text": np.where(X[:, 2] > 0, "2024-01-31", "2024-02-29"),
            "list": list(X[:, 2:]),
        }
    )
    frame.loc[1::7, ["number", "spelling", "depot", "category", "flag", "time"]] = None
    return frame


def nine(y):
    return np.where(np.arange(len(y)) < 9, y, -1)


def one_rare_class(X):
    return {"sample_weight": np.where(long_table(FIRST_BATCH)[1] == 2, 0.005, 1)}


def by_group(X):
    return {"groups": np.arange(len(X)) // 8}


def reviews(X):
    """Free text that tells the class, beside the messy columns."""
    step = np.floor(1.5 * X[:, 0] + X[:, 1]).astype(int) % 3
    words = zip(NAMES[step], SPELLINGS[(7 * X[:, 2]).astype(int) % 4], strict=True)
    return messy(X).assign(note=[f"Some {tree} wood from {town}, sawn" for tree, town in words])


def in_time(batch):
    """The last column counts days, and the unseen rows are later."""
    X, y = long_table(batch)
    X[:, 3] = np.arange(len(X)) + len(X) * batch
    return X, y + X[:, 3] / 40
