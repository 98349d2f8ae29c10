"""Least squares batch by batch: the normal equations of each batch join those of the others."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from .._core.block import Block
from .._core.labels import classes_among, factorize
from .._core.sample import distinct
from .._passes.runner import identity
from .._passes.survey import survey
from .._solvers import packed
from .._solvers.hidden_rows import HiddenRows, Tiles
from .._solvers.objective import Penalty
from .._solvers.solve import Labeled, NormalEquations
from .._tables.encoding import encoded_rows
from .._tables.learning import for_training
from .choose import choose
from .model import FitResult
from .spec import FitSpec, TrainingSet
from .surveying import opened, take_survey
from .targets import Classification, Surveyed, Targets, n_outputs, require_outputs, with_codes


def fit_batch(
    spec: FitSpec, batch: TrainingSet, classes: np.ndarray | None, so_far: FitResult | None
) -> FitResult:
    """The exact fit to a batch and all before it. The first fixes the layer and an automatic C1."""
    if classes is not None and so_far is None:
        classes_among(dict.fromkeys(factorize(classes)[0], 0), classes.dtype)
    kept = replace(spec, hidden=so_far.layer, time_column=None) if so_far else spec
    with opened(kept, batch) as (rows, tables):
        to_codes = _encoder(spec, classes)
        if so_far is None:
            data = take_survey(spec, rows, tables)
            so_far = _without_rows(spec, data, classes, to_codes)
            rows = data.rows
        else:
            if (encoding := so_far.layer.encoding) and encoding.folds:
                found = survey(rows, encoding.folds.seed)
                encoding = for_training(spec.encoding, encoding, rows, found, by_size=False)
            rows = encoded_rows(rows, encoding)
        assert so_far.equations is not None
        layer, intercept = so_far.layer, spec.task.has_intercept
        if classes is None:
            require_outputs(n_outputs(rows), len(so_far.equations.cross))
        if so_far.equations.cross.shape[1] != layer.n_hidden + intercept:
            raise ValueError(
                "fit_intercept cannot change between batches. Restore it, or fit anew."
            )
        # A batch cannot be read again if float32 turns out too coarse for the sum of them all.
        tiles = Tiles(layer, np.zeros(layer.n_hidden + intercept), intercept)
        added = NormalEquations.of(
            HiddenRows(rows.map(to_codes), tiles), None if classes is None else len(classes)
        )
    equations, penalty = so_far.equations + added, Penalty(spec.given_C1 or so_far.C1)
    planes = equations.solve(penalty.sparing_intercept() if intercept else penalty)
    shape = so_far.coef.shape
    return FitResult(
        layer,
        planes[:, : layer.n_hidden].reshape(shape),
        penalty.C1,
        rows.source.passes,
        classes,
        equations=equations,
        intercept=planes[:, -1].reshape(shape[:-1])[()] if intercept else None,
    )


def _without_rows(
    spec: FitSpec, data: Surveyed, classes: np.ndarray | None, to_codes: Callable[[Block], Block]
) -> FitResult:
    """A model whose layer and C1 suit the first batch, but which has seen no row yet."""
    if classes is None:
        targets = spec.task.targets(data)
    else:
        sample = distinct(to_codes(data.survey.sample), data.seed)
        if len(np.unique(sample.y)) < 2 and spec.C1 == "auto":
            raise ValueError(
                'C1="auto" is chosen in the first call of partial_fit, but its rows have fewer '
                "than two classes. Start with a batch that is typical of the data, or set C1."
            )
        labeled = replace(Labeled.of(sample, len(classes)), n_rows=data.rows.n_rows)
        targets = Targets(labeled, classes)
    plan = choose(spec, data, targets)
    layer, C1 = plan.layer, plan.penalty.C1
    if not layer.scaling.scale.any():
        raise ValueError(
            "The first call of partial_fit fixes the scaling, but its rows are all the same. "
            "Start with a batch that is typical of the data."
        )
    width = 1 if classes is not None and len(classes) == 2 else targets.count
    order = layer.n_hidden + spec.task.has_intercept
    empty = NormalEquations(packed.zeros(order), np.zeros((width, order)))
    coef, _ = targets.coefficients(empty.cross, layer.n_hidden)
    return FitResult(layer, coef, C1, 0, classes, equations=empty)


def _encoder(spec: FitSpec, classes: np.ndarray | None) -> Callable[[Block], Block]:
    if classes is None or not isinstance(spec.task, Classification):
        return identity
    return partial(_with_known_codes, classes, spec.task.weights(classes))


def _with_known_codes(classes: np.ndarray, class_weights: np.ndarray, block: Block) -> Block:
    known = set(classes.tolist())
    if unknown := [label for label in factorize(block.y)[0] if label not in known]:
        raise ValueError(
            f"y contains {unknown[0]!r}, which is not among the classes {classes.tolist()}. "
            "Pass all classes to the first call of partial_fit."
        )
    return with_codes(classes, class_weights, block)
