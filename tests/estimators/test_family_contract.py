"""What every member of the family owes to scikit-learn, and to its own files."""

import numpy as np
import pytest
from sklearn.base import clone, is_classifier
from sklearn.utils.estimator_checks import parametrize_with_checks

import dask_twelm
from dask_twelm import load, read_zarr, write_zarr
from tests.oracles import blobs

MEMBERS = [
    dask_twelm.ELMClassifier(20),
    dask_twelm.ELMRegressor(20),
    dask_twelm.LELMClassifier(20, tol=1e-10),
    dask_twelm.TELMClassifier(20, tol=1e-10),
    dask_twelm.SSELMClassifier(20),
    dask_twelm.LapLELMClassifier(20, tol=1e-10),
    dask_twelm.LapTELMClassifier(20, tol=1e-10),
]


# The automatic choice of a layer is common to all models, and checked with the main ones.
# Seeded, because for a rare layer so tight a tol is below what rounding allows.
@parametrize_with_checks(
    [clone(m).set_params(hidden="rbf", scaling="standard", random_state=0) for m in MEMBERS]
)
def test_scikit_learn_contract(estimator, check):
    check(estimator)


@pytest.mark.parametrize("member", MEMBERS, ids=lambda member: type(member).__name__)
def test_a_model_fitted_to_a_store_predicts_the_same_from_its_file(member, tmp_path):
    X, y = blobs(300, 3, spread=2)
    write_zarr(tmp_path / "rows.zarr", X, y)
    model = type(member)(20, random_state=0).fit(*read_zarr(tmp_path / "rows.zarr"))
    model.save(tmp_path / "model")
    loaded = load(tmp_path / "model")
    assert type(loaded) is type(member)
    assert loaded.score(X, y) > (0.9 if is_classifier(member) else 0.6)
    np.testing.assert_array_equal(loaded.predict(X), model.predict(X))
