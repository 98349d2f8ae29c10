"""Diffuse scores over a graph that no task holds whole.

A sweep replaces each node's scores by the weighted mean of its neighbours'. It is a task for each
subgraph, and gives exactly what one product with the whole matrix would. Between sweeps only the
scores on the borders travel. They are pooled for groups of subgraphs, because a message from each
subgraph to each other one would swamp the scheduler.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from math import ceil

import numpy as np
from dask.typing import Key
from scipy import sparse

from .._jit import compiled
from .._passes.exchange import Flow, Records
from .._passes.memory import require_room_for_state
from .._passes.runner import Graph
from .attached import AttachedGraph
from .cells import compact_buckets
from .edges import EdgesOf
from .subgraphs import Nodes, Seeds, Walk, cut_into_subgraphs
from .survey import owners

# What one subgraph may hold, and what one group's pool would if every row were on a border.
_EDGES, _SCORES, _POOLED_SCORES = 1_500_000, 2**22, 2**24
_CELLS_A_SUBGRAPH = 8
_BYTES_AN_EDGE, _BYTES_A_SCORE = 16, 24

Stage = list[Key]


class Propagation:
    """Builds the tasks of a scheme. A stage of scores has a (nodes, classes) array a subgraph."""

    def __init__(
        self, graph: AttachedGraph, edges_of: EdgesOf, seeds_of: Seeds, n_classes: int
    ) -> None:
        n_rows = graph.survey.n_rows
        n_edges, n_scores = n_rows * graph.edges_per_row, n_rows * n_classes
        n_bytes = int(_BYTES_AN_EDGE * n_edges + _BYTES_A_SCORE * n_scores)
        require_room_for_state(graph.rows, n_bytes, "set max_unlabeled or spread_labels=False")
        count = ceil(max(n_edges / _EDGES, n_scores / _SCORES))
        buckets = compact_buckets(graph.survey, _CELLS_A_SUBGRAPH * (count - 1), count)
        n_groups = min(buckets.count, ceil(n_scores / _POOLED_SCORES))

        self._graph, self._flow = graph, Flow(graph.rows.runner, 3 * n_bytes)
        self._groups = np.arange(buckets.count) * n_groups // buckets.count
        self._nodes, walks = cut_into_subgraphs(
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

    def diffuse(self, scores: Stage, n_sweeps: int, alpha: float = 1.0, *source: Stage) -> Stage:
        """Repeat u ← α·D⁻¹W·u + source, where the `source`, if any, is a stage of sparse arrays."""
        state = self._flow.map("spread-start", _exported, self._walks, scores)
        for _ in range(n_sweeps):
            inputs = self._walks, state, self._pools(state), *source
            state = self._flow.map("spread-sweep", partial(_sweep, alpha), *inputs)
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


def _sweep(
    alpha: float,
    walk: Walk,
    state: tuple[np.ndarray, ...],
    pool: np.ndarray,
    source: sparse.coo_array | None = None,
) -> tuple[np.ndarray, ...]:
    own, matrix = state[0], walk.matrix
    scores = np.zeros_like(own)
    _add_product(scores, alpha, matrix.indptr, matrix.indices, matrix.data, own, pool[walk.halo])
    if source is not None:
        scores[source.coords] += source.data
    return _exported(walk, scores)


@compiled()
def _add_product(
    out: np.ndarray,
    alpha: float,
    starts: np.ndarray,
    columns: np.ndarray,
    weights: np.ndarray,
    own: np.ndarray,
    halo: np.ndarray,
) -> None:
    """SciPy would copy the float32 weights to float64, and `own` and `halo` into one array."""
    for node in range(len(out)):
        for edge in range(starts[node], starts[node + 1]):
            other, weight = columns[edge], alpha * weights[edge]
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
