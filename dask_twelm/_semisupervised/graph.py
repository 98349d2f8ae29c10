"""The neighbour graph of a fit: on all rows, and on a sample that is small enough for trials."""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from sklearn.utils.extmath import randomized_svd

from .._core.block import Block, stack
from .._fit.reading import with_unlabeled
from .._fit.spec import Weight
from .._fit.targets import Surveyed
from .._graph.attached import AttachedGraph, GivenGraph, Journals, Weighting, adjacency_among
from .._graph.neighbors import NeighborGraph, lists_of
from .._graph.points import TASK_EDGES, GraphSpace
from .._graph.term import sum_term
from .._layers.anchors import compact_matrix
from .._layers.hidden import HiddenLayer
from .._layers.scaling import Scaling
from .._passes.rows import Rows
from .._passes.runner import Runner
from .._types import Label, Matrix

SAMPLE_ROWS = 20_000
# The other principal directions hold mostly noise, which makes false neighbours.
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
    """The graph that the user gave, or else one that is searched for when first needed."""

    settings: GraphSpec
    attached: AttachedGraph

    @classmethod
    def of(
        cls,
        settings: GraphSpec,
        data: Surveyed,
        layer: HiddenLayer,
        given: GivenGraph,
        denoised: bool = False,
    ) -> FitGraph:
        """On the rows as the layer scales them; if `denoised`, in their leading directions."""
        scaling, rows = layer.scaling.centered() if denoised else layer.scaling, data.rows
        if settings.metric == "cosine":
            scaling = replace(scaling, offset=np.zeros_like(scaling.offset))
        scale = partial(_scaled, scaling)
        space = GraphSpace(settings.metric, _denoised(scale, data) if denoised else scale)
        as_given = data.survey.n_rows == rows.n_rows and not data.encoding
        search = settings.n_neighbors, settings.max_cell_rows, data.seed
        kept = min(data.survey.n_rows, rows.n_rows), None if as_given else partial(_every_row, rows)
        keep = data.checkpoint.for_tasks("denoised-neighbors" if denoised else "neighbors")
        return cls(settings, AttachedGraph(rows, space, given, *search, *kept, keep))

    @property
    def recall(self) -> float | None:
        return self.attached.recall

    def term(
        self, layer: HiddenLayer, n_neighbors: int, journals: Journals | None = None
    ) -> np.ndarray:
        """M = HᵀLH, on each row's first `n_neighbors`."""
        weighting = replace(self.weighting, k=n_neighbors)
        hidden, normalized = partial(compact_matrix, layer), self.settings.laplacian == "normalized"
        return sum_term(self.attached, weighting, hidden, layer.n_hidden, normalized, journals)

    @property
    def weighting(self) -> Weighting:
        return Weighting(self.attached.n_neighbors, self.settings.edge_weights == "heat")


@dataclass(frozen=True)
class SampleGraph:
    """A graph on some distinct `rows`, with its weights in memory for spreading.

    The labelled rows are these `nodes`, and a row `is_reached` if a path joins it to one. With
    `is_whole`, there are no other rows.
    """

    rows: Block
    nodes: np.ndarray
    graph: FitGraph
    adjacency: sparse.csr_array
    is_reached: np.ndarray
    is_whole: bool

    @classmethod
    def of(cls, graph: FitGraph, data: Surveyed, labeled: Block, n_classes: int) -> SampleGraph:
        """On the `labeled` rows and a sample of all. A given graph serves if it is that small."""
        sample, attached = data.label_free_sample(), graph.attached
        size = int(np.clip(TASK_EDGES // n_classes, SAMPLE_ROWS // 10, SAMPLE_ROWS))
        is_whole = data.survey.sampler.fraction >= 1 and len(sample) <= size
        drawn = Block.join([Block(b.X, b.index) for b in (sample.take(slice(size)), labeled)])
        # Equal rows are one node. Neither chunks nor repeats can change the order of their hashes.
        identities = attached.space.identities(drawn.X)
        order = np.argsort(drawn.index, kind="stable")
        distinct, first = np.unique(identities[order], return_index=True)
        rows, nodes = drawn.take(order[first]), np.searchsorted(distinct, identities)
        names = rows.index
        if attached.given is None or not is_whole:
            graph, names = (
                replace(graph, attached=_graph_on(rows.X, attached)),
                np.arange(len(rows)),
            )
        lists = lists_of(graph.attached.rows.runner, graph.attached.parts, names)
        at = np.searchsorted(lists["index"], names)
        nodes = nodes[-len(labeled) :]
        # Further neighbours blur the borders, so they count only if a fragment is cut off without.
        for k in sorted({attached.n_neighbors, graph.attached.n_neighbors}):
            edges = replace(graph.weighting, k=k)(lists)
            adjacency = adjacency_among(lists["index"], edges)[at][:, at]
            components = connected_components(adjacency, directed=False)[1]
            if (is_reached := np.isin(components, components[nodes])).all():
                break
        return cls(rows, nodes, graph, adjacency, is_reached, is_whole)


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


def _scaled(scaling: Scaling, X: Matrix, widest_dense: int = 1_000) -> Matrix:
    """Narrow sparse rows are searched faster as dense ones."""
    return scaling.split(X)[0] if sparse.issparse(X) and X.shape[1] > widest_dense else scaling(X)


def _denoised(scale: Callable, data: Surveyed) -> Callable[[Matrix], Matrix]:
    """`scale`, and for dense and wide rows a projection on their principal directions."""
    X = data.label_free_sample().X
    points = scale(X[: min(50 * _DIRECTIONS, 2**24 // min(X.shape[1], 2**14))])
    if sparse.issparse(points) or min(points.shape) <= _DIRECTIONS:
        return scale
    basis = randomized_svd(points, _DIRECTIONS, n_iter=4, random_state=data.seed)[2].T
    return partial(_projected, GraphSpace(scale=scale), basis)


def _projected(space: GraphSpace, basis: np.ndarray, X: Matrix) -> Matrix:
    return stack([points @ basis for points in space.tiles(X)])


def _graph_on(X: Matrix, like: AttachedGraph) -> AttachedGraph:
    """With half as many neighbours again, since a label cannot reach a fragment that is cut off."""
    k, leaf_rows = like.n_neighbors, like.max_leaf_rows or SAMPLE_ROWS
    k = max(k, min(k + (k + 1) // 2, leaf_rows // 2 - 1))
    rows = Rows.of(Runner(like.rows.runner.progress, local=True), Block(X, np.arange(X.shape[0])))
    return AttachedGraph(rows, like.space, None, k, like.max_leaf_rows, like.seed)
