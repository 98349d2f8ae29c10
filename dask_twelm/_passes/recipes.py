"""What a task of a pass does: make its block, and call a kernel on it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import islice

from dask.sizeof import sizeof
from dask.typing import Key

from .._core.block import Block
from .._threads import one_core
from .merging import Result, merged

Digest = Callable[[Block], int]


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
