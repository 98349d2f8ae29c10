"""The supervised twin machine, tuned by cross-validation."""

from __future__ import annotations

from collections.abc import Sequence

from numpy.typing import DTypeLike

from .._fit.spec import FitSpec, Weight
from .._fit.tasks import ClassWeight
from .._layers.activations import Activation
from .._layers.registry import Hidden
from .._search.folds import Splitter
from .._search.scoring import Scoring
from .._types import CategoricalFeatures, Label, Seed
from .classifier import Classifier
from .lrtelm import LRTELMClassifier
from .searching import best_estimator, search_spec
from .settings import SEARCH_RULES


class LRTELMClassifierCV(Classifier):
    """`LRTELMClassifier` with `n_hidden`, C1 and C2 chosen by cross-validation, out of core.

    The scaling and the layer are learnt once, without labels. All candidates and folds then share
    passes and Grams, and the best candidate is refitted to every row. Parameters and attributes not
    listed here mean what they do in `LRTELMClassifier`; `score` is accuracy, whatever `scoring` is.

    Parameters
    ----------
    n_hidden : int or list of int, default=1000
        A list holds the candidates, here and for `C1` and `C2`.
    C1 : float, list of float or "auto", default="auto"
        "auto" is 13 ridges, half a decade apart, scaled to H.
    C2 : float or list of float, default=1.0
    hidden : str or transformer, default="auto"
        No label may have a say in the layer, so "auto" goes by X alone, here and for `scaling`. It
        is "rbf" and "minmax" for many columns with much the same range, such as pixels. Otherwise
        it is "gaussian" and "standard", or "robust" for heavy tails.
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
    def best_estimator_(self) -> LRTELMClassifier:
        """The refitted model as a plain estimator, which can be saved whatever `cv` is."""
        return best_estimator(self, LRTELMClassifier)

    def _spec(self) -> FitSpec:
        return search_spec(self)
