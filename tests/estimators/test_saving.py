import json
import pickle

import dask.array as da
import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.decomposition import PCA
from sklearn.exceptions import NotFittedError

from dask_twelm import (
    LRTELMClassifier,
    load,
)
from tests.oracles import blobs

X, y = blobs(120, 3)
NAMES = np.array(["ash", "birch", "cedar"])


def fitted(**settings):
    return LRTELMClassifier(12, **{"random_state": 0} | settings).fit(X, NAMES[y])


def test_everything_comes_back(tmp_path):
    frame = pd.DataFrame(X, columns=list("abcde"))
    settings = {"class_weight": {"ash": 2}, "random_state": np.random.RandomState(0)}
    model = LRTELMClassifier(12, dtype=np.float32, **settings).fit(frame, pd.Series(NAMES[y]))
    model.save(tmp_path / "model.twelm")
    joblib.dump(model, tmp_path / "model.joblib")
    copies = [load(tmp_path / "model.twelm"), joblib.load(tmp_path / "model.joblib")]
    for copy in [*copies, pickle.loads(pickle.dumps(model))]:
        assert vars(copy).keys() == vars(model).keys()
        assert (copy.history_, copy.class_weight) == (model.history_, model.class_weight)
        np.testing.assert_array_equal(copy.predict_proba(frame), model.predict_proba(frame))
        np.testing.assert_array_equal(copy.predict(frame[list("edcba")]), model.predict(frame))


def test_any_damage_is_noticed_or_harmless(tmp_path):
    model, path = fitted(), tmp_path / "model"
    model.save(path)
    whole, rng = path.read_bytes(), np.random.default_rng(0)
    damaged = [b"", whole[: len(whole) // 2], pickle.dumps(model)]
    for at in [*rng.integers(len(whole), size=60), *range(len(whole) - 150, len(whole))]:
        damaged.append(whole[:at] + bytes([whole[at] ^ 4]) + whole[at + 1 :])
    errors = []
    for content in damaged:
        path.write_bytes(content)
        try:
            np.testing.assert_array_equal(load(path).predict_proba(X), model.predict_proba(X))
        except ValueError as error:
            errors.append(str(error))
    assert len(errors) > 50
    assert all("damaged" in error for error in errors)


def test_a_newer_file_asks_for_an_upgrade(tmp_path):
    np.savez(tmp_path / "new.npz", header=json.dumps({"format": "dask-twelm model", "version": 4}))
    with pytest.raises(ValueError, match="Upgrade"):
        load(tmp_path / "new.npz")


def test_a_failed_save_keeps_the_old_file(tmp_path, monkeypatch):
    fitted().save(tmp_path / "model")
    before = (tmp_path / "model").read_bytes()
    for settings in ({"activation": np.tanh}, {"hidden": PCA(2)}):
        with pytest.raises(ValueError, match="without pickle"):
            fitted(**settings).save(tmp_path / "model")
    with pytest.raises(NotFittedError):
        LRTELMClassifier().save(tmp_path / "model")

    def full_disk(file, **arrays):
        file.write(b"half")
        raise OSError("no space left")

    monkeypatch.setattr(np, "savez", full_disk)
    with pytest.raises(OSError, match="no space"):
        fitted().save(tmp_path / "model")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [before]


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o444])
def test_saving_over_a_file_keeps_its_permissions(mode, tmp_path):
    model, path = fitted(), tmp_path / "model"
    path.touch()
    path.chmod(mode)
    model.save(path)
    model.save(tmp_path / "new")
    (tmp_path / "plain").touch()
    assert path.stat().st_mode & 0o777 == mode
    assert (tmp_path / "new").stat().st_mode == (tmp_path / "plain").stat().st_mode


def test_a_url_works_and_no_location_is_stored(tmp_path):
    model = fitted(checkpoint="memory://user:secret@place")
    model.save("memory://models/one.twelm")
    assert load("memory://models/one.twelm").checkpoint is None


def test_a_model_holds_no_data():
    def size(n_rows):
        X, y = blobs(n_rows)
        return len(pickle.dumps(LRTELMClassifier(10).fit(da.from_array(X, chunks=500), y)))

    # The centres by which a model knows a new row stop at 8,000, of a few bytes each.
    assert size(70_000) < size(35_000) + 3000 < 100_000
