"""From planes to scores, labels and accuracy."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin

from .._data.block import Block
from .._data.labels import UNLABELED, encode
from .._layers.hidden import HiddenLayer
from .._memory import require_memory
from .._passes.mapping import map_rows
from .._solvers.objective import Penalty
from .._solvers.solve import Labeled
from .._tuning import choice
from .base import HiddenLayerModel
from .training_set import TrainingSet

_NEW_CLASS = -2


@dataclass(frozen=True)
class Scorer:
    """The part of a classifier that travels to the workers."""

    layer: HiddenLayer
    planes: np.ndarray

    def scores(self, X: Any) -> np.ndarray:
        return class_scores(self.layer.product(X, self.planes))

    def codes(self, X: Any) -> np.ndarray:
        return self.scores(X).argmax(axis=1)

    def labels(self, classes: np.ndarray, X: Any) -> np.ndarray:
        return classes[self.codes(X)]

    def decisions(self, X: Any) -> np.ndarray:
        scores = self.scores(X)
        return scores[:, 1] - scores[:, 0] if scores.shape[1] == 2 else scores

    def __sizeof__(self) -> int:
        return self.layer.__sizeof__()


def class_scores(margins: np.ndarray) -> np.ndarray:
    """A score for each class, also where two classes share a single plane."""
    return np.hstack([-margins, margins]) / 2 if margins.shape[1] == 1 else margins


def plane_scales(coef: np.ndarray, decision: str) -> np.ndarray:
    """What a decision rule multiplies each plane's margins by."""
    lengths = np.linalg.norm(coef, axis=1)
    return 1 / np.where(lengths > 0, lengths, 1) if decision == "normalized" else np.ones(len(coef))


class HiddenLayerClassifier(ClassifierMixin, HiddenLayerModel):
    """Picks the class whose row of `coef_` scores highest."""

    C1: float | str
    class_weight: Any
    missing_label: Any
    classes_: np.ndarray
    C1_: float

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Fit to X, of shape (n_rows, n_features), and the labels y, in memory or lazy.

        A row's weight multiplies its term in the objective. Rows that share a value in `groups` are
        held out together when settings are chosen and probabilities are calibrated.
        """
        table = self._training_table(X)
        with self._fitting(table) as runner:
            data = self._survey(table, self._open(runner, table, y, sample_weight, groups))
            classes, labeled = self._labeled(data)
            layer, C1 = self._design(data, labeled)
            self._fit_planes(data, classes, labeled, layer, Penalty(C1))
        return self

    def decision_function(self, X: Any) -> Any:
        """Scores of shape (n_rows, n_classes); for two classes, the second's less the first's.

        Lazy X gives a lazy Dask array. Rows left out by `missing="skip"` get NaN.
        """
        table = self._table(X)
        width = None if len(self.classes_) == 2 else len(self.classes_)
        return self._map("decision", table, self._scorer().decisions, float, width)

    def predict(self, X: Any) -> Any:
        """The class of each row; a lazy Dask array for lazy X.

        Rows left out by `missing="skip"` get `missing_label`.
        """
        table = self._table(X)
        dtype, fill = self._label_dtype()
        labels = partial(self._scorer().labels, self.classes_)
        return self._map("predict", table, labels, dtype, fill=fill)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy on the labelled rows, from one pass over the data."""
        table = self._table(X, sized=True)
        codes = dict.fromkeys([None, *self._unlabeled_markers()], UNLABELED)
        codes |= {label: k for k, label in enumerate(self.classes_.tolist())}
        with self._runner(table) as runner:
            rows = self._open(runner, table, y, sample_weight, None, to_fit=False)
            right, known, total = rows.reduce("score", _tally, self._scorer(), codes)
        if not total:
            raise ValueError("There is no labelled row to score. Pass rows with labels.")
        y_is_text = rows.source.arrays["y"].dtype.kind in "OSTU"
        if not known and y_is_text != (self.classes_.dtype.kind in "OSTU"):
            raise ValueError(f"The labels in y are not of the type of the classes {self.classes_}.")
        return float(right / total)

    def _design(self, data: TrainingSet, labeled: Labeled) -> tuple[HiddenLayer, float]:
        """The layer and C1."""
        runner, n_classes = data.rows.runner, len(labeled.class_totals)

        def choose() -> tuple[HiddenLayer, float]:
            rows = labeled.representative(choice.SAMPLE_ROWS)
            C1 = self.C1_ if self._is_warm and self.C1 == "auto" else self.C1
            with runner.progress.phase("choice"):
                return self._choose(data, rows, *choice.class_targets(rows, n_classes), C1)

        self._require_memory_early(data.rows, self._n_grams(n_classes))
        layer, C1 = data.checkpoint.phase("layer", choose)
        require_memory(
            data.rows,
            n_hidden=layer.n_hidden,
            n_planes=self._n_grams(n_classes),
            n_classes=n_classes,
        )
        runner.progress.say(f"{layer.kind} layer, {layer.scaling.method} scaling, C1 = {C1:g}")
        return self._ready(layer, data, labeled.n_rows), C1

    def _n_grams(self, n_classes: int) -> int:
        """How many planes need L×L matrices of their own."""
        return n_classes

    def _fit_planes(
        self,
        data: TrainingSet,
        classes: np.ndarray,
        labeled: Labeled,
        layer: HiddenLayer,
        penalty: Penalty,
    ) -> None:
        """Minimise the subclass's loss plus the penalty, and set the fitted attributes."""
        raise NotImplementedError

    def _labeled(self, data: TrainingSet, markers: Collection[Any] = ()) -> tuple[Any, Labeled]:
        """The classes and the labelled rows."""
        return data.labeled(self.class_weight, markers)

    def _unlabeled_markers(self) -> Collection[Any]:
        """The labels that marked rows as unlabelled in the fit."""
        return ()

    def _scorer(self) -> Scorer:
        scales = plane_scales(self.coef_, getattr(self, "decision", "raw"))
        return Scorer(self.hidden_layer_, scales[:, None] * self.coef_)

    def _map(
        self, name: str, table: Any, function: Callable[..., Any], *shape: Any, **how: Any
    ) -> Any:
        carries = self.hidden_layer_.__sizeof__()
        return map_rows(name, table, function, self.missing, *shape, carries=carries, **how)

    def _label_dtype(self) -> tuple[np.dtype, Any]:
        """A dtype that holds the classes and the label of skipped rows, and that label."""
        classes, fill = self.classes_, self.missing_label
        if self.missing != "skip":
            return classes.dtype, None
        is_text = classes.dtype.kind in "OSU"
        if fill is None:
            fill = "" if is_text else min(-1, int(classes.min()) - 1)
        if isinstance(fill, str | bytes) != is_text:
            return np.dtype(object), fill
        return np.promote_types(classes.dtype, np.min_scalar_type(fill)), fill


def _tally(block: Block, scorer: Scorer, codes: dict[Any, int]) -> tuple[float, float, float]:
    """The weight of the rows that are right, of known classes, and labelled."""
    truth = encode(block.y, codes, _NEW_CLASS)
    block, truth = block.take(truth != UNLABELED), truth[truth != UNLABELED]
    weight = block.weight
    return weight @ (scorer.codes(block.X) == truth), weight @ (truth >= 0), weight.sum()
