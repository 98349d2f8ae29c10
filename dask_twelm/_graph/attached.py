"""A graph on the rows of a data set, searched for or given, cut into the same parts as the rows."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import dask.array as da
import numpy as np
from scipy import sparse

from .._core.block import Block
from .._passes.flow import Flow, Journal, Records
from .._passes.rows import Rows
from .._passes.runner import Graph
from .._progress import warn
from .._tables.containers import as_table
from .._types import Matrix
from .neighbors import RECALL, Keeper, NeighborGraph, NeighborSearch
from .points import GraphSpace, GraphSurvey, owners

GivenGraph: TypeAlias = "NeighborGraph | Matrix | None"
Journals = Callable[[str], Journal | None]
"""Gives the journal of this name, if finished work is to be kept."""


@dataclass(frozen=True)
class AttachedGraph:
    """Is built when first needed, lives as long as the runner of its rows, and serves many uses.

    If rows were left out, `n_kept` is about how many remain. `whole` then opens them all again as
    they were given, as it does if they were encoded.
    """

    rows: Rows
    space: GraphSpace
    given: GivenGraph
    n_neighbors: int
    max_leaf_rows: int | None
    seed: int
    n_kept: int = 0
    whole: Callable[[], Rows] | None = None
    keep: Keeper | None = None

    @cached_property
    def survey(self) -> GraphSurvey:
        return GraphSurvey.of(self.rows, self.space, self.seed, self.n_kept)

    def search(self, recall: float = RECALL) -> NeighborSearch:
        settings = self.n_neighbors, self.max_leaf_rows, self.seed
        return NeighborSearch.plan(self.rows, self.space, self.survey, *settings, recall)

    @property
    def parts(self) -> Graph:
        """Records for each part of the rows: neighbour lists, or the `edges` of an adjacency."""
        return self._built[0]

    @property
    def recall(self) -> float | None:
        return self._built[1]

    @property
    def edges_per_row(self) -> float:
        given: Any = self.given
        return given.nnz / (2 * given.shape[0]) if sparse.issparse(given) else self.n_neighbors

    @cached_property
    def _built(self) -> tuple[Graph, float | None]:
        if (given := self.given) is None:
            return self.search().run(self.rows, self.keep)
        if isinstance(given, NeighborGraph):
            table, metric, recall = self._table_of(given), given.metric, given.recall
        else:
            table, metric, recall = _directed(given, self.rows.n_rows), None, None
        flow, opened = Flow(self.rows.runner), Rows.open(self.rows.runner, table)
        pieces = opened.feed(flow, "graph-load", _addressed, metric, self.survey.part_ends)
        return flow.hold("graph-load", flow.exchange(pieces, len(self.rows))), recall

    def _table_of(self, graph: NeighborGraph) -> np.ndarray | da.Array:
        """One table loads in one task a part, and float64 holds row numbers exactly."""
        space, k = GraphSpace(graph.metric), min(self.n_neighbors, graph.indices.shape[1])
        graph._check_rows(GraphSurvey.of(self.whole(), space, 0) if self.whole else self.survey)
        if k < self.n_neighbors:
            warn(
                f"The graph lists {k} neighbours a row, so n_neighbors={self.n_neighbors} cannot "
                f"be met. Set n_neighbors={k}, or build the graph with more."
            )
        columns = graph.first[:, None], graph.indices[:, :k], graph.distances[:, :k]
        join = da.concatenate if isinstance(graph.indices, da.Array) else np.concatenate
        return as_table(join(columns, axis=1)).array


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


def _addressed(block: Block, metric: str | None, part_ends: np.ndarray) -> Records:
    """Rows of a given graph, for the parts that hold the same rows of the data."""
    rows = {"to": owners(part_ends, block.index), "index": block.index}
    if metric is None:
        return Records(**rows, first=block.index, edges=block.X)
    first, neighbors, distances = np.hsplit(block.X, [1, 1 + block.X.shape[1] // 2])
    return Records(
        **rows,
        first=first[:, 0].astype(np.int64),
        neighbors=neighbors.astype(np.int64),
        distances=(np.sqrt(2 * distances) if metric == "cosine" else distances).astype(np.float32),
    )


@dataclass(frozen=True)
class Weighting:
    """Turns a part of a graph into its rows of W₀. The adjacency is W = (W₀ + W₀ᵀ)/2.

    Lists give an edge to each of the first `k` neighbours. With `heat` it weighs exp(−d²/σ²), where
    σ is the distance to the last, so that sparse and dense regions are tied together equally.
    """

    k: int
    heat: bool

    def __call__(self, part: Records) -> sparse.csr_array:
        if "edges" in part.columns:
            return part["edges"]
        neighbors = part["neighbors"][:, : self.k]
        # Equal rows are one node: 100,000 copies of a row must not each tie its neighbours.
        exists = (neighbors >= 0) & (part["first"] == part["index"])[:, None]
        squared = np.where(exists, part["distances"][:, : self.k], 0).astype(np.float64) ** 2
        reach = squared.max(axis=1, keepdims=True)
        weights = np.exp(-squared * self.heat / np.where(reach > 0, reach, 1))
        entries = weights[exists], neighbors[exists], np.append(0, exists.sum(axis=1).cumsum())
        # No part knows how many rows there are, and empty columns cost nothing.
        return sparse.csr_array(entries, shape=(len(neighbors), 2**48))


def adjacency_among(index: np.ndarray, edges: sparse.csr_array) -> sparse.csr_array:
    """2W among some rows, whose rows of W₀ are `edges`. Edges to other rows are dropped."""
    targets, inside = find(index, edges.indices)
    entries = edges.data * inside, targets * inside, edges.indptr
    directed = sparse.csr_array(entries, shape=(len(index),) * 2)
    return directed + directed.T


def find(index: np.ndarray, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where the wanted rows are in the ascending `index`, and whether they are there at all."""
    # Searching in ascending order stays in cache, which more than repays the sort.
    order, places = np.argsort(wanted), np.empty(len(wanted), np.intp)
    places[order] = np.searchsorted(index, wanted[order])
    return places, np.append(index, -1)[places] == wanted
