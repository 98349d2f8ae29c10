"""The plain extreme learning machine, for numbers."""

from __future__ import annotations

import warnings
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import MultiOutputMixin, RegressorMixin

from .._data.block import Block
from .._data.containers import Table, as_targets
from .._data.moments import Moments
from .._data.sample import distinct
from .._layers.hidden import HiddenLayer
from .._memory import require_memory
from .._passes.mapping import map_rows
from .._passes.rows import Rows
from .._passes.runner import Runner
from .._solvers.objective import Penalty
from .._tuning import choice
from .least_squares import LeastSquaresModel
from .training_set import TrainingSet, require_several_groups

# In standard deviations of an output.
_FAR_FROM_ZERO = 30


class ELMRegressor(MultiOutputMixin, RegressorMixin, LeastSquaresModel):
    """Extreme learning machine: ridge regression in a fixed hidden layer, on one or more outputs.

    Each output t gets the β that minimises

        ½‖Hβ − t‖² + (C1/2)‖β‖²

    There is no intercept, so centre an output that lies far from zero. One pass over the rows finds
    the scaling, and one more fits all outputs. Its other parameters and attributes mean what
    they do in `LRTELMClassifier`.

    Attributes
    ----------
    coef_ : array of shape (n_outputs, n_hidden), or (n_hidden,) for a 1-D y
    gram_, cross_ : arrays
        HᵀH, in LAPACK's rectangular full packed form, and TᵀH: what `partial_fit` goes on from.
    """

    def __init__(
        self,
        n_hidden: int = 1000,
        *,
        hidden: Any = "auto",
        activation: Any = "sigmoid",
        scaling: str | None = "auto",
        C1: float | str = "auto",
        dtype: Any = "auto",
        random_state: Any = None,
        missing: str = "error",
        verbose: bool | int = False,
    ) -> None:
        self.n_hidden = n_hidden
        self.hidden = hidden
        self.activation = activation
        self.scaling = scaling
        self.C1 = C1
        self.dtype = dtype
        self.random_state = random_state
        self.missing = missing
        self.verbose = verbose

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Fit to X and to y, of shape (n_rows,) or (n_rows, n_outputs), in memory or lazy.

        Rows that share a value in `groups` are held out together when settings are chosen.
        """
        table = self._training_table(X)
        with self._fitting(table) as runner:
            rows = self._open_outputs(runner, table, y, sample_weight, groups)
            data, sample, layer, C1 = self._design(table, rows)
            self._fit_ridge(data, rows, sample, layer, Penalty(C1), np.asarray)
            self.coef_ = self.coef_[0] if _is_flat(rows) else self.coef_
        return self

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Add a batch, in memory or lazy; the model is then the exact fit to all rows so far.

        The first call fixes the scaling, the layer and an automatic C1 from its rows alone.
        """
        first = not hasattr(self, "coef_")
        table = self._training_table(X) if first else self._table(X, sized=True)
        with self._fitting(table) as runner:
            rows = self._open_outputs(runner, table, y, sample_weight, None)
            flat = _is_flat(rows) if first else self.coef_.ndim == 1
            if first:
                data, _, layer, C1 = self._design(table, rows)
                self._start_batches(data, layer, C1, _n_outputs(rows))
            self._require_outputs(rows)
            self._add_batch(rows, np.asarray)
            self.coef_ = self.coef_[0] if flat else self.coef_
        return self

    def predict(self, X: Any) -> Any:
        """The outputs, shaped like y in the fit; a lazy Dask array for lazy X.

        Rows left out by `missing="skip"` get NaN.
        """
        table, layer = self._table(X), self.hidden_layer_
        width = None if self.coef_.ndim == 1 else len(self.coef_)
        outputs = partial(_outputs, layer, self.coef_)
        return map_rows(
            "predict", table, outputs, self.missing, float, width, carries=layer.__sizeof__()
        )

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R², averaged over the outputs, from one pass over the data."""
        table = self._table(X, sized=True)
        with self._runner(table) as runner:
            rows = self._open_outputs(runner, table, y, sample_weight, None)
            self._require_outputs(rows)
            sums = rows.reduce("score", _errors, self.hidden_layer_, np.atleast_2d(self.coef_))
        if sums is None:
            raise ValueError("There is no row to score. Pass rows with a positive weight.")
        errors, moments = sums
        spread = moments.variance * moments.total
        # As in scikit-learn, a constant output scores 1 if it is met exactly, and otherwise 0.
        unexplained = np.divide(errors, spread, out=(errors > 0) * 1.0, where=spread > 0)
        return float(1 - unexplained.mean())

    def _targets(self, y: Any) -> Any:
        return as_targets(y)

    def _open_outputs(
        self, runner: Runner, table: Table, y: Any, sample_weight: Any, groups: Any
    ) -> Rows:
        return self._open(runner, table, y, sample_weight, groups).map(_with_float_columns)

    def _design(self, table: Table, rows: Rows) -> tuple[TrainingSet, Block, HiddenLayer, float]:
        """The surveyed data, a sample of it, the layer and C1."""
        data = self._survey(table, rows, labeled=False)
        sample = distinct(data.survey.sample, data.seed).take(slice(choice.SAMPLE_ROWS))
        require_several_groups(sample)
        _warn_of_offsets(sample)
        spread = choice.variance(sample.y, sample.weight)

        def unexplained(outputs: np.ndarray) -> float:
            errors = np.square(outputs - sample.y).sum(axis=1)
            # The logarithm keeps apart errors that are tiny beside the spread.
            return float(np.log(np.average(errors, weights=sample.weight) / spread + 1e-12))

        with rows.runner.progress.phase("choice"):
            layer, C1 = self._choose(data, sample, sample.y, unexplained, self.C1)
        require_memory(rows, n_hidden=layer.n_hidden)
        return data, sample, self._ready(layer, data, data.survey.n_rows), C1

    def _require_outputs(self, rows: Rows) -> None:
        if _n_outputs(rows) != len(self.cross_):
            raise ValueError(
                f"y has {_n_outputs(rows)} outputs, but the model was fitted to {len(self.cross_)}."
            )


def _warn_of_offsets(sample: Block) -> None:
    moments = Moments.of(sample.y, sample.weight)
    spread = np.sqrt(moments.variance)
    if ((abs(moments.mean) > _FAR_FROM_ZERO * spread) & (spread > 0)).any():
        warnings.warn(
            "y lies far from zero beside its spread, and an ELM has no intercept, so the fit may "
            "be poor. Subtract the mean of y, and add it to the predictions.",
            stacklevel=2,
        )


def _is_flat(rows: Rows) -> bool:
    return bool(rows.source.arrays["y"].ndim == 1)


def _n_outputs(rows: Rows) -> int:
    return 1 if _is_flat(rows) else rows.source.arrays["y"].shape[1]


def _with_float_columns(block: Block) -> Block:
    try:
        y = block.y.astype(float)
    except (TypeError, ValueError):
        raise ValueError("y must hold numbers. For labels, use ELMClassifier.") from None
    y = y if y.ndim == 2 else y[:, None]
    if not (finite := np.isfinite(y).all(axis=1)).all():
        raise ValueError(
            f"y contains NaN or infinity at row {block.index[finite.argmin()]}. "
            "Drop that row, or give it a sample_weight of zero."
        )
    return replace(block, y=y)


def _outputs(layer: HiddenLayer, coef: np.ndarray, X: Any) -> np.ndarray:
    outputs = layer.product(X, np.atleast_2d(coef))
    return outputs[:, 0] if coef.ndim == 1 else outputs


def _errors(
    block: Block, layer: HiddenLayer, coef: np.ndarray
) -> tuple[np.ndarray, Moments] | None:
    """Each output's sum of squared errors, and the moments of y."""
    if not len(block):
        return None
    errors = block.weight @ np.square(layer.product(block.X, coef) - block.y)
    return errors, Moments.of(block.y, block.weight)
