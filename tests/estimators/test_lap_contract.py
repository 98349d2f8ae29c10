import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

from dask_twelm import LapLRTELMClassifier


@pytest.mark.filterwarnings("ignore:y holds|The number of unique classes")
@parametrize_with_checks([LapLRTELMClassifier(20, scaling="minmax")])
def test_estimator_checks(estimator, check):
    check(estimator)
