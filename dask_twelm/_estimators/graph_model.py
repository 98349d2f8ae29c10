"""What every classifier with a graph term does before it solves."""

from __future__ import annotations

import hashlib
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Any, ClassVar

import numpy as np
from scipy import sparse

from .._data.cleaning import clean
from .._data.containers import Table
from .._graph.attached import AttachedGraph, attach_graph
from .._graph.neighbors import METRICS, NeighborGraph
from .._graph.points import Space
from .._graph.term import EDGE_WEIGHTS, LAPLACIANS
from .._layers.anchors import ANCHOR_KINDS, compact_matrix
from .._layers.hidden import HiddenLayer
from .._layers.scaling import Scaling
from .._memory import require_memory
from .._passes.mapping import table_like
from .._passes.rows import Rows
from .._passes.runner import Runner
from .._passes.survey import survey
from .._solvers.objective import Penalty
from .._solvers.solve import Labeled
from .._tuning import choice, graph_choice
from .classifier import HiddenLayerClassifier
from .graph_rows import Label, chained, projected_sample, set_apart, thinned, unlabeled_markers
from .settings import AUTO, COUNT, LABEL, NONE, NOT_NEGATIVE, RULES, Rule, either, one_of
from .training_set import TrainingSet

GRAPH_RULES: dict[str, Rule] = {
    "C3": either(AUTO, NOT_NEGATIVE),
    "n_neighbors": COUNT,
    "metric": one_of(*METRICS),
    "edge_weights": one_of(*EDGE_WEIGHTS),
    "laplacian": one_of(*LAPLACIANS),
    "unlabeled": LABEL,
    "max_unlabeled": either(
        ("an integer of at least 0", lambda v: isinstance(v, Integral) and int(v) >= 0), NONE
    ),
    "max_cell_rows": either(COUNT, NONE),
}

# Up to this width, sparse rows are searched faster as dense ones.
_WIDEST_DENSE = 1_000


class GraphClassifier(HiddenLayerClassifier):
    """Learns from unlabelled rows too. A subclass's `fit` takes these steps, then solves:

    tables = self._training_tables(X, X_unlabeled)
    with self._fitting(*tables) as runner:
        data, classes, labeled = self._survey_all(runner, tables, y, sample_weight, groups)
        layer = self._graph_layer(data, labeled)
        penalty = self._graph_penalty(data, labeled, layer, graph)
    """

    _rules: ClassVar[dict[str, Rule]] = RULES | GRAPH_RULES

    C1: float | str
    C3: float | str
    n_neighbors: int
    metric: str
    edge_weights: str
    laplacian: str
    unlabeled: Any
    max_unlabeled: int | None
    max_cell_rows: int | None
    class_weight: Any

    C1_: float
    graph_recall_: float | None

    @property
    def _unit_length(self) -> bool:
        return self.metric == "cosine"

    def _unlabeled_markers(self) -> Collection[Any]:
        return self.unlabeled_

    def _training_tables(self, X: Any, X_unlabeled: Any) -> list[Table]:
        table = self._training_table(X)
        n_rows = getattr(X_unlabeled, "shape", (None,))[0]  # lazy for a Dask frame
        if X_unlabeled is None or (isinstance(n_rows, int) and n_rows == 0):
            return [table]
        try:
            owner = type(self).__name__
            return [
                table,
                table_like(X_unlabeled, table.array.shape[1], table.names, owner, sized=True),
            ]
        except ValueError as error:
            raise ValueError(f"X_unlabeled must have the columns of X. {error}") from None

    def _survey_all(
        self, runner: Runner, tables: Sequence[Table], y: Any, sample_weight: Any, groups: Any
    ) -> tuple[TrainingSet, np.ndarray, Labeled]:
        """All the rows that are used, the classes, and the labelled rows on their own."""
        rows = self._open(runner, tables[0], y, sample_weight, groups)
        if len(tables) > 1:
            extra = Rows.open(runner, tables[1].array)
            rows = chained(rows, extra.map(partial(_clean_unlabeled, missing=self.missing)))
        data = self._survey(tables[0], rows)
        self.unlabeled_ = unlabeled_markers(self.unlabeled, data.survey.labels)
        markers = [*self.unlabeled_, Label.ABSENT]
        n_unlabeled = sum(n for label, (n, _) in data.survey.labels.items() if label in markers)
        if self.max_unlabeled is not None and n_unlabeled > self.max_unlabeled:
            n_labeled = data.survey.n_rows - n_unlabeled
            rows = thinned(rows, markers, n_labeled, n_unlabeled, self.max_unlabeled, data.seed)
            found = survey(rows, data.seed, unit_length=self._unit_length)
            data = replace(data, rows=rows, survey=found)
        classes, labeled = self._labeled(data, markers)
        self.n_unlabeled_ = min(n_unlabeled, data.survey.n_rows - labeled.n_rows)
        return data, classes, set_apart(labeled, data.survey.n_rows)

    def _graph_layer(self, data: TrainingSet, labeled: Labeled) -> HiddenLayer:
        """The layer: anchors where the graph clearly helps, else what the labels alone choose."""
        runner, n_classes = data.rows.runner, len(labeled.class_totals)
        self._require_memory_early(data.rows, self._n_grams(n_classes))
        with runner.progress.phase("choice"):
            layer = data.checkpoint.phase("layer", lambda: self._choose_layer(data, labeled))
        require_memory(
            data.rows,
            n_hidden=layer.n_hidden,
            n_planes=self._n_grams(n_classes),
            n_classes=n_classes,
        )
        runner.progress.say(f"{layer.kind} layer, {layer.scaling.method} scaling")
        return self._ready(layer, data, data.survey.n_rows)

    def _choose_layer(self, data: TrainingSet, labeled: Labeled) -> HiddenLayer:
        kinds, scalings = self._candidates()
        open_to_anchors = self.hidden == "auto" and len(kinds) > 1 and self.C3 != 0
        if self._given_layer() or not (open_to_anchors or self.hidden in ANCHOR_KINDS):
            return self._labels_only(data, labeled, 1.0)[0]

        make, width = self._layer_maker(data), min(self._widest, choice.TRIAL_WIDTH)
        kind, scaling = "anchor" if open_to_anchors else self.hidden, scalings[0]
        if open_to_anchors or len(scalings) > 1:
            incumbent = self._labels_only(data, labeled, "auto") if open_to_anchors else None
            trials = [make(kind, method, width) for method in scalings]
            winner = graph_choice.anchors_beat(
                incumbent,
                [(trial, self._space(trial.scaling)) for trial in trials],
                make.sample.X,
                data.survey.n_rows,
                labeled.representative(graph_choice.LABELED_ROWS),
                self._most_neighbors,
                self.edge_weights,
            )
            if winner is None:
                assert incumbent is not None
                return incumbent[0]
            kind, scaling = winner.kind, winner.scaling.method
        sampled = len(data.survey.sample)
        more = partial(projected_sample, data.rows, data.survey.n_rows, sampled, data.seed)
        return replace(make, more_rows=more)(kind, scaling, self._widest)

    def _labels_only(
        self, data: TrainingSet, labeled: Labeled, C1: Any
    ) -> tuple[HiddenLayer, float]:
        rows = labeled.representative(choice.SAMPLE_ROWS)
        return self._choose(data, rows, *choice.class_targets(rows, len(labeled.class_totals)), C1)

    @property
    def _most_neighbors(self) -> int:
        return self.n_neighbors

    def _space(self, scaling: Scaling) -> Space:
        """Neighbours are found among the rows as the layer scales them."""
        if self.metric == "cosine":
            scaling = replace(scaling, offset=np.zeros_like(scaling.offset))
        return Space(self.metric, partial(_scaled, scaling))

    def _attach(self, data: TrainingSet, layer: HiddenLayer, graph: Any) -> AttachedGraph:
        """The user's `graph`, or a new one, with `_most_neighbors` a row."""
        data.checkpoint.require_data(_identity(graph), "given-graph")
        if graph is not None and self.max_unlabeled is not None:
            raise ValueError("A given graph covers every row. Drop graph or max_unlabeled.")
        attached = attach_graph(
            data.rows,
            self._space(layer.scaling),
            graph,
            n_neighbors=self._most_neighbors,
            max_cell_rows=self.max_cell_rows,
            seed=data.seed,
            n_kept=data.survey.n_rows,
            whole=partial(_every_row, data.rows),
        )
        self.graph_recall_ = attached.recall
        return attached

    def _graph_term(self, graph: AttachedGraph, layer: HiddenLayer, n_neighbors: int) -> np.ndarray:
        return graph.term(
            partial(compact_matrix, layer),
            layer.n_hidden,
            n_neighbors=n_neighbors,
            edge_weights=self.edge_weights,
            laplacian=self.laplacian,
        )

    def _graph_penalty(
        self, data: TrainingSet, labeled: Labeled, layer: HiddenLayer, graph: Any
    ) -> Penalty:
        """C1·I + C3·HᵀLH. `graph` is the user's, or None, or already attached."""
        given: Any = self.C1_ if self._is_warm and self.C1 == "auto" else self.C1
        C1, C3 = (None if value == "auto" else float(value) for value in (given, self.C3))
        if C3 == 0:
            self.graph_recall_ = getattr(graph, "recall", None)
            M = np.zeros((layer.n_hidden,) * 2)
        else:

            def build() -> tuple[np.ndarray, float | None]:
                ready = isinstance(graph, AttachedGraph)
                attached = graph if ready else self._attach(data, layer, graph)
                return self._graph_term(attached, layer, self.n_neighbors), attached.recall

            if not isinstance(graph, AttachedGraph):
                data.checkpoint.require_data(_identity(graph), "given-graph")
            M, self.graph_recall_ = data.checkpoint.phase("graph", build)
        with data.rows.runner.progress.phase("choice"):
            rows = labeled.representative(graph_choice.LABELED_ROWS)
            C1, self.C3_ = graph_choice.choose_penalty(layer, M, rows, C1, C3)
        data.rows.runner.progress.say(f"C1 = {C1:g}, C3 = {self.C3_:g}")
        return Penalty(C1, self.C3_, M)


def _clean_unlabeled(block: Any, missing: str) -> Any:
    try:
        return clean(block, missing)
    except ValueError as error:
        raise ValueError(str(error).replace("X", "X_unlabeled", 1)) from None


def _scaled(scaling: Scaling, X: Any) -> Any:
    if sparse.issparse(X) and X.shape[1] > _WIDEST_DENSE:
        return scaling.split(X)[0]
    return scaling(X)


def _every_row(rows: Rows) -> Rows:
    """X and `X_unlabeled` as given, before weights or missing values dropped any row."""
    arrays = rows.source.arrays
    opened = [Rows.open(rows.runner, arrays[n]) for n in ("X", "X_unlabeled") if n in arrays]
    return opened[0] if len(opened) == 1 else chained(*opened)


def _identity(graph: Any) -> list[Any]:
    """What tells one given graph from another, for a checkpoint."""
    if isinstance(graph, NeighborGraph):
        return [graph._fingerprint, graph.metric, graph.indices.shape[1], graph.recall]
    if not sparse.issparse(graph):
        return []
    edges = sparse.coo_array(graph)
    return [hashlib.sha256(np.array([*edges.coords, edges.data], float).data).hexdigest()]
