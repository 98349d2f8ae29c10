"""The program that the release began, and that stopped midway, is finished by today's code."""

import shutil

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.release.cases import CHECKPOINTED, SECOND_BATCH
from tests.release.record import RELEASE, assert_same_fit, recorded

EXPECTED = recorded("checkpoints")
# A checkpoint does not hold the automatic C1 and C3 of a graph model, and their rule may change.
SAME_PROBLEM = [name for name in EXPECTED if name != "automatic-lap"]


def stopped(name, folder, **changes):
    """The model of a case, with a copy of the release's checkpoint."""
    shutil.copytree(RELEASE / "checkpoints" / name, folder, dirs_exist_ok=True)
    return CHECKPOINTED[name].model(checkpoint=folder, **changes)


@pytest.mark.parametrize("name", SAME_PROBLEM)
def test_the_solver_goes_on_from_where_it_stopped(name, tmp_path):
    case, expected = CHECKPOINTED[name], EXPECTED[name]
    model = case.fit(stopped(name, tmp_path))
    assert model.history_[0]["objective"] <= (1 + 1e-6) * expected["objective_when_stopped"]
    assert_same_fit(case.outputs(model), expected["outputs"])


def test_a_graph_model_with_default_settings_keeps_its_layer(tmp_path):
    case, expected = CHECKPOINTED["automatic-lap"], EXPECTED["automatic-lap"]["outputs"]
    outputs = case.outputs(case.fit(stopped("automatic-lap", tmp_path)))
    assert_allclose(outputs["layer"], expected["layer"], atol=1e-9)
    assert np.mean(outputs["predict"] == expected["predict"]) >= 0.75


@pytest.mark.parametrize("name", ["newton", "lap", "automatic-twin"])
def test_a_fit_that_stopped_before_its_first_iteration_resumes_twice(name, tmp_path):
    case, model = CHECKPOINTED[name], stopped(name, tmp_path)
    (tmp_path / "planes.npz").unlink()
    # The second time, the folder holds files of the release beside today's.
    for _ in range(2):
        assert_same_fit(case.outputs(case.fit(model)), EXPECTED[name]["outputs"])


def test_the_graph_term_is_read_and_not_built_again(tmp_path):
    case, model = CHECKPOINTED["lap"], stopped("lap", tmp_path)
    with np.load(tmp_path / "graph.npz") as archive:
        arrays = {name: 2 * a if a.dtype.kind == "f" else a for name, a in archive.items()}
    np.savez(tmp_path / "graph.npz", **arrays)
    case.fit(model)
    doubled = case.fit(case.model(hidden=model.hidden_layer_, C3=2 * model.C3))
    assert_allclose(model.coef_, doubled.coef_, atol=5e-4)


@pytest.mark.parametrize("name", ["newton", "lap", "automatic-twin"])
def test_other_settings_and_other_data_are_still_refused(name, tmp_path):
    with pytest.raises(ValueError, match="C2"):
        CHECKPOINTED[name].fit(stopped(name, tmp_path, C2=3.0))
    with pytest.raises(ValueError, match="other data"):
        CHECKPOINTED[name].fit(stopped(name, tmp_path), SECOND_BATCH)
