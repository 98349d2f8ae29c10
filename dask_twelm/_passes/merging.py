"""What the tasks of a pass do: make blocks, call a kernel on them, and merge the results."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce as fold
from itertools import islice, pairwise
from typing import Any, TypeVar

from dask.typing import Key

from .._core.block import Block
from .._threads import one_core

Result = TypeVar("Result")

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
        self, digest: Digest | None, kernel: Callable[..., Result], args: tuple, *given: object
    ) -> tuple[int, Result]:
        """`given` are the values of `inputs()`, and then any that go to the kernel."""
        values = iter(given)
        with one_core():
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
    *given: object,
) -> tuple[int, Result]:
    """`given` are the values of the recipes' inputs."""
    values = iter(given)
    results = (r.run(digest, kernel, args, *islice(values, len(r.inputs()))) for r in recipes)
    with one_core():
        # `functools.reduce` would keep the last two results alive while the next is made.
        total = next(results)
        for _ in recipes[1:]:
            total = merged(combine, total, next(results))
        return total
