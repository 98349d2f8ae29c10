"""Cut space into cells, by a tree of k-means centres that is learnt from a sample.

A search for neighbours copies each row to its few nearest cells. The true neighbours of a few rows
decide how many cells and copies there are, and later measure the recall.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from math import ceil, log

import numpy as np
from scipy import sparse

from .._core.block import Block, positions_by_value, stack
from .._core.spatial import k_means
from .._passes.rows import Rows
from .._types import Matrix
from .points import GraphSpace, GraphSurvey, moved, origin_of, squared_norms
from .search import TILE, empty_shortlist, listed_distances, nearest_candidates, offer, search_cost

_BRANCHES = 200
# Nodes followed down from each level: the nearest cell is often not under the nearest node.
_BEAM = 6
_LLOYD_STEPS = 5

# The cheapest layout is taken in which this share of the true neighbours meet in some cell.
_WANTED_RECALL = 0.99
_MOST_COPIES = 4
_FINEST_ROWS = 600
_CELL_BYTES = 192 * 2**20
_CELL_ROWS = 100_000
# A search that is over in this many microseconds is not worth cutting up.
_BRIEF = 500_000


@dataclass(frozen=True)
class CellTree:
    """Levels of centres; node i has the children `bounds[i]:bounds[i + 1]` of the next level.

    The cells are the nodes of the last level. Cells with close numbers tend to be close in space.
    """

    origin: np.ndarray | None
    centres: list[np.ndarray]
    bounds: list[np.ndarray]

    @property
    def n_cells(self) -> int:
        return len(self.centres[-1])

    def nearest(self, points: Matrix, count: int) -> np.ndarray:
        """The `count` nearest cells of each point, nearest first; -1 where there are fewer."""
        points = moved(points, self.origin)
        nodes, buffer = np.zeros((points.shape[0], 1), np.int64), np.empty(TILE**2)
        for centres, bounds in zip(self.centres, self.bounds, strict=True):
            width = count if centres is self.centres[-1] else max(count, _BEAM)
            children = empty_shortlist(len(nodes), width, np.float64)
            for node, places in positions_by_value(nodes.ravel()):
                if node >= 0:
                    rows = places // nodes.shape[1]
                    own = centres[bounds[node] : bounds[node + 1]]
                    offer(children, points, rows, own, int(bounds[node]), buffer)
            nodes = children[1]
        return nodes.astype(np.int32)


def grow_tree(sample: Matrix, n_cells: int, seed: int, fewest: int = 1) -> CellTree:
    """About `n_cells` cells that hold similar shares of `sample`, and `fewest` rows or more."""
    rng = np.random.default_rng(seed)
    origin = origin_of(sample)
    sample = moved(sample, origin)
    n_cells = max(1, min(n_cells, sample.shape[0]))
    depth = max(1, ceil(log(n_cells) / log(_BRANCHES)))
    groups = [np.arange(sample.shape[0])]
    levels, bounds = [], []
    for remaining in range(depth, 0, -1):
        centres, next_groups = [], []
        for rows in groups:
            count = round((n_cells * len(rows) / sample.shape[0]) ** (1 / remaining))
            found, labels = _clusters(sample[rows], count, fewest, rng)
            centres.append(found)
            next_groups += [rows[members] for _, members in positions_by_value(labels)]
        levels.append(np.concatenate(centres))
        bounds.append(np.cumsum([0, *map(len, centres)]))
        groups = next_groups
    return CellTree(origin, levels, bounds)


@dataclass(frozen=True)
class Buckets:
    """Every row in one cell of `tree`, and cell c in the task `of_cell[c]`."""

    tree: CellTree | None
    of_cell: np.ndarray

    @property
    def count(self) -> int:
        return int(self.of_cell[-1]) + 1

    def cells(self, space: GraphSpace, block: Block) -> np.ndarray:
        cells = np.zeros(len(block), np.int32)
        if self.tree is not None:
            for span, points in space.tiles(block.X):
                cells[span] = self.tree.nearest(points, 1)[:, 0]
        return cells


def compact_buckets(survey: GraphSurvey, n_cells: int, n_buckets: int) -> Buckets:
    """About so many cells and buckets. Few of the graph's edges run between buckets."""
    n_cells = min(survey.most_cells, n_cells)
    if n_cells < 2:
        return Buckets(None, np.zeros(1, np.int32))
    sample = survey.sample[: max(2_000, 30 * n_cells)]
    tree = grow_tree(sample, n_cells, seed=0)
    loads = np.bincount(tree.nearest(sample, 1).ravel(), minlength=tree.n_cells)
    return Buckets(tree, pack(loads, n_buckets))


def pack(loads: np.ndarray, n_buckets: int) -> np.ndarray:
    """A bucket for each cell: runs of neighbouring cells of similar total load, numbered from 0."""
    middles = (np.cumsum(loads) - loads / 2) / max(loads.sum(), 1)
    buckets = np.minimum((middles * n_buckets).astype(np.int64), n_buckets - 1)
    return np.unique(buckets, return_inverse=True)[1].astype(np.int32)


def _clusters(
    points: Matrix, count: int, fewest: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Centres that each have `fewest` points or more, and each point's centre."""
    n_rows = points.shape[0]
    start = points[rng.choice(n_rows, min(max(count, 1), n_rows), replace=False)]
    centres = k_means(points, start, _LLOYD_STEPS)
    sizes = np.bincount(nearest_candidates(points, [centres], 1)[1][:, 0], minlength=len(centres))
    centres = centres[sizes >= min(fewest, sizes.max())]
    used, labels = np.unique(nearest_candidates(points, [centres], 1)[1], return_inverse=True)
    return centres[used], labels.ravel()


@dataclass(frozen=True)
class RecallSample:
    """Query i is row `rows[i]`, at `points[i]`. Its true neighbours are `others[nearest[i]]`."""

    rows: np.ndarray
    points: Matrix
    others: Matrix
    nearest: np.ndarray
    distances: np.ndarray

    def best_recalls(self, tree: CellTree, most_copies: int) -> list[float]:
        """The share of true neighbours that meet in a cell, with 1, 2, ... copies of each row."""
        own = tree.nearest(self.points, most_copies)[:, None, :, None]
        theirs = tree.nearest(self.others, most_copies)[self.nearest][:, :, None, :]
        meet = ((own == theirs) & (own >= 0))[self.nearest >= 0]
        return [meet[:, :c, :c].any(axis=(1, 2)).mean() for c in range(1, most_copies + 1)]

    def recall(self, found: np.ndarray, space: GraphSpace) -> float:
        """The share of listed distances within the true k-th, so that ties count either way."""
        exists = self.nearest >= 0
        reach = space.reported(np.where(exists, self.distances, 0).max(axis=1, keepdims=True))
        return float((found <= reach * (1 + 1e-5))[exists].mean()) if exists.any() else 1.0


def sample_recall(rows: Rows, space: GraphSpace, survey: GraphSurvey, k: int) -> RecallSample:
    """One pass that compares the first rows of the survey's sample with every row."""
    count = int(np.clip(3_000 // k, 50, 300))
    # Each query finds itself too.
    queries, width = survey.sample[:count], k + 1
    join = partial(_join, space, queries, width)
    others = rows.reduce("graph-recall", _near_points, space, queries, width, combine=join)
    scores, nearest = _nearest(queries, others, width)
    if sparse.issparse(others):
        distances = np.sqrt(np.maximum(2 * scores + squared_norms(queries)[:, None], 0))
    else:
        distances = listed_distances(queries, others, nearest)
    order = np.arange(len(nearest))[:, None], np.argsort(distances, kind="stable")[:, 1:]
    return RecallSample(
        survey.sample_rows[:count], queries, others, nearest[order], distances[order]
    )


def _near_points(block: Block, space: GraphSpace, queries: Matrix, width: int) -> Matrix:
    """The points of the block that are among the `width` nearest of some query."""
    # Duplicates would fill the lists.
    _, distinct = np.unique(space.identities(block.X), return_index=True)
    X = block.X if len(distinct) == len(block) else block.X[np.sort(distinct)]
    origin = origin_of(queries)
    tiles = (moved(points, origin) for _, points in space.tiles(X))
    _, found = nearest_candidates(moved(queries, origin), tiles, width)
    return space.points(X[np.unique(found[found >= 0])])


def _join(space: GraphSpace, queries: Matrix, width: int, a: Matrix, b: Matrix) -> Matrix:
    points = stack([a, b])
    points = points[np.unique(space.identities(points), return_index=True)[1]]
    _, found = _nearest(queries, points, width)
    return points[np.unique(found[found >= 0])]


def _nearest(queries: Matrix, points: Matrix, width: int) -> tuple[np.ndarray, np.ndarray]:
    origin = origin_of(queries)
    return nearest_candidates(moved(queries, origin), [moved(points, origin)], width)


@dataclass(frozen=True)
class Layout:
    """Each row goes to `copies` cells of `tree`, and each cell to the task `buckets[cell]`.

    A cell too large for any task, which a sample too small for the data can leave, is dealt out
    by hash into the shards `shards[cell]:shards[cell + 1]`, which then count as the cells.
    `recall` is the share of true neighbours that meet in some cell.
    """

    tree: CellTree | None = None
    copies: int = 1
    shards: np.ndarray | None = None
    buckets: np.ndarray | None = None
    recall: float = 1.0

    @property
    def n_buckets(self) -> int:
        return 1 if self.buckets is None else int(self.buckets[-1]) + 1

    def place(self, points: Matrix, identities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The cells of each point and the buckets of those cells, both (n, copies)."""
        if self.tree is None or self.shards is None or self.buckets is None:
            everywhere = np.zeros((len(identities), 1), np.int32)
            return everywhere, everywhere
        cells = self.tree.nearest(points, self.copies)
        cells = np.where(cells < 0, cells[:, :1], cells)
        turn = (identities >> np.uint64(33)).astype(np.int32)[:, None]
        cells = self.shards[cells] + turn % np.diff(self.shards)[cells]
        return cells.astype(np.int32), self.buckets[cells]


@dataclass(frozen=True)
class _Option:
    tree: CellTree | None
    copies: int
    loads: np.ndarray
    recall: float
    cost: float

    @property
    def rank(self) -> tuple[float, float]:
        return -min(self.recall, _WANTED_RECALL), self.cost


def default_cell_rows(survey: GraphSurvey) -> int:
    return max(1_000, min(_CELL_ROWS, _CELL_BYTES // (8 * survey.width)))


def fits_one_cell(survey: GraphSurvey, max_rows: int) -> bool:
    """Whether one exact search of everything is quick."""
    n_rows = survey.n_distinct
    return n_rows <= max_rows and n_rows * search_cost(n_rows, survey.width) < _BRIEF


def choose_layout(
    survey: GraphSurvey, truth: RecallSample, k: int, max_rows: int, threads: int, seed: int
) -> Layout:
    """Try ever larger cells on `truth`, until a layout is good and the next would cost more.

    Rows on a surface of few dimensions get small cells and two copies. Rows without structure get
    cells as large as `max_rows` allows. `threads` affects only how cells are packed into tasks.
    """
    n_rows = survey.n_distinct
    options = []
    if n_rows <= max_rows:
        # One cell keeps one core busy, and only one.
        options.append(_Option(None, 1, np.array([n_rows]), 1.0, 2 * _cost(survey, n_rows)))
    n_cells = min(survey.most_cells, ceil(n_rows / min(_FINEST_ROWS, max(max_rows / 6, k + 1))))
    while True:
        tried = _options(survey, truth, n_cells, k, seed)
        fitting = [o for o in tried if o.loads.mean() <= 0.6 * max_rows]
        options += fitting if fitting or options else tried[:2]
        best = min(options, key=lambda option: option.rank)
        n_cells //= 3
        good = best.recall >= _WANTED_RECALL and best.cost < 1.2 * tried[1].cost
        if good or n_cells < 4 or len(fitting) < 2:
            break
    if best.tree is None:
        return Layout()
    n_shards = np.ceil(best.loads / (3 * max(max_rows, survey.bucket_rows))).astype(int).clip(1)
    loads = np.repeat(best.loads / n_shards, n_shards)
    buckets = pack(loads, survey.n_buckets(loads.sum(), threads))
    return Layout(best.tree, best.copies, np.cumsum([0, *n_shards]), buckets, best.recall)


def _options(
    survey: GraphSurvey, truth: RecallSample, n_cells: int, k: int, seed: int
) -> list[_Option]:
    """One tree, with each number of copies."""
    # The rows of `truth` come first in the sample; a tree that had seen them would flatter itself.
    skipped = len(truth.rows) if len(survey.sample_rows) > 4 * len(truth.rows) else 0
    sample = survey.sample[skipped : skipped + 60 * n_cells]
    rate = sample.shape[0] / survey.n_distinct
    # A cell with fewer than k other rows would leave their lists short.
    tree = grow_tree(sample, n_cells, seed, fewest=ceil((k + 1) * min(1, 4 * rate)))
    cells = tree.nearest(sample, _MOST_COPIES)
    options = []
    for copies, recall in enumerate(truth.best_recalls(tree, _MOST_COPIES), 1):
        chosen = cells[:, :copies]
        loads = np.bincount(chosen[chosen >= 0], minlength=tree.n_cells) / rate
        options.append(_Option(tree, copies, loads, recall, _cost(survey, loads)))
    return options


def _cost(survey: GraphSurvey, loads: np.ndarray | float) -> float:
    """Microseconds to move the rows to cells of these sizes, search them and merge the lists."""
    return float(np.sum(loads * (2 + 0.005 * survey.width + search_cost(loads, survey.width))))
