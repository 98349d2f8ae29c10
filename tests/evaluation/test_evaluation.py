import dask.array as da
import numpy as np
import pytest
from sklearn import metrics
from sklearn.calibration import calibration_curve
from sklearn.linear_model import Ridge
from sklearn.preprocessing import label_binarize

from dask_twelm import (
    ELMClassifier,
    ELMRegressor,
    LapLRTELMClassifier,
    LRTELMClassifier,
    LRTELMRegressor,
    evaluate,
)
from dask_twelm._metrics import constant_metrics
from tests.oracles import blobs

SMALL = {"n_hidden": 15, "hidden": "gaussian", "scaling": "standard", "random_state": 0}
WEIGHT = np.random.default_rng(0).integers(4, size=600) / 2


def scikit_learns(y, predicted, scores, classes, weight=None, has_probabilities=True):
    how, own = {"sample_weight": weight}, label_binarize(y, classes=classes)
    ranked = scores[:, 1] if scores.shape[1:] == (2,) else scores
    return {
        "accuracy": metrics.accuracy_score(y, predicted, **how),
        "balanced_accuracy": metrics.balanced_accuracy_score(y, predicted, **how),
        "roc_auc": metrics.roc_auc_score(own, ranked, **how),
        "average_precision": metrics.average_precision_score(own, ranked, **how),
        "confusion_matrix": metrics.confusion_matrix(y, predicted, **how),
    } | ({"log_loss": metrics.log_loss(y, scores, **how)} if has_probabilities else {})


def assert_same(found, expected):
    assert found.keys() - {"curves", "drift"} == expected.keys() - {"curves", "drift"}
    for name in found.keys() - {"curves", "drift"}:
        np.testing.assert_allclose(found[name], expected[name], atol=1e-5, err_msg=name)


@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize("kind", [LRTELMClassifier, ELMClassifier])
def test_every_metric_of_a_classifier_is_scikit_learns(kind, n_classes):
    X, y = blobs(600, n_classes, spread=0.7)
    y = np.array(list("dcba"))[y]
    model = kind(**SMALL).fit(X[:200], y[:200])
    soft = hasattr(model, "predict_proba")
    scores = model.predict_proba(X) if soft else model.decision_function(X)
    expected = scikit_learns(y, model.predict(X), scores, model.classes_, WEIGHT, soft)
    assert_same(evaluate(model, X, y, sample_weight=WEIGHT), expected)


def test_lazy_rows_are_read_once_on_a_cluster(client, tmp_path):
    X, y = blobs(12_000, 3)
    model = LRTELMClassifier(**SMALL).fit(X[:300], y[:300])

    def logged(chunk):
        with open(tmp_path / "reads", "a") as log:
            log.write(f"{len(chunk)}\n")
        return chunk

    lazy = da.from_array(X, (1500, -1)).map_blocks(logged, meta=X[:0])
    found = evaluate(model, lazy, da.from_array(y, 700))
    assert_same(found, scikit_learns(y, model.predict(X), model.predict_proba(X), model.classes_))
    assert np.loadtxt(tmp_path / "reads").sum() == len(y)


def test_unlabelled_and_skipped_rows_do_not_count():
    X, y = blobs(300)
    y[60:] = 9
    model = LapLRTELMClassifier(**SMALL, C3=0, unlabeled=9, missing="skip").fit(X, y)
    X[:10, 0] = np.nan
    assert_same(evaluate(model, X, y), evaluate(model, X[10:60], y[10:60]))
    with pytest.raises(ValueError, match="no labelled row"):
        evaluate(model, X[60:], y[60:])


def test_a_new_label_is_an_error_and_an_absent_class_has_no_curve():
    X, y = blobs(300, 3)
    model = LRTELMClassifier(**SMALL).fit(X, 2 * y)
    y = np.array([0, 1, 4])[y]
    found = evaluate(model, X, y)
    assert (found["confusion_matrix"] == metrics.confusion_matrix(y, model.predict(X))).all()
    assert found["curves"]["labels"] == [0, 1, 2, 4]
    assert list(found["curves"]["by_class"]) == [0, 4]
    assert found["accuracy"] == model.score(X, y) == np.mean(model.predict(X) == y)
    assert np.isnan(evaluate(model, X[y == 0], y[y == 0])["roc_auc"])


def test_the_curves_pass_through_the_rates_at_their_thresholds():
    X, y = blobs(3000, spread=0.5)
    model = LRTELMClassifier(**SMALL).fit(X[:200], y[:200])
    curve, p = evaluate(model, X, y)["curves"]["by_class"][1], model.predict_proba(X)[:, 1]
    accepted = p >= curve["thresholds"][1:, None] - 1e-12
    np.testing.assert_allclose(curve["recall"][1:], accepted[:, y == 1].mean(axis=1), atol=1e-3)
    np.testing.assert_allclose(curve["precision"][1:], accepted @ y / accepted.sum(1), atol=0.01)
    expected = calibration_curve(y, p, n_bins=10)
    np.testing.assert_allclose([curve["prob_true"], curve["prob_pred"]], expected, atol=1e-6)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_the_constant_predictor_answers_with_the_shares_of_the_classes(n_classes):
    X, y = blobs(600, n_classes)
    y[:200] = 1
    found = constant_metrics(evaluate(LRTELMClassifier(**SMALL).fit(X, y), X, y))
    shares = np.tile(np.bincount(y) / len(y), (len(y), 1))
    expected = scikit_learns(y, shares.argmax(axis=1), shares, range(n_classes))
    assert_same(found, {name: v for name, v in expected.items() if name != "confusion_matrix"})


@pytest.mark.parametrize("outputs", [0, slice(2)])
@pytest.mark.parametrize("kind", [ELMRegressor, LRTELMRegressor])
def test_every_metric_of_a_regressor_is_scikit_learns_on_the_rows_with_targets(kind, outputs):
    X = blobs(600)[0]
    y = np.sin(X[:, outputs])
    model = kind(**SMALL).fit(X, y)
    pair, how = (y[50:], model.predict(X[50:])), {"sample_weight": WEIGHT[50:]}
    expected = {
        "r2": metrics.r2_score(*pair, **how),
        "rmse": metrics.root_mean_squared_error(*pair, **how),
        "mae": metrics.mean_absolute_error(*pair, **how),
    }
    y[:50] = np.nan
    assert_same(evaluate(model, da.from_array(X, (70, -1)), y, sample_weight=WEIGHT), expected)


def test_foreign_models_and_ids_for_labels_are_refused():
    X, y = blobs(5000)
    with pytest.raises(TypeError, match="not Ridge"):
        evaluate(Ridge().fit(X, y), X, y)
    with pytest.raises(ValueError, match="id column"):
        evaluate(ELMClassifier(**SMALL).fit(X[:50], y[:50]), X, np.arange(5000))
