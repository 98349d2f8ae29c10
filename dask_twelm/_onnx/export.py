"""`to_onnx`: the graph of a whole model, from its inputs to labels, numbers and quantiles."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from functools import partial, reduce
from importlib.util import find_spec
from numbers import Integral, Real
from operator import add, mul
from typing import TYPE_CHECKING

import numpy as np

import dask_twelm

from .._core.labels import as_text
from .._estimators.base import Model
from .._estimators.classifier import Classifier
from .._estimators.regressor import Regressor
from .._estimators.settings import check_settings
from .._evaluation.evaluation import require_model
from .._fit.intervals import Intervals
from .._fit.model import Predictor, Scorer
from .._layers.hidden import tile_rows
from .._local.cells import Corrector
from .._local.trees import Forest
from .encoding import encoded, read_inputs
from .graph import Graph, Tensor
from .parts import corrections, forest, product, situation

if TYPE_CHECKING:
    import onnx

Outputs = dict[str, tuple[Tensor, list]]


def to_onnx(
    model: Classifier | Regressor, *, quantiles: Sequence[float] | None = None
) -> onnx.ModelProto:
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
    quantiles : sequence of float, optional
        For an LRTELM regressor, adds the output `quantiles`: `predict_quantiles(X, quantiles)`.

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
    require_model(model, Model, "to_onnx")
    check_settings(model, model._rules, ("decision", "missing", "missing_label"))
    if find_spec("onnx") is None:
        raise ImportError("to_onnx needs the package onnx: pip install onnx")
    layer, names = model.hidden_layer_, ["label", "probabilities", "scores", "variable"]
    if quantiles is not None:
        if not hasattr(model, "predict_quantiles"):
            raise ValueError(f"{type(model).__name__} has no quantiles. Export it without them.")
        model.predict_quantiles(layer.blank_rows(1), quantiles)  # Refuses what it cannot give.
        names.append("quantiles")

    X = read_inputs(graph := Graph(names), layer)
    if isinstance(model, Classifier):
        outputs, listed = _classified(model, X), {"classes": _labels(model)[:-1]}
    else:
        outputs, listed = _regressed(model, X, quantiles), {}
    proto = graph.model(type(model).__name__, outputs)
    proto.producer_name, proto.producer_version = "dask-twelm", dask_twelm.__version__
    for key, values in {**listed, "feature_names": layer.feature_names}.items():
        if values is not None:
            proto.metadata_props.add(key=key, value=json.dumps(values.tolist()))
    return proto


def _of_encoded(function: Callable[[Tensor], Tensor], X: Tensor, model: Model) -> Tensor:
    layer, encoding = model.hidden_layer_, model.hidden_layer_.encoding
    # A quarter of the usual tile, since a runtime works in place less than `predict` does.
    rows = tile_rows(4 * max(layer.n_hidden, len(layer.scaling.scale)))
    return X.graph.in_tiles(lambda X: function(encoded(X, encoding) if encoding else X), rows, X)


def _skipped(X: Tensor, model: Classifier | Regressor) -> Tensor:
    """A column that marks the rows which `predict` skips or refuses. A graph cannot refuse."""
    layer, rule = model.hidden_layer_, model.missing
    if rule == "auto":
        encoding = layer.encoding
        raw = encoding is not None and (len(encoding.gaps) or set(encoding.kinds) != {"number"})
        rule = "indicate" if raw or layer.feature_names is not None else "error"
    unusable = X.test("IsInf")
    if rule in ("error", "skip"):
        unusable = unusable.op("Or", X.test("IsNaN"))
    return unusable.astype(np.float32).reduce("Sum").test("Greater", 0)


def _scores(scorer: Scorer, X: Tensor, where: tuple[Tensor, ...] | None = None) -> Tensor:
    """`Scorer.scores`, with `Blend.__call__`. `where` is the rows' situation, if it is known."""
    parts, blend = [product(X, scorer.layer, scorer.planes) + scorer.offsets], scorer.blend
    for other in scorer.others:
        assert isinstance(other, Corrector | Forest)
        parts.append(corrections(X, other) if isinstance(other, Corrector) else forest(X, other))
    if blend is None:
        scores = reduce(add, parts)
    elif scorer.novelty is None or blend.is_fixed:
        scores = reduce(add, map(mul, parts, blend.weights[0])) + blend.offsets[0]
    else:
        shares, caution, overshoot = where or situation(X, scorer.novelty)
        weights = (shares @ of_part[:, None] for of_part in blend.weights.T)
        scores = reduce(add, map(mul, parts, weights)) + shares @ blend.offsets
        if blend.center is None:
            scores = scores + overshoot * blend.slope
        else:
            scores = (scores - blend.center) / caution + blend.center
    return scores.op("Abs").op("Neg") if scorer.nearest else scores + scorer.class_offsets


def _regressed(model: Regressor, X: Tensor, levels: Sequence[float] | None) -> Outputs:
    predictor = model._predictor()
    width, outputs = predictor.width or 1, {}
    numbers = partial(_scores, predictor.scorer)
    if levels is not None:
        numbers = partial(_with_quantiles, predictor, model.intervals_, np.atleast_1d(levels))
    found = _of_encoded(numbers, X, model).replaced(_skipped(X, model), np.nan)
    if levels is not None:
        shape = [width] * (predictor.width is not None) + [np.size(levels)]
        columns = width + np.arange(np.prod(shape)).reshape(shape)
        outputs["quantiles"], found = (found.take(columns, 1), shape), found.take(range(width), 1)
    # Not every runtime's `Max` keeps a NaN.
    variable = found.replaced(found.test("Less", predictor.floor), predictor.floor)
    return {"variable": (variable, [width]), **outputs}


def _with_quantiles(
    predictor: Predictor, intervals: Intervals, levels: np.ndarray, X: Tensor
) -> Tensor:
    """The scores, then `Predictor.quantiles`. Inside, the axes are rows, outputs and levels."""
    scorer, coef = predictor.scorer, intervals.coef
    where = situation(X, scorer.novelty) if scorer.novelty else None
    scores = _scores(scorer, X, where)
    outputs = scores.unsqueeze(2)
    errors = _errors(intervals, levels, outputs)
    if where and intervals.widening is not None:
        middle = _errors(intervals, np.array([0.05, 0.95]), outputs).reduce("Sum", 2) / 2
        widening = where[0] @ intervals.widening * where[1]
        errors = middle + (errors - middle) * widening.unsqueeze(2)
    layer = scorer.layer.narrowed(intervals.width or scorer.layer.n_hidden)
    spread = (product(X, layer, coef[:, :-1]) + coef[:, -1]).op("Clip", -4, 4).op("Exp")
    least = np.where(np.isfinite(predictor.floor), 0, -np.inf)[..., None]
    quantiles = (outputs + errors * spread.unsqueeze(2)).op("Max", least)
    return X.graph.concat([scores, quantiles.reshape(0, -1)])


def _errors(intervals: Intervals, levels: np.ndarray, outputs: Tensor) -> Tensor:
    """`Intervals.errors` at a spread of one, where they are linear between the knots."""
    ratios, knots = intervals.ratios_at(levels), intervals.knots.T[..., None]
    at_knots = intervals.factors.T[..., None] * ratios
    if intervals.medians is not None and intervals.low_factors is not None:
        below = intervals.low_factors.T[..., None] * ratios
        at_knots = intervals.medians.T[..., None] + np.where(ratios < 0, below, at_knots)
    errors, widths = outputs * 0 + at_knots[0], np.diff(knots, axis=0).clip(np.finfo(float).tiny)
    for start, width, rise in zip(knots[:-1], widths, np.diff(at_knots, axis=0), strict=True):
        errors = errors + ((outputs - start) / width).op("Clip", 0, 1) * rise
    return errors


def _classified(model: Classifier, X: Tensor) -> Outputs:
    graph, n_classes, skipped = X.graph, len(model.classes_), _skipped(X, model)
    name, scores = "scores", _of_encoded(partial(_scores, model._scorer()), X, model)
    codes = graph.node("ArgMax", np.int64, scores, axis=1)
    if model._has_probabilities:
        name, scores = "probabilities", (scores * model.calibration_[model._decision]).op("Softmax")
    if (threshold := model._threshold()) is not None:
        codes = scores.take([1], 1).test("GreaterOrEqual", threshold).astype(np.int64)
    labels = graph.constant(_labels(model)).take(codes.replaced(skipped, n_classes).reshape(-1))
    return {"label": (labels, []), name: (scores.replaced(skipped, np.nan), [n_classes])}


def _labels(model: Classifier) -> np.ndarray:
    """The classes, then the label of a skipped row: in int64, in float64, or else as text."""
    classes = [bool(label) if isinstance(label, np.bool_) else label for label in model.classes_]
    fill = model.missing_label if model.missing == "skip" else None
    if fill is None:
        fill = min(-1, int(min(classes)) - 1) if all(isinstance(c, Real) for c in classes) else ""
    labels = [*classes, fill]
    if all(isinstance(label, Integral) and abs(int(label)) < 2**63 for label in labels):
        return np.array(labels, np.int64)
    if all(isinstance(label, Real) and not abs(float(label)) > 2**53 for label in labels):
        return np.array(labels, float)
    return np.array([as_text(label) for label in labels], object)
