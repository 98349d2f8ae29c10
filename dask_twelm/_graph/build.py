"""One kNN graph of all rows: copy rows to cells, search each cell, merge each row's lists."""

from __future__ import annotations

from functools import partial

import numpy as np

from .._core.block import Block, positions_by_value
from .._passes.exchange import Flow, Records
from .._passes.rows import Rows
from .._passes.runner import Graph
from .._warnings import warn
from .layout import Layout, choose_layout, default_cell_rows, fits_one_cell
from .points import Space
from .recall import RecallSample, sample_recall
from .search import search_cell
from .shortlist import empty_shortlist, merge_into
from .survey import GraphSurvey, owners

_LOW_RECALL = 0.8


def build_lists(
    rows: Rows, space: Space, survey: GraphSurvey, k: int, max_cell_rows: int | None, seed: int
) -> tuple[Graph, float]:
    """Find the `k` nearest distinct other rows of every row, and the recall of that search.

    The lists stay where they were computed: records for each part of `rows`, with the columns
    `index`, `first` (the first row equal to this one), `neighbors` and `distances`.
    """
    if max_cell_rows is not None and max_cell_rows < 2 * (k + 1):
        raise ValueError(
            f"max_cell_rows={max_cell_rows} leaves no room for {k} neighbours. "
            f"Raise it to {2 * (k + 1)} or more, or lower n_neighbors."
        )
    runner, max_rows = rows.runner, max_cell_rows or max(default_cell_rows(survey), 8 * (k + 1))
    layout, truth = Layout(), None
    if not fits_one_cell(survey, max_rows):
        truth = sample_recall(rows, space, survey, k)
        with runner.progress.phase("graph-layout"):
            layout = choose_layout(survey, truth, k, max_rows, runner.threads, seed)
    n_cells = 1 if layout.buckets is None else len(layout.buckets)
    runner.progress.say(f"graph: {n_cells} cells, each row in {layout.copies}")

    flow = Flow(runner, layout.copies * (survey.n_bytes + 12 * k * survey.n_rows))
    routed = rows.feed(flow, "graph-route", _route, space, layout)
    buckets = flow.exchange(flow.pick(routed, 0), layout.n_buckets)
    search = partial(_search_bucket, space, k, max_rows, seed, survey.part_ends)
    found = flow.exchange(flow.map("graph-search", search, buckets), len(rows))
    merged = flow.map("graph-merge", partial(_merge, space), flow.pick(routed, 1), found)
    parts = flow.hold("graph-search", merged)

    recall = 1.0 if truth is None else _measure_recall(rows, parts, truth, space)
    if recall < _LOW_RECALL:
        warn(
            f"The neighbour graph holds only about {recall:.0%} of the true nearest neighbours. "
            f"{_remedy(layout.recall, recall, max_rows, k)} Fewer features, say by PCA, help too."
        )
    return parts, recall


def _remedy(in_same_cell: float, found: float, max_rows: int, k: int) -> str:
    """Neighbours are lost between the cells, or by NN-descent within them."""
    if in_same_cell**2 <= found:
        return (
            f"They lie in other cells: set max_cell_rows={4 * max_rows}, for more time and memory."
        )
    return (
        "The approximate search missed them, and finds more with longer lists: call "
        f"nearest_neighbors with n_neighbors={max(3 * k, 50)}, and use its first {k} or pass it "
        "as graph."
    )


def _route(block: Block, space: Space, layout: Layout) -> tuple[Records, Records]:
    """The distinct rows, addressed to their buckets; and for every row, which one represents it."""
    identities = space.identities(block.X)
    cells, buckets = np.empty((2, len(block), layout.copies), np.int32)
    for span, points in space.tiles(block.X):
        cells[span], buckets[span] = layout.place(points, identities[span])
    _, distinct, inverse = np.unique(identities, return_index=True, return_inverse=True)

    # A row travels once to a bucket, however many of that bucket's cells it is in.
    repeated = np.tril(buckets[distinct, :, None] == buckets[distinct, None, :], -1).any(axis=2)
    sent, copy = np.nonzero(~repeated)
    rows = distinct[sent]
    to = buckets[rows, copy]
    outgoing = Records(
        to=to,
        X=block.X[rows],
        index=block.index[rows],
        identity=identities[rows],
        cells=np.where(buckets[rows] == to[:, None], cells[rows], -1),
    )
    return outgoing, Records(index=block.index, representative=distinct[inverse].astype(np.int32))


def _search_bucket(
    space: Space, k: int, max_rows: int, seed: int, part_ends: np.ndarray, bucket: Records
) -> Records:
    """Each row's best neighbours within the cells of one bucket, addressed to the row's part."""
    index, copies = bucket["index"], bucket["cells"].shape[1]
    # Parts arrive in order, so the first of equal rows is the earliest. Sorting by identity makes
    # a cell the same array whatever the chunks.
    _, distinct, inverse = np.unique(bucket["identity"], return_index=True, return_inverse=True)
    distances, neighbors = empty_shortlist(len(distinct), k, np.float32)
    for cell, places in positions_by_value(bucket["cells"][distinct].ravel() + 1):
        if cell > 0:
            members = np.unique(places // copies)
            rows = distinct[members]
            points = space.points(bucket["X"][rows])
            lengths, found = search_cell(points, k, max_rows=max_rows, seed=seed)
            found = np.where(found >= 0, index[rows][found], -1)
            merge_into(distances, neighbors, members, lengths, found)
    return Records(
        to=owners(part_ends, index),
        index=index,
        first=index[distinct][inverse],
        neighbors=neighbors[inverse],
        distances=distances[inverse],
    )


def _merge(space: Space, part: Records, found: Records) -> Records:
    """The final lists of one part. Equal rows get the same list."""
    index, representative = part["index"], part["representative"]
    rows = np.searchsorted(index, found["index"])
    distances, neighbors = empty_shortlist(len(index), found["neighbors"].shape[1], np.float32)
    merge_into(distances, neighbors, rows, found["distances"], found["neighbors"])
    first = index.copy()
    np.minimum.at(first, rows, found["first"])
    return Records(
        index=index,
        first=first[representative],
        neighbors=neighbors[representative],
        distances=space.reported(distances[representative]),
    )


def _measure_recall(rows: Rows, parts: Graph, truth: RecallSample, space: Space) -> float:
    flow = Flow(rows.runner)
    keys = flow.map("graph-recall", partial(_distances_of, truth.rows), flow.adopt(parts))
    found = flow.reduce("graph-recall", keys, lambda a, b: np.concatenate([a, b]))
    return truth.recall(found[np.argsort(np.argsort(truth.rows))], space)


def _distances_of(wanted: np.ndarray, lists: Records) -> np.ndarray:
    return lists["distances"][np.isin(lists["index"], wanted)]
