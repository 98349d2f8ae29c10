"""Cut a graph into subgraphs of neighbouring rows, each small enough for a task.

A row belongs to the subgraph of its cell. Most edges then lie within one subgraph. The others are
sent to the part that holds their target, which knows that row's subgraph and tells both ends.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from dask.typing import Key
from scipy import sparse

from .._core.block import Block, n_bytes
from .._passes.exchange import Flow, Records
from .attached import AttachedGraph
from .cells import Buckets
from .edges import EdgesOf, find
from .survey import owners

Seeds = Callable[[Block], tuple[np.ndarray, np.ndarray]]
"""Gives each row's class, or -1, and how strongly it spreads that class."""


@dataclass(frozen=True)
class Nodes:
    """The rows of a subgraph: row `index[i]` is node `node_of[i]`, since equal rows are one node.

    `seeds` has a row for each node and a column for each class.
    """

    index: np.ndarray
    node_of: np.ndarray
    seeds: sparse.csr_array
    degrees: np.ndarray

    def __sizeof__(self) -> int:
        return sum(map(n_bytes, vars(self).values()))


@dataclass(frozen=True)
class Walk:
    """A subgraph's rows of the random walk D⁻¹W.

    Its first columns are its own nodes, and the rest its `halo`, their neighbours elsewhere.
    `exports[g]` are the nodes that are in the halo of some subgraph of group g.
    """

    matrix: sparse.csr_array
    names: np.ndarray
    halo: np.ndarray
    exports: list[np.ndarray]

    def __sizeof__(self) -> int:
        return sum(map(n_bytes, [self.matrix, self.names, self.halo, *self.exports]))


def cut_into_subgraphs(
    flow: Flow,
    graph: AttachedGraph,
    edges_of: EdgesOf,
    seeds_of: Seeds,
    n_classes: int,
    buckets: Buckets,
    groups: np.ndarray,
) -> tuple[list[Key], list[Key]]:
    """Stages of `Nodes` and of `Walk`, one for each bucket. Bucket b is in group `groups[b]`."""
    rows, parts, count = graph.rows, flow.adopt(graph.parts), buckets.count
    arguments = edges_of, seeds_of, partial(buckets.cells, graph.space), buckets.of_cell
    addressed = rows.feed(flow, "spread-edges", _address, *arguments, per_part=parts)
    members = flow.exchange(flow.pick(addressed, 0), count)
    edges = flow.exchange(flow.pick(addressed, 1), count)
    split = flow.map("spread-split", partial(_split, graph.survey.part_ends), members, edges)
    leaving = flow.exchange(flow.pick(split, 1), len(rows))
    crossing = flow.map("spread-border", _to_both_ends, flow.pick(addressed, 2), leaving)
    assemble = partial(_assemble, n_classes, groups)
    inputs = members, flow.pick(split, 0), flow.exchange(crossing, count)
    subgraphs = flow.map("spread-subgraph", assemble, *inputs)
    return flow.pick(subgraphs, 0), flow.pick(subgraphs, 1)


def _address(
    block: Block,
    part: Records,
    edges_of: EdgesOf,
    seeds_of: Seeds,
    cells_of: Callable[[Block], np.ndarray],
    bucket_of_cell: np.ndarray,
) -> tuple[Records, Records, Records]:
    """A part's rows and their edges, addressed to their subgraphs; and those addresses."""
    homes, (codes, strengths) = bucket_of_cell[cells_of(block)], seeds_of(block)
    first = block.index
    if "first" in part.columns:
        first = part["first"][np.searchsorted(part["index"], block.index)]
    sources, targets, weights = edges_of(part)
    # A graph that the user gave may mention rows that the fit leaves out.
    at, present = find(block.index, sources)
    edges = Records(source=sources, target=targets, weight=weights.astype(np.float32)).take(present)
    return (
        Records(to=homes, index=block.index, first=first, code=codes, strength=strengths),
        Records(to=homes[at[present]], **edges.columns),
        Records(index=block.index, home=homes),
    )


def _nodes(members: Records) -> tuple[np.ndarray, np.ndarray]:
    """The row that names each node, and each row's node."""
    first = members["first"]
    first = np.where(find(members["index"], first)[1], first, members["index"])
    return np.unique(first, return_inverse=True)


def _split(part_ends: np.ndarray, members: Records, edges: Records) -> tuple[Records, Records]:
    """The edges within a subgraph, and those that leave it, addressed to their targets' parts."""
    names = _nodes(members)[0]
    targets, inside = find(names, edges["target"])
    within, leaving = edges.take(inside), edges.take(~inside).columns
    sources = np.searchsorted(names, within["source"]).astype(np.int32)
    return (
        Records(source=sources, target=targets[inside].astype(np.int32), weight=within["weight"]),
        Records(**leaving | {"to": owners(part_ends, leaving["target"]), "home": leaving["to"]}),
    )


def _to_both_ends(addresses: Records, edges: Records) -> Records:
    at, present = find(addresses["index"], edges["target"])
    edges, homes = edges.take(present), addresses["home"][at[present]]
    return Records(
        to=np.concatenate([edges["home"], homes]),
        own=np.concatenate([edges["source"], edges["target"]]),
        other=np.concatenate([edges["target"], edges["source"]]),
        other_home=np.concatenate([homes, edges["home"]]),
        weight=np.tile(edges["weight"], 2),
    )


def _assemble(
    n_classes: int, groups: np.ndarray, members: Records, within: Records, crossing: Records
) -> tuple[Nodes, Walk]:
    names, node_of = _nodes(members)
    own, is_node = find(names, crossing["own"])
    own, crossing, n_nodes = own[is_node].astype(np.int32), crossing.take(is_node), len(names)
    halo, others = np.unique(crossing["other"], return_inverse=True)
    ends = (
        np.concatenate([within["source"], within["target"], own]),
        np.concatenate([within["target"], within["source"], n_nodes + others.astype(np.int32)]),
    )
    weights = np.concatenate([within["weight"], within["weight"], crossing["weight"]])
    matrix = sparse.csr_array((weights, ends), shape=(n_nodes, n_nodes + len(halo)))
    degrees = matrix.sum(axis=1)
    degrees[degrees == 0] = 1
    matrix.data /= np.repeat(degrees, np.diff(matrix.indptr))

    known = members["code"] >= 0
    places = node_of[known], members["code"][known]
    seeds = sparse.csr_array((members["strength"][known], places), shape=(n_nodes, n_classes))
    wanted_by = groups[crossing["other_home"]]
    exports = [np.unique(own[wanted_by == group]) for group in range(groups[-1] + 1)]
    return Nodes(members["index"], node_of, seeds, degrees), Walk(matrix, names, halo, exports)
