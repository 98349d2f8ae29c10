"""A data set as something to make passes over."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeVar

import dask.array as da
import numpy as np
from dask.sizeof import sizeof
from dask.task_spec import DataNode, Task, TaskRef

from .._data.block import Block
from .._data.hashing import checksum, fingerprint
from .._threads import one_core
from .exchange import Flow
from .merging import add, batches, merge_tree, merged
from .parts import PART_BYTES, cut, table_bytes
from .regroup import addressed, as_block, settled
from .runner import Graph, Runner, task_name

Result = TypeVar("Result")

_LARGE_BYTES = 2**20
_MANY_CHUNKS = 500


@dataclass(eq=False)
class Source:
    """The user's arrays, and what is known from reading them.

    `fingerprint` is the sum of what `digest` makes of the blocks.
    """

    arrays: dict[str, Any]  # also keeps the futures of persisted arrays alive
    may_change: bool
    digest: Callable[[Block], int] = checksum
    passes: int = 0
    fingerprint: int | None = None

    def check(self, found: int) -> None:
        """Compare the fingerprint that a pass found with that of the first pass."""
        if self.fingerprint not in (None, found % 2**64):
            raise ValueError(
                "The input changed between two passes: it is being rewritten, or it is random or "
                "shuffled anew each time. Persist it, or write it to Zarr first."
            )
        self.fingerprint = found % 2**64


@dataclass(frozen=True)
class _Recipe:
    """How a task gets its block: `load` the values of `needs`, then apply `steps`."""

    load: Callable[..., Any]
    needs: tuple[Any, ...] = ()
    steps: tuple[Callable[[Any], Any], ...] = ()

    def run(self, digest: Any, kernel: Callable[..., Any], args: Any, *needed: Any) -> Any:
        with one_core():
            block = self.load(*needed[: len(self.needs)])
            found = digest(block) if digest else 0
            for step in self.steps:
                block = step(block)
            return found, kernel(block, *needed[len(self.needs) :], *args.values)

    def result(self, *arguments: Any) -> Any:
        return self.run(None, *arguments)[1]


def _run_in_turn(
    recipes: Sequence[_Recipe], combine: Any, digest: Any, kernel: Any, args: Any
) -> tuple[int, Any]:
    with one_core():
        # `functools.reduce` would keep the last two results alive while the next is made.
        total = recipes[0].run(digest, kernel, args)
        for recipe in recipes[1:]:
            total = merged(combine, total, recipe.run(digest, kernel, args))
        return total


class _Arguments:
    """Hides a kernel's arguments from Dask, which would search them for keys."""

    def __init__(self, values: tuple[Any, ...]) -> None:
        self.values = values

    def __sizeof__(self) -> int:
        return sizeof(self.values)


@dataclass(frozen=True)
class Rows:
    """Rows cut into parts. A pass calls a kernel on each part's `Block`.

    `n_rows` counts the rows as given, before any `map` drops some. `len` counts the parts.
    """

    runner: Runner
    n_rows: int
    n_features: int
    source: Source
    recipes: tuple[_Recipe, ...] = field(repr=False)
    graph: Graph = field(repr=False)
    held: bool = False

    @classmethod
    def open(cls, runner: Runner, X: Any, *, resumable: bool = False, **columns: Any) -> Rows:
        """From the arrays of `as_table` and `as_vector`, named as the fields of `Block`.

        With `resumable`, the fingerprint is the same in another container or on another cluster.
        """
        arrays = {"X": X} | {name: c for name, c in columns.items() if c is not None}
        for name, column in arrays.items():
            if column.shape[0] != X.shape[0]:
                raise ValueError(
                    f"X has {X.shape[0]} rows but {name.replace('weight', 'sample_weight')} has "
                    f"{column.shape[0]}: inconsistent numbers of samples. Give one for each row."
                )
        parts, graph = cut(arrays, runner.threads)
        runner.keep_annotations(arrays.values())
        may_change = any(isinstance(c, da.Array | np.memmap) for c in arrays.values())
        source = Source(arrays, may_change, fingerprint if resumable else checksum)
        # The tasks of thousands of chunks take seconds to pickle, so do that once for all passes.
        seal = runner.client is not None and len(parts) > 2 * runner.threads
        recipes = tuple(_Recipe(part.sealed() if seal else part.load, part.needs) for part in parts)
        rows = cls(runner, X.shape[0], X.shape[1], source, recipes, graph)
        costly_to_send = runner.client is not None and (
            sum(part.carried_bytes() for part in parts) > 4 * _LARGE_BYTES
        )
        costly_to_read = isinstance(X, da.Array) and (
            X.numblocks[0] >= max(_MANY_CHUNKS, X.shape[0] / 2_000)
            and runner.has_room_for(table_bytes(X))
        )
        # With one part a thread, a pass has everything in memory anyway.
        free_to_keep = (
            isinstance(X, da.Array)
            and len(parts) <= runner.threads
            and 32 * _LARGE_BYTES < table_bytes(X) <= len(parts) * PART_BYTES
        )
        return rows.hold("load") if costly_to_send or costly_to_read or free_to_keep else rows

    @classmethod
    def of(cls, runner: Runner, block: Block) -> Rows:
        """From a block in this process, which keeps its `index`; for a local runner."""
        parts, _ = cut({"X": block.X}, runner.threads)
        recipes = tuple(_Recipe(partial(block.take, slice(p.start, p.stop))) for p in parts)
        return cls(runner, len(block), block.X.shape[1], Source({}, False), recipes, {}, held=True)

    def __len__(self) -> int:
        return len(self.recipes)

    def map(self, step: Callable[[Any], Any]) -> Rows:
        """Rows whose blocks go through `step` in every pass."""
        recipes = tuple(replace(r, steps=(*r.steps, step)) for r in self.recipes)
        return replace(self, recipes=recipes)

    def hold(self, name: str) -> Rows:
        """Rows whose blocks are made once, now, and kept where they are made."""
        held, _ = self.reduce_and_hold(name, _keep)
        recipes = tuple(_Recipe(_kept, (key,)) for key in held)
        return replace(self, recipes=recipes, graph=held, held=True)

    def regroup(self, key: Callable[[Block], np.ndarray], n_groups: int) -> Rows:
        """One pass that moves each row to the part `key(block)`, of `n_groups` parts.

        A part's rows are in the order of `index`, and it may have none. The parts are held, on
        disk where memory is short, but each must fit in a task.
        """
        flow = Flow(self.runner, 8 * self.n_rows * self.n_features)
        read = flow.adopt(*self._tasks("regroup", self._checked, addressed, (key, n_groups), None))
        received = flow.exchange(flow.pick(read, 1), n_groups)
        groups = flow.map("group", partial(settled, flow.spills), received)
        held, digests = flow.hold_and_run("regroup", groups, flow.pick(read, 0))
        self._finish_pass([(sum(digests), None)], add)
        recipes = tuple(_Recipe(as_block, (group,)) for group in groups)
        return replace(self, recipes=recipes, graph=held, held=True)

    def reduce(
        self,
        name: str,
        kernel: Callable[..., Result],
        *args: Any,
        combine: Callable[[Result, Result], Result] = add,
        per_part: Graph | None = None,
    ) -> Result:
        """One pass: `kernel(block, *args)` on each part, the results combined in row order.

        `per_part` is what `Runner.hold` returned for one value a part; the kernel gets that value
        after the block.
        """
        # Parts that need values from the cluster keep a task each, which goes to those values.
        if self.runner.client is None or per_part or any(recipe.needs for recipe in self.recipes):
            graph, keys = self._tasks(name, self._checked, kernel, args, per_part)
        else:
            graph, keys = self._batched_tasks(name, kernel, args, combine)
        results = self.runner.run(
            name, *merge_tree(name, graph, keys, partial(merged, combine)), keys
        )
        return self._finish_pass(results, combine)

    def reduce_and_hold(
        self, name: str, kernel: Callable[..., Any], *args: Any, per_part: Graph | None = None
    ) -> tuple[Graph, Any]:
        """One pass of a kernel that returns a value to keep and a value to sum.

        Gives a handle on the kept values, and the sum. With that handle as `per_part`, the next
        kernel gets the kept value after the block.
        """
        kernel = partial(_with_kept, kernel) if per_part else kernel
        graph, kept = self._tasks(name, self._checked, kernel, args, per_part)
        summand = task_name(f"sum-{name}")
        sums = {(summand, i): Task((summand, i), _summand, TaskRef(k)) for i, k in enumerate(kept)}
        graph, last = merge_tree(name, graph | sums, list(sums), add)
        held, results = self.runner.hold_and_run(name, graph, kept, last, kept)
        return held, self._finish_pass(results, add)

    def tasks(
        self, name: str, kernel: Callable[..., Any], *args: Any, per_part: Graph | None = None
    ) -> tuple[Graph, list[Any]]:
        """A graph with `kernel(block, *args)` for each part, and its keys, to build upon."""
        return self._tasks(name, lambda recipe: (recipe.result,), kernel, args, per_part)

    def require_unchanged(self) -> None:
        """Take the fingerprint once more, if the input can change: `tasks` do not take it."""
        if self._hashed:
            self.reduce("check", len)

    @property
    def _hashed(self) -> bool:
        return not self.held and (self.source.fingerprint is None or self.source.may_change)

    @property
    def _digest(self) -> Callable[[Block], int] | None:
        return self.source.digest if self._hashed else None

    def _checked(self, recipe: _Recipe) -> tuple[Any, ...]:
        return recipe.run, self._digest

    def _tasks(
        self, name: str, call: Callable[..., Any], kernel: Any, args: Any, per_part: Graph | None
    ) -> tuple[Graph, list[Any]]:
        shared, arguments = self._arguments(args, len(self))
        graph = {**self.graph, **(per_part or {}), **shared}
        name = task_name(name)
        keys = [(name, i) for i in range(len(self))]
        extras = [(key,) for key in per_part] if per_part else [()] * len(self)
        for key, recipe, extra in zip(keys, self.recipes, extras, strict=True):
            needs = map(TaskRef, (*recipe.needs, *extra))
            graph[key] = Task(key, *call(recipe), kernel, arguments, *needs)
        return graph, keys

    def _batched_tasks(
        self, name: str, kernel: Any, args: Any, combine: Any
    ) -> tuple[Graph, list[Any]]:
        spans, name = batches(len(self), self.runner.threads_now()), task_name(name)
        graph, arguments = self._arguments(args, len(spans))
        keys = [(name, i) for i in range(len(spans))]
        for key, span in zip(keys, spans, strict=True):
            call = partial(_run_in_turn, self.recipes[span])
            graph[key] = Task(key, call, combine, self._digest, kernel, arguments)
        return graph, keys

    def _arguments(self, args: Any, n_tasks: int) -> tuple[Graph, Any]:
        """The start of a graph, and what its tasks get for `args`."""
        arguments = _Arguments(args)
        # With many tasks, large arguments should leave the scheduler once. With few, a dependency
        # would draw them all to the worker that has it.
        if n_tasks > 2 * self.runner.threads and n_tasks * sizeof(arguments) > 8 * _LARGE_BYTES:
            key = task_name("arguments")
            return {key: DataNode(key, arguments)}, TaskRef(key)
        return {}, arguments

    def _finish_pass(self, results: list[Any], combine: Any) -> Any:
        found, result = merged(combine, *results)
        if self._hashed:
            self.source.check(found)
        self.source.passes += not self.held
        return result


def _keep(block: Any) -> tuple[Any, None]:
    return block, None


def _kept(held: tuple[int, tuple[Any, Any]]) -> Any:
    return held[1][0]


def _summand(held: tuple[int, tuple[Any, Any]]) -> tuple[int, Any]:
    return held[0], held[1][1]


def _with_kept(kernel: Callable[..., Any], block: Any, held: Any, *args: Any) -> Any:
    return kernel(block, _kept(held), *args)
