import dask.array as da
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist

from dask_twelm import (
    ELMRegressor,
    LapLRTELMClassifier,
    LRTELMClassifier,
    TELMClassifier,
    rows_to_label,
)
from dask_twelm._evaluation import labelling
from dask_twelm._evaluation.labelling import Lottery
from tests.evaluation.test_evaluation import SMALL
from tests.oracles import blobs


def few_labels(n_rows, kind=LRTELMClassifier, n_labels=30):
    X, y = blobs(n_rows, 3, spread=1.5)
    y[n_labels:] = -1
    return kind(**SMALL).fit(X[:n_labels], y[:n_labels]), X, y


@pytest.mark.parametrize("kind", [LRTELMClassifier, TELMClassifier])
def test_rows_are_unlabelled_distinct_and_in_doubt(kind):
    model, X, y = few_labels(1000, kind)
    rows = rows_to_label(model, X, 20, y=y, random_state=0)
    assert len(set(rows)) == 20
    assert (y[rows] == -1).all()
    margins = np.diff(np.sort(model.decision_function(X)))[:, -1]
    assert np.median(margins[rows]) < np.quantile(margins, 0.25)


def test_a_batch_holds_no_near_copies_of_itself_or_of_labelled_rows():
    model, X, y = few_labels(100)
    X = np.tile(X, (10, 1)) + 1e-4 * np.random.default_rng(0).normal(size=(1000, 5))
    originals = rows_to_label(model, X, 15, y=np.r_[y, [-1] * 900], random_state=0) % 100
    assert len(set(originals)) == 15
    assert originals.min() >= 30


def test_chunks_workers_and_sparsity_change_nothing(client):
    model, X, y = few_labels(12_000)
    expected = rows_to_label(model, X, 10, y=y, random_state=0)
    for other in (da.from_array(X, (700, -1)), sparse.csr_array(X)):
        assert (rows_to_label(model, other, 10, y=y, random_state=0) == expected).all()


def test_fewer_rows_come_back_when_no_more_are_left():
    model, X, y = few_labels(35)
    twice = rows_to_label(model, np.vstack([X, X]), 50, y=np.r_[y, [-1] * 35])
    assert sorted(twice) == [30, 31, 32, 33, 34]
    assert len(rows_to_label(model, X[:30], 5, y=y[:30])) == 0
    assert sorted(rows_to_label(model, da.from_array(X, (9, -1)), 50)) == list(range(35))


def test_the_models_marker_counts_and_a_class_named_minus_one_is_a_label():
    X, y = blobs(100)
    y = np.where(np.arange(100) < 90, 2 * y - 1, 0)
    model = LapLRTELMClassifier(**SMALL, C3=0, unlabeled=0).fit(X, y)
    assert sorted(rows_to_label(model, X, 20, y=y)) == list(range(90, 100))


def test_a_raw_table_with_text_labels_is_read_as_it_is():
    X, codes = blobs(200, n_features=2)
    frame = pd.DataFrame({"a": X[:, 0], "city": np.where(X[:, 1] > 0, "Oslo", "Bergen")})
    frame.loc[::9, "a"] = np.nan
    frame["label"] = np.where(np.arange(200) < 40, np.array(["no", "yes"])[codes], None)
    model = LRTELMClassifier(**SMALL).fit(frame[["a", "city"]][:40], frame["label"][:40])
    assert rows_to_label(model, frame, 10, y=frame["label"]).min() >= 40
    assert len(rows_to_label(model, frame, 10)) == 10


def test_each_choice_lowers_the_weighted_distances_most():
    rng = np.random.default_rng(0)
    points, weight, known = rng.normal(size=(80, 3)), rng.random(80), rng.normal(size=(4, 3))
    for chosen in labelling.cover(points, weight, known, 10):
        costs = [weight @ cdist(points, [*known, point]).min(axis=1) for point in points]
        assert chosen == np.argmin(costs)
        known = [*known, points[chosen]]


def test_a_batch_chosen_a_share_at_a_time_is_diverse_too(monkeypatch):
    monkeypatch.setattr(labelling, "_MOST_COMPARED", 70)
    cluster = np.random.default_rng(0).integers(20, size=300)
    chosen = labelling.cover(np.eye(20)[cluster], np.ones(300), np.empty((0, 20)), 20)
    assert sorted(cluster[chosen]) == list(range(20))


def test_a_weighted_sample_stands_for_all_the_weight():
    model, X, y = few_labels(20_000)
    lottery = Lottery(1000, 0)

    def weigh(block):
        return np.exp(-5 * block.index / 20_000)

    with model._rows_to_score(X, y, None) as rows:
        _, uniform = rows.reduce("sample", lottery.by_side, {-1}, combine=lottery.both)
        drawn = lottery.weighted(rows, uniform, weigh, 0.2)
    assert len(drawn) <= 1000
    assert drawn.weight.sum() == pytest.approx(20_000 / 5, rel=0.1)
    assert np.average(drawn.index, weights=drawn.weight) == pytest.approx(20_000 / 5, rel=0.1)


def test_bad_arguments_are_refused():
    model, X, y = few_labels(40)
    with pytest.raises(ValueError, match="whole number"):
        rows_to_label(model, X, 0.1)
    with pytest.raises(ValueError, match="inconsistent numbers"):
        rows_to_label(model, X, 1, y=y[1:])
    with pytest.raises(TypeError, match="needs a classifier"):
        rows_to_label(ELMRegressor(**SMALL).fit(X, y), X, 1)
