import numpy as np
import pytest

from dask_twelm._solvers import packed
from dask_twelm._solvers.packed import GramSum

rng = np.random.default_rng(0)


@pytest.mark.parametrize("size", [1, 2, 3, 8, 9])
def test_packed_matrices_behave_like_full_ones(size):
    rows = rng.normal(size=(20, size))
    matrix = packed.zeros(size)
    packed.add_products(matrix, rows, 2.0)
    matrix[packed.diagonal(size)] += np.arange(size)
    full = 2 * rows.T @ rows + np.diag(np.arange(size))
    np.testing.assert_allclose(packed.unpack(matrix), full)
    np.testing.assert_allclose(packed.pack(full), matrix)
    np.testing.assert_allclose(packed.Cholesky(matrix).solve(rows), np.linalg.solve(full, rows.T).T)


def test_centred_float32_sums_beat_a_plain_product():
    H = (0.5 + 0.02 * rng.normal(size=(30_000, 40))).astype("f4")
    weight, center = rng.uniform(size=len(H)), H[:50].mean(axis=0)
    total = GramSum(center)
    total.add(H, np.arange(len(H)), weight)
    total.add(H, np.arange(700), weight, -1)
    rows = np.sqrt(weight[700:, None]) * H[700:]
    found = packed.unpack(total.finish().matrix(center.astype(float)))
    # Along the mean row the matrix is huge and errors do no harm.
    across = np.eye(40) - np.outer(center, center) / (center @ center)

    def error(gram):
        return np.linalg.norm(across @ (gram - rows.T @ rows) @ across, 2)

    assert error(found) < error(rows.astype("f4").T @ rows.astype("f4")) / 50
