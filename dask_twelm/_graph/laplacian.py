"""HᵀLH across chunks, for any graph on the rows.

Every edge belongs to the cell of its source, and cells are packed into buckets. A bucket receives
its edges, and the rows of X at both their ends, and makes H for one cell at a time. Cells are
compact, so few rows go to more than one; nothing but the speed depends on that.
"""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from .._data.block import Block, positions_by_value
from .._passes.exchange import Flow, Records
from .._passes.merging import add
from .cells import CellTree, grow_tree, pack
from .edges import EdgesOf, Hidden, add_edge_products, most_nodes, symmetric
from .points import Space
from .survey import GraphSurvey, owners

if TYPE_CHECKING:
    from .attached import AttachedGraph

_CELL_ROWS = 6_000
_BUCKET_EDGES = 2_000_000


def reduce_graph_term(
    graph: AttachedGraph, edges_of: EdgesOf, hidden: Hidden, n_hidden: int, normalized: bool
) -> np.ndarray:
    """The (L, L) graph term."""
    rows, survey, edges_per_row = graph.rows, graph.survey, graph.edges_per_row
    tree, buckets = _cells(survey, n_hidden, edges_per_row, rows.runner.threads)
    n_buckets = int(buckets[-1]) + 1
    flow = Flow(rows.runner, 2 * survey.n_bytes + 32 * edges_per_row * survey.n_rows)
    arguments = (edges_of, graph.space, tree, buckets, survey.part_ends)
    addressed = rows.feed(
        flow, "graph-edges", _address_edges, *arguments, per_part=flow.adopt(graph.parts)
    )
    edges = flow.exchange(flow.pick(addressed, 0), n_buckets)
    requests = flow.exchange(flow.pick(addressed, 1), len(rows))
    answers = rows.feed(flow, "graph-rows", _send_rows, per_part=requests)
    nodes = flow.exchange(answers, n_buckets)
    products = flow.map("graph-term", partial(_product, hidden, n_hidden, normalized), edges, nodes)
    return symmetric(flow.reduce("graph-term", products, add))


def _cells(
    survey: GraphSurvey, n_hidden: int, edges_per_row: float, threads: int
) -> tuple[CellTree | None, np.ndarray]:
    """Cells whose H fits in a task even with their neighbours' rows, and a bucket for each."""
    wanted = int(survey.n_distinct / min(_CELL_ROWS, most_nodes(n_hidden) // 4))
    n_cells = min(survey.most_cells, wanted)
    if n_cells < 2:
        return None, np.zeros(1, np.int32)
    sample = survey.sample[: max(2_000, 30 * n_cells)]
    tree = grow_tree(sample, n_cells, seed=0)
    loads = np.bincount(tree.nearest(sample, 1).ravel(), minlength=tree.n_cells)
    n_buckets = max(
        survey.n_buckets(survey.n_distinct, threads),
        int(survey.n_distinct * edges_per_row / _BUCKET_EDGES),
    )
    return tree, pack(loads, n_buckets)


def _address_edges(
    block: Block,
    part: Records,
    edges_of: EdgesOf,
    space: Space,
    tree: CellTree | None,
    buckets: np.ndarray,
    part_ends: np.ndarray,
) -> tuple[Records, Records]:
    """A part's edges, addressed to their buckets, and requests for the rows at their ends.

    Each request carries the weight of its edges, so the row's owner learns its degree.
    """
    sources, targets, weights = edges_of(part)
    cells = np.zeros(len(block) + 1, np.int32)
    if tree is not None:
        for span, points in space.tiles(block.X):
            cells[span] = tree.nearest(points, 1)[:, 0]
    cells = cells[np.searchsorted(block.index, sources)]
    to = buckets[cells]

    n_buckets = int(buckets[-1]) + 1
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
    rows, present = _find(block.index, requests["row"])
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
    sources, has_source = _find(nodes["index"], edges["source"])
    targets, has_target = _find(nodes["index"], edges["target"])
    scales = 1 / np.sqrt(nodes["degree"]) if normalized else None
    total = np.zeros((n_hidden, n_hidden))
    # A graph that the user gave may mention rows that the fit leaves out.
    for cell, own in positions_by_value(np.where(has_source & has_target, edges["cell"] + 1, 0)):
        if cell > 0:
            cell_edges = sources[own], targets[own], edges["weight"][own]
            add_edge_products(total, hidden, nodes["X"], scales, cell_edges)
    return total


def _find(index: np.ndarray, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where the wanted rows are in the ascending `index`, and whether they are there at all."""
    # Searching in ascending order stays in cache, which more than repays the sort.
    order, places = np.argsort(wanted), np.empty(len(wanted), np.intp)
    places[order] = np.searchsorted(index, wanted[order])
    return places, np.append(index, -1)[places] == wanted
