"""Choose the cells to search, and how many of them each row is copied to."""

from __future__ import annotations

from dataclasses import dataclass
from math import ceil

import numpy as np

from .._types import Matrix
from .cells import CellTree, grow_tree, pack
from .recall import RecallSample
from .search import search_cost
from .survey import GraphSurvey

# The cheapest layout is taken in which this share of the true neighbours meet in some cell.
_WANTED_RECALL = 0.99
_MOST_COPIES = 4
_FINEST_ROWS = 600
_CELL_BYTES = 192 * 2**20
_CELL_ROWS = 100_000
# A search that is over in this many microseconds is not worth cutting up.
_BRIEF = 500_000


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
