"""HᵀLH across chunks, for any graph on the rows.

Every edge belongs to the cell of its source, and cells are packed into buckets. A bucket receives
its edges, and the rows of X at both their ends, and makes H for one cell at a time. Cells are
compact, so few rows go to more than one; nothing but the speed depends on that.
"""

from __future__ import annotations

from functools import partial

import numpy as np

from .._core.block import Block, positions_by_value
from .._passes.exchange import Flow, Records
from .._passes.merging import add
from .attached import AttachedGraph
from .cells import Buckets, compact_buckets
from .edges import EdgesOf, Hidden, add_edge_products, find, most_nodes, symmetric
from .points import Space, owners

_CELL_ROWS = 6_000
_BUCKET_EDGES = 2_000_000


def reduce_graph_term(
    graph: AttachedGraph, edges_of: EdgesOf, hidden: Hidden, n_hidden: int, normalized: bool
) -> np.ndarray:
    """The (L, L) graph term."""
    rows, survey, buckets = graph.rows, graph.survey, _buckets(graph, n_hidden)
    flow = Flow(rows.runner, 2 * survey.n_bytes + 32 * graph.edges_per_row * survey.n_rows)
    arguments = edges_of, graph.space, buckets, survey.part_ends
    addressed = rows.feed(
        flow, "graph-edges", _address_edges, *arguments, per_part=flow.adopt(graph.parts)
    )
    edges = flow.exchange(flow.pick(addressed, 0), buckets.count)
    requests = flow.exchange(flow.pick(addressed, 1), len(rows))
    answers = rows.feed(flow, "graph-rows", _send_rows, per_part=requests)
    nodes = flow.exchange(answers, buckets.count)
    products = flow.map("graph-term", partial(_product, hidden, n_hidden, normalized), edges, nodes)
    return symmetric(flow.reduce("graph-term", products, add))


def _buckets(graph: AttachedGraph, n_hidden: int) -> Buckets:
    """Cells whose H fits in a task even with their neighbours' rows."""
    survey = graph.survey
    n_cells = int(survey.n_distinct / min(_CELL_ROWS, most_nodes(n_hidden) // 4))
    n_buckets = max(
        survey.n_buckets(survey.n_distinct, graph.rows.runner.threads),
        int(survey.n_distinct * graph.edges_per_row / _BUCKET_EDGES),
    )
    return compact_buckets(survey, n_cells, n_buckets)


def _address_edges(
    block: Block,
    part: Records,
    edges_of: EdgesOf,
    space: Space,
    buckets: Buckets,
    part_ends: np.ndarray,
) -> tuple[Records, Records]:
    """A part's edges, addressed to their buckets, and requests for the rows at their ends.

    Each request carries the weight of its edges, so the row's owner learns its degree.
    """
    sources, targets, weights = edges_of(part)
    cells = np.append(buckets.cells(space, block), 0)[np.searchsorted(block.index, sources)]
    to, n_buckets = buckets.of_cell[cells], buckets.count

    pairs = np.concatenate([sources * n_buckets + to, targets * n_buckets + to])
    pairs, inverse = np.unique(pairs, return_inverse=True)
    wanted, wanted_by = np.divmod(pairs, n_buckets)
    requests = Records(
        to=owners(part_ends, wanted),
        row=wanted,
        bucket=wanted_by.astype(np.int32),
        degree=np.bincount(inverse, np.tile(weights / 2, 2), len(pairs)),
    )
    return Records(to=to, cell=cells, source=sources, target=targets, weight=weights), requests


def _send_rows(block: Block, requests: Records) -> Records:
    """The requested rows, once to each bucket, with their degrees in the whole graph."""
    rows, present = find(block.index, requests["row"])
    rows, buckets = rows[present], requests["bucket"][present]
    degrees = np.bincount(rows, requests["degree"][present], len(block))
    to, rows = np.divmod(np.unique(buckets.astype(np.int64) * len(block) + rows), len(block) or 1)
    return Records(
        to=to.astype(np.int32), X=block.X[rows], index=block.index[rows], degree=degrees[rows]
    )


def _product(
    hidden: Hidden, n_hidden: int, normalized: bool, edges: Records, nodes: Records
) -> np.ndarray:
    """The share of one bucket; only its upper triangle is meaningful."""
    sources, has_source = find(nodes["index"], edges["source"])
    targets, has_target = find(nodes["index"], edges["target"])
    scales = 1 / np.sqrt(nodes["degree"]) if normalized else None
    total = np.zeros((n_hidden, n_hidden))
    # A graph that the user gave may mention rows that the fit leaves out.
    for cell, own in positions_by_value(np.where(has_source & has_target, edges["cell"] + 1, 0)):
        if cell > 0:
            cell_edges = sources[own], targets[own], edges["weight"][own]
            add_edge_products(total, hidden, nodes["X"], scales, cell_edges)
    return total
