"""Fit cells to rows of any number: regroup them by the top of a tree, and fit each branch."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar

import numpy as np

from .._core.block import Block, positions_by_value, spans
from .._core.hashing import draw, mix, row_hashes, value_hashes
from .._core.sample import N_FOLDS, RECURRING
from .._core.spatial import Tree, near_groups
from .._fit.checkpoint import Checkpoint
from .._fit.model import Scorer, mean_planes
from .._fit.plan import Solved
from .._fit.targets import NumberTargets, Surveyed, Targets
from .._layers.laplace import laplace
from .._layers.metric import Space
from .._passes.flow import Records
from .._solvers.losses import EpsilonTwin, Loss
from .._solvers.solve import Labeled
from .cell_solver import row_losses, solve_cell, term_table
from .cells import Cells, Corrector, Grid, Partition, cell_bytes

# On few rows, more partitions are worth their few seconds.
_FEW_ROWS = 150_000
# Rows a cell: where each can have its unit, and at most.
_AUTO_ROWS = 256, 2_000

_BRANCH_ROWS, _BRANCH_BYTES = 2**15, 2**27
# With fewer of the sample's rows, a branch's true size would be anyone's guess.
_FEWEST_SAMPLED = 12
_TILE_SCORES = 2**20
_PILOT_STEP = 8
# What units on the means of rows cannot follow is noise to them: about this share of the signal.
_UNSEEN = 0.004
# A cell leaves a plane alone if its rows cost it less than this share of what they cost the worst.
_NEGLIGIBLE = 1e-2
# A point without any loss is drawn for a unit as if it had this share of the mean loss.
_LEAST_NEED = 0.05


@dataclass(frozen=True)
class CellGrower:
    """Grows the cells that correct some planes, within `room` bytes.

    Cells share their units between outputs, so they see numbers in units of their `spread`.
    """

    space: Space
    planes: Scorer
    spread: np.ndarray | None
    recipe: CellRecipe
    room: float
    checkpoint: Checkpoint

    is_required: ClassVar[bool] = False

    @classmethod
    def of(
        cls,
        data: Surveyed,
        targets: Targets,
        solved: Solved,
        space: Space,
        room: float,
        cell_rows: int | str,
        n_partitions: int | str,
    ) -> CellGrower:
        assert solved.to_calibrate is not None
        problem, labeled = solved.to_calibrate[0], targets.labeled
        loss, spread, coef = problem.loss, None, solved.coef
        if isinstance(targets, NumberTargets) and isinstance(loss, EpsilonTwin):
            spread, loss = targets.spread, loss.in_units_of(targets.spread)
            coef = coef / spread.repeat(2)[:, None]
        width = solved.layer.n_hidden
        planes = Scorer(solved.layer, coef[:, :width], coef[:, width:].sum(axis=1))
        room -= space.nbytes
        bytes_per_unit = data.min_support * room / labeled.n_rows
        shape = _shape(
            cell_rows, n_partitions, labeled.n_rows, bytes_per_unit, space.width, len(coef)
        )
        # The metric's ridge suits rows of weight one.
        ridge = space.metric.ridge + _UNSEEN * (data.min_support > 1)
        ridge *= float(np.median(labeled.sample.weight))
        labels = np.array(problem.labels)
        recipe = CellRecipe(loss, labels, ridge, *shape, np.inf, data.seed, data.min_support)
        return cls(space, planes, spread, recipe, room, data.checkpoint)

    def stand_in(self, kept: Block, asked: Block) -> np.ndarray:
        """The corrections by one partition of a few rows."""
        assert kept.offset is not None
        offset = kept.offset / (1 if self.spread is None else self.spread.repeat(2))
        rows = replace(self._embedded(kept), offset=offset)
        nobody = replace(rows.take(slice(0)), folds=np.zeros(0, int))
        return self._corrector(fit_branch(rows, nobody, replace(self.recipe, n_partitions=1))[0])(
            asked.X
        )

    def grow(self, labeled: Labeled, judges: Block) -> tuple[Corrector, np.ndarray]:
        """Cells for all rows, and the corrections that the `judges` get from cells without them.

        The judges are a part of the sample. With groups, a row's whole group is left out.
        """
        return self._fitted("cells", labeled, judges, 1, self.recipe)[1:]

    def pilot(self, labeled: Labeled, judges: Block) -> tuple[np.ndarray, np.ndarray]:
        """As `grow`, for one partition of a few branches. It first says which judges lie there."""
        recipe = replace(self.recipe, n_partitions=1)
        inside, _, corrections = self._fitted("pilot", labeled, judges, _PILOT_STEP, recipe)
        return inside, corrections

    def _fitted(
        self, name: str, labeled: Labeled, judges: Block, step: int, recipe: CellRecipe
    ) -> tuple[np.ndarray, Corrector, np.ndarray]:
        """Fit every `step`th branch. Gives the judges in those, the cells, and the corrections."""
        # Finished branches fit only the very metric and top that they were grown under.
        space, top, kept_share = self.checkpoint.phase(
            f"{name}-top", lambda: (self.space, *_top(labeled, self.space, recipe))
        )
        grower, width, n_planes = replace(self, space=space), space.width, len(recipe.labels)
        reserved = top.n_leaves * (recipe.n_partitions + 1) * cell_bytes(width)
        recipe = replace(recipe, bytes_per_row=(self.room - reserved) / labeled.n_rows)
        # Where no row recurs the cells can be counted, and they alone may take up all the room.
        bare = recipe.n_partitions * cell_bytes(width) / recipe.cell_rows
        has_room = recipe.bytes_per_row > bare * (labeled.sample.copies.max() == 1)
        judged = grower._embedded(judges)
        judged = replace(judged, folds=_folds(judged.groups, labeled.sample))
        members, wanted = top.members(judged.X), range(0, top.n_leaves * has_room, step)
        fitted = labeled.rows.by_group(
            name,
            partial(grower._routed, top, kept_share * np.isin(range(top.n_leaves), wanted)),
            {b: partial(_fit, judged.take(members[b]), recipe) for b in wanted},
            labeled.n_rows / top.n_leaves * (4 * (width + n_planes) + 32),
            self.checkpoint.journal(name),
        )
        branches = [Cells.empty(width, recipe.n_partitions)] * top.n_leaves
        inside, corrections = top.leaves(judged.X) % step == 0, np.zeros((len(judged), n_planes))
        for b, (cells, values) in fitted.items():
            branches[b], corrections[members[b]] = cells, values
        if self.spread is not None:
            corrections = mean_planes(corrections) * self.spread
        return inside, grower._corrector(Cells.join(top, branches)), corrections

    def _embedded(self, block: Block) -> Block:
        y = block.y if self.spread is None else block.y / self.spread
        return Block(self.space.points(block.X), block.index, y, block.weight, _identities(block))

    def _routed(
        self, top: Tree, kept_share: np.ndarray, block: Block
    ) -> tuple[Records, np.ndarray]:
        """The rows as points, with the global scores as offsets; and their branches."""
        rows = self._embedded(block)
        leaves = top.leaves(rows.X)
        share = kept_share[leaves]
        kept = draw(block.index, self.recipe.seed + 1) < share
        block, offset = block.take(kept), np.empty((kept.sum(), len(self.recipe.labels)), "f4")
        for span in spans(len(block), _TILE_SCORES // offset.shape[1] + 1):
            offset[span] = self.planes.scores(block.X[span])
        rows = replace(rows.take(kept), weight=block.weight / share[kept], offset=offset)
        return Records(**rows.columns()), leaves[kept]

    def _corrector(self, cells: Cells) -> Corrector:
        scales = 1.0 if self.spread is None else self.spread.repeat(2)
        return Corrector(self.space, cells, 1.0, len(self.recipe.labels), scales)


def _shape(
    cell_rows: int | str,
    n_partitions: int | str,
    n_rows: int,
    n_bytes: float,
    width: int,
    n_planes: int,
) -> tuple[int, int]:
    """`cell_rows` and `n_partitions`, given `n_bytes` a unit. Scarce units want large cells."""

    def affordable(count: int) -> float:
        # A unit's point, its place in a cell, and a coefficient for each of a few planes.
        return n_bytes / (2 * width + 4 * count * (1 + min(n_planes, 4)))

    (rows, most), count = _AUTO_ROWS, 4 if n_rows <= _FEW_ROWS else 2
    if n_partitions != "auto":
        count = int(n_partitions)
    elif affordable(count) < 0.5:
        count = 1
    if cell_rows == "auto":
        cell_rows = rows / np.clip(affordable(count), rows / most, 1)
    return int(cell_rows), count


def _top(data: Labeled, space: Space, recipe: CellRecipe) -> tuple[Tree, np.ndarray]:
    """The tree down to the branches, and for each the share of its rows that its task gets.

    No cut can part the copies of one row, so a branch far too large for a task is subsampled.
    """
    affordable = _BRANCH_BYTES // (16 * space.width + 128 * len(recipe.labels))
    branch_rows = max(min(_BRANCH_ROWS, affordable), 2 * recipe.cell_rows)
    X, copies = data.sample.X, data.sample.copies
    points, keys = space.points(X).repeat(copies, axis=0), row_hashes(X).repeat(copies)
    rows_each = data.n_rows / len(points)
    top = Tree.grow(points, max(int(branch_rows / rows_each), _FEWEST_SAMPLED), recipe.seed, keys)
    return top, np.minimum(3 * branch_rows / (rows_each * np.bincount(top.leaves(points))), 1)


def _identities(block: Block) -> np.ndarray:
    """Rows that are held out together have the same: a hash of their group, or else of X."""
    return row_hashes(block.X) if block.groups is None else value_hashes(block.groups)


def _folds(identities: np.ndarray, sample: Block) -> np.ndarray:
    """As few folds as leave most of the rows in each fit, since each costs a fit."""
    distinct, codes = np.unique(identities, return_inverse=True)
    share = np.isin(_identities(sample), distinct).mean()
    return codes % int(np.ceil(share * N_FOLDS))


def _fit(held_out: Block, recipe: CellRecipe, rows: Records) -> tuple[Cells, np.ndarray]:
    return fit_branch(Block(**rows.columns), held_out, recipe)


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
