from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from dask_twelm import load

FIT = "fit old.csv m.twelm --n-hidden 20 --hidden gaussian --seed 0 --set tol=1e-12"
RNG = np.random.default_rng(0)
TABLE = pd.DataFrame({"a": RNG.normal(size=400).round(3), "town": RNG.choice(["x", "y"], 400)})
KINDS = np.where(TABLE["a"] < 0, "low", np.where(TABLE.index < 200, "high", "higher"))


@pytest.mark.parametrize("y", [KINDS, 2 * TABLE["a"] + RNG.normal(size=400).round(3)])
def test_update_does_what_partial_fit_does(command, refusal, y):
    table = TABLE.assign(y=y)
    table[:200].to_csv("old.csv", index=False)
    table[200:].iloc[:, ::-1].to_csv("new.csv", index=False)
    command(f"{FIT} --updatable")
    expected = load("m.twelm").set_params(decay=0.5).partial_fit(TABLE[200:], y[200:])
    assert command("update m.twelm new.csv --decay 0.5")["rows"] == 200
    model, content = load("m.twelm"), Path("m.twelm").read_bytes()
    np.testing.assert_allclose(model.coef_, expected.coef_, atol=1e-5)
    assert (model.decay, model.verbose) == (1.0, False)
    for name in ("old.csv", "new.csv"):
        assert "already learnt" in refusal(f"update m.twelm {name}")
    assert Path("m.twelm").read_bytes() == content


def test_only_a_model_that_kept_its_sums_is_updated(run, refusal):
    assert "fit --updatable" in refusal("update iris.twelm iris.zarr")
    assert "lrtelm-regressor" in refusal("fit iris.zarr m.twelm --updatable --estimator elm")
