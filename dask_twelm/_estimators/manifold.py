"""The semi-supervised twin machines."""

from __future__ import annotations

from typing import Literal, Self

import numpy as np

from .._fit.plan import TwinPlanes
from .._fit.spec import FitSpec, TrainingSet
from .._fit.targets import Regression
from .._graph.attached import GivenGraph
from .._semisupervised.fit import fit as fit_with_graph
from .._semisupervised.graph import GraphSpec
from .._types import Input
from .classifier import GraphClassifier
from .parameters import Lagrangian, Probabilities, Resumable, SemiSupervised, Tube, with_parameters
from .regressor import Regressor
from .settings import REGRESSION_RULES


@with_parameters
class LapLRTELMClassifier(GraphClassifier, Probabilities, Lagrangian):
    """Laplacian LRTELM: twin planes that also learn from rows without labels.

    By default it spreads the labels along one nearest-neighbour graph across all chunks, and fits
    the planes to the resulting pseudo-labels too. With `spread_labels=False` it is the paper's
    model: each plane minimises the objective of `LRTELMClassifier` on the labelled rows, plus

        (C3/2)·βᵀHᵀLHβ

    where H holds all rows, labelled or not, and L is the graph's Laplacian. Parameters and
    attributes not listed here are those of `LRTELMClassifier`.

    Parameters
    ----------
    hidden : str or transformer, default="auto"
        "auto" chooses as `LRTELMClassifier` does. Without pseudo-labels it also tries anchors,
        through which the graph term does most.
    C3 : float or "auto", default="auto"
        The weight of the graph term. A number is used as it is, beside pseudo-labels too. "auto" is
        0 with pseudo-labels, and otherwise chosen on held-out labels; a warm start keeps it.
    n_neighbors : int, default=7
        Edges from each distinct row. Of a given `NeighborGraph`, the first so many are used.
    metric : {"euclidean", "cosine"}, default="euclidean"
        With "cosine", rows are scaled to length one for the hidden layer too.
    edge_weights : {"heat", "binary"}, default="heat"
        exp(−d²/σ²), with σ the row's distance to its last neighbour, or 1.
    laplacian : {"unnormalized", "normalized"}, default="unnormalized"
        L = D − W, or D^(−1/2) (D − W) D^(−1/2).
    unlabeled : label, "auto" or None, default="auto"
        What marks an unlabelled row in y. "auto" means -1, NaN and None, except that labels of just
        -1 and +1 are two classes. None means that every row is labelled.
    max_unlabeled : int, default=None
        Use a seeded sample of so many unlabelled rows, drawn across all chunks.
    max_cell_rows : int, default=None
        The most rows that are searched together; see `nearest_neighbors`.
    spread_labels : bool or "auto", default="auto"
        Whether to give unlabelled rows pseudo-labels. "auto" does, unless the labels alone are
        clearly better on held-out rows, or there are over 3,000 labels or 200 classes.

    Attributes
    ----------
    C3_ : float
        The weight that was used.
    spread_labels_ : bool
        Whether the planes were fitted to pseudo-labels too.
    graph_recall_ : float or None
        The graph's estimated share of true neighbours; None for an adjacency, or without a graph.
    n_unlabeled_ : int
        The unlabelled rows that were used.
    unlabeled_ : list
        The labels that were read as "unlabelled", and that `score` skips. None stands for NaN too.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.datasets import make_moons
    >>> from dask_twelm import LapLRTELMClassifier
    >>> X, truth = make_moons(400, noise=0.07, random_state=0)
    >>> y = np.where(np.arange(400) < 12, truth, -1)  # -1 marks a row without a label
    >>> model = LapLRTELMClassifier(80, random_state=0).fit(X, y)
    >>> model.n_unlabeled_
    388
    >>> model.score(X, truth) > 0.95
    True
    """

    spread_labels: bool | Literal["auto"] = "auto"
    loss: str = "squared"
    decision: str = "raw"

    def _spec(self) -> FitSpec:
        return self._make_spec(method=self._make(TwinPlanes))


@with_parameters
class LapLRTELMRegressor(Regressor, SemiSupervised, Tube, Resumable):
    """Twin regression whose planes also vary little between neighbouring rows.

    Each plane minimises the objective of `LRTELMRegressor` on the labelled rows, plus

        (C3/2)·βᵀHᵀLHβ

    over all rows. NaN in y marks an unlabelled row. The graph, its parameters and its attributes
    are those of `LapLRTELMClassifier`, and the rest are those of `LRTELMRegressor`. `C3_` is 0
    unless the term is clearly better on held-out rows.

    Examples
    --------
    >>> import numpy as np
    >>> from dask_twelm import LapLRTELMRegressor
    >>> angle = np.random.default_rng(0).uniform(3, 15, 1500)
    >>> X = angle[:, None] * np.column_stack([np.cos(angle), np.sin(angle)])  # a spiral
    >>> model = LapLRTELMRegressor(200, random_state=0)
    >>> model = model.fit(X[:30], angle[:30], X_unlabeled=X[30:])
    >>> model.score(X[30:], angle[30:]) > 0.95
    True
    """

    _rules = REGRESSION_RULES

    def fit(
        self,
        X: Input,
        y: Input,
        sample_weight: Input = None,
        groups: Input = None,
        *,
        X_unlabeled: Input = None,
        graph: GivenGraph = None,
    ) -> Self:
        """Fit to rows of which some have targets; see `LapLRTELMClassifier.fit`."""
        return self._fit(TrainingSet(X, y, sample_weight, groups, X_unlabeled), graph=graph)

    def _spec(self) -> FitSpec:
        return self._make_spec(
            task=Regression(robust=self.loss == "huber", allows_nan=True),
            method=self._make(TwinPlanes),
            mean_targets=False,
            unit_length=self.metric == "cosine",
        )

    def _fitted_to(self, training_set: TrainingSet, graph: GivenGraph = None) -> dict[str, object]:
        settings = self._make(GraphSpec, unlabeled=np.nan)
        return fit_with_graph(self._spec(), settings, training_set, graph).attributes()
