"""The program that the release began, and that stopped midway, is finished by today's code."""

import shutil

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.release.cases import CHECKPOINTED, CHECKPOINTED_BY, FINAL_CHECKPOINTED
from tests.release.inputs import SECOND_BATCH
from tests.release.record import LAST_OF_0_2, RELEASE, THIRD, assert_same_fit, recorded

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
    doubled = case.fit(case.upgraded().model(hidden=model.hidden_layer_, C3=2 * model.C3))
    assert_allclose(model.coef_, doubled.coef_, atol=5e-4)


@pytest.mark.parametrize("name", ["newton", "lap", "automatic-twin"])
def test_other_settings_and_other_data_are_still_refused(name, tmp_path):
    with pytest.raises(ValueError, match="C2"):
        CHECKPOINTED[name].fit(stopped(name, tmp_path, C2=3.0))
    with pytest.raises(ValueError, match="other data"):
        CHECKPOINTED[name].fit(stopped(name, tmp_path), SECOND_BATCH)


PHASES = ["encoding", "layer", "spread-layer", "graph", "planes", "cells"]
OF_0_2 = recorded("checkpoints", LAST_OF_0_2)


def stopped_after(phase, name, folder, **changes):
    """The model of a case of 0.2, with a checkpoint that lacks the phases after this one."""
    later = shutil.ignore_patterns(*(f"{p}.npz" for p in PHASES[PHASES.index(phase) + 1 :]))
    shutil.copytree(LAST_OF_0_2 / "checkpoints" / name, folder, ignore=later, dirs_exist_ok=True)
    return FINAL_CHECKPOINTED[name].model(checkpoint=folder, **changes)


@pytest.mark.parametrize(
    ("name", "phase"),
    [
        (name, phase)
        for name in OF_0_2
        for phase in PHASES
        if (LAST_OF_0_2 / "checkpoints" / name / f"{phase}.npz").exists()
    ],
)
def test_a_fit_of_the_second_release_resumes_from_each_phase(name, phase, tmp_path):
    case, expected = FINAL_CHECKPOINTED[name], OF_0_2[name]
    model = case.fit(stopped_after(phase, name, tmp_path))
    outputs, planes = case.outputs(model), getattr(model, "global_model_", model)
    assert outputs["predict"].shape == np.shape(expected["outputs"]["predict"])
    if phase == "encoding":
        assert (model.hidden_layer_.encoding is not None) == (name == "raw-table")
        return
    assert_allclose(outputs["layer"], expected["outputs"]["layer"], atol=1e-4)
    # A checkpoint does not hold the pseudo-labels, and the way to them may change.
    if name != "spread":
        assert_allclose(planes.coef_, expected["coef"], atol=2e-3)
    if name != "spread" and phase in ("planes", "cells"):
        assert planes.history_[0]["objective"] <= (1 + 1e-6) * expected["objective_when_stopped"]


def test_another_given_layer_is_still_refused(tmp_path):
    case = FINAL_CHECKPOINTED["given-layer"]
    layer = case.fit(case.model(hidden="rbf", random_state=1)).hidden_layer_
    with pytest.raises(ValueError, match="hidden"):
        case.fit(stopped_after("planes", "given-layer", tmp_path, hidden=layer))


@pytest.mark.parametrize("name", CHECKPOINTED_BY["0.3.0"])
def test_a_fit_of_the_third_release_resumes(name, tmp_path):
    case, expected = CHECKPOINTED_BY["0.3.0"][name], recorded("checkpoints", THIRD)[name]
    shutil.copytree(THIRD / "checkpoints" / name, tmp_path, dirs_exist_ok=True)
    model = case.fit(case.model(checkpoint=tmp_path))
    outputs, planes = case.outputs(model), getattr(model, "global_model_", model)
    assert_allclose(outputs["layer"], expected["outputs"]["layer"], atol=1e-4)
    if name != "spread":
        assert_allclose(planes.coef_, expected["coef"], atol=2e-3)
    if name == "cells-and-trees":
        # A checkpoint does not hold the blend for far rows, which the last queries are.
        assert_allclose(outputs["predict"][:8], expected["outputs"]["predict"][:8], atol=0.02)
