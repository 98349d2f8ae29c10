"""Correct the global planes in cells, as far as held-out rows bear the corrections out."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import numpy as np
from dask.utils import format_bytes, parse_bytes

from .._core.block import Block
from .._core.codec import stored
from .._core.hashing import draw
from .._core.sample import classes_of, n_points
from .._fit.calibration import HELD_OUT_ROWS, held_out_rows, with_more_common_rows, with_offsets
from .._fit.choose import choose, choose_layer
from .._fit.fit import calibrated
from .._fit.intervals import Intervals, fit_intervals
from .._fit.model import Calibration, FitResult, Predictor, mean_planes
from .._fit.plan import Solved
from .._fit.spec import FitSpec, TrainingSet
from .._fit.surveying import surveyed
from .._fit.targets import NumberTargets, Surveyed, Targets
from .._fit.trials import inverse_temperature
from .._layers.hidden import HiddenLayer
from .._layers.learned import LearnedLayer
from .._solvers.losses import EpsilonTwin
from .._solvers.solve import Labeled
from .branch import Recipe
from .corrector import Corrector
from .growth import grow_cells

_GLOBAL_ROWS, _ROWS_PER_UNIT = 100_000, 100
# Units a cell, and partitions. On few rows, more of both are worth their few seconds.
_FEW_ROWS, _FOR_FEW, _FOR_MANY = 150_000, (256, 3), (128, 2)
_MOST_AUTO_ROWS = 2_000
_SHRINKAGES = np.arange(21) / 20
# A model file's settings, history, and the headers of its arrays.
_FILE_BYTES = 2**16


@dataclass(frozen=True)
class CellSpec:
    """The cells in which the planes are corrected."""

    cell_rows: int | Literal["auto"]
    n_partitions: int | Literal["auto"]
    max_model_size: int | str


@stored("local")
@dataclass(frozen=True)
class LocalResult:
    """Where cells do not help there is no `corrector`, and the global calibration holds."""

    cell_rows: int
    n_partitions: int
    corrector: Corrector | None = None
    calibration: Calibration | Intervals | None = None


def fit(spec: FitSpec, cells: CellSpec, training_set: TrainingSet) -> tuple[FitResult, LocalResult]:
    """The global model, and what corrects it."""
    with surveyed(spec, training_set) as data:
        targets = spec.task.targets(data)
        plan = choose(spec, data, targets)
        solved = plan.method.solve(plan, data, _for_global_planes(cells, data, targets, plan.layer))
        whole = calibrated(plan, data, targets, solved)
        local = data.checkpoint.phase("cells", partial(_fit, spec, cells, data, targets, solved))
        return replace(whole, n_passes=data.rows.source.passes), local


def _for_global_planes(
    cells: CellSpec, data: Surveyed, targets: Targets, layer: HiddenLayer
) -> Targets:
    """The rows that the global planes are fitted to: of very many, a weighted sample.

    Planes of a fixed width gain little from more rows, which would cost more than all the cells.
    """
    # A bound that is too small is refused now, not after the fit.
    _room(cells, layer, targets)
    labeled, size = targets.labeled, max(_GLOBAL_ROWS, _ROWS_PER_UNIT * layer.n_hidden)
    if labeled.n_rows <= size:
        return targets
    sample, n_classes = labeled.sample, len(labeled.class_totals)
    classes = classes_of(sample)
    copies, weight = (np.bincount(classes, v, n_classes) for v in (sample.copies, sample.weight))
    counts = labeled.class_totals * copies / np.where(weight > 0, weight, 1)
    # Small classes keep more of their rows. The survey's sample has the same draws, so is kept too.
    shares = np.clip(size / (4 * n_classes * np.maximum(counts, 1)), size / labeled.n_rows, 1)
    rows = labeled.rows.map(partial(_subsample, shares, data.seed)).hold("subsample")
    sample = replace(sample, weight=sample.weight / shares[classes])
    fewer = replace(labeled, rows=rows, n_rows=int(shares @ counts), sample=sample)
    return replace(targets, labeled=fewer)


def _fit(
    spec: FitSpec, cells: CellSpec, data: Surveyed, targets: Targets, solved: Solved
) -> LocalResult:
    labeled = targets.labeled
    nothing = LocalResult(*_shape(cells, labeled.n_rows))
    if n_points(labeled.sample) <= nothing.cell_rows and labeled.complete:
        # The one cell would be a second global model.
        return nothing
    with data.progress.phase("metric"):
        layer = solved.layer
        if layer.kind != "learned":
            only_metric = replace(spec, hidden="learned", activation="sigmoid", n_hidden=2)
            layer = choose_layer(only_metric, data, targets)
    assert isinstance(layer.units, LearnedLayer)
    space = Space(layer.scaling, layer.units.columns, layer.units.metric)
    recipe = _recipe(cells, targets, solved, space, data.seed)

    correct = _correct_numbers if isinstance(targets, NumberTargets) else _correct_classes
    corrector, calibration = correct(targets, solved, space, recipe)
    data.progress.say(f"{corrector.cells.count} cells, shrinkage = {corrector.shrinkage:g}")
    shape = recipe.cell_rows, recipe.n_partitions
    return (
        LocalResult(*shape, corrector, calibration) if corrector.shrinkage else LocalResult(*shape)
    )


def _correct_classes(
    targets: Targets, solved: Solved, space: Space, recipe: Recipe
) -> tuple[Corrector, Calibration | Intervals]:
    # The metric has read the sample's other rows, so they cannot judge the cells.
    unread, rows, margins = held_out_rows(solved, only_unread=True)
    rows, margins = with_more_common_rows(solved, unread, rows, margins)
    scores = partial(solved.layer.product, coef=solved.coef)
    grown, corrections = grow_cells(targets.labeled, rows, space, scores, recipe)
    shrinkage, calibration = _judge(margins, corrections, rows, unread)
    return Corrector(space, grown, shrinkage, len(solved.coef)), calibration


def _correct_numbers(
    targets: Targets, solved: Solved, space: Space, recipe: Recipe
) -> tuple[Corrector, Calibration | Intervals]:
    """Cells share their units between outputs, so they see all outputs in units of their spread."""
    assert isinstance(targets, NumberTargets)
    assert isinstance(recipe.loss, EpsilonTwin)
    spread, scales = targets.spread, targets.spread.repeat(2)
    _, rows, margins = held_out_rows(solved, only_unread=True)
    labeled = replace(targets.labeled, rows=targets.labeled.rows.map(partial(_divided, spread)))
    planes = solved.coef / scales[:, None]
    scores = Predictor(solved.layer, planes[:, :-1], planes[:, -1])
    recipe = replace(recipe, loss=recipe.loss.in_units_of(spread))
    grown, corrections = grow_cells(labeled, rows, space, scores, recipe)

    outputs, corrections = mean_planes(margins), mean_planes(corrections)
    # With Huber's loss, wild targets have no say in the shrinkage either.
    weight = rows.weight * np.isin(rows.index, targets.tame.index)
    errors = (rows.y - outputs) / spread
    losses = [weight @ np.square(errors - s * corrections).sum(axis=1) for s in _SHRINKAGES]
    shrinkage = float(_SHRINKAGES[np.argmin(losses)])
    outputs = outputs + shrinkage * spread * corrections
    intervals = fit_intervals(solved.layer, rows, outputs, targets.center)
    return Corrector(space, grown, shrinkage, len(scales), scales), intervals


def _divided(spread: np.ndarray, block: Block) -> Block:
    return replace(block, y=block.y / spread)


def _judge(
    margins: np.ndarray, corrections: np.ndarray, rows: Block, data: Labeled
) -> tuple[float, Calibration]:
    """The shrinkage that gives the held-out rows the least log loss, and its calibration."""
    trials = [inverse_temperature(margins + share * corrections, rows) for share in _SHRINKAGES]
    # As in Akaike's criterion, the cells must win one nat over all the rows to be kept at all.
    losses = np.array([loss for _, loss in trials]) + (_SHRINKAGES > 0) / len(rows)
    best = int(losses.round(6).argmin())
    shrinkage, factor = float(_SHRINKAGES[best]), trials[best][0]
    if found := with_offsets(margins + shrinkage * corrections, rows, data, factor):
        return shrinkage, Calibration({"raw": found[0]}, {"raw": found[1]})
    return shrinkage, Calibration({"raw": factor})


def _recipe(spec: CellSpec, targets: Targets, solved: Solved, space: Space, seed: int) -> Recipe:
    assert solved.to_calibrate is not None
    problem, labeled, n_planes = solved.to_calibrate[0], targets.labeled, len(solved.coef)
    bytes_per_row = (_room(spec, solved.layer, targets) - space.nbytes) / labeled.n_rows
    shape = _shape(spec, labeled.n_rows, bytes_per_row, space.width, n_planes)
    # The metric's ridge suits rows of weight one.
    ridge = space.metric.ridge * float(np.median(labeled.sample.weight))
    return Recipe(problem.loss, np.array(problem.labels), ridge, *shape, bytes_per_row, seed)


def _shape(
    spec: CellSpec, n_rows: int, bytes_per_row: float = np.inf, width: int = 1, n_planes: int = 1
) -> tuple[int, int]:
    """`cell_rows` and `n_partitions`. Where units are scarce, few large cells use them best."""

    def units_per_row(n_partitions: int) -> float:
        # A unit's point, its place in a cell, and a coefficient for each of a few planes.
        return bytes_per_row / (2 * width + 4 * n_partitions * (1 + min(n_planes, 4)))

    units, n_partitions = _FOR_FEW if n_rows <= _FEW_ROWS else _FOR_MANY
    if spec.n_partitions != "auto":
        n_partitions = int(spec.n_partitions)
    elif units_per_row(n_partitions) < 0.5:
        n_partitions = 1
    cell_rows = units / np.clip(units_per_row(n_partitions), units / _MOST_AUTO_ROWS, 1)
    return int(cell_rows if spec.cell_rows == "auto" else spec.cell_rows), n_partitions


def _room(spec: CellSpec, layer: HiddenLayer, targets: Targets) -> int:
    """The bytes that the global model leaves of `max_model_size`."""
    allowed, per_column = parse_bytes(str(spec.max_model_size)), 128 * len(layer.scaling.scale)
    per_target = 8 * layer.n_hidden
    if isinstance(targets, NumberTargets):
        # Intervals with the cells and without: a plane, and two numbers for each held-out row.
        per_target += 2 * (per_target + 16 * min(len(targets.labeled.sample), HELD_OUT_ROWS))
    taken = _FILE_BYTES + per_column + layer.__sizeof__() + targets.count * per_target
    if taken > allowed:
        raise ValueError(
            f"max_model_size={spec.max_model_size!r} is less than the global model's "
            f"{format_bytes(taken)}. Raise it, or lower n_hidden."
        )
    return allowed - taken


def _subsample(shares: np.ndarray, seed: int, block: Block) -> Block:
    block = block.take(draw(block.index, seed) < shares[classes_of(block)])
    return replace(block, weight=block.weight / shares[classes_of(block)])
