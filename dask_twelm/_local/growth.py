"""Fit cells to rows of any number: one regroup by the top of the tree, then a task a branch."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from operator import add
from typing import ClassVar

import numpy as np

from .._core.block import Block, spans
from .._core.hashing import draw, row_hashes, value_hashes
from .._core.spatial import Tree
from .._fit.model import Scorer, mean_planes
from .._fit.plan import Solved
from .._fit.targets import NumberTargets, Surveyed, Targets
from .._layers.metric import Space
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
        return cls(space, planes, spread, recipe, room)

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
        top, kept_share = _top(labeled, self.space, self.recipe)
        branches, _, corrections = self._branches(labeled, judges, top, kept_share, self.recipe)
        return self._corrector(Cells.join(top, branches)), corrections

    def pilot(self, labeled: Labeled, judges: Block) -> tuple[np.ndarray, np.ndarray]:
        """As `grow`, for one partition of a few branches. It first says which judges lie there."""
        top, kept_share = _top(labeled, self.space, self.recipe)
        kept_share[np.arange(len(kept_share)) % _PILOT_STEP > 0] = 0
        recipe = replace(self.recipe, n_partitions=1)
        return self._branches(labeled, judges, top, kept_share, recipe)[1:]

    def _branches(
        self, labeled: Labeled, judges: Block, top: Tree, kept_share: np.ndarray, recipe: CellRecipe
    ) -> tuple[list[Cells], np.ndarray, np.ndarray]:
        reserved = top.n_leaves * (recipe.n_partitions + 1) * cell_bytes(self.space.width)
        recipe = replace(recipe, bytes_per_row=(self.room - reserved) / labeled.n_rows)
        judged = self._embedded(judges)
        judged = replace(judged, folds=_folds(judged.groups, labeled.sample))
        rows = labeled.rows.map(partial(self._drawn, top, kept_share))
        rows = replace(rows, n_features=self.space.width + len(recipe.labels))
        branches = rows.regroup(partial(_leaves, top), top.n_leaves)
        fitted = branches.reduce("cells", _fit, top, judged, recipe, combine=add)
        inside, corrections = (
            np.zeros(len(judged), bool),
            np.zeros((len(judged), len(recipe.labels))),
        )
        for _, positions, values in fitted:
            inside[positions], corrections[positions] = True, values
        if self.spread is not None:
            corrections = mean_planes(corrections) * self.spread
        return [cells for cells, _, _ in fitted], inside, corrections

    def _embedded(self, block: Block) -> Block:
        y = block.y if self.spread is None else block.y / self.spread
        return Block(self.space.points(block.X), block.index, y, block.weight, _identities(block))

    def _drawn(self, top: Tree, kept_share: np.ndarray, block: Block) -> Block:
        """The rows as a branch needs them: points, with the global scores as offsets."""
        rows = self._embedded(block)
        share = kept_share[top.leaves(rows.X)]
        kept = draw(block.index, self.recipe.seed + 1) < share
        block, offset = block.take(kept), np.empty((kept.sum(), len(self.recipe.labels)), "f4")
        for span in spans(len(block), _TILE_SCORES // offset.shape[1] + 1):
            offset[span] = self.planes.scores(block.X[span])
        return replace(rows.take(kept), weight=block.weight / share[kept], offset=offset)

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


def _leaves(top: Tree, block: Block) -> np.ndarray:
    return top.leaves(block.X)


def _fit(
    rows: Block, top: Tree, held_out: Block, recipe: CellRecipe
) -> list[tuple[Cells, np.ndarray, np.ndarray]]:
    """A branch's cells, and the positions and corrections of the held-out rows that lie in it."""
    inside = np.flatnonzero(np.isin(top.leaves(held_out.X), top.leaves(rows.X[:1])))
    cells, corrections = fit_branch(rows, held_out.take(inside), recipe)
    return [(cells, inside, corrections)]
