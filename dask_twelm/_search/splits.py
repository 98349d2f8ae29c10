"""Rows and layers on which the splits can be scored, with no test label read by either.

A layer may be learnt from labels, and so may the mean targets of an encoding. The search's model
has those of the plain fit. To score a split, they are learnt again from its training rows.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from .._core.block import Block
from .._core.sample import learning_share
from .._fit.choose import choose_layer, for_this_fit
from .._fit.spec import FitSpec
from .._fit.targets import Surveyed, Targets, set_apart, with_codes
from .._layers.hidden import HiddenLayer
from .._passes.rows import Rows
from .._passes.survey import survey
from .._solvers.objective import TEST, TRAIN
from .._tables.encoding import Encoding
from .._tables.learning import learn_encoding
from .._tables.table import Table
from .folds import Stratified, training_rows, with_roles_of
from .paths import training_part


@dataclass(frozen=True)
class Splits:
    """Some splits, by their `numbers`, that share their rows and their layer, and so all passes."""

    numbers: Sequence[int]
    data: Surveyed
    targets: Targets
    layer: HiddenLayer


def splits_to_score(
    spec: FitSpec,
    n_folds: int | None,
    unencoded: tuple[Rows, Sequence[Table]],
    data: Surveyed,
    targets: Targets,
    layer: HiddenLayer,
) -> Iterator[Splits]:
    """All splits in order. Without `n_folds`, a splitter has given the rows their roles."""
    rows, tables = unencoded
    layer_read = layer.units.reads_labels and not spec.given_layer
    encoding_read = bool(data.encoding and data.encoding.folds) and not spec.given_layer
    # With more rows than the sample holds, plenty were never read by the layer, and the encoding's
    # own cross-fitting keeps a row's label from it. Groups and splitters may ask for more.
    has_plenty = (
        bool(n_folds) and not targets.labeled.complete and data.survey.sample.groups is None
    )
    if n_folds:
        with_roles = _dealt(
            n_folds, data, targets, only_unread=layer_read and has_plenty
        ).with_roles
        sample = with_roles(data.survey.sample)
        data = replace(
            data, rows=data.rows.map(with_roles), survey=replace(data.survey, sample=sample)
        )
        # Without groups, the folds go by the encoded rows.
        rows = rows.map(
            with_roles if sample.groups is not None else partial(with_roles_of, _bare(sample))
        )
    targets = labeled_targets(spec, data)
    roles = targets.labeled.sample.folds
    if not ((roles == TEST).any(axis=0) & (roles == TRAIN).any(axis=0)).all():
        raise ValueError("A split of cv has no training row or no test row. Use fewer folds.")
    if has_plenty or not (layer_read or encoding_read):
        yield Splits(range(roles.shape[1]), data, targets, layer)
        return

    kind = layer.kind if spec.hidden == "auto" else spec.hidden
    spec = replace(spec, hidden=kind, scaling=layer.scaling.method)
    for split in range(roles.shape[1]):
        if encoding_read:
            data = _encoded_anew(spec, rows, tables, data, split)
            targets = labeled_targets(spec, data)
        fitted = replace(targets, labeled=training_part(targets.labeled, split))
        own = for_this_fit(spec, data, choose_layer(spec, data, fitted), targets.labeled.n_rows)
        yield Splits([split], data, targets, own)


def _dealt(n_folds: int, data: Surveyed, targets: Targets, *, only_unread: bool) -> Stratified:
    assert targets.classes is not None
    # Before copies are merged, as those of a recurring row go to several folds.
    sample = with_codes(targets.classes, targets.labeled.class_totals, data.survey.sample)
    untested = learning_share(sample) if only_unread else None
    folds = Stratified.of(replace(data.folds, count=n_folds), sample, untested)
    if len(folds.keys) < n_folds:
        kind = "distinct labelled rows" if sample.groups is None else "groups"
        raise ValueError(f"cv={n_folds} is more than the {len(folds.keys)} {kind}. Lower it.")
    return folds


def _bare(sample: Block) -> Block:
    """Only the roles travel to the workers."""
    return Block(np.empty((len(sample), 0)), sample.index, folds=sample.folds)


def labeled_targets(spec: FitSpec, data: Surveyed) -> Targets:
    targets = spec.task.targets(data)
    return replace(targets, labeled=set_apart(targets.labeled, data.survey.n_rows))


def _encoded_anew(
    spec: FitSpec, rows: Rows, tables: Sequence[Table], data: Surveyed, split: int
) -> Surveyed:
    """All rows, under an encoding that was learnt from the training rows of one split."""
    fitted = rows.map(partial(training_rows, split))
    encoding = learn_encoding(spec.encoding, tables, fitted, survey(fitted, data.seed), data.seed)
    if encoding:
        rows = replace(rows.map(partial(_encoded, encoding, split)), n_features=encoding.width)
    return replace(data.with_rows(rows, spec.unit_length), encoding=encoding)


def _encoded(encoding: Encoding, split: int, block: Block) -> Block:
    is_fitted = block.folds[:, split] == TRAIN
    sides = (
        encoding.training_block(block.take(is_fitted)),
        encoding.new_block(block.take(~is_fitted)),
    )
    joined = Block.join(sides)
    return joined.take(np.argsort(joined.index))
