from functools import reduce
from operator import add

import numpy as np
import pytest
from scipy.special import expit, logit
from sklearn.calibration import calibration_curve
from sklearn.metrics import average_precision_score, roc_auc_score

from dask_twelm._metrics import Histogram

rng = np.random.default_rng(0)
own = rng.random(40_000) < 0.1
signal, weight = rng.normal(size=len(own)) + 1.5 * own, rng.random(len(own))
PROBABILITIES = {
    "spread": expit(signal),
    "near 0": expit(signal - 60),
    "near 1": expit(signal + 25),
    "saturated": expit(40 * signal),
    "near a half": 0.5 + 1e-9 * signal,
    "near 0.9": 0.9 + 1e-9 * signal,
    "tied": expit(signal.round()),
}


@pytest.mark.parametrize("name", PROBABILITIES)
def test_areas_are_within_a_thousandth_wherever_the_scores_crowd(name):
    p = PROBABILITIES[name]
    parts = np.array_split(np.arange(len(p)), 7)
    found = (Histogram.of(logit(p[s]), own[s], weight[s], 2**13) for s in parts)
    curve = reduce(add, found).curve(of_log_odds=True)
    assert abs(curve["roc_auc"] - roc_auc_score(own, p, sample_weight=weight)) < 1e-3
    expected = average_precision_score(own, p, sample_weight=weight)
    assert abs(curve["average_precision"] - expected) < 1e-3
    assert len(curve["recall"]) <= 1000


def test_the_calibration_curve_of_binned_scores_is_within_a_few_thousandths():
    p = PROBABILITIES["spread"]
    curve = Histogram.of(logit(p), own, np.ones(len(p)), 2**13).curve(of_log_odds=True)
    expected = calibration_curve(own, p, n_bins=10)
    np.testing.assert_allclose([curve["prob_true"], curve["prob_pred"]], expected, atol=2e-3)


@pytest.mark.parametrize("n_parts", [2, 50, 900])
def test_merging_in_any_order_gives_the_same_bounded_histogram(n_parts):
    whole = Histogram.of(signal, own, weight, 100)
    parts = np.array_split(np.random.default_rng(1).permutation(len(own)), n_parts)
    merged = reduce(add, (Histogram.of(signal[s], own[s], weight[s], 100) for s in parts))
    assert 50 <= len(whole.lowest) <= 100
    np.testing.assert_array_equal(merged.lowest, whole.lowest)
    np.testing.assert_allclose(merged.positive, whole.positive)
    np.testing.assert_allclose(merged.negative, whole.negative)


def test_the_two_zeros_are_one_score():
    assert len(Histogram.of(np.array([0.0, -0.0, 0.0]), own[:3], weight[:3], 9).lowest) == 1
