"""The semi-supervised twin machine."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np

from .._graph.spreading import spread_labels
from .._layers.hidden import HiddenLayer
from .._passes.survey import survey
from .._solvers.solve import Labeled
from .._types import Place
from .graph_model import GraphClassifier
from .graph_rows import Label
from .planes import PlaneClassifier
from .settings import FLAG, Rule
from .training_set import TrainingSet


class ManifoldClassifier(GraphClassifier):
    """The fit with a graph term; a second base class brings the loss."""

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        groups: Any = None,
        *,
        X_unlabeled: Any = None,
        graph: Any = None,
    ) -> Self:
        """Fit to rows of which some have labels, in memory or lazy.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features)
        y : array-like of shape (n_rows,)
            Labels, and the marker `unlabeled` for rows without one.
        sample_weight : array-like of shape (n_rows,), optional
            Multiplies a labelled row's term. Zero leaves a row out, of the graph too.
        groups : array-like of shape (n_rows,), optional
            Rows that share a value are held out together when settings are chosen.
        X_unlabeled : array-like of shape (n_more_rows, n_features), optional
            Further rows, all without labels.
        graph : NeighborGraph or symmetric SciPy sparse matrix, optional
            A graph on the rows of X followed by those of `X_unlabeled`. A matrix is the adjacency
            W itself. By default the graph is built from the scaled rows.
        """
        tables = self._training_tables(X, X_unlabeled)
        with self._fitting(*tables) as runner:
            data, classes, labeled = self._survey_all(runner, tables, y, sample_weight, groups)
            layer = self._graph_layer(data, labeled)
            self._fit_with_graph(data, classes, labeled, layer, graph)
        return self

    def _fit_with_graph(
        self,
        data: TrainingSet,
        classes: np.ndarray,
        labeled: Labeled,
        layer: HiddenLayer,
        graph: Any,
    ) -> None:
        penalty = self._graph_penalty(data, labeled, layer, graph)
        self._fit_planes(data, classes, labeled, layer, penalty)


class LapLRTELMClassifier(ManifoldClassifier, PlaneClassifier):
    """Laplacian LRTELM: twin planes that also vary little between neighbouring rows.

    Each plane minimises the objective of `LRTELMClassifier` on the labelled rows, plus

        (C3/2)·βᵀHᵀLHβ

    where H holds all rows, labelled or not, and L is the Laplacian of one nearest-neighbour graph
    across all chunks. Parameters and attributes not listed here are those of `LRTELMClassifier`.

    Parameters
    ----------
    hidden : str or transformer, default="auto"
        "auto" takes anchors, through which the graph does most, if held-out labels clearly favour
        them, and otherwise the layer that `LRTELMClassifier` would choose.
    C3 : float or "auto", default="auto"
        The weight of the graph term. "auto" is relative to the size of HᵀLH, so it follows the
        number of rows. With 0, no graph is built, except for `spread_labels`.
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
    spread_labels : bool, default=False
        Depart from the paper: spread the labels over the graph first, and fit the planes to every
        row that they reach. It gains where classes are well separated, and loses where they are
        not. The graph's edges must fit in one task.

    Attributes
    ----------
    C3_ : float
        The weight that was used.
    graph_recall_ : float or None
        The graph's estimated share of true neighbours; None for an adjacency, or without a graph.
    n_unlabeled_ : int
        The unlabelled rows that were used.
    unlabeled_ : list
        The labels that were read as "unlabelled", and that `score` skips. None stands for NaN too.
    """

    _rules: ClassVar[dict[str, Rule]] = GraphClassifier._rules | {"spread_labels": FLAG}

    def __init__(
        self,
        n_hidden: int = 1000,
        *,
        hidden: Any = "auto",
        activation: Any = "sigmoid",
        scaling: str | None = "auto",
        C1: float | str = "auto",
        C2: float = 1.0,
        C3: float | str = "auto",
        n_neighbors: int = 7,
        metric: str = "euclidean",
        edge_weights: str = "heat",
        laplacian: str = "unnormalized",
        unlabeled: Any = "auto",
        max_unlabeled: int | None = None,
        max_cell_rows: int | None = None,
        spread_labels: bool = False,
        solver: str = "auto",
        accelerate: bool = True,
        decision: str = "raw",
        tol: float = 1e-4,
        max_iter: int | None = None,
        dtype: Any = "auto",
        class_weight: Any = None,
        random_state: Any = None,
        missing: str = "error",
        missing_label: Any = None,
        warm_start: bool = False,
        checkpoint: Place | None = None,
        verbose: bool | int = False,
    ) -> None:
        self.n_hidden = n_hidden
        self.hidden = hidden
        self.activation = activation
        self.scaling = scaling
        self.C1 = C1
        self.C2 = C2
        self.C3 = C3
        self.n_neighbors = n_neighbors
        self.metric = metric
        self.edge_weights = edge_weights
        self.laplacian = laplacian
        self.unlabeled = unlabeled
        self.max_unlabeled = max_unlabeled
        self.max_cell_rows = max_cell_rows
        self.spread_labels = spread_labels
        self.solver = solver
        self.accelerate = accelerate
        self.decision = decision
        self.tol = tol
        self.max_iter = max_iter
        self.dtype = dtype
        self.class_weight = class_weight
        self.random_state = random_state
        self.missing = missing
        self.missing_label = missing_label
        self.warm_start = warm_start
        self.checkpoint = checkpoint
        self.verbose = verbose

    def _fit_with_graph(
        self,
        data: TrainingSet,
        classes: np.ndarray,
        labeled: Labeled,
        layer: HiddenLayer,
        graph: Any,
    ) -> None:
        if self.spread_labels:
            graph = self._attach(data, layer, graph)
            edges = graph.edges(self.n_neighbors, self.edge_weights)
            rows = spread_labels(graph, edges, classes, Label.ABSENT)
            found = survey(rows, data.seed, unit_length=self._unit_length)
            data = replace(data, rows=rows, survey=found)
            classes, labeled = data.labeled(self.class_weight, [Label.ABSENT])
            if self.hidden == "auto":
                # With labels everywhere, a smooth layer draws finer borders than anchors can.
                layer = self._labels_only(data, labeled, "auto")[0]
                layer = self._ready(layer, data, data.survey.n_rows)
        super()._fit_with_graph(data, classes, labeled, layer, graph)
