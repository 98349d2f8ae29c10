import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.decomposition import PCA
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import (
    parametrize_with_checks,
)

from dask_twelm import (
    LapLRTELMClassifier,
    LapLRTELMClassifierCV,
    LRTELMClassifier,
    LRTELMClassifierCV,
)
from tests.oracles import blobs


@pytest.mark.filterwarnings("ignore:y holds|The number of unique classes")
@parametrize_with_checks(
    [
        LRTELMClassifier(40),
        LRTELMClassifier(20, hidden="gaussian", scaling="standard", C1=1, solver="fixed-point"),
        LRTELMClassifierCV(20, C1=[1, 0.1], cv=2),
        LapLRTELMClassifierCV(20, C1=0.1, C3=[0.01, 0], cv=2),
    ]
)
def test_estimator_checks(estimator, check):
    check(estimator)


def test_column_names_are_kept_and_a_missing_one_is_named():
    """scikit-learn's own check would also have columns in another order refused."""
    X, y = blobs(100)
    frame = pd.DataFrame(X, columns=list("abcde"))
    model = LRTELMClassifier(10).fit(frame, y)
    assert model.feature_names_in_.tolist() == list("abcde")
    with pytest.raises(ValueError, match=r"(?s)missing.*\bd\b"):
        model.predict(frame.drop(columns="d"))


@pytest.mark.parametrize("estimator", [LRTELMClassifier, LapLRTELMClassifier])
def test_a_grid_search_over_a_pipeline_runs_on_the_joblib_dask_backend(client, estimator):
    X, y = blobs(300, 3)
    pipeline = make_pipeline(PCA(3), estimator(20, random_state=0))
    grid = GridSearchCV(pipeline, {f"{pipeline.steps[1][0]}__C2": [0.1, 1]}, cv=2, n_jobs=-1)
    with joblib.parallel_config(backend="dask"):
        remote = grid.fit(X, y).cv_results_["mean_test_score"]
    local = grid.set_params(n_jobs=1).fit(X, y).cv_results_["mean_test_score"]
    np.testing.assert_allclose(remote, local)
    assert remote.min() > 0.6
