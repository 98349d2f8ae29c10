import dask.array as da
import numpy as np
import pandas as pd
import pytest

from dask_twelm import LRTELMClassifier, LRTELMClassifierCV


def spells(n_rows=1200):
    """A label that keeps its value for a while, which says nothing about the next while."""
    rng = np.random.default_rng(0)
    time = np.arange(n_rows)
    return np.c_[rng.normal(size=n_rows) / 1e3, time / n_rows], rng.integers(2, size=40)[time // 30]


def test_neighbours_in_time_do_not_flatter_a_search():
    X, y = spells()
    search = LRTELMClassifierCV(60, hidden="anchor", scaling=None, C1=[0.1], random_state=0)
    assert search.fit(X, y).best_score_ > 0.85
    assert search.set_params(time_column=1).fit(X, y).best_score_ < 0.7


def test_a_name_or_a_position_gives_the_model_of_those_groups():
    X, y = spells()
    model = LRTELMClassifier(30, random_state=0)
    expected = model.fit(X, y, groups=np.arange(len(X)) // 60).predict_proba(X)
    frame = pd.DataFrame(X, columns=["noise", "when"])
    for column, rows in [("when", frame), (-1, da.from_array(X, (170, 2)))]:
        model.set_params(time_column=column).fit(rows, y)
        np.testing.assert_allclose(model.predict_proba(rows), expected, atol=5e-3)


@pytest.mark.parametrize("column", ["when", 2])
def test_a_time_column_that_cannot_serve_is_refused(column):
    with pytest.raises(ValueError, match="not a column"):
        LRTELMClassifier(5, time_column=column).fit(*spells())
