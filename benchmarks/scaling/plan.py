"""The words in which a benchmark is described: data, jobs, sessions and targets."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import dask.array as da
import fsspec
import numpy as np

from .. import datasets

Record = dict[str, Any]

_GENERATED_BYTES = 8 * 2**20
# These are used whole, so their "test rows" are some of their training rows.
_WITHOUT_TEST_ROWS = ("skin", "kddcup99_10pct")


@dataclass(frozen=True)
class Data:
    """Training rows of one of the kinds in `datasets`, and their Zarr store."""

    kind: str
    n_rows: int
    n_features: int
    n_classes: int
    chunk_rows: int | None
    folder: str | None
    scratch: str

    @property
    def store(self) -> str:
        shape = f"{self.n_rows}x{self.n_features}-{self.n_classes}-{self.chunk_rows or 'default'}"
        return f"{self.scratch}/{self.kind}-{shape}.zarr"

    def stored_bytes(self) -> int:
        filesystem, path = fsspec.url_to_fs(self.store)
        return filesystem.du(path)

    def generate(self) -> tuple[da.Array | np.ndarray, da.Array | np.ndarray]:
        if self.kind == "mnist":
            X, y = datasets.load("mnist", self.folder)
            return X[: self.n_rows], y[: self.n_rows]
        if self.kind == "real-covertype":
            X, y = datasets.real_covertype(self.folder)[0]
            return X[: self.n_rows], y[: self.n_rows]
        if self.kind in _WITHOUT_TEST_ROWS:
            X, y = datasets.load(self.kind, self.folder)
            rows = np.random.default_rng(0).permutation(len(y))[: self.n_rows]
            return X[rows], y[rows]
        make, _ = self._maker()
        return datasets.lazy_rows(make, self.n_rows, _GENERATED_BYTES // (4 * self.n_features))

    def test_rows(self) -> datasets.Pair:
        if self.kind == "mnist":
            X, y = datasets.load("mnist", self.folder)
            return X[60_000:], y[60_000:]
        if self.kind == "real-covertype":
            return datasets.real_covertype(self.folder)[1]
        if self.kind in _WITHOUT_TEST_ROWS:
            X, y = datasets.load(self.kind, self.folder)
            return X[::25], y[::25]
        return self._maker()[1]

    def _maker(self) -> tuple[datasets.BlockMaker, datasets.Pair]:
        if self.kind == "covertype":
            return datasets.resampled_covertype(self.folder)
        if self.kind == "field":
            return datasets.field()
        if self.kind == "clouds":
            return datasets.clouds(self.n_features, self.n_classes)
        if self.kind == "wavy":
            return datasets.wavy(self.n_features)
        return datasets.synthetic_mixture(self.n_features, self.n_classes)


@dataclass(frozen=True)
class Job:
    """`run(data, **settings)` warms up, times its work, and returns a record with "seconds"."""

    label: str
    run: Callable[..., Record]
    data: Data
    settings: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Session:
    """Jobs that share one fresh process and, unless `cluster` is False, one cluster.

    `workers` defaults to one for each core. With fewer, the whole session, driver included, is
    confined to that many cores. `slow` sessions run once unless more repeats are asked for.
    """

    jobs: Sequence[Job]
    cluster: bool = True
    workers: int | None = None
    memory_limit: str | int = "auto"
    slow: bool = False
    needs: str | None = None  # the package of a peer
    environment: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Target:
    """A measured figure, and the bound that it should respect, if any."""

    name: str
    value: float
    at_most: float | None = None
    at_least: float | None = None

    @property
    def met(self) -> bool | None:
        if self.at_most is None and self.at_least is None:
            return None
        too_high = self.at_most is not None and self.value > self.at_most
        return bool(not too_high and (self.at_least is None or self.value >= self.at_least))

    def unjudged(self) -> Target:
        return Target(self.name, self.value)

    def __str__(self) -> str:
        line = f"{self.name}: {self.value:.4g}"
        if self.met is None:
            return line
        bound = f"≥ {self.at_least:g}" if self.at_most is None else f"≤ {self.at_most:g}"
        return f"{line} (target {bound}: {'met' if self.met else 'MISSED'})"
