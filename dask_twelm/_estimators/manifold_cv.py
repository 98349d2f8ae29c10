"""The semi-supervised twin machine, tuned by cross-validation."""

from __future__ import annotations

from collections.abc import Sequence

from numpy.typing import DTypeLike

from .._fit.spec import FitSpec, GraphSpec, Weight
from .._fit.tasks import ClassWeight
from .._layers.activations import Activation
from .._layers.registry import Hidden
from .._search.folds import Splitter
from .._search.scoring import Scoring
from .._types import CategoricalFeatures, Label, Seed
from .classifier import GraphClassifier
from .manifold import LapLRTELMClassifier
from .searching import best_estimator, candidates, search_spec
from .settings import SEARCH_RULES


class LapLRTELMClassifierCV(GraphClassifier):
    """`LapLRTELMClassifier` with its settings chosen by cross-validation on the labelled rows.

    One graph serves every candidate and fold. Held-out rows stay in it, without their labels, and
    unlabelled rows are never scored. Parameters and attributes not listed here mean what they do in
    `LapLRTELMClassifier` and `LRTELMClassifierCV`.

    Parameters
    ----------
    C3 : float, list of float or "auto", default="auto"
        "auto" is four weights for each C1, from none to strong, scaled to the graph term.
    n_neighbors : int or list of int, default=7
        A list holds the candidates, as for `n_hidden`, `C1`, `C2` and `C3`.
    hidden : str or transformer, default="auto"
        "auto" is "anchor", as no label may have a say in the layer.
    cv : int, splitter or list of (train, test) indices, default=5
        A splitter sees, and indices count, the labelled rows only.

    Examples
    --------
    >>> from sklearn.datasets import make_moons
    >>> from dask_twelm import LapLRTELMClassifierCV
    >>> X, y = make_moons(400, noise=0.07, random_state=0)
    >>> search = LapLRTELMClassifierCV(60, C1=0.1, n_neighbors=[5, 10], cv=3, random_state=0)
    >>> search = search.fit(X[:30], y[:30], X_unlabeled=X[30:])
    >>> search.score(X[30:], y[30:]) > 0.95
    True
    """

    _rules = SEARCH_RULES

    def __init__(
        self,
        n_hidden: int | Sequence[int] = 1000,
        *,
        hidden: Hidden = "auto",
        activation: Activation = "sigmoid",
        scaling: str | None = "auto",
        C1: Weight | Sequence[float] = "auto",
        C2: float | Sequence[float] = 1.0,
        C3: Weight | Sequence[float] = "auto",
        n_neighbors: int | Sequence[int] = 7,
        metric: str = "euclidean",
        edge_weights: str = "heat",
        laplacian: str = "unnormalized",
        unlabeled: Label = "auto",
        max_unlabeled: int | None = None,
        max_cell_rows: int | None = None,
        cv: int | Splitter = 5,
        scoring: Scoring = None,
        max_memory: float | None = None,
        decision: str = "raw",
        tol: float = 1e-4,
        max_iter: int | None = None,
        dtype: DTypeLike = "auto",
        class_weight: ClassWeight = None,
        time_column: str | int | None = None,
        random_state: Seed = None,
        categorical_features: CategoricalFeatures = "from_dtype",
        missing: str = "auto",
        missing_label: Label = None,
        verbose: bool | int = False,
    ) -> None:
        self._store(locals())

    @property
    def best_estimator_(self) -> LapLRTELMClassifier:
        """The refitted model as a plain estimator, which can be saved whatever `cv` is."""
        return best_estimator(self, LapLRTELMClassifier)

    def _spec(self) -> FitSpec:
        graph = self._make(GraphSpec, n_neighbors=max(candidates(self.n_neighbors)))
        return search_spec(self, graph=graph)
