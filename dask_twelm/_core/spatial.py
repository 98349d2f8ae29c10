"""Divide points by where they lie: a balanced binary tree, and k-means."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import sparse

from .._jit import compiled
from .._threads import map_threads
from .._types import Matrix
from .block import dense, spans
from .codec import require, require_array, stored
from .hashing import mix, row_hashes

# A rough direction is enough, and lets trees with different seeds cut in different places.
_SAMPLE_ROWS = 256


@stored("tree")
@dataclass(frozen=True, eq=False)
class Tree:
    """Node k sends a point z to `children[k, 1]` if z·`directions[k]` > `thresholds[k]`.

    Otherwise it goes to `children[k, 0]`. A child below zero is the leaf `~child`. Node 0 is the
    root, and a tree without nodes has the one leaf 0.
    """

    directions: np.ndarray
    thresholds: np.ndarray
    children: np.ndarray

    @classmethod
    def grow(
        cls, points: np.ndarray, leaf_rows: int, seed: int, keys: np.ndarray | None = None
    ) -> Tree:
        """Split near the median of the leading principal direction, down to `leaf_rows` points.

        Equal points stay together, so only a leaf that holds copies of one point can be larger.
        The order of the points does not matter: they are sampled by their integer `keys`, which
        are hashes of the points unless given.
        """
        points = _plain(points)
        order = np.argsort(mix(row_hashes(points) if keys is None else keys, seed))
        directions: list[np.ndarray] = []
        thresholds: list[float] = []
        # The first entry takes the root; node k's children follow at 2k + 1 and 2k + 2.
        children, n_leaves, pending = [0], 0, [(order, 0)]
        while pending:
            rows, place = pending.pop()
            direction = _leading_direction(points, rows) if len(rows) > leaf_rows else None
            threshold = np.inf
            if direction is not None:
                stump = cls(direction[None], np.zeros(1), np.array([[~0, ~1]], np.int32))
                values = stump._descend(points, rows)[1]
                # Each side gets whole leaves, so that all leaves end up about as large.
                parts = -(-len(rows) // leaf_rows)
                threshold = _cut(values, len(rows) * (parts // 2) // parts)
            if direction is None or threshold == np.inf:
                children[place], n_leaves = ~n_leaves, n_leaves + 1
                continue
            children[place], above = len(directions), values > threshold
            pending += [(rows[above], len(children) + 1), (rows[~above], len(children))]
            directions.append(direction)
            thresholds.append(threshold)
            children += [0, 0]
        return cls(
            np.array(directions, np.float32).reshape(-1, points.shape[1]),
            np.array(thresholds, float),
            np.array(children[1:], np.int32).reshape(-1, 2),
        )

    def check(self) -> None:
        count = len(self.children)
        require_array(self.children, "i", count, 2)
        require_array(self.directions, "f", count, None)
        require_array(self.thresholds, "f", count)
        # A child comes after its parent, so no path is endless.
        is_later = (self.children > np.arange(count)[:, None]) & (self.children < count)
        require(np.where(self.children < 0, ~self.children <= count, is_later).all())

    @property
    def n_leaves(self) -> int:
        return len(self.children) + 1

    def leaves(self, points: np.ndarray) -> np.ndarray:
        """The leaf of each point."""
        if points.shape[1] != self.directions.shape[1]:
            raise ValueError(f"The tree takes points of {self.directions.shape[1]} coordinates.")
        return self._descend(_plain(points), np.arange(len(points)))[0]

    def _descend(self, points: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        found = np.empty(len(rows), np.intp), np.empty(len(rows))
        _descend(points, rows, self.directions, self.thresholds, self.children, *found)
        return found

    def members(self, points: np.ndarray) -> list[np.ndarray]:
        """For each leaf, the positions of its points, in rising order."""
        leaves = self.leaves(points)
        ends = np.cumsum(np.bincount(leaves, minlength=self.n_leaves))
        return np.split(np.argsort(leaves, kind="stable"), ends[:-1])

    def graft(self, branches: Sequence[Tree]) -> Tree:
        """Put a tree in the place of each leaf. The new leaves are numbered branch by branch."""
        n_nodes = np.array([len(branch.children) for branch in branches])
        first_node = len(self.children) + np.cumsum(n_nodes) - n_nodes
        first_leaf = np.cumsum(n_nodes + 1) - (n_nodes + 1)
        children = [self.children.copy()]
        at_leaf = self.children < 0
        roots = np.where(n_nodes > 0, first_node, ~first_leaf)
        children[0][at_leaf] = roots[~self.children[at_leaf]]
        for branch, node, leaf in zip(branches, first_node, first_leaf, strict=True):
            children.append(branch.children + np.where(branch.children < 0, -leaf, node))
        return Tree(
            np.concatenate([tree.directions for tree in (self, *branches)]),
            np.concatenate([tree.thresholds for tree in (self, *branches)]),
            np.concatenate(children).astype(np.int32),
        )


def _plain(points: np.ndarray) -> np.ndarray:
    """One layout, so that one compiled loop serves every caller."""
    return np.require(points, np.float32, ["C", "W"])


@compiled(fastmath={"contract", "reassoc"})
def _descend(
    points: np.ndarray,
    rows: np.ndarray,
    directions: np.ndarray,
    thresholds: np.ndarray,
    children: np.ndarray,
    leaves: np.ndarray,
    values: np.ndarray,
) -> None:
    """For some rows, the leaf, and the product with the direction of the last node on the way."""
    for i in range(len(rows)):
        row, node, total = rows[i], 0 if len(children) else -1, 0.0
        while node >= 0:
            # Products of float32 values are exact in float64, so their order hardly matters.
            total = 0.0
            for j in range(points.shape[1]):
                total += np.float64(points[row, j]) * np.float64(directions[node, j])
            node = children[node, 1] if total > thresholds[node] else children[node, 0]
        leaves[i], values[i] = ~node, total


def _leading_direction(points: np.ndarray, rows: np.ndarray, n_steps: int = 3) -> np.ndarray | None:
    """Power steps on the first rows, from the line between two. None if all rows are equal."""
    for others in (rows[1:2], rows):
        if (differs := (points[others] != points[rows[0]]).any(axis=1)).any():
            break
    else:
        return None
    some = points.take(rows[:_SAMPLE_ROWS], axis=0).astype(float)
    direction = points[others[differs.argmax()]] - some[0]
    some -= np.full(len(some), 1 / len(some)) @ some
    for _ in range(n_steps):
        image = some @ direction @ some
        direction = image / length if (length := math.sqrt(image @ image)) else direction
    return (direction / math.sqrt(direction @ direction)).astype(np.float32)


def _cut(values: np.ndarray, n_below: int) -> float:
    """The middle of the gap between values that leaves nearest `n_below` of them below it.

    It is infinite if there is no gap.
    """
    pivot = np.partition(values, n_below)[n_below]
    smaller, larger = values[values < pivot], values[values > pivot]
    below_is_nearer = n_below - len(smaller) <= len(values) - len(larger) - n_below
    if len(smaller) and (below_is_nearer or not len(larger)):
        return (pivot + smaller.max()) / 2
    return (pivot + larger.min(initial=np.inf)) / 2


def k_means(points: Matrix, start: Matrix, n_steps: int, dtype: type = np.float64) -> np.ndarray:
    """Lloyd's steps from the centres `start`, comparing distances in `dtype`.

    A few steps from random rows leave the centres about as dense as the data. k-means++ would
    spend its centres on outliers, and leave the bulk of the rows in one huge cluster.
    """
    centres, n_rows, tile_rows = dense(start).copy(), points.shape[0], 1_024
    unit = abs(points).max() or 1.0
    # With a column of ones, one product ranks the centres.
    join = partial(sparse.hstack, format="csr") if sparse.issparse(points) else np.hstack
    extended: Matrix = join([points / unit, np.ones((n_rows, 1))]).astype(dtype)
    tiles = [extended[span] for span in spans(n_rows, tile_rows)]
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


def near_groups(
    points: Matrix, size: int, batch_rows: int | None = None, alone: np.ndarray | None = None
) -> np.ndarray:
    """Disjoint groups of `size` near points, as positions of shape (groups, size).

    Their means can be stored in the place of rows. Groups that overlapped could be solved for their
    rows, so a few points are left over. Groups are sought within the leaves of a tree, or else
    among `batch_rows` consecutive points; they come in the order of their first point. A point
    that stands for enough rows `alone` fills a group by itself.
    """
    everyone = np.arange(points.shape[0])
    if size == 1:
        return everyone[:, None]
    if batch_rows:
        batches = [everyone[span] for span in spans(len(everyone), batch_rows)]
    else:
        leaf_rows = max(_SAMPLE_ROWS, 4 * size)
        leaves = Tree.grow(np.asarray(points), leaf_rows, 0).members(np.asarray(points))
        batches = [at[span] for at in leaves for span in spans(len(at), leaf_rows)]
    alone = np.zeros(len(everyone), bool) if alone is None else alone
    groups = [everyone[alone, None].repeat(size, axis=1)]
    batches = [at[~alone[at]] for at in batches]
    for at in (at for at in batches if len(at) >= size):
        some = points[at].astype(float)
        apart = dense(some @ (-2 * some.T))
        lengths = np.diag(apart) / -2
        apart += lengths
        apart += lengths[:, None]
        # Rounded, so that the last bits of a product do not decide a tie.
        apart = (apart * (2**20 / (apart.max() or 1))).astype(np.int32)
        # The loneliest choose first, while their few neighbours are free.
        order = np.argsort(-np.partition(apart, size - 1)[:, size - 1], kind="stable")
        chosen = np.empty((len(at) // size, size), np.intp)
        _take_nearest(apart, order, np.zeros(len(at), bool), chosen)
        groups.append(at[chosen])
    found = np.vstack(groups)
    return found[np.argsort(found.min(axis=1))]


@compiled()
def _take_nearest(
    apart: np.ndarray, order: np.ndarray, taken: np.ndarray, groups: np.ndarray
) -> None:
    count, size = 0, groups.shape[1]
    for point in order:
        if count < len(groups) and not taken[point]:
            for member in range(size):
                best = point
                for other in range(len(order) if member else 0):
                    if not taken[other] and (
                        taken[best] or apart[point, other] < apart[point, best]
                    ):
                        best = other
                groups[count, member], taken[best] = best, True
            count += 1
