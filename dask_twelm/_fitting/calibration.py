"""Turn a classifier's scores into probabilities, on rows that are held out from its planes."""

from __future__ import annotations

from dataclasses import replace

from .._progress import Progress
from .._tuning.calibration import cross_fitted_margins, sharpness
from .result import Solved
from .scores import class_scores, plane_scales
from .tasks import unread


def calibrate(solved: Solved, progress: Progress) -> dict[str, float] | None:
    """For each decision rule, the factor on the scores in the softmax."""
    if solved.to_calibrate is None:
        return None
    problem, solution = solved.to_calibrate
    data = unread(problem.data) if solved.layer.units.reads_labels else problem.data
    with progress.phase("calibration"):
        problem = replace(problem, data=data, layer=solved.layer)
        rows, margins = cross_fitted_margins(problem, solution)
        return {
            rule: sharpness(class_scores(margins * plane_scales(solved.coef, rule)), rows)[0]
            for rule in ("raw", "normalized")
        }
