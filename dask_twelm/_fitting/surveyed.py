"""The training rows after the first pass over them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from .._data.block import Block
from .._data.containers import Table
from .._data.hashing import seed_from
from .._data.sample import distinct
from .._passes.rows import Rows
from .._passes.survey import Survey, survey
from .._progress import Progress
from .._types import Label
from .checkpoint import Checkpoint
from .requirements import require_agreement, require_room
from .spec import FitSpec


@dataclass(frozen=True)
class Surveyed:
    """`rows` are cleaned, and still have the user's labels; `markers` are those that mean none."""

    rows: Rows
    survey: Survey
    seed: int
    checkpoint: Checkpoint
    feature_names: np.ndarray | None
    markers: list[Label] = field(default_factory=list)
    n_unlabeled: int = 0

    @property
    def progress(self) -> Progress:
        return self.rows.runner.progress

    def with_rows(self, rows: Rows, unit_length: bool) -> Surveyed:
        """Other labelled rows in the place of these, at the price of a pass."""
        return replace(self, rows=rows, survey=survey(rows, self.seed, unit_length=unit_length))

    def label_free_sample(self) -> Block:
        """Distinct rows, drawn and ordered without a look at labels or groups."""
        sample = self.survey.sampler.uniform(self.survey.sample)
        # Nearly all rows may have been dropped; any that are left beat none.
        sample = sample if len(sample) >= min(len(self.survey.sample), 100) else self.survey.sample
        return distinct(replace(sample, y=None, groups=None, folds=None), self.seed)


def take_survey(spec: FitSpec, rows: Rows, tables: Sequence[Table]) -> Surveyed:
    """Make the first pass. A resumed fit makes it too, to see that its data is the same."""
    require_agreement(spec)
    require_room(spec, rows)
    checkpoint = Checkpoint(spec.checkpoint)
    checkpoint.require_settings(spec.estimator, spec.parameters)
    seed = checkpoint.read("seed") or seed_from(spec.random_state)
    found = survey(rows, seed, labeled=spec.task.has_classes, unit_length=spec.unit_length)
    # Only now: input that the survey refuses must leave the user free to change the settings.
    checkpoint.begin(seed)
    checkpoint.require_data([rows.source.fingerprint])
    return Surveyed(rows, found, seed, checkpoint, tables[0].names)
