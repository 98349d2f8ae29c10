"""The graph term of manifold regularisation, HᵀLH, across chunks.

Every edge belongs to the leaf of its source. A bucket receives its edges, and the rows of X at both
their ends, and makes H for one leaf at a time. Leaves are compact, so few rows go to more than one;
nothing but the speed depends on that.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy import sparse
from sklearn.base import TransformerMixin

from .._core.block import Block, dense, positions_by_value, spans
from .._core.hashing import seed_from
from .._layers.hidden import HiddenLayer
from .._passes.flow import Flow, Records
from .._passes.rows import Rows
from .._tables.containers import as_table
from .._types import Input, Matrix, Seed
from .attached import AttachedGraph, Journals, Weighting, find
from .layout import Cover, Layout
from .neighbors import NeighborGraph, check_choice, check_search, require_finite, runner_of
from .points import TASK_BYTES, GraphSpace, owners
from .search import TILE

EDGE_WEIGHTS = ("heat", "binary")
LAPLACIANS = ("unnormalized", "normalized")

Transform = Callable[[Matrix], Matrix]
"""Turns rows of X into rows of H."""


def graph_term(
    X: Input,
    hidden_layer: HiddenLayer | TransformerMixin | Transform,
    graph: NeighborGraph | sparse.sparray | None = None,
    *,
    n_neighbors: int | None = None,
    metric: str = "euclidean",
    edge_weights: str = "heat",
    laplacian: str = "unnormalized",
    max_cell_rows: int | None = None,
    random_state: Seed = None,
) -> np.ndarray:
    """Compute M = HᵀLH, with neither H nor the graph ever in one place.

    βᵀMβ = ½ Σᵢⱼ Wᵢⱼ (β·hᵢ − β·hⱼ)² tells how much the output β·h varies along the graph. From
    neighbour lists, W = (W₀ + W₀ᵀ)/2, where W₀ links each distinct row to its neighbours.

    Parameters
    ----------
    X : array-like of shape (n_rows, n_features)
        Numbers, in any container that `fit` accepts.
    hidden_layer : fitted transformer or callable
        Turns a block of rows of X into rows of H: a model's `hidden_layer_`, for example.
    graph : NeighborGraph or symmetric SciPy sparse matrix, optional
        The default is the neighbour graph of X as it is, unscaled. A matrix is W itself.
    n_neighbors : int, optional
        The default is all that a `NeighborGraph` lists, or 7 when a graph is built.
    metric : {"euclidean", "cosine"}, default="euclidean"
        As in `nearest_neighbors`, when a graph is built; so are `max_cell_rows` and `random_state`.
    edge_weights : {"heat", "binary"}, default="heat"
        W₀ holds exp(−d²/σ²), with σ the row's distance to its last neighbour, or 1.
    laplacian : {"unnormalized", "normalized"}, default="unnormalized"
        L = D − W, or D^(−1/2) (D − W) D^(−1/2).

    Returns
    -------
    M : float64 array of shape (n_hidden, n_hidden)

    Examples
    --------
    With the rows themselves as H, a plane along the first column varies between neighbours, and
    one along the second does not:

    >>> import numpy as np
    >>> from dask_twelm import graph_term
    >>> X = np.array([[0.0, 0.0], [1.0, 0.0], [0.0, 9.0], [1.0, 9.0]])  # two pairs
    >>> M = graph_term(X, np.asarray, n_neighbors=1, edge_weights="binary")
    >>> M.diagonal().round(6).tolist()
    [2.0, 0.0]
    """
    if n_neighbors is None:
        n_neighbors = graph.indices.shape[1] if isinstance(graph, NeighborGraph) else 7
    check_search(n_neighbors, metric, max_cell_rows)
    check_choice("edge_weights", edge_weights, EDGE_WEIGHTS)
    check_choice("laplacian", laplacian, LAPLACIANS)
    transform = getattr(hidden_layer, "transform", hidden_layer)
    if not callable(transform):
        raise TypeError("hidden_layer must be a fitted transformer, or a function of rows.")
    hidden = partial(_floating, transform)
    if isinstance(hidden_layer, HiddenLayer):
        table = as_table(hidden_layer.table(X, "hidden_layer"))
    else:
        table = as_table(X)
    with runner_of(table) as runner:
        rows, seed = Rows.open(runner, table.array).map(require_finite), seed_from(random_state)
        n_hidden = rows.reduce("graph-width", _width, hidden, combine=max)
        attached = AttachedGraph(rows, GraphSpace(metric), graph, n_neighbors, max_cell_rows, seed)
        weighting = Weighting(n_neighbors, heat=edge_weights == "heat")
        return sum_term(attached, weighting, hidden, n_hidden, laplacian == "normalized")


def _floating(transform: Transform, X: Matrix) -> np.ndarray:
    H = dense(transform(X))
    return H if H.dtype in (np.float32, np.float64) else H.astype(np.float64)


def _width(block: Block, hidden: Transform) -> int:
    return hidden(block.X[:1]).shape[1]


def sum_term(
    graph: AttachedGraph,
    weighting: Weighting,
    hidden: Transform,
    n_hidden: int,
    normalized: bool,
    journals: Journals | None = None,
) -> np.ndarray:
    """The (L, L) graph term. One of the `journals` keeps the share of each finished bucket."""
    rows, flow = graph.rows, Flow(graph.rows.runner)
    parts, layout = flow.adopt(graph.parts), _layout(graph, n_hidden)
    arguments = weighting, graph.space, layout, graph.survey.part_ends
    addressed = rows.feed(flow, "graph-edges", _address_edges, *arguments, per_part=parts)
    edges = flow.exchange(flow.pick(addressed, 0), layout.n_buckets)
    requests = flow.exchange(flow.pick(addressed, 1), len(rows))
    answers = rows.feed(flow, "graph-rows", _send_rows, per_part=requests)
    product = partial(_product, hidden, n_hidden, normalized)
    shares = flow.exchange(answers, layout.n_buckets, product, edges, name="graph-term")
    if (journal := journals(f"graph-{layout.name}") if journals else None) is None:
        upper = flow.reduce("graph-term", shares, np.add)
    else:
        left = sorted({*range(len(shares))} - {bucket for bucket, _ in journal})
        flow.for_each(
            "graph-term", [shares[i] for i in left], lambda i, M: journal.append((left[i], M))
        )
        upper = sum(share for _, share in journal)
    return np.triu(upper) + np.triu(upper, 1).T


def _layout(graph: AttachedGraph, n_hidden: int, leaf_rows: int = 6_000) -> Layout:
    """Leaves whose H fits in a task even with their neighbours' rows."""
    survey, threads = graph.survey, graph.rows.runner.threads
    n_leaves = int(survey.n_distinct / min(leaf_rows, _most_nodes(n_hidden) // 4))
    n_buckets = survey.n_buckets(survey.n_distinct, graph.edges_per_row, threads)
    return Layout.of(Cover.compact(survey, n_leaves), n_buckets)


def _address_edges(
    block: Block,
    part: Records,
    weighting: Weighting,
    space: GraphSpace,
    layout: Layout,
    part_ends: np.ndarray,
) -> tuple[Records, Records]:
    """A part's edges, addressed to their buckets, and requests for the rows at their ends.

    Each request carries the weight of its edges, so the row's owner learns its degree.
    """
    edges, n_buckets = weighting(part), layout.n_buckets
    homes = np.append(layout.leaves(space, block.X), 0)[np.searchsorted(block.index, part["index"])]
    sources, leaves = (each.repeat(np.diff(edges.indptr)) for each in (part["index"], homes))
    to, targets = layout.buckets[leaves], edges.indices.astype(np.int64)

    pairs = np.concatenate([sources * n_buckets + to, targets * n_buckets + to])
    pairs, inverse = np.unique(pairs, return_inverse=True)
    wanted, wanted_by = np.divmod(pairs, n_buckets)
    degrees = np.bincount(inverse, np.tile(edges.data / 2, 2), len(pairs))
    return (
        Records(to=to, leaf=leaves, source=sources, target=targets, weight=edges.data),
        Records(to=owners(part_ends, wanted), row=wanted, bucket=wanted_by, degree=degrees),
    )


def _send_rows(block: Block, requests: Records) -> Records:
    """The requested rows, once to each bucket, with their degrees in the whole graph."""
    rows, present = find(block.index, requests["row"])
    rows, buckets = rows[present], requests["bucket"][present]
    degrees = np.bincount(rows, requests["degree"][present], len(block))
    to, rows = np.divmod(np.unique(buckets * len(block) + rows), len(block) or 1)
    return Records(to=to, X=block.X[rows], index=block.index[rows], degree=degrees[rows])


def _product(
    hidden: Transform, n_hidden: int, normalized: bool, nodes: Records, edges: Records
) -> np.ndarray:
    """The share of one bucket; only its upper triangle is meaningful."""
    sources, has_source = find(nodes["index"], edges["source"])
    targets, has_target = find(nodes["index"], edges["target"])
    scales = 1 / np.sqrt(nodes["degree"]) if normalized else None
    total = np.zeros((n_hidden, n_hidden))
    # A graph that the user gave may mention rows that the fit leaves out.
    for leaf, own in positions_by_value(np.where(has_source & has_target, edges["leaf"] + 1, 0)):
        if leaf > 0:
            its_edges = sources[own], targets[own], edges["weight"][own]
            _add_edge_products(total, hidden, nodes["X"], scales, its_edges)
    return total


def _most_nodes(n_hidden: int) -> int:
    """How many rows of H one task may hold."""
    return max(1_024, 2 * TASK_BYTES // (4 * n_hidden))


def _add_edge_products(
    total: np.ndarray, hidden: Transform, X: Matrix, scales: np.ndarray | None, edges: tuple
) -> None:
    """Add ½ Σ w (hᵢ − hⱼ)(hᵢ − hⱼ)ᵀ to the upper triangle of `total`.

    Edges name rows of `X`, and hᵢ is `hidden(X[i])`, times `scales[i]` unless that is None.
    """
    sources, targets, weights = edges
    if not len(weights):
        return
    nodes, ends = np.unique(np.concatenate([sources, targets]), return_inverse=True)
    if len(nodes) > _most_nodes(len(total)):
        for half in spans(len(weights), (len(weights) + 1) // 2):
            _add_edge_products(total, hidden, X, scales, tuple(each[half] for each in edges))
        return

    H = hidden(X[nodes])
    directed = sparse.csr_array((weights / 2, ends.reshape(2, -1)), shape=(len(nodes),) * 2)
    adjacency = directed + directed.T
    laplacian = sparse.csr_array(sparse.diags_array(adjacency.sum(axis=1)) - adjacency)
    if sparse.issparse(H):
        H = H if scales is None else sparse.diags_array(scales[nodes]) @ H
        total += (H.T @ (laplacian @ H)).toarray()
    else:
        H = H if scales is None else H * scales[nodes, None].astype(H.dtype)
        # Differences ignore a constant, but rounding does not.
        _add_upper_product(total, H - H.mean(axis=0), laplacian.astype(H.dtype))


def _add_upper_product(total: np.ndarray, H: np.ndarray, laplacian: sparse.csr_array) -> None:
    """HᵀLH is symmetric, so the panels below the diagonal are never computed."""
    for tile in spans(len(H), 8 * TILE):
        roughness = laplacian[tile] @ H
        for panel in spans(H.shape[1], TILE // 2):
            total[panel, panel.start :] += H[tile, panel].T @ roughness[:, panel.start :]
