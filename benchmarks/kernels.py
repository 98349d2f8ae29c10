"""The paper's kernel baselines, in memory, with K(x, z) = exp(−‖x − z‖²/2σ²).

Each is a member of the family on explicit kernel features and a constant. With `n_centers`, the
kernel is taken against so many training rows, as in reduced SVMs, instead of against all.
"""

from __future__ import annotations

from typing import Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.metrics.pairwise import rbf_kernel

from dask_twelm import LELMClassifier, LRTELMClassifier

RIDGE = 1e-4
_AS_GIVEN = {"hidden": "identity", "scaling": None, "dtype": "float64", "random_state": 0}


class _KernelMachine(ClassifierMixin, BaseEstimator):
    def __init__(
        self,
        C: float = 1.0,
        sigma: float = 1.0,
        n_centers: int | None = None,
        tol: float = 1e-4,
        random_state: int | None = None,
    ) -> None:
        self.C = C
        self.sigma = sigma
        self.n_centers = n_centers
        self.tol = tol
        self.random_state = random_state

    def _pick_centers(self, X: np.ndarray) -> np.ndarray:
        """Set `centers_`, and return their kernel matrix."""
        order = np.random.default_rng(self.random_state).permutation(len(X))
        self.centers_ = X[np.sort(order[: self.n_centers])]
        return self._kernel(self.centers_)

    def _kernel(self, X: np.ndarray) -> np.ndarray:
        return rbf_kernel(X, self.centers_, gamma=0.5 / self.sigma**2)


class LSVM(_KernelMachine):
    """Lagrangian SVM: ½(‖f‖² + b²) + (C/2)‖(1 − t∘(f + b))₊‖², one class against the rest."""

    def fit(self, X: np.ndarray, y: np.ndarray) -> Self:
        values, vectors = np.linalg.eigh(self._pick_centers(X))
        kept = values > 1e-12 * values[-1]
        self.whitening_ = vectors[:, kept] / np.sqrt(values[kept])
        self.plane_ = LELMClassifier(C1=1.0, C2=self.C, tol=self.tol, **_AS_GIVEN)
        self.classes_ = self.plane_.fit(self._features(X), y).classes_
        return self

    def decision_function(self, X: np.ndarray) -> np.ndarray:
        return self.plane_.decision_function(self._features(X))

    def predict(self, X: np.ndarray) -> np.ndarray:
        return self.plane_.predict(self._features(X))

    def _features(self, X: np.ndarray) -> np.ndarray:
        return np.c_[self._kernel(X) @ self.whitening_, np.ones(len(X))]


class LTSVM(_KernelMachine):
    """Lagrangian twin SVM: the squared hinge, and a tiny ridge on w and b.

    Each class has a surface K(x, centers)·w + b = 0, and a row goes to the nearest.
    """

    def fit(self, X: np.ndarray, y: np.ndarray) -> Self:
        K = self._pick_centers(X)
        planes = LRTELMClassifier(C1=RIDGE, C2=self.C, tol=self.tol, **_AS_GIVEN)
        planes.fit(np.c_[self._kernel(X), np.ones(len(X))], y)
        self.classes_ = planes.classes_
        self.coef_, self.intercept_ = planes.coef_[:, :-1], planes.coef_[:, -1]
        self.norms_ = np.sqrt(((self.coef_ @ K) * self.coef_).sum(axis=1).clip(1e-300))
        return self

    def predict(self, X: np.ndarray) -> np.ndarray:
        distances = abs(self._kernel(X) @ self.coef_.T + self.intercept_) / self.norms_
        return self.classes_[distances.argmin(axis=1)]
