import numpy as np
import pytest

from dask_twelm import LRTELMClassifier, load


def needles(n_rare_classes, seed, n_rows=40_000):
    """Twelve rows of each rare class, well apart from two common classes."""
    X = np.random.default_rng(seed).normal(size=(n_rows, 8))
    y = (X[:, -1] > 0.5) * (n_rare_classes > 1) * 1
    for k in range(n_rare_classes):
        X[12 * k : 12 * k + 12, k] += 7
        y[12 * k : 12 * k + 12] = 2 + k
    return X, y


@pytest.mark.parametrize("n_rare_classes", [1, 3])
def test_rare_classes_are_found_and_their_probabilities_add_up(n_rare_classes, tmp_path):
    LRTELMClassifier(100, random_state=0).fit(*needles(n_rare_classes, 0)).save(tmp_path / "model")
    model, (X, y) = load(tmp_path / "model"), needles(n_rare_classes, 1)
    probabilities, predicted = model.predict_proba(X), model.predict(X)
    assert (predicted == y)[y > 1].mean() > 0.6
    assert (predicted[y < 2] > 1).sum() < 5 * n_rare_classes
    np.testing.assert_allclose(probabilities[:, model.classes_ > 1].sum(axis=0), 12, rtol=0.6)
    np.testing.assert_array_equal(model.classes_[probabilities.argmax(axis=1)], predicted)


def test_the_papers_rule_predicts_by_the_planes_alone():
    X, y = needles(1, 0, 10_000)
    model = LRTELMClassifier(50, hidden="gaussian", decision="normalized", random_state=0).fit(X, y)
    scores = model.hidden_layer_.transform(X) @ model.coef_.T / np.linalg.norm(model.coef_, axis=1)
    np.testing.assert_allclose(model.decision_function(X), scores[:, 1] - scores[:, 0], atol=1e-9)
