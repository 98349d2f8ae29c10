"""The plain extreme learning machine, for classes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np

from .._data.block import Block
from .._data.containers import as_vector
from .._data.labels import UNLABELED, encode
from .._data.sample import distinct
from .._solvers.solve import Labeled
from .least_squares import LeastSquaresClassifier
from .training_set import weigh_classes


class ELMClassifier(LeastSquaresClassifier):
    """Extreme learning machine: ridge regression on ±1 targets in a fixed hidden layer.

    With t = +1 on a class's own rows and −1 on the others, the class's plane β minimises

        ½‖Hβ − t‖² + (C1/2)‖β‖²

    One pass over the rows finds the scaling, and one more finds all planes. Its other parameters
    and attributes mean what they do in `LRTELMClassifier`.

    Attributes
    ----------
    coef_ : array of shape (n_classes, n_hidden)
        With two classes it has one row, the plane of `classes_[1]`.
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
        class_weight: Any = None,
        random_state: Any = None,
        missing: str = "error",
        missing_label: Any = None,
        verbose: bool | int = False,
    ) -> None:
        self.n_hidden = n_hidden
        self.hidden = hidden
        self.activation = activation
        self.scaling = scaling
        self.C1 = C1
        self.dtype = dtype
        self.class_weight = class_weight
        self.random_state = random_state
        self.missing = missing
        self.missing_label = missing_label
        self.verbose = verbose

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Add a batch, in memory or lazy; the model is then the exact fit to all rows so far.

        The first call needs all `classes`, and fixes the scaling, the layer and an automatic C1
        from its rows alone.
        """
        first = not hasattr(self, "coef_")
        table = self._training_table(X) if first else self._table(X, sized=True)
        with self._fitting(table) as runner:
            self._require_classes(classes, first)
            rows, to_codes = self._open(runner, table, y, sample_weight, None), self._encoder()
            if first:
                data = self._survey(table, rows)
                sample = distinct(to_codes(data.survey.sample), data.seed)
                self._require_a_contrast(sample)
                labeled = replace(Labeled.of(sample, len(self.classes_)), n_rows=rows.n_rows)
                width = self._signs()(sample.y[:0]).shape[1]
                self._start_batches(data, *self._design(data, labeled), width)
            self._add_batch(rows.map(to_codes), self._signs())
        return self

    def _require_classes(self, classes: Any, first: bool) -> None:
        if classes is None and first:
            raise ValueError("classes must be passed on the first call to partial_fit.")
        given = self.classes_ if classes is None else np.unique(as_vector(classes, "classes"))
        if len(given) < 2:
            raise ValueError("classes has only one class. List all that any batch will hold.")
        if first:
            self.classes_ = given
        elif given.tolist() != self.classes_.tolist():
            raise ValueError(f"classes is {given}, but was {self.classes_} in the first call.")

    def _require_a_contrast(self, sample: Block) -> None:
        if len(np.unique(sample.y)) < 2 and self.C1 == "auto":
            raise ValueError(
                'C1="auto" is chosen in the first call of partial_fit, but its rows have fewer '
                "than two classes. Start with a batch that is typical of the data, or set C1."
            )

    def _encoder(self) -> Callable[[Block], Block]:
        if self.class_weight == "balanced":
            raise ValueError(
                'class_weight="balanced" needs all rows at once. Pass a dict of weights.'
            )
        weights = weigh_classes(self.class_weight, self.classes_, np.ones(len(self.classes_)))
        return partial(_encoded, self.classes_.tolist(), weights)


def _encoded(classes: list[Any], class_weights: np.ndarray, block: Block) -> Block:
    y = encode(block.y, {label: k for k, label in enumerate(classes)})
    if len(unknown := block.y[y == UNLABELED]):
        raise ValueError(
            f"y contains {unknown[:1].tolist()[0]!r}, which is not among the classes {classes}. "
            "Pass all classes to the first call of partial_fit."
        )
    weight = block.weight * class_weights[y]
    return replace(block, y=y, weight=weight).take(weight > 0)
