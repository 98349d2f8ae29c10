"""Try layers against each other on the labelled sample, and settle the winner's ridge."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from .._core.block import Block
from .._core.sample import learning_share
from .._layers.hidden import HiddenLayer
from .._solvers.held_out import group_members
from .._solvers.solve import Labeled
from . import choice
from .tasks import Targets, unread

# With few groups to judge by, much is luck. The learned layer is the better on most tables, so it
# must then lose by this many standard errors.
_CLEARLY, _FEW_GROUPS = 2.0, 30
# A weaker ridge on a learned layer gains nothing, and costs passes or the use of float32.
_LEAST_RIDGE_A_ROW = 5e-7


def contest(layers: list[HiddenLayer], targets: Targets) -> tuple[int, float, Block]:
    """The position of the best layer, its relative ridge, and the rows of the trials.

    A layer that has read labels meets the best of the others on rows that it has not read. Rows
    that it has read may fill up the trial, as they do the fit, but they do not judge it.
    """
    narrow = [layer.narrowed(choice.TRIAL_WIDTH) for layer in layers]
    if not any(layer.units.reads_labels for layer in layers):
        rows, values, judge = targets.trial()
        best = choice.best_of(choice.trials(narrow, rows, values, [judge] * len(narrow)))
        return narrow.index(best.layer), best.ridge, rows

    rows, values, judge = replace(targets, labeled=_unread_first(targets.labeled)).trial()
    counted = np.isin(rows.index, unread(targets.labeled).sample.index)
    fair = targets.judge(rows, counted)
    judges = [fair if layer.units.reads_labels else judge for layer in narrow]
    trials = choice.trials(narrow, rows, values, judges)
    best = choice.best_of([trial for trial in trials if trial.layer.units.reads_labels])
    if others := [trial for trial in trials if not trial.layer.units.reads_labels]:
        rival = choice.best_of(others)
        doubt = _standard_error(targets, rows, counted, best.scores, rival.scores)
        if round(best.loss - fair(rival.scores), 6) >= _CLEARLY * doubt:
            best = rival
    return narrow.index(best.layer), best.ridge, rows


def ridge_for_all_rows(layer: HiddenLayer, ridge: float, rows: Block, labeled: Labeled) -> float:
    """C1, from the relative `ridge` that did best on the trial's `rows`."""
    C1 = ridge * choice.ridge_unit(replace(layer, dtype="float64").matrix(rows.X[:500]), rows)
    if layer.units.reads_labels:
        # Its finer units come into their own only with more rows than a trial has.
        C1 *= (len(rows) / len(labeled.sample)) ** 0.5
        C1 = max(C1, _LEAST_RIDGE_A_ROW * labeled.class_totals.sum())
    return float(f"{C1:.3g}")


def _unread_first(labeled: Labeled) -> Labeled:
    """With groups, read and unread rows alternate: a few large groups are slow to hold out."""
    place = read = learning_share(labeled.sample)
    if labeled.sample.groups is not None:
        place = np.where(read, np.cumsum(read), np.cumsum(~read))
    return replace(labeled, sample=labeled.sample.take(np.argsort(place, kind="stable")))


def _standard_error(
    targets: Targets, rows: Block, counted: np.ndarray, one: np.ndarray, other: np.ndarray
) -> float:
    """Of the difference in loss between two sets of scores, if few groups count; otherwise zero."""
    groups = [] if rows.groups is None else group_members(rows.groups[counted])
    if not 1 < len(groups) <= _FEW_GROUPS:
        return 0.0
    judges = [targets.judge(rows, np.flatnonzero(counted)[at]) for at in groups]
    differences = [judge(one) - judge(other) for judge in judges]
    return float(np.std(differences, ddof=1) / np.sqrt(len(groups)))
