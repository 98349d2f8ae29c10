"""The supervised twin machine, tuned by cross-validation."""

from __future__ import annotations

from typing import Any, Self

from .._solvers.objective import Penalty
from .lrtelm import LRTELMClassifier
from .search import PlaneSearch


class LRTELMClassifierCV(PlaneSearch):
    """`LRTELMClassifier` with `n_hidden`, C1 and C2 chosen by cross-validation, out of core.

    The scaling and the layer are learnt once, without labels. All candidates and folds then share
    passes and Grams, and the best candidate is refitted to every row. Parameters and attributes not
    listed here mean what they do in `LRTELMClassifier`; `score` is accuracy, whatever `scoring` is.

    Parameters
    ----------
    n_hidden, C1, C2 : a value, or a list of candidates
        C1="auto" is 13 ridges, half a decade apart, scaled to H.
    hidden, scaling : as in `LRTELMClassifier`
        "auto" goes by X alone: "rbf" and "minmax" for many columns with much the same range, such
        as pixels, and otherwise "gaussian" and "standard".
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
    """

    _plain = LRTELMClassifier

    def __init__(
        self,
        n_hidden: Any = 1000,
        *,
        hidden: Any = "auto",
        activation: Any = "sigmoid",
        scaling: str | None = "auto",
        C1: Any = "auto",
        C2: Any = 1.0,
        cv: Any = 5,
        scoring: Any = None,
        max_memory: float | None = None,
        decision: str = "raw",
        tol: float = 1e-4,
        max_iter: int | None = None,
        dtype: Any = "auto",
        class_weight: Any = None,
        random_state: Any = None,
        missing: str = "error",
        missing_label: Any = None,
        verbose: bool | int = False,
    ) -> None:
        self.n_hidden = n_hidden
        self.hidden = hidden
        self.activation = activation
        self.scaling = scaling
        self.C1 = C1
        self.C2 = C2
        self.cv = cv
        self.scoring = scoring
        self.max_memory = max_memory
        self.decision = decision
        self.tol = tol
        self.max_iter = max_iter
        self.dtype = dtype
        self.class_weight = class_weight
        self.random_state = random_state
        self.missing = missing
        self.missing_label = missing_label
        self.verbose = verbose

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Search and refit. Weights count in the fits and the scores; `groups` go to `cv`."""
        table = self._training_table(X)
        with self._fitting(table) as runner:
            data = self._survey(table, self._open(runner, table, y, sample_weight, groups))
            classes, labeled = self._labeled(data)
            widest = self._label_free_layer(data, labeled)
            grid = [
                (layer, [(named | {"C1": C1}, Penalty(C1)) for C1 in self._ridges(data, layer)])
                for named, layer in self._layers(widest)
            ]
            self._search_and_refit(data, classes, labeled, grid)
        return self
