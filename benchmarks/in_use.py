"""The suites for a model that is in use: predicting, and learning from new rows."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from statistics import median
from typing import Any

import numpy as np
import pandas as pd

import dask_twelm

from . import peers, tabular
from .data import Task
from .harness import Record, Suite, timed
from .tabular import answers, judge

N_UPDATES = 10
_ROW_REPEATS, _BATCH_REPEATS = 200, 3


def _speed(predict: Callable[[Any], object], row: Any, batch: Any, n_rows: int) -> Record:
    def seconds(rows: Any, repeats: int) -> float:
        return median(timed(predict, rows)[1] for _ in range(repeats))

    return {
        "row_ms": 1_000 * seconds(row, _ROW_REPEATS),
        "rows_a_second": n_rows / seconds(batch, _BATCH_REPEATS),
    }


def _in_python(model: Any, X: pd.DataFrame) -> Record:
    return _speed(partial(answers, model), X[:1], X, len(X))


def _onnx_inputs(session: Any, X: pd.DataFrame) -> dict[str, np.ndarray]:
    found = {}
    for given in session.get_inputs():
        rows = X if given.name == "X" else X[[given.name]]
        if given.type == "tensor(string)":
            found[given.name] = rows.astype(object).fillna("").to_numpy()
        elif rows.dtypes.iloc[0].kind == "M":
            found[given.name] = ((rows - pd.Timestamp(0)) / pd.Timedelta(seconds=1)).to_numpy(float)
        else:
            dtype = np.float32 if given.type == "tensor(float)" else float
            found[given.name] = rows.to_numpy(dtype, na_value=np.nan)
    return found


def onnx(task: Task) -> Record:
    """The local model in onnxruntime, which gets its arrays ready-made."""
    import onnxruntime

    model, options = tabular.fitted("LocalLRTELM", task)[0], onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    graph = dask_twelm.to_onnx(model).SerializeToString()
    session = onnxruntime.InferenceSession(graph, options)
    row, batch = (_onnx_inputs(session, X) for X in (task.X_test[:1], task.X_test))
    loss = judge(session.run(None, batch)[-1].squeeze(), task.y_test)["loss"]
    return _speed(partial(session.run, None), row, batch, len(task.y_test)) | {"loss": loss}


def updated(n_updates: int, task: Task) -> Record:
    """`partial_fit` on the first half of the rows, and then on so many tenths of the second."""
    tabular.warm_up()
    model, (first, second) = (
        tabular.estimator("LRTELM", task),
        np.array_split(range(len(task.y)), 2),
    )
    batches = [first, *np.array_split(second, N_UPDATES)[:n_updates]]
    seconds = [timed(model.partial_fit, task.X.iloc[at], task.y[at])[1] for at in batches]
    return judge(answers(model, task.X_test), task.y_test) | {"seconds": median(seconds)}


SUITES = {
    "serving": Suite(
        "the time to predict one row, and a batch",
        ["bank_marketing", "rain_australia@time", "california_housing"],
        tabular.load,
        {
            "local": lambda task: _in_python(tabular.fitted("LocalLRTELM", task)[0], task.X_test),
            "global": lambda task: _in_python(tabular.fitted("LRTELM", task)[0], task.X_test),
            "onnx": onnx,
        },
        {"lightgbm": lambda task: _in_python(*peers.stopped_lightgbm(task))},
    ),
    "updates": Suite(
        "`partial_fit` beside fitting anew",
        ["adult", "california_housing", "rain_australia@time", "walmart_sales@time"],
        tabular.load,
        {
            "half": partial(updated, 0),
            "updated": partial(updated, N_UPDATES),
            "global": tabular.MODELS["global"],
        },
        tabular.LIGHTGBM,
    ),
}
