import numpy as np

from dask_twelm import ELMClassifier


def some_layer(X, n_hidden, dtype="float64"):
    """A fitted random layer, for tests that hand a solver its problem themselves."""
    fixed = {"hidden": "gaussian", "scaling": "standard", "C1": 1.0, "random_state": 0}
    model = ELMClassifier(n_hidden, dtype=dtype, **fixed)
    return model.fit(X[:200], np.arange(len(X[:200])) % 2).hidden_layer_
