"""The neighbour graph of a fit: on all rows, and on a sample that is small enough for trials."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Literal, TypeAlias

import numpy as np
from scipy import sparse
from sklearn.utils.extmath import randomized_svd

from .._core.block import Block
from .._fit.reading import with_unlabeled
from .._fit.spec import Weight
from .._fit.targets import Surveyed
from .._graph.attached import AttachedGraph, Edges, EdgesOf, attach_graph, find
from .._graph.neighbors import NeighborGraph
from .._graph.points import GraphSpace
from .._graph.term import reduce_graph_term
from .._layers.anchors import compact_matrix
from .._layers.hidden import HiddenLayer
from .._layers.scaling import Scaling
from .._passes.flow import Flow, Records
from .._passes.rows import Rows
from .._passes.runner import Runner
from .._types import Label, Matrix

GivenGraph: TypeAlias = "NeighborGraph | Matrix | None"

# Up to this width, sparse rows are searched faster as dense ones.
_WIDEST_DENSE = 1_000
# The size of the sample, and of its scores for all classes.
_MOST_ROWS, _MOST_SCORES = 20_000, 2**21
# The other directions hold mostly noise, which makes false neighbours and slows the search.
_DIRECTIONS = 80


@dataclass(frozen=True)
class GraphSpec:
    """Which rows are unlabelled, and the graph through which they count."""

    C3: Weight
    n_neighbors: int
    metric: str
    edge_weights: str
    laplacian: str
    unlabeled: Label
    max_unlabeled: int | None
    max_cell_rows: int | None
    spread_labels: bool | Literal["auto"] = False


@dataclass(frozen=True)
class FitGraph:
    """The graph that the user gave, or else one in `space`, built when first needed."""

    settings: GraphSpec
    data: Surveyed
    space: GraphSpace
    given: GivenGraph = None

    @classmethod
    def of(
        cls, settings: GraphSpec, data: Surveyed, layer: HiddenLayer, given: GivenGraph
    ) -> FitGraph:
        """The graph of the papers: on the rows as the layer scales them."""
        return cls(settings, data, _scaled_space(settings.metric, layer.scaling), given)

    @classmethod
    def denoised(
        cls, settings: GraphSpec, data: Surveyed, layer: HiddenLayer, given: GivenGraph
    ) -> FitGraph:
        """The same, but dense and wide rows are compared in their leading principal directions."""
        space = _scaled_space(settings.metric, layer.scaling.centered())
        X = data.label_free_sample().X
        assert space.scale is not None
        points = space.scale(X[: min(50 * _DIRECTIONS, 2**24 // min(X.shape[1], 2**14))])
        if not sparse.issparse(points) and min(points.shape) > _DIRECTIONS:
            basis = randomized_svd(points, _DIRECTIONS, n_iter=4, random_state=data.seed)[2].T
            space = replace(space, scale=partial(_projected, space, basis))
        return cls(settings, data, space, given)

    @cached_property
    def attached(self) -> AttachedGraph:
        as_given = self.data.survey.n_rows == self.data.rows.n_rows and not self.data.encoding
        return attach_graph(
            self.data.rows,
            self.space,
            self.given,
            n_neighbors=self.settings.n_neighbors,
            max_cell_rows=self.settings.max_cell_rows,
            seed=self.data.seed,
            whole=None if as_given else partial(_every_row, self.data.rows),
            n_kept=min(self.data.survey.n_rows, self.data.rows.n_rows),
        )

    @property
    def recall(self) -> float | None:
        return self.attached.recall

    def term(self, layer: HiddenLayer, n_neighbors: int) -> np.ndarray:
        """M = HᵀLH, on each row's first `n_neighbors`."""
        edges_of = self.attached.edges(n_neighbors, self.settings.edge_weights)
        hidden, normalized = partial(compact_matrix, layer), self.settings.laplacian == "normalized"
        return reduce_graph_term(self.attached, edges_of, hidden, layer.n_hidden, normalized)

    def spreading_edges(self) -> EdgesOf:
        edges_of = self.attached.edges(self.settings.n_neighbors, self.settings.edge_weights)
        return edges_of if sparse.issparse(self.given) else partial(_cubed, edges_of)


@dataclass(frozen=True)
class SampleGraph:
    """A graph on some distinct `rows`, with its weights in memory for spreading.

    The labelled rows are these `nodes`. With `is_whole`, there are no other rows.
    """

    rows: Block
    nodes: np.ndarray
    graph: FitGraph
    adjacency: sparse.csr_array
    is_whole: bool

    @classmethod
    def of(cls, graph: FitGraph, labeled: Block, n_classes: int) -> SampleGraph:
        """On the `labeled` rows and a sample of all. A given graph serves if it is that small."""
        data, sample = graph.data, graph.data.label_free_sample()
        size = int(np.clip(_MOST_SCORES // n_classes, _MOST_ROWS // 10, _MOST_ROWS))
        is_whole = data.survey.sampler.fraction >= 1 and len(sample) <= size
        drawn = Block.join([Block(b.X, b.index) for b in (sample.take(slice(size)), labeled)])
        # Equal rows are one node. Neither chunks nor repeats can change the order of their hashes.
        identities, order = graph.space.identities(drawn.X), np.argsort(drawn.index, kind="stable")
        distinct, first = np.unique(identities[order], return_index=True)
        rows, nodes = drawn.take(order[first]), np.searchsorted(distinct, identities)
        names = rows.index
        if graph.given is None or not is_whole:
            graph, names = _graph_on(rows.X, graph), np.arange(len(rows))
        return cls(rows, nodes[-len(labeled) :], graph, _adjacency(graph, names), is_whole)


def check_given(settings: GraphSpec, data: Surveyed, given: GivenGraph) -> None:
    """Refuse a graph that cannot cover the rows, or that a checkpoint did not begin with."""
    if given is not None and settings.max_unlabeled is not None:
        raise ValueError("A given graph covers every row. Drop graph or max_unlabeled.")
    identity: list[object] = []
    if isinstance(given, NeighborGraph):
        identity = [given._fingerprint, given.metric, given.indices.shape[1], given.recall]
    elif sparse.issparse(given):
        edges = sparse.coo_array(given)
        identity = [hashlib.sha256(np.array([*edges.coords, edges.data], float).data).hexdigest()]
    data.checkpoint.require_data(identity, "given-graph")


def _every_row(rows: Rows) -> Rows:
    """X and `X_unlabeled` as given, before any row was dropped or encoded."""
    arrays = rows.source.arrays
    opened = [Rows.open(rows.runner, arrays[n]) for n in ("X", "X_unlabeled") if n in arrays]
    return opened[0] if len(opened) == 1 else with_unlabeled(opened[0], opened[1])


def _scaled_space(metric: str, scaling: Scaling) -> GraphSpace:
    if metric == "cosine":
        scaling = replace(scaling, offset=np.zeros_like(scaling.offset))
    return GraphSpace(metric, partial(_scaled, scaling))


def _scaled(scaling: Scaling, X: Matrix) -> Matrix:
    return scaling.split(X)[0] if sparse.issparse(X) and X.shape[1] > _WIDEST_DENSE else scaling(X)


def _projected(space: GraphSpace, basis: np.ndarray, X: Matrix) -> np.ndarray:
    tiles = GraphSpace(scale=space.scale).tiles(X)
    return np.vstack([np.empty((0, basis.shape[1])), *(points @ basis for _, points in tiles)])


def _cubed(edges_of: EdgesOf, part: Records) -> Edges:
    """A label should cross a long edge far less easily than the graph term does."""
    sources, targets, weights = edges_of(part)
    return sources, targets, weights**3


def _graph_on(X: Matrix, like: FitGraph) -> FitGraph:
    """With half as many neighbours again, since a label cannot reach a fragment that is cut off."""
    k, cell_rows = like.settings.n_neighbors, like.settings.max_cell_rows or _MOST_ROWS
    settings = replace(like.settings, n_neighbors=max(k, min(k + (k + 1) // 2, cell_rows // 2 - 1)))
    rows = Rows.of(Runner(like.data.progress, local=True), Block(X, np.arange(X.shape[0])))
    return FitGraph(settings, replace(like.data, rows=rows), like.space)


def _adjacency(graph: FitGraph, names: np.ndarray) -> sparse.csr_array:
    """W, for the nodes that the graph knows by these `names`."""
    flow = Flow(graph.data.rows.runner)
    edges = flow.map("spread-sample", graph.spreading_edges(), flow.adopt(graph.attached.parts))
    sources, targets, weights = flow.reduce("spread-sample", edges, _joined)
    order = np.argsort(names)
    (i, has_i), (j, has_j) = find(names[order], sources), find(names[order], targets)
    kept, shape = has_i & has_j, (len(names),) * 2
    directed = sparse.csr_array((weights[kept], (order[i[kept]], order[j[kept]])), shape)
    return directed + directed.T


def _joined(a: Edges, b: Edges) -> Edges:
    return np.r_[a[0], b[0]], np.r_[a[1], b[1]], np.r_[a[2], b[2]]
