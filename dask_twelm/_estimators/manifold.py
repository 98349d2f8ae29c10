"""The semi-supervised twin machine."""

from __future__ import annotations

from numpy.typing import DTypeLike

from .._fit.plan import TwinPlanes
from .._fit.spec import FitSpec, Weight
from .._fit.targets import ClassWeight
from .._layers.activations import Activation
from .._layers.registry import Hidden
from .._types import CategoricalFeatures, Label, Place, Seed
from .classifier import GraphClassifier


class LapLRTELMClassifier(GraphClassifier):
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

    def __init__(
        self,
        n_hidden: int = 1000,
        *,
        hidden: Hidden = "auto",
        activation: Activation = "sigmoid",
        scaling: str | None = "auto",
        C1: Weight = "auto",
        C2: float = 1.0,
        loss: str = "squared",
        C3: Weight = "auto",
        n_neighbors: int = 7,
        metric: str = "euclidean",
        edge_weights: str = "heat",
        laplacian: str = "unnormalized",
        unlabeled: Label = "auto",
        max_unlabeled: int | None = None,
        max_cell_rows: int | None = None,
        spread_labels: bool | str = "auto",
        solver: str = "auto",
        accelerate: bool = True,
        decision: str = "raw",
        tol: float = 1e-4,
        max_iter: int | None = None,
        dtype: DTypeLike = "auto",
        class_weight: ClassWeight = None,
        time_column: str | int | None = None,
        random_state: Seed = None,
        categorical_features: CategoricalFeatures = "from_dtype",
        min_support: int = 3,
        missing: str = "auto",
        missing_label: Label = None,
        threshold: float | None = None,
        warm_start: bool = False,
        checkpoint: Place | None = None,
        verbose: bool | int = False,
    ) -> None:
        self._store(locals())

    def _spec(self) -> FitSpec:
        return self._make_spec(method=self._make(TwinPlanes))
