"""The first pass: everything that can be learnt before there is a hidden layer."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from .._core.block import Block, Moments, unit_rows
from .._core.labels import factorize, strata
from .._core.sample import Sampler
from .._types import Label
from .rows import Rows, add

Tally = dict[Label, tuple[int, float]]

MOST_CLASSES = 100_000
# Beyond this many, classes that mostly have a single row are taken for an id column.
_MOST_LONE_CLASSES = 2_000


@dataclass(frozen=True)
class Survey:
    """What the rows that count look like. `labels` maps each label to its (rows, weight)."""

    n_rows: int
    moments: Moments
    labels: Tally
    sample: Block
    sampler: Sampler

    def __add__(self, other: Survey) -> Survey:
        labels = _few_enough(add(self.labels, other.labels))
        sample = self.sampler(Block.join([self.sample, other.sample]))
        n_rows, moments = self.n_rows + other.n_rows, self.moments + other.moments
        return Survey(n_rows, moments, labels, sample, self.sampler)

    def __sizeof__(self) -> int:
        return self.sample.__sizeof__()


def survey(rows: Rows, seed: int, *, unit_length: bool = False) -> Survey:
    """Survey cleaned rows.

    With `unit_length`, the moments are those of the rows scaled to length one.
    """

    def sampling(n_rows: int) -> Survey | None:
        sampler = Sampler.for_shape(n_rows, rows.n_features, seed)
        return rows.reduce("scaling", _survey, sampler, unit_length)

    found = sampling(rows.n_rows)
    if found and found.sampler.fraction < 1 and 2 * found.n_rows < rows.n_rows:
        # Most rows were dropped, and so was most of the sample, which the layer is made from.
        found = sampling(found.n_rows)
    if found is None:
        raise ValueError(
            "No row is left to fit: every row has a sample_weight of zero or a missing value."
        )
    n_lone = sum(n_rows == 1 for n_rows, _ in found.labels.values())
    if _MOST_LONE_CLASSES < len(found.labels) < 2 * n_lone:
        raise _not_classes(f"{len(found.labels):,} classes, most of them with one row")
    return found


def _survey(block: Block, sampler: Sampler, unit_length: bool) -> Survey | None:
    if not len(block):
        return None
    values, positions = factorize(strata(block.y))
    tally = np.bincount(positions).tolist(), np.bincount(positions, block.weight).tolist()
    labels = _few_enough(dict(zip(values, zip(*tally, strict=True), strict=True)))
    moments = Moments.of(unit_rows(block.X) if unit_length else block.X, block.weight)
    return Survey(len(block), moments, labels, sampler(block), sampler)


def _few_enough(labels: Tally) -> Tally:
    if len(labels) > MOST_CLASSES:
        raise _not_classes(f"more than {MOST_CLASSES:,} classes")
    return labels


def _not_classes(finding: str) -> ValueError:
    return ValueError(
        f"y has {finding}. Is it an id column, or continuous? Pass class labels, or merge rare "
        "classes."
    )
