"""Rows as points, and the two passes before a search: a sample, and its true neighbours."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import sparse

from .._core.block import Block, n_bytes, spans, unit_rows
from .._core.hashing import draw, mix, row_hashes
from .._passes.rows import Rows
from .._types import Matrix
from .search import listed_distances, moved, nearest_candidates, origin_of, squared_norms

# About the most that one task is sent. Every other bound on memory is a multiple of these.
TASK_BYTES, TASK_EDGES = 64 * 2**20, 2_000_000


@dataclass(frozen=True)
class GraphSpace:
    """Where distances are taken: rows become float64 points, between which they are Euclidean."""

    metric: str = "euclidean"
    scale: Callable[[Matrix], Matrix] | None = None

    def points(self, X: Matrix) -> Matrix:
        X = X if self.scale is None else self.scale(X)
        X = X.astype(np.float64) if sparse.issparse(X) else np.ascontiguousarray(X, np.float64)
        return _on_unit_sphere(X) if self.metric == "cosine" else X

    def tiles(self, X: Matrix) -> Iterator[Matrix]:
        """The points of `X`, a few megabytes at a time, and one tile at least."""
        width = X.size // max(1, X.shape[0])  # the size of a sparse array counts what it stores
        size = max(256, TASK_BYTES // 64 // max(64, width))
        return (self.points(X[span]) for span in spans(max(1, X.shape[0]), size))

    def identities(self, X: Matrix) -> np.ndarray:
        """A hash that duplicates share. Unlike the scaling, no bit of it depends on the chunks."""
        if self.metric != "cosine":
            return row_hashes(X)
        # Multiples of one row have one direction, but for rounding.
        directions = (unit_rows(rows).astype(np.float32) for rows in GraphSpace().tiles(X))
        return np.concatenate([row_hashes(each) for each in directions])


def _on_unit_sphere(points: Matrix) -> Matrix:
    """Rows of length 1, between which half the squared distance is the cosine distance.

    An all-zero row has no direction. It gets an axis of its own, at right angles to every other
    row; left at the centre of the sphere it would be everybody's neighbour.
    """
    empty = (squared_norms(points) == 0).astype(np.float64)[:, None]
    if sparse.issparse(points):
        return sparse.csr_array(sparse.hstack([unit_rows(points), empty], format="csr"))
    return np.hstack([unit_rows(points), empty])


@dataclass(frozen=True)
class GraphSurvey:
    """What graph work needs to know of a data set.

    `sample` holds the points of some distinct rows, in random order, and `sample_rows` says where
    they are. Rows are drawn by their values, so neither chunks, order nor duplicates change the
    sample. `fingerprint` stands for the values of X and their order.
    """

    sample: Matrix
    sample_rows: np.ndarray
    n_distinct: float
    part_ends: np.ndarray
    n_rows: int
    n_bytes: int
    fingerprint: int

    @classmethod
    def of(cls, rows: Rows, space: GraphSpace, seed: int, n_kept: int = 0) -> GraphSurvey:
        """`n_kept` is about how many rows the blocks hold, if some were left out."""
        n_kept = n_kept or rows.n_rows
        affordable = TASK_BYTES // (16 * min(rows.n_features, 2_000))
        rate = min(1.0, min(affordable, max(20_000, n_kept // 25)) / n_kept)
        sample, ends, n_rows, size, fingerprint = rows.reduce(
            "graph-sample", _survey_part, rate, seed, combine=_join_surveys
        )
        _, distinct = np.unique(mix(space.identities(sample.X), seed + 1), return_index=True)
        ends, sample = np.maximum.accumulate(ends), sample.take(distinct)
        points = space.points(sample.X)
        return cls(
            points, sample.index, len(sample) / rate, ends, n_rows, size, fingerprint % 2**64
        )

    @property
    def width(self) -> int:
        """The number of values in a point."""
        if sparse.issparse(self.sample):
            return max(8, 2 * self.sample.size // max(1, self.sample.shape[0]))
        return self.sample.shape[1]

    def bucket_rows(self, edges_per_row: float) -> float:
        """How many rows one task should receive."""
        by_bytes = TASK_BYTES * self.n_rows / max(1, self.n_bytes)
        return max(1, min(by_bytes, TASK_EDGES / max(edges_per_row, 8)))

    def n_buckets(self, n_rows: float, edges_per_row: float, threads: int) -> int:
        """Enough tasks for `n_rows` to fit in memory and, if they are many, to fill the threads."""
        needed = int(np.ceil(n_rows / self.bucket_rows(edges_per_row)))
        return max(1, needed, min(2 * threads, int(n_rows) // 2_000))


def owners(part_ends: np.ndarray, index: np.ndarray) -> np.ndarray:
    """The part that holds each row. A row that was left out goes to a part next to its place."""
    return np.searchsorted(part_ends[:-1], index, side="right").astype(np.int32)


def _survey_part(block: Block, rate: float, seed: int) -> tuple:
    hashes = row_hashes(block.X)
    drawn = np.flatnonzero(draw(hashes, seed) < rate)
    drawn = drawn[np.unique(hashes[drawn], return_index=True)[1]]
    end = int(block.index[-1]) + 1 if len(block) else 0
    fingerprint = int(mix(mix(block.index) + hashes).sum())
    sample = Block(block.X[drawn], block.index[drawn])
    return sample, [end], len(block), n_bytes(block.X), fingerprint


def _join_surveys(a: tuple, b: tuple) -> tuple:
    sample = Block.join([a[0], b[0]])
    # A row that occurs in every part must not come back once for each.
    sample = sample.take(np.unique(row_hashes(sample.X), return_index=True)[1])
    return sample, *(x + y for x, y in zip(a[1:], b[1:], strict=True))


@dataclass(frozen=True)
class TrueNeighbors:
    """Query i is row `rows[i]`, at `points[i]`. Its true neighbours are `others[nearest[i]]`."""

    rows: np.ndarray
    points: Matrix
    others: Matrix
    nearest: np.ndarray
    distances: np.ndarray

    @classmethod
    def of(cls, rows: Rows, space: GraphSpace, survey: GraphSurvey, k: int) -> TrueNeighbors:
        """One pass that compares the first rows of the survey's sample with every row."""
        count = int(np.clip(3_000 // k, 50, 300))
        # Each query finds itself too.
        queries, width = survey.sample[:count], k + 1
        near = partial(_near_rows, space, queries, width)
        others = space.points(rows.reduce("graph-recall", near, combine=near).X)
        origin = origin_of(queries)
        scores, nearest = nearest_candidates(moved(queries, origin), [moved(others, origin)], width)
        if sparse.issparse(others):
            distances = np.sqrt(np.maximum(2 * scores + squared_norms(queries)[:, None], 0))
        else:
            distances = listed_distances(queries, others, nearest)
        order = np.arange(len(nearest))[:, None], np.argsort(distances, kind="stable")[:, 1:]
        return cls(survey.sample_rows[:count], queries, others, nearest[order], distances[order])

    def recall(self, found: np.ndarray, rounding: float) -> float:
        """The share of `found` distances within the true k-th, so that ties count either way.

        The search may have moved each point by the share `rounding` of its length.
        """
        exists, error = self.nearest >= 0, 2 * rounding * np.sqrt(squared_norms(self.points))
        reach = (np.where(exists, self.distances, 0).max(axis=1) + error)[:, None]
        return float((found <= reach * (1 + 1e-5))[exists].mean()) if exists.any() else 1.0


def _near_rows(space: GraphSpace, queries: Matrix, width: int, *blocks: Block) -> Block:
    """The rows of the blocks that are among the `width` nearest of some query."""
    block = Block.join([Block(each.X, each.index) for each in blocks])
    # Duplicates would fill the lists.
    _, distinct = np.unique(space.identities(block.X), return_index=True)
    block = block if len(distinct) == len(block) else block.take(np.sort(distinct))
    origin = origin_of(queries)
    tiles = (moved(points, origin) for points in space.tiles(block.X))
    _, found = nearest_candidates(moved(queries, origin), tiles, width)
    return block.take(np.unique(found[found >= 0]))
