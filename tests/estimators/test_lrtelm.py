import subprocess
import sys

import dask
import dask.array as da
import numpy as np
import pytest
import zarr
from sklearn.decomposition import PCA
from sklearn.frozen import FrozenEstimator
from sklearn.utils.class_weight import compute_sample_weight

from dask_twelm import LRTELMClassifier, load
from dask_twelm._core.sample import Sampler
from tests.oracles import blobs, worst_gap

X, y = blobs(400, 3)


def model(n_hidden=30, **settings):
    return LRTELMClassifier(n_hidden, **{"tol": 1e-10, "random_state": 0} | settings)


@pytest.mark.parametrize("seed", range(6))
def test_container_chunking_order_and_threads_do_not_change_the_model(seed):
    rng = np.random.default_rng(seed)
    X, y = blobs(int(rng.integers(50, 3000)), int(rng.integers(2, 5)), seed=seed)
    order, size = rng.permutation(len(y)), int(rng.integers(20, len(y)))
    container = [da.from_array, zarr.array][seed % 2]
    with dask.config.set(num_workers=1 + seed % 3):
        lazy = model().fit(container(X[order], chunks=(size, 2)), container(y[order], chunks=77))
    plain = model().fit(X, y)
    assert (lazy.hidden_, lazy.scaling_, lazy.C1_) == (plain.hidden_, plain.scaling_, plain.C1_)
    np.testing.assert_allclose(lazy.predict_proba(X), plain.predict_proba(X), atol=1e-4)


def test_a_sampled_fit_does_not_depend_on_chunks_or_workers(client):
    X, y = blobs(70_000, 3, n_features=3)
    X, y = X[np.argsort(y)], np.sort(y)
    y[-3:] = 3
    remote = model(tol=1e-8).fit(da.from_array(X, chunks=(9000, 3)), y)
    with dask.config.set(scheduler="synchronous"):
        local = model(tol=1e-8).fit(X, y)
    assert Sampler.for_shape(*X.shape, seed=0).fraction < 1
    assert (remote.hidden_, remote.C1_) == (local.hidden_, local.C1_)
    np.testing.assert_allclose(*(m.decision_function(X[::70]) for m in (remote, local)), atol=1e-3)


def test_a_small_array_meets_no_scheduler():
    def refuse(*args, **kwargs):
        raise AssertionError("a scheduler was called")

    with dask.config.set(scheduler=refuse), dask.callbacks.Callback(start=refuse):
        assert model().fit(*blobs(500)).score(*blobs(500)) > 0.6


def test_reads_are_counted_prediction_is_lazy_and_a_score_reads_once():
    reads = []
    lazy = da.from_array(X, chunks=(100, 5))
    lazy = lazy.map_blocks(lambda block: reads.append(1) or block, meta=X[:0])
    fitted = model().fit(lazy, y)
    assert len(reads) == 4 * fitted.n_passes_
    reads.clear()
    outputs = [fitted.predict(lazy), fitted.decision_function(lazy), fitted.predict_proba(lazy)]
    assert not reads
    assert fitted.score(lazy, y) == np.mean(fitted.predict(X) == y)
    assert len(reads) == 4
    for output, method in zip(
        outputs, ["predict", "decision_function", "predict_proba"], strict=True
    ):
        np.testing.assert_allclose(output.compute(), getattr(fitted, method)(X))


@pytest.mark.parametrize(
    "labels",
    [
        np.array(["b", "a", "long name"]),
        np.array(["b", "a", "c"], object),
        np.array([-1.0, 7.0, 3.0]),
        np.array([2**63 + 1, 2**63, 5], np.uint64),
        np.array(["2020-01-01", "2019-05-05", "2021-01-01"], "datetime64[ns]"),
    ],
)
def test_labels_of_any_type_come_back(labels):
    predicted = model().fit(X, labels[y]).predict(X)
    assert predicted.dtype == labels.dtype
    np.testing.assert_array_equal(predicted, labels[model().fit(X, y).predict(X)])


def test_balanced_class_weights_are_those_of_scikit_learn():
    rare = (np.arange(len(y)) < 30).astype(int)
    fitted = model(class_weight="balanced").fit(X, rare)
    assert worst_gap(fitted, X, rare, compute_sample_weight("balanced", rare)) < 1e-8


@pytest.mark.parametrize("n_classes", [2, 3])
def test_decision_rules_change_predictions_and_never_the_planes(n_classes):
    X, y = blobs(300, n_classes)
    raw, normalized = (model(decision=rule).fit(X, y) for rule in ("raw", "normalized"))
    np.testing.assert_array_equal(raw.coef_, normalized.coef_)
    margins = raw.hidden_layer_.transform(X) @ raw.coef_.T
    for fitted, scores in [
        (raw, margins),
        (normalized, margins / np.linalg.norm(raw.coef_, axis=1)),
    ]:
        expected = scores[:, 1] - scores[:, 0] if n_classes == 2 else scores
        np.testing.assert_allclose(fitted.decision_function(X), expected, atol=1e-12)
        np.testing.assert_array_equal(fitted.predict(X), scores.argmax(axis=1))
        np.testing.assert_array_equal(fitted.predict_proba(X).argmax(axis=1), fitted.predict(X))


def test_a_warm_start_after_load_keeps_the_layer_and_takes_a_new_class(tmp_path):
    first = model(hidden="gaussian", warm_start=True).fit(X[y > 0], y[y > 0])
    first.save(tmp_path / "model")
    grown = load(tmp_path / "model").fit(X, y)
    assert grown.classes_.tolist() == [0, 1, 2]
    np.testing.assert_array_equal(
        grown.hidden_layer_.transform(X), first.hidden_layer_.transform(X)
    )
    assert worst_gap(grown, X, y) < 1e-8
    assert grown.fit(X, y).n_iter_ == 1


@pytest.mark.parametrize(
    "change", [{"n_hidden": 31}, {"hidden": "rbf"}, {"scaling": None}, {"activation": "tanh"}]
)
def test_a_warm_start_refuses_settings_that_the_kept_layer_would_overrule(change):
    fitted = model(hidden="gaussian", warm_start=True).fit(X, y)
    with pytest.raises(ValueError, match=f"{next(iter(change))} must suit the layer"):
        fitted.set_params(**change).fit(X, y)


def with_value(value):
    spoilt = X.copy()
    spoilt[137, 2] = value
    return da.from_array(spoilt, chunks=(50, 5))


@pytest.mark.parametrize(
    ("settings", "data", "message"),
    [
        ({}, (with_value(np.nan), y), 'NaN at row 137, column 2.*"mean".*"skip"'),
        ({"missing": "skip"}, (with_value(np.inf), y), "infinity at row 137, column 2"),
        ({}, (X * 1e200, y), "too large"),
        ({}, (X, 0 * y), "only one class"),
        ({}, (X, y[1:]), "400 rows but y has 399"),
        ({}, (X, y + 0.5), "continuous"),
        ({}, (X, np.where(y, y, np.nan)), "y contains NaN"),
        ({}, (X, y, -1.0 * y), "sample_weight is -"),
        ({}, (np.zeros((5000, 2)), np.arange(5000)), "id column"),
        ({"n_hidden": 10**8}, (X, y), "Lower n_hidden"),
        ({"n_hidden": 0}, (X, y), "'n_hidden' parameter"),
        ({"C1": 0}, (X, y), "'C1' parameter"),
        ({"hidden": "relu"}, (X, y), "'hidden' parameter"),
        ({"hidden": "rbf", "activation": "tanh"}, (X, y), "activation needs"),
        ({"solver": "newton", "accelerate": False}, (X, y), "fixed-point"),
        ({"class_weight": {"cat": 2}}, (X, y), "class_weight names"),
    ],
)
def test_a_mistake_is_named_and_leaves_the_last_fit_whole(settings, data, message):
    fitted = model(hidden="gaussian", scaling="standard", C1=1).fit(X[:50], y[:50])
    before = fitted.decision_function(X)
    with pytest.raises(ValueError, match=message):
        fitted.set_params(**settings).fit(*data)
    np.testing.assert_array_equal(fitted.decision_function(X), before)


def test_a_wrong_feature_count_is_refused_before_anything_is_computed():
    with pytest.raises(ValueError, match="X has 4 features, but LRTELMClassifier is expecting 5"):
        model().fit(X, y).predict(da.ones((10, 4)))


def test_progress_is_quiet_unless_asked_for(capsys):
    model().fit(X, y)
    assert capsys.readouterr() == ("", "")
    model(verbose=True).fit(da.from_array(X, chunks=100), y)
    out, err = capsys.readouterr()
    assert not out
    assert "grams: 1/1 blocks" in err
    assert "iteration 1: objective" in err
    assert "\r" not in err


def test_no_public_name_loads_pynndescent_or_matplotlib():
    loaded = "{'pynndescent', 'matplotlib'} & set(sys.modules)"
    script = f"from dask_twelm import *; import sys; print({loaded})"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"


def test_a_warm_start_does_not_overrule_a_new_layer_in_silence():
    warm = model(10, hidden="rbf", warm_start=np.True_).fit(X, y)
    layer, other = warm.hidden_layer_, model(10, hidden="uniform").fit(X, y).hidden_layer_
    with pytest.warns(UserWarning, match="keeps the layer of 10 units"):
        warm.set_params(n_hidden=20).fit(X, y)
    warm.set_params(hidden=layer).fit(X, y)
    np.testing.assert_array_equal(warm.hidden_layer_.units.weights, layer.units.weights)
    for hidden in (other, FrozenEstimator(other), PCA(2)):
        with pytest.raises(ValueError, match="hidden must suit"):
            warm.set_params(hidden=hidden).fit(X, y)


@pytest.mark.parametrize("setting", [{"decision": "normalised"}, {"missing": "drop"}])
def test_settings_that_predict_reads_are_checked_after_the_fit_too(setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        model().fit(X, y).set_params(**setting).predict(X)


def test_a_checkpoint_binds_the_settings_once_the_data_is_accepted(tmp_path):
    gappy, resumable = np.where(X > 3, np.nan, X), model(checkpoint=tmp_path)
    with pytest.raises(ValueError, match="NaN"):
        resumable.fit(gappy, y)
    resumable.set_params(missing="mean").fit(gappy, y)
    with pytest.raises(ValueError, match=r"other settings \(C2\)"):
        resumable.set_params(C2=2).fit(gappy, y)
    with pytest.raises(ValueError, match="cannot keep this activation"):
        resumable.set_params(activation=np.tanh).fit(gappy, y)


def test_a_state_that_local_threads_cannot_hold_is_refused(monkeypatch):
    monkeypatch.setattr("dask_twelm._solvers.fixed_point.STATE_BYTES", 10**12)
    model(solver="fixed-point").fit(X, y)
    with pytest.raises(ValueError, match="spill to disk"):
        model(solver="fixed-point", accelerate=False).fit(X, y)


@pytest.mark.filterwarnings("error")
def test_a_warm_start_is_silent_about_a_layer_that_too_few_rows_kept_narrow(tmp_path):
    warm = model(50, hidden="rbf", warm_start=True).fit(X[:30], y[:30])
    warm.save(tmp_path / "model.twelm")
    for each in (warm, load(tmp_path / "model.twelm")):
        assert each.fit(X[:40], y[:40]).hidden_layer_.n_hidden < 50
