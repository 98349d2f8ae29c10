"""The corrections of a local model count wherever it is judged."""

import numpy as np
import pytest

from dask_twelm import LocalLRTELMClassifier, evaluate, rows_to_label, suspect_labels
from tests.evaluation.test_evaluation import SMALL, assert_same, scikit_learns

X = np.random.default_rng(0).random((1000, 2))
y = (5 * X).astype(int).sum(axis=1) % 2  # a chessboard, which the global planes cannot follow
from_border = abs(5 * X - (5 * X).round()).min(axis=1)


@pytest.fixture(scope="module")
def model():
    return LocalLRTELMClassifier(**SMALL, C1=1, n_partitions=3, cell_rows=64).fit(X, y)


def test_metrics(model):
    expected = scikit_learns(y, model.predict(X), model.predict_proba(X), [0, 1])
    assert_same(evaluate(model, X, y), expected)
    assert expected["accuracy"] > model.global_model_.score(X, y) + 0.2


def test_rows_to_label_lie_on_the_borders(model):
    assert np.median(from_border[rows_to_label(model, X, 20, random_state=0)]) < 0.07


def test_suspects(model):
    wrong = np.argsort(-from_border)[:3]
    noisy = np.where(np.isin(np.arange(1000), wrong), 1 - y, y)
    assert set(suspect_labels(model, X, noisy, 10, random_state=0)) >= set(wrong)
