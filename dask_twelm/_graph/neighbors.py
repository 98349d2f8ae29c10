"""The nearest neighbours of every row of a data set of any size."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from numbers import Integral

import dask
import dask.array as da
import numpy as np
from dask.task_spec import Task, TaskRef
from distributed import wait
from scipy import sparse
from sklearn.utils import check_scalar

from .._core.block import Block, n_bytes
from .._core.hashing import seed_from
from .._passes.exchange import Records
from .._passes.rows import Rows
from .._passes.runner import Graph, Runner, task_name
from .._storage.store import Store
from .._storage.zarr_writing import write_arrays
from .._tables.containers import Table, as_table
from .._types import Column, Input, Place, Seed, StorageOptions
from .build import build_lists
from .points import Space
from .survey import GraphSurvey, take_survey

METRICS = ("euclidean", "cosine")

_ARRAYS = ("indices", "distances", "first")
_MARK = "neighbor_graph"
_VERSION = 1
_LOCAL_BYTES = 2**18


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
    table, space, seed = as_table(X), Space(metric), seed_from(random_state)
    with runner_for(table) as runner:
        rows = Rows.open(runner, table.array).map(require_finite)
        survey = take_survey(rows, space, seed)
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


def runner_for(table: Table) -> Runner:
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
