from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from dask_twelm import LocalLRTELMRegressor, to_onnx
from dask_twelm._local.cells import Cells
from tests.local.problems import chessboard, local
from tests.onnx.runtime import assert_agrees

X, y = chessboard(2451, n_classes=5)
# Cells here have fewer planes to correct.
y[X[:, 0] < 0.25] = 0
ROWS = np.vstack([X[:300], chessboard(500, seed=1)[0], [[50, -50]]]).astype(np.float32)


@pytest.fixture(scope="module")
def model():
    return local(n_partitions=3).fit(X, y)


def test_cells_of_unequal_units_and_planes(model):
    sizes = np.vstack([part.cells for part in model.corrector_.cells.partitions])
    assert min(len(set(sizes[:, 1])), len(set(sizes[:, 2]))) > 1
    assert_agrees(model, ROWS)
    assert_agrees(model, ROWS[:1])


def test_several_branches_with_grids_of_their_own(model, monkeypatch):
    corrector = model.corrector_
    top = corrector.cells.partitions[0].tree.grow(corrector.space.points(X), 900, 0)
    grid = corrector.cells.grid
    moved = replace(corrector.cells, grid=replace(grid, origins=grid.origins + 0.25))
    cells = Cells.join(top, [corrector.cells, Cells.empty(corrector.space.width, 3), moved])
    monkeypatch.setattr(model, "corrector_", replace(corrector, cells=cells))
    assert_agrees(model, ROWS)


def test_cells_that_correct_nothing(model, monkeypatch):
    cells = Cells.empty(model.corrector_.space.width, 2)
    monkeypatch.setattr(model, "corrector_", replace(model.corrector_, cells=cells))
    assert_agrees(model, ROWS)


def test_the_graph_is_about_as_large_as_the_model(model):
    assert to_onnx(model).ByteSize() < 1.2 * model._nbytes() + 20_000


def test_a_local_regressor_of_a_raw_table_with_two_outputs():
    table = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "side": np.where(y > 2, "left", "right")})
    settings = {"hidden": "gaussian", "scaling": "standard", "C1": 1.0, "random_state": 0}
    model = LocalLRTELMRegressor(10, cell_rows=100, **settings)
    model.fit(table[:1500], np.column_stack([y, 3 * np.sin(20 * X[:, 0])])[:1500])
    assert model.shrinkage_ > 0
    assert_agrees(model, table[1000:])
