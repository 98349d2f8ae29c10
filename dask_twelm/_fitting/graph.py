"""The neighbour graph of a semi-supervised fit, and the two uses that are made of it."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from scipy import sparse

from .._graph import spreading
from .._graph.attached import AttachedGraph, attach_graph
from .._graph.neighbors import NeighborGraph
from .._layers.anchors import compact_matrix
from .._layers.hidden import HiddenLayer
from .._layers.scaling import Scaling
from .._passes.rows import Rows
from .layer_choice import by_labels, for_this_fit
from .spec import FitSpec, GivenGraph, GraphSpec
from .surveyed import Surveyed
from .tasks import Targets
from .unlabeled import Absent, neighbor_space, with_unlabeled


@dataclass(frozen=True)
class Graph:
    """The graph that the user gave, or else one on the scaled rows, built when first needed."""

    spec: GraphSpec
    data: Surveyed
    scaling: Scaling
    given: GivenGraph

    @cached_property
    def attached(self) -> AttachedGraph:
        self._require_the_same()
        if self.given is not None and self.spec.max_unlabeled is not None:
            raise ValueError("A given graph covers every row. Drop graph or max_unlabeled.")
        as_given = self.data.survey.n_rows == self.data.rows.n_rows and not self.data.encoding
        return attach_graph(
            self.data.rows,
            neighbor_space(self.spec.metric, self.scaling),
            self.given,
            n_neighbors=self.spec.n_neighbors,
            max_cell_rows=self.spec.max_cell_rows,
            seed=self.data.seed,
            n_kept=self.data.survey.n_rows,
            whole=None if as_given else partial(_every_row, self.data.rows),
        )

    def term(self, layer: HiddenLayer, n_neighbors: int) -> np.ndarray:
        """M = HᵀLH."""
        return self.attached.term(
            partial(compact_matrix, layer),
            layer.n_hidden,
            n_neighbors=n_neighbors,
            edge_weights=self.spec.edge_weights,
            laplacian=self.spec.laplacian,
        )

    def checkpointed_term(self, layer: HiddenLayer) -> tuple[np.ndarray, float | None]:
        """M and the graph's recall. Neither C3 = 0 nor a resumed fit builds a graph for them."""
        if self.spec.C3 == 0:
            graph = self.attached if self.spec.spread_labels else self.given
            return np.zeros((layer.n_hidden,) * 2), getattr(graph, "recall", None)
        self._require_the_same()
        return self.data.checkpoint.phase(
            "graph", lambda: (self.term(layer, self.spec.n_neighbors), self.attached.recall)
        )

    def _require_the_same(self) -> None:
        self.data.checkpoint.require_data(_identity(self.given), "given-graph")


def spread_labels(
    spec: FitSpec, graph: Graph, targets: Targets, layer: HiddenLayer
) -> tuple[Surveyed, Targets, HiddenLayer]:
    """The rows with the labels that reached them over the graph, and a layer that suits those."""
    assert targets.classes is not None
    edges = graph.attached.edges(graph.spec.n_neighbors, graph.spec.edge_weights)
    rows = spreading.spread_labels(graph.attached, edges, targets.classes, Absent.LABEL)
    data = graph.data.with_rows(rows, spec.unit_length)
    targets = spec.task.targets(replace(data, markers=[]))
    if spec.hidden == "auto":
        # With labels everywhere, a smooth layer draws finer borders than anchors can.
        layer = by_labels(spec, data, targets, None)[0]
        layer = for_this_fit(spec, data, layer, data.survey.n_rows)
    return data, targets, layer


def _every_row(rows: Rows) -> Rows:
    """X and `X_unlabeled` as given, before any row was dropped or encoded."""
    arrays = rows.source.arrays
    opened = [Rows.open(rows.runner, arrays[n]) for n in ("X", "X_unlabeled") if n in arrays]
    return opened[0] if len(opened) == 1 else with_unlabeled(*opened)


def _identity(graph: GivenGraph) -> list[object]:
    """What tells one given graph from another, for a checkpoint."""
    if isinstance(graph, NeighborGraph):
        return [graph._fingerprint, graph.metric, graph.indices.shape[1], graph.recall]
    if not sparse.issparse(graph):
        return []
    edges = sparse.coo_array(graph)
    return [hashlib.sha256(np.array([*edges.coords, edges.data], float).data).hexdigest()]
