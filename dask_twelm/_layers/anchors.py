"""The anchor layer: a softmax over k-means centres, so that h(x) says where in the data x lies.

A plane in this layer can change freely from one region to the next, and only the graph term ties
the regions together. That is why unlabelled rows help it far more than they help smooth layers.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy import sparse
from sklearn.metrics import pairwise_distances_argmin
from sklearn.utils.extmath import randomized_svd

from .._core.block import positions_by_value, spans
from .._core.spatial import k_means
from .._types import Matrix
from .affine import AffineLayer
from .hidden import HiddenLayer
from .layer import Layer, LayerLearner, LearningSet
from .scaling import Scaling

ANCHOR_KINDS = ("anchor", "soft-anchor")

# Anchors lie in the leading principal directions. In all of them, the mean of a few rows keeps
# enough of their noise to sit nearer to those rows than to any other.
_DIRECTIONS = 50
_ROWS_FOR_DIRECTIONS = 4_000
_ROWS_PER_ANCHOR, _FEWEST_PER_ANCHOR = 30, 3
_LLOYD_STEPS = 8
# As a share of the typical lead, in squared distance, of a row's nearest anchor over its fourth.
_TEMPERATURE = 0.15
# Sharp anchors follow well separated classes. Soft ones cope better with overlap.
_SOFTER = 25.0
_TILE_ROWS = 1_024
_SPARSE_SHARE = 0.03


def _sharp(data: LearningSet, scaling: Scaling, n_hidden: int) -> AffineLayer:
    """h = softmax(−‖z − c‖²/T)."""
    basis = _leading_directions(scaling, data.rows.X, data.seed)
    points = _project(scaling, basis, data.rows.X[: _ROWS_PER_ANCHOR * n_hidden])
    count = min(n_hidden, max(len(points) // _FEWEST_PER_ANCHOR, min(len(points), 2)))
    anchors = k_means(points, points[:count], _LLOYD_STEPS, np.float32)
    if data.min_support > 1:
        anchors = _supported(points, anchors, data.min_support)
    inverse_temperature = 1 / (_TEMPERATURE * _typical_lead(points[:2_000], anchors))
    biases = -inverse_temperature * np.square(anchors).sum(axis=1)
    weights = 2 * inverse_temperature * (anchors if basis is None else anchors @ basis.T)
    return AffineLayer(weights.T.copy(), biases, "softmax")


def _supported(points: np.ndarray, anchors: np.ndarray, min_support: int) -> np.ndarray:
    """The means of the anchors' points, once those of too small a cluster have joined others."""
    nearest = pairwise_distances_argmin(points, anchors)
    sizes = np.bincount(nearest)
    kept = np.flatnonzero(sizes >= min(min_support, sizes.max()))
    if (strays := ~np.isin(nearest, kept)).any():
        nearest[strays] = kept[pairwise_distances_argmin(points[strays], anchors[kept])]
    return np.array([points[at].mean(axis=0) for _, at in positions_by_value(nearest)])


def _warmer(units: Layer) -> AffineLayer:
    assert isinstance(units, AffineLayer)
    return replace(units, weights=units.weights / _SOFTER, biases=units.biases / _SOFTER)


SHARP = LayerLearner(_sharp)
SOFT = LayerLearner(lambda *arguments: _warmer(_sharp(*arguments)))


def softened(layer: HiddenLayer) -> HiddenLayer:
    """The same anchors at a higher temperature."""
    return replace(layer, kind="soft-anchor", units=_warmer(layer.units))


def compact_matrix(layer: HiddenLayer, X: Matrix) -> Matrix:
    """H for some rows, as a CSR array if the layer is of anchors so sharp that this pays.

    A row of anchors sums to one, and is only good to some tens of roundings of that, since its
    exponents are in the hundreds. Entries smaller still can go.
    """
    H = layer.matrix(X)
    if layer.kind not in ANCHOR_KINDS:
        return H
    counts = 64 * np.finfo(H.dtype).eps < H
    if np.count_nonzero(counts) > _SPARSE_SHARE * H.size:
        return H
    places = np.flatnonzero(counts)
    starts = np.searchsorted(places, np.arange(len(H) + 1) * H.shape[1])
    return sparse.csr_array((H.ravel()[places], places % H.shape[1], starts), H.shape, float)


def _leading_directions(scaling: Scaling, sample: Matrix, seed: int) -> np.ndarray | None:
    if sample.shape[1] <= _DIRECTIONS:
        return None
    z = scaling(sample[: min(_ROWS_FOR_DIRECTIONS, max(200, 2**24 // sample.shape[1]))])
    return randomized_svd(z, min(_DIRECTIONS, len(z)), n_iter=4, random_state=seed)[2].T


def _project(scaling: Scaling, basis: np.ndarray | None, X: Matrix) -> np.ndarray:
    if basis is None:
        return scaling(X)
    if sparse.issparse(X):
        scaled, shift = scaling.split(X)
        return scaled @ basis - shift @ basis
    points = np.empty((len(X), basis.shape[1]))
    for span in spans(len(X), _TILE_ROWS):
        points[span] = scaling(X[span]) @ basis
    return points


def _typical_lead(points: np.ndarray, anchors: np.ndarray) -> float:
    squared = np.square(anchors).sum(axis=1) - 2 * points @ anchors.T
    rank = min(3, len(anchors) - 1)
    leads = np.partition(squared, rank, axis=1)[:, rank] - squared.min(axis=1)
    return float(np.median(leads[leads > 0])) if leads.any() else 1.0
