"""Scalings and hidden layers, from encoded rows to the products H·coefᵀ.

The scaling is done in float64, where a column near 1e9 keeps its digits. The units have the
layer's own precision. Their sums are in float64 again, as large coefficients cancel in them.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from .._layers.activations import CUTOFF
from .._layers.affine import AffineLayer
from .._layers.foreign import ForeignLayer
from .._layers.hidden import HiddenLayer
from .._layers.laplace import LaplaceLayer
from .._layers.learned import LearnedLayer
from .._layers.metric import Metric
from .._layers.ramps import Ramps
from .._layers.random_units import IdentityLayer
from .._layers.scaling import FARTHEST, RobustScaling, Scaling
from .graph import Tensor

_OPERATORS = {
    "sigmoid": "Sigmoid",
    "tanh": "Tanh",
    "relu": "Relu",
    "sine": "Sin",
    "exp": "Exp",
    "softmax": "Softmax",
}


def scaled(X: Tensor, scaling: Scaling) -> Tensor:
    """`Scaling.__call__`."""
    if scaling.unit_length:
        lengths = X.replaced(X.test("IsNaN"), 0).reduce("SumSquare").op("Sqrt")
        X = X / lengths.op("Max", np.finfo(float).tiny)
    z = (X.replaced(X.test("IsNaN"), scaling.mean) - scaling.offset) * scaling.scale
    z = z.op("Clip", -FARTHEST, FARTHEST)
    if not isinstance(scaling, RobustScaling):
        return z
    z = z.op("Max", scaling.low).op("Min", scaling.high)
    # onnxruntime has no arcsinh in float64.
    curve = z.op("Sign") * (z.op("Abs") + (z * z + 1).op("Sqrt")).op("Log")
    return z.replaced(scaling.curved, curve)


def product(X: Tensor, layer: HiddenLayer, coef: np.ndarray) -> Tensor:
    """`HiddenLayer.product`."""
    units, coef = layer.units.folded(coef)
    if isinstance(units, ForeignLayer):
        raise ValueError(
            f"hidden={type(units.transformer).__name__}(...) is a foreign transformer, which "
            "to_onnx cannot export. Fit with a built-in layer."
        )
    # By the exact type, since a subclass may compute something else.
    if (convert := _CONVERTERS.get(type(units))) is None:
        raise ValueError(
            f"hidden={layer.kind!r} makes a {type(units).__name__}, for which to_onnx has no "
            "converter. Fit with a built-in layer."
        )
    return convert(scaled(X, layer.scaling), units, coef.T, layer.dtype)


def points(z: Tensor, metric: Metric) -> Tensor:
    """`Metric.__call__`."""
    if len(metric.level_columns):
        values, (low, high) = z.take(metric.level_columns, 1), metric.level_bounds
        within = values.test("Greater", low).op("And", values.test("LessOrEqual", high))
        z = z.graph.concat([z, within.astype(z.dtype)])
    return z @ metric.matrix - metric.origin


def decayed(distances: Tensor) -> Tensor:
    """exp(−distances)."""
    return distances.op("Clip", 0, CUTOFF).op("Neg").op("Exp")


def _identity(z: Tensor, units: IdentityLayer, planes: np.ndarray, dtype: str) -> Tensor:
    return z @ planes


def _affine(z: Tensor, units: AffineLayer, planes: np.ndarray, dtype: str) -> Tensor:
    if not isinstance(units.activation, str):
        name = getattr(units.activation, "__name__", type(units.activation).__name__)
        raise ValueError(
            f"activation={name} is a callable, which to_onnx cannot export. "
            'Fit with "sigmoid", "tanh", "relu" or "sine".'
        )
    z = z.astype(dtype)
    argument = z @ units.weights + units.biases
    if units.curvature:
        argument = argument - z.reduce("SumSquare") * units.curvature
    if units.activation == "exp":
        argument = argument.op("Clip", -CUTOFF, CUTOFF)
    return argument.op(_OPERATORS[units.activation]).astype(float) @ planes


def _laplace(z: Tensor, units: LaplaceLayer, planes: np.ndarray, dtype: str) -> Tensor:
    return _laplace_units(z * units.factor, units.units.centers, dtype) @ planes


def _learned(z: Tensor, units: LearnedLayer, planes: np.ndarray, dtype: str) -> Tensor:
    z, centers = z.take(units.columns, 1).astype(dtype), units.laplace.centers
    of_laplace, constant, of_ramps = np.split(planes, [len(centers), len(centers) + 1])
    total = z.graph.constant(constant, float)
    if len(units.ramps):
        total = total + _ramps(z, units.ramps, of_ramps)
    return total + _laplace_units(points(z, units.metric), centers, dtype) @ of_laplace


def _laplace_units(points: Tensor, centers: np.ndarray, dtype: str) -> Tensor:
    """The squared distance cancels near a centre, so it is always found in float64."""
    points, centers = points.astype(float), centers.astype(float)
    lengths = points.reduce("SumSquare")
    extended = points.graph.concat([points, lengths])
    weights = np.vstack([-2 * centers.T, np.ones(len(centers))])
    squares = (extended @ weights + np.square(centers).sum(axis=1)).astype(dtype)
    return decayed(squares.op("Abs").op("Sqrt")).astype(float)


def _ramps(z: Tensor, ramps: Ramps, planes: np.ndarray) -> Tensor:
    """A region's membership is the product of the ramps on its way from region 0.

    Units run down the first axis here, along which gathering is fast.
    """
    graph, count = z.graph, len(ramps)
    values = z.op("Transpose").take(ramps.columns.astype(np.int64))
    rising = ((values - ramps.starts[:, None]) * ramps.slopes[:, None]).op("Clip", 0, 1)
    one = graph.constant(1, z.dtype)
    factors = graph.concat([rising, one - rising, rising.take([0]).op("Max", one)], 0)
    units, regions = rising - 0.5, ramps.parents.astype(np.int64)
    while regions.any():
        unit, falling = np.divmod(regions - 1, 2)
        units = units * factors.take(np.where(regions > 0, unit + count * falling, 2 * count))
        regions = np.where(regions > 0, ramps.parents[unit], 0).astype(np.int64)
    return (graph.constant(planes.T * ramps.heights, float) @ units.astype(float)).op("Transpose")


_CONVERTERS: dict[type, Callable[..., Tensor]] = {
    IdentityLayer: _identity,
    AffineLayer: _affine,
    LaplaceLayer: _laplace,
    LearnedLayer: _learned,
}
