"""Run an exported model in onnxruntime, and compare it with the model itself."""

import numpy as np
import onnx
import onnxruntime
import pandas as pd
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import is_regressor

from dask_twelm import to_onnx

DTYPES = {"tensor(float)": np.float32, "tensor(double)": np.float64}


def session_of(model, **options):
    proto = to_onnx(model, **options)
    onnx.checker.check_model(proto, full_check=True)
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(proto.SerializeToString(), settings)


def column_input(column):
    if column.dtype.kind == "M":
        column = (column - pd.Timestamp("1970", tz=column.dt.tz)).dt.total_seconds()
    values = column.astype(object)
    if any(isinstance(value, str) for value in values):
        return values.fillna("").to_numpy()[:, None]
    return np.array(values.tolist(), float).reshape(len(values), -1)


def run(model, X, **options):
    """The outputs by name."""
    session = session_of(model, **options)
    first = session.get_inputs()[0]
    if first.name == "X":
        feed = {"X": np.asarray(X, DTYPES[first.type])}
    else:
        inputs = zip(session.get_inputs(), X, strict=True)
        feed = {given.name: column_input(X[name]) for given, name in inputs}
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(None, feed), strict=True))


def assert_agrees(model, X):
    found = run(model, X)
    if is_regressor(model):
        expected = model.predict(X).reshape(len(X), -1)
        assert list(found) == ["variable"]
        assert_allclose(found["variable"], expected, rtol=0, atol=1e-4 * np.nanstd(expected))
        return
    assert_array_equal(found.pop("label"), model.predict(X))
    if hasattr(model, "predict_proba"):
        assert_allclose(found["probabilities"], model.predict_proba(X), rtol=0, atol=1e-4)
    else:
        scores = found["scores"]
        decisions = scores[:, 1] - scores[:, 0] if scores.shape[1] == 2 else scores
        assert_allclose(decisions, model.decision_function(X), rtol=0, atol=1e-4)
