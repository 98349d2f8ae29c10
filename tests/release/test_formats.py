"""Models, stores and graphs of every format version still open."""

import json
from pathlib import Path

import numpy as np
import pytest

from dask_twelm import NeighborGraph, graph_term, load, read_zarr
from tests.release.inputs import FIRST_BATCH, table, text
from tests.release.record import LAST_OF_0_2, THIRD, recorded

SAVED = Path(__file__).parent / "saved"


@pytest.mark.parametrize("path", sorted(SAVED.glob("*.twelm")), ids=lambda p: p.name)
def test_files_of_every_format_version_still_open(path):
    expected = json.loads(path.with_suffix(".json").read_text())
    model, rows = load(path), np.array(expected.pop("X"))
    ((method, values),) = expected.items()
    np.testing.assert_allclose(getattr(model, method)(rows), values, atol=1e-9)


def test_stores_and_graphs_of_every_format_version_still_open():
    rows, labels = read_zarr(SAVED / "v1-store.zip")
    np.testing.assert_array_equal(rows, np.arange(12.0).reshape(6, 2) ** 2)
    assert labels.compute().tolist() == ["ash", "birch", None] * 2
    assert rows.feature_names.tolist() == ["a", "b"]
    # The graph is accepted only while rows hash as they did when it was saved.
    stored = graph_term(rows, np.asarray, NeighborGraph.load(SAVED / "v1-graph.zip"))
    np.testing.assert_allclose(stored, graph_term(rows, np.asarray, n_neighbors=2), rtol=1e-5)


@pytest.mark.parametrize("release", [LAST_OF_0_2, THIRD], ids=["0.2", "0.3"])
def test_the_store_and_the_graph_of_a_later_release_open(release):
    (X, y), (rows, labels) = table(FIRST_BATCH), read_zarr(release / "store.zip")
    np.testing.assert_array_equal(rows, X)
    assert labels.compute().tolist() == text(y).tolist()
    assert rows.feature_names.tolist() == list("abcd")
    term = graph_term(X, np.tanh, NeighborGraph.load(release / "graph.zip"))
    np.testing.assert_allclose(term, recorded("graph", release)["term"], atol=1e-4)
