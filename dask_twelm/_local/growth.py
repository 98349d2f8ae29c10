"""Fit cells to rows of any number: one regroup by the top of the tree, then a task a branch."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from operator import add

import numpy as np

from .._core.block import Block, spans
from .._core.hashing import draw, row_hashes, value_hashes
from .._core.spatial import Tree
from .._solvers.solve import Labeled
from .._types import Matrix
from .branch import Recipe, fit_branch
from .cells import Cells, cell_bytes

Margins = Callable[[Matrix], np.ndarray]
"""Gives the global planes' scores for some rows."""

_BRANCH_ROWS, _BRANCH_BYTES = 2**15, 2**27
# With fewer of the sample's rows, a branch's true size would be anyone's guess.
_FEWEST_SAMPLED = 12
_MOST_FOLDS, _FOLD_SHARE = 5, 0.2
_TILE_SCORES = 2**20


def grow_cells(
    data: Labeled, held_out: Block, space: Space, margins: Margins, recipe: Recipe
) -> tuple[Cells, np.ndarray]:
    """Cells for the rows, and the corrections that `held_out` rows get from cells without them.

    `held_out` is a part of the sample. With groups, a row's whole group is left out.
    """
    top, kept_share = _top(data, space, recipe)
    reserved = top.n_leaves * (recipe.n_partitions + 1) * cell_bytes(space.width)
    recipe = replace(recipe, bytes_per_row=recipe.bytes_per_row - reserved / data.n_rows)
    identities = _identities(held_out)
    folds = _folds(identities, data.sample)
    judged = Block(space.points(held_out.X), held_out.index, groups=identities, folds=folds)

    embedded = data.rows.map(partial(_embedded, space, margins, top, kept_share, recipe))
    embedded = replace(embedded, n_features=space.width + len(recipe.labels))
    branches = embedded.regroup(partial(_leaves, top), top.n_leaves)
    fitted = branches.reduce("cells", _fit, top, judged, recipe, combine=add)
    corrections = np.zeros((len(judged), len(recipe.labels)))
    for _, positions, values in fitted:
        corrections[positions] = values
    return Cells.join(top, [cells for cells, _, _ in fitted]), corrections


def _top(data: Labeled, space: Space, recipe: Recipe) -> tuple[Tree, np.ndarray]:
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


def _embedded(
    space: Space, margins: Margins, top: Tree, kept_share: np.ndarray, recipe: Recipe, block: Block
) -> Block:
    """The rows as a branch needs them: points, with the global scores as offsets."""
    points, offset = space.points(block.X), np.empty((len(block), len(recipe.labels)), np.float32)
    for span in spans(len(block), _TILE_SCORES // len(recipe.labels) + 1):
        offset[span] = margins(block.X[span])
    share = kept_share[top.leaves(points)]
    block = Block(points, block.index, block.y, block.weight / share, _identities(block))
    return replace(block, offset=offset).take(draw(block.index, recipe.seed + 1) < share)


def _leaves(top: Tree, block: Block) -> np.ndarray:
    return top.leaves(block.X)


def _fit(
    rows: Block, top: Tree, held_out: Block, recipe: Recipe
) -> list[tuple[Cells, np.ndarray, np.ndarray]]:
    """A branch's cells, and the positions and corrections of the held-out rows that lie in it."""
    inside = np.flatnonzero(np.isin(top.leaves(held_out.X), top.leaves(rows.X[:1])))
    cells, corrections = fit_branch(rows, held_out.take(inside), recipe)
    return [(cells, inside, corrections)]
