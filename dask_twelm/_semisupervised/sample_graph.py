"""A graph on a bounded sample, small enough to spread labels over it once for each fold."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import sparse
from sklearn.utils.extmath import randomized_svd

from .._core.block import Block
from .._fit.checkpoint import Checkpoint
from .._fit.targets import Surveyed
from .._graph.edges import Edges, EdgesOf, find
from .._graph.points import Space
from .._layers.hidden import HiddenLayer
from .._layers.scaling import Scaling
from .._passes.exchange import Flow, Records
from .._passes.rows import Rows
from .._passes.runner import Runner
from .._types import Matrix
from .blend import Blend, SampleGraph, blend_scores
from .graph import Graph
from .unlabeled import neighbor_space

_MOST_ROWS, _FEWEST_ROWS, _MOST_SCORES = 20_000, 2_000, 2**21
# The other directions hold mostly noise, which makes false neighbours and slows the search.
_DIRECTIONS, _ROWS_FOR_DIRECTIONS = 80, 4_000
# A label crosses a long edge far less easily than the graph term does.
_HEAT_POWER = 3


@dataclass(frozen=True)
class Trial:
    """The `blend` on some distinct `rows`. With `is_whole`, there are no other rows."""

    rows: Block
    blend: Blend
    graph: Graph
    is_whole: bool


def try_spreading(
    graph: Graph, labeled: Block, n_classes: int, layer: HiddenLayer, C1: float
) -> Trial:
    """Blend on a sample of the rows of `graph`; on the user's own graph if that is small."""
    data, sample = graph.data, graph.data.label_free_sample()
    size, is_whole = _sample_size(n_classes), takes_all_rows(data, n_classes)
    drawn = [Block(some.X, some.index) for some in (sample.take(slice(size)), labeled)]
    rows, nodes = _one_of_each(Block.join(drawn), graph.space)
    names = rows.index
    if graph.given is None or not is_whole:
        graph, names = _graph_on(rows.X, graph), np.arange(len(rows))
    in_memory = SampleGraph(rows.X, graph.space.points(rows.X), _adjacency(graph, names))
    blend = blend_scores(in_memory, labeled, nodes[-len(labeled) :], layer, C1, n_classes)
    return Trial(rows, blend, graph, is_whole)


def takes_all_rows(data: Surveyed, n_classes: int) -> bool:
    """Whether the trial's sample has every distinct row."""
    is_kept = data.survey.sampler.fraction >= 1
    return is_kept and len(data.label_free_sample()) <= _sample_size(n_classes)


def _sample_size(n_classes: int) -> int:
    return int(np.clip(_MOST_SCORES // n_classes, _FEWEST_ROWS, _MOST_ROWS))


def spreading_edges(graph: Graph) -> EdgesOf:
    edges_of = graph.edges(graph.spec.n_neighbors)
    return edges_of if sparse.issparse(graph.given) else partial(_sharpened, edges_of)


def principal_space(metric: str, scaling: Scaling, data: Surveyed) -> Space:
    """`neighbor_space`, in the leading principal directions if the points are dense and wide."""
    space = neighbor_space(metric, scaling.centered())
    assert space.scale is not None
    X = data.label_free_sample().X
    points = space.scale(X[: min(_ROWS_FOR_DIRECTIONS, 2**24 // min(X.shape[1], 2**14))])
    if sparse.issparse(points) or min(points.shape) <= _DIRECTIONS:
        return space
    basis = randomized_svd(points, _DIRECTIONS, n_iter=4, random_state=data.seed)[2].T
    return Space(metric, partial(_projected, space, basis))


def _graph_on(X: Matrix, like: Graph) -> Graph:
    """With half as many neighbours again, since a label cannot reach a fragment that is cut off."""
    k, cell_rows = like.spec.n_neighbors, like.spec.max_cell_rows or _MOST_ROWS
    spec = replace(like.spec, n_neighbors=max(k, min(k + (k + 1) // 2, cell_rows // 2 - 1)))
    rows = Rows.of(Runner(like.data.progress, local=True), Block(X, np.arange(X.shape[0])))
    return Graph(spec, replace(like.data, rows=rows, checkpoint=Checkpoint()), like.space)


def _projected(space: Space, basis: np.ndarray, X: Matrix) -> np.ndarray:
    tiles = Space(scale=space.scale).tiles(X)
    return np.vstack([np.empty((0, basis.shape[1])), *(points @ basis for _, points in tiles)])


def _sharpened(edges_of: EdgesOf, part: Records) -> Edges:
    sources, targets, weights = edges_of(part)
    return sources, targets, weights**_HEAT_POWER


def _one_of_each(rows: Block, space: Space) -> tuple[Block, np.ndarray]:
    """The first of each set of equal rows, and each row's place among those.

    Their order is that of their hashes, which neither chunks nor repeated rows can change.
    """
    identities, order = space.identities(rows.X), np.argsort(rows.index, kind="stable")
    distinct, first = np.unique(identities[order], return_index=True)
    return rows.take(order[first]), np.searchsorted(distinct, identities)


def _adjacency(graph: Graph, names: np.ndarray) -> sparse.csr_array:
    """W, for the nodes that the graph knows by these `names`."""
    flow = Flow(graph.data.rows.runner)
    edges = flow.map("spread-sample", spreading_edges(graph), flow.adopt(graph.attached.parts))
    sources, targets, weights = flow.reduce("spread-sample", edges, _join)
    order = np.argsort(names)
    (i, has_i), (j, has_j) = find(names[order], sources), find(names[order], targets)
    kept, shape = has_i & has_j, (len(names),) * 2
    directed = sparse.csr_array((weights[kept], (order[i[kept]], order[j[kept]])), shape)
    return directed + directed.T


def _join(a: Edges, b: Edges) -> Edges:
    return np.r_[a[0], b[0]], np.r_[a[1], b[1]], np.r_[a[2], b[2]]
