"""Dense, direct versions of what the graph code computes in pieces."""

import numpy as np
from scipy.spatial.distance import cdist


def curved_rows(n_rows, n_features=8, seed=0):
    """Rows on a curved three-dimensional surface."""
    rng = np.random.default_rng(seed)
    return np.sin(rng.uniform(-1, 1, (n_rows, 3)) @ rng.normal(size=(3, n_features)))


def true_neighbors(X, k, metric="euclidean"):
    distances = cdist(X, X, metric)
    np.fill_diagonal(distances, np.inf)
    indices = np.argsort(distances, axis=1, kind="stable")[:, :k]
    return indices, np.take_along_axis(distances, indices, axis=1)


def recall(found, true):
    return (np.asarray(found)[:, :, None] == true[:, None, :]).any(axis=1).mean()


def adjacency(indices, distances, edge_weights="heat"):
    indices, distances = np.asarray(indices), np.asarray(distances, float)
    weights = np.exp(-((distances / distances[:, -1:]) ** 2)) if edge_weights == "heat" else 1.0
    directed = np.zeros((len(indices), len(indices)))
    np.put_along_axis(directed, indices, weights, axis=1)
    return (directed + directed.T) / 2


def dense_term(H, W, laplacian="unnormalized"):
    degrees = W.sum(axis=1)
    if laplacian == "normalized":
        return H.T @ (np.eye(len(W)) - W / np.sqrt(np.outer(degrees, degrees))) @ H
    return H.T @ (np.diag(degrees) - W) @ H
