"""The nearest neighbours of every row of a data set of any size.

Rows are shuffled to the buckets of their leaves, each leaf is searched, and a second shuffle brings
each row's lists back to its part, where they are merged.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from numbers import Integral

import dask
import dask.array as da
import numpy as np
from dask.base import tokenize
from dask.task_spec import Task, TaskRef
from distributed import wait
from scipy import sparse
from sklearn.utils import check_scalar

from .._core.block import Block, n_bytes, positions_by_value, stack
from .._core.hashing import seed_from
from .._passes.flow import Flow, Records
from .._passes.rows import Rows
from .._passes.runner import Graph, Runner, task_name
from .._progress import warn
from .._storage.store import Store
from .._storage.zarr_writing import write_arrays
from .._tables.containers import as_table
from .._tables.table import Table
from .._types import Column, Input, Place, Seed, StorageOptions
from .layout import CentreTree, Cover, Layout, choose_cover
from .points import TASK_BYTES, GraphSpace, GraphSurvey, TrueNeighbors, owners
from .search import empty_shortlist, merge_into, moved, origin_of, search_cost, search_leaf

METRICS = ("euclidean", "cosine")
RECALL = 0.99
_MARK, _FORMAT = "neighbor_graph", 1

Keeper = Callable[[str, Callable[[], dict]], dict]
"""In a task, gives the result that was kept under this name, or else computes and keeps it."""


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
        facts = {"version": _FORMAT, "recall": self.recall, "metric": self.metric}
        write_arrays(
            path,
            {"indices": self.indices, "distances": self.distances, "first": self.first},
            attributes={_MARK: facts | {"fingerprint": f"{self._fingerprint:016x}"}},
            overwrite=overwrite,
            storage_options=storage_options,
        )

    @classmethod
    def load(cls, path: Place, *, storage_options: StorageOptions = None) -> NeighborGraph:
        """Open a graph that `save` wrote."""
        store = Store(path, storage_options)
        if _MARK not in store.attributes:
            raise ValueError(f"{store.location} holds no graph. Write one with NeighborGraph.save.")
        facts = store.attributes[_MARK]
        if facts["version"] > _FORMAT:
            raise ValueError(
                f"The graph in {store.location} is of a newer format. Upgrade dask_twelm."
            )
        arrays = store.read("indices"), store.read("distances"), store.read("first")
        return cls(*arrays, facts["recall"], facts["metric"], int(facts["fingerprint"], 16))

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

    Small inputs are searched exactly. Larger ones are cut into overlapping groups of near rows,
    which are searched on the active Client, else on local threads. A recall below 0.8 warns.

    Parameters
    ----------
    X : array-like of shape (n_rows, n_features)
        Numbers, in any container that `fit` accepts. It is not scaled.
    n_neighbors : int, default=7
    metric : {"euclidean", "cosine"}, default="euclidean"
    max_cell_rows : int, optional
        The most rows that are searched together. Larger groups find more true neighbours in data
        without structure. The default is 100,000, or fewer to keep a group under 200 MB.
    random_state : int, RandomState or None
        Fixes the graph, for any chunking and any number of workers.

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
        survey = GraphSurvey.of(rows, space, seed)
        search = NeighborSearch.plan(rows, space, survey, n_neighbors, max_cell_rows, seed)
        parts, recall = search.run(rows)
        indices, distances, first = _columns(runner, parts, survey, n_neighbors)
        if not table.lazy:
            scheduler = runner.client or "sync"
            indices, distances, first = dask.compute(indices, distances, first, scheduler=scheduler)
    distances = distances**2 / 2 if metric == "cosine" else distances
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
    return Runner(local=not table.lazy and n_bytes(table.array) < TASK_BYTES // 256)


def require_finite(block: Block) -> Block:
    if not np.isfinite(block.X.data if sparse.issparse(block.X) else block.X).all():
        rows, columns, values = sparse.find(block.X.astype(float))
        at = np.isfinite(values).argmin()
        raise ValueError(
            f"X has NaN or infinity in row {block.index[rows[at]]}, column {columns[at]}. "
            "Fill or drop such rows first."
        )
    return block


def _columns(runner: Runner, parts: Graph, survey: GraphSurvey, k: int) -> tuple:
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


@dataclass(frozen=True)
class LeafSearch:
    """What a task needs to search its leaves, which never holds more than `max_rows` together."""

    k: int
    max_rows: int
    seed: int

    def lists(self, space: GraphSpace, bucket: Records) -> Records:
        """Each row's nearest in its `leaves`, and the `first` row that equals it, as positions."""
        size, copies = bucket["leaves"].shape
        # Parts arrive in order, so the first of equal rows is the earliest. Sorting by identity
        # makes a leaf the same array whatever the chunks.
        _, distinct, inverse = np.unique(bucket["identity"], return_index=True, return_inverse=True)
        distances, neighbors = empty_shortlist(size, self.k, np.float32)
        search = partial(search_leaf, max_rows=self.max_rows, seed=self.seed)
        for leaf, places in positions_by_value(bucket["leaves"][distinct].ravel() + 1):
            if leaf > 0:
                rows = distinct[np.unique(places // copies)]
                points, reach = space.points(bucket["X"][rows]), distances[rows, -1].astype(float)
                lengths, found = search(points, self.k, reach=reach)
                found = np.where(found < 0, -1, rows[found])
                merge_into(distances, neighbors, rows, lengths, found)
        first = distinct[inverse]
        return Records(first=first, neighbors=neighbors[first], distances=distances[first])


@dataclass(frozen=True)
class NeighborSearch:
    """The plan of a search. Without `truth` it has one leaf, and is exact."""

    space: GraphSpace
    survey: GraphSurvey
    within: LeafSearch
    cover: Cover
    truth: TrueNeighbors | None = None

    @classmethod
    def plan(
        cls,
        rows: Rows,
        space: GraphSpace,
        survey: GraphSurvey,
        k: int,
        most: int | None,
        seed: int,
        recall: float = RECALL,
    ) -> NeighborSearch:
        """For this `recall` of `k` neighbours, with at `most` so many rows searched together."""
        if most is not None and most < 2 * (k + 1):
            raise ValueError(
                f"max_cell_rows={most} leaves no room for {k} neighbours. "
                f"Raise it to {2 * (k + 1)} or more, or lower n_neighbors."
            )
        # Of many copies of a few rows, none may have been drawn.
        spread = survey.n_distinct and abs(moved(survey.sample, origin_of(survey.sample))).max()
        if spread and not 1e-35 < spread < 1e35:
            raise ValueError(
                f"The rows of X lie about {spread:.0e} apart, and distances are kept in float32. "
                "Scale the columns first."
            )
        fitting = np.clip(3 * TASK_BYTES // (8 * survey.width), 1_000, 100_000)
        within = LeafSearch(k, most or max(int(fitting), 8 * (k + 1)), seed)
        n_rows, progress = survey.n_distinct, rows.runner.progress
        seconds = n_rows * search_cost(n_rows, survey.width) / 1e6
        if n_rows <= within.max_rows and seconds < 0.5:
            return cls(space, survey, within, Cover(CentreTree(), 1, np.array([n_rows])))
        truth = TrueNeighbors.of(rows, space, survey, k)
        with progress.phase("graph-layout"):
            cover = choose_cover(survey, truth, k, within.max_rows, seed, recall)
        progress.say(f"graph: {cover.tree.n_leaves} leaves, each row in {cover.copies}")
        return cls(space, survey, within, cover, truth)

    def layout(self, n_buckets: int) -> Layout:
        most_rows = max(self.within.max_rows, self.survey.bucket_rows(self.within.k))
        return Layout.of(self.cover, n_buckets, 3 * most_rows)

    def run(self, rows: Rows, keep: Keeper | None = None) -> tuple[Graph, float]:
        """The lists, and their recall. Each bucket's are given to `keep`, if there is one.

        The lists stay where they were merged: records for each part of `rows`, with the columns
        `index`, `first` (the first row equal to this one), `neighbors` and `distances`.
        """
        flow, survey, k = Flow(rows.runner), self.survey, self.within.k
        layout = self.layout(survey.n_buckets(self.cover.loads.sum(), k, rows.runner.threads))
        routed = rows.feed(flow, "graph-route", _route, self.space, layout)
        search = partial(_search_bucket, self.within, self.space, survey.part_ends, keep)
        found = flow.exchange(flow.pick(routed, 0), layout.n_buckets, search, name="graph-search")
        merged = flow.exchange(found, len(rows), _merge, flow.pick(routed, 1), name="graph-merge")
        parts = flow.hold("graph-search", merged)
        truth = self.truth
        return parts, self.recall(lists_of(rows.runner, parts, truth.rows)) if truth else 1.0

    def recall(self, lists: Records, rounding: float = 0, warn_below: float = 0.8) -> float:
        """Of some lists, which must include those of the rows of `truth`."""
        if self.truth is None:
            return 1.0
        order = np.argsort(lists["index"])
        at = order[np.searchsorted(lists["index"], self.truth.rows, sorter=order)]
        if (recall := self.truth.recall(lists["distances"][at], rounding)) < warn_below:
            k, larger = self.within.k, 4 * self.within.max_rows
            # Neighbours are lost between the leaves, or by NN-descent within them.
            remedy = (
                f"They were not searched together: set max_cell_rows={larger}, which costs time."
                if self.cover.recall**2 <= recall
                else "The approximate search missed them, and finds more with longer lists: call "
                f"nearest_neighbors with n_neighbors={max(3 * k, 50)}, and use its first {k} or "
                "pass it as graph."
            )
            warn(
                f"The neighbour graph holds only about {recall:.0%} of the true nearest "
                f"neighbours. {remedy} Fewer features, say by PCA, help too."
            )
        return recall


def lists_of(runner: Runner, parts: Graph, wanted: np.ndarray) -> Records:
    """What the parts of a graph hold for a few rows, in the order of those."""
    flow = Flow(runner)
    pieces = flow.map("graph-lists", partial(_only, wanted), flow.adopt(parts))
    return flow.reduce("graph-lists", pieces, joined)


def joined(*records: Records) -> Records:
    names = records[0].columns
    return Records(**{name: stack([each[name] for each in records]) for name in names})


def to_buckets(layout: Layout, space: GraphSpace, rows: Records) -> Records:
    """Rows with an `X` and an `identity`, once for each bucket that has one of their leaves."""
    leaves = layout.leaves(space, rows["X"], rows["identity"])
    buckets = layout.buckets[leaves]
    repeated = np.tril(buckets[:, :, None] == buckets[:, None, :], -1).any(axis=2)
    sent, copy = np.nonzero(~repeated)
    return Records(to=buckets[sent, copy], leaves=leaves[sent], **rows.take(sent).columns)


def _route(block: Block, space: GraphSpace, layout: Layout) -> tuple[Records, Records]:
    """The distinct rows, addressed to their buckets; and for every row, which one represents it."""
    rows = Records(X=block.X, index=block.index, identity=space.identities(block.X))
    _, distinct, inverse = np.unique(rows["identity"], return_index=True, return_inverse=True)
    sent = to_buckets(layout, space, rows.take(np.sort(distinct)))
    # Its other leaves are searched elsewhere.
    sent["leaves"][layout.buckets[sent["leaves"]] != sent["to"][:, None]] = -1
    return sent, Records(index=block.index, representative=distinct[inverse].astype(np.int32))


def _search_bucket(
    within: LeafSearch,
    space: GraphSpace,
    part_ends: np.ndarray,
    keep: Keeper | None,
    bucket: Records,
) -> Records:
    """Each row's best neighbours within one bucket, addressed to the row's part."""

    def search() -> dict:
        return within.lists(space, bucket).columns

    index, inputs = bucket["index"], (bucket["identity"], bucket["leaves"])
    # Named by its rows and leaves, so that a cluster of another shape never gets the wrong lists.
    lists = keep(tokenize(inputs), search) if keep else search()
    return Records(
        to=owners(part_ends, index),
        index=index,
        first=index[lists["first"]],
        neighbors=np.append(index, -1)[lists["neighbors"]],
        distances=lists["distances"],
    )


def _merge(found: Records, part: Records) -> Records:
    """The final lists of one part. Equal rows get the same list."""
    index, at = part["index"], part["representative"]
    rows = np.searchsorted(index, found["index"])
    distances, neighbors = empty_shortlist(len(index), found["neighbors"].shape[1], np.float32)
    merge_into(distances, neighbors, rows, found["distances"], found["neighbors"])
    first = index.copy()
    np.minimum.at(first, rows, found["first"])
    return Records(index=index, first=first[at], neighbors=neighbors[at], distances=distances[at])


def _only(wanted: np.ndarray, lists: Records) -> Records:
    return lists.take(np.isin(lists["index"], wanted))
