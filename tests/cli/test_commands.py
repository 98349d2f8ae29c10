import os
import shutil
import signal
import subprocess
import sys

import dask
import numpy as np
import pandas as pd
import pytest
import zarr
from numpy.testing import assert_allclose

from dask_twelm import LRTELMClassifier, load, read_zarr, write_zarr
from dask_twelm._cli import main
from dask_twelm._cli.names import ESTIMATORS
from dask_twelm._fit.model import Scorer
from tests.cli.samples import FLAGS, FRAME, SETTINGS, SPECIES, X, Y

PROGRAM = [sys.executable, "-c", "from dask_twelm._cli import main; main()"]


def test_fit_saves_the_model_that_the_library_gives(run):
    weights = np.linspace(1, 2, 150)
    zarr.open_group("iris.zarr").create_array("w", data=weights)
    extra = "--weights w --set tol=1e-9 --set class_weight='{\"setosa\": 2}' --set scaling=None"
    result = run(f"fit iris.zarr new.twelm {FLAGS} {extra}")
    expected = LRTELMClassifier(**SETTINGS, tol=1e-9, class_weight={"setosa": 2}, scaling=None)
    assert_allclose(load("new.twelm").coef_, expected.fit(X, SPECIES, weights).coef_, atol=1e-6)
    assert (result["rows"], result["classes"]) == (150, expected.classes_.tolist())
    assert "gap" in run.stderr
    run(f"fit iris.zarr new.twelm {FLAGS} --overwrite --quiet")
    assert not run.stderr


@pytest.mark.parametrize("name", ESTIMATORS)
def test_every_estimator_can_be_fitted_and_applied(run, name):
    write_zarr("numbers.zarr", X, Y)
    more = "--unlabeled iris.zarr" if name.startswith(("lap", "ss")) else ""
    more += " --C3 .001" if more and not name.endswith("cv") else ""
    flags = FLAGS.replace("--C1 .1", "--C1 [.1,1] --set cv=2") if name.endswith("cv") else FLAGS
    run(f"fit numbers.zarr new.twelm {flags} --estimator {name} {more}")
    assert run("info new.twelm")["estimator"] == ESTIMATORS[name]
    assert run("score new.twelm numbers.zarr")["r2" if "regressor" in name else "accuracy"] > 0.8
    run("predict new.twelm numbers.zarr out.zarr")
    assert_allclose(read_zarr("out.zarr", X="y", y=None)[0], load("new.twelm").predict(X))


def test_every_estimator_has_the_name_that_the_manual_gives():
    names = ["lrtelm", "local-lrtelm", "lap-lrtelm", "elm"]
    names += [f"{name}-regressor" for name in names]
    names += ["lrtelm-cv", "lap-lrtelm-cv", "ss-elm", "lelm", "lap-lelm", "telm", "lap-telm"]
    assert set(names) == set(ESTIMATORS)
    assert ESTIMATORS["lap-lrtelm-cv"] == "LapLRTELMClassifierCV"


def test_predict_writes_labels_and_scores(run, model):
    run("predict iris.twelm iris.zarr out.zarr --scores")
    assert "write: " in run.stderr
    scores, labels = read_zarr("out.zarr", X="scores")
    assert labels.compute().tolist() == model.predict(X).tolist()
    assert_allclose(scores, model.decision_function(X))
    assert zarr.open_group("out.zarr", mode="r").attrs["classes"] == model.classes_.tolist()


@pytest.mark.parametrize("output", ["out.zarr", "out.parquet"])
@pytest.mark.parametrize("labels", [SPECIES, Y == 1], ids=["three", "two"])
def test_predict_makes_all_its_columns_from_one_evaluation(command, monkeypatch, output, labels):
    model = LRTELMClassifier(**SETTINGS, missing="skip").fit(X, labels)
    model.save("model")
    holed = np.where(np.arange(150)[:, None] == 100, np.nan, X)
    write_zarr("holed.zarr", holed, chunk_rows=40)
    scored, scores = [], Scorer.scores
    monkeypatch.setattr(Scorer, "scores", lambda s, X: scored.append(len(X)) or scores(s, X))
    load("model")
    on_loading = sum(scored)  # A model is tried on a few rows when it is opened.
    command(f"predict model holed.zarr {output} --probabilities --scores")
    assert sum(scored) == 150 + 2 * on_loading
    if output == "out.zarr":
        probabilities, predicted = dask.compute(*read_zarr(output, X="probabilities"))
    else:
        table = pd.read_parquet(output)
        probabilities, predicted = table.filter(like="probability"), table["prediction"]
    assert predicted.tolist() == model.predict(holed).tolist()
    assert_allclose(probabilities, model.predict_proba(holed))


def test_a_saved_model_is_silent_unless_verbose_was_set(run):
    run(f"fit iris.zarr local.twelm {FLAGS} --estimator local-lrtelm")
    local = load("local.twelm")
    assert (local.verbose, local.global_model_.verbose) == (False, False)
    run(f"fit iris.zarr loud.twelm {FLAGS} --set verbose=true")
    assert load("loud.twelm").verbose


def test_a_running_cluster_is_used(run, model, client):
    client.write_scheduler_file("scheduler.json")
    for where in (f"--scheduler {client.scheduler.address}", "--scheduler-file scheduler.json"):
        before = client.cluster.scheduler.n_tasks
        assert run(f"score iris.twelm iris.zarr {where}")["accuracy"] == model.score(X, SPECIES)
        assert client.cluster.scheduler.n_tasks > before


def test_info_describes_stores_and_models(run, capsys):
    assert run("info iris.zarr")["arrays"]["X"] == {
        "shape": [150, 4],
        "dtype": "float64",
        "chunks": [40, 4],
    }
    assert run("info iris.twelm")["parameters"] == SETTINGS
    main(["info", "iris.twelm"])
    assert "classes: setosa, versicolor, virginica\n" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit absent.zarr m", "no Zarr store at"),
        ("fit iris.zarr", "Missing argument 'MODEL'"),
        ("fit iris.zarr iris.twelm", "--overwrite"),
        ("fit iris.zarr iris.zarr --overwrite", "is a folder"),
        ("fit iris.zarr absent/m", "folder is missing"),
        ("fit iris.zarr m --labels z", "no array 'z'"),
        ("fit iris.zarr m --C1 -1", "'C1' parameter"),
        ("fit iris.zarr m --C3 1", "lrtelm has no parameter C3"),
        ("fit iris.zarr m --set tol", "NAME=VALUE"),
        ("fit iris.zarr m --estimator lrtelm --set warm_start=true", "no earlier fit"),
        ("fit iris.zarr m --checkpoint m", "another path"),
        ("predict iris.twelm iris.zarr iris.zarr/y --overwrite", "array of another store"),
        ("fit iris.zarr m --unlabeled iris.zarr", "lap-lrtelm"),
        ("fit iris.zarr m --scheduler-file absent.json", "did not appear"),
        ("fit iris.zarr m --scheduler-file absent.json --workers 2", "only to a local cluster"),
        ("fit holed.zarr m", "NaN at row 100, column 0"),
        ("predict iris.twelm holed.zarr out.zarr", "NaN at row 100, column 0"),
        ("predict iris.twelm iris.zarr holed.zarr", "--overwrite"),
        ("predict iris.twelm iris.zarr iris.zarr --overwrite", "is the input store"),
        ("predict iris.twelm iris.parquet iris.parquet --overwrite", "a file of the input"),
        ("fit iris.parquet iris.parquet --labels species --overwrite", "a file of the input"),
        ("predict iris.twelm holed.zarr out.csv", "NaN at row 20, column 0"),
        ("predict iris.twelm holed.zarr out.csv", "counted from row 80"),
        ("predict iris.twelm iris.zarr iris.parquet", "--overwrite"),
        ("predict iris.twelm iris.zarr absent/out.csv", "folder is missing"),
        ("predict iris.twelm iris.zarr out.zarr --keep y", "its own"),
        ("predict iris.twelm iris.zarr out.csv --keep X", "one value a row"),
        ("predict iris.twelm iris.zarr out.xlsx", "End the name of OUTPUT"),
        ("fit iris.parquet m --encoding utf-9", "such as cp1252"),
        ("fit iris.xlsx m", "is not CSV, Parquet or"),
        ("predict iris.twelm iris.zarr out.csv --quantile .5", "has no quantiles"),
        ("fit iris.zarr m --drop a", "used whole"),
        ("fit absent.csv m", "no table file at"),
        ("fit iris.parquet m --separator ';;'", "one plain character"),
        ("fit iris.parquet m --date-format dd/mm/yyyy", "strptime"),
        ("score iris.parquet iris.zarr", "not a dask-twelm model"),
        ("score absent iris.zarr", "absent"),
        ("convert iris.parquet out.zarr --labels species", "straight to fit"),
        ("convert iris.parquet out.zarr --labels kind", "no column 'kind'"),
        ("convert iris.twelm out.zarr", "no Zarr store at"),
        ("fit iris.parquet m", "Name the right one with --labels"),
        ("fit iris.parquet m --labels SPECIE", "Did you mean 'species'?"),
        ("predict iris.parquet iris.twelm out.csv", "iris.parquet is damaged, or is not a"),
        ("convert absent.npy out.zarr", "absent.npy"),
        ("info absent", "no Zarr store at"),
    ],
)
def test_a_mistake_gives_one_line_and_leaves_nothing(run, capsys, line, message):
    FRAME.to_parquet("iris.parquet")
    if "holed.zarr" in line:
        holed = np.where(np.arange(150)[:, None] == 100, np.nan, X)
        write_zarr("holed.zarr", holed, Y, chunk_rows=40)
    before = sorted(os.listdir())
    quick = {"distributed.comm.timeouts.connect": "50ms", "scheduler": "sync"}
    with dask.config.set(quick), pytest.raises(SystemExit) as stop:
        run(line + ("" if line.startswith("info") else " --quiet"))
    output, errors = capsys.readouterr()
    assert stop.value.code in (1, 2)
    assert (output, errors.count("\n")) == ("", 1)
    assert message in errors
    assert sorted(os.listdir()) == before


def test_help_imports_no_numerical_library():
    code = (
        "import sys; sys.modules.update(numpy=None, dask=None);"
        "from dask_twelm._cli import main; main(['--help']); main(['fit', '--help'])"
    )
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "--scheduler-file" in result.stdout, result.stderr


@pytest.mark.slow
def test_an_error_on_a_local_worker_is_one_line_too(iris_files, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(shutil.copytree(iris_files, tmp_path / "iris"))
    os.remove("iris.zarr/X/c/1/0")
    with pytest.raises(SystemExit) as stop:
        main(["predict", "iris.twelm", "iris.zarr", "out.zarr", "--workers=1", "-q"])
    output, errors = capfd.readouterr()  # the worker's too
    assert (stop.value.code, output, errors.count("\n")) == (1, "", 1), errors
    assert "chunk c/1/0" in errors
    assert sorted(os.listdir()) == ["iris.twelm", "iris.zarr"]


@pytest.mark.slow
def test_a_terminated_fit_on_the_local_cluster_ends_tidily(run):
    endless = "--solver fixed-point --set tol=0 --set max_iter=1000000 --set accelerate=false"
    command = [*PROGRAM, *f"fit iris.zarr new.twelm --workers 1 {FLAGS} {endless}".split()]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert process.stderr.readline().startswith("Dashboard: http://127.0.0.1:")
            next(line for line in process.stderr if line.startswith("iteration"))
        finally:
            process.send_signal(signal.SIGTERM)
        rest = process.stderr.read()
    assert process.returncode == 130
    assert rest.endswith("Error: Interrupted.\n")
    assert "Traceback" not in rest
    assert sorted(os.listdir()) == ["iris.twelm", "iris.zarr"]


def test_weights_and_groups_go_from_a_file_to_the_fit(run):
    weight, group = 1.0 + np.arange(150) % 3, np.arange(150) % 10
    FRAME.assign(species=Y, w=weight, g=group).to_csv("iris.csv", index=False)
    run("convert iris.csv out.zarr --labels species --drop note --array w --array g")
    others = "--set 'class_weight={0: 5}' --set tol=1e-13"
    run(f"fit out.zarr m {FLAGS} --weights w --groups g {others}")
    expected = LRTELMClassifier(**SETTINGS, class_weight={0: 5}, tol=1e-13).fit(X, Y, weight, group)
    assert_allclose(load("m").predict_proba(X), expected.predict_proba(X), atol=1e-6)


@pytest.mark.parametrize("error", [MemoryError(), ValueError(), KeyError()])
def test_an_error_without_a_message_still_says_what_it_is(monkeypatch, capsys, error):
    def fail(*_, **__):
        raise error

    monkeypatch.setattr("dask_twelm._cli.commands.main", fail)
    with pytest.raises(SystemExit):
        main([])
    assert capsys.readouterr().err.startswith(("Error: Out of memory", f"Error: {error!r}"[:-2]))
