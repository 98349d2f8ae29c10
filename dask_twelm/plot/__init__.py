"""Pictures of a model and of its metrics. They need the extra `plot`."""

from ._displays import (
    ConvergenceDisplay,
    ImportancesDisplay,
    PlanesDisplay,
    PredictionsDisplay,
    ValidationCurveDisplay,
)
from ._explanations import plot_explanation, plot_explanations
from ._metrics import plot_calibration, plot_confusion, plot_precision_recall, plot_roc

__all__ = [
    "ConvergenceDisplay",
    "ImportancesDisplay",
    "PlanesDisplay",
    "PredictionsDisplay",
    "ValidationCurveDisplay",
    "plot_calibration",
    "plot_confusion",
    "plot_explanation",
    "plot_explanations",
    "plot_precision_recall",
    "plot_roc",
]
