"""Models that are told of no time and no group still know when a row is new."""

from dataclasses import replace

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.spatial.distance import cdist
from sklearn.metrics import r2_score

from dask_twelm import (
    LocalLRTELMClassifier,
    LocalLRTELMRegressor,
    LRTELMClassifier,
    LRTELMRegressor,
    load,
)
from dask_twelm._core.block import Block
from dask_twelm._fit.blending import HeldOut, by_situation
from dask_twelm._fit.novelty import LATER, Blend, Novelty
from dask_twelm._fit.rehearsal import Rehearsal
from tests.onnx.runtime import assert_agrees


def covered(model, X, y):
    low, high = model.predict_interval(X).T
    return np.mean((low <= y) & (y <= high))


def patients(seed, count, visits):
    """Four columns of the patient and one of the visit, and an effect that is the patient's own."""
    rng = np.random.default_rng(seed)
    traits, effect = rng.normal(size=(count, 4)), rng.normal(size=count)
    X = np.c_[traits.repeat(visits, 0), rng.normal(size=count * visits)]
    return X, (traits[:, 0] + effect).repeat(visits) + 0.1 * rng.normal(size=len(X))


def series(n_rows, drift, seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {"x": rng.normal(size=n_rows), "at": pd.date_range("2021", periods=n_rows, freq="7h")}
    )
    return X, X["x"].to_numpy() + drift + 0.2 * rng.normal(size=n_rows)


@pytest.mark.parametrize("estimator", [LRTELMRegressor, LocalLRTELMRegressor])
def test_intervals_are_narrow_for_known_patients_and_wide_for_new_ones(estimator):
    (X, y), (new, truth) = patients(0, 200, 10), patients(1, 1000, 1)
    model = estimator(200, random_state=0).fit(X, y)
    assert covered(model, new, truth) > 0.8
    assert (
        np.diff(model.predict_interval(new)).mean()
        > 1.5 * np.diff(model.predict_interval(X)).mean()
    )


@pytest.mark.parametrize("estimator", [LRTELMClassifier, LocalLRTELMClassifier])
def test_a_classifier_is_less_sure_of_new_patients_when_saved_and_exported_too(estimator, tmp_path):
    excess = []
    for seed in range(0, 20, 2):
        (X, y), (new, truth) = patients(seed, 200, 10), patients(seed + 1, 1000, 1)
        estimator(200, random_state=0).fit(X, y > 0).save(tmp_path / "model")
        model = load(tmp_path / "model")
        assert model.predict_proba(X).max(axis=1).mean() > 0.85
        excess.append(model.predict_proba(new).max(axis=1).mean() - model.score(new, truth > 0))
    assert np.mean(excess) < 0.05
    assert_agrees(model, np.vstack([X[:200], new[:200], 9 * new[:50]]).astype("f4"))


def test_a_trend_goes_on_past_the_last_row():
    X, y = series(2500, np.arange(2500) / 200)
    model = LRTELMRegressor(60, random_state=0).fit(X[:2000], y[:2000])
    assert abs(model.predict(X[2400:]) - y[2400:]).mean() < 0.6  # held flat, it would be 2.2
    assert covered(model, X[2000:], y[2000:]) > 0.8
    assert_agrees(model, X[1900:])


@pytest.mark.parametrize("told", [{}, {"time_column": "at"}])
def test_a_wide_layer_does_not_take_a_trend_for_the_seasons(told):
    X, y = series(4000, np.arange(4000) / 200)
    models = [LRTELMRegressor(200, random_state=seed, **told) for seed in range(3)]
    errors = [model.fit(X[:3000], y[:3000]).predict(X[3500:]) - y[3500:] for model in models]
    assert abs(np.mean(errors)) < 0.4  # held flat, it would be 3.8
    assert np.mean([covered(model, X[3000:], y[3000:]) for model in models]) > 0.75


@pytest.mark.parametrize("n_rows", [100, 300])
def test_a_short_series_has_its_trend_and_more_caution_the_later_a_row_is(n_rows):
    X, y = series(3 * n_rows, 8 * np.arange(3 * n_rows) / n_rows)
    model = LRTELMRegressor(60, random_state=0).fit(X[:n_rows], y[:n_rows])
    soon = slice(n_rows, 4 * n_rows // 3)
    assert abs(model.predict(X[soon]) - y[soon]).mean() < 0.5  # held flat, it would be 1.3
    widths = np.diff(model.predict_interval(X))
    assert widths[-50:].mean() > 2 * widths[:n_rows].mean()


def test_a_few_hundred_rows_give_wider_intervals_for_new_patients():
    (X, y), (new, _) = patients(0, 30, 10), patients(1, 200, 1)
    model = LRTELMRegressor(100, random_state=0).fit(X, y)
    known, unknown = (np.diff(model.predict_interval(rows)).mean() for rows in (X, new))
    assert unknown > 2 * known


def test_a_mistyped_date_neither_ends_a_trend_nor_takes_it_on_for_ever():
    X, y = series(2500, np.arange(2500) / 200)
    X.loc[[5, 2100], "at"] = pd.Timestamp("2031"), pd.Timestamp("2199")
    model = LRTELMRegressor(60, random_state=0).fit(X[:2000], y[:2000])
    assert abs(model.predict(X[2400:]) - y[2400:]).mean() < 0.6
    assert model.predict(X[2100:2101]) < 35
    assert_agrees(model, X[2090:2110])


@pytest.mark.parametrize("n_years", [4, 8])
def test_a_trend_over_a_few_years_goes_on(n_years):
    years = np.arange(2000) * (n_years + 1) // 2000
    (X, y), known = series(2000, 2.0 * years), years < n_years
    X["at"] = 2000 + years
    model = LRTELMRegressor(60, time_column="at", random_state=0).fit(X[known], y[known])
    assert abs(model.predict(X[~known]) - y[~known]).mean() < 0.6  # held flat, it would be 2


def test_a_trend_that_has_ended_does_not_go_on():
    X, y = series(2500, np.minimum(np.arange(2500), 1000) / 100)
    model = LRTELMRegressor(60, random_state=0).fit(X[:2000], y[:2000])
    assert abs(model.predict(X[2400:]) - y[2400:]).mean() < 0.6


@pytest.mark.parametrize("told", [{}, {"time_column": "at"}])
def test_intervals_widen_for_later_rows_of_a_wandering_series_also_in_groups(told):
    X, y = series(3000, np.sin(np.arange(3000) / 37) + np.sin(np.arange(3000) / 23))
    groups = np.arange(2000) % 50 if told else None
    model = LRTELMRegressor(100, random_state=0, **told).fit(X[:2000], y[:2000], groups=groups)
    assert covered(model, X[2000:], y[2000:]) > 0.8


def test_an_unknown_level_widens_the_interval_by_what_levels_explain():
    rng = np.random.default_rng(0)
    shop, effect = rng.integers(80, size=4000), 2 * rng.normal(size=80)
    X = pd.DataFrame({"shop": [f"s{k}" for k in shop], "x": rng.normal(size=4000)})
    y, known = effect[shop] + X["x"].to_numpy() + 0.3 * rng.normal(size=4000), shop < 40
    model = LRTELMRegressor(60, random_state=0).fit(X[known], y[known])
    assert covered(model, X[~known], y[~known]) > 0.75
    assert np.diff(model.predict_interval(X[known])).mean() < 2


@pytest.fixture(scope="module")
def skewed():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(5000, 2))
    return LRTELMRegressor(40, random_state=0).fit(X, 5 + X[:, 0] + rng.exponential(size=5000))


def test_quantiles_are_those_of_skewed_noise(skewed):
    X, levels = np.random.default_rng(1).uniform(-1, 1, (200, 2)), [0.05, 0.25, 0.5, 0.95]
    found = skewed.predict_quantiles(X, levels)
    assert_allclose(
        (found - 5 - X[:, :1]).mean(axis=0), stats.expon.ppf(levels), rtol=0.12, atol=0.07
    )
    assert_allclose(skewed.predict_interval(X), found[:, [0, 3]])
    assert_allclose(skewed.predict_quantiles(da.from_array(X, 70), levels), found)


def test_quantiles_never_cross(skewed):
    X = 10 * np.random.default_rng(1).standard_cauchy((300, 2))
    assert (np.diff(skewed.predict_quantiles(X, np.linspace(0.01, 0.99, 30))) >= 0).all()


@pytest.mark.parametrize("levels", [[], [0], [0.5, 1.0], "median", [[0.5]], [np.nan]])
def test_levels_that_are_no_shares_are_refused(skewed, levels):
    with pytest.raises(ValueError, match="between 0 and 1"):
        skewed.predict_quantiles([[0, 0]], levels)


def test_intervals_hold_where_a_few_rows_have_nearly_all_the_weight():
    found = []
    for seed in range(3):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(2000, 3))
        y = X[:, 0] * X[:, 1] + np.cos(2 * X[:, 2]) + 0.3 * rng.normal(size=2000)
        model = LRTELMRegressor(80, random_state=0)
        model.fit(X[:1000], y[:1000], sample_weight=0.95 ** np.arange(1000))
        found.append(covered(model, X[1000:], y[1000:]))
    assert np.mean(found) > 0.86


def test_intervals_are_refused_where_weights_leave_few_rows():
    X, y = patients(0, 500, 1)
    model = LRTELMRegressor(10, random_state=0).fit(X, y, np.where(np.arange(500) < 5, 1e4, 1))
    with pytest.raises(ValueError, match="weights"):
        model.predict_interval(X)


@pytest.mark.parametrize("estimator", [LRTELMRegressor, LocalLRTELMRegressor])
def test_amounts_keep_their_total_and_are_never_negative(estimator):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3000, 3))
    y = (rng.random(3000) < 0.1 + 0.2 * (X[:, 0] > 0)) * rng.lognormal(size=3000)
    model = estimator(30, random_state=0).fit(X, y)
    assert model.predict(X).sum() == pytest.approx(y.sum(), rel=0.03)
    assert model.predict(3 * X).min() > 0
    assert model.predict_interval(3 * X).min() == 0


@pytest.mark.parametrize("n_rows", [500, 200_000])
def test_a_wild_target_is_refused_wherever_it_lies_unless_the_loss_is_hubers(n_rows):
    X = np.random.default_rng(0).normal(size=(n_rows, 1))
    y = np.where(np.arange(n_rows) == 123, 99999, X[:, 0])
    with pytest.raises(ValueError, match=r"99999 at row 123.*huber"):
        LRTELMRegressor(5, random_state=0).fit(X, y)
    assert (
        LRTELMRegressor(5, loss="huber", random_state=0)
        .fit(X[:500], y[:500])
        .score(X[200:], y[200:])
        > 0.9
    )


def test_rows_that_recur_have_no_more_say_in_the_probabilities_than_others():
    rng = np.random.default_rng(0)
    single, repeated = rng.normal(size=(4000, 3)), rng.normal(4, 1, size=(100, 3)).repeat(10, 0)
    X, y = np.vstack([single, repeated]), np.r_[rng.random(4000) < 0.25, np.ones(1000)]
    model = LRTELMClassifier(50, hidden="learned", random_state=0).fit(X, y)
    assert model.predict_proba(single)[:, 1].mean() == pytest.approx(0.25, abs=0.03)


def test_planes_that_follow_noise_are_drawn_towards_the_mean():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(3000, 5)), 3 + rng.normal(size=3000)
    model = LRTELMRegressor(300, hidden="gaussian", C1=1e-3, random_state=0).fit(X[:1500], y[:1500])
    planes = model.hidden_layer_.transform(X[1500:]) @ model.coef_ + model.intercept_
    assert model.score(X[1500:], y[1500:]) > -0.03 > -0.1 > r2_score(y[1500:], planes)


def test_searching_a_few_centres_first_changes_no_share_and_no_caution():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1500, 3))
    model = LRTELMClassifier(20, hidden="gaussian", random_state=0).fit(X, X[:, 0] > 0)
    asked = rng.normal(size=(500, 3)) * rng.uniform(0.5, 4, (500, 1))
    novelty = model.novelty_
    exact = cdist(novelty.space.points(asked), novelty.centers.astype(float)).min(axis=1)
    assert 0.1 < np.mean(exact > novelty.knots[-1]) < 0.9
    assert_allclose(novelty(asked).shares[:, :3], novelty.shares(exact), atol=1e-4)
    caution = np.sqrt(np.maximum(exact / novelty.knots[-1], 1))
    assert_allclose(novelty(asked, only_caution=True).caution, caution, rtol=1e-4)


def test_each_fifth_of_the_predictions_is_covered_where_targets_pile_up_at_both_ends():
    X = np.random.default_rng(0).normal(size=(12_000, 3))
    y = 100 * (2 * X[:, 0] + X[:, 1] * X[:, 2] - 0.5).clip(0, 1) - 30
    model = LRTELMRegressor(100, random_state=0).fit(X[:8000], y[:8000])
    fifths = np.array_split(8000 + np.argsort(model.predict(X[8000:])), 5)
    assert all(0.85 < covered(model, X[at], y[at]) < 0.95 for at in fifths)


def test_a_part_that_knows_nothing_of_later_rows_has_no_weight_for_them():
    rng = np.random.default_rng(0)
    y, noise = rng.normal(size=(2, 600, 1)), rng.normal(size=(4, 600, 1))
    near, far = (Block(np.empty((600, 0)), np.arange(600), v, np.ones(600)) for v in y)
    scores = [y[0] + 0.2 * noise[0], y[0] + 0.2 * noise[1]]
    held = HeldOut(near, scores, [noise[2], y[1] + 0.2 * noise[3]])
    later, far = np.eye(4)[np.full(600, LATER)], replace(far, groups=np.arange(600) % 8)
    rehearsal = Rehearsal(None, [], far, later, np.zeros((600, 1)), np.zeros(1))
    even = Blend(np.full((4, 2), 0.5), np.zeros((4, 1)), np.zeros(1))
    weights = by_situation(even, held, np.zeros(1), rehearsal).weights
    assert_allclose(weights[[0, LATER]], [[0.5, 0.5], [0, 0.5]], atol=0.06)


class Unchanged:
    def points(self, X):
        return X.astype(np.float32)


@pytest.mark.parametrize(("n_centers", "n_equal"), [(1, 0), (128, 0), (1_000, 0), (1_000, 400)])
def test_distances_are_exact_unless_they_are_near_enough(n_centers, n_equal):
    rng = np.random.default_rng(0)
    centers, X = rng.normal(size=(n_centers, 5)).astype(np.float16), rng.normal(size=(300, 5))
    centers[:n_equal] = 0
    novelty, exact = Novelty(Unchanged(), centers, np.ones(3)), cdist(X, centers).min(axis=1)
    assert_allclose(novelty.distances(X), exact, rtol=1e-5)
    enough = np.median(exact)
    found = novelty.distances(X, enough)
    assert_allclose(np.maximum(found, enough), np.maximum(exact, enough), rtol=1e-5)
