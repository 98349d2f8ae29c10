"""Cut space into the *leaves* of a tree of k-means centres, and pack those into *buckets*.

A search for neighbours copies each row to its few nearest leaves, and searches each leaf by
itself. A bucket is a run of neighbouring leaves, and one task's share of the rows.
"""

from __future__ import annotations

from dataclasses import dataclass
from math import ceil, log

import numpy as np
from dask.base import tokenize

from .._core.block import positions_by_value
from .._core.spatial import Tree, k_means
from .._types import Matrix
from .points import TASK_BYTES, GraphSpace, GraphSurvey, TrueNeighbors
from .search import TILE, empty_shortlist, moved, nearest_candidates, offer, origin_of, search_cost

_BRANCHES = 200
_MOST_COPIES = 4


@dataclass(frozen=True)
class CentreTree:
    """Levels of centres; node i has the children `bounds[i]:bounds[i + 1]` of the next level.

    Leaves with close numbers tend to be close in space. Without levels, there is one leaf.
    """

    origin: np.ndarray | None = None
    levels: tuple[tuple[np.ndarray, np.ndarray], ...] = ()

    @classmethod
    def grow(cls, sample: Matrix, n_leaves: int, seed: int, fewest: int = 1) -> CentreTree:
        """About `n_leaves` that hold similar shares of `sample`, and `fewest` rows or more."""
        if n_leaves < 2:
            return cls()
        rng, origin = np.random.default_rng(seed), origin_of(sample)
        sample = moved(sample, origin)
        groups, levels = [np.arange(sample.shape[0])], []
        for remaining in range(ceil(log(n_leaves) / log(_BRANCHES)), 0, -1):
            centres, next_groups = [], []
            for rows in groups:
                count = round((n_leaves * len(rows) / sample.shape[0]) ** (1 / remaining))
                found, labels = _clusters(sample[rows], count, fewest, rng)
                centres.append(found)
                next_groups += [rows[members] for _, members in positions_by_value(labels)]
            levels.append((np.concatenate(centres), np.cumsum([0, *map(len, centres)])))
            groups = next_groups
        return cls(origin, tuple(levels))

    @property
    def n_leaves(self) -> int:
        return len(self.levels[-1][0]) if self.levels else 1

    def nearest(self, X: Matrix, count: int, space: GraphSpace | None = None) -> np.ndarray:
        """The `count` nearest leaves of each row, nearest first, repeated if there are fewer."""
        if not self.levels:
            return np.zeros((X.shape[0], count), np.int32)
        tiles = (space or GraphSpace()).tiles(X)
        leaves = np.concatenate([self._descend(moved(each, self.origin), count) for each in tiles])
        return np.where(leaves < 0, leaves[:, :1], leaves).astype(np.int32)

    def _descend(self, points: Matrix, count: int) -> np.ndarray:
        nodes, buffer = np.zeros((points.shape[0], 1), np.int64), np.empty(TILE**2)
        for level, (centres, bounds) in enumerate(self.levels, 1):
            # The nearest leaf is often not under the nearest node, so several are followed down.
            width = count if level == len(self.levels) else max(count, _MOST_COPIES)
            children = empty_shortlist(len(nodes), width, np.float64)
            for node, places in positions_by_value(nodes.ravel()):
                if node >= 0:
                    rows, own = places // nodes.shape[1], centres[bounds[node] : bounds[node + 1]]
                    offer(children, points, rows, own, int(bounds[node]), buffer)
            nodes = children[1]
        return nodes


def _clusters(
    points: Matrix, count: int, fewest: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Centres that each have `fewest` points or more, near ones together; and each point's."""
    n_rows = points.shape[0]
    start = points[rng.choice(n_rows, min(max(count, 1), n_rows), replace=False)]
    centres = k_means(points, start, n_steps=5)
    sizes = np.bincount(nearest_candidates(points, [centres], 1)[1][:, 0], minlength=len(centres))
    centres = centres[sizes >= min(fewest, sizes.max())]
    shrunk = centres / (abs(centres).max() or 1.0)
    centres = centres[np.concatenate(Tree.grow(shrunk, len(centres) // 32 + 4, 0).members(shrunk))]
    used, labels = np.unique(nearest_candidates(points, [centres], 1)[1], return_inverse=True)
    return centres[used], labels.ravel()


@dataclass(frozen=True)
class Cover:
    """Each row in `copies` leaves of `tree`, which then hold about `loads` rows.

    `recall` is the share of true neighbours that meet in some leaf.
    """

    tree: CentreTree
    copies: int
    loads: np.ndarray
    recall: float = 1.0

    @classmethod
    def compact(cls, survey: GraphSurvey, n_leaves: int) -> Cover:
        """About so many leaves that do not overlap. Few of a graph's edges run between them."""
        n_leaves = min(_most_leaves(survey), n_leaves)
        sample = survey.sample[: max(2_000, 30 * n_leaves)]
        tree = CentreTree.grow(sample, n_leaves, seed=0)
        return cls(tree, 1, np.bincount(tree.nearest(sample, 1).ravel(), minlength=tree.n_leaves))

    def cost(self, width: int) -> float:
        """Microseconds to move the rows to the leaves, search them and merge the lists."""
        cost = np.sum(self.loads * (2 + 0.005 * width + search_cost(self.loads, width)))
        # One leaf keeps one core busy, and only one.
        return float(cost if self.tree.levels else 2 * cost)


def choose_cover(
    survey: GraphSurvey, truth: TrueNeighbors, k: int, max_rows: int, seed: int, wanted: float
) -> Cover:
    """Try ever larger leaves on `truth`, until a cover is good and the next would cost more.

    In a good cover, the `wanted` share of the true neighbours meet in some leaf. Rows on a surface
    of few dimensions get small leaves; rows without structure, as large as `max_rows` allows.
    """
    n_rows, width = survey.n_distinct, survey.width
    covers = [Cover(CentreTree(), 1, np.array([n_rows]))] if n_rows <= max_rows else []
    # Leaves of under a tile of rows save less than it costs to find them.
    n_leaves = min(_most_leaves(survey), ceil(n_rows / min(TILE, max(max_rows / 6, k + 1))))
    while True:
        tried = _covers(survey, truth, n_leaves, k, seed)
        fitting = [each for each in tried if each.loads.mean() <= 0.6 * max_rows]
        covers += fitting if fitting or covers else tried[:2]
        best = min(covers, key=lambda each: (-min(each.recall, wanted), each.cost(width)))
        n_leaves //= 3
        is_good = best.recall >= wanted and best.cost(width) < 1.2 * tried[1].cost(width)
        if is_good or n_leaves < 4 or len(fitting) < 2:
            return best


def _most_leaves(survey: GraphSurvey) -> int:
    """How many centres the sample can place, and a task can carry."""
    return max(1, min(len(survey.sample_rows) // 6, TASK_BYTES // (8 * survey.sample.shape[1])))


def _covers(
    survey: GraphSurvey, truth: TrueNeighbors, n_leaves: int, k: int, seed: int
) -> list[Cover]:
    """One tree, with each number of copies."""
    # The rows of `truth` come first in the sample; a tree that had seen them would flatter itself.
    skipped = len(truth.rows) if len(survey.sample_rows) > 4 * len(truth.rows) else 0
    sample = survey.sample[skipped : skipped + 60 * n_leaves]
    rate = sample.shape[0] / survey.n_distinct
    # A leaf with fewer than k other rows would leave their lists short.
    tree = CentreTree.grow(sample, n_leaves, seed, fewest=ceil((k + 1) * min(1, 4 * rate)))
    leaves, own, theirs = (
        tree.nearest(X, _MOST_COPIES) for X in (sample, truth.points, truth.others)
    )
    meet = (own[:, None, :, None] == theirs[truth.nearest][:, :, None, :])[truth.nearest >= 0]
    covers = []
    for copies in range(1, _MOST_COPIES + 1):
        loads = np.bincount(leaves[:, :copies].ravel(), minlength=tree.n_leaves) / rate
        covers.append(Cover(tree, copies, loads, meet[:, :copies, :copies].any(axis=(1, 2)).mean()))
    return covers


@dataclass(frozen=True)
class Layout:
    """A cover in which leaf i belongs to the bucket `buckets[i]`.

    A leaf too large for any task, which a sample too small for the data can leave, is dealt out by
    hash into the shards `shards[leaf]:shards[leaf + 1]`, which then count as the leaves.
    """

    cover: Cover
    shards: np.ndarray
    buckets: np.ndarray

    @classmethod
    def of(cls, cover: Cover, n_buckets: int, most_rows: float = np.inf) -> Layout:
        """At most so many buckets, of similar loads."""
        n_shards = np.ceil(cover.loads / most_rows).astype(int).clip(1)
        loads = np.repeat(cover.loads / n_shards, n_shards)
        middles = (np.cumsum(loads) - loads / 2) / max(loads.sum(), 1)
        buckets = np.minimum((middles * n_buckets).astype(np.int64), n_buckets - 1)
        buckets = np.unique(buckets, return_inverse=True)[1].astype(np.int32)
        return cls(cover, np.cumsum([0, *n_shards]), buckets)

    @property
    def n_buckets(self) -> int:
        return int(self.buckets[-1]) + 1

    @property
    def name(self) -> str:
        """Work that was kept under one layout is of no use under another."""
        return tokenize(self.cover.tree.levels, self.cover.copies, self.shards, self.buckets)[:12]

    def leaves(self, space: GraphSpace, X: Matrix, identities: np.ndarray | int = 0) -> np.ndarray:
        """The leaves of each row, as an array of shape (rows, copies). The first is its *home*."""
        leaves = self.cover.tree.nearest(X, self.cover.copies, space)
        turn = (np.reshape(identities, (-1, 1)) >> 33).astype(np.int32)
        return (self.shards[leaves] + turn % np.diff(self.shards)[leaves]).astype(np.int32)
