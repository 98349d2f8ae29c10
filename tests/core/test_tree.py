import numpy as np
import pytest

from dask_twelm._core.spatial import Tree


@pytest.fixture
def points():
    return np.random.default_rng(0).normal(size=(3000, 5)) * [9, 1, 1, 1, 1]


def test_leaves_are_equally_full(points):
    sizes = [len(rows) for rows in Tree.grow(points, 70, seed=0).members(points)]
    assert set(sizes) == {69, 70}
    assert sum(sizes) == len(points)


def test_the_first_cut_crosses_the_longest_direction(points):
    assert abs(Tree.grow(points, 100, seed=0).directions[0, 0]) > 0.99


def test_the_seed_matters_and_the_order_of_points_does_not(points):
    leaves = Tree.grow(points, 100, seed=1).leaves(points)
    assert np.array_equal(Tree.grow(points[::-1], 100, seed=1).leaves(points), leaves)
    assert not np.array_equal(Tree.grow(points, 100, seed=2).leaves(points), leaves)


def test_only_copies_of_one_point_overfill_a_leaf(points):
    points = np.r_[np.round(points / 2), np.full((20_000, 5), 0.1)]
    members = Tree.grow(points, 20, seed=0).members(points)
    assert min(len(rows) for rows in members) > 0
    assert all(len(rows) <= 20 or np.ptp(points[rows], axis=0).max() == 0 for rows in members)


@pytest.mark.parametrize("n_rows", [0, 1, 500])
def test_equal_points_make_one_leaf(n_rows):
    tree = Tree.grow(np.ones((n_rows, 3)), 10, seed=0)
    assert tree.n_leaves == 1
    assert not tree.leaves(np.eye(3)).any()


@pytest.mark.parametrize("top_rows", [700, 3000])
def test_a_grafted_tree_routes_like_its_parts_in_turn(points, top_rows):
    top = Tree.grow(points, top_rows, seed=0)
    members = top.members(points)
    branches = [Tree.grow(points[r], 1000 if k % 2 else 90, k) for k, r in enumerate(members)]
    leaves, first = top.graft(branches).leaves(points), 0
    for rows, branch in zip(members, branches, strict=True):
        assert np.array_equal(leaves[rows], first + branch.leaves(points[rows]))
        first += branch.n_leaves
