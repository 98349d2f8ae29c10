"""Weighted edges, and their share of HᵀLH."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from scipy import sparse

from .._core.block import spans
from .._passes.exchange import Records
from .._types import Matrix

Edges = tuple[np.ndarray, np.ndarray, np.ndarray]
"""The sources, targets and weights of directed edges W₀. The adjacency is W = (W₀ + W₀ᵀ)/2."""
EdgesOf = Callable[[Records], Edges]
"""Gives the edges that leave the rows of one part of a graph."""

Hidden = Callable[[Matrix], Matrix]
"""Turns rows of X into rows of H."""

_HIDDEN_BYTES = 128 * 2**20
_TILE_ROWS = 4_096
_PANEL = 256


def listed_edges(
    index: np.ndarray, neighbors: np.ndarray, squared: np.ndarray, edge_weights: str
) -> Edges:
    """An edge from each row to each of its neighbours, which lie at these squared distances.

    A heat weight is exp(−d²/σ²), where σ is the row's distance to its last neighbour, so sparse
    and dense regions are tied together equally.
    """
    exists = neighbors >= 0
    weights = np.ones(neighbors.shape)
    if edge_weights == "heat":
        squared = np.where(exists, squared, 0)
        reach = squared.max(axis=1, keepdims=True)
        weights = np.exp(-squared / np.where(reach > 0, reach, 1))
    return np.repeat(index, exists.sum(axis=1)), neighbors[exists], weights[exists]


def find(index: np.ndarray, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where the wanted rows are in the ascending `index`, and whether they are there at all."""
    # Searching in ascending order stays in cache, which more than repays the sort.
    order, places = np.argsort(wanted), np.empty(len(wanted), np.intp)
    places[order] = np.searchsorted(index, wanted[order])
    return places, np.append(index, -1)[places] == wanted


def normalized_cut(classes: np.ndarray, edges: Edges) -> float:
    """The edge weight between classes, over what random classes of these sizes would cut."""
    sources, targets, weights = edges
    weights = weights / (weights.sum() or 1.0)
    sizes = np.bincount(classes[sources], weights)
    between = weights @ (classes[sources] != classes[targets])
    return float((between + 1e-4) / max(1 - sizes @ sizes, 1e-9))


def symmetric(upper: np.ndarray) -> np.ndarray:
    return np.triu(upper) + np.triu(upper, 1).T


def most_nodes(n_hidden: int) -> int:
    """How many rows of H one task may hold."""
    return max(1_024, _HIDDEN_BYTES // (4 * n_hidden))


def add_edge_products(
    total: np.ndarray, hidden: Hidden, X: Matrix, scales: np.ndarray | None, edges: Edges
) -> None:
    """Add ½ Σ w (hᵢ − hⱼ)(hᵢ − hⱼ)ᵀ to the upper triangle of `total`.

    Edges name rows of `X`, and hᵢ is `hidden(X[i])`, times `scales[i]` unless that is None.
    """
    sources, targets, weights = edges
    if not len(weights):
        return
    nodes, ends = np.unique(np.concatenate([sources, targets]), return_inverse=True)
    if len(nodes) > most_nodes(len(total)):
        for half in spans(len(weights), (len(weights) + 1) // 2):
            add_edge_products(
                total, hidden, X, scales, (sources[half], targets[half], weights[half])
            )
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
    for tile in spans(len(H), _TILE_ROWS):
        roughness = laplacian[tile] @ H
        for panel in spans(H.shape[1], _PANEL):
            total[panel, panel.start :] += H[tile, panel].T @ roughness[:, panel.start :]
