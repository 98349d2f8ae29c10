"""The neighbour graph of a semi-supervised fit."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TypeAlias

import numpy as np
from scipy import sparse

from .._fit.reading import with_unlabeled
from .._fit.targets import Surveyed
from .._graph.attached import AttachedGraph, attach_graph
from .._graph.edges import EdgesOf
from .._graph.laplacian import reduce_graph_term
from .._graph.neighbors import NeighborGraph
from .._graph.points import Space
from .._layers.anchors import compact_matrix
from .._layers.hidden import HiddenLayer
from .._passes.rows import Rows
from .._types import Matrix
from .unlabeled import GraphSpec, neighbor_space

GivenGraph: TypeAlias = "NeighborGraph | Matrix | None"


@dataclass(frozen=True)
class Graph:
    """The graph that the user gave, or else one in `space`, built when first needed."""

    spec: GraphSpec
    data: Surveyed
    space: Space
    given: GivenGraph = None

    @classmethod
    def of(cls, spec: GraphSpec, data: Surveyed, layer: HiddenLayer, given: GivenGraph) -> Graph:
        """The graph on the rows as the layer scales them."""
        return cls(spec, data, neighbor_space(spec.metric, layer.scaling), given)

    @cached_property
    def attached(self) -> AttachedGraph:
        self._require_the_same()
        if self.given is not None and self.spec.max_unlabeled is not None:
            raise ValueError("A given graph covers every row. Drop graph or max_unlabeled.")
        as_given = self.data.survey.n_rows == self.data.rows.n_rows and not self.data.encoding
        return attach_graph(
            self.data.rows,
            self.space,
            self.given,
            n_neighbors=self.spec.n_neighbors,
            max_cell_rows=self.spec.max_cell_rows,
            seed=self.data.seed,
            whole=None if as_given else partial(_every_row, self.data.rows),
            n_kept=min(self.data.survey.n_rows, self.data.rows.n_rows),
        )

    @property
    def recall(self) -> float | None:
        return self.attached.recall

    def edges(self, n_neighbors: int) -> EdgesOf:
        return self.attached.edges(n_neighbors, self.spec.edge_weights)

    def term(self, layer: HiddenLayer, n_neighbors: int) -> np.ndarray:
        """M = HᵀLH, on each row's first `n_neighbors`."""
        hidden, normalized = partial(compact_matrix, layer), self.spec.laplacian == "normalized"
        edges_of = self.edges(n_neighbors)
        return reduce_graph_term(self.attached, edges_of, hidden, layer.n_hidden, normalized)

    def checkpointed_term(self, layer: HiddenLayer) -> tuple[np.ndarray, float | None]:
        """M and the graph's recall. Neither C3 = 0 nor a resumed fit builds a graph for them."""
        if self.spec.C3 == 0:
            graph = vars(self).get("attached", self.given)
            return np.zeros((layer.n_hidden,) * 2), getattr(graph, "recall", None)
        self._require_the_same()
        return self.data.checkpoint.phase(
            "graph", lambda: (self.term(layer, self.spec.n_neighbors), self.attached.recall)
        )

    def _require_the_same(self) -> None:
        self.data.checkpoint.require_data(_identity(self.given), "given-graph")


def _every_row(rows: Rows) -> Rows:
    """X and `X_unlabeled` as given, before any row was dropped or encoded."""
    arrays = rows.source.arrays
    opened = [Rows.open(rows.runner, arrays[n]) for n in ("X", "X_unlabeled") if n in arrays]
    return opened[0] if len(opened) == 1 else with_unlabeled(opened[0], opened[1])


def _identity(graph: GivenGraph) -> list[object]:
    """What tells one given graph from another, for a checkpoint."""
    if isinstance(graph, NeighborGraph):
        return [graph._fingerprint, graph.metric, graph.indices.shape[1], graph.recall]
    if not sparse.issparse(graph):
        return []
    edges = sparse.coo_array(graph)
    return [hashlib.sha256(np.array([*edges.coords, edges.data], float).data).hexdigest()]
