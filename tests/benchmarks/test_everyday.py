import numpy as np
import pandas as pd
import pytest

from benchmarks import everyday


@pytest.fixture
def folder(tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "Date": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.permutation(1500), "D"),
            "Location": rng.choice(list("abcdefgh"), 1500),
            "Humidity": rng.random(1500),
        }
    )
    table["RainTomorrow"] = np.where(table["Humidity"] > 0.6, "Yes", "No")
    table.to_parquet(tmp_path / "rain_australia.parquet")
    return tmp_path


def test_the_test_rows_are_later_or_of_other_groups(folder):
    (X, _), (later, _) = everyday.split(folder, "rain_australia@time")
    assert (len(X), len(later)) == (1200, 300)
    assert X["Date"].max() < later["Date"].min()
    (X, _), (others, _) = everyday.split(folder, "rain_australia@group")
    assert others["Location"].nunique() == 2
    assert not set(X["Location"]) & set(others["Location"])


def test_the_trees_alone_learn_a_threshold(folder):
    train, test = everyday.split(folder, "rain_australia@time")
    assert everyday.measure(everyday.trees, *train, *test)["loss"] < 0.1
