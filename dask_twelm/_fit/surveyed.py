"""The training rows after the first pass over them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from .._core.block import Block
from .._core.hashing import seed_from
from .._core.sample import distinct
from .._passes.rows import Rows
from .._passes.survey import Survey, survey
from .._progress import Progress
from .._tables.encoding import Encoding, encoded_rows
from .._tables.learning import learn_encoding
from .._tables.table import Table
from .._types import Label
from .checkpoint import Checkpoint
from .requirements import require_agreement, require_room
from .spec import FitSpec


@dataclass(frozen=True)
class Surveyed:
    """`rows` are cleaned and encoded. They have the user's labels; `markers` mean no label.

    `feature_names` are those of the input, before any `encoding`.
    """

    rows: Rows
    survey: Survey
    seed: int
    checkpoint: Checkpoint
    feature_names: np.ndarray | None
    encoding: Encoding | None = None
    markers: list[Label] = field(default_factory=list)
    n_unlabeled: int = 0

    @property
    def progress(self) -> Progress:
        return self.rows.runner.progress

    @property
    def encoded_names(self) -> np.ndarray | None:
        names = self.feature_names
        return self.encoding.names(names) if self.encoding and names is not None else names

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
    """Make the first pass. A resumed fit makes it too, to see that its data is the same.

    If that pass shows that the table needs an encoding, it is made again on the encoded rows.
    """
    require_agreement(spec, tables[0])
    encoding = spec.given_layer.encoding if spec.given_layer else None
    rows = encoded_rows(rows, encoding)
    require_room(spec, rows)
    checkpoint = Checkpoint(spec.checkpoint)
    checkpoint.require_settings(spec.estimator, spec.parameters)
    seed = checkpoint.read("seed") or seed_from(spec.random_state)
    take = partial(survey, seed=seed, unit_length=spec.unit_length)
    found = take(rows)
    # Only now: input that the survey refuses must leave the user free to change the settings.
    checkpoint.begin(seed)
    checkpoint.require_data([rows.source.fingerprint])
    if checkpoint.has("encoding") or not (spec.given_layer or checkpoint.has("layer")):
        learn = partial(learn_encoding, spec.encoding, tables, rows, found, seed)
        encoding = checkpoint.phase("encoding", learn)
        if encoding:
            rows = encoded_rows(rows, encoding)
            require_room(spec, rows)
            found = take(rows)
    return Surveyed(rows, found, seed, checkpoint, tables[0].names, encoding)
