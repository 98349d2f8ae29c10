"""Fetching by name, through scikit-learn's own parsers, with stand-ins for its downloads."""

import gzip
import hashlib
import io
import json
from pathlib import Path
from urllib.error import URLError

import numpy as np
import pytest
from sklearn.datasets import _covtype, _openml

from benchmarks import datasets


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SCIKIT_LEARN_DATA", str(tmp_path))


class Reply(io.BytesIO):
    def info(self):
        return {}


def serve_openml(monkeypatch, data_id, columns, rows):
    """`columns` maps each name to its ARFF type; the last is the target."""
    lines = ["@relation set", *(f"@attribute {name} {kind}" for name, kind in columns.items())]
    arff = "\n".join([*lines, "@data", *rows, ""]).encode()
    description = {
        "id": str(data_id),
        "name": "set",
        "description": "A stand-in.",
        "status": "active",
        "format": "ARFF",
        "file_id": "1",
        "url": "https://openml.invalid/data/v1/download/1",
        "md5_checksum": hashlib.md5(arff).hexdigest(),
    }
    features = [
        {
            "index": str(i),
            "name": name,
            "data_type": "numeric" if kind == "numeric" else "nominal",
            "is_target": json.dumps(i == len(columns) - 1),
            "is_ignore": "false",
            "is_row_identifier": "false",
            "number_of_missing_values": "0",
        }
        for i, (name, kind) in enumerate(columns.items())
    ]
    size = {"name": "NumberOfInstances", "value": str(len(rows))}
    pages = {
        f"data/{data_id}": {"data_set_description": description},
        f"features/{data_id}": {"data_features": {"feature": features}},
        f"qualities/{data_id}": {"data_qualities": {"quality": [size]}},
    }

    def urlopen(request):
        page = "/".join(request.full_url.split("/")[-2:])
        return Reply(arff if page == "download/1" else json.dumps(pages[page]).encode())

    monkeypatch.setattr(_openml, "urlopen", urlopen)


def test_mnist_keeps_its_order_and_its_digits(monkeypatch):
    columns = {"a": "numeric", "b": "numeric", "class": "{0,1,2}"}
    serve_openml(monkeypatch, 554, columns, ["0,255,2", "7,0,0", "1,3,1"])
    X, y = datasets.load("mnist")
    assert X.dtype == np.float32
    assert X.tolist() == [[0, 255], [7, 0], [1, 3]]
    assert y.tolist() == [2, 0, 1]


def test_nominal_features_and_gaps_become_numbers(monkeypatch):
    columns = {"a": "{1,2,3}", "b": "numeric", "class": "{benign,malignant}"}
    serve_openml(monkeypatch, 15, columns, ["3,?,malignant", "1,0.5,benign"])
    X, y = datasets.load("breast_cancer")
    np.testing.assert_array_equal(X, [[2, np.nan], [0, 0.5]])
    assert y.tolist() == [1, 0]


def test_covertype_is_shuffled_and_keeps_its_class_numbers(monkeypatch):
    table = np.zeros((70, 55), int)
    table[:, 0], table[:, -1] = np.arange(70), 1 + np.arange(70) // 10

    def download(remote, dirname, **_):
        with gzip.open(path := Path(dirname) / remote.filename, "wt") as archive:
            np.savetxt(archive, table, "%d", ",")
        return path

    monkeypatch.setattr(_covtype, "_fetch_remote", download)
    X, y = datasets.load("covertype_93k")
    assert X.shape == (70, 54)
    assert (y == 1 + X[:, 0] // 10).all()
    assert (np.diff(y) < 0).any()


def test_a_failed_download_names_the_remedy(monkeypatch):
    def offline(*_, **__):
        raise URLError("no route")

    monkeypatch.setattr(_covtype, "_fetch_remote", offline)
    with pytest.raises(datasets.Unavailable, match=r"no route.*--data"):
        datasets.load("covertype_93k")


def test_a_set_that_cannot_be_fetched_names_those_that_can():
    with pytest.raises(ValueError, match=r"needs a folder.*mnist"):
        datasets.load("coil20")
