import numpy as np
import pytest
from scipy.spatial.distance import cdist

from dask_twelm._core.block import Block
from dask_twelm._layers.examples import Examples, examples
from dask_twelm._layers.metric import _LEAST_RIDGE, gradients, learn_metric
from dask_twelm._layers.scaling import Scaling


def normal(*shape):
    return np.random.default_rng(0).normal(size=shape)


def learn(z, y, weight=None, groups=None):
    """The metric, and the columns' shares in it."""
    weight, zeros = np.ones(len(z)) if weight is None else weight, np.zeros(z.shape[1])
    rows = Block(z, np.arange(len(z)), y[:, None], weight, groups)
    columns, rows = examples(rows, Scaling(None, zeros, zeros + 1, zeros), 0)
    metric, relevance = learn_metric(rows, 0), np.zeros(z.shape[1])
    for k, column in enumerate(columns):
        swapped = np.where(np.arange(len(columns)) == k, rows.z[::-1], rows.z)
        relevance[column] = np.square(metric(swapped) - metric(rows.z)).sum()
    return metric, relevance / (relevance.sum() or 1)


@pytest.mark.parametrize("grouped", [False, True])
def test_the_gradients_are_those_of_refitting_without_each_row_or_group(grouped):
    rng = np.random.default_rng(0)
    z, y, weight = rng.normal(size=(24, 3)), rng.normal(size=(24, 2)), rng.uniform(0.5, 2, 24)
    groups = rng.integers(5, size=24) if grouped else np.arange(24)
    matrix, ridge, step = rng.normal(size=(3, 3)) / 2, 0.1, 1e-6 * rng.normal(size=(3, 3))

    def loss(matrix, ridge):
        K, total = np.exp(-cdist(z @ matrix, z @ matrix)), 0
        for out in (groups == group for group in set(groups)):
            fit = K[~out][:, ~out] + np.diag(ridge / weight[~out] + _LEAST_RIDGE)
            errors = y[out] - K[out][:, ~out] @ np.linalg.solve(fit, y[~out])
            total += weight[out] @ np.square(errors).sum(axis=1) / 2
        return total

    cell = Examples(*(a.astype("f4") for a in (z, y, weight)), groups if grouped else None)
    in_matrix, in_ridge = gradients(cell, matrix.astype("f4"), ridge)
    here = loss(matrix, ridge)
    assert np.vdot(in_matrix, step) == pytest.approx(loss(matrix + step, ridge) - here, rel=1e-2)
    assert in_ridge * 1e-6 == pytest.approx(loss(matrix, ridge + 1e-6) - here, rel=1e-2)


def test_useful_columns_lead_and_rounding_in_the_input_changes_nothing():
    z = normal(2_000, 12)
    y = np.sin(2 * z[:, 1]) + z[:, 3] * z[:, 4]
    metric, relevance = learn(z, y)
    assert relevance[[1, 3, 4]].sum() > 0.9
    np.testing.assert_array_equal(learn(z * (1 + 1e-15), y * (1 - 1e-15))[0].matrix, metric.matrix)


def test_no_row_is_predicted_from_its_own_copy():
    z = normal(150, 5)
    y = z[:, 0].round()
    twice = learn(np.vstack([z, z]), np.concatenate([y, y]))[0]
    np.testing.assert_allclose(twice.matrix, learn(z, y)[0].matrix, atol=1e-3)


def test_weights_say_whose_targets_matter():
    z, first = normal(250, 5), np.arange(250) % 2 == 0
    y = np.where(first, z[:, 0], z[:, 2])
    assert learn(z, y, np.where(first, 1, 0.01))[1].argmax() == 0
    assert learn(z, y, np.where(first, 0.01, 1))[1].argmax() == 2


def test_a_column_that_only_names_the_group_counts_for_little_when_groups_are_held_out():
    groups, x = np.repeat(np.arange(25), 8), normal(225)
    z, y = np.column_stack([(groups - 12) / 7, x[25:]]), x[groups] + np.sin(2 * x[25:])
    assert learn(z, y)[1][0] > 0.5 > learn(z, y, groups=groups)[1][0]


def test_the_order_of_a_code_is_not_taken_for_its_meaning():
    z = np.column_stack([np.arange(600) % 6, normal(600)])
    metric = learn(z, np.where(z[:, 0] == 4, -1, 1) * z[:, 1])[0]
    points = metric(np.column_stack([np.arange(6), np.zeros(6)]))
    apart = cdist(points, points)
    assert apart[3, 4] > apart[0, 2]


def test_wild_targets_do_not_hide_the_useful_column():
    z = normal(600, 6)
    y = np.sin(2 * z[:, 4])
    y[::50] = 1e9
    assert learn(z, y)[1][4] > 0.5


def test_constant_rows_or_targets_give_a_finite_metric():
    z = normal(20, 1)
    for rows, y in [(0 * z, z[:, 0]), (z, 0 * z[:, 0]), (z[:1], z[0])]:
        assert np.isfinite(learn(rows, y)[0](z)).all()
