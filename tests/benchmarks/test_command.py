import sys

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from sklearn.datasets import make_classification

from benchmarks import data, harness, paper, peers, tabular
from benchmarks.command import main


def run(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def sales(n_rows=300):
    rng = np.random.default_rng(0)
    days = pd.date_range("2024-01-01", periods=n_rows)
    frame = pd.DataFrame({"Date": rng.permutation(days), "price": rng.random(n_rows)})
    frame["region"] = rng.choice(list("abcdefgh"), n_rows)
    return frame.assign(Weekly_Sales=10 * frame["price"] + rng.normal(0, 0.3, n_rows))


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """Stand-ins for the public sets, which are easy to learn."""
    monkeypatch.setattr(tabular, "warm_up", lambda: None)
    frame = sales()
    frame.to_parquet(tmp_path / "walmart_sales.parquet")
    late = frame.pop("Weekly_Sales") > 5
    frame.assign(y=late.map({True: "yes", False: "no"})).to_parquet(
        tmp_path / "bank_marketing.parquet"
    )
    X, y = make_classification(
        300, 5, n_clusters_per_class=1, class_sep=3, flip_y=0, random_state=0
    )
    for name in ("wdbc", "g50c", "australian"):
        np.savez(tmp_path / f"{name}.npz", X=X, y=2 * y - 1)
    return tmp_path


def results(folder, suite, *arguments):
    assert run(suite, *arguments, "--data", folder, "--results", folder).exit_code == 0
    return harness.read(folder, suite)["results"]


def test_splits_keep_later_rows_and_whole_groups_for_the_test():
    columns = data.Columns("Weekly_Sales", False, "Date", "region")
    later, groups = (data.split(sales(), columns, by, None) for by in ("time", "group"))
    assert later.X["Date"].is_monotonic_increasing
    assert later.X["Date"].max() < later.X_test["Date"].min()
    assert (len(later.y), len(later.y_test)) == (240, 60)
    assert set(groups.X["region"]).isdisjoint(groups.X_test["region"])
    assert groups.X_test["region"].nunique() == 2
    assert np.corrcoef(groups.X["price"], groups.y)[0, 1] > 0.9


def test_the_image_splits_have_the_papers_sizes_and_share_no_row(folder):
    for split in paper.images("g50c", harness.Source(folder)):
        rows = np.vstack([split.X, split.X_unlabeled, split.X_test])
        assert (len(split.y), len(split.y_test), len(np.unique(rows, axis=0))) == (50, 75, 250)
        assert split.y.sum() == pytest.approx(25, abs=1)


def test_a_run_replaces_only_its_own_records(folder):
    for case, method in [("bank_marketing", "lightgbm"), ("bank_marketing", "catboost")]:
        harness.store(folder, "everyday", case, method, {"points": np.float32(1)})
    resumed = results(folder, "everyday", "bank_marketing", "-m", "lightgbm", "--resume")
    assert resumed["bank_marketing"]["lightgbm"]["points"] == 1
    found = results(folder, "everyday", "bank_marketing", "-m", "lightgbm")["bank_marketing"]
    assert found["lightgbm"]["points"] > 95
    assert found["catboost"]["points"] == 1
    [setting] = harness.read(folder, "everyday")["settings"].values()
    assert setting["blas_kernels"]
    assert setting["versions"]["numpy"] == np.__version__


def test_a_trial_is_not_kept(folder, monkeypatch):
    monkeypatch.setattr(harness, "store", None)
    found = run("everyday", "bank_marketing", "-m", "lightgbm", "--rows", 200, "--data", folder)
    assert '"loss"' in found.output


def test_tuning_never_sees_the_test_labels(folder, monkeypatch):
    monkeypatch.setattr(peers, "N_TRIALS", 3)
    task = data.task(folder, "walmart_sales@time", None)
    model, X_test = peers.tuned_lightgbm(data.Task(task.X, task.y, task.X_test, None))
    assert model.score(X_test, task.y_test) > 0.9


@pytest.mark.parametrize("case", ["bank_marketing", "walmart_sales@time"])
def test_the_trees_alone_are_read_rightly(folder, case):
    found = results(folder, "everyday", case, "-m", "local", "-m", "trees")[case]
    assert found["local"]["points"] > 95
    assert found["trees"]["points"] > 90


@pytest.mark.slow
@pytest.mark.parametrize(
    ("suite", "case", "figure"),
    [
        ("updates", "walmart_sales@time", "points"),
        ("small", "wdbc", "accuracy"),
        ("few-labels", "wdbc@5", "accuracy"),
        ("paper-6", "wdbc@30", "accuracy"),
    ],
)
def test_every_method_of_a_suite_learns_an_easy_set(folder, suite, case, figure):
    assert min(each[figure] for each in results(folder, suite, case)[case].values()) > 85


@pytest.mark.slow
def test_onnx_is_timed_on_the_right_input(folder):
    found = results(folder, "serving", "bank_marketing")["bank_marketing"]
    local = results(folder, "everyday", "bank_marketing", "-m", "local")["bank_marketing"]["local"]
    assert found["onnx"]["loss"] == pytest.approx(local["loss"], abs=1e-3)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="peak memory is read from /proc")
def test_a_fit_on_workers_is_metered(folder):
    found = results(folder, "scale-lap", "3000@1")["3000@1"]["lap"]
    assert found["accuracy"] > 90
    assert min(found[name] for name in ("tasks", "workers_sent_mb", "worker_peak_mb")) > 0


@pytest.mark.parametrize("name", ["sales.csv", "sales.parquet"])
def test_a_table_of_ones_own(folder, monkeypatch, name):
    monkeypatch.setattr(tabular, "PEERS", tabular.LIGHTGBM)  # CatBoost is an extra
    sales().to_csv(folder / "sales.csv", sep=";", index=False)
    sales().to_parquet(folder / "sales.parquet")
    lines = run("own", folder / name, "--target", "Weekly_Sales", "--time", "Date").output
    counts, titles, *rows = lines.splitlines()
    assert counts == "240 rows to fit and 60 to test"
    assert titles.split()[:2] == ["RMSE", "R²"]
    assert [row.split()[0] for row in rows] == ["local", "global", "lightgbm"]
    assert min(float(row.split()[2]) for row in rows) > 90


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("own walmart_sales.parquet --target sold", "no column 'sold'"),
        ("own walmart_sales.parquet --target price --time region", "needs a date"),
        ("own walmart_sales.parquet --target price --time Date --group region", "not by both"),
        ("own walmart_sales.parquet --target price --classes", "has no training row"),
        ("own bank_marketing.parquet --target price --group y", "four groups"),
        ("own wdbc.npz --target y", "not CSV or Parquet"),
        ("smooth pol --data .", "a folder with pol.npz"),
        ("scale-local many", "ROWS@WORKERS"),
        ("project scale-lap --results .", "two numbers of rows"),
    ],
)
def test_bad_input_gets_a_short_error(folder, monkeypatch, arguments, message):
    monkeypatch.chdir(folder)
    found = run(*arguments.split())
    assert found.exit_code == 1
    assert message in found.output
