"""A data set as something to make passes over."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
from dask.sizeof import sizeof
from dask.task_spec import DataNode, Task, TaskRef
from dask.typing import Key

from .._core.block import Block
from .._core.hashing import checksum, fingerprint
from .._types import Array
from .exchange import Flow, addressed, as_block, settled
from .merging import (
    Arguments,
    Digest,
    Recipe,
    Result,
    add,
    batches,
    merge_tree,
    merged,
    run_in_turn,
)
from .parts import FEWEST_ROWS, PART_BYTES, cut, table_bytes
from .runner import Graph, Runner, task_name

_LARGE_BYTES = 2**20
_MANY_CHUNKS = 500

_LEAST_BUSY = 0.9


@dataclass(eq=False)
class Source:
    """The user's arrays, and what is known from reading them.

    `fingerprint` is the sum of what `digest` makes of the blocks.
    """

    arrays: dict[str, Array]  # also keeps the futures of persisted arrays alive
    may_change: bool
    digest: Digest = checksum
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
class Rows:
    """Rows cut into parts. A pass calls a kernel on each part's `Block`.

    `n_rows` counts the rows as given, before any `map` drops some. `len` counts the parts.
    """

    runner: Runner
    n_rows: int
    n_features: int
    source: Source
    recipes: tuple[Recipe, ...] = field(repr=False)
    graph: Graph = field(repr=False)
    held: bool = False

    @classmethod
    def open(
        cls,
        runner: Runner,
        X: Array,
        *,
        resumable: bool = False,
        growth: float = 1,
        **columns: Array | None,
    ) -> Rows:
        """From the arrays of `as_table` and `as_vector`, named as the fields of `Block`.

        With `resumable`, the fingerprint is the same in another container or on another cluster.
        `growth` is about how many times as wide a later `map` will make X; parts get fewer rows.
        """
        arrays = {"X": X} | {name: c for name, c in columns.items() if c is not None}
        for name, column in arrays.items():
            if column.shape[0] != X.shape[0]:
                raise ValueError(
                    f"X has {X.shape[0]} rows but {name.replace('weight', 'sample_weight')} has "
                    f"{column.shape[0]}: inconsistent numbers of samples. Give one for each row."
                )
        parts, graph = cut(arrays, runner.threads, growth)
        runner.keep_annotations(arrays.values())
        may_change = any(isinstance(c, da.Array | np.memmap) for c in arrays.values())
        source = Source(arrays, may_change, fingerprint if resumable else checksum)
        # The tasks of thousands of chunks take seconds to pickle, so do that once for all passes.
        seal = runner.client is not None and len(parts) > 2 * runner.threads
        recipes = tuple(Recipe(part.sealed() if seal else part.load, part.needs) for part in parts)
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
        recipes = tuple(Recipe(partial(block.take, slice(p.start, p.stop))) for p in parts)
        return cls(runner, len(block), block.X.shape[1], Source({}, False), recipes, {}, held=True)

    def __len__(self) -> int:
        return len(self.recipes)

    def map(self, step: Callable[..., Block], per_part: Graph | None = None) -> Rows:
        """Rows whose blocks go through `step` in every pass.

        `per_part` are held values, one a part, such as a new column. The step gets its part's too.
        """
        needs = [(key,) for key in per_part] if per_part else [()] * len(self)
        recipes = (r.then(step, *keys) for r, keys in zip(self.recipes, needs, strict=True))
        return replace(self, recipes=tuple(recipes), graph=self.graph | (per_part or {}))

    def concat(self, other: Rows, name: str) -> Rows:
        """These rows, then the `other` ones, whose X the source lists under `name`."""
        arrays = self.source.arrays | {name: other.source.arrays["X"]}
        may_change = self.source.may_change or other.source.may_change
        return Rows(
            self.runner,
            self.n_rows + other.n_rows,
            self.n_features,
            Source(arrays, may_change, self.source.digest),
            self.recipes + other.map(partial(_numbered_from, self.n_rows)).recipes,
            self.graph | other.graph,
        )

    def hold(self, name: str) -> Rows:
        """Rows whose blocks are made once, now, and kept where they are made."""
        return self._from_held(self.reduce_and_hold(name, _keep)[0], _kept)

    def regroup(self, key: Callable[[Block], np.ndarray], n_groups: int) -> Rows:
        """One pass that moves each row to the part `key(block)`, of `n_groups` parts.

        A part's rows are in the order of `index`, and it may have none. The parts are held, on
        disk where memory is short, but each must fit in a task.
        """
        flow = Flow(self.runner, 8 * self.n_rows * self.n_features)
        received = flow.exchange(self.feed(flow, "regroup", addressed, key, n_groups), n_groups)
        held = flow.hold("regroup", flow.map("group", partial(settled, flow.spills), received))
        return self._from_held(held, as_block)

    def reduce(
        self,
        name: str,
        kernel: Callable[..., Result],
        *args: object,
        combine: Callable[[Result, Result], Result] = add,
    ) -> Result:
        """One pass: `kernel(block, *args)` on each part, the results combined in row order."""
        # Parts that need values from the cluster keep a task each, which goes to those values.
        if self.runner.client is None or any(recipe.inputs() for recipe in self.recipes):
            graph, keys = self._tasks(name, kernel, args)
        else:
            graph, keys = self._batched_tasks(name, kernel, args, combine)
        graph, last = merge_tree(name, graph, keys, partial(merged, combine))
        found, result = merged(combine, *self.runner.run(name, graph, last, keys))
        self._count_pass([found])
        return result

    def reduce_and_hold(
        self, name: str, kernel: Callable[..., tuple], *args: object, per_part: Graph | None = None
    ) -> tuple[Graph, Any]:
        """One pass of a kernel that returns a value to keep and a value to sum.

        Gives a handle on the kept values, and the sum. With that handle as `per_part`, the next
        kernel gets the kept value after the block.
        """
        kernel = partial(_with_kept, kernel) if per_part else kernel
        graph, kept = self._tasks(name, kernel, args, list(per_part or ()))
        summand = task_name(f"sum-{name}")
        sums = {(summand, i): Task((summand, i), _summand, TaskRef(k)) for i, k in enumerate(kept)}
        graph, last = merge_tree(name, graph | (per_part or {}) | sums, list(sums), add)
        held, results = self.runner.hold_and_run(name, graph, kept, last, kept)
        found, total = merged(add, *results)
        self._count_pass([found])
        return held, total

    def feed(
        self, flow: Flow, name: str, kernel: Callable, *args: object, per_part: Sequence[Key] = ()
    ) -> list[Key]:
        """A pass as a stage of `flow`. The kernel gets its value of `per_part` after the block."""
        read = flow.adopt(*self._tasks(name, kernel, args, per_part))
        flow.on_completion(flow.pick(read, 0), self._count_pass)
        return flow.pick(read, 1)

    def _from_held(self, held: Graph, load: Callable[..., Block]) -> Rows:
        recipes = tuple(Recipe(load, (key,)) for key in held)
        return replace(self, recipes=recipes, graph=held, held=True)

    @property
    def _digest(self) -> Digest | None:
        """What the next pass computes of each block to tell whether it has changed, if it can."""
        unknown = self.source.fingerprint is None or self.source.may_change
        return self.source.digest if unknown and not self.held else None

    def _count_pass(self, digests: list[int]) -> None:
        if self._digest:
            self.source.check(sum(digests))
        self.source.passes += not self.held

    def _tasks(
        self, name: str, kernel: Callable, args: tuple, per_part: Sequence[Key] = ()
    ) -> tuple[Graph, list[Key]]:
        shared, arguments = self._arguments(args, len(self))
        graph, name = self.graph | shared, task_name(name)
        keys: list[Key] = [(name, i) for i in range(len(self))]
        for i, (key, recipe) in enumerate(zip(keys, self.recipes, strict=True)):
            inputs = map(TaskRef, [*recipe.inputs(), *per_part[i : i + 1]])
            graph[key] = Task(key, recipe.run, self._digest, kernel, arguments, *inputs)
        return graph, keys

    def _batched_tasks(
        self, name: str, kernel: Callable, args: tuple, combine: Callable
    ) -> tuple[Graph, list[Key]]:
        spans, name = batches(len(self), self.runner.threads_now()), task_name(name)
        graph, arguments = self._arguments(args, len(spans))
        keys: list[Key] = [(name, i) for i in range(len(spans))]
        for key, span in zip(keys, spans, strict=True):
            call = partial(run_in_turn, self.recipes[span])
            graph[key] = Task(key, call, combine, self._digest, kernel, arguments)
        return graph, keys

    def _arguments(self, args: tuple, n_tasks: int) -> tuple[Graph, Arguments | TaskRef]:
        """The start of a graph, and what its tasks get for `args`."""
        arguments = Arguments(args)
        # With many tasks, large arguments should leave the scheduler once. With few, a dependency
        # would draw them all to the worker that has it.
        if n_tasks > 2 * self.runner.threads and n_tasks * sizeof(arguments) > 8 * _LARGE_BYTES:
            key = task_name("arguments")
            return {key: DataNode(key, arguments)}, TaskRef(key)
        return {}, arguments


def _numbered_from(first: int, block: Block) -> Block:
    return replace(block, index=block.index + first)


def _keep(block: Block) -> tuple[Block, None]:
    return block, None


def _kept(held: tuple[int, tuple[Result, object]]) -> Result:
    return held[1][0]


def _summand(held: tuple[int, tuple[object, Result]]) -> tuple[int, Result]:
    return held[0], held[1][1]


def _with_kept(kernel: Callable[..., tuple], block: Block, held: tuple, *args: object) -> tuple:
    return kernel(block, _kept(held), *args)


def cut_for(rows: Rows, threads: int) -> Rows:
    """The rows in parts that keep so many threads evenly busy, for kernels that sum over rows.

    A piece loads all of its part. That is repaid, as parts are only cut where they are few.
    """
    count, most = 1, rows.n_rows // (FEWEST_ROWS * len(rows))
    while count < most and _busy_share(count * len(rows), threads) < _LEAST_BUSY:
        count += 1
    if count == 1:
        return rows
    pieces = (
        replace(recipe.then(partial(_piece, i, count)), is_checked=recipe.is_checked and i == 0)
        for recipe in rows.recipes
        for i in range(count)
    )
    finer = replace(rows, recipes=tuple(pieces))
    # Or whole parts would travel between the workers in every pass.
    return finer.hold("cut") if rows.held else finer


def _busy_share(n_tasks: int, threads: int) -> float:
    return n_tasks / (threads * math.ceil(n_tasks / threads))


def _piece(i: int, count: int, block: Block) -> Block:
    return block.take(slice(len(block) * i // count, len(block) * (i + 1) // count))
