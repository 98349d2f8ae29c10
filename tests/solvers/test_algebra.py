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


@pytest.mark.parametrize("sizes", [(0, 0), (3, 0, 2), (9, 9, 9), (30, 2), (2, 30, 2), (5_000,) * 3])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_grams_add_up_whether_they_travel_as_rows_or_as_products(sizes, dtype):
    rng, center, grams, expected = np.random.default_rng(0), np.full(40, 0.5, dtype), [], 0
    for size in sizes:
        H, weight, total = rng.random((size, 40), dtype), rng.random(size), GramSum(center)
        signs = np.where(np.arange(size) % 3, 1, -1)
        for sign in (1, -1):
            total.add(H, np.flatnonzero(signs == sign), weight, sign)
        grams.append(total.finish())
        assert grams[-1].__sizeof__() <= max(H.nbytes, 0 if size < 20 else 8 * 820)
        expected = expected + H.T * (signs * weight) @ H
    found = packed.unpack(sum(grams[1:], grams[0]).matrix(center.astype(float)))
    np.testing.assert_allclose(found, expected, atol=10 * np.finfo(dtype).eps * sum(sizes))
