"""The fit of a model to labels alone: survey the rows, decide on their sample, then fit all."""

from __future__ import annotations

from .calibration import calibrate
from .choose import choose
from .model import FitResult
from .plan import Plan, Solved
from .spec import FitSpec, TrainingSet
from .surveying import surveyed
from .targets import Surveyed, Targets


def fit(spec: FitSpec, training_set: TrainingSet) -> FitResult:
    """Fit the model that `spec` describes. Neither argument is changed."""
    with surveyed(spec, training_set) as data:
        targets = spec.task.targets(data)
        return carry_out(choose(spec, data, targets), data, targets)


def carry_out(plan: Plan, data: Surveyed, targets: Targets) -> FitResult:
    """Solve for the planes on all rows, then calibrate them on held-out rows of the sample."""
    solved = plan.method.solve(plan, data, targets)
    return result_of(plan, data, targets, solved, calibrate(data, targets, solved))


def result_of(
    plan: Plan, data: Surveyed, targets: Targets, solved: Solved, calibration: dict[str, object]
) -> FitResult:
    coef, intercept = targets.coefficients(solved.coef, solved.layer.n_hidden)
    return FitResult(
        layer=solved.layer,
        coef=coef,
        intercept=intercept,
        loss=solved.to_calibrate[0].loss if solved.to_calibrate else None,
        C1=plan.penalty.C1,
        calibration=calibration,
        n_passes=data.rows.source.passes,
        classes=targets.classes,
        history=solved.history,
        equations=solved.equations,
        profile=data.profile,
    )
