"""The fit that all models with a squared loss share, at once or batch by batch."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from .._data.block import Block
from .._layers.hidden import HiddenLayer
from .._passes.rows import Rows
from .._solvers import packed
from .._solvers.hidden_rows import HiddenRows, Tiles
from .._solvers.objective import Penalty
from .._solvers.ridge import NormalEquations, Targets
from .._solvers.solve import Labeled
from .base import HiddenLayerModel
from .classifier import HiddenLayerClassifier
from .training_set import TrainingSet


class LeastSquaresModel(HiddenLayerModel):
    """One with `partial_fit` keeps its normal equations, so that more rows can join them."""

    C1: float | str
    C1_: float
    gram_: np.ndarray
    cross_: np.ndarray

    def _fit_ridge(
        self,
        data: TrainingSet,
        rows: Rows,
        sample: Block,
        layer: HiddenLayer,
        penalty: Penalty,
        targets: Targets,
    ) -> None:
        hidden = HiddenRows.of(rows, layer, sample)
        equations = NormalEquations.of(hidden, targets)
        if hidden.is_float32 and not equations.outweighed_by(penalty):
            rows.runner.progress.say("the ridge is too small for float32; going on in float64")
            layer = replace(layer, dtype="float64") if self.dtype == "auto" else layer
            equations = NormalEquations.of(HiddenRows.of(rows, layer, sample, "float64"), targets)
        self._keep_equations(equations, penalty)
        self._keep_layer(layer, data)

    def _start_batches(self, data: TrainingSet, layer: HiddenLayer, C1: float, width: int) -> None:
        """Fix the layer, with no rows yet, for `width` targets."""
        if not layer.scaling.scale.any():
            raise ValueError(
                "The first call of partial_fit fixes the scaling, but its rows are all the same. "
                "Start with a batch that is typical of the data."
            )
        self._keep_layer(layer, data)
        self.C1_, self.cross_ = C1, np.zeros((width, layer.n_hidden))
        self.gram_ = packed.zeros(layer.n_hidden)

    def _add_batch(self, rows: Rows, targets: Targets) -> None:
        # A batch cannot be read again if float32 turns out too coarse for the sum of them all.
        tiles = Tiles(self.hidden_layer_, np.zeros(self.hidden_layer_.n_hidden))
        batch = NormalEquations.of(HiddenRows(rows, tiles), targets)
        penalty = Penalty(self.C1_ if self.C1 == "auto" else float(self.C1))
        self._keep_equations(NormalEquations(self.gram_, self.cross_) + batch, penalty)
        self.n_passes_ = rows.source.passes

    def _keep_equations(self, equations: NormalEquations, penalty: Penalty) -> None:
        self.coef_, self.C1_ = equations.solve(penalty), penalty.C1
        if hasattr(self, "partial_fit"):
            self.gram_, self.cross_ = equations.gram, equations.cross


class LeastSquaresClassifier(HiddenLayerClassifier, LeastSquaresModel):
    """Regresses on +1 for a class's own rows and −1 for the others."""

    def _fit_planes(
        self,
        data: TrainingSet,
        classes: np.ndarray,
        labeled: Labeled,
        layer: HiddenLayer,
        penalty: Penalty,
    ) -> None:
        self.classes_ = classes
        self._fit_ridge(data, labeled.rows, labeled.sample, layer, penalty, self._signs())

    def _n_grams(self, n_classes: int) -> int:
        return 1

    def _signs(self) -> Targets:
        """Two classes share the second one's column."""
        n_classes = len(self.classes_)
        return partial(_signs, np.arange(1 if n_classes == 2 else 0, n_classes))


def _signs(labels: np.ndarray, y: np.ndarray) -> np.ndarray:
    return np.where(y[:, None] == labels, 1.0, -1.0)
