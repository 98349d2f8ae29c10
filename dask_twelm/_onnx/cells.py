"""The corrections of a local model. A row walks down each tree, and reads only its own cells."""

from __future__ import annotations

from functools import partial

import numpy as np

from .._core.spatial import Tree
from .._local.cells import Cells
from .._local.corrector import Corrector
from .graph import Tensor
from .layers import decayed, points, scaled

# So many coordinates or coefficients are gathered at a time, and stay in cache.
_TILE_VALUES = 2**18


def corrections(X: Tensor, corrector: Corrector) -> Tensor:
    """`Corrector.__call__`."""
    space, cells, n_planes = corrector.space, corrector.cells, corrector.n_planes
    at = points(scaled(X, space.scaling).take(space.columns, 1), space.metric).astype(np.float32)
    leaves = _leaves(at.astype(float), [part.tree for part in cells.partitions])
    most = np.vstack([part.cells for part in cells.partitions]).max(axis=0).clip(1)
    row_values = len(cells.partitions) * int(most[1]) * max(space.width, int(most[2]))
    summed = partial(_summed, cells, n_planes)
    total = X.graph.in_tiles(summed, max(_TILE_VALUES // row_values, 1), at, leaves)
    return total.astype(float) * (corrector.shrinkage * corrector.scales / len(cells.partitions))


def _forest(trees: list[Tree]) -> tuple[Tree, np.ndarray]:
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
    forest, roots = _forest(trees)
    graph, points = points.graph, points.unsqueeze(2)
    directions, thresholds = graph.constant(forest.directions), graph.constant(forest.thresholds)
    children = graph.constant(forest.children.ravel(), np.int64)
    shape = graph.concat([graph.node("Shape", np.int64, points, end=1), graph.constant([1])], 0)
    nodes, inner = graph.constant(roots[None]).op("Expand", shape), roots[roots >= 0]
    # One step for each level of the deepest tree. A point that has reached a leaf stays there.
    while len(inner):
        at = nodes.op("Max", 0)
        along = (directions.take(at).astype(float) @ points).reshape(0, 0)
        above = along.test("Greater", thresholds.take(at)).astype(np.int64)
        nodes = children.take(at + at + above).replaced(nodes.test("Less", 0), nodes)
        inner = (below := forest.children[inner])[below >= 0]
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
    squares = (codes.astype(np.float32) - on_grid).reduce("SumSquare", keepdims=False)
    values = decayed(squares.op("Sqrt") * steps) * size.test("Greater", unit_places).astype("f4")

    places = ((size * plane_places).unsqueeze(3) + unit_places).reshape(0, 0, -1)
    coef = read("coef", n_units * n_own, places).reshape(0, 0, len(plane_places), -1)
    sums = (coef @ values.unsqueeze(3)).reshape(0, 0, -1)
    sums = sums * of_cell(n_own).test("Greater", plane_places).astype("f4")
    planes = read("planes", n_own, plane_places).astype(np.int64).reshape(0, -1, 1)
    indicators = planes.test("Equal", np.arange(n_planes)).astype("f4")
    return (sums.reshape(0, 1, -1) @ indicators).reshape(0, -1)
