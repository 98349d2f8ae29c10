"""The semi-supervised twin machine, tuned by cross-validation."""

from __future__ import annotations

import warnings
from collections.abc import Collection, Iterator
from typing import Any, ClassVar, Self

import numpy as np

from .._graph.attached import AttachedGraph
from .._layers.hidden import HiddenLayer
from .._solvers.objective import Penalty
from .graph_model import GraphClassifier
from .graph_rows import unlabeled_markers
from .manifold import LapLRTELMClassifier
from .search import SEARCH_RULES, PlaneSearch, Setting, values
from .settings import AUTO, COUNT, NOT_NEGATIVE, Rule, either, several
from .training_set import TrainingSet

# For C3="auto": C3 times the mean eigenvalue of the graph term, over C1.
_PULLS = (30.0, 1.0, 1_000.0, 0.0)


class LapLRTELMClassifierCV(PlaneSearch, GraphClassifier):
    """`LapLRTELMClassifier` with its settings chosen by cross-validation on the labelled rows.

    One graph serves every candidate and fold. Held-out rows stay in it, without their labels, and
    unlabelled rows are never scored. Parameters and attributes not listed here mean what they do in
    `LapLRTELMClassifier` and `LRTELMClassifierCV`.

    Parameters
    ----------
    n_hidden, C1, C2, C3, n_neighbors : a value, or a list of candidates
        C3="auto" is four weights for each C1, from none to strong, scaled to the graph term.
    hidden : as in `LapLRTELMClassifier`
        "auto" is "anchor", as no label may have a say in the layer.
    cv : int, splitter or list of (train, test) indices, default=5
        A splitter sees, and indices count, the labelled rows only.
    """

    _plain = LapLRTELMClassifier
    _rules: ClassVar[dict[str, Rule]] = {
        **GraphClassifier._rules,
        **SEARCH_RULES,
        "C3": either(AUTO, several(NOT_NEGATIVE)),
        "n_neighbors": several(COUNT),
    }

    def __init__(
        self,
        n_hidden: Any = 1000,
        *,
        hidden: Any = "auto",
        activation: Any = "sigmoid",
        scaling: str | None = "auto",
        C1: Any = "auto",
        C2: Any = 1.0,
        C3: Any = "auto",
        n_neighbors: Any = 7,
        metric: str = "euclidean",
        edge_weights: str = "heat",
        laplacian: str = "unnormalized",
        unlabeled: Any = "auto",
        max_unlabeled: int | None = None,
        max_cell_rows: int | None = None,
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
        self.C3 = C3
        self.n_neighbors = n_neighbors
        self.metric = metric
        self.edge_weights = edge_weights
        self.laplacian = laplacian
        self.unlabeled = unlabeled
        self.max_unlabeled = max_unlabeled
        self.max_cell_rows = max_cell_rows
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
        """Search and refit; the arguments are those of `LapLRTELMClassifier.fit`."""
        tables = self._training_tables(X, X_unlabeled)
        with self._fitting(*tables) as runner:
            data, classes, labeled = self._survey_all(runner, tables, y, sample_weight, groups)
            widest = self._label_free_layer(data, labeled)
            self.graph_recall_ = None
            attached = None if values(self.C3) == [0] else self._attach(data, widest, graph)
            grid = [
                (layer, [(named | more, p) for more, p in self._settings(data, layer, attached)])
                for named, layer in self._layers(widest)
            ]
            self._search_and_refit(data, classes, labeled, grid)
            self.C3_ = self.best_params_["C3"]
        return self

    def _settings(
        self, data: TrainingSet, layer: HiddenLayer, graph: AttachedGraph | None
    ) -> Iterator[Setting]:
        ridges = self._ridges(data, layer)
        for n_neighbors in values(self.n_neighbors):
            M = None if graph is None else self._graph_term(graph, layer, n_neighbors)
            unit = 1.0 if M is None else np.trace(M) / len(M) or 1.0
            for C1 in ridges:
                automatic = [float(f"{pull * C1 / unit:.3g}") for pull in _PULLS]
                for C3 in automatic if isinstance(self.C3, str) else values(self.C3):
                    yield {"n_neighbors": n_neighbors, "C1": C1, "C3": C3}, Penalty(C1, C3, M)

    @property
    def _most_neighbors(self) -> int:
        return max(values(self.n_neighbors))

    def _preferred_kind(self, kind: Any) -> Any:
        return "anchor" if self.hidden == "auto" and self.activation == "sigmoid" else kind

    def _markers_among(self, labels: Collection[Any]) -> Collection[Any]:
        with warnings.catch_warnings():
            # The survey warns of ambiguous labels, and once is enough.
            warnings.simplefilter("ignore")
            return unlabeled_markers(self.unlabeled, labels)
