"""The graph of a whole model: from its inputs to labels and probabilities, or to numbers."""

from __future__ import annotations

import json
from collections.abc import Callable
from functools import partial
from numbers import Integral, Real

import numpy as np
import onnx

import dask_twelm

from .._core.labels import as_text
from .._estimators.classifier import Classifier
from .._estimators.regressor import Regressor
from .._fit.model import Scorer
from .._layers.hidden import tile_rows
from .._local.cells import Corrector
from .._local.trees import Forest
from .cells import blended, corrections, forest
from .encoding import encoded, read_inputs
from .graph import Graph, Tensor
from .layers import product

Outputs = dict[str, tuple[Tensor, int | None]]


def convert(model: Classifier | Regressor) -> onnx.ModelProto:
    graph, layer = Graph(), model.hidden_layer_
    X = read_inputs(graph, layer)
    skipped = _skipped(X, model)

    def apply(function: Callable[[Tensor], Tensor]) -> Tensor:
        # A quarter of the usual tile, since a runtime works in place less than `predict` does.
        rows = tile_rows(4 * max(layer.n_hidden, len(layer.scaling.scale)))
        encoding = layer.encoding
        return graph.in_tiles(lambda X: function(encoded(X, encoding) if encoding else X), rows, X)

    metadata: dict[str, str] = {}
    if isinstance(model, Classifier):
        labels = _labels(model)
        outputs = _classified(model, apply(partial(_scores, model._scorer())), labels, skipped)
        metadata["classes"] = json.dumps(labels[:-1].tolist())
    else:
        predictor = model._predictor()
        numbers = (
            apply(partial(_scores, predictor.scorer))
            .op("Max", predictor.floor)
            .replaced(skipped, np.nan)
        )
        outputs = {"variable": (numbers, predictor.width or 1)}
    if layer.feature_names is not None:
        metadata["feature_names"] = json.dumps(layer.feature_names.tolist())

    proto = graph.model(type(model).__name__, outputs)
    proto.producer_name, proto.producer_version = "dask-twelm", dask_twelm.__version__
    onnx.helper.set_model_props(proto, metadata)
    return proto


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


def _scores(scorer: Scorer, X: Tensor) -> Tensor:
    """`Scorer.scores`."""
    parts = [product(X, scorer.layer, scorer.planes) + scorer.offsets]
    for other in scorer.others:
        assert isinstance(other, Corrector | Forest)
        parts.append(corrections(X, other) if isinstance(other, Corrector) else forest(X, other))
    scores = blended(X, parts, scorer.blend, scorer.novelty)
    return scores.op("Abs").op("Neg") if scorer.nearest else scores + scorer.class_offsets


def _classified(model: Classifier, scores: Tensor, labels: np.ndarray, skipped: Tensor) -> Outputs:
    graph, n_classes = scores.graph, len(model.classes_)
    codes = graph.node("ArgMax", np.int64, scores, axis=1)
    name = "scores"
    if model._has_probabilities:
        name, scores = "probabilities", (scores * model.calibration_[model._decision]).op("Softmax")
    if (threshold := model._threshold()) is not None:
        second = scores.take(graph.constant([1], np.int64), axis=1)
        codes = second.test("GreaterOrEqual", threshold).astype(np.int64)
    codes = codes.replaced(skipped, n_classes)
    return {
        "label": (graph.constant(labels).take(codes.reshape(-1)), None),
        name: (scores.replaced(skipped, np.nan), n_classes),
    }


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
