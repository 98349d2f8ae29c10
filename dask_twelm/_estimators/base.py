"""What every estimator does: check its parameters, have its spec fitted, and keep the result."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from copy import copy
from dataclasses import fields, replace
from functools import wraps
from typing import Any, ClassVar, Self, TypeVar, cast

import numpy as np
from numpy.typing import DTypeLike
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from .._compat import is_asked_by_a_feature_selector
from .._fit.batches import fit_batch
from .._fit.checkpoint import Checkpoint
from .._fit.fit import fit
from .._fit.model import FitResult, PartScorer, Scorer
from .._fit.reading import matched, of_pixels, open_rows, runner_for
from .._fit.spec import FitSpec, TrainingSet, WarmStart
from .._fit.updating import first_batch, next_batch
from .._layers.hidden import HiddenLayer
from .._passes.rows import Rows
from .._solvers.solve import NormalEquations
from .._storage.migrations import upgrade_model
from .._tables.cubes import is_cube, on_grid, pixels_like
from .._tables.encoding import encoded_rows
from .._tables.table import Table, map_rows
from .._types import Column, Input, Matrix, Place, StorageOptions
from .parameters import Common, declared
from .saving import fitted_in, save, set_fitted
from .settings import RULES, Rule, check_settings

Record = TypeVar("Record")
Function = TypeVar("Function", bound=Callable[..., object])
Prediction = TypeVar("Prediction", bound=Callable[..., Column])


def maps_cubes(method: Prediction) -> Prediction:
    """Let a method that predicts for rows take a cube, and give a DataArray on its grid."""

    @wraps(method)
    def predict(self: Model, X: Input, *args: Any, **kwargs: Any) -> Column:
        names = vars(self).get("feature_names_in_")
        if not is_cube(X, names=names):
            return method(self, X, *args, **kwargs)
        check_is_fitted(self)
        pixels = pixels_like(X, names, self.n_features_in_)
        return self._on_grid(pixels, method(self, pixels, *args, **kwargs), *args, **kwargs)

    return cast(Prediction, predict)


def needs_sums(method: Function) -> Function:
    """Hide a method after a plain fit, as scikit-learn expects; its `available_if` hides why."""

    class Descriptor:
        def __get__(self, model: Model | None, owner: type) -> Any:
            if model is not None and model.__sklearn_is_fitted__() and "sums_" not in vars(model):
                raise NotFittedError(
                    "partial_fit cannot go on from fit, which keeps no sums of its rows. Make a "
                    "new model, and give it its first rows with partial_fit."
                )
            return method.__get__(model, owner)

    return cast(Function, Descriptor())


class Model(BaseEstimator, Common):
    """A model that is linear in a hidden layer. A subclass has parameters, and a `_spec`."""

    _rules: ClassVar[dict[str, Rule]] = RULES

    hidden_layer_: HiddenLayer

    @property
    def coef_(self) -> np.ndarray:
        """The planes. Feature selectors would take them for the columns' weights, so they are shown
        none, and go by `feature_importances_`."""
        if "coef_" not in vars(self) or is_asked_by_a_feature_selector():
            raise AttributeError(f"This {type(self).__name__} has no attribute 'coef_'.")
        return vars(self)["coef_"]

    @coef_.setter
    def coef_(self, planes: np.ndarray) -> None:
        self.__dict__["coef_"] = planes

    def save(self, path: Place, *, storage_options: StorageOptions = None) -> None:
        """Write the model to one file at a path or an fsspec URL, for `dask_twelm.load`.

        The file is replaced whole or not at all. It holds plain arrays and JSON, so a model with a
        callable activation or a foreign transformer is refused.
        """
        check_is_fitted(self)
        save(self, path, storage_options)

    def _spec(self) -> FitSpec:
        """The fit that the parameters ask for."""
        raise NotImplementedError

    def _make(self, record: Callable[..., Record], **given: object) -> Record:
        """A record whose fields take the parameters of the same name, unless they are `given`."""
        names = [field.name for field in fields(record)]  # type: ignore[arg-type]
        return record(**{name: vars(self)[name] for name in names if name in vars(self)} | given)

    def _make_spec(self, **given: object) -> FitSpec:
        warm = None
        if getattr(self, "warm_start", False) and self.__sklearn_is_fitted__():
            warm = WarmStart(
                self.hidden_layer_,
                self.C1_,
                vars(self).get("classes_"),
                self.coef_,
                vars(self).get("intercept_", 0.0),
                vars(self).get("C3_", 0.0),
                vars(self).get("spread_labels_", False),
                vars(self).get("_fitted_n_hidden"),
            )
        if isinstance(self.n_hidden, str):
            given = {"n_hidden": 1_000, "may_narrow": True} | given
        identity = {"estimator": type(self).__name__, "parameters": self.get_params(deep=False)}
        return self._make(FitSpec, warm=warm, **identity, **given)

    def _fit(self, training_set: TrainingSet, **more: Any) -> Self:
        check_settings(self, self._rules)
        training_set = self._of_pixels(training_set, learns=True)
        by_position = more.get("graph") is not None or isinstance(vars(self).get("cv"), Iterable)
        if by_position and isinstance(training_set.X, Table) and training_set.X.grid:
            raise ValueError("A cube has no order of rows, for a graph or given splits. Omit them.")
        return self._keep(self._as_checkpointed()._fitted_to(training_set, **more))

    def _fitted_to(self, training_set: TrainingSet) -> dict[str, object]:
        """The fitted attributes. Each feature's package has a `fit` of its own for this."""
        return fit(self._spec(), training_set).attributes()

    def _fit_batch(self, batch: TrainingSet, classes: np.ndarray | None = None) -> Self:
        check_settings(self, self._rules)
        batch, so_far = self._of_pixels(batch), None
        if self.__sklearn_is_fitted__():
            equations = NormalEquations(self.gram_, self.cross_)
            so_far = FitResult(self.hidden_layer_, self.coef_, self.C1_, 0, equations=equations)
        return self._keep(fit_batch(self._spec(), batch, classes, so_far).attributes())

    def _of_pixels(self, given: TrainingSet, learns: bool = False) -> TrainingSet:
        """With any cube as rows. Only a new fit `learns` its bands, or from unlabelled pixels."""
        names = None if learns else vars(self).get("feature_names_in_")
        return of_pixels(given, names, all_pixels=learns and hasattr(self, "max_unlabeled"))

    def _on_grid(self, pixels: Table, values: Column, quantiles: Input = None) -> Column:
        """Results for the pixels of a cube, as a DataArray."""
        more: dict[str, Input] = {}
        if values.ndim > 1 + (quantiles is not None):
            classes = vars(self).get("classes_")
            more = {"output": range(values.shape[1])} if classes is None else {"class": classes}
        if quantiles is not None:
            more["quantile"] = np.atleast_1d(quantiles)
        result = on_grid(pixels, values, more)
        if result.dtype.kind in "iu":
            result.attrs["_FillValue"] = self._label_dtype(of_cube=True)[1]
        return result

    def _label_dtype(self, of_cube: bool = False) -> tuple[np.dtype, object]:
        return np.dtype(float), np.nan

    def _update(self, batch: TrainingSet, classes: np.ndarray | None = None) -> Self:
        """The twin models' `partial_fit`; `_fit_batch` is that of the ELMs."""
        check_settings(self, self._rules)
        batch = self._of_pixels(batch)
        if not self.__sklearn_is_fitted__():
            return self._keep(first_batch(self._spec(), batch, classes))
        spec = replace(copy(self).set_params(warm_start=True)._spec(), checkpoint=None)
        return self._keep(next_batch(spec, batch, classes, fitted_in(vars(self)), self.decay))

    def _keep(self, fitted: dict[str, object]) -> Self:
        """Nothing changes before this, so a failed fit leaves the model as it was."""
        for name in fitted_in(vars(self)):
            self.__dict__.pop(name)
        set_fitted(self, fitted)
        return self

    def _as_checkpointed(self) -> Self:
        """A copy, with an earlier release's defaults if that began the fit in `checkpoint`."""
        model = copy(self)
        for name, value in Checkpoint(vars(self).get("checkpoint")).released_defaults().items():
            if name in vars(self) and repr(vars(self)[name]) == repr(getattr(type(self), name)):
                setattr(model, name, value)
        return model

    def _table(self, X: Input, *, sized: bool = False) -> Table:
        """X for a fitted model."""
        check_is_fitted(self)
        check_settings(self, self._rules, ("decision", "missing", "missing_label"))
        return self.hidden_layer_.table(X, type(self).__name__, sized=sized)

    def _map(
        self,
        name: str,
        table: Table,
        function: Callable[[Matrix], np.ndarray],
        dtype: DTypeLike = float,
        width: int | None = None,
        fill: object = np.nan,
    ) -> Column:
        """`function` of the rows, lazily for lazy ones."""
        size = self._nbytes()
        return map_rows(name, table, function, self.missing, dtype, width, fill=fill, carries=size)

    def _scoring_spec(self) -> FitSpec:
        return replace(self._spec(), checkpoint=None)

    def _nbytes(self) -> int:
        """About how much travels to a worker that predicts."""
        parts = self.hidden_layer_, vars(self).get("novelty_"), *self._others()
        return sum(part.__sizeof__() for part in parts)

    def _others(self) -> tuple[PartScorer, ...]:
        """The parts that a local model has beside its planes."""
        return tuple(part for name in ("corrector_", "forest_") if (part := vars(self).get(name)))

    def _blended(self, planes: Scorer) -> Scorer:
        blend, novelty = vars(self).get("blending_"), vars(self).get("novelty_")
        return replace(planes, others=self._others(), blend=blend, novelty=novelty)

    @property
    def _planes(self) -> Model:
        """The model that has `coef_`."""
        return vars(self).get("global_model_", self)

    @contextmanager
    def _rows_to_score(self, X: Input, y: Input, sample_weight: Input) -> Iterator[Rows]:
        given = matched(self._of_pixels(TrainingSet(X, y, sample_weight)))
        with self._unencoded_rows(self._table(given.X, sized=True), given) as rows:
            yield encoded_rows(rows, self.hidden_layer_.encoding, training=False)

    @contextmanager
    def _unencoded_rows(self, table: Table, given: TrainingSet) -> Iterator[Rows]:
        spec = self._scoring_spec()
        with runner_for(spec, [table]) as runner:
            yield open_rows(runner, spec, [table], given)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(upgrade_model(type(self).__name__, declared(type(self)), state))

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "hidden_layer_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.allow_nan = self.missing not in ("auto", "error")
        return tags
