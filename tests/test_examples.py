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
def test_few_labels_gains_from_the_unlabelled_store():
    alone, helped = numbers_after("accuracy", run_example("few_labels.py", "--rows", 5000))
    assert alone < 0.8
    assert helped > 0.95
