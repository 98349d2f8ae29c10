from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist

from dask_twelm._core.block import Block
from dask_twelm._local import growth
from dask_twelm._local.cells import Grid
from dask_twelm._local.growth import CellRecipe, fit_branch
from dask_twelm._passes.flow import Flow
from dask_twelm._solvers.losses import TwinHinge

from .problems import chessboard, local

X, y = chessboard(600, n_classes=3)
POINTS, ROWS = (5 * X + 100).astype(np.float32), np.arange(600)
BLOCK = Block(POINTS, ROWS, y, np.ones(600), ROWS, offset=np.full((600, 3), -0.6))
RECIPE = CellRecipe(TwinHinge(1.0), np.arange(3), 0.05, 80, 2, np.inf, 0)


def held_out(block, rows):
    return replace(block.take(rows), folds=np.zeros(len(rows), int))


def test_corrections_are_the_mean_of_each_cells_laplace_units():
    cells, _ = fit_branch(BLOCK, held_out(BLOCK, ROWS[:0]), replace(RECIPE, bytes_per_row=25))
    centers, expected = cells.grid.origins + cells.grid.steps * cells.grid.codes, np.zeros((50, 3))
    for part in cells.partitions:
        for row, cell in enumerate(part.tree.leaves(POINTS[:50])):
            units, planes, coef = map(slice, part.starts[cell], part.starts[cell + 1])
            values = np.exp(-cdist(POINTS[[row]], centers[part.units[units]]))[0]
            expected[row, part.planes[planes]] += part.coef[coef].reshape(-1, len(values)) @ values
    assert 100 < len(centers) < 500
    assert_allclose(cells.corrections(POINTS[:50], 3), expected / 2, atol=1e-3)


def test_a_cross_fitted_correction_is_that_of_a_fit_without_the_group_and_its_copies():
    recipe = replace(RECIPE, cell_rows=600, n_partitions=1)
    block = replace(BLOCK, groups=ROWS % 5)
    copies = replace(block.take(block.groups == 0), groups=np.full(120, 1))
    _, crossed = fit_branch(Block.join([block, copies]), held_out(block, ROWS[:50:5]), recipe)
    without, _ = fit_branch(block.take(block.groups != 0), held_out(block, ROWS[:0]), recipe)
    assert_allclose(crossed, without.corrections(POINTS[:50:5], 3), atol=5e-3)


def test_a_far_point_does_not_cost_the_others_their_precision():
    grid = Grid.of(np.r_[POINTS, np.float32([[1e12, 0]])])
    assert_allclose(grid.origins + grid.steps * grid.codes[:-1], POINTS, atol=0.02)


def test_a_plane_with_nothing_to_correct_in_a_cell_is_not_stored():
    block = replace(BLOCK, y=y % 2, offset=np.tile([-0.5, -0.5, -1.2], (600, 1)))
    cells, _ = fit_branch(block, held_out(block, ROWS[:0]), RECIPE)
    assert set(cells.partitions[0].planes) == {0, 1}


@pytest.mark.parametrize("n_copies", [0, 30_000])
def test_no_task_gets_many_more_rows_than_a_branch_should_have(monkeypatch, n_copies):
    sizes = []

    def counting(*arguments, task=growth._fit):
        sizes.append(len(arguments[-1]["index"]))
        return task(*arguments)

    monkeypatch.setattr(growth, "_BRANCH_ROWS", 500)
    monkeypatch.setattr(growth, "_fit", counting)
    rows, labels = chessboard(3000)
    order = np.r_[np.argsort(rows[:, 0]), np.zeros(n_copies, int)]
    model = local().fit(rows[order], labels[order])
    assert len(sizes) >= 6
    assert max(sizes) < 1700
    assert model.score(*chessboard(1000, seed=1)) > 0.85


def test_no_row_moves_for_parts_that_have_no_room(monkeypatch):
    monkeypatch.setattr("dask_twelm._local.fit._room", lambda *_: 600)
    monkeypatch.setattr(growth.CellGrower, "is_required", True)
    monkeypatch.setattr(Flow, "shuffle", lambda *_: pytest.fail("rows moved"))
    model = local(trees=True).fit(*chessboard(3000))
    assert (len(model.forest_.roots), len(model.corrector_.cells.grid.codes)) == (0, 0)
    assert model.blend_["planes"] == 1
