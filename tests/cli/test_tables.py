"""`fit`, `score` and `predict` on Parquet and CSV give what the library gives on the frame."""

import os
from dataclasses import replace
from datetime import datetime
from pathlib import Path

import fsspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zarr
from numpy.testing import assert_allclose, assert_array_equal

from dask_twelm import ELMRegressor, LRTELMClassifier, LRTELMRegressor, load, read_zarr
from dask_twelm._cli import csv_files, files
from tests.cli.samples import FLAGS, FRAME, SETTINGS, SPECIES, X, parcels
from tests.storage.conftest import site  # noqa: F401

TABLE = parcels()
FEATURES = TABLE.drop(columns=["id", "late"])
FIT = f"--labels late --drop id {FLAGS} --set tol=1e-12"


@pytest.fixture(scope="module")
def fitted():
    return LRTELMClassifier(**SETTINGS, tol=1e-12).fit(FEATURES, TABLE["late"])


@pytest.fixture
def run(command, fitted, monkeypatch):
    """`command`, beside the table in both formats and its model, with several pieces a file."""
    monkeypatch.setattr(files, "PIECE_ROWS", 50)
    TABLE.to_parquet("in.parquet")
    TABLE.to_csv("in.csv", index=False)
    fitted.save("model")
    return command


def assert_like(fitted, path="new"):
    assert_allclose(load(path).predict_proba(TABLE), fitted.predict_proba(TABLE), atol=1e-5)


@pytest.mark.parametrize(("first", "then"), [("csv", "parquet"), ("parquet", "csv")])
def test_a_model_from_one_format_applies_to_the_other(run, fitted, first, then):
    assert run(f"fit in.{first} new {FIT}")["classes"] == [False, True]
    assert_like(fitted)
    as_text = pd.read_csv("in.csv", keep_default_na=False, na_values="")
    assert_array_equal(load("new").predict(as_text), fitted.predict(TABLE))
    accuracy = run(f"score new in.{then} --labels late")["accuracy"]
    assert accuracy == fitted.score(TABLE, TABLE["late"])
    run(f"predict new in.{then} out.parquet --keep id --keep posted --probabilities")
    out = pd.read_parquet("out.parquet")
    assert list(out) == ["id", "posted", "prediction", "probability_False", "probability_True"]
    assert_array_equal(out[["id", "posted"]], TABLE[["id", "posted"]])
    assert_array_equal(out["prediction"], fitted.predict(TABLE))
    assert_allclose(out.iloc[:, 3:], fitted.predict_proba(TABLE), atol=1e-5)


def test_the_model_says_how_a_column_is_read(run, refusal, fitted):
    digits = TABLE[TABLE["depot"] != "north"].assign(service=None).iloc[:, ::-1]
    digits.to_csv("digits.csv", index=False, date_format="%d.%m.%Y %H:%M")
    run("predict model digits.csv out.zarr --probabilities --keep id")
    probabilities, ids = read_zarr("out.zarr", X="probabilities", y="id")
    assert_allclose(probabilities, fitted.predict_proba(digits))
    assert ids.compute().tolist() == digits["id"].tolist()
    digits.drop(columns="depot").to_csv("less.csv", index=False)
    assert "no column 'depot'" in refusal("predict model less.csv out.csv")


def test_na_among_words_is_the_gap_that_the_model_knows(run, fitted):
    TABLE.to_csv("in.csv", index=False, na_rep="NA")
    run("predict model in.csv out.parquet --scores")
    assert_allclose(pd.read_parquet("out.parquet")["score"], fitted.decision_function(TABLE))


def test_labels_that_parquet_holds_as_bytes_are_text(command):
    FRAME.assign(species=SPECIES.astype("S").tolist()).to_parquet("in.parquet")
    assert command(f"fit in.parquet new --labels species {FLAGS}")["classes"][0] == "setosa"


def test_levels_with_spaces_around_them_are_found_in_csv(command):
    padded = TABLE.assign(
        depot=" " + TABLE["depot"].replace("007", "south"), late=np.where(TABLE["late"], " y", " n")
    )
    model = LRTELMClassifier(**SETTINGS).fit(padded[["depot", "kilograms"]], padded["late"])
    model.save("model")
    padded.to_csv("in.csv", index=False)
    accuracy = command("score model in.csv --labels late")["accuracy"]
    assert accuracy == model.score(padded, padded["late"]) > 0.8


def test_a_fit_reads_the_table_as_often_however_many_passes_it_makes(run, monkeypatch):
    reads, read = [], files.FilePiece.read
    monkeypatch.setattr(files.FilePiece, "read", lambda *a: reads.append(a) or read(*a))
    counts = []
    for solver in ("--estimator elm", "--solver fixed-point"):
        passes = run(f"fit in.parquet new --labels late --drop id {FLAGS} {solver} --overwrite")
        counts.append((len(reads), passes["n_passes"]))
        reads.clear()
    assert counts[0][0] == counts[1][0]
    assert counts[0][1] < counts[1][1]


def test_the_options_of_a_fit_reach_the_estimator(command):
    table = parcels().assign(w=np.arange(120) % 3, zone=np.arange(120) % 4).drop(columns="id")
    table.to_csv("in.csv", index=False)
    flags = "--weights w --categorical zone --time-column posted --missing mean"
    command(f"fit in.csv new --labels late {flags} {FLAGS} --set tol=1e-12")
    more = {"categorical_features": ["zone"], "time_column": "posted", "missing": "mean"}
    expected = LRTELMClassifier(**SETTINGS, **more, tol=1e-12)
    expected.fit(table.drop(columns=["late", "w"]), table["late"], table["w"])
    assert_allclose(load("new").predict_proba(table), expected.predict_proba(table), atol=1e-5)


def test_free_text_is_learnt_from_a_file_and_applied_to_one(command):
    rng, y = np.random.default_rng(0), np.arange(240) % 2
    words = rng.choice([f"w{k}" for k in range(40)], (240, 2))
    notes = [
        f"{a} {'fine' if good else 'poor'}, {b}" for (a, b), good in zip(words, y, strict=True)
    ]
    table = pd.DataFrame({"note": notes, "y": y})
    table[:160].to_csv("fit.csv", index=False)
    table[160:].to_csv("test.csv", index=False)
    assert command(f"fit fit.csv m --text Note {FLAGS}")["parameters"]["text_features"] == ["Note"]
    assert command("score m test.csv")["accuracy"] > 0.95
    command("predict m test.csv out.csv")
    assert (pd.read_csv("out.csv")["prediction"] == y[160:]).mean() > 0.95


def test_unlabeled_rows_may_be_a_table(run):
    flags = "--estimator lap-lrtelm --C3 .01 --unlabeled in.csv --groups id --labels late"
    run(f"fit in.parquet new {FLAGS} {flags}")
    assert load("new").n_unlabeled_ == len(TABLE)


def test_a_folder_of_parquet_gives_its_keys_lists_and_order(command):
    table = pd.DataFrame({"e": list(X), "y": SPECIES, "n": range(150)}, index=np.arange(150) ** 2)
    for part in range(15):
        Path(f"in/shop=0{part // 8}").mkdir(parents=True, exist_ok=True)
        rows = table[10 * part : 10 * part + 10].astype({"n": float if part == 3 else int})
        rows.to_parquet(f"in/shop=0{part // 8}/part.{part}", row_group_size=4)
    Path("in/_SUCCESS").touch()
    names = command(f"fit in new --drop n {FLAGS}")["feature_names_in"]
    assert names == ["e[0]", "e[1]", "e[2]", "e[3]", "shop"]
    command("predict new 'in/*' out.parquet --keep n --keep shop")
    out = pd.read_parquet("out.parquet")
    assert_array_equal(out["n"], range(150))
    assert out["shop"].tolist() == ["00"] * 80 + ["01"] * 70
    assert_array_equal(out["prediction"], load("new").predict(table.assign(shop=out["shop"].array)))


def test_parquet_gives_back_its_far_dates_and_its_counted_index(run, refusal):
    TABLE.set_axis(pd.RangeIndex(5, 245, 2, name="n")).to_parquet("in.parquet")
    assert "n" not in run(f"fit in.parquet new {FIT}")["feature_names_in"]
    far = pa.array([datetime(9999, 12, 31)] * len(TABLE))
    table = pq.read_table("in.parquet").append_column("until", far)
    pq.write_table(table, "in.parquet", use_deprecated_int96_timestamps=True)
    run("predict model in.parquet out.parquet --keep n --keep until")
    out = pq.read_table("out.parquet").to_pydict()
    assert (out["n"], out["until"]) == (list(range(5, 245, 2)), far.to_pylist())
    Path("delta/_delta_log").mkdir(parents=True)
    Path("delta/_delta_log/0.json").touch()
    assert "Delta table" in refusal("predict model delta out.csv")


def test_a_file_in_a_local_spelling_gives_the_clean_result(run, fitted):
    local = TABLE.rename(columns=str.upper)
    local.to_csv("in.csv", index=False, sep=";", decimal=",", date_format="%d.%m.%Y %H:%M")
    run("predict model in.csv out.parquet --scores")
    assert_allclose(pd.read_parquet("out.parquet")["score"], fitted.decision_function(TABLE))
    run(f"fit in.csv new {FIT}")
    assert_like(fitted)


@pytest.mark.parametrize(
    ("y", "estimator"),
    [(SPECIES, "Classifier"), (X[:, 0].round(), "Classifier"), (X[:, 0], "Regressor")],
)
def test_the_default_is_the_local_model_that_suits_the_labels(command, y, estimator):
    FRAME[["b", "c"]].assign(y=y).to_csv("in.csv", index=False)
    result = command("fit in.csv new --n-hidden 5 --hidden gaussian --C1 1")
    assert result["estimator"] == f"LocalLRTELM{estimator}"


@pytest.mark.parametrize("style", ["{:.0f}", "${:.2f}", "{:.0f} kg"])
def test_many_amounts_are_not_taken_for_classes(refusal, style):
    FRAME.assign(y=list(map(style.format, 10 * X[:, 0]))).to_csv("in.csv", index=False)
    assert "--estimator local-lrtelm-regressor" in refusal("fit in.csv new")


def test_levels_that_look_like_local_numbers_are_found_again(command):
    sizes = ["1,5", "2,5", "3,5", "large"] * 20
    pd.DataFrame({"size": sizes, "y": [0, 1, 0, 1] * 20}).to_csv("in.csv", index=False)
    command(f"fit in.csv new {FLAGS}")
    assert command("score new in.csv")["accuracy"] == 1


def test_a_model_without_names_takes_columns_by_position(command, model):
    model.save("model")
    FRAME.to_csv("in.csv", index=False, header=False)
    command("predict model in.csv out.tsv --no-header --keep 4 --drop 5 --scores")
    out = pd.read_csv("out.tsv", sep="\t")
    assert list(out)[:3] == ["4", "prediction", "score_setosa"]
    assert_allclose(out.iloc[:, 2:], model.decision_function(X))


def test_a_store_gives_a_table_and_a_store_may_be_named_like_one(command):
    store = zarr.open_group("in.parquet", mode="w")
    store.create_array("X", data=X)
    store.create_array("id", data=np.arange(150))
    model = ELMRegressor(**SETTINGS).fit(X, X[:, :2])
    model.save("model")
    command("predict model in.parquet out.csv.gz --keep id")
    out = pd.read_csv("out.csv.gz")
    assert list(out) == ["id", "prediction_0", "prediction_1"]
    assert_allclose(out.iloc[:, 1:], model.predict(X))


@pytest.mark.parametrize("y", [X[:, 0], X[:, :2]], ids=["one", "two"])
def test_quantiles_are_written_beside_the_predictions(command, y):
    model = LRTELMRegressor(**SETTINGS).fit(FRAME[["c", "d"]], y)
    model.save("model")
    FRAME.to_csv("in.csv", index=False)
    for name in ("out.csv", "out.zarr"):
        command(f"predict model in.csv {name} --quantile .9 --quantile .1")
    expected = model.predict_quantiles(FRAME, [0.1])[..., 0]
    assert_allclose(pd.read_csv("out.csv").filter(like="quantile_0.1").squeeze(), expected, 1e-5)
    assert_allclose(zarr.open_group("out.zarr", mode="r")["quantile_0.1"][:], expected, 1e-5)


def test_formulas_are_harmless_in_csv_and_untouched_in_parquet(command):
    cells = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=A1", "-2.50", "007", 'a,"b"\nc']
    table = pd.DataFrame({"x": np.arange(8.0) - 4, "=id": cells, "y": ["=a"] * 4 + ["b"] * 4})
    table.to_parquet("in.parquet")
    LRTELMClassifier(**SETTINGS).fit(table[["x"]], table["y"]).save("model")
    for name in ("out.csv", "out.parquet"):
        command(f"predict model in.parquet {name} --keep '=id' --keep x")
    out = pd.read_csv("out.csv", dtype={"'=id": str})
    assert out["'=id"].tolist() == [f"'{cell}" for cell in cells[:5]] + cells[5:]
    assert (out["x"][0], out["prediction"][0]) == (-4, "'=a")
    assert pd.read_parquet("out.parquet")["=id"].tolist() == cells


def test_a_late_failure_leaves_the_old_output(run, refusal):
    TABLE.assign(kilograms=[1] * 119 + [np.inf]).to_parquet("bad.parquet")
    Path("out.csv").write_text("old")
    assert "infinity" in refusal("predict model bad.parquet out.csv --overwrite")
    assert Path("out.csv").read_text() == "old"
    os.mkdir("out.parquet")
    assert "is a folder" in refusal("predict model in.csv out.parquet --overwrite")


def test_tables_are_read_and_scored_on_workers(run, fitted, client):
    where = f"--scheduler {client.scheduler.address}"
    run(f"fit in.csv new {FIT} {where}")
    assert_like(fitted)
    before = client.cluster.scheduler.n_tasks
    run(f"predict model in.parquet out.csv --keep id {where}")
    assert client.cluster.scheduler.n_tasks >= before + 3
    out = pd.read_csv("out.csv", dtype={"id": str})
    assert_array_equal(out, np.c_[TABLE["id"], fitted.predict(TABLE)])


def test_text_is_streamed_from_a_server_that_fails_now_and_then(run, fitted, site):  # noqa: F811
    TABLE.to_csv("in.csv.gz", index=False)
    TABLE.to_csv("export", index=False)
    site.fault = lambda path, count: 503 if count % 7 == 0 else None
    for name in ("in.csv.gz", "export"):
        run(f"predict model {site.url}/{name} out.parquet --overwrite")
        assert_array_equal(pd.read_parquet("out.parquet")["prediction"], fitted.predict(TABLE))


def test_a_scratch_folder_that_cannot_be_made_or_seen_names_the_option(run, refusal, monkeypatch):
    assert "--scratch" in refusal("predict model in.csv out.csv --scratch in.csv")
    stage = csv_files.CsvFile.stage

    def stage_elsewhere(file, names, scratch):
        return stage(file, names, replace(scratch, location=scratch.location.sibling("-unshared")))

    monkeypatch.setattr(csv_files.CsvFile, "stage", stage_elsewhere)
    assert "--scratch" in refusal("predict model in.csv out.csv")


@pytest.mark.parametrize("group_rows", [[120], [7] * 17 + [1], [1, 70, 0, 49], [50, 50, 20]])
def test_every_row_is_read_once_whatever_the_row_groups(run, group_rows):
    table = pa.table(TABLE)
    with pq.ParquetWriter("in.parquet", table.schema) as writer:
        for stop, n_rows in zip(np.cumsum(group_rows), group_rows, strict=True):
            writer.write_table(table.slice(stop - n_rows, n_rows))
    run("predict model in.parquet out.parquet --keep id")
    assert pq.read_table("out.parquet")["id"].to_pylist() == TABLE["id"].tolist()


def test_input_output_and_scratch_may_be_in_a_bucket(run, fitted, bucket, s3_options, monkeypatch):
    monkeypatch.setitem(fsspec.config.conf, "s3", s3_options)
    filesystem = fsspec.filesystem("s3", **s3_options)
    filesystem.put_file("in.csv", f"{bucket}/in/1.csv")
    run(f"predict model '{bucket}/in/*.csv' {bucket}/out.parquet --scratch {bucket}")
    out = pd.read_parquet(f"{bucket}/out.parquet", storage_options=s3_options)
    assert_array_equal(out["prediction"], fitted.predict(TABLE))
    filesystem.invalidate_cache()
    assert len(filesystem.find(bucket)) == 2
