"""Explicit settings give the model that they gave in the release."""

import pytest

from tests.release.cases import GOLDEN
from tests.release.record import assert_same_fit, recorded

EXPECTED = recorded("golden")


@pytest.mark.parametrize("name", [name for name in EXPECTED if GOLDEN[name].is_explicit])
def test_explicit_settings_give_the_released_model(name):
    case = GOLDEN[name].upgraded()
    assert_same_fit(case.outputs(case.fit()), EXPECTED[name])
