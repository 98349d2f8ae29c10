"""Pictures of a model, its metrics and its explanations. They need the extra `plot`."""

try:
    import matplotlib  # noqa: F401
except ImportError:
    raise ImportError("Plots need matplotlib: pip install matplotlib") from None

from ._curves import plot_calibration, plot_confusion, plot_precision_recall, plot_roc
from ._displays import (
    ConvergenceDisplay,
    ImportancesDisplay,
    PlanesDisplay,
    PredictionsDisplay,
    ValidationCurveDisplay,
)
from ._explanations import plot_explanation, plot_explanations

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
