"""Every name, parameter, attribute and flag of a release is still there. More may be added."""

from operator import attrgetter

import pytest

import dask_twelm
import dask_twelm.plot
from tests.release.cases import ESTIMATORS, SAVED
from tests.release.interface import command_line, parameters
from tests.release.record import RELEASES, recorded

# "auto" does what the old default did wherever the release accepted the input, or else only acts
# beside other automatic settings.
NEW_DEFAULTS = {"missing": "'auto'", "spread_labels": "'auto'"}


def each_recorded(kind):
    cases = [
        pytest.param(name, facts, id=f"{release.name}-{name}")
        for release in RELEASES
        for name, facts in recorded(kind, release).items()
    ]
    return pytest.mark.parametrize(("name", "released"), cases)


def test_every_name_is_still_exported():
    names = {name for release in RELEASES for name in recorded("names", release)}
    exported = {*dask_twelm.__all__, *(f"plot.{name}" for name in dask_twelm.plot.__all__)}
    assert {name for name in names if "." not in name.removeprefix("plot.")} <= exported
    assert isinstance(dask_twelm.__version__, str)


@each_recorded("names")
def test_every_released_call_is_still_accepted(name, released):
    function = attrgetter(name)(dask_twelm)
    assert callable(function)
    if released is None:
        return
    today = {p: (i, kind, default) for i, (p, kind, default) in enumerate(parameters(function))}
    for position, (parameter, kind, default) in enumerate(released):
        new_position, new_kind, new_default = today.pop(parameter)
        if kind == "KEYWORD_ONLY":
            assert new_kind in (kind, "POSITIONAL_OR_KEYWORD"), parameter
        else:
            assert (new_position, new_kind) == (position, kind), parameter
        if default is not None:
            assert new_default in (default, NEW_DEFAULTS.get(parameter, default)), parameter
    required = [p for p, (_, kind, default) in today.items() if not default and "VAR" not in kind]
    assert required == []


@pytest.mark.parametrize("name", [*ESTIMATORS, "frame"])
def test_a_new_fit_has_every_released_parameter_and_attribute(name):
    model, released = SAVED[name].fit(), recorded("models")[name]
    assert set(released["parameters"]) <= model.get_params().keys()
    assert [a for a in released["attributes"] if not hasattr(model, a)] == []
    for step in getattr(model, "history_", ()):
        assert {"objective", "gap", "seconds"} <= step.keys()


def assert_accepts_as_much(today, released, name):
    assert today["takes_value"] == released["takes_value"], name
    assert today["required"] <= released["required"], name
    assert today["repeats"] >= released["repeats"], name
    if today["choices"]:
        assert released["choices"], name
        assert set(released["choices"]) <= set(today["choices"]), name


@each_recorded("commands")
def test_every_released_command_line_is_still_accepted(name, released):
    today = command_line()[name]
    for position, facts in enumerate(released["arguments"]):
        assert_accepts_as_much(today["arguments"][position], facts, position)
    for flag, facts in released["options"].items():
        assert_accepts_as_much(today["options"][flag], facts, flag)
    added = [facts for flag, facts in today["options"].items() if flag not in released["options"]]
    added += today["arguments"][len(released["arguments"]) :]
    assert not any(facts["required"] for facts in added)
