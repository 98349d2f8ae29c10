"""Read what `generate` recorded, and compare today's results with it."""

import json
from pathlib import Path

from numpy.testing import assert_allclose, assert_array_equal

RELEASE = Path(__file__).parent / "0.1.0"
LAST_OF_0_2 = RELEASE.with_name("0.2.0") / "61b57ba"
THIRD = RELEASE.with_name("0.3.0")


def recorded(name, release=RELEASE):
    return json.loads((release / f"{name}.json").read_text())


def assert_same_outputs(outputs, expected, atol):
    for name, values in expected.items():
        if outputs[name].dtype.kind == "f":
            assert_allclose(outputs[name], values, atol=atol, err_msg=name)
        else:
            assert_array_equal(outputs[name], values, err_msg=name)


def assert_same_fit(outputs, expected):
    """Two solvers that stop at a relative gap of ε may differ by about √ε in their scores."""
    assert_allclose(outputs["layer"], expected["layer"], atol=1e-8, err_msg="layer")
    if "objective" in expected:
        # The graph's distances are float32, and their last bit depends on the CPU.
        assert_allclose(outputs["objective"], expected["objective"], rtol=1e-6, err_msg="objective")
    scores = {name: expected[name] for name in ("decision_function", "predict") if name in expected}
    assert_same_outputs(outputs, scores, atol=5e-4)
