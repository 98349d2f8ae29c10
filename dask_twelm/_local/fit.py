"""The fit of a local model: global planes, then cells and trees where they help, then one blend.

    score = a·planes + b·cells + c·trees + offsets

The planes and the trees are each fitted to the targets, and the cells to what the planes miss.
The weights come from held-out scores.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, TypeAlias

import numpy as np
from dask.utils import format_bytes, parse_bytes

from .._core.block import Block
from .._core.hashing import draw
from .._core.sample import classes_of, n_points
from .._fit.blending import HeldOut, near_weights
from .._fit.calibration import HELD_OUT_ROWS, calibrated, held_out_planes
from .._fit.choose import choose, choose_layer
from .._fit.fit import result_of
from .._fit.model import FitResult
from .._fit.plan import Solved
from .._fit.rehearsal import StandIn, planes_stand_in, rehearse, space_of
from .._fit.spec import FitSpec, TrainingSet
from .._fit.surveying import surveyed
from .._fit.targets import NumberTargets, Surveyed, Targets
from .._fit.trials import plain_losses, standard_gain
from .._layers.hidden import HiddenLayer
from .._layers.metric import Space
from .growth import CellGrower
from .trees import Booster

_GLOBAL_ROWS, _ROWS_PER_UNIT = 100_000, 100
# A part's trial reads a fifth of the rows, within these bounds.
_TRIAL_ROWS = 4_000, 24_000
# A model file's settings, history, and the headers of its arrays.
_FILE_BYTES = 2**16


Grower: TypeAlias = Booster | CellGrower


@dataclass(frozen=True)
class LocalSpec:
    """The parameters that a local model has beside those of its global one."""

    cell_rows: int | Literal["auto"]
    n_partitions: int | Literal["auto"]
    trees: bool | Literal["auto"]
    max_model_size: int | str


def fit(spec: FitSpec, local: LocalSpec, training_set: TrainingSet) -> tuple[FitResult, FitResult]:
    """The model of the planes alone, and the whole one."""
    with surveyed(spec, training_set) as data:
        targets = spec.task.targets(data)
        plan = choose(spec, data, targets)
        room = _room(local, data, plan.layer, targets)
        solved = plan.method.solve(plan, data, _for_global_planes(data, targets, plan.layer))
        with data.progress.phase("calibration"):
            space = _learned_space(spec, data, targets, solved.layer)
            planes = _judges(targets, solved)
            # Cells and trees learn single days by heart only if they have most rows of those.
            rehearsal = rehearse(data, targets, solved, space, _TRIAL_ROWS[1], room / 8)
        room -= 2 * rehearsal.novelty.__sizeof__() if rehearsal else 0

        # A part that would get no weight is not fitted in full.
        trees = Booster.of(data, targets, space, room / 2, local.trees is True)
        has_trees = trees.is_required or (
            local.trees and trees.is_affordable(targets.labeled.n_rows)
        )
        room -= trees.most_bytes if has_trees else 0
        cells = CellGrower.of(
            data, targets, solved, space, room, local.cell_rows, local.n_partitions
        )
        growers: dict[str, Grower] = {"trees": trees} if has_trees else {}
        # A single cell would be a second global model.
        if (
            n_points(targets.labeled.sample) > cells.recipe.cell_rows
            or not targets.labeled.complete
        ):
            growers["cells"] = cells
        found = _grow_parts(data, targets, solved, planes, growers) if growers else {}

        with data.progress.phase("calibration"):
            if not (found or solved.layer.units.reads_labels) and len(planes.rows) < HELD_OUT_ROWS:
                # Nothing that has read labels is kept, so all of these few rows can judge.
                planes = held_out_planes(targets, solved, False)
            held = replace(planes, scores=[*planes.scores, *(s for _, s in found.values())])
            if rehearsal:
                far: list[StandIn] = [partial(planes_stand_in, solved)]
                far += [growers[name].stand_in for name in found]
                held = replace(held, far=list(map(rehearsal.run, far)))
            alone = HeldOut(held.rows, held.scores[:1], held.far[:1])
            whole = calibration = calibrated(data, targets, solved, alone, rehearsal)
            if found:
                others = tuple(part for part, _ in found.values())
                whole = calibrated(data, targets, solved, held, rehearsal, others)
        result = result_of(plan, data, targets, solved, calibration)
    return result, replace(result, calibration=whole, more=_attributes(data, cells, found, held))


def _grow_parts(
    data: Surveyed, targets: Targets, solved: Solved, planes: HeldOut, growers: dict[str, Grower]
) -> dict[str, tuple[Any, np.ndarray]]:
    """The parts that help, each with its held-out scores of the planes' judges."""
    judges, labeled = planes.rows, targets.labeled
    with data.progress.phase("trial"):
        rows = _trial_rows(data, targets, solved, judges)
        tried = {name: grower.stand_in(rows, judges) for name, grower in growers.items()}
        gains = {name: _gain(planes, tried, name) for name in tried}
    data.progress.say(f"gains in a trial, in standard errors: {gains}")
    parts: dict[str, Any] = {}
    scores: dict[str, np.ndarray] = {}
    is_thin = labeled.n_rows > 8 * len(rows)
    for name in sorted(gains, key=gains.__getitem__, reverse=True):
        grower, gain = growers[name], gains[name]
        if is_thin and isinstance(grower, CellGrower):
            # Cells may need more rows than a trial has, so a few regions are tried with all theirs.
            inside, piloted = grower.pilot(labeled, judges)
            some = HeldOut(judges.take(inside), [planes.scores[0][inside]])
            gain = _gain(some, {k: v[inside] for k, v in (scores | {name: piloted}).items()}, name)
        elif is_thin and scores:
            # On so many rows trees cost more than all else, so a slight gain will not do.
            gain = _gain(planes, scores | {name: tried[name]}, name) / 3
        if gain > 1 or grower.is_required:
            parts[name], scores[name] = grower.grow(labeled, judges)
    gains = {name: _gain(planes, scores, name) for name in scores}
    data.progress.say(f"gains when fitted in full: {gains}")
    return {
        name: (parts[name], scores[name])
        for name in sorted(parts)
        if gains[name] > 0.5 or growers[name].is_required
    }


def _trial_rows(data: Surveyed, targets: Targets, solved: Solved, judges: Block) -> Block:
    """Rows of the sample that are held out apart from the judges, with the planes' margins."""
    sample, keys = targets.tame_sample, data.folds.keys
    is_free = ~np.isin(keys(sample), keys(judges))
    labeled = replace(targets.labeled, sample=sample.take(is_free) if is_free.any() else sample)
    rows = labeled.representative(int(np.clip(labeled.n_rows // 5, *_TRIAL_ROWS)))
    return replace(rows, offset=solved.margins(rows.X))


def _gain(planes: HeldOut, others: dict[str, np.ndarray], name: str) -> float:
    """How much the blend gains from one of the `others`, in standard errors."""
    losses = []
    for names in (list(others), [other for other in others if other != name]):
        scores = [*planes.scores, *(others[other] for other in names)]
        weights, offsets = near_weights(scores, planes.rows)
        losses.append(plain_losses(np.tensordot(weights, scores, 1) + offsets, planes.rows))
        if name in names and not weights[1 + names.index(name)]:
            return 0.0
    # This only bounds the cost, so it need not be proof: a few groups could never give that.
    return round(standard_gain(losses[0], losses[1], replace(planes.rows, groups=None)), 2)


def _attributes(
    data: Surveyed, cells: CellGrower, found: dict[str, tuple[Any, np.ndarray]], held: HeldOut
) -> dict[str, object]:
    names, weights = ["planes", *found], near_weights(held.scores, held.rows)[0]
    sizes = weights * np.std(held.scores, axis=1).mean(axis=1)
    shares = dict(zip(names, (sizes / (sizes.sum() or 1)).round(3).tolist(), strict=True))
    blend = {name: shares.get(name, 0.0) for name in ("trees", "planes", "cells")}
    data.progress.say(f"blend: {blend}")
    corrector, forest = (found.get(name, [None])[0] for name in ("cells", "trees"))
    return {
        "blend_": blend,
        "forest_": forest,
        "corrector_": corrector,
        "cell_rows_": cells.recipe.cell_rows,
        "n_partitions_": cells.recipe.n_partitions,
        "n_cells_": corrector.cells.count if corrector else 0,
        "shrinkage_": float(weights[1] / weights[:2].max()) if corrector else 0.0,
    }


def _judges(targets: Targets, solved: Solved) -> HeldOut:
    """Rows that judge all parts: none that the metric has read, and none with a wild target."""
    held = held_out_planes(targets, solved, True, 2 * HELD_OUT_ROWS)
    is_tame = np.isin(held.rows.index, targets.tame_sample.index)
    return HeldOut(held.rows.take(is_tame), [held.scores[0][is_tame]]) if is_tame.any() else held


def _learned_space(spec: FitSpec, data: Surveyed, targets: Targets, layer: HiddenLayer) -> Space:
    """The layer's metric, or else that of a learned layer with next to no units."""
    if layer.kind != "learned":
        only_metric = replace(spec, hidden="learned", activation="sigmoid", n_hidden=2)
        layer = choose_layer(only_metric, data, targets)
    return space_of(data, layer)


def _for_global_planes(data: Surveyed, targets: Targets, layer: HiddenLayer) -> Targets:
    """The rows that the global planes are fitted to: of very many, a weighted sample.

    Planes of a fixed width gain little from more rows, which would cost more than all the cells.
    """
    labeled, size = targets.labeled, max(_GLOBAL_ROWS, _ROWS_PER_UNIT * layer.n_hidden)
    if labeled.n_rows <= size:
        return targets
    sample, n_classes = labeled.sample, len(labeled.class_totals)
    classes = classes_of(sample)
    copies, weight = (np.bincount(classes, v, n_classes) for v in (sample.copies, sample.weight))
    counts = labeled.class_totals * copies / np.where(weight > 0, weight, 1)
    # Small classes keep more of their rows. The survey's sample has the same draws, so is kept too.
    shares = np.clip(size / (4 * n_classes * np.maximum(counts, 1)), size / labeled.n_rows, 1)
    rows = labeled.rows.map(partial(_subsample, shares, data.seed)).hold(
        "subsample", size / labeled.n_rows
    )
    sample = replace(sample, weight=sample.weight / shares[classes])
    fewer = replace(labeled, rows=rows, n_rows=int(shares @ counts), sample=sample)
    return replace(targets, labeled=fewer)


def _subsample(shares: np.ndarray, seed: int, block: Block) -> Block:
    block = block.take(draw(block.index, seed) < shares[classes_of(block)])
    return replace(block, weight=block.weight / shares[classes_of(block)])


def _room(spec: LocalSpec, data: Surveyed, layer: HiddenLayer, targets: Targets) -> float:
    """The bytes that the global model leaves of `max_model_size`."""
    allowed, per_column = parse_bytes(str(spec.max_model_size)), 128 * len(layer.scaling.scale)
    per_target = 8 * layer.n_hidden
    if isinstance(targets, NumberTargets):
        # Intervals with the other parts and without: a plane, and two numbers for a few judges.
        per_target += 2 * (
            per_target + 16 * min(len(targets.labeled.sample) // 3, 2 * HELD_OUT_ROWS)
        )
    taken = _FILE_BYTES + per_column + layer.__sizeof__() + targets.count * per_target
    taken += data.profile.__sizeof__()
    if taken > allowed:
        raise ValueError(
            f"max_model_size={spec.max_model_size!r} is less than the global model's "
            f"{format_bytes(taken)}. Raise it, or lower n_hidden."
        )
    return allowed - taken
