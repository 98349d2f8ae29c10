"""The time for one row, and the rows a second in a batch: onnxruntime beside `predict`.

python -m benchmarks.serving --data FOLDER covertype hotel_bookings protein

Each side gets its input ready made, a frame or arrays, and may use all cores. The last column is
the share of rows that differ by more than 1e-4, in probability or in spreads of the prediction.
"""

import argparse
import time
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
from sklearn.base import is_regressor

import dask_twelm

from .versus_trees import NUMBERS, load, split


def inputs(session, X):
    """A frame as the graph takes it."""
    first = session.get_inputs()[0]
    if first.name == "X":
        return {"X": X.to_numpy(np.float32 if first.type == "tensor(float)" else float)}
    found = {}
    for given in session.get_inputs():
        column = X[given.name]
        if column.dtype.kind == "M":
            column = (column - pd.Timestamp(0, tz=column.dt.tz)).dt.total_seconds()
        if given.type == "tensor(string)":
            found[given.name] = column.astype(object).fillna("").to_numpy()[:, None]
        else:
            found[given.name] = column.to_numpy(float, na_value=np.nan)[:, None]
    return found


def seconds(call, repeats):
    """The median, after one call to warm up."""
    times = []
    for _ in range(repeats + 1):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return np.median(times[1:])


def measure(model, X, repeats):
    graph = dask_twelm.to_onnx(model).SerializeToString()
    session = onnxruntime.InferenceSession(graph)
    predict = model.predict if is_regressor(model) else model.predict_proba
    one, batch = inputs(session, X[:1]), inputs(session, X)
    expected = predict(X).reshape(len(X), -1)
    errors = abs(session.run(None, batch)[-1] - expected).max(axis=1)
    errors /= expected.std() if is_regressor(model) else 1
    return {
        "ONNX, MB": len(graph) / 1e6,
        "one row, predict, ms": 1e3 * seconds(partial(predict, X[:1]), 100 * repeats),
        "one row, ONNX, ms": 1e3 * seconds(partial(session.run, None, one), 100 * repeats),
        "rows/s, predict": len(X) / seconds(partial(predict, X), repeats),
        "rows/s, ONNX": len(X) / seconds(partial(session.run, None, batch), repeats),
        "largest difference": errors.max(),
        "share above 1e-4": np.mean(errors > 1e-4),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=["covertype", "hotel_bookings", "protein"])
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--rows", type=int, default=60_000, help="a fifth of them is the batch")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    results = {}
    for name in options.tables:
        X, y, X_test, _ = split(*load(options.data, name), options.rows)
        kind = "LocalLRTELMRegressor" if name in NUMBERS else "LocalLRTELMClassifier"
        model = getattr(dask_twelm, kind)(random_state=0).fit(X, y)
        for scope, each in (("global", model.global_model_), ("local", model)):
            results[name, scope] = measure(each, X_test, options.repeats)
    print(pd.DataFrame(results).T.to_string(float_format="{:.3g}".format))


if __name__ == "__main__":
    main()
