"""A model that the release saved or pickled opens whole, and can be trained further."""

import pickle

import numpy as np
import pytest
import sklearn
from numpy.testing import assert_allclose
from sklearn.base import clone

from dask_twelm import graph_term, load
from tests.release.cases import ADDED, PICKLED, SAVED
from tests.release.inputs import FIRST_BATCH, N_QUERIES, SECOND_BATCH, neighbors, table
from tests.release.record import (
    LAST_OF_0_2,
    RELEASE,
    THIRD,
    assert_same_fit,
    assert_same_outputs,
    recorded,
)

EXPECTED = recorded("models")
FILES = [*((name, "twelm") for name in SAVED), *((name, "pickle") for name in PICKLED)]


def each_file(where=lambda name: True):
    return pytest.mark.parametrize(("name", "suffix"), [file for file in FILES if where(file[0])])


def opened(name, suffix, release=RELEASE):
    path = release / "models" / f"{name}.{suffix}"
    if suffix == "twelm":
        return load(path)
    content, version = path.read_bytes(), recorded("dependencies", release)["scikit-learn"]
    if b"sklearn." in content and sklearn.__version__ != version:
        pytest.skip(f"the pickle holds objects of scikit-learn {version}")
    return pickle.loads(content)


def assert_predicts_as_released(model, name):
    atol = 1e-4 if name == "float32" else 1e-9
    assert_same_outputs(PICKLED[name].outputs(model), EXPECTED[name]["outputs"], atol)


@each_file()
def test_it_predicts_as_it_did(name, suffix):
    model = opened(name, suffix)
    assert type(model) is type(PICKLED[name].model())
    assert_predicts_as_released(model, name)
    assert [a for a in EXPECTED[name]["attributes"] if not hasattr(model, a)] == []


@each_file()
def test_it_can_be_stored_again(name, suffix, tmp_path):
    model = opened(name, suffix)
    assert_predicts_as_released(pickle.loads(pickle.dumps(model)), name)
    if name in SAVED:
        model.save(tmp_path / "model")
        assert_predicts_as_released(load(tmp_path / "model"), name)


@pytest.mark.parametrize("suffix", ["twelm", "pickle"])
@pytest.mark.parametrize(("version", "name"), [(v, name) for v in ADDED for name in ADDED[v]])
def test_what_a_later_release_added_predicts_as_it_did(version, name, suffix, tmp_path):
    release, case = RELEASE.parent / version, ADDED[version][name]
    model, expected = opened(name, suffix, release), recorded("models", release)[name]
    assert type(model) is type(case.model())
    assert [a for a in expected["attributes"] if not hasattr(model, a)] == []
    model.save(tmp_path / "again")
    # A metric's points are float32, and their last bit depends on the CPU.
    has_metric = model.hidden_layer_.kind in ("learned", "laplace") or hasattr(model, "n_cells_")
    for copy in (model, load(tmp_path / "again")):
        assert_same_outputs(case.outputs(copy), expected["outputs"], 1e-4 if has_metric else 1e-7)
    assert clone(model).get_params().keys() == case.model().get_params().keys()
    if "partial_fit" in expected:
        model.partial_fit(*case.data(SECOND_BATCH))
        assert_same_fit(case.outputs(model), expected["partial_fit"])


@each_file()
def test_its_clone_has_its_settings_and_fits(name, suffix):
    case, copy = PICKLED[name].upgraded(), clone(opened(name, suffix))
    given = {key: value for key, value in case.settings.items() if key != "hidden"}
    assert {key: copy.get_params()[key] for key in given} == given
    case.fit(copy)
    if case.is_explicit and name != "float32":
        assert_same_fit(case.outputs(copy), EXPECTED[name]["outputs"])
    else:
        assert case.outputs(copy)["predict"].shape == (N_QUERIES,)


@each_file(lambda name: "warm_start" in EXPECTED[name])
def test_a_warm_start_goes_on_from_it(name, suffix):
    case, expected = PICKLED[name], EXPECTED[name]["warm_start"]
    outputs = case.outputs(case.warm_started(opened(name, suffix)))
    if name in ("automatic-lap", "spread-labels"):  # their choices may change
        assert_allclose(outputs["layer"], expected["layer"], atol=1e-9)
    elif name == "float32":
        assert_same_outputs(outputs, {"decision_function": expected["decision_function"]}, 0.02)
    else:
        assert_same_fit(outputs, expected)


@each_file(lambda name: "partial_fit" in EXPECTED[name])
def test_partial_fit_adds_to_it(name, suffix):
    case = PICKLED[name]
    model = opened(name, suffix).partial_fit(*case.data(SECOND_BATCH))
    assert_same_fit(case.outputs(model), EXPECTED[name]["partial_fit"])


@each_file(lambda name: name.endswith("CV"))
def test_a_search_gives_its_best_estimator(name, suffix):
    search = opened(name, suffix)
    assert search.best_params_["C1"] == 0.5
    assert_predicts_as_released(search.best_estimator_, name)


@pytest.mark.parametrize("release", [RELEASE, LAST_OF_0_2, THIRD], ids=["0.1", "0.2", "0.3"])
def test_a_pickled_graph_is_the_one_found_today_and_is_accepted_for_its_rows(release):
    graph, (X, _) = pickle.loads((release / "graph.pickle").read_bytes()), table(FIRST_BATCH)
    today = neighbors(X)["graph"]
    assert (graph.metric, graph.recall) == (today.metric, today.recall)
    for name in ("indices", "distances", "first"):
        assert_allclose(getattr(graph, name), getattr(today, name), rtol=1e-5)
    assert_allclose(graph_term(X, np.tanh, graph), recorded("graph", release)["term"], atol=1e-4)
