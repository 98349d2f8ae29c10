"""A data set as something to make passes over, and what the tasks of a pass do."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from functools import reduce as fold
from itertools import islice, pairwise
from operator import itemgetter
from typing import Any

import dask.array as da
import numpy as np
from dask.task_spec import DataNode, List, Task, TaskRef
from dask.typing import Key

from .._core.block import Block, positions_by_value
from .._core.hashing import checksum, fingerprint
from .._threads import one_core
from .._types import Array
from .flow import Flow, Journal, Records
from .parts import FEWEST_ROWS, PART_BYTES, cut, table_bytes
from .runner import Graph, Result, Runner, identity, on_one_core, task_name

# A lost worker's task starts over, and a cancelled one runs to its end.
_LONGEST_BATCH = 8
_LARGE_BYTES = 2**20
_MANY_CHUNKS = 500

_LEAST_BUSY = 0.9
_BUNDLE_BYTES = PART_BYTES // 4

Digest = Callable[[Block], int]


def add(a: Any, b: Any) -> Any:
    """Sum two partial results, through tuples, lists and dicts; None counts as nothing."""
    if a is None or b is None:
        return b if a is None else a
    if isinstance(a, dict):
        return {key: add(a.get(key), b.get(key)) for key in {**a, **b}}
    if isinstance(a, tuple | list):
        return type(a)(add(x, y) for x, y in zip(a, b, strict=True))
    return a + b


def merged(
    combine: Callable[[Result, Result], Result], *results: tuple[int, Result]
) -> tuple[int, Result]:
    """A result is a digest of some rows, and what the kernel made of them."""
    return sum(digest for digest, _ in results), fold(combine, (value for _, value in results))


def batches(n_parts: int, threads: int) -> list[slice]:
    """Runs of parts that each make one task on a cluster, as many for each thread.

    More tasks cost scheduling and the sending of their results; longer ones, more waiting for the
    last. The sum is least when a thread has about as many tasks as a task has parts.
    """
    each = math.ceil(n_parts / threads)
    count = min(threads * max(math.isqrt(each), math.ceil(each / _LONGEST_BATCH), 2), n_parts)
    return even_runs(n_parts, count)


def even_runs(n_parts: int, count: int) -> list[slice]:
    return [slice(*ends) for ends in pairwise(n_parts * i // count for i in range(count + 1))]


@dataclass(frozen=True)
class Recipe:
    """How a task gets its block: `load` the values of `needs`, then apply `steps`.

    A step is a function and some keys, whose values it gets after the block. Of recipes that
    load the same rows, only one `is_checked` for changes to them.
    """

    load: Callable[..., Block]
    needs: tuple[Key, ...] = ()
    steps: tuple[tuple[Callable[..., Block], tuple[Key, ...]], ...] = ()
    is_checked: bool = True

    def then(self, step: Callable[..., Block], *needs: Key) -> Recipe:
        return replace(self, steps=(*self.steps, (step, needs)))

    def inputs(self) -> list[Key]:
        return [*self.needs, *(key for _, needs in self.steps for key in needs)]

    def run(
        self, digest: Digest | None, kernel: Callable[..., Result], args: tuple, given: list
    ) -> tuple[int, Result]:
        """`given` are the values of `inputs()`, and then any that go to the kernel."""
        values = iter(given)
        block = self.load(*islice(values, len(self.needs)))
        found = digest(block) if digest and self.is_checked else 0
        for step, needs in self.steps:
            block = step(block, *islice(values, len(needs)))
        return found, kernel(block, *values, *args)


def run_in_turn(
    recipes: Sequence[Recipe],
    combine: Callable[[Result, Result], Result],
    digest: Digest | None,
    kernel: Callable[..., Result],
    args: tuple,
    *given: list,
) -> tuple[int, Result]:
    """`given` has a list for each recipe."""
    results = (r.run(digest, kernel, args, its) for r, its in zip(recipes, given, strict=True))
    with one_core():
        # `functools.reduce` would keep the last two results alive while the next is made.
        total = next(results)
        for _ in recipes[1:]:
            total = merged(combine, total, next(results))
        return total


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

    def hold(self, name: str, share: float = 1) -> Rows:
        """Rows whose blocks are made once, now, and kept where they are made.

        If only a `share` of the rows is left in them, neighbouring parts are joined.
        """
        flow, threads = Flow(self.runner), self.runner.threads_now()
        count = min(threads * max(math.ceil(share * len(self) / threads), 1), len(self))
        runs = even_runs(len(self), count)
        kept = flow.stage(name, self._calls(flow, identity, (), runs=runs, combine=_joined))
        flow.on_completion(flow.pick(kept, 0), self._count_pass)
        held = flow.hold(name, kept)
        recipes = tuple(Recipe(itemgetter(1), (key,)) for key in held)
        return replace(self, recipes=recipes, graph=held, held=True)

    def by_group(
        self,
        name: str,
        route: Callable[..., tuple[Records, np.ndarray]],
        kernels: Mapping[int, Callable[[Records], Result]],
        group_bytes: float,
        journal: Journal | None = None,
        per_part: Graph | None = None,
    ) -> dict[int, Result]:
        """One pass that brings the rows of each group together, in order, and calls its kernel.

        `route` gives the records that a block sends, and their groups, each of about `group_bytes`.
        It also gets its part's value of `per_part`. Nothing moves for a group that has no kernel,
        or whose result the `journal` has kept.
        """
        done = {group: result for piece in journal or () for group, result in piece.items()}

        def keep(results: dict[int, Result]) -> None:
            if journal is not None:
                journal.append(results)
            done.update(results)

        while left := {group: kernel for group, kernel in kernels.items() if group not in done}:
            with suppress(_OutgrownError):
                self._regroup(name, route, left, group_bytes, per_part or {}, keep)
        return {group: done[group] for group in kernels}

    def _regroup(
        self,
        name: str,
        route: Callable,
        kernels: dict,
        group_bytes: float,
        per_part: Graph,
        keep: Callable,
    ) -> None:
        """Small groups share a task, as the cost of a shuffle grows with senders × targets."""
        flow, threads = Flow(self.runner), self.runner.threads_now()
        at_first = max(self.runner.threads_at_work(), 1)
        count = threads * math.ceil(len(kernels) * group_bytes / _BUNDLE_BYTES / threads)
        bundles = np.array_split(list(kernels), min(count, len(kernels)))
        targets = np.full(max(kernels) + 2, -1, np.int32)
        for target, groups in enumerate(bundles):
            targets[groups] = target
        reads = self._calls(flow, _addressed, (route, targets), flow.adopt(per_part))
        received = flow.shuffle([Task(None, *read) for read in reads], len(bundles))
        own = ({group: kernels[group] for group in groups.tolist()} for groups in bundles)
        calls = ((on_one_core, _each_group, *both) for both in zip(own, received, strict=True))
        finished: list[int] = []

        def report(target: int, result: tuple[int, dict]) -> None:
            if not finished:
                self._count_pass([result[0]])
            finished.append(target)
            keep(result[1])
            # A shuffle binds its targets to the workers that it began with.
            if 2 * at_first <= min(self.runner.threads_at_work(), len(bundles) - len(finished)):
                raise _OutgrownError

        flow.for_each(name, flow.stage(name, calls), report)

    def reduce(
        self,
        name: str,
        kernel: Callable[..., Result],
        *args: object,
        combine: Callable[[Result, Result], Result] = add,
    ) -> Result:
        """One pass: `kernel(block, *args)` on each part, the results combined in row order."""
        flow = Flow(self.runner)
        # Parts that need values from the cluster keep a task each, which goes to those values.
        is_batched = self.runner.client and not any(recipe.inputs() for recipe in self.recipes)
        runs = batches(len(self), self.runner.threads_now()) if is_batched else None
        calls = self._calls(flow, kernel, args, runs=runs, combine=combine)
        found, result = flow.reduce(name, flow.stage(name, calls), partial(merged, combine))
        self._count_pass([found])
        return result

    def reduce_and_hold(
        self, name: str, kernel: Callable[..., tuple], *args: object, per_part: Graph | None = None
    ) -> tuple[Graph, Any]:
        """One pass of a kernel that returns a value to keep and a value to sum.

        Gives a handle on the kept values, and the sum. With that handle as `per_part`, the next
        kernel gets the kept value after the block.
        """
        flow, kernel = Flow(self.runner), partial(_with_kept, kernel) if per_part else kernel
        kept = flow.stage(name, self._calls(flow, kernel, args, flow.adopt(per_part or {})))
        sums = flow.stage(f"sum-{name}", ((_summand, TaskRef(key)) for key in kept))
        held, results = flow.run(name, kept, flow.merge(name, sums, add), kept)
        found, total = merged(add, *results)
        self._count_pass([found])
        return held, total

    def feed(
        self, flow: Flow, name: str, kernel: Callable, *args: object, per_part: Sequence[Key] = ()
    ) -> list[Key]:
        """A pass as a stage of `flow`. The kernel gets its value of `per_part` after the block."""
        read = flow.stage(name, self._calls(flow, kernel, args, per_part))
        flow.on_completion(flow.pick(read, 0), self._count_pass)
        return flow.pick(read, 1)

    @property
    def _digest(self) -> Digest | None:
        """What the next pass computes of each block to tell whether it has changed, if it can."""
        unknown = self.source.fingerprint is None or self.source.may_change
        return self.source.digest if unknown and not self.held else None

    def _count_pass(self, digests: list[int]) -> None:
        if self._digest:
            self.source.check(sum(digests))
        self.source.passes += not self.held

    def _calls(
        self,
        flow: Flow,
        kernel: Callable,
        args: tuple,
        per_part: Sequence[Key] = (),
        runs: list[slice] | None = None,
        combine: Callable = add,
    ) -> list[tuple]:
        """For each part, or each run of parts, the call that gives its digest and its result."""
        runs = runs or even_runs(len(self), len(self))
        flow.adopt(self.graph)
        arguments: DataNode | TaskRef = DataNode(key := task_name("arguments"), args)
        # With many tasks, arguments should leave the scheduler once for each worker. With few, a
        # dependency would draw them all to the worker that has it.
        if args and len(runs) > 2 * self.runner.threads:
            arguments = TaskRef(*flow.adopt({key: arguments}))
        first = combine, self._digest, kernel, arguments
        needs = [[*r.inputs(), *per_part[i : i + 1]] for i, r in enumerate(self.recipes)]
        return [
            (run_in_turn, self.recipes[run], *first, *(List(*map(TaskRef, n)) for n in needs[run]))
            for run in runs
        ]


class _OutgrownError(Exception):
    """So many workers have joined that moving the rows again costs less than leaving them idle."""


def _addressed(block: Block, *args: Any) -> Records:
    """The last of `targets` stands for all later groups; one below zero, for staying put."""
    *held, route, targets = args
    records, groups = route(block, *held)
    to = targets.take(groups, mode="clip")
    records = Records(to=to, group=groups.astype(np.int32), **records.columns)
    return records.take(to >= 0) if (to < 0).any() else records


def _each_group(kernels: dict, received: tuple[int, Records]) -> tuple[int, dict]:
    digest, records = received
    del records.columns["to"]
    rows = dict(positions_by_value(records.columns.pop("group")))
    # A group that fills its task is not copied.
    own = (records if len(kernels) == 1 else records.take(rows.get(g, slice(0))) for g in kernels)
    return digest, {g: kernel(its) for (g, kernel), its in zip(kernels.items(), own, strict=True)}


def _numbered_from(first: int, block: Block) -> Block:
    return replace(block, index=block.index + first)


def _joined(*blocks: Block) -> Block:
    return Block.join(blocks)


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
