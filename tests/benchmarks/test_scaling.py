import json
import logging
import time

import numpy as np
import pytest

from benchmarks import datasets
from benchmarks.scaling import __main__ as command
from benchmarks.scaling import bench, peers, projection
from benchmarks.scaling.meters import Phases
from benchmarks.scaling.plan import Target
from dask_twelm._progress import Progress


@pytest.fixture
def folder(tmp_path):
    """A stand-in for Covertype whose last column numbers the rows."""
    X = np.random.default_rng(0).standard_normal((2_000, 54), dtype=np.float32)
    X[:, -1] = np.arange(len(X))
    np.savez(tmp_path / "covertype_93k.npz", X=X, y=np.where(X[:, 0] > 0, 2, 1))
    return tmp_path


def test_no_test_row_is_resampled_into_training(folder):
    make, (X_test, _) = datasets.resampled_covertype(folder)
    X, _ = datasets.lazy_rows(make, 10_000, 3_000)
    assert X.shape == (10_000, 54)
    assert not np.isin(X_test[:, -1], X[:, -1].compute()).any()


def test_passes_over_the_drivers_sample_are_not_counted():
    progress = Progress()
    with Phases() as phases:
        for outer in ("scaling", "start", "newton"):
            with progress.phase(outer), progress.phase("grams"):
                time.sleep(0.002)
    summary = phases.summary(1.0)
    assert list(summary["phases"]) == ["scaling", "start", "newton", "driver"]
    assert summary["passes"] == 2
    assert not logging.getLogger("dask_twelm").isEnabledFor(logging.DEBUG)


def test_a_projection_shares_out_the_workers_terms_but_not_the_schedulers():
    def run(n_rows):
        per_row = {"seconds": 1e-5, "scheduler_seconds": 1e-6, "bytes_between_workers": 50}
        fixed = {"n_rows": n_rows, "workers": 2, "driver_seconds": 0, "bytes_from_scheduler": 0}
        return fixed | {name: n_rows * each for name, each in per_row.items()}

    terms = projection.extrapolate(run(10**6), run(10**7))
    assert terms["workers' tasks"] == pytest.approx(200)
    assert terms["scheduler's work"] == pytest.approx(1000)
    assert terms["traffic between workers"] == pytest.approx(0.99e9 / 125e6)


def test_a_missed_target_says_so():
    assert "MISSED" in str(Target("ratio", 2.1, at_most=2))
    assert "MISSED" in str(Target("speed-up", 1.4, at_least=1.5))
    assert Target("restarts", 0, at_most=0).met
    assert Target("ratio", 2.1, at_most=2).unjudged().met is None


@pytest.mark.parametrize(
    ("flag", "place", "cause"),
    [
        ("--data", "absent", "is not a folder"),
        ("--output", "covertype_93k.npz", "is a file"),
        ("--scratch", "covertype_93k.npz", "is a file"),
        ("--data", ".", "mnist.npz is missing"),
    ],
)
def test_a_wrong_place_is_named_without_a_traceback(folder, capsys, flag, place, cause):
    places = {"--data": folder, "--output": folder / "results", flag: folder / place}
    with pytest.raises(SystemExit) as stop:
        command.main(["mnist", "--quick", *(f"{k}={v}" for k, v in places.items())])
    assert cause in f"{stop.value}{capsys.readouterr().err}"


@pytest.mark.parametrize("case", ["workers", "traffic", "memory", "large"])
def test_a_case_that_sizes_its_cluster_leaves_the_users_alone(tmp_path, case):
    with pytest.raises(bench.Skipped, match="its own cluster"):
        next(command.CASES[case](bench.Bench(str(tmp_path), scheduler="unused")))


@pytest.mark.parametrize("needed", [5, 23, 77, 99, 110, 500])
def test_a_linear_peers_time_is_bracketed_or_known_to_pass_the_cap(needed):
    def attempt(max_iter):
        return {"seconds": max_iter, "accuracy": max_iter / needed}

    found = peers._climb(attempt, accuracy=1, cap=100)
    short = max((rung["seconds"] for rung in found["rungs"] if rung["accuracy"] < 1), default=0)
    assert found["reached"] == (found["seconds"] >= needed)
    assert short >= 100 or needed <= found["seconds"] <= max(1.2 * short, 10)


@pytest.mark.slow
def test_a_case_reports_and_cleans_up(folder, monkeypatch):
    monkeypatch.setattr(bench, "_QUICK_SHARE", 0)
    scratch, output = folder / "stores", folder / "results"
    places = ["--data", folder, "--scratch", scratch, "--output", output]
    command.main(["covertype", "--quick", *map(str, places)])
    report = json.loads((output / "covertype.json").read_text("utf-8"))
    fit, floor = report["results"]["dask_twelm"], report["results"]["floor"]
    assert report["targets"][0]["value"] == pytest.approx(fit["seconds"] / floor["seconds"])
    assert fit["accuracy"] > 0.8
    assert fit["tasks"] >= fit["passes"] >= 2
    assert fit["restarts"] == 0
    assert (output / "covertype.png").exists()
    assert not any(scratch.iterdir())
