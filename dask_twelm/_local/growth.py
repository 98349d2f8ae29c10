"""Fit cells to rows of any number: one regroup by the top of the tree, then a task a branch."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar

import numpy as np

from .._core.block import Block, spans
from .._core.hashing import draw, row_hashes, value_hashes
from .._core.spatial import Tree
from .._fit.checkpoint import Checkpoint
from .._fit.model import Scorer, mean_planes
from .._fit.plan import Solved
from .._fit.targets import NumberTargets, Surveyed, Targets
from .._layers.metric import Space
from .._passes.flow import Records
from .._solvers.losses import EpsilonTwin
from .._solvers.solve import Labeled
from .branch import CellRecipe, fit_branch
from .cells import Cells, Corrector, cell_bytes

# Rows a cell, and partitions. On few rows, more of both are worth their few seconds.
_FEW_ROWS, _FOR_FEW, _FOR_MANY = 150_000, (256, 4), (256, 2)
_MOST_AUTO_ROWS = 2_000

_BRANCH_ROWS, _BRANCH_BYTES = 2**15, 2**27
# With fewer of the sample's rows, a branch's true size would be anyone's guess.
_FEWEST_SAMPLED = 12
_MOST_FOLDS, _FOLD_SHARE = 5, 0.2
_TILE_SCORES = 2**20
_PILOT_STEP = 8
# What units on the means of rows cannot follow is noise to them: about this share of the signal.
_UNSEEN = 0.004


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

    rows, count = _FOR_FEW if n_rows <= _FEW_ROWS else _FOR_MANY
    if n_partitions != "auto":
        count = int(n_partitions)
    elif affordable(count) < 0.5:
        count = 1
    if cell_rows == "auto":
        cell_rows = rows / np.clip(affordable(count), rows / _MOST_AUTO_ROWS, 1)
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
    return codes % min(int(np.ceil(share / _FOLD_SHARE)), _MOST_FOLDS)


def _fit(held_out: Block, recipe: CellRecipe, rows: Records) -> tuple[Cells, np.ndarray]:
    return fit_branch(Block(**rows.columns), held_out, recipe)
