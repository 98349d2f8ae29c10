"""Spread a few labels over the whole graph.

It takes a hundred sweeps over all edges, far too many to exchange between workers each time. So,
unlike everything else here, it collects the edges (not X) in one task.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np
from scipy import sparse

from .._data.block import Block
from .._data.labels import UNLABELED, encode
from .._passes.exchange import Flow, Records
from .._passes.rows import Rows
from .._types import Label
from .attached import AttachedGraph
from .edges import EdgesOf

# Label spreading as in Zhou et al. (2004), with their α.
_ALPHA, _SPREADING_SWEEPS = 0.99, 100
# Then rounds of diffusing and thresholding, which move class borders to where the graph is thin.
_ROUNDS, _ROUND_SWEEPS = 4, 10
_BYTES_PER_EDGE, _BYTES_PER_SCORE = 100, 32


def spread_labels(
    graph: AttachedGraph, edges_of: EdgesOf, classes: np.ndarray, absent: Label
) -> Rows:
    """The graph's rows, with the labels that reached them, or else `absent`."""
    rows, runner = graph.rows, graph.rows.runner
    need = rows.n_rows * (_BYTES_PER_EDGE * graph.edges_per_row + _BYTES_PER_SCORE * len(classes))
    have = runner.memory_per_thread() * (1 if runner.client else runner.threads)
    if need > 0.7 * have:
        raise ValueError(
            f"spread_labels=True needs about {need / 1e9:.1f} GB in one task, which has "
            f"{have / 1e9:.1f} GB. Set max_unlabeled, or spread_labels=False."
        )
    codes = {label: k for k, label in enumerate(classes.tolist())}
    flow = Flow(runner)
    parts = flow.adopt(graph.parts)
    pieces = rows.feed(flow, "spread-edges", _piece, edges_of, codes, per_part=parts)
    labels = np.array([*classes.tolist(), absent], object)
    spread = flow.map("spread", partial(_spread_pieces, labels), *([piece] for piece in pieces))
    found = flow.hold("spread", [flow.pick(spread, i)[0] for i in range(len(rows))])
    return rows.with_column("y", found).map(partial(replace, groups=None)).hold("spread")


def spread(adjacency: sparse.csr_array, seeds: np.ndarray) -> np.ndarray:
    """A class for each node, or -1 where no label arrives. `seeds` is (n_nodes, n_classes)."""
    degrees = adjacency.sum(axis=1)
    scale = sparse.diags_array(1 / np.sqrt(np.where(degrees > 0, degrees, 1)))
    step = sparse.csr_array(scale @ adjacency @ scale)
    scores, known = seeds, seeds.any(axis=1)
    for _ in range(_SPREADING_SWEEPS):
        scores = _ALPHA * (step @ scores) + seeds
    for _ in range(_ROUNDS):
        scores[known] = seeds[known]
        scores = np.eye(seeds.shape[1])[scores.argmax(axis=1)] * scores.any(axis=1, keepdims=True)
        for _ in range(_ROUND_SWEEPS):
            scores = step @ scores
    scores[known] = seeds[known]
    return np.where(scores.any(axis=1), scores.argmax(axis=1), UNLABELED)


def _piece(block: Block, part: Records, edges_of: EdgesOf, codes: dict) -> tuple:
    """For each row its place, its node and its class; and the part's edges."""
    nodes = block.index
    if "first" in part.columns:
        nodes = part["first"][np.searchsorted(part["index"], block.index)]
    return block.index, nodes, encode(block.y, codes), *edges_of(part)


def _spread_pieces(labels: np.ndarray, *pieces: tuple) -> list[np.ndarray]:
    index, nodes, given, sources, targets, weights = map(np.concatenate, zip(*pieces, strict=True))
    # A graph that the user gave may mention rows that the fit leaves out.
    inside = np.isin(sources, index) & np.isin(targets, index)
    ends = np.searchsorted(index, sources[inside]), np.searchsorted(index, targets[inside])
    directed = sparse.csr_array((weights[inside], ends), shape=(len(index),) * 2)
    nodes = np.searchsorted(index, np.where(np.isin(nodes, index), nodes, index))
    seeds, known = np.zeros((len(index), len(labels) - 1)), given != UNLABELED
    np.add.at(seeds, (nodes[known], given[known]), 1)
    codes = np.where(known, given, spread(directed + directed.T, seeds)[nodes])
    return np.split(labels[codes], np.cumsum([len(piece[0]) for piece in pieces])[:-1])
