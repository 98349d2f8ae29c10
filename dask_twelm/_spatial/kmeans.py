"""k-means, for the anchor layer and the graph's cells."""

from __future__ import annotations

from functools import partial

import numpy as np
from scipy import sparse

from .._data.block import dense, spans
from .._threads import map_threads
from .._types import Matrix

_TILE_ROWS = 1_024


def k_means(points: Matrix, start: Matrix, n_steps: int, dtype: type = np.float64) -> np.ndarray:
    """Lloyd's steps from the centres `start`, comparing distances in `dtype`.

    A few steps from random rows leave the centres about as dense as the data. k-means++ would
    spend its centres on outliers, and leave the bulk of the rows in one huge cluster.
    """
    centres, n_rows = dense(start).copy(), points.shape[0]
    unit = abs(points).max() or 1.0
    # With a column of ones, one product ranks the centres.
    join = partial(sparse.hstack, format="csr") if sparse.issparse(points) else np.hstack
    extended: Matrix = join([points / unit, np.ones((n_rows, 1))]).astype(dtype)
    tiles = [extended[span] for span in spans(n_rows, _TILE_ROWS)]
    for _ in range(n_steps):
        ranker = np.vstack([centres.T / unit, -np.square(centres / unit).sum(axis=1) / 2])
        nearest = np.concatenate(map_threads(partial(_best, ranker.astype(dtype)), tiles))
        members = sparse.csr_array(
            (np.ones(n_rows), (nearest, np.arange(n_rows))), (len(centres), n_rows)
        )
        sizes, sums = members.sum(axis=1), dense(members @ points)
        centres[sizes > 0] = sums[sizes > 0] / sizes[sizes > 0, None]
    return centres


def _best(ranker: np.ndarray, tile: Matrix) -> np.ndarray:
    return (tile @ ranker).argmax(axis=1)
