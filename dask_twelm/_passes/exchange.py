"""Shuffle records from the tasks that make them to the tasks that need them."""

from __future__ import annotations

import os
import pickle
import tempfile
import weakref
from collections.abc import Callable, Iterable, Sequence
from functools import reduce as fold
from operator import getitem

import dask
import numpy as np
from dask.task_spec import Task, TaskRef
from dask.typing import Key

from .._core.block import Block, n_bytes, positions_by_value, stack
from .._threads import one_core
from .._types import Matrix
from .merging import Result, merge_tree
from .runner import Graph, Runner, task_name

# A task sends to, and receives from, at most this many others. Larger exchanges go in stages.
_FAN = 48
_PRIORITIES = {"pick": 1, "sort": 2, "send": 3}


class Records:
    """Named columns of one length. Records on their way somewhere have a column `to`."""

    def __init__(self, **columns: Matrix) -> None:
        self.columns = columns

    def __getitem__(self, name: str) -> np.ndarray:
        return self.columns[name]

    def __sizeof__(self) -> int:
        return sum(map(n_bytes, self.columns.values()))

    def take(self, rows: np.ndarray) -> Records:
        return Records(**{name: column[rows] for name, column in self.columns.items()})

    def loaded(self) -> Records:
        return self


class Spilled:
    """Records that wait in a temporary file, for as long as this object lives."""

    def __init__(self, records: Records) -> None:
        folder = dask.config.get("temporary_directory", None)
        handle, self.path = tempfile.mkstemp(prefix="dask-twelm-", dir=folder)
        weakref.finalize(self, os.remove, self.path)
        with os.fdopen(handle, "wb") as file:
            pickle.dump(records, file, protocol=5)

    def loaded(self) -> Records:
        with open(self.path, "rb") as file:
            return pickle.load(file)


class Flow:
    """A task graph under construction, in which every stage is a list of keys.

    It is made of ordinary tasks, so a cluster spills what waits and redoes what a lost worker held.
    Local threads cannot spill, so there records wait on disk if `n_bytes` would crowd the memory.
    """

    def __init__(self, runner: Runner, n_bytes: float = 0) -> None:
        self.graph: Graph = {}
        self.spills = runner.client is None and not runner.has_room_for(n_bytes)
        self._runner = runner
        self._reports: list[tuple[list[Key], Callable[[list], None]]] = []

    def reduce(
        self, name: str, stage: list[Key], combine: Callable[[Result, Result], Result]
    ) -> Result:
        """Compute a stage and combine its values, in order."""
        self.graph, last = merge_tree(name, self.graph, stage, combine)
        return fold(combine, self._run(name, [], last, stage)[1])

    def hold(self, name: str, stage: list[Key]) -> Graph:
        """Compute a stage and keep its values, as `Runner.hold_and_run` does."""
        return self._run(name, stage, [], stage)[0]

    def on_completion(self, stage: list[Key], report: Callable[[list], None]) -> None:
        """Have the small values of a stage reported when the flow is run."""
        self._reports.append((stage, report))

    def _run(
        self, name: str, kept: list[Key], keys: list[Key], steps: list[Key]
    ) -> tuple[Graph, list]:
        wanted = [*keys, *(key for stage, _ in self._reports for key in stage)]
        with dask.annotate(priority=_priority):
            held, values = self._runner.hold_and_run(name, self.graph, kept, wanted, steps)
        found = dict(zip(wanted, values, strict=True))
        for stage, report in self._reports:
            report([found[key] for key in stage])
        return held, values[: len(keys)]

    def adopt(self, graph: Graph, keys: Iterable[Key] | None = None) -> list[Key]:
        """Build on the `keys` of another graph; by default on all of them."""
        self.graph.update(graph)
        return list(graph if keys is None else keys)

    def map(self, name: str, function: Callable[..., object], *stages: list[Key]) -> list[Key]:
        """Call `function` on the first values of the stages, on their second values, and so on."""
        name = task_name(name)
        return [
            self._add((name, i), _on_one_core, function, *map(TaskRef, keys))
            for i, keys in enumerate(zip(*stages, strict=True))
        ]

    def pick(self, stage: list[Key], item: int) -> list[Key]:
        """One item of each value of a stage."""
        name = task_name("pick")
        return [self._add((name, i), getitem, TaskRef(key), item) for i, key in enumerate(stage)]

    def exchange(self, stage: list[Key], n_targets: int) -> list[Key]:
        """For each target, all the records that are addressed to it, in the order of the stage."""
        names = [task_name(step) for step in ("sort", "send", "receive")]
        return self._deliver(stage, 0, n_targets, names)

    def _deliver(self, stage: list[Key], first: int, stop: int, names: list[str]) -> list[Key]:
        """Sort into at most `_FAN` ranges of targets, join what goes the same way, and repeat."""
        if len(stage) == 1 and stop - first == 1:
            return stage
        width = -(-(stop - first) // _FAN)
        starts = range(first, stop, width)
        sort, send, receive = names
        piles = [
            self._add((sort, len(self.graph)), _sort, TaskRef(key), starts, self.spills)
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

    def _add(self, key: Key, function: Callable[..., object], *arguments: object) -> Key:
        self.graph[key] = Task(key, function, *arguments)
        return key


def _priority(key: Key) -> int:
    """Take a task's result apart at once, while it is in memory.

    Dask would rather finish one target at a time. By then the results have been spilled, and each
    would be read back whole for every one of its pieces.
    """
    stage = key[0] if isinstance(key, tuple) else key
    return _PRIORITIES.get(str(stage).partition("-")[0], 0)


def _on_one_core(function: Callable[..., Result], *values: object) -> Result:
    with one_core():
        return function(*values)


def _sort(records: Records, starts: range, spills: bool) -> Sequence[Records | Spilled]:
    found = dict(positions_by_value((records["to"] - starts.start) // starts.step))
    piles = (records.take(found.get(pile, np.arange(0))) for pile in range(len(starts)))
    return tuple(map(Spilled, piles) if spills else piles)


def _join(*pieces: Records | Spilled) -> Records:
    loaded = [piece.loaded() for piece in pieces]
    return Records(**{name: stack([each[name] for each in loaded]) for name in loaded[0].columns})


def addressed(block: Block, key: Callable[[Block], np.ndarray], n_groups: int) -> Records:
    groups = np.asarray(key(block))
    if groups.shape != (len(block),) or not np.all((groups >= 0) & (groups < n_groups)):
        raise ValueError(f"key must give each row a group from 0 to {n_groups - 1}.")
    return Records(to=groups.astype(np.int32), **block.columns())


def settled(spills: bool, received: Records) -> Records | Spilled:
    """A group as it is kept: in the order of `index`, and on disk if need be."""
    group = Records(**{name: c for name, c in received.columns.items() if name != "to"})
    # Parts arrive in order, so only rows that were regrouped before need sorting.
    if np.any(np.diff(group["index"]) < 0):
        group = group.take(np.argsort(group["index"], kind="stable"))
    return Spilled(group) if spills else group


def as_block(group: Records | Spilled) -> Block:
    return Block(**group.loaded().columns)
