import numpy as np
import pytest

from dask_twelm._core.codec import restore
from dask_twelm._layers.examples import Examples
from dask_twelm._layers.ramps import search_ramps


def search(z, y, count):
    rows = Examples(
        z.astype("f4"), (y - y.mean()).astype("f4")[:, None], np.ones(len(z), "f4"), None
    )
    return search_ramps(rows, count)


def units(ramps, z):
    H = np.empty((len(z), len(ramps)))
    ramps.write(z, H)
    return H


def test_units_follow_their_formula():
    z = np.random.default_rng(0).normal(size=(301, 4))
    ramps = search(z, z[:, 0] * z[:, 1] + z[:, 1], 40)
    regions, expected = [np.ones(len(z))], []
    for parent, column, start, slope, height in zip(*vars(ramps).values(), strict=True):
        ramp, inside = np.clip((z[:, column] - start) * slope, 0, 1), regions[parent]
        regions += [inside * ramp, inside * (1 - ramp)]
        expected.append(height * inside * (ramp - 0.5))
    assert len(ramps) == 40
    np.testing.assert_allclose(units(ramps, z), np.transpose(expected), atol=1e-12)


def test_a_threshold_in_a_mostly_zero_column_and_its_interaction_are_found():
    rng = np.random.default_rng(0)
    z = rng.normal(size=(4_000, 6))
    z[:, 2] = rng.integers(100, size=4_000) * (rng.random(4_000) < 0.1)
    z[:, 5] = z[:, 5] > 0
    y = (z[:, 2] > 60) * (1 + z[:, 5])
    ramps = search(z, y, 5)
    H = np.column_stack([units(ramps, z), np.ones(len(z))])
    np.testing.assert_allclose(H @ np.linalg.lstsq(H, y)[0], y, atol=1e-5)
    assert set(ramps.columns) == {2, 5}


@pytest.mark.parametrize("field", ["parents", "columns"])
def test_indices_out_of_range_are_refused(field):
    z = np.random.default_rng(0).normal(size=(50, 2))
    ramps = search(z, z[:, 0], 6)
    content = vars(ramps) | {field: getattr(ramps, field) + 99}
    with pytest.raises(ValueError, match="damaged"):
        units(restore("ramps", content), z)
