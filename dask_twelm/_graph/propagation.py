"""Diffuse scores over a graph that no task holds whole.

A row belongs to the subgraph of its cell. Most edges then lie within one subgraph. The others are
sent to the part that holds their target, which knows that row's subgraph and tells both ends.

A sweep replaces each node's scores by the weighted mean of its neighbours'. It is a task for each
subgraph, and gives exactly what one product with the whole matrix would. Between sweeps only the
scores on the borders travel. They are pooled for groups of subgraphs, because a message from each
subgraph to each other one would swamp the scheduler.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from math import ceil

import numpy as np
from dask.typing import Key
from scipy import sparse

from .._core.block import Block, n_bytes
from .._jit import compiled
from .._passes.flow import Flow, Records
from .._passes.memory import require_room_for_state
from .._passes.runner import Graph
from .attached import TASK_EDGES, AttachedGraph, EdgesOf, find
from .cells import Buckets, compact_buckets
from .points import owners

# What one subgraph may hold, and what one group's pool would if every row were on a border.
_SCORES, _POOLED_SCORES = 2**22, 2**24
_CELLS_A_SUBGRAPH = 8
_BYTES_AN_EDGE, _BYTES_A_SCORE = 16, 24

Stage = list[Key]

Seeds = Callable[[Block], tuple[np.ndarray, np.ndarray]]
"""Gives each row's class, or -1, and how strongly it spreads that class."""


class Propagation:
    """Builds the tasks of a scheme. A stage of scores has a (nodes, classes) array a subgraph."""

    def __init__(
        self, graph: AttachedGraph, edges_of: EdgesOf, seeds_of: Seeds, n_classes: int
    ) -> None:
        n_rows = graph.survey.n_rows
        n_edges, n_scores = n_rows * graph.edges_per_row, n_rows * n_classes
        n_bytes = int(_BYTES_AN_EDGE * n_edges + _BYTES_A_SCORE * n_scores)
        require_room_for_state(graph.rows, n_bytes, "set max_unlabeled or spread_labels=False")
        count = ceil(max(n_edges / TASK_EDGES, n_scores / _SCORES))
        buckets = compact_buckets(graph.survey, _CELLS_A_SUBGRAPH * (count - 1), count)
        n_groups = min(buckets.count, ceil(n_scores / _POOLED_SCORES))

        self._graph, self._flow = graph, Flow(graph.rows.runner)
        self._groups = np.arange(buckets.count) * n_groups // buckets.count
        self._nodes, walks = _cut_into_subgraphs(
            self._flow, graph, edges_of, seeds_of, n_classes, buckets, self._groups
        )
        names = self._flow.map("spread-names", lambda walk: _exported(walk, walk.names), walks)
        self._walks = self._flow.map("spread-link", _linked, walks, self._pools(names))

    def map(self, function: Callable[..., object], *stages: Stage) -> Stage:
        """`function` of each subgraph's `Nodes`, and of its value in each of the stages."""
        return self._flow.map("spread-step", function, self._nodes, *stages)

    def shared(self, function: Callable[..., object], stage: Stage) -> Stage:
        """One `function` of all the values of a stage, which must be small, for every subgraph."""
        return self._gather(function, stage) * len(stage)

    def diffuse(self, scores: Stage, n_sweeps: int) -> Stage:
        """Repeat u ← D⁻¹W·u."""
        state = self._flow.map("spread-start", _exported, self._walks, scores)
        for _ in range(n_sweeps):
            state = self._flow.map("spread-sweep", _sweep, self._walks, state, self._pools(state))
        return self._flow.pick(state, 0)

    def labels(self, scores: Stage) -> Graph:
        """Run it all. Each part holds its rows' `code`, or -1, and `share` of the largest score."""
        found = self.map(partial(_labels, self._graph.survey.part_ends), scores)
        return self._flow.hold("spread", self._flow.exchange(found, len(self._graph.rows)))

    def _pools(self, state: Stage) -> Stage:
        """For each subgraph, all that was exported to its group."""
        exports = [self._flow.pick(state, 1 + group) for group in range(self._groups[-1] + 1)]
        pools = [self._gather(_joined, stage)[0] for stage in exports]
        return [pools[group] for group in self._groups]

    def _gather(self, function: Callable[..., object], stage: Stage) -> Stage:
        return self._flow.map("spread-pool", function, *([key] for key in stage))


def _exported(walk: Walk, values: np.ndarray) -> tuple[np.ndarray, ...]:
    return values, *(values[nodes] for nodes in walk.exports)


def _joined(*exports: np.ndarray) -> np.ndarray:
    return np.concatenate(exports)


def _linked(walk: Walk, pooled_names: np.ndarray) -> Walk:
    """The walk with its halo given as places in its group's pool."""
    order = np.argsort(pooled_names)
    places = np.searchsorted(pooled_names, walk.halo, sorter=order)
    return replace(walk, halo=order[places.clip(max=len(order) - 1)], names=walk.names[:0])


def _sweep(walk: Walk, state: tuple[np.ndarray, ...], pool: np.ndarray) -> tuple[np.ndarray, ...]:
    own, matrix = state[0], walk.matrix
    scores = np.zeros_like(own)
    _add_product(scores, matrix.indptr, matrix.indices, matrix.data, own, pool[walk.halo])
    return _exported(walk, scores)


@compiled()
def _add_product(
    out: np.ndarray,
    starts: np.ndarray,
    columns: np.ndarray,
    weights: np.ndarray,
    own: np.ndarray,
    halo: np.ndarray,
) -> None:
    """SciPy would copy the float32 weights to float64, and `own` and `halo` into one array."""
    for node in range(len(out)):
        for edge in range(starts[node], starts[node + 1]):
            other, weight = columns[edge], weights[edge]
            if other < len(own):
                for k in range(out.shape[1]):
                    out[node, k] += weight * own[other, k]
            else:
                for k in range(out.shape[1]):
                    out[node, k] += weight * halo[other - len(own), k]


def _labels(part_ends: np.ndarray, nodes: Nodes, scores: np.ndarray) -> Records:
    totals = scores.sum(axis=1)
    codes = np.where(totals > 0, scores.argmax(axis=1), -1).astype(np.int16)
    shares = (scores.max(axis=1) / np.where(totals > 0, totals, 1)).astype(np.float32)
    return Records(
        to=owners(part_ends, nodes.index),
        index=nodes.index,
        code=codes[nodes.node_of],
        share=shares[nodes.node_of],
    )


@dataclass(frozen=True)
class Nodes:
    """The rows of a subgraph: row `index[i]` is node `node_of[i]`, since equal rows are one node.

    `seeds` has a row for each node and a column for each class.
    """

    index: np.ndarray
    node_of: np.ndarray
    seeds: sparse.csr_array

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


def _cut_into_subgraphs(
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
    return Nodes(members["index"], node_of, seeds), Walk(matrix, names, halo, exports)
