"""Send records from the tasks that make them to the tasks that need them."""

from __future__ import annotations

import os
import pickle
import tempfile
import weakref
from collections.abc import Callable, Iterable, Sequence
from operator import getitem
from typing import Any

import dask
import numpy as np
from dask.task_spec import Task, TaskRef

from .._data.block import n_bytes, stack
from .._passes.runner import Graph, Runner, task_name
from .._threads import one_core
from .points import runs

# A task sends to, and receives from, at most this many others. Larger exchanges go in stages.
_FAN = 48
_URGENCY = {"pick": 1, "sort": 2, "send": 3}


class Parcel:
    """Records as named columns. Those on their way somewhere have a column `to`."""

    def __init__(self, **columns: Any) -> None:
        self.columns = columns

    def __getitem__(self, name: str) -> Any:
        return self.columns[name]

    def __sizeof__(self) -> int:
        return sum(map(n_bytes, self.columns.values()))

    def take(self, rows: np.ndarray) -> Parcel:
        return Parcel(**{name: column[rows] for name, column in self.columns.items()})

    def opened(self) -> Parcel:
        return self


class _Stowed:
    """A parcel that waits in a temporary file, for as long as this object lives."""

    def __init__(self, parcel: Parcel) -> None:
        folder = dask.config.get("temporary_directory", None)
        handle, self.path = tempfile.mkstemp(prefix="dask-twelm-", dir=folder)
        weakref.finalize(self, os.remove, self.path)
        with os.fdopen(handle, "wb") as file:
            pickle.dump(parcel, file, protocol=5)

    def opened(self) -> Parcel:
        with open(self.path, "rb") as file:
            return pickle.load(file)


class Flow:
    """A task graph under construction, in which every stage is a list of keys.

    It is made of ordinary tasks, so a cluster spills what waits and redoes what a lost worker held.
    Local threads cannot spill, so there parcels wait on disk if `n_bytes` would crowd the memory.
    """

    def __init__(self, runner: Runner, n_bytes: float = 0) -> None:
        self.graph: Graph = {}
        self._runner = runner
        self._stow = runner.client is None and not runner.has_room_for(n_bytes)

    def run(self, name: str, keys: list[Any], steps: Sequence[Any] = ()) -> list[Any]:
        """As `Runner.run`, for this graph."""
        with dask.annotate(priority=_urgency):
            return self._runner.run(name, self.graph, keys, steps)

    def hold(self, name: str, keys: list[Any]) -> Graph:
        """As `Runner.hold`, for this graph."""
        with dask.annotate(priority=_urgency):
            return self._runner.hold(name, self.graph, keys)

    def adopt(self, graph: Graph, keys: Iterable[Any] | None = None) -> list[Any]:
        """Build on the `keys` of another graph; by default on all of them."""
        self.graph.update(graph)
        return list(graph if keys is None else keys)

    def beside(self, keys: list[Any]) -> Graph:
        """A stage in the form that `Rows.tasks` takes."""
        return {key: self.graph[key] for key in keys}

    def map(self, name: str, function: Callable[..., Any], *stages: list[Any]) -> list[Any]:
        """Call `function` on the first values of the stages, on their second values, and so on."""
        name = task_name(name)
        return [
            self._add((name, i), _confined, function, *map(TaskRef, keys))
            for i, keys in enumerate(zip(*stages, strict=True))
        ]

    def pick(self, stage: list[Any], item: int) -> list[Any]:
        """One item of each value of a stage."""
        name = task_name("pick")
        return [self._add((name, i), getitem, TaskRef(key), item) for i, key in enumerate(stage)]

    def total(self, stage: list[Any], add: Callable[..., Any]) -> Any:
        """The key of `add` over a whole stage, taken in a tree."""
        while len(stage) > 1:
            name = task_name("add")
            stage = [
                self._add((name, i), add, *map(TaskRef, stage[i : i + 4]))
                for i in range(0, len(stage), 4)
            ]
        return stage[0]

    def exchange(self, stage: list[Any], n_targets: int) -> list[Any]:
        """A parcel for each target, with the records of all parcels that are addressed to it."""
        names = [task_name(step) for step in ("sort", "send", "receive")]
        return self._deliver(stage, 0, n_targets, names)

    def _deliver(self, stage: list[Any], first: int, stop: int, names: list[str]) -> list[Any]:
        """Sort into at most `_FAN` ranges of targets, join what goes the same way, and repeat."""
        if len(stage) == 1 and stop - first == 1:
            return stage
        width = -(-(stop - first) // _FAN)
        starts = range(first, stop, width)
        sort, send, receive = names
        piles = [
            self._add((sort, len(self.graph)), _sort, TaskRef(key), starts, self._stow)
            for key in stage
        ]
        delivered = []
        for pile, start in enumerate(starts):
            sent = [self._add((send, len(self.graph)), getitem, TaskRef(p), pile) for p in piles]
            joined = [
                self._add((receive, len(self.graph)), _join, *map(TaskRef, sent[i : i + _FAN]))
                for i in range(0, len(sent), _FAN)
            ]
            delivered += self._deliver(joined, start, min(start + width, stop), names)
        return delivered

    def _add(self, key: Any, function: Callable[..., Any], *arguments: Any) -> Any:
        self.graph[key] = Task(key, function, *arguments)
        return key


def _urgency(key: Any) -> int:
    """Take a task's result apart at once, while it is in memory.

    Dask would rather finish one target at a time. By then the results have been spilled, and each
    would be read back whole for every one of its pieces.
    """
    stage = key[0] if isinstance(key, tuple) else key
    return _URGENCY.get(str(stage).partition("-")[0], 0)


def _confined(function: Callable[..., Any], *values: Any) -> Any:
    with one_core():
        return function(*values)


def _sort(parcel: Parcel, starts: range, stow: bool) -> Sequence[Parcel | _Stowed]:
    found = dict(runs((parcel["to"] - starts.start) // starts.step))
    piles = (parcel.take(found.get(pile, np.arange(0))) for pile in range(len(starts)))
    return tuple(map(_Stowed, piles) if stow else piles)


def _join(*pieces: Parcel | _Stowed) -> Parcel:
    parcels = [piece.opened() for piece in pieces]
    return Parcel(**{name: stack([p[name] for p in parcels]) for name in parcels[0].columns})
