"""How rows differ from those of the fit, counted in the same pass as the metrics."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, fields
from functools import partial
from typing import Any

import numpy as np

from .._core.block import Block, dense, spans
from .._estimators.base import Model
from .._fit.novelty import Novelty
from .._fit.profile import ODDITIES, Profile
from .._fit.reading import matched
from .._fit.spec import TrainingSet
from .._passes.merging import add
from .._passes.rows import Rows
from .._tables.encoding import Encoding
from .._types import Input, Metrics

# A share has drifted if it moved by this much, and by so many standard errors.
_LEAST_SHIFT, _STANDARD_ERRORS = 0.02, 4
_TILE_VALUES = 2**20


@contextmanager
def watched_rows(model: Model, X: Input, y: Input, sample_weight: Input) -> Iterator[WatchedRows]:
    given = matched(model._of_pixels(TrainingSet(X, y, sample_weight)))
    with model._unencoded_rows(model._table(given.X, sized=True), given) as rows:
        layer, profile = model.hidden_layer_, vars(model._planes).get("profile_")
        watch = _Watch(layer.encoding, profile, vars(model).get("novelty_"))
        own = {part.name: getattr(rows, part.name) for part in fields(rows)}
        yield WatchedRows(**own, watch=watch, names=layer.feature_names)


@dataclass(frozen=True)
class _Watch:
    encoding: Encoding | None
    profile: Profile | None
    novelty: Novelty | None

    def __call__(self, block: Block, kernel: Callable, *args: object) -> tuple:
        encoded, counts = self.encoding.new_block(block) if self.encoding else block, None
        if self.profile is None:
            return kernel(encoded, *args), None
        for span in spans(len(block), _TILE_VALUES // block.X.shape[1] + 1):
            odd, far = self.profile.oddities(dense(block.X[span]), self.encoding), 0
            if self.novelty:
                far = (self.novelty.distances(encoded.X[span]) > self.novelty.knots[1]).sum()
            counts = add(counts, (span.stop - span.start, odd, far))
        return kernel(encoded, *args), counts

    def __sizeof__(self) -> int:
        return self.encoding.__sizeof__() + self.novelty.__sizeof__()


@dataclass(frozen=True, kw_only=True)
class WatchedRows(Rows):
    """Raw rows, which `reduce` counts the oddities of before it encodes them for its kernel."""

    watch: _Watch
    names: np.ndarray | None
    counts: list[Any] = field(default_factory=list)

    def reduce(self, name: str, kernel: Callable, *args: object, combine: Callable = add) -> Any:
        both = partial(_both, combine)
        result, counts = super().reduce(name, _watched, self.watch, kernel, *args, combine=both)
        self.counts[:] = counts or ()
        return result

    def drift(self) -> Metrics:
        """What the last pass found, as a part of the metrics."""
        if (profile := self.watch.profile) is None:
            return {}
        n_rows, odd, far = self.counts
        now, usual = odd / n_rows, profile.usual
        pooled = (odd + usual * profile.n_rows) / (n_rows + profile.n_rows)
        error = np.sqrt(pooled * (1 - pooled) * (1 / n_rows + 1 / profile.n_rows))
        # Gaps that were filled in mislead a model too; levels that it knows do not.
        shift = np.where(np.array(ODDITIES)[:, None] == "gaps", abs(now - usual), now - usual)
        drifted = np.argwhere(shift > np.maximum(_LEAST_SHIFT, _STANDARD_ERRORS * error))
        columns: dict[str | int, Metrics] = {}
        for kind, column in sorted(drifted.tolist(), key=lambda at: -shift[*at]):
            found = columns.setdefault(column if self.names is None else self.names[column], {})
            shares = {"now": float(now[kind, column]), "at_fit": float(usual[kind, column])}
            found[ODDITIES[kind]] = shares
        share = float(far / n_rows) if self.watch.novelty else None
        return {"drift": {"columns": columns, "far": share}}


def _watched(block: Block, watch: _Watch, kernel: Callable, *args: object) -> tuple:
    return watch(block, kernel, *args)


def _both(combine: Callable, a: tuple, b: tuple) -> tuple:
    return combine(a[0], b[0]), add(a[1], b[1])
