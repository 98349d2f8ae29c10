"""Fitted cells, in flat arrays, and the corrections that they give new points."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .._core.codec import require, require_array, require_indices, stored
from .._core.spatial import Tree
from .._fit.model import mean_planes
from .._jit import compiled
from .._layers.activations import exp32
from .._layers.metric import Space
from .._layers.products import read_only
from .._types import Matrix

_LEVELS = 2**15 - 1
# In units of the kernel's width. Points that would need a coarser grid are clipped to its edge.
_COARSEST_STEP = 2.0**-5


def cell_bytes(width: int) -> int:
    """What a cell takes before it has units or planes: a node of the tree, and its counts."""
    return 4 * width + 28


@stored("grid")
@dataclass(frozen=True, eq=False)
class Grid:
    """Points in 16 bits a coordinate: those of branch b are `origins[b]` + `steps[b]`·`codes`."""

    codes: np.ndarray
    origins: np.ndarray
    steps: np.ndarray

    @classmethod
    def of(cls, points: np.ndarray) -> Grid:
        """Round the points of one branch."""
        # Unlike a median, the extremes are the same whether a row is weighted or repeated.
        low, high = points.min(axis=0), points.max(axis=0)
        center, reach = low / 2 + high / 2, max((high / 2 - low / 2).max(), 1e-3)
        step = np.float32(2.0 ** np.ceil(np.log2(reach / (_LEVELS - 256))))
        if step > _COARSEST_STEP:
            center, step = np.median(points, axis=0), np.float32(_COARSEST_STEP)
        # Coarsely rounded, as it comes from the coordinates of single rows.
        center = (np.round(center / (256 * step)) * (256 * step)).astype(np.float32)
        codes = np.rint((points - center) / step).clip(-_LEVELS, _LEVELS).astype(np.int16)
        return cls(codes, center[None], np.array([step]))


@stored("partition")
@dataclass(frozen=True, eq=False)
class Partition:
    """One way to cut the space into cells, which are the leaves of `tree`.

    Cell after cell, `units` lists the points that carry its units, `planes` the planes that it
    corrects, and `coef` their coefficients, plane by plane. A row of `cells` holds a cell's branch
    and its numbers of units and of planes.
    """

    tree: Tree
    cells: np.ndarray
    units: np.ndarray
    planes: np.ndarray
    coef: np.ndarray

    def check(self) -> None:
        require_array(self.cells, "i", self.tree.n_leaves, 3)
        require_indices(self.cells[:, 1], len(self.units) + 1)
        require_indices(self.cells[:, 2], len(self.planes) + 1)
        require_array(self.coef, "f", None)
        require(self.starts[-1].tolist() == [len(self.units), len(self.planes), len(self.coef)])

    @cached_property
    def starts(self) -> np.ndarray:
        """For each cell and past the last, where it starts in `units`, `planes` and `coef`."""
        _, n_units, n_planes = self.cells.T.astype(np.int64)
        sizes = np.column_stack([n_units, n_planes, n_units * n_planes])
        return np.vstack([np.zeros((1, 3), np.int64), sizes.cumsum(axis=0)])

    @property
    def nbytes(self) -> int:
        tree = (self.tree.directions, self.tree.thresholds, self.tree.children)
        return sum(a.nbytes for a in (*tree, self.cells, self.units, self.planes, self.coef))


@stored("cells")
@dataclass(frozen=True, eq=False)
class Cells:
    """Some partitions, whose corrections are averaged, and the points that they share."""

    grid: Grid
    partitions: tuple[Partition, ...]

    def check(self) -> None:
        grid, (n_branches, width) = self.grid, self.grid.origins.shape
        require_array(grid.codes, "i", None, width)
        require_array(grid.steps, "f", n_branches)
        for part in self.partitions:
            require(part.tree.directions.shape[1] == width)
            require_indices(part.cells[:, 0], n_branches)
            require_indices(part.units, len(grid.codes))

    @classmethod
    def empty(cls, width: int, n_partitions: int) -> Cells:
        """Cells that correct nothing, for points of `width` coordinates."""
        origin, none = np.zeros((1, width), np.float32), np.zeros(0, np.int32)
        grid = Grid(np.zeros((0, width), np.int16), origin, np.ones(1, np.float32))
        tree, cells = Tree.grow(origin, 1, 0), np.zeros((1, 3), np.int32)
        return cls(grid, (Partition(tree, cells, none, none, origin[0, :0]),) * n_partitions)

    @classmethod
    def join(cls, top: Tree, branches: Sequence[Cells]) -> Cells:
        """The cells of the whole space, from those of each leaf of `top`."""
        grids = [each.grid for each in branches]
        firsts = np.cumsum([0, *(len(grid.codes) for grid in grids)]).tolist()
        branch = np.outer(range(len(branches)), [1, 0, 0]).astype(np.int32)
        partitions = tuple(
            Partition(
                top.graft([part.tree for part in parts]),
                np.vstack([part.cells + branch[b] for b, part in enumerate(parts)]),
                np.concatenate([part.units + firsts[b] for b, part in enumerate(parts)]),
                np.concatenate([part.planes for part in parts]),
                np.concatenate([part.coef for part in parts]),
            )
            for parts in zip(*(each.partitions for each in branches), strict=True)
        )
        columns = zip(*((grid.codes, grid.origins, grid.steps) for grid in grids), strict=True)
        return cls(Grid(*map(np.concatenate, columns)), partitions)

    @property
    def nbytes(self) -> int:
        grid = (self.grid.codes, self.grid.origins, self.grid.steps)
        return sum(a.nbytes for a in grid) + sum(part.nbytes for part in self.partitions)

    @property
    def count(self) -> int:
        return sum(len(partition.cells) for partition in self.partitions)

    def __sizeof__(self) -> int:
        return self.nbytes

    def corrections(self, points: np.ndarray, n_planes: int) -> np.ndarray:
        """What to add to the global planes' scores, of shape (points, planes)."""
        total, grid = np.zeros((len(points), n_planes)), self.grid
        for part in self.partitions:
            leaves = part.tree.leaves(points)
            # Cell by cell, so that a cell's units are read from memory once.
            order = np.argsort(leaves)
            branch = part.cells[leaves[order], 0]
            on_grid = (points[order] - grid.origins[branch]) / grid.steps[branch, None]
            arrays = map(read_only, (grid.codes, part.starts, part.units, part.planes, part.coef))
            room = np.empty(part.cells[:, 1].max(), np.float32)
            out = np.zeros(total.shape, np.float32)
            _correct(on_grid, grid.steps[branch], leaves[order], room, out, *arrays)
            total[order] += out
        return total / len(self.partitions)


@compiled(error_model="numpy", fastmath={"contract", "nnan", "nsz", "reassoc"})
def _correct(
    points: np.ndarray,
    steps: np.ndarray,
    leaves: np.ndarray,
    room: np.ndarray,
    out: np.ndarray,
    codes: np.ndarray,
    starts: np.ndarray,
    units: np.ndarray,
    planes: np.ndarray,
    coef: np.ndarray,
) -> None:
    for i in range(len(leaves)):
        cell = leaves[i]
        own = units[starts[cell, 0] : starts[cell + 1, 0]]
        size = len(own)
        values = room[:size]
        # Four units at a time, whose sums the processor can work on side by side.
        for a in range(0, size, 4):
            b, c, d = min(a + 1, size - 1), min(a + 2, size - 1), min(a + 3, size - 1)
            at_a, at_b, at_c, at_d = own[a], own[b], own[c], own[d]
            to_a = to_b = to_c = to_d = np.float32(0)
            for j in range(points.shape[1]):
                to_a += np.square(points[i, j] - np.float32(codes[at_a, j]))
                to_b += np.square(points[i, j] - np.float32(codes[at_b, j]))
                to_c += np.square(points[i, j] - np.float32(codes[at_c, j]))
                to_d += np.square(points[i, j] - np.float32(codes[at_d, j]))
            values[a], values[b], values[c], values[d] = to_a, to_b, to_c, to_d
        for u in range(size):
            values[u] = -steps[i] * np.sqrt(values[u])
        exp32(values)
        for k in range(starts[cell + 1, 1] - starts[cell, 1]):
            weights, total = coef[starts[cell, 2] + k * size :], np.float32(0)
            for u in range(size):
                total += weights[u] * values[u]
            out[i, planes[starts[cell, 1] + k]] = total


@stored("corrector")
@dataclass(frozen=True, eq=False)
class Corrector:
    """Gives what is added to the global planes' scores: `shrinkage` times what the cells say.

    Cells correct a regression's targets in units of their spread, which `scales` undoes. Each
    output then gets the mean for its two planes.
    """

    space: Space
    cells: Cells
    shrinkage: float
    n_planes: int
    scales: np.ndarray | float = 1.0

    def check(self) -> None:
        for partition in self.cells.partitions:
            require_indices(partition.planes, self.n_planes)

    def __call__(self, X: Matrix) -> np.ndarray:
        corrections = self.cells.corrections(self.space.points(X), self.n_planes)
        corrections = self.shrinkage * self.scales * corrections
        return mean_planes(corrections) if self.is_for_numbers else corrections

    @property
    def is_for_numbers(self) -> bool:
        return np.ndim(self.scales) > 0

    def __sizeof__(self) -> int:
        return self.space.nbytes + self.cells.nbytes
