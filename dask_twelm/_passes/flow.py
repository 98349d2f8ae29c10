"""Task graphs in stages, between which records move from the tasks that make them to others."""

from __future__ import annotations

import os
import pickle
import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial, reduce
from operator import getitem
from typing import Any, Protocol

import dask
import numpy as np
from dask.task_spec import List, Task, TaskRef
from dask.typing import Key

from .._compat import p2p_barrier, p2p_receive, p2p_send
from .._core.block import n_bytes, positions_by_value, stack
from .._types import Matrix
from .runner import Graph, Result, Runner, identity, on_one_core, task_name

_FAN_IN = 4

Pile = Mapping[int, Any]
"""What one task sends: for each target, some records as bytes."""


class Records:
    """Named columns of one length. Records on their way somewhere have a column `to`."""

    def __init__(self, **columns: Matrix) -> None:
        self.columns = columns

    def __getitem__(self, name: str) -> np.ndarray:
        return self.columns[name]

    def __sizeof__(self) -> int:
        return sum(map(n_bytes, self.columns.values()))

    def take(self, rows: np.ndarray | slice) -> Records:
        return Records(**{name: column[rows] for name, column in self.columns.items()})


class Journal(Protocol):
    """Keeps finished pieces of work, so that they need not be done again. A list will do."""

    def __iter__(self) -> Iterator[Any]: ...

    def append(self, piece: Any, /) -> None: ...


class Flow:
    """A task graph under construction, in which every stage is a list of keys."""

    def __init__(self, runner: Runner) -> None:
        self.graph: Graph = {}
        self._runner = runner
        self._reports: list[tuple[list[Key], Callable[[list], None]]] = []

    def adopt(self, graph: Graph, keys: Iterable[Key] | None = None) -> list[Key]:
        """Build on the `keys` of another graph; by default on all of them."""
        self.graph.update(graph)
        return list(graph if keys is None else keys)

    def stage(self, name: str, calls: Iterable[tuple]) -> list[Key]:
        """A task for each tuple of a function and its arguments."""
        name = task_name(name)
        return self.adopt({(name, i): Task((name, i), *call) for i, call in enumerate(calls)})

    def map(self, name: str, function: Callable[..., object], *stages: list[Key]) -> list[Key]:
        """Call `function` on the first values of the stages, on their second values, and so on."""
        inputs = zip(*stages, strict=True)
        return self.stage(name, ((on_one_core, function, *map(TaskRef, keys)) for keys in inputs))

    def pick(self, stage: list[Key], item: int) -> list[Key]:
        """One item of each value of a stage."""
        return self.stage("pick", ((getitem, TaskRef(key), item) for key in stage))

    def exchange(
        self,
        stage: list[Key],
        n_targets: int,
        then: Callable[..., object] = identity,
        *stages: list[Key],
        name: str = "receive",
    ) -> list[Key]:
        """For each target, all the records that are addressed to it, in the order of the stage.

        `then` is mapped over those and the `stages` in the same task, so they wait on disk for it.
        """
        received = self.shuffle([List(0, TaskRef(key)) for key in stage], n_targets)
        calls = (
            (on_one_core, then, Task(None, getitem, both, 1), *map(TaskRef, keys))
            for both, *keys in zip(received, *stages, strict=True)
        )
        return self.stage(name, calls)

    def shuffle(self, sources: Sequence[Task], n_targets: int) -> list[Task]:
        """From calls that give a digest and records, calls that give each target the same.

        The digests are summed. Both kinds of call are nested in other tasks, and target i's must be
        in task i of a stage. A cluster uses Dask's peer-to-peer shuffle, which goes through the
        workers' disks, and starts again if one of them is lost.
        """
        name, is_local = task_name("twelm"), self._runner.client is None
        post = partial(_put_aside, self._runner.room() / len(sources)) if is_local else None
        calls = (
            (_send, post or partial(p2p_send, name, i), 0 if i else n_targets, source)
            for i, source in enumerate(sources)
        )
        sent = List(*map(TaskRef, self.stage("send", calls)))
        barrier = Task(name, _summed, sent)
        if not is_local:
            barrier = p2p_barrier(name, n_targets, Task(None, _summed, sent))
        self.graph[barrier.key] = barrier
        fetch = _pick_up if is_local else partial(p2p_receive, name)
        return [Task(None, _receive, fetch, barrier.ref(), i) for i in range(n_targets)]

    def merge(self, name: str, stage: list[Key], combine: Callable) -> list[Key]:
        """Combine neighbouring values on the workers, until at most two are left."""
        # The last two go straight to the driver: merging them on a worker would send one twice.
        while len(stage) > 2:
            groups = (stage[i : i + _FAN_IN] for i in range(0, len(stage), _FAN_IN))
            calls = ((reduce, combine, List(*map(TaskRef, group))) for group in groups)
            stage = self.stage(f"merge-{name}", calls)
        return stage

    def reduce(
        self, name: str, stage: list[Key], combine: Callable[[Result, Result], Result]
    ) -> Result:
        """Compute a stage and combine its values, in order."""
        return reduce(combine, self.run(name, [], self.merge(name, stage, combine), stage)[1])

    def hold(self, name: str, stage: list[Key]) -> Graph:
        """Compute a stage and keep its values, as `Runner.hold_and_run` does."""
        return self.run(name, stage, [], stage)[0]

    def for_each(self, name: str, stage: list[Key], report: Callable[[int, Any], None]) -> None:
        """Compute a stage, and give `report` each position and value as soon as it is done."""
        found: dict[Key, Any] = {}
        position = {key: i for i, key in enumerate(stage)}

        def deliver(key: Key, value: object) -> None:
            if key in position:
                report(position[key], value)
            else:
                found[key] = value

        self._runner.for_each(name, self.graph, [*stage, *self._reported()], deliver)
        self._report(found)

    def on_completion(self, stage: list[Key], report: Callable[[list], None]) -> None:
        """Have the small values of a stage reported when the flow is first run."""
        self._reports.append((stage, report))

    def run(
        self, name: str, kept: list[Key], keys: list[Key], steps: list[Key]
    ) -> tuple[Graph, list]:
        """As `Runner.hold_and_run`."""
        wanted = [*keys, *self._reported()]
        held, values = self._runner.hold_and_run(name, self.graph, kept, wanted, steps)
        self._report(dict(zip(wanted, values, strict=True)))
        return held, values[: len(keys)]

    def _reported(self) -> list[Key]:
        return [key for stage, _ in self._reports for key in stage]

    def _report(self, found: dict[Key, Any]) -> None:
        while self._reports:
            stage, report = self._reports.pop()
            report([found[key] for key in stage])


def _send(post: Callable[[Pile], Any], n_told: int, source: tuple[int, Records]) -> tuple[int, Any]:
    """The first `n_told` targets get the columns even if there is no record for them."""
    digest, records = source
    rows = dict.fromkeys(range(n_told), np.arange(0)) | dict(positions_by_value(records["to"]))
    # As arrays, the bytes travel and are read back without being copied.
    packed = {to: pickle.dumps(records.take(at).columns, 5) for to, at in rows.items()}
    return digest, post({to: np.frombuffer(piece, np.uint8) for to, piece in packed.items()})


def _summed(sent: list[tuple[int, Any]]) -> tuple[int, list]:
    return sum(digest for digest, _ in sent), [receipt for _, receipt in sent]


def _receive(fetch: Callable, barrier: tuple[int, Any], target: int) -> tuple[int, Records]:
    pieces = [pickle.loads(piece) for piece in fetch(barrier[1], target)]
    columns = {name: stack([piece.pop(name) for piece in pieces]) for name in list(pieces[0])}
    return barrier[0], Records(**columns)


def _put_aside(room: float, pile: Pile) -> Pile | _Spilled:
    """Local threads have no workers to send to, and none that would spill for them."""
    return pile if sum(map(len, pile.values())) <= room else _Spilled(pile)


def _pick_up(piles: list[Pile | _Spilled], target: int) -> Iterator[Any]:
    return (piece for pile in piles if (piece := pile.get(target)) is not None)


class _Spilled:
    """A pile that waits in a temporary file, for as long as this object lives."""

    def __init__(self, pile: Pile) -> None:
        folder = dask.config.get("temporary_directory", None)
        handle, self._path = tempfile.mkstemp(prefix="dask-twelm-", dir=folder)
        weakref.finalize(self, os.remove, self._path)
        self._ends = np.cumsum([0, *(len(pile.get(to, ())) for to in range(max(pile) + 1))])
        with os.fdopen(handle, "wb") as file:
            file.writelines(pile[to] for to in sorted(pile))

    def get(self, target: int) -> np.ndarray | None:
        start, stop = self._ends.take([target, target + 1], mode="clip")
        return np.fromfile(self._path, np.uint8, stop - start, "", start) if stop > start else None
