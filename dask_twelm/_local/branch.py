"""The work of one task: cut a branch of the tree into cells, and fit them in memory."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from .._core.block import Block, positions_by_value
from .._core.hashing import draw, mix, row_hashes
from .._core.sample import RECURRING
from .._core.spatial import Tree, near_groups
from .._layers.laplace import laplace
from .._solvers.losses import Loss
from .cell_solver import row_losses, solve_cell, term_table
from .cells import Cells, Grid, Partition, cell_bytes

# A cell leaves a plane alone if its rows cost it less than this share of what they cost the worst.
_NEGLIGIBLE = 1e-2
# A point without any loss is drawn for a unit as if it had this share of the mean loss.
_LEAST_NEED = 0.05


@dataclass(frozen=True)
class CellRecipe:
    """How the planes with these `labels` are corrected. Each row pays for `bytes_per_row`."""

    loss: Loss
    labels: np.ndarray
    ridge: float
    cell_rows: int
    n_partitions: int
    bytes_per_row: float
    seed: int
    min_support: int = 1


def fit_branch(rows: Block, held_out: Block, recipe: CellRecipe) -> tuple[Cells, np.ndarray]:
    """The cells of some rows, and the corrections of the `held_out` rows, cross-fitted.

    In both blocks X holds points. A held-out row is corrected by cells fitted without its fold:
    without every point on which lies a row whose `groups` value occurs in that fold.
    """
    nothing = Cells.empty(rows.X.shape[1], recipe.n_partitions)
    if len(rows):
        branch = _Branch(rows, held_out, recipe)
        if len(branch.units):
            fitted = [branch.fit(tree, cells) for tree, cells in branch.layouts]
            grid = replace(branch.grid, codes=branch.codes[branch.units])
            partitions, corrections = zip(*fitted, strict=True)
            return Cells(grid, partitions), np.mean(corrections, axis=0)
    return nothing, np.zeros((len(held_out), len(recipe.labels)))


@dataclass(frozen=True)
class _Cell:
    """The positions of a cell's points and rows, and the planes that it corrects."""

    points: np.ndarray
    rows: np.ndarray
    planes: np.ndarray


class _Branch:
    """Rows as distinct points on a grid, cut into cells in several ways.

    `units` are the points that carry a unit, which all partitions share. Under `min_support` they
    are further points, without rows: the means of small groups of the others.
    """

    def __init__(self, rows: Block, held_out: Block, recipe: CellRecipe) -> None:
        self.recipe, self.held_out, self.grid = recipe, held_out, Grid.of(rows.X)
        hashes = mix(row_hashes(self.grid.codes), recipe.seed)
        keys, first, self.point_of_row = np.unique(hashes, return_index=True, return_inverse=True)
        self.codes = self.grid.codes[first]
        self.n_plain = len(keys)
        recurs = np.bincount(self.point_of_row) >= max(recipe.min_support, RECURRING)
        self.members = near_groups(self.codes * self.grid.steps, recipe.min_support, alone=recurs)
        if recipe.min_support > 1:
            means = np.rint(self.codes[self.members].mean(axis=1)).astype(self.codes.dtype)
            self.codes = np.vstack([self.codes, means])
        self.points = self.codes * self.grid.steps
        assert rows.offset is not None
        self.table = term_table(recipe.loss.terms(rows.y, recipe.labels), rows.weight, rows.offset)
        losses = row_losses(self.table)
        self.layouts = [self._cut(keys, losses, p) for p in range(recipe.n_partitions)]
        self.units = self._choose_units(keys, losses, recipe.bytes_per_row * len(rows))
        self.unit_of_point = np.full(len(self.points), -1, np.int32)
        self.unit_of_point[self.units] = np.arange(len(self.units))
        self.stays = {
            fold: np.bincount(
                self.point_of_row, np.isin(rows.groups, held_out.groups[at]), len(self.points)
            )
            == 0
            for fold, at in positions_by_value(held_out.folds)
        }

    def fit(self, tree: Tree, cells: list[_Cell]) -> tuple[Partition, np.ndarray]:
        """One partition, and its corrections of the held-out rows."""
        units, coefs = zip(*(self._solve(cell) for cell in cells), strict=True)
        sizes = [(0, len(own), len(cell.planes)) for own, cell in zip(units, cells, strict=True)]
        partition = Partition(
            tree,
            np.array(sizes, np.int32),
            self.unit_of_point[np.concatenate(units)],
            np.concatenate([cell.planes for cell in cells]).astype(np.int32),
            np.concatenate([coef.ravel() for coef in coefs]),
        )
        corrections = np.zeros((len(self.held_out), len(self.table)))
        for cell, inside in zip(cells, tree.members(self.held_out.X), strict=True):
            for fold, at in positions_by_value(self.held_out.folds[inside]):
                corrections[inside[at, None], cell.planes] = self._without(cell, fold, inside[at])
        return partition, corrections

    def _cut(self, keys: np.ndarray, losses: np.ndarray, number: int) -> tuple[Tree, list[_Cell]]:
        tree = Tree.grow(
            self.points[: self.n_plain], self.recipe.cell_rows, self.recipe.seed + 1 + number, keys
        )
        leaves, cells = tree.leaves(self.points), []
        for (_, points), (_, rows) in zip(
            positions_by_value(leaves), positions_by_value(leaves[self.point_of_row]), strict=True
        ):
            totals = losses[:, rows].sum(axis=1)
            cells.append(_Cell(points, rows, np.flatnonzero(totals > _NEGLIGIBLE * totals.max())))
        # The tree was grown about the grid's origin, and will be asked about plain points.
        shift = tree.directions @ self.grid.origins[0].astype(float)
        return replace(tree, thresholds=tree.thresholds + shift), cells

    def _choose_units(self, keys: np.ndarray, losses: np.ndarray, n_bytes: float) -> np.ndarray:
        """As many points as the bytes pay for, drawn in proportion to their loss."""
        cost = np.full(len(self.points), self.codes[0].nbytes)
        for _, cells in self.layouts:
            for cell in cells:
                cost[cell.points] += 4 * (1 + len(cell.planes))
                n_bytes -= cell_bytes(self.codes.shape[1]) + 4 * len(cell.planes)
        need = np.bincount(self.point_of_row, losses.sum(axis=0))
        need = need[self.members].sum(axis=1) + (_LEAST_NEED * need.mean() or 1.0)
        order = np.argsort(draw(keys[self.members[:, 0]], 0) / need)
        order += len(self.points) - len(self.members)
        chosen = np.zeros(len(self.points), bool)
        chosen[order[cost[order].cumsum() <= n_bytes]] = True
        # Cell by cell, so that a prediction finds its units close together in memory.
        return np.concatenate([cell.points[chosen[cell.points]] for cell in self.layouts[0][1]])

    def _solve(self, cell: _Cell) -> tuple[np.ndarray, np.ndarray]:
        """The points of a cell that carry units, and its planes' coefficients for them."""
        is_unit = self.unit_of_point[cell.points] >= 0
        units = cell.points[is_unit]
        if not (len(units) and len(cell.planes) and len(cell.rows)):
            return units, np.zeros((len(cell.planes), len(units)), np.float32)
        order = np.argsort(~is_unit, kind="stable")
        point_of_row = np.argsort(order)[np.searchsorted(cell.points, self.point_of_row[cell.rows])]
        points, table = self.points[cell.points[order]], self.table[cell.planes[:, None], cell.rows]
        return units, solve_cell(points, len(units), table, point_of_row, self.recipe.ridge)

    def _without(self, cell: _Cell, fold: int, asked: np.ndarray) -> np.ndarray:
        """The corrections of some held-out rows, from their cell refitted without their fold."""
        stays = self.stays[fold]
        points, rows = (
            cell.points[stays[cell.points]],
            cell.rows[stays[self.point_of_row[cell.rows]]],
        )
        units, coef = self._solve(_Cell(points, rows, cell.planes))
        return laplace(self.held_out.X[asked] - self.grid.origins, self.points[units]) @ coef.T
