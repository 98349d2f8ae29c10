"""A binary tree that cuts points into cells of equal size, across their longest direction."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numba
import numpy as np

from .._data.hashing import mix, row_hashes

# A rough direction is enough, and lets trees with different seeds cut in different places.
_SAMPLE_ROWS, _POWER_STEPS = 256, 3
_FASTMATH = {"contract", "reassoc"}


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
        return cls(*_grow(points, order, leaf_rows))

    @property
    def n_leaves(self) -> int:
        return len(self.children) + 1

    def leaves(self, points: np.ndarray) -> np.ndarray:
        """The leaf of each point."""
        if points.shape[1] != self.directions.shape[1]:
            raise ValueError(f"The tree takes points of {self.directions.shape[1]} coordinates.")
        return _route(_plain(points), self.directions, self.thresholds, self.children)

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


@numba.njit(nogil=True, cache=True, fastmath=_FASTMATH)
def _project(points: np.ndarray, i: int, directions: np.ndarray, node: int) -> float:
    # Products of float32 values are exact in float64, so the order of the sum hardly matters.
    total = 0.0
    for j in range(points.shape[1]):
        total += np.float64(points[i, j]) * np.float64(directions[node, j])
    return total


@numba.njit(nogil=True, cache=True)
def _route(
    points: np.ndarray, directions: np.ndarray, thresholds: np.ndarray, children: np.ndarray
) -> np.ndarray:
    leaves = np.empty(len(points), np.intp)
    for i in range(len(points)):
        node = 0 if len(children) else -1
        while node >= 0:
            node = children[node, int(_project(points, i, directions, node) > thresholds[node])]
        leaves[i] = ~node
    return leaves


@numba.njit(nogil=True, cache=True, fastmath=_FASTMATH)
def _leading_direction(points: np.ndarray, rows: np.ndarray, out: np.ndarray) -> bool:
    """Power steps on the first rows, from the line between two. False if all rows are equal."""
    n_columns, size = points.shape[1], min(len(rows), _SAMPLE_ROWS)
    direction, length = np.zeros(n_columns), 0.0
    for row in rows[1:]:
        for j in range(n_columns):
            direction[j] = np.float64(points[row, j]) - points[rows[0], j]
            length += direction[j] ** 2
        if length > 0:
            break
    if length == 0:
        return False
    mean = np.zeros(n_columns)
    for row in rows[:size]:
        for j in range(n_columns):
            mean[j] += points[row, j]
    mean /= size
    for _ in range(_POWER_STEPS):
        image, square = np.zeros(n_columns), 0.0
        for row in rows[:size]:
            along = 0.0
            for j in range(n_columns):
                along += (points[row, j] - mean[j]) * direction[j]
            for j in range(n_columns):
                image[j] += along * (points[row, j] - mean[j])
        for j in range(n_columns):
            square += image[j] ** 2
        if square == 0:
            break
        direction, length = image, square
        direction /= np.sqrt(length)
        length = 1.0
    for j in range(n_columns):
        out[j] = direction[j] / np.sqrt(length)
    return True


@numba.njit(nogil=True, cache=True)
def _cut(values: np.ndarray, n_below: int) -> float:
    """The middle of the gap between values that leaves nearest `n_below` of them below it.

    It is infinite if there is no gap.
    """
    pivot = np.partition(values, n_below)[n_below]
    smaller, larger, n_smaller, n_larger = -np.inf, np.inf, 0, 0
    for value in values:
        if value < pivot:
            smaller, n_smaller = max(smaller, value), n_smaller + 1
        elif value > pivot:
            larger, n_larger = min(larger, value), n_larger + 1
    below_is_nearer = n_below - n_smaller <= len(values) - n_larger - n_below
    return (pivot + (smaller if n_smaller and (below_is_nearer or not n_larger) else larger)) / 2


@numba.njit(nogil=True, cache=True)
def _grow(
    points: np.ndarray, order: np.ndarray, leaf_rows: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    room = 2 * len(points) // leaf_rows + 1
    directions = np.empty((room, points.shape[1]), np.float32)
    thresholds, children = np.empty(room), np.empty((room, 2), np.int32)
    n_nodes = n_leaves = 0
    # A span of `order`, then the node and the side that it hangs from.
    pending = [(0, len(points), -1, 0)]
    while pending:
        start, stop, parent, side = pending.pop()
        if n_nodes == len(children):
            directions = np.concatenate((directions, directions))
            thresholds = np.concatenate((thresholds, thresholds))
            children = np.concatenate((children, children))
        rows, child = order[start:stop], ~n_leaves
        if len(rows) > leaf_rows and _leading_direction(points, rows, directions[n_nodes]):
            values = np.array([_project(points, row, directions, n_nodes) for row in rows])
            # Each side gets whole leaves, so that all leaves end up about as large.
            parts = -(-len(rows) // leaf_rows)
            thresholds[n_nodes] = _cut(values, len(rows) * (parts // 2) // parts)
            below, above = rows[values <= thresholds[n_nodes]], rows[values > thresholds[n_nodes]]
            if len(above):
                for k, row in enumerate(np.concatenate((below, above))):
                    rows[k] = row
                child, middle = n_nodes, start + len(below)
                pending.append((middle, stop, child, 1))
                pending.append((start, middle, child, 0))
                n_nodes += 1
        n_leaves += child < 0
        if parent >= 0:
            children[parent, side] = child
    return directions[:n_nodes].copy(), thresholds[:n_nodes].copy(), children[:n_nodes].copy()
