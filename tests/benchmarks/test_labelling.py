import numpy as np

from benchmarks import labelling
from tests.oracles import blobs


def test_the_changed_labels_of_separate_classes_are_all_found():
    assert labelling.share_found(*blobs(200, 3, spread=6), n_hidden=15, draw=0) == 100


def test_rounds_report_a_gain_and_a_cost(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(labelling, "ROUNDS", 1)
    np.savez(tmp_path / "blobs.npz", **dict(zip("Xy", blobs(150, spread=6), strict=True)))
    labelling.main(f"rounds --data {tmp_path} --only blobs --draws 1 --n-hidden 15".split())
    assert "data=blobs  random=100  gain=0  " in capsys.readouterr().out
