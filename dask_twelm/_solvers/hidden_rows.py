"""H as the solvers see it: something to walk over in tiles, at some precision."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TypeVar

import numpy as np

from .._core.block import Block, spans
from .._layers.hidden import HiddenLayer, tile_rows
from .._passes.rows import Rows, cut_for
from .._passes.runner import Graph
from .._threads import one_core
from .objective import Losses

Result = TypeVar("Result")

_ALWAYS_KEPT_BYTES = 256 * 2**20
_MOST_LOCAL_BYTES = 2**30


@dataclass(frozen=True)
class Tiles:
    """Travels to the kernels. Without a `layer`, blocks hold H in the place of X.

    Products are taken in the dtype of `center`, a point near the mean row of H. With `intercept`,
    a unit that is always 1 follows those of the layer.
    """

    layer: HiddenLayer | None
    center: np.ndarray
    intercept: bool = False

    def __call__(self, block: Block) -> Iterator[tuple[slice, np.ndarray]]:
        kept = ((s, block.X[s]) for s in spans(len(block), tile_rows(len(self.center))))
        walk = kept if self.layer is None else self.layer.tiles(block.X)
        if self.intercept:
            return self._with_ones(walk)
        return ((span, tile.astype(self.center.dtype, copy=False)) for span, tile in walk)

    def _with_ones(
        self, walk: Iterator[tuple[slice, np.ndarray]]
    ) -> Iterator[tuple[slice, np.ndarray]]:
        """One buffer serves all tiles, of which the first is the longest."""
        buffer = None
        for span, tile in walk:
            if buffer is None:
                buffer = np.ones((len(tile), len(self.center)), self.center.dtype)
            buffer[: len(tile), :-1] = tile
            yield span, buffer[: len(tile)]

    def __sizeof__(self) -> int:
        return self.layer.__sizeof__()


@dataclass(frozen=True)
class HiddenRows:
    """Rows with weights and targets, and the way from their X to their H."""

    rows: Rows
    tiles: Tiles
    _cut: dict[int, Rows] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def of(
        cls,
        rows: Rows,
        layer: HiddenLayer,
        sample: Block,
        dtype: str | None = None,
        intercept: bool = False,
    ) -> HiddenRows:
        """Products are in `dtype`, or else in that of the layer."""
        with one_core():
            center = with_intercept(layer.matrix(sample.X[:256]), intercept).mean(axis=0)
        return cls(rows, Tiles(layer, center.astype(dtype or layer.dtype), intercept))

    @property
    def width(self) -> int:
        return len(self.tiles.center)

    @property
    def center(self) -> np.ndarray:
        return self.tiles.center.astype(float)

    @property
    def is_float32(self) -> bool:
        return bool(self.tiles.center.dtype == np.float32)

    @property
    def is_kept(self) -> bool:
        return self.tiles.layer is None

    def is_worth_keeping(self, n_rows: int) -> bool:
        """Whether H fits, and is small and at hand or costly to make again."""
        layer, runner = self.tiles.layer, self.rows.runner
        if layer is None:
            return False
        size, local = n_rows * self.width * np.dtype(layer.dtype).itemsize, runner.client is None
        at_hand = local and not self.rows.source.may_change and size <= _ALWAYS_KEPT_BYTES
        fits = runner.has_room_for(size) and not (local and size > _MOST_LOCAL_BYTES)
        return fits and (layer.units.is_costly or at_hand)

    def kept_if_worthwhile(self, n_rows: int) -> HiddenRows:
        """The same rows, with H kept between passes if that pays."""
        if (layer := self.tiles.layer) is None or not self.is_worth_keeping(n_rows):
            return self
        kept = self.rows_now().map(partial(_to_hidden, layer, self.tiles.intercept)).hold("hidden")
        return HiddenRows(kept, Tiles(None, self.tiles.center))

    def rows_now(self) -> Rows:
        """The rows, in smaller parts if the cluster has outgrown theirs."""
        threads = self.rows.runner.threads_now()
        if threads > self.rows.runner.threads and threads not in self._cut:
            self._cut.clear()
            self._cut[threads] = cut_for(self.rows, threads)
        return self._cut.get(threads, self.rows)

    def reduce(self, name: str, kernel: Callable[..., Result], *args: object) -> Result:
        """One pass of `kernel(block, tiles, *args)`; see `Rows.reduce`."""
        return self.rows_now().reduce(name, kernel, self.tiles, *args)


class StatefulPasses:
    """Passes of `kernel(block, state, tiles, losses, *args)`, which gives a new state and sums.

    A block's state stays where the block is, and is None at first.
    """

    def __init__(self, hidden: HiddenRows, losses: Losses) -> None:
        self._rows, self._arguments = hidden.rows_now(), (hidden.tiles, losses)
        self._states: Graph | None = None

    def run(self, name: str, kernel: Callable[..., tuple[object, Result]], *args: object) -> Result:
        first = () if self._states else (None,)
        self._states, sums = self._rows.reduce_and_hold(
            name, kernel, *first, *self._arguments, *args, per_part=self._states
        )
        return sums


def with_intercept(H: np.ndarray, intercept: bool) -> np.ndarray:
    """H, with a last column of ones if there is an intercept."""
    return np.hstack([H, np.ones((len(H), 1), H.dtype)]) if intercept else H


def _to_hidden(layer: HiddenLayer, intercept: bool, block: Block) -> Block:
    return replace(block, X=with_intercept(layer.matrix(block.X), intercept))
