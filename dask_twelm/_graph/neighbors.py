"""The nearest neighbours of every row of a data set of any size.

Rows are copied to cells, each cell is searched, and each row's lists are merged.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from numbers import Integral

import dask
import dask.array as da
import numpy as np
from dask.task_spec import Task, TaskRef
from distributed import wait
from scipy import sparse
from sklearn.utils import check_scalar

from .._core.block import Block, n_bytes, positions_by_value
from .._core.hashing import seed_from
from .._passes.flow import Flow, Records
from .._passes.rows import Rows
from .._passes.runner import Graph, Runner, task_name
from .._storage.store import Store
from .._storage.zarr_writing import write_arrays
from .._tables.containers import as_table
from .._tables.table import Table
from .._types import Column, Input, Place, Seed, StorageOptions
from .._warnings import warn
from .cells import (
    Layout,
    RecallSample,
    choose_layout,
    default_cell_rows,
    fits_one_cell,
    sample_recall,
)
from .points import GraphSpace, GraphSurvey, owners, survey_points
from .search import empty_shortlist, merge_into, search_cell

METRICS = ("euclidean", "cosine")

_ARRAYS = ("indices", "distances", "first")
_MARK = "neighbor_graph"
_VERSION = 1
_LOCAL_BYTES = 2**18

_LOW_RECALL = 0.8


@dataclass(frozen=True, eq=False)
class NeighborGraph:
    """What `nearest_neighbors` returns. The arrays are lazy if X was, and after `load`.

    Equal rows count as one point, named by the first of them: they share one list, and never
    appear in it. Where X has too few distinct rows, lists end in -1, at an infinite distance.

    Attributes
    ----------
    indices : array of shape (n_rows, n_neighbors)
        The neighbours of each row, nearest first.
    distances : float32 array of shape (n_rows, n_neighbors)
    first : array of shape (n_rows,)
        The first row of X that equals each row; for most rows, itself.
    recall : float
        The share of true neighbours found, measured on up to 300 random rows.
    metric : str

    Examples
    --------
    >>> from dask_twelm import NeighborGraph, nearest_neighbors
    >>> nearest_neighbors([[0.0], [1.0], [3.0], [0.0]], 1).save("graph.zarr")
    >>> graph = NeighborGraph.load("graph.zarr")
    >>> graph.indices.compute().tolist()
    [[1], [0], [1], [1]]
    >>> graph.first.compute().tolist()  # the last row is a copy of the first
    [0, 1, 2, 0]
    """

    indices: Column = field(repr=False)
    distances: Column = field(repr=False)
    first: Column = field(repr=False)
    recall: float
    metric: str
    _fingerprint: int = field(repr=False)

    def save(
        self, path: Place, *, overwrite: bool = False, storage_options: StorageOptions = None
    ) -> None:
        """Write the graph to a Zarr group; the arguments are those of `write_zarr`."""
        facts = {
            "version": _VERSION,
            "recall": self.recall,
            "metric": self.metric,
            "fingerprint": f"{self._fingerprint:016x}",
        }
        write_arrays(
            path,
            {name: getattr(self, name) for name in _ARRAYS},
            attributes={_MARK: facts},
            overwrite=overwrite,
            storage_options=storage_options,
        )

    @classmethod
    def load(cls, path: Place, *, storage_options: StorageOptions = None) -> NeighborGraph:
        """Open a graph that `save` wrote."""
        store = Store(path, storage_options)
        if _MARK not in store.attributes:
            raise ValueError(f"{store.location} holds no graph. Write one with NeighborGraph.save.")
        arrays = {name: store.read(name) for name in _ARRAYS}
        facts = store.attributes[_MARK]
        if facts["version"] > _VERSION:
            raise ValueError(
                f"The graph in {store.location} is of a newer format. Upgrade dask_twelm."
            )
        fingerprint = int(facts["fingerprint"], 16)
        return cls(
            **arrays, recall=facts["recall"], metric=facts["metric"], _fingerprint=fingerprint
        )

    def _check_rows(self, survey: GraphSurvey) -> None:
        if survey.n_rows != self.indices.shape[0]:
            fault = f"has {self.indices.shape[0]} rows, but the data has {survey.n_rows}"
        elif survey.fingerprint != self._fingerprint:
            fault = "was built from rows that differ from these in content or order"
        else:
            return
        raise ValueError(
            f"The graph {fault}. Build it from the same rows, with those of X_unlabeled last."
        )


def nearest_neighbors(
    X: Input,
    n_neighbors: int = 7,
    *,
    metric: str = "euclidean",
    max_cell_rows: int | None = None,
    random_state: Seed = None,
) -> NeighborGraph:
    """Find each row's nearest other rows in the whole of X, whatever its chunks.

    Small inputs are searched exactly. Larger ones are cut into overlapping cells, which are
    searched on the active Client, else on local threads. A recall below 0.8 gives a warning.

    Parameters
    ----------
    X : array-like of shape (n_rows, n_features)
        Numbers, in any container that `fit` accepts. It is not scaled.
    n_neighbors : int, default=7
    metric : {"euclidean", "cosine"}, default="euclidean"
    max_cell_rows : int, optional
        The most rows that are searched together. Larger cells find more true neighbours in data
        without structure. The default is 100,000, or fewer to keep a cell under 200 MB.
    random_state : int, RandomState or None
        Fixes the cells, and with them the graph, for any chunking and any number of workers.

    Examples
    --------
    >>> from dask_twelm import nearest_neighbors
    >>> graph = nearest_neighbors([[0.0], [1.0], [3.0], [7.0]], n_neighbors=2)
    >>> graph.indices.tolist()
    [[1, 2], [0, 2], [1, 0], [2, 1]]
    >>> graph.distances[-1].tolist()
    [4.0, 6.0]
    """
    check_search(n_neighbors, metric, max_cell_rows)
    table, space, seed = as_table(X), GraphSpace(metric), seed_from(random_state)
    with runner_of(table) as runner:
        rows = Rows.open(runner, table.array).map(require_finite)
        survey = survey_points(rows, space, seed)
        parts, recall = build_lists(rows, space, survey, n_neighbors, max_cell_rows, seed)
        arrays = _columns(runner, parts, survey, n_neighbors)
        if not table.lazy:
            arrays = dask.compute(*arrays, scheduler=runner.client or "sync")
    indices, distances, first = arrays
    return NeighborGraph(indices, distances, first, recall, metric, survey.fingerprint)


def check_search(n_neighbors: int, metric: str, max_cell_rows: int | None) -> None:
    check_scalar(n_neighbors, "n_neighbors", Integral, min_val=1)
    if max_cell_rows is not None:
        check_scalar(max_cell_rows, "max_cell_rows", Integral, min_val=1)
    check_choice("metric", metric, METRICS)


def check_choice(name: str, value: str, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be {' or '.join(map(repr, choices))}, not {value!r}.")


def runner_of(table: Table) -> Runner:
    """Small arrays in memory are done before a cluster would have received them."""
    return Runner(local=not table.lazy and n_bytes(table.array) < _LOCAL_BYTES)


def require_finite(block: Block) -> Block:
    if not np.isfinite(block.X.data if sparse.issparse(block.X) else block.X).all():
        rows, columns, values = sparse.find(block.X.astype(float))
        at = np.isfinite(values).argmin()
        raise ValueError(
            f"X has NaN or infinity in row {block.index[rows[at]]}, column {columns[at]}. "
            "Fill or drop such rows first."
        )
    return block


def _columns(runner: Runner, parts: Graph, survey: GraphSurvey, k: int) -> Sequence[Column]:
    """Dask arrays that keep the lists alive once the runner has let go of them."""
    sizes = tuple(np.diff(survey.part_ends, prepend=0).tolist())
    arrays = []
    for column, dtype, tail in (
        ("neighbors", np.int64, ((k,),)),
        ("distances", np.float32, ((k,),)),
        ("first", np.int64, ()),
    ):
        name, graph = task_name(column), dict(parts)
        for i, part in enumerate(parts):
            key = (name, i, *[0] * len(tail))
            graph[key] = Task(key, Records.__getitem__, TaskRef(part), column)
        arrays.append(da.Array(graph, name, (sizes, *tail), dtype))
    if runner.client is None:
        return dask.persist(*arrays, scheduler="sync")
    arrays = runner.client.persist(arrays)
    wait(arrays)
    return arrays


def build_lists(
    rows: Rows, space: GraphSpace, survey: GraphSurvey, k: int, max_cell_rows: int | None, seed: int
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

    flow = Flow(runner)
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


def _route(block: Block, space: GraphSpace, layout: Layout) -> tuple[Records, Records]:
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
    space: GraphSpace, k: int, max_rows: int, seed: int, part_ends: np.ndarray, bucket: Records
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


def _merge(space: GraphSpace, part: Records, found: Records) -> Records:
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


def _measure_recall(rows: Rows, parts: Graph, truth: RecallSample, space: GraphSpace) -> float:
    flow = Flow(rows.runner)
    keys = flow.map("graph-recall", partial(_distances_of, truth.rows), flow.adopt(parts))
    found = flow.reduce("graph-recall", keys, lambda a, b: np.concatenate([a, b]))
    return truth.recall(found[np.argsort(np.argsort(truth.rows))], space)


def _distances_of(wanted: np.ndarray, lists: Records) -> np.ndarray:
    return lists["distances"][np.isin(lists["index"], wanted)]
