"""Nothing that a default model stores stands for fewer than `min_support` rows."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from dask_twelm import ELMClassifier, LocalLRTELMRegressor, LRTELMRegressor
from dask_twelm._core.spatial import near_groups

RNG = np.random.default_rng(0)
X = RNG.lognormal(size=(1500, 4))
y = np.sin(3 * np.log(X[:, 0])) * np.log(X[:, 1]) + (X[:, 2] > 1) + 0.05 * RNG.normal(size=1500)


def share_on_rows(centers, points):
    return np.mean(cdist(centers, points).min(axis=1) < 1e-3 * points.std())


@pytest.mark.parametrize("size", [2, 3, 7])
@pytest.mark.parametrize("batch_rows", [None, 420])
def test_groups_are_disjoint_near_and_nearly_cover_the_points(size, batch_rows):
    points = np.log(X[:, :2])
    groups = near_groups(points, size, batch_rows)
    assert len(np.unique(groups)) == groups.size > 0.95 * len(points)
    assert np.median(points[groups].std(axis=1)) < points.std() / 5


@pytest.mark.parametrize("hidden", ["rbf", "laplace"])
@pytest.mark.parametrize(("min_support", "share"), [(1, 1), (3, 0)])
def test_a_layers_centres_are_rows_only_if_that_is_allowed(hidden, min_support, share):
    model = ELMClassifier(50, hidden=hidden, scaling="standard", C1=1, min_support=min_support)
    layer = model.fit(X, y > 0).hidden_layer_
    units = layer.units
    centers = (
        units.weights.T / (2 * units.curvature)
        if hidden == "rbf"
        else units.units.centers / units.factor
    )
    assert share_on_rows(centers, layer.scaling(X)) == share


def test_no_anchor_is_a_lone_row():
    rows = np.vstack([X[:300], np.full(4, 1e3)])
    model = ELMClassifier(100, hidden="anchor", scaling=None, C1=1, random_state=0)
    nearest = model.fit(rows, np.arange(301) % 2).hidden_layer_.transform(rows).argmax(axis=1)
    weights = model.hidden_layer_.units.weights
    assert np.ptp(weights[:, nearest[-1]]) > 0  # That row's own columns are all equal.


@pytest.fixture(scope="module")
def local():
    return LocalLRTELMRegressor(60, hidden="learned", trees=True, random_state=0).fit(X, y)


def test_no_centre_of_a_local_model_is_a_row(local):
    grid, points = local.corrector_.cells.grid, local.corrector_.space.points(X)
    assert share_on_rows(grid.origins + grid.steps * grid.codes, points) < 0.01
    assert share_on_rows(local.hidden_layer_.units.laplace.centers, points) < 0.01
    assert share_on_rows(local.novelty_.centers, local.novelty_.space.points(X)) < 0.01
    assert len(grid.codes) <= len(X) / 3


def test_the_scaling_holds_no_rows_value(local):
    scaling = local.hidden_layer_.scaling
    for z in (0, scaling.low, scaling.high):
        assert abs(X / (scaling.offset + z / scaling.scale) - 1).min() > 1e-6


def test_no_leaf_has_fewer_rows_than_asked_for():
    model = LocalLRTELMRegressor(5, trees=True, min_support=200, random_state=0).fit(X, y)
    forest = model.forest_
    nodes = np.tile(forest.roots, (len(X), 1))
    while (inner := nodes >= 0).any():
        at = nodes.clip(0)
        values = np.take_along_axis(X[:, forest.columns], forest.features[at], axis=1)
        nodes = np.where(inner, forest.children[at, (values > forest.thresholds[at]) * 1], nodes)
    assert np.bincount(~nodes.ravel()).min() >= 200


def test_stored_errors_are_means_of_several():
    few, all_ = (
        LRTELMRegressor(5, hidden="gaussian", min_support=k, random_state=0).fit(X, y)
        for k in (3, 1)
    )
    assert 3 * few.intervals_.ratios.size <= all_.intervals_.ratios.size


@pytest.mark.parametrize("hidden", ["rbf", "laplace"])
def test_a_row_that_recurs_is_a_centre_by_itself(hidden):
    level = np.arange(240) % 6
    model = LRTELMRegressor(hidden=hidden, random_state=0).fit(level[:, None], level % 2)
    assert model.score(level[:, None], level % 2) > 0.9
