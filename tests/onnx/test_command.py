import json
import os

import numpy as np
import onnxruntime
import pytest

from dask_twelm import ELMClassifier, LRTELMRegressor
from dask_twelm._cli import main
from tests.oracles import blobs

X, y = blobs(60, 3)
MODEL = ELMClassifier(10, hidden="gaussian", scaling="standard", C1=1.0, random_state=0)


@pytest.fixture(autouse=True)
def _saved(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    MODEL.fit(X, y).save("model")


def test_the_file_predicts_and_is_described(capsys):
    main(["export", "model", "out.onnx", "--json"])
    assert json.loads(capsys.readouterr().out) == {
        "output": "out.onnx",
        "bytes": os.path.getsize("out.onnx"),
        "inputs": {"X": "float32 (rows, 5)"},
        "outputs": {"label": "int64 (rows)", "scores": "float64 (rows, 3)"},
    }
    (labels,) = onnxruntime.InferenceSession("out.onnx").run(["label"], {"X": X.astype("f4")})
    np.testing.assert_array_equal(labels, MODEL.predict(X))


def test_quantiles_can_be_exported():
    (model := LRTELMRegressor(10, hidden="gaussian").fit(X, X[:, 0] + y)).save("amounts")
    main(["export", "amounts", "out.onnx", "--quantile", "0.2", "--quantile", "0.8"])
    (found,) = onnxruntime.InferenceSession("out.onnx").run(["quantiles"], {"X": X.astype("f4")})
    np.testing.assert_allclose(found, model.predict_quantiles(X, [0.2, 0.8]), atol=1e-3)


def test_nothing_is_lost_unasked(tmp_path, capsys, monkeypatch):
    def full_disk(descriptor):
        raise ValueError("no space left")

    def refusal(*arguments):
        with pytest.raises(SystemExit):
            main(["export", "model", *arguments])
        assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
        return capsys.readouterr().err

    (tmp_path / "old.onnx").write_bytes(b"old")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert "--overwrite" in refusal("old.onnx")
    assert "the model itself" in refusal("./model", "--overwrite")
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full_disk)
        assert "no space" in refusal("old.onnx", "--overwrite")
    main(["export", "model", "old.onnx", "--overwrite"])
    assert onnxruntime.InferenceSession("old.onnx").get_inputs()[0].name == "X"
