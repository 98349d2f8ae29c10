"""From the user's y to the targets of the planes."""

from __future__ import annotations

from dataclasses import replace

from .._search.search import with_folds
from .._semisupervised.unlabeled import mark_unlabeled, set_apart
from .spec import FitSpec
from .surveyed import Surveyed
from .tasks import Targets


def relabel(spec: FitSpec, data: Surveyed) -> tuple[Surveyed, Targets]:
    """All the rows that are used, and the labelled ones with their targets."""
    if spec.graph:
        data = mark_unlabeled(spec.graph, data, spec.unit_length)
    targets = spec.task.targets(data)
    if spec.search:
        targets = with_folds(spec, spec.search, data, targets)
    if spec.graph or spec.search:
        targets = replace(targets, labeled=set_apart(targets.labeled, data.survey.n_rows))
    return data, targets
