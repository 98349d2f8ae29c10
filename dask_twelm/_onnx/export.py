"""`to_onnx`, which can be imported without the package `onnx`."""

from __future__ import annotations

from importlib.util import find_spec
from typing import TYPE_CHECKING

from sklearn.utils.validation import check_is_fitted

from .._estimators.classifier import Classifier
from .._estimators.regressor import Regressor
from .._estimators.settings import check_settings

if TYPE_CHECKING:
    import onnx


def to_onnx(model: Classifier | Regressor) -> onnx.ModelProto:
    """A fitted model as an ONNX graph of standard operators. It needs the extra `onnx`.

    A model of numbers has the one input `X`, of shape (n_rows, n_features). That is float32, unless
    a column needs float64. A model of a table with text, categories or timestamps has an input of
    shape (n_rows, 1) for each column: strings for text, with "" for a gap, and float64 for the
    rest, with timestamps as seconds since 1970 in UTC and NaN for a gap.

    A classifier has the outputs `label` and `probabilities`, or `scores` if it has no
    probabilities. A regressor has `variable`, of shape (n_rows, n_outputs). A row that `predict`
    would skip or refuse gets NaN, and a label that is no class.

    Parameters
    ----------
    model : a fitted classifier or regressor of this library
        It may not have a foreign transformer as its layer, or a callable as its activation.

    Examples
    --------
    >>> import onnxruntime
    >>> from sklearn.datasets import load_iris
    >>> from dask_twelm import LRTELMClassifier, to_onnx
    >>> X, y = load_iris(return_X_y=True)
    >>> model = LRTELMClassifier(20, random_state=0).fit(X, y)
    >>> session = onnxruntime.InferenceSession(to_onnx(model).SerializeToString())
    >>> label, probabilities = session.run(None, {"X": X.astype("float32")})
    >>> bool(abs(probabilities - model.predict_proba(X)).max() < 1e-4)
    True
    """
    if not isinstance(model, Classifier | Regressor):
        raise TypeError(
            f"to_onnx takes a classifier or regressor of dask_twelm, not a {type(model).__name__}."
        )
    check_is_fitted(model)
    check_settings(model, model._rules, ("decision", "missing", "missing_label"))
    if find_spec("onnx") is None:
        raise ImportError("to_onnx needs the package onnx: pip install onnx")
    from .outputs import convert

    return convert(model)
