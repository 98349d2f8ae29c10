"""The first pass of graph work: a sample of the distinct rows, and where each part begins."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from .._core.block import Block, n_bytes
from .._core.hashing import draw, mix, row_hashes
from .._passes.rows import Rows
from .._types import Matrix
from .points import Space

_SAMPLE_BYTES = 32 * 2**20
_BUCKET_BYTES = 48 * 2**20
_BUCKET_ROWS = 250_000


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


def take_survey(rows: Rows, space: Space, seed: int, n_kept: int | None = None) -> GraphSurvey:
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
