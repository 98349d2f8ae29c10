"""The twin machines that are tuned by cross-validation."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from sklearn.frozen import FrozenEstimator
from sklearn.utils.validation import check_is_fitted

from .._fit.plan import PiecewiseQuadratic
from .._fit.spec import FitSpec, TrainingSet, Weight
from .._graph.attached import GivenGraph
from .._search.fit import OF_A_SEARCH, SearchSpec
from .._search.fit import fit as fit_by_search
from .._search.folds import Splitter
from .._search.scoring import Scoring
from .._semisupervised.fit import GraphForSearch
from .._semisupervised.graph import GraphSpec
from .._solvers.losses import TwinHinge
from .classifier import Classifier, GraphClassifier
from .lrtelm import LRTELMClassifier
from .manifold import LapLRTELMClassifier
from .parameters import Iterative, Probabilities, Supervised, declared, with_parameters
from .saving import fitted_in
from .settings import SEARCH_RULES


@with_parameters
class _CrossValidated(Probabilities, Iterative):
    """What makes a classifier a search."""

    _rules = SEARCH_RULES
    _plain_class: ClassVar[type[Classifier]]

    n_hidden: int | Sequence[int] = 1000  # type: ignore[assignment]
    C1: Weight | Sequence[float] = "auto"  # type: ignore[assignment]
    C2: float | Sequence[float] = 1.0  # type: ignore[assignment]
    cv: int | Splitter = 5
    scoring: Scoring = None
    max_memory: float | None = None
    decision: str = "raw"

    @property
    def best_estimator_(self: Any) -> Classifier:
        """The refitted model as a plain estimator, which can be saved whatever `cv` is."""
        check_is_fitted(self)
        settings = self.get_params(deep=False) | self.best_params_ | {"spread_labels": False}
        settings |= {"hidden": FrozenEstimator(self.hidden_layer_), "activation": "sigmoid"}
        known = settings.keys() & declared(self._plain_class)
        model = self._plain_class(**{name: settings[name] for name in known})
        return model._keep({k: v for k, v in fitted_in(vars(self)).items() if k not in OF_A_SEARCH})

    def _search_spec(self: Any) -> SearchSpec:
        listed = vars(self).keys() & {"n_hidden", "C1", "C2", "C3", "n_neighbors"}
        return self._make(SearchSpec, **{name: _candidates(vars(self)[name]) for name in listed})

    def _spec(self: Any) -> FitSpec:
        """The layer is made as wide as the widest candidate, and the search settles the rest."""
        search = self._search_spec()
        method = self._make(PiecewiseQuadratic, loss=TwinHinge(search.C2[0]))
        widest, C1 = max(search.n_hidden), search.C1[0] if search.C1 else "auto"
        return self._make_spec(method=method, n_hidden=widest, C1=C1)


def _candidates(setting: Any) -> list[Any]:
    """The distinct values that a parameter lists; none for "auto"."""
    return [] if isinstance(setting, str) else list(dict.fromkeys(np.atleast_1d(setting).tolist()))


@with_parameters
class LRTELMClassifierCV(_CrossValidated, Classifier, Supervised):
    """`LRTELMClassifier` with `n_hidden`, C1 and C2 chosen by cross-validation, out of core.

    The encoding and the layer are those of the plain fit, and no row is scored by ones that read
    its label. Candidates share passes and Grams, and the best is refitted to every row. Parameters
    and attributes not listed here mean what they do in `LRTELMClassifier`; `score` is accuracy,
    whatever `scoring` is.

    Parameters
    ----------
    n_hidden : int or list of int, default=1000
        A list holds the candidates, here and for `C1` and `C2`.
    C1 : float, list of float or "auto", default="auto"
        "auto" is 13 ridges, half a decade apart, scaled to H.
    C2 : float or list of float, default=1.0
    cv : int, splitter or list of (train, test) indices, default=5
        A number gives shuffled, stratified folds that keep `groups` together.
        Anything else needs y, and `groups`, in the driver's memory.
    scoring : str or callable, default=None
        As in scikit-learn; None is accuracy. Accuracy, balanced accuracy, precision, recall, F1,
        Jaccard and Matthews' coefficient count every held-out row. Other scorers see the held-out
        part of a sample of up to 50,000 rows.
    max_memory : float, default=None
        Bytes for the matrices of the candidates that are fitted together. Less means more passes.
        None goes by the memory of the driver and the workers.

    Attributes
    ----------
    cv_results_, best_params_, best_score_, best_index_, n_splits_
        As in scikit-learn's `GridSearchCV`. Of candidates that tie, the first listed wins.
    best_estimator_ : LRTELMClassifier
        The refitted model, which this estimator also is.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from dask_twelm import LRTELMClassifierCV
    >>> X, y = load_wine(return_X_y=True)
    >>> search = LRTELMClassifierCV([2, 50], C1=[1, 0.1], cv=3, random_state=0).fit(X, y)
    >>> search.best_params_["n_hidden"]
    50
    """

    _plain_class = LRTELMClassifier

    def _fitted_to(self, training_set: TrainingSet) -> dict[str, object]:
        return fit_by_search(self._spec(), self._search_spec(), training_set).attributes()


@with_parameters
class LapLRTELMClassifierCV(_CrossValidated, GraphClassifier):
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
    cv : int, splitter or list of (train, test) indices, default=5
        A splitter sees, and indices count, the labelled rows only.

    Examples
    --------
    >>> from sklearn.datasets import make_moons
    >>> from dask_twelm import LapLRTELMClassifierCV
    >>> X, y = make_moons(400, noise=0.07, random_state=0)
    >>> search = LapLRTELMClassifierCV(60, hidden="anchor", n_neighbors=[5, 10], random_state=0)
    >>> search = search.fit(X[:30], y[:30], X_unlabeled=X[30:])
    >>> search.score(X[30:], y[30:]) > 0.95
    True
    """

    _plain_class = LapLRTELMClassifier

    C3: Weight | Sequence[float] = "auto"  # type: ignore[assignment]
    n_neighbors: int | Sequence[int] = 7  # type: ignore[assignment]

    def _fitted_to(self, training_set: TrainingSet, graph: GivenGraph = None) -> dict[str, object]:
        settings = self._make(GraphSpec, n_neighbors=max(_candidates(self.n_neighbors)))
        unlabeled = GraphForSearch(settings, graph)
        return fit_by_search(
            self._spec(), self._search_spec(), training_set, unlabeled
        ).attributes()
