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
    ELMClassifier,
    ELMRegressor,
    LapLRTELMClassifier,
    LocalLRTELMClassifier,
    LRTELMClassifier,
    LRTELMRegressor,
    TELMClassifier,
    load,
)
from tests.manual import code_blocks
from tests.oracles import blobs

X, y = blobs(120, 3)
NAMES = np.array(["ash", "birch", "cedar"])
GAPS = np.where(np.random.default_rng(0).random(X.shape) < 0.1, np.nan, X)


def readers():
    """The manual's `predict` for format 1, and the one for both formats."""
    names, found = {}, []
    for block in code_blocks("docs/models.md"):
        if "def predict" in block:
            exec(block, names)
            found.append(names["predict"])
    return found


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


@pytest.mark.parametrize(
    "model",
    [
        *(LRTELMClassifier(12, hidden=h) for h in ("uniform", "rbf", "anchor", "identity")),
        *(LRTELMClassifier(12, hidden="gaussian", activation=a) for a in ("tanh", "relu", "sine")),
        LRTELMClassifier(12, hidden="rbf", decision="normalized", scaling=None),
        LapLRTELMClassifier(12, hidden="gaussian", metric="cosine"),
        TELMClassifier(12, hidden="gaussian", decision="nearest"),
        ELMClassifier(12, hidden="gaussian"),
    ],
    ids=repr,
)
def test_both_readers_of_the_manual_read_format_1(model, tmp_path):
    linear = "standard" if model.scaling == "auto" else model.scaling
    model.set_params(missing="mean", scaling=linear, C1=0.1)
    model.fit(X, NAMES[y].astype(object)).save(tmp_path / "model")
    for predict in readers():
        np.testing.assert_array_equal(predict(tmp_path / "model", GAPS), model.predict(GAPS))


@pytest.mark.parametrize(
    "model",
    [
        LRTELMClassifier(12, hidden="laplace"),
        LRTELMClassifier(24, hidden="learned", scaling="robust", decision="normalized"),
        LRTELMClassifier(12, hidden="identity", scaling="robust"),
        LRTELMClassifier(12, hidden="gaussian", missing="indicate"),
        LapLRTELMClassifier(12, hidden="laplace", metric="cosine", C3=0.1),
        LRTELMRegressor(24, hidden="learned"),
        ELMRegressor(12, hidden="rbf", fit_intercept=True),
    ],
    ids=repr,
)
def test_only_the_second_reader_reads_format_2(model, tmp_path):
    rows = np.column_stack([GAPS, np.digitize(X[:, 0], [-1, 0, 1])])
    model.set_params(random_state=0, missing=model.missing.replace("auto", "mean"))
    model.fit(rows, y).save(tmp_path / "model")
    first, second = readers()
    np.testing.assert_allclose(second(tmp_path / "model", rows), model.predict(rows), atol=1e-5)
    with pytest.raises(KeyError):
        first(tmp_path / "model", rows)


def test_class_offsets_alone_make_format_2(tmp_path):
    model, (first, second) = fitted(hidden="gaussian", scaling="standard"), readers()
    before, model.class_offsets_ = model.predict(X), {"raw": np.array([0, 2.0, 0])}
    model.save(tmp_path / "model")
    assert (model.predict(X) != before).any()
    np.testing.assert_array_equal(second(tmp_path / "model", X), model.predict(X))
    with pytest.raises(KeyError):
        first(tmp_path / "model", X)


def test_no_reader_takes_a_local_model_for_its_global_one(tmp_path):
    LocalLRTELMClassifier(12, hidden="gaussian").fit(X, y).save(tmp_path / "model")
    first, second = readers()
    with pytest.raises(KeyError):
        first(tmp_path / "model", X)
    with pytest.raises(ValueError, match="LocalLRTELMClassifier"):
        second(tmp_path / "model", X)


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
    np.savez(tmp_path / "new.npz", header=json.dumps({"format": "dask-twelm model", "version": 3}))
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


def test_a_url_works_and_no_location_is_stored(tmp_path):
    model = fitted(checkpoint="memory://user:secret@place")
    model.save("memory://models/one.twelm")
    assert load("memory://models/one.twelm").checkpoint is None


def test_a_model_holds_no_data():
    def size(n_rows):
        X, y = blobs(n_rows)
        return len(pickle.dumps(LRTELMClassifier(10).fit(da.from_array(X, chunks=500), y)))

    assert size(5000) < size(100) + 3000
