"""What the tasks of a pass do: make blocks, call a kernel on them, and merge the results."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce as fold
from itertools import islice, pairwise
from typing import Any, TypeVar

from dask.sizeof import sizeof
from dask.task_spec import List, Task, TaskRef
from dask.typing import Key

from .._core.block import Block
from .._threads import one_core
from .runner import Graph, task_name

Result = TypeVar("Result")

_FAN_IN = 4
# A lost worker's task starts over, and a cancelled one runs to its end.
_LONGEST_BATCH = 8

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
    return [slice(*ends) for ends in pairwise(n_parts * i // count for i in range(count + 1))]


def merge_tree(
    name: str, graph: Graph, keys: list[Key], combine: Callable[[Result, Result], Result]
) -> tuple[Graph, list[Key]]:
    """The graph with a tree that merges the results of `keys` on the workers, and its last keys."""
    graph, level = dict(graph), keys
    # The last two go straight to the driver: merging them on a worker would send one twice.
    while len(level) > 2:
        merge = task_name(f"merge-{name}")
        groups = [level[i : i + _FAN_IN] for i in range(0, len(level), _FAN_IN)]
        level = [(merge, i) for i in range(len(groups))]
        for key, group in zip(level, groups, strict=True):
            graph[key] = Task(key, fold, combine, List(*map(TaskRef, group)))
    return graph, level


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
        self, digest: Digest | None, kernel: Callable[..., Result], args: Arguments, *given: object
    ) -> tuple[int, Result]:
        """`given` are the values of `inputs()`, and then any that go to the kernel."""
        values = iter(given)
        with one_core():
            block = self.load(*islice(values, len(self.needs)))
            found = digest(block) if digest and self.is_checked else 0
            for step, needs in self.steps:
                block = step(block, *islice(values, len(needs)))
            return found, kernel(block, *values, *args.values)


def run_in_turn(
    recipes: Sequence[Recipe],
    combine: Callable[[Result, Result], Result],
    digest: Digest | None,
    kernel: Callable[..., Result],
    args: Arguments,
) -> tuple[int, Result]:
    with one_core():
        # `functools.reduce` would keep the last two results alive while the next is made.
        total = recipes[0].run(digest, kernel, args)
        for recipe in recipes[1:]:
            total = merged(combine, total, recipe.run(digest, kernel, args))
        return total


class Arguments:
    """Hides a kernel's arguments from Dask, which would search them for keys."""

    def __init__(self, values: tuple) -> None:
        self.values = values

    def __sizeof__(self) -> int:
        return sizeof(self.values)
