import numpy as np

from dask_twelm import LocalLRTELMClassifier


def chessboard(n_rows, seed=0, n_classes=2):
    """Finer than a narrow global layer can follow."""
    X = np.random.default_rng(seed).random((n_rows, 2))
    return X, (8 * X).astype(int).sum(axis=1) % n_classes


def local(**settings):
    quick = {"hidden": "gaussian", "scaling": "standard", "C1": 1.0, "random_state": 0}
    return LocalLRTELMClassifier(
        20, **quick | {"cell_rows": 100, "n_partitions": 2, "trees": False} | settings
    )
