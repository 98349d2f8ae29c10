"""`score`, `suggest` and `suspects` give what the library gives."""

import numpy as np
import pandas as pd
import pytest
from sklearn.dummy import DummyRegressor
from sklearn.metrics import mean_absolute_error

from dask_twelm import (
    ELMRegressor,
    LRTELMClassifier,
    evaluate,
    rows_to_label,
    suspect_labels,
    write_zarr,
)
from dask_twelm._cli import main
from tests.cli.samples import FRAME, SETTINGS, SPECIES, X, parcels


def test_score_prints_every_metric_beside_a_constants(run, model, capsys):
    found, expected = run("score iris.twelm iris.zarr"), evaluate(model, X, SPECIES)
    for name in expected.keys() - {"curves", "drift"}:
        np.testing.assert_allclose(found[name], expected[name], rtol=1e-5)
    assert found["constant"]["log_loss"] == pytest.approx(np.log(3))
    main(["score", "iris.twelm", "iris.zarr", "--workers=0"])
    lines = capsys.readouterr().out.splitlines()
    assert {f"accuracy: {found['accuracy']:.6g}", "rows: 150", "  setosa: 50, 0, 0"} <= set(lines)
    write_zarr("setosa.zarr", X[:50], SPECIES[:50])
    assert run("score iris.twelm setosa.zarr")["roc_auc"] is None


def test_a_regressors_constant_is_the_mean(command):
    y = X[:, 0] ** 3
    write_zarr("in.zarr", X, y)
    ELMRegressor(**SETTINGS).fit(X, y).save("model")
    found, mean = command("score model in.zarr"), DummyRegressor().fit(X, y).predict(X)
    expected = {"r2": 0, "rmse": y.std(), "mae": mean_absolute_error(y, mean)}
    assert found["constant"] == pytest.approx(expected)
    assert found["rmse"] < y.std() / 2


@pytest.mark.parametrize("kind", ["csv", "parquet"])
def test_suggest_writes_unlabelled_rows_of_a_raw_table_with_their_columns(command, kind):
    table = parcels()
    table["late"] = np.where(table.index < 40, table["late"].map({True: "y", False: "n"}), None)
    model = LRTELMClassifier(**SETTINGS).fit(table.iloc[:40, 1:-1], table["late"][:40])
    model.save("model")
    for k, part in enumerate([table[:70], table[70:]]):
        getattr(part, f"to_{kind}")(f"in{k}.{kind}", index=False)
    command(f"suggest model in*.{kind} out.csv -n 9 --labels late --keep id --keep depot --seed 0")
    out = pd.read_csv("out.csv", dtype={"id": str, "depot": str})
    rows = rows_to_label(model, table, 9, y=table["late"], random_state=0)
    expected = table.assign(row=table.index, prediction=model.predict(table)).iloc[rows]
    assert out.to_dict("list") == expected[["row", "id", "depot", "prediction"]].to_dict("list")


def test_suggest_reads_y_where_there_is_one(run, refusal):
    write_zarr("pool.zarr", X)
    assert run("suggest iris.twelm pool.zarr out.parquet -n 5")["rows"] == 5
    assert "No row is left" in refusal("suggest iris.twelm iris.zarr none.csv -n 5")


def test_suspects_writes_the_label_beside_what_it_should_be(run, model, client):
    table = FRAME.assign(plant=FRAME.index // 2)
    table.loc[[7, 120], "species"] = "virginica", "setosa"
    table.to_csv("in.csv", index=False)
    how = "--labels species --groups plant --keep note --seed 0"
    how += f" --scheduler {client.scheduler.address}"
    run(f"suspects iris.twelm in.csv out.parquet -n 2 {how}")
    out = pd.read_parquet("out.parquet")
    rows = suspect_labels(model, X, table["species"], 2, groups=table["plant"], random_state=0)
    assert out["row"].tolist() == rows.tolist()
    assert out.sort_values("row").to_numpy().tolist() == [
        [7, "text", "virginica", "setosa"],
        [120, "text", "setosa", "virginica"],
    ]


@pytest.mark.parametrize(
    ("rest", "message"),
    [
        ("out.zarr -n 3", "end its name in"),
        ("out.csv -n 0", "not in the range"),
        ("out.csv -n 3 --keep absent", "no column or array 'absent'"),
        ("out.csv -n 3 --keep row", "has its own"),
    ],
)
def test_mistakes_are_refused_before_any_fit(run, refusal, rest, message):
    assert message in refusal(f"suspects iris.twelm iris.zarr {rest}")
