"""The graph term of manifold regularisation, for use in models of one's own."""

from __future__ import annotations

from functools import partial

import numpy as np
from scipy import sparse
from sklearn.base import TransformerMixin

from .._core.block import Block, dense
from .._core.hashing import seed_from
from .._layers.hidden import HiddenLayer
from .._passes.rows import Rows
from .._tables.containers import as_table
from .._types import Input, Matrix, Seed
from .attached import attach_graph
from .edges import Hidden
from .laplacian import reduce_graph_term
from .neighbors import NeighborGraph, check_choice, check_search, require_finite, runner_of
from .points import Space

EDGE_WEIGHTS = ("heat", "binary")
LAPLACIANS = ("unnormalized", "normalized")


def graph_term(
    X: Input,
    hidden_layer: HiddenLayer | TransformerMixin | Hidden,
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
        rows = Rows.open(runner, table.array).map(require_finite)
        n_hidden = rows.reduce("graph-width", _width, hidden, combine=max)
        attached = attach_graph(
            rows,
            Space(metric),
            graph,
            n_neighbors=n_neighbors,
            max_cell_rows=max_cell_rows,
            seed=seed_from(random_state),
        )
        edges_of = attached.edges(n_neighbors, edge_weights)
        return reduce_graph_term(attached, edges_of, hidden, n_hidden, laplacian == "normalized")


def _floating(transform: Hidden, X: Matrix) -> np.ndarray:
    H = dense(transform(X))
    return H if H.dtype in (np.float32, np.float64) else H.astype(np.float64)


def _width(block: Block, hidden: Hidden) -> int:
    return hidden(block.X[:1]).shape[1]
