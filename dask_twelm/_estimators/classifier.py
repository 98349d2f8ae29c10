"""What every classifier offers: labels, scores, probabilities and accuracy."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Self

import dask.array as da
import numpy as np
from scipy.special import softmax
from sklearn.base import ClassifierMixin
from sklearn.utils.metaestimators import available_if

from .._fit.model import Scorer, class_scores
from .._fit.spec import FitSpec, TrainingSet
from .._fit.targets import Classification
from .._graph.attached import GivenGraph
from .._metrics import Examiner, by_threshold
from .._semisupervised.fit import fit as fit_with_graph
from .._semisupervised.graph import GraphSpec
from .._types import Column, Input, Label, Matrix, Place, StorageOptions
from .base import Model, maps_cubes
from .parameters import Classes, Probabilities, SemiSupervised, with_parameters
from .settings import check_settings


class Classifier(ClassifierMixin, Model, Classes):
    """Picks the class whose row of `coef_` scores highest."""

    classes_: np.ndarray

    @property
    def _has_probabilities(self) -> bool:
        return isinstance(self, Probabilities)

    def fit(self, X: Input, y: Input, sample_weight: Input = None, groups: Input = None) -> Self:
        """Fit to X, of shape (n_rows, n_features), and the labels y, in memory or lazy.

        A row's weight multiplies its term in the objective. Rows that share a value in `groups` are
        held out together when settings are chosen and probabilities are calibrated.
        """
        return self._fit(TrainingSet(X, y, sample_weight, groups))

    @maps_cubes
    def decision_function(self, X: Input) -> Column:
        """Scores of shape (n_rows, n_classes); for two classes, the second's less the first's.

        Lazy X gives a lazy Dask array. Rows left out by `missing="skip"` get NaN.
        """
        table = self._table(X)
        width = None if len(self.classes_) == 2 else len(self.classes_)
        return self._map("decision", table, self._scorer().decisions, float, width)

    @maps_cubes
    def predict(self, X: Input) -> Column:
        """The class of each row; a lazy Dask array for lazy X.

        Rows left out by `missing="skip"` get `missing_label`.
        """
        table = self._table(X)
        if self._threshold() is not None:
            return self._labels_from(self.decision_function(X), bool(table.grid))
        dtype, fill = self._label_dtype(bool(table.grid))
        labels = partial(self._scorer().labels, self.classes_)
        return self._map("predict", table, labels, dtype, fill=fill)

    @available_if(lambda self: self._has_probabilities)
    @maps_cubes
    def predict_proba(self, X: Input) -> Column:
        """Calibrated probabilities of shape (n_rows, n_classes), whatever the `threshold`.

        Lazy X gives a lazy Dask array. Rows left out by `missing="skip"` get NaN.
        """
        table = self._table(X)
        probabilities = self._probability_function()
        return self._map("probability", table, probabilities, float, len(self.classes_))

    def score(self, X: Input, y: Input, sample_weight: Input = None) -> float:
        """The accuracy on the labelled rows, from one pass over the data."""
        with self._rows_to_score(X, y, sample_weight) as rows:
            return self._examiner().accuracy(rows)

    def save(self, path: Place, *, storage_options: StorageOptions = None) -> None:
        """Write the model to one file at a path or an fsspec URL, for `dask_twelm.load`."""
        if self.__sklearn_is_fitted__():
            self._threshold()  # `load` would take a model that cannot predict for a damaged one.
        super().save(path, storage_options=storage_options)

    def _keep(self, fitted: dict[str, object]) -> Self:
        self._threshold(np.size(fitted["classes_"]))  # type: ignore[arg-type]
        return super()._keep(fitted)

    def _threshold(self, n_classes: int | None = None) -> float | None:
        """The parameter, checked each time because it can be set after the fit."""
        check_settings(self, self._rules, ("threshold",))
        threshold, n_classes = vars(self).get("threshold"), n_classes or len(self.classes_)
        if threshold is not None and not self._has_probabilities:
            raise ValueError(f"{type(self).__name__} has no probabilities, so no threshold.")
        if threshold is not None and n_classes != 2:
            raise ValueError(f"threshold is for two classes, not {n_classes}. Set it to None.")
        return threshold

    def _probability_function(self) -> Callable[[Matrix], np.ndarray]:
        return partial(self._scorer().probabilities, self.calibration_[self._decision])

    def _make_spec(self, **given: object) -> FitSpec:
        return super()._make_spec(task=self._make(Classification), **given)

    @property
    def _decision(self) -> str:
        return getattr(self, "decision", "raw")

    def _scorer(self) -> Scorer:
        """The paper's rules go by the planes alone."""
        scorer = Scorer.of(self.hidden_layer_, self._planes.coef_, self._decision)
        offsets = getattr(self, "class_offsets_", {}).get(self._decision, 0.0)
        scorer = self._blended(scorer) if self._decision == "raw" else scorer
        return replace(scorer, class_offsets=offsets)

    def _labels_from(self, decisions: Column, of_cube: bool = False) -> Column:
        """What `predict` gives, from what `decision_function` gave."""
        dtype, fill = self._label_dtype(of_cube)
        labels = partial(_labels, self.classes_.astype(dtype), fill, self._threshold())
        if self._threshold() is not None:
            decisions = self._probabilities_from(decisions)
        if not isinstance(decisions, da.Array):
            return labels(decisions)
        axes = list(range(1, decisions.ndim))
        return decisions.map_blocks(labels, drop_axis=axes, meta=np.empty(0, dtype))

    def _probabilities_from(self, decisions: Column) -> Column:
        """What `predict_proba` gives, from what `decision_function` gave."""
        probabilities = partial(_probabilities, self.calibration_[self._decision])
        columns = decisions[:, None] if decisions.ndim == 1 else decisions
        if not isinstance(columns, da.Array):
            return probabilities(columns)
        chunks = columns.chunks[0], (len(self.classes_),)
        return columns.map_blocks(probabilities, chunks=chunks, meta=np.empty((0, 0)))

    def _examiner(self) -> Examiner:
        factor = self.calibration_[self._decision] if self._has_probabilities else None
        unlabeled = {None, *getattr(self, "unlabeled_", ())} - set(self.classes_.tolist())
        return Examiner(self._scorer(), self.classes_, unlabeled, factor, self._threshold())

    def _label_dtype(self, of_cube: bool = False) -> tuple[np.dtype, object]:
        """A dtype that holds the classes and the label of skipped rows, and that label."""
        classes, fill = self.classes_, vars(self)["missing_label"]
        if self.missing != "skip" and not of_cube:
            return classes.dtype, None
        if fill is None and of_cube and classes.dtype.kind == "f":
            fill = np.nan
        is_text = classes.dtype.kind in "OSU"
        if fill is None:
            fill = "" if is_text else min(-1, int(classes.min()) - 1)
        if isinstance(fill, str | bytes) != is_text:
            return np.dtype(object), fill
        return np.promote_types(classes.dtype, np.min_scalar_type(fill)), fill


@with_parameters
class GraphClassifier(Classifier, SemiSupervised):
    """Learns from unlabelled rows too, through a graph of nearest neighbours."""

    unlabeled: Label = "auto"

    def fit(
        self,
        X: Input,
        y: Input,
        sample_weight: Input = None,
        groups: Input = None,
        *,
        X_unlabeled: Input = None,
        graph: GivenGraph = None,
    ) -> Self:
        """Fit to rows of which some have labels, in memory or lazy.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features)
        y : array-like of shape (n_rows,)
            Labels, and the marker `unlabeled` for rows without one.
        sample_weight : array-like of shape (n_rows,), optional
            Multiplies a labelled row's term. Zero leaves a row out, of the graph too.
        groups : array-like of shape (n_rows,), optional
            Rows that share a value are held out together when settings are chosen.
        X_unlabeled : array-like of shape (n_more_rows, n_features), optional
            Further rows, all without labels.
        graph : NeighborGraph or symmetric SciPy sparse matrix, optional
            A graph on the rows of X followed by those of `X_unlabeled`. A matrix is the adjacency
            W itself. By default the graph is built from the scaled rows.
        """
        return self._fit(TrainingSet(X, y, sample_weight, groups, X_unlabeled), graph=graph)

    def _make_spec(self, **given: object) -> FitSpec:
        # The labels are too few for a level's mean target.
        return super()._make_spec(mean_targets=False, unit_length=self.metric == "cosine", **given)

    def _fitted_to(self, training_set: TrainingSet, graph: GivenGraph = None) -> dict[str, object]:
        settings = self._make(GraphSpec)
        return fit_with_graph(self._spec(), settings, training_set, graph).attributes()


def _labels(
    classes: np.ndarray, fill: object, threshold: float | None, decisions: np.ndarray
) -> np.ndarray:
    """With a `threshold`, the decisions are probabilities."""
    scores = class_scores(decisions[:, None]) if decisions.ndim == 1 else decisions
    labels = classes[by_threshold(scores, threshold)]
    if fill is not None:
        labels[np.isnan(scores[:, 0])] = fill
    return labels


def _probabilities(factor: float, decisions: np.ndarray) -> np.ndarray:
    scores = class_scores(decisions)
    return softmax(factor * scores, axis=1) if len(scores) else scores
