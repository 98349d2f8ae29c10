"""`partial_fit` of the twin models, beside fits to all rows and the truth behind the data."""

import pickle

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.datasets import make_blobs
from sklearn.linear_model import Ridge

from dask_twelm import ELMRegressor, LRTELMClassifier, LRTELMRegressor, load

QUICK = {"n_hidden": 30, "hidden": "gaussian", "scaling": "standard", "C1": 0.1, "random_state": 0}
RNG = np.random.default_rng(0)
X = RNG.normal(size=(6000, 3))
SIGNAL = 2 * X[:, 0] + X[:, 1] * X[:, 2]
VALUE = SIGNAL + 0.5 * RNG.normal(size=len(X))
LABEL = (RNG.random(len(X)) < expit(SIGNAL)).astype(int)
KINDS = [(LRTELMClassifier, LABEL), (LRTELMRegressor, VALUE)]


def in_batches(model, X, y, size):
    for start in range(0, len(X), size):
        model.partial_fit(X[start : start + size], y[start : start + size])
    return model


def outputs(model, X):
    return model.predict_proba(X) if hasattr(model, "classes_") else model.predict_interval(X)


def coverage(model, X, y):
    low, high = model.predict_interval(X).T
    return ((low <= y) & (y <= high)).mean()


def test_without_a_tube_it_is_ridge_regression_with_faded_weights():
    Y = np.column_stack([VALUE + 1e6, X[:, 1]])[:603]
    model = LRTELMRegressor(**QUICK, C2=0, decay=0.5, tol=1e-12).partial_fit(X[:300], Y[:300])
    model.partial_fit(X[300:301], Y[300:301])
    model.set_params(C1=2.0).partial_fit(X[301:603], Y[301:], sample_weight=3)
    weight = np.repeat([0.25, 0.5, 3], [300, 1, 302])
    ridge = Ridge(2.0).fit(model.hidden_layer_.transform(X[:603]), Y, weight)
    np.testing.assert_allclose(model.coef_, ridge.coef_, atol=1e-6)
    np.testing.assert_allclose(model.intercept_, ridge.intercept_, atol=1e-5, rtol=0)


@pytest.mark.parametrize("loss", ["squared", "huber"])
@pytest.mark.parametrize(("kind", "y"), KINDS)
def test_updates_end_near_one_fit(kind, y, loss):
    settings = QUICK | {"loss": loss}
    model = in_batches(kind(**settings), X[:2400], y[:2400], 400)
    whole = kind(**settings | {"hidden": model.hidden_layer_})
    H = model.hidden_layer_.transform(X[3000:])

    def distance(other):
        return np.std(H @ (other.coef_ - whole.coef_).T, axis=0).max()

    whole.fit(X[:2400], y[:2400])
    assert distance(model) < 0.25 * distance(kind(**whole.get_params(False)).fit(X[:400], y[:400]))


@pytest.mark.parametrize(("kind", "y"), KINDS)
def test_the_first_call_is_a_plain_fit_and_a_plain_fit_cannot_go_on(kind, y):
    first, plain = kind(**QUICK).partial_fit(X[:300], y[:300]), kind(**QUICK).fit(X[:300], y[:300])
    np.testing.assert_array_equal(outputs(first, X[:9]), outputs(plain, X[:9]))
    for model in (plain, first.fit(X[:300], y[:300])):
        with pytest.raises(ValueError, match="keeps no sums"):
            model.partial_fit(X[300:], y[300:])


@pytest.mark.parametrize(("kind", "y"), KINDS)
def test_saving_between_lazy_batches_on_workers_changes_nothing(kind, y, tmp_path, client):
    model = kind(**QUICK, tol=1e-10).partial_fit(X[:400], y[:400])
    model.save(tmp_path / "model")
    other = pickle.loads(pickle.dumps(load(tmp_path / "model")))
    model.partial_fit(X[400:900], y[400:900])
    other.partial_fit(da.from_array(X[400:900], (170, 3)), da.from_array(y[400:900], 200))
    np.testing.assert_allclose(outputs(other, X[:50]), outputs(model, X[:50]), atol=1e-3)


def test_a_failed_update_changes_nothing():
    model = LRTELMRegressor(**QUICK).partial_fit(X[:300], VALUE[:300])
    before, new = pickle.dumps(model), (X[300:305], VALUE[300:305])
    for batch, message in [
        ((X[299::-1], VALUE[299::-1]), "already learnt"),
        ((new[0], np.r_[new[1][:4], 1e7]), "wild"),
        ((new[0], np.r_[new[1][:4], np.nan]), "NaN"),
        ((new[0][:, :2], new[1]), "features"),
        ((new[0], new[0]), "3 outputs"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.partial_fit(*batch)
    assert pickle.dumps(model) == before
    for name, value in {"C2": 2.0, "n_hidden": 31, "decay": 0}.items():
        with pytest.raises(ValueError, match=name):
            pickle.loads(before).set_params(**{name: value}).partial_fit(*new)


@pytest.mark.parametrize(("kind", "y"), KINDS)
def test_a_batch_may_be_one_group(kind, y):
    model = kind(**QUICK).partial_fit(X[:300], y[:300], groups=np.arange(300) // 10)
    before = model.score(X[3000:], y[3000:])
    model.partial_fit(X[300:1500], y[300:1500], groups=np.zeros(1200))
    assert model.score(X[3000:], y[3000:]) > before


def test_a_large_target_is_not_wild_if_earlier_ones_were_as_large():
    y = np.exp(2 * X[:, 0])
    model = LRTELMRegressor(**QUICK).partial_fit(X[:1000], y[:1000])
    at = np.r_[np.flatnonzero(y < 1)[-150:], y[:1000].argmax()]
    assert model.partial_fit(X[at], y[at]).score(X[:1000], y[:1000]) > 0.3


def test_an_automatic_ridge_follows_the_rows():
    model = LRTELMRegressor(**QUICK | {"C1": 30.0}).partial_fit(X[:300], VALUE[:300])
    fixed = in_batches(pickle.loads(pickle.dumps(model)), X[300:1500], VALUE[300:1500], 300)
    in_batches(model.set_params(C1="auto"), X[300:1500], VALUE[300:1500], 300)
    assert model.C1_ < 2 < fixed.C1_
    assert model.score(X[3000:], VALUE[3000:]) > fixed.score(X[3000:], VALUE[3000:])


def test_too_many_sums_and_balanced_weights_are_refused():
    with pytest.raises(ValueError, match="limit is 1 GiB"):
        LRTELMClassifier(**QUICK | {"n_hidden": 300}).partial_fit(X[:99], LABEL[:99], range(4000))
    with pytest.raises(ValueError, match="all rows at once"):
        LRTELMClassifier(**QUICK, class_weight="balanced").partial_fit(X, LABEL)


@pytest.mark.parametrize("listed", [None, ["aaa", "b", "c"]])
def test_a_class_joins_from_a_batch_of_its_own(listed):
    points, codes = make_blobs(1500, centers=[[0, 4], [-3, 0], [3, 0]], random_state=0)
    y, early = np.array(["aaa", "b", "c"])[codes], np.arange(1500) < 900
    first, later = early & (codes > 0), early & (codes == 0)
    model = LRTELMClassifier(**QUICK).partial_fit(points[first], y[first].astype("U1"), listed)
    assert model.classes_.tolist() == (listed or ["b", "c"])
    assert model.predict_proba(points)[:, -2:].sum(axis=1).min() > 0.999
    if listed is None:
        with pytest.raises(ValueError, match="threshold"):
            model.set_params(threshold=0.3).partial_fit(points[later], y[later])
    model.set_params(threshold=None).partial_fit(points[later], y[later])
    assert model.classes_.tolist() == ["aaa", "b", "c"]
    assert model.score(points[~early], y[~early]) > 0.97
    assert model.predict_proba(points)[np.arange(1500), codes].mean() > 0.9
    with pytest.raises(ValueError, match="not in classes"):
        model.partial_fit(points[:9], y[:9], classes=["b", "c"])
    with pytest.raises(ValueError, match="mixes types"):
        model.partial_fit(points[:9], codes[:9])


def test_probabilities_follow_the_rows_but_not_a_batch_of_one_class():
    model = LRTELMClassifier(**QUICK).partial_fit(X[:300], (SIGNAL[:300] > 0).astype(int))
    in_batches(model, X[300:3000], LABEL[300:3000], 540)
    error = abs(model.predict_proba(X)[:, 1] - expit(SIGNAL)).mean()
    assert error < 0.05
    ones = 3000 + np.flatnonzero(LABEL[3000:3200])
    model.partial_fit(X[ones], LABEL[ones]).partial_fit(X[:2], [0, 0])
    assert abs(model.predict_proba(X)[:, 1] - expit(SIGNAL)).mean() < error + 0.01


@pytest.mark.parametrize("size", [100, 2000])
def test_intervals_follow_the_noise(size):
    noisier = SIGNAL + 3 * (VALUE - SIGNAL)
    model = LRTELMRegressor(**QUICK).partial_fit(X[:400], VALUE[:400])
    assert coverage(model, X[3000:], noisier[3000:]) < 0.65
    in_batches(model, X[400:2400], noisier[400:2400], size)
    assert 0.86 < coverage(model, X[3000:], noisier[3000:]) < 0.93


def test_learnt_times_and_regions_are_no_longer_new():
    rows = np.column_stack([X[:, :2], np.arange(len(X))])
    rows[2000:, 1] += 8
    model = LRTELMRegressor(**QUICK, time_column=2).partial_fit(rows[:2000], VALUE[:2000])
    assert model.novelty_(rows[2100:3000]).shares[:, 3].all()
    model.partial_fit(rows[2000:4000:2], VALUE[2000:4000:2])
    shares = model.novelty_(rows[2001::2]).shares
    assert shares[:990, 0].mean() > 0.7
    assert shares[1010:, 3].all()


SHOP = RNG.integers(0, 120, 4000)
SHOPS = pd.DataFrame({"shop": [f"s{k}" for k in SHOP], "x": X[:4000, 0]})
SALES = RNG.normal(size=120)[SHOP] + 0.3 * RNG.normal(size=4000)


@pytest.mark.parametrize("wrap", [pd.DataFrame, lambda frame: dd.from_pandas(frame, npartitions=3)])
def test_new_levels_are_counted(wrap, tmp_path):
    is_first, is_test = (SHOP < 80) & (np.arange(4000) < 1500), np.arange(4000) >= 3000
    model = LRTELMRegressor(**QUICK | {"hidden": "identity"})
    model.partial_fit(SHOPS[is_first], SALES[is_first]).save(tmp_path / "model")
    new = SHOPS[is_test & (SHOP >= 80)], SALES[is_test & (SHOP >= 80)]
    assert model.score(*new) < 0.1
    rest = wrap(SHOPS.assign(y=SALES)[~is_first & ~is_test])
    updated = load(tmp_path / "model").partial_fit(rest[["shop", "x"]], rest["y"])
    assert updated.score(*new) > 0.85
    assert updated.hidden_layer_.encoding.parts[0].cross_fitted is None


@pytest.mark.parametrize("first_groups_are_shops", [False, True])
def test_a_new_level_of_one_group_joins_if_the_planes_have_read_means(first_groups_are_shops):
    is_first, model = SHOP < 80, LRTELMRegressor(**QUICK | {"hidden": "identity"})
    groups = SHOP if first_groups_are_shops else np.where(is_first, 1000 + np.arange(4000), SHOP)
    for batch in (is_first, ~is_first):
        model.partial_fit(SHOPS[batch], SALES[batch], groups=groups[batch])
    (part,) = model.hidden_layer_.encoding.parts
    assert (set(SHOPS["shop"][~is_first]) <= set(part.levels)) != first_groups_are_shops
    assert first_groups_are_shops or model.score(SHOPS[~is_first], SALES[~is_first]) > 0.85


def test_rows_that_the_means_of_levels_have_read_cannot_look_up_their_targets():
    rng = np.random.default_rng(1)
    table = pd.DataFrame({"id": [f"u{k}" for k in rng.integers(0, 1000, 4000)]})
    noise, settings = rng.normal(size=4000), QUICK | {"hidden": "identity", "C1": 10.0}
    twin = LRTELMRegressor(**settings).partial_fit(table, noise)
    for model in (
        ELMRegressor(hidden=twin.hidden_layer_, C1=10.0).fit(table[:1500], noise[:1500]),
        ELMRegressor(**settings).partial_fit(table, noise).partial_fit(table, noise),
        twin.partial_fit(table[:3000], noise[:3000]),
    ):
        assert model.predict(table).std() < 0.125


def test_a_column_that_only_varies_after_the_first_batch_is_named():
    frame = pd.DataFrame({"a": X[:, 0], "offer": (X[:, 1] > 0) * (np.arange(len(X)) >= 400)})
    model = LRTELMRegressor(**QUICK).partial_fit(frame[:400], VALUE[:400])
    with pytest.warns(UserWarning, match="'offer' varies now"):
        model.partial_fit(frame[400:900], VALUE[400:900])
