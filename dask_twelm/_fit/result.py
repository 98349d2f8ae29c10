"""What comes out of a fit, and what passes between its last steps."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from .._core.codec import stored
from .._layers.hidden import HiddenLayer
from .._local.corrector import Corrector
from .._solvers.losses import Loss
from .._solvers.objective import Penalty
from .._solvers.ridge import NormalEquations
from .._solvers.solve import Problem, Solution
from .._types import Label
from .intervals import Intervals

if TYPE_CHECKING:
    from .methods import Method


@dataclass(frozen=True)
class SearchResult:
    """The candidates' parameters, and their scores, of shape (candidates, folds)."""

    params: list[dict[str, float]]
    scores: np.ndarray
    ranks: np.ndarray


@dataclass(frozen=True)
class Design:
    """The model with nothing left to choose. The solver starts from `start`, if there is one."""

    layer: HiddenLayer
    penalty: Penalty
    method: Method
    start: np.ndarray | None = None
    graph_recall: float | None = None
    search: SearchResult | None = None


@dataclass(frozen=True)
class Solved:
    """The planes, and the layer in the precision that they needed.

    `equations` are there if more rows can join later, and `to_calibrate` if the planes' scores can
    be turned into probabilities.
    """

    layer: HiddenLayer
    coef: np.ndarray
    history: list[dict[str, float]] | None = None
    equations: NormalEquations | None = None
    to_calibrate: tuple[Problem, Solution] | None = None


@stored("calibration")
@dataclass(frozen=True)
class Calibration:
    """Probabilities are softmax(factor·(scores + offsets)). Both are given by decision rule."""

    factors: dict[str, float]
    offsets: dict[str, np.ndarray] | None = None


@dataclass(frozen=True)
class GraphResult:
    C3: float
    recall: float | None
    n_unlabeled: int
    markers: list[Label]
    spread: bool


@stored("local")
@dataclass(frozen=True)
class LocalResult:
    """Where cells do not help there is no `corrector`, and the global calibration holds."""

    cell_rows: int
    n_partitions: int
    corrector: Corrector | None = None
    calibration: Calibration | Intervals | None = None


@dataclass(frozen=True)
class FitResult:
    """A fitted model. Its size is bounded, however many the rows; what does not apply is None."""

    layer: HiddenLayer
    coef: np.ndarray
    C1: float
    n_passes: int
    classes: np.ndarray | None = None
    history: list[dict[str, float]] | None = None
    equations: NormalEquations | None = None
    intercept: np.ndarray | None = None
    loss: Loss | None = None
    calibration: Calibration | Intervals | None = None
    graph: GraphResult | None = None
    search: SearchResult | None = None
    local: LocalResult | None = None
