"""What every estimator does before and after it solves: read the data, make a layer, save."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any, ClassVar

import dask.array as da
import numpy as np
from distributed import futures_of
from sklearn.base import BaseEstimator
from sklearn.frozen import FrozenEstimator
from sklearn.utils.validation import check_is_fitted

from .._data.block import Block
from .._data.cleaning import clean
from .._data.containers import Table, as_table, as_vector
from .._data.hashing import seed_from
from .._layers.anchors import ANCHOR_KINDS
from .._layers.hidden import HiddenLayer
from .._layers.learning import LayerMaker, own_layer
from .._memory import require_memory
from .._passes.rows import Rows
from .._passes.runner import Runner
from .._passes.survey import survey
from .._progress import Progress
from .._tuning import choice
from .._types import Place
from .checkpoint import Checkpoint
from .saving import save
from .settings import RULES, Rule, check_settings
from .training_set import TrainingSet

# In rows × n_hidden²: below this, sending an array that is in memory to a cluster cannot pay.
_WORTH_A_CLUSTER = 2e10
_FEWEST_CLUSTER_ROWS = 5_000
# Likewise: below this, float64 costs a fraction of a second.
_WORTH_FLOAT32 = 1e10


class HiddenLayerModel(BaseEstimator):
    """A model that is linear in a hidden layer. Subclasses list their parameters in `__init__`."""

    _rules: ClassVar[dict[str, Rule]] = RULES

    n_hidden: int
    hidden: Any
    activation: Any
    scaling: str | None
    dtype: Any
    random_state: Any
    missing: str
    verbose: bool | int

    hidden_layer_: HiddenLayer
    coef_: np.ndarray

    def save(self, path: Place, *, storage_options: dict[str, Any] | None = None) -> None:
        """Write the model to one file at a path or an fsspec URL, for `dask_twelm.load`.

        The file is replaced whole or not at all. It holds plain arrays and JSON, so a model with a
        callable activation or a foreign transformer is refused.
        """
        check_is_fitted(self)
        save(self, path, storage_options)

    @contextmanager
    def _fitting(self, *tables: Table) -> Iterator[Runner]:
        """Check the settings and find a runner. If the fit fails, the model stays as it was."""
        check_settings(self, self._rules)
        before = dict(vars(self))
        try:
            with self._runner(*tables) as runner:
                yield runner
        except BaseException:
            self.__dict__.clear()
            self.__dict__.update(before)
            raise

    def _runner(self, *tables: Table) -> Runner:
        """The cluster, except for small arrays and memory maps, which are better read in place."""
        n_rows = sum(table.array.shape[0] for table in tables)
        small = n_rows < max(_WORTH_A_CLUSTER / self._widest**2, _FEWEST_CLUSTER_ROWS)
        mapped = any(isinstance(table.array, np.memmap) for table in tables)
        local = mapped or (small and not any(table.lazy for table in tables))
        return Runner(Progress(self.verbose), local=local)

    @property
    def _widest(self) -> int:
        return self.n_hidden

    @property
    def _unit_length(self) -> bool:
        """Whether only the direction of a row matters."""
        return False

    def _open(
        self,
        runner: Runner,
        table: Table,
        y: Any,
        sample_weight: Any,
        groups: Any,
        *,
        to_fit: bool = True,
    ) -> Rows:
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        if isinstance(sample_weight, int | float):
            sample_weight = np.broadcast_to(float(sample_weight), table.array.shape[0])
        columns = {
            "y": self._targets(y),
            "weight": None if sample_weight is None else as_vector(sample_weight, "sample_weight"),
            "groups": None if groups is None else as_vector(groups, "groups"),
        }
        if runner.client is None and not table.lazy:
            # Local threads cannot read what a cluster holds.
            columns |= {
                name: column.compute()
                for name, column in columns.items()
                if isinstance(column, da.Array) and futures_of(column)
            }
        folds = self._folds(columns["y"], columns["groups"]) if to_fit else None
        resumable = to_fit and getattr(self, "checkpoint", None) is not None
        rows = Rows.open(runner, table.array, resumable=resumable, **columns, folds=folds)
        return rows.map(partial(clean, missing=self.missing))

    def _folds(self, y: Any, groups: Any) -> np.ndarray | None:
        """Each row's role in each cross-validation split, where that is known before any pass."""
        return None

    def _targets(self, y: Any) -> Any:
        return as_vector(y, "y")

    def _survey(self, table: Table, rows: Rows, *, labeled: bool = True) -> TrainingSet:
        """Make the first pass. A resumed fit makes it too, to see that its data is the same."""
        if given := self._given_layer():
            self._require_agreement(given)
        self._require_memory_early(rows, 1)
        checkpoint = Checkpoint(getattr(self, "checkpoint", None))
        checkpoint.require_settings(self)
        seed = checkpoint.read("seed") or seed_from(self.random_state)
        found = survey(rows, seed, labeled=labeled, unit_length=self._unit_length)
        # Only now: input that the survey refuses must leave the user free to change the settings.
        checkpoint.begin(seed)
        checkpoint.require_data([rows.source.fingerprint])
        return TrainingSet(rows, found, seed, checkpoint, table.names)

    def _require_memory_early(self, rows: Rows, n_planes: int) -> None:
        """Refuse before the layer is made, where its width is known by then."""
        if self.hidden in ("auto", "uniform", "gaussian") and not self._given_layer():
            require_memory(rows, n_hidden=self._widest, n_planes=n_planes)

    def _require_agreement(self, layer: HiddenLayer) -> None:
        """A layer that is kept or given would silently overrule settings that ask for another."""
        random = layer.kind in ("uniform", "gaussian")
        agrees = {
            "scaling": self.scaling in ("auto", layer.scaling.method),
            "activation": self.activation in ("sigmoid", layer.activation),
        }
        if not isinstance(self.hidden, str) and self.scaling is None:
            agrees["scaling"] = True
        if self._is_warm and not isinstance(self.hidden, str):
            agrees["hidden"] = layer.comes_from(own_layer(self.hidden) or self.hidden)
        elif self._is_warm:
            agrees["metric"] = layer.scaling.unit_length == self._unit_length
            agrees["hidden"] = self.hidden in ("auto", layer.kind)
            on_rows = layer.kind in ("rbf", *ANCHOR_KINDS) and self._widest > layer.n_hidden
            agrees["n_hidden"] = self._widest == layer.n_hidden or on_rows or layer.weights is None
            agrees["activation"] &= not random or self.activation == layer.activation
            if on_rows:
                warnings.warn(
                    f"warm_start keeps the layer of {layer.n_hidden} units, fewer than n_hidden. "
                    f"Set n_hidden={layer.n_hidden}, or fit a new layer.",
                    stacklevel=2,
                )
        if changed := [name for name, fine in agrees.items() if not fine]:
            raise ValueError(
                f"{' and '.join(changed)} must suit the layer that is kept by warm_start or given "
                "as hidden. Restore the setting, or fit a new layer."
            )

    def _training_table(self, X: Any) -> Table:
        """X for a fit; with a layer that is given, it must have that layer's columns."""
        if (layer := self._given_layer()) is None:
            return as_table(X)
        return layer.table(X, type(self).__name__, sized=True)

    def _table(self, X: Any, *, sized: bool = False) -> Table:
        """X for a fitted model."""
        check_is_fitted(self)
        check_settings(self, self._rules, ("decision", "missing", "missing_label"))
        return self.hidden_layer_.table(X, type(self).__name__, sized=sized)

    @property
    def _is_warm(self) -> bool:
        return bool(getattr(self, "warm_start", False)) and hasattr(self, "coef_")

    def _given_layer(self) -> HiddenLayer | None:
        """The layer of the last fit for a warm start, or another model's given as `hidden`."""
        return self.hidden_layer_ if self._is_warm else own_layer(self.hidden)

    def _candidates(self) -> tuple[list[Any], list[str | None]]:
        """The kinds of layer, and the scalings, that the settings leave open."""
        hidden = [self.hidden]
        if self.hidden == "auto":
            hidden = ["gaussian", "rbf"] if self.activation == "sigmoid" else ["gaussian"]
        elif self.activation != "sigmoid" and self.hidden not in ("uniform", "gaussian"):
            raise ValueError('activation needs hidden="uniform" or "gaussian". Leave it unset.')
        if self.scaling != "auto":
            return hidden, [self.scaling]
        as_it_is = isinstance(self.hidden, FrozenEstimator) or self._unit_length
        return hidden, [None] if as_it_is else ["standard", "minmax"]

    def _layer_maker(self, data: TrainingSet) -> LayerMaker:
        sample = data.label_free_sample()
        return LayerMaker(
            data.survey.moments, sample, data.seed, self.activation, self._unit_length
        )

    def _choose(
        self, data: TrainingSet, rows: Block, targets: np.ndarray, judge: choice.Judge, ridge: Any
    ) -> tuple[HiddenLayer, float]:
        """The layer and the ridge, with whatever is "auto" chosen by held-out loss on `rows`."""
        if given := self._given_layer():
            layer, trials = given, [given.narrowed(choice.TRIAL_WIDTH)]
        else:
            make, options = self._layer_maker(data), list(product(*self._candidates()))
            width = min(self._widest, choice.TRIAL_WIDTH) if len(options) > 1 else self._widest
            trials = [make(hidden, scaling, width) for hidden, scaling in options]
            layer = trials[0]
        if len(trials) == 1 and ridge != "auto":
            return layer, float(ridge)
        narrow = [trial.narrowed(choice.TRIAL_WIDTH) for trial in trials]
        best = choice.best_trial(narrow, rows, targets, judge)
        if len(trials) > 1:
            winner = narrow.index(best.layer)
            layer = (
                trials[winner]
                if width == self._widest
                else make(options[winner][0], options[winner][1], self._widest)
            )
        if ridge == "auto":
            H = replace(layer, dtype="float64").matrix(rows.X[:500])
            ridge = float(f"{best.ridge * choice.ridge_unit(H, rows):.3g}")
        return layer, float(ridge)

    def _ready(self, layer: HiddenLayer, data: TrainingSet, n_rows: int) -> HiddenLayer:
        """The layer with this fit's precision, rule for missing values and feature names."""
        dtype = self.dtype
        if dtype == "auto":
            cheap = n_rows * layer.n_hidden**2 < _WORTH_FLOAT32
            dtype = "float64" if cheap or getattr(self, "tol", 1) < 1e-6 else "float32"
        names = layer.feature_names if data.feature_names is None else data.feature_names
        return replace(layer, dtype=np.dtype(dtype).name, missing=self.missing, feature_names=names)

    def _keep_layer(self, layer: HiddenLayer, data: TrainingSet) -> None:
        self.hidden_layer_ = layer
        self.hidden_, self.scaling_ = layer.kind, layer.scaling.method
        self.n_features_in_ = layer.n_features_in_
        self.n_passes_ = data.rows.source.passes
        self.__dict__.pop("feature_names_in_", None)
        if layer.feature_names is not None:
            self.feature_names_in_ = layer.feature_names

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "coef_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.allow_nan = self.missing != "error"
        return tags
