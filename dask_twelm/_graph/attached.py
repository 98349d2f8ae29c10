"""A graph on the rows of a data set, built or given, cut into the same parts as those rows."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import dask.array as da
import numpy as np
from scipy import sparse

from .._core.block import Block
from .._passes.flow import Flow, Records
from .._passes.rows import Rows
from .._passes.runner import Graph
from .._tables.containers import as_table
from .._types import Array
from .._warnings import warn
from .neighbors import NeighborGraph, build_lists
from .points import GraphSpace, GraphSurvey, owners, survey_points

TASK_EDGES = 1_500_000
"""About the most edges that one task holds."""
Edges = tuple[np.ndarray, np.ndarray, np.ndarray]
"""The sources, targets and weights of directed edges W₀. The adjacency is W = (W₀ + W₀ᵀ)/2."""
EdgesOf = Callable[[Records], Edges]
"""Gives the edges that leave the rows of one part of a graph."""


@dataclass(frozen=True)
class AttachedGraph:
    """Lives as long as the runner of its rows, and serves any number of graph terms.

    `parts` holds records for each part of `rows`: neighbour lists in `metric`, or, where that is
    None, the weighted edges of an adjacency.
    """

    rows: Rows
    space: GraphSpace
    survey: GraphSurvey
    parts: Graph
    metric: str | None
    edges_per_row: float
    recall: float | None

    def edges(self, n_neighbors: int, edge_weights: str) -> EdgesOf:
        """A function from one of `parts` to its edges."""
        if self.metric is None:
            return _given_edges
        return partial(_edges_of_lists, self.metric, n_neighbors, edge_weights)


def attach_graph(
    rows: Rows,
    space: GraphSpace,
    graph: NeighborGraph | sparse.sparray | None,
    *,
    n_neighbors: int,
    max_cell_rows: int | None,
    seed: int,
    n_kept: int | None = None,
    whole: Callable[[], Rows] | None = None,
) -> AttachedGraph:
    """Build the graph of `rows`, or check and distribute the `graph` that the user gave.

    If rows were left out, `n_kept` is about how many remain. `whole` then opens them all again as
    they were given, as it does if they were encoded.
    """
    if not (graph is None or isinstance(graph, NeighborGraph)):
        upper = _directed(graph, rows.n_rows)
        survey = survey_points(rows, space, seed, n_kept)
        parts = _distribute(rows, survey, upper, _adjacency_part)
        return AttachedGraph(rows, space, survey, parts, None, upper.nnz / rows.n_rows, None)

    survey = survey_points(rows, space, seed, n_kept)
    if graph is None:
        parts, recall = build_lists(rows, space, survey, n_neighbors, max_cell_rows, seed)
        return AttachedGraph(rows, space, survey, parts, space.metric, n_neighbors, recall)

    if whole is not None:
        graph._check_rows(survey_points(whole(), GraphSpace(graph.metric), seed))
    else:
        graph._check_rows(survey)
    k = min(n_neighbors, graph.indices.shape[1])
    if k < n_neighbors:
        warn(
            f"The graph lists {k} neighbours a row, so n_neighbors={n_neighbors} cannot be met. "
            f"Set n_neighbors={k}, or build the graph with more."
        )
    # One table loads in one task a part, and float64 holds row numbers exactly.
    columns = graph.first[:, None], graph.indices[:, :k], graph.distances[:, :k]
    join = da.concatenate if isinstance(graph.indices, da.Array) else np.concatenate
    parts = _distribute(rows, survey, as_table(join(columns, axis=1)).array, _lists_part)
    return AttachedGraph(rows, space, survey, parts, graph.metric, k, graph.recall)


def _directed(adjacency: sparse.sparray, n_rows: int) -> sparse.csr_array:
    """The fewest directed edges W₀ with (W₀ + W₀ᵀ)/2 equal to `adjacency`."""
    if not sparse.issparse(adjacency):
        raise TypeError(
            "graph must be a NeighborGraph or a SciPy sparse matrix, not "
            f"{type(adjacency).__name__}. For a stored graph, pass NeighborGraph.load(path)."
        )
    if adjacency.shape != (n_rows, n_rows):
        raise ValueError(
            f"graph has shape {adjacency.shape}, but there are {n_rows} rows. It needs a row and "
            "a column for each, labelled or not."
        )
    adjacency = sparse.csr_array(adjacency, dtype=np.float64)
    if not np.all(np.isfinite(adjacency.data) & (adjacency.data >= 0)):
        raise ValueError(
            "graph has negative or non-finite weights. Pass an adjacency, not a Laplacian."
        )
    if abs(adjacency - adjacency.T).max() > 1e-6 * adjacency.max():
        raise ValueError("graph is not symmetric. Pass (W + W.T) / 2.")
    upper = sparse.csr_array(sparse.triu(adjacency) + sparse.triu(adjacency.T, 1))
    upper.eliminate_zeros()
    return upper


def _distribute(
    rows: Rows, survey: GraphSurvey, table: Array, kernel: Callable[..., Records]
) -> Graph:
    """Bring each row of `table` to the part that holds the same row of the data."""
    flow = Flow(rows.runner)
    pieces = Rows.open(rows.runner, table).feed(flow, "graph-load", kernel, survey.part_ends)
    return flow.hold("graph-load", flow.exchange(pieces, len(rows)))


def _adjacency_part(block: Block, part_ends: np.ndarray) -> Records:
    sources = np.repeat(block.index, np.diff(block.X.indptr))
    targets = block.X.indices.astype(np.int64)
    return Records(
        to=owners(part_ends, sources), source=sources, target=targets, weight=block.X.data
    )


def _lists_part(block: Block, part_ends: np.ndarray) -> Records:
    neighbors, distances = np.hsplit(block.X[:, 1:], 2)
    return Records(
        to=owners(part_ends, block.index),
        index=block.index,
        first=block.X[:, 0].astype(np.int64),
        neighbors=neighbors.astype(np.int64),
        distances=distances.astype(np.float32),
    )


def _given_edges(part: Records) -> Edges:
    return part["source"], part["target"], part["weight"]


def _edges_of_lists(metric: str, k: int, edge_weights: str, lists: Records) -> Edges:
    """An edge from each row to each of its first `k` neighbours.

    A heat weight is exp(−d²/σ²), where σ is the row's distance to its last neighbour, so sparse
    and dense regions are tied together equally.
    """
    # Equal rows are one node: a row with 100,000 copies must not tie its neighbours once for each.
    nodes = lists["first"] == lists["index"]
    neighbors = lists["neighbors"][nodes, :k]
    exists, weights = neighbors >= 0, np.ones(neighbors.shape)
    if edge_weights == "heat":
        distances = np.where(exists, lists["distances"][nodes, :k], 0).astype(np.float64)
        squared = distances if metric == "cosine" else distances**2
        reach = squared.max(axis=1, keepdims=True)
        weights = np.exp(-squared / np.where(reach > 0, reach, 1))
    return np.repeat(lists["index"][nodes], exists.sum(axis=1)), neighbors[exists], weights[exists]


def find(index: np.ndarray, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where the wanted rows are in the ascending `index`, and whether they are there at all."""
    # Searching in ascending order stays in cache, which more than repays the sort.
    order, places = np.argsort(wanted), np.empty(len(wanted), np.intp)
    places[order] = np.searchsorted(index, wanted[order])
    return places, np.append(index, -1)[places] == wanted
