"""Rows with pseudo-labels, as a training set that does not pass them off as real ones."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from .._core.block import Block
from .._core.labels import UNLABELED, encode
from .._fit.spec import FitSpec
from .._fit.targets import Surveyed, Targets, set_apart
from .._graph.edges import find
from .._passes.exchange import Records
from .._passes.rows import Rows
from .sample_graph import Trial

_REFERENCE_ROWS = 4_000
_MOST_ISLAND_COPIES = 20_000
# How much of its weight a row on an island gives to its likeliest class, beyond an even share.
_ISLAND_LEAN = 0.2


@dataclass(frozen=True)
class PseudoLabels:
    """How guesses become labels, and the `reference` on which probabilities are calibrated.

    A guess weighs `weight` times its share, or, where that is None, as much as its row. `islands`
    are sampled rows that no path joins to a label. Such a row is fitted as a member of every class,
    so that the planes stay close together there and the model is unsure.
    """

    classes: np.ndarray
    weight: float | None
    islands: Records
    reference: Block

    @classmethod
    def of(
        cls, trial: Trial, targets: Targets, seed: int, weight: float | None = None
    ) -> PseudoLabels:
        """The reference's labels are drawn from probabilities that real labels have calibrated."""
        assert targets.classes is not None
        blend, rows = trial.blend, trial.rows
        at = np.flatnonzero(blend.islands)[: _MOST_ISLAND_COPIES // targets.count]
        islands = Records(index=rows.index[at], code=blend.codes[at], share=np.ones(len(at)))

        # Every row counts several times where there are few, so that the draws average out.
        at = np.resize(np.arange(len(rows)), _REFERENCE_ROWS)
        below = blend.probabilities[at, :-1].cumsum(axis=1)
        drawn = (below < np.random.default_rng(seed).random((len(at), 1))).sum(axis=1)
        reference = replace(rows.take(at), y=drawn, weight=np.ones(len(at)))
        return cls(targets.classes, weight, islands, reference)

    def relabel(self, block: Block, guesses: Records) -> Block:
        """The rows that have a label or a guess, and the copies of those on islands."""
        real = encode(block.y, {label: k for k, label in enumerate(self.classes.tolist())})
        guessed, shares = looked_up(guesses, block)
        is_real, count = real != UNLABELED, len(self.classes)
        codes = np.where(is_real, real, guessed)
        weight = block.weight if self.weight is None else np.full(len(block), self.weight)
        counted = (
            weight if self.weight is None else np.where(is_real, block.weight, weight * shares)
        )
        known = replace(block, y=self.classes[codes], weight=counted, groups=None)

        leaning = looked_up(self.islands, block)[0]
        at = np.flatnonzero((codes == UNLABELED) & (leaning != UNLABELED)).repeat(count)
        each = np.arange(len(at)) % count
        parts = (1 - _ISLAND_LEAN) / count + _ISLAND_LEAN * (each == leaning[at])
        copies = replace(known.take(at), y=self.classes[each], weight=weight[at] * parts)
        known = known.take(codes != UNLABELED)
        return Block.join([known, copies]) if len(at) else known


def looked_up(guesses: Records, block: Block) -> tuple[np.ndarray, np.ndarray]:
    """Each row's guessed class, or -1, and that class's share of its scores."""
    guesses = guesses.take(np.argsort(guesses["index"]))
    at, found = find(guesses["index"], block.index)
    at[~found] = -1
    return np.append(guesses["code"], UNLABELED)[at], np.append(guesses["share"], 0.0)[at]


def pseudo_targets(
    spec: FitSpec, data: Surveyed, real: Targets, rows: Rows, pseudo: PseudoLabels
) -> Targets:
    """The targets of `rows`, which have been relabelled."""
    targets = spec.task.targets(replace(data.with_rows(rows, spec.unit_length), markers=[]))
    labeled = targets.labeled
    if pseudo.weight is not None:
        labeled = set_apart(labeled, data.survey.n_rows)
    # Leaving out one copy of an island's row would only reward a ridge that ignores the data.
    on_island = np.isin(labeled.sample.index, pseudo.islands["index"])
    if on_island.any():
        labeled = replace(labeled, sample=labeled.sample.take(~on_island), complete=False)
    return replace(targets, labeled=labeled, reference=pseudo.reference)
