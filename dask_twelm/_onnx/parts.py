"""The parts of a model as graphs: planes in a hidden layer, cells, trees, and novelty.

The scaling is done in float64, where a column near 1e9 keeps its digits. The units have the
layer's own precision. Their sums are in float64 again, as large coefficients cancel in them.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from .._core.spatial import Tree
from .._fit.model import mean_planes
from .._fit.novelty import LONGEST_TREND, Novelty
from .._layers.activations import CUTOFF
from .._layers.affine import AffineLayer
from .._layers.hidden import HiddenLayer
from .._layers.laplace import LaplaceLayer
from .._layers.learned import LearnedLayer
from .._layers.metric import Metric, Space
from .._layers.ramps import Ramps
from .._layers.random_units import IdentityLayer
from .._layers.scaling import FARTHEST, RobustScaling, Scaling
from .._local.cells import Cells, Corrector
from .._local.trees import GAP, Forest
from .graph import Tensor

# So many coordinates or coefficients are gathered at a time, and stay in cache.
_TILE_VALUES = 2**18


def _scaled(X: Tensor, scaling: Scaling) -> Tensor:
    """`Scaling.__call__`."""
    if scaling.unit_length:
        lengths = X.filled(0).reduce("SumSquare").op("Sqrt")
        X = X / lengths.op("Max", np.finfo(float).tiny)
    z = (X.filled(scaling.mean) - scaling.offset) * scaling.scale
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
    converters: dict[type, Callable[..., Tensor]] = {
        IdentityLayer: lambda z, units, planes, dtype: z @ planes,
        AffineLayer: _affine,
        LaplaceLayer: _laplace,
        LearnedLayer: _learned,
    }
    # By the exact type, since a subclass may compute something else.
    if type(units) not in converters:
        name = type(getattr(units, "transformer", units)).__name__
        raise ValueError(f"to_onnx cannot export a {name} as a layer. Fit with a built-in layer.")
    return converters[type(units)](_scaled(X, layer.scaling), units, coef.T, layer.dtype)


def _points(z: Tensor, metric: Metric) -> Tensor:
    """`Metric.__call__`."""
    if len(metric.level_columns):
        values, (low, high) = z.take(metric.level_columns, 1), metric.level_bounds
        within = values.test("Greater", low).op("And", values.test("LessOrEqual", high))
        z = z.graph.concat([z, within.astype(z.dtype)])
    return z @ metric.matrix - metric.origin


def _in_space(X: Tensor, space: Space) -> Tensor:
    """`Space.points`."""
    return _points(_scaled(X, space.scaling).take(space.columns, 1), space.metric).astype("f4")


def _decayed(distances: Tensor) -> Tensor:
    """exp(−distances)."""
    return distances.op("Clip", 0, CUTOFF).op("Neg").op("Exp")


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
    operator = "Sin" if units.activation == "sine" else units.activation.title()
    return argument.op(operator).astype(float) @ planes


def _laplace(z: Tensor, units: LaplaceLayer, planes: np.ndarray, dtype: str) -> Tensor:
    return _laplace_units(z * units.factor, units.units.centers, dtype) @ planes


def _learned(z: Tensor, units: LearnedLayer, planes: np.ndarray, dtype: str) -> Tensor:
    z, centers = z.take(units.columns, 1).astype(dtype), units.laplace.centers
    of_laplace, constant, of_ramps = np.split(planes, [len(centers), len(centers) + 1])
    total = z.graph.constant(constant, float)
    if len(units.ramps):
        total = total + _ramps(z, units.ramps, of_ramps)
    return total + _laplace_units(_points(z, units.metric), centers, dtype) @ of_laplace


def _laplace_units(points: Tensor, centers: np.ndarray, dtype: str) -> Tensor:
    """The squared distance cancels near a centre, so it is always found in float64."""
    points, centers = points.astype(float), centers.astype(float)
    lengths = points.reduce("SumSquare")
    extended = points.graph.concat([points, lengths])
    weights = np.vstack([-2 * centers.T, np.ones(len(centers))])
    squares = (extended @ weights + np.square(centers).sum(axis=1)).astype(dtype)
    return _decayed(squares.op("Abs").op("Sqrt")).astype(float)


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


def corrections(X: Tensor, corrector: Corrector) -> Tensor:
    """`Corrector.__call__`. A row walks down each tree, and reads only its own cells."""
    space, cells, n_planes = corrector.space, corrector.cells, corrector.n_planes
    at = _in_space(X, space)
    leaves = _leaves(at.astype(float), [part.tree for part in cells.partitions])
    most = np.vstack([part.cells for part in cells.partitions]).max(axis=0).clip(1)
    row_values = len(cells.partitions) * int(most[1]) * max(space.width, int(most[2]))
    summed = partial(_summed, cells, n_planes)
    total = X.graph.in_tiles(summed, max(_TILE_VALUES // row_values, 1), at, leaves)
    total = total.astype(float) * (corrector.shrinkage * corrector.scales / len(cells.partitions))
    return total @ mean_planes(np.eye(n_planes)) if corrector.is_for_numbers else total


def _joined(trees: list[Tree]) -> tuple[Tree, np.ndarray]:
    """The nodes of all trees in one numbering, and each tree's root."""
    children, roots, n_nodes, n_leaves = [], [], 0, 0
    for tree in trees:
        children.append(tree.children + np.where(tree.children < 0, -n_leaves, n_nodes))
        roots.append(n_nodes if len(tree.children) else ~n_leaves)
        n_nodes, n_leaves = n_nodes + len(tree.children), n_leaves + tree.n_leaves
    directions = np.concatenate([tree.directions for tree in trees])
    thresholds = np.concatenate([tree.thresholds for tree in trees])
    return Tree(directions, thresholds, np.concatenate(children)), np.array(roots)


def _leaves(points: Tensor, trees: list[Tree]) -> Tensor:
    """Each point's leaf in each tree, with the leaves numbered tree after tree."""
    joined, roots = _joined(trees)
    graph, points = points.graph, points.unsqueeze(2)
    directions, thresholds = graph.constant(joined.directions), graph.constant(joined.thresholds)
    children = graph.constant(joined.children.ravel(), np.int64)
    shape = graph.concat([graph.node("Shape", np.int64, points, end=1), graph.constant([1])], 0)
    nodes, inner = graph.constant(roots[None]).op("Expand", shape), roots[roots >= 0]
    # One step for each level of the deepest tree. A point that has reached a leaf stays there.
    while len(inner):
        at = nodes.op("Max", 0)
        along = (directions.take(at).astype(float) @ points).reshape(0, 0)
        above = along.test("Greater", thresholds.take(at)).astype(np.int64)
        nodes = children.take(at + at + above).replaced(nodes.test("Less", 0), nodes)
        inner = (below := joined.children[inner])[below >= 0]
    return nodes.op("Neg") - 1


def _summed(cells: Cells, n_planes: int, points: Tensor, leaves: Tensor) -> Tensor:
    """The sum over the partitions of what each point's cells add to each plane.

    The axes are rows, partitions, then units or planes. Every cell is read as if it had the most
    units and planes; what lies past its own is set to zero. So the arrays stay flat, and small.
    """
    graph, grid, parts = points.graph, cells.grid, cells.partitions
    branches, n_units, n_own = np.vstack([part.cells for part in parts]).T.astype(np.int64)
    unit_places, plane_places = (np.arange(max(n.max(), 1)) for n in (n_units, n_own))
    each = leaves.unsqueeze(2)

    def of_cell(values: np.ndarray) -> Tensor:
        return graph.constant(values).take(each)

    def read(name: str, sizes: np.ndarray, places: Tensor | np.ndarray) -> Tensor:
        """Values at some places in each cell's stretch of an array. Past its end come zeros."""
        flat = np.concatenate([getattr(part, name) for part in parts])
        padding = np.zeros(len(unit_places) * len(plane_places), flat.dtype)
        starts = of_cell(sizes.cumsum() - sizes)
        return graph.constant(np.concatenate([flat, padding])).take(starts + places)

    size, steps = of_cell(n_units), of_cell(grid.steps[branches])
    origins = graph.constant(grid.origins, np.float32).take(of_cell(branches))
    on_grid = (points.reshape(0, 1, 1, -1) - origins) / steps.unsqueeze(3)
    # Padding reads the first point, so there must be one.
    known = grid.codes if len(grid.codes) else np.zeros_like(grid.origins, np.int16)
    codes = graph.constant(known).take(read("units", n_units, unit_places).astype(np.int64))
    squares = (codes.astype(np.float32) - on_grid).reduce("SumSquare", 3, keepdims=False)
    values = _decayed(squares.op("Sqrt") * steps) * size.test("Greater", unit_places).astype("f4")

    places = ((size * plane_places).unsqueeze(3) + unit_places).reshape(0, 0, -1)
    coef = read("coef", n_units * n_own, places).reshape(0, 0, len(plane_places), -1)
    sums = (coef @ values.unsqueeze(3)).reshape(0, 0, -1)
    sums = sums * of_cell(n_own).test("Greater", plane_places).astype("f4")
    planes = read("planes", n_own, plane_places).astype(np.int64).reshape(0, -1, 1)
    indicators = planes.test("Equal", np.arange(n_planes)).astype("f4")
    return (sums.reshape(0, 1, -1) @ indicators).reshape(0, -1)


def forest(X: Tensor, trees: Forest) -> Tensor:
    """`Forest.__call__`. ONNX lists leaves among the nodes, so they follow all others here."""
    features = (X.take(trees.columns, 1) - trees.shift).filled(GAP).op("Clip", GAP, -GAP)
    count, n_leaves = len(trees.features), len(trees.values)
    children = np.where(trees.children < 0, count + ~trees.children, trees.children)
    roots = np.where(trees.roots < 0, count + ~trees.roots, trees.roots)
    tree_of = np.empty(count + n_leaves, np.int64)
    tree_of[roots] = np.arange(len(roots))
    for node, pair in enumerate(children):
        tree_of[pair] = tree_of[node]
    order = np.argsort(tree_of, kind="stable")
    local = np.argsort(order) - np.searchsorted(tree_of[order], tree_of)

    def of_nodes(values: np.ndarray, for_leaves: object = 0) -> list:
        return np.r_[values, np.full(n_leaves, for_leaves, values.dtype)][order].tolist()

    sums = X.graph.node(
        "TreeEnsembleRegressor",
        np.float32,
        features.astype(np.float32),
        n_targets=len(trees.mixing),
        nodes_treeids=tree_of[order].tolist(),
        nodes_nodeids=local[order].tolist(),
        nodes_modes=of_nodes(np.full(count, "BRANCH_LEQ"), "LEAF"),
        nodes_featureids=of_nodes(trees.features),
        nodes_values=of_nodes(trees.thresholds),
        nodes_truenodeids=of_nodes(local[children[:, 0]]),
        nodes_falsenodeids=of_nodes(local[children[:, 1]]),
        target_treeids=tree_of[count:].tolist(),
        target_nodeids=local[count:].tolist(),
        target_ids=trees.targets[tree_of[count:]].tolist(),
        target_weights=trees.values.tolist(),
    )
    return sums.astype(float) @ trees.mixing


def situation(X: Tensor, novelty: Novelty) -> tuple[Tensor, Tensor, Tensor]:
    """`Novelty.__call__`."""
    graph, space, (usual, far, farthest) = X.graph, novelty.space, novelty.knots
    at = _in_space(X, space)
    centers = graph.constant(novelty.centers).astype(np.float32)
    half_squares = centers.reduce("SumSquare", keepdims=False) / 2
    closeness = at @ centers.op("Transpose") - half_squares
    nearest = centers.take(graph.node("ArgMax", np.int64, closeness, axis=1, keepdims=0))
    distances = (at.astype(float) - nearest.astype(float)).reduce("SumSquare").op("Sqrt")
    overshoot = distances * 0
    if novelty.time is not None:
        overshoot = (X.take([novelty.time], 1) - novelty.end).filled(0).op("Max", 0)
    later = overshoot.test("Greater", 0)
    first, second = (
        ((distances - low) / (high - low)).op("Clip", 0, 1)
        for low, high in ((usual, far), (far, farthest))
    )
    by_distance = graph.concat([first.op("Neg") + 1, first - second, second]).replaced(later, 0)
    doubt = graph.constant(1.0)
    for (start, stop), unknown in zip(novelty.levels, novelty.unknown, strict=True):
        is_unknown = X.take(np.arange(start, stop), 1).op("Abs").reduce("Sum").test("Equal", 0)
        doubt = is_unknown.astype(float) * unknown + doubt
    beyond = (distances / farthest).replaced(later, overshoot / novelty.horizon)
    caution = (beyond.op("Max", 1) * doubt).op("Sqrt")
    overshoot = overshoot.op("Min", LONGEST_TREND * novelty.horizon)
    return graph.concat([by_distance, later.astype(float)]), caution, overshoot
