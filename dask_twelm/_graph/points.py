"""Rows as points, dense or CSR, and the first pass of graph work, which samples them."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from sklearn.utils.extmath import row_norms

from .._core.block import Block, dense, n_bytes, spans, unit_rows
from .._core.hashing import draw, mix, row_hashes
from .._passes.rows import Rows
from .._types import Matrix

_TILE_VALUES = 2**20

_SAMPLE_BYTES = 32 * 2**20
_BUCKET_BYTES = 48 * 2**20
_BUCKET_ROWS = 250_000


@dataclass(frozen=True)
class GraphSpace:
    """Where distances are taken: rows become float64 points, between which they are Euclidean.

    Rows travel between workers as they were given, which is often eight times smaller.
    """

    metric: str = "euclidean"
    scale: Callable[[Matrix], Matrix] | None = None

    def points(self, X: Matrix) -> Matrix:
        X = X if self.scale is None else self.scale(X)
        X = X.astype(np.float64) if sparse.issparse(X) else np.ascontiguousarray(X, np.float64)
        return _on_unit_sphere(X) if self.metric == "cosine" else X

    def tiles(self, X: Matrix) -> Iterator[tuple[slice, Matrix]]:
        """The points of `X`, a few megabytes at a time."""
        width = X.size // max(1, X.shape[0])  # the size of a sparse array counts what it stores
        for span in spans(X.shape[0], max(256, _TILE_VALUES // max(64, width))):
            yield span, self.points(X[span])

    def identities(self, X: Matrix) -> np.ndarray:
        """A hash that duplicates share. Unlike the scaling, no bit of it depends on the chunks."""
        if self.metric != "cosine":
            return row_hashes(X)
        identities = np.empty(X.shape[0], np.uint64)
        # Multiples of one row have one direction, but for rounding.
        for span, rows in GraphSpace().tiles(X):
            identities[span] = row_hashes(unit_rows(rows).astype(np.float32))
        return identities

    def reported(self, distances: np.ndarray) -> np.ndarray:
        """Distances between points as distances in the metric."""
        return distances**2 / 2 if self.metric == "cosine" else distances


def inner_products(left: Matrix, right: Matrix, buffer: np.ndarray) -> np.ndarray:
    """left·rightᵀ, in the flat `buffer`.

    Dask's workers hand freed memory straight back to the system, so a fresh array for each tile
    costs more in page faults than a product over few features does in arithmetic.
    """
    products = buffer[: left.shape[0] * right.shape[0]].reshape(left.shape[0], right.shape[0])
    if sparse.issparse(left) or sparse.issparse(right):
        products[...] = dense(left @ right.T)
        return products
    return np.matmul(left, right.T, out=products)


def squared_norms(points: Matrix) -> np.ndarray:
    return row_norms(points, squared=True)


def origin_of(points: Matrix) -> np.ndarray | None:
    """A point among `points` to measure from, so that a large offset costs no precision.

    Sparse points have none: moving them would fill in their zeros.
    """
    if sparse.issparse(points):
        return None
    spaced = points[:: max(1, len(points) // 16)]
    return np.median(spaced, axis=0)


def moved(points: Matrix, origin: np.ndarray | None) -> Matrix:
    return points if origin is None else points - origin


def _on_unit_sphere(points: Matrix) -> Matrix:
    """Rows of length 1, between which half the squared distance is the cosine distance.

    An all-zero row has no direction. It gets an axis of its own, at right angles to every other
    row; left at the centre of the sphere it would be everybody's neighbour.
    """
    lengths = np.sqrt(squared_norms(points))
    empty = (lengths == 0).astype(np.float64)[:, None]
    lengths[lengths == 0] = 1
    if isinstance(points, np.ndarray):
        return np.hstack([points / lengths[:, None], empty])
    points.data /= np.repeat(lengths, np.diff(points.indptr))
    return sparse.csr_array(sparse.hstack([points, sparse.csr_array(empty)], format="csr"))


@dataclass(frozen=True)
class GraphSurvey:
    """What graph work needs to know of a data set.

    `sample` holds the points of a share `rate` of the distinct rows, in random order, and
    `sample_rows` says where they are. Rows are drawn by their values, so neither chunks, order nor
    duplicates change the sample. `fingerprint` stands for the values of X and their order.
    """

    sample: Matrix
    sample_rows: np.ndarray
    rate: float
    part_ends: np.ndarray
    n_rows: int
    n_bytes: int
    fingerprint: int

    @property
    def n_distinct(self) -> float:
        return len(self.sample_rows) / self.rate

    @property
    def width(self) -> int:
        """The number of values in a point."""
        if sparse.issparse(self.sample):
            return max(8, 2 * self.sample.size // max(1, self.sample.shape[0]))
        return self.sample.shape[1]

    @property
    def most_cells(self) -> int:
        """How many centres the sample can place, and a task can carry."""
        return max(1, min(len(self.sample_rows) // 6, _SAMPLE_BYTES // (4 * self.sample.shape[1])))

    @property
    def bucket_rows(self) -> int:
        """How many rows one task should receive."""
        return max(1, min(_BUCKET_ROWS, _BUCKET_BYTES * self.n_rows // max(1, self.n_bytes)))

    def n_buckets(self, n_rows: float, threads: int) -> int:
        """Enough tasks for `n_rows` to fit in memory and, if they are many, to fill the threads."""
        needed = int(np.ceil(n_rows / self.bucket_rows))
        return max(1, needed, min(2 * threads, int(n_rows) // 2_000))


def owners(part_ends: np.ndarray, index: np.ndarray) -> np.ndarray:
    """The part that holds each row. A row that was left out goes to a part next to its place."""
    return np.searchsorted(part_ends[:-1], index, side="right").astype(np.int32)


def survey_points(
    rows: Rows, space: GraphSpace, seed: int, n_kept: int | None = None
) -> GraphSurvey:
    """`n_kept` is about how many rows the blocks hold, if some were left out."""
    n_kept = n_kept or rows.n_rows
    affordable = _SAMPLE_BYTES // (8 * min(rows.n_features, 2_000))
    rate = min(1.0, min(affordable, max(20_000, n_kept // 25)) / n_kept)
    sample, ends, n_rows, size, fingerprint = rows.reduce(
        "graph-sample", _survey_part, rate, seed, combine=_join
    )
    _, distinct = np.unique(mix(space.identities(sample.X), seed + 1), return_index=True)
    ends, sample = np.maximum.accumulate(ends), sample.take(distinct)
    return GraphSurvey(
        space.points(sample.X), sample.index, rate, ends, n_rows, size, fingerprint % 2**64
    )


def _survey_part(block: Block, rate: float, seed: int) -> tuple:
    hashes = row_hashes(block.X)
    drawn = np.flatnonzero(draw(hashes, seed) < rate)
    drawn = drawn[np.unique(hashes[drawn], return_index=True)[1]]
    end = int(block.index[-1]) + 1 if len(block) else 0
    fingerprint = int(mix(mix(block.index) + hashes).sum())
    sample = Block(block.X[drawn], block.index[drawn])
    return sample, [end], len(block), n_bytes(block.X), fingerprint


def _join(a: tuple, b: tuple) -> tuple:
    sample = Block.join([a[0], b[0]])
    # A row that occurs in every part must not come back once for each.
    sample = sample.take(np.unique(row_hashes(sample.X), return_index=True)[1])
    return sample, *(x + y for x, y in zip(a[1:], b[1:], strict=True))
