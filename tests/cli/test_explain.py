"""`explain`, `--threshold` and the drift in `score` give what the library gives."""

import numpy as np
import pandas as pd
import pytest

from dask_twelm import LRTELMClassifier, explain
from dask_twelm._cli import main
from tests.cli.samples import SETTINGS, parcels

TABLE = parcels()


@pytest.fixture
def late(command):
    model = LRTELMClassifier(**SETTINGS).fit(TABLE.iloc[:, 1:-1], TABLE["late"])
    model.save("model")
    TABLE.to_parquet("in.parquet")
    return model


def test_explain_writes_shares_beside_the_kept_columns(command, refusal, late):
    TABLE[:6].to_csv("in.csv", index=False)
    command("explain model in.csv out.parquet --keep id --keep depot --label false")
    found, expected = pd.read_parquet("out.parquet"), explain(late, TABLE[:6], label=False)
    assert list(found)[:4] == ["id", "depot", "service", "depot_share"]
    assert found["id"].tolist() == TABLE["id"][:6].tolist()
    np.testing.assert_allclose(found.iloc[:, 2:], expected, atol=1e-9)
    assert "OUTPUT is a table" in refusal("explain model in.csv out.zarr")


@pytest.mark.parametrize("more", ["", "--probabilities"])
def test_threshold(command, late, more):
    expected = late.predict_proba(TABLE)[:, 1] >= 0.1
    assert (expected != late.predict(TABLE)).any()
    command(f"predict model in.parquet out.parquet --threshold .1 {more}")
    assert pd.read_parquet("out.parquet")["prediction"].tolist() == expected.tolist()
    found = command("score model in.parquet --labels late --threshold .1")
    assert found["accuracy"] == pytest.approx(np.mean(expected == TABLE["late"]))


def test_a_threshold_needs_two_classes(run, refusal):
    assert "two classes" in refusal("predict iris.twelm iris.zarr out.csv --threshold .1")


def test_score_tells_of_drift(command, late, capsys):
    TABLE.assign(depot="south").to_parquet("new.parquet")
    found = command("score model new.parquet --labels late")["drift"]["columns"]
    assert found == {"depot": {"unknown_levels": {"now": 1, "at_fit": 0}}}
    main(["score", "model", "new.parquet", "--labels=late", "--workers=0"])
    assert "column 'depot': unknown levels 100% (at fit 0%)" in capsys.readouterr().out
