"""Each example runs as a script, at a small size. Dask starts their workers by spawning."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"


def run_example(name, *arguments):
    command = [sys.executable, EXAMPLES / name, *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stderr
    return result.stdout


def numbers_after(words, output):
    return [float(number) for number in re.findall(rf"{words} ([\d.]+)", output)]


@pytest.mark.slow
def test_out_of_core_reaches_one_optimum_with_both_solvers():
    output = run_example("out_of_core.py", "--n-hidden", 60)
    newton, fixed_point = numbers_after("objective", output)
    assert abs(newton - fixed_point) < 1e-3 * newton
    assert min(numbers_after("accuracy", output)) > 0.88
    assert "Dashboard: http://127.0.0.1:" in output


@pytest.mark.slow
def test_existing_cluster_saves_a_model(cluster, tmp_path):
    sizes = "--rows", 4000, "--n-hidden", 100
    output = run_example("existing_cluster.py", cluster.scheduler_address, tmp_path, *sizes)
    assert numbers_after("accuracy", output)[0] > 0.85
    assert (tmp_path / "shell.twelm").exists()


@pytest.mark.slow
def test_dataframes_predicts_text_labels():
    output = run_example("dataframes.py", "--n-hidden", 50)
    assert numbers_after("accuracy", output)[0] > 0.9
    assert re.search(r"0 +malignant +malignant", output)


def test_raw_table_is_scored_from_parquet_to_parquet():
    output = run_example("raw_table.py", "--rows", 6000, "--n-hidden", 150)
    assert numbers_after("accuracy", output)[0] > 0.82
    assert re.search("depot .* predicted +probability", output)


@pytest.mark.slow
def test_image_cube_maps_all_pixels_that_have_data():
    output = run_example("image_cube.py", "--size", 80)
    assert numbers_after("accuracy", output)[0] > 0.95
    assert numbers_after("No class in", output) == numbers_after("No data in", output) == [820]
    assert "from x = 400000" in output


@pytest.mark.slow
def test_tuning_finds_a_good_model_and_draws_its_curve(tmp_path):
    output = run_example("tuning.py", "--n-hidden", 80, "--output", tmp_path / "curve.png")
    assert numbers_after("test accuracy", output)[0] > 0.85
    assert (tmp_path / "curve.png").exists()


def test_two_moons_needs_the_graph_and_draws_both_models(tmp_path):
    output = run_example("two_moons.py", tmp_path / "moons.png")
    assert numbers_after("labels:", output)[0] < 90
    assert numbers_after("graph:", output)[0] > 98
    assert (tmp_path / "moons.png").exists()


@pytest.mark.slow
def test_few_labels_gains_from_the_unlabelled_store():
    alone, helped = numbers_after("accuracy", run_example("few_labels.py", "--rows", 5000))
    assert alone < 0.8
    assert helped > 0.95


def test_regression_covers_new_rows_despite_wild_targets(tmp_path):
    output = run_example("regression.py", tmp_path / "plot.png")
    assert numbers_after("R² on new rows:", output)[0] > 0.9
    assert 87 < numbers_after("interval:", output)[0] < 94
    assert (tmp_path / "plot.png").exists()


@pytest.mark.slow
def test_label_in_rounds_beats_random_rows_and_draws_both(tmp_path):
    sizes = "--rounds", 2, "--n-hidden", 100
    output = run_example("label_in_rounds.py", *sizes, "--output", tmp_path / "rounds.png")
    first, _, random, again, _, chosen = numbers_after("test accuracy", output)
    assert first == again < random < chosen
    assert (tmp_path / "rounds.png").exists()


def test_monthly_updates_keep_up_with_new_shops():
    output = run_example("monthly_updates.py", "--rows", 1500, "--n-hidden", 40)
    assert numbers_after("with updates", output)[-1] > numbers_after("updated", output)[-1] + 0.2
    assert 0.85 < numbers_after("hold", output)[-1] < 0.95


def test_explain_finds_the_reasons_and_draws_them(tmp_path):
    output = run_example("explain.py", tmp_path / "why.png")
    assert "Least important: shoe_size" in output
    assert numbers_after("add up to", output) == numbers_after("probability is", output)
    assert (tmp_path / "why.png").exists()


def test_choose_threshold_finds_the_rare_class_and_the_drift():
    output = run_example("choose_threshold.py")
    plain, tuned = numbers_after("finds", output)
    assert plain < 30
    assert 72 < tuned < 88
    assert re.findall(r"Drift in (\w+)", output) == ["ward"]
